"""The largest byte in each window."""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memmove

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.images.geometry cimport Geometry, output_lines, read_window, sized
from tfthaw.kernels.cpu.simd.quantised.bands cimport Band, Encoding, band_bytes, encode, find_windows, plan_band
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES

cdef enum:
    PIECE = 16  # bytes; a copy of fixed length is quick, and the next pixel overwrites what is too much

cdef struct Setup:
    Work work
    Geometry geometry


cdef const uint8_t* largest(
    uint8_t* out, const uint8_t* x, Py_ssize_t taps, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Of runs of `count` bytes that start `step` apart."""
    cdef const uint8_t* so_far = x
    cdef Py_ssize_t tap, i
    for tap in range(1, taps):
        for i in range(count):
            out[i] = max(so_far[i], x[tap * step + i])
        so_far = out
    return so_far


@cython.final
cdef class ByteMaxPool(RangeKernel):
    """A unit of work is a line of the output. Maxima are taken down and across whole lines, whatever the stride."""

    cdef Geometry geometry
    cdef Encoding encoding

    def __init__(self, shape, window, bint is_signed):
        read_window(&self.geometry, window)
        self.encoding.flip, self.encoding.zero, self.encoding.item_size = 128 * is_signed, 0, 1
        self.sizes, self.setup_bytes = tuple(shape), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Geometry g = sized(self.geometry, sizes)
        cdef double line_cycles = <double>g.x.inputs * g.channels * (g.y.taps + g.x.taps) / <double>LANES
        (<Setup*>memory).geometry = g
        return divide(<Work*>memory, output_lines(&g), output_lines(&g) * line_cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Geometry* g = &(<const Setup*>work).geometry
        cdef Band band = plan_band(g, self.encoding, 1)
        cdef Py_ssize_t size = band.line_bytes, channels = g.channels, step = g.x.stride * channels, line, x, at
        cdef Py_ssize_t length = g.x.outputs * channels
        cdef uint8_t* lines = <uint8_t*>scratch(3 * size + PIECE + band_bytes(&band))
        if lines == NULL:
            return NO_MEMORY
        band.data = <char*>lines + 3 * size + PIECE
        cdef uint8_t* kept = lines + 2 * size
        cdef uint8_t* out = <uint8_t*>operands[1]
        cdef const char* corner
        cdef const uint8_t* found
        for line in range(start, stop):
            find_windows(&band, &corner, operands[0], line * g.x.outputs, 1, stop - 1)
            found = largest(lines, <const uint8_t*>corner, g.y.taps, g.y.dilation * size, size)
            found = largest(lines + size, found, g.x.taps, g.x.dilation * channels, (g.x.outputs - 1) * step + channels)
            for x in range(g.x.outputs):
                for at from 0 <= at < channels by PIECE:
                    memmove(kept + x * channels + at, found + x * step + at, PIECE)
            encode(out + line * length, kept, self.encoding.flip, length)
        return OK
