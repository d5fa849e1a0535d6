"""The types of the tensors that can be fed and fetched."""

from tfthaw.errors import Error, GraphError, InputError, nearest
from tfthaw.graph.types import TensorType
from tfthaw.importer.pruning import INPUT_OPS, PLACEHOLDER_OPS
from tfthaw.importer.source import SourceGraph, SourceNode, TensorName
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType


def node_named(graph: SourceGraph, name: str) -> SourceNode:
    if name not in graph.nodes:
        raise GraphError(f"the graph has no node named {name!r}{nearest(name, graph.nodes)}")
    return graph.nodes[name]


def dtype_of(graph: SourceGraph, tensor: TensorName) -> DType | None:
    """The dtype that the file gives a tensor; None if it comes from an op that TensorFlow does not have."""
    node = node_named(graph, tensor.node)
    if node.definition is None:
        return None
    outputs = node.output_dtypes()
    if tensor.output >= len(outputs):
        raise GraphError(f"there is no {tensor}: {node.name!r} ({node.op}) has {len(outputs)} outputs")
    return outputs[tensor.output]


def feed_type(graph: SourceGraph, tensor: TensorName) -> TensorType:
    """What a feed must be. Only a declared shape counts: nothing inferred from the replaced value survives."""
    node = node_named(graph, tensor.node)
    try:
        dtype = dtype_of(graph, tensor) or _dtype_for_users(graph, tensor)
        if dtype in (dtypes.RESOURCE, dtypes.VARIANT):
            raise InputError(f"{tensor} is a {dtypes.name_of(dtype)}, which cannot be fed")
        if node.op in PLACEHOLDER_OPS or node.op == "PlaceholderWithDefault":
            return TensorType(dtype, node.attrs["shape"])
        shapes = node.attrs.get("output_shapes", ()) if node.op in INPUT_OPS else ()
    except Error as error:
        raise error.at(node.name, node.op) from None
    return TensorType(dtype, shapes[tensor.output] if tensor.output < len(shapes) else None)


def _dtype_for_users(graph: SourceGraph, tensor: TensorName) -> DType:
    """The output of a custom op has the dtype that its users ask for."""
    for node in graph.nodes.values():
        if tensor in node.inputs and node.definition is not None:
            return node.input_dtypes()[node.inputs.index(tensor)]
    raise InputError(f"{tensor} cannot be fed, because nothing in the graph tells its dtype")
