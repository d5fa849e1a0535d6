"""Philox 4x32-10 (Salmon et al., 2011), and the steps of sampling that NumPy cannot round or vectorise alike."""

import numpy as np

from cpython.pycapsule cimport PyCapsule_GetPointer
from cython cimport floating
from libc.math cimport (
    M_PI, NAN, cos, cosf, exp, fabs, floor, isfinite, lgamma, log, log1p, logf, pow, sin, sinf, sqrt, sqrtf
)
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport OK, Status
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide

# A cimport would load numpy.random at every start.
cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void* state
        double (*next_double)(void* state) noexcept nogil

cdef enum:
    RUN = 32  # blocks
    RUNS = 16  # in a unit of work
    SECTORS = 8
    TRUNCATION = 2  # in standard deviations
    SPACING = 256

cdef enum Form:
    BITS, UNIFORM, NORMAL, TRUNCATED_NORMAL

cdef struct Count:
    Work work
    Py_ssize_t samples

FORMS = {"bits": BITS, "uniform": UNIFORM, "normal": NORMAL, "truncated_normal": TRUNCATED_NORMAL}
BLOCKS_PER_SAMPLE = SPACING


cdef inline void encrypt(const uint64_t* stream, uint64_t offset, uint32_t* block) noexcept nogil:
    cdef uint64_t low = stream[0] + offset, high = stream[1] + (low < offset)
    cdef uint32_t k0 = <uint32_t>stream[2], k1 = stream[2] >> 32
    cdef uint32_t a = <uint32_t>low, b = low >> 32, c = <uint32_t>high, d = high >> 32
    cdef uint64_t first, second
    cdef int _
    for _ in range(10):
        first, second = <uint64_t>0xD2511F53U * a, <uint64_t>0xCD9E8D57U * c
        a, b, c, d = (second >> 32) ^ b ^ k0, <uint32_t>second, (first >> 32) ^ d ^ k1, <uint32_t>first
        k0 += 0x9E3779B9U
        k1 += 0xBB67AE85U
    block[0], block[1], block[2], block[3] = a, b, c, d


cdef void encrypt_run(const uint64_t* stream, uint64_t offset, uint32_t* words) noexcept nogil:
    """RUN successive blocks, side by side so that the compiler can vectorise them."""
    cdef uint32_t[RUN] a, b, c, d
    cdef uint32_t k0 = <uint32_t>stream[2], k1 = stream[2] >> 32
    cdef uint64_t low, high, first, second
    cdef int i, _
    for i in range(RUN):
        low = stream[0] + offset + i
        high = stream[1] + (low < offset + i)
        a[i], b[i], c[i], d[i] = <uint32_t>low, low >> 32, <uint32_t>high, high >> 32
    for _ in range(10):
        for i in range(RUN):
            first, second = <uint64_t>0xD2511F53U * a[i], <uint64_t>0xCD9E8D57U * c[i]
            a[i], c[i] = <uint32_t>(second >> 32) ^ b[i] ^ k0, <uint32_t>(first >> 32) ^ d[i] ^ k1
            b[i], d[i] = <uint32_t>second, <uint32_t>first
        k0 += 0x9E3779B9U
        k1 += 0xBB67AE85U
    for i in range(RUN):
        words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3] = a[i], b[i], c[i], d[i]


cdef inline void make_uniform(floating* samples, const uint32_t* words, Py_ssize_t count) noexcept nogil:
    """In [0, 1), from the lowest bits of a word or two."""
    cdef Py_ssize_t i
    for i in range(count):
        if floating is float:
            samples[i] = <int32_t>(words[i] & 0x7FFFFF) * <float>(1.0 / (1 << 23))
        else:
            samples[i] = (<int64_t>(words[2 * i] & 0xFFFFF) << 32 | words[2 * i + 1]) / <double>(1ULL << 52)


cdef inline void make_normal(floating* pair) noexcept nogil:
    """Box and Muller's transform, with the C library's functions as in TensorFlow."""
    cdef floating uniform = max(pair[0], <floating>1e-7), angle = <floating>(2 * M_PI * pair[1]), radius
    if floating is float:
        radius = sqrtf(-2 * logf(uniform))
        pair[0], pair[1] = sinf(angle) * radius, cosf(angle) * radius
    else:
        radius = sqrt(-2 * log(uniform))
        pair[0], pair[1] = sin(angle) * radius, cos(angle) * radius


cdef void make_normals(floating* samples, Py_ssize_t pairs) noexcept nogil:
    """The C library's sine branches on the angle, so pairs with like angles are taken together."""
    cdef int[SECTORS + 1] starts
    cdef int[2 * RUN * RUNS] order
    cdef int i, sector
    memset(starts, 0, sizeof(starts))
    for i in range(pairs):
        starts[<int>(samples[2 * i + 1] * <int>SECTORS) + 1] += 1
    for sector in range(SECTORS):
        starts[sector + 1] += starts[sector]
    for i in range(pairs):
        sector = <int>(samples[2 * i + 1] * <int>SECTORS)
        order[starts[sector]] = i
        starts[sector] += 1
    for i in range(pairs):
        make_normal(samples + 2 * order[i])


cdef void truncate(floating* out, const uint64_t* stream, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Each block's worth of samples is the first few within bounds, from its own stretch of the stream."""
    cdef Py_ssize_t group = 16 // sizeof(floating), at = first, end, pair, i
    cdef uint32_t[4] words
    cdef floating[4] candidates
    cdef uint64_t offset
    while at < stop:
        offset, end = at * (SPACING // 4), min(at + group, stop)
        while at < end:
            encrypt(stream, offset, words)
            make_uniform(&candidates[0], words, group)
            offset += 1
            for pair in range(0, group, 2):
                if at < end:
                    make_normal(&candidates[pair])
                for i in range(pair, pair + 2):
                    if at < end and fabs(candidates[i]) < <int>TRUNCATION:
                        out[at] = candidates[i]
                        at += 1


cdef void sample(Form form, floating* out, const uint64_t* stream, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """One unit of work. For BITS, `floating` gives only the size."""
    cdef uint32_t[4 * RUN * RUNS] words
    cdef floating[4 * RUN * RUNS] samples
    cdef Py_ssize_t count = stop - first, group = 16 // sizeof(floating), block
    if form == TRUNCATED_NORMAL:
        truncate(out, stream, first, stop)
        return
    for block from 0 <= block < ceil_div(count, group) by RUN:
        encrypt_run(stream, first // group + block, &words[4 * block])
    if form == BITS:
        memcpy(out + first, words, count * sizeof(floating))
    elif form == UNIFORM:
        make_uniform(out + first, words, count)
    else:
        make_uniform(&samples[0], words, count + count % 2)
        make_normals(&samples[0], ceil_div(count, 2))
        memcpy(out + first, samples, count * sizeof(floating))


cdef class Samples(RangeKernel):
    cdef Form form
    cdef Py_ssize_t item_size, unit

    def __init__(self, str form, Py_ssize_t item_size, count):
        self.form, self.item_size, self.unit = FORMS[form], item_size, 16 * RUN * RUNS // item_size
        self.sizes, self.setup_bytes = (count,), sizeof(Count)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        (<Count*>memory).samples = sizes[0]
        return divide(<Work*>memory, ceil_div(sizes[0], self.unit), sizes[0] * (20.0 if self.form > UNIFORM else 4.0))

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t unit, end
        for unit in range(start, stop):
            end = min((unit + 1) * self.unit, (<const Count*>work).samples)
            if self.item_size == 4:
                sample(self.form, <float*>operands[1], <uint64_t*>operands[0], unit * self.unit, end)
            else:
                sample(self.form, <double*>operands[1], <uint64_t*>operands[0], unit * self.unit, end)
        return OK


def permutation(const uint32_t[::1] words):
    """The Fisher-Yates shuffle of as many indices as there are words."""
    result = np.arange(words.shape[0], dtype=np.int64)
    cdef int64_t[::1] order = result
    cdef Py_ssize_t k, other
    with nogil:
        for k in range(words.shape[0]):
            other = k + words[k] % (words.shape[0] - k)
            order[k], order[other] = order[other], order[k]
    return result


cdef struct Reader:
    uint64_t* stream
    uint64_t offset


cdef struct Pair:  # the doubles of one block, which are used from the last
    double values[2]
    int left


cdef double draw(Reader* reader, Pair* pair, bint normal=False) noexcept nogil:
    cdef uint32_t block[4]
    if not pair.left:
        encrypt(reader.stream, reader.offset, block)
        reader.offset += 1
        make_uniform(&pair.values[0], block, 2)
        if normal:
            make_normal(&pair.values[0])
        pair.left = 2
    pair.left -= 1
    return pair.values[pair.left]


cdef double gamma_sample(Reader* reader, double alpha) noexcept nogil:
    """Marsaglia and Tsang (2000)."""
    cdef Pair uniforms, normals
    cdef double d = alpha + (2.0 / 3 if alpha < 1 else -1.0 / 3), x, v, u
    uniforms.left = normals.left = 0
    if not alpha > 0:
        return NAN
    if alpha == 1:
        return -log1p(-draw(reader, &uniforms))
    while True:
        x = draw(reader, &normals, True)
        v = 1 + x / (3 * sqrt(d))
        if v <= 0:
            continue
        v, u = v * v * v, draw(reader, &uniforms)
        if u < 1 - 0.0331 * (x * x) * (x * x) or log(u) < 0.5 * x * x + d * (1 - v + log(v)):
            return d * v * (pow(draw(reader, &uniforms), 1 / alpha) if alpha < 1 else 1)


cdef double poisson_sample(Reader* reader, double rate) noexcept nogil:
    """Knuth's product of uniform samples for low rates, and Hoermann's transformed rejection (1993) for the rest."""
    cdef Pair uniforms
    cdef double count = 0, product, u, v, margin
    uniforms.left = 0
    if not isfinite(rate):
        return rate
    if rate < 10:
        product = draw(reader, &uniforms)
        while product > exp(-rate):
            count, product = count + 1, product * draw(reader, &uniforms)
        return count
    cdef double b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b, scale = 1.1239 + 1.1328 / (b - 3.4)
    while True:
        u = draw(reader, &uniforms) - 0.5
        v, margin = draw(reader, &uniforms), 0.5 - fabs(u)
        count = floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count < 0 or (margin < 0.013 and v > margin):
            continue
        if log(v * scale / (a / (margin * margin) + b)) <= -rate + count * log(rate) - lgamma(count + 1):
            return count


cdef double narrow_normal_sample(bitgen_t* source, double start, double end) noexcept nogil:
    """From uniform or exponential proposals (Robert, 1995). `start` is the bound nearer zero, and the lower."""
    cdef double peak = max(start, 0.0), rate = start if start > 1e9 else (start + sqrt(start * start + 4)) / 2
    cdef double x, loss, u
    cdef bint is_flat = (end - start) * (1 + peak) <= 2.5
    if not (isfinite(start) and start <= end):
        return NAN
    while True:
        if is_flat:
            x = start + (end - start) * source.next_double(source.state)
            loss = (x - peak) * (x / 2 + peak / 2)
        else:
            x = start - log(1 - source.next_double(source.state)) / rate
            loss = (x - rate) * (x - rate) / 2
        u = source.next_double(source.state)
        if x <= end and (u <= 1 - loss or u <= exp(-loss)):
            return x


def narrow_normals(generator, const double[:] low, const double[:] high):
    cdef bitgen_t* source = <bitgen_t*>PyCapsule_GetPointer(generator.bit_generator.capsule, "BitGenerator")
    result = np.empty(low.shape[0])
    cdef double[::1] samples = result
    cdef Py_ssize_t k
    with nogil:
        for k in range(low.shape[0]):
            if low[k] + high[k] < 0:
                samples[k] = -narrow_normal_sample(source, -high[k], -low[k])
            else:
                samples[k] = narrow_normal_sample(source, low[k], high[k])
    return result


cdef class RejectionSamples(RangeKernel):
    cdef bint poisson

    def __init__(self, bint poisson, rows, columns):
        self.poisson, self.sizes, self.setup_bytes = poisson, (rows, columns), sizeof(Count)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        (<Count*>memory).samples = sizes[0]
        return divide(<Work*>memory, sizes[0] * sizes[1], 300.0 * sizes[0] * sizes[1])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t rows = (<const Count*>work).samples, columns = work.units // rows, unit
        cdef double parameter, value
        cdef Reader reader
        for unit in range(start, stop):
            reader, parameter = Reader(<uint64_t*>operands[0], SPACING * unit), (<double*>operands[1])[unit // rows]
            value = poisson_sample(&reader, parameter) if self.poisson else gamma_sample(&reader, parameter)
            (<double*>operands[2])[unit % rows * columns + unit // rows] = value
        return OK
