"""Turns a core graph into a flat list of ONNX steps, in which nothing is computed twice or for nothing."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import tfthaw.exporter.converters  # noqa: F401  (fills the registry)
from tfthaw.errors import Error
from tfthaw.exporter.converters.indexed.row_sums import sorted_indices
from tfthaw.exporter.converters.textual.splitting import cuts_characters
from tfthaw.exporter.nodes import DOMAIN_MARK, OMITTED, is_onnx
from tfthaw.exporter.registry import expand
from tfthaw.exporter.target import need_opset, opset, target
from tfthaw.graph import builder, loops, ops
from tfthaw.graph.ir import Effect, Graph, Node, Origin, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.lists import ListType
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

SMALL_BYTES = 1024  # constants up to this size are shared by content
SHARED_INDEX_BYTES = 1 << 24  # and those of int64 up to this: converters make the same ranges again and again


@dataclass(eq=False, slots=True)
class Wire:
    """A value of the ONNX graph. Most are named only when the file is made."""

    type: Type
    const: Array | None = None
    name: str | None = None


@dataclass(eq=False, slots=True)
class Step:
    op_type: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: dict[str, Any]
    origin: Origin
    is_check: bool = False  # it may stop the run, and so stays though nothing uses it

    @property
    def domain(self) -> str:
        return self.op_type.rpartition(DOMAIN_MARK)[0]

    @property
    def name(self) -> str:
        """Of the op, without its domain."""
        return self.op_type.rpartition(DOMAIN_MARK)[2]

    @property
    def blocks(self) -> list["Block"]:
        return [value for value in self.attributes.values() if isinstance(value, Block)]


@dataclass(eq=False, slots=True)
class Block:
    inputs: Sequence[Wire]
    steps: list[Step] = field(default_factory=list)
    outputs: Sequence[Wire] = ()
    constants: Sequence[Wire] = ()  # its own; all others are the main graph's

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            for block in step.blocks:
                yield from block.walk()
            yield step


def _content(attribute: Any) -> Hashable:
    """Equal only for attributes that are the same, so -0.0 and 0.0 differ."""
    match attribute:
        case dict():
            return tuple((name, _content(value)) for name, value in attribute.items())
        case list() | tuple():
            return tuple(map(_content, attribute))
        case np.ndarray() | np.generic():
            return attribute.dtype, attribute.shape, _content(attribute.ravel().tolist())
        case float():
            return float, attribute.hex()
    return attribute


def assemble(graph: Graph) -> Block:
    assembler = Assembler()
    target().input_axes = {size: (x, k) for x in graph.inputs for k, size in enumerate(x.type.sizes or ()) if size}
    target().sorted_indices = sorted_indices(graph)
    target().cuts_characters = cuts_characters(graph)
    with assembler.block([value.type for value in graph.inputs]) as main:
        main.outputs = assembler.inline(graph, main.inputs)
    prune(main, set())
    wires = (wire for step in main.walk() for wire in (*step.inputs, *step.outputs) if wire)
    if opset() < 13 and any(dtypes.is_bfloat16(wire.type.dtype) for wire in (*main.inputs, *wires)):
        need_opset(13, "bfloat16")
    return main


def prune(block: Block, needed: set[Wire | None]) -> None:
    needed.update(block.outputs)
    kept = []
    for step in reversed(block.steps):
        if step.is_check or not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
            for inner in step.blocks:
                prune(inner, needed)
    block.steps = kept[::-1]


def _as_condition(value: Value) -> Value:
    return ops.reshape(value, [])


def _with_scanned_rows(tensor: Value, scanned: Value, count: Value) -> Value:
    """Without any iteration, a scan output has no shape of its own."""
    return loops.with_first_rows(tensor, ops.reshape(scanned, ops.vector([count, *ops.sizes(tensor)[1:]])))


class Assembler:
    def __init__(self) -> None:
        self.wires: dict[Value, Wire] = {}
        self.constants: dict[Hashable, Wire] = {}
        self.computed: ChainMap[Hashable, Sequence[Wire]] = ChainMap()
        self.steps: list[Step] = []

    @contextmanager
    def block(self, types: Sequence[Type] = ()) -> Iterator[Block]:
        """Steps go to a new block, whose outputs the caller sets."""
        block, outer = Block([Wire(type) for type in types]), (self.steps, self.computed)
        self.steps, self.computed = block.steps, self.computed.new_child()
        yield block
        # Each output must be a value of its own, made inside the block.
        made = {wire for step in block.steps for wire in step.outputs}
        outputs = []
        for wire in block.outputs:
            outputs.append(wire if wire in made else Wire(wire.type))
            if wire not in made:
                self._copy(wire, outputs[-1], Origin())
            made.discard(wire)
        block.outputs = outputs
        self.steps, self.computed = outer

    def _copy(self, source: Wire, copy: Wire, origin: Origin) -> Wire:
        if isinstance(source.type, ListType) and opset() == 13:  # Identity takes no sequence there
            spare, longer = self.wire(ops.zeros([0], source.type.item_dtype or dtypes.FLOAT32)), Wire(source.type)
            self.steps.append(Step("SequenceInsert", [source, spare], [longer], {}, origin))
            self.steps.append(Step("SequenceErase", [longer], [copy], {}, origin))
        else:
            self.steps.append(Step("Identity", [source], [copy], {}, origin))
        return copy

    def wire(self, value: Value) -> Wire:
        array = value.const
        if array is None:
            return self.wires[value]
        most = SHARED_INDEX_BYTES if array.dtype == dtypes.INT64 else SMALL_BYTES
        is_small = array.nbytes <= most and not array.dtype.hasobject
        content = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        return self.constants.setdefault((array.dtype, array.shape, content), Wire(value.type, array))

    def inline(self, graph: Graph, inputs: Sequence[Wire] = ()) -> list[Wire]:
        self.wires.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            try:
                self.wires.update(zip(node.outputs, self._convert(node), strict=True))
            except Error as error:
                raise error.at(*node.origin) from None
        return [self.wire(value) for value in graph.outputs]

    def _convert(self, node: Node) -> Sequence[Wire]:
        if node.regions and any(dtypes.is_bfloat16(value.dtype) for value in node.outputs):
            need_opset(16, "a branch or loop on bfloat16")
        if node.op is control.if_:
            return self._branch(node)
        if node.op is control.while_:
            return self._loop(node)
        if not is_onnx(node):
            return self.inline(expand(node, node.inputs))
        op_type, attributes = node.attrs["op_type"], node.attrs["attributes"]
        inputs = [None if value is OMITTED else self.wire(value) for value in node.inputs]
        if op_type == "Identity" and isinstance(type := node.outputs[0].type, ListType):
            return [self._copy(self.wire(node.inputs[0]), Wire(type), node.origin)]
        if node.effect is Effect.READ or DOMAIN_MARK in op_type:
            return self._add(node, op_type, inputs, attributes)
        key = (op_type, *inputs, _content(attributes), len(node.outputs), node.effect)
        if key not in self.computed:
            self.computed[key] = self._add(node, op_type, inputs, attributes)
        return self.computed[key]

    def _add(self, node: Node, op_type: str, inputs: Sequence[Wire | None], attributes: dict[str, Any]) -> list[Wire]:
        # ONNX has no node without outputs, so a branch that only checks gives a constant.
        outputs = [Wire(value.type) for value in node.outputs or [ops.constant(True)]]
        self.steps.append(Step(op_type, inputs, outputs, attributes, node.origin, node.effect is Effect.WRITE))
        return outputs[: len(node.outputs)]

    def _derive(self, node: Node, build: Callable[..., Value], *values: Value) -> Wire:
        """The wire of what `build` makes from values."""
        with builder.building() as region:
            region.origin = node.origin
            graph = region.finish((), [build(*values)])
        return self.inline(graph)[0]

    def _branch(self, node: Node, first: int = 0) -> list[Wire]:
        """A chain of Ifs: the region `first` or, failing that, the later ones."""
        (selector,) = node.inputs
        if selector.dtype == dtypes.BOOL:
            condition, taken, other = self._derive(node, _as_condition, selector), node.regions[1], node.regions[0]
        elif first == len(node.regions) - 1:
            return self.inline(node.regions[first])
        else:
            condition = self._derive(node, lambda index: _as_condition(ops.apply("equal", index, first)), selector)
            taken, other = node.regions[first], None
        with self.block() as then:
            then.outputs = self.inline(taken) or [self.wire(ops.constant(True))]
        with self.block() as otherwise:
            results = self._branch(node, first + 1) if other is None else self.inline(other)
            otherwise.outputs = results or [self.wire(ops.constant(True))]
        return self._add(node, "If", [condition], {"then_branch": then, "else_branch": otherwise})

    def _loop(self, node: Node) -> list[Wire]:
        """ONNX tests at the end of the body, so the first test goes before the loop.

        A tensor that gains a row in each iteration is collected as a scan output, since ScatterND would copy it all.
        """
        test, step = node.regions
        rows = loops.rows_in_turn(node)
        counters = loops.counters(node)
        twins = {k: counters[0] for k in counters[1:] if step.inputs[k].dtype == step.inputs[counters[0]].dtype}
        carried = [k for k in range(len(node.inputs)) if k not in rows and k not in twins]
        initial = [self.wire(value) for value in node.inputs]

        def merged(changed: Sequence[Wire]) -> list[Wire]:
            state = dict(enumerate(initial)) | dict(zip(carried, changed, strict=False))
            return [state[twins.get(k, k)] for k in state]

        def holds(state: Sequence[Wire]) -> Wire:
            self.inline(test, state)
            return self._derive(node, _as_condition, test.outputs[0])

        target().counters.update(step.inputs[k] for k in counters)
        starts = holds(initial)
        spare = [] if initial else [ops.constant(True)]
        types = [value.type for value in (*(step.inputs[k] for k in carried), *spare)]
        with self.block([TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL, ()), *types]) as body:
            following = self.inline(step, merged(body.inputs[2:]))
            yielded = [*(following[k] for k in carried), *map(self.wire, (*spare, *rows.values()))]
            body.outputs = [holds(following), *yielded]
        outputs = [Wire(type) for type in (*types, *(TensorType(row.dtype) for row in rows.values()))]
        inputs = [None, starts, *(initial[k] for k in carried), *map(self.wire, spare)]
        self.steps.append(Step("Loop", inputs, outputs, {"body": body}, node.origin, node.effect is Effect.WRITE))
        self.wires.update(zip(node.outputs, merged(outputs), strict=True))
        for k, wire in zip(rows, outputs[len(types) :], strict=True):
            scanned, count = Value(wire.type), node.outputs[counters[0]]
            self.wires[scanned] = wire
            self.wires[node.outputs[k]] = self._derive(node, _with_scanned_rows, node.inputs[k], scanned, count)
        return [self.wires[value] for value in node.outputs]
