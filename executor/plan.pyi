from collections.abc import Sequence
from typing import Any

from tfthaw.executor.instructions import Instruction, Place
from tfthaw.graph.ir import Origin
from tfthaw.kernels.dtypes import Array

class Plan:
    arena_size: int
    origins: list[Origin | None]
    python_calls: int
    def __init__(
        self,
        code: Sequence[Instruction],
        inputs: Sequence[Place],
        results: Sequence[Place],
        arena_size: int,
        arenas: list[Array],
        threads: int | None,
    ) -> None: ...
    def run(self, inputs: Sequence[Any], timeout: float | None = None, times: Array | None = None) -> list[Any]: ...
