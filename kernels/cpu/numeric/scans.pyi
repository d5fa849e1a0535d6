from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel
from tfthaw.kernels.dtypes import DType

class Scan(RangeKernel):
    """The running `sum`, `prod` or, of floats, `logsumexp` along the middle axis of x [outer, length, inner].

    Half precision is rounded at each step.
    """

    def __init__(
        self,
        function: str,
        dtype: DType,
        outer: Size,
        length: Size,
        inner: Size,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> None: ...
