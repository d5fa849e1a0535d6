# The gradient of a strided depthwise convolution for its images, a phase of a line at a time. Part of depthwise.pyx.

cdef enum:
    CACHED_LINES = 4  # of the result, from one phase to the next


cdef Py_ssize_t rows_that_reach(
    const Geometry* g, Row* rows, Py_ssize_t line, const float* gradient, const float* weights
) noexcept nogil:
    """Fills in those of the filter that add to a line of the result, and counts them."""
    cdef Py_ssize_t plane = line // g.y.inputs, z = plane % g.z.inputs + g.z.before, y = line % g.y.inputs + g.y.before
    cdef Py_ssize_t count = 0, deep = z // g.z.stride, down, source, k, i
    for k from z % g.z.stride <= k < g.z.taps by g.z.stride:
        down, source = y // g.y.stride, (plane // g.z.inputs * g.z.outputs + deep) * g.y.outputs
        for i from y % g.y.stride <= i < g.y.taps by g.y.stride:
            if 0 <= deep < g.z.outputs and 0 <= down < g.y.outputs:
                rows[count].image = gradient + (source + down) * g.x.outputs * g.channels
                rows[count].weights = weights + (k * g.y.taps + i) * g.x.taps * g.channels
                count += 1
            down -= 1
        deep -= 1
    return count


@cython.final
cdef class TransposedDepthwise(RangeKernel):
    cdef Geometry geometry
    cdef object redo

    def __init__(self, shape, window, redo):
        read_window(&self.geometry, window)
        self.sizes, self.setup_bytes, self.redo = tuple(shape), sizeof(Setup), redo

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Geometry g = sized_for_phases(self.geometry, sizes)
        cdef Py_ssize_t lines = g.images * g.z.inputs * g.y.inputs
        setup.geometry, setup.function = g, any_taps if g.channels >= LANES else any_filter
        cdef double pixels = <double>lines * g.x.inputs + <double>output_lines(&g) * g.x.outputs * tap_count(&g)
        return divide(&setup.work, lines, pixels * ceil_div(g.channels, LANES))

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>setup).geometry
        if not is_finite(operands[1], tap_count(g) * g.channels):  # the lines are padded, which must add nothing
            return BAD_VALUE
        return RangeKernel.run(self, setup, operands)

    def recover(self, sizes, gradient, weights, result):
        result[...] = self.redo(gradient, weights, np.array(result.shape))

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Geometry part = g[0]
        cdef Py_ssize_t channels = g.channels, stride = g.x.stride, most_rows = g.z.taps * g.y.taps, number, x, phase
        cdef Py_ssize_t entries = most_rows * (g.x.inputs + (g.x.taps + 1) * STRIP), zeros = round_up(channels, LANES)
        cdef float* memory = <float*>scratch(zeros * sizeof(float) + entries * sizeof(float*) + most_rows * sizeof(Row))
        if memory == NULL:
            return NO_MEMORY
        cdef Row* rows = <Row*>(<const float**>(memory + zeros) + entries)
        cdef Line line
        memset(&line, 0, sizeof(Line))
        memset(memory, 0, zeros * sizeof(float))
        line.zeros, line.pixels, line.rows = memory, <const float**>(memory + zeros), rows
        line.channels, line.pitch, line.out_pitch = channels, channels, stride * channels
        line.tap_step, line.low, line.high = -stride * channels, -INFINITY, INFINITY
        cdef const float* last_tap
        cdef Py_ssize_t first
        for first from start <= first < stop by CACHED_LINES:
            for x in range(min(stride, g.x.inputs)):
                phase = (x + g.x.before) % stride
                part.x = phase_sweep(&g.x, phase)
                last_tap = <float*>operands[1] + (phase + part.x.before * stride) * channels
                line.start = narrow_to(&part.x, (x + g.x.before) // stride, ceil_div(g.x.inputs - x, stride)) * channels
                for number in range(first, min(first + CACHED_LINES, stop)):
                    line.filter_rows = rows_that_reach(g, rows, number, <float*>operands[0], last_tap)
                    line.out = <float*>operands[2] + (number * g.x.inputs + x) * channels
                    (<const Setup*>work).function(line, &part)
        return OK
