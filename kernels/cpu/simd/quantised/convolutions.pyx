# cython: wraparound=True
"""Convolutions of images of bytes by constant filters, with sums in int32. A matrix product is one of a single tap."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images.geometry cimport Geometry, output_lines, read_window, sized, tap_count
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, TILE_ROWS
from tfthaw.kernels.cpu.simd.products.tiles cimport BLOCK_ROWS, Grid, Piece, make_grid, next_piece
from tfthaw.kernels.cpu.simd.products.word_tiles cimport (
    PAIR, QUAD, PackedWords, Tiles, Word, multiply_panel, panel_stride,
)
from tfthaw.kernels.cpu.simd.quantised.bands cimport Band, Encoding, band_bytes, find_windows, plan_band
from tfthaw.kernels.cpu.simd.quantised.dequantisation cimport Dequantisation
from tfthaw.kernels.cpu.simd.quantised.requantisation cimport Requantisation, Sums, requantise
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide, even_step, round_up
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, bits, from_bits, load, splat_int, store, vint
from tfthaw.kernels.cpu.simd.vectors.words cimport add_pairs, has_vnni, load_bytes

cnp.import_array()

cdef enum:
    SUM_VECTORS = 48  # that are requantised together
    REQUANTISING_CYCLES = 5  # for a vector
    STRIP = 7  # neighbouring outputs of a depthwise filter, which share their pixels
    CACHE_LINE = 64

cdef struct Setup:
    Work work
    Geometry geometry
    Grid grid


cdef class ByteFilter:
    cdef PackedWords words
    cdef cnp.ndarray taps  # instead, if it is depthwise
    cdef Word word
    cdef Py_ssize_t segments, length, channels
    cdef readonly cnp.ndarray totals
    cdef readonly Py_ssize_t bound

    def __init__(self, weights, bint is_depthwise, bint is_dilated):
        rows, taps, _, self.channels = weights.shape
        matrix = np.moveaxis(weights, -1, 0).astype(np.int16, "C").reshape(self.channels, -1)
        lowest, highest = int(matrix.min()), int(matrix.max())
        self.totals, self.bound = matrix.sum(1, np.int64), 255 * max(highest, -lowest) * matrix.shape[1]
        if is_depthwise:  # each weight is the low half of a pair, and those of a vector of channels lie together
            padded = np.pad(matrix.view(np.uint16), ((0, round_up(self.channels, LANES) - self.channels), (0, 0)))
            self.taps = padded.reshape(-1, LANES, rows * taps).swapaxes(1, 2).astype(np.int32, "C")
            return
        self.word = QUAD if has_vnni() and -128 <= lowest <= highest < 128 else PAIR
        dtype, parts = (np.int8, 4) if self.word == QUAD else (np.int16, 2)
        self.segments = rows * taps if is_dilated else rows
        runs = matrix.reshape(self.channels, self.segments, -1)
        self.length = ceil_div(runs.shape[-1], parts)
        padded = np.zeros((self.channels, self.segments, self.length * parts), dtype)
        padded[..., : runs.shape[-1]] = runs
        self.words = PackedWords(padded.view(np.int32).reshape(self.channels, -1).T)


cdef class ByteKernel(RangeKernel):
    cdef Geometry geometry
    cdef Encoding encoding
    cdef ByteFilter filter
    cdef Requantisation requantisation
    cdef Dequantisation dequantisation  # instead

    def __init__(self, shape, window, ByteFilter filter not None, bint is_signed, int zero, after not None):
        read_window(&self.geometry, window)
        self.encoding.flip, self.encoding.zero = 128 * is_signed, zero
        self.encoding.item_size = 2 if filter.word == PAIR else 1
        self.filter, self.sizes, self.setup_bytes = filter, tuple(shape), sizeof(Setup)
        if isinstance(after, Requantisation):
            self.requantisation = after
        else:
            self.dequantisation = after
            self.overwrites = (3,) if self.dequantisation.finish.has_residual else ()

    @cython.final
    cdef inline Band band_for(self, const Geometry* g, char** operands, Py_ssize_t lines) noexcept nogil:
        cdef Band band = plan_band(g, self.encoding, lines)
        if self.dequantisation is not None:
            band.zero_points = <const uint8_t*>operands[1]
        return band

    @cython.final
    cdef inline void write(self, const Geometry* g, char** operands, Sums sums) noexcept nogil:
        if self.dequantisation is not None:
            self.dequantisation.write(operands, sums, g.y.outputs * g.x.outputs)
        else:
            requantise(&self.requantisation.scaling, operands[1], sums)


@cython.final
cdef class ByteConv(ByteKernel):
    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t depth = self.filter.words.depth + 2 * REQUANTISING_CYCLES
        setup.geometry = g
        setup.grid = make_grid(1, output_lines(&g) * g.x.outputs, depth, self.filter.channels, True)
        divide(&setup.work, setup.grid.units, setup.grid.cycles)
        if setup.grid.by_panels:
            setup.work.tasks_per_thread = 1  # each task copies all pixels
        return setup.grid.cycles

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef const Geometry* g = &setup.geometry
        cdef Py_ssize_t segments = self.filter.segments, across = segments // g.y.taps, segment
        cdef Py_ssize_t end = setup.grid.rows if setup.grid.by_panels else min(stop * TILE_ROWS, setup.grid.rows)
        cdef Band band = self.band_for(g, operands, ceil_div(BLOCK_ROWS - 1, g.x.outputs) + 1)
        cdef int32_t* sums = <int32_t*>scratch(
            SUM_VECTORS * LANES * 4 + band_bytes(&band) + (segments + 1) * sizeof(Py_ssize_t)
        )
        if sums == NULL:
            return NO_MEMORY
        band.data = <char*>(sums + SUM_VECTORS * LANES)
        cdef Py_ssize_t* offsets = <Py_ssize_t*>(band.data + round_up(band_bytes(&band), sizeof(Py_ssize_t)))
        for segment in range(segments):
            offsets[segment] = (
                segment // across * g.y.dilation * band.line_bytes
                + segment % across * g.x.dilation * g.channels * self.encoding.item_size
            )
        cdef const char* corners[BLOCK_ROWS]
        cdef Piece piece
        cdef Tiles tiles = Tiles(
            &corners[0], offsets, NULL, <float*>sums, 0, segments, self.filter.length, 0,
            panel_stride(self.filter.channels), 0, False, NULL, 0,
        )
        while start < stop:
            start = next_piece(&setup.grid, start, stop, &piece)
            find_windows(&band, corners, operands[0], piece.row, piece.rows, (end - 1) // g.x.outputs)
            self.multiply(tiles, &piece, g, operands)
            if self.dequantisation is not None:
                self.dequantisation.apply_activation(
                    operands, piece.row, piece.rows, piece.first_column, piece.end_column
                )
        return OK

    cdef void multiply(self, Tiles tiles, const Piece* piece, const Geometry* g, char** operands) noexcept nogil:
        cdef const char** corners = tiles.left
        cdef Py_ssize_t depth = self.filter.words.depth, column, row, step
        cdef Py_ssize_t share = ceil_div(PANEL * 4, ceil_div(piece.rows, TILE_ROWS))
        for column from piece.first_column <= column < piece.end_column by PANEL:
            tiles.panel = self.filter.words.data + column * depth
            tiles.out_stride = tiles.lanes = panel_stride(piece.end_column - column)
            tiles.ahead_step = min(share, <Py_ssize_t>CACHE_LINE) if column + PANEL < piece.end_column else 0
            step = SUM_VECTORS * LANES // tiles.lanes // TILE_ROWS * TILE_ROWS
            for row from 0 <= row < piece.rows by step:
                tiles.left, tiles.rows = corners + row, min(step, piece.rows - row)
                tiles.ahead = <const char*>(tiles.panel + PANEL * depth) + row // TILE_ROWS * depth * tiles.ahead_step
                multiply_panel(self.filter.word, &tiles)
                self.write(g, operands, Sums(
                    <int32_t*>tiles.out, tiles.out_stride, piece.row + row, tiles.rows, column,
                    min(column + PANEL, piece.end_column),
                ))


# One vector of channels, of some whole lines of the output or part of one.
cdef struct Column:
    const char** corners
    const float* weights
    float* sums
    Py_ssize_t channel, pixels, width, line_step


cdef inline void slide(Column column, const Geometry* g, int taps, int stride, bint vnni) noexcept nogil:
    """With constant `taps` and `stride`, the compiler widens each pixel once. With 0, they are the geometry's."""
    cdef vint[STRIP] sums
    cdef vint weight
    cdef Py_ssize_t channels = g.channels, across = taps or g.x.taps, step = (stride or g.x.stride) * channels
    cdef Py_ssize_t tap_step = channels if taps else g.x.dilation * channels, first = 0, x = 0, count, row, tap, i
    cdef const uint8_t* pixels
    while first < column.pixels:
        pixels, count = <const uint8_t*>column.corners[first] + column.channel, min(column.width - x, STRIP)
        for i in range(STRIP):
            sums[i] = splat_int(0)
        for row in range(g.y.taps):
            for tap in range(across):
                weight = bits(load(column.weights + (row * across + tap) * LANES))
                for i in range(STRIP):
                    if taps:
                        sums[i] = add_pairs(load_bytes(pixels + (i * stride + tap) * channels), weight, sums[i], vnni)
                    else:
                        sums[i] = add_pairs(load_bytes(pixels + i * step + tap * tap_step), weight, sums[i], vnni)
            pixels += column.line_step
        for i in range(STRIP):
            store(column.sums + (first + i) * LANES, from_bits(sums[i]))
        first, x = first + count, x + count if x + count < column.width else 0


cdef inline void slide_any(const Column* column, const Geometry* g, bint vnni) noexcept nogil:
    cdef Py_ssize_t taps = g.x.taps if g.x.dilation == 1 else 0
    if taps == 3 and g.x.stride == 1:
        slide(column[0], g, 3, 1, vnni)
    elif taps == 3 and g.x.stride == 2:
        slide(column[0], g, 3, 2, vnni)
    elif taps == 5 and g.x.stride == 1:
        slide(column[0], g, 5, 1, vnni)
    else:
        slide(column[0], g, 0, 0, vnni)


@cython.final
cdef class ByteDepthwise(ByteKernel):
    """A unit of work is a line of the output."""

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        cdef double vectors = <double>output_lines(&g) * g.x.outputs * ceil_div(g.channels, LANES)
        cdef Setup* setup = <Setup*>memory
        setup.geometry = g
        cdef double cycles = vectors * (tap_count(&g) / 2.0 + REQUANTISING_CYCLES)
        divide(&setup.work, output_lines(&g), cycles)
        if g.y.outputs < 8 * g.y.taps:
            setup.work.tasks_per_thread = 1  # each task also copies the lines about its own
        return cycles

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Py_ssize_t width = g.x.outputs, lines = even_step(stop - start, max(BLOCK_ROWS // width, 1)), line, x
        cdef Py_ssize_t part = round_up(even_step(width, 8 * STRIP), STRIP) if lines == 1 else width
        cdef Band band = self.band_for(g, operands, lines)
        cdef const char* corners[BLOCK_ROWS]
        cdef Column column
        cdef Py_ssize_t sum_count = (BLOCK_ROWS + STRIP) * LANES
        column.sums = <float*>scratch(sum_count * 4 + band_bytes(&band) + STRIP * g.x.stride * g.channels)
        if column.sums == NULL:
            return NO_MEMORY
        band.data = <char*>(column.sums + sum_count)
        column.corners, column.line_step = corners, g.y.dilation * band.line_bytes
        for line from start <= line < stop by lines:
            for x from 0 <= x < width by part:
                column.width = min(part, width - x)
                column.pixels = min(lines, stop - line) * column.width
                find_windows(&band, corners, operands[0], line * width + x, column.pixels, stop - 1)
                self.write_pixels(column, g, operands, line * width + x)
        return OK

    cdef void write_pixels(self, Column column, const Geometry* g, char** operands, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t channel
        for channel from 0 <= channel < g.channels by LANES:
            column.channel, column.weights = channel, <float*>self.filter.taps.data + channel * tap_count(g)
            if has_vnni():
                slide_any(&column, g, True)
            else:
                slide_any(&column, g, False)
            self.write(g, operands, Sums(
                <int32_t*>column.sums, LANES, first, column.pixels, channel, min(channel + LANES, g.channels)
            ))
        if self.dequantisation is not None:
            self.dequantisation.apply_activation(operands, first, column.pixels, 0, g.channels)
