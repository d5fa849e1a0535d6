cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from tfthaw.kernels.host.textual.buffers cimport Buffer, Text

# An integer, or a string of up to 11 bytes with its length, is kept in its slot. Of a longer string, the hash is.
cdef struct Slot:
    uint64_t head
    uint32_t tail
    int32_t row  # -1 if the slot is free


@cython.final
cdef class KeyIndex:
    cdef Buffer slots
    cdef int shift  # from 64 bits to the number of a slot
    cdef bint is_text
    cdef Py_ssize_t width  # of the vectors of integers, or else 1
    cdef Buffer letters, ends  # of the long strings, by row; or the vectors
    cdef int64_t lowest, highest  # of the integers
    cdef Buffer by_key  # the row of every integer between them, if they lie close and are looked up often
    cdef Py_ssize_t lookups  # since the last change
    cdef readonly Py_ssize_t count

    cdef int resize(self, int bits) except -1 with gil
    cdef int make_room(self, Py_ssize_t more) except -1 nogil
    cdef int store(self, Slot* slot, Slot key, Text text) except -1 nogil
    cdef int find_texts(self, const Text* texts, Py_ssize_t count, int64_t* rows, bint add) except -1 nogil
    cdef bint is_tabulated(self, Py_ssize_t lookups) except -1
    cdef int64_t row_of(self, Text text) noexcept nogil
