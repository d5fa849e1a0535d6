# The real Schur form of one matrix, which has a block of two rows for each pair of complex eigenvalues.
# Part of factorisations.pyx. The matrix lies as in factorisations_alone.pxi, and Q is left in `v`.

# Its normal is (1, second, third).
cdef struct Reflection:
    double second, third, weight


cdef inline double* column_of(const Lanes* lanes, int column) noexcept nogil:
    return lanes_of(lanes.a + column * lanes.stride)


cdef inline double magnitude_of(const double* x, int count) noexcept nogil:
    cdef vdouble total = splat(0)
    cdef int i
    for i from 0 <= i < count by DOUBLE_LANES:
        total = total + absolute(load(x + i, count - i))
    return total_of(total)


cdef void reflect_rows(const Lanes* lanes, int head, int column, double weight) noexcept nogil:
    cdef vdouble[MOST_VECTORS] normal, image
    cdef int stride = lanes.stride, i, j
    fetch_normal(normal, lanes, head, column)
    for i in range(stride):
        image[i] = splat(0)
    for j in range(head, lanes.columns):
        for i in range(stride):
            image[i] = fma(splat(lanes_of(normal)[j]), lanes.a[j * stride + i], image[i])
    for j in range(head, lanes.columns):
        for i in range(stride):
            lanes.a[j * stride + i] = fma(splat(-weight * lanes_of(normal)[j]), image[i], lanes.a[j * stride + i])


cdef void make_hessenberg(const Lanes* lanes, double negligible) noexcept nogil:
    cdef int n = lanes.rows, k
    cdef double[MOST_ALONE] weights
    for k in range(n - 2):
        weights[k] = 0
        if magnitude_of(column_of(lanes, k) + k + 2, n - k - 2) > negligible:
            weights[k] = make_normal_alone(lanes, k + 1, k)
            reflect_columns(lanes, lanes.a + (k + 1) * lanes.stride, n - k - 1, k + 1, k, weights[k])
            reflect_rows(lanes, k + 1, k, weights[k])
    gather_reflections_alone(lanes, weights, n - 2, 1)
    for k in range(n - 2):
        memset(column_of(lanes, k) + k + 2, 0, (n - k - 2) * sizeof(double))


cdef inline void mix_columns(vdouble* x, int stride, int first, int end, int count, Reflection by) noexcept nogil:
    """Two columns, with no `third`, or three, in the vectors that hold the rows from `first` to `end`."""
    cdef vdouble second = splat(by.second), third = splat(by.third), share
    cdef vdouble* y = x + stride
    cdef vdouble* z = x + (count - 1) * stride
    cdef int i
    for i in range(first // DOUBLE_LANES, ceil_div(end, DOUBLE_LANES)):
        share = fma(third, z[i], fma(second, y[i], x[i])) * splat(-by.weight)
        z[i], y[i], x[i] = fma(share, third, z[i]), fma(share, second, y[i]), x[i] + share


cdef inline void mix_rows(double* x, int apart, int columns, int count, Reflection by) noexcept nogil:
    cdef double share
    for _ in range(columns):
        share = (x[0] + by.second * x[1] + by.third * x[count - 1]) * by.weight
        x[count - 1], x[1], x[0] = x[count - 1] - share * by.third, x[1] - share * by.second, x[0] - share
        x += apart


cdef void double_step(const Lanes* lanes, int start, int last, int step) noexcept nogil:
    """Francis's QR step with both eigenvalues of the last block as shifts. Now and then others break a cycle."""
    cdef int s = lanes.stride * DOUBLE_LANES, end = lanes.rows if lanes.v_columns else last + 1, k, count
    cdef double* h = column_of(lanes, last - 1) + last - 1
    cdef double upper = h[0], lower = h[s + 1], coupling = h[1] * h[s], x, y, z, length
    cdef Reflection by
    if step % 10 == 9:
        length = fabs(h[1]) + fabs(h[-s])
        upper = lower = lower + 0.75 * length
        coupling = -0.4 * length * length
    h = column_of(lanes, start) + start
    x = (h[0] - upper) * (h[0] - lower) - coupling + h[1] * h[s]
    y, z = h[1] * ((h[0] - upper) + (h[s + 1] - lower)), h[1] * h[s + 2]
    for k in range(start, last):
        h, count = column_of(lanes, k) + k, min(last - k + 1, 3)
        if k > start:
            x, y, z = h[-s], h[1 - s], h[2 - s] if count == 3 else 0
        length = copysign(scalar_sqrt(x * x + y * y + z * z), x)
        if k > start:
            h[-s], h[1 - s], h[count - 1 - s] = -length if fabs(length) > 1e-140 else x, 0, 0
        if fabs(length) > 1e-140:
            by = Reflection(y / (x + length), z / (x + length), (x + length) / length)
            mix_rows(h, s, end - k, count, by)
            mix_columns(
                lanes.a + k * lanes.stride, lanes.stride, 0 if lanes.v_columns else start, min(k + 3, last) + 1, count,
                by
            )
            mix_columns(lanes.v + k * lanes.v_stride, lanes.v_stride, 0, lanes.v_columns, count, by)


cdef bint decompose_real(const Lanes* lanes, double negligible) noexcept nogil:
    """Whether it has converged."""
    cdef int s = lanes.stride * DOUBLE_LANES, last = lanes.rows - 1, step = 0, start
    cdef double* corner
    make_hessenberg(lanes, negligible)
    while last > 1 and step < 3 * MOST_SWEEPS:
        start = last
        while start:
            corner = column_of(lanes, start - 1) + start - 1
            if fabs(corner[1]) < (fabs(corner[0]) + fabs(corner[s + 1])) * 1.2e-16 + negligible:
                corner[1] = 0
                break
            start -= 1
        if start >= last - 1:
            last, step = start - 1, 0
        else:
            double_step(lanes, start, last, step)
            step += 1
    return last <= 1
