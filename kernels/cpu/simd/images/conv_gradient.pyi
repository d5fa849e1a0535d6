from collections.abc import Callable, Sequence

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import Array

class FilterGradient(RangeKernel):
    """Operands: images or volumes of `shape`, the gradient of the convolution's output, and that of its filter.

    It skips the padding, whose products matter if they are NaN. So `redo` replaces a result that is not finite.
    The `likely_width` of the images only helps to choose a way.
    """

    def __init__(
        self,
        shape: Sequence[Size],
        window: Window,
        groups: int,
        outputs: int,
        redo: Callable[[Array, Array], Array],
        likely_width: int = ...,
    ) -> None: ...
