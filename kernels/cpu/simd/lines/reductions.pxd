cdef enum Fold:
    SUM, MAX, MIN
    PRODUCT  # not for fold_run
    SQUARED_DEVIATIONS  # their sum, from `centre`

cdef float fold_run(Fold fold, const float* x, Py_ssize_t count, float centre) noexcept nogil


cdef inline bint is_finite(const void* floats, Py_ssize_t count) noexcept nogil:
    """Whether their sum is, and so each of them."""
    return fold_run(SUM, <const float*>floats, count, 0) * 0 == 0
