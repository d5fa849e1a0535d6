"""Arithmetic, comparisons, activations and changes of scale."""

import math
from collections.abc import Callable

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import round_half_away
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural.fixed_point import as_table, look_up
from tfthaw.importer.tflite.integer import tables
from tfthaw.importer.tflite.integer.fixed_point import (
    HALF_WORD,
    WORD,
    Multiplier,
    bit_length,
    centred,
    divide_by_power,
    inverse_root,
    narrowed,
    reciprocal,
    rescale,
    shift_left,
    shift_right,
    wide,
)
from tfthaw.importer.tflite.quantisation import dequantise
from tfthaw.importer.tflite.registry import LOWERINGS, Call, integer_kernel
from tfthaw.kernels.dtypes import FLOAT32, INT32, Array, is_byte

_CLAMPS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


def tabulated(function: Callable[..., Value], *operands: Value) -> Value:
    """A function of each element. If all depends on one tensor of bytes, it is worked out beforehand for all 256."""
    found = [as_table(x) for x in operands]
    sources = {source for _, source in found if source.const is None or source.size != 1}
    if len(sources) != 1 or not is_byte((x := sources.pop()).dtype):
        return function(*operands)
    if any(each.shape and each.rank > len(x.shape or ()) for each in operands):
        return function(*operands)
    every = np.arange(256) + np.iinfo(x.dtype).min
    arrays = (source.array.ravel() if source is not x else every if table is None else table for table, source in found)
    return look_up(function(*(ops.constant(a, each.dtype) for a, each in zip(arrays, operands, strict=True))), x)


def _aligned(x: Value, y: Value, call: Call, headroom: int) -> tuple[Value, Value, float]:
    """Both operands with one scale, and that scale."""
    common = 2 * float(max(call.given(0).scale, call.given(1).scale))

    def align(x: Value, position: int) -> Value:
        x, factor = centred(x, call, position, INT32), float(call.given(position).scale) / common
        if headroom and factor == 0.5:  # nothing is rounded
            return x * 2 ** (headroom - 1)
        return rescale(x * 2**headroom, factor)

    return align(x, 0), align(y, 1), common / 2**headroom


@integer_kernel("SUB")
def ADD(x: Value, y: Value, *, powers_of_two: bool, call: Call) -> Value:
    return tabulated(lambda x, y: _sum(x, y, powers_of_two, call), x, y)


def _sum(x: Value, y: Value, powers_of_two: bool, call: Call) -> Value:
    exponents = np.log2([call.wanted.scale, call.given(0).scale, call.given(1).scale])
    if x.dtype == np.int16 and powers_of_two and np.all(abs(exponents - exponents.round()) < 1e-3):
        x, y = (divide_by_power(wide(each), round(exponents[0] - exponents[k])) for k, each in enumerate((x, y), 1))
        return narrowed(x + y if call.op == "ADD" else x - y, call)
    x, y, scale = _aligned(x, y, call, 15 if x.dtype == np.int16 else 20)
    return narrowed(rescale(x + y if call.op == "ADD" else x - y, scale / float(call.wanted.scale)), call)


@integer_kernel()
def SQUARED_DIFFERENCE(x: Value, y: Value, *, call: Call) -> Value:
    x, y, scale = _aligned(x, y, call, 0 if x.dtype == np.int16 else 7)
    return narrowed(rescale(wide(x - y) * wide(x - y), scale * scale / float(call.wanted.scale)), call)


@integer_kernel()
def MUL(x: Value, y: Value, *, call: Call) -> Value:
    factor = call.given(0).scale * call.given(1).scale / call.wanted.scale
    return tabulated(
        lambda x, y: narrowed(rescale(centred(x, call, 0, INT32) * centred(y, call, 1, INT32), factor), call), x, y
    )


@integer_kernel()
def DIV(x: Value, y: Value, *, call: Call) -> Value:
    """The dividend is shifted up to fill 32 bits, and multiplied by a reciprocal."""
    x, y = centred(x, call), centred(y, call, 1)
    x = ops.where(y < 0, -x, x)
    inverse, length = reciprocal(ops.apply("maximum", abs(y), 1))
    headroom = 31 - bit_length(ops.where(x < 0, -x - 1, x))
    factor = Multiplier.of(call.given(0).scale / (call.given(1).scale * call.wanted.scale))
    factor = Multiplier(factor.mantissa, ops.apply("maximum", wide(factor.exponent) + 1 - length - headroom, -62))
    quotient = factor.times(WORD.multiply(shift_left(x, headroom), inverse))
    return narrowed(ops.where(abs(y) > 0, quotient, x * 2**16), call)


@integer_kernel("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(x: Value, y: Value, *, call: Call) -> Value:
    if x.dtype.itemsize == 1:
        x, y = (rescale(centred(each, call, k) * 256, call.given(k).scale) for k, each in enumerate((x, y)))
    return ops.apply(call.op.lower(), x, y)


@integer_kernel()
def QUANTIZE(x: Value, *, call: Call) -> Value:
    factor = float(call.given(0).scale) / float(call.wanted.scale)
    return tabulated(lambda x: narrowed(rescale(centred(x, call), factor), call), x)


@integer_kernel()
def CONCATENATION(*parts: Value, axis: int, activation: int, call: Call) -> Value | None:
    def converted(position: int, part: Value) -> Value:
        given = call.given(position)
        if given.matches(call.wanted):
            return part
        factor = given.scale * (np.float32(1) / call.wanted.scale)
        offset = np.float32(-given.zero_point) * factor
        return tabulated(
            lambda x: narrowed(wide(round_half_away(ops.cast(x, dtype=FLOAT32) * factor + offset)), call), part
        )

    if activation or not parts[0].rank:
        return None
    return ops.concat(*(converted(k, part) for k, part in enumerate(parts)), axis=axis)


@integer_kernel(*_CLAMPS)
def rectifier(x: Value, *, call: Call) -> Value:
    factor = call.given(0).scale / call.wanted.scale
    return tabulated(lambda x: narrowed(rescale(centred(x, call), factor), call, _CLAMPS[call.op]), x)


def _leaky(x: Value, below: Value, slope: np.float32, call: Call) -> Value:
    """`x` is centred. Where it is negative, the result is `below` times the slope."""
    given, wanted = call.given(0).scale, call.wanted.scale
    return narrowed(ops.where(x >= 0, rescale(x, given / wanted), rescale(below, given * slope / wanted)), call)


@integer_kernel()
def LEAKY_RELU(x: Value, *, alpha: float, call: Call) -> Value:
    return tabulated(lambda x: _leaky(centred(x, call), centred(x, call), np.float32(alpha), call), x)


@integer_kernel()
def PRELU(x: Value, alpha: Value, *, call: Call) -> Value:
    x = centred(x, call)
    return _leaky(x, x * centred(alpha, call, 1), call.given(1).scale, call)


@integer_kernel()
def ABS(x: Value, *, call: Call) -> Value | None:
    factor = call.given(0).scale / call.wanted.scale
    return tabulated(lambda x: narrowed(rescale(abs(centred(x, call)), factor), call), x)


@integer_kernel()
def HARD_SWISH(x: Value, *, call: Call) -> Value | None:
    """In 16 bits: the input at the scale of the output, times a gate from 0 to 1."""
    fine = call.given(0).scale / np.float32(128)
    output, gating = Multiplier.of(fine / call.wanted.scale), Multiplier.of(fine / np.float32(3 / 32768))
    exponent = int(gating.exponent)

    def function(x: Value) -> Value:
        x = centred(x, call) * 128
        gate = HALF_WORD.multiply(HALF_WORD.scale(x, max(exponent - 1, 0)), gating.short_mantissa)
        gate = shift_right(HALF_WORD.scale(gate, min(exponent, 1)) + 2**15, 1)
        gated = ops.apply("div", gate * HALF_WORD.multiply(x, output.short_mantissa), 2**15)
        return narrowed(divide_by_power(gated, -output.exponent), call)

    return tabulated(function, x) if x.dtype.itemsize == 1 and output.exponent <= 0 else None


@integer_kernel()
def RSQRT(x: Value, *, call: Call) -> Value:
    if x.dtype == np.int16:
        return table_of_reals(x, call=call)
    multiplier = Multiplier.of(1 / float(np.sqrt(call.given(0).scale) * call.wanted.scale))

    def function(x: Value) -> Value:
        x = ops.apply("maximum", centred(x, call), 0)
        root = inverse_root(x)
        raised = Multiplier(root.mantissa, root.exponent + 20).times(wide(1))
        return narrowed(
            ops.where(x > 0, Multiplier(multiplier.mantissa, multiplier.exponent - 20).times(raised), 256), call
        )

    return tabulated(function, x)


@integer_kernel()
def SQRT(x: Value, *, call: Call) -> Value:
    """It rounds down."""
    root = ops.apply("sqrt", ops.apply("maximum", dequantise(x, call.given(0)), 0))
    return narrowed(wide(root / call.wanted.scale), call)


def _of_reals(x: Value, call: Call) -> Value:
    """The op's own function. Outside its domain, it gives the nearer end of the output's range."""
    (y,) = call.apply(LOWERINGS[call.op].function, [x]) or ()
    if call.op not in ("LOG", "RSQRT"):
        return y
    end = np.iinfo(call.dtype).min if call.op == "LOG" else np.iinfo(call.dtype).max
    return ops.where(x > 0, y, call.wanted.scale * (end - call.wanted.zero_point))


@integer_kernel("LOGISTIC", "TANH", "EXP", "LOG", "ELU", "GELU")
def table_of_reals(x: Value, *, call: Call) -> Value:
    given, wanted = call.given(0), call.wanted

    def function(x: Value) -> Value:
        steps = round_half_away(_of_reals(dequantise(x, given), call) * (np.float32(1) / wanted.scale))
        return narrowed(wide(ops.where(steps > -512, ops.apply("minimum", steps, 512), -512)), call)

    def of_array(reals: Array) -> Array:
        return _of_reals(ops.constant(reals), call).array

    if x.dtype.itemsize == 1:
        return tabulated(function, x)
    if call.op in ("LOGISTIC", "TANH"):
        return narrowed(tables.sigmoid(wide(x), float(given.scale), call.op == "TANH"), call)
    return narrowed(
        tables.looked_up(tables.sampled(of_array, given.scale, given.zero_point, wanted.scale), wide(x)), call
    )
