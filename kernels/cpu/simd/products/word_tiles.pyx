"""The register tile for each kind of word but float32, and the packing of its right side."""

import numpy as np

cimport numpy as cnp
from libc.string cimport memset

from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, TILE_ROWS, TILE_VECTORS
from tfthaw.kernels.cpu.simd.ranges cimport ceil_div
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.vectors cimport doubles
from tfthaw.kernels.cpu.simd.vectors.doubles cimport vdouble
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, bits, from_bits, load, load_up_to, prefetch, splat_int, store_up_to, vfloat, vint,
)
from tfthaw.kernels.cpu.simd.vectors.words cimport (
    add_bfloat16_pairs, add_doubles, add_pairs, add_quads, as_doubles, as_floats, has_bfloat16, has_vnni, read_word,
)

cnp.import_array()

cdef enum:
    CACHE_LINE = 64

WORDS = {"float64": DOUBLE, "int32": INTEGER, "int16": PAIR} | ({"bfloat16": BFLOAT16_PAIR} if has_bfloat16() else {})


cdef void pack(Word word, float* panel, Py_ssize_t stride, const char* source, Axis depth, Axis columns) noexcept nogil:
    cdef Py_ssize_t size = item_size(word), row = stride * 4 // size, k, j
    cdef const short* upper
    if columns.size * word_size(word) < stride * 4 or (word >= PAIR and depth.size % 2):
        memset(panel, 0, words_in(word, depth.size) * stride * 4)
    depth.target, columns.target = row, 1
    if word == DOUBLE and depth.source == 1:  # a cache line of each column at a time
        for k from 0 <= k < depth.size by 8:
            copy_matrix(<char*>panel + k * row * 8, source + k * 8, columns, Axis(min(8, depth.size - k), 1, row), 8)
        return
    if word < PAIR:
        copy_matrix(<char*>panel, source, depth, columns, size)
        return
    for k in range(depth.size // 2):
        upper = <const short*>source + 2 * k * depth.source
        for j in range(columns.size):
            (<short*>panel)[k * row + 2 * j] = upper[j * columns.source]
            (<short*>panel)[k * row + 2 * j + 1] = upper[j * columns.source + depth.source]
    for j in range(columns.size if depth.size % 2 else 0):
        (<short*>panel)[depth.size // 2 * row + 2 * j] = (<const short*>source)[
            (depth.size - 1) * depth.source + j * columns.source
        ]


cdef class PackedWords:
    def __init__(self, matrix):
        cdef cnp.ndarray source = np.require(matrix, requirements="A")
        self.word, (self.depth, self.columns) = WORDS[matrix.dtype.name], matrix.shape
        cdef Py_ssize_t size = item_size(self.word), span = word_size(self.word) // 4, lanes = self.columns * span, lane
        cdef Py_ssize_t stride = panel_stride(lanes), words = words_in(self.word, self.depth)
        cdef Py_ssize_t down = cnp.PyArray_STRIDE(source, 0) // size, across = cnp.PyArray_STRIDE(source, 1) // size
        self.memory = np.empty(ceil_div(lanes, PANEL) * words * stride * 4 + CACHE_LINE, np.uint8)
        self.data = <float*>((<size_t>cnp.PyArray_DATA(self.memory) | (CACHE_LINE - 1)) + 1)
        for lane from 0 <= lane < lanes by PANEL:
            pack(
                self.word, self.data + lane * words, stride, cnp.PyArray_BYTES(source) + lane // span * across * size,
                Axis(self.depth, down, 0), Axis(min(PANEL, lanes - lane) // span, across, 0),
            )


cdef inline vint add_word(Word word, const char* left, vint right, vint total) noexcept nogil:
    cdef vint words = splat_int(read_word(left))
    if word == INTEGER:
        return total + words * right
    if word == QUAD:
        return add_quads(words, right, total)
    if word == BFLOAT16_PAIR:
        return add_bfloat16_pairs(words, right, total)
    return add_pairs(words, right, total, word == VNNI_PAIR)


cdef inline void multiply_tile(Word word, const Tiles* tiles, Py_ssize_t first, int height, int vectors) noexcept nogil:
    """Rows past the end repeat the last one, and are not stored."""
    cdef vdouble[TILE_ROWS * TILE_VECTORS] reals
    cdef vint[TILE_ROWS * TILE_VECTORS] integers
    cdef vfloat[TILE_VECTORS] right
    cdef const char* rows[TILE_ROWS]
    cdef const float* panel = tiles.panel
    cdef const char* ahead = tiles.ahead + first // TILE_ROWS * tiles.segments * tiles.length * tiles.ahead_step
    cdef Py_ssize_t last = tiles.lanes - (vectors - 1) * LANES, size = word_size(word), segment, at, end, count
    cdef int r, v, i
    cdef float* out
    cdef vfloat total
    cdef vdouble left
    for r in range(height):
        rows[r] = tiles.left[min(first + r, tiles.rows - 1)]
        for v in range(vectors):
            reals[r * vectors + v], integers[r * vectors + v] = doubles.splat(0), splat_int(0)
    for segment in range(tiles.segments):
        at = tiles.offsets[segment]
        end = at + tiles.length * size
        while at < end:
            if vectors == TILE_VECTORS:
                prefetch(ahead)
            for v in range(vectors):
                right[v] = load(panel + v * LANES)
            for r in range(height):
                for v in range(vectors):
                    i = r * vectors + v
                    if word == DOUBLE:
                        left = doubles.splat((<const double*>(rows[r] + at))[0])
                        reals[i] = add_doubles(left, as_doubles(right[v]), reals[i])
                    else:
                        integers[i] = add_word(word, rows[r] + at, bits(right[v]), integers[i])
            at, panel, ahead = at + size, panel + tiles.panel_stride, ahead + tiles.ahead_step
    cdef vfloat[TILE_ROWS * TILE_VECTORS] sums
    for r in range(height):
        for v in range(vectors):
            i = r * vectors + v
            sums[i] = as_floats(reals[i]) if word == DOUBLE else from_bits(integers[i])
    for r in range(min(height, tiles.rows - first)):
        for v in range(vectors):
            out, count = tiles.out + (first + r) * tiles.out_stride + v * LANES, LANES if v < vectors - 1 else last
            total = sums[r * vectors + v]
            if tiles.adds and word == DOUBLE:
                total = as_floats(as_doubles(total) + as_doubles(load_up_to(out, count)))
            elif tiles.adds and word == BFLOAT16_PAIR:
                total = total + load_up_to(out, count)
            elif tiles.adds:
                total = from_bits(bits(total) + bits(load_up_to(out, count)))
            store_up_to(out, total, count)


cdef inline void multiply_rows(Word word, const Tiles* tiles, int vectors) noexcept nogil:
    cdef Py_ssize_t row = 0
    while row < tiles.rows:
        if tiles.rows - row > 2:
            multiply_tile(word, tiles, row, TILE_ROWS, vectors)
            row += TILE_ROWS
        else:
            multiply_tile(word, tiles, row, 1, vectors)
            row += 1


cdef inline void multiply_words(Word word, Tiles tiles) noexcept nogil:
    """Three vectors go as two and one, which spares the build a tile."""
    cdef Py_ssize_t lanes = tiles.lanes
    if TILE_VECTORS == 4 and lanes > 3 * LANES:
        multiply_rows(word, &tiles, 4)
        return
    if lanes > LANES:
        tiles.lanes = min(lanes, 2 * LANES)
        multiply_rows(word, &tiles, 2)
        tiles.panel, tiles.out, tiles.lanes = tiles.panel + 2 * LANES, tiles.out + 2 * LANES, lanes - 2 * LANES
    if tiles.lanes > 0:
        multiply_rows(word, &tiles, 1)


cdef void multiply_panel(Word word, const Tiles* tiles) noexcept nogil:
    if word == DOUBLE:
        multiply_words(DOUBLE, tiles[0])
    elif word == INTEGER:
        multiply_words(INTEGER, tiles[0])
    elif has_vnni() and word == QUAD:
        multiply_words(QUAD, tiles[0])
    elif has_bfloat16() and word == BFLOAT16_PAIR:
        multiply_words(BFLOAT16_PAIR, tiles[0])
    elif has_vnni():
        multiply_words(VNNI_PAIR, tiles[0])
    else:
        multiply_words(PAIR, tiles[0])
