"""Edits of a model's nodes. Each gives a new model, which still restores and initialises itself as the old one did."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfthaw.errors import Error, GraphError, InputError, ShapeError
from tfthaw.graph import symbolic
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType, merge_shapes
from tfthaw.importer.drafts import Draft
from tfthaw.importer.endpoints import feed_type
from tfthaw.importer.frames import collapse_loops
from tfthaw.importer.model_graph import DEFAULT_SIGNATURE, ModelGraph
from tfthaw.importer.pruning import INPUT_OPS, prune
from tfthaw.importer.schedule import schedule
from tfthaw.importer.source import Signature, SourceModel, SourceNode, TensorName
from tfthaw.importer.variables import VARIABLE_OPS, reference_inputs
from tfthaw.kernels import dtypes
from tfthaw.kernels.conversion import to_shape


def cut(graph: ModelGraph, outputs: Sequence[str], inputs: Sequence[str]) -> SourceModel:
    edit = _Edit(graph)
    edit.outputs = {_key(name): edit.fetched(name) for name in outputs}
    fed = {_key(name): graph.feed_name(name) for name in inputs}
    if len(set(fed.values())) < len(inputs):
        raise InputError(f"a tensor is twice among the inputs {list(inputs)}")
    others = {key: tensor for key, tensor in edit.inputs.items() if tensor not in fed.values()}
    edit.inputs = others | fed
    edit.inputs = {key: edit.make_input(tensor, edit.type_of(tensor)) for key, tensor in fed.items()}
    given = {*edit.inputs.values(), *others.values()}
    needed = prune(edit.nodes, given, edit.outputs.values())
    used = {*edit.outputs.values(), *(tensor for node in needed.values() for tensor in node.inputs)}
    edit.inputs |= {key: tensor for key, tensor in others.items() if tensor in used and key not in fed}
    edit.drop_unneeded_nodes()
    return edit.finish()


def replace_tensor(graph: ModelGraph, name: str, replacement: Any, arguments: Sequence[str] | None) -> SourceModel:
    edit = _Edit(graph)
    old = edit.fetched(name) if name not in graph.signature.inputs else graph.feed_name(name)
    if callable(replacement):
        function, tensors = replacement, [old] if arguments is None else list(map(edit.fetched, arguments))
    elif arguments is not None:
        raise InputError("inputs are the arguments of a function, but the replacement is not one")
    elif isinstance(replacement, str):
        function, tensors = (lambda other: other), [edit.fetched(replacement)]
    else:
        function, tensors = (lambda: replacement), []
    edit.substitute(old, function, tensors)
    return edit.finish()


def fix_input(graph: ModelGraph, name: str, value: Any, shape: Any) -> SourceModel:
    if (value is None) == (shape is None):
        raise InputError("give either a value or a shape")
    edit, tensor = _Edit(graph), graph.feed_name(name)
    if shape is None:
        value = symbolic.constant(value, edit.type_of(tensor).dtype)
        merge_shapes(edit.type_of(tensor).shape, value.shape, f"the value must have the shape of {tensor}")
        edit.substitute(tensor, lambda: value, [])
    else:
        new = edit.make_input(tensor, TensorType(edit.type_of(tensor).dtype, to_shape(shape, True)))
        is_listed = tensor in edit.inputs.values()
        edit.inputs = _renamed(edit.inputs, tensor, new) if is_listed else edit.inputs | {_key(name): new}
    return edit.finish()


def _key(name: str) -> str:
    return name.removesuffix(":0") if isinstance(name, str) else name


def _renamed(tensors: Mapping[str, TensorName], old: TensorName, new: TensorName) -> dict[str, TensorName]:
    return {key: new if tensor == old else tensor for key, tensor in tensors.items()}


class _Edit(Draft):
    def __init__(self, graph: ModelGraph) -> None:
        super().__init__(graph.nodes)
        self.graph = graph
        self.inputs, self.outputs = map(dict, graph.signature)

    def fetched(self, name: str) -> TensorName:
        tensor = self.graph.fetch_name(name)
        if isinstance(tensor, str):
            raise InputError(f"{name!r} is an op, not a tensor")
        self.graph.tensor(str(tensor))  # raises if its node has no such output
        return tensor

    def type_of(self, tensor: TensorName) -> TensorType:
        info = self.graph.tensor(str(tensor))
        if info.dtype is not None and info.dtype in (dtypes.RESOURCE, dtypes.VARIANT):
            raise InputError(f"{tensor} is a {dtypes.name_of(info.dtype)}, not a tensor; a variable can be assigned to")
        if info.dtype is None:  # the users of a custom op know its dtype
            return feed_type(self.graph.source.graph, tensor)
        return TensorType(info.dtype, info.shape)

    def make_input(self, tensor: TensorName, type: TensorType) -> TensorName:
        self._check_unconditional(tensor)
        if self._gives_up_name(tensor):
            self.put(SourceNode(tensor.node, "Placeholder", attrs={"dtype": type.dtype, "shape": type.shape}))
            return tensor
        new = self.add_placeholder(f"{tensor.node}/input", type)
        self._redirect(tensor, new, self.graph.nodes)
        return new

    def substitute(self, old: TensorName, function: Callable[..., Any], arguments: Sequence[TensorName]) -> None:
        """Put `function` of some tensors in the place of one."""
        self._check_unconditional(old)
        dtype, scope, node = self.type_of(old).dtype, f"{old.node}/replaced/", self.nodes[old.node]
        stays_fed = old in arguments and (node.op in INPUT_OPS or old in self.inputs.values())
        takes_name = self._gives_up_name(old) and not stays_fed
        original = old
        if takes_name and old in arguments:
            original = TensorName(self.free_name(f"{old.node}/original"))
            self.put(node, name=original.node)
        symbols = [symbolic.Placeholder(self.type_of(tensor)) for tensor in arguments]
        result = function(*symbols)
        result = result if isinstance(result, Value) else symbolic.constant(result, dtype)
        if result.dtype != dtype:
            raise ShapeError(f"{old} is {self.type_of(old)}, and cannot be replaced by {result.type}")
        for symbol, tensor in zip(symbols, arguments, strict=True):
            self.tensors[symbol] = original if tensor == old else tensor
            if symbol is not result:  # the function may have built the sizes that it saw into its nodes
                attrs = {"T": symbol.dtype, "shape": symbol.shape}
                self.tensors[symbol] = self.add(f"{scope}argument", "EnsureShape", self.tensors[symbol], **attrs)
        new = self.write(result, scope)
        if takes_name:
            self.put(SourceNode(old.node, "Identity", (new,), attrs={"T": dtype}))
        else:
            self._redirect(old, self.add(scope[:-1], "Identity", new, T=dtype), self.graph.nodes)
        if not stays_fed:
            self.inputs = {key: tensor for key, tensor in self.inputs.items() if tensor != old}

    def _gives_up_name(self, tensor: TensorName) -> bool:
        """A node keeps its name if another of its outputs is used, or if it is a variable, which is still restored."""
        node = self.nodes[tensor.node]
        if node.op in VARIABLE_OPS or node.name in self.graph.translator.frozen_variables:
            return False
        ends = (tensor, *self.inputs.values(), *self.outputs.values())
        used = itertools.chain(ends, *(user.inputs for user in self.nodes.values()))
        return not any(each.output for each in used if each.node == node.name)

    def _redirect(self, old: TensorName, new: TensorName, users: Collection[str]) -> None:
        """Whatever reads the old tensor reads the new. What writes a variable still writes that."""
        for node in [self.nodes[name] for name in users if old in self.nodes[name].inputs]:
            writes = reference_inputs(node) if node.definition else []
            kept = {position for position, is_ref in enumerate(writes) if is_ref}
            inputs = (new if each == old and k not in kept else each for k, each in enumerate(node.inputs))
            self.put(node, inputs=tuple(inputs))
        self.outputs = _renamed(self.outputs, old, new)

    def _check_unconditional(self, tensor: TensorName) -> None:
        """In a branch or loop, a tensor's source also decides whether and how often its users run."""
        nodes = prune(self.graph.nodes, (), [tensor])
        try:
            is_outside_loops = isinstance(collapse_loops(nodes).get(tensor.node), SourceNode)
        except GraphError:  # the part of a loop that leads to one of its tensors may be no loop
            is_outside_loops = False
        if not is_outside_loops or schedule(nodes, (), [tensor]).results != (tensor,):
            raise GraphError(f"{tensor} is inside a branch or loop, where a tensor cannot be replaced")

    def drop_unneeded_nodes(self) -> None:
        source, frozen = self.graph.source, self.graph.translator.frozen_variables
        tensors = [*self.inputs.values(), *self.outputs.values()]
        needed = prune(self.nodes, (), tensors)
        targets = [*filter(None, [source.restore_op]), *source.init_ops]
        for name, node in needed.items():
            if node.op in VARIABLE_OPS and f"{name}/Assign" in self.nodes:
                targets.append(f"{name}/Assign")
            elif frozen.get(name):  # a Const is a variable only while something takes it by reference
                user = self.add(f"{name}/kept", "IsVariableInitialized", TensorName(name), dtype=node.attrs["dtype"])
                targets.append(user.node)
        self.nodes = prune(self.nodes, (), tensors, targets)

    def finish(self) -> SourceModel:
        old, name = self.graph.source, self.graph.signature_name or DEFAULT_SIGNATURE
        signatures = {name: Signature(self.inputs, self.outputs)}
        nodes = replace(old.graph, nodes=self.nodes)
        source = replace(old, graph=nodes, format="edited in Python", stored=None, signatures=signatures)
        edited = ModelGraph(source)
        for tensor in edited.translator.unfed_inputs(list(self.inputs.values()), list(self.outputs.values())):
            self.inputs[_key(str(tensor))] = tensor
        fault = _fault_of(edited)
        if isinstance(fault, ShapeError | GraphError) and str(fault) != str(_fault_of(self.graph)):
            raise fault
        return source


def _fault_of(graph: ModelGraph) -> Error | None:
    inputs, outputs = graph.signature
    try:
        graph.lower(list(outputs.values()), dict.fromkeys(inputs.values()))
    except Error as error:
        return error
    return None
