"""A list that never changes: a write gives a new one, which shares nearly everything with the old."""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

cnp.import_array()

# Items are the leaves of a trie of dicts, so that a write copies a few small ones however long the list is.
cdef enum:
    LEVEL_BITS = 5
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

    @property
    def rows(self):
        return (<object>self.base)[:self.base_length] if self.base_length else None

    cdef dict leaves(self, Py_ssize_t start, Py_ssize_t stop):
        cdef list levels = [self.root]
        for _ in range(self.root_shift // LEVEL_BITS):
            levels = [inner for level in levels for inner in (<dict>level).values()]
        return {k: x for level in levels for k, x in (<dict>level).items() if x is not None and start <= k < stop}

    @property
    def is_unwritten(self):
        return not self.root

    def written(self):
        return self.leaves(0, self.length)

    def present(self):
        return {k: (<object>self.base)[k, ...] for k in range(self.base_length)} | self.written()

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

    cpdef TensorList with_items(self, pairs):
        cdef TensorList other = self.sharing(self.length)
        cdef Py_ssize_t index, run = -1
        cdef dict leaf = None
        cdef set owned = set()
        other.root = self.root.copy()
        for index, item in pairs:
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


def shapes_of(items):
    cdef set shapes = set()
    cdef cnp.ndarray last = None
    for item in items:
        if cnp.PyArray_Check(item):
            if last is not None and cnp.PyArray_SAMESHAPE(last, <cnp.ndarray>item):
                continue
            last = <cnp.ndarray>item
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
            if row.descr is result.descr and cnp.PyArray_ISCARRAY_RO(row) and cnp.PyArray_NBYTES(row) == row_bytes:
                memcpy(result.data + index * row_bytes, row.data, row_bytes)
                continue
        if item is not None:
            rest[index] = item
    return rest
