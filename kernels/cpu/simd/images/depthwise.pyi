from collections.abc import Callable, Sequence

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.products.epilogue import Epilogue
from tfthaw.kernels.cpu.simd.products.packing import PackedWeights
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import Array

class DepthwiseConv(RangeKernel):
    """Operands: images or volumes of `shape`, the residual if the epilogue has one, and the output.

    `weights` is [window..., inputs of a group, outputs], and is not copied. If it is only a shape, the filter is an
    operand too, the second. The groups must be ones that `suits` accepts.
    """

    def __init__(
        self, shape: Sequence[Size], window: Window, weights: Array | tuple[int, ...], epilogue: Epilogue = ...
    ) -> None: ...
    def follow_with(self, pointwise: PackedWeights, epilogue: Epilogue, residual_padding: int) -> None:
        """Before any run: multiply each pixel of the result by a matrix.

        The residual is then this epilogue's, and lacks `residual_padding` channels of zeros at its end.
        """

class TransposedDepthwise(RangeKernel):
    """Operands: the gradient, a filter of one output for each channel, and the result, which has `shape`.

    The window is as for `TransposedConv`. If the filter is not finite, `redo` takes the two operands and that shape.
    """

    def __init__(self, shape: Sequence[Size], window: Window, redo: Callable[[Array, Array, Array], Array]) -> None: ...

def suits(groups: int, depth: int, outputs: int, window: Window) -> bool:
    """Whether groups of `depth` inputs each are too narrow for `Conv`, and narrow enough for `DepthwiseConv`."""
