"""UTF-8, and big-endian UTF-16 and UTF-32, to code points and back. `unit` is their size: 1, 2 or 4 bytes."""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint32_t

from tfthaw.kernels.host.textual.buffers cimport (
    Text,
    checked_splits,
    contiguous,
    integers,
    is_continuation,
    new_vector,
    read_character,
    size_of,
)
from tfthaw.kernels.host.textual.packed cimport Strings, Writer, as_strings, new_strings

from tfthaw.errors import InputError

cnp.import_array()


cdef inline bint is_scalar_value(int point) noexcept nogil:
    return 0 <= point <= 0x10FFFF and not 0xD800 <= point < 0xE000


cdef inline int malformed_length(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    """The bytes that a character could have started with, or else one: Unicode's "maximal subpart"."""
    cdef uint8_t lowest = 0xA0 if data[0] == 0xE0 else 0x90 if data[0] == 0xF0 else 0x80
    cdef uint8_t highest = 0x9F if data[0] == 0xED else 0x8F if data[0] == 0xF4 else 0xBF
    if not (0xE0 <= data[0] <= 0xF4 and size > 1 and lowest <= data[1] <= highest):
        return 1
    return 2 + (size > 2 and is_continuation(data[2]))


cdef inline int read_wide(const uint8_t* data, Py_ssize_t size, int unit, int* point) noexcept nogil:
    """As `read_character`."""
    if size < unit:
        return 0
    point[0] = data[0] << 8 | data[1]
    if unit == 4:
        point[0] = min(point[0], 0x11) << 16 | data[2] << 8 | data[3]
    elif point[0] >> 10 == 0x36 and size >= 4 and data[2] >> 2 == 0x37:
        point[0] = 0x10000 + ((point[0] & 0x3FF) << 10 | (data[2] & 3) << 8 | data[3])
        return 4
    return unit if is_scalar_value(point[0]) else 0


cdef inline int malformed_wide_length(const uint8_t* data, Py_ssize_t size, int unit) noexcept nogil:
    """A unit, or the whole of a pair that the end cuts short."""
    return size if size < unit or (size < 4 and data[0] >> 2 == 0x36) else unit


cdef inline int write_character(uint8_t* out, int point, int unit) noexcept nogil:
    """Gives the length."""
    cdef int length = unit, j
    cdef uint32_t bits = point
    if unit == 1:
        length = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        for j in range(length - 1, 0, -1):
            out[j], point = 0x80 | point & 0x3F, point >> 6
        out[0] = point | (0xF00 >> length if length > 1 else 0)
        return length
    if unit == 2 and point >= 0x10000:
        length, bits = 4, 0xD800DC00U | (bits - 0x10000) >> 10 << 16 | bits & 0x3FF
    if length == 4:
        out[0], out[1] = bits >> 24, bits >> 16
    out[length - 2], out[length - 1] = bits >> 8, bits
    return length


cpdef int refuse(Py_ssize_t position) except -1 with gil:
    raise InputError(f"character {position} is malformed, or is not allowed")


def decode(x, str errors, int replacement, bint replace_controls, bint offsets, int unit=1):
    """Row splits, code points and, with `offsets`, the byte at which each starts."""
    cdef Strings strings = as_strings(x)
    cdef cnp.ndarray splits = new_vector(strings.size + 1, cnp.NPY_INT64)
    cdef Py_ssize_t total = 0, count = 0, k, j
    cdef int point, length, lowest = 0x20 * replace_controls
    cdef bint is_strict = errors == "strict", keeps_bad = errors != "ignore", is_bad
    cdef Text text
    for k in range(strings.size):
        total += strings.texts[k].size
    cdef cnp.ndarray points = new_vector(total, cnp.NPY_INT32), starts = new_vector(total * offsets, cnp.NPY_INT64)
    integers(splits)[0] = 0
    with nogil:
        for k in range(strings.size):
            text, j = strings.texts[k], 0
            while j < text.size:
                if unit == 1:
                    length = read_character(text.data + j, text.size - j, &point)
                else:
                    length = read_wide(text.data + j, text.size - j, unit, &point)
                is_bad = not length or point < lowest
                if is_bad and is_strict:
                    refuse(count)
                (<int32_t*>points.data)[count] = replacement if is_bad else point
                if offsets:
                    integers(starts)[count] = j
                count += keeps_bad or not is_bad
                if unit == 1:
                    j += length or malformed_length(text.data + j, text.size - j)
                else:
                    j += length or malformed_wide_length(text.data + j, text.size - j, unit)
            integers(splits)[k + 1] = count
    return (splits, points[:count], starts[:count]) if offsets else (splits, points[:count])


def encode(points, splits, int unit=1):
    """None if a code point needs repair."""
    cdef cnp.ndarray codes = contiguous(points, cnp.NPY_INT32), bounds = checked_splits(splits, size_of(codes))
    cdef Writer writer = Writer()
    cdef Strings result = new_strings(1, [size_of(bounds) - 1], writer)
    cdef Py_ssize_t row, k
    cdef int point
    cdef bint is_malformed = False
    cdef uint8_t* out
    with nogil:
        for row in range(result.size):
            for k in range(integers(bounds)[row], integers(bounds)[row + 1]):
                point = (<int32_t*>codes.data)[k]
                is_malformed |= not is_scalar_value(point)
                out = writer.extend(4)
                writer.end = out + write_character(out, point, unit)
            result.texts[row] = writer.take()
    return None if is_malformed else result
