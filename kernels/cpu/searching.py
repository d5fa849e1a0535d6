"""Ops that find positions, in NumPy."""

import numpy as np

from tfthaw.kernels.cpu.elementwise import widen
from tfthaw.kernels.dtypes import Array


def nonzero(x: Array) -> Array:
    return np.argwhere(x)


def unique(x: Array) -> tuple[Array, Array, Array]:
    _, firsts, inverse, counts = np.unique(widen(x), True, True, True, equal_nan=False)
    order = np.argsort(firsts)
    return x[firsts[order]], np.argsort(order)[inverse], counts[order]


def searchsorted(rows: Array, values: Array, *, right: bool) -> Array:
    found = np.empty(values.shape, np.int64)
    for position, (row, wanted) in enumerate(zip(widen(rows), widen(values), strict=True)):
        found[position] = np.searchsorted(row, wanted, "right" if right else "left")
    return found
