"""The header and the cells of a CSV file."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from tfthaw.errors import FormatError, InputError
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.dtypes import Array, DType, name_of

_LONGEST_HEADER = 1 << 22
_MISSING = ("NA", "N/A", "#N/A", "null", "NULL", "None", "?", "\\N")  # as programs write a number that they lack


class Spelt(float):
    """An infinity or a NaN that a text gives as a word. Any other infinity is a number too large for float64."""


class EmptyFileError(InputError):
    """It has not even a header."""


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # column1, column2 and so on if the file has none
    blank_lines: int  # above it
    is_named: bool


@contextmanager
def as_text(file: IO[bytes], path: object) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
            yield text
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not text in UTF-8: save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise FormatError(f"cannot read {path} as CSV: {error}") from None


def read_header(text: IO[str], path: object) -> Header:
    lines, blank_lines = iter(lambda: text.readline(_LONGEST_HEADER), ""), 0
    while (line := next(lines, None)) is not None and not line.strip("\r\n"):
        blank_lines += 1
    if line is None:
        raise EmptyFileError(f"{path} has no rows")
    unquoted = re.sub(r'"[^"]*("|\Z)', "", line)
    delimiter = next((each for each in "\t;,|" if each in unquoted), ",")
    cells = [cell.strip() for cell in next(csv.reader(itertools.chain([line], lines), delimiter=delimiter))]
    if _are_names(cells, path):
        return Header(delimiter, cells, blank_lines, True)
    return Header(delimiter, [f"column{k + 1}" for k in range(len(cells))], blank_lines, False)


def _are_names(cells: list[str], path: object) -> bool:
    values = [cell for cell in cells if _value(cell) is not None]
    if all(cell in _MISSING or cell in values for cell in cells) and any(cell in _MISSING for cell in cells):
        return False
    if values == list(map(str, range(len(values)))):  # none, or as pandas numbers its columns
        if values == cells:
            raise FormatError(f"the first line of {path} could be a header or a row: start it with a line of names")
        return True
    return all(cell.isdecimal() for cell in values) and next(filter(None, cells)) not in values


def _value(cell: str) -> Any:
    text = cell.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if "_" in text:  # Python would read 2020_01 as 202001
        return None
    if text.lower().lstrip("+-") in ("inf", "infinity") and text[1] not in "+-":
        return Spelt(text)
    for parse in (partial(json.loads, parse_constant=Spelt),) if text.startswith("[") else (int, float):
        try:
            return parse(text)
        except (ValueError, RecursionError):
            continue
    return None


def cell_value(cell: str, where: str, is_first_row: bool = False) -> Any:
    """A number, true or false, or a JSON list."""
    if (value := _value(cell)) is not None:
        return value
    fault = "is empty: fill it in, or remove the row"
    if cell.strip():
        fault = f"holds {cell[:40]!r}, which is not a number: write it like -1234.5, with no other marks"
    raise InputError(f"{where} {fault}", *["Remove any title or second header above the rows."] * is_first_row)


def parsed_array(value: Any, dtype: DType, where: str) -> Array:
    """Of numbers from a text, in which one with a point or an exponent has been rounded to float64."""
    for item in _floats(value) if dtype.kind in "iu" and dtype.itemsize == 8 else ():
        if 2**53 <= abs(item) <= 2**64:
            raise FormatError(f"{where} is too large to be exact as {item!r}: write it as digits alone")
    array = to_array(value, dtype, where)
    if has_infinity(array) and any(math.isinf(item) and not isinstance(item, Spelt) for item in _floats(value)):
        raise InputError(f"{where} must be {name_of(dtype)}, but holds a number beyond its range")
    return array


def has_infinity(array: Array) -> bool:
    return not array.dtype.hasobject and bool(np.isinf(array).any())


def _floats(value: Any) -> Iterator[float]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, float):
            yield item
