"""Sets along the last axis of dense and sparse tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.cpu.indexed.positions import is_ordered
from tfthaw.kernels.dtypes import INT64, Array
from tfthaw.kernels.host.composite.merging import select_members, sorted_sets
from tfthaw.kernels.host.composite.sparse import Sparse, check_bounds, in_order, merged, run_starts, tensors
from tfthaw.kernels.host.textual.keys import KeyIndex
from tfthaw.kernels.host.textual.rows import splits_of

_ONLY_FIRST, _ONLY_SECOND, _BOTH = 2, 4, 8
_KEPT = {"a-b": _ONLY_FIRST, "b-a": _ONLY_SECOND, "intersection": _BOTH, "union": _ONLY_FIRST | _ONLY_SECOND | _BOTH}


class Sets(NamedTuple):
    """Those that are not empty, in order. Their values may repeat."""

    indices: Array
    lengths: Array
    values: Array
    shape: list[int]


def _as_sets(parts: Sequence[Array], validate: bool) -> Sets:
    """From a dense tensor, or the parts of a sparse one."""
    shape = list(parts[0].shape) if len(parts) == 1 else tensors(parts)[0].shape.tolist()
    if len(shape) < 2:
        raise ShapeError(f"sets need rank 2 or more, not the shape {shape}")
    if len(parts) == 1:
        indices = np.indices(shape[:-1] if parts[0].size else [0] * (len(shape) - 1), INT64)
        count = indices[0].size
        return Sets(indices.reshape(len(indices), count).T, np.full(count, shape[-1]), parts[0].ravel(), shape)
    check_bounds(Sparse(*parts))
    indices, values = parts[:2]
    if not is_ordered(indices):
        if validate:
            raise InputError("sparse indices must be in order, and must not repeat")
        indices, values = in_order(indices, values)
    starts = np.flatnonzero(run_starts(indices[:, :-1]))
    return Sets(indices.take(starts, 0)[:, :-1], np.append(starts[1:], len(values)) - starts, values, shape)


def _codes(*values: Array) -> Sequence[Array]:
    """Integers that are equal where the values are."""
    if not values[0].dtype.hasobject:
        return values
    index = KeyIndex(True)
    return [index.rows(each, True) for each in values]


def _splits_among(count: int, places: Array, sets: Sets) -> Array:
    lengths = np.zeros(count, INT64)
    lengths[places] = sets.lengths
    return splits_of(lengths)


def combine(*parts: Array, first_parts: int, operation: str, validate: bool) -> Sparse:
    """Each resulting set is sorted. The first operand is the first `first_parts` arrays."""
    a, b = _as_sets(parts[:first_parts], validate), _as_sets(parts[first_parts:], validate)
    if a.shape[:-1] != b.shape[:-1]:
        raise ShapeError(f"the shapes may differ only in the last axis: {a.shape} and {b.shape}")
    if operation.lower() not in _KEPT:
        raise InputError(f"the set operation must be one of {', '.join(_KEPT)}, not {operation!r}")
    rows, a_places, b_places = merged(a.indices, b.indices)
    a_splits, b_splits = _splits_among(len(rows), a_places, a), _splits_among(len(rows), b_places, b)
    a_codes, b_codes = _codes(a.values, b.values)
    members, splits = select_members(a_codes, a_splits, b_codes, b_splits, _KEPT[operation.lower()])
    values, sizes = np.concatenate([a.values, b.values]).take(members), splits[1:] - splits[:-1]
    indices = np.column_stack([rows, -splits[:-1]]).repeat(sizes, 0)
    indices[:, -1] += np.arange(len(values))
    return Sparse(indices, sorted_sets(values, splits), np.array([*a.shape[:-1], sizes.max(initial=0)], INT64))


def sizes(*parts: Array, validate: bool) -> tuple[Array, Array]:
    """The index of each set that is not empty, and its size."""
    x = _as_sets(parts, validate)
    (codes,), bounds = _codes(x.values), splits_of(x.lengths)
    splits = select_members(codes, bounds, codes[:0], np.zeros_like(bounds), _ONLY_FIRST)[1]
    return x.indices, splits[1:] - splits[:-1]
