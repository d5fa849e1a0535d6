# `worker` is below the `threads` given to parallel_for, and no two tasks run at once with the same one.
ctypedef void (*task_function)(void* context, Py_ssize_t task, int worker) noexcept nogil

# How many threads the calling thread may use.
cdef int thread_count() noexcept nogil

# Sets that number (0 for every available core), and returns the setting that it replaces.
cdef int swap_thread_limit(int limit) noexcept nogil

# Runs tasks 0 to `tasks` - 1 and returns when all are done. A task may wait only for work that another has begun:
# when the pool is taken, the caller runs them all in order.
cdef void parallel_for(task_function function, void* context, Py_ssize_t tasks, int threads) noexcept nogil

# Adds 1 to a counter that threads share, and returns what it was.
cdef Py_ssize_t take_ticket(Py_ssize_t* counter) noexcept nogil

# Returns once such a counter has reached a number. For waits of microseconds.
cdef void wait_for_ticket(Py_ssize_t* counter, Py_ssize_t number) noexcept nogil

# Memory of the calling thread, aligned to 64 bytes and valid until it asks again; NULL if there is none to be had.
cdef char* scratch(size_t size) noexcept nogil

# A monotonic clock.
cdef long long nanoseconds() noexcept nogil

# Whether memory that one thread wrote is cheap for another to reach, as it is not between chiplets or sockets.
# Measured, in some microseconds, because a virtual machine's cores move. It must decide only speed, never a result.
cdef bint threads_share_a_cache() noexcept nogil
