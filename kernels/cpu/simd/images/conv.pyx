# cython: wraparound=True
"""Convolution as a matrix product whose left side is a table of pointers into the image."""

from math import prod

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.simd.products.epilogue import PLAIN

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.products.epilogue cimport Epilogue, Finish, activate
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, Sweep, Taps, inside, line_of, output_lines, outputs_inside, phase_sweep, phase_taps, places_of,
    read_window, sized, sized_for_phases, stack_under, tap_count, taps_inside,
)
from tfthaw.kernels.cpu.simd.lines.reductions cimport is_finite
from tfthaw.kernels.cpu.simd.products.packing cimport (
    PANEL, TILE_ROWS, pack_panel, packed_columns, panel_width
)
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide, even_step, round_up
from tfthaw.kernels.cpu.simd.products.tiles cimport (
    BLOCK_ROWS, Grid, Left, Piece, Result, make_grid, multiply, next_piece, plain_rows, result_at, shifted, slot,
)
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, clamp, load, load_up_to, splat, store_up_to, vfloat

cdef enum:
    FEW_CHANNELS = 32  # up to here, one tap is too short a run, and a whole row of the filter is read as one
    CACHE_LINE = 64
    MANY_IMAGES = 24  # with fewer rows to a piece, it waits for the weights
    SHORTEST_TAP = 8  # in channels, that is worth a run of its own

cdef struct Setup:
    Work work
    Geometry geometry
    Grid grid
    Py_ssize_t places  # in an image of the output, if the rows of a product are one place in all images; or else 0


cdef inline bint is_much_padded(const Sweep* sweep) noexcept nogil:
    """Whether a fifth of the taps fall on padding."""
    cdef Py_ssize_t useful = 0, tap
    cdef Taps outputs
    for tap in range(sweep.taps):
        outputs = outputs_inside(sweep, tap)
        useful += outputs.end - outputs.first
    return 5 * useful < 4 * sweep.taps * sweep.outputs


cdef inline bint is_whole(const Geometry* g, const Stack* stack) noexcept nogil:
    return stack.deep.end - stack.deep.first == g.z.taps and stack.down.end - stack.down.first == g.y.taps


cdef inline void shift_tile(const float** entries, const float** corners, Py_ssize_t offset) noexcept nogil:
    """All are read before any is written, so that the compiler may take them as vectors."""
    cdef const float* moved[TILE_ROWS]
    cdef int r
    for r in range(TILE_ROWS):
        moved[r] = corners[r] + offset
    for r in range(TILE_ROWS):
        entries[r] = moved[r]


cdef void point_through_images(
    const Geometry* g, const float** table, const float* images, Py_ssize_t pixel, Py_ssize_t rows, const float* zeros
) noexcept nogil:
    """At each tap's pixel for one pixel of the output, and for that in the same place of the images after it."""
    cdef Stack stack = stack_under(g, pixel // g.x.outputs)
    cdef Taps across = taps_inside(&g.x, pixel % g.x.outputs)
    cdef Py_ssize_t image_size = g.z.inputs * g.y.inputs * g.x.inputs * g.channels, taps = tap_count(g)
    cdef Py_ssize_t step, k, i, j, row, r
    cdef const float** entries
    cdef const float* run
    for k in range(g.z.taps):
        for i in range(g.y.taps):
            for j in range(g.x.taps):
                run, step, entries, table = zeros, 0, table, table + TILE_ROWS
                if inside(&stack.deep, k) and inside(&stack.down, i) and inside(&across, j):
                    run = images + line_of(g, &stack, k, i) * g.x.inputs * g.channels
                    run, step = run + (across.origin + j * g.x.dilation) * g.channels, image_size
                for row from 0 <= row < rows by TILE_ROWS:
                    for r in range(TILE_ROWS):
                        entries[r] = run + (row + r) * step
                    entries += taps * TILE_ROWS


cdef class PackedConv(RangeKernel):
    """Gives `run_range` the packed filter, the images, any residual, the output, and whether the filter is finite."""

    cdef Status pack(self, float* packed, const float* weights) noexcept nogil:
        return OK

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef char** rest = operands + 1 + (self.weights is None)
        cdef char* given[5]
        given[1], given[2], given[3] = operands[0], rest[0], rest[self.finish.has_residual]
        if self.weights is not None:
            given[0], given[4] = <char*>self.weights.data, <char*><size_t>self.weights.is_finite
            return RangeKernel.run(self, setup, given)
        cdef void* memory = malloc(self.packed_floats * sizeof(float) + CACHE_LINE)
        if memory == NULL:
            return NO_MEMORY
        given[0] = <char*>((<size_t>memory | (CACHE_LINE - 1)) + 1)
        cdef Status status = self.pack(<float*>given[0], <float*>operands[1])
        if status == OK:
            given[4] = <char*><size_t>(self.skips_padding and is_finite(given[0], self.packed_floats))
            status = RangeKernel.run(self, setup, given)
        free(memory)
        return status


@cython.final
cdef class Conv(PackedConv):
    cdef bint pointwise, joins_taps
    cdef Py_ssize_t groups, depth, columns, group_channels, segments, length

    def __init__(self, shape, window, weights, Epilogue epilogue not None = PLAIN):
        cdef Geometry* g = &self.geometry
        read_window(g, window)
        self.weights = None if isinstance(weights, tuple) else weights
        filter_shape = weights if self.weights is None else self.weights.shape
        g.channels = shape[-1]
        self.groups = g.channels // filter_shape[-2] if self.weights is None else self.weights.groups
        self.group_channels = g.channels // self.groups
        if g.channels % self.groups or filter_shape[:-1] != (*window.size, self.group_channels):
            raise ShapeError(f"a filter {filter_shape} of {self.groups} groups does not fit {shape} and {window}")
        self.depth, self.columns = prod(filter_shape[:-1]), filter_shape[-1] // self.groups
        self.epilogue, self.finish = epilogue, epilogue.for_channels(filter_shape[-1])
        self.overwrites = (1 + (self.weights is None),) if self.finish.has_residual else ()
        is_padded = window.padding != "same" and any(map(any, window.padding))
        self.pointwise = {*window.size, *window.strides} == {1} and not is_padded
        self.skips_padding = is_padded or (window.padding == "same" and max(window.size) > 1)
        self.joins_taps = g.channels <= FEW_CHANNELS and g.x.dilation == 1 and self.groups == 1
        self.segments = g.z.taps * g.y.taps * (1 if self.joins_taps else g.x.taps)
        self.length = self.depth // self.segments
        self.packed_floats = self.groups * self.depth * packed_columns(self.columns)
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t pixels = output_lines(&g) * g.x.outputs
        setup.geometry, setup.places = g, 0
        # A tile skips only the padding that all its rows meet.
        if pixels and g.images >= MANY_IMAGES and self.group_channels >= SHORTEST_TAP and is_much_padded(&g.x):
            setup.places = pixels // g.images
            setup.grid = make_grid(self.groups * setup.places, g.images, self.depth, self.columns, True)
        else:
            setup.grid = make_grid(self.groups, pixels, self.depth, self.columns, True)
        return divide(&setup.work, setup.grid.units, setup.grid.cycles)

    cdef Status pack(self, float* packed, const float* weights) noexcept nogil:
        cdef Py_ssize_t columns = self.columns, outputs = self.groups * columns, column, width
        for _ in range(self.groups):
            for column from 0 <= column < columns by PANEL:
                width = panel_width(columns, column)
                pack_panel(packed, width, weights + column, self.depth, outputs, min(width, columns - column), 1)
                packed += width * self.depth
            weights += columns
        return OK

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef Py_ssize_t places = max(setup.places, 1), group, first
        cdef Py_ssize_t segments = tap_count(&setup.geometry) if setup.places else self.segments
        cdef Py_ssize_t slots = BLOCK_ROWS * segments, patches = slots if self.joins_taps and not setup.places else 0
        cdef const float** table = <const float**>scratch(
            slots * sizeof(float*) + (1 + patches) * self.length * sizeof(float)
        )
        if table == NULL:
            return NO_MEMORY
        cdef float* zeros = <float*>(table + slots)
        cdef Py_ssize_t columns = self.columns, outputs = self.groups * columns
        cdef Py_ssize_t channels = self.geometry.channels
        cdef const float* images
        cdef const float* packed
        cdef const float* skipped = NULL
        cdef Piece piece
        cdef Left left
        cdef Result result
        if operands[4]:  # or else the weights make NaN of the padding
            skipped = zeros
        memset(zeros, 0, self.length * sizeof(float))
        while start < stop:
            start = next_piece(&setup.grid, start, stop, &piece)
            group, first = piece.matrix // places, piece.row * places + piece.matrix % places
            images = <float*>operands[1] + group * self.group_channels
            if self.pointwise:
                left = plain_rows(table, images + piece.row * channels, piece.rows, channels, self.length)
            elif setup.places:
                left = Left(table, piece.rows, segments, self.group_channels, skipped)
                point_through_images(&setup.geometry, table, images, first, piece.rows, zeros)
            else:
                left = Left(table, piece.rows, segments, self.length, skipped)
                self.point_at_windows(&setup.geometry, table, images, &piece, zeros)
            result = result_at(&self.finish, operands, 2, first * outputs + group * columns, places * outputs)
            result.finish.bias = shifted(result.finish.bias, group * columns)
            packed = <float*>operands[0] + group * self.depth * packed_columns(columns)
            multiply(&left, packed, columns, piece.first_column, piece.end_column, &result)
        return OK

    cdef void point_at_windows(
        self, const Geometry* g, const float** table, const float* images, const Piece* piece, float* zeros
    ) noexcept nogil:
        """First as if no window met the padding, which takes no test, and then anew for those that do."""
        cdef const float* corners[BLOCK_ROWS]
        cdef Py_ssize_t width = g.x.outputs, step = g.x.stride * g.channels, start = piece.row % width, row, x, left
        cdef Py_ssize_t line = piece.row // width
        cdef const float* corner
        cdef Stack stack
        for left from -start <= left < piece.rows by width:  # the row of each line's first pixel
            corner = images + (stack_under(g, line).origin * g.x.inputs - g.x.before) * g.channels
            for row in range(max(left, 0), min(left + width, piece.rows)):
                corners[row] = corner + (row - left) * step
            line += 1
        for row in range(piece.rows, round_up(piece.rows, TILE_ROWS)):
            corners[row] = images
        self.point_at_taps(g, table, corners, piece.rows)
        cdef Py_ssize_t first_whole = outputs_inside(&g.x, 0).first, end_whole = outputs_inside(&g.x, g.x.taps - 1).end
        cdef float* patch = zeros
        line = piece.row // width
        for left from -start <= left < piece.rows by width:
            stack, x, line = stack_under(g, line), max(-left, 0), line + 1
            while x < min(width, piece.rows - left):
                if first_whole <= x < end_whole and is_whole(g, &stack):
                    x = end_whole
                    continue
                row = left + x
                self.point_at_planes(g, table + slot(row, 0, self.segments), corners[row], &stack, x, zeros, &patch)
                x += 1

    cdef void point_at_taps(
        self, const Geometry* g, const float** table, const float** corners, Py_ssize_t rows
    ) noexcept nogil:
        cdef Py_ssize_t tile_slots = self.segments * TILE_ROWS, offset, k, i, j, row
        cdef const float** entry
        for k in range(g.z.taps):
            for i in range(g.y.taps):
                for j in range(1 if self.joins_taps else g.x.taps):
                    offset = (k * g.z.dilation * g.y.inputs + i * g.y.dilation) * g.x.inputs + j * g.x.dilation
                    entry, table = table, table + TILE_ROWS
                    for row from 0 <= row < rows by TILE_ROWS:
                        shift_tile(entry, corners + row, offset * g.channels)
                        entry += tile_slots

    cdef void point_at_planes(
        self, const Geometry* g, const float** entry, const float* corner, const Stack* stack, Py_ssize_t x,
        const float* zeros, float** patch,
    ) noexcept nogil:
        cdef Taps across = taps_inside(&g.x, x)
        cdef Py_ssize_t k
        for k in range(g.z.taps):
            self.point_at_border(
                g, entry, corner, stack.down if inside(&stack.deep, k) else Taps(0, 0, 0), across, zeros, patch
            )
            entry += self.segments // g.z.taps * TILE_ROWS
            corner += g.z.dilation * g.y.inputs * g.x.inputs * g.channels

    cdef void point_at_border(
        self, const Geometry* g, const float** entry, const float* corner, Taps down, Taps across, const float* zeros,
        float** patch,
    ) noexcept nogil:
        """Padding points at `zeros`. A run that is only partly padding is copied to a new patch."""
        cdef Py_ssize_t first = across.first * g.channels, end = across.end * g.channels, i, j
        for i in range(g.y.taps):
            if not self.joins_taps:
                for j in range(g.x.taps):
                    entry[(i * g.x.taps + j) * TILE_ROWS] = (
                        corner + j * g.x.dilation * g.channels if inside(&down, i) and inside(&across, j) else zeros
                    )
            elif not inside(&down, i):
                entry[i * TILE_ROWS] = zeros
            elif end - first == self.length:
                entry[i * TILE_ROWS] = corner
            else:
                patch[0] += self.length
                memset(patch[0], 0, self.length * sizeof(float))
                memcpy(patch[0] + first, corner + first, (end - first) * sizeof(float))
                entry[i * TILE_ROWS] = patch[0]
            corner += g.y.dilation * g.x.inputs * g.channels


include "conv_rows.pxi"
include "conv_transposed.pxi"
