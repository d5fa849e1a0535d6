# The functions of int32 and int64. Part of loops.pyx.

cdef enum:
    POWER_BLOCK = 256


cdef inline integer from_quotient(Function function, integer a, integer b, integer quotient) noexcept nogil:
    """The quotient is rounded towards zero."""
    cdef integer rest = a - quotient * b
    cdef bint floors = (function == FLOOR_DIV) | (function == FLOOR_MOD)
    cdef integer rounded_up = -<integer>((rest != 0) & ((rest ^ b) < 0) & floors)
    return quotient + rounded_up if (function == DIV) | (function == FLOOR_DIV) else rest + (b & rounded_up)


cdef bint divide_integers(
    Function function, integer* out, const integer* a, const integer* b, Py_ssize_t count
) noexcept nogil:
    """Processors divide vectors only of floats. Below 2**52, their quotient has the right whole part."""
    cdef Py_ssize_t i
    cdef integer has_zero = 0, sizes = 0, overflows = 0
    cdef int32_t x, y
    cdef int last_bit = 8 * sizeof(integer) - 1
    for i in range(count):
        has_zero |= b[i] == 0
        overflows |= b[i] == -1
        sizes |= (a[i] ^ (a[i] >> last_bit)) | (b[i] ^ (b[i] >> last_bit))
    if has_zero:
        return False
    if overflows or <int64_t>sizes >> 52:
        for i in range(count):
            out[i] = from_quotient(function, a[i], b[i], <integer>(-a[i] if b[i] == -1 else a[i] // b[i]))
    elif integer is int64_t and sizes >> 31:
        for i in range(count):
            out[i] = from_quotient(function, a[i], b[i], <integer>(<double>a[i] / <double>b[i]))
    else:
        for i in range(count):
            x, y = <int32_t>a[i], <int32_t>b[i]
            out[i] = from_quotient[int32_t](function, x, y, <int32_t>(<double>x / <double>y))
    return True


cdef bint integer_powers(integer* out, const integer* a, const integer* b, Py_ssize_t count) noexcept nogil:
    """By squaring, a bit of all the exponents at a time."""
    cdef integer[POWER_BLOCK] totals
    cdef integer[POWER_BLOCK] squares
    cdef integer bits = 0, one = 1
    cdef Py_ssize_t start, size, i
    cdef int bit
    for i in range(count):
        bits |= b[i]
    if bits < 0:
        return False
    for start from 0 <= start < count by POWER_BLOCK:
        size, bit = min(<Py_ssize_t>POWER_BLOCK, count - start), 0
        for i in range(size):
            totals[i], squares[i] = 1, a[start + i]
        while bits >> bit:
            for i in range(size):
                totals[i] *= one + ((squares[i] - one) & -(b[start + i] >> bit & one))
                squares[i] *= squares[i]
            bit += 1
        memcpy(out + start, totals, size * sizeof(integer))
    return True


cdef bint integer_arithmetic(
    Function function, integer* out, const integer* a, const integer* b, Py_ssize_t count
) noexcept nogil:
    """The count of a shift is clamped to the bits that there are."""
    cdef Py_ssize_t i
    cdef integer zero = 0, last_bit = 8 * sizeof(integer) - 1
    if function == ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif function == SUB:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif function == MUL:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif function == MAXIMUM:
        for i in range(count):
            out[i] = max(a[i], b[i])
    elif function == MINIMUM:
        for i in range(count):
            out[i] = min(a[i], b[i])
    elif function == BITWISE_AND:
        for i in range(count):
            out[i] = a[i] & b[i]
    elif function == BITWISE_OR:
        for i in range(count):
            out[i] = a[i] | b[i]
    elif function == BITWISE_XOR:
        for i in range(count):
            out[i] = a[i] ^ b[i]
    elif function == LEFT_SHIFT:
        for i in range(count):
            out[i] = a[i] << min(max(b[i], zero), last_bit)
    elif function == RIGHT_SHIFT:
        for i in range(count):
            out[i] = a[i] >> min(max(b[i], zero), last_bit)
    elif function == POW:
        return integer_powers(out, a, b, count)
    else:
        return divide_integers(function, out, a, b, count)
    return True


cdef void rescale(
    int32_t* out, const int32_t* x, const int32_t* mantissa, const int32_t* shift, Py_ssize_t count
) noexcept nogil:
    """On magnitudes, since every vector unit multiplies unsigned numbers to their full width."""
    cdef Py_ssize_t i
    cdef uint32_t sign, size, places, one = 1
    for i in range(count):
        sign, places = <uint32_t>(x[i] >> 31), <uint32_t>shift[i] & 31
        size = (<uint32_t>x[i] ^ sign) - sign
        size = <uint32_t>((<uint64_t>size * <uint32_t>mantissa[i] + <uint32_t>((one << 30) + sign)) >> 31)
        size = (size + (one << places >> 1)) >> places
        out[i] = <int32_t>((size ^ sign) - sign)
