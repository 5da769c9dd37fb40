"""What `build` does without flags."""

import re
import textwrap
from importlib.resources import files
from pathlib import Path

import pytest
from helpers import call, made_up_text

import gramfold


def test_the_help_starts_with_the_common_flags_and_names_every_preset():
    text = call("build", "--help").stdout
    common, _, rest = text.partition("for experts")
    assert {"--recipe", "--model", "--dim", "--start"} <= set(re.findall(r"--[a-z-]+", common))
    for flag in ("--tokenizer", "--solver", "--encoding"):
        assert (flag in common, flag in rest) == (False, True)
    for preset in (files("gramfold") / "presets").iterdir():
        assert re.search(rf"\n  {preset.name.removesuffix('.toml')} +\w", rest)


@pytest.mark.parametrize("flag", ["--model", "--name"])
def test_a_model_is_named_as_in_other_commands(flag):
    Path("a.txt").write_text(made_up_text(200))
    built = call("build", "a.txt", "-o", "s.zarr", "--recipe", "ppmi", "--dim", 5, flag, "mine")
    assert built.stdout.startswith("mine: ")
    assert call("neighbors", "s.zarr", "a0", "--model", "mine").returncode == 0


def test_wrapped_prose_is_joined_in_python_too_and_the_summary_says_so():
    words = made_up_text(900).split()
    paragraphs = [" ".join(words[at : at + 90]) + "." for at in range(0, len(words), 90)]
    Path("plain.txt").write_text("\n".join(paragraphs))
    Path("wrapped.txt").write_text("\n\n".join(map(textwrap.fill, paragraphs)))
    plain, wrapped = (
        gramfold.build(f"{name}.txt", f"{name}.zarr", "ppmi", dim=5)
        for name in ("plain", "wrapped")
    )
    assert (plain.counts.compute() != wrapped.counts.compute()).nnz == 0
    for name, is_joined in (("plain", False), ("wrapped", True)):
        summary = call("build", f"{name}.txt", "-o", f"{name}.zarr").stdout
        assert ("Joined wrapped lines in 1 file" in summary) == is_joined


def test_an_elided_word_is_a_use_of_the_word():
    lines = ["L'état paie", "le chef d’état parle", "un état qu'il aime", "aujourd'hui it's o'er"]
    model = gramfold.build(lines, "s.zarr", "ppmi", dim=2)
    counts = dict(zip(model.words, model.word_counts, strict=True))
    assert counts["état"] == 3
    assert {"l'", "d'", "qu'", "il", "aujourd'hui", "it's", "o'er"} <= counts.keys()
