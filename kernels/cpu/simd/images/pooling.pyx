"""Pooling of float32 images and volumes. Its gradient and the positions of maxima take float64 too."""

from libc.float cimport FLT_MAX
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, Sweep, Taps, line_of, output_lines, outputs_inside, read_window, sized, stack_under,
    tap_count, taps_inside,
)
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide, round_up
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, bits, equal, from_bits, lane_numbers, larger, less, load, load_up_to, select, splat, splat_int, store,
    store_up_to, vfloat, vint,
)

cdef enum:
    CHAINS = 4  # independent accumulators

ctypedef fused real:
    float
    double

cdef enum Fold:
    SUM, MAX, FMAX, MAXIMUM

cdef struct Setup:
    Work work
    Geometry geometry

# The part of a window that is inside the image: the line and column of its first pixel, and its extent in taps.
cdef struct Box:
    Py_ssize_t line, column, depth, height, width

# For each lane, the lines and the columns from the first pixel of a box to its first maximum.
cdef struct Peaks:
    vint lines, columns

FOLDS = {"max": MAX, "fmax": FMAX, "maximum": MAXIMUM, "mean": SUM}


cdef inline bint has_pixels(const Geometry* g) noexcept nogil:
    """If so, each window has some. Padding gives windows to an empty image too."""
    return min(g.z.inputs, g.y.inputs, g.x.inputs) > 0


cdef inline Box box_under(const Geometry* g, Py_ssize_t line) noexcept nogil:
    """Without its columns."""
    cdef Stack s = stack_under(g, line)
    return Box(line_of(g, &s, s.deep.first, s.down.first), 0, s.deep.end - s.deep.first, s.down.end - s.down.first, 0)


cdef inline void move_box(const Geometry* g, Box* box, Py_ssize_t x) noexcept nogil:
    cdef Taps across = taps_inside(&g.x, x)
    box.column, box.width = across.origin + across.first * g.x.dilation, across.end - across.first


cdef inline Py_ssize_t lines_on(const Geometry* g, Py_ssize_t deep, Py_ssize_t down) noexcept nogil:
    return deep * g.z.dilation * g.y.inputs + down * g.y.dilation


cdef inline Py_ssize_t offset_of(const Geometry* g, const Box* box, Py_ssize_t lines) noexcept nogil:
    return ((box.line + lines) * g.x.inputs + box.column) * g.channels


cdef inline void pool_channels(
    Fold fold, const Geometry* g, float* out, const float* images, const Box* box, int vectors, Py_ssize_t count,
    Py_ssize_t step, Py_ssize_t out_step,
) noexcept nogil:
    """Fold a box, for a constant number of vectors of `count` channels each, which lie so far apart."""
    cdef vfloat[CHAINS] totals
    cdef vfloat[CHAINS] row_totals
    cdef vfloat value, pixels = splat(box.depth * box.height * box.width)
    cdef const float* pixel
    cdef Py_ssize_t k, i, v
    cdef bint is_floored = fold == MAX or (fold == FMAX and box.depth * box.height * box.width < tap_count(g))
    for v in range(vectors):
        totals[v] = splat(0 if fold == SUM else -FLT_MAX if is_floored else -INFINITY)
    for k in range(box.depth):
        for i in range(box.height):
            pixel = images + offset_of(g, box, lines_on(g, k, i))
            for v in range(vectors):
                row_totals[v] = splat(0) if fold == SUM else totals[v]  # summing by rows keeps a large window accurate
            for _ in range(box.width):
                for v in range(vectors):
                    value = load_up_to(pixel + v * step, count)
                    row_totals[v] = value + row_totals[v] if fold == SUM else larger(value, row_totals[v])  # not NaN
                    if fold == MAXIMUM:
                        row_totals[v] = select(equal(value, value), row_totals[v], value)
                pixel += g.x.dilation * g.channels
            for v in range(vectors):
                totals[v] = totals[v] + row_totals[v] if fold == SUM else row_totals[v]
    for v in range(vectors):
        store_up_to(out + v * out_step, totals[v] / pixels if fold == SUM else totals[v], count)


cdef inline void pool_line(Fold fold, Geometry g, float* out, const float* images, Box box) noexcept nogil:
    cdef Py_ssize_t x = 0, end_whole = outputs_inside(&g.x, g.x.taps - 1).end, pixels, count, grouped, channel
    cdef Py_ssize_t step = g.x.stride * g.channels
    while x < g.x.outputs:
        move_box(&g, &box, x)
        pixels = end_whole - x if box.width == g.x.taps else 1  # whose windows are alike
        if g.x.stride > 1 and pixels >= CHAINS and g.channels < CHAINS * LANES:
            for channel from 0 <= channel < g.channels by LANES:
                pool_channels(
                    fold, &g, out + channel, images + channel, &box, CHAINS, g.channels - channel, step, g.channels
                )
            x, out = x + CHAINS, out + CHAINS * g.channels
            continue
        pixels = pixels if g.x.stride == 1 else 1  # side by side, they are as one pixel of many channels
        count = pixels * g.channels
        grouped = count & -(CHAINS * LANES)
        for channel from 0 <= channel < grouped by CHAINS * LANES:
            pool_channels(fold, &g, out + channel, images + channel, &box, CHAINS, LANES, LANES, LANES)
        for channel from grouped <= channel < count by LANES:
            pool_channels(fold, &g, out + channel, images + channel, &box, 1, count - channel, 0, 0)
        x, out = x + pixels, out + count


cdef void fold_line(Fold fold, const Geometry* g, float* out, const float* images, Box box) noexcept nogil:
    if fold == MAX:
        pool_line(MAX, g[0], out, images, box)
    elif fold == FMAX:
        pool_line(FMAX, g[0], out, images, box)
    elif fold == MAXIMUM:
        pool_line(MAXIMUM, g[0], out, images, box)
    else:
        pool_line(SUM, g[0], out, images, box)


cdef inline bint goes_by_axes(const Geometry* g) noexcept nogil:
    """Whether windows overlap so far that it pays to take them down and across in two steps."""
    return tap_count(g) >= 2 * (g.z.taps * g.y.taps * g.x.stride + g.x.taps)


cdef inline vint pick(vint mask, vint where_set, vint elsewhere) noexcept nogil:
    return (mask & where_set) | (~mask & elsewhere)


cdef inline Peaks find_peaks(const Geometry* g, const float* images, const Box* box, Py_ssize_t count) noexcept nogil:
    cdef vfloat best = load_up_to(images + offset_of(g, box, 0), count), value
    cdef Peaks peaks
    peaks.lines, peaks.columns = splat_int(0), splat_int(0)
    cdef Py_ssize_t k, i, j
    cdef vint is_better
    for k in range(box.depth):
        for i in range(box.height):
            for j in range(box.width):
                value = load_up_to(images + offset_of(g, box, lines_on(g, k, i)) + j * g.x.dilation * g.channels, count)
                is_better, best = less(best, value), larger(value, best)
                peaks.lines = pick(is_better, splat_int(lines_on(g, k, i)), peaks.lines)
                peaks.columns = pick(is_better, splat_int(j * g.x.dilation), peaks.columns)
    return peaks


cdef inline Py_ssize_t find_peak(const Geometry* g, const real* images, const Box* box) noexcept nogil:
    """The pixel, counted through all images, of one channel's first maximum."""
    cdef Py_ssize_t peak = box.line * g.x.inputs + box.column, pixel, k, i
    cdef real best = images[peak * g.channels], value
    for k in range(box.depth):
        for i in range(box.height):
            pixel = (box.line + lines_on(g, k, i)) * g.x.inputs + box.column
            for _ in range(box.width):
                value = images[pixel * g.channels]
                peak += (pixel - peak) & -<Py_ssize_t>(value > best)
                best, pixel = value if value > best else best, pixel + g.x.dilation
    return peak


cdef inline double divide_windows(void* memory, Geometry g, Py_ssize_t units, Py_ssize_t tap_cycles) noexcept nogil:
    cdef double vectors = <double>output_lines(&g) * g.x.outputs * ceil_div(g.channels, LANES)
    (<Setup*>memory).geometry = g
    return divide(<Work*>memory, units, vectors * tap_count(&g) * tap_cycles)


cdef class Pool(RangeKernel):
    cdef Fold fold
    cdef Geometry geometry
    cdef bint is_double

    def __init__(self, str function, shape, window):
        read_window(&self.geometry, window)
        self.fold = FOLDS[function]
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        return divide_windows(memory, g, output_lines(&g), 2)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Geometry down = g[0], across = g[0]
        down.x, across.z.taps, across.y.taps = Sweep(g.x.inputs, g.x.inputs, 1, 1, 1, 0, 0), 1, 1
        cdef float* columns = <float*>scratch(goes_by_axes(g) * g.x.inputs * g.channels * sizeof(float))
        cdef float* out
        cdef Py_ssize_t line
        if columns == NULL:
            return NO_MEMORY
        for line in range(start, stop):
            out = <float*>operands[1] + line * g.x.outputs * g.channels
            if goes_by_axes(g):
                fold_line(self.fold, &down, columns, <float*>operands[0], box_under(g, line))
                fold_line(self.fold, &across, out, columns, Box(0, 0, 1, 1, 0))
            else:
                fold_line(self.fold, g, out, <float*>operands[0], box_under(g, line))
        return OK


cdef class ArgPool(Pool):
    def __init__(self, shape, window, bint is_double=False):
        super().__init__("max", shape, window)
        self.is_double = is_double

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Geometry g = (<const Setup*>work).geometry
        cdef int64_t* out = <int64_t*>operands[1] + start * g.x.outputs * g.channels
        cdef int32_t[LANES] lines
        cdef int32_t[LANES] columns
        cdef Py_ssize_t line, top, corner, x, channel, i
        cdef Peaks peaks
        cdef Box box
        if not has_pixels(&g):
            memset(out, -1, (stop - start) * g.x.outputs * g.channels * sizeof(int64_t))
            return OK
        for line in range(start, stop):
            box = box_under(&g, line)
            top = box.line % (g.z.inputs * g.y.inputs)
            corner = (box.line - top) * g.x.inputs
            for x in range(g.x.outputs):
                move_box(&g, &box, x)
                for channel in range(g.channels if self.is_double else 0):
                    out[channel] = find_peak(&g, <double*>operands[0] + channel, &box) - corner
                for channel from 0 <= channel < (0 if self.is_double else g.channels) by LANES:
                    peaks = find_peaks(&g, <float*>operands[0] + channel, &box, g.channels - channel)
                    memcpy(lines, &peaks.lines, sizeof(vint))
                    memcpy(columns, &peaks.columns, sizeof(vint))
                    for i in range(min(<Py_ssize_t>LANES, g.channels - channel)):
                        out[channel + i] = (top + lines[i]) * g.x.inputs + box.column + columns[i]
                out += g.channels
        return OK


include "pooling_gradients.pxi"
