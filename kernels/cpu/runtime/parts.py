"""Shares a slow NumPy or SciPy function among the threads of the pool. Those release the GIL while they compute.

It is not for LAPACK, whose own threads have deadlocked under Wine when two others called it at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.dtypes import Array


def in_parts(function: Callable[..., Any], operands: tuple[Array, ...], fewest: int) -> Any:
    """For a function of each element alone. A part has `fewest` elements or more."""
    shape = np.broadcast(*operands).shape
    parts = min(pool.available_threads(), math.prod(shape) // fewest)
    if parts < 2:
        return function(*operands)
    pieces = [np.array_split(np.broadcast_to(x, shape).ravel(), parts) if x.ndim else [x] * parts for x in operands]

    def compute(part: int) -> Any:
        with np.errstate(all="ignore"):
            return function(*(each[part] for each in pieces))

    return np.concatenate(pool.map_tasks(compute, parts)).reshape(shape)
