"""Ops that work on the separate elements of each window: patch extraction and morphological dilation."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tfthaw.graph import ops
from tfthaw.graph.decompositions.windows import is_narrow, span, views_by_tap
from tfthaw.graph.ir import Value
from tfthaw.importer.tensorflow.lowering.networks.windows import Layout
from tfthaw.importer.tensorflow.registry import lowers
from tfthaw.kernels import dtypes, sliding

Steps = Sequence[int]

MOST_UNROLLED_TAPS = 1024


class Windows:
    """The windows over [batch, spatial..., channels], as indices into its pixels and one more for the padding."""

    def __init__(
        self, x: Value, window: Steps, strides: Steps, padding: sliding.Padding, dilations: Steps | None = None
    ) -> None:
        self.x = x
        self.batch, *spatial, self.channels = ops.sizes(x)
        self.pixels = ops.total(spatial)
        self.output_dims = sliding.output_sizes(padding, x.dims[1:-1], window, strides, dilations)
        count = len(spatial)
        index, inside = ops.constant(0, dtypes.INT64), ops.constant(True)
        for axis, size in enumerate(spatial):
            pair = None if padding == "same" else padding[axis]
            along = _coordinates(
                ops.as_index(size), window[axis], strides[axis], (dilations or [1] * count)[axis], pair
            )
            along = ops.unsqueeze(along, axes=tuple(k for k in range(2 * count) if k % count != axis))
            index, inside = index * size + along, inside & (along >= 0) & (along < size)
        shape = ops.vector([*ops.sizes(index)[:count], ops.total(window)])
        self.index = ops.reshape(ops.where(inside, index, self.pixels), shape)  # [outputs..., taps]

    def check_output(self, y: Value) -> Value:
        shape = (self.x.dims[0], *self.output_dims, self.x.dims[-1])
        return ops.ensure_shape(y, shape=shape, rule="the gradient must have the shape of the output")

    def patches(self, fill: Any) -> Value:
        """[batch, outputs..., taps, channels]."""
        rows = ops.reshape(self.x, ops.vector([self.batch, self.pixels, self.channels]))
        padded = ops.pad(rows, [[0, 0], [0, 1], [0, 0]], ops.constant(fill, self.x.dtype))
        return ops.gather(padded, self.index, axis=1)

    def add_back(self, patches: Value) -> Value:
        """The sum, for each element of the input, of its places in the patches."""
        rows = ops.zeros([self.batch, self.pixels + 1, self.channels], patches.dtype)
        return ops.reshape(ops.scatter(rows, self.index, patches, axis=1)[:, :-1], ops.shape(self.x))


def _coordinates(size: Value, window: int, stride: int, dilation: int, pair: tuple[int, int] | None) -> Value:
    """[outputs, window] along one axis."""
    places, before = span(size, sliding.extent(window, dilation), stride, pair)
    return (ops.iota(places) * stride - before)[:, None] + ops.iota(window) * dilation


@lowers("ExtractVolumePatches")
def ExtractImagePatches(x: Value, *, ksizes: Steps, strides: Steps, padding: str, rates: Steps = (1,) * 5) -> Value:
    layout = Layout(len(rates), channels_first=False)
    window, steps = layout.spatial(ksizes, "ksizes"), layout.spatial(strides, "strides")
    patches = Windows(layout.enter(x), window, steps, layout.padding(padding), layout.spatial(rates, "rates")).patches(
        0
    )
    *outer, taps, channels = ops.sizes(patches)
    return ops.reshape(patches, ops.vector([*outer, taps * channels]))


class _Dilation:
    def __init__(self, x: Value, filter: Value, strides: Steps, rates: Steps, padding: str) -> None:
        layout = Layout.of("NHWC")
        self.filter = ops.with_rank(filter, 3, "the filter")
        *self.window, channels = self.filter.static_shape
        rule = "the input and the filter must have the same channels"
        self.x = ops.ensure_shape(layout.enter(x), shape=(None, None, None, channels), rule=rule)
        self.strides, self.rates = layout.spatial(strides, "strides"), layout.spatial(rates, "rates")
        self.padding, self.lowest = layout.padding(padding), ops.constant(dtypes.finite_range(x.dtype)[0], x.dtype)

    @functools.cached_property
    def windows(self) -> Windows:
        return Windows(self.x, self.window, self.strides, self.padding, self.rates)

    def sums(self) -> Value:
        """Those of which it takes the largest: [batch, height, width, taps, channels]."""
        windows = self.windows
        sums = windows.patches(0) + ops.reshape(self.filter, [math.prod(self.window), self.filter.dims[-1]])
        return ops.where((windows.index < windows.pixels)[..., None] & (sums > self.lowest), sums, self.lowest)

    def tap_by_tap(self) -> Value:
        """The result for floats, in no more memory than it needs itself."""
        sliding.output_sizes(self.padding, self.x.dims[1:-1], self.window, self.strides, self.rates)  # as a check
        best = self.lowest
        for tap, view in views_by_tap(self.x, self.window, self.strides, self.rates, self.padding, -math.inf).items():
            sums = view + self.filter[tap]
            best = ops.where(sums > best, sums, best)
        return best


@lowers()
def Dilation2D(x: Value, filter: Value, *, strides: Steps, rates: Steps, padding: str) -> Value:
    dilation = _Dilation(x, filter, strides, rates, padding)
    is_small = 0 < math.prod(dilation.window) <= MOST_UNROLLED_TAPS and is_narrow(dilation.window, dilation.rates)
    if dtypes.is_float(x.dtype) and is_small:
        return dilation.tap_by_tap()
    return ops.reduce(dilation.sums(), reduction="max", axes=(3,))


def _routed(dilation: _Dilation, gradient: Value) -> Value:
    """The gradient at each window's first largest sum, and zero at the others."""
    sums = dilation.sums()
    chosen = ops.arg_reduce(sums, reduction="max", axis=3)[..., None, :]
    is_chosen = ops.apply("equal", chosen, ops.iota(ops.dim(sums, 3))[:, None])
    return ops.where(is_chosen, dilation.windows.check_output(gradient)[..., None, :], 0)


@lowers()
def Dilation2DBackpropInput(
    x: Value, filter: Value, gradient: Value, *, strides: Steps, rates: Steps, padding: str
) -> Value:
    dilation = _Dilation(x, filter, strides, rates, padding)
    return dilation.windows.add_back(_routed(dilation, gradient))


@lowers()
def Dilation2DBackpropFilter(
    x: Value, filter: Value, gradient: Value, *, strides: Steps, rates: Steps, padding: str
) -> Value:
    shares = _routed(_Dilation(x, filter, strides, rates, padding), gradient)
    return ops.reshape(ops.reduce(shares, reduction="sum", axes=(0, 1, 2)), ops.shape(filter))
