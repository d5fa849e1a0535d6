"""Ops that find positions, in NumPy."""

import math

import numpy as np

from tfthaw.kernels.cpu.indexed.orderings import TopK
from tfthaw.kernels.cpu.indexed.positions import coordinates, unique_integers
from tfthaw.kernels.cpu.numeric.elementwise import widen
from tfthaw.kernels.cpu.runtime.parts import in_rows
from tfthaw.kernels.dtypes import INT64, Array
from tfthaw.kernels.host.textual.keys import KeyIndex
from tfthaw.kernels.host.textual.packed import bytes_of_rows, takes_packed

# NumPy is sooner done with so few keys, or with so few sorted runs, which it merges.
FEW_KEYS, FEW_RUNS = 256, 4
# A bubble sort beats a selection in each row if the rows are so short, and there are so many for each pass.
SHORT_ROW, MANY_ROWS = 27, 256
FEWEST_SHARED = 50_000  # elements, for each thread


@takes_packed
def unique(x: Array) -> tuple[Array, Array, Array]:
    if x.dtype.kind in "biu":
        firsts, places, counts = unique_integers(x)
    elif x.dtype.hasobject:
        firsts, places, counts = unique_integers(KeyIndex(True).rows(x, True))
    elif x.dtype.kind != "c":
        numbers = widen(x) + 0  # which makes -0 the same as 0
        keys = numbers.view(f"i{numbers.itemsize}").astype(INT64, copy=False)
        missing = np.flatnonzero(x != x)
        keys[missing] = np.iinfo(INT64).max - missing  # no NaN equals another; these are the bits of no number
        firsts, places, counts = unique_integers(keys)
    else:
        firsts, places, counts = _by_appearance(*np.unique(x, True, True, True, equal_nan=False)[1:])
    return x.take(firsts), places, counts


def unique_rows(x: Array) -> tuple[Array, Array, Array]:
    """As `unique` for the slices along the first axis, but with the position of each in place of its contents."""
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    if rows.dtype.hasobject:
        rows = KeyIndex(True).rows(rows, True).reshape(rows.shape)
    elif rows.dtype.kind not in "biu":
        rows = widen(rows) + 0  # which makes -0 the same as 0
    numbers = KeyIndex(True).rows(bytes_of_rows(rows), True)
    if rows.dtype.kind in "fc" and (is_missing := np.isnan(rows)).any():  # no NaN equals another
        missing = np.flatnonzero(is_missing.any(1))
        numbers[missing] = len(rows) + missing
    return unique_integers(numbers)


def _by_appearance(firsts: Array, inverse: Array, counts: Array) -> tuple[Array, Array, Array]:
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse], counts[order]


def stable_order(keys: Array) -> Array:
    """The order that sorts a vector of integers."""
    if len(keys) < FEW_KEYS or np.count_nonzero(keys[1:] < keys[:-1]) < FEW_RUNS:
        return keys.argsort(kind="stable")
    order = np.empty(len(keys), INT64)
    TopK(INT64, INT64, 1, len(keys), len(keys))(np.invert(keys, dtype=INT64), np.empty_like(order), order)
    return order


def rounds(indices: Array) -> tuple[Array, Array]:
    _, places, counts = unique_integers(indices)
    turns = coordinates(counts)[:, 1]
    return stable_order(places)[stable_order(turns)], np.append(0, np.bincount(turns).cumsum())


def row_keys(indices: Array) -> tuple[Array, list[int]] | None:
    """Each row's flat position in the least shape that holds all, and that shape. None if few, or too far apart."""
    if len(indices) < FEW_KEYS or not indices.size or indices.min() < 0:
        return None
    spans = [int(column.max()) + 1 for column in indices.T]
    if math.prod(spans) > np.iinfo(INT64).max:
        return None
    keys = indices[:, 0].astype(INT64)
    for column, span in zip(indices.T[1:], spans[1:], strict=True):
        keys *= span
        keys += column
    return keys, spans


def row_major_order(indices: Array) -> Array:
    """The stable order that sorts rows of integers."""
    if packed := row_keys(indices):
        return stable_order(packed[0])
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def _bubbled(x: Array, count: int, rising: np.ufunc, sinking: np.ufunc) -> Array:
    """What rises last in so many passes of a bubble sort, of all rows at once."""
    columns = list(np.ascontiguousarray(np.moveaxis(x, -1, 0)))
    for _ in range(count):
        top = columns.pop()
        for k, column in enumerate(columns):
            top, columns[k] = rising(top, column), sinking(top, column)
    return top[..., None]


def kth_largest(x: Array, k: Array) -> Array:
    """Along the last axis, which is kept. NaN is the largest of all."""
    if not k:
        return x[..., :0]
    length, place = x.shape[-1], x.shape[-1] - int(k)
    passes = min(int(k), place + 1)
    if length <= SHORT_ROW and x.size >= MANY_ROWS * length * passes:
        order = (np.maximum, np.fmin) if passes == k else (np.fmin, np.maximum)
        return _bubbled(widen(x), passes, *order).astype(x.dtype, copy=False)
    return in_rows(lambda rows: np.partition(widen(rows), place)[..., [place]], x, FEWEST_SHARED).astype(x.dtype)


def searchsorted(rows: Array, values: Array, *, right: bool) -> Array:
    found = np.empty(values.shape, np.int64)
    for position, (row, wanted) in enumerate(zip(widen(rows), widen(values), strict=True)):
        found[position] = row.searchsorted(wanted, "right" if right else "left")
    if not right:  # nothing is less than NaN
        found[values != values] = 0
    return found
