"""Special functions for the fused kernel that have one polynomial near zero and another far from it.

All work in float64. The interpolants are fitted to SciPy's functions when a program is made, and serve only float32.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.numeric.assembly import Term
from tfthaw.kernels.cpu.numeric.special import from_scipy
from tfthaw.kernels.cpu.numeric.special_formulas import in_doubles, odd, polynomial
from tfthaw.kernels.dtypes import Array

_FIT_ERROR = 2e-9
# For each dtype: where an asymptotic series takes over, which then has as many terms, and the terms of Taylor's.
_SERIES_SIZES = {"float32": (21, 52), "float64": (40, 106)}


def _fitted(x: Term, function: Callable[[Array], Any], low: float, high: float) -> Term:
    """Chebyshev's interpolant, with the terms that matter."""
    from numpy.polynomial import chebyshev

    middle, reach = (low + high) / 2, (high - low) / 2
    terms = chebyshev.chebinterpolate(lambda t: function(middle + reach * t), 30)
    powers = chebyshev.cheb2poly(chebyshev.chebtrim(terms, _FIT_ERROR))
    return polynomial(x - middle, (powers / reach ** np.arange(len(powers))).tolist())


def _near(x: Term, function: Callable[[Array], Any], end: float, power: int = 2) -> Term:
    """For a smooth function of that power of x, which is 2 or 4."""
    square = x * x
    return _fitted(square if power == 2 else square * square, lambda t: function(t ** (1 / power)), 0, end**power)


def _far(x: Term, function: Callable[[Array], Any], start: float) -> Term:
    """For a function that is smooth at infinity."""
    return _fitted(x.like(1) / x, lambda t: function(1 / t), 0, 1 / start)


def _inverse_root(x: Term) -> Term:
    return (x.like(1) / x).apply("sqrt")


def _regular_bessel(kind: str, order: int, x: Term, end: float) -> Term:
    """J or I, below `end`."""
    even = _near(x, lambda t: from_scipy(f"{kind}{order}")(t) / t**order, end)
    return even * x if order else even


def _singular_bessel(kind: str, order: int, x: Term, end: float) -> Term:
    """Y or K, below `end`: a multiple of log(x) times J or I, and a smooth rest. The pole's value holds from 0 down."""
    partner, share = ("j", 2 / math.pi) if kind == "y" else ("i", 2 * order - 1)
    own, other = from_scipy(f"{kind}{order}"), from_scipy(f"{partner}{order}")
    rest = _near(x, lambda t: (own(t) - share * np.log(t) * other(t)) * t**order, end)
    rest = rest * (x.like(1) / x) if order else rest
    result = x.apply("log") * share * _regular_bessel(partner, order, x, end) + rest
    return x.like(math.inf if kind == "k" else -math.inf).where(x.apply("less_equal", 0), result)


def _wave(part: str, order: int, x: Term, start: float) -> Term:
    """J is the cosine part of Hankel's function, and Y the sine part."""
    hankel = partial(from_scipy("hankel1e"), order)
    phase = x + _far(x, lambda t: np.angle(hankel(t)), start)
    return phase.apply(part) * _far(x, lambda t: abs(hankel(t)) * np.sqrt(t), start) * _inverse_root(x)


def _bessel_j(order: int, x: Term) -> Term:
    result = _regular_bessel("j", order, abs(x), 5).where(abs(x) < 5, _wave("cos", order, abs(x), 5))
    return odd(result, x) if order else result


def _bessel_y(order: int, x: Term) -> Term:
    return _singular_bessel("y", order, x, 5).where(x < 5, _wave("sin", order, x, 5))


def _scaled_far(kind: str, order: int, x: Term, start: float) -> Term:
    return _far(x, lambda t: from_scipy(f"{kind}{order}e")(t) * np.sqrt(t), start) * _inverse_root(x)


def _bessel_i(order: int, x: Term) -> Term:
    far = _scaled_far("i", order, abs(x), 9) * abs(x).apply("exp")
    result = _regular_bessel("i", order, abs(x), 9).where(abs(x) < 9, far)
    return odd(result, x) if order else result


def _bessel_k(order: int, is_scaled: bool, x: Term) -> Term:
    near, far = _singular_bessel("k", order, x, 2), _scaled_far("k", order, x, 2)
    if is_scaled:
        return (near * x.apply("maximum", 0).apply("exp")).where(x < 2, far)
    return near.where(x < 2, far * (-x).apply("exp"))


def _fresnel(part: str, x: Term) -> Term:
    def tail(t: Array) -> Any:
        """What both integrals lack of a half, turned back by the angle of their integrand."""
        return (1 + 1j) / 2 * from_scipy("wofz")((1 + 1j) / 2 * math.sqrt(math.pi) * t)

    size, power = abs(x).apply("minimum", 1e30), 3 if part == "sin" else 1
    near = _near(size, lambda t: from_scipy("fresnel")(t)[part == "cos"] / t**power, 2, 4) * size
    turns = size * size * 0.25
    phase = (turns - turns.apply("round")) * math.tau + _far(size, lambda t: np.angle(tail(t)), 2)
    far = size.like(0.5) - phase.apply(part) * _far(size, lambda t: abs(tail(t)) * t, 2) * (size.like(1) / size)
    return odd((near * (size * size) if part == "sin" else near).where(size < 2, far), x)


def _ndtri(p: Term) -> Term:
    def slope(w: Array) -> Any:
        """The result over 2 p - 1."""
        width = np.sqrt(-np.expm1(-w))
        return -from_scipy("ndtri")(np.exp(-w) / (2 + 2 * width)) / width

    w = -(p * (-p + 1) * 4).apply("log")
    far = _fitted(w.apply("sqrt"), lambda root: slope(root**2), math.sqrt(8), 10.2)  # as far as denormals go
    return w.where(w.equals(math.inf), _fitted(w, slope, 0, 8).where(w < 8, far)) * (p + p - 1)


def _expint(narrow: Term) -> Term:
    x, (reach, terms) = narrow.to("float64"), _SERIES_SIZES[narrow.dtype]
    series = polynomial(x, [np.euler_gamma, *(1 / (k * math.factorial(k)) for k in range(1, terms))])
    far = polynomial(x.like(1) / x, [0, *(float(math.factorial(k)) for k in range(reach))]) * x.apply("exp")
    return (series + x.apply("log")).where(x < reach, x.where(x.equals(math.inf), far)).to(narrow.dtype)


def _dawsn(narrow: Term) -> Term:
    x, (reach, terms) = narrow.to("float64"), _SERIES_SIZES[narrow.dtype]
    square, inverse = x * x, x.like(1) / x
    near = polynomial(square, [1 / ((2 * k + 1) * math.factorial(k)) for k in range(terms)]) * (-square).apply("exp")
    far = polynomial(inverse * inverse, [math.prod(range(1, 2 * k, 2)) / 2 ** (k + 1) for k in range(reach)])
    # Both factors of `near` see the same rounded square, and so their errors cancel.
    return (near * x).where(square < reach, far * inverse).to(narrow.dtype)


ANY_FLOAT: dict[str, Callable[..., Any]] = {"dawsn": _dawsn, "expint": _expint}
_BESSEL: dict[str, Callable[[int, Term], Term]] = {
    "i{}": _bessel_i,
    "j{}": _bessel_j,
    "k{}": lambda order, x: _bessel_k(order, False, x),
    "k{}e": lambda order, x: _bessel_k(order, True, x),
    "y{}": _bessel_y,
}
SINGLE: dict[str, Callable[..., Any]] = {
    **{f"bessel_{name.format(n)}": in_doubles(partial(each, n)) for name, each in _BESSEL.items() for n in (0, 1)},
    **{f"fresnel_{part}": in_doubles(partial(_fresnel, part)) for part in ("cos", "sin")},
    "ndtri": in_doubles(_ndtri),
}
