"""Determinants, inverses, solutions, factors and exponentials of small real matrices, in double precision."""

import numpy as np

from cython cimport floating
from libc.math cimport NAN, copysign, exp, fabs, log, signbit, sqrt
from libc.stdint cimport int64_t

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide
from tfthaw.kernels.cpu.simd.vectors.doubles cimport DOUBLE_LANES, fma, load, splat, store, vdouble

cdef enum:
    MOST = 512  # rows
    STRIP = 32  # columns of a right-hand side that are taken together, if the matrix is triangular
    UNBLOCKED = 20  # the most rows that are eliminated one column at a time
    PANEL = 8  # columns of a larger matrix, after which the rest of it is brought up to date
    TALLEST = 4  # rows of sums that are kept in registers
    WIDEST = 4  # vectors in each of them

cdef enum Function:
    DETERMINANT, LOG_DETERMINANT, INVERSE, SOLVE, LOWER_SOLVE, UPPER_SOLVE, CHOLESKY, LU, EXPONENTIAL

cdef struct Stack:
    Work work
    Py_ssize_t size, columns, strips

# Row i of a product is the sum of `count` rows, each times factors[i * row_step + k * step].
cdef struct Terms:
    Py_ssize_t stride  # between those rows, and between those of the result
    const double* factors
    Py_ssize_t row_step, step, count

LARGEST = MOST
COMPILED = {
    "determinant": DETERMINANT, "inverse": INVERSE, "solve": SOLVE, "lower_solve": LOWER_SOLVE,
    "upper_solve": UPPER_SOLVE, "cholesky": CHOLESKY, "lu": LU, "log_determinant": LOG_DETERMINANT,
    "exponential": EXPONENTIAL,
}


cdef inline void subtract_tile(
    int height, int vectors, int last, double* out, const double* rows, Terms terms
) noexcept nogil:
    """The last vector of each row has `last` elements. The sums are kept negated, so that no factor need be."""
    cdef vdouble[TALLEST][WIDEST] sums
    cdef vdouble[WIDEST] row
    cdef int[WIDEST] counts
    cdef Py_ssize_t i, j
    for j in range(vectors):
        counts[j] = last if j == vectors - 1 else DOUBLE_LANES
        for i in range(height):
            sums[i][j] = -load(out + i * terms.stride + j * DOUBLE_LANES, counts[j])
    for _ in range(terms.count):
        for j in range(vectors):
            row[j] = load(rows + j * DOUBLE_LANES, counts[j])
        for i in range(height):
            for j in range(vectors):
                sums[i][j] = fma(splat(terms.factors[i * terms.row_step]), row[j], sums[i][j])
        rows, terms.factors = rows + terms.stride, terms.factors + terms.step
    for i in range(height):
        for j in range(vectors):
            store(out + i * terms.stride + j * DOUBLE_LANES, splat(0) - sums[i][j], counts[j])


cdef inline void subtract_tiles(int height, double* out, int width, const double* rows, Terms terms) noexcept nogil:
    cdef int j = 0
    while j + WIDEST * DOUBLE_LANES <= width and (height == 1 or DOUBLE_LANES == 8):  # which has 32 registers
        subtract_tile(height, WIDEST, DOUBLE_LANES, out + j, rows + j, terms)
        j += WIDEST * DOUBLE_LANES
    while j + 2 * DOUBLE_LANES <= width:
        subtract_tile(height, 2, DOUBLE_LANES, out + j, rows + j, terms)
        j += 2 * DOUBLE_LANES
    while j < width:
        subtract_tile(height, 1, width - j, out + j, rows + j, terms)
        j += DOUBLE_LANES


cdef void subtract_wide_rows(
    double* row, int width, const double* rows, int stride, const double* factors, int step, int count
) noexcept nogil:
    subtract_tiles(1, row, width, rows, Terms(stride, factors, 0, step, count))


cdef void subtract_product(double* out, int height, int width, const double* rows, Terms terms) noexcept nogil:
    for _ in range(height // TALLEST):
        subtract_tiles(TALLEST, out, width, rows, terms)
        out, terms.factors = out + TALLEST * terms.stride, terms.factors + TALLEST * terms.row_step
    for _ in range(height % TALLEST):
        subtract_wide_rows(out, width, rows, terms.stride, terms.factors, terms.step, terms.count)
        out, terms.factors = out + terms.stride, terms.factors + terms.row_step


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


cdef inline void substitute_rows(
    const double* a, int stride, double* b, int n, int columns, bint lower, bint divides
) noexcept nogil:
    cdef int step, i, k
    cdef double pivot
    for step in range(n):
        i = step if lower else n - 1 - step
        k, pivot = 0 if lower else i + 1, a[i * stride + i]
        subtract_rows(b + i * columns, columns, b + k * columns, columns, a + i * stride + k, 1, step)
        for k in range(columns if divides else 0):
            b[i * columns + k] /= pivot


cdef inline void substitute_block(
    const double* a, int stride, double* b, int columns, bint lower, bint divides
) noexcept nogil:
    """`substitute_rows` in registers. It multiplies by reciprocals, as Eigen does."""
    cdef vdouble[TALLEST] x, scales
    cdef Py_ssize_t way = 1 if lower else -1, corner = 0 if lower else TALLEST - 1, i, j, k
    a, b = a + corner * (stride + 1), b + corner * columns
    for i in range(TALLEST):
        scales[i] = splat(1 / a[way * i * (stride + 1)] if divides else 1)
    for j from 0 <= j < columns by DOUBLE_LANES:
        for i in range(TALLEST):
            x[i] = load(b + way * i * columns + j, columns - j)
            for k in range(i):
                x[i] = fma(splat(-a[way * (i * stride + k)]), x[k], x[i])
            x[i] = x[i] * scales[i]
        for i in range(TALLEST):
            store(b + way * i * columns + j, x[i], columns - j)


cdef void substitute_in_blocks(const double* a, double* b, int n, int columns, bint lower, bint divides) noexcept nogil:
    cdef int done, height, i, k
    for done from 0 <= done < n by TALLEST:
        height = min(<int>TALLEST, n - done)
        i, k = done if lower else n - done - height, 0 if lower else n - done
        subtract_product(b + i * columns, height, columns, b + k * columns, Terms(columns, a + i * n + k, n, 1, done))
        if height == TALLEST and columns > 3:
            substitute_block(a + i * n + i, n, b + i * columns, columns, lower, divides)
        else:
            substitute_rows(a + i * n + i, n, b + i * columns, height, columns, lower, divides)


cdef inline void substitute(const double* a, double* b, int n, int columns, bint lower) noexcept nogil:
    if n > UNBLOCKED:
        substitute_in_blocks(a, b, n, columns, lower, True)
    else:
        substitute_rows(a, n, b, n, columns, lower, True)


cdef inline double eliminate(
    double* a, double* b, int n, int columns, bint* is_singular, bint solves
) noexcept nogil:
    """Turn `a` into its LU factors, and return its determinant. The rows of `b` follow the pivoting in any case."""
    cdef double determinant = 1, factor
    cdef int k, i, j, pivot, first = 0, end = n if n <= UNBLOCKED else PANEL
    for k in range(n):
        if k == end:
            for i in range(first + 1, k):
                subtract_wide_rows(a + i * n + k, n - k, a + first * n + k, n, a + i * n + first, 1, i - first)
            subtract_product(a + k * n + k, n - k, n - k, a + first * n + k, Terms(n, a + k * n + first, n, 1, PANEL))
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
    if solves and n > UNBLOCKED:
        substitute_in_blocks(a, b, n, columns, True, False)
    return determinant


cdef inline void mirror(double* a, int n, int down, int across) noexcept nogil:
    """Copies one triangle onto the other: the lower, if `across` is 1."""
    cdef int first, i, j
    for first from 0 <= first < n by PANEL:
        for i in range(first + 1, n):
            for j in range(first, min(first + PANEL, i)):
                a[j * down + i * across] = a[i * down + j * across]


cdef void factorise(double* a, int n) noexcept nogil:
    """The lower triangle is all NaN unless the matrix is positive definite."""
    cdef bint is_definite = True
    cdef int i, j, done = 0
    cdef double pivot
    mirror(a, n, n, 1)  # the transposed factor grows in the upper triangle
    for i in range(n):
        if i == done + PANEL and n > UNBLOCKED:
            subtract_product(a + i * n + i, min(<int>PANEL, n - i), n - i, a + i, Terms(n, a + i, 1, n, i))
            done = i
        subtract_rows(a + i * n + i, n - i, a + done * n + i, n, a + done * n + i, n, i - done)
        is_definite &= not a[i * n + i] <= 0
        a[i * n + i] = pivot = sqrt(a[i * n + i])
        for j in range(i + 1, n):
            a[i * n + j] /= pivot
    mirror(a, n, 1, n)
    for i in range(n):
        for j in range(i + 1, n):
            a[i * n + j] = 0
        for j in range(0 if is_definite else i + 1):
            a[i * n + j] = NAN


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


cdef inline double log_of_pivots(const double* a, int n) noexcept nogil:
    cdef double total = 0
    cdef int k
    for k in range(n):
        total += log(fabs(a[k * n + k]))
    return total


include "small_matrices_exponential.pxi"


cdef bint compute(Function function, double* a, double* b, int n, int columns, bint is_rough) noexcept nogil:
    """Whether there is a result. A solution is left in `b`, and any other in `a`. A rough one is for float32."""
    cdef int sign
    cdef double product
    cdef bint is_singular = False, is_in_range
    if function == CHOLESKY:
        factorise(a, n)
    elif function == EXPONENTIAL:
        exponentiate(a, b, n, is_rough)
    elif function == LU:
        eliminate(a, b, n, 1, &is_singular, False)
        return not is_singular
    elif function == DETERMINANT:
        product = eliminate(a, b, 3, 0, &is_singular, True) if n == 3 else eliminate(a, b, n, 0, &is_singular, True)
        is_in_range = is_singular or 1e-290 < fabs(product) < 1e290  # or else it may have left it only on the way
        a[0] = product if is_in_range else copysign(exp(log_of_pivots(a, n)), product)
    elif function == LOG_DETERMINANT:  # even a product that overflows or underflows keeps its sign
        sign = -1 if signbit(eliminate(a, b, n, 0, &is_singular, True)) else 1
        b[0] = log_of_pivots(a, n)
        a[0] = 0 if is_singular else sign if b[0] == b[0] else NAN
    elif function == LOWER_SOLVE or function == UPPER_SOLVE:
        substitute(a, b, n, columns, function == LOWER_SOLVE)
    else:
        return solve(a, b, n, columns)
    return True


cdef inline Py_ssize_t aligned_size(Py_ssize_t count) noexcept nogil:
    return ceil_div(count, DOUBLE_LANES) * DOUBLE_LANES


cdef Status run_strips(
    bint lower, const Stack* stack, floating* out, char** operands, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Triangular systems. Each row of a strip is padded to whole vectors."""
    cdef Py_ssize_t n = stack.size, room = aligned_size(n * n), unit, matrix, first, width, stride, i, j
    cdef double* a = <double*>scratch((room + n * STRIP) * sizeof(double))
    if a == NULL:
        return NO_MEMORY
    cdef double* b = a + room
    for unit in range(start, stop):
        matrix, first = unit // stack.strips, unit % stack.strips * STRIP
        for i in range(n if unit == start or not first else 0):
            for j in range(0 if lower else i, i + 1 if lower else n):
                a[i * n + j] = (<floating*>operands[0])[(matrix * n + i) * n + j]
        width, first = min(<Py_ssize_t>STRIP, stack.columns - first), matrix * n * stack.columns + first
        stride = aligned_size(width) if width > 3 else width
        for i in range(n):
            if width > 3:
                store(b + (i + 1) * stride - DOUBLE_LANES, splat(0), DOUBLE_LANES)
            for j in range(width):
                b[i * stride + j] = (<floating*>operands[1])[first + i * stack.columns + j]
        substitute_in_blocks(a, b, n, stride, lower, True)
        for i in range(n):
            for j in range(width):
                out[first + i * stack.columns + j] = <floating>b[i * stride + j]
    return OK


cdef Status run_stack(
    Function function, const Stack* stack, floating* out, char** operands, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    if stack.strips:
        return run_strips(function == LOWER_SOLVE, stack, out, operands, start, stop)
    cdef Py_ssize_t n = stack.size, columns = stack.columns, room = aligned_size(n * n), unit, i
    cdef Py_ssize_t count = 1 if function < INVERSE else n * n if function >= CHOLESKY else n * columns
    cdef Py_ssize_t spare = n * (SPARE * n if function == EXPONENTIAL else columns + 1)
    cdef double* a = <double*>scratch((room + spare) * sizeof(double))
    if a == NULL:
        return NO_MEMORY
    cdef double* b = a + room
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
        cdef double cycles = sizes[0] * passes * (50.0 + sizes[1] * sizes[1] * (sizes[1] + sizes[2]))
        cdef bint is_large = stack.size > UNBLOCKED or stack.columns > STRIP
        stack.strips = ceil_div(stack.columns, STRIP) if is_large and self.function in (LOWER_SOLVE, UPPER_SOLVE) else 0
        return divide(&stack.work, sizes[0] * max(stack.strips, 1), cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.item_size == 4:
            return run_stack(self.function, <const Stack*>work, <float*>operands[2], operands, start, stop)
        return run_stack(self.function, <const Stack*>work, <double*>operands[2], operands, start, stop)

    def recover(self, sizes, *operands):
        raise np.linalg.LinAlgError("Singular matrix")
