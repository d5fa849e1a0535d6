"""Chooses the reader by a file's contents, or for text by its name; and the writer by its name."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

from tfthaw.array_files import is_array_file, reading
from tfthaw.batch.data import numpy_files
from tfthaw.batch.data.folders import files_below, in_natural_order
from tfthaw.batch.data.locations import Location
from tfthaw.batch.data.media_files import MediaTable
from tfthaw.batch.data.tables import Column, Table
from tfthaw.errors import FormatError, InputError
from tfthaw.extras import require
from tfthaw.feeds.media import PICTURE_SUFFIXES, PictureOptions
from tfthaw.importer.tensorflow.formats.tf_record import is_tfrecord

_CSV, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
_TFRECORD, _PARQUET = (".tfrecord", ".tfrecords"), (".parquet", ".pq")
_MEDIA = {"image": PICTURE_SUFFIXES, "audio": (".wav",)}


class Writer(NamedTuple):
    write: Callable[[BinaryIO, Mapping[str, Column], int], None]  # with the number of rows
    takes_ragged: bool = True
    takes_keys: bool = True


def _suffix(file: Location) -> str:
    return PurePath(file.name.lower().removesuffix(".gz")).suffix


def open_table(path: Location, pictures: PictureOptions | None = None) -> Table:
    if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
        raise FormatError(f"cannot read {path}: it is not a regular file")
    files, marked = files_below(path) if path.is_dir() else ([path], [])
    table = _media_table(path, files, marked, pictures or PictureOptions()) or _table_of(path, files)
    # Spark's and Hadoop's own files, such as _SUCCESS, have no ending.
    read = set(table.files)
    if skipped := [file for file in marked if _suffix(file) and file not in read]:
        first = "/".join(skipped[0].parts[len(path.parts) :])
        table.notes = [*table.notes, f"passed over {len(skipped):,} files whose names start with _, such as {first}"]
    return table


def _media_table(
    path: Location, files: list[Location], marked: list[Location], pictures: PictureOptions
) -> Table | None:
    """A picture's own name may start with _, as those of cameras do."""
    top = len(path.parts)
    named = [file for file in marked if _suffix(file) and all(name[0] != "_" for name in file.parts[top:-1])]
    has_tables = any(_suffix(file) in (*_PARQUET, *_CSV, *_TFRECORD, ".jsonl") for file in files)
    for column, suffixes in _MEDIA.items():
        chosen = sorted((file for file in (*files, *named) if _suffix(file) in suffixes), key=in_natural_order)
        others = [file for file in files if _suffix(file) not in suffixes]
        if 2 * len(others) < len(files) or (chosen and not has_tables):  # labels and licences often lie among them
            table = MediaTable(path, chosen, column, pictures)
            if others:
                table.notes.append(f"passed over {len(others):,} files of other kinds, such as {others[0].name}")
            return table
    return None


def _table_of(path: Location, files: list[Location]) -> Table:
    if not files:
        raise FormatError(f"{path} holds no files, apart from any whose names start with . or _")
    first, suffix = files[0], _suffix(files[0])
    with reading(first), first.open("rb") as file:
        start = file.read(12)
    if is_array_file(start) and suffix == ".xlsx":
        raise FormatError(f"{first} is a workbook: save it as CSV")
    if is_array_file(start) and files == [path]:
        return numpy_files.NumpyTable(path)
    require("pyarrow", "parquet", f"reading {first.name}")
    if start.startswith(b"PAR1") or suffix in _PARQUET:
        from tfthaw.batch.data.parquet_files import ParquetTable

        return ParquetTable(path, files)
    from tfthaw.batch.data import csv_files, record_files, streams

    for suffixes, kind in ((_CSV, csv_files.CsvTable), (_JSON_LINES, record_files.JsonLinesTable)):
        if suffix in suffixes:
            if stray := next((file for file in files if _suffix(file) not in suffixes), None):
                raise FormatError(f"{stray} is not of the same kind as {first}: move it out of the folder")
            return kind(path, files)
    with streams.byte_stream(first) as stream:
        if is_tfrecord(stream.read(12)) or suffix in _TFRECORD:
            return record_files.TfRecordTable(path, files)
    kinds = "a Parquet, TFRecord, .npy or .npz file" if files == [path] else "a Parquet or TFRecord file"
    raise FormatError(f"{first} is not {kinds}, nor named .csv, .tsv or .jsonl")


def writer_for(path: Location) -> Writer:
    suffix = PurePath(path.name).suffix.lower()
    if suffix == ".npy":
        return Writer(numpy_files.write_npy, takes_ragged=False, takes_keys=False)
    if suffix == ".npz":
        return Writer(numpy_files.write_npz, takes_ragged=False)
    if suffix not in (*_PARQUET, *_CSV, ".jsonl", ".ndjson"):
        raise InputError(
            f"the name of the output must end in .parquet, .csv, .jsonl, .npy or .npz, unlike {path.name!r}"
        )
    require("pyarrow", "parquet", f"writing {path.name}")
    from tfthaw.batch.data import csv_files, parquet_files, record_files

    if suffix in _CSV:
        return Writer(partial(csv_files.write_csv, delimiter="," if suffix == ".csv" else "\t"))
    return Writer(parquet_files.write_parquet if suffix in _PARQUET else record_files.write_json_lines)
