"""What the two checkpoint formats share: reading a variable, or a slice of it, from the slices that were saved."""

import contextlib
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfthaw.errors import Error, FormatError, LimitError, ShapeError, UnsupportedError, nearest
from tfthaw.graph.types import Shape, shapes_agree
from tfthaw.importer.tensorflow.formats.detection import LFS_POINTER, why_not_a_model
from tfthaw.importer.tensorflow.formats.protos.strings import as_bytes
from tfthaw.importer.tensorflow.formats.protos.tensor_proto import decode_full_shape, storable_dtype
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.limits import check_tensor_size

Box: TypeAlias = tuple[range, ...]  # the indices that a slice takes on each axis
_SLICE_SPEC = re.compile(r"((?:\d{1,18} +)+)((?:-|\d{1,18},\d{1,18})(?::(?:-|\d{1,18},\d{1,18}))*)")


class Part(NamedTuple):
    """A saved slice: a TensorSliceProto, or None for the whole variable, and what reads its elements."""

    extents: Any
    load: Callable[[DType, int], Array]  # from the dtype and the number of elements


class SavedVariable(NamedTuple):
    data_type: int
    shape: Any  # a TensorShapeProto
    parts: list[Part]


class Checkpoint(ABC):
    """It holds the contents of its files."""

    def __init__(self, prefix: Path, files: list[Path]) -> None:
        self.prefix, self.files = prefix, files

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def _find(self, name: str) -> SavedVariable | None: ...

    def holds(self, name: str, dtype: DType, shape: Shape | None) -> bool:
        try:
            variable = self._find(name)
            if variable is None or storable_dtype(variable.data_type) != dtype:
                return False
            return shapes_agree(shape, decode_full_shape(variable.shape))
        except Error:
            return False

    def shape(self, name: str) -> tuple[int, ...] | None:
        variable = self._find(name)
        return variable and decode_full_shape(variable.shape)

    def read(self, name: str, slice_spec: str = "") -> Array:
        """A variable, read-only. `slice_spec` is as RestoreV2 takes it: "4 6 0,2:-" is rows 0 and 1 of a 4 by 6."""
        try:
            variable = self._find(name)
            if variable is None:
                raise FormatError(f"there is no such variable{nearest(name, self.names())}")
            shape = decode_full_shape(variable.shape)
            tensor = _assemble(variable, shape, _wanted_box(slice_spec, shape))
        except Error as error:
            kind = type(error) if isinstance(error, LimitError | ShapeError | UnsupportedError) else FormatError
            raise kind(f"cannot read {name!r} from the checkpoint {self.prefix}: {error}") from None
        tensor.flags.writeable = False
        return tensor


def prefix_in(folder: Path, name: str) -> Path:
    """A prefix that is empty or all dots makes no path, so its index stands for it."""
    return folder / (name if name.strip(".") else f"{name}.index")


def prefix_text(prefix: Path) -> str:
    """What the names of a checkpoint's files start with."""
    return str(prefix).removesuffix(".index") if prefix.name.lstrip(".") == "index" != prefix.name else str(prefix)


def checked_file(path: Path) -> Path:
    if not os.path.isfile(path):
        raise FormatError(f"{path.name} is missing")
    with contextlib.suppress(OSError), path.open("rb") as file:  # reading it reports any error
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise FormatError(f"{path.name}: {why_not_a_model(memoryview(LFS_POINTER))}")
    return path


def slice_key(name: str, extents: Any) -> bytes:
    """The key of a saved slice, in TensorFlow's order-preserving code."""
    rank = len(extents.extent)
    # The name needs no escapes: the code reserves only the bytes 0 and 255.
    key = b"\x00" + as_bytes(name) + b"\x00\x01" + (bytes([1, min(rank, 255)]) if rank else b"\x00")
    return key + b"".join(_ordered_code(number) for extent in _extents(extents) for number in extent)


def _ordered_code(number: int) -> bytes:
    """Two's complement in n bytes, with the first n bits flipped."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % 256**size) ^ (2**size - 1) << 7 * size).to_bytes(size, "big")


def _extents(proto: Any) -> list[tuple[int, int]]:
    """The start and the length on each axis of a TensorSliceProto. A whole axis has the length -1."""
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in proto.extent]


def _box(extents: Iterable[tuple[int, int]] | None, shape: tuple[int, ...]) -> Box:
    extents = [(0, -1)] * len(shape) if extents is None else list(extents)
    if len(extents) == len(shape):
        axes = list(zip(extents, shape, strict=True))
        box = tuple(range(size) if length == -1 else range(start, start + length) for (start, length), size in axes)
        if all(0 <= axis.start <= axis.stop <= size for axis, size in zip(box, shape, strict=True)):
            return box
    raise FormatError(f"the slice {extents} does not lie within the shape {list(shape)}")


def _wanted_box(slice_spec: str, shape: tuple[int, ...]) -> Box:
    if not slice_spec:
        return _box(None, shape)
    match = _SLICE_SPEC.fullmatch(slice_spec)
    if not match:
        raise FormatError(f"{slice_spec!r} is not a shape and a slice, such as '4 6 0,2:-'")
    expected = tuple(map(int, match[1].split()))
    if expected != shape:
        raise ShapeError(f"it was saved with shape {list(shape)}, but the graph expects {list(expected)}")
    pairs = (("0,-1" if axis == "-" else axis).split(",") for axis in match[2].split(":"))
    return _box([(int(start), int(length)) for start, length in pairs], shape)


def _assemble(variable: SavedVariable, shape: tuple[int, ...], wanted: Box) -> Array:
    dtype = storable_dtype(variable.data_type)
    pieces = []
    for part in variable.parts:
        box = _box(None if part.extents is None else _extents(part.extents), shape)
        common = _intersection(box, wanted)
        if box == wanted or _volume(common):
            values = part.load(dtype, _volume(box)).reshape(_shape(box))
            if box == wanted:
                return values
            pieces.append((common, values[_index(common, box)]))
    # Only now is the size known to be backed by the file.
    if sum(_volume(common) for common, _ in pieces) != _volume(wanted):
        raise FormatError("its saved slices overlap or leave a gap")
    check_tensor_size(_shape(wanted), dtype.itemsize)
    tensor = np.empty(_shape(wanted), dtype)
    filled = np.zeros(tensor.shape, bool)
    for common, values in pieces:
        tensor[_index(common, wanted)] = values
        filled[_index(common, wanted)] = True
    if not filled.all():
        raise FormatError("its saved slices overlap or leave a gap")
    return tensor


def _intersection(first: Box, second: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _volume(box: Box) -> int:
    return math.prod(map(len, box))


def _index(inner: Box, outer: Box) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
