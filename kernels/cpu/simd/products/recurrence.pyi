from collections.abc import Callable

from tfthaw.kernels.cpu.neural.cells import Cell, Schedule
from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.ranges import RangeKernel

class Recurrence(RangeKernel):
    """Operands: whatever the cell and the schedule number.

    If an index leaves its sequence, `fail` gets the number of the first such access, the index, and the length.
    """

    def __init__(self, cell: Cell, schedule: Schedule, batch: Size, fail: Callable[[int, int, int], None]) -> None: ...
