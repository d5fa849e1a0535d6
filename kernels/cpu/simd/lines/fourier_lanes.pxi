# Stockham's fast Fourier transform, with one line in each lane of a vector. Part of fourier.pyx and
# fourier_doubles.pyx, which say what a `number` and a `vector` are.

from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix

cdef enum:
    LARGEST_PRIME = 31

cdef struct Complex:
    vector re, im

cdef struct Lines:
    Work work
    Py_ssize_t count, given, length, inner


cdef inline Complex plus(Complex a, Complex b) noexcept nogil:
    return Complex(a.re + b.re, a.im + b.im)


cdef inline Complex minus(Complex a, Complex b) noexcept nogil:
    return Complex(a.re - b.re, a.im - b.im)


cdef inline Complex turned(Complex a, const number* roots, Py_ssize_t power) noexcept nogil:
    cdef vector re = splat(roots[2 * power]), im = splat(roots[2 * power + 1])
    return Complex(fma(a.re, re, -(a.im * im)), fma(a.re, im, a.im * re)) if power else a


cdef inline void butterfly(int radix, Complex* v, const number* roots, Py_ssize_t spacing) noexcept nogil:
    """The transform of `radix` elements. Their own roots of unity are `spacing` apart."""
    cdef Complex[LARGEST_PRIME] w
    cdef Complex even, odd
    cdef vector re, im
    cdef int j, k, power
    if radix == 2:
        v[0], v[1] = plus(v[0], v[1]), minus(v[0], v[1])
    elif radix == 4:
        w[0], w[1], w[2], w[3] = plus(v[0], v[2]), minus(v[0], v[2]), plus(v[1], v[3]), minus(v[1], v[3])
        odd = Complex(w[3].im, -w[3].re)
        v[0], v[1], v[2], v[3] = plus(w[0], w[2]), plus(w[1], odd), minus(w[0], w[2]), minus(w[1], odd)
    else:  # the terms j and radix - j share a cosine and a sine
        w[0] = v[0]
        for j in range(1, radix // 2 + 1):
            w[j], w[radix - j] = plus(v[j], v[radix - j]), minus(v[j], v[radix - j])
            v[0] = plus(v[0], w[j])
        for k in range(1, radix // 2 + 1):
            even, odd, power = w[0], Complex(splat(0), splat(0)), 0
            for j in range(1, radix // 2 + 1):
                power += k - radix if power + k >= radix else k
                re, im = splat(roots[2 * power * spacing]), splat(roots[2 * power * spacing + 1])
                even = Complex(fma(w[j].re, re, even.re), fma(w[j].im, re, even.im))
                odd = Complex(fma(-w[radix - j].im, im, odd.re), fma(w[radix - j].re, im, odd.im))
            v[k], v[radix - k] = plus(even, odd), minus(even, odd)


cdef inline void stage(
    int radix, Complex* y, const Complex* x, const number* roots, Py_ssize_t length, Py_ssize_t done
) noexcept nogil:
    """`done` is the product of the radices so far."""
    cdef Complex[LARGEST_PRIME] v
    cdef Py_ssize_t spacing = length // radix, first, q
    cdef int k
    for first from 0 <= first < spacing by done:
        for q in range(done):
            for k in range(radix):
                v[k].re, v[k].im = x[first + q + k * spacing].re, x[first + q + k * spacing].im
            butterfly(radix, v, roots, spacing)
            for k in range(radix):
                y[radix * first + q + k * done] = turned(v[k], roots, first * k)


cdef Complex* transform(Complex* x, Complex* y, const number* roots, Py_ssize_t length) noexcept nogil:
    """Goes back and forth between the two buffers, and returns the one with the result."""
    cdef Py_ssize_t done = 1
    cdef int radix
    while done < length:
        radix = 4 if length // done % 4 == 0 else 2
        while length // done % radix:
            radix += 1
        if radix == 4:
            stage(4, y, x, roots, length, done)
        elif radix == 2:
            stage(2, y, x, roots, length, done)
        elif radix == 3:
            stage(3, y, x, roots, length, done)
        elif radix == 5:
            stage(5, y, x, roots, length, done)
        else:
            stage(radix, y, x, roots, length, done)
        x, y, done = y, x, done * radix
    return x


cdef inline void move_element(bint inwards, Complex* element, number* row, int parts) noexcept nogil:
    """`row` has a number for each lane. memcpy would write parts of vectors, and reading them whole would stall."""
    cdef number[2 * LANES] given, made
    cdef int lane, part
    for part in range(parts):
        store(given + part * LANES, load((row if inwards else <number*>element) + part * LANES, LANES), LANES)
    for lane in range(LANES):
        if parts == 1:
            made[lane] = given[lane]
        elif inwards:
            made[lane], made[LANES + lane] = given[2 * lane], given[2 * lane + 1]
        else:
            made[2 * lane], made[2 * lane + 1] = given[lane], given[LANES + lane]
    for part in range(parts):
        store((<number*>element if inwards else row) + part * LANES, load(made + part * LANES, LANES), LANES)


cdef inline void move_as(
    bint inwards, int parts, Complex* lanes, number* array, Py_ssize_t first, int lines, Py_ssize_t count,
    Py_ssize_t size, Py_ssize_t inner,
) noexcept nogil:
    cdef Py_ssize_t[LANES] starts
    cdef Py_ssize_t column = first % inner, start = first // inner * size * inner, step = parts * inner, i
    cdef int lane
    if column + LANES <= inner:
        for i in range(count):
            move_element(inwards, lanes + i, array + parts * (start + column) + i * step, parts)
        return
    for lane in range(lines):
        starts[lane] = parts * (start + column)
        column += 1
        if column == inner:
            start, column = start + size * inner, 0
    for i in range(0 if inwards else count):
        move_element(False, lanes + i, <number*>(lanes + i), parts)
    for i in range(count):
        for lane in range(lines):
            if inwards:
                memcpy(<number*>(lanes + i) + parts * lane, array + starts[lane] + i * step, parts * sizeof(number))
            else:
                memcpy(array + starts[lane] + i * step, <number*>(lanes + i) + parts * lane, parts * sizeof(number))
    for i in range(count if inwards else 0):
        move_element(True, lanes + i, <number*>(lanes + i), parts)


cdef inline void move(
    bint inwards, int parts, Complex* lanes, number* array, Py_ssize_t first, Py_ssize_t count, Py_ssize_t size,
    const Lines* s,
) noexcept nogil:
    """Copy `count` elements of the lines from `first` on, which have `size` elements of one part or two."""
    cdef int lines = min(<Py_ssize_t>LANES, s.count - first)
    cdef Axis across = Axis(lines, parts * size, 1), along = Axis(parts * count, 1, 2 // parts * LANES)
    if s.inner > 1 or count < 4:
        if parts == 1:
            move_as(inwards, 1, lanes, array, first, lines, count, size, s.inner)
        else:
            move_as(inwards, 2, lanes, array, first, lines, count, size, s.inner)
    elif inwards:
        copy_matrix(<char*>lanes, <char*>(array + first * across.source), along, across, sizeof(number))
    else:
        copy_matrix(
            <char*>(array + first * across.source), <char*>lanes,
            Axis(across.size, across.target, across.source), Axis(along.size, along.target, along.source),
            sizeof(number),
        )


cdef class Fourier(RangeKernel):
    cdef bint inverse, real

    def __init__(self, bint inverse, bint real, outer, given, length, inner):
        self.inverse, self.real = inverse, real
        self.sizes, self.setup_bytes = (outer, given, length, inner), sizeof(Lines)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Lines* s = <Lines*>memory
        s.count, s.given, s.length, s.inner = sizes[0] * sizes[3], sizes[1], sizes[2], sizes[3]
        cdef Py_ssize_t units = ceil_div(s.count, LANES)
        return divide(&s.work, units, 50.0 * units * s.length)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Lines* s = <const Lines*>work
        cdef Py_ssize_t n = s.length, first, i
        cdef int parts_in = 1 if self.real and not self.inverse else 2
        cdef int parts_out = 1 if self.real and self.inverse else 2
        cdef Py_ssize_t used = min(s.given, n // 2 + 1 if parts_out == 1 else n)
        cdef Py_ssize_t made = n // 2 + 1 if parts_in == 1 else n
        cdef Complex* x = <Complex*>scratch(2 * n * sizeof(Complex))
        cdef Complex* y
        cdef vector scale = splat(1.0 / n)
        if x == NULL:
            return NO_MEMORY
        for first from start * LANES <= first < stop * LANES by LANES:
            i = used if parts_in == 2 and first + LANES <= s.count else 0
            memset(x + i, 0, (n - i) * sizeof(Complex))
            move(True, parts_in, x, <number*>operands[0], first, used, s.given, s)
            if parts_out == 1:  # the spectrum of a real signal is its own mirror image
                x[0].im = splat(0)
                for i in range(1, n // 2 + 1):
                    x[n - i] = Complex(x[i].re, splat(0) if 2 * i == n else -x[i].im)
            for i in range(n if self.inverse else 0):  # the inverse is the conjugate of the conjugate's transform
                x[i].im = -x[i].im
            y = transform(x, x + n, <number*>operands[1], n)
            for i in range(n if self.inverse else 0):
                y[i] = Complex(y[i].re * scale, splat(0) - y[i].im * scale)
            if parts_in == 1:  # these two frequencies are real, and their phase must not be -pi
                y[0].im = y[0 if n % 2 else n // 2].im = splat(0)
            move(False, parts_out, y, <number*>operands[2], first, made, made, s)
        return OK
