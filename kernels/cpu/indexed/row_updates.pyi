from tfthaw.kernels.cpu.numeric.programs import Program
from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class UpdateRows(RangeKernel):
    """Operands: an array [rows, width] for each output of `program`; updates [count, width]; scalars; int64 indices.

    All but the last are the program's inputs. For each index in turn, its outputs replace that row of the arrays.
    """

    def __init__(self, program: Program, rows: Size, width: Size, count: Size) -> None: ...
