from tfthaw.kernels.cpu.simd.indexed.scatter_part cimport Job, Part

cdef bint suits_relay(Job* job, int threads) noexcept nogil

# As `apply_part`, on two threads.
cdef bint apply_in_relay(Job* job, Part* part, char* table) noexcept nogil
