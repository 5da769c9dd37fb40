"""A real JupyterLab on 127.0.0.1, with a notebook open in Chromium. It fetches nothing."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from browsers import Browser, chromium
from helpers import free_port, is_listening, wait_until

PLUGIN = "lab/user-settings/@jupyterlab/{}.jupyterlab-settings"
SETTINGS = {
    PLUGIN.format("notebook-extension/tracker"): {"windowingMode": "none"},
    PLUGIN.format("apputils-extension/notification"): {"fetchNews": "false"},
    "labconfig/page_config.json": {"buildCheck": False},
}
FOLDERS = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
PANEL = "window.jupyterapp?.shell.currentWidget"
ROOT = ".gramfold-explorer"
SECONDS = 300


@contextlib.contextmanager
def started():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name, values in SETTINGS.items():
            path = Path(home, name)
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps(values))
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell() for _ in range(2)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), f"{home}/a.ipynb")
        port, token = free_port(), secrets.token_hex()
        command = [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
            *("--ip=127.0.0.1", f"--port={port}", "--port-retries=0", "--expose-app-in-browser"),
            *("--LabApp.extension_manager=readonly", "--LanguageServerManager.autodetect=False"),
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--log-level=ERROR",
        ]
        variables = os.environ | dict.fromkeys(FOLDERS, home) | {"JUPYTER_TOKEN": token}
        server = subprocess.Popen(command, cwd=home, env=variables)
        try:
            with chromium(home) as driver:
                lab = Lab(driver, Path(home))
                lab.resize(1200, 1100)
                wait_until(lambda: server.poll() is not None or is_listening(port), SECONDS)
                driver.get(f"http://127.0.0.1:{port}/doc/tree/a.ipynb?token={token}")
                lab.wait_for(f"{PANEL}?.sessionContext?.kernelDisplayStatus === 'idle'")
                lab.wait_for("!document.querySelector('#jupyterlab-splash')")
                lab.run("jupyterapp.shell.collapseLeft()")
                yield lab
        finally:
            server.terminate()  # it ends its kernel first
            server.wait()


class Lab(Browser):
    def wait_for(self, condition):
        """Until an expression in JavaScript is true. The browser does the polling."""
        self.driver.set_script_timeout(SECONDS)
        script = f"(function test(done) {{ ({condition}) ? done() : setTimeout(test, 10, done) }})"
        self.driver.execute_async_script(f"{script}(arguments[0])")

    def execute(self, code, cell=1):
        """Run code in a cell, and return the text that the cell then shows."""
        self.run(
            f"""const notebook = {PANEL}.content;
            notebook.activeCellIndex = arguments[1];
            notebook.activeCell.model.sharedModel.setSource(arguments[0]);
            window.isDone = false;
            const frame = () => new Promise(requestAnimationFrame);  // outputs are drawn later
            jupyterapp.commands.execute("notebook:run-cell").then(frame).then(frame)
              .then(() => window.isDone = true)""",
            code,
            cell,
        )
        self.wait_for("window.isDone")
        outputs = "[...node.querySelectorAll('.jp-OutputArea-output')].map(each => each.innerText)"
        return "".join(self.each(".jp-Notebook .jp-OutputArea", outputs)[cell])

    def explore(self, path):
        code = f"import gramfold\nexplorer = gramfold.explore({str(path)!r})\nexplorer"
        shown = self.execute(code, cell=0)
        assert "Traceback" not in shown, shown
        self.wait_for(f"document.querySelector('{ROOT} svg text')")
        return shown

    def settle(self):
        self.wait_for(f"document.querySelector('{ROOT}').ariaBusy !== 'true'")

    def enter(self, *keys):
        """Type into the search box, and wait for the answer."""
        box = self.find(f"{ROOT} input")
        box.clear()
        box.send_keys(*keys)
        self.settle()

    def set_theme(self, name):
        command = "jupyterapp.commands.execute('apputils:change-theme', {theme: arguments[0]})"
        self.run(command, name)
        self.wait_for(f"document.body.dataset.jpThemeName === '{name}'")
        self.wait_for("!document.querySelector('#jupyterlab-splash')")
