# The functions that compute one line of a depthwise convolution. Part of depthwise.pyx.

cdef enum:
    STRIP = 7  # neighbouring outputs, whose sums share the registers with a row of the filter
    SHORT_STRIP = 4
    MOST_TAPS = 5  # of that row at a time
    MOST_PADDED = 8  # times its length, for a line to be copied

# A row of the filter, and the line that it falls on, or NULL in the padding.
cdef struct Row:
    const float* image
    const float* weights

# How neighbouring pixels of few channels share a vector. With a stride, the lanes between them are idle.
cdef struct Sharing:
    Py_ssize_t pixels
    int channels[LANES]  # that of each lane
    int sources[LANES]  # the lane of each number that is written

# One line of the output.
cdef struct Line:
    const Row* rows
    const float* bias
    const float* residual
    float* out
    Py_ssize_t filter_rows, channels, tap_step
    Py_ssize_t start, pitch, out_pitch  # the first pixel of a row's line that is read, and the steps to the next pixels
    float low, high
    const float** pixels  # room for the address of every pixel that the line reads
    const float* zeros  # a pixel that stands for padding; if lines are copied, a whole copy
    const Sharing* sharing
    const int* group_lanes  # for each of a group's `depth` inputs, the lane in which each output finds it
    Py_ssize_t depth

ctypedef void (*line_function)(Line line, const Geometry* g) noexcept nogil


cdef inline Py_ssize_t sliding_span(const Geometry* g) noexcept nogil:
    return (g.x.outputs + SHORT_STRIP - 2) * g.x.stride + g.x.taps


cdef void point_at_rows(const Line* line, const Geometry* g, Py_ssize_t span) noexcept nogil:
    cdef Py_ssize_t end = min(g.x.before + g.x.inputs, span), first, row, i
    cdef Py_ssize_t pitch = line.pitch
    cdef const float** entries
    cdef const float* pixel
    for row in range(line.filter_rows):
        entries = line.pixels + row * span
        pixel = line.rows[row].image
        first = min(g.x.before, span) if pixel != NULL else end
        for i in range(first):
            entries[i] = line.zeros
        for i in range(first, end):
            entries[i] = pixel + line.start
            pixel += pitch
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
        entry[row * span] = image + line.start + column * line.pitch if is_inside and image != NULL else line.zeros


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
        offset += line.out_pitch


cdef inline void start_strip(const Line* line, vfloat* sums, Py_ssize_t channel, Py_ssize_t count) noexcept nogil:
    cdef vfloat bias = splat(0) if line.bias == NULL else load_up_to(line.bias + channel, count)
    cdef int i
    for i in range(STRIP):
        sums[i] = bias


cdef inline void add_taps(
    vfloat* sums, int strip, const float** pixels, Py_ssize_t channel, const float* weights, Py_ssize_t count,
    Py_ssize_t step, int taps, int stride, bint deals=False, const int* lanes=NULL,
) noexcept nogil:
    """With constant `taps` and `stride`, the compiler loads each pixel once for all the sums that it belongs to."""
    cdef Py_ssize_t i, tap
    cdef vfloat[MOST_TAPS] factors
    cdef vfloat pixel
    for tap in range(taps):
        factors[tap] = load_input(weights + tap * step, count)
    for i in range(strip):
        for tap in range(taps):
            pixel = load(pixels[i * stride + tap] + channel)
            sums[i] = fma(permute(pixel, lanes) if deals else pixel, factors[tap], sums[i])


cdef inline void slide_strip(
    const Line* line, const Geometry* g, Py_ssize_t x, int strip, Py_ssize_t taps, int stride, Py_ssize_t count,
    bint deals,
) noexcept nogil:
    """A vector has `count` channels. The last one overlaps the one before."""
    cdef vfloat[STRIP] sums
    cdef Py_ssize_t channels = line.channels, step = line.tap_step, span = sliding_span(g)
    cdef Py_ssize_t vector, channel, row, rest, k
    cdef const float** pixels
    cdef const float* weights
    cdef const int* lanes
    for vector from 0 <= vector < channels by LANES:
        channel = min(vector, channels - count)
        start_strip(line, sums, channel, count)
        for row in range(line.filter_rows):
            pixels, weights, rest = line.pixels + row * span + x * stride, line.rows[row].weights + channel, taps
            if deals:
                for k in range(line.depth):
                    lanes = line.group_lanes + k * LANES
                    add_taps(sums, strip, pixels, channel, weights + k * channels, count, step, 3, stride, True, lanes)
                continue
            while rest > 5 or rest == 4:
                add_taps(sums, strip, pixels, channel, weights, count, step, 4, stride)
                pixels, weights, rest = pixels + 4, weights + 4 * step, rest - 4
            if rest == 5:
                add_taps(sums, strip, pixels, channel, weights, count, step, 5, stride)
            elif rest == 3:
                add_taps(sums, strip, pixels, channel, weights, count, step, 3, stride)
            elif rest == 2:
                add_taps(sums, strip, pixels, channel, weights, count, step, 2, stride)
            elif rest == 1:
                add_taps(sums, strip, pixels, channel, weights, count, step, 1, stride)
        write_strip(line, sums, x * line.out_pitch + channel, min(g.x.outputs - x, strip), count)


cdef inline bint wants_long_strip(Py_ssize_t rest) noexcept nogil:
    return rest > SHORT_STRIP and rest != 2 * SHORT_STRIP


cdef inline void sliding(
    Line line, const Geometry* g, Py_ssize_t taps, int stride, Py_ssize_t count, bint deals
) noexcept nogil:
    cdef Py_ssize_t x = 0
    point_at_rows(&line, g, sliding_span(g))
    while wants_long_strip(g.x.outputs - x):
        slide_strip(&line, g, x, STRIP, taps, stride, count, deals)
        x += STRIP
    while x < g.x.outputs:
        slide_strip(&line, g, x, SHORT_STRIP, taps, stride, count, deals)
        x += SHORT_STRIP


cdef inline void sliding_by_stride(
    Line line, const Geometry* g, Py_ssize_t taps, Py_ssize_t count, bint deals=False
) noexcept nogil:
    if g.x.stride == 1:
        sliding(line, g, taps, 1, count, deals)
    else:
        sliding(line, g, taps, 2, count, deals)


cdef void three_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 3, LANES)


cdef void three_taps_in_groups(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 3, LANES, True)


cdef void five_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, 5, LANES)


cdef void any_taps(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, g.x.taps, LANES)


cdef void few_channels(Line line, const Geometry* g) noexcept nogil:
    sliding_by_stride(line, g, g.x.taps, line.channels % <size_t>LANES)


cdef void dilated(Line line, const Geometry* g) noexcept nogil:
    """For a stride of 1. Outputs that are a dilation apart slide together."""
    cdef Geometry part = g[0]
    cdef Py_ssize_t dilation = g.x.dilation, first, x
    part.x.dilation, line.pitch, line.out_pitch = 1, dilation * line.channels, dilation * line.channels
    for x in range(dilation):
        part.x.before, part.x.outputs = ceil_div(max(g.x.before - x, 0), dilation), ceil_div(g.x.outputs - x, dilation)
        first = x - g.x.before + part.x.before * dilation
        part.x.inputs, line.start = ceil_div(g.x.inputs - first, dilation), first * line.channels
        choose_function(&part, line.channels)(line, &part)
        line.out, line.residual = line.out + line.channels, shifted(line.residual, line.channels)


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
    write_strip(line, sums, x * line.out_pitch + channel, g.x.outputs - x, count)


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
    """Of a line with its padding, and with all that the last vector reads."""
    cdef Py_ssize_t reach = (g.x.outputs - 1) * g.x.stride + (g.x.taps - 1) * g.x.dilation + 1
    return round_up(max(reach, g.x.before + g.x.inputs) * channels + LANES, LANES)


cdef inline Py_ssize_t pixels_in_vector(const Geometry* g, Py_ssize_t channels) noexcept nogil:
    return ceil_div(LANES // channels, g.x.stride)


cdef Sharing share_vector(const Geometry* g, Py_ssize_t channels) noexcept nogil:
    cdef Sharing sharing
    cdef Py_ssize_t i
    sharing.pixels = pixels_in_vector(g, channels)
    for i in range(LANES):
        sharing.channels[i] = i % channels
        sharing.sources[i] = min(i // channels, sharing.pixels - 1) * g.x.stride * channels + i % channels
    return sharing


cdef inline void shared_strip(const Line* line, const Geometry* g, Py_ssize_t x, int strip) noexcept nogil:
    """Vectors past the end of the line repeat its last pixel."""
    cdef const Sharing* sharing = line.sharing
    cdef Py_ssize_t channels = line.channels, pixels = sharing.pixels, row, tap, i
    cdef Py_ssize_t[STRIP] starts
    cdef vfloat[STRIP] sums
    cdef vfloat weight
    cdef const float* source
    start_strip(line, sums, 0, channels)
    for i in range(strip):
        sums[i] = permute(sums[i], sharing.channels)
        starts[i] = min(x + i * pixels, g.x.outputs - 1) * g.x.stride * channels
    for row in range(line.filter_rows):
        source = line.zeros if line.rows[row].image == NULL else line.rows[row].image - g.x.before * channels
        for tap in range(g.x.taps):
            weight = permute(load_input(line.rows[row].weights + tap * line.tap_step, channels), sharing.channels)
            for i in range(strip):
                sums[i] = fma(load(source + starts[i]), weight, sums[i])
            source += g.x.dilation * channels
    for i in range(strip):
        if x < g.x.outputs:
            write_vector(line, permute(sums[i], sharing.sources), x * channels, min(pixels, g.x.outputs - x) * channels)
        x += pixels


cdef void several_pixels(Line line, const Geometry* g) noexcept nogil:
    cdef Py_ssize_t x = 0, pixels = line.sharing.pixels
    while g.x.outputs - x > SHORT_STRIP * pixels:
        shared_strip(&line, g, x, STRIP)
        x += STRIP * pixels
    if g.x.outputs - x > pixels:
        shared_strip(&line, g, x, SHORT_STRIP)
    elif x < g.x.outputs:
        shared_strip(&line, g, x, 1)


cdef line_function choose_function(const Geometry* g, Py_ssize_t outputs) noexcept nogil:
    cdef bint slides = g.x.dilation == 1 and g.x.stride <= 2
    if 0 < outputs < LANES and padded_size(g, 1) <= MOST_PADDED * (g.x.inputs + g.x.outputs + g.x.taps + LANES):
        return few_channels if slides and pixels_in_vector(g, outputs) == 1 else several_pixels
    if outputs >= LANES and g.x.stride == 1 < g.x.dilation <= g.x.outputs // SHORT_STRIP and g.x.taps > 2:
        return dilated
    if outputs < LANES or not slides:
        return any_filter
    return three_taps if g.x.taps == 3 else five_taps if g.x.taps == 5 else any_taps
