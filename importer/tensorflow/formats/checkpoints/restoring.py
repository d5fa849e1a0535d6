"""Restores a checkpoint into a graph that does not say how: a GraphDef, or a MetaGraph without a saver."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw.errors import Error, FormatError
from tfthaw.graph.frontend.names import TensorName
from tfthaw.importer.tensorflow.analysis.weights import savers_entries
from tfthaw.importer.tensorflow.formats import layout
from tfthaw.importer.tensorflow.formats.checkpoints.checkpoint import Checkpoint
from tfthaw.importer.tensorflow.formats.protos.strings import as_bytes
from tfthaw.importer.tensorflow.source import VARIABLE_OPS, SavedAs, SourceGraph, SourceModel, SourceNode
from tfthaw.kernels.dtypes import STRING


def restore_from_beside(model: SourceModel, graph_file: Path, mapped: bool) -> None:
    """Use a checkpoint in the graph's folder if it fits. If there is one that cannot be used, note why."""
    if not any(node.op in VARIABLE_OPS for node in model.graph.nodes.values()):
        return
    folder = graph_file.parent
    if prefix := layout.checkpoint_beside(graph_file):
        try:
            restore_by_name(model, prefix, mapped)
        except FormatError as error:
            model.checkpoint_fault = str(error)
    elif found := layout.checkpoints_in(folder):
        model.checkpoint_fault = (
            f"none of {', '.join(each.name for each in found)} is both whole and plainly the latest"
        )
    elif os.path.isfile(folder / layout.STATE_FILE):
        model.checkpoint_fault = f"the checkpoint that {folder / layout.STATE_FILE} names is missing"


def restore_by_name(model: SourceModel, prefix: Path, mapped: bool) -> None:
    checkpoint = layout.open_checkpoint(prefix, mapped)
    entries = saved_names(model.graph, checkpoint) if checkpoint else {}
    if checkpoint is None or not entries:
        raise FormatError(f"the checkpoint {prefix} holds none of the graph's variables")
    for name, entry in entries.items():
        attrs = model.graph.nodes[name].attrs
        if not checkpoint.holds(entry.name, attrs["dtype"], None if entry.slice else attrs["shape"]):
            raise FormatError(f"the checkpoint {prefix} holds {entry.name!r} with another shape or type than the graph")
    model.checkpoint = checkpoint
    add_saver(model, entries)


def saved_names(graph: SourceGraph, checkpoint: Checkpoint) -> dict[str, SavedAs]:
    """Where the checkpoint has each variable: where a saver in the graph looks for it, or else under its own name."""
    saved, known, entries = set(checkpoint.names()), savers_entries(graph), {}
    for name, node in graph.nodes.items():
        with contextlib.suppress(Error):  # reported by the run that needs the node
            if node.op in VARIABLE_OPS:
                own = [SavedAs(name), SavedAs(node.attrs["shared_name"])]
                listed = known.get(name, [])
                # If savers disagree, the others load moving averages or another model's weights.
                choices = [*(each for each in own if each in listed), *listed, *own]
                if entry := next((each for each in choices if each.name in saved), None):
                    entries[name] = entry
    for whole in (name.removesuffix("/part_0") for name in graph.nodes if name.endswith("/part_0")):
        with contextlib.suppress(Error):
            entries |= {name: each for name, each in _parts_of(whole, graph, checkpoint).items() if name not in entries}
    return entries


def _parts_of(whole: str, graph: SourceGraph, checkpoint: Checkpoint) -> dict[str, SavedAs]:
    """The slices of a partitioned variable, if its parts fill what was saved along one axis."""
    shapes: dict[str, Any] = {}
    while (node := graph.nodes.get(f"{whole}/part_{len(shapes)}")) and node.op in VARIABLE_OPS:
        shapes[node.name] = node.attrs["shape"]
    full = checkpoint.shape(whole)
    if not (full and shapes) or any(not each or None in each or len(each) != len(full) for each in shapes.values()):
        return {}
    cut = [axis for axis, size in enumerate(full) if any(each[axis] != size for each in shapes.values())] or [0]
    entries, start = {}, 0
    for name, shape in shapes.items():
        extents = (f"{start},{size}" if axis == cut[0] else "-" for axis, size in enumerate(shape))
        entries[name] = SavedAs(whole, f"{' '.join(map(str, full))} {':'.join(extents)}")
        start += shape[cut[0]]
    return entries if len(cut) == 1 and start == full[cut[0]] else {}


def add_saver(model: SourceModel, entries: Mapping[str, SavedAs]) -> None:
    nodes = model.graph.nodes

    def add(op: str, inputs: tuple[TensorName, ...] = (), controls: tuple[str, ...] = (), **attrs: Any) -> TensorName:
        name = f"restore {len(nodes)}"  # TensorFlow allows no space in a name
        nodes[name] = SourceNode(name, op, inputs, controls, attrs)
        return TensorName(name)

    def strings(value: bytes | list[bytes]) -> TensorName:
        return add("Const", dtype=STRING, value=np.array(value, STRING))

    filename, assigns = strings(b""), []
    for name, entry in entries.items():
        dtype = nodes[name].attrs["dtype"]
        value = add("RestoreV2", (filename, *(strings([as_bytes(text)]) for text in entry)), dtypes=(dtype,))
        op, type_attr = ("AssignVariableOp", "dtype") if nodes[name].op == "VarHandleOp" else ("Assign", "T")
        assigns.append(add(op, (TensorName(name), value), **{type_attr: dtype}).node)
    model.restore_op, model.restore_filename = add("NoOp", controls=tuple(assigns)).node, filename
    model.restored = dict(entries)
