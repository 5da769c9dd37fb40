"""No flag that is typed is dropped without a word."""

import pytest
from helpers import call

import gramfold
from gramfold._cli.main import make_parser


def test_a_second_value_replaces_the_first_with_a_warning(store, monkeypatch):
    # Once any test has imported ipykernel, a message would first clear the line of progress.
    monkeypatch.setattr("gramfold._base.progress._is_watched", lambda: False)
    result = call("neighbors", store, "a0", "--model", "ppmi", "-n", "5", "-n", "2")
    assert result.stderr == "warning: -n takes one value, so 2 replaces 5\n"
    assert len(result.stdout.splitlines()) == 1 + 2


@pytest.mark.parametrize("flags", ["--words a b", "--words a --words b", "--words a b -o out"])
def test_lists_add_up_and_an_equal_value_may_be_repeated(flags):
    options = make_parser().parse_args(["compare", "m", "x", "y", "-o", "out", *flags.split()])
    assert (options.words, options.output) == (["a", "b"], "out")


def test_an_option_is_named_as_its_user_would_type_it(corpus, store):
    with pytest.raises(gramfold.GramfoldError, match="lower `min_count`"):
        gramfold.build(corpus, "s", "ppmi", min_count=10**6)
    refusal = call("build", corpus, "-o", "s", "--recipe", "ppmi", "--min-count", 10**6)
    assert "lower --min-count" in refusal.stderr
    assert "a `dim` b" in call("info", store, "--model", "a `dim` b").stderr
