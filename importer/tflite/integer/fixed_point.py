"""Fixed-point arithmetic that rounds as gemmlowp does.

A value is int64, whatever width it stands for. Only `rescale` and `narrowed` take int32 too, which is faster.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import GraphError
from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural import fixed_point
from tfthaw.importer.tflite.lowering.networks import activation_bounds
from tfthaw.importer.tflite.registry import Call
from tfthaw.kernels.dtypes import FLOAT64, INT32, INT64, DType


def wide(x: Any) -> Value:
    return ops.cast(x, dtype=INT64)


def sum_dtype(x: Value) -> DType:
    """As in the interpreter."""
    return INT32 if x.dtype.itemsize == 1 else INT64


def shift_left(x: Value, count: Any) -> Value:
    return x * ops.apply("left_shift", wide(1), wide(count))


def shift_right(x: Value, count: Any) -> Value:
    """Rounds down."""
    return ops.apply("right_shift", x, wide(count))


def divide_by_power(x: Value, exponent: Any) -> Value:
    """x / 2^exponent, with halves rounded away from zero."""
    exponent = wide(exponent)
    if exponent.const is not None and not exponent.const.any():
        return x
    half = shift_right(shift_left(wide(1), exponent), 1)
    return shift_right(x + ops.where(x < 0, ops.apply("maximum", half - 1, 0), half), exponent)


def bit_length(x: Value) -> Value:
    """Of numbers from 0 to 2^32. The fraction keeps each logarithm clear of whole numbers."""
    logarithm = ops.apply("log", ops.cast(ops.apply("maximum", x, 0), dtype=FLOAT64) + 0.75)
    return wide(logarithm * math.log2(math.e) + 1)


@dataclass(frozen=True)
class FixedPoint:
    """Numbers of so many bits. A format Qn has n of them before the point, besides the sign."""

    bits: int

    @property
    def largest(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def of(self, number: float, integer_bits: int = 0) -> int:
        return min(round(number * 2 ** (self.bits - 1 - integer_bits)), self.largest)

    def saturated(self, x: Value) -> Value:
        return clamp(x, -self.largest - 1, self.largest)

    def multiply(self, a: Value, b: Any) -> Value:
        """Qm times Qn gives Qm+n. Halves round up."""
        return shift_right(a * b + 2 ** (self.bits - 2), self.bits - 1)

    def scale(self, x: Value, exponent: int) -> Value:
        return self.saturated(x * 2**exponent) if exponent > 0 else divide_by_power(x, -exponent)

    def exp_of_negative(self, a: Value, integer_bits: int) -> Value:
        """In Q0: a Taylor series about -1/8 for the remainder below a quarter, times a factor for each higher bit."""
        fraction = self.bits - 1 - integer_bits
        quarter = 2 ** (fraction - 2)
        rest = a % quarter - quarter
        x = self.scale(rest, integer_bits) + self.of(1 / 8)
        x2 = self.multiply(x, x)
        higher = self.multiply(divide_by_power(self.multiply(x2, x2), 2) + self.multiply(x2, x), self.of(1 / 3))
        centre = self.of(math.exp(-1 / 8))
        result = self.saturated(self.multiply(x + divide_by_power(higher + x2, 1), centre) + centre)
        for exponent in range(-2, min(integer_bits, 5)):
            has_bit = ops.apply("bitwise_and", rest - a, 2 ** (fraction + exponent)) > 0
            result = ops.where(has_bit, self.multiply(result, self.of(math.exp(-(2.0**exponent)))), result)
        if integer_bits > 5:
            result = ops.where(a < self.of(-32, integer_bits), 0, result)
        return ops.where(ops.apply("equal", a, 0), self.largest, result)

    def _two_over_one_plus(self, a: Value) -> Value:
        """In Q2, for `a` from 0 to 1 in Q0, by three steps of Newton's method."""
        half = shift_right(a + self.largest + 1, 1)
        x = self.multiply(half, self.of(-32 / 17, 2)) + self.of(48 / 17, 2)
        for _ in range(3):
            x += self.scale(self.multiply(x, self.of(1, 2) - self.multiply(half, x)), 2)
        return x

    def one_over_one_plus(self, a: Value) -> Value:
        return self.scale(self._two_over_one_plus(a), 1)

    def logistic(self, a: Value, integer_bits: int) -> Value:
        positive = self.one_over_one_plus(self.exp_of_negative(-abs(a), integer_bits))
        return ops.where(a > 0, positive, ops.where(a < 0, self.largest - positive, self.of(0.5)))

    def tanh(self, a: Value, integer_bits: int) -> Value:
        doubled = self.exp_of_negative(-abs(a), integer_bits + 1)
        return self.scale(self._two_over_one_plus(doubled) - self.of(1, 2), 2) * ops.apply("sign", a)


WORD, HALF_WORD = FixedPoint(32), FixedPoint(16)


class Multiplier(NamedTuple):
    """mantissa / 2^31 * 2^exponent. The parts are int64 arrays or values."""

    mantissa: Any
    exponent: Any

    @classmethod
    def of(cls, factor: Any) -> "Multiplier":
        fraction, exponent = np.frexp(np.asarray(factor, np.float64))
        if not np.all(np.isfinite(fraction)) or np.any(exponent > 31):
            raise GraphError("the scales of its tensors are too far apart")
        mantissa = np.trunc(fraction * 2.0**31 + np.copysign(0.5, fraction)).astype(INT64)
        carry, vanishes = mantissa == 2**31, exponent < -31
        return cls(np.where(vanishes, 0, mantissa >> carry), np.where(vanishes, 0, exponent.astype(INT64) + carry))

    def times(self, x: Value) -> Value:
        """Rounds twice: the product, and then its division by a power of two."""
        if x.dtype == INT32 and not isinstance(self.exponent, Value) and np.all(self.exponent <= 0):
            return fixed_point.rescale(x, ops.constant(self.mantissa, INT32), ops.constant(-self.exponent, INT32))
        x, exponent = wide(x), wide(self.exponent)
        raised = shift_left(wide(self.mantissa), ops.apply("maximum", exponent, 0))
        return divide_by_power(WORD.multiply(x, raised), ops.apply("maximum", -exponent, 0))

    @property
    def short_mantissa(self) -> Any:
        return np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1)

    def times_long(self, x: Value) -> Value:
        """For sums of more than 32 bits, which leave room for only 16 of the mantissa."""
        count = 15 - self.exponent
        return shift_right(wide(x) * self.short_mantissa + (1 << (count - 1)), count)


def rescale(x: Value, factor: Any) -> Value:
    return Multiplier.of(factor).times(x)


def inverse_root(x: Value) -> Multiplier:
    """1 / sqrt(x), for x below 2^31, by five steps of Newton's method in Q3."""
    length = bit_length(x)
    pairs = ops.where(length > 29, (29 - length) // 2, (31 - length) // 2 - 1)
    scaled = ops.where(pairs < 0, shift_right(x, -2 * pairs), shift_left(x, ops.apply("maximum", 2 * pairs, 0)))
    half, root = divide_by_power(shift_right(scaled, 1), 1), wide(WORD.of(1, 3))
    for _ in range(5):
        cube = WORD.scale(WORD.multiply(WORD.multiply(root, root), root), 6)
        root = WORD.scale(WORD.multiply(root, WORD.of(1.5, 3)) - WORD.multiply(half, cube), 3)
    root = shift_left(WORD.multiply(root, WORD.of(math.sqrt(0.5))), ops.apply("maximum", pairs - 11, 0))
    return Multiplier(ops.where(x > 1, root, WORD.largest), ops.where(x > 1, ops.apply("minimum", pairs - 11, 0), 0))


def reciprocal(x: Value) -> tuple[Value, Value]:
    """For positive x below 2^32: 2^(length - 1) / x in Q0, and that length in bits."""
    length = bit_length(x)
    return WORD.one_over_one_plus(shift_left(x, 32 - length) - 2**31), length


def logarithm(x: Value) -> Value:
    """From Q12 to Q5, for x from 1 on: half a power of two, and a rational function of what is left."""
    times, centre, root = WORD.multiply, WORD.of(0.5**0.25), 2**0.25
    above, below = bit_length(x), bit_length(times(x, WORD.of(math.sqrt(0.5))))
    first = WORD.scale(times(shift_left(x, 31 - above), WORD.of(math.sqrt(0.5))), 1)
    rest = ops.apply("minimum", first, WORD.saturated(shift_left(x, 31 - below)))
    power = (ops.apply("maximum", above * 4 - 3, below * 4 - 1) - 19 * 4) * 2**23
    mean, gap = shift_right(rest + centre + 1, 1), (rest - centre) * 2
    square = times(gap, gap)
    numerator = times(gap, rest) + times(times(gap, square), WORD.of(11 / 240 * root))
    series = gap + times(square, WORD.of(root / 20)) + WORD.of(2 / root - root)
    inverse = WORD.one_over_one_plus(times(mean, series) + times(gap, WORD.of(root / 4)))
    return WORD.scale(times(power, WORD.of(math.log(2))) + times(divide_by_power(numerator, 6), inverse), 1)


def centred(x: Value, call: Call, position: int = 0, dtype: DType = INT64) -> Value:
    """An input less its zero point."""
    return ops.cast(x, dtype=dtype) - call.given(position).zero_point


def narrowed(y: Value, call: Call, bounds: tuple[float, float] | None = None) -> Value:
    """The output from integers about its zero point: within real bounds, by default those of the fused activation."""
    wanted, limits = call.wanted, np.iinfo(call.dtype)
    steps = np.array(bounds or activation_bounds(call.operator.options.get("activation", 0)), np.float32) / wanted.scale
    ends = np.clip(np.trunc(steps.astype(float) + np.copysign(0.5, steps)) + wanted.zero_point, limits.min, limits.max)
    return ops.cast(clamp(y, *(int(end) - wanted.zero_point for end in ends)) + wanted.zero_point, dtype=call.dtype)
