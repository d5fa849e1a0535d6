from collections.abc import Sequence

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class Resize(RangeKernel):
    """The core op resize, from NHWC images of `shape` to a new height and width."""

    def __init__(
        self, shape: Sequence[Size], size: Sequence[Size], item_size: int, method: str, coordinates: str
    ) -> None: ...

class CropAndResize(RangeKernel):
    """The core op crop_and_resize. `grids` has the number of crops, their height and their width."""

    def __init__(self, shape: Sequence[Size], grids: Sequence[Size], index_size: int, fill: float) -> None: ...

class WeightedTaps(RangeKernel):
    """Operands: x [outer, old, inner], int64 indices and weights [new, taps], and the sums [outer, new, inner]."""

    def __init__(self, outer: Size, old: Size, inner: Size, new: Size, taps: Size) -> None: ...

class SpreadTaps(WeightedTaps):
    """Its transpose, whose first operand is [outer, new, inner] and whose result is [outer, old, inner]."""
