"""A graph model: a GraphDef whose constants are in the shards, with a second graph that fills its tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfthaw.errors import FormatError
from tfthaw.graph.frontend.names import DEFAULT_SIGNATURE, Signature, TensorName
from tfthaw.importer.tensorflow.formats.contents import Contents
from tfthaw.importer.tensorflow.formats.graph_def import read_graph
from tfthaw.importer.tensorflow.formats.graph_json import graph_from_json
from tfthaw.importer.tensorflow.formats.protos.messages import parse, without_tensors
from tfthaw.importer.tensorflow.formats.protos.tensor_proto import storable_dtype
from tfthaw.importer.tensorflow.frontend import TensorFlowFrontend
from tfthaw.importer.tensorflow.source import TABLE_FILLERS, SourceModel, SourceNode
from tfthaw.kernels.dtypes import Array

_INITIALISER = "initializer/"
_FLOAT = {"T": {"type": "DT_FLOAT"}}
# The converter's own op, as a function: relu(x) - alpha * relu(-x).
_PRELU: dict[str, Any] = {
    "signature": {
        "name": "Prelu",
        "inputArg": [{"name": name, "type": "DT_FLOAT"} for name in ("x", "alpha")],
        "outputArg": [{"name": "activations", "type": "DT_FLOAT"}],
    },
    "nodeDef": [
        {"name": "above", "op": "Relu", "input": ["x"], "attr": _FLOAT},
        {"name": "negated", "op": "Neg", "input": ["x"], "attr": _FLOAT},
        {"name": "below", "op": "Relu", "input": ["negated:y:0"], "attr": _FLOAT},
        {"name": "scaled", "op": "Mul", "input": ["below:activations:0", "alpha"], "attr": _FLOAT},
        {"name": "sum", "op": "Sub", "input": ["above:activations:0", "scaled:z:0"], "attr": _FLOAT},
    ],
    "ret": {"activations": "sum:z:0"},
}


class GraphModelFrontend(TensorFlowFrontend):
    def __init__(self, source: SourceModel, files: list[Path]) -> None:
        super().__init__(source)
        self.path, self._files = files[0] if files else None, files

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self._files)

    def files(self) -> list[Path]:
        return self._files


def _in_tensorflows_terms(node: dict[str, Any]) -> None:
    """The converter fuses ops by itself, and leaves out attributes that TensorFlow.js does not read."""
    if node.get("op") == "FusedDepthwiseConv2dNative":
        node["op"] = "_FusedDepthwiseConv2dNative"
    if node.get("op") in ("_FusedConv2D", "_FusedMatMul", "_FusedDepthwiseConv2dNative"):
        attrs = node["attr"] = _FLOAT | node["attr"]
        count = sum(not name.startswith("^") for name in node["input"]) - 2
        attrs["num_args"] = {"i": count}
        if node["op"] == "_FusedConv2D":
            attrs["TArgs"] = {"list": {"type": [attrs["T"]["type"]] * count}}


def _joined(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """One graph with the nodes of both, and the ops that fill its tables."""
    graph, initialiser = document["modelTopology"], document.get("modelInitializer") or {}
    nodes = {node["name"]: node for node in graph["node"]}

    def renamed(tensor: str) -> str:
        """A table that is in both graphs under one name is one table."""
        name = tensor.lstrip("^").partition(":")[0]
        is_shared = "HashTable" in nodes.get(name, {}).get("op", "")
        return tensor if is_shared else "^" * tensor.startswith("^") + _INITIALISER + tensor.lstrip("^")

    added = [
        node | {"name": renamed(node["name"]), "input": list(map(renamed, node.get("input", ())))}
        for node in initialiser.get("node", ())
        if renamed(node["name"]) not in nodes
    ]
    made = (document.get("initializerSignature") or {}).get("outputs", {}).values()
    resources = {each["resourceId"]: renamed(each["name"]) for each in made if "resourceId" in each}
    for each in _declared(document).get("inputs", {}).values():
        if "resourceId" in each:
            handle = {
                "op": "Identity",
                "input": [resources[each["resourceId"]]],
                "attr": {"T": {"type": "DT_RESOURCE"}},
            }
            nodes[TensorName.parse(each["name"]).node].update(handle)
    stored = [each for part in (initialiser, graph) for each in (part.get("library") or {}).get("function", ())]
    functions = {each["signature"]["name"]: each for each in (*stored, _PRELU)}
    joined = graph | {"node": [*graph["node"], *added], "library": {"function": list(functions.values())}}
    for node in (*joined["node"], *(node for each in functions.values() for node in each.get("nodeDef", ()))):
        _in_tensorflows_terms(node)
    return joined, [node["name"] for node in added if node["op"].startswith(TABLE_FILLERS)]


def _declared(document: dict[str, Any]) -> dict[str, Any]:
    return document.get("signature") or (document.get("userDefinedMetadata") or {}).get("signature") or {}


def _signatures(document: dict[str, Any], nodes: Mapping[str, SourceNode]) -> dict[str, Signature]:
    """Some converters also list as inputs the variables that they have made constant."""

    def tensors(role: str) -> dict[str, TensorName]:
        listed = _declared(document).get(role, {}).items()
        named = {key: TensorName.parse(each.get("name", key)) for key, each in listed if "resourceId" not in each}
        return {tensor.key if key == str(tensor) else key: tensor for key, tensor in named.items()}

    inputs = {key: x for key, x in tensors("inputs").items() if x.node in nodes and nodes[x.node].op != "Const"}
    outputs = tensors("outputs")
    is_usable = inputs and outputs and all(tensor.node in nodes for tensor in outputs.values())
    return {DEFAULT_SIGNATURE: Signature(inputs, outputs)} if is_usable else {}


def _constants(graph: Any) -> Iterator[tuple[list[str], Any]]:
    """Each tensor, with the names that its weight may have."""
    bodies = [("", graph.node), *((f"{each.signature.name}/", each.node_def) for each in graph.library.function)]
    for prefix, nodes in bodies:
        for node in nodes:
            names = [prefix + node.name, node.name, node.name.removeprefix(_INITIALISER)]
            yield from ((names, each.value.tensor) for each in node.attr if (node.op, each.key) == ("Const", "value"))


def _fill(graph: Any, weights: Mapping[str, Array]) -> None:
    for names, tensor in _constants(graph):
        array = next((weights[name] for name in names if name in weights), None)
        shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
        has_values = any(field.name not in ("dtype", "tensor_shape") for field, _ in tensor.ListFields())
        if array is None:
            if not has_values and all(shape):
                raise FormatError(f"the manifest has no weight for the constant {names[0]!r}")
        elif array.shape != shape:
            raise FormatError(
                f"the constant {names[0]!r} has the shape {list(shape)}, and its weight {list(array.shape)}"
            )
        elif array.dtype.hasobject:
            tensor.string_val[:] = array.flat
        else:  # 64 bits are stored as 32
            tensor.tensor_content = array.astype(storable_dtype(tensor.dtype), copy=False).tobytes()


def read_graph_model(document: dict[str, Any], weights: Mapping[str, Array], files: list[Path]) -> GraphModelFrontend:
    joined, init_ops = _joined(document)
    proto = graph_from_json(joined)
    _fill(proto, weights)
    contents = Contents(proto.SerializeToString())
    graph = read_graph(parse("GraphDef", without_tensors("GraphDef", contents)), contents)
    if not graph.nodes:
        raise FormatError("the graph has no nodes")
    options: dict[str, Any] = {"signatures": _signatures(document, graph.nodes), "init_ops": tuple(init_ops)}
    return GraphModelFrontend(SourceModel(graph, "GraphDef (TensorFlow.js)", contents, **options), files)
