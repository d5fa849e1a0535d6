# The functions of float64, and those of float32 that need its digits. Part of loops.pyx.

cdef extern from "scalars.h" nogil:
    double scalar_sin(double x)
    double scalar_cos(double x)
    double scalar_pow(double x, double y)

ctypedef vdouble (*double_function)(vdouble x) noexcept nogil

cdef enum:
    FLOAT_SINE_TERMS = 5
    POWER_VECTORS = 64


cdef inline vdouble load_reals(const real* x, int count) noexcept nogil:
    if real is float:
        return doubles.load_floats(x, count)
    else:
        return doubles.load(x, count)


cdef inline void store_reals(real* out, vdouble value, int count) noexcept nogil:
    if real is float:
        doubles.store_floats(out, value, count)
    else:
        doubles.store(out, value, count)


cdef inline vfloat float_sine(vfloat x) noexcept nogil:
    return sine(x, 0, LARGEST_ANGLE)


cdef inline vfloat float_cosine(vfloat x) noexcept nogil:
    return sine(x, 1, LARGEST_ANGLE)


cdef void sines(real* out, const real* x, int quarter_turns, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -DOUBLE_LANES, rest = count - whole
    cdef int terms = FLOAT_SINE_TERMS if real is float else SINE_TERMS, left_over = 0
    if real is float and FMA_ROUNDS_ONCE and quarter_turns:
        map_unary(float_cosine, <float*>out, <const float*>x, count)
    elif real is float and FMA_ROUNDS_ONCE:
        map_unary(float_sine, <float*>out, <const float*>x, count)
    else:
        for i from 0 <= i < whole by DOUBLE_LANES:
            store_reals(out + i, doubles.sine(load_reals(x + i, DOUBLE_LANES), quarter_turns, terms), DOUBLE_LANES)
        if rest:
            store_reals(out + whole, doubles.sine(load_reals(x + whole, rest), quarter_turns, terms), rest)
    for i in range(count):
        left_over |= abs(out[i]) > <real>LARGEST_ANGLE
    for i in range(count if left_over else 0):
        if abs(out[i]) > <real>LARGEST_ANGLE:
            out[i] = <real>(scalar_cos(out[i]) if quarter_turns else scalar_sin(out[i]))


cdef inline void power_vectors(float* out, const float* x, const float* y, int vectors, int count) noexcept nogil:
    """In two rounds, because one vector's steps all wait for each other."""
    cdef vdouble[POWER_VECTORS] logarithms
    cdef int v, i
    for v in range(vectors):
        i = v * DOUBLE_LANES
        logarithms[v] = doubles.log_of_power(load_reals(x + i, count), load_reals(y + i, count))
    for v in range(vectors):
        i = v * DOUBLE_LANES
        store_reals(out + i, doubles.power(load_reals(x + i, count), load_reals(y + i, count), logarithms[v]), count)


cdef void float_powers(float* out, const float* x, const float* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, whole = count & -DOUBLE_LANES
    for i from 0 <= i < whole by POWER_VECTORS * DOUBLE_LANES:
        power_vectors(out + i, x + i, y + i, min(POWER_VECTORS, (whole - i) // DOUBLE_LANES), DOUBLE_LANES)
    if whole < count:
        power_vectors(out + whole, x + whole, y + whole, 1, count - whole)


cdef inline void map_doubles(double_function function, double* out, const double* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by DOUBLE_LANES:
        doubles.store(out + i, function(doubles.load(x + i, count - i)), count - i)


cdef void double_unary(Function function, double* out, const double* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if function == NEG:
        for i in range(count):
            out[i] = -x[i]
    elif function == ABS:
        for i in range(count):
            out[i] = abs(x[i])
    elif function == SQRT:
        for i in range(count):
            out[i] = math.sqrt(x[i])
    elif function == FLOOR:
        for i in range(count):
            out[i] = math.floor(x[i])
    elif function == ROUND:
        for i in range(count):
            out[i] = math.rint(x[i])
    elif function == EXP:
        map_doubles(doubles.exp, out, x, count)
    elif function == EXPM1:
        map_doubles(doubles.expm1, out, x, count)
    elif function == LOG:
        map_doubles(doubles.log, out, x, count)
    elif function == LOG1P:
        map_doubles(doubles.log1p, out, x, count)
    elif function == TANH:
        map_doubles(doubles.tanh, out, x, count)
    elif function == ERF:
        map_doubles(doubles.erf, out, x, count)
    elif function == ERFC:
        map_doubles(doubles.erfc, out, x, count)
    else:
        sines(out, x, function == COS, count)


cdef void double_arithmetic(
    Function function, double* out, const double* a, const double* b, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double x, y
    if function < DIV:
        double_unary(function, out, a, count)
    elif function == ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif function == SUB:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif function == MUL:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif function == DIV:
        for i in range(count):
            out[i] = a[i] / b[i]
    elif function == TRUNCATE_MOD:
        for i in range(count):
            out[i] = math.fmod(a[i], b[i])
    elif function == COPYSIGN:
        for i in range(count):
            out[i] = math.copysign(a[i], b[i])
    elif function == MAXIMUM:
        for i in range(count):
            x, y = a[i], b[i]
            out[i] = x if (x > y) | (x != x) else y
    elif function == MINIMUM:
        for i in range(count):
            x, y = a[i], b[i]
            out[i] = x if (x < y) | (x != x) else y
    else:
        for i in range(count):
            out[i] = scalar_pow(a[i], b[i])
