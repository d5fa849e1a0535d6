"""The special functions of the elementwise tables, with TensorFlow's values at poles and domain edges."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.numeric import gamma_functions
from tfthaw.kernels.cpu.runtime.parts import in_parts
from tfthaw.kernels.dtypes import Array


def from_scipy(name: str) -> Callable[..., Any]:
    def call(*operands: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    return call


def _is_pole(x: Array) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _digamma(x: Array) -> Any:
    return np.select([x == 0, _is_pole(x)], [-np.inf, np.nan], from_scipy("psi")(x))


def _compiled_or(compiled: Callable[..., Any], general: Callable[..., Any]) -> Callable[..., Any]:
    """The first gives -1 for the operands that it is not made for."""

    def call(*operands: Array) -> Any:
        result = np.asarray(compiled(*operands))
        if (left := result < 0).any():
            result[left] = general(*(np.broadcast_to(x, left.shape)[left].astype(np.float64) for x in operands))
        return result

    return call


def _bessel(kind: str) -> Callable[[Array], Any]:
    """Those of the second kind keep the value of their pole for negative operands."""
    return lambda x: from_scipy(kind)(np.maximum(x, 0) if kind[0] in "ky" else x)


def incomplete_beta(a: Array, b: Array, x: Array) -> tuple[Array]:
    return (in_parts(_compiled_or(gamma_functions.incomplete_beta, from_scipy("betainc")), (a, b, x), 2048),)


BESSEL_KINDS = ("i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1")

UNARY: dict[str, Callable[[Array], Any]] = {
    "dawsn": from_scipy("dawsn"),
    "digamma": _digamma,
    "erf": from_scipy("erf"),
    "erfc": from_scipy("erfc"),
    "erfinv": lambda x: from_scipy("erfinv")(np.where(abs(x) > 1, np.nan, x)),  # SciPy is slow to refuse those
    "expint": lambda x: np.where(x < 0, np.nan, from_scipy("expi")(x)),
    "fresnel_cos": lambda x: from_scipy("fresnel")(x)[1],
    "fresnel_sin": lambda x: from_scipy("fresnel")(x)[0],
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, from_scipy("gammaln")(x)),
    "ndtri": from_scipy("ndtri"),
    "spence": from_scipy("spence"),
    **{f"bessel_{kind}": _bessel(kind) for kind in BESSEL_KINDS},
}

BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "gamma_sample_grad": gamma_functions.sample_slope,
    "igamma": _compiled_or(gamma_functions.lower_gamma, from_scipy("gammainc")),
    "igamma_grad_a": gamma_functions.lower_gamma_slope,
    "igammac": _compiled_or(gamma_functions.upper_gamma, from_scipy("gammaincc")),
    "polygamma": gamma_functions.polygamma,
    "zeta": gamma_functions.zeta,
}
