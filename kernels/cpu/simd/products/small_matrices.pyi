from tfthaw.kernels.cpu.simd.ranges import RangeKernel

LARGEST: int
COMPILED: dict[str, int]

class SmallMatrices(RangeKernel):
    """Operands: matrices [count, size, size], right-hand sides [count, size, columns], and the result.

    An inverse has `size` columns, and a determinant, a Cholesky factor or an exponential none; these do not
    read the second operand. `lu` has one, and writes the order of the rows to that operand, as int64. `log_determinant`
    writes its logarithm there, and its sign as the result.
    """

    def __init__(self, function: str, item_size: int, count: int, size: int, columns: int) -> None: ...
