"""Runs nodes whose shapes only a run can tell."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tfthaw.executor.caches import BoundedCache
from tfthaw.executor.plan import Plan
from tfthaw.executor.shape_keys import shape_key
from tfthaw.graph import builder
from tfthaw.graph.ir import MAX_PARTIAL_SIZE, Graph, Node, NotStaticError, Value
from tfthaw.graph.types import TensorType

SHAPES_KEPT = 64
SIGHTINGS_BEFORE_PLANNING = 4
LARGE_OPERANDS = 100_000  # elements


def _as_seen(node: Node, operands: Sequence[Any], constants: Collection[int]) -> list[Value]:
    """The node's inputs with the shapes of these operands, and some with their contents too."""
    values = []
    for position, (value, operand) in enumerate(zip(node.inputs, operands, strict=True)):
        if value.is_literal:
            values.append(value)
        elif not isinstance(value.type, TensorType):
            values.append(Value(value.type))
        elif position in constants:
            values.append(builder.constant(np.array(operand, order="C")))
        else:
            values.append(Value(TensorType(value.dtype, operand.shape)))
    return values


def _size_operands(node: Node) -> list[int]:
    return [k for k in node.op.sizes if k < len(node.inputs) and node.inputs[k].const is None]


def is_static(node: Node) -> bool:
    """Whether the op's rule has seen all that it checks."""
    known = all(value.size is not None or not isinstance(value.type, TensorType) for value in node.inputs)
    return known and not _size_operands(node)


def checked(node: Node, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, after the op's rule has passed the shapes that it is given."""
    sizes = _size_operands(node)
    passed: BoundedCache[tuple[Any, ...], None] = BoundedCache(SHAPES_KEPT)

    def call(*operands: Any) -> Any:
        key = shape_key(operands, sizes)
        if key not in passed:
            builder.infer(node.op, _as_seen(node, operands, sizes), node.attrs)
            passed.keep(key, None)
        return function(*operands)

    return call


class _Specialising:
    """Builds and plans a node anew for the shapes that it is given, and for the contents of some operands."""

    def __init__(self, node: Node, plan_graph: Callable[[Graph], Plan]) -> None:
        self.node = node
        self.plan_graph = plan_graph
        self.plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(SHAPES_KEPT)

    def plan(self, operands: Sequence[Any], constants: Collection[int]) -> Plan:
        values = _as_seen(self.node, operands, constants)

        def build(*inputs: Value) -> Sequence[Value]:
            builder.current().origin = self.node.origin
            pairs = zip(values, inputs, strict=True)
            return self.node.attrs["build"](*(value if value.is_literal else given for value, given in pairs))

        return self.plan_graph(builder.trace(build, [value.type for value in values]))


class Deferred(_Specialising):
    """Runs a node that could not be built before the run."""

    def __init__(self, node: Node, plan_graph: Callable[[Graph], Plan]) -> None:
        super().__init__(node, plan_graph)
        self.tensors = [k for k, v in enumerate(node.inputs) if isinstance(v.type, TensorType) and v.const is None]
        self.constants: tuple[int, ...] = ()  # grows to what the node turns out to need

    def __call__(self, *operands: Any) -> list[Any]:
        # First shapes alone, then the operands that look like sizes or axes, then all that are small, then all.
        small = [k for k in self.tensors if operands[k].size <= MAX_PARTIAL_SIZE]
        wider = [[k for k in small if operands[k].dtype.kind in "iub"], small, self.tensors]
        constants = self.constants
        while True:
            try:
                plan = self._cached(operands, constants)
                break
            except NotStaticError:
                if not wider:
                    raise
                constants = tuple(sorted({*constants, *wider.pop(0)}))
        self.constants = constants
        return plan.run(operands)

    def _cached(self, operands: tuple[Any, ...], constants: tuple[int, ...]) -> Plan:
        # The bytes of an object array are addresses, and large operands rarely come twice.
        if any(operands[k].size > MAX_PARTIAL_SIZE or operands[k].dtype.hasobject for k in constants):
            return self.plan(operands, constants)
        key = constants, *shape_key(operands, constants)
        return self.plans.get(key) or self.plans.keep(key, self.plan(operands, constants))


class Stretch(_Specialising):
    """Runs outlined nodes. Planning for shapes takes longer than NumPy does, unless they are large or keep coming."""

    def __init__(self, node: Node, plan_graph: Callable[[Graph], Plan], plan_as_is: Callable[[Graph], Plan]) -> None:
        super().__init__(node, plan_graph)
        self.constants: list[int] = node.attrs["constants"]
        self.general = functools.cache(lambda: plan_as_is(node.attrs["graph"]))
        self.sightings: BoundedCache[tuple[Any, ...], int] = BoundedCache(SHAPES_KEPT)

    def __call__(self, *operands: Any) -> list[Any]:
        key = shape_key(operands, self.constants)
        plan = self.plans.get(key)
        if plan is None:
            seen = self.sightings.keep(key, self.sightings.get(key, 0) + 1)
            large = self.node.attrs["heavy"] or sum(operand.size for operand in operands) >= LARGE_OPERANDS
            if large or seen >= SIGHTINGS_BEFORE_PLANNING:
                plan = self.plans.keep(key, self.plan(operands, self.constants))
        return (plan or self.general()).run(operands)
