"""Writes symbolic tensors as the nodes of a new model, or among those of one that is being edited."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tfthaw.errors import GraphError, InputError
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.symbolic import Placeholder
from tfthaw.graph.types import Type
from tfthaw.importer.built_node import BuiltNode, operands_of
from tfthaw.importer.model_graph import DEFAULT_SIGNATURE
from tfthaw.importer.source import Signature, SourceGraph, SourceModel, SourceNode, TensorName


class Draft:
    """Nodes that can be added to and exchanged. The nodes themselves are shared with other models, and never change."""

    def __init__(self, nodes: Mapping[str, SourceNode]) -> None:
        self.nodes = dict(nodes)
        self.tensors: dict[Value, TensorName] = {}
        self._suffixes: Counter[str] = Counter()

    def free_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def add(self, name: str, op: str, *inputs: TensorName, **attrs: Any) -> TensorName:
        """The node gets a suffix if its name is taken."""
        name = self.free_name(name)
        self.nodes[name] = SourceNode(name, op, inputs, (), attrs)
        return TensorName(name)

    def add_placeholder(self, name: str, type: Type) -> TensorName:
        return self.add(name, "Placeholder", dtype=type.dtype, shape=type.shape)

    def put(self, node: SourceNode, **changes: Any) -> None:
        """Store a copy of a node, with other fields."""
        changed = copy.copy(node)
        for field, value in changes.items():
            setattr(changed, field, value)
        self.nodes[changed.name] = changed

    def write(self, result: Value, scope: str = "") -> TensorName:
        """Add whatever computes a symbolic tensor and is not here yet."""
        pending = [result]
        while pending:
            value = pending[-1]
            if value in self.tensors:
                pending.pop()
            elif value.node is None:
                self.tensors[value] = self._write_leaf(value, scope)
            elif missing := [operand for operand in operands_of(value.node) if operand not in self.tensors]:
                pending += reversed(missing)
            else:
                self._write_node(value.node, scope)
        return self.tensors[result]

    def _write_leaf(self, value: Value, scope: str) -> TensorName:
        if value.const is not None:
            return self.add(f"{scope}constant", "Const", dtype=value.dtype, value=value.const)
        if not isinstance(value, Placeholder):
            raise GraphError(f"{value} belongs to another graph")
        if value.name is not None:
            self.check_new_name(value.name)
        return self.add_placeholder(value.name or "input", value.type)

    def _write_node(self, core: Node, scope: str) -> None:
        function = core.attrs.get("function")
        name = self.free_name((scope or "ops/") + (function if isinstance(function, str) else core.op.name))
        self.nodes[name] = BuiltNode(name, core, tuple(self.tensors[value] for value in operands_of(core)))
        self.tensors.update({value: TensorName(name, k) for k, value in enumerate(core.outputs)})

    def check_new_name(self, name: str) -> None:
        if not isinstance(name, str) or not name or ":" in name or name[0] == "^":
            raise InputError(f"a name must be a string that has no ':' and does not start with '^', not {name!r}")
        if name in self.nodes:
            raise GraphError(f"two tensors are named {name!r}")


def built_source(outputs: Value | Sequence[Value] | Mapping[str, Value], inputs: Sequence[Value]) -> SourceModel:
    if isinstance(outputs, list | tuple):
        outputs = {f"output_{k}": value for k, value in enumerate(outputs)}
    named: Mapping[str, Any] = outputs if isinstance(outputs, Mapping) else {"output": outputs}
    for value in named.values():
        if not isinstance(value, Value):
            raise InputError(f"an output must be a symbolic tensor, not {type(value).__name__}")
    draft = Draft({})
    for value in inputs:
        if not isinstance(value, Placeholder):
            raise InputError(f"an input must be a placeholder, not {value!r}")
        draft.write(value)
    for name, value in named.items():
        tensor = draft.write(value)
        draft.check_new_name(name)
        draft.add(name, "Identity", tensor, T=value.dtype)
    fed = {name: TensorName(name) for name, node in draft.nodes.items() if node.op == "Placeholder"}
    signature = Signature(fed, {name: TensorName(name) for name in named})
    return SourceModel(SourceGraph(draft.nodes), "built in Python", signatures={DEFAULT_SIGNATURE: signature})
