"""Shares a scatter of a long stream into a tiny table, whose sums must be taken in order.

Reading the stream is most of the work. So one thread applies a block from its cache while another fetches the next.
"""

from tfthaw.kernels.cpu.runtime.pool cimport parallel_for, take_ticket, wait_for_ticket
from tfthaw.kernels.cpu.simd.indexed.index_blocks cimport BLOCK, CACHE_LINE
from tfthaw.kernels.cpu.simd.indexed.scatter_part cimport FULL, apply_part, target_bytes

cdef extern from *:
    ctypedef char volatile_char "volatile char"

cdef enum:
    RUNNERS = 2
    LEG_BYTES = 262144  # of the stream, which one thread fetches and then applies
    FEWEST_LEGS = 32
    LARGEST_TABLE = 16384  # it changes caches with every leg

cdef struct Relay:
    Job* job
    Part* part
    char* table
    Py_ssize_t leg_length, started, finished
    bint failed


cdef inline Py_ssize_t index_bytes(Job* job) noexcept nogil:
    return job.indices.depth * (8 if job.indices.is_int64 else 4)


cdef bint suits_relay(Job* job, int threads) noexcept nogil:
    return (
        threads > 1 and job.layout == FULL and job.planes == 1
        and 0 < target_bytes(job) <= LARGEST_TABLE and job.row_bytes * BLOCK <= 2 * LEG_BYTES
        and job.indices.count * (job.row_bytes + index_bytes(job)) >= FEWEST_LEGS * LEG_BYTES
    )


cdef char fetch(volatile_char* stream, Part* leg, Py_ssize_t item_bytes) noexcept nogil:
    """By loads, since the processor may drop a prefetch."""
    cdef Py_ssize_t offset
    cdef char seen = 0
    for offset from leg.positions.start * item_bytes <= offset < leg.positions.stop * item_bytes by CACHE_LINE:
        seen |= stream[offset]
    return seen


cdef void run_legs(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Relay* relay = <Relay*>context
    cdef Job* job = relay.job
    cdef Part leg = relay.part[0]
    cdef Py_ssize_t number
    while True:
        number = take_ticket(&relay.started)
        leg.positions.start = relay.part.positions.start + number * relay.leg_length
        leg.positions.stop = min(leg.positions.start + relay.leg_length, relay.part.positions.stop)
        if leg.positions.start >= leg.positions.stop:
            return
        fetch(job.indices.data, &leg, index_bytes(job))
        fetch(job.updates, &leg, job.row_bytes)
        wait_for_ticket(&relay.finished, number)
        if not relay.failed and not apply_part(job, &leg, relay.table):
            relay.failed = True
        take_ticket(&relay.finished)


cdef bint apply_in_relay(Job* job, Part* part, char* table) noexcept nogil:
    cdef Py_ssize_t blocks = max(LEG_BYTES // (BLOCK * (job.row_bytes + index_bytes(job))), 1)
    cdef Relay relay = Relay(job, part, table, blocks * BLOCK, 0, 0, False)
    parallel_for(run_legs, &relay, RUNNERS, RUNNERS)
    return not relay.failed
