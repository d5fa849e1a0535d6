"""Checks a scatter, then splits it between threads so that every element still takes its updates in index order."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK
from tfthaw.kernels.cpu.runtime.pool cimport parallel_for, scratch, thread_count, threads_share_a_cache
from tfthaw.kernels.cpu.simd.indexed.combine cimport ADD, DIV, MAX, MIN, Batch
from tfthaw.kernels.cpu.simd.indexed.index_blocks cimport (
    CACHE_LINE,
    CACHED_BYTES,
    NEGATIVE,
    TOO_LARGE,
    UNSORTED,
    Indices,
    row_numbers,
    survey,
)
from tfthaw.kernels.cpu.simd.indexed.update_program cimport picks_are_valid
from tfthaw.kernels.cpu.simd.indexed.scatter_part cimport (
    COMPUTED,
    DROP_NEGATIVE,
    ERROR,
    FULL,
    GATHERED,
    Part,
    Span,
    apply_part,
    checks_as_it_goes,
    copy_part,
    start_part,
    target_bytes,
)
from tfthaw.kernels.cpu.simd.indexed.scatter_relay cimport apply_in_relay, suits_relay
from tfthaw.kernels.cpu.simd.indexed.scatter_rounds cimport run_rounds, suits_rounds

cdef enum:
    BYTES_PER_THREAD = 262144  # less work than this does not repay waking a thread
    UPDATE_OVERHEAD_BYTES = 16  # the cost of an update beyond its own bytes
    PRIVATE_UPDATES_PER_ROW = 8  # for each thread; with fewer, copying and merging tables costs too much
    MOST_TABLE_BYTES = 25165824  # of all threads; more would not stay in the shared cache
    WIDE_COLUMNS_BYTES = 2048  # for each thread; used if the updates are few, since whole rows stream better
    FEW_UPDATES = 32  # for each thread; too few to be shared evenly
    NARROW_COLUMNS_BYTES = 128  # for each thread; used only if splitting rows would leave threads idle
    STREAMED_ROW_BYTES = 16  # from here on reading the updates costs more than rounds do
    UNCACHED_TARGET_BYTES = 67108864  # a smaller one stays in the cache of whichever core last wrote each row
    STREAMED_BYTES = 4194304  # of updates; fewer come from the cache
    WIDE_ROW_BYTES = 32  # from here on an update costs more than filtering its index does
    DISTANT_TARGET_BYTES = 2097152  # from here on that is so for rows of several numbers, as most miss the cache
    TASKS_PER_THREAD = 4  # where more tasks add no work, they even out the load
    INDICES_PER_SAMPLE = 512
    MIN_SAMPLES = 64
    MAX_SAMPLES = 1024

cdef enum Strategy:
    SERIAL
    PRIVATE  # each task takes a stretch of the indices into a table of its own; the tables are merged
    # If they cannot be, there is one task, which threads may share: see scatter_relay.pyx.
    PLANES  # each task takes some positions along the axes before the indexed one
    COLUMNS  # each task takes some columns of every row
    SORTED  # each task takes some rows, and finds their indices by bisection
    ROUNDS  # the tasks take blocks of the indices in turn; see scatter_rounds.pyx
    ROWS  # each task takes some rows, and filters all the indices

cdef struct Split:
    Job* job
    Strategy strategy
    int threads
    Py_ssize_t tasks
    int findings  # about the indices
    bint is_started  # whether `out` has its first values already
    bint failed
    char* tables  # PRIVATE only, as is the number of tasks that merge them
    Py_ssize_t merges
    Py_ssize_t samples
    int64_t sample[MAX_SAMPLES]  # sorted rows, whose quantiles divide the rows between tasks

ctypedef fused integer:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef Strategy choose_strategy(Split* split) noexcept nogil:
    cdef Job* job = split.job
    if split.threads == 1:
        return SERIAL
    if can_merge_tables(job, split.threads) or split.findings & UNSORTED and suits_relay(job, split.threads):
        return PRIVATE
    if job.planes >= split.threads:
        return PLANES
    if job.row_bytes >= split.threads * WIDE_COLUMNS_BYTES and job.indices.count < split.threads * FEW_UPDATES:
        return COLUMNS
    if split.findings == UNSORTED and is_streamed(job) and suits_rounds(job, split.threads):
        if target_bytes(job) >= UNCACHED_TARGET_BYTES or threads_share_a_cache():
            return ROUNDS
    take_sample(split)
    if one_row_dominates(split):
        return COLUMNS if job.row_bytes >= split.threads * NARROW_COLUMNS_BYTES else SERIAL
    if not split.findings:
        return SORTED
    if job.row_bytes >= WIDE_ROW_BYTES or target_bytes(job) >= DISTANT_TARGET_BYTES and not checks_as_it_goes(job):
        return ROWS
    return PLANES if job.planes > 1 else SERIAL


cdef int threads_for(Py_ssize_t work_bytes) noexcept nogil:
    if work_bytes < 2 * BYTES_PER_THREAD:
        return 1
    return min(<Py_ssize_t>thread_count(), work_bytes // BYTES_PER_THREAD)


cdef bint is_streamed(Job* job) noexcept nogil:
    return (
        job.layout == FULL
        and job.planes == 1
        and job.row_bytes >= STREAMED_ROW_BYTES
        and job.indices.count * job.row_bytes >= STREAMED_BYTES
    )


cdef bint is_small_and_busy(Job* job, int threads) noexcept nogil:
    return (
        0 < target_bytes(job) <= CACHED_BYTES
        and job.indices.count >= job.indices.rows * threads * PRIVATE_UPDATES_PER_ROW
    )


cdef bint can_merge_tables(Job* job, int threads) noexcept nogil:
    cdef bint is_associative = job.loop.combiner in (MIN, MAX) or job.is_integer and job.loop.combiner == ADD
    if not is_associative or is_small_and_busy(job, threads):
        return is_associative
    cdef Py_ssize_t tables = threads * target_bytes(job)
    cdef Py_ssize_t stream = job.planes * job.indices.count * (job.row_bytes + 8)
    return (
        threads > 1 and CACHED_BYTES < target_bytes(job) and tables <= min(stream // 6, <Py_ssize_t>MOST_TABLE_BYTES)
        and looks_unsorted(&job.indices)
    )


cdef bint suits_one_pass(Job* job, int threads) noexcept nogil:
    """Whether to work on a copy of the target and check indices on the way, as reading them twice would cost more."""
    if job.policy != ERROR or not checks_as_it_goes(job):
        return False
    if can_merge_tables(job, threads):
        return True
    return is_small_and_busy(job, 1) and (threads == 1 or job.planes == 1) and looks_unsorted(&job.indices)


cdef bint looks_unsorted(Indices* indices) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(1, min(indices.count, MIN_SAMPLES)):
        if row_at(indices, k) < row_at(indices, k - 1):
            return True
    return False


cdef int64_t row_at(Indices* indices, Py_ssize_t position) noexcept nogil:
    cdef int64_t buffer
    return row_numbers(indices, position, 1, &buffer)[0]


cdef int compare_rows(const void* first, const void* second) noexcept nogil:
    cdef int64_t a = (<int64_t*>first)[0], b = (<int64_t*>second)[0]
    return (a > b) - (a < b)


cdef void take_sample(Split* split) noexcept nogil:
    cdef Indices* indices = &split.job.indices
    cdef Py_ssize_t wanted = min(max(indices.count // INDICES_PER_SAMPLE, MIN_SAMPLES), MAX_SAMPLES, indices.count), k
    cdef uint64_t gap = indices.count // wanted, jitter
    cdef int64_t row
    split.samples = 0
    for k in range(wanted):
        jitter = <uint64_t>k * 0x9E3779B97F4A7C15ULL >> 32  # so that periodic indices do not mislead
        row = row_at(indices, k * indices.count // wanted + jitter % gap)
        split.sample[split.samples] = row
        split.samples += 0 <= row < indices.rows
    qsort(split.sample, split.samples, sizeof(int64_t), compare_rows)


cdef bint one_row_dominates(Split* split) noexcept nogil:
    """Whether a row takes three quarters of the updates; also true if none seems to be in range."""
    cdef Py_ssize_t stretch = split.samples * 3 // 4, k
    for k in range(split.samples - stretch):
        if split.sample[k] == split.sample[k + stretch]:
            return True
    return split.samples == 0


cdef Py_ssize_t first_row_of(Split* split, Py_ssize_t task) noexcept nogil:
    if task == 0:
        return 0
    return split.job.indices.rows if task == split.tasks else split.sample[task * split.samples // split.tasks]


cdef Py_ssize_t first_position_of(Indices* indices, int64_t row) noexcept nogil:
    cdef Py_ssize_t low = 0, high = indices.count, middle
    while low < high:
        middle = (low + high) // 2
        if row_at(indices, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef Span share(Py_ssize_t size, Py_ssize_t task, Py_ssize_t tasks, Py_ssize_t unit) noexcept nogil:
    cdef Py_ssize_t units = (size + unit - 1) // unit
    return Span(units * task // tasks * unit, min(units * (task + 1) // tasks * unit, size))


cdef Part whole(Job* job) noexcept nogil:
    cdef Part part
    memset(&part, 0, sizeof(Part))
    part.planes.stop, part.rows.stop = job.planes, job.indices.rows
    part.columns.stop, part.positions.stop = job.row_bytes, job.indices.count
    return part


cdef Part part_of(Split* split, Py_ssize_t task) noexcept nogil:
    cdef Job* job = split.job
    cdef Part part = whole(job)
    part.filters = split.strategy == ROWS or split.findings & (NEGATIVE | TOO_LARGE) != 0
    part.is_sorted = not split.findings
    if split.strategy == PRIVATE:
        part.positions = share(job.indices.count, task, split.tasks, 1)
    elif split.strategy == PLANES:
        part.planes = share(job.planes, task, split.tasks, 1)
    elif split.strategy == COLUMNS:
        part.columns = share(job.row_bytes, task, split.tasks, CACHE_LINE)
    elif split.strategy in (SORTED, ROWS):
        part.rows = Span(first_row_of(split, task), first_row_of(split, task + 1))
    if split.strategy == SORTED:
        part.positions.start = first_position_of(&job.indices, part.rows.start)
        part.positions.stop = first_position_of(&job.indices, part.rows.stop)
    return part


cdef void start_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Split* split = <Split*>context
    cdef Job flat = split.job[0]
    flat.planes, flat.indices.rows, flat.row_bytes = 1, 1, target_bytes(split.job)
    cdef Part part = whole(&flat)
    part.columns = share(flat.row_bytes, task, split.tasks, CACHE_LINE)
    start_part(&flat, &part, flat.out)


cdef void owner_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Split* split = <Split*>context
    cdef Job* job = split.job
    cdef Part part = part_of(split, task)
    cdef char* table = NULL
    if part.rows.start == part.rows.stop:
        return
    # In a small target, threads would keep taking from each other the cache lines where their parts meet.
    if split.tasks > 1 and is_small_and_busy(job, 1):
        table = scratch(target_bytes(job))
    if table == NULL:
        table = job.out
    if split.is_started:
        copy_part(job, &part, table, job.out)
    else:
        start_part(job, &part, table)
    apply_part(job, &part, table)
    copy_part(job, &part, job.out, table)


cdef char* private_table(Split* split, Py_ssize_t task) noexcept nogil:
    # A page apart, because hardware prefetch reaches into the lines next to those in use.
    return split.tables + task * ((target_bytes(split.job) // 4096 + 2) * 4096)


cdef void private_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Split* split = <Split*>context
    cdef Part part = part_of(split, task)
    cdef char* table = private_table(split, task)
    if task and split.job.loop.combiner == ADD:
        memset(table, 0, target_bytes(split.job))
    else:
        start_part(split.job, &part, table)
    cdef bint is_relay = split.tasks == 1 and suits_relay(split.job, split.threads)
    if not (apply_in_relay if is_relay else apply_part)(split.job, &part, table):
        split.failed = True


cdef void merge_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Split* split = <Split*>context
    cdef Span span = share(target_bytes(split.job), task, split.merges, CACHE_LINE)
    cdef int64_t zero = 0
    cdef Py_ssize_t table
    cdef Batch merge
    memset(&merge, 0, sizeof(Batch))
    merge.combiner, merge.count, merge.rows, merge.sources = split.job.loop.combiner, 1, &zero, &zero
    merge.target, merge.row_bytes = split.job.out + span.start, span.stop - span.start
    memcpy(merge.target, split.tables + span.start, merge.row_bytes)
    for table in range(1, split.tasks):
        merge.updates = private_table(split, table) + span.start
        split.job.loop.run(&merge)


cdef Status run_private(Split* split) noexcept nogil:
    cdef Job* job = split.job
    split.strategy, split.tasks = PRIVATE, split.threads if can_merge_tables(job, split.threads) else 1
    split.tables = scratch(split.tasks * (target_bytes(job) + 2 * 4096))
    if split.tables == NULL:
        return NO_MEMORY
    parallel_for(private_task, split, split.tasks, split.threads)
    if split.failed:
        return BAD_VALUE
    split.merges = threads_for(target_bytes(job))
    parallel_for(merge_task, split, split.merges, split.merges)
    return OK


cdef bint has_zero(integer* values, Py_ssize_t count) noexcept nogil:
    cdef integer found = 0
    cdef Py_ssize_t j
    for j in range(count):
        found |= values[j] == 0
    return found != 0


cdef bint divides_by_zero(Job* job) noexcept nogil:
    if job.loop.combiner != DIV or not job.is_integer or not job.indices.count or not job.planes * job.row_bytes:
        return False
    cdef Py_ssize_t count = 1 if job.layout != FULL else job.planes * job.indices.count * job.row_bytes // job.itemsize
    if job.itemsize == 1:
        return has_zero(<uint8_t*>job.updates, count)
    if job.itemsize == 2:
        return has_zero(<uint16_t*>job.updates, count)
    if job.itemsize == 4:
        return has_zero(<uint32_t*>job.updates, count)
    return has_zero(<uint64_t*>job.updates, count)


cdef int refused_findings(Job* job) noexcept nogil:
    return NEGATIVE | TOO_LARGE if job.policy == ERROR else TOO_LARGE if job.policy == DROP_NEGATIVE else 0


cdef Status run_job(Job* job) noexcept nogil:
    cdef Split split
    cdef Py_ssize_t work = job.planes * job.indices.count * (job.row_bytes + UPDATE_OVERHEAD_BYTES)
    split.job, split.threads, split.findings, split.failed = job, threads_for(work), UNSORTED, False
    if divides_by_zero(job):
        return BAD_VALUE
    if suits_one_pass(job, split.threads):
        return run_private(&split)

    split.findings = survey(&job.indices, split.threads)
    if split.findings & refused_findings(job):
        return BAD_VALUE
    if job.layout == GATHERED and survey(&job.gather_indices, split.threads) & (NEGATIVE | TOO_LARGE):
        return BAD_VALUE
    if job.layout == COMPUTED and not picks_are_valid(job.program, job.operands, job.indices.count, split.threads):
        return BAD_VALUE
    if not target_bytes(job):
        return OK

    split.strategy = choose_strategy(&split)
    if split.strategy == PRIVATE:
        return run_private(&split)
    # Tasks start their own parts, which warms their caches, unless that is most of the work.
    split.is_started = job.start == job.out
    if not split.is_started and (split.strategy in (SERIAL, ROUNDS) or target_bytes(job) > work):
        split.tasks = threads_for(target_bytes(job))
        parallel_for(start_task, &split, split.tasks, split.tasks)
        split.is_started = True
    if split.strategy == ROUNDS:
        return run_rounds(job, split.threads)
    split.tasks = 1 if split.strategy == SERIAL else split.threads
    if split.strategy in (SORTED, PLANES):
        split.tasks *= TASKS_PER_THREAD
    if split.strategy == PLANES:
        split.tasks = min(split.tasks, job.planes)
    parallel_for(owner_task, &split, split.tasks, split.threads)
    return OK
