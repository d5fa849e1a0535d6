"""Reductions of [outer, reduced, inner] to [outer, inner]. Long sums are added in halves, to stay accurate.

Products are taken in order, since one part might overflow while another underflows.
"""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free, malloc

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.numbers cimport (
    FLOAT32, INT32, INT64, UINT8, Number, extreme, number, number_of, put_index,
)
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide
from tfthaw.kernels.cpu.simd.lines.reductions cimport MAX, MIN, PRODUCT, SUM, Fold, fold_run
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.vectors.transcendental cimport maximum, minimum
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, load_up_to, splat, store_up_to, vfloat

cdef enum:
    LEAF_LENGTH = 32  # terms that one accumulator takes in order
    BAND = 256  # the columns that are folded together
    NARROW = 64  # fewer columns than this do not keep the vector units busy
    SIDE_BY_SIDE = LEAF_LENGTH * NARROW // LANES  # vectors
    FEW_COLUMNS = 4
    CHAINS = 8  # products that are taken together, since each step waits for the one before
    PIECES = 8  # into which a long axis is cut, if there is no other work to share among threads
    PIECE_ELEMENTS = 1 << 14

cdef struct Blocks:
    Work work
    Py_ssize_t outer, reduced, inner, bands, pieces, divisor

FOLDS = {"sum": SUM, "mean": SUM, "prod": PRODUCT, "max": MAX, "min": MIN, "any": MAX, "all": MIN}


cdef inline number join(Fold fold, number a, number b) noexcept nogil:
    cdef number best
    if fold == SUM:
        return a + b
    if fold == PRODUCT:
        return a * b
    best = (a if a > b else b) if fold == MAX else (a if a < b else b)
    if number in floating:
        best = best if a == a else a
    return best


cdef inline vfloat join_vectors(Fold fold, vfloat a, vfloat b) noexcept nogil:
    return a + b if fold == SUM else a * b if fold == PRODUCT else maximum(a, b) if fold == MAX else minimum(a, b)


cdef inline void absorb_as(
    Fold fold, number* totals, const number* x, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns, bint restart,
    number identity,
) noexcept nogil:
    cdef Py_ssize_t row, column
    cdef vfloat total
    if number is float:
        if columns <= NARROW:
            for column from 0 <= column < columns by LANES:
                total = splat(identity) if restart else load_up_to(totals + column, columns - column)
                for row in range(rows):
                    total = join_vectors(fold, load_up_to(x + row * stride + column, columns - column), total)
                store_up_to(totals + column, total, columns - column)
            return
    for column in range(columns if restart else 0):
        totals[column] = identity
    for row in range(rows):
        for column in range(columns):
            totals[column] = join(fold, x[row * stride + column], totals[column])


cdef void absorb(
    Fold fold, number* totals, const number* x, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns, bint restart,
    number identity,
) noexcept nogil:
    """Fold rows into the totals, in order."""
    if fold == SUM:
        absorb_as(SUM, totals, x, rows, stride, columns, restart, identity)
    elif fold == PRODUCT:
        absorb_as(PRODUCT, totals, x, rows, stride, columns, restart, identity)
    elif fold == MAX:
        absorb_as(MAX, totals, x, rows, stride, columns, restart, identity)
    else:
        absorb_as(MIN, totals, x, rows, stride, columns, restart, identity)


cdef void fold_band(
    Fold fold, number* totals, const number* x, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns, number identity
) noexcept nogil:
    cdef number[BAND] others
    cdef Py_ssize_t half = rows // 2
    if rows <= LEAF_LENGTH or fold != SUM:
        absorb(fold, totals, x, rows, stride, columns, True, identity)
        return
    fold_band(fold, totals, x, half, stride, columns, identity)
    fold_band(fold, &others[0], x + half * stride, rows - half, stride, columns, identity)
    absorb(fold, totals, &others[0], 1, 0, columns, False, identity)


cdef void fold_narrow(
    Fold fold, number* totals, const number* x, Py_ssize_t rows, Py_ssize_t columns, number identity
) noexcept nogil:
    """Contiguous rows, several of which are taken as one."""
    cdef number[BAND] wide
    cdef Py_ssize_t group = 1
    while group * columns < NARROW or (group < LANES and 2 * group * columns <= BAND):
        group *= 2
    fold_band(fold, &wide[0], x, rows // group, group * columns, group * columns, identity)
    absorb(fold, &wide[0], x + (rows - rows % group) * columns, 1, 0, rows % group * columns, False, identity)
    absorb(fold, totals, &wide[0], group, columns, columns, True, identity)


cdef inline void fold_lines_as(
    Fold fold, number* out, const number* x, Py_ssize_t lines, Py_ssize_t length, number identity
) noexcept nogil:
    cdef Py_ssize_t line, i
    cdef number total
    for line in range(lines):
        total = identity
        for i in range(length):
            total = join(fold, x[line * length + i], total)
        out[line] = total


cdef inline void multiply_lines(number* out, const number* x, Py_ssize_t lines, Py_ssize_t length) noexcept nogil:
    cdef number[CHAINS] totals
    cdef Py_ssize_t whole = lines - lines % CHAINS, line, i, k
    for line from 0 <= line < whole by CHAINS:
        for k in range(CHAINS):
            totals[k] = 1
        for i in range(length):
            for k in range(CHAINS):
                totals[k] *= x[(line + k) * length + i]
        for k in range(CHAINS):
            out[line + k] = totals[k]
    fold_lines_as(PRODUCT, out + whole, x + whole * length, lines - whole, length, <number>1)


cdef void fold_side_by_side(
    Fold fold, float* out, const float* x, Py_ssize_t lines, Py_ssize_t length, float identity
) noexcept nogil:
    """Short lines are transposed, so that each has a lane."""
    cdef vfloat[SIDE_BY_SIDE] columns
    cdef Py_ssize_t line, count, done, part
    for line from 0 <= line < lines by NARROW:
        count = min(<Py_ssize_t>NARROW, lines - line)
        for done from 0 <= done < length by LEAF_LENGTH:
            part = min(<Py_ssize_t>LEAF_LENGTH, length - done)
            copy_matrix(
                <char*>columns, <const char*>(x + line * length + done), Axis(part, 1, NARROW), Axis(count, length, 1),
                sizeof(float),
            )
            absorb(fold, out + line, <float*>columns, part, NARROW, count, done == 0, identity)


cdef void fold_lines(
    Fold fold, number* out, const number* x, Py_ssize_t lines, Py_ssize_t length, number identity
) noexcept nogil:
    cdef Py_ssize_t line
    if number is float:
        if 4 < length <= (LEAF_LENGTH if fold == SUM else NARROW - 1):
            fold_side_by_side(fold, out, x, lines, length, identity)
            return
        if length > 4 and fold != PRODUCT:
            for line in range(lines):
                out[line] = fold_run(fold, x + line * length, length, 0)
            return
    if number in floating:  # the compiler may reorder only the folds of integers
        if length >= 2 * NARROW and fold != PRODUCT:
            for line in range(lines):
                fold_narrow(fold, out + line, x + line * length, length, 1, identity)
            return
        if fold == SUM and length == 2:
            fold_lines_as(SUM, out, x, lines, 2, identity)
            return
        if fold == SUM and length == 3:
            fold_lines_as(SUM, out, x, lines, 3, identity)
            return
        if fold == SUM and length == 4:
            fold_lines_as(SUM, out, x, lines, 4, identity)
            return
    if fold == SUM:
        fold_lines_as(SUM, out, x, lines, length, identity)
    elif fold == PRODUCT:
        multiply_lines(out, x, lines, length)
    elif fold == MAX:
        fold_lines_as(MAX, out, x, lines, length, identity)
    else:
        fold_lines_as(MIN, out, x, lines, length, identity)


cdef void average(number* totals, Py_ssize_t count, Py_ssize_t divisor) noexcept nogil:
    cdef Py_ssize_t i
    if number in floating:
        for i in range(count):
            totals[i] /= <number>divisor


cdef void fold_units(
    Fold fold, bint logical, const Blocks* b, number* out, const number* x, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef number identity = 0 if fold == SUM else 1 if fold == PRODUCT else extreme(x, fold == MIN)
    cdef Py_ssize_t block = start // b.bands, column = start % b.bands * BAND, columns, first, rows = b.reduced
    cdef number* totals
    if logical:
        identity = fold == MIN
    if b.inner == 1 and b.pieces == 1:
        fold_lines(fold, out + start, x + start * rows, stop - start, rows, identity)
        if b.divisor != 1:
            average(out + start, stop - start, b.divisor)
        return
    for _ in range(start, stop):
        first = block * b.reduced
        if b.pieces > 1:
            rows, first = (first + b.reduced) // PIECES - first // PIECES, first // PIECES
        totals, columns = out + block * b.inner + column, min(BAND, b.inner - column)
        if b.inner == 1:
            fold_lines(fold, totals, x + first, 1, rows, identity)
        elif b.inner < NARROW and rows >= 2 * NARROW and fold != PRODUCT:
            fold_narrow(fold, totals, x + first * b.inner, rows, columns, identity)
        else:
            fold_band(fold, totals, x + first * b.inner + column, rows, b.inner, columns, identity)
        if b.divisor != 1:
            average(totals, columns, b.divisor)
        column += BAND
        if column >= b.inner:
            block, column = block + 1, 0


cdef class Reduce(RangeKernel):
    cdef Fold fold
    cdef Number type
    cdef Py_ssize_t item_size
    cdef bint averages, logical

    def __init__(self, str function, dtype, outer, reduced, inner):
        self.fold, self.averages, self.logical = FOLDS[function], function == "mean", dtype.kind == "b"
        self.type, self.item_size = number_of(dtype), dtype.itemsize
        self.sizes, self.setup_bytes = (outer, reduced, inner), sizeof(Blocks)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Blocks* b = <Blocks*>memory
        b.outer, b.reduced, b.inner, b.bands = sizes[0], sizes[1], sizes[2], ceil_div(sizes[2], BAND)
        cdef bint is_long = b.reduced * b.inner >= PIECES * PIECE_ELEMENTS
        b.pieces = PIECES if 0 < b.outer * b.bands < PIECES and is_long and self.fold != PRODUCT else 1
        b.divisor = b.reduced if self.averages and b.pieces == 1 else 1
        cdef double vectors = <double>b.reduced * b.inner * self.item_size / sizeof(vfloat)
        return divide(&b.work, b.outer * b.pieces * b.bands, b.outer * (2 * vectors + 2 * min(b.reduced, LANES)))

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        cdef Blocks b = (<const Blocks*>setup)[0]
        if b.pieces == 1:
            return RangeKernel.run(self, setup, operands)
        cdef char* stages[3]
        stages[:] = [operands[0], <char*>malloc(b.outer * PIECES * b.inner * self.item_size), operands[1]]
        if stages[1] == NULL:
            return NO_MEMORY
        RangeKernel.run(self, setup, stages)
        b.divisor, b.reduced, b.pieces = b.reduced if self.averages else 1, PIECES, 1
        self.run_range(&b.work, &stages[1], 0, b.outer * b.bands)
        free(stages[1])
        return OK

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Blocks* b = <const Blocks*>work
        if self.type == FLOAT32:
            fold_units(self.fold, False, b, <float*>operands[1], <float*>operands[0], start, stop)
        elif self.type == UINT8:
            fold_units(self.fold, self.logical, b, <uint8_t*>operands[1], <uint8_t*>operands[0], start, stop)
        elif self.type == INT32:
            fold_units(self.fold, False, b, <int32_t*>operands[1], <int32_t*>operands[0], start, stop)
        elif self.type == INT64:
            fold_units(self.fold, False, b, <int64_t*>operands[1], <int64_t*>operands[0], start, stop)
        else:
            fold_units(self.fold, False, b, <double*>operands[1], <double*>operands[0], start, stop)
        return OK


cdef inline bint beats(bint lowest, number a, number b) noexcept nogil:
    return a < b if lowest else a > b


cdef inline Py_ssize_t best_in_line(bint lowest, const number* x, Py_ssize_t length) noexcept nogil:
    """Finds the value first and then its place, as both of these vectorise. The line has NARROW elements or more."""
    cdef number[NARROW] lanes
    cdef number best = extreme(x, lowest)
    cdef const number* block
    cdef Py_ssize_t start
    cdef int i, place
    for i in range(NARROW):
        lanes[i] = best
    for start from 0 <= start < length by NARROW:
        block = x + min(start, length - NARROW)
        for i in range(NARROW):
            lanes[i] = block[i] if beats(lowest, block[i], lanes[i]) else lanes[i]
    for i in range(NARROW):
        best = lanes[i] if beats(lowest, lanes[i], best) else best
    for start from 0 <= start < (0 if best == extreme(x, lowest) else length) by NARROW:
        block, place = x + min(start, length - NARROW), NARROW
        for i in range(NARROW):
            place = min(place, i + NARROW * (block[i] != best))
        if place < NARROW:
            return block - x + place
    return 0


cdef inline void best_in_columns(
    bint lowest, int32_t* places, const number* x,
    Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns, Py_ssize_t step,
) noexcept nogil:
    cdef number[BAND] best
    cdef number value
    cdef Py_ssize_t row, column
    for column in range(columns):
        best[column], places[column] = extreme(x, lowest), 0
    for row in range(rows):
        for column in range(columns):
            value = x[row * stride + column * step]
            places[column] = max(places[column], <int32_t>row & -<int32_t>beats(lowest, value, best[column]))
            best[column] = value if beats(lowest, value, best[column]) else best[column]


cdef inline void best_in_narrow_columns(
    bint lowest, int32_t* places, const number* x, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Contiguous rows, many of which are taken as one. The best of each such column, and the rest, then compete."""
    cdef int32_t[BAND] wide
    cdef Py_ssize_t group = (BAND if rows * columns >= 16 * BAND else NARROW) // columns, column, row, k
    cdef Py_ssize_t whole = rows - rows % group
    cdef number best, value
    best_in_columns(lowest, wide, x, rows // group, group * columns, group * columns, 1)
    for column in range(columns):
        best, places[column] = extreme(x, lowest), 0
        for k in range(group + rows - whole):
            row = wide[k * columns + column] * group + k if k < group else whole + k - group
            value = x[row * columns + column]
            if beats(lowest, value, best) or (value == best and row < places[column]):
                best, places[column] = value, <int32_t>row


cdef inline void find_units_as(
    bint lowest, const Blocks* b, char* out, bint is_wide, const number* x, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef int32_t[BAND] places
    cdef Py_ssize_t unit = start, size = b.reduced * b.inner, first, columns, i
    while unit < stop:
        if b.inner == 1 and b.reduced >= NARROW:
            put_index(out, is_wide, unit, best_in_line(lowest, x + unit * b.reduced, b.reduced))
            unit += 1
            continue
        if b.inner <= FEW_COLUMNS and size < 8 * NARROW:  # small blocks are taken side by side
            columns = min(NARROW, stop - unit)
            for first in range(b.inner):
                best_in_columns(lowest, places, x + unit * size + first, b.reduced, b.inner, columns, size)
                for i in range(columns):
                    put_index(out, is_wide, (unit + i) * b.inner + first, places[i])
            unit += columns
            continue
        if b.inner < NARROW and size >= (8 * NARROW if b.inner < LANES else 16 * BAND):
            first, columns = unit * b.inner, b.inner
            best_in_narrow_columns(lowest, places, x + first * b.reduced, b.reduced, columns)
            unit += 1
        else:
            i = unit % b.bands * BAND
            first, columns = unit // b.bands * b.inner + i, min(BAND, b.inner - i)
            best_in_columns(lowest, places, x + (first - i) * b.reduced + i, b.reduced, b.inner, columns, 1)
            unit += 1
        for i in range(columns):
            put_index(out, is_wide, first + i, places[i])


cdef void find_units(
    bint lowest, const Blocks* b, char* out, bint is_wide, const number* x, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    if lowest:
        find_units_as(True, b, out, is_wide, x, start, stop)
    else:
        find_units_as(False, b, out, is_wide, x, start, stop)


cdef class ArgReduce(RangeKernel):
    cdef Number type
    cdef bint lowest, is_wide

    def __init__(self, str function, dtype, index_dtype, outer, reduced, inner):
        self.type, self.lowest, self.is_wide = number_of(dtype), function == "min", index_dtype.itemsize == 8
        self.sizes, self.setup_bytes = (outer, reduced, inner), sizeof(Blocks)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Blocks* b = <Blocks*>memory
        b.reduced, b.inner, b.bands = sizes[1], sizes[2], ceil_div(sizes[2], BAND)
        return divide(&b.work, sizes[0] * b.bands, sizes[0] * (0.25 * b.reduced * b.inner + min(b.reduced, NARROW)))

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Blocks* b = <const Blocks*>work
        if self.type == FLOAT32:
            find_units(self.lowest, b, operands[1], self.is_wide, <float*>operands[0], start, stop)
        elif self.type == UINT8:
            find_units(self.lowest, b, operands[1], self.is_wide, <uint8_t*>operands[0], start, stop)
        elif self.type == INT32:
            find_units(self.lowest, b, operands[1], self.is_wide, <int32_t*>operands[0], start, stop)
        elif self.type == INT64:
            find_units(self.lowest, b, operands[1], self.is_wide, <int64_t*>operands[0], start, stop)
        else:
            find_units(self.lowest, b, operands[1], self.is_wide, <double*>operands[0], start, stop)
        return OK
