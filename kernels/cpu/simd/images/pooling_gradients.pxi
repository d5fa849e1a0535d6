# The gradients of pooling. Part of pooling.pyx.

cdef enum:
    SMALL_WINDOW = 9  # pixels, to all of which a vector is added sooner than its lanes are to their peaks
    TINY_WINDOW = 4  # the same for a vector that is not full
    FEW_WINDOWS = 64  # down all images: with so few, each cut between tasks costs a noticeable part
    FEW_CHANNELS = 4  # so many go faster as scalars: a partial store holds up the load of the next pixel


cdef inline Py_ssize_t column_peaks_size(const Geometry* g) noexcept nogil:
    return round_up(g.x.inputs * g.channels, LANES) + LANES


cdef void find_column_peaks(const Geometry* g, float* peaks, const float* images, const Box* box) noexcept nogil:
    """For every column of a line of boxes: the maxima, without NaN, and after them the lines down to the first."""
    cdef Py_ssize_t size = g.x.inputs * g.channels, room = column_peaks_size(g), at, k, i
    cdef vfloat best, value
    cdef vint lines
    for at from 0 <= at < room by LANES:
        best, lines = splat(-INFINITY), splat_int(0)
        for k in range(box.depth if at < size else 0):
            for i in range(box.height):
                value = load_up_to(images + (box.line + lines_on(g, k, i)) * size + at, size - at)
                lines, best = pick(less(best, value), splat_int(lines_on(g, k, i)), lines), larger(value, best)
        store(peaks + at, best)
        store(peaks + room + at, from_bits(lines))


cdef inline Peaks peaks_of_columns(
    const Geometry* g, const float* column, const float* images, const Box* box, Py_ssize_t count
) noexcept nogil:
    """What `find_peaks` gives, from the result of `find_column_peaks`."""
    cdef Py_ssize_t room = column_peaks_size(g), j
    cdef vfloat first = load_up_to(images + offset_of(g, box, 0), count), best, value
    cdef vint is_better, lines
    cdef Peaks peaks
    column += box.column * g.channels
    best, peaks.lines, peaks.columns = load(column), bits(load(column + room)), splat_int(0)
    for j in range(1, box.width):
        column += g.x.dilation * g.channels
        value, lines = load(column), bits(load(column + room))
        is_better = less(best, value) | (equal(best, value) & (lines - peaks.lines) >> 31)
        best = larger(value, best)
        peaks.lines = pick(is_better, lines, peaks.lines)
        peaks.columns = pick(is_better, splat_int(j * g.x.dilation), peaks.columns)
    peaks.lines, peaks.columns = peaks.lines & equal(first, first), peaks.columns & equal(first, first)
    return peaks


cdef inline vint equal_ints(vint lanes, int number) noexcept nogil:
    """A mask, for numbers that are not negative."""
    return ((lanes ^ splat_int(number)) - splat_int(1)) >> 31


cdef inline void hand_back(
    Fold fold, const Geometry* g, float* out, const float* images, const Box* box, vfloat gradient, Py_ssize_t count,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """Add the shares of a box's pixels, as far as they are in the lines from `start` to `stop`."""
    cdef Peaks peaks
    cdef vfloat share = gradient / splat(box.depth * box.height * box.width), of_line
    cdef Py_ssize_t k, i, j, lines
    cdef float* pixel
    if fold == MAX:
        peaks = find_peaks(g, images, box, count)
    for k in range(box.depth):
        for i in range(box.height):
            lines = lines_on(g, k, i)
            if not start <= box.line + lines < stop:
                continue
            pixel = out + offset_of(g, box, lines)
            if fold == MAX:
                of_line = select(equal_ints(peaks.lines, lines), gradient, splat(0))
            for j in range(box.width):
                if fold == MAX:
                    share = select(equal_ints(peaks.columns, j * g.x.dilation), of_line, splat(0))
                store_up_to(pixel, load_up_to(pixel, count) + share, count)
                pixel += g.x.dilation * g.channels


cdef inline void hand_back_scalars(
    Fold fold, const Geometry* g, real* out, const real* images, Box box, const real* gradient,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """The same for all channels of a line of boxes."""
    cdef Py_ssize_t channels = g.channels, x, channel, peak, k, i
    cdef real share
    cdef real* pixel
    for x in range(g.x.outputs):
        move_box(g, &box, x)
        for channel in range(channels if fold == MAX else 0):
            peak = find_peak(g, images + channel, &box)
            if start * g.x.inputs <= peak < stop * g.x.inputs:
                out[peak * channels + channel] += gradient[channel]
        share = <real>1 / (box.depth * box.height * box.width)
        for k in range(0 if fold == MAX else box.depth):
            for i in range(box.height):
                pixel = out + offset_of(g, &box, lines_on(g, k, i))
                for _ in range(box.width if start <= box.line + lines_on(g, k, i) < stop else 0):
                    if channels <= FEW_CHANNELS:
                        for channel in range(FEW_CHANNELS):  # a constant, so that it is unrolled
                            if channel < channels:
                                pixel[channel] += gradient[channel] * share
                    else:
                        for channel in range(channels):
                            pixel[channel] += gradient[channel] * share
                    pixel += g.x.dilation * channels
        gradient += channels


cdef void hand_back_line(
    Fold fold, const Geometry* geometry, float* out, const float* images, Box box, const float* gradients,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    cdef Geometry g = geometry[0]
    cdef Py_ssize_t x, channel, count
    cdef vfloat gradient
    if g.channels <= FEW_CHANNELS:
        hand_back_scalars(fold, &g, out, images, box, gradients, start, stop)
        return
    for x in range(g.x.outputs):
        move_box(&g, &box, x)
        for channel from 0 <= channel < g.channels by LANES:
            count = g.channels - channel
            gradient = load_up_to(gradients + x * g.channels + channel, count)
            if fold == MAX:
                hand_back(MAX, &g, out + channel, images + channel, &box, gradient, count, start, stop)
            else:
                hand_back(SUM, &g, out + channel, NULL, &box, gradient, count, start, stop)


cdef void hand_back_by_axes(
    const Geometry* g, float* out, float* shares, Box box, const float* gradients, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """The gradient of means: across into one line of `shares`, and from there down."""
    cdef Py_ssize_t size = g.x.inputs * g.channels, line, k, i, j
    memset(shares, 0, size * sizeof(float))
    hand_back_line(SUM, g, shares, NULL, Box(0, 0, 1, 1, 0), gradients, 0, 1)
    for j in range(size):
        shares[j] /= box.depth * box.height
    for k in range(box.depth):
        for i in range(box.height):
            line = box.line + lines_on(g, k, i)
            for j in range(size if start <= line < stop else 0):
                out[line * size + j] += shares[j]


cdef void hand_back_to_peaks(
    const Geometry* geometry, float* out, float* columns, const float* images, Box box, const float* gradients,
    Py_ssize_t start, Py_ssize_t stop,
) noexcept nogil:
    """The gradient of maxima, lane by lane. A peak in another task's lines becomes a zero for one of this task's."""
    cdef Geometry g = geometry[0]
    cdef Py_ssize_t x, channel, count, i
    cdef vint first = splat_int(max(start - box.line, 0)), outside
    cdef vint last = splat_int(min(stop - 1 - box.line, lines_on(&g, box.depth - 1, box.height - 1)))
    cdef int32_t[LANES] offsets
    cdef float[LANES] shares
    cdef float* corner
    cdef Peaks peaks
    find_column_peaks(&g, columns, images, &box)
    for x in range(g.x.outputs):
        move_box(&g, &box, x)
        for channel from 0 <= channel < g.channels by LANES:
            count, corner = g.channels - channel, out + offset_of(&g, &box, 0) + channel
            peaks = peaks_of_columns(&g, columns + channel, images + channel, &box, count)
            outside = ((peaks.lines - first) | (last - peaks.lines)) >> 31
            peaks.columns += pick(outside, first, peaks.lines) * splat_int(g.x.inputs)
            peaks.columns = peaks.columns * splat_int(g.channels) + lane_numbers()
            memcpy(offsets, &peaks.columns, sizeof(vint))
            store(shares, select(outside, splat(0), load_up_to(gradients + channel, count)))
            for i in range(min(<Py_ssize_t>LANES, count)):
                corner[offsets[i]] += shares[i]
        gradients += g.channels


cdef inline bint goes_by_peaks(const Geometry* g) noexcept nogil:
    cdef Py_ssize_t span = (lines_on(g, g.z.taps - 1, g.y.taps - 1) + 1) * g.x.inputs * g.channels
    return tap_count(g) > (SMALL_WINDOW if g.channels >= LANES else TINY_WINDOW) and <size_t>span < INT32_MAX


cdef class PoolGradient(Pool):
    """A unit of work is a line of the result. Windows that span two tasks' lines are looked at by both."""

    def __init__(self, str function, shape, window, bint is_double=False):
        super().__init__(function, shape, window)
        self.is_double = is_double

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        cdef Py_ssize_t lines = g.images * g.z.inputs * g.y.inputs * has_pixels(&g)
        cdef double cycles = divide_windows(memory, g, lines, 5)
        if lines < FEW_WINDOWS * lines_on(&g, g.z.taps - 1, g.y.taps - 1):
            (<Work*>memory).tasks_per_thread = 1
        return cycles

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Geometry g = (<const Setup*>work).geometry
        cdef const float* images = <float*>operands[0]
        cdef const float* gradients = <float*>operands[self.fold == MAX]
        cdef float* out = <float*>operands[1 + (self.fold == MAX)]
        cdef Py_ssize_t inputs = g.z.inputs * g.y.inputs, outputs = g.z.outputs * g.y.outputs
        cdef Py_ssize_t line_size = g.x.inputs * g.channels * (1 + self.is_double), cleared = start  # in floats
        cdef Py_ssize_t line, end, first
        cdef bint by_axes = self.fold != MAX and g.z.taps * g.y.taps > 2 and g.x.taps > g.x.stride
        cdef bint by_peaks = self.fold == MAX and goes_by_peaks(&g)
        cdef float* shares = <float*>scratch((by_axes + 2 * by_peaks) * column_peaks_size(&g) * sizeof(float))
        cdef Box box
        if shares == NULL:
            return NO_MEMORY
        for line in range(start // inputs * outputs, ceil_div(stop, inputs) * outputs):
            box = box_under(&g, line)
            end = min(box.line + lines_on(&g, box.depth - 1, box.height - 1) + 1, stop)
            if end <= start or box.line >= stop:
                continue
            if cleared < end:
                memset(out + cleared * line_size, 0, (end - cleared) * line_size * sizeof(float))
                cleared = end
            first = line * g.x.outputs * g.channels
            if self.is_double:
                hand_back_scalars(
                    self.fold, &g, <double*>out, <double*>images, box, <double*>gradients + first, start, stop
                )
            elif by_peaks:
                hand_back_to_peaks(&g, out, shares, images, box, gradients + first, start, stop)
            elif by_axes:
                hand_back_by_axes(&g, out, shares, box, gradients + first, start, stop)
            else:
                hand_back_line(self.fold, &g, out, images, box, gradients + first, start, stop)
        memset(out + cleared * line_size, 0, (stop - cleared) * line_size * sizeof(float))
        return OK
