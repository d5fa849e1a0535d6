"""A graph that is ready to run: optimised once, and planned once for each set of input shapes."""

from collections.abc import Sequence
from dataclasses import replace

from tfthaw.errors import ShapeError
from tfthaw.executor.binding import Weights
from tfthaw.executor.caches import BoundedCache
from tfthaw.executor.optimiser import optimise
from tfthaw.executor.plan import Plan
from tfthaw.executor.planner import Setting, plan_graph
from tfthaw.graph.construction import constructing
from tfthaw.graph.ir import Graph
from tfthaw.graph.passes.freezing import freeze_variables, written_resources
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import Resource, TensorType
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.state import Cell

PLANS_KEPT = 32


class Program:
    """Variables that the graph only reads are taken as constants, except for those in `volatile`."""

    @constructing()
    def __init__(self, graph: Graph, setting: Setting, volatile: frozenset[Cell] = frozenset()) -> None:
        self.source = graph
        self.setting = replace(setting, weights=Weights())
        self.volatile = volatile
        self.writes = bool(written_resources(graph))
        self.versions: dict[Cell, int] = {}
        self.graph = optimise(freeze_variables(graph, self._freeze)) if setting.compiled else graph
        self.plans: BoundedCache[tuple[tuple[int, ...], ...], Plan] = BoundedCache(PLANS_KEPT)

    def _freeze(self, resource: Resource) -> Array | None:
        cell = self.setting.resources[resource]
        if cell in self.volatile or not cell.is_initialised:
            return None
        self.versions[cell] = cell.version  # before the read, so that a change in between is noticed
        return cell.read()

    def current(self) -> "Program":
        """This program or, if a variable that it froze has changed, one that reads that variable in each run."""
        changed = [cell for cell, version in self.versions.items() if cell.version != version]
        return type(self)(self.source, self.setting, self.volatile.union(changed)) if changed else self

    def plan(self, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        return self.plans.get(shapes) or self.plans.keep(shapes, self._make_plan(shapes))

    @constructing()
    def _make_plan(self, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        graph = self.graph
        types = [TensorType(value.dtype, shape) for value, shape in zip(graph.inputs, shapes, strict=True)]
        if types != [value.type for value in graph.inputs]:
            try:
                graph = Rewriter().apply(graph, types)
            except ShapeError:  # perhaps in a node that was hoisted from a loop which will not run
                graph = Rewriter().apply(self.source, types)
        return self.planned(graph)

    def planned(self, graph: Graph) -> Plan:
        return plan_graph(graph, self.setting)

    def run(self, arrays: Sequence[Array], timeout: float | None = None) -> list[Array]:
        return self.plan(tuple([array.shape for array in arrays])).run(arrays, timeout)
