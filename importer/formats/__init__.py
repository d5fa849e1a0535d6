"""Readers of TensorFlow's file formats."""

import os
from collections.abc import Iterable
from pathlib import Path

from tfthaw.importer.formats.contents import Contents, read_contents
from tfthaw.importer.formats.graph_def import read_graph
from tfthaw.importer.formats.messages import parse_around_tensors
from tfthaw.importer.formats.text_format import text_to_binary
from tfthaw.importer.source import SourceModel


def read_model(source: str | os.PathLike[str] | bytes, tags: Iterable[str] | str | None = None) -> SourceModel:
    contents = Contents(source) if isinstance(source, bytes) else read_contents(Path(source))
    if b"node {" in bytes(contents.data[:4096]):
        contents = Contents(text_to_binary("GraphDef", bytes(contents.data)))
    folder = None if isinstance(source, bytes) else Path(source).parent
    return SourceModel(read_graph(parse_around_tensors("GraphDef", contents), contents), folder=folder)
