"""The loops of sparse ops that go through two operands side by side: unions of indices, and operations on sets."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

from tfthaw.kernels.host.textual.buffers cimport (
    bytes_data,
    bytes_size,
    checked_splits,
    contiguous,
    integers,
    new_vector,
    size_of,
)
from tfthaw.kernels.host.textual.packed cimport as_strings

import numpy as np

from tfthaw.errors import ShapeError

cnp.import_array()

cdef enum:
    FEW = 32  # members of a set, which are quickest compared each with each
    LEAST_BITS = 10  # a roomy table has few collisions

cdef struct Member:
    int64_t value, position, sides


cdef inline int compare_rows(const int64_t* a, const int64_t* b, Py_ssize_t width) noexcept nogil:
    """Only the last column, which cannot be predicted, is compared without a branch."""
    cdef Py_ssize_t axis = 0
    while axis < width - 1 and a[axis] == b[axis]:
        axis += 1
    return (a[axis] > b[axis]) - (a[axis] < b[axis]) if width else 0


cdef tuple index_matrices(first, second):
    cdef cnp.ndarray a = contiguous(first, cnp.NPY_INT64), b = contiguous(second, cnp.NPY_INT64)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ShapeError("the indices of both operands must be matrices with as many columns")
    return a, b


cdef inline Py_ssize_t matched(cnp.ndarray part, cnp.ndarray whole, Py_ssize_t width, int64_t* places) noexcept nogil:
    cdef const int64_t* wanted = integers(part)
    cdef const int64_t* row = integers(whole)
    cdef Py_ssize_t count = part.shape[0], length = whole.shape[0], found = 0, j = 0, axis
    cdef int64_t difference
    while j < length and found < count:
        difference = 0
        for axis in range(width):
            difference |= wanted[found * width + axis] ^ row[j * width + axis]
        places[found] = j
        found, j = found + (difference == 0), j + 1
    return found


def subsequence(part, whole):
    cdef cnp.ndarray a, b
    a, b = index_matrices(part, whole)
    cdef cnp.ndarray places = new_vector(a.shape[0], cnp.NPY_INT64)
    cdef Py_ssize_t found
    with nogil:
        if a.shape[1] == 2:  # compiled apart, without the inner loop
            found = matched(a, b, 2, integers(places))
        else:
            found = matched(a, b, a.shape[1], integers(places))
    return places if found == a.shape[0] else None


def merge_rows(first, second):
    cdef cnp.ndarray a, b
    a, b = index_matrices(first, second)
    cdef Py_ssize_t width = a.shape[1], a_count = a.shape[0], b_count = b.shape[0], i = 0, j = 0, count = 0, k
    cdef cnp.ndarray a_places = new_vector(a_count, cnp.NPY_INT64), b_places = new_vector(b_count, cnp.NPY_INT64)
    cdef int64_t* a_rows = integers(a)
    cdef int64_t* b_rows = integers(b)
    cdef int64_t* a_place = integers(a_places)
    cdef int64_t* b_place = integers(b_places)
    cdef int order
    with nogil:
        while i < a_count and j < b_count:
            order = compare_rows(a_rows + i * width, b_rows + j * width, width)
            a_place[i] = b_place[j] = count
            i, j, count = i + (order <= 0), j + (order >= 0), count + 1
        for k in range(a_count - i):
            a_place[i + k] = count + k
        for k in range(b_count - j):
            b_place[j + k] = count + k
    return a_places, b_places, count + a_count - i + b_count - j


cdef inline void walk_sum(
    Py_ssize_t width, cnp.ndarray a, cnp.ndarray b, cnp.ndarray total, int64_t* a_places, int64_t* b_places
) noexcept nogil:
    cdef const int64_t* a_rows = integers(a)
    cdef const int64_t* b_rows = integers(b)
    cdef const int64_t* rows = integers(total)
    cdef Py_ssize_t a_count = a.shape[0], b_count = b.shape[0], count = total.shape[0], i = 0, j = 0, k = 0
    cdef int64_t a_order, b_order
    cdef bint is_lopsided = min(a_count, b_count) < max(a_count, b_count) // 16  # so that a branch is foreseen
    while k < count and (i < a_count or j < b_count):
        a_order = compare_rows(a_rows + i * width, rows + k * width, width) if i < a_count else 1
        b_order = compare_rows(b_rows + j * width, rows + k * width, width) if j < b_count else 1
        if is_lopsided and a_order > 0 and b_order == 0:
            b_places[j], j, k = k, j + 1, k + 1
            continue
        if is_lopsided and b_order > 0 and a_order == 0:
            a_places[i], i, k = k, i + 1, k + 1
            continue
        a_places[i], b_places[j] = k | -<int64_t>(a_order != 0), k | -<int64_t>(b_order != 0)
        i, j = i + (a_order <= 0), j + (b_order <= 0)
        if a_order | b_order >= 0:  # which it nearly always is
            k += 1


def places_in_sum(first, second, merged):
    cdef cnp.ndarray a, b, total
    a, total = index_matrices(first, merged)
    b, total = index_matrices(second, total)
    # Each has a spare element, which is written once its operand has ended.
    cdef cnp.ndarray a_places = np.full(len(a) + 1, -1, np.int64), b_places = np.full(len(b) + 1, -1, np.int64)
    with nogil:
        if a.shape[1] == 2:
            walk_sum(2, a, b, total, integers(a_places), integers(b_places))
        else:
            walk_sum(a.shape[1], a, b, total, integers(a_places), integers(b_places))
    return a_places[:len(a)], b_places[:len(b)]


def select_members(first, first_splits, second, second_splits, int kept):
    cdef cnp.ndarray a = contiguous(first, cnp.NPY_INT64), a_splits = checked_splits(first_splits, size_of(a))
    cdef cnp.ndarray b = contiguous(second, cnp.NPY_INT64), b_splits = checked_splits(second_splits, size_of(b))
    if size_of(a_splits) != size_of(b_splits):
        raise ShapeError("both operands must have as many sets")
    cdef int64_t* values[2]
    cdef int64_t* bounds[2]
    values[0], values[1], bounds[0], bounds[1] = integers(a), integers(b), integers(a_splits), integers(b_splits)
    cdef Py_ssize_t sets = size_of(a_splits) - 1, largest = 0, count = 0, stale = 0, distinct, row, side, k, at, place
    for row in range(sets):
        largest = max(largest, bounds[0][row + 1] - bounds[0][row] + bounds[1][row + 1] - bounds[1][row])
    cdef int bits = max((<object>(2 * largest)).bit_length(), LEAST_BITS)
    # A slot counts on from one set to the next, so it is never cleared: up to `stale`, it is free.
    cdef cnp.ndarray table = cnp.PyArray_ZEROS(1, [<Py_ssize_t>1 << bits], cnp.NPY_INT64, 0)
    cdef cnp.ndarray room = new_vector(3 * largest, cnp.NPY_INT64), splits = new_vector(sets + 1, cnp.NPY_INT64)
    cdef cnp.ndarray positions = new_vector(size_of(a) + size_of(b) + 1, cnp.NPY_INT64)
    cdef int64_t* slots = integers(table)
    cdef Member* members = <Member*>room.data
    cdef Py_ssize_t offset = size_of(a)
    cdef uint64_t mixed
    cdef int64_t value
    integers(splits)[0] = 0
    with nogil:
        for row in range(sets):
            distinct = 0
            for side in range(2):
                for k in range(bounds[side][row], bounds[side][row + 1]):
                    value = values[side][k]
                    mixed = <uint64_t>value * 0x9E3779B97F4A7C15ULL
                    at = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ULL >> (64 - bits)
                    while slots[at] > stale and members[slots[at] - stale - 1].value != value:
                        at = (at + 1) & ((<Py_ssize_t>1 << bits) - 1)
                    if slots[at] <= stale:
                        members[distinct] = Member(value, side * offset + k, 0)
                        distinct += 1
                        slots[at] = stale + distinct
                    members[slots[at] - stale - 1].sides |= side + 1
            for place in range(distinct):
                integers(positions)[count] = members[place].position
                count += kept >> members[place].sides & 1
            integers(splits)[row + 1], stale = count, stale + distinct
    return positions[:count], splits


cdef int compare_strings(const void* first, const void* second) noexcept nogil:
    cdef PyObject* a = (<PyObject**>first)[0]
    cdef PyObject* b = (<PyObject**>second)[0]
    cdef int order = memcmp(bytes_data(a), bytes_data(b), min(bytes_size(a), bytes_size(b)))
    return order or (bytes_size(a) > bytes_size(b)) - (bytes_size(a) < bytes_size(b))


cdef inline void sort_few(int64_t* values, Py_ssize_t count) noexcept nogil:
    """Each goes after as many as are less, which takes no branch."""
    cdef int64_t[FEW] given
    cdef Py_ssize_t place, k, j
    memcpy(given, values, count * sizeof(int64_t))
    for k in range(count):
        place = 0
        for j in range(count):
            place += given[j] < given[k]
        values[place] = given[k]


def sorted_sets(values, splits):
    cdef bint is_text = values.dtype.hasobject
    cdef cnp.ndarray result = values.astype(object if is_text else "int64").ravel()
    cdef cnp.ndarray bounds = checked_splits(splits, size_of(result))
    cdef Py_ssize_t row, start, count
    if is_text:
        as_strings(result)  # which refuses anything but bytes
    for row in range(size_of(bounds) - 1):
        start, count = integers(bounds)[row], integers(bounds)[row + 1] - integers(bounds)[row]
        if is_text:
            qsort(<PyObject**>result.data + start, count, sizeof(PyObject*), compare_strings)
        elif count <= FEW:
            sort_few(integers(result) + start, count)
        else:
            result[start : start + count].sort()
    return result.astype(values.dtype, copy=False)
