"""Numbers to text and back."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, ldexp, rint, signbit
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc, strtod
from libc.string cimport memcpy

from tfthaw.kernels.host.textual.buffers cimport (
    Text,
    contiguous,
    integers,
    new_like,
    out_of_memory,
    stripped,
    text_of,
    to_bytes,
)
from tfthaw.kernels.host.textual.packed cimport LEFT_OUT, Strings, Writer, as_strings, new_strings

import math
import re

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels.host.textual.packed import takes_packed

cnp.import_array()

cdef enum:
    MINUS = 45
    PLUS = 43
    POINT = 46
    ZERO = 48

cdef double[23] TENS = [float(10**k) for k in range(23)]  # all that a double holds exactly
cdef int8_t[256] HEXADECIMALS = [b"0123456789abcdef".find(bytes([k]).lower()) for k in range(256)]
cdef dict DECIMALS = {b"%f": 6, **{b"%%.%df" % k: k for k in range(10)}}


cdef int write_digits(Writer writer, uint64_t magnitude, bint negative, int decimals) except -1 nogil:
    cdef uint8_t[24] digits
    cdef int start = 24
    while magnitude or 24 - start <= decimals:
        if decimals and 24 - start == decimals:
            start -= 1
            digits[start] = POINT
        start -= 1
        digits[start] = ZERO + magnitude % 10
        magnitude //= 10
    if negative:
        start -= 1
        digits[start] = MINUS
    return writer.write(Text(&digits[start], 24 - start))


cdef bytes formatted(bytes pattern, number):
    """As in C, which unlike Python pads no word with zeros, and shows the sign of a NaN."""
    if isinstance(number, complex):
        return b"(%s,%s)" % (formatted(pattern, number.real), formatted(pattern, number.imag))
    if isinstance(number, bool):
        return b"true" if number else b"false"
    if not isinstance(number, float) or isfinite(<double>number):
        return pattern % number
    text = (b"%" + pattern[2:] if pattern.startswith(b"%0") else pattern) % math.copysign(math.inf, number)
    return text if number == number else text.replace(b"inf", b"nan")


@takes_packed
def to_text(x, *, bytes pattern not None):
    """Each element, or each part of a complex one, through a printf pattern."""
    cdef cnp.ndarray numbers = np.asarray(x)
    cdef Writer writer = Writer()
    cdef Strings result = new_strings(numbers.ndim, numbers.shape, writer)
    cdef Py_ssize_t k
    cdef int decimals = DECIMALS.get(pattern, -1)
    cdef bint is_integer = cnp.PyArray_ISINTEGER(numbers) and pattern == b"%d", is_real = cnp.PyArray_ISFLOAT(numbers)
    cdef bint negative, is_signed = cnp.PyArray_ISSIGNED(numbers), needs_python = False
    cdef double real
    if is_integer or is_real:
        numbers = contiguous(numbers, cnp.NPY_INT64 if is_integer else cnp.NPY_FLOAT64)
    with nogil:
        for k in range(result.size):
            real = (<double*>numbers.data)[k] if is_real else NAN
            if is_integer:
                negative = is_signed and integers(numbers)[k] < 0
                write_digits(writer, -integers(numbers)[k] if negative else integers(numbers)[k], negative, 0)
            elif decimals >= 0 and fabs(real) < 1e9 and <float>real == real:  # then the product is exact
                write_digits(writer, <uint64_t>rint(fabs(real) * TENS[decimals]), signbit(real), decimals)
            else:
                result.texts[k].size, needs_python = LEFT_OUT, True
                continue
            result.texts[k] = writer.take()
    for k, item in enumerate(numbers.ravel().tolist() if needs_python else ()):
        if result.texts[k].size == LEFT_OUT:
            text = formatted(pattern, item)
            writer.write(text_of(text))
            result.texts[k] = writer.take()
    return (result,)


cdef inline bint take_sign(Text* text) noexcept nogil:
    cdef bint negative = text.size and text.data[0] == MINUS
    if negative or (text.size and text.data[0] == PLUS):
        text.data += 1
        text.size -= 1
    return negative


cdef inline Py_ssize_t take_digits(Text* text, uint64_t* number, bint* overflows) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef uint64_t value = number[0], digit
    while count < text.size and <uint8_t>(text.data[count] - ZERO) < 10:
        digit = text.data[count] - ZERO
        if value > 1844674407370955161ULL or (value == 1844674407370955161ULL and digit > 5):
            overflows[0] = True
        value = value * 10 + digit
        count += 1
    number[0], text.data, text.size = value, text.data + count, text.size - count
    return count


cdef inline bint parse_integer(Text text, int bits, bint is_signed, int64_t* number) noexcept nogil:
    cdef bint negative = take_sign(&text), overflows = False
    cdef uint64_t magnitude = 0, largest = ~0ULL >> (64 - bits + is_signed)
    if not take_digits(&text, &magnitude, &overflows) or text.size or overflows or (negative and not is_signed):
        return False
    number[0] = -magnitude if negative else magnitude
    return magnitude <= largest + negative


cdef int parse_long(Text digits, char marker, int64_t power, double* number) except -1 nogil:
    """The C library gets no point, which it would take from the locale."""
    cdef char* copy = <char*>malloc(digits.size + 24)
    cdef Py_ssize_t size = 0, k
    if copy == NULL:
        return out_of_memory()
    for k in range(digits.size):
        copy[size] = digits.data[k]
        size += digits.data[k] != POINT
    snprintf(copy + size, 24, "%c%d", marker, <int>max(min(power, 2**30), -(2**30)))
    number[0] = strtod(copy, NULL)
    free(copy)
    return 0


cdef inline bint parse_exponent(Text text, char marker, int64_t* power) noexcept nogil:
    """No text at all stands for zero."""
    cdef uint64_t exponent = 0
    cdef bint is_vast = False, shrinks = False
    if text.size:
        if text.data[0] | 32 != marker:
            return False
        text.data, text.size = text.data + 1, text.size - 1
        shrinks = take_sign(&text)
        if not take_digits(&text, &exponent, &is_vast) or text.size:
            return False
    if is_vast or exponent >> 60:
        exponent = 1ULL << 60
    power[0] = -<int64_t>exponent if shrinks else <int64_t>exponent
    return True


cdef inline bint parse_decimal(Text text, double* number) except -1 nogil:
    """False for anything but digits, with or without a sign, a point and an exponent."""
    cdef Text rest = text
    cdef bint negative = take_sign(&rest), overflows = False
    cdef uint64_t digits = 0
    cdef int64_t power = 0
    cdef Py_ssize_t count = take_digits(&rest, &digits, &overflows), decimals = 0
    if rest.size and rest.data[0] == POINT:
        rest.data, rest.size = rest.data + 1, rest.size - 1
        decimals = take_digits(&rest, &digits, &overflows)
    if not count + decimals or not parse_exponent(rest, ord("e"), &power):
        return False
    power -= decimals
    if overflows or digits >> 53 or not -22 <= power <= 22:
        parse_long(Text(text.data, text.size - rest.size), ord("e"), power, number)
    else:  # both operands are exact, so the result is rounded once
        number[0] = (digits / TENS[-power] if power < 0 else digits * TENS[power]) * (-1 if negative else 1)
    return True


cdef inline Py_ssize_t take_hexadecimals(Text* text, uint64_t* number) noexcept nogil:
    cdef Py_ssize_t count = 0
    while count < text.size and HEXADECIMALS[text.data[count]] >= 0:
        number[0] = number[0] << 4 | HEXADECIMALS[text.data[count]]
        count += 1
    text.data, text.size = text.data + count, text.size - count
    return count


cdef bint parse_hexadecimal(Text text, double* number) except -1 nogil:
    cdef Text rest = text
    cdef bint negative = take_sign(&rest)
    if rest.size < 2 or rest.data[0] != ZERO or rest.data[1] | 32 != ord("x"):
        return False
    rest.data, rest.size = rest.data + 2, rest.size - 2
    cdef uint64_t digits = 0
    cdef int64_t power = 0
    cdef Py_ssize_t count = take_hexadecimals(&rest, &digits), decimals = 0
    if rest.size and rest.data[0] == POINT:
        rest.data, rest.size = rest.data + 1, rest.size - 1
        decimals = take_hexadecimals(&rest, &digits)
    if not count + decimals or not parse_exponent(rest, ord("p"), &power):
        return False
    power -= 4 * decimals
    if count + decimals > 16 or not -900 <= power <= 900:
        parse_long(Text(text.data, text.size - rest.size), ord("p"), power, number)
    else:  # the scaling is exact, so the result is rounded once
        number[0] = (ldexp(<double>digits, power) if power else <double>digits) * (-1 if negative else 1)
    return True


cdef inline bint spells(Text text, const char* word, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t k = 0
    while k < size == text.size and text.data[k] | 32 == word[k]:
        k += 1
    return k == size


cdef inline bint parse_not_finite(Text text, double* number) noexcept nogil:
    cdef bint negative = take_sign(&text), is_nan = spells(text, "nan", 3)
    number[0] = copysign(NAN if is_nan else INFINITY, -negative)
    return is_nan or spells(text, "inf", 3) or spells(text, "infinity", 8)


cdef object NAN_WITH_PAYLOAD = re.compile(rb"(?i)([+-]?nan)\(\w*\)")


cdef bint parse_named_nan(Text text, double* number) except -1 with gil:
    if match := NAN_WITH_PAYLOAD.fullmatch(to_bytes(text.data, text.size)):
        number[0] = float(match[1])
    return match is not None


cdef float break_tie(double number, Text text) except? -1 with gil:
    from decimal import Decimal

    exact = Decimal(to_bytes(text.data, text.size).decode())
    return <float>(number if exact == number else math.nextafter(number, math.inf if exact > number else -math.inf))


cdef inline float rounded_once(double number, Text text) except? -1 nogil:
    """A double that lies halfway between two floats no longer tells on which side the decimal was."""
    cdef uint64_t bits
    memcpy(&bits, &number, 8)
    return <float>number if bits & 0x1FFFFFFF != 0x10000000 else break_tie(number, text)


cdef int parse_into(cnp.ndarray numbers, Py_ssize_t position, Text text) except -1 nogil:
    cdef Text inner = stripped(text)
    cdef bint is_wide = cnp.PyArray_ITEMSIZE(numbers) == 8
    cdef int64_t integer = 0
    cdef double real = 0
    if not cnp.PyArray_ISFLOAT(numbers):
        if not parse_integer(inner, 64 if is_wide else 32, cnp.PyArray_ISSIGNED(numbers), &integer):
            return refuse(text, numbers)
        if is_wide:
            integers(numbers)[position] = integer
        else:
            (<int32_t*>numbers.data)[position] = integer
        return 0
    if parse_decimal(inner, &real):
        real = real if is_wide else rounded_once(real, inner)
    elif not (parse_hexadecimal(inner, &real) or parse_not_finite(inner, &real) or parse_named_nan(inner, &real)):
        return refuse(text, numbers)
    if is_wide:
        (<double*>numbers.data)[position] = real
    else:
        (<float*>numbers.data)[position] = real
    return 0


cdef int refuse(Text text, cnp.ndarray numbers) except -1 with gil:
    raise InputError(f"{to_bytes(text.data, min(text.size, 80))!r} is not a valid {numbers.dtype.name}")


@takes_packed
def from_text(x, *, cnp.dtype dtype not None):
    if dtype.itemsize < 4 or dtype.kind not in b"iuf":
        raise InputError(f"text cannot be read as {np.dtype(dtype).name}")
    cdef Strings strings = as_strings(x)
    cdef cnp.ndarray result = new_like(strings.spans, dtype.type_num)
    cdef Py_ssize_t k
    with nogil:
        for k in range(strings.size):
            parse_into(result, k, strings.texts[k])
    return (result,)
