"""Copies between strided views: transpose, slice, broadcast, tile, concat, split, pad and fill in one kernel."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tfthaw.kernels.cpu.runtime.kernel cimport OK, Status
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, ceil_div, even_step, round_up
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, from_bits, load, load_quad, quad, splat_int, store, store_quad, store_up_to, vfloat, zip_halves, zip_high,
    zip_low,
)

cnp.import_array()

cdef enum:
    CHUNK_BYTES = 16384
    TRANSPOSED_SIDE = 64  # items along the target's rows in one chunk of a transpose
    MEMCPY_BYTES = 256  # shorter rows do not repay the call
    SHORT_ROW = 8  # matrices narrower than this are copied a column at a time
    TINY_MATRIX = 48  # items
    MOST_INTERLEAVED = 256
    LINE_ITEMS = 16  # of 4 bytes, in a cache line
    CACHED_LINES = 512
    FAR = 256  # items: rows that are a multiple of this apart compete for few cache sets
    BYTES_PER_CYCLE = 8

ctypedef fused item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# One copy, whatever its sizes. It is a row of an intp table.
cdef struct Route:
    Py_ssize_t source_operand, target_operand, rank

# One copy: a matrix at each place of the outer axes, cut into chunks.
cdef struct Move:
    Py_ssize_t first_unit, units
    Py_ssize_t source_operand, source_offset, target_operand, target_offset
    Axis* axes
    Py_ssize_t outer_axes  # the matrix's own two axes follow the outer ones
    Py_ssize_t chunk_rows, chunk_columns
    Py_ssize_t interleaved  # matrices that lie between the rows of each other, and so are copied together

# The moves follow it, and then their axes.
cdef struct Setup:
    Work work
    Py_ssize_t move_count


cdef inline void copy_row(char* target, const char* source, Py_ssize_t size) noexcept nogil:
    """For 16 bytes or more."""
    cdef Py_ssize_t i = 16
    if size >= MEMCPY_BYTES:
        memcpy(target, source, size)
        return
    store_quad(target, load_quad(source))
    while i < size:
        i = min(i, size - 16)
        store_quad(target + i, load_quad(source + i))
        i += 16


cdef inline void fill_row(float* target, const int* source, Py_ssize_t size) noexcept nogil:
    """For items of 4 bytes."""
    cdef vfloat value = from_bits(splat_int(source[0]))
    cdef Py_ssize_t i
    for i from 0 <= i < size by LANES:
        store_up_to(target + i, value, size - i)


cdef void copy_short_rows(char* target, const char* source, Axis rows, Py_ssize_t size, int item_size) noexcept nogil:
    """For 8 to 16 bytes."""
    for _ in range(rows.size):
        memcpy(target, source, 8)
        memcpy(target + size - 8, source + size - 8, 8)
        target, source = target + rows.target * item_size, source + rows.source * item_size


cdef inline void transpose_square(
    uint32_t* target, Py_ssize_t target_stride, const uint32_t* source, Py_ssize_t source_stride
) noexcept nogil:
    cdef quad a = load_quad(source), b = load_quad(source + source_stride)
    cdef quad c = load_quad(source + 2 * source_stride), d = load_quad(source + 3 * source_stride)
    a, b, c, d = zip_low(a, c), zip_low(b, d), zip_high(a, c), zip_high(b, d)
    store_quad(target, zip_low(a, b))
    store_quad(target + target_stride, zip_high(a, b))
    store_quad(target + 2 * target_stride, zip_low(c, d))
    store_quad(target + 3 * target_stride, zip_high(c, d))


cdef inline void zip_rows(vfloat* zipped, const vfloat* rows) noexcept nogil:
    cdef int i
    for i in range(LANES // 2):
        zipped[2 * i] = zip_halves(rows[i], rows[LANES // 2 + i], False)
        zipped[2 * i + 1] = zip_halves(rows[i], rows[LANES // 2 + i], True)


cdef inline void transpose_lines(
    uint32_t* target, Py_ssize_t target_stride, const uint32_t* source, Py_ssize_t source_stride
) noexcept nogil:
    """A square of 16 by 16, if vectors are so wide. It is done with each cache line at once."""
    cdef vfloat[LANES] rows, zipped
    cdef int i
    for i in range(LANES):
        rows[i] = load(<const float*>source + i * source_stride)
    zip_rows(zipped, rows)
    zip_rows(rows, zipped)
    zip_rows(zipped, rows)
    zip_rows(rows, zipped)
    for i in range(LANES):
        store(<float*>target + i * target_stride, rows[i])


cdef inline void transpose_squares(
    uint32_t* target, const uint32_t* source, Axis rows, Axis columns, int side
) noexcept nogil:
    """For `side` rows and columns or more: the last square of each overlaps the one before."""
    cdef Py_ssize_t i, j, row, column
    cdef const uint32_t* corner
    for i from 0 <= i < rows.size by side:
        row = min(i, rows.size - side)
        for j from 0 <= j < columns.size by side:
            column = min(j, columns.size - side)
            corner = source + column * columns.source + row
            if side == 4:
                transpose_square(target + row * rows.target + column, rows.target, corner, columns.source)
            else:
                transpose_lines(target + row * rows.target + column, rows.target, corner, columns.source)


cdef void transpose_words(uint32_t* target, const uint32_t* source, Axis rows, Axis columns) noexcept nogil:
    cdef bint overlaps_little = 3 * round_up(rows.size, 16) * round_up(columns.size, 16) <= 4 * rows.size * columns.size
    if LANES == 16 and min(rows.size, columns.size) >= 16 and overlaps_little:
        transpose_squares(target, source, rows, columns, 16)
    else:
        transpose_squares(target, source, rows, columns, 4)


cdef inline void copy_items(item* target, const item* source, Axis rows, Axis columns) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef item value
    if columns.size < SHORT_ROW and columns.size < rows.size:
        rows, columns = columns, rows
    for i in range(rows.size):
        if columns.source == 0 and columns.target == 1:
            value = source[i * rows.source]
            for j in range(columns.size):
                target[i * rows.target + j] = value
        elif columns.source == -1 and columns.target == 1:
            for j in range(columns.size):
                target[i * rows.target + j] = source[i * rows.source - j]
        else:
            for j in range(columns.size):
                target[i * rows.target + j * columns.target] = source[i * rows.source + j * columns.source]


cdef void copy_matrix(char* target, const char* source, Axis rows, Axis columns, int item_size) noexcept nogil:
    cdef Py_ssize_t i
    if columns.source == 1 and columns.target == 1 and columns.size * item_size >= 16:
        for i in range(rows.size):
            copy_row(
                target + i * rows.target * item_size, source + i * rows.source * item_size, columns.size * item_size
            )
    elif columns.source == 1 and columns.target == 1 and columns.size * item_size >= 8:
        copy_short_rows(target, source, rows, columns.size * item_size, item_size)
    elif item_size == 4 and columns.source == 0 and columns.target == 1 and columns.size >= 4:
        for i in range(rows.size):
            fill_row(<float*>target + i * rows.target, <const int*>source + i * rows.source, columns.size)
    elif item_size == 4 and rows.source == 1 and columns.target == 1 and min(rows.size, columns.size) >= 4:
        transpose_words(<uint32_t*>target, <const uint32_t*>source, rows, columns)
    elif item_size == 4:
        copy_items(<uint32_t*>target, <const uint32_t*>source, rows, columns)
    elif item_size == 8:
        copy_items(<uint64_t*>target, <const uint64_t*>source, rows, columns)
    elif item_size == 2:
        copy_items(<uint16_t*>target, <const uint16_t*>source, rows, columns)
    else:
        copy_items(<uint8_t*>target, <const uint8_t*>source, rows, columns)


cdef inline bint skips(Axis axis) noexcept nogil:
    return not -1 <= axis.source <= 1


cdef inline bint reads_parts_of_lines(Axis rows, Axis columns) noexcept nogil:
    """Then the matrices that read the rest of those cache lines should follow while they are in cache."""
    return rows.source == 1 and rows.size < LINE_ITEMS <= columns.source and columns.size > CACHED_LINES


cdef Py_ssize_t order_axes(Axis* axes, Py_ssize_t count) noexcept nogil:
    """Leaves at least two axes, in the target's order but for one: the source's rows come last but one.

    If the last two then hold too little to repay finding them, a long axis takes that place.
    """
    cdef Py_ssize_t longer, k
    count = coalesce(axes, count, 2)
    for k in range(count - 2 if skips(axes[count - 1]) else 0):
        if axes[k].source == 1:
            axes[k], axes[k + 1] = axes[k + 1], axes[k]
    for k in range(count - 3 if reads_parts_of_lines(axes[count - 2], axes[count - 1]) else 0):
        if axes[k].source == axes[count - 2].size:
            axes[k], axes[k + 1] = axes[k + 1], axes[k]
    if axes[count - 2].size * axes[count - 1].size < TINY_MATRIX:
        longer = count - 3
        while longer >= 0 and (axes[longer].size < TINY_MATRIX or axes[longer].target % (4 * FAR) == 0):
            longer -= 1
        for k in range(longer, count - 2 if longer >= 0 else longer):
            axes[k], axes[k + 1] = axes[k + 1], axes[k]
    return count


cdef inline Py_ssize_t in_squares(Py_ssize_t total, Py_ssize_t limit) noexcept nogil:
    """An even step that leaves no overlap of squares but in the last chunk."""
    return min(round_up(even_step(total, limit), 16), total)


cdef class StridedCopy(RangeKernel):
    cdef cnp.ndarray route_table
    cdef const Route* routes
    cdef Py_ssize_t route_count, parts
    cdef int item_size

    def __init__(self, Py_ssize_t item_size, copies):
        # An item of an unusual size is copied as several parts.
        self.item_size = min(item_size & -item_size, 8)
        self.parts = item_size // self.item_size
        routes, sizes = [], []
        for source_operand, source, target_operand, target in copies:
            source = source.broadcast(target.shape)
            routes.append((source_operand, target_operand, len(target.shape)))
            sizes += (source.offset, target.offset)
            for axis in zip(target.shape, source.strides, target.strides):
                sizes += axis
        self.route_table, self.route_count, self.sizes = np.array(routes, np.intp), len(routes), tuple(sizes)
        self.routes = <Route*>cnp.PyArray_DATA(self.route_table)
        self.setup_bytes = sizeof(Setup) + sum([sizeof(Move) + (rank + 2) * sizeof(Axis) for *_, rank in routes])

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Move* move = <Move*>(setup + 1)
        cdef Axis* axes = <Axis*>(move + self.route_count)
        cdef Py_ssize_t units = 0, all_items = 0, parts = self.parts, items, count, route, rank, width, k
        cdef Axis rows, columns
        cdef bint transposes
        for route in range(self.route_count):
            rank, items = self.routes[route].rank, parts
            for k in range(rank):
                axes[k] = Axis(sizes[2 + 3 * k], sizes[3 + 3 * k] * parts, sizes[4 + 3 * k] * parts)
                items *= axes[k].size
            axes[rank] = Axis(parts, 1, 1)
            if items:
                count = order_axes(axes, rank + 1)
                rows, columns = axes[count - 2], axes[count - 1]
                move[0] = Move(
                    units, 0, self.routes[route].source_operand, sizes[0] * parts,
                    self.routes[route].target_operand, sizes[1] * parts, axes, count - 2, 0, 0, 1,
                )
                for k in range(count - 3, -1, -1):
                    if axes[k].target >= rows.target or move.interleaved * axes[k].size > MOST_INTERLEAVED:
                        break
                    move.interleaved *= axes[k].size
                transposes = rows.source == 1 and skips(columns) and rows.size >= SHORT_ROW
                if count > 2 and reads_parts_of_lines(rows, columns) and axes[count - 3].source == rows.size:
                    move.interleaved, transposes = axes[count - 3].size, True
                k = CHUNK_BYTES // self.item_size
                move.chunk_columns = even_step(columns.size, k)
                if transposes:
                    move.chunk_columns = in_squares(columns.size, TRANSPOSED_SIDE)
                # Narrow columns that lie far apart fill the cache with their neighbours.
                width = move.chunk_columns if transposes else max(move.chunk_columns, min(rows.target, SHORT_ROW * 4))
                move.chunk_rows = in_squares(rows.size, k // width) if transposes else even_step(rows.size, k // width)
                if count > 2 and transposes and columns.size < LINE_ITEMS and rows.target % FAR == 0:
                    move.interleaved, move.chunk_rows = axes[count - 3].size, min(rows.size, <Py_ssize_t>LINE_ITEMS)
                k = ceil_div(rows.size, move.chunk_rows) * ceil_div(columns.size, move.chunk_columns)
                move.units = items // (rows.size * columns.size) * k
                units += move.units
                move, axes, all_items = move + 1, axes + count, all_items + items
            sizes += 2 + 3 * rank
        setup.move_count = move - <Move*>(setup + 1)
        return divide(&setup.work, units, all_items * self.item_size // BYTES_PER_CYCLE)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Takes the same share of each move, so that what lies together in the target is written by one thread."""
        cdef const Move* move = <const Move*>(<const Setup*>work + 1)
        cdef Py_ssize_t unit, end
        for _ in range((<const Setup*>work).move_count):
            if operands[move.source_operand] != operands[move.target_operand]:  # or else it is being extended
                unit, end = share_of(move, start, work.units), share_of(move, stop, work.units)
                while unit < end:
                    unit += copy_chunks(move, move.axes, operands, unit, end - unit, self.item_size)
            move += 1
        return OK


cdef inline Py_ssize_t share_of(const Move* move, Py_ssize_t done, Py_ssize_t units) noexcept nogil:
    """Each move rounds in its own way, so that small ones are spread over the tasks."""
    if done == 0 or done == units:
        return move.units if done else 0
    return <Py_ssize_t>((<double>done * move.units + (units - 1 - move.first_unit)) / units)


cdef inline Py_ssize_t take_chunk(Axis* axis, Py_ssize_t length, Py_ssize_t index, Axis* place) noexcept nogil:
    """Narrow `axis` to the chunk that the last digit of `index` names, and return the other digits."""
    if length == axis.size:
        return index
    cdef Py_ssize_t chunks = ceil_div(axis.size, length), first = index % chunks * length
    place.source += first * axis.source
    place.target += first * axis.target
    axis.size = min(length, axis.size - first)
    return index // chunks


cdef inline Py_ssize_t copy_chunks(
    const Move* move, const Axis* axes, char** operands, Py_ssize_t index, Py_ssize_t most, int item_size
) noexcept nogil:
    """Gives how many it took. Whole or interleaved matrices go on along the last outer axis: finding one divides."""
    cdef Axis rows = axes[move.outer_axes], columns = axes[move.outer_axes + 1], run = Axis(1, 0, 0)
    cdef Axis chunk = Axis(1, move.source_offset, move.target_offset)
    cdef Py_ssize_t within = index % move.interleaved, k
    cdef bint is_whole = move.chunk_rows == rows.size and move.chunk_columns == columns.size
    if move.interleaved > 1 or (move.outer_axes and is_whole):
        run = axes[move.outer_axes - 1]
        run.size = min(most, run.size - index % run.size)
    index = take_chunk(&columns, move.chunk_columns, index // move.interleaved, &chunk)
    index = take_chunk(&rows, move.chunk_rows, index, &chunk)
    cdef Axis matrix = locate(axes, move.outer_axes, index * move.interleaved + within)
    for k in range(run.size):
        copy_matrix(
            operands[move.target_operand] + (matrix.target + chunk.target + k * run.target) * item_size,
            operands[move.source_operand] + (matrix.source + chunk.source + k * run.source) * item_size,
            rows, columns, item_size,
        )
    return run.size
