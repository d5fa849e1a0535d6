"""Between the layers of a quantised network: the scaling of integer sums, and tables of bytes."""

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.graph import ops
from tfthaw.graph.builder import core_op
from tfthaw.graph.checks import common_dtype
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.types import TensorType, Type, broadcast_shapes
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric import elementwise


@core_op(elementwise.rescale, elementwise=True, symbolic=True)
def rescale(x: Value, mantissa: Value, shift: Value) -> Type:
    """x * mantissa / 2^31 with halves rounded up, and then / 2^shift with halves rounded away from zero.

    The mantissa is not negative, and the shift is from 0 to 31.
    """
    if common_dtype(x, mantissa, shift) != dtypes.INT32:
        raise ShapeError(f"only int32 is rescaled, not {x.type}")
    return TensorType(dtypes.INT32, broadcast_shapes(x.type.sizes, mantissa.type.sizes, shift.type.sizes))


def centred_bytes(value: Value) -> tuple[Value, int] | None:
    """The bytes that an int32 is made of, and how far above the lowest is the one that it subtracts."""
    difference = made_by(value, "sub")
    cast = made_by(difference.inputs[0] if difference else value, ops.cast)
    if value.dtype != dtypes.INT32 or cast is None:
        return None
    (x,), zero_point = cast.inputs, scalar(difference.inputs[1]) if difference else 0
    if zero_point is None or not dtypes.is_byte(x.dtype) or x.type.sizes != value.type.sizes:
        return None
    zero = int(zero_point) - np.iinfo(x.dtype).min
    return (x, zero) if 0 <= zero < 256 else None


def look_up(table: Value, x: Value) -> Value:
    """The table has an entry for each byte that `x` may be, from the lowest on."""
    return ops.gather(table, ops.cast(x, dtype=dtypes.INT32) - np.iinfo(x.dtype).min)


def as_table(value: Value) -> tuple[dtypes.Array | None, Value]:
    """The constant table and the bytes of a `look_up`, or else None and the value."""
    gather = made_by(value, ops.gather)
    if gather is None or gather.inputs[0].const is None or gather.inputs[0].shape != (256,):
        return None, value
    table, places = gather.inputs
    x, zero = centred_bytes(places) or (value, None)
    return (table.array, x) if zero == 0 else (None, value)
