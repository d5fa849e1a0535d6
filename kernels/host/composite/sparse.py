"""Rearranging and merging sparse tensors. Each is three arrays: indices, values and shape."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfthaw.errors import BadIndexError, InputError, ShapeError
from tfthaw.kernels.cpu.indexed.positions import is_ordered, nonzero
from tfthaw.kernels.cpu.indexed.scatter import scatter
from tfthaw.kernels.cpu.indexed.searching import row_keys, row_major_order, stable_order
from tfthaw.kernels.cpu.indexed.segments import segment_reduce
from tfthaw.kernels.cpu.numeric.elementwise import BINARY, widen
from tfthaw.kernels.dtypes import INT64, Array
from tfthaw.kernels.host.composite.merging import merge_rows, subsequence
from tfthaw.kernels.indexing import check_indices

DENSE_ENOUGH = 8  # places for each index, up to which marking them is quicker than sorting


class Sparse(NamedTuple):
    indices: Array
    values: Array
    shape: Array


def tensors(parts: Sequence[Array]) -> list[Sparse]:
    """The sparse tensors whose parts follow each other."""
    found = [Sparse(*parts[k : k + 3]) for k in range(0, len(parts), 3)]
    for indices, values, shape in found:
        if values.ndim != 1 or shape.ndim != 1 or indices.shape != values.shape + shape.shape:
            shapes = ", ".join(str(list(part.shape)) for part in (indices, values, shape))
            raise ShapeError(f"the indices, values and shape of a sparse tensor do not fit together: {shapes}")
    return found


def check_bounds(x: Sparse) -> None:
    if len(x.indices) and (
        x.indices.min(initial=0) < 0 or (np.array([each.max() for each in x.indices.T]) >= x.shape).any()
    ):
        outside = ((x.indices < 0) | (x.indices >= x.shape)).any(axis=1)
        raise BadIndexError(f"the index {x.indices[outside.argmax()].tolist()} is outside {x.shape.tolist()}")


def run_starts(indices: Array) -> Array:
    """Which rows differ from the one before."""
    is_first = np.zeros(len(indices), bool)
    is_first[:1] = True
    for column in indices.T:
        is_first[1:] |= column[1:] != column[:-1]
    return is_first


def distinct_rows(indices: Array) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them."""
    keys, shape = row_keys(indices) or (None, [])
    if keys is not None and math.prod(shape) <= DENSE_ENOUGH * len(keys):
        is_present = np.zeros(shape, bool)
        is_present.ravel()[keys] = True
        return nonzero(is_present), is_present.cumsum().take(keys) - 1
    order = row_major_order(indices) if keys is None else stable_order(keys)
    ordered = indices.take(order, 0)
    is_first = run_starts(ordered)
    places = np.empty(len(order), INT64)
    places[order] = is_first.cumsum() - 1
    return ordered.compress(is_first, 0), places


def merged(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The rows of two matrices merged as if both were in order, and the places among them of the rows of each."""
    a_places, b_places, count = merge_rows(a, b)
    rows = np.empty((count, a.shape[1]), INT64)
    for places, given in (a_places, a), (b_places, b):
        scatter(rows, places, given, combiner="replace", out=rows)
    return rows, a_places, b_places


def in_order(indices: Array, values: Array) -> tuple[Array, Array]:
    if is_ordered(indices):
        return indices, values
    order = row_major_order(indices)
    return indices.take(order, 0), values[order]


def _axis(axis: int, x: Sparse) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ShapeError(f"axis {axis} is out of range for a sparse tensor of rank {len(x.shape)}")
    return axis % len(x.shape)


def reorder(*parts: Array) -> tuple[Array, Array]:
    return in_order(*tensors(parts)[0][:2])


def concat(*parts: Array, axis: int) -> Sparse:
    pieces = tensors(parts)
    along = np.arange(len(pieces[0].shape)) == _axis(axis, pieces[0])
    if any(len(each.shape) != len(along) or (each.shape != pieces[0].shape)[~along].any() for each in pieces):
        raise ShapeError(f"parts may differ only along axis {axis}: {[each.shape.tolist() for each in pieces]}")
    offsets = np.cumsum([0, *(each.shape[axis] for each in pieces)])
    indices = np.concatenate([each.indices + along * offset for each, offset in zip(pieces, offsets, strict=False)])
    values = np.concatenate([each.values for each in pieces])
    return Sparse(*in_order(indices, values), np.where(along, offsets[-1], pieces[0].shape))


def window(start: Array, size: Array, *parts: Array) -> Sparse:
    """What lies inside a block, which is cut to the tensor's shape."""
    (x,) = tensors(parts)
    if start.shape != x.shape.shape or size.shape != x.shape.shape:
        raise ShapeError(f"start and size must each have {len(x.shape)} elements")
    if (start < 0).any() or (size < 0).any():
        raise InputError(f"start and size cannot be negative: {start.tolist()} and {size.tolist()}")
    inside = np.ones(len(x.values), bool)
    for column, first, length in zip(x.indices.T, start, size, strict=True):  # NumPy is slow along short rows
        offsets = column - first
        inside &= (offsets >= 0) & (offsets < length)
    indices = x.indices.compress(inside, 0)
    for column, first in zip(indices.T, start, strict=True):
        column -= first
    return Sparse(indices, x.values.compress(inside), np.minimum(x.shape - start, size).clip(0))


def window_places(inside: Array, indices: Array) -> tuple[Array]:
    """Where the indices inside a window were among all."""
    if (places := subsequence(inside, indices)) is None:
        raise InputError("the indices of a slice must be among those of the whole, in the same order")
    return (places,)


def split(axis: Array, *parts: Array, count: int) -> list[Array]:
    """All indices, all values, then all shapes. The first parts take what does not divide evenly."""
    (x,) = tensors(parts)
    split_axis = _axis(int(axis), x)
    length, column = int(x.shape[split_axis]), x.indices[:, split_axis]
    if count > length:
        raise InputError(f"an axis of size {length} cannot be split into {count} parts")
    check_indices(column, length)
    size, longer = divmod(length, count)
    sizes = size + (np.arange(count) < longer)
    owners = np.maximum(column // (size + 1), (column - longer) // size) if longer else column // size
    order = owners.astype(np.min_scalar_type(count)).argsort(kind="stable")  # by radix, for so narrow a dtype
    indices, values = x.indices.take(order, 0), x.values.take(order)
    rows = [slice(*bounds) for bounds in pairwise(owners.take(order).searchsorted(np.arange(count + 1)).tolist())]
    for each, start in zip(rows, (sizes.cumsum() - sizes).tolist(), strict=True):
        indices[each, split_axis] -= start
    shapes = np.tile(x.shape, (count, 1))
    shapes[:, split_axis] = sizes
    return [*(indices[each] for each in rows), *(values[each] for each in rows), *shapes]


def combine(*parts: Array, combiner: str) -> tuple[Array, Array, Array, Array]:
    """The merged indices of two tensors, a function of their values there, and the places of the values of each."""
    a, b = tensors(parts)
    if not np.array_equal(a.shape, b.shape):
        raise ShapeError(f"the operands must have one shape: {a.shape.tolist()} and {b.shape.tolist()}")
    indices, a_places, b_places = merged(a.indices, b.indices)
    first, second = np.zeros((2, len(indices)), a.values.dtype)
    first[a_places], second[b_places] = a.values, b.values
    return indices, BINARY[combiner](first, second), a_places, b_places


def add(threshold: Array, *parts: Array) -> tuple[Array, ...]:
    """As `combine`. A sum of two stored values is left out, with the place -1, if it is smaller than the threshold."""
    indices, sums, *places = combine(*parts, combiner="add")
    kept = np.abs(sums) >= threshold
    if kept.all():
        return indices, sums, *places
    kept |= np.bincount(np.concatenate(places), minlength=len(sums)) == 1
    new_places = kept.cumsum() * kept - 1
    return indices.compress(kept, 0), sums.compress(kept), *map(new_places.take, places)


def _reduce_groups(values: Array, groups: Array, reduction: str) -> Array:
    order = stable_order(groups)
    return segment_reduce(values[order], groups[order], reduction=reduction)


def reduce(axes: Array, *parts: Array, reduction: str, keep_dims: bool) -> Sparse:
    (x,) = tensors(parts)
    kept = ~np.isin(np.arange(len(x.shape)), [_axis(axis, x) for axis in axes.ravel().tolist()])
    indices, groups = distinct_rows(x.indices * kept if keep_dims else x.indices[:, kept])
    shape = np.where(kept, x.shape, 1) if keep_dims else x.shape[kept]
    return Sparse(indices, _reduce_groups(x.values, groups, reduction), shape)


def softmax(*parts: Array) -> tuple[Array]:
    """Over the stored values along the last axis. The results are in row-major order."""
    (x,) = tensors(parts)
    if len(x.shape) < 2:
        raise ShapeError(f"a sparse softmax needs rank 2 or more, not the shape {x.shape.tolist()}")
    indices, values = in_order(x.indices, widen(x.values))
    groups = run_starts(indices[:, :-1]).cumsum() - 1
    powers = np.exp(values - segment_reduce(values, groups, reduction="max")[groups])
    return (powers / segment_reduce(powers, groups, reduction="sum")[groups],)


def count(rows: Array, values: Array, weights: Array, outer: Array, *, least: int, most: int, binary: bool) -> Sparse:
    """The weight of each value in each row. `outer` is the number of rows, or empty. A `most` of -1 is no limit."""
    if (values < 0).any():
        raise InputError("the values to count must not be negative")
    if len(rows) != len(values) or weights.size not in (0, len(values)):
        raise ShapeError(f"{len(values)} values cannot be counted with {len(rows)} rows and {weights.size} weights")
    largest = int(values.max(initial=0))
    if 0 <= most <= largest:
        kept = values < most
        rows, values, weights = rows[kept], values[kept], weights[kept] if weights.size else weights
    columns = np.array([rows, values] if len(outer) else [values], INT64)
    indices, places = distinct_rows(columns.T)
    totals = np.full(len(indices), binary, weights.dtype)
    if not binary:
        scatter(totals, places, weights if weights.size else np.ones((), totals.dtype), combiner="add", out=totals)
    return Sparse(indices, totals, np.append(outer, most if most >= 0 else max(largest + 1, least)))
