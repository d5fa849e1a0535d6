from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class ComplexElimination(RangeKernel):
    """Operands: [count, size, size], and a second one. Both are worked on in place.

    For `lu`, the first becomes its factors, and the second gets the order of the rows in int64. For `lower_solve` and
    `upper_solve`, the second is [count, size, columns], and becomes the solution.
    """

    def __init__(self, function: str, item_size: int, count: int, size: int, columns: int) -> None: ...
