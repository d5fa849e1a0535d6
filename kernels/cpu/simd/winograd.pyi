from collections.abc import Sequence

from tfthaw.kernels.cpu.simd.epilogue import Epilogue
from tfthaw.kernels.cpu.simd.packing import PackedWeights
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.cpu.windows import Window
from tfthaw.kernels.dtypes import Array

def best_tile(shape: Sequence[int], window: Window, outputs: int) -> int | None:
    """The tile, 2 or 4, that suits an ungrouped convolution of NHWC images of `shape`; None if `Conv` is better."""

class WinogradWeights:
    """A filter [3, 3, inputs, channels], transformed and packed for one tile. `scale` multiplies each channel."""

    shape: tuple[int, ...]
    tile: int
    points: PackedWeights
    def __init__(self, weights: Array, tile: int, scale: Array | None = None) -> None: ...

class WinogradConv(RangeKernel):
    """Takes the operands of `Conv`. An infinity or NaN in the image can turn a whole tile of outputs into NaN."""

    def __init__(
        self, shape: Sequence[int], window: Window, weights: WinogradWeights, epilogue: Epilogue = ...
    ) -> None: ...
