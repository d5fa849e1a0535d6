# cython: wraparound=True
"""The gradient of a convolution for its filter: for each tap, a sum over the pixels of outer products."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images.geometry cimport (
    Geometry, Stack, Taps, inside, may_meet_only_padding, output_lines, outputs_inside, read_window, sized,
    stack_under, tap_count,
)
from tfthaw.kernels.cpu.simd.lines.reductions cimport is_finite
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, TILE_ROWS, TILE_VECTORS
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide, even_step, round_up
from tfthaw.kernels.cpu.simd.vectors.permute cimport permute
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, accumulate, finish_writes, load, load_input, load_up_to, splat, store, store_up_to, vfloat,
)

cnp.import_array()

cdef enum:
    BLOCK_PIXELS = 192  # all taps and channels are summed over so many while they are in cache
    CHAINS = 8  # independent sums that keep two multiply-add units of latency 4 busy
    MOST_SETS = 4
    SHORT_LINE = 8
    BLOCK_BYTES = 16384  # of tiny images
    LONGEST_ROW = 512  # of a filter, in numbers, that counts as one tap
    SMALL_RESULT = 65536  # numbers: up to here, parts of the pixels can each have a result of their own
    PART_PIXELS = 1024
    FEWEST_PARTS = 4
    MOST_PARTS = 32

cdef struct Setup:
    Work work
    Geometry geometry
    Py_ssize_t pixels, parts

# Pixels of the images, and those of the gradient that a tap pairs with them. The left ones give the rows of a tile, and
# the right ones its columns. The images are on the left, unless the product is transposed.
cdef struct Run:
    const float* left
    const float* right
    Py_ssize_t length

cdef struct Block:
    Run runs[BLOCK_PIXELS]
    Stack stacks[BLOCK_PIXELS]  # under each of its lines
    Py_ssize_t count, left_step, right_step, outputs
    Py_ssize_t first_line, lines
    Py_ssize_t together  # the adjacent pixels that fit in a vector
    float* copies  # room for padded copies of the runs, if a tap is a whole row of the filter

cdef struct Tile:
    Py_ssize_t channel, column, rows, columns


cdef inline void sum_tile(const Block* block, Tile tile, float* out, int height, int vectors) noexcept nogil:
    """In registers, for a constant `height` and `vectors`. With a height of 0, each column has its own channel."""
    cdef int size = max(height, 1) * vectors, r, v, i
    # A small tile deals the pixels out to several sets of sums, or each multiply-add would wait for the one before.
    cdef int sets = min((CHAINS + size - 1) // size, <int>MOST_SETS)
    cdef vfloat[TILE_ROWS * TILE_VECTORS] sums
    cdef Py_ssize_t left_step = block.left_step, right_step = block.right_step, run, length
    cdef Py_ssize_t last = tile.columns - (vectors - 1) * LANES
    cdef const float* left
    cdef const float* right
    for i in range(size * sets):
        sums[i] = splat(0)
    for run in range(block.count):
        left, right = block.runs[run].left + tile.channel, block.runs[run].right + tile.column
        length = block.runs[run].length
        while length >= sets:
            for i in range(sets):
                add_pixel(sums + i * size, left, right, height, vectors, last)
                left, right = left + left_step, right + right_step
            length -= sets
        for i in range(sets - 1):
            if i < length:
                add_pixel(sums + i * size, left + i * left_step, right + i * right_step, height, vectors, last)
    for i in range(size):
        for r in range(1, sets):
            sums[i] = sums[i] + sums[r * size + i]
    for r in range(max(height, 1)):
        for v in range(vectors):
            store(out + r * PANEL + v * LANES, sums[r * vectors + v])


cdef inline void add_pixel(
    vfloat* sums, const float* left, const float* right, int height, int vectors, Py_ssize_t last
) noexcept nogil:
    cdef vfloat[TILE_VECTORS] factors
    cdef vfloat factor
    cdef int r, v, count
    for v in range(vectors):
        count = LANES if v < vectors - 1 else last
        factors[v] = load_input(right + v * LANES, count)
        if height == 0:
            sums[v] = accumulate(load_input(left + v * LANES, count), factors[v], sums[v])
    for r in range(height):
        factor = splat(left[r])
        for v in range(vectors):
            sums[r * vectors + v] = accumulate(factor, factors[v], sums[r * vectors + v])


cdef inline void sum_by_width(const Block* block, Tile tile, float* out, int height) noexcept nogil:
    if tile.columns == PANEL:
        tile.columns = PANEL  # a constant, which takes no mask
        sum_tile(block, tile, out, height, TILE_VECTORS)
    elif TILE_VECTORS == 4 and tile.columns > 3 * LANES:
        sum_tile(block, tile, out, height, 4)
    elif TILE_VECTORS == 4 and tile.columns > 2 * LANES:
        sum_tile(block, tile, out, height, 3)
    elif tile.columns > LANES:
        sum_tile(block, tile, out, height, 2)
    else:
        sum_tile(block, tile, out, height, 1)


cdef void sum_by_height(const Block* block, Tile tile, float* out, bint is_depthwise) noexcept nogil:
    """The rows of `out` are a PANEL long."""
    if is_depthwise:
        sum_by_width(block, tile, out, 0)
    elif tile.rows == 1:
        sum_by_width(block, tile, out, 1)
    elif tile.rows == 2:
        sum_by_width(block, tile, out, 2)
    elif tile.rows == 3:
        sum_by_width(block, tile, out, 3)
    elif tile.rows == 4:
        sum_by_width(block, tile, out, 4)
    elif tile.rows == 5:
        sum_by_width(block, tile, out, 5)
    else:
        sum_by_width(block, tile, out, 6)


cdef void add_narrow(const Block* block, float* out, Py_ssize_t column, const int* sources) noexcept nogil:
    """A vector of a depthwise filter, in which columns may share a channel, and pixels may lie side by side."""
    cdef Py_ssize_t count = min(<Py_ssize_t>LANES, block.outputs - column), together = block.together, run, rest, i
    cdef Py_ssize_t channel = sources[column], channels = sources[column + count - 1] + 1 - channel
    cdef Py_ssize_t pixel_step = together * block.left_step, gradient_step = together * block.right_step
    cdef vfloat total = splat(0), other = splat(0), pixels
    cdef const float* pixel
    cdef const float* gradient
    cdef int[LANES] lanes
    cdef float[LANES] sums
    for i in range(LANES):
        lanes[i] = sources[column + i] - <int>channel
    for run in range(block.count):
        pixel, gradient = block.runs[run].left + channel, block.runs[run].right + column
        rest = block.runs[run].length
        while rest > together:
            pixels = permute(load_up_to(pixel, together * channels), lanes)
            total, other = other, accumulate(pixels, load_up_to(gradient, together * count), total)
            pixel, gradient, rest = pixel + pixel_step, gradient + gradient_step, rest - together
        pixels = permute(load_up_to(pixel, rest * channels), lanes)
        total, other = other, accumulate(pixels, load_up_to(gradient, rest * count), total)
    store_up_to(sums, total + other, LANES)
    for run in range(together):
        for i in range(count):
            out[column + i] += sums[run * count + i]


cdef inline float* copy_padded(
    float* out, const float* line, Py_ssize_t size, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """A stretch of a line of that size, with zeros outside it. It writes whole vectors, and returns their end."""
    cdef Py_ssize_t i, last = min(end, size)
    for i from 0 <= i < end - first by LANES:
        store(out + i, splat(0))
    for i from max(first, 0) <= i < last by LANES:
        store(out + (i - first), load_input(line + i, min(last - i, <Py_ssize_t>LANES)))
    finish_writes()
    return out + round_up(end - first, LANES)


cdef void find_runs(
    Block* block, const Geometry* g, char** operands, Py_ssize_t tap, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Those among the gradient's pixels from `start` to `stop` for which the tap falls inside."""
    cdef float* copies = block.copies
    cdef Py_ssize_t row = tap if copies else tap // g.x.taps, deep = row // g.y.taps, down = row % g.y.taps
    cdef Taps across = Taps(-g.x.before, 0, g.x.outputs)
    if copies == NULL:
        across = outputs_inside(&g.x, tap % g.x.taps)
    cdef Py_ssize_t width = g.x.outputs, outputs = block.outputs, step = g.x.stride * g.channels, count = 0
    cdef Py_ssize_t line_size = g.x.inputs * g.channels, place = block.first_line * width, line, first, end, at, reach
    cdef Py_ssize_t shift = (deep * g.z.dilation * g.y.inputs + down * g.y.dilation) * line_size
    cdef const float* gradient = <float*>operands[1]
    cdef const float* pixels
    cdef const Stack* stack
    for line in range(block.lines):
        stack = &block.stacks[line]
        first, end = max(start - place, across.first), min(stop - place, across.end)
        if first < end and inside(&stack.deep, deep) and inside(&stack.down, down):
            pixels = <float*>operands[0] + shift + stack.origin * line_size
            at = across.origin * g.channels + first * step
            reach = at + (end - first - 1) * step + g.x.taps * g.channels
            block.runs[count] = Run(pixels + at, gradient + (place + first) * outputs, end - first)
            if copies and (at < 0 or reach > line_size):
                block.runs[count].left = copies
                copies = copy_padded(copies, pixels, line_size, at, reach)
            count += 1
        place += width
    block.count = count


cdef void run_through_images(Block* block, const Geometry* g, Py_ssize_t images) noexcept nogil:
    """Each pixel of the runs, which are those of one image, becomes a run through so many images."""
    cdef Py_ssize_t end = 0, run, i
    cdef Run line
    for run in range(block.count):
        end += block.runs[run].length
    run, block.count = block.count, end
    while run:  # backwards, so that none is overwritten before it is read
        run -= 1
        line = block.runs[run]
        end -= line.length
        for i in range(line.length):
            block.runs[end + i] = Run(line.left + i * g.x.stride * g.channels, line.right + i * block.outputs, images)


cdef void swap_sides(Block* block) noexcept nogil:
    cdef Run* run = block.runs
    for _ in range(block.count):
        run.left, run.right = run.right, run.left
        run += 1


@cython.final
cdef class FilterGradient(RangeKernel):
    """A unit of work is a part of the pixels or, with only one part, a tile of the result.

    Tiles go by tap, then group, panel of columns, and band of rows. With few channels, a whole row of the filter
    counts as one tap.
    """

    cdef Geometry geometry
    cdef bint is_depthwise, is_transposed, joins_taps
    cdef Py_ssize_t groups, taps, depth, outputs, size
    cdef Py_ssize_t rows, columns, band_rows, panels, bands  # of one group
    cdef cnp.ndarray sources  # the channel of each column, if it takes `add_narrow`
    cdef object redo

    def __init__(self, shape, window, Py_ssize_t groups, Py_ssize_t outputs, redo, likely_width=SHORT_LINE):
        read_window(&self.geometry, window)
        self.taps, self.depth, self.redo = tap_count(&self.geometry), shape[-1] // groups, redo
        across = window.size[-1]
        is_thin = groups == 1 and self.depth < LANES and self.depth < across * self.depth <= LONGEST_ROW
        is_adjacent = window.dilations[-1] == 1 and window.strides[-1] <= across
        self.joins_taps = is_thin and is_adjacent and likely_width >= SHORT_LINE
        if self.joins_taps:
            self.taps, self.depth = self.taps // across, across * self.depth
        self.is_depthwise = self.depth == 1 and outputs < groups * LANES
        is_narrow = self.is_depthwise and outputs and (outputs > groups or 2 * outputs <= LANES)
        self.sources = np.arange(outputs + LANES, dtype=np.intc) // (outputs // groups) if is_narrow else None
        self.groups = 1 if self.is_depthwise else groups
        self.outputs, self.size = outputs, self.taps * self.depth * outputs
        self.rows, self.columns = self.depth, outputs // self.groups
        # Few outputs leave a vector nearly empty, which the inputs may fill.
        self.is_transposed = self.columns < LANES and (
            self.columns * ceil_div(self.rows, LANES) < self.rows and not self.is_depthwise
        )
        if self.is_transposed:
            self.rows, self.columns = self.columns, self.rows
        self.band_rows = even_step(self.rows, TILE_ROWS)
        self.panels, self.bands = ceil_div(self.columns, PANEL), ceil_div(self.rows, self.band_rows)
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        setup.geometry = sized(self.geometry, sizes)
        setup.pixels, setup.parts = output_lines(&setup.geometry) * setup.geometry.x.outputs, 1
        if 0 < self.size <= SMALL_RESULT and setup.pixels >= FEWEST_PARTS * PART_PIXELS:
            while setup.parts < MOST_PARTS and setup.pixels >= 2 * setup.parts * PART_PIXELS:
                setup.parts *= 2
        cdef double cycles = <double>setup.pixels * max(ceil_div(self.size, LANES), self.tiles())
        if setup.parts > 1:
            return divide(&setup.work, setup.parts, cycles)
        divide(&setup.work, self.tiles(), cycles)
        setup.work.tasks_per_thread = 1  # each task reads all pixels
        return cycles

    cdef inline Py_ssize_t tiles(self) noexcept nogil:
        return self.taps * self.groups * self.panels * self.bands

    cdef Status run(self, const void* memory, char** operands) noexcept nogil:
        cdef const Setup* setup = <const Setup*>memory
        cdef Py_ssize_t parts = setup.parts, size = self.size, part, i
        cdef float* out = <float*>operands[2]
        cdef float* sums = <float*>malloc(parts * self.part_size() * sizeof(float)) if parts > 1 else out
        if sums == NULL:
            return NO_MEMORY
        cdef char* given[3]
        given[0], given[1], given[2] = operands[0], operands[1], <char*>sums
        memset(out, 0, size * sizeof(float))
        cdef Status status = RangeKernel.run(self, setup, given)
        if parts > 1:
            for part in range(parts):
                for i in range(size):
                    out[i] += sums[part * self.part_size() + i]
            free(sums)
        if status != OK:
            return status
        # The padding was skipped, though an infinite gradient makes NaN of it. That shows unless all taps skipped it.
        cdef Py_ssize_t unseen = setup.pixels * self.outputs * may_meet_only_padding(&setup.geometry)
        return OK if is_finite(out, size) and is_finite(operands[1], unseen) else BAD_VALUE

    cdef inline Py_ssize_t part_size(self) noexcept nogil:
        return self.size + 32  # so that no two threads write to one cache line

    def recover(self, sizes, images, gradient, result):
        result[...] = self.redo(images, gradient)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef const Geometry* g = &setup.geometry
        cdef float* out = <float*>operands[2]
        cdef float* copies = NULL
        if self.joins_taps:
            copies = <float*>scratch((BLOCK_PIXELS * (self.depth + LANES) + LANES) * sizeof(float))
            if copies == NULL:
                return NO_MEMORY
        if setup.parts == 1:
            self.add_pixels(g, operands, out, copies, 0, setup.pixels, start, stop)
            return OK
        cdef Py_ssize_t grain = setup.pixels // g.images if self.images_in_block(g) else 1, part
        cdef Py_ssize_t grains = setup.pixels // grain
        for part in range(start, stop):
            memset(out + part * self.part_size(), 0, self.size * sizeof(float))
            self.add_pixels(
                g, operands, out + part * self.part_size(), copies,
                grains * part // setup.parts * grain, grains * (part + 1) // setup.parts * grain, 0, self.tiles(),
            )
        return OK

    cdef Py_ssize_t images_in_block(self, const Geometry* g) noexcept nogil:
        """If they are so tiny that runs should go through them, and else 0."""
        cdef Py_ssize_t area = g.z.outputs * g.y.outputs * g.x.outputs
        if self.joins_taps or g.x.outputs >= SHORT_LINE or not 0 < area <= BLOCK_PIXELS:
            return 0
        cdef Py_ssize_t floats = g.z.inputs * g.y.inputs * g.x.inputs * g.channels + area * self.outputs
        cdef Py_ssize_t images = min(BLOCK_BYTES // 4 // floats, g.images)
        return images if images > 2 * g.x.outputs else 0

    cdef void add_pixels(
        self, const Geometry* g, char** operands, float* out, float* copies,
        Py_ssize_t first_pixel, Py_ssize_t end_pixel, Py_ssize_t start, Py_ssize_t stop,
    ) noexcept nogil:
        """To the tiles from `start` to `stop`."""
        cdef Py_ssize_t step = even_step(end_pixel - first_pixel, BLOCK_PIXELS)
        cdef Py_ssize_t area = g.z.outputs * g.y.outputs * g.x.outputs, images = self.images_in_block(g)
        cdef Py_ssize_t tap_units = self.groups * self.panels * self.bands, first, end, line, tap, unit
        cdef Block block
        block.left_step, block.copies = g.x.stride * g.channels, copies
        block.right_step = block.outputs = self.outputs
        block.together = max(LANES // self.outputs, 1) if g.x.stride == 1 and not images else 1
        if images:
            block.left_step = g.z.inputs * g.y.inputs * g.x.inputs * g.channels
            block.right_step, step = area * self.outputs, images * area
        if self.is_transposed:
            block.left_step, block.right_step = block.right_step, block.left_step
        for first from first_pixel <= first < end_pixel by step:
            end = min(first + (area if images else step), end_pixel)
            block.first_line = first // g.x.outputs
            block.lines = ceil_div(end, g.x.outputs) - block.first_line
            for line in range(block.lines):
                block.stacks[line] = stack_under(g, block.first_line + line)
            for tap in range(start // tap_units, ceil_div(stop, tap_units)):
                find_runs(&block, g, operands, tap, first, end)
                if images:
                    run_through_images(&block, g, min(images, (end_pixel - first) // area))
                if self.is_transposed:
                    swap_sides(&block)
                for unit in range(max(start - tap * tap_units, 0), min(stop - tap * tap_units, tap_units)):
                    self.add_unit(&block, out + tap * self.depth * self.outputs, unit)

    cdef void add_unit(self, const Block* block, float* out, Py_ssize_t unit) noexcept nogil:
        cdef Py_ssize_t row = unit % self.bands * self.band_rows, first = unit // self.bands % self.panels * PANEL
        cdef Py_ssize_t group = unit // self.bands // self.panels, outputs = self.outputs, r, i
        cdef float* total
        cdef Tile tile = Tile(
            group * self.rows + row, group * self.columns + first,
            min(self.band_rows, self.rows - row), min(<Py_ssize_t>PANEL, self.columns - first),
        )
        if self.sources is not None:
            for i from first <= i < first + tile.columns by LANES:
                add_narrow(block, out, i, <int*>self.sources.data)
            return
        if self.is_depthwise:
            tile.channel = first
        cdef vfloat[TILE_ROWS * TILE_VECTORS] room
        cdef float* sums = <float*>room
        sum_by_height(block, tile, sums, self.is_depthwise)
        if self.is_transposed:
            for r in range(tile.rows):
                for i in range(tile.columns):
                    out[(first + i) * outputs + tile.channel + r] += sums[r * PANEL + i]
            return
        out += row * outputs + tile.column
        # A load that overlaps a masked store waits for it, so all loads come first.
        for r in range(tile.rows):
            for i from 0 <= i < tile.columns by LANES:
                total = sums + r * PANEL + i
                store(total, load(total) + load_up_to(out + r * outputs + i, tile.columns - i))
        for r in range(tile.rows):
            for i from 0 <= i < tile.columns by LANES:
                store_up_to(out + r * outputs + i, load(sums + r * PANEL + i), tile.columns - i)
