"""Vectors of LANES float32 or int32. The operators work between two vectors of one type; `splat` a scalar first."""

cdef extern from "vector.h" nogil:
    ctypedef float vfloat
    ctypedef int vint  # also a mask, with all bits set in the lanes where it holds
    ctypedef float quad  # 16 bytes at every width

    enum:
        LANES
        VECTOR_REGISTERS
        FMA_ROUNDS_ONCE

    vfloat load "v_load"(const float* address)
    void store "v_store"(float* address, vfloat value)
    # Touch only the first 0 <= `count` < LANES elements; the other lanes load as zero.
    vfloat load_partial "v_load_partial"(const float* address, int count)
    void store_partial "v_store_partial"(float* address, vfloat value, int count)
    vfloat load_input "v_load_input"(const float* address, int count)  # up to LANES, unseen by the compiler
    void finish_writes "v_finish_writes"()  # between a write and a `load_input` of it
    void prefetch "v_prefetch"(const void* address)

    vfloat splat "v_splat"(float value)
    vint splat_int "v_splat_int"(int value)
    float lane "v_lane"(vfloat value, int number)
    vint lane_numbers "v_lane_numbers"()
    vfloat exchange "v_exchange"(vfloat value, int distance)  # lane i takes lane i ^ distance
    vfloat zip_halves "v_zip"(vfloat a, vfloat b, bint is_upper)

    vint bits "v_bits"(vfloat value)
    vfloat from_bits "v_from_bits"(vint value)
    vint to_int "v_to_int"(vfloat value)
    vfloat to_float "v_to_float"(vint value)

    vint less "v_less"(vfloat a, vfloat b)
    vint equal "v_equal"(vfloat a, vfloat b)
    vfloat select "v_select"(vint mask, vfloat where_set, vfloat elsewhere)
    # Both give `b` if either is NaN.
    vfloat larger "v_larger"(vfloat a, vfloat b)
    vfloat smaller "v_smaller"(vfloat a, vfloat b)

    vfloat fma "v_fma"(vfloat a, vfloat b, vfloat c)  # a * b + c
    vfloat accumulate "v_accumulate"(vfloat a, vfloat b, vfloat sum)  # the same, left in the register of `sum`
    vfloat sqrt "v_sqrt"(vfloat value)

    quad load_quad "q_load"(const void* address)
    void store_quad "q_store"(void* address, quad value)
    quad zip_low "q_zip_low"(quad a, quad b)
    quad zip_high "q_zip_high"(quad a, quad b)


cdef inline vfloat load_up_to(const float* address, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        return load(address)
    return load_partial(address, count)


cdef inline void store_up_to(float* address, vfloat value, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        store(address, value)
    else:
        store_partial(address, value, count)


cdef inline vfloat clamp(vfloat x, vfloat low, vfloat high) noexcept nogil:
    """A NaN in `x` stays."""
    return smaller(high, larger(low, x))


cdef inline float sum_lanes(vfloat x) noexcept nogil:
    cdef int halving
    for halving in range(1, 5):
        if LANES >> halving:
            x = x + exchange(x, LANES >> halving)
    return lane(x, 0)
