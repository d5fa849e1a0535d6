"""Sorting, selecting the largest elements, and searching in sorted rows."""

from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.numbers cimport FLOAT32, INT32, INT64, UINT8, Number, number, number_of, put_index
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide

cdef extern from "specialise.h":
    pass

cdef enum:
    FEW = 48  # items that are sorted by insertion
    GLANCE = 32  # elements that are compared with the threshold at once
    HANDFUL = 4  # of the largest, which a short row gives sooner without branches
    SHORT_ROW = 64  # elements for each of them
    CHAINS = 4
    SEARCHES = 8  # that go on side by side
    COUNTED = 256  # values that are compared with each element of a short row in turn

cdef struct Item:
    uint64_t key
    Py_ssize_t index

cdef struct Rows:
    Work work
    Py_ssize_t length, count


cdef inline uint64_t key_of(number value) noexcept nogil:
    """Lower for a larger value, and lowest for NaN. Both zeros have one key."""
    cdef uint32_t word
    cdef uint64_t bits
    if number is float:
        value += 0
        memcpy(&word, &value, 4)
        return <uint32_t>(word ^ (<uint32_t>((word >> 31) - 1) >> 1)) if value == value else 0
    elif number is double:
        value += 0
        memcpy(&bits, &value, 8)
        return bits ^ (((bits >> 63) - 1) >> 1) if value == value else 0
    elif number is int64_t:
        return <uint64_t>value ^ <uint64_t>INT64_MAX
    else:
        return <uint32_t>(<uint32_t>value ^ <uint32_t>INT32_MAX)


cdef inline void insert(Item* items, Py_ssize_t place, Item item) noexcept nogil:
    """Into the sorted items before `place`, after those that are equal."""
    while place and item.key < items[place - 1].key:
        items[place] = items[place - 1]
        place -= 1
    items[place] = item


cdef void sort(Item* items, Item* spare, Py_ssize_t count) noexcept nogil:
    """Stable. Deals the items out by the highest bits in which they differ, and goes on with each large heap."""
    cdef Py_ssize_t[2049] ends
    cdef Py_ssize_t i, heap, heaps = 64, start = 0
    cdef uint64_t lowest = <uint64_t>-1, highest = 0
    cdef int shift = 0
    if count > FEW:
        for i in range(count):
            lowest, highest = min(lowest, items[i].key), max(highest, items[i].key)
        if lowest == highest:
            return
        while heaps < min(2 * count, 2048):
            heaps *= 2
        while (highest - lowest) >> shift >= <uint64_t>heaps:
            shift += 1
        memset(ends, 0, (heaps + 1) * sizeof(Py_ssize_t))
        for i in range(count):
            ends[((items[i].key - lowest) >> shift) + 1] += 1
        for heap in range(heaps):
            ends[heap + 1] += ends[heap]
        for i in range(count):
            heap = (items[i].key - lowest) >> shift
            spare[ends[heap]] = items[i]
            ends[heap] += 1
        for heap in range(heaps if shift else 0):
            if ends[heap] - start > FEW:
                sort(spare + start, items + start, ends[heap] - start)
            start = ends[heap]
    else:
        spare = items
    for i in range(count):
        insert(items, i, spare[i])


cdef void select_largest(Item* items, Py_ssize_t room, const number* x, Py_ssize_t length, Py_ssize_t k) noexcept nogil:
    """Gathers the elements that beat the k-th so far. There is `room` for so many items, and as many again."""
    cdef Py_ssize_t held = k if k <= FEW else room, start, i
    cdef number threshold
    cdef int misses
    cdef Item item
    for i in range(held):
        items[i] = Item(key_of(x[i]), i)
    sort(items, items + room, held)
    start, held = held, k
    while start < length:
        threshold = x[items[k - 1].index]
        while start + GLANCE < length:
            misses = 0
            for i in range(GLANCE):
                misses += x[start + i] <= threshold
            if misses < GLANCE:
                break
            start += GLANCE
        for i in range(start, min(start + GLANCE, length)):
            if x[i] <= threshold:
                continue
            item = Item(key_of(x[i]), i)
            if k > FEW:
                items[held] = item
                held += 1
                if held == room:
                    sort(items, items + room, held)
                    held = k
            elif item.key < items[k - 1].key:
                insert(items, k - 1, item)
        start += GLANCE
    if held > k:
        sort(items, items + room, held)


cdef inline void select_handful(Item* items, const number* x, Py_ssize_t length, int k) noexcept nogil:
    """For a constant `k` and keys of 32 bits. Each element sinks through the best so far, with its index."""
    cdef uint64_t[HANDFUL] best
    cdef uint64_t word, better
    cdef Py_ssize_t i, place
    for place in range(k):
        best[place] = <uint64_t>-1
    for i in range(length):
        word = key_of(x[i]) << 32 | i
        for place in range(k):
            better = min(word, best[place])
            word, best[place] = word ^ best[place] ^ better, better
    for place in range(k):
        items[place].index = <uint32_t>best[place]


cdef inline Py_ssize_t select_one(const number* x, Py_ssize_t length) noexcept nogil:
    """The value first and then its place: only the end of the second loop is hard to foresee."""
    cdef number[CHAINS] best
    cdef Py_ssize_t i, chain, unordered = 0
    cdef number value
    for chain in range(CHAINS):
        best[chain] = x[0]
    for i from 0 <= i < length by CHAINS:
        for chain in range(CHAINS):
            value = x[min(i + chain, length - 1)]
            best[chain] = value if value > best[chain] else best[chain]
            if number is float or number is double:
                unordered |= value != value
    value, i = max(max(best[0], best[1]), max(best[2], best[3])), 0
    while (key_of(x[i]) != 0) if unordered else (x[i] != value):
        i += 1
    return i


cdef Status top_k(
    const Rows* rows, const number* x, char** operands, bint is_wide, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t length = rows.length, k = rows.count, room = min(2 * k, length), row, i
    cdef Item[4 * FEW] few
    cdef Item* items = &few[0] if k <= FEW else <Item*>malloc(2 * room * sizeof(Item))
    if items == NULL:
        return NO_MEMORY
    for row in range(start, stop):
        if k == 1 and length <= 2 * SHORT_ROW and (length > 2 * CHAINS or sizeof(number) > 4):
            items[0].index = select_one(x + row * length, length)
        elif sizeof(number) > 4 or k > HANDFUL or length > SHORT_ROW * k:
            select_largest(items, room, x + row * length, length, k)
        elif k <= 2:
            select_handful(items, x + row * length, length, 2)
        else:
            select_handful(items, x + row * length, length, HANDFUL)
        for i in range(k):
            (<number*>operands[1])[row * k + i] = x[row * length + items[i].index]
            put_index(operands[2], is_wide, row * k + i, items[i].index)
    if k > FEW:
        free(items)
    return OK


cdef class TopK(RangeKernel):
    cdef Number type
    cdef bint is_wide

    def __init__(self, dtype, index_dtype, rows, length, k):
        self.type, self.is_wide = number_of(dtype), index_dtype.itemsize == 8
        self.sizes, self.setup_bytes = (rows, length, k), sizeof(Rows)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Rows* rows = <Rows*>memory
        rows.length, rows.count = sizes[1], sizes[2]
        return divide(&rows.work, sizes[0] if rows.count else 0, sizes[0] * (0.5 * rows.length + 60 * rows.count))

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Rows* rows = <const Rows*>work
        if self.type == FLOAT32:
            return top_k(rows, <float*>operands[0], operands, self.is_wide, start, stop)
        if self.type == UINT8:
            return top_k(rows, <uint8_t*>operands[0], operands, self.is_wide, start, stop)
        if self.type == INT32:
            return top_k(rows, <int32_t*>operands[0], operands, self.is_wide, start, stop)
        if self.type == INT64:
            return top_k(rows, <int64_t*>operands[0], operands, self.is_wide, start, stop)
        return top_k(rows, <double*>operands[0], operands, self.is_wide, start, stop)


cdef inline void bisect(
    bint right, int count, int64_t* out, const number* row, Py_ssize_t length, const number* values
) noexcept nogil:
    """Probes where std::lower_bound does, so that even a row that is not sorted gives TensorFlow's answer."""
    cdef Py_ssize_t[SEARCHES] low, high
    cdef Py_ssize_t steps = length, middle, is_after
    cdef number probe
    cdef int k
    for k in range(count):
        low[k], high[k] = 0, length
    while steps:
        for k in range(count):
            middle = (low[k] + high[k]) >> 1
            probe = row[middle if steps > 1 else min(middle, length - 1)]
            is_after = -<Py_ssize_t>((not values[k] < probe) if right else probe < values[k])
            low[k] += (middle + 1 - low[k]) & is_after
            high[k] = middle + ((high[k] - middle) & is_after)
        steps >>= 1
    for k in range(count):
        out[k] = high[k]  # only the last step can find a search ended, and then it leaves this bound


cdef inline bint is_short_and_sorted(const number* row, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    if length > (32 if sizeof(number) <= 4 else 8):
        return False
    for i in range(1, length):
        if not row[i - 1] <= row[i]:
            return False
    return True


cdef inline void count_before(
    bint right, Py_ssize_t count, int64_t* out, const number* row, Py_ssize_t length, const number* values
) noexcept nogil:
    """Takes more comparisons than `bisect`, but whole vectors of them at once."""
    cdef int32_t[COUNTED] less
    cdef Py_ssize_t i, k
    memset(less, 0, sizeof(less))
    for i in range(length):
        for k in range(count):
            less[k] += values[k] < row[i] if right else row[i] < values[k]
    for k in range(count):
        out[k] = length - less[k] if right else less[k]


cdef void search(
    const Rows* rows, bint right, const number* sorted, char** operands, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef const number* values = <number*>operands[1]
    cdef int64_t* out = <int64_t*>operands[2]
    cdef const number* row
    cdef Py_ssize_t end, count
    while start < stop:
        row, end = sorted + start // rows.count * rows.length, min(stop, (start // rows.count + 1) * rows.count)
        if end - start >= SEARCHES and is_short_and_sorted(row, rows.length):
            while start < end:
                count = min(end - start, <Py_ssize_t>COUNTED)
                count_before(right, count, out + start, row, rows.length, values + start)
                start += count
        while start + SEARCHES <= end:
            if right:
                bisect(True, SEARCHES, out + start, row, rows.length, values + start)
            else:
                bisect(False, SEARCHES, out + start, row, rows.length, values + start)
            start += SEARCHES
        while start < end:
            bisect(right, 1, out + start, row, rows.length, values + start)
            start += 1


cdef class SearchSorted(RangeKernel):
    cdef Number type
    cdef bint right

    def __init__(self, dtype, rows, length, count, bint right):
        self.type, self.right = number_of(dtype), right
        self.sizes, self.setup_bytes = (rows, length, count), sizeof(Rows)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Rows* rows = <Rows*>memory
        rows.length, rows.count = sizes[1], sizes[2]
        return divide(&rows.work, sizes[0] * rows.count, 25.0 * sizes[0] * rows.count)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Rows* rows = <const Rows*>work
        if self.type == FLOAT32:
            search(rows, self.right, <float*>operands[0], operands, start, stop)
        elif self.type == UINT8:
            search(rows, self.right, <uint8_t*>operands[0], operands, start, stop)
        elif self.type == INT32:
            search(rows, self.right, <int32_t*>operands[0], operands, start, stop)
        elif self.type == INT64:
            search(rows, self.right, <int64_t*>operands[0], operands, start, stop)
        else:
            search(rows, self.right, <double*>operands[0], operands, start, stop)
        return OK
