import numpy as np

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import Array

BLOCKS_PER_SAMPLE: int  # the blocks that TensorFlow sets aside for each sample

class Samples(RangeKernel):
    """From a stream to `bits`, or to `uniform`, `normal` or `truncated_normal` floats, of 4 or 8 bytes."""

    def __init__(self, form: str, item_size: int, count: Size) -> None: ...

class RejectionSamples(RangeKernel):
    """From a stream and float64 parameters, to a column of gamma or Poisson samples for each."""

    def __init__(self, poisson: bool, rows: Size, columns: Size) -> None: ...

def permutation(words: Array) -> Array: ...
def narrow_normals(generator: np.random.Generator, low: Array, high: Array) -> Array:
    """A standard normal sample between each pair of bounds, which are at most 2.5 apart or leave out -0.5 or 0.5."""
