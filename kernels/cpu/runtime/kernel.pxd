cdef enum Status:
    OK = 0
    BAD_VALUE = 1  # the operands hold something that the kernel leaves to `recover`
    NO_MEMORY = 2


cdef class Kernel:
    cdef public tuple sizes, overwrites
    cdef public bint extends, is_loop
    cdef Py_ssize_t setup_bytes
    cdef double prepare(self, void* setup, const Py_ssize_t* sizes) noexcept nogil
    cdef bint is_serial(self, const void* setup) noexcept nogil
    cdef Status run(self, const void* setup, char** operands) noexcept nogil
    cdef int check(self, Status status, tuple sizes, object operands) except -1
