"""Every flag that is typed takes effect, or is refused."""

import pytest
from helpers import call

from gramfold._cli.parser import make_parser


def test_a_second_value_is_refused():
    result = call("build", "a.txt", "-o", "s.zarr", "--dim", "5", "--dim", "8")
    assert (result.returncode, "--dim takes one value, but got 5 and 8" in result.stderr) == (
        2,
        True,
    )


@pytest.mark.parametrize("flags", ["--words a b", "--words a --words b", "--words a b -o out"])
def test_lists_add_up_and_an_equal_value_may_be_repeated(flags):
    options = make_parser().parse_args(["compare", "m", "x", "y", "-o", "out", *flags.split()])
    assert (options.words, options.output) == (["a", "b"], "out")
