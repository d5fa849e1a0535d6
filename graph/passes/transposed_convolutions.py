"""Turns a transposed convolution into ordinary ones, which have compiled kernels.

Along an axis, element `place * stride + phase` of the uncropped result is a convolution with every stride-th tap from
`phase` on. Phases with equally many taps run as one convolution with more channels, and all are interleaved.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.checks import integer_in
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.neural import convolution
from tfthaw.graph.ops.neural.convolution import conv
from tfthaw.graph.ops.shaping import Size
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.weights import Weights
from tfthaw.kernels import dtypes, sliding

MOST_SEPARATE_PHASES = 16  # with groups, phases that run together come out in an order that is slow to interleave
WORD_DTYPES = (dtypes.INT32, dtypes.FLOAT64)


class _Axis(NamedTuple):
    stride: int
    dilation: int
    taps: int
    skipped: int  # the first places, which would be cropped
    added: int  # places past those of the input
    start: Size  # of the result, in what is computed

    def taps_of(self, phase: int) -> int:
        return len(range(phase, self.taps, self.stride))

    def runs(self, separate: bool) -> list[range]:
        """Of phases that run together."""
        if separate:
            return [range(phase, phase + 1) for phase in range(self.stride)]
        return [run for run in (range(self.taps % self.stride), range(self.taps % self.stride, self.stride)) if run]


def _settled(size: Size) -> Size:
    known = size if isinstance(size, int) else integer_in(size)
    return known if isinstance(known, int) else size


def _axis(taps: int, stride: int, dilation: int, pair: tuple[int, int] | None, places: Size, size: Size) -> _Axis:
    """No pair means "same" padding."""
    extent = sliding.extent(taps, dilation)
    if stride == 1:
        first, last = pair or ((extent - 1) // 2, extent // 2)
        skipped = min(first, extent - 1)
        return _Axis(1, dilation, taps, skipped, max(extent - 1 - last, 0), first - skipped)
    before = (
        pair[0] if pair else _settled(ops.apply("maximum", ops.as_index((places - 1) * stride + taps - size), 0) // 2)
    )
    spare = _settled((before + size + stride - 1) // stride - places)
    added = max(spare, 0) if isinstance(spare, int) else math.ceil(taps / stride) - (pair is None)
    skipped = min(before // stride, max(taps // stride - 1, 0)) if isinstance(before, int) else 0
    return _Axis(stride, 1, taps, skipped, added, before - skipped * stride)


def _phase_filter(weights: Value, axes: Sequence[_Axis], runs: Sequence[range], groups: int) -> Value:
    """[taps of a phase..., out / groups, groups * phases... * in / groups] from [taps..., in / groups, out]."""
    rank, (depth, outputs) = len(axes), weights.static_shape[-2:]
    for position, (axis, run) in enumerate(zip(axes, runs, strict=True)):
        taps = np.arange(axis.taps_of(run[0]))[::-1, None] * axis.stride + run
        weights = ops.gather(weights, taps, axis=2 * position)
    split = ops.reshape(weights, [*weights.static_shape[:-1], groups, outputs // groups])
    order = (*range(0, 2 * rank, 2), 2 * rank + 2, 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank)
    arranged = ops.transpose(split, order=order)
    return ops.reshape(arranged, [*arranged.static_shape[: rank + 1], groups * math.prod(map(len, runs)) * depth])


class _Expander(Rewriter):
    def __init__(self, derived: Weights, tests_filters: bool, is_kept: Callable[[Node], bool]) -> None:
        super().__init__()
        self.derived, self.tests_filters, self.is_kept = derived, tests_filters, is_kept

    def suits(self, node: Node) -> bool:
        if node.op is not convolution.conv_input_gradient or not node.is_proved or node.outputs[0].size == 0:
            return False
        (x, weights, _), attrs = node.inputs, node.attrs
        is_plain = attrs["groups"] == 1
        has_kernel = x.dtype == dtypes.FLOAT32 or dtypes.is_half(x.dtype) or (is_plain and x.dtype in WORD_DTYPES)
        if not has_kernel or not x.shape or 0 in x.shape or not weights.size or x.rank > 5:
            return False
        if self.is_kept(node):
            return False
        if attrs["groups"] is None or any(
            min(pair) > 1 for pair in zip(attrs["strides"], attrs["dilations"], strict=True)
        ):
            return False
        # The convolutions multiply by zeros of padding, which must add nothing.
        return self.tests_filters if weights.const is None else bool(np.isfinite(weights.const).all())

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if not self.suits(node):
            return self.copy(node, inputs)
        if inputs[1].const is not None:
            return [self.expand(node, *inputs)]
        total = ops.reduce(inputs[1], reduction="sum", axes=tuple(range(inputs[1].rank)))
        is_finite = ops.apply("equal", total * 0, 0)
        return control.branch(is_finite, [lambda: self.copy(node, inputs), lambda: [self.expand(node, *inputs)]])

    def expand(self, node: Node, x: Value, weights: Value, shape: Value) -> Value:
        strides, padding, groups = node.attrs["strides"], node.attrs["padding"], node.attrs["groups"]
        pairs = [None] * len(strides) if padding == "same" else padding
        sizes = [_settled(ops.as_index(shape[k])) for k in range(1, x.rank - 1)]
        batch, *places, _ = ops.sizes(x)
        axes = list(map(_axis, weights.static_shape, strides, node.attrs["dilations"], pairs, places, sizes))
        counts = [count - axis.skipped + axis.added for count, axis in zip(places, axes, strict=True)]
        separate = groups > 1 and math.prod(strides) <= MOST_SEPARATE_PHASES

        def joined(*runs: range) -> Value:
            if len(runs) == len(axes):
                return self.phases(x, weights, axes, runs, groups, counts)
            return ops.concat(*(joined(*runs, run) for run in axes[len(runs)].runs(separate)), axis=2 * len(runs) + 2)

        lengths = [count * stride for count, stride in zip(counts, strides, strict=True)]
        whole = ops.reshape(joined(), ops.vector([batch, *lengths, groups * weights.static_shape[-2]]))
        return ops.window(whole, ops.vector([0, *(axis.start for axis in axes), 0]), shape)

    def phases(
        self, x: Value, weights: Value, axes: list[_Axis], runs: Sequence[range], groups: int, counts: list[Size]
    ) -> Value:
        """[batch, places and phases of each axis..., groups, in / groups]"""
        rank, batch, depth = len(axes), ops.dim(x, 0), weights.static_shape[-2]
        taps = [axis.taps_of(run[0]) for axis, run in zip(axes, runs, strict=True)]
        if 0 in taps:
            spatial = (size for count, run in zip(counts, runs, strict=True) for size in (count, len(run)))
            return ops.zeros([batch, *spatial, groups, depth], x.dtype)
        if weights.const is None:
            filters = _phase_filter(weights, axes, runs, groups)
        else:
            key = "phases", tuple(axis.stride for axis in axes), runs, groups
            filters = ops.constant(
                self.derived.derive(weights, key, lambda: _phase_filter(weights, axes, runs, groups).array)
            )
        padding = tuple(
            ((n - 1) * axis.dilation - axis.skipped, axis.added) for n, axis in zip(taps, axes, strict=True)
        )
        dilations = tuple(axis.dilation for axis in axes)
        y = conv(x, filters, strides=(1,) * rank, dilations=dilations, padding=padding, groups=groups)
        y = ops.reshape(y, ops.vector([batch, *counts, groups, *map(len, runs), depth]))
        paired = (axis for k in range(1, rank + 1) for axis in (k, rank + 1 + k))
        order = (0, *paired, rank + 1, 2 * rank + 2)
        if all(len(run) == 1 for run in runs):
            return ops.reshape(y, ops.vector([ops.dim(y, axis) for axis in order]))
        return ops.transpose(y, order=order)


def expand_transposed_convolutions(
    graph: Graph, derived: Weights, tests_filters: bool, is_kept: Callable[[Node], bool]
) -> Graph:
    """With `tests_filters`, also those whose filter is not constant, behind a branch on whether it is finite."""
    expander = _Expander(derived, tests_filters, is_kept)
    return expander.apply(graph) if any(map(expander.suits, graph.walk())) else graph
