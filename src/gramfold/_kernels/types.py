"""Names for the arrays that pass between kernels, and the marks in a stream of word ids."""

from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Sparse: TypeAlias = Any  # scipy.sparse.csr_matrix, which has no type stubs
Block: TypeAlias = Any  # an Array or a Sparse

LINE_END = -1
UNKNOWN = -2  # a word outside the vocabulary; it keeps its place in the line
INNER_BREAK = -3  # a line end inside a record, such as a quoted newline in a CSV cell
