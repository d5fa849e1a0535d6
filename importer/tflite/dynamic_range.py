"""Products whose weights alone are quantised. The interpreter rounds the other side to 8 bits as it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp, round_half_away
from tfthaw.graph.gradients.markers import differentiated_as
from tfthaw.graph.ir import Value
from tfthaw.importer.tflite.registry import Call
from tfthaw.kernels.dtypes import FLOAT32, INT32, Array

# The terms of a sum that is taken in integers. Fewer do not repay a pass over the sums, and more may overflow.
INTEGER_DEPTHS = range(64, 2**16)


class _Rounded(NamedTuple):
    """(steps - zero_point) * scale. All are floats."""

    steps: Value
    zero_point: Value | None
    scale: Value


def _rounded(x: Value, call: Call, weights: int, asymmetric: bool, first_axis: int) -> _Rounded | None:
    tensor = call.operator.inputs[weights]
    if tensor is None or not (tensor.is_quantised or tensor.blocks):
        return None
    if call.dtype.kind != "f" or call.importer.arithmetic == "float":
        return None
    over: dict[str, Any] = {"axes": tuple(range(first_axis % x.rank, x.rank)), "keep_dims": True}
    if asymmetric or tensor.blocks:
        low = ops.apply("minimum", ops.reduce(x, reduction="min", **over), 0)
        span = ops.apply("maximum", ops.reduce(x, reduction="max", **over), 0) - low
        scale = ops.where(span <= 0, 1, span / 255)
        zero_point = round_half_away(-128 - low / scale)
        return _Rounded(clamp(round_half_away(x * (1 / scale) + zero_point), -128, 127), zero_point, scale)
    largest = ops.reduce(abs(x), reduction="max", **over)
    largest = ops.where(largest <= 0, 127, largest)
    return _Rounded(round_half_away(x * (127 / largest)), None, largest / 127)


def as_multiplied(x: Value, call: Call, weights: int, asymmetric: bool, first_axis: int = -1) -> Value:
    """`x` as a product with the weights at that position sees it.

    It has a scale for each part that the axes from `first_axis` on span.
    """
    rounded = _rounded(x, call, weights, asymmetric, first_axis)
    if rounded is None:
        return x
    steps, zero_point, scale = rounded
    return differentiated_as((steps if zero_point is None else steps - zero_point) * scale, lambda: x)


def integer_weights(call: Call, output_axis: int) -> Array | None:
    """The second input, if products with it are better summed in integers."""
    given, parameters = call.inputs[1], call.operator.operands[1].quantisation
    if call.importer.arithmetic != "integer" or call.dtype != FLOAT32 or given is None or given.const is None:
        return None
    if parameters is None or given.dtype != np.int8 or parameters.zero_points.any():
        return None
    weights = given.array
    if weights.ndim < 2 or not weights.size or (parameters.is_per_axis and parameters.axis != output_axis):
        return None
    return weights if weights.size // weights.shape[output_axis] in INTEGER_DEPTHS else None


def multiplied(
    product: Callable[[Value, Value], Value],
    x: Value,
    weights: Value,
    call: Call,
    asymmetric: bool,
    first_axis: int = -1,
    output_axis: int | None = 0,
) -> Value:
    """The product with the second input, as real `weights`.

    `output_axis` is their one axis that is not summed over. It is None if there are others. Nothing is padded.
    """
    integers = None if output_axis is None else integer_weights(call, output_axis)
    rounded = None if integers is None else _rounded(x, call, 1, asymmetric, first_axis)
    if integers is None or rounded is None:
        return product(as_multiplied(x, call, 1, asymmetric, first_axis), weights)
    sums = product(ops.cast(ops.cast(rounded.steps, dtype=np.int8), dtype=INT32), ops.constant(integers, INT32))
    if rounded.zero_point is not None:
        totals = integers.sum(tuple(set(range(integers.ndim)) - {output_axis}), INT32)
        sums -= ops.cast(rounded.zero_point, dtype=INT32) * totals
    result = ops.cast(sums, dtype=FLOAT32) * rounded.scale * call.given(1).scales
    return differentiated_as(result, lambda: product(as_multiplied(x, call, 1, asymmetric, first_axis), weights))
