"""Random histories of one store, against a plain record of which text each model should hold.

GRAMFOLD_HISTORIES sets which are tried, as in 0-1000.
"""

import os
import random
from collections import Counter
from pathlib import Path

import dask
import pytest
from helpers import call

import gramfold
from gramfold import GramfoldError, Layer, Recipe

FIRST, LAST = map(int, os.environ.get("GRAMFOLD_HISTORIES", "0-6").split("-"))
FILES, NAMES, STORE = ["a.txt", "b.txt", "c.txt", "d.txt"], ["one", "two", "three"], "s.zarr"
RECIPES = [Recipe(window=window, layers=(Layer(dim=2, rotation="none"),)) for window in (1, 2)]


class History:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.lines = {name: [] for name in FILES}
        self.held = {}  # for each model, how many lines of each file it holds
        self.recipes = {}
        for name in FILES:
            self.grow(name)

    def grow(self, name=None):
        name = name or self.draw.choice(FILES)
        words = [f"{name[0]}{len(self.lines[name])}", *(f"w{rank}" for rank in range(20))]
        self.lines[name] += [" ".join(self.draw.choices(words, k=12)) for _ in range(4)]
        Path(name).write_text("".join(f"{line}\n" for line in self.lines[name]))

    def some_files(self):
        names = sorted(self.draw.sample(FILES, self.draw.randint(1, 2)))
        return {name: len(self.lines[name]) for name in names}

    def build(self):
        files, name, recipe = self.some_files(), self.draw.choice(NAMES), self.draw.choice(RECIPES)
        overwrite = self.draw.random() < 0.3
        try:
            gramfold.build(list(files), STORE, recipe, name=name, overwrite=overwrite)
        except GramfoldError:
            assert name in self.held
            assert not overwrite
            return
        if name in self.held and not overwrite:
            assert (self.held[name], self.recipes[name]) == (files, recipe)
        self.held[name], self.recipes[name] = files, recipe

    def update(self):
        files, overwrite = self.some_files(), self.draw.random() < 0.6
        model, name = self.draw.choice([None, *self.held]), self.draw.choice([None, *NAMES])
        others = [each for each in self.held if each != name]
        if model or (overwrite and name in self.held):
            base = model or name
        else:
            base = others[0] if len(others) == 1 else None
        target = name or base
        try:
            gramfold.update(STORE, list(files), model, name, overwrite)
        except GramfoldError:
            assert base is None or (target in self.held and not overwrite)
            return
        result = self.held[base] | files, self.recipes[base]
        if target in self.held and not overwrite:
            assert (self.held[target], self.recipes[target]) == result
        self.held[target], self.recipes[target] = result

    def prune(self):
        assert call("prune", STORE).returncode == 0

    def export(self):
        name = self.draw.choice(list(self.held))
        gramfold.export(gramfold.load(STORE, name), "m.gramfold")
        self.check(gramfold.load("m.gramfold"), name)

    def damage(self):
        """Harm one file that can be made again, prune or not, and repair every model."""
        before = {name: gramfold.load(STORE, name).vectors.compute() for name in self.held}
        paths = [path for path in sorted(Path(STORE, "stages").glob("*/**/*")) if path.is_file()]
        path = self.draw.choice([path for path in paths if "segment-" not in str(path)])
        if self.draw.random() < 0.5:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:-1])
        if self.draw.random() < 0.5:
            self.prune()
        for name, vectors in before.items():
            repaired = gramfold.update(STORE, None, name)
            assert repaired.vectors.compute() == pytest.approx(vectors, abs=1e-4)
        assert call("info", STORE, "--verify").returncode == 0

    def check(self, model, name):
        lines = (
            line for file, count in self.held[name].items() for line in self.lines[file][:count]
        )
        expected = Counter(word for line in lines for word in line.split())
        assert dict(zip(model.words, model.word_counts, strict=True)) == expected
        assert model.recipe == self.recipes[name]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_every_model_holds_the_text_that_it_should(seed):
    history = History(seed)
    steps = ["build", "update", "update", "update", "grow", "prune", "export", "damage"]
    with dask.config.set(scheduler="synchronous"):
        for step in ["build", *history.draw.choices(steps, k=7)]:
            getattr(history, step)()
            for name in history.held:
                history.check(gramfold.load(STORE, name), name)
