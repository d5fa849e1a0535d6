"""How a file stops a run, and keeps every index inside its tensor.

ONNX has no assertion, and leaves it open what an index that is out of range does: some runtimes follow it. So an index
is clamped, and the clamp waits for a reshape of several elements to a scalar, which stops the run. A reshape of one
element to more would not stop OpenVINO.
"""

from collections.abc import Sequence

from tfthaw.exporter.converters.indexed.indices import is_never_negative
from tfthaw.exporter.converters.numeric.native import native_reduce
from tfthaw.exporter.nodes import call, call_multiple, elementwise
from tfthaw.exporter.target import has_fixed_shapes, opset
from tfthaw.graph import ops
from tfthaw.graph.ir import Effect, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops.shaping import Size
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType


def zero_unless(faults: Value, dtype: DType = dtypes.INT64, effect: Effect = Effect.NONE) -> Value:
    """A scalar zero, which stops the run if any of the faults is true."""
    if has_fixed_shapes() or (faults.const is not None and not faults.const.any()):
        return ops.constant(0, dtype)
    if faults.const is not None:  # a constant would fail as soon as the model is loaded and folded
        count = ops.loop(lambda count: count < 1, lambda count: [count + 1], [ops.as_index(0)])[0][None]
    else:
        count = faults if faults.shape and faults.rank == 1 else ops.reshape(faults, [-1])
        if count.size != 1:  # onnxruntime sums floats many times as fast as integers
            count = native_reduce(ops.cast(count, dtype=dtypes.FLOAT32), "sum", (0,), keep_dims=True) > 0
        count = ops.as_index(count)
    zeros = call("Expand", ops.constant(0, dtype), count + 1, result=TensorType(dtype, (None,)))
    return call_multiple("Reshape", [zeros, ops.vector([])], [TensorType(dtype, ())], effect)[0]


def _is_inside(indices: Value, size: Size) -> bool:
    if indices.size == 0:
        return True
    counted = made_by(indices, ops.range_)
    if counted and counted.inputs[1] is size and is_never_negative(indices):
        return True
    bound = ops.as_index(size).const
    if indices.const is None or bound is None:
        return False
    return bool(((indices.const >= 0) & (indices.const < bound)).all())


def checked(indices: Value, size: Size) -> Value:
    """The indices as int32 or int64. The run stops unless they are below `size`, which may be a vector for tuples."""
    is_narrow = indices.dtype == dtypes.INT32 and isinstance(size, int) and size < 2**31
    usable = indices if is_narrow else ops.as_index(indices)
    if _is_inside(indices, size):
        return usable
    bound = ops.cast(size, dtype=usable.dtype)
    faults = usable >= bound if is_never_negative(indices) else (usable < 0) | (usable >= bound)
    zero = zero_unless(faults, usable.dtype)
    if bound.rank or opset() < 12 or has_fixed_shapes():  # Clip takes only floats there
        return ops.apply("maximum", ops.apply("minimum", usable, bound - 1), zero)
    return elementwise("Clip", usable, zero, bound - 1)


def checked_tuples(tuples: Value, sizes: Sequence[Size]) -> Value:
    return ops.as_index(checked(tuples, sizes[0] if len(sizes) == 1 else ops.vector(sizes)))
