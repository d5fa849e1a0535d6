# Convolution in which a row of the filter gives the columns of the product. Part of conv.pyx.
#
# Each input pixel is multiplied by all the taps of a row at once, and an output then adds up one part of each of its
# neighbours' products. So few outputs still fill the vectors, and nothing is spent on the padding at the sides.

cdef enum:
    MOST_ROW_COLUMNS = 512
    REACHES = 16  # in a unit of work, of which each multiplies one reach twice
    MOST_REACHED = 16384  # products, between the first tap of a row and the last; a unit's must stay in cache
    NEIGHBOURS = 4  # outputs that are added up together
    FEW_UNITS = 8  # of which an odd number would leave a thread idle for long

cdef struct RowSetup:
    Work work
    Geometry geometry
    Geometry upright  # of the filter's first column, on every input pixel of a line
    Py_ssize_t pixels, unit_pixels


def rows_pay(shape, window, outputs):
    """The costs are of one line, in multiply-adds of vectors. Their factors were fitted to timings of random shapes."""
    (width, channels), taps, runs = shape[-2:], window.size[-1], prod(window.size[:-1])
    if taps == 1 or not 0 < taps * outputs <= MOST_ROW_COLUMNS:
        return False
    if (taps - 1) * window.dilations[-1] * taps * outputs > MOST_REACHED:
        return False
    (*planes, places), vectors = window.positions(*shape[1:-1]), ceil_div(outputs, LANES)
    if outputs >= LANES and shape[0] * prod(planes) * width <= 3 * BLOCK_ROWS:  # threads had better share the weights
        return False
    if channels <= FEW_CHANNELS and window.dilations[-1] == 1:
        patched = places - max((width - taps) // window.strides[-1] + 1, 0)
        starts = places + 8 * patched
    else:
        starts = places * taps * min(channels / <double>SHORTEST_TAP, 1)
    if outputs == 1:
        direct = runs * (places * taps * channels * 4.0 / <double>LANES + 12 * starts)
    else:
        direct = runs * (places * taps * channels * (vectors + 0.4) + 6 * starts)
    products = channels * (ceil_div(taps * outputs, LANES) + 0.5) + 4 * ceil_div(taps * outputs, PANEL)
    return width * runs * products + places * vectors * (3 * taps + 18) < 0.95 * direct


def pack_rows(filters, scale):
    *planes, taps, channels, outputs = filters.shape
    matrix = filters.swapaxes(-3, -2).reshape(*planes, 1, channels, taps * outputs)
    cdef PackedWeights packed = PackedWeights(matrix, None if scale is None else np.resize(scale, taps * outputs))
    return packed if packed.is_finite else None


cdef inline Py_ssize_t row_under(const Geometry* g, Py_ssize_t pixel, Py_ssize_t offset) noexcept nogil:
    """The row of the product that is so far on from an output's first tap, or else the nearest in its line."""
    cdef Py_ssize_t column = pixel % g.x.outputs * g.x.stride - g.x.before + offset
    return pixel // g.x.outputs * g.x.inputs + min(max(column, 0), g.x.inputs)


cdef inline void add_products(
    const Result* result, Py_ssize_t channels, const float* first, int pixels, Py_ssize_t pixel_step, Py_ssize_t taps,
    Py_ssize_t tap_step,
) noexcept nogil:
    """For a constant number of pixels."""
    cdef vfloat[NEIGHBOURS] totals
    cdef vfloat bias = splat(0), low = splat(result.finish.low), high = splat(result.finish.high)
    cdef Py_ssize_t channel, count, tap, i
    for channel from 0 <= channel < channels by LANES:
        count = channels - channel
        if result.finish.bias != NULL:
            bias = load_up_to(result.finish.bias + channel, count)
        for i in range(pixels):
            totals[i] = bias
        for tap in range(taps):
            for i in range(pixels):
                totals[i] = totals[i] + load(first + i * pixel_step + tap * tap_step + channel)
        for i in range(pixels if result.residual != NULL else 0):
            totals[i] = totals[i] + load_up_to(result.residual + i * result.stride + channel, count)
        for i in range(pixels):
            store_up_to(result.out + i * result.stride + channel, clamp(totals[i], low, high), count)


cdef void add_along_line(
    Result result, Py_ssize_t channels, const float* line, Sweep sweep, Py_ssize_t x, Py_ssize_t end, Py_ssize_t step,
    Py_ssize_t tap_step,
) noexcept nogil:
    """The outputs from `x`, at which `result` points, to `end`. The products of each input pixel take a `step`."""
    cdef Py_ssize_t end_whole = min(outputs_inside(&sweep, sweep.taps - 1).end, end), taken
    cdef const float* first
    cdef Taps taps
    while x < end:
        taps = taps_inside(&sweep, x)
        first = line + taps.origin * step + taps.first * tap_step
        if taps.origin >= 0 and end_whole - x >= NEIGHBOURS:
            taken = NEIGHBOURS
            add_products(&result, channels, first, NEIGHBOURS, sweep.stride * step, sweep.taps, tap_step)
        else:
            taken = 1
            add_products(&result, channels, first, 1, 0, taps.end - taps.first, tap_step)
        result.out, x = result.out + taken * result.stride, x + taken
        result.residual = shifted(result.residual, taken * result.stride)


@cython.final
cdef class RowConv(PackedConv):
    cdef Conv upright
    cdef Py_ssize_t outputs
    cdef object direct

    def __init__(self, shape, window, weights, Epilogue epilogue not None, direct=None):
        read_window(&self.geometry, window)
        taps = window.size[-1]
        if isinstance(weights, tuple):
            if weights[:-2] != window.size:
                raise ShapeError(f"a filter {weights} does not fit {window}")
            weights = (*weights[:-3], 1, weights[-2], taps * weights[-1])
        self.upright = Conv(shape, window._replace(size=(*window.size[:-1], 1)), weights)
        self.weights, self.packed_floats = self.upright.weights, self.upright.packed_floats
        self.outputs, self.direct = self.upright.columns // taps, direct
        self.epilogue, self.finish = epilogue, epilogue.for_channels(self.outputs)
        self.overwrites = (1 + (self.weights is None),) if self.finish.has_residual else ()
        self.sizes, self.setup_bytes = tuple(shape), sizeof(RowSetup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef RowSetup* setup = <RowSetup*>memory
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t reach = (g.x.taps - 1) * g.x.dilation, lines = output_lines(&g)
        cdef Py_ssize_t rows = max(<Py_ssize_t>BLOCK_ROWS, REACHES * reach)
        setup.geometry, setup.upright, setup.pixels = g, g, lines * g.x.outputs
        setup.upright.x = Sweep(g.x.inputs, g.x.inputs, 1, 1, 1, 0, 0)
        if g.x.inputs > 2 * rows:
            setup.unit_pixels = even_step(g.x.outputs, ceil_div(2 * rows - reach, g.x.stride))
        else:
            setup.unit_pixels = max(BLOCK_ROWS // max(g.x.inputs, 1), 1) * max(g.x.outputs, 1)
        cdef Py_ssize_t units = ceil_div(setup.pixels, setup.unit_pixels)
        if 0 < units < FEW_UNITS:
            setup.unit_pixels = ceil_div(setup.pixels, round_up(units, 2))
        cdef double cycles = <double>lines * g.x.inputs * self.packed_floats / <double>(2 * LANES)
        return divide(&setup.work, ceil_div(setup.pixels, setup.unit_pixels), cycles + setup.pixels * g.x.taps)

    cdef Status pack(self, float* packed, const float* weights) noexcept nogil:
        cdef Py_ssize_t channels = self.upright.length, columns = self.upright.columns, outputs = self.outputs
        cdef Py_ssize_t size = self.upright.depth * columns, row, tap
        if not is_finite(weights, size):  # it would make NaN of the padding
            return BAD_VALUE
        cdef float* matrix = <float*>scratch(size * sizeof(float))
        if matrix == NULL:
            return NO_MEMORY
        for row in range(self.upright.segments):
            for tap in range(self.geometry.x.taps):
                copy_matrix(
                    <char*>(matrix + row * channels * columns + tap * outputs), <const char*>weights,
                    Axis(channels, outputs, columns), Axis(outputs, 1, 1), sizeof(float),
                )
                weights += channels * outputs
        return self.upright.pack(packed, matrix)

    def recover(self, sizes, *operands):
        self.direct(sizes)(*operands)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const RowSetup* setup = <const RowSetup*>work
        cdef const Geometry* g = &setup.geometry
        cdef Py_ssize_t segments = self.upright.segments, channels = g.channels, columns = self.upright.columns
        cdef Py_ssize_t step = packed_columns(columns), unit, pixel, end, first_row, rows, row, floats
        cdef Py_ssize_t outputs = self.outputs, x, count
        cdef float* products
        cdef float* zeros
        cdef const float** table
        cdef Piece piece
        cdef Left left
        cdef Result result
        for unit in range(start, stop):
            pixel, end = unit * setup.unit_pixels, min((unit + 1) * setup.unit_pixels, setup.pixels)
            first_row = row_under(g, pixel, 0)
            rows = row_under(g, end - 1, (g.x.taps - 1) * g.x.dilation + 1) - first_row
            floats = round_up(rows * step + LANES + channels, LANES)
            products = <float*>scratch(floats * sizeof(float) + BLOCK_ROWS * segments * sizeof(float*))
            if products == NULL:
                return NO_MEMORY
            zeros, table = products + rows * step + LANES, <const float**>(products + floats)
            memset(zeros - LANES, 0, (LANES + channels) * sizeof(float))
            for row from 0 <= row < rows by BLOCK_ROWS:
                piece = Piece(0, first_row + row, min(<Py_ssize_t>BLOCK_ROWS, rows - row), 0, step)
                self.upright.point_at_windows(&setup.upright, table, <float*>operands[1], &piece, zeros)
                left = Left(table, piece.rows, segments, channels, zeros)
                result = Result(products + row * step, NULL, step, self.upright.finish)
                multiply(&left, <float*>operands[0], step, 0, step, &result)
            products -= first_row * step
            while pixel < end:
                x, result = pixel % g.x.outputs, result_at(&self.finish, operands, 2, pixel * outputs, outputs)
                count = min(g.x.outputs - x, end - pixel)
                add_along_line(
                    result, outputs, products + pixel // g.x.outputs * g.x.inputs * step, g.x, x, x + count, step,
                    g.x.dilation * step + outputs,
                )
                activate(&self.finish, result.out, count, outputs, outputs)
                pixel += count
        return OK
