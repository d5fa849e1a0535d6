"""Each elementwise function, for each dtype, in the few instructions that the fused kernel has.

Those work on float32, float64, int32, int64 and bool. Narrower numbers are widened, and each result is rounded or
wrapped as if it had been stored. A complex number is its two parts.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfthaw.kernels.cpu.numeric import complex_formulas, series_formulas, special_formulas
from tfthaw.kernels.cpu.numeric.assembly import TESTS, Term
from tfthaw.kernels.cpu.numeric.complex_formulas import Complex
from tfthaw.kernels.cpu.simd.elementwise.loops import Function

Formulas: TypeAlias = dict[str, Callable[..., Any]]

UNARY = frozenset(function.name.lower() for function in Function if function < Function["DIV"])
DIVISIONS = ("div", "floor_div", "floor_mod", "truncate_mod")
SINGLE = special_formulas.SINGLE | series_formulas.SINGLE  # which have no formula for float64

_WIDER = {
    **dict.fromkeys(["float16", "bfloat16"], "float32"),
    **dict.fromkeys(["int8", "uint8", "int16", "uint16"], "int32"),
    "uint32": "int64",
}
_PARTS = {"complex64": "float32", "complex128": "float64"}
DTYPE_NAMES = ("float32", "float64", "int32", "int64", "bool", *_WIDER, *_PARTS)

# Their results need no rounding or wrapping.
_CLOSED = {"maximum", "minimum", "relu", "select", "copy", "floor", "ceil", "round", "sign", "right_shift"}
_CLOSED |= {"bitwise_and", "bitwise_or", "bitwise_xor", "truncate_mod"}


class Number(NamedTuple):
    """A value of a program, in the form in which it is computed."""

    dtype: str
    form: Any  # a Term or a Complex


def loaded(x: Term) -> Number:
    if x.dtype in _PARTS:
        part = _PARTS[x.dtype]
        return Number(x.dtype, Complex(*(x.assembly.emit(each, part, part, (x,)) for each in Complex._fields)))
    return Number(x.dtype, x.apply("widen", dtype=_WIDER[x.dtype]) if x.dtype in _WIDER else x)


def _interleaved(z: Complex) -> Term | None:
    """The stored number of which these are the parts, if there is one."""
    is_split = (z.real.function, z.imag.function) == Complex._fields and z.real.arguments == z.imag.arguments
    return z.real.arguments[0] if is_split else None


def stored(x: Number) -> Term:
    if x.dtype in _PARTS:
        return _interleaved(x.form) or x.form.real.apply("complex", x.form.imag, dtype=x.dtype)
    if x.dtype not in _WIDER:
        return x.form
    if x.form.function == "widen" and x.form.type == x.dtype:
        return x.form.arguments[0]
    return x.form.assembly.emit("narrow", x.dtype, x.dtype, (x.form,))


def copied(x: Term | Complex) -> Term | Complex:
    return x._replace(real=x.real.apply("copy")) if isinstance(x, Complex) else x.apply("copy")


def _fitted(dtype: str, x: Term) -> Number:
    return loaded(stored(Number(dtype, x)))


def _cast(x: Number, dtype: str) -> Number:
    real, imag = x.form if x.dtype in _PARTS else (x.form, None)
    if dtype not in _PARTS:
        return _fitted(dtype, real.to(_WIDER.get(dtype, dtype)))
    real = real.to(_PARTS[dtype])
    return Number(dtype, Complex(real, imag.to(real.dtype) if imag else real.like(0)))


def _same(x: Any) -> Any:
    return x


def _instructions(*functions: str) -> Formulas:
    return {name: lambda x, *others, name=name: x.apply(name, *others) for name in functions}


def _sign(x: Term) -> Term:
    return ((x > 0).to(x.dtype) - (x < 0).to(x.dtype)).where(x.equals(x), x)


def _on_stored(function: str, on_parts: Callable[[Complex, Complex], Complex]) -> Callable[[Complex, Complex], Complex]:
    """Numbers that are stored are not taken apart for it."""

    def formula(a: Complex, b: Complex) -> Complex:
        x, y = _interleaved(a), _interleaved(b)
        return loaded(x.assembly.emit(function, a.real.dtype, x.dtype, (x, y))).form if x and y else on_parts(a, b)

    return formula


_ORDERED: Formulas = {
    **_instructions(*TESTS),
    "greater": operator.gt,
    "greater_equal": lambda a, b: b.apply("less_equal", a),
    "select": lambda condition, a, b: a.where(condition, b),
    "copy": _same,
}
_BOOLEAN: Formulas = _ORDERED | _instructions("logical_and", "logical_or", "logical_not")
_REAL: Formulas = _ORDERED | {
    **_instructions("add", "sub", "mul", "div", "maximum", "minimum"),
    "neg": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "relu": lambda x: x.apply("maximum", 0),
    "sign": _sign,
}
_INTEGER: Formulas = _REAL | {
    **_instructions(*DIVISIONS, "pow", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
    "rescale": lambda x, mantissa, shift: x.apply("rescale", mantissa, shift),  # which only int32 asks for
    "bitwise_not": lambda x: x.apply("bitwise_xor", -1),
}
_FLOAT: Formulas = _REAL | {
    **_instructions("pow", "sqrt", "floor", "round", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"),
    **_instructions("erf", "erfc", "truncate_mod"),
    **special_formulas.ANY_FLOAT,
    **series_formulas.ANY_FLOAT,
    "ceil": lambda x: -(-x).apply("floor"),
    "reciprocal": lambda x: x.like(1) / x,
    "rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "sigmoid": lambda x: x.like(1) / ((-x).apply("exp") + 1),
    "softplus": lambda x: x.apply("maximum", 0) + (-abs(x)).apply("exp").apply("log1p"),
    "elu": lambda x: x.apply("expm1").where(x < 0, x),
    "floor_div": lambda a, b: (a / b).apply("floor"),
    "is_nan": lambda x: x.apply("not_equal", x),
    "is_inf": lambda x: abs(x).equals(math.inf),
    "is_finite": lambda x: abs(x) < math.inf,
    "complex": Complex,
}
_COMPLEX: Formulas = {
    "add": _on_stored("complex_add", lambda a, b: Complex(*map(operator.add, a, b))),
    "sub": _on_stored("complex_sub", lambda a, b: Complex(*map(operator.sub, a, b))),
    "mul": _on_stored("complex_mul", complex_formulas.product),
    **complex_formulas.FORMULAS,
    "neg": lambda z: Complex(-z.real, -z.imag),
    "conj": lambda z: Complex(z.real, -z.imag),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "equal": lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    "not_equal": lambda a, b: a.real.apply("not_equal", b.real) | a.imag.apply("not_equal", b.imag),
    "select": lambda condition, a, b: Complex(a.real.where(condition, b.real), a.imag.where(condition, b.imag)),
    "copy": _same,
}


def compute(function: str, arguments: Sequence[Number], parameters: int = 0) -> Number | None:
    """None if there is no formula for such arguments."""
    dtype, forms = arguments[-1].dtype, [argument.form for argument in arguments]
    if function.startswith("to_"):
        return _cast(arguments[0], function[3:]) if function[3:] in DTYPE_NAMES else None
    if any(argument.dtype != dtype for argument in arguments[function == "select" :]):
        return None
    if function in UNARY and _WIDER.get(dtype, dtype) == "float32":
        result = forms[0].apply(function, parameters=parameters)
    elif function in SINGLE and _WIDER.get(dtype, dtype) == "float32":
        result = SINGLE[function](*forms)
    else:
        table = _COMPLEX if dtype in _PARTS else _BOOLEAN if dtype == "bool" else _INTEGER if "int" in dtype else _FLOAT
        if function not in table:
            return None
        if function.endswith("_shift") and dtype in _WIDER:
            forms[1] = forms[1].apply("minimum", int(dtype.removeprefix("u").removeprefix("int")) - 1)
        result = table[function](*forms)
    if isinstance(result, Complex):
        return Number("complex64" if result.real.dtype == "float32" else "complex128", result)
    if dtype not in _WIDER or result.dtype == "bool":
        return Number(result.dtype, result)
    return Number(dtype, result) if function in _CLOSED else _fitted(dtype, result)
