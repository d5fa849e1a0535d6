"""The rows of the elementwise tables that SciPy computes, with TensorFlow's values at poles and domain edges."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.kernels.dtypes import Array


def _scipy(name: str) -> Callable[..., Any]:
    def call(*operands: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    return call


def _is_pole(x: Array) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _incomplete_gamma(name: str) -> Callable[[Array, Array], Any]:
    return lambda a, x: np.where(a <= 0, np.nan, _scipy(name)(a, x))


def _zeta(x: Array, q: Array) -> Any:
    return np.where(_is_pole(q) & (x > 1) & (x % 2 != 0), np.nan, _scipy("zeta")(x, q))


def _polygamma(n: Array, x: Array) -> Any:
    derivative = (-1) ** (n + 1) * _scipy("gamma")(n + 1) * _zeta(n + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, UNARY["digamma"](x), derivative))


def incomplete_beta(a: Array, b: Array, x: Array) -> tuple[Array]:
    return (np.where((a <= 0) | (b <= 0), np.nan, _scipy("betainc")(a, b, x)),)


BESSEL_KINDS = ("i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1")

UNARY: dict[str, Callable[[Array], Any]] = {
    "dawsn": _scipy("dawsn"),
    "digamma": lambda x: np.where(_is_pole(x), np.nan, _scipy("psi")(x)),
    "erf": _scipy("erf"),
    "erfc": _scipy("erfc"),
    "erfinv": _scipy("erfinv"),
    "expint": lambda x: np.where(x < 0, np.nan, _scipy("expi")(x)),
    "fresnel_cos": lambda x: _scipy("fresnel")(x)[1],
    "fresnel_sin": lambda x: _scipy("fresnel")(x)[0],
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, _scipy("gammaln")(x)),
    "ndtri": _scipy("ndtri"),
    "spence": _scipy("spence"),
    **{f"bessel_{kind}": _scipy(kind) for kind in BESSEL_KINDS},
}

BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "igamma": _incomplete_gamma("gammainc"),
    "igammac": _incomplete_gamma("gammaincc"),
    "polygamma": _polygamma,
    "zeta": _zeta,
}
