"""Trigonometric, hyperbolic and special functions of floats, in the instructions of the fused kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.numeric.assembly import Term
from tfthaw.kernels.dtypes import Array

_HUGE = 2.0**28  # its square swallows a one, even in float64
_SHIFT = 8  # from here on, Stirling's series is right to the last digit

# Interpolants at Chebyshev's points, for float32. Their functions show what is factored out, and the variable.
# fmt: off
_ERFINV_NEAR = (1.5014094, 0.6166007, -0.026108706, -0.01957385, 0.008529273, -0.00048558787, -0.0008456995,
                0.0002857247, 3.560786e-05, -3.4072593e-05)
_ERFINV_FAR = (2.9332316, 0.90302044, 0.0060427133, -0.004151971, 0.0027032539, -0.0016067202, 0.00070409244,
               -0.00013740797, -6.2770625e-05, 5.0598424e-05, -1.0122798e-05)
_I0E = (0.45461205, -0.12863113, 0.16052462, -0.13737525, -0.006511765, 0.1543672, -0.08064347, -0.09143669, 0.03333184,
        0.08871137, 0.0037601048, -0.062310256, -0.0250586, 0.02769088, 0.017665606, -0.005098421, -0.0046558995)
_I1E = (0.6262988, -0.37105426, 0.13867441, 0.1252984, -0.18047106, -0.02466904, 0.12945047, 0.03799213, -0.08995905,
        -0.06283723, 0.046352662, 0.059075363, -0.0103780795, -0.03007562, -0.0028376207, 0.006462143, 0.0016200232)
# fmt: on


# Kept for good, because instructions hold their addresses. In functools.cache, one thread may replace another's.
_tables: dict[bytes, Array] = {}


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Lowest power first."""
    table = np.array([len(coefficients) - 1, *coefficients[::-1]], np.float64)
    return x.apply("polynomial", parameters=_tables.setdefault(table.tobytes(), table).ctypes.data)


def copysign(magnitude: Term, x: Term) -> Term:
    return magnitude.apply("copysign", x)


def in_doubles(formula: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *operands: formula(*(x.to("float64") for x in operands)).to(operands[0].dtype)


# Chebyshev fits of (f(z) - z) / z**3 in z**2: for |z| up to 1 in the arctangent, and up to 1/2 in the arcsine.
# fmt: off
_ARCTANGENT = {
    "float32": (-0.333333317, 0.199997393, -0.142785687, 0.110337641, -0.0865688043, 0.0625016944, -0.035871539,
                0.0135077714, -0.00238699732),
    "float64": (-0.3333333333333333, 0.1999999999999753, -0.14285714285384132, 0.11111111093490827,
                -0.09090908590891934, 0.07692298971033217, -0.06666564699289104, 0.05881506877793656,
                -0.052579733342841106, 0.04737749579527779, -0.04260356632601652, 0.03749486812535247,
                -0.031277189066996385, 0.023696731580048622, -0.015535152475414177, 0.008368931178450162,
                -0.0034958859739163094, 0.0010496035084968515, -0.00019996189377901382, 1.806195461861215e-05),
}
_ARCSINE = {
    "float32": (0.166666724, 0.0749885507, 0.0450013801, 0.0265545422, 0.0380850236),
    "float64": (0.1666666666666665, 0.07500000000020764, 0.044642857103423646, 0.03038194736709848, 0.02237204763174451,
                0.017355259955786323, 0.013929652902326633, 0.011875494382636922, 0.0078029494773533175,
                0.01603551434914882, -0.010749050339697808, 0.028169218060881414),
}
# Of acos(x) / sqrt(1 - x), for float32.
_ARCCOSINE = (1.5707963, -0.214598156, 0.0889688532, -0.0501143031, 0.0307221224, -0.0168410524, 0.00649152143,
              -0.00121173777)
# Of lgamma(2 + z) / z for |z| up to 1/2.
_LGAMMA = (0.42278433509846713, 0.32246703342411326, -0.0673523010531956, 0.020580808427780335, -0.007385551028937974,
           0.002890510331036772, -0.0011927539009204018, 0.0005096695153484373, -0.00022315497868931946,
           9.945767440096764e-05, -4.492371708374659e-05, 2.0505584372896933e-05, -9.456338120610123e-06,
           4.3847319318293745e-06, -1.9741884532905594e-06, 9.199898075671402e-07, -5.81250125059925e-07,
           2.7880013392491767e-07)
# Of sin(pi r) / (pi r) in r**2, for |r| up to 1/2.
_SINC = (1.0, -1.6449340668482264, 0.8117424252833393, -0.19075182412149616, 0.02614784780555096,
         -0.0023460808954639607, 0.0001484278414189103, -6.972099660851199e-06, 2.4502943624559793e-07)
# fmt: on
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def _small_angle(z: Term, square: Term, fits: Mapping[str, Sequence[float]]) -> Term:
    return polynomial(square, (1, *fits[z.dtype])) * z


def _atan(x: Term) -> Term:
    is_steep = abs(x) > 1
    z = (x.like(1) / x).where(is_steep, x)
    near = _small_angle(z, z * z, _ARCTANGENT)
    return (copysign(x.like(math.pi / 2), x) - near).where(is_steep, near)


def _atan2(y: Term, x: Term) -> Term:
    low, high = abs(y).apply("minimum", abs(x)), abs(y).apply("maximum", abs(x))
    z = low.apply("minimum", 1).where(low.equals(0) | low.equals(math.inf), low / high)
    near, right = _small_angle(z, z * z, _ARCTANGENT), x.like(math.pi / 2)
    angle = (right - near).where(abs(y) > abs(x), near)
    return copysign(right - copysign(right, x) + copysign(angle, x), y)


def _arcsine_parts(x: Term) -> tuple[Term, Term]:
    """Where |x| is over 1/2, and there half of acos(|x|). Elsewhere asin(x)."""
    is_far = abs(x) > 0.5
    square = polynomial(abs(x), (0.5, -0.5)).where(is_far, x * x)
    return is_far, _small_angle(square.apply("sqrt").where(is_far, x), square, _ARCSINE)


def _asin(x: Term) -> Term:
    is_far, angle = _arcsine_parts(x)
    return copysign(polynomial(angle, (math.pi / 2, -2)), x).where(is_far, angle)


def _acos(x: Term) -> Term:
    if x.dtype == "float32":
        angle = polynomial(abs(x), _ARCCOSINE) * (x.like(1) - abs(x)).apply("sqrt")
        return (x.like(math.pi) - angle).where(x < 0, angle)
    is_far, angle = _arcsine_parts(x)
    return polynomial(angle, (math.pi, -2)).where(x < 0, angle + angle).where(is_far, x.like(math.pi / 2) - angle)


def _half_exp(x: Term) -> Term:
    """It is finite where exp(x) just overflows."""
    root = (x * 0.5).apply("exp")
    return root * 0.5 * root


def _sinh(x: Term) -> Term:
    grown = abs(x).apply("expm1")
    return copysign(_half_exp(abs(x)).where(abs(x) > 40, (grown + grown / (grown + 1)) * 0.5), x)


def _cosh(x: Term) -> Term:
    power = abs(x).apply("exp")
    return _half_exp(abs(x)).where(abs(x) > 40, power * 0.5 + x.like(0.5) / power)


def _log_of_twice(x: Term, excess: Term) -> Term:
    """log(1 + excess), where that is about log(2 x) for a huge x."""
    return (x.apply("log") + math.log(2)).where(x > _HUGE, excess.apply("log1p"))


def _asinh(x: Term) -> Term:
    square = x * x
    return copysign(_log_of_twice(abs(x), abs(x) + square / ((square + 1).apply("sqrt") + 1)), x)


def _acosh(x: Term) -> Term:
    above = x - 1
    return _log_of_twice(x, above + above.apply("sqrt") * (x + 1).apply("sqrt"))


def _atanh(x: Term) -> Term:
    return copysign((abs(x) * 2 / (-abs(x) + 1)).apply("log1p") * 0.5, x)


def _reflected(x: Term) -> tuple[Term, Term]:
    """A positive operand for the gamma function, and how far `x` is past the nearest integer."""
    return x.where(x > 0, -x + 1), x - x.apply("round")


def _sine_over_pi(r: Term) -> Term:
    """sin(pi r) / pi, for |r| up to 1/2."""
    return polynomial(r * r, _SINC) * r


def _lgamma(x: Term) -> Term:
    """A small operand is moved by whole steps to near 2, so that no digits are lost beside the zeros."""
    positive, fraction = _reflected(x)
    steps = positive.apply("round")
    z, is_small = positive - steps, steps < _SHIFT
    product = (positive * (positive + 1)).where(steps < 1, positive.where(steps.equals(1) | (steps > _SHIFT - 1), 1))
    factors = steps.where(is_small, 0)
    for k in range(2, _SHIFT - 1):
        product = (product * (z + k)).where(factors > k, product)
    logarithm, inverse = product.apply("log"), x.like(1) / positive
    near = polynomial(z, _LGAMMA) * z + (-logarithm).where(steps < 2, logarithm)
    series = polynomial(inverse * inverse, _STIRLING) * inverse + (math.log(math.tau) - 1) / 2
    result = near.where(is_small, (positive - 0.5) * (logarithm - 1) + series)
    result = result.where(x > 0, -abs(_sine_over_pi(fraction)).apply("log") - result)
    return x.like(math.inf).where(x.equals(math.inf) | (x < -(2.0**52)), result)  # there all numbers are poles


def _digamma(x: Term) -> Term:
    positive, fraction = _reflected(x)
    z = positive + _SHIFT
    inverse = z.like(1) / (z * z)
    series = inverse * polynomial(inverse, [1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12])
    # The sum of 1 / (x + k) is the logarithmic derivative of their product.
    rising, bounded = np.poly(range(1 - _SHIFT, 1)), positive.apply("minimum", 1e30)
    steps = polynomial(bounded, np.polyder(rising)[::-1].tolist()) / polynomial(bounded, rising[::-1].tolist())
    result = z.apply("log") - z.like(0.5) / z - series - steps
    cotangent = _sine_over_pi(-abs(fraction) + 0.5) / _sine_over_pi(fraction)
    mirrored = x.like(math.nan).where(fraction.equals(0), result - cotangent * math.pi)
    return result.where(x > 0, x.like(-math.inf).where(x.equals(0), mirrored))


def _erfinv(x: Term) -> Term:
    w = -((-x + 1) * (x + 1)).apply("log")
    near, far = polynomial(w / 2.5 - 1, _ERFINV_NEAR), polynomial((w.apply("sqrt") - 3.1) / 0.9, _ERFINV_FAR)
    return w.where(abs(x).equals(1), near.where(w < 5, far)) * x


def _bessel_place(x: Term) -> Term:
    return x.like(-6) / (abs(x) + 3) + 1


def _bessel_i0e(x: Term) -> Term:
    return polynomial(_bessel_place(x), _I0E) / (abs(x) + 0.5).apply("sqrt")


def _bessel_i1e(x: Term) -> Term:
    share = x.apply("minimum", _HUGE).apply("maximum", -_HUGE)
    return polynomial(_bessel_place(x), _I1E) * (share / (abs(share) + 1.5)) / (abs(x) + 1.5).apply("sqrt")


def _floor_mod(a: Term, b: Term) -> Term:
    rest = a.apply("truncate_mod", b)
    differs = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return (rest + b).where(differs, rest)


ANY_FLOAT: dict[str, Callable[..., Any]] = {
    "acos": _acos,
    "acosh": _acosh,
    "asin": _asin,
    "asinh": _asinh,
    "atan": _atan,
    "atan2": _atan2,
    "atanh": _atanh,
    "cosh": _cosh,
    "digamma": in_doubles(_digamma),
    "floor_mod": _floor_mod,
    "lgamma": in_doubles(_lgamma),
    "sinh": _sinh,
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
}
SINGLE: dict[str, Callable[..., Any]] = {
    "bessel_i0e": _bessel_i0e,
    "bessel_i1e": _bessel_i1e,
    "erfinv": _erfinv,
}
