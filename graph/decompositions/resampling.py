"""Resampling of NHWC images from general ops, with TensorFlow's float32 arithmetic.

Every resize is separable: along each axis, a new pixel is a weighted sum of a few old ones, its taps.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.shaping import Size
from tfthaw.kernels.dtypes import FLOAT32, Array

_CUBIC_STEPS = 1024  # TensorFlow looks bicubic weights up in a table, so they move in steps
_SMALLEST_TOTAL = 1000 * float(np.finfo(np.float32).tiny)
_SPARE_WEIGHT = 2.0**-60  # of a tap that only repeats the last pixel; zero would turn an infinite one into NaN


class Taps(NamedTuple):
    """Both are [new size, taps]."""

    indices: Value
    weights: Value


def as_float(x: Value | float) -> Value:
    return ops.cast(x, dtype=FLOAT32)


def clamp(x: Value, low: Any, high: Any) -> Value:
    return ops.apply("minimum", ops.apply("maximum", x, low), high)


def floor(x: Value) -> Value:
    return ops.apply("floor", x)


def ceil(x: Value) -> Value:
    return ops.apply("ceil", x)


def round_half_away(x: Value) -> Value:
    """Adding a half itself would round up the number just below it."""
    if x.dtype.itemsize < 4:
        return ops.cast(round_half_away(ops.cast(x, dtype=np.float32)), dtype=x.dtype)
    size = floor(abs(x) + np.nextafter(x.dtype.type(0.5), 0))
    return ops.where(x < 0, -size, size)


def pixel_index(position: Value, size: Size) -> Value:
    """The nearest index inside the axis. Any float will do, NaN included."""
    return ops.as_index(ops.where(position > 0, ops.apply("minimum", position, as_float(size - 1)), 0))


def is_inside(position: Value, size: Size) -> Value:
    return (position >= 0) & (position <= as_float(size - 1))


def _scale(old: Size, new: Size, coordinates: str) -> Value:
    before, after = as_float(old), as_float(new)
    if coordinates == "align_corners":
        return ops.where(after > 1, (before - 1) / (after - 1), before)
    return before / after


def _positions(old: Size, new: Size, coordinates: str, shift: float = 0.5) -> Value:
    indices, scale = as_float(ops.iota(new))[:, None], _scale(old, new, coordinates)
    return (indices + 0.5) * scale - shift if coordinates == "half_pixel" else indices * scale


def _normalised(weights: Value) -> Value:
    total = ops.reduce(weights, reduction="sum", axes=(1,), keep_dims=True)
    counts = abs(total) >= _SMALLEST_TOTAL
    return weights * ops.where(counts, 1 / ops.where(counts, total, 1), 0)  # no gradient meets an infinity


def nearest_indices(old: Size, new: Size, coordinates: str) -> Value:
    positions = _positions(old, new, coordinates, shift=0)[:, 0]
    return pixel_index(round_half_away(positions) if coordinates == "align_corners" else positions, old)


def bilinear_taps(old: Size, new: Size, coordinates: str) -> Taps:
    positions = _positions(old, new, coordinates)
    fractions = positions - floor(positions)
    indices = pixel_index(ops.concat(floor(positions), ceil(positions), axis=1), old)
    return Taps(indices, ops.concat(1 - fractions, fractions, axis=1))


@functools.cache
def _cubic_table(a: float) -> Array:
    x = np.abs(np.arange(_CUBIC_STEPS + 1)[:, None] / _CUBIC_STEPS - np.arange(-1, 3))
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a)
    return weights.astype(FLOAT32)


def bicubic_taps(old: Size, new: Size, coordinates: str) -> Taps:
    """With half-pixel centres, Keys' cubic without the taps outside; otherwise a sharper one that repeats the edge."""
    positions = _positions(old, new, coordinates)
    pixels = floor(positions) + np.arange(-1, 3)
    steps = ops.as_index(ops.apply("round", (positions - floor(positions)) * _CUBIC_STEPS))[:, 0]
    weights = ops.gather(ops.as_value(_cubic_table(-0.5 if coordinates == "half_pixel" else -0.75)), steps)
    if coordinates == "half_pixel":
        weights = _normalised(ops.where(is_inside(pixels, old), weights, 0))
    return Taps(pixel_index(pixels, old), weights)


def area_taps(old: Size, new: Size, coordinates: str) -> Taps:
    scale, indices = _scale(old, new, coordinates), as_float(ops.iota(new))[:, None]
    starts, stops = indices * scale, (indices + 1) * scale
    pixels = floor(starts) + as_float(ops.iota(ceil(scale) + 1))
    covered = ops.apply("minimum", pixels + 1, stops) - ops.apply("maximum", pixels, starts)
    covered = ops.where((pixels < starts) & (pixels + 1 > stops), scale, covered)  # the same, but without cancellation
    weights = ops.where(scale > 0, ops.apply("relu", covered) / scale, 1)  # aligning a single pixel gives no scale
    weights = ops.apply("maximum", weights, _SPARE_WEIGHT)
    return Taps(pixel_index(ops.apply("minimum", pixels, ceil(stops) - 1), old), weights)


def _lanczos(radius: int, x: Value) -> Value:
    angle = ops.apply("maximum", x, 1e-3) * math.pi
    weights = radius * ops.apply("sin", angle) * ops.apply("sin", angle / radius) / (angle * angle)
    return ops.where(x > radius, 0, ops.where(x <= 1e-3, 1, weights))


def _cubic(near: Sequence[float], far: Sequence[float], x: Value) -> Value:
    inner, outer = (((a * x + b) * x + c) * x + d for a, b, c, d in (near, far))
    return ops.where(x >= 2, 0, ops.where(x >= 1, outer, inner))


# The radius of each filter, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: ops.where(x >= 1.5, 0, ops.apply("exp", -2 * x * x))),
    "box": (1, lambda x: (ops.apply("sign", 0.5 - x) + 1) / 2),
    "triangle": (1, lambda x: ops.apply("relu", 1 - x)),
    "keyscubic": (2, functools.partial(_cubic, (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2))),
    "mitchellcubic": (2, functools.partial(_cubic, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9))),
}


def filter_taps(old: Size, new: Size, scale: Value, translation: Value, name: str, antialias: bool) -> Taps:
    """The old position x goes to x * scale + translation. New pixels whose centres lie outside are zero."""
    radius, weight_at = FILTERS[name]
    inverse, size = 1 / scale, as_float(old)
    stretch = ops.apply("maximum", inverse, 1) if antialias else as_float(1)
    centres = (as_float(ops.iota(new))[:, None] + 0.5) * inverse - inverse * translation
    is_covered = (centres >= 0) & (centres <= size)
    first = ops.where(is_covered, clamp(ceil(centres - radius * stretch - 0.5), 0, size - 1), 0)
    last = clamp(floor(centres + radius * stretch - 0.5), 0, size - 1)
    span = first + as_float(ops.iota(ops.apply("minimum", 2 * ceil(radius * stretch) + 1, size)))
    pixels = ops.apply("minimum", span, size - 1)
    weights = ops.where((pixels <= last) & is_covered, weight_at(abs((pixels + 0.5 - centres) * (1 / stretch))), 0)
    return Taps(pixel_index(pixels, old), _normalised(ops.where(span < size, weights, weights * _SPARE_WEIGHT)))


def _weights_along(taps: Taps, axis: int, dtype: Any) -> Value:
    return ops.unsqueeze(ops.cast(taps.weights, dtype=dtype), axes=tuple(range(2, 5 - axis)))


def resample(images: Value, taps: Sequence[Taps]) -> Value:
    """Apply the taps of the height, and those of the width."""
    for axis, each in enumerate(taps, 1):
        terms = ops.gather(images, each.indices, axis=axis) * _weights_along(each, axis, images.dtype)
        images = ops.reduce(terms, reduction="sum", axes=(axis + 1,))
    return images


def spread(values: Value, indices: Value, axis: int, size: Size) -> Value:
    """The transpose of a gather from an axis of this size."""
    sizes = ops.sizes(values)
    target = ops.zeros([*sizes[:axis], size, *sizes[axis + indices.rank :]], values.dtype)
    return ops.scatter(target, indices, values, axis=axis)


def resample_gradient(gradients: Value, taps: Sequence[Taps], old_sizes: Sequence[Size]) -> Value:
    for axis, (each, size) in enumerate(zip(taps, old_sizes, strict=True), 1):
        terms = ops.unsqueeze(gradients, axes=(axis + 1,)) * _weights_along(each, axis, gradients.dtype)
        gradients = spread(terms, each.indices, axis, size)
    return gradients


def resize_by_gathers(images: Value, size: Value, *, method: str, coordinates: str) -> Value:
    """What the core op resize computes."""
    pairs = [(ops.dim(images, axis + 1), size[axis]) for axis in range(2)]
    if method == "bilinear":
        return resample(images, [bilinear_taps(*pair, coordinates) for pair in pairs])
    rows, columns = (nearest_indices(*pair, coordinates) for pair in pairs)
    return ops.gather(ops.gather(images, columns, axis=2), rows, axis=1)


def resize_gradient(gradients: Value, old_sizes: Sequence[Size], *, method: str, coordinates: str) -> Value:
    """The gradient of a "nearest", "bilinear" or "bicubic" resize of images of this height and width."""
    pairs = list(zip(old_sizes, ops.sizes(gradients)[1:3], strict=True))
    if method != "nearest":
        taps_of = bilinear_taps if method == "bilinear" else bicubic_taps
        return resample_gradient(gradients, [taps_of(*pair, coordinates) for pair in pairs], old_sizes)
    for axis, (old, new) in enumerate(pairs, 1):
        gradients = spread(gradients, nearest_indices(old, new, coordinates), axis, old)
    return gradients
