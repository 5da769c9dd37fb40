"""Each notebook runs, and on its own corpus arrives at the results that its text describes."""

import os

import nbclient
import nbformat
import pytest
from helpers import ROOT

# These lines run after the notebook's last cell. In the notebook they would fail on other text.
CHECKS = {
    "1-your-own-texts": """
assert model.similarity("tax", "taxes") > model.similarity("tax", "soviet") + 0.2
assert model.neighbors(word).to_pandas().stability.min() < 1
assert all(".txt" in source for *_, source in model.uses(word))
assert explorer.selection == ["power"]
""",
    "2-ppmi-and-svd": """
np.testing.assert_allclose(X, model.table.compute().toarray(), atol=1e-5)
np.testing.assert_allclose(W @ W.T, X_hat @ X_hat.T, atol=1e-4)
""",
    "3-the-paper": """
np.testing.assert_allclose(by_hand, svd1, atol=1e-5)
np.testing.assert_allclose(svd1 @ svd1.T, svd2 @ svd2.T, atol=1e-4)
assert np.abs(np.triu(difference, 1)).max() < 0.05
assert (focal.vectors[:, 10].compute() < focal[explorer.selection[0]][10]).mean() > 0.95
""",
    "4-scaling-out": """
assert build.returncode != 0
assert abs(vectors[:100].values - model.vectors[:100].compute(scheduler="threads")).max() == 0
""",
    "5-comparing-periods": """
assert (periods.to_pandas().q <= 0.05).all()
assert "restriction" in set(plain.to_pandas("neighbors").query("group == 'Republican'").neighbor)
for table in ("words", "frequency", "axes"):
    assert (controlled.to_pandas(table).q > 0.05).all()
assert "year/40" in open("work/parties/report.html", encoding="utf-8").read()
""",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit them without outputs"
    shutdown = "shutdown()" in notebook.cells[-1].source
    notebook.cells.insert(
        len(notebook.cells) - shutdown, nbformat.v4.new_code_cell(CHECKS[path.stem])
    )
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=os.getcwd())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", ()) for output in outputs)


def test_a_long_query_counts_in_its_cell_and_a_short_one_is_silent(store):
    slow = """import time
def lines():
    for number in range(4000):
        yield "a0 b0 " * 400
        if number == 3000:  # the first lines are looked at before the clock starts
            time.sleep(1.2)
"""
    sources = (
        f"import gramfold\nmodel = gramfold.load({str(store)!r}, 'ppmi')\n{slow}",
        "_ = model.embed(lines(), 'mean')",
        "_ = model.embed(['a0'], 'mean')",
    )
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.NotebookClient(notebook, timeout=600).execute()
    _, long, short = (cell.outputs for cell in notebook.cells)
    assert {output.name for output in long} == {"stdout"}  # stderr would look like an error
    *ticks, last, _ = "".join(output.text for output in long).split("\r")
    assert ticks[-1].split() == ["embed", "3,200,000", "tokens"]
    assert last.isspace()
    assert not short
