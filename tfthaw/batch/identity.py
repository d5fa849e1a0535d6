"""Tells whether a job is the one that was interrupted."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tfthaw.batch.scorer import Scorer
from tfthaw.conformance.array_files import reading
from tfthaw.conformance.model_files import companions
from tfthaw.errors import Error, InputError
from tfthaw.importer.source import SourceModel, as_text
from tfthaw.importer.support import with_functions
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

_LONGEST_PATH = 4096


def model_files(source: SourceModel) -> list[Path]:
    """The graph, the checkpoint, the assets, and the files that constants name, as an old graph does its vocabulary."""
    if not isinstance(source.stored, Path):
        raise InputError("a batch job needs a model that was loaded from a file")
    files = {source.stored, *(path for path, _ in companions(source))}
    for node in with_functions(source.graph, source.graph.nodes.values()):
        with contextlib.suppress(Error):
            if node.op == "Const" and node.attrs["dtype"] == dtypes.STRING and node.attrs["value"].size == 1:
                files.add(source.resolve_file(as_text(node.attrs["value"].item()[:_LONGEST_PATH])))
    return sorted(files)


def identify(scorer: Scorer, model: Sequence[Path], data: Sequence[Path], part_rows: int) -> dict[str, str]:
    """A digest of each thing that the results depend on. Files count by their contents, and not by their dates."""
    from importlib.metadata import version

    options = {
        "tags": scorer.model.graph.source.tags,
        "init": scorer.init,
        "columns": scorer.columns,
        "constants": {name: _array_digest(array) for name, array in scorer.constants.items()},
        "outputs": list(scorer.outputs.values()),
        "rows": [scorer.batch_size, part_rows],
    }
    return {
        "model": digest(list(map(_file_digest, model))),
        "data": digest(list(map(_file_digest, data))),
        "options": digest(options),
        "version of tfthaw": version("tfthaw"),
    }


def digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _array_digest(array: Array) -> str:
    contents = repr(array.tolist()).encode() if array.dtype == dtypes.STRING else array.tobytes()
    return digest([array.shape, hashlib.sha256(contents).hexdigest()])


def _file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamps(files: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """Cheap to take again, to notice a change while a job runs."""
    found = {}
    for path in files:
        with reading(path):
            status = path.stat()
        found[path] = status.st_size, status.st_mtime_ns
    return found
