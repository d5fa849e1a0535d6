# Changes of type. Part of loops.pyx.

ctypedef fused short_integer:
    int8_t
    uint8_t
    int16_t
    uint16_t


cdef inline bint goes_by_int32(const element* x, Py_ssize_t count) noexcept nogil:
    """AVX2 converts vectors of int32 to and from floats, but not vectors of int64."""
    cdef Py_ssize_t i
    cdef uint64_t large = 0
    cdef int is_outside = 0
    if LANES != 8:
        return False
    for i in range(count):
        if element is float:
            is_outside |= not abs(x[i]) < -<float>INT32_MIN
        elif element is double:
            large |= not abs(x[i]) < -<double>INT32_MIN
        else:
            large |= (<uint64_t>x[i] - <uint64_t>INT32_MIN) >> 32
    return not (large or is_outside)


cdef void convert(Function function, char* out, const element* x, Py_ssize_t count) noexcept nogil:
    """A float that no integer holds becomes the lowest one, on every processor, as it does in TensorFlow on x86."""
    cdef Py_ssize_t i
    if element is int64_t and function == TO_FLOAT64 and goes_by_int32(x, count):
        for i in range(count):
            (<double*>out)[i] = <int32_t>x[i]
    elif (element is float or element is double) and function == TO_INT64 and goes_by_int32(x, count):
        for i in range(count):
            (<int64_t*>out)[i] = <int32_t>x[i]
    elif function == TO_FLOAT32:
        for i in range(count):
            (<float*>out)[i] = <float>x[i]
    elif function == TO_FLOAT64:
        for i in range(count):
            (<double*>out)[i] = <double>x[i]
    elif function == TO_INT32:
        for i in range(count):
            if element is float or element is double:
                (<int32_t*>out)[i] = <int32_t>(x[i] if abs(x[i]) < -<element>INT32_MIN else <element>INT32_MIN)
            else:
                (<int32_t*>out)[i] = <int32_t>x[i]
    elif function == TO_INT64:
        for i in range(count):
            if element is float or element is double:
                (<int64_t*>out)[i] = <int64_t>(x[i] if abs(x[i]) < -<element>INT64_MIN else <element>INT64_MIN)
            else:
                (<int64_t*>out)[i] = <int64_t>x[i]
    else:
        for i in range(count):
            (<uint8_t*>out)[i] = x[i] != 0


cdef inline void widen_integers(int32_t* out, const short_integer* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = x[i]


cdef void widen(Type type, char* out, const char* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -F16C_LANES if HAS_F16C else 0
    if type == FLOAT16:
        for i from 0 <= i < whole by F16C_LANES:
            f16c_widen_vector(<float*>out + i, <const uint16_t*>x + i)
        for i in range(whole, count):
            (<float*>out)[i] = widen_float16((<const uint16_t*>x)[i])
    elif type == BFLOAT16:
        for i in range(count):
            (<float*>out)[i] = widen_bfloat16((<const uint16_t*>x)[i])
    elif type == INT8:
        widen_integers(<int32_t*>out, <const int8_t*>x, count)
    elif type == UINT8:
        widen_integers(<int32_t*>out, <const uint8_t*>x, count)
    elif type == INT16:
        widen_integers(<int32_t*>out, <const int16_t*>x, count)
    elif type == UINT16:
        widen_integers(<int32_t*>out, <const uint16_t*>x, count)
    else:
        for i in range(count):
            (<int64_t*>out)[i] = (<const uint32_t*>x)[i]


cdef void narrow(Type type, char* out, const char* x, Py_ssize_t count) noexcept nogil:
    """Floats round to the nearest, and integers wrap."""
    cdef Py_ssize_t i, whole = count & -F16C_LANES if HAS_F16C else 0
    cdef const float* floats = <const float*>x
    if type == FLOAT16:
        for i from 0 <= i < whole by F16C_LANES:
            f16c_narrow_vector(<uint16_t*>out + i, floats + i)
        for i in range(whole, count):
            (<uint16_t*>out)[i] = narrow_float16(floats[i])
    elif type == BFLOAT16:
        for i in range(count):
            (<uint16_t*>out)[i] = narrow_bfloat16(floats[i] if floats[i] == floats[i] else <float>math.NAN)
    elif type == INT8 or type == UINT8:
        for i in range(count):
            (<uint8_t*>out)[i] = <uint8_t>(<const int32_t*>x)[i]
    elif type == INT16 or type == UINT16:
        for i in range(count):
            (<uint16_t*>out)[i] = <uint16_t>(<const int32_t*>x)[i]
    else:
        for i in range(count):
            (<uint32_t*>out)[i] = <uint32_t>(<const int64_t*>x)[i]
