# Exponentials and square roots, by products and solutions alone. Part of small_matrices.pyx.

from libc.math cimport frexp, isfinite, ldexp

from tfthaw.kernels.cpu.simd.vectors.doubles cimport absolute

cdef enum:
    SPARE = 5  # matrices that an exponential or a root needs
    MOST_STEPS = 16  # towards a root


cdef void multiply(double* out, const double* a, const double* b, int n) noexcept nogil:
    cdef int i
    for i in range(n * n):
        out[i] = 0
    if n >= TALLEST:
        subtract_product(out, n, n, b, Terms(n, a, n, 1, n))
    else:
        for i in range(n):
            subtract_rows(out + i * n, n, b, n, a + i * n, 1, n)
    for i in range(n * n):
        out[i] = 0 - out[i]


cdef void exponentiate(double* a, double* spare, int n, bint is_rough) noexcept nogil:
    """Pade's approximant for a fraction of the matrix, squared again (Higham, 2005). NaN unless it is finite."""
    cdef int size = n * n, squarings = 0, degree, i, j, k
    cdef double norm = 0, row, reach = 3.9 if is_rough else 5.37
    cdef double* square = spare
    cdef double* even = spare + size
    cdef double* odd = spare + 2 * size
    cdef double* product = spare + 3 * size
    for i in range(n):
        row = 0
        for j in range(n):
            row += fabs(a[i * n + j])
        norm = row if row > norm or row != row else norm
    if not isfinite(norm):
        for i in range(size):
            a[i] = NAN
        return
    if norm > reach:
        frexp(norm / reach, &squarings)
        row = ldexp(1, -squarings)
        for i in range(size):
            a[i] *= row
    degree = 5 if norm < 0.25 else 7 if norm < 0.95 else 9 if is_rough or norm < 2.09 else 13
    cdef double[14] coefficients
    coefficients[0] = 1
    for k in range(degree):
        coefficients[k + 1] = coefficients[k] * (degree - k) / ((2 * degree - k) * (k + 1))
    multiply(square, a, a, n)
    cdef double* power = square
    for i in range(size):
        even[i], odd[i] = coefficients[2] * square[i], coefficients[3] * square[i]
    for k in range(4, degree, 2):
        multiply(product + k // 2 % 2 * size, power, square, n)
        power = product + k // 2 % 2 * size
        for i in range(size):
            even[i], odd[i] = even[i] + coefficients[k] * power[i], odd[i] + coefficients[k + 1] * power[i]
    for i in range(n):
        even[i * n + i], odd[i * n + i] = even[i * n + i] + 1, odd[i * n + i] + 0.5
    multiply(product, a, odd, n)
    for i in range(size):
        even[i], a[i] = even[i] - product[i], even[i] + product[i]
    solve(even, a, n, n)
    for _ in range(squarings):
        multiply(product, a, a, n)
        for i in range(size):
            a[i] = product[i]


cdef double distance(const double* a, const double* b, double factor, int size) noexcept nogil:
    """The sum of the magnitudes in a - factor * b."""
    cdef vdouble totals = splat(0)
    cdef double total = 0
    cdef int i
    for i from 0 <= i < size by DOUBLE_LANES:
        totals = totals + absolute(fma(splat(-factor), load(b + i, size - i), load(a + i, size - i)))
    for i in range(DOUBLE_LANES):
        total += (<double*>&totals)[i]
    return total


cdef bint take_root(double* a, double* spare, int n, bint is_rough) noexcept nogil:
    """The product form of Denman and Beavers's iteration, scaled by determinants (Higham, 2008).

    The result is whether the root's square is `a`, to within rounding.
    """
    cdef int size = n * n, i
    cdef double* root = spare
    cdef double* ratio = spare + size  # of the root's square to `a`
    cdef double* inverse = spare + 2 * size
    cdef double* work = spare + 3 * size
    cdef double scale, least, norm = distance(a, a, 0, size), gap
    for i in range(size):
        root[i] = ratio[i] = a[i]
    for _ in range(MOST_STEPS):
        for i in range(size):
            work[i], inverse[i] = ratio[i], 0
        for i in range(n):
            inverse[i * n + i] = 1
        solve(work, inverse, n, n)
        scale, least = exp(-log_of_pivots(work, n) / n), norm
        for i in range(n):
            least = min(least, fabs(work[i * n + i]))
        if not least * scale > 1e-12:
            return False
        for i in range(size):
            ratio[i], inverse[i] = ratio[i] * scale, inverse[i] * (1 / scale)
        gap = distance(ratio, inverse, 1, size)
        for i in range(size):
            ratio[i], work[i] = (ratio[i] + inverse[i]) * 0.25, root[i] * (0.5 * sqrt(scale))
        for i in range(n):
            ratio[i * n + i], inverse[i * n + i] = ratio[i * n + i] + 0.5, inverse[i * n + i] + 1
        multiply(root, work, inverse, n)
        if gap < n * (1e-4 if is_rough else 1e-8):  # which this step has squared
            break
    multiply(work, root, root, n)
    gap = distance(a, work, 1, size)
    for i in range(size):
        a[i] = root[i]
    return gap < norm * (1e-8 if is_rough else n * 2e-16)
