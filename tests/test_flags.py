"""No flag that is typed is dropped without a word."""

import json
from pathlib import Path

import pytest
from helpers import call

import gramfold


def test_a_second_value_is_refused(store):
    result = call("neighbors", store, "a0", "--model", "ppmi", "-n", "5", "-n", "2")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(
        "error: -n takes one value, but was given 5 and 2; leave one out\n"
    )


@pytest.mark.parametrize("flags", ["--words a0 b0", "--words a0 --words b0 -o out"])
def test_lists_add_up_and_an_equal_value_may_be_repeated(store, text, flags):
    for name, start in (("x.txt", 0), ("y.txt", 1)):
        Path(name).write_text("".join(text.splitlines(keepends=True)[start::2]))
    arguments = f"x.txt y.txt --model ppmi --permutations 19 -o out {flags}"
    assert call("compare", store, *arguments.split()).returncode == 0
    compared = json.loads(Path("out/report.json").read_bytes())["words"]
    assert {row["word"] for row in compared} == {"a0", "b0"}


def test_an_option_is_named_as_its_user_would_type_it(corpus, store):
    with pytest.raises(gramfold.GramfoldError, match="lower `min_count`"):
        gramfold.build(corpus, "s", "ppmi", min_count=10**6)
    refusal = call("build", corpus, "-o", "s", "--recipe", "ppmi", "--min-count", 10**6)
    assert "lower --min-count" in refusal.stderr
    assert "a `dim` b" in call("info", store, "--model", "a `dim` b").stderr
