"""Streams the rows of CSV files. Cells stay text until an input says what they should be."""

import contextlib
import csv as strict_csv
import io
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tfthaw.batch.data.arrow_arrays import arrow_tables, from_arrow
from tfthaw.batch.data.cursors import Blocks
from tfthaw.batch.data.locations import Location
from tfthaw.batch.data.streams import BLOCK_BYTES, StreamTable, arrow_stream, byte_stream
from tfthaw.batch.data.tables import Column, Rows
from tfthaw.errors import FormatError
from tfthaw.feeds.delimited import EmptyFileError, Header, as_text, cell_value, has_infinity, parsed_array, read_header
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes
from tfthaw.text import json_values

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d*\.?\d+([eE][+-]?\d+)?$"
_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


class CsvTable(StreamTable):
    def __init__(self, path: Location, files: list[Location]) -> None:
        self._headers: dict[Location, Header] = {}
        for file in files:
            # Spark leaves an empty file for a partition without rows.
            with contextlib.suppress(EmptyFileError), byte_stream(file) as stream, as_text(stream, file) as text:
                self._headers[file] = read_header(text, file)
        if (first := next(iter(self._headers.values()), None)) is None:
            raise EmptyFileError(f"{path} has no rows")
        self.columns = [name for name in first.names if name]  # an index has none
        self.notes = [] if first.is_named else [f"{path} has no header, so its first line is a row"]
        self._are_integers: dict[str, bool] = {}
        super().__init__(path, files)

    def _blocks(self, file: Location) -> Blocks:
        header = self._headers[file]
        keys = list(map(str, range(len(header.names))))
        # With one column, a blank line is a row that lacks its value.
        skips_blanks = len(keys) > 1
        above = header.is_named + (0 if skips_blanks else header.blank_lines)
        try:
            for batch in csv.open_csv(
                arrow_stream(file),
                csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=keys),
                csv.ParseOptions(
                    delimiter=header.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=skips_blanks,
                    invalid_row_handler=_skip_spaces,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ):
                yield batch.rename_columns(header.names)[above:]
                above = max(above - len(batch), 0)
        except (pa.ArrowException, OSError) as error:
            advice = "It must be UTF-8, with one header and then rows that have as many cells."
            raise FormatError(f"cannot read {file} as CSV: {error}", advice) from None

    def _count(self, file: Location) -> int:
        """Without the empty rows that spreadsheets leave at the end."""
        if (header := self._headers.get(file)) is None:
            return 0
        rows, filled = 0, _check_quotes(file, header)
        for block in self._blocks(file):
            for column in block.columns:
                used = np.flatnonzero(pc.binary_length(pc.utf8_trim_whitespace(column)))
                filled = max(filled, rows + int(used[-1]) + 1) if used.size else filled
            rows += len(block)
        if filled < rows and len(header.names) > 1:
            self.notes = [*self.notes, f"passed over the {rows - filled:,} empty rows at the end of {file}"]
        return filled

    def _joined(self, blocks: list[Any]) -> Any:
        return blocks

    def count_rows(self, columns: Sequence[str]) -> int:
        for (file, header), column in itertools.product(self._headers.items(), columns):
            if (count := header.names.count(column)) != 1:
                raise FormatError(f"{file} has {count or 'no'} columns named {column!r}")
        return super().count_rows(columns)

    def column_for(self, type: TensorType) -> str | None:
        # The first line of a list of texts may be one of them, and not a header.
        return None if type.dtype == dtypes.STRING else super().column_for(type)

    def _cells(self, column: str, start: int, stop: int) -> Any:
        return pa.chunked_array([block.column(column) for block in self._rows(start, stop)])

    def read(self, column: str, start: int, stop: int, type: TensorType | None = None) -> Rows:
        cells = self._cells(column, start, stop)
        if type is None or type.dtype == dtypes.STRING:
            return from_arrow(cells, column, start)
        is_integer = type.dtype.kind in "biu"
        # Arrow would read hexadecimal integers, wrap the large ones round, and read 1e400 as an infinity.
        if not (is_integer and pc.any(pc.match_substring(cells, "x", ignore_case=True)).as_py()):
            with contextlib.suppress(pa.ArrowInvalid):
                if not has_infinity(numbers := cells.cast(pa.int64() if is_integer else pa.float64()).to_numpy()):
                    return numbers
        values = []
        for row, cell in enumerate(cells.to_pylist(), start):
            where = f"row {row:,} of the column {column!r}"
            values.append(parsed_array(cell_value(cell, where, not row), type.dtype, where))
        return values

    def read_as_stored(self, column: str, start: int, stop: int) -> Any:
        """Text, unless all cells are integers that would be written back just as they are."""
        if column not in self._are_integers:
            matches = (pc.match_substring_regex(self._cells(column, *rows), _PLAIN_INTEGER) for rows in self._scan())
            self._are_integers[column] = all(pc.all(each).as_py() for each in matches)
        return self._cells(column, start, stop).cast(pa.int64() if self._are_integers[column] else pa.string())


def _check_quotes(file: Location, header: Header) -> int:
    """Arrow lets an open quote swallow the rows below it. Gives a lone column's rows up to the last that is `""`."""
    with byte_stream(file) as stream:
        if not any(b'"' in block for block in iter(lambda: stream.read(BLOCK_BYTES), b"")):
            return 0
    rows = line = 0
    limit = strict_csv.field_size_limit(2 * BLOCK_BYTES)
    try:
        with byte_stream(file) as stream, io.TextIOWrapper(stream, "utf-8-sig", "replace", newline="") as text:
            reader = strict_csv.reader(text, delimiter=header.delimiter, strict=True)
            for number, cells in enumerate(reader, 1 - header.is_named - header.blank_lines):
                rows, line = number if cells == [""] else rows, reader.line_num
    except strict_csv.Error as error:
        advice = 'A cell that starts with a quote must end with one, and have each quote inside it doubled: "a ""b""".'
        raise FormatError(f"cannot read the row at line {line + 1:,} of {file}: {error}", advice) from None
    finally:
        strict_csv.field_size_limit(limit)
    return rows if len(header.names) == 1 else 0


def _skip_spaces(row: Any) -> str:
    return "error" if row.text.strip() else "skip"


def write_csv(file: BinaryIO, columns: Mapping[str, Column], rows: int, delimiter: str = ",") -> None:
    try:
        for number, table in enumerate(arrow_tables(columns)):
            names, cells = zip(*(pair for name in columns for pair in _spread(name, table[name])), strict=True)
            if len(set(names)) < len(names):
                raise FormatError(f"two columns would be named {max(names, key=names.count)}: write .jsonl or .parquet")
            flat = pa.table(list(cells), _as_text(pa.array(names)).to_pylist())
            csv.write_csv(flat, file, csv.WriteOptions(include_header=not number, delimiter=delimiter))
    except pa.ArrowException as error:
        raise FormatError(f"cannot write the results as CSV, so write .parquet: {error}") from None


def _spread(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """A vector has a column for each element. Other lists are JSON."""
    type = column.type
    if isinstance(type, pa.FixedSizeListType) and not pa.types.is_nested(type.value_type):
        for k in range(type.list_size):
            yield from _spread(f"{name}_{k}" if type.list_size > 1 else name, pc.list_element(column, k))
    elif isinstance(type, pa.UuidType):
        yield name, pa.array([row and str(row) for row in column.to_pylist()], pa.string())
    elif pa.types.is_nested(type) or isinstance(type, pa.BaseExtensionType):
        yield name, pa.array([json.dumps(json_values(row), default=str) for row in column.to_pylist()])
    else:
        is_number = pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_boolean(type)
        yield name, column.cast(pa.float32()) if type == pa.float16() else column if is_number else _as_text(column)


def _as_text(column: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a text as a formula."""
    text = column.cast(pa.string())
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
