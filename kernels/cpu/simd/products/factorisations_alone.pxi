# Householder's reflections of one matrix whose columns run along the lanes, padded with zeros to whole vectors.
# Part of factorisations.pyx. The results lie as those of the functions for a matrix in each lane do.

cdef enum:
    MOST_VECTORS = MOST_ALONE // 2 + 1


cdef double make_normal_alone(const Lanes* lanes, int head, int column) noexcept nogil:
    cdef vdouble[MOST_ALONE] spread
    cdef int count = lanes.rows - head, i
    for i in range(count):
        spread[i] = splat(in_a(lanes, 0, head + i, column)[0])
    cdef vdouble weight = make_normal(spread, count)
    for i in range(count):
        in_a(lanes, 0, head + i, column)[0] = lanes_of(spread + i)[0]
    return lanes_of(&weight)[0]


cdef inline int fetch_normal(vdouble* normal, const Lanes* lanes, int head, int column) noexcept nogil:
    """With its zeros and its 1 written out. The result is the first vector that counts."""
    cdef int first = head // DOUBLE_LANES, i
    for i in range(first, lanes.stride):
        normal[i] = lanes.a[column * lanes.stride + i]
    for i in range(first * DOUBLE_LANES, head + 1):
        lanes_of(normal)[i] = i == head
    return first


cdef inline vdouble inner(const vdouble* x, const vdouble* y, int first, int end) noexcept nogil:
    return splat(total_of(dot(x + first, y + first, end - first)))


cdef void reflect_columns(
    const Lanes* lanes, vdouble* columns, int count, int head, int column, double weight
) noexcept nogil:
    cdef vdouble[MOST_VECTORS] normal
    cdef vdouble share
    cdef int first = fetch_normal(normal, lanes, head, column), stride = lanes.stride, i
    for _ in range(count if weight else 0):
        share = inner(columns, normal, first, stride) * splat(-weight)
        for i in range(first, stride):
            columns[i] = fma(share, normal[i], columns[i])
        columns += stride


cdef void gather_reflections_alone(const Lanes* lanes, const double* weights, int count, int below) noexcept nogil:
    cdef int head
    for head in range(count + below - 1 if lanes.v_columns else -1, below - 1, -1):
        reflect_columns(
            lanes, lanes.v + head * lanes.stride, lanes.v_columns - head, head, head - below, weights[head - below]
        )


cdef void triangulate_alone(const Lanes* lanes) noexcept nogil:
    cdef int count = min(lanes.rows, lanes.columns), k
    cdef double[MOST] weights
    for k in range(count):
        weights[k] = make_normal_alone(lanes, k, k)
        reflect_columns(lanes, lanes.a + (k + 1) * lanes.stride, lanes.columns - k - 1, k, k, weights[k])
    gather_reflections_alone(lanes, weights, count, 0)


cdef void tridiagonalise_alone(const Lanes* lanes) noexcept nogil:
    """Both triangles are kept up to date."""
    cdef int n = lanes.rows, stride = lanes.stride, first, k, i, j
    cdef double[MOST] weights
    cdef vdouble[MOST_VECTORS] normal, image
    cdef vdouble* column
    cdef vdouble share, other
    for k in range(n - 2):
        weights[k] = make_normal_alone(lanes, k + 1, k)
        first = fetch_normal(normal, lanes, k + 1, k)
        image[first] = image[stride - 1] = splat(0)
        for j in range(k + 1, n):
            column = lanes.a + j * stride
            lanes_of(image)[j] = total_of(dot(column + first, normal + first, stride - first)) * weights[k]
        share = inner(image, normal, first, stride) * splat(-0.5 * weights[k])
        for i in range(first, stride):
            image[i] = fma(share, normal[i], image[i])
        for j in range(k + 1, n):
            column, share, other = lanes.a + j * stride, splat(-lanes_of(image)[j]), splat(-lanes_of(normal)[j])
            for i in range(first, stride):
                column[i] = column[i] + (share * normal[i] + other * image[i])  # which rounds alike in both triangles
    gather_reflections_alone(lanes, weights, n - 2, 1)


cdef void reduce_alone(Lanes lanes, int lane, Function function) noexcept nogil:
    lanes.a, lanes.v = <vdouble*>in_a(&lanes, lane, 0, 0), <vdouble*>in_v(&lanes, lane, 0, 0)
    if function == QR:
        triangulate_alone(&lanes)
    elif lanes.imaginary:
        tridiagonalise_hermitian(&lanes)
    else:
        tridiagonalise_alone(&lanes)


cdef inline void rotate_alone(const Lanes* lanes, int column, vdouble cosines, vdouble sines) noexcept nogil:
    """That column of each `v`, and the next."""
    cdef int stride = lanes.v_stride, lane
    cdef vdouble* x
    for lane in range(lanes.count if stride else 0):
        if lanes_of(&sines)[lane] or lanes_of(&cosines)[lane] != 1:
            x = <vdouble*>in_v(lanes, lane, 0, column)
            rotate(x + stride, x, stride, splat(lanes_of(&cosines)[lane]), splat(lanes_of(&sines)[lane]))
