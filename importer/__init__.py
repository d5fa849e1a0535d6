"""From files to a front end, which lowers their nodes to core ops. Each package here reads one family of formats."""

import contextlib
import functools
import os
import pkgutil
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfthaw.errors import FormatError
from tfthaw.graph.frontend.protocol import Frontend

# How the files of a format start, and the function that opens one from its path or its bytes. All else is
# TensorFlow's. A front end is imported only for its own files.
_FORMATS = {
    rb"....TFL3": "tfthaw.importer.tflite.frontend:open_tflite",
    rb"\x89HDF\r\n": "tfthaw.importer.keras.files.reading:open_hdf5_model",
    rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights)": "tfthaw.importer.keras.files.reading:open_zip",
    rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*"?\0?\{': "tfthaw.importer.json_models:open_json",
}
# Keras and PyTorch keep a model in a zip file too.
_ARCHIVE = rb"PK\x03\x04(?!.{26}(metadata\.json|config\.json|[^\0]*?\.pkl))|\x1f\x8b|BZh\d1AY|\xfd7zXZ|.{257}ustar[\0 ]"
_HEAD = 4096
_SUFFIXES = (".keras", ".tflite", ".h5", ".hdf5")
_TENSORFLOW_SUFFIXES = (".pb", ".pbtxt", ".meta", ".index")
_DESCRIBES = rb'"(class_name|modelTopology|weightsManifest|convertedBy)\\?"'


def _head(source: object) -> bytes:
    """Only of a regular file, since a pipe can be read just once."""
    if isinstance(source, bytes):
        return source[:_HEAD]
    with contextlib.suppress(OSError):
        if isinstance(source, Path) and os.path.isfile(source):
            with source.open("rb") as file:
                return file.read(_HEAD)
    return b""


def _model_in(folder: Path) -> Path:
    """The one file of these formats in a folder that holds none of TensorFlow's; otherwise the folder."""
    entries = [each for each in sorted(folder.glob("*")) if not each.name.startswith(".")]
    if any(each.suffix.lower() in _TENSORFLOW_SUFFIXES or (each / "saved_model.pb").exists() for each in entries):
        return folder
    described = [each for each in entries if each.suffix.lower() == ".json" and re.search(_DESCRIBES, _head(each))]
    # An HDF5 file beside an architecture holds its weights.
    models = described + [each for each in entries if each.suffix.lower() in _SUFFIXES[: 2 if described else None]]
    if len(models) > 1:
        names = ", ".join(each.name for each in models)
        raise FormatError(f"the folder {folder} holds several models; name one of them: {names}")
    return models[0] if models else folder


def open_model(
    source: str | os.PathLike[str] | bytes,
    tags: Iterable[str] | str | None = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    mmap: bool = False,
) -> Frontend:
    """Read a model from its folder, from any of its files or from bytes. `tags` may be one string, "serve,gpu"."""
    given: Any = bytes(source) if isinstance(source, bytearray | memoryview) else source
    given = given.SerializeToString() if hasattr(given, "SerializeToString") else given  # a protobuf message
    given = Path(os.path.expanduser(given)).absolute() if isinstance(given, str | os.PathLike) and given else given
    head = _head(given)
    opener = functools.partial(_open_unpacked, tags=tags, checkpoint=checkpoint, mmap=mmap)
    if re.match(_ARCHIVE, head, re.DOTALL) and not any(re.match(pattern, head, re.DOTALL) for pattern in _FORMATS):
        from tfthaw.importer.archives import open_archive

        return open_archive(given, opener)
    return opener(given)


def _open_unpacked(
    given: Path | bytes, tags: Iterable[str] | str | None, checkpoint: str | os.PathLike[str] | None, mmap: bool
) -> Frontend:
    given = _model_in(given) if isinstance(given, Path) and os.path.isdir(given) else given
    head = _head(given)
    for pattern, opener in _FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            frontend: Frontend = pkgutil.resolve_name(opener)(given)
            if tags:
                raise FormatError(f"tags choose among the graphs of a SavedModel, but this is {frontend.format}")
            if checkpoint:
                raise FormatError(f"a checkpoint is for a GraphDef or MetaGraph, but this is {frontend.format}")
            return frontend

    from tfthaw.importer.tensorflow.formats.reading import read_model
    from tfthaw.importer.tensorflow.frontend import TensorFlowFrontend

    return TensorFlowFrontend(read_model(given, tags, checkpoint=checkpoint, mmap=mmap))
