# cython: wraparound=True
"""Convolution in narrow groups, depthwise above all, with the lanes along the output channels.

Unless each output channel reads just its own input channel, a line is first dealt out: to a copy for each input of a
group, in which every output channel finds that input in its own place. The copies count as more rows of the filter.
Where a vector of outputs reads just the same vector of inputs, that is dealt out in registers instead.
"""

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.simd.products.epilogue import PLAIN

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.products.epilogue cimport Epilogue, Finish, activate
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, inside, line_of, read_window, output_lines, sized, stack_under, tap_count,
)
from tfthaw.kernels.cpu.simd.products.packing cimport PackedWeights, packed_columns
from tfthaw.kernels.cpu.simd.products.tiles cimport BLOCK_ROWS, Left, Result, multiply, plain_rows, result_at
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, ceil_div, round_up
from tfthaw.kernels.cpu.simd.vectors.permute cimport permute
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, clamp, fma, load, load_up_to, splat, store_up_to, vfloat

cnp.import_array()

cdef enum:
    STRIP = 7  # neighbouring outputs, whose sums share the registers with a row of the filter
    BAND_PIXELS = 60  # that go into a following product together, if lines are shorter

# A row of the filter, and the line that it falls on, or NULL in the padding.
cdef struct Row:
    const float* image
    const float* weights

# One line of the output.
cdef struct Line:
    const Row* rows
    const float* bias
    const float* residual
    float* out
    Py_ssize_t filter_rows, channels, tap_step
    float low, high
    const float** pixels  # room for the address of every pixel that the line reads
    const float* zeros  # the pixel that stands for padding
    const int* lanes  # the channel in each lane, if several pixels share a vector
    const int* group_lanes  # for each of a group's `depth` inputs, the lane in which each output finds it
    Py_ssize_t depth
    Py_ssize_t step  # the lanes that they fill

cdef struct Setup:
    Work work
    Geometry geometry
    Py_ssize_t band  # the lines in a unit of work

ctypedef void (*line_function)(Line line, const Geometry* g) noexcept nogil


cdef inline Py_ssize_t sliding_span(const Geometry* g) noexcept nogil:
    return (round_up(g.x.outputs, STRIP) - 1) * g.x.stride + g.x.taps


cdef void point_at_rows(const Line* line, const Geometry* g, Py_ssize_t span) noexcept nogil:
    cdef Py_ssize_t end = min(g.x.before + g.x.inputs, span), first, row, i
    cdef Py_ssize_t channels = line.channels
    cdef const float** entries
    cdef const float* pixel
    for row in range(line.filter_rows):
        entries = line.pixels + row * span
        pixel = line.rows[row].image
        first = min(g.x.before, span) if pixel != NULL else end
        for i in range(first):
            entries[i] = line.zeros
        for i in range(first, end):
            entries[i] = pixel
            pixel += channels
        for i in range(end, span):
            entries[i] = line.zeros


cdef inline void point_at_column(
    const Line* line, const Geometry* g, const float** entry, Py_ssize_t span, Py_ssize_t column
) noexcept nogil:
    cdef bint is_inside = <size_t>column < <size_t>g.x.inputs
    cdef const float* image
    cdef Py_ssize_t row
    for row in range(line.filter_rows):
        image = line.rows[row].image
        entry[row * span] = image + column * line.channels if is_inside and image != NULL else line.zeros


cdef inline void write_vector(const Line* line, vfloat value, Py_ssize_t offset, Py_ssize_t count) noexcept nogil:
    if line.residual != NULL:
        value = value + load_up_to(line.residual + offset, count)
    store_up_to(line.out + offset, clamp(value, splat(line.low), splat(line.high)), count)


cdef inline void write_strip(
    const Line* line, const vfloat* sums, Py_ssize_t offset, Py_ssize_t pixels, Py_ssize_t count
) noexcept nogil:
    cdef int i
    for i in range(STRIP):
        if i == pixels:
            return
        write_vector(line, sums[i], offset, count)
        offset += line.channels


cdef inline void start_strip(const Line* line, vfloat* sums, Py_ssize_t channel, Py_ssize_t count) noexcept nogil:
    cdef vfloat bias = splat(0) if line.bias == NULL else load_up_to(line.bias + channel, count)
    cdef int i
    for i in range(STRIP):
        sums[i] = bias


cdef inline void add_taps(
    vfloat* sums, const float** pixels, Py_ssize_t channel, const float* weights, Py_ssize_t step, int taps, int stride,
    bint deals=False, const int* lanes=NULL,
) noexcept nogil:
    """With constant `taps` and `stride`, the compiler loads each pixel once for all the sums that it belongs to."""
    cdef Py_ssize_t i, tap
    cdef vfloat pixel
    for i in range(STRIP):
        for tap in range(taps):
            pixel = load(pixels[i * stride + tap] + channel)
            sums[i] = fma(permute(pixel, lanes) if deals else pixel, load(weights + tap * step), sums[i])


cdef inline void sliding(Line line, const Geometry* g, Py_ssize_t taps, int stride, bint deals) noexcept nogil:
    """It needs LANES channels or more: the last vector overlaps the one before."""
    cdef vfloat[STRIP] sums
    cdef Py_ssize_t channels = line.channels, step = line.tap_step, span = sliding_span(g)
    cdef Py_ssize_t x, vector, channel, row, rest, k
    cdef const float** pixels
    cdef const float* weights
    point_at_rows(&line, g, span)
    for x from 0 <= x < g.x.outputs by STRIP:
        for vector from 0 <= vector < channels by LANES:
            channel = min(vector, channels - LANES)
            start_strip(&line, sums, channel, LANES)
            for row in range(line.filter_rows):
                pixels, weights, rest = line.pixels + row * span + x * stride, line.rows[row].weights + channel, taps
                if deals:
                    for k in range(line.depth):
                        add_taps(sums, pixels, channel, weights, step, 3, stride, True, line.group_lanes + k * LANES)
                        weights += channels
                    continue
                while rest > 5 or rest == 4:
                    add_taps(sums, pixels, channel, weights, step, 4, stride)
                    pixels, weights, rest = pixels + 4, weights + 4 * step, rest - 4
                if rest == 5:
                    add_taps(sums, pixels, channel, weights, step, 5, stride)
                elif rest == 3:
                    add_taps(sums, pixels, channel, weights, step, 3, stride)
                elif rest == 2:
                    add_taps(sums, pixels, channel, weights, step, 2, stride)
                elif rest == 1:
                    add_taps(sums, pixels, channel, weights, step, 1, stride)
            write_strip(&line, sums, x * channels + channel, g.x.outputs - x, LANES)


cdef inline void sliding_by_stride(Line line, const Geometry* g, Py_ssize_t taps, bint deals=False) noexcept nogil:
    if g.x.stride == 1:
        sliding(line, g, taps, 1, deals)
    else:
        sliding(line, g, taps, 2, deals)


cdef void three_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 3)


cdef void three_taps_in_groups(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 3, True)


cdef void five_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 5)


cdef void any_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, g.x.taps)


cdef inline void tap_by_tap(
    const Line* line, const Geometry* g, Py_ssize_t x, Py_ssize_t channel, Py_ssize_t count
) noexcept nogil:
    cdef vfloat[STRIP] sums
    cdef vfloat weight
    cdef const float** pixels = line.pixels
    cdef Py_ssize_t row, tap, i
    start_strip(line, sums, channel, count)
    for row in range(line.filter_rows):
        for tap in range(g.x.taps):
            weight = load_up_to(line.rows[row].weights + tap * line.tap_step + channel, count)
            for i in range(STRIP):
                sums[i] = fma(load_up_to(pixels[i] + channel, count), weight, sums[i])
            pixels += STRIP
    write_strip(line, sums, x * line.channels + channel, g.x.outputs - x, count)


cdef void any_filter(Line line, const Geometry* g) noexcept nogil:
    cdef Py_ssize_t whole = line.channels & -LANES, x, channel, tap, i, column
    for x from 0 <= x < g.x.outputs by STRIP:
        for tap in range(g.x.taps):
            for i in range(STRIP):
                column = (x + i) * g.x.stride - g.x.before + tap * g.x.dilation
                point_at_column(&line, g, line.pixels + tap * STRIP + i, g.x.taps * STRIP, column)
        for channel from 0 <= channel < whole by LANES:
            tap_by_tap(&line, g, x, channel, LANES)
        if whole < line.channels:
            tap_by_tap(&line, g, x, whole, line.channels % <size_t>LANES)


cdef inline Py_ssize_t padded_size(const Geometry* g, Py_ssize_t channels) noexcept nogil:
    """Of a line with its padding, and with all that the last strip reads."""
    return round_up((g.x.outputs + (g.x.taps - 1) * g.x.dilation) * channels + (STRIP + 1) * LANES, LANES)


cdef void few_channels(Line line, const Geometry* g) noexcept nogil:
    """Several pixels to a vector, for a stride of 1. It uses the room for addresses for padded copies of the lines."""
    cdef Py_ssize_t channels = line.channels, size = padded_size(g, channels), step = line.step
    cdef Py_ssize_t length = g.x.outputs * channels, before = g.x.before * channels, row, tap, i, start, offset
    cdef Py_ssize_t end = min(before + g.x.inputs * channels, size)
    cdef float* padded = <float*>line.pixels
    cdef const float* source
    cdef vfloat[STRIP] sums
    cdef vfloat weight, bias = splat(0)
    cdef const int* lanes = line.lanes
    for row in range(line.filter_rows):
        memset(padded + row * size, 0, size * sizeof(float))
        if line.rows[row].image != NULL and before < end:
            memcpy(padded + row * size + before, line.rows[row].image, (end - before) * sizeof(float))
    if line.bias != NULL:
        bias = permute(load_up_to(line.bias, channels), lanes)
    for start from 0 <= start < length by STRIP * step:
        for i in range(STRIP):
            sums[i] = bias
        for row in range(line.filter_rows):
            source = padded + row * size + start
            for tap in range(g.x.taps):
                weight = permute(load_up_to(line.rows[row].weights + tap * line.tap_step, channels), lanes)
                for i in range(STRIP):
                    sums[i] = fma(load(source + i * step), weight, sums[i])
                source += g.x.dilation * channels
        for i in range(STRIP):
            offset = start + i * step
            if offset < length:
                write_vector(&line, sums[i], offset, min(step, length - offset))


cdef line_function choose_function(const Geometry* g, Py_ssize_t outputs) noexcept:
    if outputs < LANES and g.x.stride == 1:
        return few_channels
    if outputs < LANES or g.x.dilation > 1 or g.x.stride > 2:
        return any_filter
    return three_taps if g.x.taps == 3 else five_taps if g.x.taps == 5 else any_taps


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


def _source_lanes(groups, depth, outputs):
    """For each output channel, how far its group's inputs are past those of the first channel in its vector."""
    firsts = np.minimum(np.arange(round_up(outputs, LANES)), outputs - 1).reshape(-1, LANES) // (outputs // groups)
    return np.array((firsts - firsts[:, :1]) * depth, np.intc)


def suits(groups, depth, outputs, stride):
    if groups == 1:  # a filter on a picture
        return stride == 1 and 4 * outputs <= LANES and (depth == 1 or depth * outputs <= 8)
    is_narrow = depth == 1 or outputs < groups * LANES
    if not is_narrow or depth >= LANES:
        return False
    return depth * outputs <= groups * LANES or _source_lanes(groups, depth, outputs).max() < LANES


@cython.final
cdef class DepthwiseConv(RangeKernel):
    cdef cnp.ndarray weights, source_lanes, group_lanes
    cdef Epilogue epilogue
    cdef Finish finish
    cdef Geometry geometry
    cdef line_function function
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
        self.function = choose_function(&self.geometry, outputs)
        can_permute = LANES >= 8  # in one instruction
        if self.function == three_taps and 1 < depth == self.group_outputs and LANES % depth == 0 and can_permute:
            self.function, self.source_lanes = three_taps_in_groups, None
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
        if self.function == few_channels:
            cycles /= LANES // self.outputs
        cdef Setup* setup = <Setup*>memory
        setup.geometry, setup.band = g, 1
        if self.pointwise is not None and vectors:
            # Few lines make bands of one, which threads can share evenly.
            setup.band = max(min(ceil_div(BAND_PIXELS, g.x.outputs), output_lines(&g) // 8), 1)
            cycles += vectors * packed_columns(self.pointwise.columns) / 2
        return divide(&setup.work, ceil_div(output_lines(&g), setup.band), cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Py_ssize_t slots = g.z.taps * g.y.taps, most_rows = slots * self.depth, unit, k, i, number, slot, copy
        cdef Py_ssize_t entries = most_rows * (g.x.taps * STRIP if self.function == any_filter else sliding_span(g))
        if self.function == few_channels:
            entries = most_rows * padded_size(g, self.outputs) // 2
        cdef Py_ssize_t out_size = g.x.outputs * self.outputs, copy_size = round_up(g.x.inputs * self.outputs, LANES)
        cdef Py_ssize_t copies_size = most_rows * copy_size if self.source_lanes is not None else 0
        cdef Py_ssize_t band = (<const Setup*>work).band, end = min(stop * band, output_lines(g))
        cdef Py_ssize_t band_size = round_up(band * out_size, LANES) if self.pointwise is not None else 0
        cdef float* lines = <float*>scratch(
            (band_size + copies_size + round_up(self.outputs, LANES)) * sizeof(float)
            + entries * sizeof(float*) + most_rows * sizeof(Row) + slots * sizeof(Py_ssize_t)
        )
        if lines == NULL:
            return NO_MEMORY
        cdef float* copies = lines + band_size
        cdef int[LANES] lanes
        cdef Line line
        line.bias, line.low, line.high = self.finish.bias, self.finish.low, self.finish.high
        line.channels, line.tap_step, line.zeros = self.outputs, self.depth * self.outputs, copies + copies_size
        line.lanes, line.step = lanes, LANES // max(self.outputs, 1) * self.outputs
        if self.group_lanes is not None:
            line.group_lanes, line.depth = <int*>self.group_lanes.data, self.depth
        for i in range(LANES if line.step else 0):
            lanes[i] = i % self.outputs
        line.pixels = <const float**>(line.zeros + round_up(self.outputs, LANES))
        cdef Row* rows = <Row*>(line.pixels + entries)
        cdef Py_ssize_t* held = <Py_ssize_t*>(rows + most_rows)  # which line has been dealt out to each slot
        memset(copies + copies_size, 0, self.outputs * sizeof(float))
        memset(held, -1, slots * sizeof(Py_ssize_t))
        cdef char** rest = operands + 1 + (self.weights is None)
        cdef const float* weights = <float*>operands[1] if self.weights is None else <float*>self.weights.data
        cdef const float* image
        cdef const float* row_weights
        cdef Stack stack
        for unit in range(start * band, end):
            stack, line.rows, line.filter_rows = stack_under(g, unit), rows, 0
            for k in range(g.z.taps):
                for i in range(g.y.taps):
                    number = line_of(g, &stack, k, i)
                    image = <float*>operands[0] + number * g.x.inputs * g.channels
                    if not (inside(&stack.deep, k) and inside(&stack.down, i)):
                        if self.skips_padding:
                            continue
                        image = NULL
                    elif copies_size:
                        slot = k * g.y.taps + number // g.y.dilation % g.y.taps
                        if held[slot] != number:
                            held[slot] = number
                            self.deal_out(g, copies + slot * self.depth * copy_size, copy_size, image)
                        image = copies + slot * self.depth * copy_size
                    row_weights = weights + (k * g.y.taps + i) * g.x.taps * line.tap_step
                    for copy in range(self.depth if copies_size else 1):
                        rows[line.filter_rows] = Row(image, row_weights + copy * self.outputs)
                        if image != NULL:
                            image += copy_size
                        line.filter_rows += 1
            line.residual = <float*>rest[0] + unit * out_size if self.finish.has_residual else NULL
            line.out = <float*>rest[self.finish.has_residual] + unit * out_size
            if band_size:
                line.out = lines + unit % band * out_size
            self.function(line, g)
            activate(&self.finish, line.out, 1, out_size, out_size)
            if band_size and (unit % band == band - 1 or unit == end - 1):
                self.multiply_band(lines, operands, (unit - unit % band) * g.x.outputs, (unit % band + 1) * g.x.outputs)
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
