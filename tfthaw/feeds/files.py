"""One feed from one file."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw.array_files import is_array_file, read_arrays, reading
from tfthaw.errors import FormatError, InputError, ShapeError
from tfthaw.feeds import delimited, media
from tfthaw.feeds.delimited import parsed_array
from tfthaw.feeds.media import Decoded, PictureOptions
from tfthaw.graph.frontend.model_graph import ModelGraph
from tfthaw.graph.types import TensorType, shapes_agree
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array


def read_feed(path: Path, type: TensorType, names: Collection[str], options: PictureOptions) -> Decoded:
    """`names` are the input's, which a column or a member of a JSON object may have."""
    with reading(path), path.open("rb") as file:
        start = file.read(12)
        data = b"" if is_array_file(start) else start + file.read()
    suffix = path.suffix.lower()
    if is_array_file(start) and suffix == ".xlsx":
        raise FormatError(f"{path} is a workbook: save it as CSV")
    if is_array_file(start):
        arrays = read_arrays(path)
        if isinstance(arrays, dict) and len(arrays) != 1:
            raise InputError(f"{path} holds {len(arrays)} arrays: give it with --feeds")
        return Decoded(next(iter(arrays.values())) if isinstance(arrays, dict) else arrays, "")
    if type.dtype == dtypes.STRING:
        return Decoded(np.array(data, dtypes.STRING).reshape((1,) * len(type.shape or ())), "")
    if suffix in (".csv", ".tsv", ".txt"):
        return _from_csv(data, path, type, names)
    if suffix == ".json":
        return _from_json(parse_json(data, path), path, type, names)
    try:
        return media.decode(data, path, type, options)
    except FormatError:
        if suffix in media.PICTURE_SUFFIXES or media.is_wav(data):
            raise
        raise FormatError(
            f"{path} is not a .npy or .npz file, a picture or a WAV file, nor named .csv or .json"
        ) from None


def read_json_feeds(path: Path, graph: ModelGraph) -> dict[str, Array]:
    with reading(path):
        data = path.read_bytes()
    if not isinstance(members := parse_json(data, path), dict):
        raise InputError(f"{path} must hold an object with a member for each input; give one array with --input")
    return {
        name: parsed_array(value, graph.frontend.feed_type(graph.feed_name(name)).dtype, f"{name!r} in {path}")
        for name, value in members.items()
    }


def parse_json(data: bytes, where: object) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats, parse_constant=delimited.Spelt)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{where} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError(f"an object has {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return members


def _from_json(value: Any, path: Path, type: TensorType, names: Collection[str]) -> Decoded:
    if not isinstance(value, dict):
        return Decoded(parsed_array(value, type.dtype, str(path)), "")
    key = next((name for name in (*names, "instances", "inputs") if name in value), None)
    if key is None:
        raise InputError(f"{path} must hold a list or a number, or an object with a member {next(iter(names))!r}")
    return Decoded(parsed_array(value[key], type.dtype, f"{key!r} in {path}"), f"its member {key!r}")


def _from_csv(data: bytes, path: Path, type: TensorType, names: Collection[str]) -> Decoded:
    with delimited.as_text(io.BytesIO(data), path) as text:
        header = delimited.read_header(text, path)
        text.seek(0)
        reader = csv.reader(text, delimiter=header.delimiter, strict=True)
        lines = [(reader.line_num, cells) for cells in reader][header.blank_lines + header.is_named :]
    while lines and not "".join(lines[-1][1]).strip():
        lines.pop()
    own = [k for k, name in enumerate(header.names) if name in names]
    chosen = own if len(own) == 1 else [k for k, name in enumerate(header.names) if name]  # an index has no name
    rows: list[list[Any]] = []
    for number, cells in lines:
        if len(cells) < 2 <= len(header.names) and not "".join(cells).strip():
            continue
        if len(cells or [""]) != len(header.names):
            raise FormatError(
                f"line {number} of {path} has {len(cells)} cells, but its first line has {len(header.names)}; "
                "the file must hold only a header and rows"
            )
        where = f"line {number} of {path}, in the column"
        rows.append(
            [delimited.cell_value((cells or [""])[k], f"{where} {header.names[k]!r},", not rows) for k in chosen]
        )
    if not rows:
        raise InputError(f"{path} has no rows below its first line, which is taken for a header")
    array = parsed_array(rows, type.dtype, str(path))
    columns = ", ".join(header.names[k] for k in chosen[:8]) + ", ..." * (len(chosen) > 8)
    assumed = f"the columns {columns}" if header.is_named else "no header"
    return Decoded(array.reshape(_fitted(array.shape, type, f"{path} ({assumed})")), assumed)


def _fitted(shape: tuple[int, ...], type: TensorType, name: str) -> tuple[int, ...]:
    """A table may stand for a vector, for one matrix of a batch, or for rows that were flattened."""
    rows, *row = shape
    declared = tuple(size or 1 for size in (type.shape or ())[1:])
    options = [shape, (rows, *row[1:]), (rows, *declared), tuple(row), (), (1, *shape), (1, *shape, 1)]
    for option in options:
        if math.prod(option) == math.prod(shape) and shapes_agree(type.shape, option):
            return option
    raise ShapeError(f"{name} has {rows:,} rows of {math.prod(row):,} values, but the input is {type}")
