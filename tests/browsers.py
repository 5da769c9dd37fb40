"""Chromium and Firefox, driven by Selenium. They reach nothing outside this machine."""

import contextlib
import importlib.resources
import os
import shutil
from pathlib import Path

import pytest
from helpers import wait_until
from selenium import webdriver
from selenium.webdriver.common.by import By

FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,",
    "app.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
CHROMIUM_OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def program(*names):
    """Given the paths, Selenium does not look for downloads."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "google-chrome")
    for argument in ("--headless", "--disable-gpu", *CHROMIUM_OFFLINE):
        options.add_argument(argument)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.enable_bidi = True
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("--headless")
    saving = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        "browser.download.viewableInternally.enabledTypes": "",
    }
    for name, value in (FIREFOX_OFFLINE | saving).items():
        options.set_preference(name, value)
    options.enable_bidi = True
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


@contextlib.contextmanager
def started(name, downloads):
    with {"chromium": chromium, "firefox": firefox}[name](downloads) as driver:
        yield Browser(driver, Path(downloads))


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads
        self.run = driver.execute_script
        self.errors = []
        driver.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def resize(self, width, height=800):
        """The viewport, since a window cannot be as narrow as a telephone."""
        size = {"width": width, "height": height}
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=size)

    def open(self, path, place=""):
        self.visit(f"{Path(path).resolve().as_uri()}{place}")

    def visit(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)
        self.wait_for_the_report()

    def wait_for_the_report(self):
        wait_until(lambda: self.errors or "Loading…" not in self.texts("#matches"))
        assert not self.errors

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression in `node`, for each node that matches."""
        nodes = "[...document.querySelectorAll(arguments[0])]"
        return self.run(f"return {nodes}.map(node => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def is_seen(self, node):
        """Whether its middle is in the window, with nothing over it."""
        script = """const box = arguments[0].getBoundingClientRect();
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return arguments[0].contains(top)"""
        return self.run(script, node)

    def saved_by(self, selector, ending):
        """Click a button, and wait for the file that it saves."""
        for path in self.downloads.iterdir():
            path.unlink()
        self.find(selector).click()
        files = self.downloads.glob
        return wait_until(lambda: next((p for p in files(f"*{ending}") if p.stat().st_size), None))

    def accessibility_faults(self, selector="html"):
        self.run((importlib.resources.files("axe_core_python") / "axe.min.js").read_text("utf-8"))
        script = """const [selector, done] = arguments;
            axe.run(selector, {resultTypes: ['violations']}).then(each => done(each.violations))"""
        faults = self.driver.execute_async_script(script, selector)
        return [(each["impact"], each["id"], each["nodes"][0]["html"]) for each in faults]
