"""Scatter on the CPU. Duplicates fold in index order, so results equal `np.add.at`'s at any number of threads."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.cpu.numeric.programs import Program
from tfthaw.kernels.cpu.runtime.kernel import Kernel
from tfthaw.kernels.cpu.runtime.operands import INDEX_DTYPES, plain, plain_indices
from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.indexed.scatter import ScatterKernel, try_scatter
from tfthaw.kernels.cpu.simd.indexed.update_program import RowUpdates, fits
from tfthaw.kernels.dtypes import BOOL, INT64, STRING, Array, DType, is_complex, is_float, is_integer, name_of
from tfthaw.kernels.indexing import (
    OUT_OF_RANGE,
    check_choice,
    check_combiner,
    check_index_dtype,
    check_indices,
    check_scatter_shapes,
    check_scatter_values,
    format_shape,
)

Function: TypeAlias = Callable[[Any, Any], Any]

LAYOUTS = ("full", "scalar", "gathered", "computed")


class Operand(NamedTuple):
    """An operand from which updates are made: `parts` numbers for each update or, unless it `varies`, for all.

    With `table_rows` it is a table, and the next operand holds the indices, of `index_dtype`, that pick its rows.
    """

    parts: Size = 0
    varies: bool = True
    table_rows: Size | None = None
    index_dtype: DType = INT64
    gather_node: tuple[str | None, str | None] = (None, None)  # the name and op to blame for a bad pick


class Source(NamedTuple):
    """What stands in the place of the updates among the operands of a bound scatter.

    - "full": one row for each index.
    - "scalar": one element, for every position.
    - "gathered": the table and the picks of its one operand.
    - "computed": the operands, which are the inputs of an elementwise program. A row is at most WIDEST_ROW.

    If `scaled`, a last input holds one factor for each index, by which its row is multiplied before it is added.
    """

    layout: Literal["full", "scalar", "gathered", "computed"] = "full"
    scaled: bool = False
    operands: tuple[Operand, ...] = (Operand(),)
    program: Program | None = None


FULL_ROWS = Source()


def scatter(
    target: Array,
    indices: Array,
    updates: Array,
    *,
    combiner: str | Function = "add",
    axis: int = 0,
    vectors: bool = False,
    out_of_range: str = "error",
    out: Array | None = None,
) -> Array:
    """Combine updates into the slices of the target that the indices name. An error leaves `out` as it was."""
    result = try_scatter(target, indices, updates, combiner, axis, vectors, out_of_range, out)
    if result is not None:
        return result

    axis = operator.index(axis)
    check_choice("out_of_range", out_of_range, OUT_OF_RANGE)
    check_scatter_shapes(target.shape, indices.shape, updates.shape, axis=axis, vectors=vectors)
    _check_operands(target, indices, updates, out)
    combiner = ufunc_name(combiner, target.dtype) or combiner
    if not callable(combiner):
        check_combiner(combiner, target.dtype.newbyteorder("="))
    name = "" if callable(combiner) else combiner
    check_scatter_values(
        target.shape, indices, updates, combiner=name, axis=axis, vectors=vectors, out_of_range=out_of_range
    )

    if updates.size and not any(updates.strides):
        updates = updates[(0,) * updates.ndim + (...,)]
    start, indices, updates = plain(target), plain_indices(indices), plain(updates)
    if not target.size:
        result = start.copy()
    elif target.dtype == STRING and combiner == "replace":
        numbers = np.arange(updates.size).reshape(updates.shape)
        sources = scatter(
            np.full(start.shape, -1), indices, numbers, combiner=name, axis=axis, vectors=vectors, out_of_range="drop"
        )
        result, written = start.copy(), sources >= 0
        result[written] = updates.ravel()[sources[written]]
    elif callable(combiner) or target.dtype == STRING:
        function = combiner if callable(combiner) else operator.add
        result = _scatter_slices(start.copy(), indices, updates, function, axis % target.ndim, vectors)
    else:
        if out is not None and try_scatter(start, indices, updates, name, axis, vectors, out_of_range, out) is out:
            return out
        spare = None if np.may_share_memory(start, target) else start
        result = try_scatter(start, indices, updates, name, axis, vectors, out_of_range, spare)
        if result is None:
            raise InputError("the indices or the updates changed while they were being scattered")
    if out is None:
        return result
    out[...] = result
    return out


def bind_scatter(
    dtype: DType,
    index_dtype: DType,
    target_shape: tuple[Size, ...],
    indices_shape: tuple[Size, ...],
    *,
    combiner: str | Function = "add",
    axis: int = 0,
    vectors: bool = False,
    out_of_range: str = "error",
    start: Literal["copy", "fill"] = "copy",
    source: Source = FULL_ROWS,
) -> Kernel | None:
    """A kernel of the operands [target, indices, updates, (gather indices), (scales), out], or None if none is native.

    `out` starts as a copy of the target, or with start="fill" is filled with the target operand, one element.
    """
    check_scatter_shapes(target_shape, indices_shape, (), axis=axis, vectors=vectors)
    index_dtypes = [index_dtype, *(each.index_dtype for each in source.operands)]
    if callable(combiner) or any(each not in INDEX_DTYPES for each in index_dtypes):
        return None
    check_combiner(combiner, dtype)
    axis %= len(target_shape)
    gathers = source.layout in ("gathered", "computed")
    if (
        (source.scaled and combiner != "add")
        or ((source.scaled or gathers) and math.prod(target_shape[:axis]) != 1)
        or (combiner == "div" and is_integer(dtype) and gathers)
        or (vectors and 0 in target_shape)
    ):
        return None
    depth, batch = (indices_shape[-1], indices_shape[:-1]) if vectors else (1, indices_shape)

    if source.program and not fits(source.program):
        return None

    def explain(shape: tuple[int, ...], table_rows: Sequence[int], target: Array, indices: Array, *rest: Array) -> None:
        _check_picks(source.operands, table_rows, rest)
        check_scatter_values(
            shape,
            indices,
            rest[0],
            combiner=combiner,
            axis=axis,
            vectors=vectors,
            out_of_range=out_of_range,
        )

    kernel = ScatterKernel(
        dtype,
        tuple(target_shape),
        axis,
        depth,
        math.prod(batch),
        index_dtype == INT64,
        combiner=combiner,
        out_of_range=out_of_range,
        fills=start == "fill",
        layout=LAYOUTS.index(source.layout),
        operand_sizes=tuple(size for each in source.operands for size in (each.table_rows or 0, each.parts)),
        gathers_int64=source.operands[0].index_dtype == INT64,
        scaled=source.scaled,
        explain=explain,
        computed=RowUpdates(source.program, source.operands) if source.program else None,
    )
    return kernel if kernel.is_native else None


def _check_picks(operands: Sequence[Operand], table_rows: Sequence[int], arrays: Sequence[Array]) -> None:
    remaining = iter(arrays)
    for each, rows, _ in zip(operands, table_rows, remaining, strict=False):
        try:
            if each.table_rows is not None:
                check_indices(next(remaining), rows)
        except InputError as error:
            raise error.at(*each.gather_node) from None


def _check_operands(target: Array, indices: Array, updates: Array, out: Array | None) -> None:
    check_index_dtype(indices.dtype)
    for name, array in (("updates", updates), ("out", out)):
        if array is not None and not np.can_cast(array.dtype, target.dtype, "equiv"):
            raise ShapeError(
                f"{name} must have the target's dtype, {name_of(target.dtype)}, not {name_of(array.dtype)}"
            )
    if out is None:
        return
    if out.shape != target.shape:
        raise ShapeError(
            f"out must have the target's shape, {format_shape(target.shape)}, not {format_shape(out.shape)}"
        )
    if not out.flags.writeable:
        raise InputError("out is read-only")
    if out.size and overlaps_itself(out):
        raise InputError("out has elements that share memory")


def overlaps_itself(array: Array) -> bool:
    extent = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def ufunc_name(combiner: str | Function, dtype: DType) -> str | None:
    """The named combiner that does just what a NumPy ufunc does on this dtype."""
    if not isinstance(combiner, np.ufunc) or dtype == STRING:
        return None
    names: dict[np.ufunc, str] = {np.add: "add", np.multiply: "mul"}
    if dtype == BOOL:
        names |= {np.logical_or: "add", np.logical_and: "mul"}
    else:
        names[np.subtract] = "sub"
    if is_float(dtype) or is_complex(dtype):
        names[np.divide] = "div"
    if not is_complex(dtype):
        names |= {np.minimum: "minimum", np.maximum: "maximum"}
    return names.get(combiner)


def _scatter_slices(
    table: Array, indices: Array, updates: Array, function: Function, axis: int, vectors: bool
) -> Array:
    """Apply a Python function in place, slice by slice. Indices that are out of range are dropped."""
    tuples = indices if vectors else indices[..., None]
    batch, bounds = tuples.shape[:-1], table.shape[axis : axis + tuples.shape[-1]]
    updates = np.broadcast_to(updates, table.shape[:axis] + batch + table.shape[axis + len(bounds) :])
    before = (slice(None),) * axis
    is_valid = ((tuples >= 0) & (tuples < bounds)).all(axis=-1)
    for position in map(tuple, np.argwhere(is_valid).tolist()):
        place = before + tuple(tuples[position].tolist())
        stored = table[place]
        combined = function(stored, updates[before + position])
        if np.shape(combined) not in ((), np.shape(stored)):
            raise ShapeError(
                f"the combiner must return the shape of a slice, {format_shape(np.shape(stored))}, "
                f"not {format_shape(np.shape(combined))}"
            )
        if table.dtype.kind in "biu":  # where an assignment would truncate
            combined = to_array(combined, table.dtype, "the combiner's result")
        table[place] = combined
    return table
