"""Vectors of float64, and elementary functions on them that are within a few ulp.

Most polynomials are Taylor series. Where a function takes `terms`, fewer serve a result that is rounded to float32.
"""

from libc.math cimport INFINITY, NAN


cdef extern from "doubles.h" nogil:
    ctypedef double vdouble
    ctypedef unsigned long long vbits  # also a mask

    enum:
        DOUBLE_LANES

    # They touch the first `count` <= DOUBLE_LANES elements.
    vdouble load "d_load"(const double* address, int count)
    void store "d_store"(double* address, vdouble value, int count)
    vdouble load_floats "d_load_floats"(const float* address, int count)
    void store_floats "d_store_floats"(float* address, vdouble value, int count)

    # As in vector.pxd.
    vdouble splat "d_splat"(double value)
    vbits bits "d_bits"(vdouble value)
    vdouble from_bits "d_from_bits"(vbits value)
    vbits less "d_less"(vdouble a, vdouble b)
    vbits equal "d_equal"(vdouble a, vdouble b)
    vdouble select "d_select"(vbits mask, vdouble where_set, vdouble elsewhere)
    vdouble larger "d_larger"(vdouble a, vdouble b)
    vdouble smaller "d_smaller"(vdouble a, vdouble b)
    vdouble sqrt "d_sqrt"(vdouble value)
    vdouble fma "d_fma"(vdouble a, vdouble b, vdouble c)

cdef enum:
    EXP_TERMS = 12
    LOG_TERMS = 10
    SINE_TERMS = 8
    LARGEST_ANGLE = 1000000


cdef inline vdouble rounder() noexcept nogil:
    """1.5 * 2**52: adding it leaves an integer in the low bits."""
    return splat(6755399441055744.0)


cdef inline vbits sign_of(vdouble x) noexcept nogil:
    return bits(x) & bits(splat(-0.0))


cdef inline vdouble absolute(vdouble x) noexcept nogil:
    return from_bits(bits(x) ^ sign_of(x))


cdef inline vdouble clamp(vdouble x, double low, double high) noexcept nogil:
    """A NaN stays."""
    return smaller(splat(high), larger(splat(low), x))


cdef inline vdouble factorial_series(vdouble x, int first, int step, int terms) noexcept nogil:
    """The sum of x**k / (first + k * step)!"""
    cdef double[18] factorials = [
        1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800.0, 87178291200.0,
        1307674368000.0, 20922789888000.0, 355687428096000.0,
    ]
    cdef vdouble total = splat(1 / factorials[first + (terms - 1) * step])
    cdef int k
    for k in range(terms - 2, -1, -1):
        total = fma(total, x, splat(1 / factorials[first + k * step]))
    return total


cdef inline vdouble power_of_two(vdouble exponent) noexcept nogil:
    """Of the nearest integer."""
    return from_bits(bits(exponent + (rounder() + splat(1023))) << 52)


cdef inline vdouble reduced_expm1(vdouble x, vdouble* multiple, int terms) noexcept nogil:
    """Of what is left of `x` after the nearest multiple of ln 2."""
    cdef vdouble n = fma(x, splat(1.4426950408889634), rounder()) - rounder()
    cdef vdouble r = fma(n, splat(-1.9082149292705877e-10), fma(n, splat(-0.6931471803691238), x))
    multiple[0] = n
    return fma(r * r, factorial_series(r, 2, 1, terms), r)


cdef inline vdouble exp(vdouble x) noexcept nogil:
    cdef vdouble n
    cdef vdouble near_one = splat(1) + reduced_expm1(clamp(x, -746, 710), &n, EXP_TERMS)
    cdef vdouble half = fma(n, splat(0.5), rounder()) - rounder()
    return near_one * power_of_two(half) * select(less(x, splat(-746)), splat(0), power_of_two(n - half))


cdef inline vdouble expm1(vdouble x) noexcept nogil:
    cdef vdouble n
    cdef vdouble small = reduced_expm1(clamp(x, -40, 710), &n, EXP_TERMS)
    cdef vdouble half_scale = power_of_two(n - splat(1))  # the scale itself may overflow before the result does
    return select(equal(n, splat(0)), from_bits(bits(small) | sign_of(x)), splat(2) * fma(
        small, half_scale, half_scale - splat(0.5)
    ))


cdef inline vdouble polynomial(vdouble x, const double* coefficients, int degree) noexcept nogil:
    """Of even degree, lowest power first."""
    cdef vdouble total = splat(coefficients[degree])
    cdef int k
    for k in range(degree // 2 - 1, -1, -1):  # two terms a turn, or the compiler would not unroll it
        total = fma(fma(total, x, splat(coefficients[2 * k + 1])), x, splat(coefficients[2 * k]))
    return total


cdef inline vdouble erf(vdouble x) noexcept nogil:
    """From 6 on it is 1. Below, the polynomial in x / (x + 3) is Chebyshev's fit of -log(erfc(x)) / (x (x + 3))."""
    cdef double[21] coefficients = [
        0.37612638903183754, 0.26049338333572114, 0.3083178099107901, 0.136161786392514, -0.041642471715099966,
        -0.08770290037193422, -0.008014638803848381, 0.06670517333099156, 0.043066736937459445, -0.04662712147916382,
        -0.0071191368088016375, -0.21430762789014232, 0.7771856275915973, -1.8073740442574535, 3.5837077295182502,
        -5.48411648094288, 6.016254617871449, -4.614947339477114, 2.400087806621814, -0.7766300920882031,
        0.12027870419896376,
    ]
    cdef vdouble size = smaller(splat(6), absolute(x)), total = polynomial(size / (size + splat(3)), coefficients, 20)
    return from_bits(bits(absolute(expm1(-total * size * (size + splat(3))))) | sign_of(x))


cdef inline vdouble erfc(vdouble x) noexcept nogil:
    """From 28 on it is 0. The polynomial in (x - 4) / (x + 4) is Chebyshev's fit of erfc(x) exp(x**2) (2 x + 1)."""
    cdef double[23] coefficients = [
        1.2329951186255526, -0.1396211168405629, 0.01537965210262074, 0.06809705425473732, -0.10103906603635213,
        0.09373283499679412, -0.06633036581152939, 0.03716751556249286, -0.016197734059115006, 0.005031969755895426,
        -0.00075777334141333, -0.00019925550755614952, 0.000150622243948303, -2.4403169244974074e-05,
        -1.1224789135154701e-05, 5.7178872846321855e-06, 3.0135049944875397e-07, -8.351619688696847e-07,
        6.270727157198311e-08, 1.1534943745754157e-07, -7.71541861441783e-09, -1.3670989863347383e-08,
        -1.8206098680308682e-09,
    ]
    cdef vdouble size = smaller(splat(28), absolute(x)), head = from_bits(bits(size) >> 27 << 27)  # its square is exact
    cdef vdouble tail = polynomial((size - splat(4)) / (size + splat(4)), coefficients, 22) / (size + size + splat(1))
    cdef vdouble rest = (head - size) * (head + size)
    tail = fma(tail * rest, factorial_series(rest, 1, 1, 3), tail) * exp(-(head * head))
    return select(less(x, splat(0)), splat(2) - tail, tail)


cdef inline vdouble tanh(vdouble x) noexcept nogil:
    cdef vdouble n
    cdef vdouble small = reduced_expm1(smaller(splat(40), absolute(x + x)), &n, EXP_TERMS)
    cdef vdouble t = fma(small, power_of_two(n), power_of_two(n) - splat(1))
    return from_bits(bits(t / (t + splat(2))) | sign_of(x))


cdef inline vdouble log_of(vdouble x, int terms) noexcept nogil:
    """With x = 2**n * (1 + f), the series of 2 atanh(f / (2 + f))."""
    cdef vbits tiny = less(x, splat(1e-300))
    cdef vbits normal = bits(select(tiny, x * splat(18014398509481984.0), x))
    cdef vbits biased = (normal + (bits(splat(1)) - bits(splat(0.7071067811865476)))) >> 52
    cdef vdouble f = from_bits(normal - (biased << 52) + bits(splat(1))) - splat(1)
    cdef vdouble n = from_bits(biased | bits(rounder())) - (rounder() + select(tiny, splat(1023 + 54), splat(1023)))
    cdef vdouble s = f / (splat(2) + f), square = s * s, series = splat(2.0 / (2 * terms + 1))
    cdef int k
    for k in range(terms - 1, 0, -1):
        series = fma(series, square, splat(2.0 / (2 * k + 1)))
    cdef vdouble y = f + fma(s, fma(series, square, -f), n * splat(1.9082149292705877e-10))
    y = fma(n, splat(0.6931471803691238), y)
    y = select(less(splat(0), x), y, select(equal(x, splat(0)), splat(-INFINITY), splat(NAN)))
    return select(equal(x, splat(INFINITY)), x, y)


cdef inline vdouble log(vdouble x) noexcept nogil:
    return log_of(x, LOG_TERMS)


cdef inline vdouble log1p(vdouble x) noexcept nogil:
    cdef vdouble rounded = splat(1) + x
    cdef vdouble lost = (x - (rounded - splat(1))) / rounded
    return select(equal(rounded, splat(1)), x, log(rounded) + select(equal(lost, lost), lost, splat(0)))


cdef inline vdouble sine(vdouble x, int quarter_turns, int terms) noexcept nogil:
    """sin(x + quarter_turns * pi / 2). An `x` beyond LARGEST_ANGLE is given back as it is."""
    cdef vdouble n = fma(x, splat(0.6366197723675814), rounder()) - rounder()
    cdef vbits quadrant = bits(n + (rounder() + splat(quarter_turns)))
    # pi / 2 in three parts, of which the first two have exact products.
    cdef vdouble r = fma(n, splat(-6.077100506303966e-11), fma(n, splat(-1.5707963267341256), x))
    r = fma(n, splat(-2.0222662487959506e-21), r)
    cdef vdouble t = -(r * r)
    cdef vdouble odd = from_bits(bits(fma(r * t, factorial_series(t, 3, 2, terms), r)) | sign_of(r))
    cdef vdouble even = fma(t, factorial_series(t, 2, 2, terms), splat(1))
    cdef vdouble y = from_bits(bits(select(-(quadrant & 1), even, odd)) ^ (quadrant >> 1 << 63))
    return select(less(splat(LARGEST_ANGLE), absolute(x)), x, y)


cdef inline vdouble log_of_power(vdouble x, vdouble y) noexcept nogil:
    """log(|x| ** y), for operands of float32."""
    return select(equal(y, splat(0)) | equal(absolute(x), splat(1)), splat(0), y * log_of(absolute(x), 6))


cdef inline vdouble power(vdouble x, vdouble y, vdouble logarithm) noexcept nogil:
    """C's pow for float32, from `log_of_power`."""
    cdef vdouble bounded = smaller(splat(1 << 24), absolute(y)), shifted = bounded + rounder()
    cdef vbits is_whole = equal(shifted - rounder(), bounded)
    cdef vdouble n
    cdef vdouble result = splat(1) + reduced_expm1(clamp(logarithm, -200, 200), &n, 8)
    result = from_bits(bits(result * power_of_two(n)) | (sign_of(x) & is_whole & (bits(shifted) << 63)))
    return select(less(x, splat(0)) & less(splat(-INFINITY), x) & ~is_whole, splat(NAN), result)
