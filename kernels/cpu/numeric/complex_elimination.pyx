"""LU factors and triangular systems of complex matrices. Pivots go by their modulus, as in Eigen and unlike LAPACK."""

import numpy as np

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int64_t

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, OK, Status
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide

cdef enum Function:
    LU, LOWER_SOLVE, UPPER_SOLVE

cdef struct Stack:
    Work work
    Py_ssize_t size, columns

FUNCTIONS = {"lu": LU, "lower_solve": LOWER_SOLVE, "upper_solve": UPPER_SOLVE}


cdef inline void subtract(floating* row, const floating* x, const floating* factor, Py_ssize_t count) noexcept nogil:
    cdef floating real = factor[0], imaginary = factor[1], negated = -imaginary, a, b
    cdef Py_ssize_t j
    for j in range(count):
        a, b = x[2 * j], x[2 * j + 1]
        row[2 * j] -= real * a + negated * b
        row[2 * j + 1] -= real * b + imaginary * a


cdef inline void divide_by(floating* x, Py_ssize_t count, Py_ssize_t step, const floating* divisor) noexcept nogil:
    """The divisor is scaled first, so that its square stays in range."""
    cdef double size = fabs(divisor[0]) + fabs(divisor[1]), real = divisor[0] / size, imaginary = divisor[1] / size
    cdef double scale = 1 / (size * (real * real + imaginary * imaginary)), a, b
    for _ in range(count):
        a, b = x[0], x[1]
        x[0], x[1] = <floating>((a * real + b * imaginary) * scale), <floating>((b * real - a * imaginary) * scale)
        x += 2 * step


cdef inline Py_ssize_t find_pivot(const floating* column, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    """The first of the largest, or -1 if all are zero."""
    cdef double size = 0, best = -1, a, b
    cdef Py_ssize_t pivot = 0, i
    for i in range(count):
        size += fabs(column[2 * i * step]) + fabs(column[2 * i * step + 1])
    cdef double scale = 1e200 if size < 1e-100 else 1e-200 if size > 1e100 else 1
    for i in range(count):
        a, b = column[2 * i * step] * scale, column[2 * i * step + 1] * scale
        if a * a + b * b > best:
            best, pivot = a * a + b * b, i
    return pivot if size != 0 else -1


cdef bint factorise(floating* a, int64_t* order, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t pivot, i, k
    cdef floating* corner
    for i in range(n):
        order[i] = i
    for k in range(n):
        corner = a + 2 * k * (n + 1)
        pivot = k + find_pivot(corner, n - k, n)
        if pivot < k:
            return False
        order[k], order[pivot] = order[pivot], order[k]
        for i in range(2 * n if pivot != k else 0):
            a[2 * k * n + i], a[2 * pivot * n + i] = a[2 * pivot * n + i], a[2 * k * n + i]
        divide_by(corner + 2 * n, n - k - 1, n, corner)
        for i in range(1, n - k):
            subtract(corner + 2 * (i * n + 1), corner + 2, corner + 2 * i * n, n - k - 1)
    return True


cdef void substitute(const floating* a, floating* b, Py_ssize_t n, Py_ssize_t columns, bint lower) noexcept nogil:
    cdef Py_ssize_t step, i, k
    for step in range(n):
        i = step if lower else n - 1 - step
        for k in range(0 if lower else i + 1, i if lower else n):
            subtract(b + 2 * i * columns, b + 2 * k * columns, a + 2 * (i * n + k), columns)
        divide_by(b + 2 * i * columns, columns, 1, a + 2 * i * (n + 1))


cdef Status run_stack(
    Function function, const Stack* stack, floating* a, char* second, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t n = stack.size, columns = stack.columns, unit
    cdef bint lower = function == LOWER_SOLVE
    for unit in range(start, stop):
        if function != LU:
            substitute(a + 2 * unit * n * n, <floating*>second + 2 * unit * n * columns, n, columns, lower)
        elif not factorise(a + 2 * unit * n * n, <int64_t*>second + unit * n, n):
            return BAD_VALUE
    return OK


cdef class ComplexElimination(RangeKernel):
    cdef Function function
    cdef bint is_double

    def __init__(self, str function, Py_ssize_t item_size, count, size, columns):
        self.function, self.is_double = FUNCTIONS[function], item_size == 16
        self.sizes, self.setup_bytes = (count, size, columns), sizeof(Stack)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Stack* stack = <Stack*>memory
        stack.size, stack.columns = sizes[1], sizes[2]
        return divide(&stack.work, sizes[0], sizes[0] * (sizes[2] + 20.0) * sizes[1] * sizes[1])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.is_double:
            return run_stack(self.function, <const Stack*>work, <double*>operands[0], operands[1], start, stop)
        return run_stack(self.function, <const Stack*>work, <float*>operands[0], operands[1], start, stop)

    def recover(self, sizes, *operands):
        raise np.linalg.LinAlgError("Singular matrix")
