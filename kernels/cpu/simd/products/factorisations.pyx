"""QR, singular values and eigenvalues of small matrices, in double precision, one matrix in each lane.

A lane that has converged is left alone, so no matrix affects another. A larger matrix lies by itself, and only
the scalars of its rotations are in a lane.
"""

from libc.math cimport INFINITY, NAN, copysign, fabs, frexp, hypot, isfinite, ldexp
from libc.math cimport sqrt as scalar_sqrt
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch, thread_count
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide
from tfthaw.kernels.cpu.simd.vectors.doubles cimport (
    DOUBLE_LANES, absolute, bits, equal, fma, from_bits, larger, less, load, select, sign_of, splat, sqrt, vbits,
    vdouble,
)

cdef enum:
    MOST_IN_LANES = 32  # rows or columns
    MOST = 200  # of a matrix that lies alone
    MOST_ALONE = 300  # for a Schur form; LAPACK is quicker beyond
    CACHED = 1 << 16  # elements of eigenvectors that are rotated together
    MOST_SWEEPS = 40

cdef enum Function:
    EIGH, SVD, QR

# Matrices lie column by column. `a` is the operand, scaled by a power of two; `v` starts as the identity.
cdef struct Lanes:
    vdouble* a
    vdouble* v
    int rows, columns, v_columns
    int stride, v_stride  # vectors in a column; `v_stride` is 0 if there is no `v`
    int step, apart  # doubles from one row to the next, and from one matrix to the next. One of them is 1.
    int count  # of matrices
    int imaginary, v_imaginary  # the row of a column at which its imaginary parts start, or 0 if it has none
    double scales[16]  # NaN for a matrix that is left to LAPACK

FACTORISED = {
    "eigh": EIGH, "eigh_values": EIGH, "svd": SVD, "svd_values": SVD, "qr": QR, "full_qr": QR,
}
LARGEST = {name: MOST_IN_LANES if function == SVD else MOST for name, function in FACTORISED.items()}
LARGEST_ALONE = dict.fromkeys(["eig", "eig_values", "square_root", "logarithm"], MOST_ALONE)


cdef inline double* lanes_of(vdouble* vector) noexcept nogil:
    return <double*>vector


cdef inline double* in_a(const Lanes* lanes, int lane, int row, int column) noexcept nogil:
    return lanes_of(lanes.a + column * lanes.stride) + row * lanes.step + lane * lanes.apart


cdef inline double* in_v(const Lanes* lanes, int lane, int row, int column) noexcept nogil:
    return lanes_of(lanes.v + column * lanes.v_stride) + row * lanes.step + lane * lanes.apart


cdef inline double total_of(vdouble x) noexcept nogil:
    cdef double* parts = lanes_of(&x)
    if DOUBLE_LANES == 8:
        return ((parts[0] + parts[4]) + (parts[2] + parts[6])) + ((parts[1] + parts[5]) + (parts[3] + parts[7]))
    return (parts[0] + parts[2]) + (parts[1] + parts[3]) if DOUBLE_LANES == 4 else parts[0] + parts[1]


cdef inline vdouble with_sign_of(vdouble x, vdouble sign) noexcept nogil:
    """`x`, negated where `sign` is negative."""
    return from_bits(bits(x) ^ sign_of(sign))


cdef inline bint is_any(vbits mask) noexcept nogil:
    return total_of(select(mask, splat(1), splat(0))) > 0


cdef inline vbits is_negligible(vdouble element, vdouble neighbours, vdouble norm, double tolerance) noexcept nogil:
    """Whether an element beside the diagonal may be dropped. All three are magnitudes."""
    return less(element, fma(neighbours, splat(tolerance), norm * splat(1e-30)))


cdef void leave_to_lapack(Lanes* lanes, vbits chosen) noexcept nogil:
    cdef vdouble factors = select(chosen, splat(NAN), splat(1))
    cdef int lane
    for lane in range(DOUBLE_LANES):
        lanes.scales[lane] *= lanes_of(&factors)[lane]


cdef inline vdouble dot(const vdouble* x, const vdouble* y, int count) noexcept nogil:
    cdef vdouble total = splat(0)
    cdef int i
    for i in range(count):
        total = fma(x[i], y[i], total)
    return total


cdef inline void rotate(vdouble* x, vdouble* y, int count, vdouble cosine, vdouble sine) noexcept nogil:
    cdef int i
    for i in range(count):
        x[i], y[i] = fma(cosine, x[i], -(sine * y[i])), fma(cosine, y[i], sine * x[i])


cdef vdouble align_phases(const Lanes* lanes, int q, vdouble real, vdouble imaginary, vbits turns) noexcept nogil:
    """Turns complex column q so that this inner product with it becomes real. The result is its modulus."""
    cdef int m = lanes.rows, n = lanes.v_columns
    cdef vdouble* y = lanes.a + q * lanes.stride
    cdef vdouble* v = lanes.v + q * lanes.v_stride
    cdef vdouble size = sqrt(fma(real, real, imaginary * imaginary))
    cdef vdouble cosine = select(turns, real / size, splat(1)), sine = select(turns, -imaginary / size, splat(0))
    rotate(y, y + m, m, cosine, sine)
    rotate(v, v + n, n, cosine, sine)
    return size


cdef vbits sweep(const Lanes* lanes, double tolerance) noexcept nogil:
    """Rotates each pair of columns once. The result is set in the lanes in which anything has turned."""
    cdef int m = lanes.stride, n = lanes.columns, half = lanes.imaginary, v_rows = lanes.v_stride, p, q
    cdef vdouble* x
    cdef vdouble* y
    cdef vdouble alpha, beta, gamma, imaginary, square, gap, tangent, cosine
    cdef vbits turns, turned = bits(splat(0))
    for p in range(n - 1):
        for q in range(p + 1, n):
            x, y = lanes.a + p * m, lanes.a + q * m
            alpha, beta, gamma = dot(x, x, m), dot(y, y, m), dot(x, y, m)
            imaginary = dot(x, y + half, half) - dot(x + half, y, half)
            square = fma(imaginary, imaginary, gamma * gamma)
            turns = less(fma(alpha * beta, splat(tolerance * tolerance), splat(1e-280)), square)
            if half:
                gamma = align_phases(lanes, q, gamma, imaginary, turns)
            gap, turned = (beta - alpha) * splat(0.5), turned | turns
            tangent = with_sign_of(gamma, gap) / (absolute(gap) + sqrt(fma(gap, gap, square)))
            tangent = select(turns, tangent, splat(0))
            cosine = splat(1) / sqrt(fma(tangent, tangent, splat(1)))
            rotate(x, y, m, cosine, cosine * tangent)
            rotate(lanes.v + p * v_rows, lanes.v + q * v_rows, v_rows, cosine, cosine * tangent)
    return turned


cdef void orthogonalise(Lanes* lanes, double tolerance) noexcept nogil:
    """Jacobi's rotations, after which the lengths of the columns are the singular values."""
    cdef vbits turned
    for _ in range(MOST_SWEEPS):
        turned = sweep(lanes, tolerance)
        if not is_any(turned):
            return
    leave_to_lapack(lanes, turned)


cdef inline void reflect(vdouble* column, const vdouble* normal, vdouble weight, int count) noexcept nogil:
    """The normal's first element is taken as 1."""
    cdef vdouble share = (column[0] + dot(column + 1, normal + 1, count - 1)) * weight
    cdef int i
    column[0] = column[0] - share
    for i in range(1, count):
        column[i] = fma(-share, normal[i], column[i])


cdef vdouble make_normal(vdouble* x, int count) noexcept nogil:
    """Of the reflection that leaves only a first element, which is put there. The result is its weight."""
    cdef vdouble tail = dot(x + 1, x + 1, count - 1), head = x[0], length = sqrt(fma(head, head, tail))
    cdef vbits reflects = less(splat(1e-280), tail)
    x[0] = select(reflects, select(less(head, splat(0)), length, -length), head)
    cdef vdouble factor = select(reflects, splat(1) / (head - x[0]), splat(0))
    cdef int i
    for i in range(1, count):
        x[i] = x[i] * factor
    return select(reflects, (x[0] - head) / x[0], splat(0))


cdef void gather_reflections(const Lanes* lanes, const vdouble* weights, int count, int below) noexcept nogil:
    """Their product is left in `v`. Each normal starts so far `below` the diagonal of `a`."""
    cdef int m = lanes.rows, k, i
    for k in range(count - 1, -1, -1):
        for i in range(k + below, lanes.v_columns):
            reflect(lanes.v + i * m + k + below, lanes.a + k * m + k + below, weights[k], m - k - below)


cdef void triangulate(const Lanes* lanes) noexcept nogil:
    """Householder's method, with LAPACK's and Eigen's signs. R is left in the upper triangle of `a`, and Q in `v`."""
    cdef int m = lanes.rows, n = lanes.columns, k, i
    cdef vdouble[MOST_IN_LANES] weights
    cdef vdouble* x
    for k in range(min(m, n)):
        x = lanes.a + k * m + k
        weights[k] = make_normal(x, m - k)
        for i in range(1, n - k):
            reflect(x + i * m, x, weights[k], m - k)
    gather_reflections(lanes, weights, min(m, n), 0)


cdef void tridiagonalise(const Lanes* lanes) noexcept nogil:
    """Reflects a symmetric matrix from both sides, of which it keeps the lower triangle."""
    cdef int n = lanes.rows, k, i, j, count
    cdef vdouble[MOST_IN_LANES] weights, image
    cdef vdouble* normal
    cdef vdouble* column
    cdef vdouble beside, share
    for k in range(n - 2):
        normal, count = lanes.a + k * n + k + 1, n - k - 1
        weights[k] = make_normal(normal, count)
        beside, normal[0] = normal[0], splat(1)
        for j in range(count):
            image[j] = splat(0)
        for j in range(count):
            column = normal + (j + 1) * n
            share = fma(column[j], normal[j], image[j])
            for i in range(j + 1, count):
                share, image[i] = fma(column[i], normal[i], share), fma(column[i], normal[j], image[i])
            image[j] = share * weights[k]
        share = dot(image, normal, count) * weights[k] * splat(-0.5)
        for j in range(count):
            image[j] = fma(share, normal[j], image[j])
        for j in range(count):
            column = normal + (j + 1) * n
            for i in range(j, count):
                column[i] = fma(-normal[i], image[j], fma(-image[i], normal[j], column[i]))
        normal[0] = beside
    gather_reflections(lanes, weights, n - 2, 1)


cdef void chase(const Lanes* lanes, vdouble* on, vdouble* beside, vdouble start, int last) noexcept nogil:
    """A QR step with Wilkinson's shift, on the rows from `start` to `last` of a tridiagonal matrix."""
    cdef vdouble gap = (on[last - 1] - on[last]) * splat(0.5), square = beside[last - 1] * beside[last - 1]
    cdef vdouble shift = on[last] - square / (gap + with_sign_of(sqrt(fma(gap, gap, square)), gap))
    cdef vdouble x = splat(0), bulge = splat(0), length, cosine, sine, moved
    cdef vbits turns
    cdef int k
    for k in range(last):
        x, bulge = select(equal(start, splat(k)), on[k] - shift, x), select(equal(start, splat(k)), beside[k], bulge)
        square = fma(x, x, bulge * bulge)
        turns, length = less(start, splat(k + 1)) & less(splat(1e-280), square), sqrt(square)
        cosine, sine = select(turns, x / length, splat(1)), select(turns, bulge / length, splat(0))
        if k:
            beside[k - 1] = select(less(start, splat(k)), length, beside[k - 1])
        moved = fma(on[k + 1] - on[k], sine, (cosine + cosine) * beside[k])
        on[k], on[k + 1] = fma(sine, moved, on[k]), fma(-sine, moved, on[k + 1])
        beside[k] = x = fma(cosine, moved, -beside[k])
        bulge, beside[k + 1] = sine * beside[k + 1], cosine * beside[k + 1]
        if lanes.step == 1:
            rotate_alone(lanes, k, cosine, sine)
        else:
            rotate(lanes.v + (k + 1) * lanes.v_stride, lanes.v + k * lanes.v_stride, lanes.v_stride, cosine, sine)


cdef inline vdouble element_of(const Lanes* lanes, int row, int column) noexcept nogil:
    if lanes.step > 1:
        return lanes.a[column * lanes.stride + row]
    cdef vdouble element = splat(0)
    cdef int lane
    for lane in range(lanes.count):
        lanes_of(&element)[lane] = in_a(lanes, lane, row, column)[0]
    return element


cdef void diagonalise(Lanes* lanes, double tolerance) noexcept nogil:
    """A tridiagonal matrix."""
    cdef int n = lanes.rows, k, last, step, lane
    cdef vdouble[MOST] on, beside
    cdef vdouble start, neighbours
    cdef vbits is_small
    for k in range(n):
        on[k], beside[k] = element_of(lanes, k, k), element_of(lanes, k + 1, k) if k + 1 < n else splat(0)
    for last in range(n - 1, 0, -1):
        for step in range(MOST_SWEEPS + 1):
            start = splat(0)  # of the block that ends in `last`
            for k in range(last):
                neighbours = absolute(on[k]) + absolute(on[k + 1])
                is_small = is_negligible(absolute(beside[k]), neighbours, splat(1), tolerance)
                beside[k], start = select(is_small, splat(0), beside[k]), select(is_small, splat(k + 1), start)
            if not is_any(less(start, splat(last))):
                break
            if step == MOST_SWEEPS:
                leave_to_lapack(lanes, less(start, splat(last)))
            chase(lanes, on, beside, start, last)
    for k in range(n):
        for lane in range(lanes.count):
            in_a(lanes, lane, k, k)[0] = lanes_of(on + k)[lane]


cdef inline void sort(int* order, const double* keys, int count) noexcept nogil:
    cdef int k, place
    for k in range(count):
        place = k
        while place and keys[order[place - 1]] > keys[k]:
            order[place], place = order[place - 1], place - 1
        order[place] = k


cdef class InLanes(RangeKernel):
    """Takes a stack in groups of matrices."""

    cdef double group_cycles
    cdef Py_ssize_t group

    def __init__(self, count, Py_ssize_t group, double group_cycles):
        self.group, self.group_cycles = group, group_cycles
        self.sizes, self.setup_bytes = (count,), sizeof(Work) + sizeof(Py_ssize_t)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Py_ssize_t groups = ceil_div(sizes[0], self.group)
        (<Py_ssize_t*>(<Work*>memory + 1))[0] = sizes[0]
        return divide(<Work*>memory, groups, groups * self.group_cycles)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t count = (<Py_ssize_t*>(work + 1))[0], first
        for first from start * self.group <= first < stop * self.group by self.group:
            if self.run_group(operands, first, min(self.group, count - first)) != OK:
                return NO_MEMORY
        return OK

    cdef Status run_group(self, char** operands, Py_ssize_t first, int count) noexcept nogil:
        return OK


cdef class Factorisation(InLanes):
    cdef Function function
    cdef bint is_double, is_wide, is_alone
    cdef int rows, columns, v_columns, parts  # of a number

    def __init__(self, str function, dtype, count, int rows, int columns):
        self.function, self.is_double, self.parts = FACTORISED[function], dtype.char in "dD", 1 + (dtype.kind == "c")
        self.is_wide = self.function == SVD and rows < columns  # and so worked on transposed
        self.rows, self.columns = (columns, rows) if self.is_wide else (rows, columns)
        self.v_columns = 0 if function.endswith("values") else rows if function == "full_qr" else min(rows, columns)
        is_known = dtype.char in ("fd" if self.function == QR else "fdFD")
        if not (is_known and 0 < min(rows, columns) <= max(rows, columns) <= LARGEST[function]):
            raise ValueError(f"there is no compiled {function} of {rows} by {columns} of {dtype}")
        self.is_alone = max(rows, columns) > MOST_IN_LANES or (self.function == EIGH and self.parts == 2)
        group = DOUBLE_LANES
        if self.is_alone:  # no result depends on the size of a group
            most = min(group, CACHED // (rows * max(self.v_columns * self.parts, 1))) if self.function == EIGH else 1
            group = max(min(most, ceil_div(count, thread_count())), 1)
        InLanes.__init__(self, count, group, 2.5 * group * (self.rows + 8) * (self.columns * self.parts) ** 2)

    cdef Status run_group(self, char** operands, Py_ssize_t first, int count) noexcept nogil:
        cdef int v_rows = self.rows if self.function == QR else self.columns, lane, i
        cdef Lanes lanes
        lanes.rows, lanes.columns, lanes.v_columns = self.rows, self.columns, self.v_columns
        lanes.step, lanes.count = 1 if self.is_alone else DOUBLE_LANES, count if self.is_alone else DOUBLE_LANES
        lanes.stride = ceil_div(self.rows * lanes.step, DOUBLE_LANES)
        lanes.v_stride = ceil_div(v_rows * lanes.step, DOUBLE_LANES) if self.v_columns else 0
        lanes.imaginary = (self.parts - 1) * lanes.stride * DOUBLE_LANES // lanes.step
        lanes.v_imaginary = (self.parts - 1) * lanes.v_stride * DOUBLE_LANES // lanes.step
        lanes.stride, lanes.v_stride = lanes.stride * self.parts, lanes.v_stride * self.parts
        cdef int size = lanes.stride * self.columns + lanes.v_stride * self.v_columns
        lanes.apart, size = size * DOUBLE_LANES if self.is_alone else 1, size * count if self.is_alone else size
        lanes.a = <vdouble*>scratch(size * sizeof(vdouble))
        if lanes.a == NULL:
            return NO_MEMORY
        lanes.v = lanes.a + lanes.stride * self.columns
        for i in range(size):
            lanes.a[i] = splat(0)
        for lane in range(DOUBLE_LANES):
            lanes.scales[lane] = 1
        for lane in range(lanes.count):
            self.read(&lanes, lane, operands[0], first + min(lane, count - 1))
            for i in range(self.v_columns):
                in_v(&lanes, lane, i, i)[0] = 1
            if self.is_alone:
                reduce_alone(lanes, lane, self.function)
        if self.function == SVD:
            orthogonalise(&lanes, 2e-15 if self.is_double else 1e-9)
        elif self.function == QR and not self.is_alone:
            triangulate(&lanes)
        elif self.function == EIGH:
            if not self.is_alone:
                tridiagonalise(&lanes)
            diagonalise(&lanes, 1.2e-16 if self.is_double else 1e-10)
        for lane in range(count):
            if self.function == QR:
                self.write_factors(&lanes, lane, operands + 1, first + lane)
            else:
                self.write_spectrum(&lanes, lane, operands + 1, first + lane)
        return OK

    cdef void read(self, Lanes* lanes, int lane, const char* x, Py_ssize_t matrix) noexcept nogil:
        cdef int m = self.rows, n = self.columns, i, j, part, exponent
        cdef Py_ssize_t at
        cdef double number, total = 0, least = 1e300
        cdef bint is_adjoint
        for part in range(self.parts):
            for j in range(n):
                for i in range(m):
                    is_adjoint = self.is_wide or self.function == EIGH and i < j
                    at = (matrix * m * n + (j * m + i if is_adjoint else i * n + j)) * self.parts + part
                    number = (<const double*>x)[at] if self.is_double else (<const float*>x)[at]
                    if part:
                        number = -number if is_adjoint else 0 if self.function == EIGH and i == j else number
                    in_a(lanes, lane, i + part * lanes.imaginary, j)[0] = number
                    total, least = total + fabs(number), min(least, fabs(number)) if number else least
        frexp(total, &exponent)
        # With magnitudes further apart, the products of squares would underflow.
        cdef bint is_safe = isfinite(total) and least > total * 1e-60 and -900 < exponent < 900
        lanes.scales[lane], number = ldexp(1, exponent) if is_safe else NAN, ldexp(1, -exponent)
        cdef double* elements = in_a(lanes, lane, 0, 0)
        for i from 0 <= i < lanes.stride * n * DOUBLE_LANES by lanes.step:
            elements[i] = elements[i] * number if is_safe else 0

    cdef inline void put(self, char* out, Py_ssize_t at, double number) noexcept nogil:
        if self.is_double:
            (<double*>out)[at] = number
        else:
            (<float*>out)[at] = <float>number

    cdef void write_factors(self, const Lanes* lanes, int lane, char** out, Py_ssize_t matrix) noexcept nogil:
        cdef int m = self.rows, n = self.columns, p = self.v_columns, i, j
        cdef double scale = lanes.scales[lane]
        for j in range(p):
            for i in range(m):
                self.put(out[0], (matrix * m + i) * p + j, in_v(lanes, lane, i, j)[0] * (scale / scale))
            for i in range(n):
                self.put(out[1], (matrix * p + j) * n + i, in_a(lanes, lane, j, i)[0] * scale if j <= i else 0)

    cdef void write_spectrum(self, const Lanes* lanes, int lane, char** out, Py_ssize_t matrix) noexcept nogil:
        cdef int m = self.rows, n = self.columns, stride = lanes.stride, i, j, part
        cdef int[MOST] order
        cdef double[MOST] values
        cdef double scale = lanes.scales[lane]
        cdef vdouble value
        cdef const vdouble* column
        cdef bint is_svd = self.function == SVD
        for j in range(n):  # singular values are negated, so as to come largest first
            column = lanes.a + j * stride
            value = -sqrt(dot(column, column, stride)) if is_svd else splat(in_a(lanes, lane, j, j)[0])
            values[j] = lanes_of(&value)[lane]
        sort(order, values, n)
        if is_svd and self.v_columns and not values[order[n - 1]] < values[order[0]] * 1e-14:
            scale = NAN  # some singular vectors are not among the columns
        for j in range(n):
            self.put(out[0], matrix * n + j, (0 - values[order[j]] if is_svd else values[order[j]]) * scale)
            for part in range(self.parts):
                for i in range(self.v_columns):
                    self.put(
                        out[1 + (is_svd and not self.is_wide)], ((matrix * n + i) * n + j) * self.parts + part,
                        in_v(lanes, lane, i + part * lanes.v_imaginary, order[j])[0],
                    )
                for i in range(m if is_svd and self.v_columns else 0):
                    self.put(
                        out[1 + self.is_wide], ((matrix * m + i) * n + j) * self.parts + part,
                        in_a(lanes, lane, i + part * lanes.imaginary, order[j])[0] / -values[order[j]],
                    )


include "factorisations_alone.pxi"
include "factorisations_schur.pxi"
include "factorisations_real_schur.pxi"
include "factorisations_schur_alone.pxi"
include "factorisations_hermitian.pxi"
