"""Joining, splitting, cutting and comparing strings."""

cimport numpy as cnp
from cpython.unicode cimport PyUnicode_AsUTF8String
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcmp, memset

from tfthaw.kernels.host.textual.buffers cimport (
    Buffer,
    Text,
    borrowed,
    checked_splits,
    contiguous,
    integers,
    is_continuation,
    is_space,
    left_aligned,
    new_like,
    new_vector,
    size_of,
    stripped,
    text_of,
)
from tfthaw.kernels.host.textual.packed cimport (
    LEFT_OUT,
    Strings,
    Writer,
    as_strings,
    collected,
    new_strings,
    shaped_like,
)

import math

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.host.textual.letter_case import changer
from tfthaw.kernels.host.textual.packed import rearranged, takes_packed
from tfthaw.kernels.indexing import check_indices
from tfthaw.limits import check_tensor_size

cnp.import_array()


cdef inline Text text_or_scalar(Strings x, Py_ssize_t position) noexcept nogil:
    return x.texts[position if x.spans.ndim else 0]


cdef Strings broadcast_to(Strings x, tuple shape):
    return x if x.shape == shape else rearranged(np.broadcast_to, slice(1), x, shape)


def equal(a, b):
    cdef Strings left = as_strings(a), right = as_strings(b)
    if left.spans.ndim and right.spans.ndim:
        shape = np.broadcast(left.spans, right.spans).shape
        left, right = broadcast_to(left, shape), broadcast_to(right, shape)
    cdef cnp.ndarray result = new_like(left.spans if left.spans.ndim else right.spans, cnp.NPY_BOOL)
    cdef Py_ssize_t k
    cdef Text first, second
    with nogil:
        for k in range(size_of(result)):
            first, second = text_or_scalar(left, k), text_or_scalar(right, k)
            result.data[k] = first.size == second.size and (
                first.size == 0 or not memcmp(first.data, second.data, first.size)
            )
    return result


@takes_packed
def join(*parts, bytes separator not None):
    cdef list columns = [as_strings(part) for part in parts]
    cdef Strings whole = columns[0], column
    for column in columns:
        if column.spans.ndim and not whole.spans.ndim:
            whole = column
        elif column.spans.ndim and column.size != whole.size:
            raise ShapeError("the strings to join must be scalars or have one shape")
    cdef Writer joined = Writer()
    cdef Strings result = shaped_like(whole, joined)
    cdef Py_ssize_t width = len(columns), k, j
    with nogil:
        for k in range(result.size):
            for j in range(width):
                if j:
                    joined.write(text_of(separator))
                joined.write(text_or_scalar(<Strings>borrowed(columns, j), k))
            result.texts[k] = joined.take()
    return (result,)


@takes_packed
def join_last_axis(x, *, bytes separator not None):
    cdef Writer joined = Writer()
    cdef Strings strings = as_strings(x), result = new_strings(strings.spans.ndim - 1, strings.spans.shape, joined)
    cdef Py_ssize_t width = x.shape[x.ndim - 1], k, j
    with nogil:
        for k in range(result.size):
            for j in range(width):
                if j:
                    joined.write(text_of(separator))
                joined.write(strings.texts[k * width + j])
            result.texts[k] = joined.take()
    return (result,)


@takes_packed
def join_segments(x, ids, count, *, bytes separator not None):
    if x.shape[: ids.ndim] != ids.shape:
        raise ShapeError(f"the shape of the data, {list(x.shape)}, must start with that of the ids, {list(ids.shape)}")
    check_indices(ids, int(count), name="segment_ids")
    shape = (int(count), *x.shape[ids.ndim :])
    check_tensor_size(shape, sizeof(Text))
    cdef cnp.ndarray segments = contiguous(ids, cnp.NPY_INT64)
    cdef cnp.ndarray order = contiguous(np.argsort(segments, None, "stable"), cnp.NPY_INT64)
    cdef Py_ssize_t rows = shape[0], width = math.prod(shape[1:]), start = 0, stop = 0, segment, column, j
    cdef Writer joined = Writer()
    cdef Strings strings = as_strings(x), result = new_strings(1, [rows * width], joined)
    with nogil:
        for segment in range(rows if width else 0):
            start = stop
            while stop < size_of(order) and integers(segments)[integers(order)[stop]] == segment:
                stop += 1
            for column in range(width):
                for j in range(start, stop):
                    if joined.end != joined.start:  # as in TensorFlow, empty strings at the front get no separator
                        joined.write(text_of(separator))
                    joined.write(strings.texts[integers(order)[j] * width + column])
                result.texts[segment * width + column] = joined.take()
    return (result.reshape(shape),)


@takes_packed
def split_at_any(x, delimiters, *, bint skip_empty):
    """Each byte of `delimiters` is one. With none, a string falls into its bytes."""
    cdef Strings strings = as_strings(x)
    cdef cnp.ndarray lengths = new_vector(strings.size, cnp.NPY_INT64)
    cdef bytes marks = delimiters.item()
    cdef uint8_t[256] is_mark
    cdef uint8_t mark
    cdef Buffer pieces = Buffer()
    cdef Py_ssize_t k, j, start, before
    cdef Text text
    memset(is_mark, 0, 256)
    for mark in marks:
        is_mark[mark] = True
    with nogil:
        for k in range(strings.size):
            text, start, before = strings.texts[k], 0, pieces.size
            if not text_of(marks).size:
                for j in range(text.size):
                    pieces.add_text(text.data + j, 1)
            elif text.size:
                for j in range(text.size + 1):
                    if j == text.size or is_mark[text.data[j]]:
                        if j > start or not skip_empty:
                            pieces.add_text(text.data + start, j - start)
                        start = j + 1
            integers(lengths)[k] = (pieces.size - before) // sizeof(Text)
    return left_aligned(collected(pieces, strings.owner), lengths)


cdef int split_at_spaces(Text text, Py_ssize_t most, Buffer pieces) except -1 nogil:
    cdef Py_ssize_t j = 0, start
    while True:
        while j < text.size and is_space(text.data[j]):
            j += 1
        if most == 0:  # what is left counts even if it is empty
            return pieces.add_text(text.data + j, text.size - j)
        if j == text.size:
            return 0
        start = j
        while j < text.size and not is_space(text.data[j]):
            j += 1
        pieces.add_text(text.data + start, j - start)
        most -= 1


cdef int split_at(Text text, Text mark, Py_ssize_t most, Buffer pieces) except -1 nogil:
    cdef Py_ssize_t j = 0, start = 0
    while most and j + mark.size <= text.size:
        if text.data[j] == mark.data[0] and (mark.size == 1 or not memcmp(text.data + j, mark.data, mark.size)):
            pieces.add_text(text.data + start, j - start)
            j = start = j + mark.size
            most -= 1
        else:
            j += 1
    return pieces.add_text(text.data + start, text.size - start)


@takes_packed
def split(x, separator, *, Py_ssize_t most):
    """At a separator or, if it is empty, at runs of white space; `most` times, unless that is negative."""
    cdef Strings strings = as_strings(x)
    cdef cnp.ndarray lengths = new_vector(strings.size, cnp.NPY_INT64)
    cdef bytes mark = separator.item()
    cdef Buffer pieces = Buffer()
    cdef Py_ssize_t k, before
    with nogil:
        for k in range(strings.size):
            before = pieces.size
            if text_of(mark).size or not most:
                split_at(strings.texts[k], text_of(mark), most, pieces)
            else:
                split_at_spaces(strings.texts[k], most, pieces)
            integers(lengths)[k] = (pieces.size - before) // sizeof(Text)
    return left_aligned(collected(pieces, strings.owner), lengths)


@takes_packed
def change_case(x, *, str case, bint utf8):
    """`case` is "lower" or "upper". Without `utf8`, only ASCII letters change."""
    cdef Writer writer = Writer()
    cdef Strings strings = as_strings(x), result = shaped_like(strings, writer)
    cdef uint8_t first = ord("A") if case == "lower" else ord("a"), is_special
    cdef uint8_t* changed
    cdef Py_ssize_t k, j
    cdef Text text
    with nogil:
        for k in range(strings.size):
            text, is_special = strings.texts[k], False
            for j in range(text.size if utf8 else 0):
                is_special |= <uint8_t>(text.data[j] - 1) >= 127
            if is_special:
                text.size = LEFT_OUT
            else:
                changed = writer.extend(text.size)
                for j in range(text.size):
                    changed[j] = text.data[j] ^ (<uint8_t>(text.data[j] - first) < 26) << 5
                text = writer.take()
            result.texts[k] = text
    for k in range(strings.size if utf8 else 0):
        if result.texts[k].size == LEFT_OUT:
            text, j = strings.texts[k], 0
            while j < text.size and text.data[j]:  # TensorFlow stops at a NUL
                j += 1
            item = PyUnicode_AsUTF8String(changer(case)((<const char*>text.data)[:j].decode("utf-8", "replace")))
            writer.write(text_of(item))
            result.texts[k] = writer.take()
    return (result,)


@takes_packed
def strip(x):
    cdef Strings strings = as_strings(x), result = shaped_like(strings, strings.owner)
    cdef Py_ssize_t k
    with nogil:
        for k in range(strings.size):
            result.texts[k] = stripped(strings.texts[k])
    return (result,)


cdef inline Py_ssize_t count_characters(Text text) noexcept nogil:
    cdef Py_ssize_t count = 0, j
    for j in range(text.size):
        count += not is_continuation(text.data[j])
    return count


@takes_packed
def length(x, *, bint utf8):
    cdef Strings strings = as_strings(x)
    cdef cnp.ndarray result = new_like(strings.spans, cnp.NPY_INT32)
    cdef Py_ssize_t k
    with nogil:
        for k in range(strings.size):
            (<int32_t*>result.data)[k] = count_characters(strings.texts[k]) if utf8 else strings.texts[k].size
    return (result,)


cdef inline Py_ssize_t skip_characters(Text text, Py_ssize_t position, int64_t count) noexcept nogil:
    while count > 0 and position < text.size:
        position += 1
        count -= 1
        while position < text.size and is_continuation(text.data[position]):
            position += 1
    return position


@takes_packed
def substring(x, starts, counts, *, bint utf8):
    cdef Strings strings = as_strings(x)
    if starts.ndim or counts.ndim:
        _, starts, counts = np.broadcast_arrays(strings.spans, starts, counts)
        strings = broadcast_to(strings, starts.shape)
    cdef Strings result = shaped_like(strings, strings.owner)
    cdef cnp.ndarray firsts = contiguous(starts, cnp.NPY_INT64), sizes = contiguous(counts, cnp.NPY_INT64)
    cdef Py_ssize_t k, units
    cdef int64_t start, count
    cdef Text text
    with nogil:
        for k in range(strings.size):
            text = strings.texts[k]
            start, count = integers(firsts)[k if firsts.ndim else 0], integers(sizes)[k if sizes.ndim else 0]
            units = count_characters(text) + is_continuation(text.data[0]) if utf8 and text.size else text.size
            if not -units <= start <= units:
                raise InputError(f"position {start} is out of range for a string of length {units}")
            if utf8 and start < 0 and count < 0:
                raise InputError(f"in characters, position {start} from the end cannot have a negative length, {count}")
            start += units if start < 0 else 0
            if utf8:
                start = skip_characters(text, 0, start)
                count = skip_characters(text, start, count) - start
            elif not 0 <= count <= units - start:
                count = units - start
            result.texts[k] = Text(text.data + start, count)
    return (result,)


cdef inline Py_ssize_t margin_of(Py_ssize_t width, Py_ssize_t pad_width) noexcept nogil:
    return width - 1 if pad_width < 0 else min(pad_width, width - 1)


@takes_packed
def ngrams(tokens, splits, *, bytes separator not None, tuple widths, pads, Py_ssize_t pad_width, bint keep_short):
    """For each row, the n-grams of each width in turn. A negative `pad_width` pads as far as a width allows."""
    cdef Strings strings = as_strings(tokens)
    cdef cnp.ndarray bounds = checked_splits(splits, strings.size), ends = new_like(bounds, cnp.NPY_INT64)
    cdef bytes left = pads[0], right = pads[1]
    cdef Py_ssize_t row, start, size, width, margin, count, first, j, total = 0
    cdef Py_ssize_t widest = 2**40  # beyond any memory, and short of overflow
    cdef double work = 0
    cdef Buffer runs = Buffer()  # a run is a row and a width
    cdef Writer joined = Writer()
    integers(ends)[0] = 0
    for row in range(size_of(bounds) - 1):
        size = integers(bounds)[row + 1] - integers(bounds)[row]
        for j in range(len(widths) + 1 if strings.size else 0):
            if j == len(widths) and not (keep_short and size and total == integers(ends)[row]):
                break
            width = min(<Py_ssize_t>widths[j], widest) if j < len(widths) else size + 2 * min(max(pad_width, 0), widest)
            count = size + 2 * margin_of(width, pad_width) - width + 1
            if count > 0:
                runs.add_integer(row)
                runs.add_integer(width)
                total += count
                work += <double>count * width
        integers(ends)[row + 1] = total
    if work > 2**20:
        check_tensor_size((int(work),), sizeof(Text))
    cdef Strings result = new_strings(1, [total], joined)
    cdef int64_t* run = <int64_t*>runs.data
    cdef Py_ssize_t done = 0
    with nogil:
        while done < total:
            start, width = integers(bounds)[run[0]], run[1]
            size, margin = integers(bounds)[run[0] + 1] - start, margin_of(width, pad_width)
            for first in range(-margin, size + margin - width + 1):
                for j in range(first, first + width):
                    if j > first:
                        joined.write(text_of(separator))
                    joined.write(text_of(left) if j < 0 else text_of(right) if j >= size else strings.texts[start + j])
                result.texts[done] = joined.take()
                done += 1
            run += 2
    return result, ends
