"""A list that never changes: a write gives a new one, which shares nearly everything with the old."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    cnp.ndarray new_view "PyArray_NewFromDescr"(
        PyTypeObject*, cnp.dtype, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides, char* data, int flags, void*
    )

# Items are the leaves of a trie of dicts, so that a write copies a few small ones however long the list is.
cdef enum:
    LEVEL_BITS = 5
    RECENT = 16
    FEW = 1024  # places, which are looked at sooner than the whole trie is


@cython.final
cdef class TensorList:
    cdef dict root  # what lies beyond the length is left over from a longer list
    cdef int root_shift  # each level is keyed by the index without so many of its low bits, and LEVEL_BITS fewer below
    cdef cnp.ndarray base  # its first rows are the items that the trie does not have
    cdef Py_ssize_t base_length
    cdef readonly Py_ssize_t length, capacity, writes
    cdef readonly tuple element_shape

    def __init__(self, Py_ssize_t length, tuple element_shape, Py_ssize_t capacity=-1, cnp.ndarray rows=None):
        self.root, self.length, self.element_shape, self.capacity = {}, length, element_shape, capacity
        if rows is not None:
            self.base = rows.view()  # read-only, so that a run's result which is part of it gets copied
            cnp.PyArray_CLEARFLAGS(self.base, cnp.NPY_ARRAY_WRITEABLE)
        self.writes = self.base_length = 0 if rows is None else min(len(rows), length)

    cdef TensorList sharing(self, Py_ssize_t length):
        cdef TensorList other = TensorList.__new__(TensorList)
        other.root, other.root_shift, other.length = self.root, self.root_shift, length
        other.element_shape, other.capacity = self.element_shape, self.capacity
        other.base, other.base_length, other.writes = self.base, min(self.base_length, length), self.writes
        return other

    cdef object stored(self, Py_ssize_t index):
        cdef dict level = self.root
        cdef int shift
        for shift in range(self.root_shift, 0, -LEVEL_BITS):
            level = level.get(index >> shift)
            if level is None:
                return None
        return level.get(index)

    def item(self, Py_ssize_t index):
        item = self.stored(index) if index < self.length else None
        return (<object>self.base)[index, ...] if item is None and 0 <= index < self.base_length else item

    def items(self):
        cdef list items = [None] * self.length
        cdef Py_ssize_t k
        for k in range(self.base_length):
            items[k] = (<object>self.base)[k, ...]
        for level in self.lowest_levels():
            for k, item in (<dict>level).items():
                if item is not None and 0 <= k < self.length:
                    items[k] = item
        return items, [k for k in range(self.length) if items[k] is None]

    @property
    def rows(self):
        return (<object>self.base)[:self.base_length] if self.base_length else None

    cdef list lowest_levels(self):
        cdef list levels = [self.root]
        for _ in range(self.root_shift // LEVEL_BITS):
            levels = [inner for level in levels for inner in (<dict>level).values()]
        return levels

    cdef dict leaves(self, Py_ssize_t start, Py_ssize_t stop):
        levels = self.lowest_levels()
        return {k: x for level in levels for k, x in (<dict>level).items() if x is not None and start <= k < stop}

    @property
    def is_unwritten(self):
        return not self.root

    def written(self):
        return self.leaves(0, self.length)

    def present(self, Py_ssize_t start=0):
        written = self.leaves(start, self.length)
        if start >= self.base_length:
            return written
        return {k: (<object>self.base)[k, ...] for k in range(start, self.base_length)} | written

    def fits(self, item):
        if self.element_shape is None or not cnp.PyArray_Check(item):
            return True
        if (<cnp.ndarray>item).ndim != len(self.element_shape):
            return False
        cdef int axis
        for axis, size in enumerate(self.element_shape):
            if size is not None and <Py_ssize_t>size != (<cnp.ndarray>item).shape[axis]:
                return False
        return True

    cdef dict own_leaf(self, Py_ssize_t index, set owned):
        """For a list that is being made, whose root is its own. So are the levels whose ids are in `owned`, if any."""
        while index >> self.root_shift >> LEVEL_BITS:
            self.root, self.root_shift = {0: self.root}, self.root_shift + LEVEL_BITS
        cdef dict level = self.root, inner
        cdef int shift
        for shift in range(self.root_shift, 0, -LEVEL_BITS):
            inner = level.get(index >> shift)
            if inner is None or owned is None or id(inner) not in owned:
                inner = level[index >> shift] = {} if inner is None else inner.copy()
                if owned is not None:
                    owned.add(id(inner))
            level = inner
        return level

    def with_item(self, Py_ssize_t index, item):
        cdef TensorList other = self.sharing(max(self.length, index + 1))
        other.root, other.writes = self.root.copy(), self.writes + 1
        other.own_leaf(index, None)[index] = item
        return other

    cpdef TensorList with_items(self, pairs, Py_ssize_t offset=0):
        cdef TensorList other = self.sharing(self.length)
        cdef Py_ssize_t index, run = -1
        cdef dict leaf = None
        cdef set owned = set()
        other.root = self.root.copy()
        for index, item in pairs:
            index += offset
            if index >> LEVEL_BITS != run:
                leaf, run = other.own_leaf(index, owned), index >> LEVEL_BITS
            leaf[index] = item
            other.writes += 1
        return other

    def declaring(self, tuple element_shape):
        cdef TensorList other = self.sharing(self.length)
        other.element_shape, other.capacity = element_shape, -1
        return other

    def resized(self, Py_ssize_t length):
        cdef Py_ssize_t k
        if length <= self.length:
            return self.sharing(length)
        if length - self.length > FEW:
            left_over = self.leaves(self.length, length)
        else:
            left_over = [k for k in range(self.length, length) if self.stored(k) is not None]
        return self.sharing(length).with_items([(k, None) for k in left_over]) if left_over else self.sharing(length)

    def __reduce__(self):
        return TensorList, (self.length, self.element_shape, self.capacity, self.rows), self.written()

    def __setstate__(self, dict items):
        cdef TensorList filled = self.with_items(items.items())
        self.root, self.root_shift, self.writes = filled.root, filled.root_shift, filled.writes


def runs_of(cnp.ndarray tensor not None, list lengths not None):
    cdef list runs = []
    cdef Py_ssize_t start = 0, length
    cdef cnp.npy_intp[64] shape
    cdef char* data
    memcpy(shape, tensor.shape, tensor.ndim * sizeof(cnp.npy_intp))
    for length in lengths:
        if not tensor.ndim or not 0 <= length <= tensor.shape[0] - start:
            raise IndexError("a run does not lie within the tensor")
        shape[0], data = length, tensor.data + start * tensor.strides[0]
        Py_INCREF(tensor.descr)  # which the view steals
        run = new_view(&PyArray_Type, tensor.descr, tensor.ndim, shape, tensor.strides, data, 0, NULL)
        cnp.set_array_base(run, tensor)
        runs.append(run)
        start += length
    return runs


def joined(list items not None, tuple row, cnp.dtype dtype not None):
    cdef cnp.ndarray lengths = np.empty(len(items), np.intp), item
    cdef Py_ssize_t* length = <Py_ssize_t*>lengths.data
    cdef Py_ssize_t start = 0, k
    for k, item in enumerate(items):
        length[k] = len(item)
    cdef cnp.ndarray result = np.empty((lengths.sum(), *row), dtype)
    cdef Py_ssize_t row_bytes = cnp.PyArray_NBYTES(result) // max(len(result), 1)
    cdef bint is_plain = not dtype.hasobject
    for k, item in enumerate(items):
        if is_plain and has_plain_bytes(item, dtype, length[k] * row_bytes):
            memcpy(result.data + start * row_bytes, item.data, length[k] * row_bytes)
        else:
            result[start : start + length[k]] = item
        start += length[k]
    return result, lengths


cdef inline bint has_plain_bytes(cnp.ndarray item, cnp.dtype dtype, Py_ssize_t size) noexcept:
    return item.descr is dtype and cnp.PyArray_ISCARRAY_RO(item) and cnp.PyArray_NBYTES(item) == size


def shapes_of(items):
    cdef set shapes = set()
    cdef list recent = [None] * RECENT  # arrays whose shapes are in the set, by their first size
    cdef cnp.ndarray array
    cdef Py_ssize_t place
    for item in items:
        if cnp.PyArray_Check(item):
            array = <cnp.ndarray>item
            place = array.shape[0] % RECENT if array.ndim else 0
            if recent[place] is not None and cnp.PyArray_SAMESHAPE(<cnp.ndarray>recent[place], array):
                continue
            recent[place] = array
        if item is not None:
            shapes.add(item.shape)
    return shapes


def copy_rows(cnp.ndarray result not None, dict items not None):
    cdef Py_ssize_t index, count = len(result), row_bytes = cnp.PyArray_NBYTES(result) // max(count, 1)
    cdef bint is_plain = cnp.PyArray_ISCARRAY(result) and not result.dtype.hasobject
    cdef cnp.ndarray row
    cdef dict rest = {}
    for index, item in items.items():
        if is_plain and 0 <= index < count and cnp.PyArray_Check(item):
            row = <cnp.ndarray>item
            if has_plain_bytes(row, result.descr, row_bytes):
                memcpy(result.data + index * row_bytes, row.data, row_bytes)
                continue
        if item is not None:
            rest[index] = item
    return rest
