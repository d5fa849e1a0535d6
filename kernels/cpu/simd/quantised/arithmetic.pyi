from collections.abc import Mapping
from typing import Any

from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import Array

class ByteTerm:
    """`(x - zero) << places`, rescaled if there is a mantissa. `x` is unsigned, so with 128 added if it `is_signed`."""

    def __init__(
        self, is_signed: bool, zero: int, places: int, mantissa: Array | None = None, shift: Array | int = 0
    ) -> None: ...

class ByteArithmetic(RangeKernel):
    """Operands: bytes [outer, repeats, inner], which are the `sizes`; bytes [outer, 1, inner]; the result.

    The operation is `add`, `sub` or `mul`, and `scaling` has the arguments of a Requantisation after its bias.
    """

    def __init__(
        self,
        operation: str,
        first: ByteTerm,
        second: ByteTerm,
        sizes: tuple[Size, Size, Size],
        scaling: Mapping[str, Any],
    ) -> None: ...
