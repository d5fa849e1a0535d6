"""Lookup tables, and filling them from tensors and vocabulary files."""

import os
from pathlib import PureWindowsPath

import numpy as np

from tfthaw.errors import FormatError, GraphError, ShapeError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.stateful import tables
from tfthaw.graph.types import Shape, TensorType
from tfthaw.importer.tensorflow.analysis.variables import resource_name
from tfthaw.importer.tensorflow.control_flow.inlining import InnerNode
from tfthaw.importer.tensorflow.formats.protos.strings import as_bytes
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.importer.tensorflow.source import SourceModel
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.host.textual.numbers import from_text
from tfthaw.kernels.tables import Layout

WHOLE_LINE, LINE_NUMBER = -2, -1
_KINDS = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")


@lowers(
    *(name for kind in _KINDS for name in (kind, f"{kind}V2", f"Anonymous{kind}")),
    ignore=["container", "shared_name", "use_node_name_sharing"],
)
def table(
    *reserved: Value,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape | None = (),
    initial_num_buckets: int = 0,
    max_load_factor: float = 0.8,
    node: NodeContext,
) -> Value:
    if value_shape is None or None in value_shape:
        raise ShapeError(f"the values of a table need a known shape, not {TensorType(value_dtype, value_shape)}")
    key_shape = reserved[0].static_shape if reserved else ()
    if reserved and (initial_num_buckets < 4 or initial_num_buckets.bit_count() > 1 or not 0 < max_load_factor < 1):
        raise GraphError("a dense table needs a power of two, from 4 on, of buckets, and a load factor between 0 and 1")
    if 0 in key_shape:
        raise GraphError("the keys of a dense table cannot be empty")
    marks = tuple(tuple(each.array.ravel().tolist()) for each in reserved)
    shape = Value(TensorType(value_dtype, value_shape)).static_shape
    layout = Layout(
        key_dtype, value_dtype, "Mutable" in node.op, key_shape, shape, marks, initial_num_buckets, max_load_factor
    )
    handle = tables.table(resource_name(node.source, node.name), layout)
    # An anonymous table is new each time, unless it is one of the objects that a SavedModel makes as it loads.
    if node.op.startswith("Anonymous") and not _is_saved_object(node):
        tables.table_clear(handle)
    return handle


def _is_saved_object(node: NodeContext) -> bool:
    """Made by the graph itself, or by a function that does nothing but give it."""
    model, source = node.importer.source, node.source
    if not isinstance(source, InnerNode):
        return bool(model.signatures)
    return bool(model.signatures) and source.function.result_dtypes == (dtypes.RESOURCE,)


@lowers("LookupTableFindV2")
def LookupTableFind(handle: Value, keys: Value, default: Value) -> Value:
    return tables.table_find(handle, keys, default)


@lowers("LookupTableSizeV2")
def LookupTableSize(handle: Value) -> Value:
    return tables.table_size(handle)


@lowers("LookupTableExportV2")
def LookupTableExport(handle: Value) -> tuple[Value, ...]:
    return tables.table_export(handle)


@lowers("LookupTableInsertV2")
def LookupTableInsert(handle: Value, keys: Value, values: Value) -> None:
    tables.table_insert(handle, keys, values)


@lowers()
def LookupTableRemoveV2(handle: Value, keys: Value) -> None:
    tables.table_remove(handle, keys)


@lowers("LookupTableImportV2", "InitializeTable", "InitializeTableV2")
def LookupTableImport(handle: Value, keys: Value, values: Value) -> None:
    tables.table_load(handle, keys, values)


def _read_lines(source: SourceModel, name: str, count: int) -> list[bytes]:
    path, text = PureWindowsPath(name), source.read_file(name).replace(b"\r", b"")
    lines = text.removesuffix(b"\n").split(b"\n")[: None if count < 0 else count]
    if len(lines) < count:
        raise FormatError(f"{path.name} must have {count} lines, but has {len(lines)}")
    if b"" in lines:
        raise FormatError(f"line {lines.index(b'') + 1} of {path.name} is empty")
    return lines


def _column(lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> Array:
    if index == LINE_NUMBER:
        return np.arange(len(lines)) + offset
    if index != WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        for number, row in enumerate(rows, 1):
            if index >= len(row):
                raise FormatError(f"line {number} of the vocabulary has no column {index}")
        lines = [row[index] for row in rows]
    texts = np.array(lines, dtypes.STRING)
    if dtype == dtypes.STRING:
        return texts
    return from_text(texts, dtype=dtype)[0] + (offset if dtype == dtypes.INT32 else 0)  # as TensorFlow does


@lowers("InitializeTableFromTextFileV2")
def InitializeTableFromTextFile(
    handle: Value,
    filename: Value,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    node: NodeContext,
) -> None:
    if len(as_bytes(delimiter)) != 1:
        raise GraphError(f"the delimiter must be one byte, not {delimiter!r}")
    lines = _read_lines(node.importer.source, os.fsdecode(filename.item()), vocab_size)
    pairs = zip((key_index, value_index), tables.contents_of(handle), strict=True)
    columns = [_column(lines, index, stored.dtype, as_bytes(delimiter), offset) for index, stored in pairs]
    tables.table_load(handle, *map(ops.constant, columns))
