"""What the counting kernel is told. Queries read it too, so it stays apart from numba."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Neighbourhood:
    """Which places around a word are counted, how often, and into which columns."""

    left: tuple[int, ...]  # what a word counts at distance 1, 2, ...
    right: tuple[int, ...]
    contexts: int  # only the words of lower rank are contexts
    separate: bool = False  # the right side's columns follow the left side's
    edges: bool = False  # the end of the line is one more context

    @property
    def side_columns(self) -> int:
        return self.contexts + self.edges

    @property
    def columns(self) -> int:
        return self.side_columns * (1 + self.separate)

    @property
    def reach(self) -> int:
        return max(len(self.left), len(self.right))

    @property
    def value_type(self) -> str:
        """For counts on their way: a byte serves if it holds the weight of many pairs."""
        return "uint8" if max(self.left + self.right) <= 16 else "uint16"
