"""Products of complex matrices that are too small to repay a call of the BLAS."""

from cython cimport floating

from tfthaw.kernels.cpu.runtime.kernel cimport OK, Status
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide

cdef struct Products:
    Work work
    Py_ssize_t rows, depth, columns


cdef inline void multiply_columns(
    int width, floating* out, const floating* a, const floating* b, const Products* p
) noexcept nogil:
    cdef floating[4] by_real, by_imaginary
    cdef Py_ssize_t j, k
    for j in range(2 * width):
        by_real[j] = by_imaginary[j] = 0
    for k in range(p.depth):
        for j in range(2 * width):
            by_real[j] += a[2 * k] * b[2 * k * p.columns + j]
            by_imaginary[j] += a[2 * k + 1] * b[2 * k * p.columns + j]
    for j in range(width):
        out[2 * j], out[2 * j + 1] = by_real[2 * j] - by_imaginary[2 * j + 1], by_real[2 * j + 1] + by_imaginary[2 * j]


cdef void multiply(const Products* p, floating* out, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t unit, row, j
    cdef floating* a
    cdef floating* b
    for unit in range(start, stop):
        b = <floating*>operands[1] + 2 * unit * p.depth * p.columns
        for row in range(unit * p.rows, (unit + 1) * p.rows):
            a, j = <floating*>operands[0] + 2 * row * p.depth, 0
            while j + 2 <= p.columns:
                multiply_columns(2, out + 2 * (row * p.columns + j), a, b + 2 * j, p)
                j += 2
            if j < p.columns:
                multiply_columns(1, out + 2 * (row * p.columns + j), a, b + 2 * j, p)


cdef class ComplexProducts(RangeKernel):
    cdef bint is_double

    def __init__(self, Py_ssize_t item_size, count, rows, depth, columns):
        self.is_double, self.sizes, self.setup_bytes = item_size == 16, (count, rows, depth, columns), sizeof(Products)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Products* p = <Products*>memory
        p.rows, p.depth, p.columns = sizes[1], sizes[2], sizes[3]
        return divide(&p.work, sizes[0], (p.depth + 3.0) * p.rows * p.columns * sizes[0])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        if self.is_double:
            multiply(<const Products*>work, <double*>operands[2], operands, start, stop)
        else:
            multiply(<const Products*>work, <float*>operands[2], operands, start, stop)
        return OK
