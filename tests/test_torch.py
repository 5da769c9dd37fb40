"""`to_torch`. PyTorch is large, so these tests run only where it is installed, as it is in CI."""

import doctest
import pickle
import sys

import numpy as np
import pytest
from helpers import ROOT, SMALL

import gramfold
from gramfold import GramfoldError, Layer

STACKED = SMALL["two"].replace(
    layers=(
        Layer(dim=10, exponent=0.5, rotation="varimax"),
        Layer(span=2, dim=8, samples=500, weights=(1, 3), normalize=False, rotation="ica"),
        Layer(span=6, dim=6, samples=500, exponent=0.5, rotation="none"),
    )
)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def models(torch, store, corpus, tmp_path_factory):
    stacked = gramfold.build(corpus, tmp_path_factory.mktemp("stacked") / "s.zarr", STACKED)
    return {name: gramfold.load(store, name) for name in SMALL} | {"stacked": stacked}


def some_ids(model, span):
    return np.random.default_rng(0).integers(-20, len(model.words), (300, span)).clip(min=-1)


def transformed(model, ids, layer=None):
    words = np.array([*model.words, "unheard"])
    with pytest.warns(UserWarning, match="unheard"):
        return model.transform(words[ids].tolist(), layer)


@pytest.mark.parametrize(
    ("name", "layer"),
    [("one", None), ("two", None), ("two", 0), ("ppmi", None), *(("stacked", n) for n in range(3))],
)
def test_the_module_starts_equal_to_transform_and_learns(torch, models, name, layer):
    model = models[name]
    span = model.layers[-1 if layer is None else layer].span
    ids = some_ids(model, span)
    ids[0] = -1
    expected = transformed(model, ids, layer)
    module, batch = model.to_torch(layer), torch.tensor(ids if span > 1 else ids[:, 0])
    np.testing.assert_allclose(module(batch).detach(), expected, atol=2e-5, rtol=1e-4)

    before = [parameter.clone() for parameter in module.parameters()]
    loss = module(batch)[:, 0].mean()
    loss.backward()
    torch.optim.SGD(module.parameters(), lr=1e-3).step()
    assert module(batch)[:, 0].mean() < loss
    for old, new in zip(before, module.parameters(), strict=True):
        assert new.isfinite().all()
        assert not torch.equal(old, new)
    assert not module(batch)[0].any()
    np.testing.assert_array_equal(transformed(model, ids, layer), expected)


def test_windows_over_a_batch_of_lines_equal_embed(torch, models):
    model = models["two"]
    lines = torch.tensor([[5, 0, 9, 2], [7, 1, -1, -1]])
    windows = torch.nn.functional.pad(lines, (1, 1), value=-1).unfold(-1, 3, 1)
    module = pickle.loads(pickle.dumps(model.to_torch()))
    expected = model.embed([model.words[[5, 0, 9, 2]], model.words[[7, 1]]])
    np.testing.assert_allclose(module(windows)[lines >= 0].detach(), expected, atol=1e-5)
    assert module(windows[:0]).shape == (0, 4, 12)


def test_extra_words_follow_the_vocabulary(torch, models):
    model = models["ppmi"]
    module = model.to_torch(extra_words=["unheard", "A0"])
    rows = module(torch.tensor([0, 1]) + len(model.words)).detach()
    np.testing.assert_array_equal(rows, [np.zeros(15), model["a0"]])
    with pytest.raises(GramfoldError, match="put it in"):
        model.to_torch(extra_words="unheard")


def test_ids_of_the_wrong_shape(torch, models):
    with pytest.raises(GramfoldError, match=r"phrases of 3 token ids.*\(2, 6\)"):
        models["one"].to_torch()(torch.zeros((2, 6), dtype=torch.int64))


def test_without_the_extra_the_install_command_is_named(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in [name for name in sys.modules if name.startswith("gramfold")]:
        if "torch" in vars(sys.modules[name]):  # an earlier test has imported it
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(GramfoldError, match=r'pip install "\.\[torch\]"'):
        gramfold.load(store, "one").to_torch()


@pytest.mark.filterwarnings("ignore:.*from spelling alone")
def test_the_example_in_the_docs(torch):
    """A block marked `pycon` needs torch, so the test of the docs leaves it to this one."""
    layers = (Layer(dim=20, normalize=False), Layer(span=3, dim=20, rotation="oblique"))
    model = gramfold.build(
        gramfold.demo_text()[:300], "s.zarr", "syntax", contexts=50, layers=layers
    )
    page = (ROOT / "docs/tagging.md").read_text("utf-8")
    example = doctest.DocTestParser().get_doctest(page, {"model": model}, "tagging", None, None)
    names = example.globs
    assert doctest.DocTestRunner().run(example, clear_globs=False) == (0, 7)
    with torch.no_grad():
        rows = names["tagger"][0](names["trigrams"])
    np.testing.assert_allclose(rows, model.embed([names["tokens"]]), atol=1e-5)
