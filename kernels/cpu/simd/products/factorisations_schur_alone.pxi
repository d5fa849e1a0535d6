# Eigenvalues, eigenvectors, the square root and the logarithm of one matrix, by way of its complex Schur form Q T Q^H.
# Part of factorisations.pyx. T lies row by row, and Q column by column.

cdef enum:
    STRIP = 4  # vectors of a row of a product that are kept in registers

cdef struct Number:
    double re, im

cdef struct Rotation:
    double cosine
    Number sine


cdef inline double size_of(Number z) noexcept nogil:
    return fabs(z.re) + fabs(z.im)


cdef inline double square_of(Number z) noexcept nogil:
    return z.re * z.re + z.im * z.im


cdef inline Number product(Number a, Number b) noexcept nogil:
    return Number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


cdef inline Number quotient(Number a, Number b) noexcept nogil:
    cdef double factor = 1 / square_of(b)
    return product(a, Number(b.re * factor, -b.im * factor))


cdef inline Number principal_root(Number z) noexcept nogil:
    """It is above the real axis for a negative number."""
    cdef double major = scalar_sqrt((hypot(z.re, z.im) + fabs(z.re)) * 0.5), minor = z.im / (2 * major) if major else 0
    return Number(fabs(minor), -major if z.im < 0 else major) if z.re < 0 else Number(major, minor)


cdef inline Complex in_all_lanes(Number z) noexcept nogil:
    return Complex(splat(z.re), splat(z.im))


cdef inline Rotation rotation_for(Number kept, Number dropped) noexcept nogil:
    cdef double square = square_of(kept), both = square * (square + square_of(dropped))
    if both < 1e-280:
        return Rotation(0, Number(1, 0)) if square < square_of(dropped) else Rotation(1, Number(0, 0))
    cdef double factor = 1 / scalar_sqrt(both)
    cdef Number sine = product(kept, Number(dropped.re, -dropped.im))
    return Rotation(square * factor, Number(sine.re * factor, sine.im * factor))


cdef inline void turn(Number* x, int apart, int count, int step, Rotation by) noexcept nogil:
    cdef double re = by.sine.re, im = by.sine.im, negated = -im
    cdef Number a, b
    for _ in range(count):
        a, b = x[0], x[apart]
        x[0].re = by.cosine * a.re + (re * b.re + negated * b.im)
        x[0].im = by.cosine * a.im + (re * b.im + im * b.re)
        x[apart].re = by.cosine * b.re - (re * a.re + im * a.im)
        x[apart].im = by.cosine * b.im - (re * a.im + negated * a.re)
        x += step


cdef inline void turn_rows(Number* t, Number* q, int n, int k, int column, int last, Rotation* by) noexcept nogil:
    """Rows k and k + 1, from `column` on, so that the second starts with zero. `by` gets the columns' rotation.

    Without `q`, the columns after `last` do not matter.
    """
    cdef Number* row = t + k * n + column
    by[0] = rotation_for(row[0], row[n])
    turn(row, n, (n if q else last + 1) - column, 1, by[0])
    row[n], by.sine.im = Number(0, 0), -by.sine.im
    if q:
        turn(q + k * n, n, n, 1, by[0])


cdef void step_alone(Number* t, Number* q, int n, int start, int last, Number shift) noexcept nogil:
    """The shift is taken off the diagonal, so that all rows can be turned before any column is."""
    cdef Rotation[MOST_ALONE] by
    cdef int k
    for k in range(start, last + 1):
        t[k * n + k] = Number(t[k * n + k].re - shift.re, t[k * n + k].im - shift.im)
    for k in range(start, last):
        turn_rows(t, q, n, k, k, last, by + k)
    for k in range(start, last):
        turn(t + k, 1, k + 2, n, by[k])
    for k in range(start, last + 1):
        t[k * n + k] = Number(t[k * n + k].re + shift.re, t[k * n + k].im + shift.im)


cdef void make_complex_hessenberg(Number* t, Number* q, int n, double negligible) noexcept nogil:
    cdef int k, column
    cdef Rotation by
    for column in range(n - 2):
        for k in range(n - 2, column, -1):
            if size_of(t[(k + 1) * n + column]) > negligible:
                turn_rows(t, q, n, k, column, n - 1, &by)
                turn(t + k, 1, n, n, by)
            t[(k + 1) * n + column] = Number(0, 0)


cdef bint make_triangular(Number* t, Number* q, int n, double negligible) noexcept nogil:
    """From Hessenberg's form. The result is whether it has converged."""
    cdef int k, last = n - 1, start, step = 0
    cdef Complex[4] block
    cdef Complex shifts
    cdef Number* corner
    while last and step < MOST_SWEEPS:
        start = last
        while start:
            corner = t + (start - 1) * (n + 1)
            if size_of(corner[n]) < (size_of(corner[0]) + size_of(corner[n + 1])) * 1.2e-16 + negligible:
                corner[n] = Number(0, 0)
                break
            start -= 1
        if start == last:
            last, step = last - 1, 0
            continue
        for k in range(4):
            block[k] = in_all_lanes(t[(last - 1 + k // 2) * n + last - 1 + k % 2])
        shifts = shift_for(block, 2, step)
        step_alone(t, q, n, start, last, Number(lanes_of(&shifts.re)[0], lanes_of(&shifts.im)[0]))
        step += 1
    return not last


cdef inline void add_multiple(Number* row, const Number* other, Number factor, int count) noexcept nogil:
    cdef double negated = -factor.im
    cdef Number z
    cdef int j
    for j in range(count):
        z = other[j]
        row[j].re += factor.re * z.re + negated * z.im
        row[j].im += factor.re * z.im + factor.im * z.re


cdef void combine_rows(
    Number* out, const Number* factors, int step, const Number* rows, int n, int first, bint is_upper
) noexcept nogil:
    """Sums the rows from `first` on, each times its factor, from that column on. `out` may be the first of them."""
    cdef vdouble[STRIP] by_real, by_imaginary
    cdef vdouble row
    cdef int width = STRIP * DOUBLE_LANES // 2, j, k, v
    cdef const double* a = lanes_of(by_real)
    cdef const double* b = lanes_of(by_imaginary)
    for j from first <= j < n by width:
        for v in range(STRIP):
            by_real[v] = by_imaginary[v] = splat(0)
        for k in range(first, min(j + width, n) if is_upper else n):
            for v in range(STRIP):  # the last strip reaches beyond its row, where there must be room
                row = load(<const double*>(rows + k * n + j) + v * DOUBLE_LANES, DOUBLE_LANES)
                by_real[v] = fma(splat(factors[k * step].re), row, by_real[v])
                by_imaginary[v] = fma(splat(factors[k * step].im), row, by_imaginary[v])
        for k in range(min(width, n - j)):
            out[j + k] = Number(a[2 * k] - b[2 * k + 1], a[2 * k + 1] + b[2 * k])


cdef void find_eigenvectors_alone(
    Number* out, Number* x, const Number* t, const Number* q, int n, double norm
) noexcept nogil:
    """As `find_eigenvectors`. `x` must start as zeros."""
    cdef Number gap, largest
    cdef double square
    cdef int i, j
    for i in range(n - 1, -1, -1):
        x[i * n + i].re = 1
        combine_rows(x + i * n, t + i * n, 1, x, n, i + 1, True)
        for j in range(i + 1, n):
            gap = Number(t[j * n + j].re - t[i * n + i].re, t[j * n + j].im - t[i * n + i].im)
            x[i * n + j] = quotient(x[i * n + j], Number(norm * 1e-16, 0) if size_of(gap) < norm * 1e-16 else gap)
    for i in range(n):
        combine_rows(out + i * n, q + i, n, x, n, 0, True)
    for j in range(n):
        largest, square = Number(0, 0), 0
        for i in range(n):
            largest = out[i * n + j] if square_of(largest) < square_of(out[i * n + j]) else largest
            square += square_of(out[i * n + j])
        square *= square_of(largest)
        square = scalar_sqrt(square) / square  # NaN after an overflow
        for i in range(n):
            out[i * n + j] = product(out[i * n + j], Number(largest.re * square, -largest.im * square))


cdef void take_root_alone(Number* t, int n, double rounding) noexcept nogil:
    """Between two eigenvalues of zero, an element within `rounding` is taken as zero."""
    cdef Number total, element
    cdef int i, j
    for i in range(n - 1, -1, -1):
        t[i * n + i] = principal_root(t[i * n + i])
        for j in range(i + 1, n):
            total, element = Number(t[i * n + i].re + t[j * n + j].re, t[i * n + i].im + t[j * n + j].im), t[i * n + j]
            element = quotient(element, total) if size_of(total) or size_of(element) > rounding else Number(0, 0)
            t[i * n + j] = element
            add_multiple(t + i * n + j + 1, t + j * n + j + 1, Number(-element.re, -element.im), n - j - 1)


cdef bint take_logarithm_alone(Number* t, Number* series, int n) noexcept nogil:
    """As `take_logarithm`, but the result is whether it has served. `series` must start as zeros."""
    cdef double distance, power = 1
    cdef Number* row
    cdef int i, k
    for _ in range(MOST_ROOTS):
        distance = 0
        for i in range(n):
            row = t + i * n + i
            distance = max(distance, fabs(row.re - 1) + magnitude_of(&row.im, 2 * (n - i) - 1))
        if distance <= 0.25:
            break
        take_root_alone(t, n, 0)
        power += power
    for i in range(n):
        t[i * n + i].re -= 1
    for k in range(LOG_TERMS, 0, -1):
        for i in range(n):
            series[i * n + i].re += (power if k % 2 else -power) / k
        for i in range(n):
            combine_rows(series + i * n, t + i * n, 1, series, n, i, True)
    memcpy(t, series, n * n * sizeof(Number))
    return distance <= 0.25


cdef void rotate_back(Number* out, Number* left, const Number* t, Number* q, int n) noexcept nogil:
    cdef int i
    for i in range(n):
        combine_rows(left + i * n, q + i, n, t, n, 0, True)
    for i in range(n * n):
        q[i].im = -q[i].im
    for i in range(n):
        combine_rows(out + i * n, left + i * n, 1, q, n, 0, False)


cdef class SchurAlone(InLanes):
    cdef Outcome outcome
    cdef int size, parts  # of a number
    cdef bint is_double

    def __init__(self, str function, count, int size, dtype):
        InLanes.__init__(self, count, 1, 5.0 * (size + 40) * size * size)
        self.outcome, self.size, self.parts = BY_SCHUR[function], size, 1 + (dtype.kind == "c")
        self.is_double = dtype.itemsize == 8 * self.parts
        if not 0 < size <= MOST_ALONE or dtype.char not in "fdFD":
            raise ValueError(f"there is no compiled {function} of {size} rows of {dtype}")

    cdef inline double part_at(self, const char* x, Py_ssize_t at) noexcept nogil:
        return (<const double*>x)[at] if self.is_double else (<const float*>x)[at]

    cdef double decompose(self, const char* x, Number* t, Number* q, vdouble* room, int n) noexcept nogil:
        """The result is the sum of all magnitudes, or NaN if it fails. `t` and `q`, if any, must start as zeros.

        A real matrix takes a third of the work in real numbers, in which its real eigenvalues stay exactly so.
        """
        cdef int size = self.size, stride = ceil_div(size, DOUBLE_LANES) | 1, i, j
        cdef bint is_real = True
        cdef Lanes lanes
        lanes.a, lanes.v, lanes.step, lanes.apart = room, room + size * stride, 1, 0
        lanes.rows = lanes.columns = size
        lanes.v_columns, lanes.stride, lanes.v_stride = size if q else 0, stride, stride
        memset(room, 0, (size + lanes.v_columns) * stride * sizeof(vdouble))
        for i in range(size):
            for j in range(size):
                column_of(&lanes, j)[i] = self.part_at(x, (i * size + j) * self.parts)
            for j in range(size if self.parts == 2 else 0):
                t[i * n + j] = Number(column_of(&lanes, j)[i], self.part_at(x, (i * size + j) * 2 + 1))
                is_real &= t[i * n + j].im == 0
        cdef double norm = (
            magnitude_of(lanes_of(room), size * stride * DOUBLE_LANES) if is_real else magnitude_of(&t.re, 2 * n * n)
        )
        norm = norm if norm else 1
        cdef double negligible = norm * (1e-30 if self.is_double else 1e-18)
        if not 1e-20 < norm < 1e50:
            return NAN
        for i in range(lanes.v_columns):
            in_v(&lanes, 0, i, i)[0] = q[i * n + i].re = 1
        if not is_real:
            make_complex_hessenberg(t, q, n, negligible)
        elif not decompose_real(&lanes, negligible):
            return NAN
        for i in range(size if is_real else 0):
            for j in range(0 if q else max(i - 1, 0), size if q else min(i + 2, size)):
                t[i * n + j].re = column_of(&lanes, j)[i]
            for j in range(lanes.v_columns):
                q[i * n + j].re = in_v(&lanes, 0, j, i)[0]
        return norm if make_triangular(t, q, n, negligible) else NAN

    cdef bint has_root(self, const char* x, Number* t, int n, double rounding) noexcept nogil:
        """Eigen has none for a negative eigenvalue of a real matrix, or for two of zero, by whose sum it divides.

        Its rounding may spare it where ours does not. So of the eigenvalues that were not on the diagonal all along,
        zeros do not count, and the first that is barely negative is made zero.
        """
        cdef int zeros = 0, i
        cdef Number* value
        cdef bint is_exact
        for i in range(self.size):
            value = t + i * n + i
            is_exact = value.re == self.part_at(x, i * (self.size + 1) * self.parts)
            zeros += is_exact and size_of(value[0]) == 0
            if self.parts == 1 and value.re < 0 and value.im == 0:
                if is_exact or value.re < -rounding:
                    return False
                value.re = rounding = 0
        return zeros < 2

    cdef Status run_group(self, char** operands, Py_ssize_t first, int count) noexcept nogil:
        # An even size gets a row and a column of zeros, or the elements of a column would fight for the cache.
        cdef int size = self.size, n = size | 1, room = 2 * size * (ceil_div(size, DOUBLE_LANES) | 1), i
        cdef vdouble* reals = <vdouble*>scratch((room + STRIP) * sizeof(vdouble) + 4 * n * n * sizeof(Number))
        if reals == NULL:
            return NO_MEMORY
        cdef const char* x = operands[0] + first * size * size * self.parts * (8 if self.is_double else 4)
        cdef Number* t = <Number*>(reals + room)
        cdef Number* q = NULL if self.outcome == EIGENVALUES else t + n * n
        cdef Number* spare = t + 2 * n * n
        cdef Number* out = t + 3 * n * n
        memset(t, 0, (4 if q else 1) * n * n * sizeof(Number))
        cdef double norm = self.decompose(x, t, q, reals, n)
        if norm != norm:
            t[0].re = out[0].re = NAN
        elif self.outcome == EIGENVECTORS:
            find_eigenvectors_alone(out, spare, t, q, n, norm)
        elif self.outcome == SQUARE_ROOT and not self.has_root(x, t, n, norm * 4e-16):
            for i in range(n * n):
                out[i] = Number(INFINITY, 0)
        elif self.outcome == SQUARE_ROOT:
            take_root_alone(t, n, norm * 4e-16)
            rotate_back(out, spare, t, q, n)
        elif self.outcome == LOGARITHM:
            if n > size:
                t[n * n - 1].re = 1
            if take_logarithm_alone(t, spare, n):
                rotate_back(out, spare, t, q, n)
            else:
                out[0].re = NAN
        cdef bint has_values = self.outcome <= EIGENVECTORS
        for i in range(size):
            if has_values:
                (<Number*>operands[1])[first * size + i] = t[i * n + i]
            if q:
                memcpy(
                    <Number*>operands[1 + has_values] + (first * size + i) * size, out + i * n, size * sizeof(Number)
                )
        return OK
