"""The Python objects of a run: how they are checked, made, and handed to the caller."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF

from tfthaw.executor.runtime.arena cimport Arena

import numpy as np

from tfthaw.graph.types import TensorType

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object new_empty "PyArray_Empty"(int rank, cnp.npy_intp* shape, cnp.dtype dtype, int is_fortran)

cdef enum:
    ALIGNED_FROM = 65536  # bytes from which a fresh array is worth aligning to a cache line
    MAX_RANK = 64


@cython.final
cdef class Slot:
    """What a Python object must be, to be kept in a slot."""

    def __init__(self, buffer):
        self.index, self.addressed, self.type = buffer.slot, buffer.addressed, buffer.type
        if isinstance(buffer.type, TensorType) and buffer.is_numpy:
            self.dtype = buffer.type.dtype
        if buffer.axes is not None:
            self.axis_table = np.array(buffer.axes, np.intp)

    cdef int store(self, object value, list slots, char** addresses, Py_ssize_t* registers) except -1:
        """Whether it has the right shape."""
        cdef cnp.ndarray array
        cdef const Axis* axes
        cdef Py_ssize_t size, k
        if self.dtype is not None:
            if not cnp.PyArray_CheckExact(value) or (<cnp.ndarray>value).descr is not self.dtype:
                value = np.asarray(value, self.dtype)
            array = <cnp.ndarray>value
        if self.axis_table is not None:
            shape, axes = None if self.dtype is not None else value.shape, <Axis*>self.axis_table.data
            if (array.ndim if shape is None else len(shape)) != self.axis_table.shape[0]:
                return False
            for k in range(self.axis_table.shape[0]):
                size = array.shape[k] if shape is None else <Py_ssize_t>shape[k]
                if axes[k].binds:
                    registers[axes[k].number] = size
                elif registers[axes[k].number] != size:
                    return False
        if self.addressed:
            if not cnp.PyArray_ISCARRAY_RO(array):
                value = array = array.copy()
            addresses[self.index] = array.data
        slots[self.index] = value
        return True

    cdef int allocate(
        self, Arena arena, Py_ssize_t nbytes, list slots, char** addresses, const Py_ssize_t* registers
    ) except -1:
        cdef cnp.npy_intp shape[MAX_RANK]
        cdef Py_ssize_t rank = self.axis_table.shape[0], k
        cdef cnp.ndarray array
        for k in range(rank):
            shape[k] = registers[(<Axis*>self.axis_table.data)[k].number]
        if nbytes < ALIGNED_FROM:
            Py_INCREF(self.dtype)  # which NumPy takes over
            array = new_empty(rank, shape, self.dtype, False)
        else:
            array = np.ndarray([shape[k] for k in range(rank)], self.dtype, arena.lend(nbytes))
        slots[self.index], addresses[self.index] = array, array.data
        return 0


cdef object read_only(cnp.ndarray array):
    cdef cnp.ndarray view = array.view()
    cnp.PyArray_CLEARFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view


cdef list unshared(list results):
    """Feeds, constants and variables are read-only here, and so are all views of them: those are what is copied."""
    cdef set owners = set()
    cdef Py_ssize_t k
    for k, result in enumerate(results):
        if cnp.PyArray_Check(result):
            owner = id(result if cnp.PyArray_BASE(result) == NULL else <object>cnp.PyArray_BASE(result))
            if owner in owners or not cnp.PyArray_ISCARRAY(result):
                results[k] = result.copy()
            owners.add(owner)
    return results
