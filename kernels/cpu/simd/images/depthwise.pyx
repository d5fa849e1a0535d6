# cython: wraparound=True
"""Convolution in narrow groups, depthwise above all, with the lanes along the output channels.

Unless each output channel reads just its own input channel, a line is first dealt out: to a copy for each input of a
group, in which every output channel finds that input in its own place. The copies count as more rows of the filter.
Where a vector of outputs reads just the same vector of inputs, that is dealt out in registers instead. Lines of fewer
channels than a vector are copied too, with their padding, so that whole vectors can be read from them.
"""

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.simd.products.epilogue import PLAIN

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.products.epilogue cimport Epilogue, Finish, activate
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, Sweep, inside, line_of, read_window, output_lines, phase_sweep, sized, sized_for_phases,
    stack_under, tap_count,
)
from tfthaw.kernels.cpu.simd.lines.reductions cimport is_finite
from tfthaw.kernels.cpu.simd.products.packing cimport TILE_ROWS, PackedWeights, packed_columns
from tfthaw.kernels.cpu.simd.products.tiles cimport BLOCK_ROWS, Left, Result, multiply, plain_rows, result_at, shifted
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, ceil_div, even_step, round_up
from tfthaw.kernels.cpu.simd.vectors.permute cimport permute
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, clamp, fma, load, load_input, load_up_to, splat, store_up_to, vfloat,
)

cnp.import_array()

include "depthwise_lines.pxi"

cdef enum:
    STRETCH_FLOATS = 32768  # of a long line at a time, which then stay in cache
    STRETCH_GRAIN = STRIP * TILE_ROWS
    FEWEST_UNITS = 8  # that threads can share evenly
    BAND_PIXELS = 60  # that go into a following product together, if lines are shorter

cdef struct Setup:
    Work work
    Geometry geometry
    line_function function
    Py_ssize_t band, stretch  # a unit of work is so many lines, or so many pixels of one


cdef void pad_channels(
    float* out, const float* pixel, Py_ssize_t pixels, Py_ssize_t given, Py_ssize_t channels
) noexcept nogil:
    cdef Py_ssize_t channel, i
    for channel from 0 <= channel < channels by LANES:
        for i in range(pixels):
            store_up_to(
                out + i * channels + channel,
                load_up_to(pixel + i * given + channel, given - channel) if channel < given else splat(0),
                channels - channel,
            )


cdef inline Py_ssize_t stretch_of(const Geometry* g, Py_ssize_t channels) noexcept nogil:
    cdef Py_ssize_t share = ceil_div(output_lines(g) * g.x.outputs, FEWEST_UNITS)
    cdef Py_ssize_t most = min(STRETCH_FLOATS // max(channels, 1), share)
    return round_up(even_step(g.x.outputs, max(most, (g.x.taps - 1) * g.x.dilation, 1)), STRETCH_GRAIN)


cdef inline Py_ssize_t narrow_to(Sweep* sweep, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """To so many outputs from `first` on, and the inputs that they read. It returns the first of those."""
    cdef Py_ssize_t origin = first * sweep.stride - sweep.before, start = min(max(origin, 0), sweep.inputs)
    sweep.outputs, sweep.before = min(count, sweep.outputs - first), max(-origin, 0)
    origin += (sweep.outputs - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation
    sweep.inputs = min(max(origin + 1, 0), sweep.inputs) - start
    return start


def _source_lanes(groups, depth, outputs):
    """For each output channel, how far its group's inputs are past those of the first channel in its vector."""
    firsts = np.minimum(np.arange(round_up(outputs, LANES)), outputs - 1).reshape(-1, LANES) // (outputs // groups)
    return np.array((firsts - firsts[:, :1]) * depth, np.intc)


def suits(groups, depth, outputs, window):
    stride = window.strides[-1]
    if groups == 1:  # a filter on a picture
        return 4 * outputs * stride <= LANES and (depth == 1 or depth * outputs * stride <= 8)
    is_narrow = depth == 1 or outputs < groups * LANES
    # Dealing out pays less where a pixel is not loaded once for several taps, and least where it is not used at all.
    penalty = 6 if stride > 2 else 2 if window.size[-1] == 1 or window.dilations[-1] > 1 else 1
    if not is_narrow or depth >= LANES or max(depth * penalty, 2) * outputs > 4 * LANES * groups:
        return False
    return depth * outputs <= groups * LANES or _source_lanes(groups, depth, outputs).max() < LANES


@cython.final
cdef class DepthwiseConv(RangeKernel):
    cdef cnp.ndarray weights, source_lanes, group_lanes
    cdef Epilogue epilogue
    cdef Finish finish
    cdef Geometry geometry
    cdef PackedWeights pointwise  # or None
    cdef Epilogue last_epilogue
    cdef Finish last_finish
    cdef Py_ssize_t depth, outputs, group_outputs, residual_padding
    cdef bint skips_padding  # in whole rows, if the weights are sure to make zeros of it

    def __init__(self, shape, window, weights, Epilogue epilogue not None = PLAIN):
        read_window(&self.geometry, window)
        self.weights = None if isinstance(weights, tuple) else np.require(weights, np.float32, "CA")
        *size, depth, outputs = filter_shape = weights if self.weights is None else weights.shape
        groups = shape[-1] // depth
        if tuple(size) != window.size or shape[-1] % depth or outputs % groups:
            raise ShapeError(f"a depthwise filter {filter_shape} does not fit {shape} and {window}")
        self.depth, self.outputs, self.group_outputs = depth, outputs, outputs // groups
        self.source_lanes = None if depth == 1 and groups == outputs else _source_lanes(groups, depth, outputs)
        self.skips_padding = self.weights is not None and np.isfinite(self.weights).all()
        can_permute = LANES >= 8  # in one instruction
        has_three_taps = choose_function(&self.geometry, outputs) == three_taps
        if has_three_taps and 1 < depth == self.group_outputs and LANES % depth == 0 and can_permute:
            self.source_lanes = None
            self.group_lanes = np.add.outer(np.arange(depth), np.arange(LANES) // depth * depth).astype(np.intc)
        self.epilogue, self.finish = epilogue, epilogue.for_channels(outputs)
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    def follow_with(self, PackedWeights pointwise not None, Epilogue epilogue not None, size_t residual_padding):
        if self.weights is None or self.finish.has_residual or (pointwise.groups, pointwise.depth) != (1, self.outputs):
            raise ShapeError(f"the filter {pointwise.shape} cannot follow this convolution")
        self.pointwise, self.last_epilogue, self.residual_padding = pointwise, epilogue, residual_padding
        self.last_finish = epilogue.for_channels(pointwise.columns)
        self.overwrites = (1,) if self.last_finish.has_residual and not residual_padding else ()

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        cdef double vectors = <double>output_lines(&g) * g.x.outputs * ceil_div(self.outputs, LANES)
        cdef double cycles = vectors * tap_count(&g) * self.depth
        cdef Setup* setup = <Setup*>memory
        setup.geometry, setup.band, setup.stretch = g, 1, stretch_of(&g, self.outputs)
        setup.function = choose_function(&g, self.outputs) if self.group_lanes is None else three_taps_in_groups
        if setup.function == several_pixels:
            cycles /= pixels_in_vector(&g, self.outputs)
        if self.pointwise is not None:
            cycles += vectors * packed_columns(self.pointwise.columns) / 2
            if vectors and setup.stretch >= g.x.outputs:
                setup.band = max(min(ceil_div(BAND_PIXELS, g.x.outputs), output_lines(&g) // FEWEST_UNITS), 1)
        cdef Py_ssize_t units = ceil_div(output_lines(&g), setup.band) * ceil_div(g.x.outputs, setup.stretch)
        return divide(&setup.work, units, cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef Py_ssize_t bands = ceil_div(output_lines(&setup.geometry), setup.band), stretch, first
        cdef Status status = OK
        for stretch in range(start // bands, ceil_div(stop, bands)):
            if status == OK:
                first = stretch * bands
                status = self.run_bands(
                    setup, operands, stretch * setup.stretch, max(start - first, 0), min(stop - first, bands)
                )
        return status

    cdef Status run_bands(
        self, const Setup* setup, char** operands, Py_ssize_t first_x, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """The stretch from `first_x` on."""
        cdef Geometry part = setup.geometry
        cdef const Geometry* g = &part
        cdef const float* images = <float*>operands[0] + narrow_to(&part.x, first_x, setup.stretch) * g.channels
        cdef line_function function = setup.function
        cdef Py_ssize_t slots = g.z.taps * g.y.taps, most_rows = slots * self.depth, unit, k, i, number, slot, copy
        cdef Py_ssize_t entries = most_rows * (g.x.taps * STRIP if function == any_filter else sliding_span(g))
        cdef Py_ssize_t out_size = g.x.outputs * self.outputs, line_size = g.x.inputs * self.outputs
        cdef Py_ssize_t margin = 0, copy_size = round_up(line_size, LANES) if self.source_lanes is not None else 0
        if function == few_channels or function == several_pixels:
            margin, copy_size = g.x.before * self.outputs, padded_size(g, self.outputs)
        if function == several_pixels:
            entries = 0
        cdef Py_ssize_t copies_size = most_rows * copy_size, zeros_size = max(round_up(self.outputs, LANES), copy_size)
        cdef Py_ssize_t band = setup.band, end = min(stop * band, output_lines(g))
        cdef Py_ssize_t band_size = round_up(band * out_size, LANES) if self.pointwise is not None else 0
        cdef float* lines = <float*>scratch(
            (band_size + copies_size + zeros_size) * sizeof(float)
            + entries * sizeof(float*) + most_rows * sizeof(Row) + slots * sizeof(Py_ssize_t)
        )
        if lines == NULL:
            return NO_MEMORY
        cdef float* copies = lines + band_size
        cdef Line line
        line.bias, line.low, line.high = self.finish.bias, self.finish.low, self.finish.high
        line.channels, line.tap_step, line.zeros = self.outputs, self.depth * self.outputs, copies + copies_size
        line.start, line.pitch, line.out_pitch = 0, self.outputs, self.outputs
        cdef Sharing sharing
        if function == several_pixels:
            sharing = share_vector(g, self.outputs)
        line.sharing = &sharing
        if self.group_lanes is not None:
            line.group_lanes, line.depth = <int*>self.group_lanes.data, self.depth
        line.pixels = <const float**>(line.zeros + zeros_size)
        cdef Row* rows = <Row*>(line.pixels + entries)
        cdef Py_ssize_t* held = <Py_ssize_t*>(rows + most_rows)  # which line has been dealt out to each slot
        memset(copies + copies_size, 0, zeros_size * sizeof(float))
        for copy in range(most_rows if copy_size else 0):
            memset(copies + copy * copy_size, 0, margin * sizeof(float))
            memset(copies + copy * copy_size + margin + line_size, 0, (copy_size - margin - line_size) * sizeof(float))
        memset(held, -1, slots * sizeof(Py_ssize_t))
        cdef char** rest = operands + 1 + (self.weights is None)
        cdef const float* weights = <float*>operands[1] if self.weights is None else <float*>self.weights.data
        cdef const float* image
        cdef const float* row_weights
        cdef Py_ssize_t pixel
        cdef Stack stack
        for unit in range(start * band, end):
            stack, line.rows, line.filter_rows = stack_under(g, unit), rows, 0
            for k in range(g.z.taps):
                for i in range(g.y.taps):
                    number = line_of(g, &stack, k, i)
                    image = images + number * setup.geometry.x.inputs * g.channels
                    if not (inside(&stack.deep, k) and inside(&stack.down, i)):
                        if self.skips_padding:
                            continue
                        image = NULL
                    elif copies_size:
                        slot = k * g.y.taps + number // g.y.dilation % g.y.taps
                        if held[slot] != number:
                            held[slot] = number
                            self.deal_out(g, copies + slot * self.depth * copy_size + margin, copy_size, image)
                        image = copies + slot * self.depth * copy_size + margin
                    row_weights = weights + (k * g.y.taps + i) * g.x.taps * line.tap_step
                    for copy in range(self.depth if copies_size else 1):
                        rows[line.filter_rows] = Row(image, row_weights + copy * self.outputs)
                        if image != NULL:
                            image += copy_size
                        line.filter_rows += 1
            pixel = unit * setup.geometry.x.outputs + first_x
            line.residual = <float*>rest[0] + pixel * self.outputs if self.finish.has_residual else NULL
            line.out = <float*>rest[self.finish.has_residual] + pixel * self.outputs
            if band_size:
                line.out = lines + unit % band * out_size
            function(line, g)
            activate(&self.finish, line.out, 1, out_size, out_size)
            if band_size and (unit % band == band - 1 or unit == end - 1):
                self.multiply_band(lines, operands, pixel - unit % band * g.x.outputs, (unit % band + 1) * g.x.outputs)
        return OK

    cdef void multiply_band(self, float* band, char** operands, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef const float* table[BLOCK_ROWS]
        cdef Py_ssize_t columns = self.pointwise.columns, given = columns - self.residual_padding, pixel, rows
        cdef Left left
        cdef Result result
        for pixel from 0 <= pixel < count by BLOCK_ROWS:
            rows = min(<Py_ssize_t>BLOCK_ROWS, count - pixel)
            left = plain_rows(table, band + pixel * self.outputs, rows, self.outputs, self.outputs)
            result = result_at(&self.last_finish, operands, 1, (first + pixel) * columns, columns)
            if self.residual_padding:
                pad_channels(result.out, <float*>operands[1] + (first + pixel) * given, rows, given, columns)
                result.residual = result.out
            multiply(&left, self.pointwise.data, columns, 0, columns, &result)

    cdef void deal_out(self, const Geometry* g, float* copies, Py_ssize_t copy_size, const float* line) noexcept nogil:
        cdef Py_ssize_t channels = g.channels, outputs = self.outputs, width = g.x.inputs, copy, channel, first, x, i
        cdef const int* lanes
        cdef float* out
        if self.source_lanes is None:
            memcpy(copies, line, width * channels * sizeof(float))
            return
        for copy in range(self.depth):
            for channel from 0 <= channel < outputs by LANES:
                first = channel // self.group_outputs * self.depth + copy
                lanes, out = <int*>self.source_lanes.data + channel, copies + copy * copy_size + channel
                if lanes[LANES - 1] >= LANES:  # no one vector holds the inputs
                    for i in range(min(<Py_ssize_t>LANES, outputs - channel)):
                        for x in range(width):
                            out[x * outputs + i] = line[x * channels + first + lanes[i]]
                    continue
                for x in range(width):
                    store_up_to(
                        out + x * outputs,
                        permute(load_up_to(line + x * channels + first, (width - x) * channels - first), lanes),
                        outputs - channel,
                    )


include "depthwise_transposed.pxi"
