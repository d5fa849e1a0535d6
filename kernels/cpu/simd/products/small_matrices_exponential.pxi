# Exponentials, by products and solutions alone. Part of small_matrices.pyx.

from libc.math cimport frexp, isfinite, ldexp

cdef enum:
    SPARE = 5  # matrices that an exponential needs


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
