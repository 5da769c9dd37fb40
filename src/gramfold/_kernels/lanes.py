"""A row of 32 floats as one value, which compiled loops keep in vector registers.

An inner loop over the row spends most of its time on checks for length and overlap instead.
The arrays must be C-contiguous, with exactly LANES columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from gramfold._kernels.types import Array

LANES = 32


def zero_lanes(rows: int, dtype: Any) -> Array:
    """Rows that start on a cache line; one that straddles a line costs half as much again."""
    size = rows * LANES * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return np.asarray(memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(rows, LANES))


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, row = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    rows = builder.bitcast(data, context.get_value_type(_Lanes(array.dtype)).as_pointer())
    return builder.gep(rows, [context.cast(builder, values[1], row, types.intp)])


@intrinsic  # type: ignore[untyped-decorator]
def load(_typing: Any, array: Any, row: Any) -> Any:
    """array[row]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return _Lanes(array.dtype)(array, row), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """array[row] = lanes"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=1)

    return types.void(array, row, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale · lanes"""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        factor, index = context.cast(builder, values[1], scale, total.dtype), ir.IntType(32)
        first = builder.insert_element(ir.Constant(values[0].type, None), factor, index(0))
        spread = builder.shuffle_vector(
            first, first, ir.Constant(ir.VectorType(index, LANES), None)
        )
        scaled = builder.fmul(spread, values[2], flags=["contract"])
        return builder.fadd(values[0], scaled, flags=["contract"])

    return total(total, scale, lanes), generate
