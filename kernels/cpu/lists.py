"""The ops on lists of arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.list_storage import TensorList, copy_rows, joined, runs_of, shapes_of
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.indexing import Shape, check_indices, format_shape

ARRAY_OVERHEAD = 128  # bytes that an array takes besides its elements


def read_shape(encoded: Array) -> Shape | None:
    """An element shape as TensorFlow gives it: -1 is an unknown size, and by itself an unknown rank."""
    sizes = encoded.tolist()
    if sizes == -1:
        return None
    if encoded.ndim != 1 or min(sizes, default=0) < -1:
        raise ShapeError(f"an element shape must be a vector of sizes or -1, not {sizes}")
    return tuple([None if size == -1 else size for size in sizes])


def _merged(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or first == second:
        return second if first is None else first
    if len(first) != len(second) or any(a != b and None not in (a, b) for a, b in zip(first, second, strict=True)):
        raise ShapeError(
            f"the elements of a list cannot have both shapes {format_shape(first)} and {format_shape(second)}"
        )
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def _complete(shape: Shape | None, examples: Iterable[Shape]) -> Any:
    """The one shape that fits `shape` and all the examples."""
    for example in examples:
        shape = _merged(shape, example)
    if shape is None or None in shape:
        raise ShapeError("the list has no element, and no declared shape, to tell the shape of a missing one")
    return shape


def checked(item: Any, dtype: DType) -> Any:
    """An item, which must have the dtype that it is read as."""
    stored = dtypes.VARIANT if type(item) is TensorList else getattr(item, "dtype", dtypes.RESOURCE)
    if stored is not dtype and stored != dtype:
        raise ShapeError(f"an element of {dtypes.name_of(stored)} is read as {dtypes.name_of(dtype)}")
    return item


def _showing(rows: Array | None, written: dict[int, Any]) -> Array | None:
    """The rows that a list was made from, unless all have been replaced."""
    is_hidden = rows is None or (len(written) >= len(rows) and all(k in written for k in range(len(rows))))
    return None if is_hidden else rows


def _shapes(rows: Array | None, written: dict[int, Any]) -> set[Shape]:
    shapes = shapes_of(written.values())
    return shapes if rows is None else shapes | {rows.shape[1:]}


def _zeros(shape: Any, dtype: DType) -> Array:
    limits.check_tensor_size(shape, dtype.itemsize)
    return dtypes.zeros(shape, dtype)


def rows(tensor: Array) -> list[Array]:
    return list(tensor) if tensor.ndim > 1 else [tensor[k, ...] for k in range(len(tensor))]


def _length(count: Array) -> int:
    if (length := int(count)) < 0:
        raise InputError(f"the length of a list cannot be {length}")
    return length


def new(element_shape: Array, count: Array, capacity: Array, **_: Any) -> TensorList:
    return TensorList(_length(count), read_shape(element_shape), int(capacity))


def unstack(tensor: Array, element_shape: Array) -> TensorList:
    result = TensorList(len(tensor), read_shape(element_shape), rows=tensor)
    if len(tensor):
        _merged(result.element_shape, tensor.shape[1:])
    return result


def split(tensor: Array, lengths: Array, element_shape: Array, **_: Any) -> TensorList:
    if ((lengths < 0) | (lengths > len(tensor))).any() or lengths.sum() != len(tensor):
        raise InputError(f"the lengths {lengths.tolist()} must add up to the {len(tensor)} rows of the tensor")
    result, heights = TensorList(len(lengths), read_shape(element_shape)), lengths.tolist()
    for height in set(heights):
        _merged(result.element_shape, (height, *tensor.shape[1:]))
    return result.with_items(enumerate(runs_of(tensor, heights)))


def length(source: TensorList) -> int:
    return source.length


def element_shape(source: TensorList) -> Any:
    return -1 if source.element_shape is None else [-1 if size is None else size for size in source.element_shape]


def _stacked(
    source: TensorList, rows: Array | None, written: dict[int, Any], count: int, hint: Array, dtype: DType
) -> Array:
    rows = _showing(rows, written)
    shape = _complete(_merged(source.element_shape, read_shape(hint)), _shapes(rows, written))
    if rows is not None and len(checked(rows, dtype)) == count and not written:
        return rows
    result = _zeros((count, *shape), dtype)
    if rows is not None:
        result[: len(rows)] = rows
    for position, item in copy_rows(result, written).items():
        result[position, ...] = checked(item, dtype)
    return result


def stack(source: TensorList, hint: Array, *, dtype: DType) -> Array:
    return _stacked(source, source.rows, source.written(), source.length, hint, dtype)


def get(source: TensorList, indices: Array, hint: Array, *, dtype: DType) -> Any:
    if indices.ndim:
        check_indices(indices, source.length)
        if (rows := source.rows) is not None and len(rows) == source.length and source.is_unwritten:
            return _stacked(source, rows[indices], {}, len(indices), hint, dtype)
        return _stacked(source, None, dict(enumerate(map(source.item, indices.tolist()))), len(indices), hint, dtype)
    if not 0 <= (position := int(indices)) < source.length:
        check_indices(indices, source.length)
    return item_at(source, position, hint, dtype)


def item_at(source: TensorList, position: int, hint: Array, dtype: DType) -> Any:
    item = source.item(position)
    if item is not None:
        return checked(item, dtype)
    if dtype == dtypes.VARIANT:
        raise InputError(f"element {position} of a list of lists was never set")
    shape = _merged(source.element_shape, read_shape(hint))
    if shape is None or None in shape:
        written = source.written()
        shape = _complete(shape, _shapes(_showing(source.rows, written), written))
    return _zeros(shape, dtype)


def concat(source: TensorList, hint: Array, leading: Array, *, dtype: DType) -> tuple[Array, Array]:
    limits.check_memory(source.length * ARRAY_OVERHEAD, f"joining a list of {source.length:,} elements")
    items, unset = source.items()
    declared, shapes = _merged(source.element_shape, read_shape(hint)), shapes_of(items)
    if declared == () or () in shapes:
        raise ShapeError("scalars cannot be concatenated")
    row = _complete(declared and declared[1:], {shape[1:] for shape in shapes})
    heights = {declared[0]} if declared and declared[0] is not None else {shape[0] for shape in shapes}
    for position in unset:
        known = leading[position : position + 1].tolist() or (heights if len(heights) == 1 else ())
        items[position] = _zeros(_complete((None, *row), [(height, *row) for height in known]), dtype)
    return joined(items, row, dtype)


def set_at(target: TensorList, position: int, item: Any) -> TensorList:
    if not target.fits(item):
        _merged(target.element_shape, item.shape)
    if not 0 <= position < target.length:
        check_indices(np.asarray(position), target.length)
    return target.with_item(position, item)


def set_(target: TensorList, indices: Array, value: Any) -> TensorList:
    if not indices.ndim:
        return set_at(target, int(indices), value)
    check_indices(indices, target.length)
    if value.shape[:1] != indices.shape:
        raise ShapeError(f"there must be one index for each row: {len(indices)} for {format_shape(value.shape)}")
    _merged(target.element_shape, value.shape[1:])
    if not target.writes and np.array_equal(indices, np.arange(len(indices))):
        return TensorList(target.length, target.element_shape, target.capacity, value)
    return target.with_items(zip(indices.tolist(), rows(value), strict=True))


def push(target: TensorList, item: Any) -> TensorList:
    if 0 <= target.capacity <= target.length:
        raise InputError(f"the list is full: it holds {target.capacity} elements at most")
    if not target.fits(item):
        _merged(target.element_shape, item.shape)
    return target.with_item(target.length, item)


def resize(target: TensorList, count: Array) -> TensorList:
    return target.resized(_length(count))


def extend(target: TensorList, source: TensorList, start: Array) -> TensorList:
    skipped = min(_length(start), source.length)
    added = source.present(skipped)
    if target.element_shape not in (None, source.element_shape):
        for shape in shapes_of(added.values()):
            _merged(target.element_shape, shape)
    offset = target.length - skipped
    return target.resized(source.length + offset).with_items(added.items(), offset)


def zeros_like(source: TensorList) -> TensorList:
    def blank(item: Any) -> Any:
        return zeros_like(item) if isinstance(item, TensorList) else dtypes.zeros(item.shape, item.dtype)

    rows = None if source.rows is None else np.broadcast_to(blank(source.rows[:1]), source.rows.shape)
    result = TensorList(source.length, source.element_shape, source.capacity, rows)
    return result.with_items((index, blank(item)) for index, item in source.written().items())


def sum_of_items(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, TensorList):
        return add(a, b)
    _merged(a.shape, b.shape)
    return np.asarray(a + b)


def add(first: TensorList, second: TensorList) -> TensorList:
    if first.length != second.length:
        raise ShapeError(f"lists of {first.length} and {second.length} elements cannot be added")
    # The gradient of a loop adds a list with one element to the total in each step.
    few, many = (first, second) if first.writes < second.writes else (second, first)
    result = many.declaring(_merged(first.element_shape, second.element_shape))
    return result.with_items((k, sum_of_items(many.item(k), item)) for k, item in few.present().items())
