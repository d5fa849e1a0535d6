"""Functions of complex numbers, in the instructions of the fused kernel on their two parts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tfthaw.kernels.cpu.numeric.assembly import Term
from tfthaw.kernels.cpu.numeric.special_formulas import ANY_FLOAT, copysign

_FLAT = {"float32": 40, "float64": 300}  # from here on tanh is 1, and the square of sinh would overflow


class Complex(NamedTuple):
    real: Term
    imag: Term


def product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _modulus(z: Complex) -> Term:
    a, b = abs(z.real), abs(z.imag)
    larger = a.apply("maximum", b)
    ratio = (a.apply("minimum", b) / larger).where(larger > 0, 0)
    return a.like(math.inf).where(a.equals(math.inf) | b.equals(math.inf), larger * (ratio * ratio + 1).apply("sqrt"))


def _quotient(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing and so does not overflow."""
    is_steep = abs(b.real) < abs(b.imag)
    # Then both are multiplied by -i.
    a, b = (Complex(z.imag.where(is_steep, z.real), (-z.real).where(is_steep, z.imag)) for z in (a, b))
    ratio = b.imag.where(b.imag.equals(0), b.imag / b.real)
    scale = b.real + b.imag * ratio
    return Complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)


def _exponential(z: Complex) -> Complex:
    root = (z.real * 0.5).apply("exp")  # the modulus may overflow where the parts do not
    angle = z.imag.like(0).where(z.real.equals(-math.inf), z.imag)
    return Complex(root * angle.apply("cos") * root, angle.where(angle.equals(0), root * angle.apply("sin") * root))


def _direction(z: Complex) -> Complex:
    modulus = _modulus(z)
    return Complex(*(z.real.like(0).where(modulus.equals(0), part / modulus) for part in z))


def _reciprocal(z: Complex) -> Complex:
    return _quotient(Complex(z.real.like(1), z.real.like(0)), z)


def _sigmoid(z: Complex) -> Complex:
    """By whichever of exp(z) and exp(-z) cannot overflow."""
    is_left = z.real < 0
    power = _exponential(Complex(-abs(z.real), z.imag.where(is_left, -z.imag)))
    above = Complex(power.real.where(is_left, 1), power.imag.where(is_left, 0))
    return _quotient(above, Complex(power.real + 1, power.imag))


def _angle(z: Complex) -> Any:
    return ANY_FLOAT["atan2"](z.imag, z.real)


def _in_range(z: Complex) -> tuple[Complex, Term]:
    """The number over a power of 16 that keeps its modulus finite and normal, and that power's square root."""
    size = abs(z.real).apply("maximum", abs(z.imag))
    root = size.like(2.0**-30).where(size < 1e-30, size.like(4).where(size > 1e30, 1))
    return Complex(z.real / (root * root), z.imag / (root * root)), root


def _logarithm(z: Complex) -> Complex:
    """Near the unit circle, the modulus would round away what matters."""
    scaled, root = _in_range(z)
    a, b = abs(z.real), abs(z.imag)
    larger, smaller = a.apply("maximum", b), a.apply("minimum", b)
    near = ((larger - 1) * (larger + 1) + smaller * smaller).apply("log1p") * 0.5
    far = _modulus(scaled).apply("log") + root.apply("log") * 2
    return Complex(near.where((larger > 0.7) & (larger < 1.4), far), _angle(z))


def _square_root(z: Complex) -> Complex:
    scaled, root = _in_range(z)
    major = ((_modulus(scaled) + abs(scaled.real)) * 0.5).apply("sqrt") * root
    height = abs(z.imag)
    is_infinite = height.equals(math.inf)
    minor = height.where(major.equals(0) | is_infinite, height / (major + major))
    major, is_left = height.where(is_infinite, major), z.real < 0
    return Complex(minor.where(is_left, major), copysign(major.where(is_left, minor), z.imag))


def _times(small: Term, large: Term) -> Term:
    """A zero stays one, even if the other factor has overflowed."""
    return (small * copysign(large.like(1), large)).where(small.equals(0), small * large)


def _sinh(z: Complex) -> Complex:
    sinh, cosh = ANY_FLOAT["sinh"](z.real), ANY_FLOAT["cosh"](z.real)
    return Complex(_times(sinh, z.imag.apply("cos")), _times(z.imag.apply("sin"), cosh))


def _cosh(z: Complex) -> Complex:
    sinh, cosh = ANY_FLOAT["sinh"](z.real), ANY_FLOAT["cosh"](z.real)
    return Complex(cosh * z.imag.apply("cos"), _times(z.imag.apply("sin"), sinh))


def _tanh(z: Complex) -> Complex:
    limit = _FLAT[z.real.dtype]
    x, sine, cosine = z.real.apply("maximum", -limit).apply("minimum", limit), z.imag.apply("sin"), z.imag.apply("cos")
    sinh = ANY_FLOAT["sinh"](x)
    is_flat = abs(x).equals(limit) & ((abs(z.imag) < math.inf) | abs(z.real).equals(math.inf))
    square = sinh * sinh + cosine * cosine
    real = (x / limit).where(is_flat, sinh * ANY_FLOAT["cosh"](x) / square)
    return Complex(real, copysign(x.like(0), sine * cosine).where(is_flat, sine * cosine / square))


def _turned(z: Complex) -> Complex:
    """Times i."""
    return Complex(-z.imag, z.real)


def _circular(hyperbolic: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    def formula(z: Complex) -> Complex:
        result = hyperbolic(_turned(z))
        return Complex(result.imag, -result.real)

    return formula


FORMULAS: dict[str, Callable[..., Any]] = {
    "abs": _modulus,
    "angle": _angle,
    "cos": lambda z: _cosh(_turned(z)),
    "cosh": _cosh,
    "div": _quotient,
    "exp": _exponential,
    "log": _logarithm,
    "reciprocal": _reciprocal,
    "rsqrt": lambda z: _reciprocal(_square_root(z)),
    "sigmoid": _sigmoid,
    "sign": _direction,
    "sin": _circular(_sinh),
    "sinh": _sinh,
    "sqrt": _square_root,
    "square": lambda z: product(z, z),
    "tan": _circular(_tanh),
    "tanh": _tanh,
}
