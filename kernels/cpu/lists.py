"""The ops on lists of arrays."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.list_storage import TensorList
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


def _shapes(items: Iterable[Any]) -> set[Shape]:
    return {item.shape for item in items if item is not None}


def _zeros(shape: Any, dtype: DType) -> Array:
    limits.check_tensor_size(shape, dtype.itemsize)
    return dtypes.zeros(shape, dtype)


def rows(tensor: Array) -> list[Array]:
    return list(tensor) if tensor.ndim > 1 else [tensor[k, ...] for k in range(len(tensor))]


def _length(count: Array) -> int:
    if (length := int(count)) < 0:
        raise InputError(f"the length of a list cannot be {length}")
    return length


def _position(source: TensorList, index: Array) -> int:
    position = int(index)
    if not 0 <= position < source.length:
        check_indices(index, source.length)
    return position


def _check_item(target: TensorList, item: Any) -> None:
    if not target.fits(item):
        _merged(target.element_shape, item.shape)


def new(element_shape: Array, count: Array, capacity: Array, **_: Any) -> TensorList:
    return TensorList(_length(count), read_shape(element_shape), int(capacity))


def _of(items: Sequence[Array], element_shape: Array) -> TensorList:
    result = TensorList(len(items), read_shape(element_shape))
    for shape in _shapes(items):
        _merged(result.element_shape, shape)
    return result.with_items(enumerate(items))


def unstack(tensor: Array, element_shape: Array) -> TensorList:
    return _of(rows(tensor), element_shape)


def split(tensor: Array, lengths: Array, element_shape: Array, **_: Any) -> TensorList:
    if (lengths < 0).any() or lengths.sum() != len(tensor):
        raise InputError(f"the lengths {lengths.tolist()} must add up to the {len(tensor)} rows of the tensor")
    bounds = itertools.pairwise(itertools.accumulate(lengths.tolist(), initial=0))
    return _of([tensor[start:stop] for start, stop in bounds], element_shape)


def length(source: TensorList) -> int:
    return source.length


def element_shape(source: TensorList) -> Any:
    return -1 if source.element_shape is None else [-1 if size is None else size for size in source.element_shape]


def _stacked(source: TensorList, items: dict[int, Any], count: int, hint: Array, dtype: DType) -> Array:
    shape = _complete(_merged(source.element_shape, read_shape(hint)), _shapes(items.values()))
    result = _zeros((count, *shape), dtype)
    for position, item in items.items():
        if item is not None:
            result[position, ...] = checked(item, dtype)
    return result


def stack(source: TensorList, hint: Array, *, dtype: DType) -> Array:
    return _stacked(source, source.present(), source.length, hint, dtype)


def get(source: TensorList, indices: Array, hint: Array, *, dtype: DType) -> Any:
    if indices.ndim:
        check_indices(indices, source.length)
        return _stacked(source, dict(enumerate(map(source.item, indices.tolist()))), len(indices), hint, dtype)
    return item_at(source, _position(source, indices), hint, dtype)


def item_at(source: TensorList, position: int, hint: Array, dtype: DType) -> Any:
    item = source.item(position)
    if item is not None:
        return checked(item, dtype)
    if dtype == dtypes.VARIANT:
        raise InputError(f"element {position} of a list of lists was never set")
    shape = _merged(source.element_shape, read_shape(hint))
    return _zeros(_complete(shape, _shapes(source.present().values()) if shape is None or None in shape else ()), dtype)


def concat(source: TensorList, hint: Array, leading: Array, *, dtype: DType) -> tuple[Array, list[int]]:
    limits.check_memory(source.length * ARRAY_OVERHEAD, f"joining a list of {source.length:,} elements")
    items = list(map(source.item, range(source.length)))
    declared, shapes = _merged(source.element_shape, read_shape(hint)), _shapes(items)
    if declared == () or () in shapes:
        raise ShapeError("scalars cannot be concatenated")
    row = _complete(declared and declared[1:], {shape[1:] for shape in shapes})
    heights = {declared[0]} if declared and declared[0] is not None else {shape[0] for shape in shapes}
    for position, item in enumerate(items):
        if item is None:
            known = leading[position : position + 1].tolist() or (heights if len(heights) == 1 else ())
            items[position] = _zeros(_complete((None, *row), [(height, *row) for height in known]), dtype)
    return np.concatenate([dtypes.zeros((0, *row), dtype), *items]), [len(item) for item in items]


def set_(target: TensorList, indices: Array, value: Any) -> TensorList:
    if not indices.ndim:
        _check_item(target, value)
        return target.with_item(_position(target, indices), value)
    check_indices(indices, target.length)
    _merged(target.element_shape, value.shape[1:])
    return target.with_items(zip(indices.tolist(), rows(value), strict=True))


def push(target: TensorList, item: Any) -> TensorList:
    if target.length == target.capacity:
        raise InputError(f"the list is full: it holds {target.capacity} elements at most")
    _check_item(target, item)
    return target.with_item(target.length, item)


def resize(target: TensorList, count: Array) -> TensorList:
    return target.resized(_length(count))


def zeros_like(source: TensorList) -> TensorList:
    def blank(item: Any) -> Any:
        return zeros_like(item) if isinstance(item, TensorList) else dtypes.zeros(item.shape, item.dtype)

    pairs = ((index, blank(item)) for index, item in source.present().items())
    return source.with_items(pairs)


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
    result = TensorList(first.length, _merged(first.element_shape, second.element_shape))
    indices = first.present().keys() | second.present().keys()
    return result.with_items((k, sum_of_items(first.item(k), second.item(k))) for k in indices)
