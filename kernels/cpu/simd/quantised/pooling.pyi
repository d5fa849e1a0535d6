from collections.abc import Sequence

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class ByteMaxPool(RangeKernel):
    """Operands: NHWC images of `shape`, of int8 or uint8; the result."""

    def __init__(self, shape: Sequence[Size], window: Window, is_signed: bool) -> None: ...
