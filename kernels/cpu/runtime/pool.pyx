"""The one thread pool that all kernels share. Idle workers spin briefly, then sleep; a forked child starts anew."""

import os
from contextlib import contextmanager

from tfthaw.limits import thread_limits

from libc.stdlib cimport calloc, free

cdef extern from "dispatch.h" nogil:
    void cpu_relax()

cdef extern from "affinity.h" nogil:
    int usable_cores()

cdef extern from "os_threads.h" nogil:
    ctypedef struct monitor:
        pass
    void monitor_init(monitor*)
    void monitor_enter(monitor*)
    void monitor_leave(monitor*)
    void monitor_wait(monitor*)
    void monitor_wake_all(monitor*)
    ctypedef unsigned thread_key
    void key_create(thread_key*, void (*)(void*) noexcept nogil)
    void* key_get(thread_key)
    void key_set(thread_key, void*)
    bint start_thread(void* (*)(void*) noexcept nogil, void*)
    void yield_thread()
    void call_in_forked_child(void (*)() noexcept nogil)
    long long monotonic_nanoseconds()
    void* allocate_aligned(size_t alignment, size_t size)
    void free_aligned(void*)

cdef extern from * nogil:
    const int ORDERED "__ATOMIC_SEQ_CST"
    Py_ssize_t load "__atomic_load_n"(Py_ssize_t*, int)
    Py_ssize_t exchange "__atomic_exchange_n"(Py_ssize_t*, Py_ssize_t, int)
    Py_ssize_t fetch_add "__atomic_fetch_add"(Py_ssize_t*, Py_ssize_t, int)
    bint compare_and_swap "__sync_bool_compare_and_swap"(Py_ssize_t*, Py_ssize_t, Py_ssize_t)

cdef enum:
    SPIN_NANOSECONDS = 200000  # bridges the gap between two steps of a plan, which waking a thread would not
    RECOUNT_NANOSECONDS = 20000000  # a process may be pinned at any time, and asking takes a system call
    SPINS_PER_CHECK = 128
    MOST_RANGES = 32
    RALLY_STROKES = 16
    PATIENCE_NANOSECONDS = 50000
    NEAR_RETURN_NANOSECONDS = 260  # there and back takes 100 to 150 within a chiplet, and 480 between two

# Each thread starts on a range of the tasks that is the same from job to job, since what it wrote in one is likely
# to be what it reads in the next. Then it helps with the other ranges.
cdef struct Range:
    Py_ssize_t next_task
    Py_ssize_t stop
    char padding[112]  # to keep each in cache lines of its own

cdef struct Pool:
    task_function function
    void* context
    Py_ssize_t range_count
    Py_ssize_t open_seats  # workers that may still join the job
    Py_ssize_t finished  # workers that joined it and have left again
    Py_ssize_t taken
    Py_ssize_t sleepers
    int workers
    monitor idle
    char padding[128]
    Range ranges[MOST_RANGES]

cdef struct Rally:
    Py_ssize_t stroke
    long long shortest

cdef struct ThreadState:
    int limit
    int cores  # 0 until they are counted; it changes only between kernels, which size their scratch by it
    long long counted_at
    void* scratch
    size_t scratch_size

cdef Pool pool
cdef thread_key state_key
cdef int most_threads


cdef void start_empty() noexcept nogil:
    pool.open_seats = pool.taken = pool.sleepers = pool.workers = 0
    monitor_init(&pool.idle)


cdef void free_state(void* state) noexcept nogil:
    free_aligned((<ThreadState*>state).scratch)
    free(state)


cdef ThreadState* thread_state() noexcept nogil:
    cdef void* state = key_get(state_key)
    if state == NULL:
        state = calloc(1, sizeof(ThreadState))
        key_set(state_key, state)
    return <ThreadState*>state


cdef int thread_count() noexcept nogil:
    cdef ThreadState* state = thread_state()
    if not state.limit and not state.cores:
        state.cores, state.counted_at = min(usable_cores(), most_threads), nanoseconds()
    return state.limit or state.cores


cdef int swap_thread_limit(int limit) noexcept nogil:
    cdef ThreadState* state = thread_state()
    if not limit and state.cores and nanoseconds() - state.counted_at > RECOUNT_NANOSECONDS:
        state.cores = 0
    limit, state.limit = state.limit, limit
    return limit


cdef char* scratch(size_t size) noexcept nogil:
    cdef ThreadState* state = thread_state()
    if size > state.scratch_size or state.scratch == NULL:
        free_aligned(state.scratch)
        state.scratch, state.scratch_size = allocate_aligned(64, size + 64), size
    return <char*>state.scratch


cdef void work(int worker, Py_ssize_t home) noexcept nogil:
    cdef Range* tasks
    cdef Py_ssize_t task, step
    for step in range(pool.range_count):
        tasks = &pool.ranges[(home + step) % pool.range_count]
        while step == 0 or load(&tasks.next_task, ORDERED) < tasks.stop:
            task = fetch_add(&tasks.next_task, 1, ORDERED)
            if task >= tasks.stop:
                break
            pool.function(pool.context, task, worker)


cdef long long nanoseconds() noexcept nogil:
    return monotonic_nanoseconds()


cdef void wait_for_job() noexcept nogil:
    cdef long long deadline = nanoseconds() + SPIN_NANOSECONDS
    while nanoseconds() < deadline:
        for _ in range(SPINS_PER_CHECK):
            if load(&pool.open_seats, ORDERED):
                return
            cpu_relax()
    monitor_enter(&pool.idle)
    fetch_add(&pool.sleepers, 1, ORDERED)
    if not load(&pool.open_seats, ORDERED):
        monitor_wait(&pool.idle)
    fetch_add(&pool.sleepers, -1, ORDERED)
    monitor_leave(&pool.idle)


cdef void* serve(void* number) noexcept nogil:
    cdef Py_ssize_t seat
    while True:
        wait_for_job()
        seat = load(&pool.open_seats, ORDERED)
        if seat and compare_and_swap(&pool.open_seats, seat, seat - 1):
            work(seat, <Py_ssize_t>number)
            fetch_add(&pool.finished, 1, ORDERED)


cdef Py_ssize_t take_ticket(Py_ssize_t* counter) noexcept nogil:
    return fetch_add(counter, 1, ORDERED)


cdef void wait_for_ticket(Py_ssize_t* counter, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t spins = 0
    while load(counter, ORDERED) < number:
        spins += 1
        if spins % SPINS_PER_CHECK:
            cpu_relax()
        else:
            yield_thread()


cdef void parallel_for(task_function function, void* context, Py_ssize_t tasks, int threads) noexcept nogil:
    cdef Py_ssize_t seats = min(threads, tasks) - 1, joined
    cdef Py_ssize_t task
    if seats < 1 or not compare_and_swap(&pool.taken, 0, 1):
        for task in range(tasks):
            function(context, task, 0)
        return
    while pool.workers < seats and start_thread(serve, <void*><Py_ssize_t>(pool.workers + 1)):
        pool.workers += 1
    cdef Py_ssize_t ranges = min(seats + 1, <Py_ssize_t>MOST_RANGES)
    for task in range(ranges):
        pool.ranges[task].next_task, pool.ranges[task].stop = tasks * task // ranges, tasks * (task + 1) // ranges
    pool.function, pool.context, pool.range_count, pool.finished = function, context, ranges, 0
    exchange(&pool.open_seats, seats, ORDERED)
    if load(&pool.sleepers, ORDERED):
        monitor_enter(&pool.idle)
        monitor_wake_all(&pool.idle)
        monitor_leave(&pool.idle)
    work(0, 0)
    # Closing the seats means that a worker which is slow to wake is never waited for.
    joined = seats - exchange(&pool.open_seats, 0, ORDERED)
    wait_for_ticket(&pool.finished, joined)
    exchange(&pool.taken, 0, ORDERED)


cdef void rally(void* context, Py_ssize_t player, int worker) noexcept nogil:
    """Two threads pass a counter back and forth. The first keeps the shortest return; either gives up on a partner."""
    cdef Rally* shared = <Rally*>context
    cdef long long served = nanoseconds(), now, shortest = PATIENCE_NANOSECONDS
    cdef Py_ssize_t stroke, spins
    for stroke in range(player, RALLY_STROKES, 2):
        spins = 0
        while load(&shared.stroke, ORDERED) != stroke:
            spins += 1
            if spins % SPINS_PER_CHECK == 0 and nanoseconds() - served > PATIENCE_NANOSECONDS:
                return
        now = nanoseconds()
        shortest, served = min(shortest, now - served) if stroke > 1 else shortest, now
        exchange(&shared.stroke, stroke + 1, ORDERED)
    if player == 0:
        shared.shortest = shortest


cdef bint threads_share_a_cache() noexcept nogil:
    cdef Rally shared = Rally(0, PATIENCE_NANOSECONDS)
    parallel_for(rally, &shared, 2, 2)
    return shared.shortest < NEAR_RETURN_NANOSECONDS


def read_limits():
    """Have the default number of threads follow the environment and the CPU quota as they are now."""
    global most_threads
    most_threads = min(min(thread_limits(), default=2**16), 2**16)
    thread_state().cores = 0


cdef void call_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    with gil:
        function, results, errors = <tuple>context
        try:
            results[task] = function(task)
        except BaseException as error:
            errors[task] = error


def map_tasks(function, int tasks):
    """What a Python function gives for each task's number, on as many threads. The first task's error is raised."""
    cdef tuple job = (function, [None] * tasks, {})
    with nogil:
        parallel_for(call_task, <void*>job, tasks, tasks)
    if job[2]:
        raise job[2][min(job[2])]
    return job[1]


def available_threads():
    """To the calling thread. Within a task it is 1."""
    return 1 if load(&pool.taken, ORDERED) else thread_count()


def default_threads():
    return min(usable_cores(), most_threads)


@contextmanager
def threads(limit):
    """Let the kernels that this thread calls use `limit` threads; None means every available core."""
    previous = swap_thread_limit(limit or 0)
    try:
        yield
    finally:
        swap_thread_limit(previous)


start_empty()
key_create(&state_key, free_state)
read_limits()
call_in_forked_child(start_empty)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=read_limits)
