"""Numbers to text and back. Cast does both, but reads carelessly, and writes floats in a way of its own."""

import re

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.textual.matching import matches
from tfthaw.exporter.nodes import call, element_type
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import opset
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import FLOAT64, INT64, STRING, DType
from tfthaw.kernels.host.textual import numbers

_INTEGER = rb"\s*[-+]?\d+\s*"
_FLOAT = (
    rb"(?i)\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|0x[\da-f]+(\.[\da-f]*)?(p[-+]?\d+)?|inf(inity)?|nan(\(\w*\))?)\s*"
)
_MOST_DECIMALS = 12  # with so many, the product of a float32's fraction and the power of ten is exact in float64
_MOST_DECIMALS_OF_FLOAT64 = 11  # and with so many, that of each half of a float64's


def _cast(x: Value, dtype: DType) -> Value:
    return call("Cast", x, result=TensorType(dtype, x.shape), to=element_type(dtype))


def _choice(texts: list[bytes], index: Value) -> Value:
    table, index = ops.constant(np.array(texts, STRING)), ops.as_index(index)
    return call("Gather", table, index, result=TensorType(STRING, index.shape))


def _count_digits(number: Value) -> Value:
    """Of an int64 that is not positive, which the lowest cannot be made."""
    return sum((ops.as_index(number <= -(10**k)) for k in range(1, 19)), ops.as_index(1))


def _padded(sign: Value, text: Value, length: Value, fill: bytes, width: int) -> Value:
    """`sign` says whether a minus goes first, and `length` is that of the text."""
    minus = _choice([b"", b"-"], sign)
    if not width:
        return minus + text
    missing = ops.apply("maximum", width - length - ops.as_index(sign), 0)
    padding = _choice([(fill if fill == b"0" else b" ") * count for count in range(width + 1)], missing)
    return minus + padding + text if fill == b"0" else minus + text + padding if fill else padding + minus + text


def _sign_bit(x: Value) -> Value:
    if opset() >= 26:
        return ops.bitcast(x, dtype=INT64) < 0
    ops.require(~ops.apply("is_nan", x), "the sign of a NaN can be written only with --opset 26")
    return (x < 0) | (1 / x < 0)


def _rounded_product(x: Value, scale: int) -> Value:
    """The product may have been rounded to a tie. Then its error, which Dekker's method finds, tells the side."""
    product, stretched = x * scale, x * (2**27 + 1)
    high = stretched - (stretched - x)
    error = (high * scale - product) + (x - high) * scale
    is_tie = ops.apply("equal", product - ops.apply("floor", product), 0.5)
    return ops.apply("round", ops.where(is_tie, product + ops.apply("sign", error) / 4, product))


def _fixed_point(x: Value, decimals: int, fill: bytes, width: int) -> Value:
    is_double, x = x.dtype == FLOAT64, ops.cast(x, dtype=FLOAT64)
    is_finite = ops.apply("is_finite", x)
    size = ops.where(is_finite, abs(x), 0)
    ops.require(size < 2.0**63, "a float beyond the range of int64 cannot be written")
    whole = ops.apply("floor" if decimals else "round", size)
    rest, scale = size - whole, 10**decimals
    fraction = ops.as_index(_rounded_product(rest, scale) if is_double else ops.apply("round", rest * scale))
    whole, fraction = ops.as_index(whole) + fraction / scale, fraction % scale
    text = _cast(whole, STRING)
    if decimals:
        zeros = [b"." + b"0" * count for count in range(decimals)]
        text = text + _choice(zeros, decimals - _count_digits(-fraction)) + _cast(fraction, STRING)
    sign = _sign_bit(x)
    number = _padded(sign, text, _count_digits(-whole) + decimals + bool(decimals), fill, width)
    special = _choice([b"inf", b"nan"], ops.apply("is_nan", x))
    return ops.where(is_finite, number, _padded(sign, special, ops.as_index(3), fill.strip(b"0"), width))


@converts(numbers.to_text)
def to_text(x: Value, *, pattern: bytes) -> Value:
    if x.dtype == dtypes.BOOL:
        return _choice([b"false", b"true"], x)
    if pattern == b"%d":
        return _cast(x if x.dtype == np.uint64 else ops.as_index(x), STRING)
    parts = re.fullmatch(rb"%([0-]?)(\d{0,2})(?:\.(\d+))?[df]", pattern)
    if parts and dtypes.is_integer(x.dtype) and x.dtype != np.uint64:
        ops.require(ops.as_index(x) > np.iinfo(INT64).min, "the lowest int64 cannot be padded")
        size = abs(ops.as_index(x))
        return _padded(x < 0, _cast(size, STRING), _count_digits(-size), parts[1], int(parts[2] or 0))
    most_decimals = _MOST_DECIMALS_OF_FLOAT64 if x.dtype == FLOAT64 else _MOST_DECIMALS
    if parts and dtypes.is_float(x.dtype) and int(parts[3] or 6) <= most_decimals:
        return _fixed_point(x, int(parts[3] or 6), parts[1], int(parts[2] or 0))
    raise UnsupportedError(f"ONNX cannot write {dtypes.name_of(x.dtype)} in the format {pattern.decode()}")


@converts(numbers.from_text)
def from_text(x: Value, *, dtype: DType) -> Value:
    if dtypes.is_float(dtype):
        ops.require(matches(x, _FLOAT), "a string is not a number")
        return ops.cast(_cast(x, FLOAT64), dtype=dtype)
    ops.require(
        matches(x, _INTEGER.replace(b"-", b"") if dtype.kind == "u" else _INTEGER), "a string is not an integer"
    )
    wide = _cast(x, np.dtype(f"{dtype.kind}8"))
    if wide.dtype != dtype:
        ops.require((wide >= np.iinfo(dtype).min) & (wide <= np.iinfo(dtype).max), "an integer is out of range")
    return ops.cast(wide, dtype=dtype)
