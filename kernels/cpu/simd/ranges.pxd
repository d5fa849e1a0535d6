from tfthaw.kernels.cpu.runtime.kernel cimport Kernel, Status

cdef enum:
    TASK_CYCLES = 10000  # less work than this does not repay handing it to one more of many cores
    FIRST_TASK_CYCLES = 3000  # the first few are cheaper, and keep data in the cache in which the last step left it
    FIRST_TASKS = 4
    TASKS_PER_THREAD = 4  # lets the others make up for a thread that starts late

# The first member of a RangeKernel's setup.
cdef struct Work:
    Py_ssize_t units, most_tasks, tasks_per_thread


cdef class RangeKernel(Kernel):
    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil


cdef inline double divide(Work* work, Py_ssize_t units, double cycles) noexcept nogil:
    """Declare the number of units, and roughly what they cost one core in all, which is returned."""
    cdef double tasks = min(cycles / <double>FIRST_TASK_CYCLES, cycles / <double>TASK_CYCLES + <double>FIRST_TASKS)
    work[0] = Work(units, <Py_ssize_t>min(<double>units, tasks), TASKS_PER_THREAD)
    return cycles


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Py_ssize_t even_step(Py_ssize_t total, Py_ssize_t limit) noexcept nogil:
    """The length, at most `limit`, that cuts `total` into the fewest pieces, all nearly equal."""
    if total <= limit:
        return max(total, 1)
    return ceil_div(total, ceil_div(total, limit))
