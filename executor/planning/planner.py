"""Turns a graph into a plan: a kernel or a Python call for each node, jumps for regions, and steps for sizes."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.executor.backend import PlanContext
from tfthaw.executor.planning import python_calls
from tfthaw.executor.planning.code import Code
from tfthaw.executor.planning.instructions import Buffer, Jump, Label, Load, Start
from tfthaw.executor.planning.memory import plan_memory
from tfthaw.executor.planning.pairing import pair_loops
from tfthaw.executor.planning.selection import KernelCall, choose_kernels, is_plain
from tfthaw.executor.planning.usage import Usage, is_alias, is_computed
from tfthaw.executor.runtime.plan import Plan
from tfthaw.graph import sizes
from tfthaw.graph.guards import Assumptions, Condition
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops import control
from tfthaw.graph.sizes import Expression
from tfthaw.graph.types import TensorType, has_strings
from tfthaw.kernels.dtypes import BOOL, INT32, INT64


class Planner:
    """`inputs` stand for the graph's, with the early symbols. `defer` gives the function that runs a deferred node."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        assumptions: Assumptions,
        context: PlanContext,
        defer: Callable[[Node], Callable[..., Any]],
    ) -> None:
        self.graph, self.inputs, self.assumptions, self.context, self.defer = graph, inputs, assumptions, context, defer
        self.usage = Usage(graph, inputs, assumptions)
        self.loads = dict(self.usage.loads)
        self.code = Code(context.resources, assumptions.hints)
        self.storage = context.backend.storage(self.code, context.weights)
        self.chosen: dict[Graph, dict[Node, KernelCall | None]] = {}

    def plan(self, weights: object) -> Plan:
        """The plan keeps `weights` alive."""
        code, program = self.code, self.code.sizes
        self.choose_all(self.graph)  # which may add guards
        inputs = [self.storage.anywhere(value.type) for value in self.inputs]
        for value, buffer in zip(self.inputs, inputs, strict=True):
            code.buffers[value] = buffer
            self.load(value)
        for guard in self.assumptions.guards:
            program.prologue.append(program.test(guard))
        code.emit(Start())
        for value, buffer in zip(self.graph.inputs, inputs, strict=True):
            buffer.type = value.type
        self.region(self.graph, inputs)
        results = [self.storage.as_it_is(value) for value in self.graph.outputs]
        layout = plan_memory(pair_loops(self.storage.finish(results)), results, program)
        return Plan(layout, program, inputs, results, self.context.arenas, self.context.threads, weights)

    def choose_all(self, graph: Graph) -> None:
        backend = self.context.backend
        candidates = backend.candidates(graph, self.usage)
        self.chosen[graph] = choose_kernels(graph, candidates, backend.select, self.usage, self.context.weights)
        for node, call in self.chosen[graph].items():
            for region in () if call else node.regions:
                self.choose_all(region)

    def region(self, graph: Graph, inputs: Sequence[Buffer]) -> None:
        code, steps = self.code, self.chosen[graph]
        operands = {node: call.inputs if call else self.usage.operands(node) for node, call in steps.items()}
        uses = Counter(itertools.chain(graph.outputs, *operands.values()))
        captured, outer_origin = set(graph.captures), code.origin

        def define(values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
            for value, buffer in zip(values, buffers, strict=True):
                if is_computed(value):
                    code.buffers[value] = buffer
                    buffer.pending += uses[value]
                    self.load(value)

        define(graph.inputs, inputs)
        for node in graph.nodes:
            code.origin = node.origin
            for condition, is_guess in node.checks:
                code.check(
                    condition, partial(python_calls.give_up, node.origin) if is_guess else python_calls.explainer(node)
                )
            if node in steps:
                call = steps[node]
                define(node.outputs, self.storage.launch(node, call, graph) if call else self.node(node, graph))
                for value in operands[node]:
                    if value not in captured and is_computed(value):
                        code.buffers[value].pending -= 1
        code.origin = outer_origin

    def load(self, value: Value) -> None:
        if symbols := self.loads.pop(value, None):
            buffer = self.storage.as_bytes(value)
            self.code.emit(
                Load((buffer,), {position: self.code.sizes.bind(each) for position, each in symbols.items()})
            )

    def node(self, node: Node, region: Graph) -> Sequence[Buffer]:
        code, storage = self.code, self.storage
        if node.op is control.if_:
            return self.hand_to(region, self.branches(node))
        if node.regions:
            with code.unpacked(node.captures):  # or else each step might unpack them all
                return self.hand_to(region, self.loop(node))
        if (
            is_alias(node)
            and node not in self.usage.definers
            and is_plain(node.inputs[0].type)
            and is_plain(node.outputs[0].type)
        ):
            return [code.buffer(node.inputs[0])]
        if is_alias(node):
            source = code.packed(node.inputs[0]) or storage.as_it_is(node.inputs[0])
            return [code.reshaped(source, node.outputs[0].type)]
        if node.op is control.deferred:
            inputs = [storage.as_it_is(value) for value in node.inputs]
            return code.call(self.defer(node), inputs, [storage.anywhere(each.type) for each in node.outputs], True)
        self.check_memory(node)
        return self.in_python(node)

    def in_python(self, node: Node) -> Sequence[Buffer]:
        """Strings stay packed between the kernels that take them so, and through the ops that only move them."""
        code, moved = self.code, node.inputs[node.op.moves] if node.op.moves and not node.op.elementwise else ()
        moves_packed = any(map(code.packed, moved)) and all(code.packed(each) or each.is_literal for each in moved)
        packs = moves_packed or python_calls.takes_packed(node)
        inputs = [(packs and code.packed(value)) or self.storage.as_object(value) for value in node.inputs]
        outputs = [code.slot(value.type, not (packs and has_strings(value.type))) for value in node.outputs]
        function = python_calls.in_numpy(node, self.context.threads, moves_packed)
        return code.call(function, inputs, outputs, node.op.multiple)

    def check_memory(self, node: Node) -> None:
        """Of a result that is as large as a small operand says."""
        for value in node.outputs if node.op.sizes and node not in self.usage.definers else ():
            if value.shape and isinstance(count := value.element_count, Expression):
                spare: Any = limits.memory_limit() - count * value.dtype.itemsize
                self.code.check(Condition(spare, ">="), python_calls.explainer(node))

    def prefers_object(self, regions: Sequence[Graph], position: int) -> bool:
        """Also state that moves to another position, which would be copied there in each step."""
        inputs, outputs = regions[0].inputs, regions[0].outputs
        moves = inputs and (outputs[position] in inputs or inputs[position] in outputs)
        return bool(moves) or self.is_from_python(regions, position)

    def is_from_python(self, regions: Sequence[Graph], position: int) -> bool:
        for region in regions:
            value = region.outputs[position]
            while value.node is not None and is_alias(value.node):
                value = value.node.inputs[0]
            node = value.node
            if node is None or self.chosen[region].get(node, True):
                continue
            inner = node.regions[1:] if node.op is control.while_ else node.regions
            if not inner or self.is_from_python(inner, node.outputs.index(value)):
                return True
        return False

    def join_buffers(self, node: Node, regions: Sequence[Graph]) -> tuple[list[Buffer], list[dict[int, int]]]:
        """One for each result, and by axis the registers of the sizes that differ from one path to another."""
        program, buffers, varying = self.code.sizes, [], []
        for position, value in enumerate(node.outputs):
            symbols = {k: size.symbol for k, size in enumerate(value.type.sizes or ()) if isinstance(size, Expression)}
            new = {axis: symbol for axis, symbol in symbols.items() if symbol and symbol not in program.symbols}
            varying.append({axis: program.bind(symbol) for axis, symbol in new.items()})
            buffers.append(self.storage.join_buffer(value.type, partial(self.prefers_object, regions, position)))
        return buffers, varying

    def move(self, values: Sequence[Value], targets: Sequence[Buffer], varying: Sequence[dict[int, int]]) -> None:
        registers = {
            register: self.code.sizes.register(value.sizes[axis])
            for value, axes in zip(values, varying, strict=True)
            for axis, register in axes.items()
        }
        self.storage.move(values, targets)
        self.code.sizes.assign(registers)

    def jump_on(self, selector: Value, targets: Sequence[Label]) -> None:
        if selector.size == 1 and selector.dtype in (BOOL, INT32, INT64):
            buffer = self.storage.as_bytes(selector)
        else:
            operand, buffer = self.storage.as_object(selector), self.code.slot(TensorType(INT64, ()))
            self.code.call(np.ndarray.item, [operand], [buffer])
            buffer.addressed = True
        self.code.emit(Jump(targets, [buffer]))

    def branches(self, node: Node) -> Sequence[Buffer]:
        results, varying = self.join_buffers(node, node.regions)
        starts, end = [Label() for _ in node.regions], Label()
        self.jump_on(node.inputs[0], starts)
        for start, region in zip(starts, node.regions, strict=True):
            self.code.emit(start)
            with self.code.region(is_branch=True):
                self.region(region, ())
                self.move(region.outputs, results, varying)
            self.code.emit(Jump([end]))
        self.code.emit(end)
        return results

    def loop(self, node: Node) -> Sequence[Buffer]:
        code, (test, body) = self.code, node.regions
        self.storage.before_loop(filter(None, self.chosen[body].values()), node.captures)
        state, varying = self.join_buffers(node, [body])
        for region in node.regions:  # each has symbols of its own for the state's sizes
            for value, axes in zip(region.inputs, varying, strict=True):
                for axis, register in axes.items():
                    code.sizes.symbols.update(dict.fromkeys(sizes.symbols_of([value.sizes[axis]]), register))
        self.move(node.inputs, state, varying)
        top, start, end = Label(), Label(), Label()
        code.emit(top)
        with code.region():
            self.region(test, state)
            self.jump_on(test.outputs[0], [end, start])
        code.emit(start)
        with code.region():
            self.region(body, self.hand_to(body, state))
            self.move(body.outputs, state, varying)
        code.emit(Jump([top]))
        code.emit(end)
        return state

    def hand_to(self, region: Graph, buffers: Sequence[Buffer]) -> Sequence[Buffer]:
        for buffer in buffers:
            buffer.owner, buffer.pending = region if buffer.pinned else None, 0
        return buffers
