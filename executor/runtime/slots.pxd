cimport cython
cimport numpy as cnp

from tfthaw.executor.runtime.arena cimport Arena

cdef struct Axis:
    Py_ssize_t number, binds  # of a register


@cython.final
cdef class Slot:
    cdef Py_ssize_t index
    cdef cnp.dtype dtype  # None for what need not be a NumPy array
    cdef cnp.ndarray axis_table  # None if any shape will do
    cdef bint addressed
    cdef object type
    cdef int store(self, object value, list slots, char** addresses, Py_ssize_t* registers) except -1
    cdef int allocate(
        self, Arena arena, Py_ssize_t nbytes, list slots, char** addresses, const Py_ssize_t* registers
    ) except -1


cdef object read_only(cnp.ndarray array)
cdef list unshared(list results)
