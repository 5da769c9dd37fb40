"""Each notebook runs, and on its own corpus arrives at the results that its text describes."""

import os

import nbclient
import nbformat
import pytest
from helpers import ROOT

# These lines run after the notebook's last cell. In the notebook they would fail on other text.
CHECKS = {
    "1-ppmi-and-svd": """
np.testing.assert_allclose(X, model.table.compute().toarray(), atol=1e-5)
np.testing.assert_allclose(W @ W.T, X_hat @ X_hat.T, atol=1e-4)
assert real.similarity("file", "stream") > real.similarity("file", "class") + 0.2
""",
    "2-the-paper": """
np.testing.assert_allclose(by_hand, svd1, atol=1e-5)
np.testing.assert_allclose(svd1 @ svd1.T, svd2 @ svd2.T, atol=1e-4)
assert np.abs(np.triu(difference, 1)).max() < 0.05
""",
    "3-exploring-focality": """
assert (curves[:, -1] >= 0.9).all()
rows = model.vectors.compute()
for each in strongest:  # the typical phrase of a dimension lies high on that very dimension
    value = model.transform([dimensions[each]["highest"][0].split(" ")])[0, each]
    assert (rows[:, each] < value).mean() > 0.95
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
    "6-classifying-and-searching": """
assert (scores["weighted"] > 0.6).all()
assert scores["weighted"].iloc[0] > scores["tf-idf"].iloc[0]
assert len(found) == 5 and not has_topic[found["index"]].any()
assert rows.shape == (len(texts), 100)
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
