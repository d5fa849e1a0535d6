# cython: wraparound=True
"""Matrix products: by packed weights, and between two stacks of strided matrices."""

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.simd.products.epilogue import PLAIN
from tfthaw.kernels.cpu.runtime.views import View

from libc.math cimport INFINITY

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.products.epilogue cimport Epilogue, Finish
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, PackedWeights, pack_panel, panel_width
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, even_step
from tfthaw.kernels.cpu.simd.products.stacks cimport Stack, count_matrices, element_at, read_stack
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.products.tiles cimport (
    BLOCK_DEPTH, BLOCK_ROWS, Grid, Left, Piece, Result, make_grid, multiply, next_piece, plain_rows, result_at, shifted,
)
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, fma, load_up_to, splat, store_up_to, vfloat

cdef enum:
    TINY = 16  # the most depth of a product that is done without tiles
    TINY_TERMS = 256  # and the most elements of its left side

cdef struct Rows:
    Work work
    Grid grid


cdef class MatMul(RangeKernel):
    cdef PackedWeights weights
    cdef Epilogue epilogue
    cdef Finish finish

    def __init__(self, rows, PackedWeights weights not None, Epilogue epilogue not None = PLAIN):
        if weights.groups != 1:
            raise ShapeError("a matrix product takes weights of one group")
        self.weights, self.epilogue, self.finish = weights, epilogue, epilogue.for_channels(weights.columns)
        self.overwrites = (1,) if self.finish.has_residual else ()
        self.sizes, self.setup_bytes = (rows,), sizeof(Rows)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Rows* setup = <Rows*>memory
        setup.grid = make_grid(1, sizes[0], self.weights.depth, self.weights.columns, True)
        return divide(&setup.work, setup.grid.units, setup.grid.cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const float* table[BLOCK_ROWS]
        cdef Py_ssize_t depth = self.weights.depth, columns = self.weights.columns
        cdef Piece piece
        cdef Left left
        cdef Result result
        while start < stop:
            start = next_piece(&(<const Rows*>work).grid, start, stop, &piece)
            left = plain_rows(table, <float*>operands[0] + piece.row * depth, piece.rows, depth, depth)
            result = result_at(&self.finish, operands, 1, piece.row * columns, columns)
            multiply(&left, self.weights.data, columns, piece.first_column, piece.end_column, &result)
        return OK


# The axes of the stacks follow it.
cdef struct Stacks:
    Work work
    Grid grid
    Stack left, right, out
    Py_ssize_t rows, depth, columns, depth_step
    bint is_tiny


cdef void multiply_tiny(const Stacks* s, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Products with a vector for each row, for which packing and tiling would be most of the work."""
    cdef vfloat[TINY] right
    cdef vfloat total
    cdef const float* a
    cdef const float* b
    cdef float* out
    cdef Py_ssize_t rows = s.rows, depth = s.depth, columns = s.columns, matrix, i, k
    cdef Py_ssize_t step = s.left.column_stride
    for matrix in range(start, stop):
        a = <float*>operands[0] + element_at(&s.left, matrix, 0)
        b = <float*>operands[1] + element_at(&s.right, matrix, 0)
        out = <float*>operands[2] + element_at(&s.out, matrix, 0)
        for k in range(depth):
            right[k] = load_up_to(b + k * s.right.row_stride, columns)
        for i in range(rows):
            total = splat(0)
            for k in range(depth):
                total = fma(splat(a[i * s.left.row_stride + k * step]), right[k], total)
            store_up_to(out + i * s.out.row_stride, total, columns)


cdef class BatchMatMul(RangeKernel):
    cdef Epilogue epilogue
    cdef Finish finish
    cdef Py_ssize_t rank  # of the batch
    cdef bint is_plain  # nothing follows the product

    def __init__(self, left, right, Epilogue epilogue not None = PLAIN, out=None):
        (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
        batch = left.shape[:-2]
        batch = batch if batch == right.shape[:-2] else np.broadcast_shapes(batch, right.shape[:-2])
        shape = (*batch, rows, columns)
        out = out or View.whole(shape)
        if depth != other_depth or out.shape != shape:
            raise ShapeError(f"{left.shape} times {right.shape} does not give {out.shape}")
        if columns != 1 and out.strides[-1] != 1:
            raise ShapeError("the rows of a product must be contiguous")
        self.epilogue, self.finish, self.rank = epilogue, epilogue.for_channels(columns), len(batch)
        self.is_plain = (
            self.finish.bias == NULL and not self.finish.has_residual and not self.finish.has_activation
            and self.finish.low == -INFINITY and self.finish.high == INFINITY
        )
        self.overwrites = (2,) if self.finish.has_residual else ()
        views = [view.broadcast(batch + view.shape[-2:]) for view in (left, right, out)]
        self.sizes = (rows, depth, columns, *batch, *[size for view in views for size in (view.offset, *view.strides)])
        self.setup_bytes = sizeof(Stacks) + 3 * self.rank * sizeof(Axis)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Stacks* setup = <Stacks*>memory
        cdef Axis* axes = <Axis*>(setup + 1)
        cdef Py_ssize_t matrices = count_matrices(sizes + 3, self.rank)
        setup.left = read_stack(axes, sizes + 3, self.rank, 0)
        setup.right = read_stack(axes, sizes + 3, self.rank, 1)
        setup.out = read_stack(axes, sizes + 3, self.rank, 2)
        setup.depth, setup.depth_step = sizes[1], even_step(sizes[1], BLOCK_DEPTH)
        setup.rows, setup.columns = sizes[0], sizes[2]
        setup.is_tiny = (
            self.is_plain and setup.depth <= TINY and setup.rows * setup.depth <= TINY_TERMS
            and (setup.columns == 1 or setup.columns <= LANES and setup.right.column_stride == 1)
        )
        if setup.is_tiny:
            return divide(&setup.work, matrices, matrices * (30.0 + setup.rows * setup.depth))
        setup.grid = make_grid(matrices, sizes[0], sizes[1], sizes[2], False)
        return divide(&setup.work, setup.grid.units, setup.grid.cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Stacks* setup = <const Stacks*>work
        if setup.is_tiny:
            multiply_tiny(setup, operands, start, stop)
            return OK
        cdef float* memory = <float*>scratch((PANEL + BLOCK_ROWS) * setup.depth_step * sizeof(float))
        cdef Piece piece
        if memory == NULL:
            return NO_MEMORY
        while start < stop:
            start = next_piece(&setup.grid, start, stop, &piece)
            self.run_piece(setup, operands, &piece, memory, memory + PANEL * setup.depth_step)
        return OK

    cdef void run_piece(
        self, const Stacks* setup, char** operands, const Piece* piece, float* panel, float* rows
    ) noexcept nogil:
        cdef const float* a = <float*>operands[0] + element_at(&setup.left, piece.matrix, piece.row)
        cdef const float* b = <float*>operands[1] + element_at(&setup.right, piece.matrix, 0)
        cdef Result whole = result_at(
            &self.finish, operands, 2, element_at(&setup.out, piece.matrix, piece.row), setup.out.row_stride
        )
        cdef const float* table[BLOCK_ROWS]
        cdef Py_ssize_t done, length, column, columns
        cdef Left left
        cdef Result part
        for done from 0 <= done < max(setup.depth, 1) by setup.depth_step:
            length = min(setup.depth_step, setup.depth - done)
            if setup.left.column_stride == 1:
                left = plain_rows(table, a + done, piece.rows, setup.left.row_stride, length)
            else:
                copy_matrix(
                    <char*>rows, <const char*>(a + done * setup.left.column_stride),
                    Axis(piece.rows, setup.left.row_stride, length), Axis(length, setup.left.column_stride, 1),
                    sizeof(float),
                )
                left = plain_rows(table, rows, piece.rows, length, length)
            for column from piece.first_column <= column < piece.end_column by PANEL:
                columns = min(PANEL, piece.end_column - column)
                pack_panel(
                    panel, panel_width(columns, 0),
                    b + done * setup.right.row_stride + column * setup.right.column_stride,
                    length, setup.right.row_stride, columns, setup.right.column_stride,
                )
                part = partial_result(whole, column, done == 0, done + length == setup.depth)
                multiply(&left, panel, columns, 0, columns, &part)


cdef inline Result partial_result(Result result, Py_ssize_t column, bint first, bint last) noexcept nogil:
    """The result from `column` on, for one block of the depth: the first starts the sum and the last finishes it."""
    result.out += column
    if first:
        result.finish.bias, result.residual = shifted(result.finish.bias, column), shifted(result.residual, column)
    else:
        result.finish.bias, result.residual = NULL, result.out
    if not last:
        result.finish.low, result.finish.high, result.finish.has_activation = -INFINITY, INFINITY, False
    return result
