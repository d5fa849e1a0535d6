"""One loop over contiguous elements for each elementwise function."""

from libc cimport math
from libc.math cimport INFINITY, copysignf, fabsf, fmodf
from libc.stdint cimport (
    INT32_MIN, INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memmove

from tfthaw.kernels.cpu.simd.vectors cimport doubles
from tfthaw.kernels.cpu.simd.vectors.doubles cimport DOUBLE_LANES, LARGEST_ANGLE, SINE_TERMS, vdouble
from tfthaw.kernels.cpu.simd.vectors.half cimport (
    F16C_LANES, HAS_F16C, f16c_narrow_vector, f16c_widen_vector, narrow_bfloat16, narrow_float16, widen_bfloat16,
    widen_float16,
)
from tfthaw.kernels.cpu.simd.vectors.transcendental cimport (
    absolute, elu, erf, erfc, exp, expm1, log, log1p, maximum, minimum, normal_tail, sigmoid, sine, softplus, tanh,
    times_sigmoid, with_sign_of,
)
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    FMA_ROUNDS_ONCE, LANES, clamp, fma, larger, less, load, load_partial, select, splat, sqrt, store, store_partial,
    to_float, to_int, vfloat,
)

ctypedef vfloat (*unary)(vfloat x) noexcept nogil
ctypedef vfloat (*binary)(vfloat a, vfloat b) noexcept nogil
ctypedef vfloat (*parametric)(vfloat x, vfloat first, vfloat second) noexcept nogil

ctypedef fused integer:
    int32_t
    int64_t

ctypedef fused real:
    float
    double

ctypedef fused element:
    float
    double
    int32_t
    int64_t
    uint8_t

cdef enum:
    POLYNOMIAL_BLOCK = 8 * LANES  # floats: enough that no step waits for the one before

include "loops_casts.pxi"
include "loops_doubles.pxi"
include "loops_integers.pxi"


cdef inline vfloat neg(vfloat x) noexcept nogil:
    return -x


cdef inline vfloat square(vfloat x) noexcept nogil:
    return x * x


cdef inline vfloat reciprocal(vfloat x) noexcept nogil:
    return splat(1) / x


cdef inline vfloat rsqrt(vfloat x) noexcept nogil:
    return splat(1) / sqrt(x)


cdef inline vfloat floor(vfloat x) noexcept nogil:
    cdef vfloat whole = to_float(to_int(x))
    whole = with_sign_of(whole - select(less(x, whole), splat(1), splat(0)), x)
    return select(less(absolute(x), splat(1 << 23)), whole, x)


cdef inline vfloat ceil(vfloat x) noexcept nogil:
    return -floor(-x)


cdef inline vfloat round_to_even(vfloat x) noexcept nogil:
    cdef vfloat size = absolute(x), large = splat(1 << 23)
    return select(less(size, large), with_sign_of((size + large) - large, x), x)


cdef inline vfloat relu(vfloat x) noexcept nogil:
    return larger(splat(0), x)


cdef inline vfloat leaky_relu(vfloat x, vfloat slope, vfloat unused) noexcept nogil:
    return select(less(splat(0), x), x, x * slope)


cdef inline vfloat swish(vfloat x) noexcept nogil:
    return times_sigmoid(x, x)


cdef inline vfloat hard_swish(vfloat x) noexcept nogil:
    return x * (clamp(x + splat(3), splat(0), splat(6)) * splat(1.0 / 6))


cdef inline vfloat gelu(vfloat x) noexcept nogil:
    cdef vfloat tail = normal_tail(x)
    return x * select(less(x, splat(0)), tail, splat(1) - tail)


cdef inline vfloat gelu_tanh(vfloat x) noexcept nogil:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    return times_sigmoid(x, x * fma(x * x, splat(1.59576912 * 0.044715), splat(1.59576912)))


cdef inline vfloat add(vfloat a, vfloat b) noexcept nogil:
    return a + b


cdef inline vfloat sub(vfloat a, vfloat b) noexcept nogil:
    return a - b


cdef inline vfloat mul(vfloat a, vfloat b) noexcept nogil:
    return a * b


cdef inline vfloat div(vfloat a, vfloat b) noexcept nogil:
    return a / b


cdef inline vfloat copysign(vfloat a, vfloat b) noexcept nogil:
    return with_sign_of(absolute(a), b)


cdef inline void map_unary(unary function, float* out, const float* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -LANES
    for i from 0 <= i < whole by LANES:
        store(out + i, function(load(x + i)))
    if whole < count:
        store_partial(out + whole, function(load_partial(x + whole, count - whole)), count - whole)


cdef inline void map_parametric(
    parametric function, float* out, const float* x, const float* parameters, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -LANES
    cdef vfloat first = splat(parameters[0]), second = splat(parameters[1])
    for i from 0 <= i < whole by LANES:
        store(out + i, function(load(x + i), first, second))
    if whole < count:
        store_partial(out + whole, function(load_partial(x + whole, count - whole), first, second), count - whole)


cdef inline void map_binary(
    binary function, float* out, const float* a, const float* b, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -LANES, rest = count - whole
    for i from 0 <= i < whole by LANES:
        store(out + i, function(load(a + i), load(b + i)))
    if rest:
        store_partial(out + whole, function(load_partial(a + whole, rest), load_partial(b + whole, rest)), rest)


cdef void apply_unary(
    Function function, float* out, const float* x, const float* parameters, Py_ssize_t count
) noexcept nogil:
    if function == NEG:
        map_unary(neg, out, x, count)
    elif function == ABS:
        map_unary(absolute, out, x, count)
    elif function == SQUARE:
        map_unary(square, out, x, count)
    elif function == SQRT:
        map_unary(sqrt, out, x, count)
    elif function == RSQRT:
        map_unary(rsqrt, out, x, count)
    elif function == RECIPROCAL:
        map_unary(reciprocal, out, x, count)
    elif function == FLOOR:
        map_unary(floor, out, x, count)
    elif function == CEIL:
        map_unary(ceil, out, x, count)
    elif function == ROUND:
        map_unary(round_to_even, out, x, count)
    elif function == RELU:
        map_unary(relu, out, x, count)
    elif function == CLAMP:
        map_parametric(clamp, out, x, parameters, count)
    elif function == LEAKY_RELU:
        map_parametric(leaky_relu, out, x, parameters, count)
    elif function == EXP:
        map_unary(exp, out, x, count)
    elif function == LOG:
        map_unary(log, out, x, count)
    elif function == EXPM1:
        map_unary(expm1, out, x, count)
    elif function == LOG1P:
        map_unary(log1p, out, x, count)
    elif function == SIN or function == COS:
        sines(out, x, function == COS, count)
    elif function == TANH:
        map_unary(tanh, out, x, count)
    elif function == SIGMOID:
        map_unary(sigmoid, out, x, count)
    elif function == ERF:
        map_unary(erf, out, x, count)
    elif function == ERFC:
        map_unary(erfc, out, x, count)
    elif function == SOFTPLUS:
        map_unary(softplus, out, x, count)
    elif function == ELU:
        map_unary(elu, out, x, count)
    elif function == SWISH:
        map_unary(swish, out, x, count)
    elif function == HARD_SWISH:
        map_unary(hard_swish, out, x, count)
    elif function == GELU:
        map_unary(gelu, out, x, count)
    elif function == GELU_TANH:
        map_unary(gelu_tanh, out, x, count)


cdef void float_remainders(float* out, const float* a, const float* b, Py_ssize_t count) noexcept nogil:
    """Float64 holds the product of a float32 and a quotient below 2**28, and so the remainder is exact."""
    cdef bint is_exact = True
    cdef Py_ssize_t i
    cdef double quotient
    for i in range(count):
        is_exact &= (fabsf(a[i]) < fabsf(b[i]) * <float>(1 << 28)) & (fabsf(b[i]) < <float>INFINITY)
    if is_exact:
        for i in range(count):
            quotient = <int32_t>(<double>a[i] / <double>b[i])
            out[i] = copysignf(<float>(a[i] - quotient * b[i]), a[i])
    else:
        for i in range(count):
            out[i] = fmodf(a[i], b[i])


cdef inline void float_arithmetic(
    Function function, float* out, const float* a, const float* b, Py_ssize_t count
) noexcept nogil:
    if function == ADD:
        map_binary(add, out, a, b, count)
    elif function == SUB:
        map_binary(sub, out, a, b, count)
    elif function == MUL:
        map_binary(mul, out, a, b, count)
    elif function == DIV:
        map_binary(div, out, a, b, count)
    elif function == POW:
        float_powers(out, a, b, count)
    elif function == TRUNCATE_MOD:
        float_remainders(out, a, b, count)
    elif function == COPYSIGN:
        map_binary(copysign, out, a, b, count)
    elif function == MAXIMUM:
        map_binary(maximum, out, a, b, count)
    else:
        map_binary(minimum, out, a, b, count)


cdef void compare(Function function, uint8_t* out, const element* a, const element* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint negated = function == NOT_EQUAL
    if function == LESS:
        for i in range(count):
            out[i] = a[i] < b[i]
    elif function == LESS_EQUAL:
        for i in range(count):
            out[i] = a[i] <= b[i]
    else:
        for i in range(count):
            out[i] = (a[i] == b[i]) ^ negated


cdef void logic(Function function, uint8_t* out, const uint8_t* a, const uint8_t* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if function == LOGICAL_AND:
        for i in range(count):
            out[i] = (a[i] != 0) & (b[i] != 0)
    elif function == LOGICAL_OR:
        for i in range(count):
            out[i] = (a[i] | b[i]) != 0
    else:
        for i in range(count):
            out[i] = a[i] == 0


cdef void choose(
    element* out, const element* a, const element* b, const uint8_t* condition, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef element chosen, other
    for i in range(count):
        chosen, other = a[i], b[i]
        out[i] = chosen if condition[i] else other


cdef void complex_function(Function function, real* out, const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if function == COMPLEX:
        for i in range(count):
            out[2 * i], out[2 * i + 1] = a[i], b[i]
    elif function == COMPLEX_MUL:
        for i in range(count):
            out[2 * i], out[2 * i + 1] = (
                a[2 * i] * b[2 * i] - a[2 * i + 1] * b[2 * i + 1], a[2 * i] * b[2 * i + 1] + a[2 * i + 1] * b[2 * i]
            )
    elif function == COMPLEX_ADD or function == COMPLEX_SUB:
        apply(
            ADD if function == COMPLEX_ADD else SUB, FLOAT32 if real is float else FLOAT64,
            <char*>out, <const char*>a, <const char*>b, NULL, 2 * count,
        )
    else:
        a += function == IMAG
        for i in range(count):
            out[i] = a[2 * i]


cdef inline void horner(real* out, const real* x, const double* table, Py_ssize_t count) noexcept nogil:
    """With a constant `count`, the totals stay in registers."""
    cdef real[POLYNOMIAL_BLOCK] totals
    cdef real coefficient
    cdef Py_ssize_t i, k
    for i in range(count):
        totals[i] = <real>table[1]
    for k in range(<Py_ssize_t>table[0]):
        coefficient = <real>table[2 + k]
        for i in range(count):
            totals[i] = totals[i] * x[i] + coefficient
    for i in range(count):
        out[i] = totals[i]


cdef void polynomial(real* out, const real* x, const char* parameters, Py_ssize_t count) noexcept nogil:
    cdef const double* table = NULL
    cdef Py_ssize_t step = POLYNOMIAL_BLOCK * sizeof(float) // sizeof(real), whole = count - count % step, i
    memcpy(&table, parameters, sizeof(table))
    for i from 0 <= i < whole by step:
        horner(out + i, x + i, table, step)
    horner(out + whole, x + whole, table, count - whole)


cdef void fill(element* out, const element* value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef element number = 0
    memcpy(&number, value, sizeof(element))
    for i in range(count):
        out[i] = number


cdef inline bint apply_to(
    Function function, char* out, const element* a, const char* second, const char* third, Py_ssize_t count
) noexcept nogil:
    cdef const element* b = <const element*>second
    if function < EQUAL:
        if element is float:
            float_arithmetic(function, <float*>out, a, b, count)
        elif element is double:
            double_arithmetic(function, <double*>out, a, b, count)
        elif element is not uint8_t:
            return integer_arithmetic(function, <element*>out, a, b, count)
    elif function <= LESS_EQUAL:
        compare(function, <uint8_t*>out, a, b, count)
    elif function <= LOGICAL_NOT:
        logic(function, <uint8_t*>out, <const uint8_t*>a, <const uint8_t*>b, count)
    elif function == SELECT:
        choose(<element*>out, a, b, <const uint8_t*>third, count)
    elif function == CONSTANT:
        fill(<element*>out, a, count)
    elif function <= TO_BOOL:
        convert(function, out, a, count)
    elif element is float or element is double:
        if function == POLYNOMIAL:
            polynomial(<element*>out, a, third, count)
        else:
            complex_function(function, <element*>out, a, b, count)
    return True


cdef bint apply(
    Function function, Type type, char* out, const char* a, const char* b, const char* c, Py_ssize_t count
) noexcept nogil:
    if function == COPY:
        memmove(out, a, count * (4 if type == FLOAT32 or type == INT32 else 1 if type == BOOL else 8))
    elif function == RESCALE:
        rescale(<int32_t*>out, <const int32_t*>a, <const int32_t*>b, <const int32_t*>c, count)
    elif function == WIDEN:
        widen(type, out, a, count)
    elif function == NARROW:
        narrow(type, out, a, count)
    elif type == FLOAT32:
        return apply_to(function, out, <const float*>a, b, c, count)
    elif type == FLOAT64:
        return apply_to(function, out, <const double*>a, b, c, count)
    elif type == INT32:
        return apply_to(function, out, <const int32_t*>a, b, c, count)
    elif type == INT64:
        return apply_to(function, out, <const int64_t*>a, b, c, count)
    else:
        return apply_to(function, out, <const uint8_t*>a, b, c, count)
    return True
