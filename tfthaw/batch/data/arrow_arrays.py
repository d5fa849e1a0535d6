"""Between Arrow's columns and NumPy's arrays."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfthaw.array_files import storable
from tfthaw.batch.data.tables import Column, Rows
from tfthaw.errors import FormatError, InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_STRINGS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def common_type(first: Any, second: Any) -> Any:
    """One that holds the values of both, whatever their nullability and width."""
    types = [first, second]
    if sum(map(pa.types.is_dictionary, types)) == 1 and pa.null() not in types:  # pandas writes categories so
        types = [type.value_type if pa.types.is_dictionary(type) else type for type in types]
    schemas = [pa.schema({"column": type}) for type in types]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def rows_from_arrow(column: Any, name: str, first_row: int) -> Rows:
    try:
        return from_arrow(column, name, first_row)
    except InputError:
        values = column.combine_chunks()
    if isinstance(values.type, _LISTS) and not values.null_count:
        with contextlib.suppress(InputError):  # the quick way, for lists that differ only in their length
            ends = pc.list_value_length(values).to_numpy().cumsum()
            return np.split(from_arrow(pa.chunked_array([values.flatten()]), name, 0), ends[:-1])
    return [from_arrow(column[row : row + 1], name, first_row + row)[0] for row in range(len(column))]


def from_arrow(column: Any, name: str, first_row: int) -> Array:
    """Each level of lists becomes an axis, and strings become bytes. `first_row` serves errors."""
    values, shape = column.combine_chunks(), [len(column)]
    axes = [0]

    def row_of(position: int) -> str:
        return f"row {first_row + position // math.prod(shape[1:]):,}"

    while True:
        if values.null_count:
            raise InputError(f"the column {name!r} has a null in {row_of(pc.index(values.is_null(), True).as_py())}")
        type = values.type
        if isinstance(type, pa.FixedShapeTensorType):
            axes += [len(shape) + axis for axis in type.permutation or range(len(type.shape))]
            values = values.storage.flatten()
            shape += type.shape
        elif isinstance(type, pa.BaseExtensionType):
            values = values.storage
        elif isinstance(type, pa.DictionaryType):
            values = values.dictionary_decode()
        elif isinstance(type, _LISTS):
            lengths = pc.list_value_length(values).to_numpy()
            if (odd := np.flatnonzero(lengths != lengths[:1])).size:
                raise InputError(
                    f"the column {name!r} is ragged: {row_of(int(odd[0]))} has lists of {lengths[0]} and of "
                    f"{lengths[odd[0]]} elements, which make no tensor"
                )
            axes.append(len(shape))
            shape.append(int(lengths.max(initial=0)))
            values = values.flatten()
        else:
            return _plain_values(values, name).reshape(shape).transpose(axes)


def _plain_values(values: Any, name: str) -> Array:
    type = values.type
    if pa.types.is_null(type):  # as the elements of an empty list are
        return np.empty(0, bool)
    if type in _STRINGS or pa.types.is_fixed_size_binary(type):
        return np.fromiter(values.cast(pa.large_binary()).to_pylist(), dtypes.STRING, len(values))
    is_plain = pa.types.is_primitive(type) and not pa.types.is_time(type)
    if is_plain and (array := values.to_numpy(zero_copy_only=False)).dtype != object:
        return array
    raise InputError(f"the column {name!r} holds {type}, which is neither numbers nor strings")


def arrow_tables(columns: Mapping[str, Column]) -> Iterator[Any]:
    """A table for each block of the columns."""
    for blocks in zip(*(column() for column in columns.values()), strict=True):
        arrays = {}
        for name, block in zip(columns, blocks, strict=True):
            block = _lists_to_arrow(block, name) if isinstance(block, list) else block
            arrays[name] = to_arrow(block, name) if isinstance(block, np.ndarray) else block
        yield pa.table(arrays)


def _lists_to_arrow(rows: list[Array], name: str) -> Any:
    """Each axis of the rows becomes a level of lists of any length."""
    values = to_arrow(np.concatenate([row.reshape(-1) for row in rows]), name)
    shapes = np.array([row.shape for row in rows], np.int64)
    for axis in reversed(range(shapes.shape[1])):
        lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(1))
        values = pa.ListArray.from_arrays(pa.array(np.append(0, lengths.cumsum()), pa.int32()), values)
    return values


def to_arrow(array: Array, name: str) -> Any:
    """Each axis after the first becomes a level of lists, of fixed size unless that is zero, which Parquet lacks."""
    flat = array.reshape(-1)
    if array.dtype == dtypes.STRING or array.dtype.kind == "S":
        values = pa.array(flat.tolist(), pa.large_binary())
    elif dtypes.is_complex(array.dtype) or array.dtype.names:
        raise FormatError(f"{name} holds {array.dtype}, which only NumPy files have a type for: write .npz")
    else:
        values = pa.array(flat.tolist() if array.dtype.kind == "U" else storable(flat, name))
    for axis in range(array.ndim - 1, 0, -1):
        if array.shape[axis]:
            values = pa.FixedSizeListArray.from_arrays(values, array.shape[axis])
        else:
            values = pa.ListArray.from_arrays(np.zeros(math.prod(array.shape[:axis]) + 1, np.int32), values)
    return values
