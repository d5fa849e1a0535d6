"""Adds the gradients of some of a model's tensors to its graph, from the names that a user gives."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from tfthaw.errors import InputError
from tfthaw.executor.program import Program
from tfthaw.executor.request import Request
from tfthaw.graph.ir import Graph
from tfthaw.importer.endpoints import dtype_of
from tfthaw.importer.gradients import GRADIENTS_OP
from tfthaw.importer.model_graph import DEFAULT_SIGNATURE, ModelGraph
from tfthaw.importer.source import Signature, SourceModel, SourceNode, TensorName
from tfthaw.importer.translator import Translator
from tfthaw.importer.variables import VARIABLE_OPS, resource_name
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

Names = str | Iterable[str]


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _unused(name: str, *taken: Container[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(each for each in candidates if not any(each in names for names in taken))


def _y(graph: ModelGraph, name: str) -> TensorName:
    tensor = graph.fetch_name(name)
    if not isinstance(tensor, TensorName) or dtype_of(graph.source.graph, tensor) in (dtypes.RESOURCE, dtypes.VARIANT):
        raise InputError(f"{name!r} is not a tensor, so it cannot be differentiated")
    return tensor


def _x(graph: ModelGraph, name: str, declared: Mapping[str, SourceNode], feeds: Container[TensorName]) -> TensorName:
    """A variable's name, and the read that TensorFlow adds to every variable, stand for the variable itself."""
    if name in declared and name not in graph.signature.inputs:
        return TensorName(declared[name].name)
    is_output = isinstance(name, str) and name in graph.signature.outputs and name not in graph.signature.inputs
    tensor = _y(graph, name) if is_output else graph.feed_name(name)
    node = graph.nodes[tensor.node]
    source = graph.nodes.get(node.inputs[0].node) if node.inputs and tensor not in feeds else None
    if (
        source
        and source.op in VARIABLE_OPS
        and node.name in (f"{source.name}/read", f"{source.name}/Read/ReadVariableOp")
    ):
        return TensorName(source.name)
    return tensor


def _gradient_dtype(graph: ModelGraph, x: TensorName) -> DType | None:
    node = graph.nodes[x.node]
    dtype = dtype_of(graph.source.graph, x)
    return node.attrs["dtype"] if node.op in VARIABLE_OPS else dtype


def add_gradients(
    graph: ModelGraph, ys: Names, xs: Names, feeds: Container[TensorName] = ()
) -> tuple[SourceModel, list[TensorName]]:
    """The model with a further output for each x, and their tensors. That for "x" is named "gradients/x"."""
    xs = as_names(xs)
    declared = {resource_name(node, node.name): node for node in graph.nodes.values() if node.op in VARIABLE_OPS}
    y_tensors, x_tensors = [_y(graph, y) for y in as_names(ys)], [_x(graph, x, declared, feeds) for x in xs]
    nodes, signature = dict(graph.nodes), graph.signature
    scope = _unused("gradients", nodes, {name.partition("/")[0] for name in (*nodes, *signature.outputs)})
    nodes[scope] = SourceNode(scope, GRADIENTS_OP, (*y_tensors, *x_tensors), attrs={"count": len(y_tensors)})
    outputs = {}
    for position, (given, x) in enumerate(zip(xs, x_tensors, strict=True)):
        name = _unused(f"{scope}/{given.removesuffix(':0').replace(':', '_')}", nodes)
        dtype = _gradient_dtype(graph, x) or graph.tensor(str(x)).dtype
        nodes[name] = SourceNode(name, "Identity", (TensorName(scope, position),), attrs={"T": dtype})
        outputs[name] = TensorName(name)
    signatures = {graph.signature_name or DEFAULT_SIGNATURE: Signature(signature.inputs, signature.outputs | outputs)}
    source = replace(graph.source, graph=replace(graph.source.graph, nodes=nodes), signatures=signatures)
    return source, list(outputs.values())


def gradient_request(
    graph: ModelGraph, ys: Names, xs: Names, feeds: Sequence[str], prepare: Callable[[Graph], Program]
) -> Request:
    """For the gradients alone, on the state of the model that `prepare` belongs to."""
    fed = [graph.feed_name(name) for name in feeds]
    source, fetches = add_gradients(graph, ys, xs, fed)
    translator = Translator(source, graph.translator.seed)
    translator.unloaded = graph.translator.unloaded
    return Request(translator, fetches, fed, prepare)
