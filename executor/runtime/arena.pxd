cimport cython
cimport numpy as cnp

cdef struct Block:
    char* address
    Py_ssize_t capacity


@cython.final
cdef class Arena:
    cdef cnp.ndarray memory
    cdef list block_memory, lent
    cdef Block* blocks
    cdef int runs_since_lending
    cdef char* reserve(self, Py_ssize_t nbytes, Py_ssize_t blocks) except NULL
    cdef char* grow(self, Py_ssize_t block, Py_ssize_t nbytes, bint keeps) except NULL
    cdef cnp.ndarray lend(self, Py_ssize_t nbytes)
