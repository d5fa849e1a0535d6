"""Streams the rows of .npy and .npz files."""

import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from tfthaw.array_files import reading, storable
from tfthaw.batch.data.locations import Location
from tfthaw.batch.data.tables import Column, Table, check_same_rows
from tfthaw.errors import FormatError, InputError
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import Array


class _StoredArray:
    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self.by_columns, self.dtype = read_header(file)
        self.file, self.offset = file, file.tell()
        if self.dtype.hasobject:
            raise FormatError(f"{name} holds pickled objects, which are never loaded; save strings as dtype S")
        if not self.shape:
            raise FormatError(f"{name} is a scalar, which has no rows; feed a constant with --input")
        end = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape) < 0 or end > size:
            raise FormatError(f"{name} is damaged: it is too short for the shape {list(self.shape)}")
        if end < size:
            raise FormatError(f"{name} has more after its array of {list(self.shape)}: save all rows as one array")

    def read(self, start: int, stop: int) -> Array:
        if self.by_columns:  # mapped anew each time, so that the pages of earlier rows are let go
            return np.array(np.memmap(self.file, self.dtype, "r", self.offset, self.shape, "F")[start:stop], order="C")
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.file.seek(self.offset + start * row_bytes)
        return np.ndarray((stop - start, *self.shape[1:]), self.dtype, self.file.read((stop - start) * row_bytes))


class NumpyTable(Table):
    """Each array of a .npz file is a column. The one of a .npy file is named after the file."""

    def __init__(self, path: Location) -> None:
        self.path, self.files = path, [path]
        self._open = ExitStack()
        self._arrays: dict[str, _StoredArray] = {}
        self._opened: zipfile.ZipFile | IO[bytes] | None = None
        with reading(path):
            source = self._source()
        members = source.namelist() if isinstance(source, zipfile.ZipFile) else [f"{PurePath(path.name).stem}.npy"]
        self.columns = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]

    def _source(self) -> zipfile.ZipFile | IO[bytes]:
        if self._opened is None:
            file = self._open.enter_context(self.path.open("rb"))
            self._opened = self._open.enter_context(zipfile.ZipFile(file)) if file.read(2) == b"PK" else file
        return self._opened

    def _array(self, column: str) -> _StoredArray:
        if column not in self._arrays:
            self._arrays[column] = self._open_array(column)
        return self._arrays[column]

    def _open_array(self, column: str) -> _StoredArray:
        source = self._source()
        is_archive = isinstance(source, zipfile.ZipFile)
        if isinstance(source, zipfile.ZipFile):
            member = source.getinfo(f"{column}.npy")
            file, size = self._open.enter_context(source.open(member)), member.file_size
        else:
            file, size = source, source.seek(0, os.SEEK_END)
            file.seek(0)
        array = _StoredArray(f"{column!r} in {self.path}" if is_archive else str(self.path), file, size)
        # A row is spread over the whole array, and only a file on this machine can be mapped.
        if array.by_columns and (is_archive or not isinstance(self.path, Path)):
            array.file, array.offset = self._open.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115
            shutil.copyfileobj(file, array.file)
            array.file.flush()
        return array

    def count_rows(self, columns: Sequence[str]) -> int:
        with reading(self.path):
            counts = {column: self._array(column).shape[0] for column in columns}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{column} has {count:,}" for column, count in counts.items())
            raise FormatError(f"the arrays of {self.path} must have the same number of rows, but {listed}")
        return counts[columns[0]]

    def read(self, column: str, start: int, stop: int, type: TensorType | None = None) -> Array:
        with reading(self.path):
            array = self._array(column).read(start, stop)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def close(self) -> None:
        self._open.close()
        self._opened, self._arrays = None, {}


def write_npy(file: BinaryIO, columns: Mapping[str, Column], rows: int) -> None:
    if len(columns) > 1:
        raise InputError(f"a .npy file holds one array, not {', '.join(columns)}: write .npz or .parquet")
    for name, column in columns.items():
        _write_array(file, name, column, rows)


def write_npz(file: BinaryIO, columns: Mapping[str, Column], rows: int) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, column in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, name, column, rows)


def _write_array(file: IO[bytes], name: str, column: Column, rows: int) -> None:
    first = next(_blocks(name, column))
    # Strings are as wide as the longest, which takes a pass of its own to find.
    dtype = (
        np.dtype(f"S{max(each.itemsize for each in _blocks(name, column))}") if first.dtype.kind == "S" else first.dtype
    )
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (rows, *first.shape[1:])}
    npy.write_array_header_1_0(file, header)
    for block in _blocks(name, column):
        check_same_rows(name, first, block)
        file.write(block.astype(dtype, copy=False).tobytes())


def _blocks(name: str, column: Column) -> Iterator[Array]:
    start = 0
    for block in column():
        if not isinstance(block, np.ndarray):
            from tfthaw.batch.data.arrow_arrays import from_arrow

            block = from_arrow(block, name, start)
        start += len(block)
        yield storable(block, name)
