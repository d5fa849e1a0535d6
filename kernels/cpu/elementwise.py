"""Elementwise functions in NumPy, with TensorFlow's conventions. One table row is one function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType


def _special(name: str) -> Callable[..., Any]:
    def call(*operands: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    return call


def _check_divisor(divisor: Array) -> None:
    if dtypes.is_integer(divisor.dtype) and not divisor.all():
        raise InputError("integer division by zero")


def _divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    if not dtypes.is_integer(a.dtype):
        return a / b
    _check_divisor(b)
    return (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Any:
    _check_divisor(b)
    return a // b if dtypes.is_integer(a.dtype) else np.floor(a / b)


def _remainder(function: np.ufunc) -> Callable[[Array, Array], Any]:
    def call(a: Array, b: Array) -> Any:
        _check_divisor(b)
        return function(a, b)

    return call


def _power(a: Array, b: Array) -> Any:
    if dtypes.is_integer(b.dtype) and (b < 0).any():
        raise InputError("integers cannot be raised to negative powers")
    return np.power(a, b)


UNARY: dict[str, Callable[[Array], Any]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "exp": np.exp,
    "floor": np.floor,
    "is_finite": np.isfinite,
    "is_inf": np.isinf,
    "is_nan": np.isnan,
    "log": np.log,
    "logical_not": np.logical_not,
    "neg": np.negative,
    "reciprocal": lambda x: _divide(np.ones((), x.dtype), x),
    "relu": lambda x: np.maximum(x, 0),
    "round": np.round,  # half to even
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}
UNARY_PREDICATES = {"is_finite", "is_inf", "is_nan"}
UNARY_REAL_VALUED = {"abs"}  # of a complex operand too

BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "div": _divide,
    "floor_div": _floor_divide,
    "floor_mod": _remainder(np.mod),
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "pow": _power,
    "sub": np.subtract,
    "truncate_mod": _remainder(np.fmod),
}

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


def unary(x: Array, *, function: str) -> Any:
    return UNARY[function](widen(x))


def binary(a: Array, b: Array, *, function: str) -> Any:
    return BINARY[function](widen(a), widen(b))


def compare(a: Array, b: Array, *, function: str) -> Any:
    return COMPARE[function](a, b)


def cast(x: Array, *, dtype: DType) -> Array:
    if x.dtype == object and dtype.kind == "i":  # a partly known shape, which no choice of index type changes
        return x
    return (x.real if dtypes.is_complex(x.dtype) and dtype.kind not in "cb" else x).astype(dtype)
