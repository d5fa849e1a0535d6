"""Ops that combine many elements: means, pooling, normalisations and interpolation."""

import math

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp, round_half_away
from tfthaw.graph.ir import NotStaticError, Value
from tfthaw.graph.ops.neural import fixed_point
from tfthaw.importer.tflite.integer import tables
from tfthaw.importer.tflite.integer.fixed_point import (
    HALF_WORD,
    WORD,
    Multiplier,
    bit_length,
    centred,
    divide_by_power,
    inverse_root,
    logarithm,
    narrowed,
    reciprocal,
    rescale,
    shift_left,
    shift_right,
    sum_dtype,
    wide,
)
from tfthaw.importer.tflite.lowering.networks import pool
from tfthaw.importer.tflite.quantisation import saturate
from tfthaw.importer.tflite.registry import Call, integer_kernel
from tfthaw.kernels.dtypes import FLOAT32, FLOAT64, INT32

# So that a mean which is a half stays one, however it was divided.
_JUST_ABOVE_ONE = {FLOAT32: 1 + 2.0**-21, FLOAT64: 1 + 2.0**-40}
_LARGEST_FLOAT32_WINDOW = 1024  # no other mean of so many bytes is then moved across a half


@integer_kernel()
def MEAN(x: Value, axes: Value, *, keep_dims: bool, call: Call) -> Value:
    """The division goes into the multiplier."""
    reduced = axes.ints() if x.rank else ()
    mantissa, exponent = map(wide, Multiplier.of(float(call.given(0).scale) / float(call.wanted.scale)))
    count = wide(ops.total([ops.dim(x, axis) for axis in {k % x.rank for k in reduced}]))
    total = ops.reduce(ops.cast(x, dtype=sum_dtype(x)), reduction="sum", axes=reduced, keep_dims=keep_dims)
    total, count = wide(total) - count * call.given(0).zero_point, ops.apply("maximum", count, 1)
    shift = ops.apply("minimum", bit_length(count) - 1, exponent + 31)
    return narrowed(Multiplier(shift_left(mantissa, shift) // count, exponent - shift).times(total), call)


@integer_kernel()
def REDUCE_PROD(x: Value, axes: Value, *, keep_dims: bool, call: Call) -> Value | None:
    """Each partial product is rescaled and rounded, so that it stays small."""
    reduced = sorted({k % x.rank for k in axes.ints()}) if x.rank else []
    kept = [k for k in range(x.rank) if k not in reduced]
    count = ops.total([ops.dim(x, k) for k in reduced])
    if not isinstance(count, int):
        raise NotStaticError("the scale of a product depends on the number of its factors")
    if not count:
        return None
    multiplier = Multiplier.of(float(call.given(0).scale) / float(call.wanted.scale) ** (1 / count))
    rows = ops.transpose(centred(x, call), order=(*reduced, *kept))
    rows = ops.reshape(rows, ops.vector([count, *(ops.dim(x, k) for k in kept)]))
    _, product = ops.loop(
        lambda k, _: k < count,
        lambda k, partial: [k + 1, multiplier.times_long(partial * ops.gather(rows, k))],
        [ops.as_index(1), rows[0]],
    )
    return narrowed(ops.unsqueeze(multiplier.times_long(product), axes=tuple(reduced) * keep_dims), call)


@integer_kernel()
def AVERAGE_POOL_2D(x: Value, *, call: Call) -> Value:
    """It is the integers themselves whose mean is rounded away from zero."""
    options = call.operator.options
    is_small = x.dtype.itemsize == 1 and options["height"] * options["width"] <= _LARGEST_FLOAT32_WINDOW
    dtype = FLOAT32 if is_small else FLOAT64
    means = round_half_away(pool(ops.cast(x, dtype=dtype), "mean", call) * _JUST_ABOVE_ONE[dtype])
    return narrowed(wide(means) - call.wanted.zero_point, call)


@integer_kernel()
def MAX_POOL_2D(x: Value, *, activation: int, call: Call) -> Value | None:
    if not call.given(0).matches(call.wanted):
        return None
    largest = pool(x, "max", call)
    return narrowed(centred(largest, call, 0, INT32), call) if activation else largest


def _gaps(x: Value) -> Value:
    """Below the largest of each row."""
    x = ops.cast(x, dtype=sum_dtype(x))
    return ops.reduce(x, reduction="max", axes=(-1,), keep_dims=True) - x


def _row_sums(x: Value) -> Value:
    return ops.reduce(x, reduction="sum", axes=(-1,), keep_dims=True)


def _exponentials(x: Value, scale: float) -> tuple[Value, Value, Value]:
    """Of 8-bit rows: differences from the maximum in Q5, their exponentials in Q0, and the sum of those in Q12."""
    multiplier = Multiplier.of(min(scale * 2**26, WORD.largest))
    radius = math.floor(31 * 2.0 ** (26 - int(multiplier.exponent)))
    gaps = ops.constant(np.arange(256, dtype=np.int64))
    scaled = multiplier.times(-ops.apply("minimum", gaps, radius))
    powers, places = ops.where(gaps <= radius, WORD.exp_of_negative(scaled, 5), 0), _gaps(x)
    differences = ops.gather(ops.where(gaps <= radius, scaled, -(2**31)), places)
    exponentials = ops.gather(ops.cast(powers, dtype=INT32), places)
    return differences, exponentials, _row_sums(ops.gather(divide_by_power(powers, 12), places))


def _softmax_of_int16(x: Value, scale: np.float32) -> Value:
    """One table has the exponentials from -10 to 0, and another the reciprocals from 1 to 2."""
    step = np.float64(1 / (2**16 - 1))
    exponents = HALF_WORD.saturated(rescale(-_gaps(x), float(scale) / (10 / (2**16 - 1))) + HALF_WORD.largest)
    exponentials = tables.looked_up(tables.sampled(np.exp, 10 * step, HALF_WORD.largest, 2 * step), exponents)
    total = _row_sums(exponentials)
    length = bit_length(total)
    fraction = HALF_WORD.saturated(shift_right(shift_left(total, 31 - length) + 2**13, 14) - 3 * 2**15)
    inverse = tables.looked_up(tables.sampled(lambda t: 1 / (1 + t), step, -(2**15), 2 * step), fraction)
    return divide_by_power(exponentials * inverse, length - 1)


@integer_kernel()
def SOFTMAX(x: Value, *, beta: float, call: Call) -> Value:
    if x.dtype == np.int16:
        return saturate(_softmax_of_int16(x, call.given(0).scale * np.float32(beta)), call.dtype)
    _, exponentials, total = _exponentials(x, beta * float(call.given(0).scale))
    inverse, length = reciprocal(total)
    shift = length + 11 - 8 * call.dtype.itemsize
    factor = ops.where(shift > 31, 0, inverse), clamp(shift, 0, 31)
    shares = fixed_point.rescale(exponentials, *(ops.cast(part, dtype=INT32) for part in factor))
    return saturate(shares + np.iinfo(call.dtype).min, call.dtype)


@integer_kernel()
def LOG_SOFTMAX(x: Value, *, call: Call) -> Value | None:
    """The result is in Q4."""
    if x.dtype.itemsize > 1:
        return None
    differences, _, total = _exponentials(x, float(call.given(0).scale))
    return narrowed(divide_by_power(differences - logarithm(total), 22), call)


@integer_kernel()
def L2_NORMALIZATION(x: Value, *, call: Call) -> Value | None:
    if x.dtype != np.uint8:
        return None
    x = centred(x, call)
    return narrowed(inverse_root(_row_sums(x * x)).times(x * 128), call)


def _interpolated(x: Value, axis: int, size: Value, align_corners: bool, half_pixel_centers: bool) -> Value:
    """Along one axis, times 1024, which is also the unit of the positions."""
    old = wide(ops.dim(x, axis))
    step = (old * 1024 + size // 2) // size
    if align_corners:
        step = ops.where(size > 1, ((old - 1) * 1024 + (size - 1) // 2) // ops.apply("maximum", size - 1, 1), step)
    places = ops.iota(size) * step + (step // 2 - 512 if half_pixel_centers else 0)
    lower = ops.apply("maximum", places // 1024, 0)
    weights = ops.unsqueeze(ops.cast(places - lower * 1024, dtype=x.dtype), axes=tuple(range(1, 4 - axis)))
    before, after = (
        ops.gather(x, ops.apply("minimum", each, old - 1), axis=axis) for each in (lower, (places + 1023) // 1024)
    )
    return before * (1024 - weights) + after * weights


def _neighbours(old: Value, size: Value, align_corners: bool, half_pixel_centers: bool) -> list[tuple[Value, Value]]:
    """Along one axis, the two pixels about each new one, with their weights in float32."""
    is_aligned = wide(size > 1) * align_corners
    step = ops.cast(old - is_aligned, dtype=FLOAT32) / ops.cast(size - is_aligned, dtype=FLOAT32)
    places = ops.iota(size, FLOAT32)
    places = (places + 0.5) * step - 0.5 if half_pixel_centers else places * step
    lower, upper = ops.apply("maximum", ops.apply("floor", places), 0), ops.apply("ceil", places)
    return [(wide(lower), 1 - (places - lower)), (ops.apply("minimum", wide(upper), old - 1), places - lower)]


@integer_kernel()
def RESIZE_BILINEAR(images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    if images.dtype == np.uint8:
        # In float32, where the order of the terms decides which way a half goes.
        rows, columns = (
            _neighbours(wide(ops.dim(images, k)), wide(size)[k - 1], align_corners, half_pixel_centers) for k in (1, 2)
        )
        first, *others = (
            ops.cast(ops.gather(ops.gather(images, row, axis=1), column, axis=2), dtype=FLOAT32)
            * down[:, None, None]
            * across[:, None]
            for column, across in columns
            for row, down in rows
        )
        return ops.cast(sum(others, first) + 0.5, dtype=images.dtype)
    x = ops.cast(ops.with_rank(images, 4, "the images"), dtype=sum_dtype(images))
    for axis in (1, 2):
        x = _interpolated(x, axis, wide(size)[axis - 1], align_corners, half_pixel_centers)
    return ops.cast(ops.apply("right_shift", x + 2**19 - ops.cast(x < 0, dtype=x.dtype), 20), dtype=images.dtype)
