from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class ComplexProducts(RangeKernel):
    """Operands: [count, rows, depth], [count, depth, columns] and the result, all complex64 or all complex128."""

    def __init__(self, item_size: int, count: int, rows: int, depth: int, columns: int) -> None: ...
