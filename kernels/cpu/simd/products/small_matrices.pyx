"""Determinants, inverses, solutions, factors and exponentials of small real matrices, in double precision."""

import numpy as np

from cython cimport floating
from libc.math cimport NAN, fabs, frexp, isfinite, ldexp, log, signbit, sqrt
from libc.stdint cimport int64_t

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide
from tfthaw.kernels.cpu.simd.vectors.doubles cimport DOUBLE_LANES, fma, load, splat, store, vdouble

cdef enum:
    MOST = 160  # rows or columns
    UNBLOCKED = 20  # the most rows that are eliminated one column at a time
    PANEL = 8  # columns of a larger matrix, after which the rest of it is brought up to date
    WIDEST = 4  # vectors of sums that are kept in registers
    SPARE = 5  # matrices that an exponential needs

cdef enum Function:
    DETERMINANT, LOG_DETERMINANT, INVERSE, SOLVE, LOWER_SOLVE, UPPER_SOLVE, CHOLESKY, LU, EXPONENTIAL

cdef struct Stack:
    Work work
    Py_ssize_t size, columns

LARGEST = MOST
COMPILED = {
    "determinant": DETERMINANT, "inverse": INVERSE, "solve": SOLVE, "lower_solve": LOWER_SOLVE,
    "upper_solve": UPPER_SOLVE, "cholesky": CHOLESKY, "lu": LU, "log_determinant": LOG_DETERMINANT,
    "exponential": EXPONENTIAL,
}


cdef inline void subtract_block(
    int vectors, double* row, const double* rows, int stride, const double* factors, int step, int count
) noexcept nogil:
    cdef vdouble[WIDEST] rest
    cdef int j, k
    for j in range(vectors):
        rest[j] = load(row + j * DOUBLE_LANES, DOUBLE_LANES)
    for k in range(count):
        for j in range(vectors):
            rest[j] = fma(splat(-factors[k * step]), load(rows + k * stride + j * DOUBLE_LANES, DOUBLE_LANES), rest[j])
    for j in range(vectors):
        store(row + j * DOUBLE_LANES, rest[j], DOUBLE_LANES)


cdef void subtract_wide_rows(
    double* row, int width, const double* rows, int stride, const double* factors, int step, int count
) noexcept nogil:
    cdef int j = 0, k
    cdef vdouble rest
    while j + WIDEST * DOUBLE_LANES <= width:
        subtract_block(WIDEST, row + j, rows + j, stride, factors, step, count)
        j += WIDEST * DOUBLE_LANES
    if j + 2 * DOUBLE_LANES <= width:
        subtract_block(2, row + j, rows + j, stride, factors, step, count)
        j += 2 * DOUBLE_LANES
    while j < width:
        rest = load(row + j, width - j)
        for k in range(count):
            rest = fma(splat(-factors[k * step]), load(rows + k * stride + j, width - j), rest)
        store(row + j, rest, width - j)
        j += DOUBLE_LANES


cdef inline void subtract_rows(
    double* row, int width, const double* rows, int stride, const double* factors, int step, int count
) noexcept nogil:
    """Takes a multiple of each of `count` rows from `row`. The factors are `step` apart."""
    cdef int j, k
    cdef double rest
    if width > 3:
        subtract_wide_rows(row, width, rows, stride, factors, step, count)
        return
    for j in range(width):  # part of a vector is slow to load just after it was stored
        rest = row[j]
        for k in range(count):
            rest -= factors[k * step] * rows[k * stride + j]
        row[j] = rest


cdef inline void subtract(double* row, const double* other, double factor, int first, int end) noexcept nogil:
    cdef int j
    for j in range(first, end):
        row[j] -= factor * other[j]


cdef inline double eliminate(
    double* a, double* b, int n, int columns, bint* is_singular, bint solves
) noexcept nogil:
    """Turn `a` into its LU factors, and return its determinant. The rows of `b` follow the pivoting in any case."""
    cdef double determinant = 1, factor
    cdef int k, i, j, pivot, first = 0, end = n if n <= UNBLOCKED else PANEL
    for k in range(n):
        if k == end:
            for i in range(first + 1, n):
                subtract_rows(a + i * n + k, n - k, a + first * n + k, n, a + i * n + first, 1, min(i, k) - first)
            first, end = k, min(k + PANEL, n)
        pivot = k
        for i in range(k + 1, n):
            pivot = i if fabs(a[i * n + k]) > fabs(a[pivot * n + k]) else pivot
        if pivot != k:
            determinant = -determinant
            for j in range(n):
                a[k * n + j], a[pivot * n + j] = a[pivot * n + j], a[k * n + j]
            for j in range(columns):
                b[k * columns + j], b[pivot * columns + j] = b[pivot * columns + j], b[k * columns + j]
        determinant *= a[k * n + k]
        if a[k * n + k] == 0:
            is_singular[0] = True
            continue
        for i in range(k + 1, n):
            a[i * n + k] = factor = a[i * n + k] / a[k * n + k]
            subtract(a + i * n, a + k * n, factor, k + 1, end)
            subtract(b + i * columns, b + k * columns, factor, 0, columns if solves and n <= UNBLOCKED else 0)
    for i in range(1, n if solves and n > UNBLOCKED else 0):
        subtract_rows(b + i * columns, columns, b, columns, a + i * n, 1, i)
    return determinant


cdef inline void substitute(const double* a, double* b, int n, int columns, bint lower) noexcept nogil:
    cdef int step, i, k
    for step in range(n):
        i = step if lower else n - 1 - step
        k = 0 if lower else i + 1
        subtract_rows(b + i * columns, columns, b + k * columns, columns, a + i * n + k, 1, step)
        for k in range(columns):
            b[i * columns + k] /= a[i * n + i]


cdef void factorise(double* a, int n) noexcept nogil:
    """The lower triangle is all NaN unless the matrix is positive definite."""
    cdef bint is_definite = True
    cdef int i, j
    for i in range(n):  # the transposed factor grows in the upper triangle
        for j in range(i + 1, n):
            a[i * n + j] = a[j * n + i]
        subtract_rows(a + i * n + i, n - i, a + i, n, a + i, n, i)
        is_definite &= not a[i * n + i] <= 0
        a[i * n + i] = sqrt(a[i * n + i])
        for j in range(i + 1, n):
            a[i * n + j] /= a[i * n + i]
    for i in range(n):
        for j in range(n - 1, i - 1, -1):
            a[i * n + j], a[j * n + i] = 0, a[i * n + j] if is_definite else NAN


cdef inline bint solve_as(double* a, double* b, int n, int columns) noexcept nogil:
    cdef bint is_singular = False
    eliminate(a, b, n, columns, &is_singular, True)
    substitute(a, b, n, columns, False)
    return not is_singular


cdef bint solve(double* a, double* b, int n, int columns) noexcept nogil:
    if n == columns == 3:
        return solve_as(a, b, 3, 3)
    if n == columns == 4:
        return solve_as(a, b, 4, 4)
    return solve_as(a, b, n, columns)


cdef void multiply(double* out, const double* a, const double* b, int n) noexcept nogil:
    cdef int i
    for i in range(n * n):
        out[i] = 0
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


cdef bint compute(Function function, double* a, double* b, int n, int columns, bint is_rough) noexcept nogil:
    """Whether there is a result. A solution is left in `b`, and any other in `a`. A rough one is for float32."""
    cdef int sign, k
    cdef bint is_singular = False
    if function == CHOLESKY:
        factorise(a, n)
    elif function == EXPONENTIAL:
        exponentiate(a, b, n, is_rough)
    elif function == LU:
        eliminate(a, b, n, 1, &is_singular, False)
        return not is_singular
    elif function == DETERMINANT:
        a[0] = eliminate(a, b, 3, 0, &is_singular, True) if n == 3 else eliminate(a, b, n, 0, &is_singular, True)
    elif function == LOG_DETERMINANT:  # even a product that overflows or underflows keeps its sign
        sign, b[0] = -1 if signbit(eliminate(a, b, n, 0, &is_singular, True)) else 1, 0
        for k in range(n):
            b[0] += log(fabs(a[k * n + k]))
        a[0] = 0 if is_singular else sign if b[0] == b[0] else NAN
    elif function == LOWER_SOLVE or function == UPPER_SOLVE:
        substitute(a, b, n, columns, function == LOWER_SOLVE)
    else:
        return solve(a, b, n, columns)
    return True


cdef Status run_stack(
    Function function, const Stack* stack, floating* out, char** operands, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t n = stack.size, columns = stack.columns, unit, i
    cdef Py_ssize_t count = 1 if function < INVERSE else n * n if function >= CHOLESKY else n * columns
    cdef double* a = <double*>scratch(n * (n + max(SPARE * n, columns)) * sizeof(double))
    if a == NULL:
        return NO_MEMORY
    cdef double* b = a + n * n
    cdef const double* result = b if INVERSE <= function < CHOLESKY else a
    for unit in range(start, stop):
        for i in range(n * n):
            a[i] = (<floating*>operands[0])[unit * n * n + i]
        for i in range(n * columns):
            b[i] = 0 if function == INVERSE else i if function == LU else (<floating*>operands[1])[unit * count + i]
        for i in range(n if function == INVERSE else 0):
            b[i * n + i] = 1
        if not compute(function, a, b, n, columns, sizeof(floating) == 4):
            return BAD_VALUE
        for i in range(n if function == LU else 0):
            (<int64_t*>operands[1])[unit * n + i] = <int64_t>b[i]
        if function == LOG_DETERMINANT:
            (<floating*>operands[1])[unit] = <floating>b[0]
        for i in range(count):
            out[unit * count + i] = <floating>result[i]
    return OK


cdef class SmallMatrices(RangeKernel):
    cdef Function function
    cdef Py_ssize_t item_size

    def __init__(self, str function, Py_ssize_t item_size, count, size, columns):
        self.function, self.item_size = COMPILED[function], item_size
        self.sizes, self.setup_bytes = (count, size, columns), sizeof(Stack)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Stack* stack = <Stack*>memory
        stack.size, stack.columns = sizes[1], sizes[2]
        cdef double passes = 8 if self.function == EXPONENTIAL else 1
        return divide(&stack.work, sizes[0], sizes[0] * passes * (50.0 + sizes[1] * sizes[1] * (sizes[1] + sizes[2])))

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.item_size == 4:
            return run_stack(self.function, <const Stack*>work, <float*>operands[2], operands, start, stop)
        return run_stack(self.function, <const Stack*>work, <double*>operands[2], operands, start, stop)

    def recover(self, sizes, *operands):
        raise np.linalg.LinAlgError("Singular matrix")
