"""Turns a graph into a plan: chooses a kernel or a NumPy call for each node, and a place for each value."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

import tfthaw.executor.binders  # noqa: F401  (fills the table)
from tfthaw.errors import Error
from tfthaw.executor import dynamic
from tfthaw.executor.binding import BINDERS, BOUND_LATE, Bound, Weights
from tfthaw.executor.instructions import Call, Copy, Jump, Label, Operation, Place, Run
from tfthaw.executor.memory import plan_memory
from tfthaw.executor.plan import Plan
from tfthaw.executor.resources import Resources
from tfthaw.graph.ir import Graph, Node, Origin, Value
from tfthaw.graph.ops.control import DEFERRED, IF, WHILE
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels.dtypes import Array

# With known shapes, these give the same bytes another name.
ALIASING_OPS = frozenset({"reshape", "squeeze", "unsqueeze", "stop_gradient"})

# Loop state and branch results up to this size are kept in the arena even if NumPy computes them.
CHEAP_TO_COPY = 256


@dataclass(frozen=True)
class Setting:
    """What all the plans of one graph share."""

    resources: Resources
    threads: int | None = None
    compiled: bool = True  # whether to use the compiled kernels
    arenas: list[Array] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)


def plan_graph(graph: Graph, setting: Setting) -> Plan:
    planner = _Planner(setting)
    inputs = [Place(value.type, in_slot=True) for value in graph.inputs]
    planner.region(graph, inputs)
    results = [planner.as_object(value) for value in graph.outputs]
    code, arena_size = plan_memory(planner.code, results)
    return Plan(code, inputs, results, arena_size, setting.arenas, setting.threads)


def _is_plain(type: Type) -> bool:
    """Whether it is a known number of bytes, as kernels and the arena need."""
    return isinstance(type, TensorType) and bool(type.size) and not type.dtype.hasobject


def _pass_on(*objects: Any) -> tuple[Any, ...]:
    return objects


class _Planner:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.code: list[Operation] = []
        self.places: dict[Value, Place] = {}
        self.kernels: dict[Node, Bound | None] = {}
        self.origin = Origin()
        self.graph: Graph | None = None
        self.uses: Counter[Value] = Counter()  # of the values that the current region defines

    def region(self, graph: Graph, inputs: Sequence[Place]) -> None:
        outer = self.graph, self.uses, self.origin
        self.graph, self.uses = graph, Counter(graph.outputs)
        self.uses.update(value for node in graph.nodes for value in node.inputs + node.captures)
        captured = set(graph.captures)
        for value, place in zip(graph.inputs, inputs, strict=True):
            self.define(value, place)
        for node in graph.nodes:
            self.origin = node.origin
            for value, place in zip(node.outputs, self.node(node), strict=True):
                self.define(value, place)
            for value in node.inputs + node.captures:
                if not value.is_literal and value not in captured:
                    self.places[value].pending -= 1
        self.graph, self.uses, self.origin = outer

    def define(self, value: Value, place: Place) -> None:
        self.places[value] = place
        place.pending += self.uses[value]

    def place(self, value: Value) -> Place:
        if value not in self.places:
            resource = value.resource
            self.places[value] = Place(
                value.type, value.array if resource is None else self.setting.resources[resource]
            )
        return self.places[value]

    def as_bytes(self, value: Value) -> Place:
        """The place of a value, for a kernel."""
        place = self.place(value)
        if place.constant is not None and not (place.constant.flags.c_contiguous and place.constant.flags.aligned):
            if ("contiguous", value) not in self.setting.weights:
                self.setting.weights["contiguous", value] = place.constant.copy()
            return Place(value.type, self.setting.weights["contiguous", value])
        place.addressed = True
        return place

    def as_object(self, value: Value) -> Place:
        """The place of a value, for Python code, which may keep it: no kernel can overwrite it from now on."""
        place = self.place(value)
        if place.pinned:
            source, place = place, Place(value.type, addressed=True, from_kernel=True)
            self.code.append(Copy((source,), (place,)))
        place.in_slot, place.owner = place.constant is None, None
        if place.type == value.type or not _is_plain(value.type):
            return place
        return self.call(methodcaller("reshape", value.shape), [place], [value.type])[0]

    def call(
        self, function: Callable[..., Any], inputs: Sequence[Place], types: Sequence[Type], multiple: bool = False
    ) -> list[Place]:
        outputs = [Place(type, in_slot=True) for type in types]
        self.code.append(Call(function, inputs, outputs, multiple, self.origin))
        return outputs

    def is_alias(self, node: Node) -> bool:
        plain = node.op.name in ALIASING_OPS and _is_plain(node.inputs[0].type) and _is_plain(node.outputs[0].type)
        return plain and dynamic.is_static(node)

    def kernel(self, node: Node) -> Bound | None:
        if node not in self.kernels:
            binder = BINDERS.get(node.op.name) if self.setting.compiled else None
            data = [value for k, value in enumerate(node.inputs) if k not in node.op.sizes]
            plain = all(_is_plain(value.type) for value in (*data, *node.outputs)) and dynamic.is_static(node)
            try:
                self.kernels[node] = binder(node, self.setting.weights) if binder and plain else None
            except Error as error:
                raise error.at(*node.origin) from None
        return self.kernels[node]

    def node(self, node: Node) -> Sequence[Place]:
        if node.op is IF:
            return self.branches(node)
        if node.op is WHILE:
            return self.loop(node)
        if self.is_alias(node):
            return [self.place(node.inputs[0])]
        if bound := self.kernel(node):
            return self.run(node, bound)
        inputs, types = [self.as_object(value) for value in node.inputs], [value.type for value in node.outputs]
        static = dynamic.is_static(node)
        if node.op is DEFERRED or (not static and self.setting.compiled and node.op.name in BOUND_LATE):
            inner = partial(plan_graph, setting=replace(self.setting, arenas=[]))
            return self.call(dynamic.Specialised(node, inner), inputs, types, multiple=True)
        assert node.op.evaluate is not None
        function = partial(node.op.evaluate, **node.attrs) if node.attrs else node.op.evaluate
        return self.call(function if static else dynamic.checked(node, function), inputs, types, node.op.multiple)

    def run(self, node: Node, bound: Bound) -> list[Place]:
        inputs = [self.as_bytes(value) for value in bound.inputs]
        outputs = [Place(value.type, addressed=True, from_kernel=True, owner=self.graph) for value in node.outputs]
        for place in (inputs[position] for position in bound.kernel.overwrites):
            alike = place.type.dtype == outputs[0].type.dtype and place.nbytes == outputs[0].nbytes
            if alike and place.owner is self.graph and place.pending == 1 and inputs.count(place) == 1:
                outputs[0] = place
                place.type = place.type if place.pinned else node.outputs[0].type
                break
        self.code.append(
            Run(bound.kernel, inputs, outputs, [v.type for v in (*bound.inputs, *node.outputs)], node.origin)
        )
        return outputs

    def meeting_place(self, type: Type, sources: Sequence[Value]) -> Place:
        """The place of a branch's result or a loop's state, to which the sources are moved."""
        if _is_plain(type):
            place = Place(type, addressed=True, pinned=True)
            if place.nbytes <= CHEAP_TO_COPY or all(self.is_compiled(value) for value in sources):
                return place
        return Place(type, in_slot=True)

    def is_compiled(self, value: Value) -> bool:
        node = value.node
        while node is not None and self.is_alias(node):
            node = node.inputs[0].node
        if node is not None and node.regions:
            return all(self.is_compiled(each) for each in node.regions[-1].outputs if each.type == value.type)
        return node is not None and self.kernel(node) is not None

    def move(self, values: Sequence[Value], targets: Sequence[Place]) -> None:
        """All at once: a value may be in one of the targets."""
        objects = {
            target: self.as_object(value) for value, target in zip(values, targets, strict=True) if target.in_slot
        }
        copies = {target: self.as_bytes(value) for value, target in zip(values, targets, strict=True) if target.pinned}
        copies = {target: source for target, source in copies.items() if source is not target}
        for target, source in copies.items():
            if source in copies:
                copies[target] = Place(source.type, addressed=True)
                self.code.append(Copy((source,), (copies[target],)))
        self.code += [Copy((source,), (target,)) for target, source in copies.items()]
        if objects:
            self.code.append(Call(_pass_on, list(objects.values()), list(objects), True, self.origin))

    def jump_on(self, selector: Value, targets: Sequence[Label]) -> None:
        if selector.size == 1 and selector.dtype.itemsize != 2:
            place = self.as_bytes(selector)
        else:
            (place,) = self.call(np.ndarray.item, [self.as_object(selector)], [TensorType(np.dtype(np.int64), ())])
            place.addressed = True
        self.code.append(Jump(targets, [place]))

    def branches(self, node: Node) -> Sequence[Place]:
        columns = zip(node.outputs, *(region.outputs for region in node.regions), strict=True)
        results = [self.meeting_place(output.type, sources) for output, *sources in columns]
        starts, end = [Label() for _ in node.regions], Label()
        self.jump_on(node.inputs[0], starts)
        for start, region in zip(starts, node.regions, strict=True):
            self.code.append(start)
            self.region(region, ())
            self.move(region.outputs, results)
            self.code.append(Jump([end]))
        self.code.append(end)
        return self.hand_to(self.graph, results)

    def loop(self, node: Node) -> Sequence[Place]:
        test, body = node.regions
        state = [self.meeting_place(now.type, [after]) for now, after in zip(body.inputs, body.outputs, strict=True)]
        self.move(node.inputs, state)
        top, start, end = Label(), Label(), Label()
        self.code.append(top)
        self.region(test, state)
        self.jump_on(test.outputs[0], [end, start])
        self.code.append(start)
        self.region(body, self.hand_to(body, state))
        self.move(body.outputs, state)
        self.code += [Jump([top]), end]
        return self.hand_to(self.graph, state)

    def hand_to(self, region: Graph | None, places: Sequence[Place]) -> Sequence[Place]:
        for place in places:
            place.owner, place.pending = region if place.pinned else None, 0
        return places
