"""Names for the arrays that pass between kernels."""

from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Sparse: TypeAlias = Any  # scipy.sparse.csr_matrix, which has no type stubs
Block: TypeAlias = Any  # an Array or a Sparse
