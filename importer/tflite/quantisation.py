"""Between real numbers and the integers that stand for them, in general core ops."""

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp, round_half_away
from tfthaw.graph.ir import Value
from tfthaw.importer.tflite.source import Quantisation
from tfthaw.kernels.dtypes import FLOAT32, Array, DType


def along_axis(values: Array, quantisation: Quantisation, x: Value) -> Array:
    """One value, or one for each index along the quantised axis, shaped to broadcast against `x`."""
    return values.reshape(-1, *[1] * (x.rank - quantisation.axis - 1)) if quantisation.is_per_axis else values[0]


def saturate(x: Value, dtype: DType) -> Value:
    bounds = np.iinfo(dtype)
    return ops.cast(clamp(x, bounds.min, bounds.max), dtype=dtype)


def quantise(x: Value, quantisation: Quantisation, dtype: DType) -> Value:
    scales, zero_points = (
        along_axis(each, quantisation, x) for each in (quantisation.scales, quantisation.zero_points)
    )
    return saturate(round_half_away(ops.cast(x, dtype=FLOAT32) / scales) + zero_points, dtype)


def dequantise(x: Value, quantisation: Quantisation) -> Value:
    centred = ops.cast(x, dtype=FLOAT32) - along_axis(quantisation.zero_points, quantisation, x)
    return centred * along_axis(quantisation.scales, quantisation, x)


def representable(x: Value, quantisation: Quantisation, dtype: DType) -> Value:
    """`x` within the range of the integers, but not rounded. Converters leave out an activation which that implies."""
    bounds = np.iinfo(dtype)
    low, high = ((end - quantisation.zero_points) * quantisation.scales for end in (bounds.min, bounds.max))
    return clamp(x, along_axis(low, quantisation, x), along_axis(high, quantisation, x))
