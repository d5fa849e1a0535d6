"""A TensorFlow Lite model as named nodes: one for each operator of a signature's subgraph, named after its output."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tfthaw import limits
from tfthaw.contexts import setting
from tfthaw.errors import FormatError, LimitError
from tfthaw.graph import builder
from tfthaw.graph.frontend.names import DEFAULT_SIGNATURE, Signature, TensorName
from tfthaw.graph.frontend.node_table import NodeTable
from tfthaw.graph.frontend.nodes import ComputedNode, InputNode, NamedNode, identity
from tfthaw.graph.frontend.protocol import Arithmetic, Frontend
from tfthaw.graph.ir import Graph, Value
from tfthaw.importer.tensorflow.formats.contents import Contents, read_contents
from tfthaw.importer.tflite import state
from tfthaw.importer.tflite.lowering import why_unsupported
from tfthaw.importer.tflite.reading import read_model
from tfthaw.importer.tflite.source import Entry, Operator, SourceModel, Subgraph, Tensor
from tfthaw.importer.tflite.translator import Translator
from tfthaw.kernels import dtypes

FORMAT = "TensorFlow Lite"

# Nodes are shared by copies of a model that differ in seed or arithmetic, so they ask the graph that is being built.
_translator: ContextVar[Translator] = ContextVar("translator")


def _stored(tensor: Tensor) -> Sequence[Value]:
    return [_translator.get().stored(tensor)]


def _computed(operator: Operator, *operands: Value) -> Sequence[Value]:
    return _translator.get().lower(operator, operands)


class OperatorNode(ComputedNode):
    __slots__ = ("operator",)

    def __init__(self, name: str, operator: Operator, inputs: Iterable[TensorName], stateful: bool = False) -> None:
        lower, results = functools.partial(_computed, operator), (tensor.dtype for tensor in operator.outputs)
        super().__init__(name, operator.op, inputs, lower, results, stateful, operator.options)
        self.operator = operator


class _Calls:
    """What follows from the subgraphs that operators run. Making it checks that they can all be inlined."""

    def __init__(self, source: SourceModel) -> None:
        self._source = source
        self._facts: dict[int, tuple[int, int, bool, bool]] = {}  # size, depth, touches state, changes state
        for index in range(len(source.subgraphs)):
            self._of(index, 0)

    def _of(self, index: int, callers: int) -> tuple[int, int, bool, bool]:
        if index not in self._facts and callers <= limits.MAX_NESTING:
            operators = self._source.subgraphs[index].operators
            own = len(operators), 0, any(map(state.touches_state, operators)), any(map(state.changes_state, operators))
            inner = [self._of(each, callers + 1) for operator in operators for each in operator.subgraphs]
            sizes, depths, touches, changes = zip(own, *inner, strict=True)
            self._facts[index] = sum(sizes), max(depths) + 1, any(touches), any(changes)
        if index not in self._facts or self._facts[index][1] > limits.MAX_NESTING:
            raise LimitError(f"subgraphs call themselves, or are nested more than {limits.MAX_NESTING} deep")
        if self._facts[index][0] > limits.MAX_INLINED_NODES:
            raise LimitError(f"calls of subgraphs add more than {limits.MAX_INLINED_NODES:,} nodes")
        return self._facts[index]

    def effects(self, operator: Operator) -> tuple[bool, bool]:
        """Whether it touches state, and whether it changes any. What CALL_ONCE runs is part of starting up."""
        inner = [self._facts[index] for index in operator.subgraphs if operator.op != "CALL_ONCE"]
        touches = state.touches_state(operator) or any(facts[2] for facts in inner)
        return touches, state.changes_state(operator) or any(facts[3] for facts in inner)


class _NodeMaker:
    def __init__(self, source: SourceModel) -> None:
        self.calls = _Calls(source)
        self.nodes: list[NamedNode] = []
        self.places: dict[Tensor, TensorName] = {}
        self._names: dict[Tensor, str] = {}
        self._taken: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        """A colon would be taken for the start of an output's number."""
        base = name = wanted.removesuffix(":0").replace(":", "/").lstrip("^") or "tensor"
        while name in self._taken:
            self._taken[base] += 1
            name = f"{base}_{self._taken[base]}"
        self._taken[name] = 0
        return name

    def name_of(self, tensor: Tensor) -> str:
        if tensor not in self._names:
            self._names[tensor] = self.fresh(tensor.name)
        return self._names[tensor]

    def _add(self, node: NamedNode, *outputs: Tensor) -> None:
        self.nodes.append(node)
        self.places.update({tensor: TensorName(node.name, k) for k, tensor in enumerate(outputs)})

    def place_of(self, tensor: Tensor) -> TensorName:
        if tensor not in self.places:
            op, dtype = ("Variable", dtypes.RESOURCE) if tensor.is_variable else ("Const", tensor.dtype)
            self._add(ComputedNode(self.name_of(tensor), op, (), functools.partial(_stored, tensor), [dtype]), tensor)
        return self.places[tensor]

    def add_subgraph(self, subgraph: Subgraph) -> None:
        for tensor in dict.fromkeys(subgraph.inputs):
            if not tensor.is_variable:
                self._add(InputNode(self.name_of(tensor), tensor.type), tensor)
        effects = [self.calls.effects(operator) for operator in subgraph.operators]
        # The outputs of a subgraph that changes state wait for the changes, so they are nodes of their own.
        delayed = set(subgraph.outputs) if any(changes for _, changes in effects) else set()
        since_change: list[str] = []
        last_change: list[str] = []
        for operator, (touches, changes) in zip(subgraph.operators, effects, strict=True):
            if repeated := [tensor for tensor in operator.outputs if tensor in self.places]:
                raise FormatError(f"it is damaged: the tensor {repeated[0].name!r} is used before it is computed")
            node = self._add_operator(operator, touches, delayed)
            if touches:
                node.controls = (*last_change, *(since_change if changes else ()))
                last_change, since_change = ([node.name], []) if changes else (last_change, [*since_change, node.name])
        for tensor in dict.fromkeys(subgraph.outputs):
            place = self.place_of(tensor)
            if tensor in delayed and place.node != self.name_of(tensor):
                output = identity(self.name_of(tensor), place, tensor.dtype)
                output.controls = tuple(last_change)
                self._add(output, tensor)

    def _add_operator(self, operator: Operator, stateful: bool, delayed: set[Tensor]) -> NamedNode:
        inputs, outputs = [self.place_of(tensor) for tensor in operator.operands], operator.outputs
        stem = outputs[0].name.removesuffix(":0") if outputs else ""
        is_numbered = all(tensor.name == f"{stem}:{k}" for k, tensor in enumerate(outputs) if k)
        if outputs and is_numbered and delayed.isdisjoint(outputs):
            node = OperatorNode(self.name_of(outputs[0]), operator, inputs, stateful)
            self._add(node, *outputs)
            return node
        node = OperatorNode(self.fresh(f"{stem}/{operator.op}".lstrip("/")), operator, inputs, stateful)
        self._add(node, *outputs)
        for tensor in dict.fromkeys(outputs):
            if tensor not in delayed:
                self._add(identity(self.name_of(tensor), self.places[tensor], tensor.dtype), tensor)
        return node


def _unnamed_entry(subgraph: Subgraph, maker: _NodeMaker) -> Entry:
    """A file without signatures gets one whose keys are the names of the tensors."""

    def keyed(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        keys: dict[str, Tensor] = {}
        for tensor in dict.fromkeys(tensors):
            keys[tensor.name if tensor.name and tensor.name not in keys else maker.name_of(tensor)] = tensor
        return keys

    return Entry(0, keyed(each for each in subgraph.inputs if not each.is_variable), keyed(subgraph.outputs))


class TFLiteFrontend(NodeTable):
    def __init__(self, source: SourceModel, path: Path | None = None) -> None:
        maker = _NodeMaker(source)
        entries = source.entries or {DEFAULT_SIGNATURE: _unnamed_entry(source.subgraphs[0], maker)}
        subgraphs = [source.subgraphs[index] for index in dict.fromkeys(each.subgraph for each in entries.values())]
        ends = [tensor for subgraph in subgraphs for tensor in (*subgraph.inputs, *subgraph.outputs)]
        for tensor in ends:  # they have the first choice of names
            maker.name_of(tensor)
        for subgraph in subgraphs:
            maker.add_subgraph(subgraph)
        signatures = {
            name: Signature(*({key: maker.place_of(each) for key, each in part.items()} for part in entry[1:]))
            for name, entry in entries.items()
        }
        self.source, self.entries, self.places = source, entries, maker.places
        self.arithmetic: Arithmetic = "integer"
        operators = [operator for subgraph in source.subgraphs for operator in subgraph.operators]
        tensors = dict.fromkeys(tensor for each in operators for tensor in (*each.operands, *each.outputs))
        self.is_quantised = any(tensor.is_quantised or tensor.blocks for tensor in tensors)
        self._resources = state.resource_variables(source)
        self._states = {
            tensor: state.handle_type(maker.name_of(tensor), tensor.type, tensor)
            for tensor in dict.fromkeys([*tensors, *maker.places])
            if tensor.is_variable
        }
        variables = self._resources | {maker.name_of(tensor): handle for tensor, handle in self._states.items()}
        self._initialisers = list(
            dict.fromkeys(each.subgraphs[0] for each in operators if each.op == "CALL_ONCE" and each.subgraphs)
        )
        super().__init__(FORMAT, maker.nodes, signatures, variables, path)
        self.aliases = {}
        for tensor in (each for each in (*ends, *self.places) if ":" in each.name and each in self.places):
            node, _, number = tensor.name.rpartition(":")
            count = len(self.nodes[node].output_dtypes()) if node in self.nodes else 0
            if number not in map(str, range(count)):
                self.aliases.setdefault(tensor.name, self.places[tensor])

    def _translating(self, seed: int | None) -> Translator:
        return Translator(self.source, self._resources, self._states, self.arithmetic, seed)

    def lower(self, *arguments: Any, seed: int | None = None, **options: Any) -> Graph:
        with setting(_translator, self._translating(seed)):
            return super().lower(*arguments, seed=seed, **options)

    def start_up(self, run: Callable[[Graph], object], seed: int | None = None) -> None:
        translator = self._translating(seed)
        translator.arithmetic = "integer"
        for index in self._initialisers:
            run(builder.trace(functools.partial(translator.call, index, ())))

    def with_arithmetic(self, arithmetic: Arithmetic) -> Frontend:
        changed = copy.copy(self)
        changed.arithmetic = arithmetic
        return changed

    def with_inner_nodes(self, nodes: Iterable[NamedNode]) -> Sequence[NamedNode]:
        found, seen = list(nodes), set()
        for node in found:
            for index in node.operator.subgraphs if isinstance(node, OperatorNode) else ():
                if index not in seen:
                    seen.add(index)
                    subgraph = self.source.subgraphs[index]
                    found += [OperatorNode(subgraph.inner_name(each), each, ()) for each in subgraph.operators]
        return found

    def unsupported(self, nodes: Iterable[NamedNode]) -> dict[str, tuple[list[str], str | None]]:
        missing: dict[str, tuple[list[str], str | None]] = {}
        for node in nodes:
            if isinstance(node, OperatorNode) and (reason := why_unsupported(node.operator)):
                missing.setdefault(node.op, ([], reason))[0].append(node.name)
        return dict(sorted(missing.items()))


def open_tflite(source: Path | bytes) -> Frontend:
    path = source if isinstance(source, Path) else None
    contents = read_contents(source) if isinstance(source, Path) else Contents(source)
    try:
        return TFLiteFrontend(read_model(contents), path)
    except FormatError as error:
        raise FormatError(f"cannot load {path or 'the bytes'} as TensorFlow Lite: {error}") from None
