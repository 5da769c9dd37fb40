"""Cut a stream into blocks that are large enough to work on, and small enough to hold."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def in_blocks(
    items: Iterable[Item], size_of: Callable[[Item], int], size: int
) -> Iterator[list[Item]]:
    """Consecutive items. A block ends with the item that brings it to this size."""
    block, total = [], 0
    for item in items:
        block.append(item)
        total += size_of(item)
        if total >= size:
            yield block
            block, total = [], 0
    if block:
        yield block


def joined_bytes(pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The pieces, joined until they reach this size. No result is empty."""
    return map(b"".join, in_blocks(filter(None, pieces), len, size))
