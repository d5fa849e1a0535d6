from collections.abc import Sequence

from tfthaw.kernels.cpu.programs import Program
from tfthaw.kernels.cpu.scatter import Ingredient

def fits(program: Program, width: int) -> bool: ...

class RowRecipe:
    """`program` takes and gives float32, and holds nothing wider on the way. It has an ingredient for each input."""

    operand_count: int
    def __init__(self, program: Program, width: int, ingredients: Sequence[Ingredient]) -> None: ...
