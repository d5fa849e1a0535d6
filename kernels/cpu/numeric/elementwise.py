"""Elementwise functions in NumPy, with TensorFlow's conventions. One table row is one function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric import special
from tfthaw.kernels.cpu.runtime.parts import in_parts
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.host.textual import strings
from tfthaw.kernels.host.textual.packed import takes_packed

DIVISION_BY_ZERO = "integer division by zero"
NEGATIVE_POWER = "integers cannot be raised to negative powers"


def _check_divisor(dividend: Array, divisor: Array) -> None:
    if dtypes.is_integer(divisor.dtype) and dividend.size and not divisor.all():
        raise InputError(DIVISION_BY_ZERO)


def _divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    if not dtypes.is_integer(a.dtype):
        return a / b
    _check_divisor(a, b)
    return (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Any:
    _check_divisor(a, b)
    return a // b if dtypes.is_integer(a.dtype) else np.floor(a / b)


def _floor_mod(a: Array, b: Array) -> Any:
    """A zero has the dividend's sign, as in TensorFlow. NumPy gives it the divisor's."""
    rest = np.mod(a, b)
    return rest if dtypes.is_integer(a.dtype) else np.where(rest == 0, np.copysign(rest, a), rest)


def _remainder(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def call(a: Array, b: Array) -> Any:
        _check_divisor(a, b)
        return function(a, b)

    return call


def _power(a: Array, b: Array) -> Any:
    if dtypes.is_integer(b.dtype) and a.size and (b < 0).any():
        raise InputError(NEGATIVE_POWER)
    return np.power(a, b)


def _shift(function: np.ufunc) -> Callable[[Array, Array], Any]:
    """The count is clamped to the bits that there are."""
    return lambda a, b: function(a, np.clip(b, 0, 8 * a.itemsize - 1))


def _complex(real: Array, imaginary: Array) -> Array:
    """Without arithmetic, which would spread a NaN or an infinity from one part to the other."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


UNARY: dict[str, Callable[[Array], Any]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "angle": np.angle,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "bitwise_not": np.invert,
    "ceil": np.ceil,
    "conj": np.conj,
    "cos": np.cos,
    "cosh": np.cosh,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "imag": np.imag,
    "is_finite": np.isfinite,
    "is_inf": np.isinf,
    "is_nan": np.isnan,
    "log": np.log,
    "log1p": np.log1p,
    "logical_not": np.logical_not,
    "neg": np.negative,
    "population_count": lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
    "real": np.real,
    "reciprocal": lambda x: _divide(np.ones((), x.dtype), x),
    "relu": lambda x: np.maximum(x, 0),
    "round": np.round,  # half to even
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "square": np.square,
    "tan": np.tan,
    "tanh": np.tanh,
    **special.UNARY,
}
UNARY_PREDICATES = {"is_finite", "is_inf", "is_nan"}
UNARY_REAL_VALUED = {"abs", "angle", "imag", "real"}  # of a complex operand too

BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "atan2": np.arctan2,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "complex": _complex,
    "div": _divide,
    "floor_div": _floor_divide,
    "floor_mod": _remainder(_floor_mod),
    "left_shift": _shift(np.left_shift),
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "next_after": np.nextafter,
    "pow": _power,
    "right_shift": _shift(np.right_shift),
    "sub": np.subtract,
    "truncate_mod": _remainder(np.fmod),
    **special.BINARY,
}

# Those that take far longer than joining their parts does, and the elements that repay a thread.
SLOW, FEWEST_SLOW = {*special.UNARY, *special.BINARY, "angle", "next_after"}, 4096
SLOW_FOR_COMPLEX = {"acos", "acosh", "asin", "asinh", "atan", "atanh", "expm1", "log1p", "pow"}

COMPARE: dict[str, Callable[[Array, Array], Any]] = {
    "equal": np.equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "not_equal": np.not_equal,
}


def widen(x: Array) -> Array:
    """Half precision is computed in float32, and rounded once."""
    return x.astype(np.float32) if dtypes.is_half(x.dtype) else x


def _computed(row: Callable[..., Any], function: str, *operands: Array) -> Any:
    is_slow = function in SLOW or (operands[0].dtype.kind == "c" and function in SLOW_FOR_COMPLEX)
    return in_parts(row, operands, FEWEST_SLOW) if is_slow else row(*operands)


def unary(x: Array, *, function: str) -> Any:
    return _computed(UNARY[function], function, widen(x))


def binary(a: Array, b: Array, *, function: str) -> Any:
    return _computed(BINARY[function], function, widen(a), widen(b))


@takes_packed
def compare(a: Array, b: Array, *, function: str) -> Any:
    if b.dtype.hasobject and function in ("equal", "not_equal"):
        return strings.equal(a, b) != (function == "not_equal")
    return COMPARE[function](a, b)


def rescale(x: Array, mantissa: Array, shift: Array) -> Any:
    high, half = (x.astype(np.int64) * mantissa + 2**30) >> 31, np.int64(1) << shift >> 1
    return (np.sign(high) * ((abs(high) + half) >> shift)).astype(x.dtype)


def cast(x: Array, *, dtype: DType) -> Array:
    if x.dtype == object and dtype.kind == "i":  # a partly known shape, which no choice of index type changes
        return x
    x = x.real if dtypes.is_complex(x.dtype) and not dtypes.is_complex(dtype) else x
    if dtypes.is_float(x.dtype) and dtype.kind in "iu" and dtype != np.uint64:
        # As on x86 and in the compiled kernel, what fits no integer becomes the lowest. ARM would saturate.
        wide = np.iinfo(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        x = np.where(abs(widen(x)) < -float(wide.min), widen(x), np.float32(wide.min)).astype(wide.dtype)
    return x.astype(dtype)
