cpdef enum Function:
    # float32 to float32, with one argument. They are also the activations of an epilogue.
    NEG, ABS, SQUARE, SQRT, RSQRT, RECIPROCAL, FLOOR, CEIL, RELU, CLAMP, LEAKY_RELU
    EXP, LOG, TANH, SIGMOID, ERF, ERFC, SOFTPLUS, ELU, SWISH, HARD_SWISH, GELU, GELU_TANH
    # float32 alone, with two
    DIV
    # float32, int32 and int64
    ADD, SUB, MUL, MAXIMUM, MINIMUM, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL
    # bool
    LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT
    # every type
    SELECT, COPY, TO_FLOAT32, TO_INT32, TO_INT64, TO_BOOL

cpdef enum Type:
    FLOAT32, INT32, INT64, BOOL

# `out` may be the same memory as an argument of its own type. `parameters` holds two numbers.
cdef void apply_unary(
    Function function, float* out, const float* x, const float* parameters, Py_ssize_t count
) noexcept nogil

# For the functions from DIV on. `type` is that of the arguments, but for SELECT's condition, which is `c`.
cdef void apply(
    Function function, Type type, char* out, const char* a, const char* b, const char* c, Py_ssize_t count
) noexcept nogil

# One step of a program, on registers that each hold `count` elements.
cdef struct Instruction:
    int function, type, result
    int arguments[3]
    float parameters[2]


cdef inline void execute(const Instruction* step, char** registers, Py_ssize_t count) noexcept nogil:
    cdef char* out = registers[step.result]
    cdef const char* a = registers[step.arguments[0]]
    if step.function < DIV:
        apply_unary(<Function>step.function, <float*>out, <const float*>a, step.parameters, count)
    else:
        apply(
            <Function>step.function, <Type>step.type, out,
            a, registers[step.arguments[1]], registers[step.arguments[2]], count,
        )
