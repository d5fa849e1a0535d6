"""The memory of one run. It is kept for the next, of any plan of the model, and so grows to the largest run."""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from libc.string cimport memcpy

import numpy as np

from tfthaw import limits

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t count_references "Py_REFCNT"(PyObject* borrowed)

cdef enum:
    ALIGNMENT = 64
    LENT_FROM = 1 << 24  # bytes of a result; malloc keeps smaller ones by itself
    MOST_LENT = 4
    LENT_RUNS = 8  # without a large result, after which those blocks are forgotten

# glibc keeps freed memory up to twice the largest block that it has seen freed. Without such a block, the results of
# each run would go back to the system and be faulted in again by the next. This one is never touched.
np.empty(31 << 20, np.uint8)


cdef cnp.ndarray new_block(Py_ssize_t nbytes):
    limits.check_memory(nbytes, "the run")
    return np.empty(nbytes + ALIGNMENT, np.uint8)


cdef cnp.ndarray aligned(cnp.ndarray block, Py_ssize_t nbytes):
    cdef Py_ssize_t start = -<Py_ssize_t>block.data & (ALIGNMENT - 1)
    return block[start : start + nbytes]


cdef cnp.ndarray grown_bytes(Py_ssize_t capacity, Py_ssize_t nbytes):
    """By half at least, since new pages are slow to fill. Those that are never touched cost nothing."""
    nbytes = max(nbytes, min(capacity + capacity // 2, limits.memory_limit()), 1)
    return aligned(new_block(nbytes), nbytes)


@cython.final
cdef class Arena:
    """One stretch for the buffers whose sizes are known when a run starts, and a pool of blocks for the others."""

    def __cinit__(self):
        self.block_memory, self.lent = [], []

    def __dealloc__(self):
        PyMem_Free(self.blocks)

    @property
    def nbytes(self):
        return sum([each.nbytes for each in (self.memory, *self.block_memory) if each is not None])

    cdef char* reserve(self, Py_ssize_t nbytes, Py_ssize_t blocks) except NULL:
        cdef Block* grown
        if self.lent:
            self.runs_since_lending += 1
            if self.runs_since_lending == LENT_RUNS:
                self.lent.clear()
        if self.memory is None or self.memory.shape[0] < nbytes:
            capacity = 0 if self.memory is None else self.memory.shape[0]
            self.memory = None  # freed before the larger one is made
            self.memory = grown_bytes(capacity, nbytes)
        if blocks > len(self.block_memory):
            grown = <Block*>PyMem_Realloc(self.blocks, blocks * sizeof(Block))
            if grown == NULL:
                raise MemoryError
            self.blocks = grown
            while len(self.block_memory) < blocks:
                self.blocks[len(self.block_memory)] = Block(NULL, -1)
                self.block_memory.append(None)
        return self.memory.data

    cdef char* grow(self, Py_ssize_t block, Py_ssize_t nbytes, bint keeps) except NULL:
        cdef Py_ssize_t capacity = self.blocks[block].capacity
        old = self.block_memory[block] if keeps else None
        self.block_memory[block], self.blocks[block] = None, Block(NULL, -1)
        cdef cnp.ndarray memory = grown_bytes(capacity, nbytes)
        if old is not None:
            memcpy(memory.data, (<cnp.ndarray>old).data, capacity)
        self.block_memory[block], self.blocks[block] = memory, Block(memory.data, memory.shape[0])
        return memory.data

    cdef cnp.ndarray lend(self, Py_ssize_t nbytes):
        """For an array that may outlive the run.

        New pages take longer to fault in than to fill, so a large block is used again once no view of it is left.
        """
        if nbytes < LENT_FROM:
            return aligned(new_block(nbytes), nbytes)
        self.runs_since_lending = 0
        cdef list is_free = [count_references(PyList_GET_ITEM(self.lent, k)) == 1 for k in range(len(self.lent))]
        for k in range(len(self.lent)):
            if is_free[k] and 0 <= len(self.lent[k]) - ALIGNMENT - nbytes <= nbytes // 4:
                return aligned(self.lent[k], nbytes)
        self.lent = [self.lent[k] for k in range(len(self.lent)) if not is_free[k]][1 - MOST_LENT :]
        self.lent.append(new_block(nbytes))
        return aligned(self.lent[len(self.lent) - 1], nbytes)
