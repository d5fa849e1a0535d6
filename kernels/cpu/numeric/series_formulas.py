"""Special functions for the fused kernel that have one polynomial near zero and another far from it.

All work in float64. The interpolants are fitted when a program is made, as closely as the operand's dtype needs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.numeric.assembly import Term
from tfthaw.kernels.cpu.numeric.special import from_scipy
from tfthaw.kernels.cpu.numeric.special_formulas import copysign, polynomial
from tfthaw.kernels.dtypes import Array

_FIT_ERRORS = {"float32": 2e-9, "float64": 1e-16}
_FIT_POINTS = 512  # so many that the rounding of the samples averages out
# For each dtype: where an asymptotic series takes over, which then has as many terms, and the terms of Taylor's.
_SERIES_SIZES = {"float32": (21, 52), "float64": (40, 106)}


def _fitted(x: Term, function: Callable[[Array], Any], low: float, high: float, error: float) -> Term:
    """Chebyshev's series, up to where two terms are below `error`."""
    from numpy.polynomial import chebyshev

    middle, reach, orders = (low + high) / 2, (high - low) / 2, np.arange(_FIT_POINTS)
    samples = function(middle + reach * np.cos((orders + 0.5) * (math.pi / _FIT_POINTS)))
    spectrum = np.fft.rfft(np.concatenate([samples, samples[::-1]]))[:-1] / _FIT_POINTS
    terms = (spectrum * np.exp(orders * (-0.5j * math.pi / _FIT_POINTS))).real / np.where(orders, 1, 2)
    is_small = abs(terms) < error
    powers = chebyshev.cheb2poly(terms[: np.flatnonzero(is_small[:-1] & is_small[1:])[0]])
    return polynomial(x - middle, (powers / reach ** np.arange(len(powers))).tolist())


def _near(x: Term, function: Callable[[Array], Any], end: float, error: float) -> Term:
    """For a smooth function of the square."""
    return _fitted(x * x, lambda t: function(np.sqrt(t)), 0, end**2, error)


def _far(x: Term, function: Callable[[Array], Any], start: float, error: float) -> Term:
    """For a function that is smooth at infinity."""
    return _fitted(x.like(1) / x, lambda t: function(1 / t), 0, 1 / start, error)


def _in_doubles_to_its_error(formula: Callable[[Term, float], Term]) -> Callable[[Term], Term]:
    return lambda x: formula(x.to("float64"), _FIT_ERRORS[x.dtype]).to(x.dtype)


def _square_in_parts(x: Term) -> tuple[Term, Term]:
    """The first is exact, and the second small."""
    head = x.to("float32").to("float64")
    return head * head, (x - head) * (x + head)


def _inverse_root(x: Term) -> Term:
    return (x.like(1) / x).apply("sqrt")


def _regular_bessel(kind: str, order: int, x: Term, end: float, error: float) -> Term:
    """J or I, below `end`."""
    even = _near(x, lambda t: from_scipy(f"{kind}{order}")(t) / t**order, end, error)
    return even * x if order else even


def _singular_bessel(kind: str, order: int, x: Term, end: float, error: float) -> Term:
    """Y or K, below `end`: a multiple of log(x) times J or I, and a smooth rest. The pole's value holds from 0 down."""
    partner, share = ("j", 2 / math.pi) if kind == "y" else ("i", 2 * order - 1)
    own, other = from_scipy(f"{kind}{order}"), from_scipy(f"{partner}{order}")
    rest = _near(x, lambda t: (own(t) - share * np.log(t) * other(t)) * t**order, end, error)
    rest = rest * (x.like(1) / x) if order else rest
    result = x.apply("log") * share * _regular_bessel(partner, order, x, end, error) + rest
    return x.like(math.inf if kind == "k" else -math.inf).where(x.apply("less_equal", 0), result)


def _wave(part: str, order: int, x: Term, start: float, error: float) -> Term:
    """J is the cosine part of Hankel's function, and Y the sine part."""
    hankel = partial(from_scipy("hankel1e"), order)
    x = x.apply("maximum", start)  # or the phase would be huge, and its sine slow
    phase = x + _far(x, lambda t: np.angle(hankel(t)), start, error)
    return phase.apply(part) * _far(x, lambda t: abs(hankel(t)) * np.sqrt(t), start, error) * _inverse_root(x)


def _bessel_j(order: int, x: Term, error: float) -> Term:
    result = _regular_bessel("j", order, abs(x), 5, error).where(abs(x) < 5, _wave("cos", order, abs(x), 5, error))
    return result * copysign(x.like(1), x) if order else result


def _bessel_y(order: int, x: Term, error: float) -> Term:
    return _singular_bessel("y", order, x, 5, error).where(x < 5, _wave("sin", order, x, 5, error))


def _scaled_far(kind: str, order: int, x: Term, start: float, error: float) -> Term:
    return _far(x, lambda t: from_scipy(f"{kind}{order}e")(t) * np.sqrt(t), start, error) * _inverse_root(x)


def _bessel_i(order: int, x: Term, error: float) -> Term:
    far = _scaled_far("i", order, abs(x), 9, error) * abs(x).apply("exp")
    result = _regular_bessel("i", order, abs(x), 9, error).where(abs(x) < 9, far)
    return copysign(result, x) if order else result


def _bessel_k(order: int, x: Term, error: float, *, is_scaled: bool = False) -> Term:
    near, far = _singular_bessel("k", order, x, 1, error), _scaled_far("k", order, x, 1, error)
    if is_scaled:
        return (near * x.apply("maximum", 0).apply("exp")).where(x < 1, far)
    return near.where(x < 1, far * (-x).apply("exp"))


def _fresnel_tail(x: Array) -> Any:
    """What both integrals lack of a half, turned back by the angle of their integrand.

    This is the continued fraction of erfc, as SciPy's `wofz` loses two digits.
    """
    start, rest = 1 - 1j * math.pi * x * x, np.zeros(x.shape, complex)
    for k in range(80, 0, -1):
        rest = (2 * k - 1) * (2 * k) / (start + 4 * k - rest)
    return x / (start - rest)


def _fresnel(part: str, x: Term, error: float) -> Term:
    size, is_sine, end = abs(x).apply("minimum", 1e30), part == "sin", 1.5
    square, large = size * size, size.apply("maximum", end)
    terms = [(-1) ** (k // 2) * (math.pi / 2) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(is_sine, 40, 2)]
    near = polynomial(square * square, [each for k, each in enumerate(terms) if abs(each) * end ** (4 * k) > error / 9])
    turns = [each * 0.25 for each in _square_in_parts(large)]
    phase = ((turns[0] - turns[0].apply("round")) + (turns[1] - turns[1].apply("round"))) * math.tau
    phase = phase + _far(large, lambda t: np.angle(_fresnel_tail(t)), end, error)
    swing = _far(large, lambda t: abs(_fresnel_tail(t)) * t, end, error) * (size.like(1) / large)
    near = near * square * size if is_sine else near * size
    return copysign(near.where(size < end, size.like(0.5) - phase.apply(part) * swing), x)


def _spence(x: Term, error: float) -> Term:
    """The dilogarithm of 1 - x is a series in log(x). Below 1/2 and above 1 it is reflected."""
    terms = [-2 * from_scipy("zeta")(2 * k) / ((2 * k + 1) * (-(math.tau**2)) ** k) for k in range(10)]
    least, size = x.apply("minimum", x.like(1) / abs(x)), abs(x.apply("log"))
    u = (-(-least).apply("log1p")).where(least < 0.5, size)
    series = polynomial(u * u, [each for k, each in enumerate(terms) if abs(each) / 2**k > error / 9]) * u
    series = series - u * u * 0.25
    below = (x.like(math.pi**2 / 6) - (size * u).where(abs(x) > 0, 0) - series).where(least < 0.5, series)
    return (-below - size * size * 0.5).where(x > 1, below)


def _ndtri(p: Term, error: float) -> Term:
    def slope(w: Array) -> Any:
        """The result over 2 p - 1."""
        width = np.sqrt(-np.expm1(-w))
        return -from_scipy("ndtri")(np.exp(-w) / (2 + 2 * width)) / width

    w = -(p * (-p + 1) * 4).apply("log")
    far = _fitted(w.apply("sqrt"), lambda root: slope(root**2), math.sqrt(8), 10.2, error)  # as far as denormals go
    return w.where(w.equals(math.inf), _fitted(w, slope, 0, 8, error).where(w < 8, far)) * (p + p - 1)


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


def _of_both_orders(name: str, formula: Callable[..., Term], **options: bool) -> dict[str, Callable[..., Any]]:
    return {f"bessel_{name.format(n)}": _in_doubles_to_its_error(partial(formula, n, **options)) for n in (0, 1)}


ANY_FLOAT: dict[str, Callable[..., Any]] = {
    **_of_both_orders("k{}", _bessel_k),
    **_of_both_orders("k{}e", _bessel_k, is_scaled=True),
    "dawsn": _dawsn,
    "expint": _expint,
    **{f"fresnel_{part}": _in_doubles_to_its_error(partial(_fresnel, part)) for part in ("cos", "sin")},
    "spence": _in_doubles_to_its_error(_spence),
}
# In float64 these would lose digits beside their zeros, or over their wide ranges.
SINGLE: dict[str, Callable[..., Any]] = {
    **_of_both_orders("i{}", _bessel_i),
    **_of_both_orders("j{}", _bessel_j),
    **_of_both_orders("y{}", _bessel_y),
    "ndtri": _in_doubles_to_its_error(_ndtri),
}
