"""Non-maximum suppression, hard and soft."""

import numpy as np

from libc.math cimport expf, frexpf, ldexpf, rintf
from libc.stdint cimport int64_t
from libc.string cimport memset

from tfthaw.kernels.cpu.runtime.pool cimport parallel_for, scratch, thread_count


cdef struct Candidate:
    float score
    Py_ssize_t box
    Py_ssize_t compared  # with this many of the chosen boxes


cdef struct Box:
    float top, left, bottom, right, area


cdef enum:
    GROUP = 16
    SCORES_PER_TASK = 2048
    TASKS_PER_THREAD = 4


# Of chosen boxes. Places that are not filled yet have no area.
cdef struct Group:
    float top[GROUP]
    float left[GROUP]
    float bottom[GROUP]
    float right[GROUP]
    float area[GROUP]


cdef struct Rule:
    Py_ssize_t limit
    float iou_threshold, score_threshold, sigma
    bint is_stable  # of equal scores, the first box goes first
    bint is_half


# A list is the scores of one class in one image.
cdef struct Job:
    Rule rule
    const float* boxes
    const float* scores
    int64_t* indices
    float* kept
    Py_ssize_t lists, classes, count, tasks
    bint has_failed


cdef inline Box ordered(const float* corners) noexcept nogil:
    cdef Box box
    box.top, box.bottom = min(corners[0], corners[2]), max(corners[0], corners[2])
    box.left, box.right = min(corners[1], corners[3]), max(corners[1], corners[3])
    box.area = (box.bottom - box.top) * (box.right - box.left)
    return box


cdef inline void overlaps(Box a, const Group* group, float* out) noexcept nogil:
    """The intersection over union with each box of a group. Without branches, so that it is vectorised."""
    cdef float ratios[GROUP]
    cdef int is_empty[GROUP]
    cdef float height, width
    cdef int k
    for k in range(GROUP):
        height = max(min(a.bottom, group.bottom[k]) - max(a.top, group.top[k]), <float>0)
        width = max(min(a.right, group.right[k]) - max(a.left, group.left[k]), <float>0)
        is_empty[k] = (a.area <= 0) | (group.area[k] <= 0)
        ratios[k] = height * width / (a.area + group.area[k] - height * width)
    for k in range(GROUP):
        out[k] = 0 if is_empty[k] else ratios[k]


cdef inline void remember(Box box, Group* group, int k) noexcept nogil:
    if k == 0:
        memset(group, 0, sizeof(Group))
    group.top[k], group.left[k], group.bottom[k], group.right[k] = box.top, box.left, box.bottom, box.right
    group.area[k] = box.area


cdef inline bint precedes(const Candidate* a, const Candidate* b) noexcept nogil:
    return a.score > b.score or (a.score == b.score and a.box < b.box)


cdef void sift_down(Candidate* heap, Py_ssize_t size, Py_ssize_t parent) noexcept nogil:
    cdef Candidate moved = heap[parent]
    cdef Py_ssize_t child = 2 * parent + 1
    while child < size:
        child += child + 1 < size and precedes(heap + child + 1, heap + child)
        if not precedes(heap + child, &moved):
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = moved


cdef void sift_up(Candidate* heap, Py_ssize_t child, Candidate moved) noexcept nogil:
    while child and heap[(child - 1) // 2].score < moved.score:
        heap[child] = heap[(child - 1) // 2]
        child = (child - 1) // 2
    heap[child] = moved


cdef void pop_by_score(Candidate* heap, Py_ssize_t left) noexcept nogil:
    """Floyd's way, which with `sift_up` leaves ties in the order of a priority queue in GCC's C++ library."""
    cdef Py_ssize_t hole = 0, child = 1
    while child < left:
        child += child + 1 < left and heap[child + 1].score >= heap[child].score
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    sift_up(heap, hole, heap[left])


cdef inline float rounded(float x, Rule rule) noexcept nogil:
    cdef int exponent
    if not rule.is_half:
        return x
    frexpf(x, &exponent)
    exponent = max(exponent, -13) - 11  # of the last place in float16
    return ldexpf(rintf(ldexpf(x, -exponent)), exponent)


cdef inline float softened(float score, float overlap, Rule rule) noexcept nogil:
    overlap = rounded(overlap, rule)
    cdef float exponent = rounded(rounded(rounded(<float>-0.5 / rule.sigma, rule) * overlap, rule) * overlap, rule)
    return rounded(score * rounded(expf(exponent), rule), rule)


cdef bint survives(Candidate* candidate, Box box, const Group* chosen, Py_ssize_t count, Rule rule) noexcept nogil:
    """Compare a candidate with the boxes chosen since it was last looked at, which lowers its score if soft."""
    cdef Py_ssize_t group, k
    cdef float overlap[GROUP]
    cdef int is_covered = 0, has_nan = 0
    for group in range((count + GROUP - 1) // GROUP - 1, candidate.compared // GROUP - 1, -1):
        overlaps(box, chosen + group, overlap)
        if not rule.sigma > 0:
            for k in range(GROUP):
                is_covered |= (overlap[k] != 0) & (overlap[k] > rule.iou_threshold)
                has_nan |= overlap[k] != overlap[k]
            if is_covered:
                return False
            continue
        for k in range(GROUP - 1, max(candidate.compared - group * GROUP, 0) - 1, -1):
            if overlap[k] != 0:
                candidate.score = softened(candidate.score, overlap[k], rule)
                if not candidate.score > rule.score_threshold:
                    return False
    if has_nan and rule.is_stable:  # TensorFlow's combined op, the one that is not stable, takes no notice of NaN
        candidate.score *= 0
    candidate.compared = count
    return candidate.score > rule.score_threshold


cdef Py_ssize_t choose(
    const float* boxes, Candidate* heap, Py_ssize_t size, Rule rule, Group* chosen, int64_t* indices, float* scores
) noexcept nogil:
    cdef Py_ssize_t k, count = 0
    cdef float score
    cdef Box box
    if rule.is_stable:
        for k in range(size // 2 - 1, -1, -1):
            sift_down(heap, size, k)
    else:
        for k in range(size):
            sift_up(heap, k, heap[k])
    while size and count < rule.limit:
        score, box = heap.score, ordered(boxes + 4 * heap.box)
        if survives(heap, box, chosen, count, rule):
            if heap.score != score:
                sift_down(heap, size, 0)
                continue
            remember(box, chosen + count // GROUP, count % GROUP)
            indices[count], scores[count] = heap.box, score
            count += 1
        size -= 1
        if rule.is_stable:
            heap[0] = heap[size]
            sift_down(heap, size, 0)
        else:
            pop_by_score(heap, size)
    return count


cdef void suppress_lists(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t count = job.count, limit = job.rule.limit, each, size, k
    cdef Candidate* heap = <Candidate*>scratch(count * sizeof(Candidate) + (limit // GROUP + 1) * sizeof(Group))
    if heap == NULL:
        job.has_failed = True
        return
    for each in range(job.lists * task // job.tasks, job.lists * (task + 1) // job.tasks):
        size = 0
        for k in range(count):
            heap[size] = Candidate(job.scores[each * count + k], k, 0)
            size += heap[size].score > job.rule.score_threshold
        choose(
            job.boxes + each // job.classes * count * 4, heap, size, job.rule, <Group*>(heap + count),
            job.indices + each * limit, job.kept + each * limit,
        )


def suppress(
    const float[:, :, ::1] boxes,
    const float[:, :, ::1] scores,
    Py_ssize_t limit,
    float iou_threshold,
    float score_threshold,
    float sigma,
    bint is_stable=True,
    bint is_half=False,
):
    """For boxes [batch, count, 4] and scores [batch, classes, count], the index and score of each choice.

    Both results are [batch, classes, at most `limit`], and an index of -1 is no choice.
    """
    cdef Py_ssize_t lists = scores.shape[0] * scores.shape[1], count = scores.shape[2]
    cdef Rule rule = Rule(max(min(limit, count), 0), iou_threshold, score_threshold, sigma, is_stable, is_half)
    shape = scores.shape[0], scores.shape[1], rule.limit
    results = np.full(shape, -1, np.int64), np.zeros(shape, np.float32)
    if not results[0].size:
        return results
    cdef int64_t[:, :, ::1] indices = results[0]
    cdef float[:, :, ::1] kept = results[1]
    cdef Py_ssize_t tasks = min(lists, 1 + lists * count // SCORES_PER_TASK, thread_count() * TASKS_PER_THREAD)
    cdef Job job = Job(
        rule, &boxes[0, 0, 0], &scores[0, 0, 0], &indices[0, 0, 0], &kept[0, 0, 0], lists, scores.shape[1], count,
        tasks, False,
    )
    with nogil:
        parallel_for(suppress_lists, &job, tasks, thread_count())
    if job.has_failed:
        raise MemoryError
    return results
