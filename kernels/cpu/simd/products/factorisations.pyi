from typing import Any

import numpy as np

from tfthaw.kernels.cpu.simd.ranges import RangeKernel

LARGEST: dict[str, int]
LARGEST_ALONE: dict[str, int]
FACTORISED: dict[str, int]
BY_SCHUR: dict[str, int]

class Factorisation(RangeKernel):
    """Operands: matrices [count, rows, columns], and the results of that row of `linalg.FUNCTIONS`.

    The first result is real, and NaN for a matrix that it leaves to LAPACK. There is no QR of complex matrices.
    """

    def __init__(self, function: str, dtype: np.dtype[Any], count: int, rows: int, columns: int) -> None: ...

class Schur(RangeKernel):
    """Operands, all complex128: matrices [count, size, size], and the results of that row of `linalg.FUNCTIONS`.

    Eigenvalues come in any order.
    The last result has a NaN for a matrix that it leaves to another method.
    """

    def __init__(self, function: str, count: int, size: int) -> None: ...

class SchurAlone(RangeKernel):
    """As `Schur`, but a matrix at a time, of that dtype.

    A real eigenvalue of a real matrix is exactly real. A root is all infinite where TensorFlow finds none.
    """

    def __init__(self, function: str, count: int, size: int, dtype: np.dtype[Any]) -> None: ...
