# Transposed convolution, by the products of conv_rows.pxi. Each phase of the lines has a matrix of its own.
# Part of conv.pyx.

cdef enum:
    MOST_SPREAD_COLUMNS = 1024
    MOST_PHASE_TAPS = 16
    FEWEST_SPREAD_ROWS = 4 * BLOCK_ROWS  # or else threads had better share the weights

cdef struct TransposedSetup:
    Work work
    Geometry geometry  # of the convolution that is transposed, whose inputs are the result
    Py_ssize_t lines, band, stretch  # a unit of work is a band of places down, or a stretch of the pixels across one


def transposing_pays(gradient_shape, window, outputs):
    taps = window.size[-1]
    is_narrow = 1 < taps * outputs <= MOST_SPREAD_COLUMNS and taps <= MOST_PHASE_TAPS * window.strides[-1]
    return is_narrow and prod(gradient_shape[:-1]) >= FEWEST_SPREAD_ROWS


def pack_transposed(filters, window):
    cdef TransposedConv kernel = TransposedConv((1,) * (filters.ndim - 1) + filters.shape[-2:-1], window, filters.shape)
    cdef PackedWeights packed = PackedWeights.__new__(PackedWeights)
    cdef const float[::1] flat = np.require(filters, np.float32, "CA").reshape(-1)
    packed.shape = filters.shape
    packed.allocate(1, flat.shape[0] // kernel.columns, kernel.columns)
    kernel.pack(packed.data, &flat[0])
    packed.is_finite = is_finite(&flat[0], flat.shape[0])
    return packed


@cython.final
cdef class TransposedConv(PackedConv):
    cdef Py_ssize_t channels, outputs, columns
    cdef Finish plain

    def __init__(self, shape, window, weights, Epilogue epilogue not None = PLAIN):
        read_window(&self.geometry, window)
        self.weights = None if isinstance(weights, tuple) else weights
        filter_shape = weights if self.weights is None else self.weights.shape
        if filter_shape[:-1] != (*window.size, shape[-1]) or phase_taps(&self.geometry.x, 0) > MOST_PHASE_TAPS:
            raise ShapeError(f"a filter {filter_shape} does not fit {shape} and {window}")
        self.outputs, self.channels = filter_shape[-2:]
        self.columns, self.skips_padding = window.size[-1] * self.outputs, True
        self.packed_floats = prod(window.size[:-1]) * self.channels * packed_columns(self.columns)
        self.epilogue, self.finish, self.plain = epilogue, epilogue.for_channels(self.outputs), (<Epilogue>PLAIN).finish
        self.overwrites = (1 + (self.weights is None),) if self.finish.has_residual else ()
        self.sizes, self.setup_bytes = tuple(shape), sizeof(TransposedSetup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef TransposedSetup* setup = <TransposedSetup*>memory
        cdef Geometry g = sized_for_phases(self.geometry, sizes)
        setup.geometry, setup.lines = g, g.images * places_of(&g.z) * places_of(&g.y)
        setup.band, setup.stretch = max(BLOCK_ROWS // max(g.x.outputs, 1), 1), max(g.x.inputs, 1)
        if g.x.outputs > BLOCK_ROWS:
            setup.stretch = even_step(g.x.inputs, (BLOCK_ROWS - phase_taps(&g.x, 0)) * g.x.stride)
        cdef double rows = <double>setup.lines * g.x.outputs
        cdef double cycles = rows * (self.packed_floats / <double>(2 * LANES) + tap_count(&g))
        return divide(&setup.work, ceil_div(setup.lines, setup.band) * ceil_div(g.x.inputs, setup.stretch), cycles)

    cdef Status pack(self, float* packed, const float* weights) noexcept nogil:
        cdef const Geometry* g = &self.geometry
        cdef Py_ssize_t channels = self.channels, columns = self.columns, phase, column, width, k, i
        for phase in range(g.z.stride * g.y.stride):
            for column from 0 <= column < columns by PANEL:
                width = panel_width(columns, column)
                for k from phase // g.y.stride <= k < g.z.taps by g.z.stride:
                    for i from phase % g.y.stride <= i < g.y.taps by g.y.stride:
                        pack_panel(
                            packed, width, weights + ((k * g.y.taps + i) * columns + column) * channels, channels, 1,
                            min(width, columns - column), channels,
                        )
                        packed += width * channels
        return OK

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const TransposedSetup* setup = <const TransposedSetup*>work
        cdef const Geometry* g = &setup.geometry
        cdef Py_ssize_t step = packed_columns(self.columns), stretches = ceil_div(g.x.inputs, setup.stretch)
        cdef Py_ssize_t floats = round_up(BLOCK_ROWS * step + LANES + self.channels, LANES), unit, line, end, x
        cdef float* products = <float*>scratch(
            floats * sizeof(float) + BLOCK_ROWS * phase_taps(&g.z, 0) * phase_taps(&g.y, 0) * sizeof(float*)
        )
        if products == NULL:
            return NO_MEMORY
        memset(products + BLOCK_ROWS * step, 0, (LANES + self.channels) * sizeof(float))
        # Only a tile that is all padding skips it, and a weight that is not finite must not meet any.
        cdef Py_ssize_t together = setup.band if operands[4] else 1
        for unit in range(start, stop):
            x, end = unit % stretches * setup.stretch, min((unit // stretches + 1) * setup.band, setup.lines)
            for line from unit // stretches * setup.band <= line < end by together:
                self.run_phases(
                    g, operands, products, <const float**>(products + floats), line, min(line + together, end), x,
                    min(x + setup.stretch, g.x.inputs),
                )
        return OK

    cdef void run_phases(
        self, const Geometry* g, char** operands, float* products, const float** table, Py_ssize_t first_line,
        Py_ssize_t end_line, Py_ssize_t x, Py_ssize_t end_x,
    ) noexcept nogil:
        """Some lines of places, between two columns of the result."""
        cdef Py_ssize_t step = packed_columns(self.columns), phase, line, target, count, i
        cdef Py_ssize_t first = min(max(ceil_div(x + g.x.before - g.x.taps + 1, g.x.stride), 0), g.x.outputs)
        cdef Py_ssize_t width = max(min((end_x - 1 + g.x.before) // g.x.stride + 1, g.x.outputs) - first, 0)
        cdef Py_ssize_t[BLOCK_ROWS] targets
        cdef const float* packed = <float*>operands[0]
        cdef const float* gradient = <float*>operands[1] + first * self.channels
        cdef Left left = Left(table, 0, 0, self.channels, products + BLOCK_ROWS * step + LANES)
        cdef Result result = Result(products, NULL, step, self.plain)
        for phase in range(g.z.stride * g.y.stride):
            left.rows, count = 0, 0
            left.segments = phase_taps(&g.z, phase // g.y.stride) * phase_taps(&g.y, phase % g.y.stride)
            for line in range(first_line, end_line):
                target = point_at_phase(g, &left, gradient, line, phase, width)
                if target >= 0:
                    targets[count], count = target, count + 1
            if left.segments == 0:
                memset(products, 0, left.rows * step * sizeof(float))
            elif left.rows:
                multiply(&left, packed, step, 0, step, &result)
            for i in range(count):
                self.write_line(g, operands, products + (i * width - first) * step, targets[i], x, end_x)
            packed += left.segments * self.channels * step

    cdef void write_line(
        self, const Geometry* g, char** operands, const float* products, Py_ssize_t line, Py_ssize_t start,
        Py_ssize_t end,
    ) noexcept nogil:
        cdef Py_ssize_t step = packed_columns(self.columns), outputs = self.outputs, stride = g.x.stride
        cdef Py_ssize_t pixel = line * g.x.inputs, x, place, phase
        cdef Sweep sweep
        for x in range(start, min(start + stride, end)):
            place, phase = (x + g.x.before) // stride, (x + g.x.before) % stride
            sweep = phase_sweep(&g.x, phase)
            add_along_line(
                result_at(&self.finish, operands, 2, (pixel + x) * outputs, stride * outputs), outputs,
                products + (phase + sweep.before * stride) * outputs, sweep, place, place + ceil_div(end - x, stride),
                step, step - stride * outputs,
            )
        cdef Result result = result_at(&self.finish, operands, 2, (pixel + start) * outputs, outputs)
        activate(&self.finish, result.out, end - start, outputs, outputs)


cdef inline void point_at_run(
    const float** entries, Py_ssize_t segments, Py_ssize_t row, Py_ssize_t end, const float* run, Py_ssize_t step
) noexcept nogil:
    """It fills the last tile, whose other rows a later run sets again."""
    cdef Py_ssize_t first = row % TILE_ROWS, r
    entries += slot(row - first, 0, segments)
    for r in range(first, TILE_ROWS if row < end else 0):
        entries[r] = run + (r - first) * step
    for row from row - first + TILE_ROWS <= row < end by TILE_ROWS:
        entries, run, first = entries + segments * TILE_ROWS, run + (TILE_ROWS - first) * step, 0
        for r in range(TILE_ROWS):
            entries[r] = run + r * step


cdef Py_ssize_t point_at_phase(
    const Geometry* g, Left* left, const float* gradient, Py_ssize_t line, Py_ssize_t phase, Py_ssize_t width
) noexcept nogil:
    """Adds the rows for one phase of a line of places, and returns its line in the result; or -1 if that is cropped."""
    cdef Py_ssize_t plane = line // places_of(&g.y), image = plane // places_of(&g.z), segment = 0, step, k, i
    cdef Py_ssize_t deep = plane % places_of(&g.z), down = line % places_of(&g.y)
    cdef Py_ssize_t z = deep * g.z.stride + phase // g.y.stride - g.z.before
    cdef Py_ssize_t y = down * g.y.stride + phase % g.y.stride - g.y.before
    cdef const float* run
    if not (0 <= z < g.z.inputs and 0 <= y < g.y.inputs):
        return -1
    for k in range(deep, deep - phase_taps(&g.z, phase // g.y.stride), -1):
        for i in range(down, down - phase_taps(&g.y, phase % g.y.stride), -1):
            run, step = left.zeros, 0
            if 0 <= k < g.z.outputs and 0 <= i < g.y.outputs:
                step = left.length
                run = gradient + ((image * g.z.outputs + k) * g.y.outputs + i) * g.x.outputs * step
            point_at_run(left.table + segment * TILE_ROWS, left.segments, left.rows, left.rows + width, run, step)
            segment += 1
    left.rows += width
    return (image * g.z.inputs + z) * g.y.inputs + y
