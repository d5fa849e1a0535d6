"""The ops of graphs that were rewritten to compute in eight bits. Each tensor comes with the floats at its two ends."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp, round_half_away
from tfthaw.graph.ir import Value
from tfthaw.importer.tensorflow.lowering.networks import convolution, pooling
from tfthaw.importer.tensorflow.lowering.quantised.quantisation import Dequantize
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

Results = Sequence[Value]


def _wide(x: Value) -> Value:
    return ops.cast(x, dtype=FLOAT64)


def _largest(values: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(ops.apply, "maximum"), values)


class Range(NamedTuple):
    dtype: DType
    low: Value
    high: Value

    @classmethod
    def of(cls, x: Value, low: Value, high: Value) -> "Range":
        return cls(x.dtype, ops.reshape(low, []), ops.reshape(high, []))

    @property
    def step(self) -> Value:
        first, last = dtypes.finite_range(self.dtype)
        return (self.high - self.low) / float(last - first)

    def level(self, x: Value | float) -> Value:
        """The nearest, in float64, even if it is out of range."""
        first, last = dtypes.finite_range(self.dtype)
        scale = (last - first) / _wide(self.high - self.low)
        levels = round_half_away(scale * x) - round_half_away(_wide(self.low) * scale)
        return ops.where(ops.apply("equal", self.low, self.high), 0, levels) + first

    def quantise(self, x: Value | float) -> Value:
        level = self.level(_wide(x) if isinstance(x, Value) else x)
        return ops.cast(clamp(level, *dtypes.finite_range(self.dtype)), dtype=self.dtype)

    def real(self, x: Value) -> Value:
        return Dequantize(x, self.low, self.high, mode="MIN_FIRST", narrow_range=False, axis=-1, dtype=FLOAT32)

    def converted(self, x: Value, other: "Range") -> Value:
        if self.dtype.itemsize > 1:
            return other.quantise(self.real(x))
        table = other.quantise(self.real(ops.constant(np.arange(256).astype(self.dtype))))
        return ops.gather(table, ops.apply("bitwise_and", ops.cast(x, dtype=INT32), 255))

    def centred(self, x: Value) -> Value:
        """Counted from the level of zero, in float64, where sums of products are exact."""
        return _wide(x) - self.level(0.0)

    def split(self, x: Value) -> tuple[Value, Value | None]:
        """`centred` as small integers, which have the fast products, less an offset if only a run knows that."""
        zero = self.level(0.0)
        return (_wide(x), zero) if zero.const is None else (_wide(x) - zero, None)


def _whole(sums: Value) -> Value:
    """Tells a back end that it may sum in integers."""
    return _wide(ops.cast(sums, dtype=INT64))


def _check_output(dtype: DType, expected: DType) -> None:
    if dtype != expected:
        raise UnsupportedError(f"an output of {dtypes.name_of(dtype)} is not implemented")


def _product(result: Value, first: Range, second: Range, dtype: DType) -> Results:
    _check_output(dtype, INT32)
    step = first.step * second.step
    return ops.cast(result, dtype=INT32), step * float(-(2**31)), step * float(2**31 - 1)


@lowers(ignore=convolution.GEOMETRY)
def QuantizedConv2D(x: Value, filter: Value, *ends: Value, out_type: DType, node: NodeContext) -> Results:
    first, second = Range.of(x, *ends[:2]), Range.of(filter, *ends[2:])
    (x, offset), filter = first.split(x), second.centred(filter)
    sums = _whole(convolution.Conv2D(x, filter, node=node))
    if offset is not None:  # the padding has none
        taps = ops.reduce(filter, reduction="sum", axes=(2,), keep_dims=True)
        ones = ops.zeros(ops.vector([1, ops.dim(x, 1), ops.dim(x, 2), 1]), FLOAT64) + 1
        sums -= offset * convolution.Conv2D(ones, taps, node=node)
    return _product(sums, first, second, out_type)


@lowers(ignore=["Tactivation"])
def QuantizedMatMul(a: Value, b: Value, *ends: Value, transpose_a: bool, transpose_b: bool, Toutput: DType) -> Results:
    first, second = Range.of(a, *ends[:2]), Range.of(b, *ends[2:])
    a, b = ops.with_rank(a, 2), ops.with_rank(b, 2)
    (left, left_offset), (right, right_offset) = first.split(a), second.split(b)
    sums = _whole(ops.matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b))
    if right_offset is not None:
        sums -= right_offset * ops.reduce(left, reduction="sum", axes=(1 - transpose_a,))[:, None]
    if left_offset is not None:
        sums -= left_offset * ops.reduce(second.centred(b), reduction="sum", axes=(int(transpose_b),))
    return _product(sums, first, second, Toutput)


@lowers()
def QuantizedMul(x: Value, y: Value, *ends: Value, Toutput: DType) -> Results:
    first, second = Range.of(x, *ends[:2]), Range.of(y, *ends[2:])
    return _product(first.centred(x) * second.centred(y), first, second, Toutput)


def _range_of_sum(ends: Sequence[Value], headroom: int, dtype: DType) -> Range:
    _check_output(dtype, INT32)
    high = ops.reshape(_largest([abs(end) for end in ends]), []) * headroom
    return Range(INT32, -high, high)


@lowers()
def QuantizedAdd(x: Value, y: Value, *ends: Value, Toutput: DType) -> Results:
    total = _range_of_sum(ends, 1 << 14, Toutput)

    def widened(term: Value, range: Range) -> Value:
        """TensorFlow rounds the distance between two levels, and multiplies that."""
        zero, one = (total.quantise(range.real(ops.constant(level, term.dtype))) for level in (0, 1))
        return zero + ops.cast(term, dtype=INT32) * (one - zero)

    return widened(x, Range.of(x, *ends[:2])) + widened(y, Range.of(y, *ends[2:])), *total[1:]


@lowers()
def QuantizedBiasAdd(x: Value, bias: Value, *ends: Value, out_type: DType) -> Results:
    total = _range_of_sum(ends, 1 << 17, out_type)
    x, bias = Range.of(x, *ends[:2]).real(x), Range.of(bias, *ends[2:]).real(ops.with_rank(bias, 1, "the bias"))
    return total.quantise(x) + total.quantise(bias) - total.quantise(0.0), *total[1:]


@lowers("QuantizedRelu6")
def QuantizedRelu(x: Value, low: Value, high: Value, *, out_type: DType, node: NodeContext) -> Results:
    _check_output(out_type, x.dtype)
    range = Range.of(x, low, high)
    x = ops.apply("maximum", x, range.quantise(0.0))
    return ops.apply("minimum", x, range.quantise(6.0)) if node.op.endswith("6") else x, *range[1:]


@lowers(ignore=pooling.GEOMETRY)
def QuantizedMaxPool(x: Value, low: Value, high: Value, *, node: NodeContext) -> Results:
    return pooling.MaxPool(x, node=node), *Range.of(x, low, high)[1:]


@lowers(ignore=pooling.GEOMETRY)
def QuantizedAvgPool(x: Value, low: Value, high: Value, *, node: NodeContext) -> Results:
    return ops.cast(pooling.AvgPool(_wide(x), node=node), dtype=x.dtype), *Range.of(x, low, high)[1:]


@lowers()
def QuantizedReshape(x: Value, shape: Value, low: Value, high: Value) -> Results:
    return ops.reshape(x, shape), *Range.of(x, low, high)[1:]


@lowers()
def QuantizedConcat(axis: Value, parts: list[Value], lows: list[Value], highs: list[Value]) -> Results:
    ranges = [Range.of(*each) for each in zip(parts, lows, highs, strict=True)]
    low = -ops.apply("relu", _largest([-range.low for range in ranges]))
    high = _largest([range.high for range in ranges])
    if parts[0].dtype.kind == "i":
        high = _largest([abs(low), abs(high)])
        low = -high
    whole = Range(parts[0].dtype, low, high)
    parts = [range.converted(part, whole) for range, part in zip(ranges, parts, strict=True)]
    return ops.concat(*parts, axis=axis.item()), low, high


@lowers()
def RequantizationRange(x: Value, low: Value, high: Value) -> Results:
    range, flat = Range.of(x, low, high), ops.reshape(x, [-1])
    scale = _wide(range.high - range.low) / (2**32 - 1)
    step = ops.cast(scale, dtype=FLOAT32)
    start = _wide(round_half_away(range.low / step) * step)
    levels = (_wide(ops.reduce(flat, reduction=end, axes=(0,))) + 2**31 for end in ("min", "max"))
    flat_range = ops.apply("equal", range.low, range.high)
    least, most = (ops.where(flat_range, range.low, ops.cast(start + each * scale, dtype=FLOAT32)) for each in levels)
    return ops.apply("minimum", least, 0), most


@lowers()
def Requantize(x: Value, *ends: Value, out_type: DType) -> Results:
    """From 32 bits to 8, in TensorFlow's fixed point with 16 bits of fraction."""
    if x.dtype != INT32:
        raise UnsupportedError(f"an input of {dtypes.name_of(x.dtype)} is not implemented")
    _check_output(out_type, np.dtype("uint8"))
    old, new = Range.of(x, *ends[:2]), Range.of(x, *ends[2:])
    ops.require((new.low <= 0) & (new.low <= new.high), "the requested range must start at 0 or below:", *new[1:])
    width = _wide(new.high - new.low)
    factor = ops.where(width > 0, (255 << 16) / width, 0)
    scale = ops.cast(factor * _wide(old.high - old.low), dtype=INT64)
    middle = ops.cast(factor * _wide(old.low + old.high) / 2, dtype=INT64)
    start = ops.cast(round_half_away(factor * _wide(new.low)), dtype=INT64)
    fixed = ops.apply("right_shift", ops.cast(x, dtype=INT64) * scale, 32) + (middle - start + (1 << 15))
    return ops.cast(clamp(ops.apply("right_shift", fixed, 16), 0, 255), dtype=out_type), *new[1:]


@lowers()
def QuantizeDownAndShrinkRange(x: Value, low: Value, high: Value, *, out_type: DType) -> Results:
    return Requantize(x, low, high, *RequantizationRange(x, low, high), out_type=out_type)
