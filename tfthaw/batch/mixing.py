"""Finds out by trial whether a row's result depends on the other rows of its batch."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from tfthaw.errors import InputError
from tfthaw.graph.resources import Resources
from tfthaw.graph.types import Resource
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

PROBE_ROWS = 4
_RUNS = 6  # in one probe
_ROWS_PER_PROBED_ROW = 100
_ROWS_PER_LONE_ROW = 32
# Shares of a result's magnitude that rounding may account for.
_ROUNDING, _HALF_ROUNDING, _OTHER_KERNEL = 1e-4, 2e-2, 2e-2

Arrays = dict[str, Array]


class MixingProbe:
    """Tries the first batch, and then one now and then, since some models mix only some rows.

    A trial of a few rows misses a rare one that moves all its neighbours, so a row of each batch is also scored alone.
    """

    def __init__(self, generators: Collection[Resource], fixed_rows: int | None) -> None:
        self._generators, self._fixed_rows = generators, fixed_rows
        self._rows_to_wait = self._rows_to_lone_row = 0
        self._steady: list[str] = []  # the results that two runs agree on

    def check(self, run: Callable[[Arrays], Arrays], feeds: Arrays, results: Arrays, resources: Resources) -> None:
        rows = len(next(iter(feeds.values())))
        self._rows_to_wait -= rows
        self._rows_to_lone_row -= rows
        if rows > 1 and self._rows_to_wait <= 0:
            self._try_few_rows(run, feeds, rows, resources)
        if rows > 1 and self._rows_to_lone_row <= 0 and not (self._fixed_rows or self._generators):
            self._try_lone_row(run, feeds, results, rows)

    def _try_lone_row(self, run: Callable[[Arrays], Arrays], feeds: Arrays, results: Arrays, rows: int) -> None:
        row, self._rows_to_lone_row = slice(rows // 2, rows // 2 + 1), _ROWS_PER_LONE_ROW
        alone = run({name: array[row] for name, array in feeds.items()})
        names = [name for name in self._steady if name in results]
        if moved := [name for name in names if not _agree(results[name][row], alone[name], _ROUNDING)]:
            # As many rows take the same kernels, so rounding no longer explains it.
            copies = run({name: array[row].repeat(rows, 0) for name, array in feeds.items()})
            self._compare(moved, results, row.start, copies, row.start)

    def _try_few_rows(self, run: Callable[[Arrays], Arrays], feeds: Arrays, rows: int, resources: Resources) -> None:
        streams = {resources[each]: resources[each].snapshot() for each in self._generators}

        def trial(picks: Sequence[int]) -> Arrays:
            """Each draws the same random numbers, which the job then draws too."""
            results = run({name: array[list(picks)] for name, array in feeds.items()})
            for generator, state in streams.items():
                generator.restore(state)
            return results

        unlike = _unlike_the_first(feeds)
        picks = [*range(rows)] if self._fixed_rows else [0, *_spread(unlike or range(1, rows), PROBE_ROWS - 1)]
        together, again = trial(picks), trial(picks)
        steady = self._steady = [name for name in together if _agree(together[name], again[name])]
        for place in (0, len(picks) - 1):
            among_copies = trial([picks[place]] * len(picks))
            self._compare(steady, together, place, among_copies, place)
            if not streams:  # or else each copy has random numbers of its own
                self._compare(steady, among_copies, 0, among_copies, 1, _OTHER_KERNEL)
                self._compare(steady, among_copies, 0, among_copies, len(picks) - 1, _OTHER_KERNEL)
        if not self._fixed_rows and not streams:
            # Another number of rows may take other kernels, whose rounding may tip one integer result, but hardly two.
            first = trial(picks[:1])
            floats = [name for name in steady if dtypes.is_float(together[name].dtype)]
            tipped = [name for name in steady if not _agree(together[name][:1], first[name])]
            self._compare([*floats, *tipped], together, len(picks) - 1, trial(picks[-1:]), 0, _OTHER_KERNEL)
        if unlike:
            self._rows_to_wait = _ROWS_PER_PROBED_ROW * _RUNS * len(picks)

    def _compare(self, names: list[str], first: Arrays, row: int, second: Arrays, other: int, share: float = 0) -> None:
        for name in names:
            if not _agree(first[name][row : row + 1], second[name][other : other + 1], share, first[name]):
                alone = "" if self._fixed_rows else ", or score each row alone with --batch-size 1"
                raise InputError(
                    f"the model mixes the rows of a batch: a row's result in {name} depends on the other rows or on "
                    "its place, as with batch normalisation in training mode; "
                    f"feed any training switch with --input NAME=false{alone}"
                )


def _unlike_the_first(feeds: Mapping[str, Array]) -> list[int]:
    differs = [(array != array[:1]).any(tuple(range(1, array.ndim))) for array in feeds.values()]
    return np.flatnonzero(np.any(differs, 0)).tolist()


def _spread(items: Sequence[int], count: int) -> list[int]:
    return [items[k] for k in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def _agree(first: Array, second: Array, share: float = 0, scale: Array | None = None) -> bool:
    if np.array_equal(first, second):
        return True
    if first.shape != second.shape or not (dtypes.is_float(first.dtype) or dtypes.is_complex(first.dtype)):
        return False
    sizes = np.nan_to_num(abs((first if scale is None else scale).astype(np.complex128)), nan=0, posinf=0)
    magnitude = sizes.max(initial=0) if share else _by_column(sizes)
    bound = magnitude * max(share, _HALF_ROUNDING if dtypes.is_half(first.dtype) else _ROUNDING)
    return np.allclose(first.astype(np.complex128), second.astype(np.complex128), 0, bound, equal_nan=True)


def _by_column(sizes: Array) -> Array:
    """So that a column of timestamps does not hide one of scores. The smallest may be all rounding, and are raised."""
    columns = sizes.max(tuple(range(max(sizes.ndim - 1, 1))), initial=0, keepdims=True)
    return np.maximum(columns, np.quantile(columns[columns > 0], 0.1, method="lower")) if columns.any() else columns
