"""NHWC depthwise convolution, with the lanes along the channels."""

import numpy as np

from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.simd.epilogue import PLAIN

cimport numpy as cnp

from tfthaw.kernels.cpu.kernel cimport OK, Status
from tfthaw.kernels.cpu.simd.epilogue cimport Epilogue, Finish, activate
from tfthaw.kernels.cpu.simd.geometry cimport Geometry, Taps, make_geometry, taps_inside
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, ceil_div
from tfthaw.kernels.cpu.simd.vector cimport LANES, clamp, fma, load, load_up_to, splat, store_up_to, vfloat

cnp.import_array()

cdef extern from * nogil:
    bint likely(bint condition)

cdef enum:
    STRIP = 7  # neighbouring outputs, whose sums share the registers with a row of the filter
    WIDEST_FILTER = 7

# One row of the output. `image` and `weights` point at the first row of the filter that falls inside the image.
cdef struct Line:
    const float* image
    const float* weights
    const float* bias
    const float* residual
    float* out
    Py_ssize_t filter_rows, image_step, channels
    float low, high

ctypedef void (*line_function)(Line line, const Geometry* g) noexcept nogil


cdef inline vfloat initial_sum(const Line* line, Py_ssize_t channel, Py_ssize_t count) noexcept nogil:
    return splat(0) if line.bias == NULL else load_up_to(line.bias + channel, count)


cdef inline void write(const Line* line, Py_ssize_t offset, vfloat value, Py_ssize_t count) noexcept nogil:
    if line.residual != NULL:
        value = value + load_up_to(line.residual + offset, count)
    store_up_to(line.out + offset, clamp(value, splat(line.low), splat(line.high)), count)


cdef inline void add_filter_row(
    vfloat* sums, const float* pixel, const float* weights, Py_ssize_t channels, unsigned inside, int taps, int stride
) noexcept nogil:
    """Load each pixel once, and add it to every sum that it belongs to. Bit i of `inside` is clear for padding."""
    cdef vfloat[WIDEST_FILTER] filter
    cdef int tap, step, phase
    for tap in range(taps):
        filter[tap] = load(weights + tap * channels)
    for step in range(STRIP + (taps - 1) // stride):
        for phase in range(stride):
            if step * stride + phase < (STRIP - 1) * stride + taps and likely(inside >> (step * stride + phase) & 1):
                add_pixel(sums, load(pixel), filter, step, phase, taps, stride)
            pixel += channels


cdef inline void add_pixel(
    vfloat* sums, vfloat pixel, const vfloat* filter, int step, int phase, int taps, int stride
) noexcept nogil:
    cdef int back
    for back in range((taps - phase + stride - 1) // stride):
        if 0 <= step - back < STRIP:
            sums[step - back] = fma(pixel, filter[back * stride + phase], sums[step - back])


cdef inline void in_strips(Line line, const Geometry* g, int taps, int stride) noexcept nogil:
    """For constant `taps` and `stride`, and at least LANES channels: the last vector overlaps the one before."""
    cdef vfloat[STRIP] sums
    cdef Py_ssize_t channels = line.channels, x, origin, pixels, vector, channel, row, i
    cdef unsigned inside
    for x from 0 <= x < g.x.outputs by STRIP:
        origin, pixels, inside = x * stride - g.x.before, g.x.outputs - x, 0
        for i in range(max(-origin, 0), min(g.x.inputs - origin, (STRIP - 1) * stride + taps)):
            inside |= 1 << i
        for vector from 0 <= vector < channels by LANES:
            channel = min(vector, channels - LANES)
            sums[0] = initial_sum(&line, channel, LANES)
            for i in range(1, STRIP):
                sums[i] = sums[0]
            for row in range(line.filter_rows):
                add_filter_row(
                    sums, line.image + row * line.image_step + origin * channels + channel,
                    line.weights + row * taps * channels + channel, channels, inside, taps, stride,
                )
            for i in range(STRIP):
                if likely(i < pixels):
                    write(&line, (x + i) * channels + channel, sums[i], LANES)


cdef void three_taps(Line line, const Geometry* g) noexcept nogil:
    if g.x.stride == 1:
        in_strips(line, g, 3, 1)
    else:
        in_strips(line, g, 3, 2)


cdef void five_taps(Line line, const Geometry* g) noexcept nogil:
    if g.x.stride == 1:
        in_strips(line, g, 5, 1)
    else:
        in_strips(line, g, 5, 2)


cdef void seven_taps(Line line, const Geometry* g) noexcept nogil:
    in_strips(line, g, 7, 1)


cdef void any_filter(Line line, const Geometry* g) noexcept nogil:
    cdef Py_ssize_t channels = line.channels, x, channel, count, row, tap
    cdef const float* pixels
    cdef const float* weights
    cdef vfloat total
    cdef Taps taps
    for x in range(g.x.outputs):
        taps = taps_inside(&g.x, x)
        for channel from 0 <= channel < channels by LANES:
            count = channels - channel
            total = initial_sum(&line, channel, count)
            for row in range(line.filter_rows):
                pixels = line.image + row * line.image_step + taps.origin * channels + channel
                weights = line.weights + row * g.x.taps * channels + channel
                for tap in range(taps.first, taps.end):
                    total = fma(
                        load_up_to(pixels + tap * g.x.dilation * channels, count),
                        load_up_to(weights + tap * channels, count),
                        total,
                    )
            write(&line, x * channels + channel, total, count)


cdef line_function choose_function(const Geometry* g) noexcept:
    if g.channels < LANES or g.x.dilation > 1 or g.x.stride > 2:
        return any_filter
    if g.x.taps == 3:
        return three_taps
    if g.x.taps == 5:
        return five_taps
    return seven_taps if g.x.taps == 7 and g.x.stride == 1 else any_filter


cdef class DepthwiseConv(RangeKernel):
    cdef cnp.ndarray weights
    cdef Epilogue epilogue
    cdef Finish finish
    cdef Geometry geometry
    cdef line_function function

    def __init__(self, shape, window, weights, Epilogue epilogue not None = PLAIN):
        cdef Geometry g = make_geometry(shape, window)
        if weights.shape != (*window.size, g.channels):
            raise ShapeError(f"a depthwise filter {weights.shape} does not fit {shape} and {window}")
        self.weights = np.require(weights, np.float32, "CA")
        self.geometry, self.function = g, choose_function(&g)
        self.epilogue, self.finish = epilogue, epilogue.for_channels(g.channels)
        cdef Py_ssize_t lines = g.images * g.y.outputs
        self.divide(lines, <double>lines * g.x.outputs * ceil_div(g.channels, LANES) * g.y.taps * g.x.taps)

    cdef Status run_range(self, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &self.geometry
        cdef Py_ssize_t in_size = g.x.inputs * g.channels, out_size = g.x.outputs * g.channels, unit, row
        cdef Taps taps
        cdef Line line
        line.bias, line.low, line.high = self.finish.bias, self.finish.low, self.finish.high
        line.image_step, line.channels = g.y.dilation * in_size, g.channels
        for unit in range(start, stop):
            taps = taps_inside(&g.y, unit % g.y.outputs)
            row = unit // g.y.outputs * g.y.inputs + taps.origin + taps.first * g.y.dilation
            line.image, line.filter_rows = <float*>operands[0] + row * in_size, taps.end - taps.first
            line.weights = <float*>cnp.PyArray_DATA(self.weights) + taps.first * g.x.taps * g.channels
            line.residual = <float*>operands[1] + unit * out_size if self.finish.has_residual else NULL
            line.out = <float*>operands[1 + self.finish.has_residual] + unit * out_size
            self.function(line, g)
            activate(&self.finish, line.out, 1, out_size, out_size)
        return OK
