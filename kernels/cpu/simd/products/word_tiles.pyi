from collections.abc import Mapping

from tfthaw.kernels.dtypes import Array

WORDS: Mapping[str, int]  # by the name of each dtype that this processor multiplies

class PackedWords:
    """The right side of a product: a matrix of a dtype in WORDS."""

    depth: int
    columns: int
    def __init__(self, matrix: Array) -> None: ...
