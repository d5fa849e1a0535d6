from collections.abc import Callable, Sequence

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.products.epilogue import Epilogue
from tfthaw.kernels.cpu.simd.products.packing import PackedWeights
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import Array

class Conv(RangeKernel):
    """Operands: images or volumes of `shape`, the residual if the epilogue has one, and the output.

    If `weights` is only a shape, the filter is an operand too, the second.
    """

    def __init__(
        self, shape: Sequence[Size], window: Window, weights: PackedWeights | tuple[int, ...], epilogue: Epilogue = ...
    ) -> None: ...

class RowConv(RangeKernel):
    """As `Conv` for one group, with `weights` from `pack_rows`. Its products have a row of the filter as their columns.

    `direct` makes the kernel, for given sizes, that takes over if a filter that is an operand is not finite.
    """

    def __init__(
        self,
        shape: Sequence[Size],
        window: Window,
        weights: PackedWeights | tuple[int, ...],
        epilogue: Epilogue,
        direct: Callable[[Sequence[int]], Conv] | None = None,
    ) -> None: ...

def rows_pay(shape: Sequence[int], window: Window, outputs: int) -> bool:
    """Whether `RowConv` is likely to be faster than `Conv`."""

def pack_rows(filters: Array, scale: Array | None) -> PackedWeights | None:
    """None unless the scaled filter is finite."""

class TransposedConv(RangeKernel):
    """Operands: the gradient, the residual if the epilogue has one, and the result, which has `shape`.

    `weights` is from `pack_transposed`, or is a shape, and then the filter is the second operand. The window has no
    dilation, and its strides are small.
    """

    def __init__(
        self, shape: Sequence[Size], window: Window, weights: PackedWeights | tuple[int, ...], epilogue: Epilogue = ...
    ) -> None: ...

def transposing_pays(gradient_shape: Sequence[int], window: Window, outputs: int) -> bool:
    """Whether `TransposedConv` is likely to be faster than a convolution for each phase."""

def pack_transposed(filters: Array, window: Window) -> PackedWeights: ...
