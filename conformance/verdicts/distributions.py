"""Whether two engines draw a random result from the same distribution.

The test is Kolmogorov and Smirnov's, which assumes nothing of the distribution. It is applied to single elements, and
to figures of whole draws, which show a small error that all the elements share.
"""

import math
from collections.abc import Sequence
from statistics import mean, pstdev

import numpy as np

from tfthaw.conformance.verdicts.tolerances import Tolerance
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

DRAWS = 64
FALSE_ALARMS = 1e-7  # the chance that a right result is refused
ELEMENTS_KEPT = 1 << 14  # of each draw, evenly spaced
_LARGE = 1e100  # stands for an infinity


def numbers_of(result: Array) -> Array:
    """What is kept of one draw."""
    flat = result.reshape(-1)[:: max(math.ceil(result.size / ELEMENTS_KEPT), 1)]
    if result.dtype == dtypes.STRING:
        return np.array([int.from_bytes(item[:6].ljust(6), "big") for item in flat], np.float64)
    if dtypes.is_complex(result.dtype):
        flat = np.concatenate([flat.real, flat.imag])
    return np.nan_to_num(flat.astype(np.float64), nan=2 * _LARGE, posinf=_LARGE, neginf=-_LARGE)


def disagreement(expected: Sequence[Array], actual: Sequence[Array], tolerance: Tolerance) -> str | None:
    """Each has `numbers_of` as many draws. Tells how they differ, if they do."""
    draws = [*expected, *actual]
    # Sums and squares of the largest float64 numbers would overflow.
    unit = max(1.0, *(float(np.abs(draw).max(initial=0)) / _LARGE / 2 for draw in draws))
    draws, tolerance = [draw / unit for draw in draws], tolerance._replace(atol=tolerance.atol / unit)
    is_regular = len({draw.size for draw in draws}) == 1
    centre = np.mean(draws, axis=0) if is_regular else 0.0
    figures = {
        "the number of elements": lambda draw: draw.size / unit,
        "the mean": lambda draw: draw.sum() / max(draw.size, 1),
        "the least element": lambda draw: draw.min(initial=_LARGE),
        "the largest element": lambda draw: draw.max(initial=-_LARGE),
        "the spread": lambda draw: np.abs(draw - centre).sum() / max(draw.size, 1),
    }
    table = np.array([[figure(draw) for figure in figures.values()] for draw in draws], np.float64)
    # The mean and the spread have the rounding errors of the elements that they come from.
    sizes = np.abs(table)
    sizes[:, [1, 4]] = np.mean([np.abs(draw).sum() / max(draw.size, 1) for draw in draws])
    if (column := _first_apart(table, sizes, tolerance)) is not None:
        return _described(list(figures)[column], table[:, column], unit)
    if is_regular and (column := _first_apart(table := np.array(draws), np.abs(table), tolerance)) is not None:
        return _described("one of the elements", table[:, column], unit)
    return None


def _first_apart(table: Array, sizes: Array, tolerance: Tolerance) -> int | None:
    """The first column whose two halves lie too far apart, after each value has been given its tolerance."""
    count = len(table) // 2
    gap = math.ceil(math.sqrt(count * math.log(2 * max(table.shape[1], 1) / FALSE_ALARMS)))
    slack = tolerance.atol + tolerance.rtol * sizes
    lower, upper = (np.sort((table + sign * slack).reshape(2, count, -1), axis=1) for sign in (-1, 1))
    apart = np.flatnonzero((upper[:, gap - 1 :] < lower[::-1, : count - gap + 1]).any(axis=(0, 1)))
    return int(apart[0]) if apart.size else None


def _described(figure: str, values: Array, unit: float) -> str:
    halves = values.reshape(2, -1).tolist()
    expected, actual = (f"{mean(half) * unit:.4g} +- {pstdev(half) * unit:.2g}" for half in halves)
    return f"over {len(values) // 2} draws, {figure} should be {expected}, but is {actual}"
