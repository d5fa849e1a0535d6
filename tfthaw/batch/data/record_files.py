"""Streams the rows of JSON Lines files, and of TFRecord files of tf.train.Example."""

import contextlib
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from tfthaw.batch.data.arrow_arrays import arrow_tables, common_type, rows_from_arrow
from tfthaw.batch.data.cursors import Blocks
from tfthaw.batch.data.locations import Location
from tfthaw.batch.data.streams import BLOCK_BYTES, StreamTable, byte_stream
from tfthaw.batch.data.tables import WHOLE_RECORD, Column, Rows
from tfthaw.errors import FormatError, InputError
from tfthaw.feeds.delimited import has_infinity, parsed_array
from tfthaw.feeds.files import parse_json
from tfthaw.graph.types import TensorType
from tfthaw.importer.tensorflow.formats.protos.messages import parse
from tfthaw.importer.tensorflow.formats.tf_record import read_records
from tfthaw.text import json_values

_WIDE_INTEGER = pa.decimal256(76)


class _RecordTable(StreamTable):
    """A record is parsed only when its row is read, and only the columns that are used need to make sense."""

    def __init__(self, path: Location, files: list[Location]) -> None:
        self._names: dict[str, None] = {}
        self._types: dict[str, Any] = {}
        super().__init__(path, files)
        self.columns = list(self._names)
        if not self._starts[-1]:
            raise InputError(f"{path} has no rows")

    @abstractmethod
    def _records(self, file: Location) -> Iterator[tuple[str, bytes]]:
        """Each with its place in the file, for errors."""

    @abstractmethod
    def _parse(self, record: bytes, where: str) -> Mapping[str, Any]: ...

    def _values(self, column: str, start: int, stop: int) -> list[Any]:
        return [row.get(column) for row in self._rows(start, stop)]

    def _count(self, file: Location) -> int:
        rows = 0
        for where, record in self._records(file):
            self._names |= dict.fromkeys(self._parse(record, where))
            rows += 1
        return rows

    def _blocks(self, file: Location) -> Blocks:
        block, size = [], 0
        for where, record in self._records(file):
            block.append((where, record))
            if (size := size + len(where) + len(record)) > BLOCK_BYTES:
                yield block
                block, size = [], 0
        yield block

    def _joined(self, blocks: list[Any]) -> Any:
        return [self._parse(record, where) for block in blocks for where, record in block]

    def _arrow(self, column: str, start: int, stop: int, type: Any = None) -> Any:
        try:
            return pa.chunked_array([pa.array(self._values(column, start, stop), type)])
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(
                f"the column {column!r} has no one type in rows {start:,} to {stop - 1:,}: {error}"
            ) from None

    def read(self, column: str, start: int, stop: int, type: TensorType | None = None) -> Rows:
        return rows_from_arrow(self._arrow(column, start, stop), column, start)

    def read_as_stored(self, column: str, start: int, stop: int) -> Any:
        if column not in self._types:
            type = pa.null()
            for rows in self._scan():
                try:
                    type = common_type(type, other := self._arrow(column, *rows).type)
                except pa.ArrowException:
                    raise InputError(f"the column {column!r} is {type}, but {other} from row {rows[0]:,} on") from None
            self._types[column] = type
        return self._arrow(column, start, stop, self._types[column])


class JsonLinesTable(_RecordTable):
    def read(self, column: str, start: int, stop: int, type: TensorType | None = None) -> Rows:
        if type is None or type.dtype.kind not in "iu":
            rows = super().read(column, start, stop)
            if type is None or not any(map(has_infinity, rows if isinstance(rows, list) else [rows])):
                return rows
        with contextlib.suppress(InputError):
            rows = super().read(column, start, stop)
            if all(each.dtype.kind != "f" for each in (rows if isinstance(rows, list) else [rows])):
                return rows
        # Arrow has no integers beyond int64, and none beside floats. Nor can it tell 1e400 from Infinity.
        values = enumerate(self._values(column, start, stop), start)
        return [parsed_array(value, type.dtype, f"row {row:,} of the column {column!r}") for row, value in values]

    def read_as_stored(self, column: str, start: int, stop: int) -> Any:
        try:
            return super().read_as_stored(column, start, stop)
        except InputError:  # Arrow infers no integers beyond int64
            least = most = 0
            for key in (key for rows in self._scan() for key in self._values(column, *rows) if key is not None):
                if type(key) is not int:
                    raise
                least, most = min(least, key), max(most, key)
        self._types[column] = pa.uint64() if least == 0 and most < 2**64 else _WIDE_INTEGER
        return super().read_as_stored(column, start, stop)

    def _records(self, file: Location) -> Iterator[tuple[str, bytes]]:
        name = str(file)
        with byte_stream(file) as stream:
            yield from ((f"line {k:,} of {name}", line) for k, line in enumerate(stream, 1) if line.strip())

    def _parse(self, record: bytes, where: str) -> Mapping[str, Any]:
        if record.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise FormatError(f"{where} is text in UTF-16: save it as UTF-8")
        try:
            if isinstance(row := parse_json(record, where), dict):
                return row
            raise FormatError(f"{where} is not an object")
        except FormatError as error:
            raise FormatError(*error.args, 'Each line must be one object, such as {"x": [1, 2]}.') from None


class TfRecordTable(_RecordTable):
    def __init__(self, path: Location, files: list[Location]) -> None:
        self._are_single: dict[str, bool] = {}
        super().__init__(path, files)

    def _records(self, file: Location) -> Iterator[tuple[str, bytes]]:
        with byte_stream(file) as stream:
            yield from read_records(stream, str(file))

    def _parse(self, record: bytes, where: str) -> Mapping[str, Any]:
        try:
            return {WHOLE_RECORD: record, **parse("Example", record).features.feature}
        except FormatError:  # a model may still know what to do with it
            return {WHOLE_RECORD: record}

    def _values(self, column: str, start: int, stop: int) -> list[Any]:
        return list(map(_feature_values, super()._values(column, start, stop)))

    def column_for(self, type: TensorType) -> str | None:
        features = [name for name in self.columns if name != WHOLE_RECORD]
        return features[0] if len(features) == 1 else None

    def read_as_stored(self, column: str, start: int, stop: int) -> Any:
        """An Example has only lists. Those of one element throughout are taken for single values."""
        if column not in self._are_single:
            rows = (row for each in self._scan() for row in self._values(column, *each))
            self._are_single[column] = all(row is None or (isinstance(row, list) and len(row) == 1) for row in rows)
        lists = super().read_as_stored(column, start, stop)
        return pc.list_element(lists, 0) if self._are_single[column] and pa.types.is_list(lists.type) else lists


def _feature_values(feature: Any) -> Any:
    if feature is None or isinstance(feature, bytes):
        return feature
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value[:] if kind else None


def write_json_lines(file: BinaryIO, columns: Mapping[str, Column], rows: int) -> None:
    for table in arrow_tables(columns):
        for row in zip(*map(_json_column, table.columns), strict=True):
            file.write(json.dumps(dict(zip(columns, row, strict=True)), default=str).encode() + b"\n")


def _json_column(column: Any) -> Any:
    if column.type == _WIDE_INTEGER:
        return [None if each is None else int(each) for each in column.to_pylist()]
    return json_values(column.to_pylist())
