"""The hash table behind lookup tables, Unique and the names of features."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from tfthaw.kernels.host.textual.buffers cimport Buffer, Text, contiguous, integers, new_vector, size_of
from tfthaw.kernels.host.textual.hashing cimport farm, murmur
from tfthaw.kernels.host.textual.packed cimport Strings, as_strings

import os

from tfthaw.errors import LimitError

cnp.import_array()

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    BLOCK = 32  # keys whose slots are fetched before any is looked at
    TWO_WORDS = 16  # bytes, which are hashed and compared without a call
    LONG = 0x7FFFFFFF  # the tail of a string that its slot cannot hold

# Unknown to whoever chooses the keys, who could otherwise crowd them into a few slots.
cdef uint64_t SALT = int.from_bytes(os.urandom(8))


cdef inline uint64_t scattered(Slot key) noexcept nogil:
    cdef uint64_t code = (key.head ^ SALT) * 0x9E3779B97F4A7C15ULL
    return (code ^ code >> 32 ^ key.tail) * 0xD6E8FEB86659FD93ULL


cdef inline uint64_t word_at(const void* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline bint differ(const uint8_t* kept, Text text) noexcept nogil:
    """For a long string, and as many bytes."""
    if text.size > TWO_WORDS:
        return memcmp(kept, text.data, text.size) != 0
    cdef Py_ssize_t last = text.size - 8
    return (word_at(kept) != word_at(text.data)) | (word_at(kept + last) != word_at(text.data + last))


cdef inline Slot key_of(Text text) noexcept nogil:
    """Loads that overlap take in every byte, without a loop."""
    cdef Slot key = Slot(0, 0, 0)
    cdef uint32_t first, last
    if text.size > TWO_WORDS:
        return Slot(farm(text), LONG, 0)
    if text.size > 11:
        return Slot(scattered(Slot(word_at(text.data), text.size, 0)) ^ word_at(text.data + text.size - 8), LONG, 0)
    if text.size >= 4:
        memcpy(&first, text.data, 4)
        memcpy(&last, text.data + text.size - 4, 4)
        key.head = first | <uint64_t>last << 32
        if text.size > 8:
            memcpy(&key.tail, text.data + 3, 4)
    elif text.size:
        key.head = text.data[0] | text.data[text.size >> 1] << 8 | text.data[text.size - 1] << 16
    key.tail = key.tail & ~0xFFU | text.size
    return key


cdef inline Slot* slot_of(KeyIndex index, Slot key, uint64_t at, Text text) noexcept nogil:
    """From `at` on, the one that has the key, or the free one that it would take."""
    cdef Slot* slots = <Slot*>index.slots.data
    cdef int64_t* ends
    while (slots[at].row >= 0) & ((slots[at].head != key.head) | (slots[at].tail != key.tail)):
        at = (at + 1) & (~0ULL >> index.shift)
    if key.tail == LONG and slots[at].row >= 0:
        ends = <int64_t*>index.ends.data + slots[at].row
        if ends[1] - ends[0] != text.size or differ(<uint8_t*>index.letters.data + ends[0], text):
            return slot_of(index, key, (at + 1) & (~0ULL >> index.shift), text)
    return slots + at


cdef inline int find_integers(
    KeyIndex index, const int64_t* keys, Py_ssize_t width, Py_ssize_t count, int64_t* rows, bint add
) except -1 nogil:
    """A slot has a key's last element, mixed with a hash of the others, so only those have to be compared."""
    cdef uint64_t[BLOCK] codes, homes
    cdef Slot* slots
    cdef int64_t* kept
    cdef uint64_t at
    cdef Py_ssize_t start, size, k, j
    cdef int shift
    for start from 0 <= start < count by BLOCK:
        size = min(count - start, <Py_ssize_t>BLOCK)
        if add:
            index.make_room(size)
        slots, shift = <Slot*>index.slots.data, index.shift
        for k in range(size):
            codes[k] = keys[k * width]
            for j in range(1, width):
                codes[k] = scattered(Slot(codes[k], 0, 0)) ^ keys[k * width + j]
            homes[k] = scattered(Slot(codes[k], 0, 0)) >> shift
            prefetch(slots + homes[k])
        for k in range(size):
            at = homes[k]
            while slots[at].row >= 0:
                kept = <int64_t*>index.letters.data + slots[at].row * width
                if slots[at].head == codes[k] and memcmp(kept, keys, 8 * (width - 1)) == 0:
                    break
                at = (at + 1) & (~0ULL >> shift)
            if add and slots[at].row < 0:
                index.store(slots + at, Slot(codes[k], 0, 0), Text(<uint8_t*>keys, 8 * width))
            rows[start + k] = slots[at].row
            keys += width
    return 0


cdef int refuse_more() except -1 with gil:
    raise LimitError("a table cannot hold more than 2^31 keys")


@cython.final
cdef class KeyIndex:
    """Numbers distinct strings, integers or vectors of integers as they come. A key's number is its row."""

    def __cinit__(self, bint is_text, Py_ssize_t width=1):
        if width < 1 or (is_text and width > 1):
            raise ValueError(f"a key cannot have {width} elements")
        self.width = width
        self.is_text, self.letters, self.ends, self.slots = is_text, Buffer(), Buffer(), Buffer()
        self.lowest, self.highest = INT64_MAX, INT64_MIN
        self.ends.add_integer(0)
        self.resize(4)

    cdef int resize(self, int bits) except -1 with gil:
        cdef Buffer larger = Buffer()
        cdef Py_ssize_t length = <Py_ssize_t>1 << bits, k, at
        cdef Slot* slots = <Slot*>larger.extend(length * sizeof(Slot))
        cdef Slot* old = <Slot*>self.slots.data
        memset(slots, 0xFF, larger.size)
        for k in range(self.slots.size // <Py_ssize_t>sizeof(Slot)):
            if old[k].row >= 0:
                at = scattered(old[k]) >> (64 - bits)
                while slots[at].row >= 0:
                    at = (at + 1) & (length - 1)
                slots[at] = old[k]
        self.slots, self.shift = larger, 64 - bits
        return 0

    cdef int make_room(self, Py_ssize_t more) except -1 nogil:
        while <uint64_t>(self.count + more) > ~0ULL >> (self.shift + 1):
            self.resize(65 - self.shift)
        return 0

    cdef int64_t row_of(self, Text text) noexcept nogil:
        cdef Slot key = key_of(text)
        return slot_of(self, key, scattered(key) >> self.shift, text).row

    cdef int store(self, Slot* slot, Slot key, Text text) except -1 nogil:
        if self.count == INT32_MAX:
            return refuse_more()
        if self.is_text:
            self.letters.write(Text(text.data, text.size if key.tail == LONG else 0))
            self.ends.add_integer(self.letters.size)
        elif self.width > 1:
            self.letters.write(text)
        else:
            self.lowest, self.highest = min(self.lowest, <int64_t>key.head), max(self.highest, <int64_t>key.head)
        slot[0] = Slot(key.head, key.tail, self.count)
        self.count += 1
        return 0

    cdef bint is_tabulated(self, Py_ssize_t lookups) except -1:
        """Make `by_key` once there have been enough lookups to pay for it."""
        cdef uint64_t span = <uint64_t>self.highest - <uint64_t>self.lowest
        cdef Slot* slots = <Slot*>self.slots.data
        cdef Py_ssize_t k
        cdef bint has_integers = self.lowest <= self.highest
        self.lookups += lookups
        if self.by_key is None and has_integers and span < <uint64_t>(16 * min(self.count, self.lookups)):
            table = Buffer()
            memset(table.extend((span + 2) * sizeof(int32_t)), 0xFF, (span + 2) * sizeof(int32_t))
            for k in range(self.slots.size // <Py_ssize_t>sizeof(Slot)):
                if slots[k].row >= 0:
                    (<int32_t*>table.data)[slots[k].head - self.lowest] = slots[k].row
            if self.by_key is None:  # or else another thread has made one meanwhile, and may be reading it
                self.by_key = table
        return self.by_key is not None

    cdef int find_texts(self, const Text* texts, Py_ssize_t count, int64_t* rows, bint add) except -1 nogil:
        cdef Slot[BLOCK] wanted
        cdef uint64_t[BLOCK] homes
        cdef Slot* slot
        cdef Py_ssize_t start = 0, size, k
        while start < count:
            size = min(count - start, <Py_ssize_t>BLOCK)
            if add:
                self.make_room(size)
            for k in range(size):
                wanted[k] = key_of(texts[start + k])
                homes[k] = scattered(wanted[k]) >> self.shift
                prefetch(<Slot*>self.slots.data + homes[k])
            for k in range(size):
                slot = slot_of(self, wanted[k], homes[k], texts[start + k])
                if add and slot.row < 0:
                    self.store(slot, wanted[k], texts[start + k])
                rows[start + k] = slot.row
            start += size
        return 0

    def rows(self, keys, bint add=False):
        """The row of each key. One that is not there has -1, unless it is to be added. Only one thread may add."""
        cdef Strings strings = as_strings(keys) if self.is_text else None
        cdef cnp.ndarray given = strings.spans if self.is_text else contiguous(keys, cnp.NPY_INT64)
        cdef cnp.ndarray result = new_vector(size_of(given) // self.width, cnp.NPY_INT64)
        cdef int64_t* rows = integers(result)
        cdef Py_ssize_t count = size_of(result), before = self.count, k
        cdef uint64_t lowest = self.lowest, beyond = <uint64_t>self.highest - lowest + 1
        if not add and self.is_tabulated(count):
            with nogil:
                for k in range(count):
                    rows[k] = (<int32_t*>self.by_key.data)[min(<uint64_t>integers(given)[k] - lowest, beyond)]
            return result
        if add and not self.count and count > BLOCK:  # growing step by step would take longer than the rest
            self.resize((<object>(2 * min(count, 1 << 20))).bit_length())
        try:
            with nogil:
                if self.is_text:
                    self.find_texts(strings.texts, count, rows, add)
                elif self.width == 1:  # the compiler makes a version for each constant
                    find_integers(self, integers(given), 1, count, rows, add)
                elif self.width == 2:
                    find_integers(self, integers(given), 2, count, rows, add)
                elif self.width == 3:
                    find_integers(self, integers(given), 3, count, rows, add)
                else:
                    find_integers(self, integers(given), self.width, count, rows, add)
        finally:
            if self.count != before:
                self.lookups, self.by_key = 0, None
        return result


def pick(cnp.ndarray values not None, cnp.ndarray rows not None, default, shape):
    """Rows of contiguous `values`, in this shape; for -1, the default or its row of it. `rows` is used up."""
    cdef cnp.ndarray fallback = contiguous(default, cnp.PyArray_TYPE(values)), result = rows
    cdef Py_ssize_t width = row_size(values) * cnp.PyArray_ITEMSIZE(values), k
    if row_size(values) != 1 or cnp.PyArray_TYPE(values) != cnp.PyArray_TYPE(rows):
        result = new_vector(size_of(rows) * row_size(values), cnp.PyArray_TYPE(values))
    cdef Py_ssize_t step = width if size_of(fallback) == size_of(result) else 0
    cdef int64_t* row = integers(rows)
    cdef size_t stored = <size_t>values.data, filler = <size_t>fallback.data, is_absent, source
    cdef char* target = result.data
    for k in range(size_of(rows)):
        is_absent = row[k] >> 63  # a mask, since a branch could not be predicted
        source = (stored + row[k] * width) & ~is_absent | (filler + k * step) & is_absent
        if width == 8:
            memcpy(target + 8 * k, <char*>source, 8)
        elif width == 4:
            memcpy(target + 4 * k, <char*>source, 4)
        else:
            memcpy(target + k * width, <char*>source, width)
    for k in range(size_of(result) if cnp.PyArray_ISOBJECT(result) else 0):
        Py_INCREF(<object>(<PyObject**>result.data)[k])
    return result.reshape(shape)


cdef inline Py_ssize_t row_size(cnp.ndarray array) noexcept:
    return cnp.PyArray_MultiplyList(array.shape + 1, array.ndim - 1)


def take_buckets(keys, uint8_t[::1] is_taken):
    """The bucket that TensorFlow's dense table gives to each row of `keys` in turn. There must be enough free ones."""
    cdef bint is_text = keys.dtype.hasobject
    cdef Strings strings = as_strings(keys) if is_text else None
    cdef cnp.ndarray given = strings.spans if is_text else contiguous(keys, cnp.NPY_INT64)
    cdef cnp.ndarray result = new_vector(len(given), cnp.NPY_INT64)
    cdef Py_ssize_t width = row_size(given), k, j
    cdef uint64_t code, part, probes, mask = is_taken.shape[0] - 1
    for k in range(size_of(result)):
        code = probes = 0
        for j in range(k * width, (k + 1) * width):
            part = murmur(strings.texts[j]) if is_text else <uint64_t>integers(given)[j]
            code = part if width == 1 else code ^ (part + 0x9E3779B97F4A7800ULL + (code << 10) + (code >> 4))
        while is_taken[code & mask]:
            probes += 1
            code += probes
        is_taken[code & mask] = True
        integers(result)[k] = code & mask
    return result
