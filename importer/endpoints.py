"""Finds the outputs of a graph that has no signature, and the types of what can be fed."""

import re

from tfthaw.errors import Error, GraphError, InputError, nearest
from tfthaw.graph.types import TensorType
from tfthaw.importer.frames import SWITCH_OPS
from tfthaw.importer.pruning import INPUT_OPS, PLACEHOLDER_OPS
from tfthaw.importer.source import SourceGraph, SourceNode, TensorName
from tfthaw.importer.variables import VARIABLE_OPS
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

# What saves, initialises, logs or trains a model, as against what uses it.
_HOUSEKEEPING_OP = re.compile(
    r"Save|Restore|Merge(V2Checkpoints|Summary)|Sharded|\w*Summary|(Resource)?(Sparse)?Apply|IsVariableInitialized"
    r"|VarIsInitializedOp|InitializeTable|LookupTableImport|Queue(Enqueue|Size|Close)|MakeIterator|IteratorToStringHandle"
    r"|\w*Dataset|NoOp$|Assert$"
)
_HOUSEKEEPING_NAME = re.compile(r"(^|/)(save|gradients|gradient_tape|report_uninitialized_\w+|Initializer)(_\d+)?/")
_NEVER_OUTPUTS = INPUT_OPS | VARIABLE_OPS | SWITCH_OPS | {"Const", "PlaceholderWithDefault", "Exit"}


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


def _is_initialiser(graph: SourceGraph, node: SourceNode) -> bool:
    if node.op not in ("Assign", "AssignVariableOp") or not node.inputs:
        return False
    return node.name == f"{node.inputs[0].node}/Assign" and node.inputs[0].node in graph.nodes


def _only_exposes(graph: SourceGraph, node: SourceNode) -> bool:
    """Whether it is one of the views of a variable or a predicate that TensorFlow adds unasked."""
    source = graph.nodes.get(node.inputs[0].node) if node.inputs else None
    if source is None or node.op not in ("Identity", "ReadVariableOp"):
        return False
    return source.op in SWITCH_OPS or node.name in (f"{source.name}/read", f"{source.name}/Read/ReadVariableOp")


def find_outputs(graph: SourceGraph) -> list[TensorName]:
    """The tensors that are computed and that nothing but housekeeping uses."""
    used: set[str] = set()
    candidates = []
    for node in graph.nodes.values():
        if _is_initialiser(graph, node):
            used.update(tensor.node for tensor in node.inputs)
        elif not _HOUSEKEEPING_OP.match(node.op) and not _HOUSEKEEPING_NAME.search(node.name):
            used.update(tensor.node for tensor in node.inputs)
            used.update(node.controls)
            candidates.append(node)
        elif node.op in ("NoOp", "Assert"):
            used.update(node.controls, (tensor.node for tensor in node.inputs))
    sinks = [node for node in candidates if node.name not in used and not _only_exposes(graph, node)]
    for excluded in (_NEVER_OUTPUTS, _NEVER_OUTPUTS - {"Exit"}, SWITCH_OPS):
        outputs = [tensor for node in sinks if node.op not in excluded for tensor in _results(node)]
        if outputs:
            break
    fed = _downstream_of_inputs(graph)
    return [tensor for tensor in outputs if tensor.node in fed] or outputs


def _results(node: SourceNode) -> list[TensorName]:
    try:
        kinds = [dtypes.FLOAT32] if node.definition is None else node.output_dtypes()
    except Error:  # reported if it is fetched
        kinds = [dtypes.FLOAT32]
    if node.op.startswith("FusedBatchNorm") or node.op == "Merge":
        kinds = kinds[:1]
    return [TensorName(node.name, k) for k, dtype in enumerate(kinds) if dtype not in (dtypes.RESOURCE, dtypes.VARIANT)]


def _downstream_of_inputs(graph: SourceGraph) -> set[str]:
    users: dict[str, list[str]] = {}
    for node in graph.nodes.values():
        for source in (*(tensor.node for tensor in node.inputs), *node.controls):
            users.setdefault(source, []).append(node.name)
    pending = [name for name, node in graph.nodes.items() if node.op in INPUT_OPS]
    reached = set(pending)
    while pending:
        fresh = [user for user in users.get(pending.pop(), ()) if user not in reached]
        reached.update(fresh)
        pending += fresh
    return reached
