cpdef enum Function:
    # With one argument, of float32. They are also the activations of an epilogue. Some take float64 too.
    NEG, ABS, SQUARE, SQRT, RSQRT, RECIPROCAL, FLOOR, CEIL, ROUND, RELU, CLAMP, LEAKY_RELU
    EXP, EXPM1, LOG, LOG1P, SIN, COS, TANH, SIGMOID, ERF, ERFC, SOFTPLUS, ELU, SWISH, HARD_SWISH, GELU, GELU_TANH
    # Numbers. DIV rounds integers towards zero.
    DIV, POW, ADD, SUB, MUL, MAXIMUM, MINIMUM
    # Floats
    COPYSIGN
    # Integers, and TRUNCATE_MOD for floats too
    FLOOR_DIV, FLOOR_MOD, TRUNCATE_MOD, BITWISE_AND, BITWISE_OR, BITWISE_XOR, LEFT_SHIFT, RIGHT_SHIFT
    # Numbers and bool
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL
    # bool
    LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT
    # Numbers and bool. The bytes of a CONSTANT are its parameters.
    SELECT, COPY, CONSTANT, TO_FLOAT32, TO_FLOAT64, TO_INT32, TO_INT64, TO_BOOL
    # Complex numbers, whose type is that of their parts
    REAL, IMAG, COMPLEX, COMPLEX_ADD, COMPLEX_SUB, COMPLEX_MUL
    # Floats. Its parameters are the address of doubles: the degree, and the coefficients from the highest power down.
    POLYNOMIAL
    # int32: a * b / 2^31 / 2^c, rounded as the core op `rescale` says
    RESCALE
    # From and to the types that are only stored
    WIDEN, NARROW

cpdef enum Type:
    FLOAT32, FLOAT64, INT32, INT64, BOOL
    # Only stored, and computed in float32, int32 or, the last, int64
    FLOAT16, BFLOAT16, INT8, UINT8, INT16, UINT16, UINT32

# `out` may be the same memory as an argument of its own type. `parameters` holds two numbers.
cdef void apply_unary(
    Function function, float* out, const float* x, const float* parameters, Py_ssize_t count
) noexcept nogil

# For all else. `type` is that of the arguments, but for SELECT's condition, which is `c`.
# False if an integer is divided by zero, or raised to a negative power.
cdef bint apply(
    Function function, Type type, char* out, const char* a, const char* b, const char* c, Py_ssize_t count
) noexcept nogil

# One step of a program, on registers that each hold `count` elements.
cdef struct Instruction:
    int function, type, result
    int arguments[3]
    float parameters[2]


cdef inline bint execute(const Instruction* step, char** registers, Py_ssize_t count) noexcept nogil:
    cdef char* out = registers[step.result]
    cdef const char* a = <const char*>step.parameters if step.function == CONSTANT else registers[step.arguments[0]]
    if step.function < DIV and step.type == FLOAT32:
        apply_unary(<Function>step.function, <float*>out, <const float*>a, step.parameters, count)
        return True
    cdef const char* c = <const char*>step.parameters if step.function == POLYNOMIAL else registers[step.arguments[2]]
    return apply(<Function>step.function, <Type>step.type, out, a, registers[step.arguments[1]], c, count)
