"""Makes one step in place of assignments whose values are elementwise functions of the variables themselves.

That is how optimisers work. Node by node, each new value would be written to fresh memory, and then copied.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfthaw.executor.cpu.programs import kernel_function, may_fail, step_of
from tfthaw.graph.builder import multiple_core_op
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import Resource, Type
from tfthaw.kernels.cpu.numeric.programs import Program, Step
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.cpu.runtime.views import View
from tfthaw.kernels.cpu.simd.elementwise.fused import Elementwise
from tfthaw.kernels.dtypes import FLOAT32, Array
from tfthaw.kernels.state import update_together

MOST_WRITES = 4  # in one step: a variable and its slots
MOST_STEPS = 64


class Update(NamedTuple):
    """The program's inputs are the operands and then the variables, which are also its outputs."""

    program: Program
    operands: list[Value]
    writes: Sequence[Node]


@functools.lru_cache(maxsize=1024)
def _kernel(program: Program, shapes: tuple[tuple[int, ...], ...]) -> Elementwise:
    return Elementwise(program, shapes[-1], list(map(View.whole, shapes)))


def _update_in_place(*arguments: Any, program: Program) -> tuple[()]:
    count = len(program.output_dtypes)
    operands = list(map(plain, arguments[count:]))

    def change(*stored: Array) -> None:
        _kernel(program, tuple(array.shape for array in (*operands, *stored)))(*operands, *stored, *stored)

    update_together(arguments[:count], change)
    return ()


@multiple_core_op(_update_in_place, effect=Effect.WRITE, works_on="variable", symbolic=True)
def update_in_place(*arguments: Value, program: Program) -> list[Type]:
    """The handles, and then the operands."""
    return []


def _is_suitable(node: Node) -> bool:
    if node.op not in (state.assign, state.update) or not node.is_proved or node.checks:
        return False
    (handle, value), content = node.inputs, state.content_of(node.inputs[0])
    return (
        handle.resource is not None and content.dtype == FLOAT32 and bool(content.size) and value.shape == content.shape
    )


def _overwrites_too_soon(program: Program, operands: int) -> bool:
    """Whether a variable is still read after its new value has been written."""
    inputs, overwritten = len(program.input_dtypes), set[int]()
    for result, arguments in zip(
        *(program.instructions[field].tolist() for field in ("result", "arguments")), strict=True
    ):
        if overwritten.intersection(arguments):
            return True
        if inputs <= result < 2 * inputs - operands:
            overwritten.add(result - inputs + operands)
    return False


class _Region:
    def __init__(self, graph: Graph, uses: Counter[Value]) -> None:
        self.nodes, self.uses = graph.nodes, uses
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.current: dict[Node, Resource] = {}  # the reads that nothing has outdated yet

    def updates(self) -> Iterator[Update]:
        writes: list[Node] = []
        for node in (node for node in self.nodes if node.effect is not Effect.NONE):
            if writes and not (_is_suitable(node) and self._continues(writes, node)):
                yield from self._finish(writes)
                writes = []
            if _is_suitable(node):
                writes.append(node)
            elif node.op is state.read and (resource := node.inputs[0].resource):
                self.current[node] = resource
            elif node.effect is Effect.WRITE and node.op is not control.assert_:
                self.current.clear()
        yield from self._finish(writes)

    def _continues(self, writes: Sequence[Node], node: Node) -> bool:
        is_new = all(each.inputs[0].resource != node.inputs[0].resource for each in writes)
        return is_new and len(writes) < MOST_WRITES and node.inputs[1].shape == writes[0].inputs[1].shape

    def _finish(self, writes: Sequence[Node]) -> Iterator[Update]:
        if writes and (update := self._fused(writes)):
            yield update
        written = {node.inputs[0].resource for node in writes}
        self.current = {read: resource for read, resource in self.current.items() if resource not in written}

    def _members(self, writes: Sequence[Node]) -> list[Node]:
        """The elementwise nodes of the variables' shape that serve only these writes, in order."""
        shape, uses = writes[0].inputs[1].shape, Counter(node.inputs[1] for node in writes)
        pending, members = {value.node for value in uses if value.node in self.positions}, list[Node]()
        while pending and len(members) < MOST_STEPS:
            pending.remove(node := max(filter(None, pending), key=self.positions.__getitem__))
            result = node.outputs[0]
            is_safe = kernel_function(node) and node.is_proved and not may_fail(node)
            if is_safe and result.shape == shape and uses[result] == self.uses[result]:
                members.append(node)
                uses.update(node.inputs)
                pending |= {value.node for value in node.inputs if value.node in self.positions}
        return members[::-1]

    def _fused(self, writes: Sequence[Node]) -> Update | None:
        members, resources = self._members(writes), [node.inputs[0].resource for node in writes]
        made = [node.outputs[0] for node in members]
        needed = [*(value for node in members for value in node.inputs), *(node.inputs[1] for node in writes)]
        read = {
            value: self.current[value.node]
            for value in needed
            if value.node in self.current and self.current[value.node] in resources
        }
        operands = [value for value in dict.fromkeys(needed) if value not in made and value not in read]
        if not operands or any(
            node.op is state.assign and node.inputs[0].resource not in read.values() for node in writes
        ):
            return None  # such a variable may have no value yet
        inputs = len(operands) + len(writes)
        numbers = {value: k for k, value in (*enumerate(operands), *enumerate(made, inputs))}
        numbers |= {value: len(operands) + resources.index(resource) for value, resource in read.items()}
        steps = [step_of(node, (numbers[value] for value in node.inputs)) for node in members]
        outputs = []
        for stored, node in enumerate(writes, len(operands)):
            if node.op is state.update:
                steps.append(Step(node.attrs["function"], (stored, numbers[node.inputs[1]])))
            outputs.append(inputs + len(steps) - 1 if node.op is state.update else numbers[node.inputs[1]])
        program = Program([*(value.dtype for value in operands), *[FLOAT32] * len(writes)], steps, outputs)
        return None if _overwrites_too_soon(program, len(operands)) else Update(program, operands, writes)


class _Fuser(Rewriter):
    def __init__(self, updates: Sequence[Update]) -> None:
        super().__init__()
        self.updates = {node: update for update in updates for node in update.writes}

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self.updates:
            return self.copy(node, inputs)
        program, operands, writes = self.updates[node]
        if node is writes[-1]:
            update_in_place(*map(self.new, [*(each.inputs[0] for each in writes), *operands]), program=program)
        return ()


def fuse_updates(graph: Graph) -> Graph:
    if not any(map(_is_suitable, graph.walk())):
        return graph
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    uses = Counter(graph.use_counts())
    updates = [update for region in regions for update in _Region(region, uses).updates()]
    return _Fuser(updates).apply(graph) if updates else graph
