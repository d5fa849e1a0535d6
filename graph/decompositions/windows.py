"""Sliding windows as shifted views of a padded image, which a chain of elementwise ops reads in one pass."""

import itertools
from collections.abc import Sequence
from typing import Any

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels import sliding

WIDEST_PADDED_WINDOW = 256  # the padding for a wider one may be far larger than the image


def span(size: Value, extent: int, stride: int, pair: tuple[int, int] | None) -> tuple[Value, Any]:
    """The number of windows along an axis, whose size may be unknown, and the padding before. No pair means "same"."""
    if pair is None:
        places = (size + (stride - 1)) // stride
        return places, ops.apply("maximum", (places - 1) * stride + extent - size, 0) // 2
    return ops.apply("maximum", (size + (sum(pair) - extent)) // stride + 1, 0), pair[0]


def is_narrow(window: Sequence[int], dilations: Sequence[int], padding: sliding.Padding = "same") -> bool:
    """Whether a padded copy of the image is affordable."""
    margins = () if padding == "same" else map(max, padding)
    return max([*map(sliding.extent, window, dilations), *margins]) <= WIDEST_PADDED_WINDOW


def views_by_tap(
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: sliding.Padding,
    fill: Any,
) -> dict[tuple[int, ...], Value]:
    """For each element of the window, what it meets at every place in [batch, spatial..., channels]."""
    margins, reaches, axes = [], [], tuple(range(1, len(window) + 1))
    for axis, taps, stride, dilation in zip(axes, window, strides, dilations, strict=True):
        size, extent = ops.as_index(ops.dim(x, axis)), sliding.extent(taps, dilation)
        places, before = span(size, extent, stride, None if padding == "same" else padding[axis - 1])
        reaches.append(ops.apply("maximum", (places - 1) * stride + 1, 0))
        margins += [before, ops.apply("maximum", reaches[-1] + (extent - 1) - size - before, 0)]
    padded = ops.pad(x, ops.reshape(ops.vector([0, 0, *margins, 0, 0]), [-1, 2]), ops.constant(fill, x.dtype))

    def view(tap: tuple[int, ...]) -> Value:
        starts = [place * dilation for place, dilation in zip(tap, dilations, strict=True)]
        stops = ops.vector([reach + start for reach, start in zip(reaches, starts, strict=True)])
        return ops.slice_(padded, starts, stops, axes=axes, steps=tuple(strides))

    return {tap: view(tap) for tap in itertools.product(*map(range, window))}
