"""Names for the values that pass between the parts."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Sparse: TypeAlias = Any  # scipy.sparse.csr_matrix, which has no type stubs
Block: TypeAlias = Any  # an Array or a Sparse
Summary: TypeAlias = dict[str, Any]  # what a finished stage says of itself, as JSON


def dense(block: Block) -> Array:
    array: Array = block.toarray() if hasattr(block, "toarray") else np.asarray(block)
    return array
