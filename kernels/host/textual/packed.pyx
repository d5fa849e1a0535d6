"""Packed strings: how a tensor of strings passes from one kernel to the next inside a run."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from tfthaw.kernels.host.textual.buffers cimport (
    Buffer,
    Text,
    bytes_data,
    bytes_size,
    check_room,
    contiguous,
    is_bytes,
    new_like,
    out_of_memory,
    put,
    size_of,
    to_bytes,
)

import numpy as np

from tfthaw.errors import InputError
from tfthaw.limits import check_tensor_size

cnp.import_array()

cdef enum:
    LARGEST_BLOCK = 65536  # which malloc still serves from memory that it has used before
    OBJECT_BYTES = 48  # of a bytes object besides its contents
    LONG = 1024  # bytes from which a string that is repeated becomes one object

# A dtype of the size of a Text, which every op that moves elements has a kernel for.
cdef int SPAN = cnp.NPY_COMPLEX128
cdef object STRING = np.dtype(object)


@cython.final
cdef class Strings:
    """Where each string lies, and how long it is. `np.asarray` gives the usual array of bytes."""

    @property
    def shape(self):
        return (<object>self.spans).shape

    @property
    def ndim(self):
        return self.spans.ndim

    @property
    def dtype(self):
        return STRING

    def reshape(self, *shape):
        return over(self.spans.reshape(*shape), self.owner)

    def take(self, positions):
        return over(self.spans.take(positions), self.owner)

    def item(self):
        return np.asarray(self).item()

    def __array__(self, dtype=None, copy=None):
        cdef Py_ssize_t total = 0, k
        cdef dict long_strings = {}
        cdef Text text
        for k in range(self.size):
            text = self.texts[k]
            if text.size < LONG:
                total += OBJECT_BYTES + text.size
            else:
                long_strings[<size_t>text.data, text.size] = None
        check_room(total + sum([size for _, size in long_strings]))
        for address, size in long_strings:
            long_strings[address, size] = to_bytes(<uint8_t*><size_t>address, size)
        cdef cnp.ndarray result = new_like(self.spans, cnp.NPY_OBJECT)
        for k in range(self.size):
            text = self.texts[k]
            item = to_bytes(text.data, text.size) if text.size < LONG else long_strings[<size_t>text.data, text.size]
            put(result, k, item)
        return result


cdef Strings over(spans, owner):
    cdef Strings result = Strings.__new__(Strings)
    result.spans, result.owner = contiguous(spans, SPAN), owner
    result.texts, result.size = <Text*>result.spans.data, size_of(result.spans)
    return result


cdef Strings new_strings(int rank, cnp.npy_intp* shape, owner):
    return over(cnp.PyArray_SimpleNew(rank, shape, SPAN), owner)


cdef Strings shaped_like(Strings x, owner):
    return new_strings(x.spans.ndim, x.spans.shape, owner)


cdef Strings collected(Buffer texts, owner):
    return over(texts.numbers(SPAN), owner)


cpdef Strings as_strings(x):
    """It keeps references of its own, since another thread may change an array while a kernel runs."""
    if type(x) is Strings:
        return <Strings>x
    cdef cnp.ndarray given = contiguous(x, cnp.NPY_OBJECT), items = new_like(given, cnp.NPY_OBJECT)
    cdef Strings result = new_strings(given.ndim, given.shape, items)
    cdef PyObject* item
    cdef Py_ssize_t k
    for k in range(result.size):
        item = (<PyObject**>given.data)[k]
        if item == NULL or not is_bytes(item):
            raise TypeError("a tensor of strings must hold bytes")
        put(items, k, <object>item)
        result.texts[k] = Text(<uint8_t*>bytes_data(item), bytes_size(item))
    return result


def bytes_of_rows(matrix):
    """A string for each row of a matrix of numbers."""
    cdef cnp.ndarray given = np.ascontiguousarray(matrix)
    if given.ndim != 2 or cnp.PyArray_ISOBJECT(given):
        raise TypeError("only the rows of a matrix of numbers have bytes")
    cdef Strings result = new_strings(1, given.shape, given)
    cdef Py_ssize_t width = given.shape[1] * cnp.PyArray_ITEMSIZE(given), k
    for k in range(result.size):
        result.texts[k] = Text(<uint8_t*>given.data + k * width, width)
    return result


def rows_of_bytes(x, Py_ssize_t width):
    cdef Strings strings = as_strings(x)
    cdef Py_ssize_t size, k
    if width < 0:
        width = strings.texts[0].size if strings.size else 0
        for k in range(strings.size):
            if strings.texts[k].size != width:
                raise InputError("the strings must all have one length")
    check_tensor_size((strings.size, width), 1)
    cdef cnp.ndarray result = np.empty((strings.size, width), np.uint8)
    with nogil:
        for k in range(strings.size):
            size = min(strings.texts[k].size, width)
            memcpy(result.data + k * width, strings.texts[k].data, size)
            if size < width:
                memset(result.data + k * width + size, 0, width - size)
    return result


def rearranged(function, slice moved, *operands):
    """The result, or the list of them, of a function that only moves the elements of some operands."""
    if Strings not in map(type, operands):  # a kernel that may give packed strings has not
        return function(*operands)
    cdef list sources = [as_strings(each) for each in operands[moved]], arguments = list(operands)
    arguments[moved] = [(<Strings>each).spans for each in sources]
    spans, owners = function(*arguments), [(<Strings>each).owner for each in sources]
    return [over(each, owners) for each in spans] if isinstance(spans, list) else over(spans, owners)


def takes_packed(function):
    """Marks a kernel to which a plan may give packed strings, and which may give them back."""
    function.takes_packed = True
    return function


@cython.final
cdef class Writer:
    def __dealloc__(self):
        cdef void* block
        while self.block:
            block, self.block = self.block, (<void**>self.block)[0]
            PyMem_RawFree(block)

    cdef int grow(self, Py_ssize_t more) except -1 nogil:
        cdef Py_ssize_t written = self.end - self.start
        cdef Py_ssize_t size = max(2 * written + more + 480, min(self.total, <Py_ssize_t>LARGEST_BLOCK))
        self.total += size
        check_room(self.total)
        cdef void** block = <void**>PyMem_RawMalloc(sizeof(void*) + size)
        if block == NULL:
            return out_of_memory()
        memcpy(block + 1, self.start, written)
        block[0], self.block, self.start = self.block, block, <uint8_t*>(block + 1)
        self.end, self.limit = self.start + written, self.start + size
        return 0


Tensor = np.ndarray | Strings  # for annotations
