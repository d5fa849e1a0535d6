from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class Fourier(RangeKernel):
    """Along the middle axis of x [outer, given, inner], which is cropped or padded to `length`.

    That has no prime factor above 31. The operands are x, exp(-2 pi i k / length) for each k, and the result, which
    may be x if it has its shape and dtype.
    """

    def __init__(self, inverse: bool, real: bool, outer: int, given: int, length: int, inner: int) -> None: ...
