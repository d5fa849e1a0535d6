# One axis of a walk over two arrays. A table of them is an intp array of three columns.
cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t source
    Py_ssize_t target

# Copies a matrix of items of 1, 2, 4 or 8 bytes. Strides are in items.
cdef void copy_matrix(char* target, const char* source, Axis rows, Axis columns, int item_size) noexcept nogil


cdef inline Axis locate(const Axis* axes, Py_ssize_t count, Py_ssize_t index) noexcept nogil:
    """The offsets, in `source` and `target`, of the element at a row-major index."""
    cdef Axis place = Axis(1, 0, 0)
    cdef Py_ssize_t position
    while index and count:
        count -= 1
        position = index % axes[count].size
        index //= axes[count].size
        place.source += position * axes[count].source
        place.target += position * axes[count].target
    return place
