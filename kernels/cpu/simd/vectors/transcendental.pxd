"""Elementary functions on vectors, within a few ulp over all of float32.

The polynomials are minimax fits on the interval named beside each, highest power first.
"""

from libc.math cimport INFINITY, NAN

from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    bits, clamp, equal, fma, from_bits, larger, less, select, smaller, splat, splat_int, to_float, vfloat, vint,
)


cdef inline vfloat absolute(vfloat x) noexcept nogil:
    return from_bits(bits(x) & ~bits(splat(-0.0)))


cdef inline vfloat with_sign_of(vfloat magnitude, vfloat x) noexcept nogil:
    return from_bits(bits(magnitude) | (bits(x) & bits(splat(-0.0))))


cdef inline vfloat maximum(vfloat a, vfloat b) noexcept nogil:
    """NaN if either is."""
    return select(equal(a, a), larger(a, b), a)


cdef inline vfloat minimum(vfloat a, vfloat b) noexcept nogil:
    return select(equal(a, a), smaller(a, b), a)


cdef inline vfloat polynomial(vfloat x, const float* coefficients, int count) noexcept nogil:
    cdef vfloat total = splat(coefficients[0])
    cdef int i
    for i in range(1, count):
        total = fma(total, x, splat(coefficients[i]))
    return total


cdef inline vfloat power_of_two(vint exponent) noexcept nogil:
    return from_bits((exponent + splat_int(127)) << 23)


cdef inline vfloat reduce_by_ln2(vfloat x, vint* multiple) noexcept nogil:
    """What is left of `x` after the nearest multiple of ln 2, which is subtracted in two parts to stay exact."""
    cdef vfloat rounder = splat(12582912.0)  # 1.5 * 2**23: adding it leaves an integer in the low bits
    cdef vfloat n = fma(x, splat(1.44269504), rounder)
    multiple[0] = bits(n) - bits(rounder)
    n = n - rounder
    return fma(n, splat(2.12194440e-4), fma(n, splat(-0.693359375), x))


cdef inline vfloat expm1_near_zero(vfloat r) noexcept nogil:
    cdef float[5] terms = [0.0013947579, 0.0083672395, 0.041666266, 0.16666538, 0.5]  # |r| < 0.35
    return fma(r * r, polynomial(r, terms, 5), r)


cdef inline vfloat scaled_exp(vfloat factor, vfloat x) noexcept nogil:
    """factor * exp(x), with one rounding if the result is denormal."""
    cdef vint n
    cdef vfloat r = reduce_by_ln2(clamp(x, splat(-104), splat(89)), &n)
    cdef vfloat scaled = fma(expm1_near_zero(r), factor, factor) * power_of_two(n >> 1)
    # Multiplying by zero spares masked logits the slow path that processors take on underflow.
    return scaled * select(less(x, splat(-104)), splat(0), power_of_two(n - (n >> 1)))


cdef inline vfloat exp(vfloat x) noexcept nogil:
    return scaled_exp(splat(1), x)


cdef inline vfloat bounded_expm1(vfloat x) noexcept nogil:
    """For |x| < 87."""
    cdef vint n
    cdef vfloat r = reduce_by_ln2(x, &n), scale = power_of_two(n)
    return fma(expm1_near_zero(r), scale, scale - splat(1))


cdef inline vfloat normal_log(vfloat x, vfloat extra_exponent) noexcept nogil:
    """log(x * 2**extra_exponent) for a positive, finite and normal `x`."""
    cdef float[9] terms = [  # 1/sqrt(2) < 1 + f < sqrt(2)
        -0.07823198, 0.13004771, -0.13208838, 0.1416348, -0.16611147, 0.20003015, -0.25001523, 0.33333308, -0.49999988
    ]
    cdef vint exponent = (bits(x) - bits(splat(0.70710678))) >> 23
    cdef vfloat f = from_bits(bits(x) - (exponent << 23)) - splat(1), n = to_float(exponent) + extra_exponent
    return fma(n, splat(0.693359375), f + fma(f * f, polynomial(f, terms, 9), n * splat(-2.12194440e-4)))


cdef inline vfloat log(vfloat x) noexcept nogil:
    cdef vint tiny = less(x, splat(1e-37))
    cdef vfloat y = normal_log(select(tiny, x * splat(16777216.0), x), select(tiny, splat(-24), splat(0)))
    y = select(less(splat(0), x), y, select(equal(x, splat(0)), splat(-INFINITY), splat(NAN)))
    return select(equal(x, splat(INFINITY)), x, y)


cdef inline vfloat sine(vfloat x, int quarter_turns, float limit) noexcept nogil:
    """sin(x + quarter_turns * pi / 2), if FMA_ROUNDS_ONCE. An `x` beyond `limit`, up to 1e6, is given back as it is."""
    cdef float[3] odd = [-0.00019471106, 0.008331824, -0.1666665]  # in r**2, for |r| < 0.84
    cdef float[5] even = [2.4322655e-05, -0.0013885987, 0.041666597, -0.5, 1]
    cdef vfloat rounder = splat(12582912.0), n = fma(x, splat(0.63661977), rounder)
    cdef vint quadrant = bits(n) + splat_int(quarter_turns)
    n = n - rounder
    cdef vfloat r = fma(n, splat(1.7151245e-15), fma(n, splat(4.371139e-08), fma(n, splat(-1.5707964), x)))
    cdef vfloat square = r * r, near = fma(r * square, polynomial(square, odd, 3), r)
    cdef vfloat y = select(quadrant << 31 >> 31, polynomial(square, even, 5), select(equal(x, splat(0)), x, near))
    return select(less(splat(limit), absolute(x)), x, from_bits(bits(y) ^ (quadrant >> 1 << 31)))


cdef inline vfloat tanh(vfloat x) noexcept nogil:
    cdef vfloat t = bounded_expm1(smaller(splat(20), absolute(x + x)))
    return with_sign_of(t / (t + splat(2)), x)


cdef inline vfloat sigmoid(vfloat x) noexcept nogil:
    cdef vfloat e = exp(-absolute(x))
    return select(less(x, splat(0)), e, splat(1)) / (splat(1) + e)


cdef inline vfloat times_sigmoid(vfloat factor, vfloat x) noexcept nogil:
    """factor * sigmoid(x), in half the steps, as it gives zero where the sigmoid is denormal."""
    cdef vint n
    cdef vfloat r = reduce_by_ln2(clamp(-x, splat(-87), splat(89)), &n)
    return factor / fma(splat(1) + expm1_near_zero(r), power_of_two(n), splat(1))


cdef inline vfloat softplus(vfloat x) noexcept nogil:
    cdef float[8] terms = [  # (log1p(e) - e) / e**2, for 0 < e < 1
        0.0053648227, -0.030065786, 0.07920452, -0.13753802, 0.19153655, -0.24857163, 0.33321324, -0.49999648
    ]
    cdef vfloat e = exp(-absolute(x))
    return larger(splat(0), x) + fma(e * polynomial(e, terms, 8), e, e)


cdef inline vfloat elu(vfloat x) noexcept nogil:
    return select(less(x, splat(0)), bounded_expm1(clamp(x, splat(-20), splat(0))), x)


cdef inline vfloat erf(vfloat x) noexcept nogil:
    cdef float[7] near = [  # erf(a) / a in a**2, for a < 1
        7.8538535e-05, -0.00080101914, 0.0051883273, -0.026853811, 0.112835854, -0.37612626, 1.1283791
    ]
    cdef float[7] far = [  # log(erfc(a)) in a - 1, for 1 < a < 4
        0.00016668216, -0.0017605203, 0.009810689, -0.041458648, -0.84312755, -2.638966, -1.8496056
    ]
    cdef vfloat a = smaller(splat(4), absolute(x))
    cdef vfloat beyond_one = -bounded_expm1(polynomial(a - splat(1), far, 7))
    return with_sign_of(select(less(a, splat(1)), a * polynomial(a * a, near, 7), beyond_one), x)


cdef inline vfloat erfc(vfloat x) noexcept nogil:
    cdef float[10] terms = [  # erfc(a) * exp(a**2) * (a + 2) in (a - 2) / (a + 2), for a < 10.2
        -4.564546e-05, -0.00052727934, -0.0007267212, 0.003041337, 0.0064350446,
        -0.021502389, -0.036435843, 0.2794715, -0.6871609, 1.0215827,
    ]
    cdef vfloat a = smaller(splat(10.2), absolute(x)), t = splat(1) / (a + splat(2)), square = a * a
    cdef vfloat factor = t * polynomial(fma(a + a, t, splat(-1)), terms, 10)
    # exp would magnify the rounding of the square a hundredfold. Half of a's digits square exactly, and show it.
    cdef vfloat head = from_bits(bits(a) & splat_int(-4096))
    cdef vfloat excess = fma(head - a, head + a, fma(-head, head, square))
    cdef vfloat tail = scaled_exp(fma(factor, excess, factor), -square)
    return select(less(x, splat(0)), splat(2) - tail, tail)


cdef inline vfloat normal_tail(vfloat x) noexcept nogil:
    """The chance that a normal sample exceeds |x|, in half the steps of erfc. Its error grows as x**2 ulp at most."""
    cdef float[5] above = [0.0035934364, 0.03709047, 0.17268908, 0.42399606, 0.5]  # the tail times exp(a**2 / 2)
    cdef float[6] below = [0.009007159, 0.09298369, 0.44163772, 1.1585964, 1.6458768, 1]
    cdef float[6] powers = [0.0013264742, 0.009671518, 0.055507336, 0.24022242, 0.693147, 1]  # 2**r, |r| < 0.5
    cdef vfloat a = smaller(splat(13.27), absolute(x)), square = a * a  # at the bound, the power of two is 0
    cdef vfloat slope = splat(-0.7213475), rounder = splat(12582912.0), n = fma(square, slope, rounder)
    cdef vfloat fraction = polynomial(fma(square, slope, rounder - n), powers, 6)
    return polynomial(a, above, 5) / polynomial(a, below, 6) * (fraction * power_of_two(bits(n) - bits(rounder)))


cdef inline vfloat expm1(vfloat x) noexcept nogil:
    cdef vfloat y = select(less(x, splat(80)), bounded_expm1(clamp(x, splat(-20), splat(80))), exp(x))
    return with_sign_of(y, x)


cdef inline vfloat log1p(vfloat x) noexcept nogil:
    cdef vfloat rounded = splat(1) + x
    cdef vfloat lost = (x - (rounded - splat(1))) / rounded
    return select(equal(rounded, splat(1)), x, log(rounded) + select(equal(lost, lost), lost, splat(0)))
