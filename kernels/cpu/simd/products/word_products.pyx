# cython: wraparound=True
"""Matrix products and convolutions of float64, of int32, of int16 with sums in int32, and of bfloat16 in float32.

All are products of words, of four or eight bytes, on a tile of the same shape as that of float32.
"""

from tfthaw.kernels.cpu.simd.products.word_tiles import WORDS

from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images cimport geometry
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Taps, line_of, output_lines, read_window, sized, stack_under, tap_count, taps_inside,
)
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, round_up
from tfthaw.kernels.cpu.simd.products.stacks cimport Stack, count_matrices, element_at, read_stack
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.products.tiles cimport BLOCK_ROWS, Grid, Piece, make_grid, next_piece
from tfthaw.kernels.cpu.simd.products.word_tiles cimport (
    PAIR, PackedWords, Tiles, Word, item_size, multiply_panel, pack, panel_stride, word_size, words_in,
)

cdef enum:
    BLOCK_DEPTH = 256  # elements; even, so that no pair is split

# The axes of the stacks follow it. The grid's columns are lanes of four bytes.
cdef struct Setup:
    Work work
    Grid grid
    Py_ssize_t depth
    Stack left, right
    Geometry geometry


cdef inline Py_ssize_t whole_words(Word word, Py_ssize_t elements) noexcept nogil:
    return round_up(elements, 2) if word >= PAIR else elements


cdef class WordProduct(RangeKernel):
    cdef Word word
    cdef PackedWords weights  # or None, for a right side that is packed as it is needed

    cdef double divide_product(
        self, Setup* setup, Py_ssize_t matrices, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns
    ) noexcept nogil:
        setup.depth = depth
        setup.grid = make_grid(matrices, rows, words_in(self.word, depth), columns * word_size(self.word) // 4, False)
        return divide(&setup.work, setup.grid.units, setup.grid.cycles)

    cdef void multiply_block(
        self, const Setup* setup, const Piece* piece, const char* left, Py_ssize_t left_stride, Py_ssize_t done,
        const char* right, float* panel, float* out, Py_ssize_t out_stride,
    ) noexcept nogil:
        """For a block of the depth, at which `left` starts. `right` and `panel` serve only without weights."""
        cdef Py_ssize_t length = min(BLOCK_DEPTH, setup.depth - done), lanes = setup.grid.columns, lane
        cdef Py_ssize_t span = word_size(self.word) // 4, down = setup.right.row_stride
        cdef Py_ssize_t across = setup.right.column_stride, offset = 0, row
        cdef const char* rows[BLOCK_ROWS]
        cdef Tiles tiles = Tiles(
            &rows[0], &offset, panel, NULL, piece.rows, 1, words_in(self.word, length), 0, panel_stride(lanes),
            out_stride, done > 0, left, 0,
        )
        for row in range(piece.rows):
            rows[row] = left + row * left_stride
        for lane from piece.first_column <= lane < piece.end_column by PANEL:
            tiles.lanes = min(PANEL, piece.end_column - lane)
            tiles.out = out + lane
            if self.weights is None:
                pack(
                    self.word, panel, tiles.panel_stride,
                    right + (done * down + lane // span * across) * item_size(self.word),
                    Axis(length, down, 0), Axis(tiles.lanes // span, across, 0),
                )
            else:
                tiles.panel = self.weights.data + lane * words_in(self.word, setup.depth)
                tiles.panel += words_in(self.word, done) * tiles.panel_stride
            multiply_panel(self.word, &tiles)


cdef class WordMatMul(WordProduct):
    cdef Py_ssize_t rank  # of the batch

    def __init__(self, dtype, left, right):
        self.word, self.rank = WORDS[dtype.name], len(left.shape) - 2
        self.weights = right if isinstance(right, PackedWords) else None
        columns, other = (right.shape[-1], right) if self.weights is None else (right.columns, left)
        places = [size for view in (left, other) for size in (view.offset, *view.strides)]
        self.sizes = (*left.shape[-2:], columns, *left.shape[:-2], *places)
        self.setup_bytes = sizeof(Setup) + 2 * self.rank * sizeof(Axis)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Axis* axes = <Axis*>(setup + 1)
        cdef Py_ssize_t matrices = count_matrices(sizes + 3, self.rank)
        setup.left = read_stack(axes, sizes + 3, self.rank, 0)
        setup.right = read_stack(axes, sizes + 3, self.rank, 1)
        return self.divide_product(setup, matrices, sizes[0], sizes[1], sizes[2])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef float* panel = <float*>scratch((PANEL * 4 + BLOCK_ROWS * 8) * BLOCK_DEPTH)
        cdef Py_ssize_t size = item_size(self.word), across = setup.left.column_stride, done, length, padded, stride
        cdef Py_ssize_t lanes = setup.grid.columns
        cdef float* out
        cdef const char* right = NULL
        cdef const char* left
        cdef Piece piece
        if panel == NULL:
            return NO_MEMORY
        cdef char* rows = <char*>(panel + PANEL * BLOCK_DEPTH)
        while start < stop:
            start = next_piece(&setup.grid, start, stop, &piece)
            out = <float*>operands[1 + (self.weights is None)] + (piece.matrix * setup.grid.rows + piece.row) * lanes
            if self.weights is None:
                right = operands[1] + element_at(&setup.right, piece.matrix, 0) * size
            for done from 0 <= done < max(setup.depth, 1) by BLOCK_DEPTH:
                length, stride = min(BLOCK_DEPTH, setup.depth - done), setup.left.row_stride
                left = operands[0] + (element_at(&setup.left, piece.matrix, piece.row) + done * across) * size
                padded = whole_words(self.word, length)
                if across != 1 or padded != length:
                    if padded != length:
                        memset(rows, 0, piece.rows * padded * size)
                    copy_matrix(rows, left, Axis(piece.rows, stride, padded), Axis(length, across, 1), size)
                    left, stride = rows, padded
                self.multiply_block(setup, &piece, left, stride * size, done, right, panel, out, lanes)
        return OK


cdef void copy_patch(
    char* patch, const char* images, const Geometry* g, Py_ssize_t place, Py_ssize_t pixel, Py_ssize_t part
) noexcept nogil:
    """So many bytes of each pixel under the window at one place of the output."""
    cdef Py_ssize_t line = place // g.x.outputs, z, y, x
    cdef geometry.Stack lines = stack_under(g, line)
    cdef Taps deep = lines.deep, down = lines.down, across = taps_inside(&g.x, place - line * g.x.outputs)
    cdef Py_ssize_t run = max(across.end - across.first, 1) if g.x.dilation == 1 and part == pixel else 1
    cdef const char* source
    cdef char* row
    if (deep.end - deep.first) * (down.end - down.first) * (across.end - across.first) < tap_count(g):
        memset(patch, 0, tap_count(g) * part)
    for z in range(deep.first, deep.end):
        for y in range(down.first, down.end):
            source = images + (line_of(g, &lines, z, y) * g.x.inputs + across.origin) * pixel
            row = patch + (z * g.y.taps + y) * g.x.taps * part
            for x from across.first <= x < across.end by run:
                memcpy(row + x * part, source + x * g.x.dilation * pixel, run * part)


cdef class WordConv(WordProduct):
    cdef Geometry geometry
    cdef Py_ssize_t groups, columns

    def __init__(self, dtype, shape, window, weights, Py_ssize_t groups=1):
        read_window(&self.geometry, window)
        self.word, self.groups = WORDS[dtype.name], groups
        self.weights = weights if isinstance(weights, PackedWords) else None
        self.columns = weights // groups if self.weights is None else self.weights.columns
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t rows = output_lines(&g) * g.x.outputs, depth = tap_count(&g) * g.channels // self.groups
        setup.geometry, setup.right.row_stride, setup.right.column_stride = g, self.groups * self.columns, 1
        return self.divide_product(setup, self.groups, rows, depth, self.columns)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef Py_ssize_t size = item_size(self.word), stride = whole_words(self.word, setup.depth) * size, row, done
        cdef Py_ssize_t pixel = setup.geometry.channels * size, part = pixel // self.groups
        cdef Py_ssize_t lanes = self.groups * setup.grid.columns
        cdef float* panel = <float*>scratch(PANEL * BLOCK_DEPTH * 4 + min(BLOCK_ROWS, setup.grid.rows) * stride)
        cdef const char* images
        cdef const char* right
        cdef float* out
        cdef Piece piece
        if panel == NULL:
            return NO_MEMORY
        cdef char* patches = <char*>(panel + PANEL * BLOCK_DEPTH)
        while start < stop:
            start = next_piece(&setup.grid, start, stop, &piece)
            images, right = operands[0] + piece.matrix * part, operands[1] + piece.matrix * self.columns * size
            out = <float*>operands[1 + (self.weights is None)] + piece.row * lanes + piece.matrix * setup.grid.columns
            for row in range(piece.rows):
                (<short*>(patches + (row + 1) * stride))[-1] = 0  # it may be the spare half of a pair
                copy_patch(patches + row * stride, images, &setup.geometry, piece.row + row, pixel, part)
            for done from 0 <= done < setup.depth by BLOCK_DEPTH:
                self.multiply_block(setup, &piece, patches + done * size, stride, done, right, panel, out, lanes)
        return OK
