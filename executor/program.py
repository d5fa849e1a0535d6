"""A graph that is ready to run on inputs of any size. It has one plan, and more only where a guard has failed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tfthaw.errors import Error, ShapeError
from tfthaw.executor.backend import PlanContext
from tfthaw.executor.deferred import Deferred
from tfthaw.executor.planning.planner import Planner
from tfthaw.executor.planning.python_calls import WrongGuessInRun
from tfthaw.executor.runtime.plan import Plan
from tfthaw.graph import builder, guards, ops, size_folding
from tfthaw.graph.ir import Effect, Graph, Node, Origin, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.equality import Comparisons
from tfthaw.graph.passes.freezing import freeze_variables, written_resources
from tfthaw.graph.passes.unused_results import drop_unused_results
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.sizes import Expression, Symbol
from tfthaw.graph.types import Resource, TensorType, Type, shapes_agree
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.state import Cell
from tfthaw.limits import constructing
from tfthaw.locks import cached_property

PLANS_KEPT = 32
MOST_WRONG_GUESSES = 2  # each costs a plan; after these, none is made


class Program:
    """Variables that the graph only reads are taken as constants, except for those in `volatile`.

    `roles` are the words for the inputs in an error.
    """

    @constructing()
    def __init__(
        self, graph: Graph, context: PlanContext, roles: Sequence[str] = (), volatile: frozenset[Cell] = frozenset()
    ) -> None:
        self.source, self.context, self.roles, self.volatile = graph, context, roles, volatile
        self.writes = bool(written_resources(graph))
        self.versions: dict[Cell, int] = {}
        used = drop_unused_results(graph)  # before a plan asks the sizes in them to fit
        self.graph = freeze_variables(used, self._freeze) if context.optimises else used
        with context.weights.keeping() as self._weights:
            for each in {graph, self.graph} if context.optimises else ():
                context.weights.share(each)
        self.plans: tuple[Plan, ...] = ()  # the last to be used comes first
        self._doubted: frozenset[Origin] = frozenset()

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons(self.source)

    def _freeze(self, resource: Resource) -> Array | None:
        cell = self.context.resources[resource]
        if cell in self.volatile or not cell.is_initialised:
            return None
        self.versions[cell] = cell.version  # before the read, so that a change in between is noticed
        return cell.read()

    def current(self) -> "Program":
        """This program or, if a variable that it froze has changed, one that reads that variable in each run."""
        changed = [cell for cell, version in self.versions.items() if cell.version != version]
        return Program(self.source, self.context, self.roles, self.volatile.union(changed)) if changed else self

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        plans = self.plans
        try:
            for plan in plans:
                results = plan.run(arrays)
                if results is not None:
                    if plan is not plans[0]:
                        self._keep(plan)
                    return results
            general = self._general_plan if len(plans) == PLANS_KEPT else None
            if general is not None and (results := general.run(arrays)) is not None:
                return results
            plan = self._new_plan(arrays)
            self._keep(plan)
            results = plan.run(arrays)
            assert results is not None, "a plan serves the inputs that it was made for"
            return results
        except WrongGuessInRun as wrong:
            self._doubted |= {wrong.origin}
            self.plans = tuple(each for each in self.plans if each is not plan)
        return self.run(arrays)

    def _keep(self, plan: Plan) -> None:
        self.plans = (plan, *(each for each in self.plans if each is not plan))[:PLANS_KEPT]

    @cached_property
    def _general_plan(self) -> Plan | None:
        """One without guards, for the inputs that no kept plan serves: n guards can fall out in 2 ** n ways."""
        if any(node.op is control.deferred for node in self.graph.walk()):  # which may need a guard to be built at all
            return None
        try:
            with constructing():
                return self._plan([Value(_without_symbols(x.type)) for x in self.graph.inputs], guards.Assumptions({}))
        except Error:
            return None

    @constructing()
    def _new_plan(self, arrays: Sequence[Any]) -> Plan:
        for role, value, array in zip(self.roles, self.graph.inputs, arrays, strict=False):
            if not shapes_agree(value.shape, array.shape):
                raise ShapeError(f"{role} must be {value.type}, but has the shape {list(array.shape)}")
        try:
            if self.context.optimises and len(self._doubted) <= MOST_WRONG_GUESSES and _is_repeatable(self.graph):
                try:
                    return self._plan_for(arrays, guesses=True)
                except guards.WrongGuessError:
                    pass
            return self._plan_for(arrays, guesses=False)
        except ShapeError:  # with the sizes themselves, it can be put better
            builder.trace(lambda: Rewriter().inline(self.graph, *map(self._as_it_is, self.graph.inputs, arrays)))
            raise

    def _as_it_is(self, value: Value, array: Any) -> Value:
        if size_folding.is_followed(value.type):
            return builder.constant(self.context.backend.to_host(array).copy())
        return Value(TensorType(value.dtype, array.shape) if isinstance(value.type, TensorType) else value.type)

    def _plan_for(self, arrays: Sequence[Any], guesses: bool) -> Plan:
        hints: dict[Symbol, int] = {}
        inputs = [self._input(value, array, hints) for value, array in zip(self.graph.inputs, arrays, strict=True)]
        return self._plan(inputs, guards.Assumptions(hints, guesses, self._doubted))

    def _plan(self, inputs: Sequence[Value], assumptions: guards.Assumptions) -> Plan:
        context = self.context
        with guards.assuming(assumptions), context.weights.keeping() as weights:
            graph = context.backend.optimise(Rewriter().apply_to(self.graph, inputs), context.weights)
            defer = partial(Deferred, prepare=partial(Program, context=context), to_host=context.backend.to_host)
            return Planner(graph, inputs, assumptions, context, defer).plan(weights)

    @cached_property
    def _ensured_types(self) -> dict[Value, Any]:
        """Of vectors whose length is free, but is short in any run that succeeds: they may hold sizes."""
        nodes = (node for node in self.graph.nodes if node.op is ops.ensure_shape)
        return {n.inputs[0]: n.outputs[0].type for n in nodes if size_folding.is_followed(n.outputs[0].type)}

    def _input(self, value: Value, array: Any, hints: dict[Symbol, int]) -> Value:
        """With a symbol for each free size and, if it may hold sizes itself, for each element."""
        fresh = Value(_without_symbols(value.type))
        if not isinstance(value.type, TensorType):
            return fresh
        if (ensured := self._ensured_types.get(value)) and ensured.shape == array.shape:
            fresh = Value(ensured)
        pairs = list(zip(fresh.sizes, array.shape, strict=True))
        if size_folding.is_followed(fresh.type):
            fresh.symbolic = size_folding.unknown_elements(fresh)
            pairs += zip(fresh.symbolic.flat, self.context.backend.to_host(array).ravel().tolist(), strict=True)
        hints.update({size.symbol: number for size, number in pairs if isinstance(size, Expression) and size.symbol})
        return fresh


def _without_symbols(type: Type) -> Type:
    return type.without_symbols() if isinstance(type, TensorType) else type


def _is_repeatable(graph: Graph) -> bool:
    """Whether a run can be started again without anyone's noticing."""
    return all(map(_leaves_no_trace, graph.walk()))


def _leaves_no_trace(node: Node) -> bool:
    if node.effect is Effect.NONE or node.regions or node.op in (control.assert_, control.fail):
        return True
    return node.effect is Effect.READ and node.op.works_on is not None
