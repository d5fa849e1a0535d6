"""What `tfthaw inspect` tells of a model."""

from collections import Counter
from typing import Any

from tfthaw.errors import Error
from tfthaw.importer import support
from tfthaw.importer.endpoints import feed_type
from tfthaw.importer.model_graph import ModelGraph, TensorInfo
from tfthaw.importer.registry import REFUSALS
from tfthaw.importer.source import SourceNode, TensorName
from tfthaw.kernels import dtypes


def _tensor(info: TensorInfo) -> dict[str, Any]:
    dtype = None if info.dtype is None else dtypes.name_of(info.dtype)
    return {"name": info.name, "key": info.key, "dtype": dtype, "shape": info.shape}


def _scatter(node: SourceNode) -> dict[str, Any]:
    options = {name: node.attrs.get(name) for name in ("use_locking", "bad_indices_policy")}
    return {"name": node.name, "op": node.op, **options}


def initialisers(graph: ModelGraph) -> list[str]:
    """The ops that gather a graph's initialisations, which the user must run unless a checkpoint was restored."""
    if graph.source.restore_op or graph.source.init_ops:
        return []
    return [
        name for name, node in graph.nodes.items() if node.op == "NoOp" and node.controls and name.startswith("init")
    ]


def summarise(graph: ModelGraph) -> dict[str, Any]:
    """Plain data, ready for JSON. `ops` counts the whole file; `needed_ops` only what the outputs need."""
    source = graph.source
    fetches, feeds = list(graph.signature.outputs.values()), list(graph.signature.inputs.values())
    needed = graph.needed_nodes(fetches, feeds)
    everything = list({id(node): node for node in (*graph.nodes.values(), *needed)}.values())
    blocking = support.unsupported_ops(source.graph, needed)
    defaults = [TensorName(node.name) for node in needed if node.op == "PlaceholderWithDefault"]
    optional = {tensor: feed_type(source.graph, tensor) for tensor in defaults if tensor.node in graph.nodes}
    fault = None
    if not blocking:
        try:
            graph.lower(fetches, dict.fromkeys(feeds))
        except Error as error:
            fault = str(error)
    return {
        "format": source.format,
        "producer": source.graph.producer,
        "nodes": len(graph.nodes),
        "tags": source.tags,
        "signature": graph.signature_name,
        "signatures": list(source.signatures),
        "inputs": [_tensor(info) for info in graph.inputs],
        "optional_inputs": [
            _tensor(TensorInfo(str(t), type.dtype, type.shape, t.node)) for t, type in optional.items()
        ],
        "outputs": [_tensor(info) for info in graph.outputs],
        "variables": [
            {
                "name": name,
                "kind": "reference" if handle.is_ref else "resource",
                "dtype": dtypes.name_of(handle.contents[0].dtype),
                "shape": handle.contents[0].shape,
            }
            for name, handle in graph.variables.items()
        ],
        "initialisers": initialisers(graph),
        "scatters": [_scatter(node) for node in everything if "Scatter" in node.op and node.definition],
        "ops": dict(Counter(node.op for node in everything).most_common()),
        "needed_ops": dict(Counter(node.op for node in needed).most_common()),
        "unsupported": [
            {"op": op, "nodes": nodes, "needed": op in blocking, "reason": REFUSALS.get(op)}
            for op, nodes in support.unsupported_ops(source.graph, everything).items()
        ],
        "fault": fault,
    }
