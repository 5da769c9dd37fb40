"""A row of 32 or 16 floats as one value, which compiled loops keep in vector registers.

An inner loop over the row spends most of its time on checks for length and overlap instead.
The arrays must be C-contiguous. Whatever their shape, they are read as rows of that many values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gramfold._base.types import Array

LANES = 32
HALF = 16  # for loops that hold many rows at once: AVX2 has room for only four of 32


def zero_lanes(rows: int, dtype: Any, width: int = LANES) -> Array:
    """Rows that start on a cache line; one that straddles a line costs half as much again."""
    size = rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return np.asarray(memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(rows, width))


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _address(context: Any, builder: Any, signature: Any, values: Any, width: int) -> Any:
    array, row = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    rows = builder.bitcast(data, context.get_value_type(_Lanes(array.dtype, width)).as_pointer())
    return builder.gep(rows, [context.cast(builder, values[1], row, types.intp)])


def _loading(width: int) -> Any:
    def load(_typing: Any, array: Any, row: Any) -> Any:
        """array[row]. Signed integers become float32."""
        is_integer = isinstance(array.dtype, types.Integer)
        lanes = _Lanes(types.float32 if is_integer else array.dtype, width)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            found = builder.load(_address(context, builder, signature, values, width), align=1)
            return builder.sitofp(found, context.get_value_type(lanes)) if is_integer else found

        return lanes(array, row), generate

    return intrinsic(load)


def _zeroing(width: int) -> Any:
    def zeros(_typing: Any) -> Any:
        """Lanes of float32 zeros."""
        lanes = _Lanes(types.float32, width)

        def generate(context: Any, _builder: Any, _signature: Any, _values: Any) -> Any:
            return ir.Constant(context.get_value_type(lanes), None)

        return lanes(), generate

    return intrinsic(zeros)


load, load_half = _loading(LANES), _loading(HALF)
zeros, zeros_half = _zeroing(LANES), _zeroing(HALF)


@intrinsic  # type: ignore[untyped-decorator]
def store(_typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """array[row] = lanes"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _address(context, builder, signature, values, lanes.width), align=1
        )

    return types.void(array, row, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale · lanes"""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        factor, index = context.cast(builder, values[1], scale, total.dtype), ir.IntType(32)
        first = builder.insert_element(ir.Constant(values[0].type, None), factor, index(0))
        spread = builder.shuffle_vector(
            first, first, ir.Constant(ir.VectorType(index, total.width), None)
        )
        scaled = builder.fmul(spread, values[2], flags=["contract"])
        return builder.fadd(values[0], scaled, flags=["contract"])

    return total(total, scale, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start to bring array.flat[index] into the cache, without waiting. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep, data

    return types.void(array, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_product(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left · right, lane by lane"""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        product = builder.fmul(values[1], values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return total(total, left, right), generate


@intrinsic  # type: ignore[untyped-decorator]
def divide(_typing: Any, above: Any, below: Any) -> Any:
    """above / below, lane by lane"""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fdiv(*values)

    return above(above, below), generate


@intrinsic  # type: ignore[untyped-decorator]
def sum_each(_typing: Any, group: Any) -> Any:
    """(a.sum(), b.sum(), ...) for a tuple of 2, 4 or 8 lanes, which share the additions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pick(left: Any, right: Any, places: list[int]) -> Any:
            mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
            return builder.shuffle_vector(left, right, mask)

        def fold(left: Any, right: Any, size: int, run: int) -> Any:
            """Add the halves of each run, among the first `size` values of left and right."""
            lower = [place for place in range(size) if place % run < run // 2]
            upper = [place + run // 2 for place in lower]
            return builder.fadd(pick(left, right, lower), pick(left, right, upper))

        width = group.dtype.width
        run = width // 2
        vectors = [fold(v, v, width, width) for v in cgutils.unpack_tuple(builder, values[0])]
        while run > 1:
            size = vectors[0].type.count
            if len(vectors) > 1:
                pairs = zip(vectors[::2], vectors[1::2], strict=True)
                vectors = [fold(left, right, 2 * size, run) for left, right in pairs]
            else:
                vectors = [fold(vectors[0], vectors[0], size, run)]
            run //= 2
        sums = [builder.extract_element(vectors[0], ir.IntType(32)(at)) for at in range(len(group))]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(group.dtype.dtype, len(group))(group), generate
