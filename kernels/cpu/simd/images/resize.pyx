"""Resampling of NHWC images, in TensorFlow's order of operations."""

from tfthaw.kernels.indexing import check_indices

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, fma, load, load_up_to, splat, store, store_up_to, vfloat

cdef enum:
    CHAINS = 4  # independent accumulators

# A unit of work is a line of the result.
cdef struct Grids:
    Work work
    Py_ssize_t images, height, width, channels, new_height, new_width

# A position along an axis: `fraction` of the way from `index` to the next. Outside the axis, the index is -1.
cdef struct Sample:
    Py_ssize_t index
    float fraction

# Lines are sampled across once and kept, since an enlargement blends each pair several times.
cdef struct Blender:
    Sample* columns
    float* lines[2]
    const float* held[2]

cdef struct Taps:
    Work work
    Py_ssize_t old, inner, places, taps
    const int64_t* starts  # of each place's taps, and the end of the last, if their numbers differ; or else NULL


cdef inline Sample sample_at(float position, Py_ssize_t size) noexcept nogil:
    if not (position >= 0 and <double>position <= size - 1):
        return Sample(-1, 0)
    return Sample(<Py_ssize_t>position, position - <float><Py_ssize_t>position)


cdef double divide_grids(void* memory, const Py_ssize_t* sizes) noexcept nogil:
    """`sizes` has the shape of the images, and the number, height and width of the grids."""
    cdef Grids* g = <Grids*>memory
    g.images, g.height, g.width, g.channels = sizes[0], sizes[1], sizes[2], sizes[3]
    g.new_height, g.new_width = sizes[5], sizes[6]
    cdef Py_ssize_t lines = sizes[4] * g.new_height
    return divide(&g.work, lines, 6.0 * lines * g.new_width * ceil_div(g.channels, LANES))


cdef bint make_blender(Blender* blender, const Grids* g, Py_ssize_t channels) noexcept nogil:
    cdef Py_ssize_t length = (ceil_div(g.new_width * channels, LANES) + 1) * LANES
    blender.lines[0] = <float*>scratch(2 * length * sizeof(float) + g.new_width * sizeof(Sample))
    blender.lines[1], blender.columns = blender.lines[0] + length, <Sample*>(blender.lines[0] + 2 * length)
    blender.held[0] = blender.held[1] = NULL
    return blender.lines[0] != NULL


cdef inline void sample_pixels(
    const Sample* columns, Py_ssize_t width, const float* pixels, float* line, Py_ssize_t channels
) noexcept nogil:
    """Writes whole vectors, of which the next pixel overwrites the excess."""
    cdef Py_ssize_t x, channel
    cdef const float* first
    cdef const float* second
    cdef vfloat left, fraction
    for x in range(width):
        first, fraction = pixels + max(columns[x].index, 0) * channels, splat(columns[x].fraction)
        second = first + channels * (columns[x].fraction > 0)
        for channel from 0 <= channel < channels by LANES:
            left = load_up_to(first + channel, channels - channel)
            store(line + channel, left + (load_up_to(second + channel, channels - channel) - left) * fraction)
        line += channels


cdef void sample_across(const Grids* g, const Sample* columns, const float* pixels, float* line) noexcept nogil:
    if g.channels == 3:  # a constant count makes the common cases cheaper
        sample_pixels(columns, g.new_width, pixels, line, 3)
    elif g.channels == 1:
        sample_pixels(columns, g.new_width, pixels, line, 1)
    else:
        sample_pixels(columns, g.new_width, pixels, line, g.channels)


cdef void blend_line(const Grids* g, Blender* blender, const float* image, Sample row, float* out) noexcept nogil:
    cdef Py_ssize_t length = g.new_width * g.channels, below = row.index + (row.fraction > 0), y, i
    cdef const float* pixels
    for y in range(row.index, below + 1):
        pixels = image + y * g.width * g.channels
        if blender.held[y & 1] != pixels:
            blender.held[y & 1] = pixels
            sample_across(g, blender.columns, pixels, blender.lines[y & 1])
    cdef const float* top = blender.lines[row.index & 1]
    cdef const float* bottom = blender.lines[below & 1]
    for i from 0 <= i < length by LANES:
        store_up_to(out + i, load(top + i) + (load(bottom + i) - load(top + i)) * splat(row.fraction), length - i)


cdef inline void pick_pixels(
    const Grids* g, const Sample* columns, const char* line, char* out, size_t size
) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(g.new_width):
        memcpy(out + x * size, line + columns[x].index * size, size)


cdef void pick_line(const Grids* g, const Sample* columns, const char* line, char* out, size_t size) noexcept nogil:
    """A constant size makes the copy of a small pixel one or two moves."""
    if size == 1:
        pick_pixels(g, columns, line, out, 1)
    elif size == 3:
        pick_pixels(g, columns, line, out, 3)
    elif size == 4:
        pick_pixels(g, columns, line, out, 4)
    elif size == 12:
        pick_pixels(g, columns, line, out, 12)
    else:
        pick_pixels(g, columns, line, out, size)


cdef class Resize(RangeKernel):
    cdef Py_ssize_t item_size
    cdef bint is_nearest, aligns_corners, has_half_pixels

    def __init__(self, shape, size, Py_ssize_t item_size, str method, str coordinates):
        self.item_size, self.is_nearest = item_size, method == "nearest"
        self.aligns_corners, self.has_half_pixels = coordinates == "align_corners", coordinates == "half_pixel"
        self.sizes, self.setup_bytes = (*shape, shape[0], *size), sizeof(Grids)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        return divide_grids(memory, sizes)

    cdef Sample locate(self, Py_ssize_t index, Py_ssize_t old, Py_ssize_t new) noexcept nogil:
        """Where a new pixel lies among the old. TensorFlow works in float32, and its rounding decides ties."""
        cdef bint aligned = self.aligns_corners and new > 1
        cdef float half = 0.5 if self.has_half_pixels else 0, scale = <float>(old - aligned) / <float>(new - aligned)
        cdef float position = (<float>index + half) * scale
        if self.is_nearest:
            return Sample(min(<Py_ssize_t>(<double>position + 0.5 * self.aligns_corners), old - 1), 0)
        position -= half
        return Sample(old - 1, 0) if <double>position > old - 1 else sample_at(max(position, 0), old)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Grids* g = <const Grids*>work
        cdef Py_ssize_t pixel_size = g.channels * self.item_size, line, x
        cdef Py_ssize_t old_size = g.width * pixel_size, new_size = g.new_width * pixel_size
        if g.height == g.new_height and g.width == g.new_width:  # a blend would turn an infinity into NaN
            memcpy(operands[1] + start * new_size, operands[0] + start * new_size, (stop - start) * new_size)
            return OK
        cdef Blender blender
        if not make_blender(&blender, g, 0 if self.is_nearest else g.channels):
            return NO_MEMORY
        for x in range(g.new_width):
            blender.columns[x] = self.locate(x, g.width, g.new_width)
        cdef const char* previous = NULL
        cdef const char* image
        cdef char* out
        cdef Sample row
        for line in range(start, stop):
            image, out = operands[0] + line // g.new_height * g.height * old_size, operands[1] + line * new_size
            row = self.locate(line % g.new_height, g.height, g.new_height)
            if not self.is_nearest:
                blend_line(g, &blender, <const float*>image, row, <float*>out)
            elif image + row.index * old_size == previous:
                memcpy(out, out - new_size, new_size)
            else:
                previous = image + row.index * old_size
                pick_line(g, blender.columns, previous, out, pixel_size)
        return OK


cdef class CropAndResize(RangeKernel):
    cdef Py_ssize_t index_size
    cdef float fill

    def __init__(self, shape, grids, Py_ssize_t index_size, float fill):
        self.index_size, self.fill, self.sizes, self.setup_bytes = index_size, fill, (*shape, *grids), sizeof(Grids)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        return divide_grids(memory, sizes)

    def recover(self, sizes, images, sources, *rest):
        check_indices(sources, sizes[0])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Grids* g = <const Grids*>work
        cdef Py_ssize_t line, grid, source, x, channel
        cdef const float* image = NULL
        cdef float* out
        cdef Sample row
        cdef Blender blender
        if not make_blender(&blender, g, g.channels):
            return NO_MEMORY
        for line in range(start, stop):
            if line == start or line % g.new_height == 0:
                grid = line // g.new_height
                source = (<int32_t*>operands[1])[grid] if self.index_size == 4 else (<int64_t*>operands[1])[grid]
                if not 0 <= source < g.images:
                    return BAD_VALUE
                image = <float*>operands[0] + source * g.height * g.width * g.channels
                blender.held[0] = blender.held[1] = NULL
                for x in range(g.new_width):
                    blender.columns[x] = sample_at((<float*>operands[3])[grid * g.new_width + x], g.width)
            row = sample_at((<float*>operands[2])[line], g.height)
            out = <float*>operands[4] + line * g.new_width * g.channels
            if row.index >= 0:
                blend_line(g, &blender, image, row, out)
            for x in range(g.new_width):
                if row.index < 0 or blender.columns[x].index < 0:
                    for channel from 0 <= channel < g.channels by LANES:
                        store_up_to(out + x * g.channels + channel, splat(self.fill), g.channels - channel)
        return OK


cdef inline void sum_taps(
    const Taps* t, float* out, const float* x, const int64_t* indices, const float* weights,
    int vectors, Py_ssize_t count,
) noexcept nogil:
    cdef vfloat[CHAINS] sums
    cdef Py_ssize_t tap, v
    for v in range(vectors):
        sums[v] = splat(0)
    for tap in range(t.taps):
        for v in range(vectors):
            sums[v] = fma(load_up_to(x + indices[tap] * t.inner + v * LANES, count), splat(weights[tap]), sums[v])
    for v in range(vectors):
        store_up_to(out + v * LANES, sums[v], count)


cdef bint are_below(const int64_t* indices, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not 0 <= indices[i] < size:
            return False
    return True


cdef class WeightedTaps(RangeKernel):
    def __init__(self, outer, old, inner, new, taps):
        self.sizes, self.setup_bytes = (outer, old, inner, new, taps), sizeof(Taps)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Taps* t = <Taps*>memory
        t.old, t.inner, t.places, t.taps, t.starts = sizes[1], sizes[2], sizes[3], sizes[4], NULL
        return divide(&t.work, sizes[0] * t.places, 2.0 * sizes[0] * t.places * t.taps * ceil_div(t.inner, LANES))

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef const Taps* t = <const Taps*>setup
        if not are_below(<int64_t*>operands[1], t.places * t.taps, t.old):
            return BAD_VALUE
        return RangeKernel.run(self, setup, operands)

    def recover(self, sizes, x, indices, *rest):
        check_indices(indices, sizes[1])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Taps t = (<const Taps*>work)[0]
        cdef Py_ssize_t grouped = t.inner & -(CHAINS * LANES), place = start % t.places, i
        cdef const float* x = <float*>operands[0] + start // t.places * t.old * t.inner
        cdef float* out = <float*>operands[3] + start * t.inner
        cdef const int64_t* indices
        cdef const float* weights
        for _ in range(start, stop):
            i = place * t.taps
            if t.starts != NULL:
                i, t.taps = t.starts[place], t.starts[place + 1] - t.starts[place]
            indices, weights = <int64_t*>operands[1] + i, <float*>operands[2] + i
            for i from 0 <= i < grouped by CHAINS * LANES:
                sum_taps(&t, out + i, x + i, indices, weights, CHAINS, LANES)
            for i from grouped <= i < t.inner by LANES:
                sum_taps(&t, out + i, x + i, indices, weights, 1, t.inner - i)
            out, place = out + t.inner, place + 1
            if place == t.places:
                x, place = x + t.old * t.inner, 0
        return OK


cdef class SpreadTaps(WeightedTaps):
    """The transpose. Sorted by the old pixels that they name, the taps are those of a sum for each of these."""

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef double cycles = WeightedTaps.prepare(self, memory, sizes)
        return divide(<Work*>memory, sizes[0] * sizes[1], cycles + <double>sizes[0] * sizes[1] * sizes[2] / LANES)

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef Taps t = (<const Taps*>setup)[0]
        cdef const int64_t* indices = <int64_t*>operands[1]
        cdef Py_ssize_t count = t.places * t.taps, i, at
        if not are_below(indices, count, t.old):
            return BAD_VALUE
        cdef int64_t* starts = <int64_t*>calloc(t.old + 2 + 2 * count, sizeof(int64_t))
        if starts == NULL:
            return NO_MEMORY
        cdef int64_t* sources = starts + t.old + 2
        cdef float* weights = <float*>(sources + count)
        for i in range(count):
            starts[indices[i] + 2] += 1
        for i in range(t.old):
            starts[i + 2] += starts[i + 1]
        for i in range(count):
            at = starts[indices[i] + 1]
            sources[at], weights[at], starts[indices[i] + 1] = i // t.taps, (<float*>operands[2])[i], at + 1
        cdef char* given[4]
        given[0], given[1], given[2], given[3] = operands[0], <char*>sources, <char*>weights, operands[3]
        t.old, t.places, t.starts = t.places, t.old, starts
        RangeKernel.run(self, &t, given)
        free(starts)
        return OK
