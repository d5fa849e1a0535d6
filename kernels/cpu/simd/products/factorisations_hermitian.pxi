# Householder's reflections of one Hermitian matrix. Part of factorisations.pyx.
# A column has `half` vectors of real parts and then as many of imaginary ones; those before `first` do not count.


cdef inline Number complex_inner(const vdouble* x, const vdouble* y, int first, int half) noexcept nogil:
    """`x` is conjugated."""
    cdef vdouble real = splat(0), imaginary = splat(0)
    cdef int i
    for i in range(first, half):
        real = real + fma(x[i], y[i], x[half + i] * y[half + i])
        imaginary = imaginary + fma(x[i], y[half + i], -(x[half + i] * y[i]))
    return Number(total_of(real), total_of(imaginary))


cdef inline void add_to_column(vdouble* y, const vdouble* x, Number factor, int first, int half) noexcept nogil:
    cdef vdouble re = splat(factor.re), im = splat(factor.im), a, b
    cdef int i
    for i in range(first, half):
        a, b = x[i], x[half + i]
        y[i], y[half + i] = fma(re, a, fma(-im, b, y[i])), fma(re, b, fma(im, a, y[half + i]))


cdef inline Number number_at(vdouble* column, int row, int half) noexcept nogil:
    return Number(lanes_of(column)[row], lanes_of(column + half)[row])


cdef void reflect_both_sides(const Lanes* lanes, int k, Number weight) noexcept nogil:
    """The rows and columns after k, by the identity plus `weight` times the outer product of column k."""
    cdef int half = lanes.stride // 2, first = (k + 1) // DOUBLE_LANES, j
    cdef vdouble[2 * MOST_VECTORS] image
    cdef vdouble* normal = lanes.a + k * lanes.stride
    cdef Number z
    memset(image, 0, lanes.stride * sizeof(vdouble))
    for j in range(k + 1, lanes.rows):
        add_to_column(image, lanes.a + j * lanes.stride, product(weight, number_at(normal, j, half)), first, half)
    z = product(weight, complex_inner(image, normal, first, half))
    add_to_column(image, normal, Number(0.5 * z.re, 0), first, half)
    for j in range(k + 1, lanes.rows):
        z = number_at(image, j, half)
        add_to_column(lanes.a + j * lanes.stride, normal, Number(z.re, -z.im), first, half)
        z = number_at(normal, j, half)
        add_to_column(lanes.a + j * lanes.stride, image, Number(z.re, -z.im), first, half)


cdef void tridiagonalise_hermitian(const Lanes* lanes) noexcept nogil:
    """It leaves a real tridiagonal matrix, as `tridiagonalise_alone` does. The first row of `v` stays real."""
    cdef int n = lanes.rows, half = lanes.stride // 2, first, k, j
    cdef double[MOST] on, beside
    cdef Number[MOST] weights
    cdef vdouble* normal
    cdef vdouble* column
    cdef Number head
    for k in range(n - 1):
        normal, first, on[k] = lanes.a + k * lanes.stride, (k + 1) // DOUBLE_LANES, in_a(lanes, 0, k, k)[0]
        for j in range(first * DOUBLE_LANES, k + 1):
            lanes_of(normal)[j] = lanes_of(normal + half)[j] = 0
        beside[k] = copysign(scalar_sqrt(complex_inner(normal, normal, first, half).re), -lanes_of(normal)[k + 1])
        lanes_of(normal)[k + 1] -= beside[k]
        head, weights[k] = number_at(normal, k + 1, half), Number(0, 0)
        if fabs(beside[k]) > 1e-30:  # the matrix's norm is near 1
            weights[k] = quotient(Number(1 / beside[k], 0), Number(head.re, -head.im))
            reflect_both_sides(lanes, k, weights[k])
    for k in range(n - 2, -1, -1):
        normal, first = lanes.a + k * lanes.stride, (k + 1) // DOUBLE_LANES
        for j in range(k + 1, lanes.v_columns):
            column = lanes.v + j * lanes.stride
            add_to_column(column, normal, product(weights[k], complex_inner(normal, column, first, half)), first, half)
        lanes_of(normal)[k], lanes_of(normal)[k + 1] = on[k], beside[k]
