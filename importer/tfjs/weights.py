"""The arrays that a weights manifest describes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.importer.model_files import file_beside, read_file
from tfthaw.kernels.dtypes import Array

_DTYPES = ("float32", "int32", "bool", "complex64", "uint8", "uint16")
_QUANTISED = ("uint8", "uint16", "float16")
_LENGTH = np.dtype("<u4")  # before each string


class _Shards:
    """The files of one group, end to end."""

    def __init__(self, paths: list[Path]) -> None:
        limits.check_memory(2 * sum(path.stat().st_size for path in paths), "reading the weights")
        self.data, self.offset = b"".join(map(read_file, paths)), 0

    def take(self, dtype: np.dtype[Any], count: int, name: str) -> Array:
        start, self.offset = self.offset, self.offset + count * dtype.itemsize
        if self.offset > len(self.data):
            raise FormatError(f"the weights are cut short: their {len(self.data):,} bytes end within {name!r}")
        return np.frombuffer(self.data, dtype, count, start)

    def string(self, name: str) -> bytes:
        return self.take(np.dtype(np.uint8), int(self.take(_LENGTH, 1, name)[0]), name).tobytes()


def _read_array(entry: dict[str, Any], shards: _Shards) -> Array:
    name, shape, dtype, quantisation = entry["name"], entry["shape"], entry["dtype"], entry.get("quantization")
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise FormatError(f"the weight {name!r} cannot have the shape {shape!r:.80}")
    limits.check_tensor_size(shape, 4)
    count = math.prod(shape)
    if dtype == "string":
        return np.array([shards.string(name) for _ in range(count)], object).reshape(shape)
    stored = quantisation["dtype"] if quantisation else dtype
    if dtype not in _DTYPES or (quantisation and stored not in _QUANTISED):
        raise UnsupportedError(f"the weight {name!r} is {dtype} stored as {stored}, which is not implemented")
    array = shards.take(np.dtype("uint8" if stored == "bool" else stored), count, name)
    if quantisation and stored != "float16":
        array = array * float(quantisation["scale"]) + float(quantisation["min"])
        array = np.floor(array + 0.5) if dtype == "int32" else array
    return array.astype(dtype).reshape(shape)


def read_weights(manifest: list[Any], model: Path | None) -> tuple[list[tuple[str, Array]], list[Path]]:
    """The arrays by name, and the files that held them."""
    arrays: list[tuple[str, Array]] = []
    files: dict[Path, None] = {}
    for group in manifest:
        if model is None and group["paths"]:
            raise FormatError("a TensorFlow.js model has its weights in other files: load it from its path")
        paths = [file_beside(model, name) for name in group["paths"]] if model else []
        if len(files) + len(paths) != len(files := files | dict.fromkeys(paths)):
            raise FormatError("the manifest names a file of weights twice")
        shards = _Shards(paths)
        read = [(entry, _read_array(entry, shards)) for entry in group["weights"]]
        arrays += [(entry["name"], array) for entry, array in read if entry.get("group") != "optimizer"]
        if shards.offset < len(shards.data):
            raise FormatError(
                f"{', '.join(path.name for path in paths)} must hold {shards.offset:,} bytes, not "
                f"{len(shards.data):,}: the weights are those of another model, or were changed as text"
            )
    return arrays, list(files)
