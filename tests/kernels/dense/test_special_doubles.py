"""The fused special functions of float64, against their definitions in many more digits."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

from tests.kernels.dense.test_fused import SPECIAL, apply
from tfthaw.kernels.cpu.numeric import elementwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")


def fresnel(first_term):
    def integral(x):
        angle, power, total = PI * x * x / 2, x, 0
        for k in range(260):
            total += (-1) ** (k // 2) * power / (2 * k + 1) if k % 2 == first_term else 0
            power *= angle / (k + 1)
        return total

    return integral


def spence(x):
    if x > 1:
        return -spence(1 / x) - x.ln() ** 2 / 2
    if x < 0.5:
        return PI * PI / 6 - x.ln() * (1 - x).ln() - spence(1 - x)
    return sum((1 - x) ** k / (k * k) for k in range(1, 80))


def lgamma(x):
    z = x + 300
    series = sum(1 / (divisor * z ** (2 * k + 1)) for k, divisor in enumerate([12, -360, 1260, -1680, 1188]))
    return (z - Decimal("0.5")) * z.ln() - z + (2 * PI).ln() / 2 + series - math.prod(x + k for k in range(300)).ln()


def bessel_k(order, is_scaled):
    """The integral of exp(-x cosh t) cosh(order t), by the trapezoid rule."""
    growths = [(Decimal(k) / 8).exp() for k in range(1, 110)]
    coshes = [(each + 1 / each) / 2 for each in growths]

    def integral(x):
        total = Decimal("0.5") + sum((x - x * c).exp() * c**order for c in coshes if x * (c - 1) < 60)
        return total / 8 * (1 if is_scaled else (-x).exp())

    return integral


# The definition, the least and greatest operand, and the relative error that is allowed, in epsilons.
DEFINITIONS = {
    "fresnel_cos": (fresnel(0), 1e-3, 6, 4),
    "fresnel_sin": (fresnel(1), 1e-3, 6, 4),
    "spence": (spence, 1e-9, 1e9, 4),
    "lgamma": (lgamma, 1e-3, 1e3, 4),
    "erfc": (math.erfc, 1e-3, 26, 6),
    **{f"bessel_k{n}{end}": (bessel_k(n, end == "e"), 1e-3, 20, 8) for n in (0, 1) for end in ("", "e")},
}


@pytest.mark.parametrize("function", DEFINITIONS)
def test_the_last_digits(function):
    exact, low, high, epsilons = DEFINITIONS[function]
    rng = np.random.default_rng(0)
    x = np.concatenate([np.geomspace(low, high, 60), rng.uniform(0.4, 6, 120), [1 - 1e-9, 1 + 1e-9, 2 - 1e-9]])
    with localcontext(prec=60):
        expected = [float(exact(Decimal(each))) for each in x]
    np.testing.assert_allclose(apply(function, x), expected, epsilons * np.finfo(float).eps)


@pytest.mark.parametrize("function", DEFINITIONS)
def test_poles_and_negative_operands(function):
    x = np.concatenate([SPECIAL, [1e-300, 1e300, -1e300, 2, -2], np.linspace(-30, 30, 1000)])
    expected = elementwise.UNARY[function](x)
    expected = np.where(abs(x) > 1e20, np.sign(x) / 2, expected) if function.startswith("fresnel") else expected
    np.testing.assert_allclose(apply(function, x), expected, 2e-13, 1e-310)


def test_lgamma_has_poles_at_the_largest_negative_numbers():
    assert (apply("lgamma", -np.geomspace(2.0**52, 1.7e308, 2000)) == np.inf).all()


def test_fresnel_integrals_keep_their_phase_far_out():
    x = np.geomspace(1e4, 1e7, 200)
    angle = np.array([float(Fraction(each) ** 2 % 4) for each in x]) * (math.pi / 2)
    expected = (1 + 1j) / 2 - np.exp(1j * angle) * (1j / (math.pi * x) + 1 / (math.pi**2 * x**3))
    np.testing.assert_allclose(apply("fresnel_cos", x) + 1j * apply("fresnel_sin", x), expected, 0, 4e-16)


def test_erfc_over_its_whole_range():
    ends = [np.nan, np.inf, -np.inf, 1e300, -1e300, 0, 5e-324, 1e-17]
    x = np.concatenate([ends, np.random.default_rng(0).uniform(-7, 29, 20_000)])
    np.testing.assert_allclose(apply("erfc", x), [math.erfc(each) for each in x], 6 * np.finfo(float).eps, 2e-323)
