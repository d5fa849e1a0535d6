# cython: wraparound=True
"""A depthwise convolution of float64, and its two gradients.

Each tap pairs pixels of the images with pixels of the output. Any of the three tensors sums products of the others.
"""

cimport cython
from libc.math cimport isfinite
from libc.string cimport memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, Taps, line_of, may_meet_only_padding, output_lines, outputs_inside, read_window, sized,
    stack_under, tap_count,
)
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide

cdef enum Role:
    IMAGES, FILTER, OUTPUT

cdef enum:
    FEW_CHANNELS = 8  # fewer are taken one by one, along the line

cdef struct Setup:
    Work work
    Geometry geometry

ROLES = {"images": IMAGES, "filter": FILTER, "output": OUTPUT}
POSITIONS = {"images": (2, 1, 0), "filter": (0, 2, 1), "output": (0, 1, 2)}


cdef inline void add_products(
    Role wanted, double* pixel, double* weight, double* out, Py_ssize_t count,
    Py_ssize_t pixel_step, Py_ssize_t weight_step, Py_ssize_t out_step,
) noexcept nogil:
    cdef Py_ssize_t i
    if wanted == IMAGES:
        for i in range(count):
            pixel[i * pixel_step] += weight[i * weight_step] * out[i * out_step]
    elif wanted == FILTER:
        for i in range(count):
            weight[i * weight_step] += pixel[i * pixel_step] * out[i * out_step]
    else:
        for i in range(count):
            out[i * out_step] += pixel[i * pixel_step] * weight[i * weight_step]


cdef void repeat_channels(double* out, const double* line, Py_ssize_t size, Py_ssize_t times) noexcept nogil:
    cdef Py_ssize_t copy, i
    for copy in range(times):
        for i in range(size):
            out[i * times + copy] = line[i]


cdef bint are_finite(const char* doubles, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not isfinite((<const double*>doubles)[i]):
            return False
    return True


@cython.final
cdef class DoubleDepthwise(RangeKernel):
    """A unit of work is a line of the result, or a tap."""

    cdef Geometry geometry
    cdef Role wanted
    cdef Py_ssize_t[3] positions  # of each role among the operands
    cdef Py_ssize_t multiplier
    cdef object redo

    def __init__(self, str wanted, shape, window, Py_ssize_t multiplier, redo):
        read_window(&self.geometry, window)
        self.wanted, self.multiplier, self.redo = ROLES[wanted], multiplier, redo
        self.positions = POSITIONS[wanted]
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t[3] units = [g.images * g.z.inputs * g.y.inputs, tap_count(&g), output_lines(&g)]
        cdef double products = <double>units[<int>OUTPUT] * g.x.outputs * tap_count(&g) * g.channels * self.multiplier
        (<Setup*>memory).geometry = g
        return divide(<Work*>memory, units[<int>self.wanted], products / 2)

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>setup).geometry
        cdef Py_ssize_t outputs = g.channels * self.multiplier
        cdef Status status = RangeKernel.run(self, setup, operands)
        if status != OK or self.wanted == IMAGES:
            return status
        # The padding was skipped, though an infinity makes NaN of it.
        if self.wanted == FILTER and may_meet_only_padding(g):
            if not are_finite(operands[self.positions[<int>OUTPUT]], output_lines(g) * g.x.outputs * outputs):
                return BAD_VALUE
        return OK if are_finite(operands[self.positions[<int>FILTER]], tap_count(g) * outputs) else BAD_VALUE

    def recover(self, sizes, first, second, result):
        result[...] = self.redo(first, second)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Py_ssize_t outputs = g.channels * self.multiplier, first = 0, end = output_lines(g), line, k, i, j
        cdef Py_ssize_t[3] unit_sizes = [g.x.inputs * g.channels, outputs, g.x.outputs * outputs]
        cdef Py_ssize_t[3] units
        cdef double* at[3]
        cdef int wanted = self.wanted, role
        cdef Stack stack
        cdef Taps xs
        cdef bint repeats = self.multiplier > 1 and outputs >= FEW_CHANNELS and wanted != IMAGES
        cdef double* repeated = <double*>scratch(g.x.inputs * outputs * sizeof(double)) if repeats else NULL
        cdef Py_ssize_t channels = outputs if repeats else g.channels, held = -1
        if repeats and repeated == NULL:
            return NO_MEMORY
        memset(<double*>operands[2] + start * unit_sizes[wanted], 0, (stop - start) * unit_sizes[wanted] * 8)
        if wanted == OUTPUT:
            first, end = start, stop
        elif wanted == IMAGES:  # the lines of the images that the range touches
            first = start // (g.z.inputs * g.y.inputs) * g.z.outputs * g.y.outputs
            end = min(ceil_div(stop, g.z.inputs * g.y.inputs) * g.z.outputs * g.y.outputs, end)
        for line in range(first, end):
            stack = stack_under(g, line)
            for k in range(stack.deep.first, stack.deep.end):
                for i in range(stack.down.first, stack.down.end):
                    for j in range(g.x.taps):
                        units = [line_of(g, &stack, k, i), (k * g.y.taps + i) * g.x.taps + j, line]
                        if start <= units[wanted] < stop:
                            for role in range(3):
                                at[role] = <double*>operands[self.positions[role]] + units[role] * unit_sizes[role]
                            xs = outputs_inside(&g.x, j)
                            if repeats and held != units[0]:
                                held = units[0]
                                repeat_channels(repeated, at[0], unit_sizes[0], self.multiplier)
                            self.add_run(g, repeated if repeats else at[0], at[1], at[2], xs, channels)
        return OK

    cdef void add_run(
        self, const Geometry* g, double* pixels, double* weights, double* out, Taps xs, Py_ssize_t channels
    ) noexcept nogil:
        cdef Py_ssize_t outputs = g.channels * self.multiplier, step = g.x.stride * channels, count = xs.end - xs.first
        cdef Py_ssize_t multiplier = 1 if channels == outputs else self.multiplier, x, channel, column
        pixels, out = pixels + xs.origin * channels + xs.first * step, out + xs.first * outputs
        if multiplier == 1 and channels >= FEW_CHANNELS:
            for x in range(count):
                add_products(self.wanted, pixels + x * step, weights, out + x * channels, channels, 1, 1, 1)
            return
        for channel in range(channels):
            for column in range(channel * multiplier, (channel + 1) * multiplier):
                add_products(self.wanted, pixels + channel, weights + column, out + column, count, step, 0, outputs)
