# Eigenvalues, square roots and logarithms of general matrices, by way of the complex Schur form Q T Q^H.
# Part of factorisations.pyx. Here matrices lie row by row.

cdef enum:
    LOG_TERMS = 26  # for a matrix within a quarter of the identity
    MOST_ROOTS = 16

cdef enum Outcome:
    EIGENVALUES, EIGENVECTORS, SQUARE_ROOT, LOGARITHM

cdef struct Complex:
    vdouble re, im

BY_SCHUR = {"eig_values": EIGENVALUES, "eig": EIGENVECTORS, "square_root": SQUARE_ROOT, "logarithm": LOGARITHM}


cdef inline Complex real(double x) noexcept nogil:
    return Complex(splat(x), splat(0))


cdef inline Complex conjugate(Complex z) noexcept nogil:
    return Complex(z.re, -z.im)


cdef inline Complex scaled(Complex z, vdouble factor) noexcept nogil:
    return Complex(z.re * factor, z.im * factor)


cdef inline Complex plus(Complex a, Complex b) noexcept nogil:
    return Complex(a.re + b.re, a.im + b.im)


cdef inline Complex minus(Complex a, Complex b) noexcept nogil:
    return Complex(a.re - b.re, a.im - b.im)


cdef inline Complex times(Complex a, Complex b) noexcept nogil:
    return Complex(fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re))


cdef inline Complex times_plus(Complex a, Complex b, Complex c) noexcept nogil:
    return Complex(fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im)))


cdef inline vdouble squared_modulus(Complex z) noexcept nogil:
    return fma(z.re, z.re, z.im * z.im)


cdef inline vdouble extent(Complex z) noexcept nogil:
    return absolute(z.re) + absolute(z.im)


cdef inline Complex over(Complex a, Complex b) noexcept nogil:
    return scaled(times(a, conjugate(b)), splat(1) / squared_modulus(b))


cdef inline Complex either(vbits mask, Complex where_set, Complex elsewhere) noexcept nogil:
    return Complex(select(mask, where_set.re, elsewhere.re), select(mask, where_set.im, elsewhere.im))


cdef inline Complex root_of(Complex z) noexcept nogil:
    cdef vdouble major = sqrt((sqrt(squared_modulus(z)) + absolute(z.re)) * splat(0.5))
    cdef vdouble minor = z.im / larger(major + major, splat(1e-140))
    return either(less(z.re, splat(0)), Complex(absolute(minor), with_sign_of(major, z.im)), Complex(major, minor))


cdef void mix(Complex* x, int apart, int count, int step, const Complex* rotation) noexcept nogil:
    cdef Complex a = rotation[0], b = rotation[1], c = Complex(-b.re, b.im), first, second
    for _ in range(count):
        first, second = x[0], x[apart]
        x[0], x[apart] = times_plus(a, first, times(b, second)), times_plus(c, first, times(conjugate(a), second))
        x += step


cdef void annihilate(
    Complex* t, Complex* q, int n, int k, int column, int rows, const Complex* pair, vbits turns
) noexcept nogil:
    """Rotates axes k and k + 1 so that the second of `pair` would vanish. Before `column` and from `rows` on they hold
    zeros. `q` may be NULL."""
    cdef vdouble square = squared_modulus(pair[0]) + squared_modulus(pair[1]), factor = splat(1) / sqrt(square)
    cdef Complex[4] rotations
    cdef int i
    turns = turns & less(splat(1e-280), square)
    for i in range(2):
        rotations[i] = either(turns, scaled(pair[i], factor), real(1 - i))
        rotations[2 + i] = conjugate(rotations[i])
    mix(t + k * n + column, n, n - column, 1, rotations + 2)
    mix(t + k, 1, rows, n, rotations)
    if column < k:
        t[(k + 1) * n + column] = real(0)
    if q:
        mix(q + k, 1, n, n, rotations)


cdef inline Complex shift_for(const Complex* block, int n, int step) noexcept nogil:
    """The nearer eigenvalue of a block of two rows, but now and then another number, to break a cycle."""
    cdef Complex corner = block[n + 1], coupling = times(block[1], block[n])
    cdef Complex gap = scaled(minus(block[0], corner), splat(0.5))
    cdef Complex root = root_of(times_plus(gap, gap, coupling))
    if step % 10 == 9:
        return plus(corner, scaled(Complex(splat(0.75), splat(0.4)), extent(block[n])))
    gap = either(less(fma(gap.re, root.re, gap.im * root.im), splat(0)), minus(gap, root), plus(gap, root))
    return either(less(splat(1e-280), squared_modulus(gap)), minus(corner, over(coupling, gap)), corner)


cdef vbits decompose(Complex* t, Complex* q, int n, vdouble norm) noexcept nogil:
    """Francis's QR steps with one shift. The result is set in the lanes that have not converged."""
    cdef vbits failed = less(norm, norm), is_small
    cdef vdouble start, neighbours
    cdef Complex[2] pair
    cdef Complex shift
    cdef Complex* diagonal
    cdef int k, column, last, step
    for column in range(n - 2):
        for k in range(n - 2, column, -1):
            pair[0], pair[1] = t[k * n + column], t[(k + 1) * n + column]
            annihilate(t, q, n, k, column, n, pair, less(splat(0), extent(pair[1])))
    for last in range(n - 1, 0, -1):
        for step in range(MOST_SWEEPS + 1):
            start = splat(0)  # of the block that ends in `last`
            for k in range(last):
                diagonal = t + k * n + k
                neighbours = extent(diagonal[0]) + extent(diagonal[n + 1])
                is_small = is_negligible(extent(diagonal[n]), neighbours, norm, 1.2e-16)
                diagonal[n], start = either(is_small, real(0), diagonal[n]), select(is_small, splat(k + 1), start)
            if step == MOST_SWEEPS or not is_any(less(start, splat(last))):
                break
            shift = shift_for(t + (last - 1) * (n + 1), n, step)
            for k in range(last):
                diagonal, column = t + k * n + k, max(k - 1, 0)
                pair[0] = either(equal(start, splat(k)), minus(diagonal[0], shift), t[k * n + column])
                pair[1] = either(equal(start, splat(k)), diagonal[n], t[(k + 1) * n + column])
                annihilate(t, q, n, k, column, min(k + 2, last) + 1, pair, less(start, splat(k + 1)))
        failed = failed | less(start, splat(last))
    return failed


cdef Complex row_by_column(const Complex* row, const Complex* column, int n, int first, int end) noexcept nogil:
    cdef Complex total = real(0)
    cdef int k
    for k in range(first, end):
        total = times_plus(row[k], column[k * n], total)
    return total


cdef void find_eigenvectors(
    Complex* out, Complex* x, const Complex* t, const Complex* q, int n, vdouble norm
) noexcept nogil:
    """Each has length 1, and its largest element is real. `x` gets those of `t`."""
    cdef Complex gap, largest, element, least = Complex(norm * splat(1e-16), splat(0))
    cdef vdouble square
    cdef int i, j
    for j in range(n):
        x[j * n + j], largest, square = real(1), real(0), splat(0)
        for i in range(j - 1, -1, -1):
            gap = minus(t[j * n + j], t[i * n + i])
            gap = either(less(extent(gap), least.re), least, gap)
            x[i * n + j] = over(row_by_column(t + i * n, x + j, n, i + 1, j + 1), gap)
        for i in range(n):
            out[i * n + j] = element = row_by_column(q + i * n, x + j, n, 0, j + 1)
            largest = either(less(squared_modulus(largest), squared_modulus(element)), element, largest)
            square = square + squared_modulus(element)
        square = square * squared_modulus(largest)
        largest = scaled(conjugate(largest), sqrt(square) / square)  # NaN after an overflow
        for i in range(n):
            out[i * n + j] = times(out[i * n + j], largest)


cdef void take_root(Complex* t, int n, vbits chosen) noexcept nogil:
    cdef Complex rest
    cdef int i, j
    for j in range(n):
        t[j * n + j] = either(chosen, root_of(t[j * n + j]), t[j * n + j])
        for i in range(j - 1, -1, -1):
            rest = minus(t[i * n + j], row_by_column(t + i * n, t + j, n, i + 1, j))
            t[i * n + j] = either(chosen, over(rest, plus(t[i * n + i], t[j * n + j])), t[i * n + j])


cdef vbits take_logarithm(Complex* t, Complex* series, int n) noexcept nogil:
    """Square roots until Taylor's series serves. The result is set in the lanes in which it never does."""
    cdef vdouble distance, row, power = splat(1)
    cdef vbits is_far
    cdef int i, j, k
    for _ in range(MOST_ROOTS):
        distance = splat(0)
        for i in range(n):
            row = splat(0)
            for j in range(i, n):
                row = row + extent(minus(t[i * n + j], real(i == j)))
            distance = larger(distance, row)
        is_far = less(splat(0.25), distance)
        if not is_any(is_far):
            break
        take_root(t, n, is_far)
        power = select(is_far, power + power, power)
    for i in range(n):
        t[i * n + i] = minus(t[i * n + i], real(1))
        for j in range(i, n):
            series[i * n + j] = real(0)
    for k in range(LOG_TERMS, 0, -1):
        for i in range(n):
            series[i * n + i] = plus(series[i * n + i], real((1.0 if k % 2 else -1.0) / k))
        for i in range(n):
            for j in range(i, n):
                series[i * n + j] = row_by_column(t + i * n, series + j, n, i, j + 1)
    for i in range(n):
        for j in range(i, n):
            t[i * n + j] = scaled(series[i * n + j], power)
    return is_far


cdef vbits apply_function(Outcome outcome, Complex* out, Complex* t, Complex* q, int n, vdouble norm) noexcept nogil:
    """The result is set where it fails, as it does with an eigenvalue so near the cut that rounding picks the side."""
    cdef vbits failed = less(norm, norm)
    cdef Complex* left = q + n * n
    cdef int i, j
    for i in range(n):
        failed = failed | less(root_of(t[i * n + i]).re, sqrt(norm) * splat(1e-6))
    if outcome == SQUARE_ROOT:
        take_root(t, n, ~failed)
    else:
        failed = failed | take_logarithm(t, left, n)
    for i in range(n):
        for j in range(n):
            left[i * n + j] = row_by_column(q + i * n, t + j, n, 0, j + 1)
    for i in range(n):
        for j in range(n):
            t[i * n + j] = conjugate(q[j * n + i])
    for i in range(n):
        for j in range(n):
            out[i * n + j] = row_by_column(left + i * n, t + j, n, 0, n)
    return failed


cdef class Schur(InLanes):
    cdef Outcome outcome
    cdef int size

    def __init__(self, str function, count, int size):
        InLanes.__init__(self, count, DOUBLE_LANES, 30.0 * (size + 8) * size * size)
        self.outcome, self.size = BY_SCHUR[function], size

    cdef Status run_group(self, char** operands, Py_ssize_t first, int count) noexcept nogil:
        cdef int n = self.size, size = n * n, i, lane
        cdef Complex* t = <Complex*>scratch(4 * size * sizeof(Complex))
        if t == NULL:
            return NO_MEMORY
        cdef Complex* q = t + size
        cdef Complex* out = t + 3 * size
        cdef const double* x = <const double*>operands[0] + 2 * size * first
        cdef vdouble norm = splat(0)
        for lane in range(DOUBLE_LANES):
            for i in range(2 * size):
                lanes_of(<vdouble*>t + i)[lane] = x[2 * size * min(lane, count - 1) + i]
        for i in range(size):
            norm = norm + extent(t[i])
        cdef vbits failed = ~(less(splat(1e-50), norm) & less(norm, splat(1e50)))
        for i in range(size):
            q[i] = real(i % (n + 1) == 0)
            t[i] = either(failed, q[i], t[i])
        norm = select(failed, splat(1), norm)
        failed = failed | decompose(t, NULL if self.outcome == EIGENVALUES else q, n, norm)
        if self.outcome == EIGENVECTORS:
            find_eigenvectors(out, q + size, t, q, n, norm)
            write_complex(<double*>operands[2] + 2 * size * first, out, size, 1, count, failed)
        if self.outcome <= EIGENVECTORS:
            write_complex(<double*>operands[1] + 2 * n * first, t, n, n + 1, count, failed)
        else:
            failed = failed | apply_function(self.outcome, out, t, q, n, norm)
            write_complex(<double*>operands[1] + 2 * size * first, out, size, 1, count, failed)
        return OK


cdef void write_complex(double* out, const Complex* z, int size, int step, int count, vbits failed) noexcept nogil:
    cdef Complex element
    cdef int i, lane
    for i in range(size):
        element = either(failed, real(NAN), z[i * step])
        for lane in range(count):
            out[2 * (lane * size + i)] = lanes_of(&element.re)[lane]
            out[2 * (lane * size + i) + 1] = lanes_of(&element.im)[lane]
