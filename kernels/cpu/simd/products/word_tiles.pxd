cimport numpy as cnp

from tfthaw.kernels.cpu.simd.products.packing cimport PANEL
from tfthaw.kernels.cpu.simd.ranges cimport round_up
from tfthaw.kernels.cpu.simd.strided cimport Axis
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES

cdef enum Word:
    DOUBLE, INTEGER
    QUAD  # four bytes that are neighbours along the depth: unsigned on the left, and signed on the right
    PAIR, VNNI_PAIR  # two int16
    BFLOAT16_PAIR

# Rows of words times one panel. Each row is `segments` runs of `length` words, at `offsets` bytes from its address.
# Strides are in lanes of four bytes.
cdef struct Tiles:
    const char** left
    const Py_ssize_t* offsets
    const float* panel
    float* out
    Py_ssize_t rows, segments, length, lanes, panel_stride, out_stride
    bint adds  # to what is in `out`
    const char* ahead  # weights that will be needed next, fetched so many bytes for each word of each tile
    Py_ssize_t ahead_step


cdef class PackedWords:
    cdef cnp.ndarray memory
    cdef float* data
    cdef Word word
    cdef readonly Py_ssize_t depth, columns


cdef void multiply_panel(Word word, const Tiles* tiles) noexcept nogil

# The axes have the strides of the source. Quads are packed as integers.
cdef void pack(Word word, float* panel, Py_ssize_t stride, const char* source, Axis depth, Axis columns) noexcept nogil


cdef inline Py_ssize_t word_size(Word word) noexcept nogil:
    return 8 if word == DOUBLE else 4


cdef inline Py_ssize_t item_size(Word word) noexcept nogil:
    return 2 if word >= PAIR else word_size(word)


cdef inline Py_ssize_t words_in(Word word, Py_ssize_t elements) noexcept nogil:
    return (elements + 1) // 2 if word >= PAIR else elements


cdef inline Py_ssize_t panel_stride(Py_ssize_t lanes) noexcept nogil:
    return min(round_up(lanes, LANES), <Py_ssize_t>PANEL)
