"""How a build's file traffic and memory grow with its blocks."""

import contextlib
import functools
import tracemalloc
from collections import Counter, defaultdict
from pathlib import Path

import dask
import numpy as np
import pytest
from helpers import blocks_of

import gramfold
from gramfold import GramfoldError, Layer, Recipe
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint, Resources, check_memory
from gramfold._engine.workspace import Workspace
from gramfold._fit.pipeline import Pipeline


@pytest.fixture(scope="module")
def zipfian(tmp_path_factory):
    """300,000 tokens of some 25,000 words, in lines of twenty."""
    random = np.random.default_rng(0)
    ranks = np.exp(random.uniform(0, np.log(40_000), (15_000, 20))).astype(int)
    path = tmp_path_factory.mktemp("zipfian") / "text.txt"
    path.write_text("".join(" ".join(f"w{rank}" for rank in line) + "\n" for line in ranks))
    return path


def around_stages(patch, measuring):
    """Run each stage inside `measuring(label)`."""
    stages = Workspace.stages

    def measured(self, wanted, write):
        with measuring(wanted[0].step):
            return stages(self, wanted, write)

    patch.setattr(Workspace, "stages", measured)


@contextlib.contextmanager
def noting_peak(peaks, label):
    tracemalloc.start()
    yield
    peaks[label] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


class EnoughError(Exception):
    pass


def traffic(corpus, block):
    """Opens and bytes read in the store, by stage, up to the first SVD."""
    by_stage, current = defaultdict(Counter), ["before"]

    @contextlib.contextmanager
    def measuring(label):
        if label.startswith("SVD"):
            raise EnoughError
        current[0] = {"vocabulary": "tokenise"}.get(label, label)
        yield
        current[0] = "between"

    def counting(name, size):
        method = getattr(Folder, name)

        def counted(self, file, *arguments, **options):
            result = method(self, file, *arguments, **options)
            by_stage[current[0]].update(opens=1, bytes=size(self, file, result))
            return result

        return counted

    def whole(folder, file, _):
        return Path(folder.url, file).stat().st_size

    sizes = {"open": whole, "writing": lambda *_: 0}
    sizes |= dict.fromkeys(("read", "read_range"), lambda _, __, content: len(content or b""))
    recipe = Recipe.load("words").replace(subsample=1e-2, layers=(Layer(span=3, samples="all"),))
    with pytest.MonkeyPatch.context() as patch, dask.config.set(num_workers=1), blocks_of(block):
        around_stages(patch, measuring)
        for name, size in sizes.items():
            patch.setattr(Folder, name, counting(name, size))
        with pytest.raises(EnoughError):
            gramfold.build(corpus, f"{block}.zarr", recipe, inputs="implicit")
    return by_stage


def test_ten_times_the_blocks_cost_about_ten_times_the_opens(zipfian):
    few, many = traffic(zipfian, 400_000), traffic(zipfian, 40_000)
    for stage in ("tokenise", "counts", "sample, span 3"):
        assert 5 < many[stage]["opens"] / few[stage]["opens"] <= 15, stage
        assert many[stage]["bytes"] / few[stage]["bytes"] <= 3, stage


def test_further_groups_read_no_more_ids(zipfian, monkeypatch):
    read, reads = Folder.read, Counter()

    def counted(folder, name):
        reads[store] += folder.name == "ids" and name.startswith("c/")
        return read(folder, name)

    monkeypatch.setattr(Folder, "read", counted)
    recipe = Recipe.load("refined").replace(dim=2, min_count=50, spelling=0)
    for store, groups in (("window.zarr", []), ("all.zarr", recipe.groups)):
        with blocks_of("400kB"):
            gramfold.build(zipfian, store, recipe, groups=groups)
    assert reads["all.zarr"] == reads["window.zarr"] > 3


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("words", {"dim": 30, "min_count": 2, "subsample": 0, "tolerance": 0.2}),
        ("2layer", {"samples": "all", "inputs": "implicit"}),
        ("1layer", {"samples": 10_000, "contexts": 100}),
    ],
)
def test_each_stage_stays_within_its_predicted_memory(zipfian, recipe, settings, monkeypatch):
    """On one thread, this process is the client and one worker, beyond their baselines."""
    block, peaks = 2**20, {}

    lines = zipfian.read_text().splitlines()[:100]
    gramfold.build(lines, "warm.zarr", recipe, **settings)  # imports are part of the baseline
    around_stages(monkeypatch, functools.partial(noting_peak, peaks))
    with dask.config.set(num_workers=1), blocks_of(block):
        model = gramfold.build(zipfian, "s.zarr", recipe, **settings)
    info, inputs = model.info(), settings.get("inputs", "auto")
    steps = Pipeline(model.recipe, info["tokens"], info["words"], "auto", inputs).footprints()
    predicted = {need.step: need.blocks * block + need.state + need.client for need in steps}
    assert set(peaks) == set(predicted)
    assert [step for step in peaks if peaks[step] > predicted[step]] == []


def test_the_client_and_its_local_workers_must_fit_the_machine_together():
    steps = [Footprint("SVD1", state=6e9, client=15e9)]
    check_memory(steps, Resources(12 * 10**9, 2, 24 * 10**9))
    with pytest.raises(GramfoldError, match=r"on this machine.*lower --workers"):
        check_memory(steps, Resources(12 * 10**9, 2, 24 * 10**9, local_threads=2))


def test_a_task_must_stay_below_the_point_where_its_worker_pauses():
    steps = [Footprint("SVD1", state=7.5e9)]
    check_memory(steps, Resources(10**10, 1, 10**10))
    with pytest.raises(GramfoldError, match="80% is usable"):
        check_memory(steps, Resources(10**10, 1, 10**10, usable=0.8))


def test_refinement_and_spelling_stay_within_their_predicted_memory(monkeypatch):
    block, peaks = 2**19, {}
    recipe = Recipe.load("refined").replace(dim=64, sweeps=1, min_count=1, subsample=0.01)
    ranks = np.exp(np.random.default_rng(0).uniform(0, np.log(9000), (2000, 20))).astype(int)
    lines = [" ".join(f"word{rank}" for rank in line) for line in ranks]
    gramfold.build(lines[:50], "warm.zarr", recipe)  # imports are part of the baseline
    around_stages(monkeypatch, functools.partial(noting_peak, peaks))
    with dask.config.set(num_workers=1), blocks_of(block):
        model = gramfold.build(lines, "s.zarr", recipe)
    steps = Pipeline(recipe, ranks.size, len(model.words), "auto", "auto").footprints()
    predicted = {need.step: need.blocks * block + need.state + need.client for need in steps}
    for step in ("refine", "renormalise, span 1", "spelling"):
        assert peaks[step] <= predicted[step], step
