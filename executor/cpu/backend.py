"""Runs graphs on the compiled CPU kernels, and what they lack in NumPy."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfthaw.executor.cpu.image_shapes import has_transposed_kernel
from tfthaw.executor.cpu.pops import fuse_pops
from tfthaw.executor.cpu.row_updates import fuse_row_updates
from tfthaw.executor.cpu.selections import select_without_sorting
from tfthaw.executor.cpu.selectors import SELECTORS
from tfthaw.executor.cpu.storage import HostStorage
from tfthaw.executor.cpu.updates import fuse_updates
from tfthaw.executor.planning.code import Code
from tfthaw.executor.planning.selection import KernelCall, MatchContext, has_plain_operands
from tfthaw.executor.planning.usage import Usage
from tfthaw.graph.ir import Graph, Node
from tfthaw.graph.ops import control
from tfthaw.graph.passes.activations import recognise_activations
from tfthaw.graph.passes.optimise import optimise_for_running
from tfthaw.graph.passes.retyping import retype_for_kernels
from tfthaw.graph.resources import Resources
from tfthaw.graph.weights import Weights
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.dtypes import FLOAT32, Array, DType


class CpuBackend:
    """Without `compiled`, every node runs by itself in NumPy."""

    def __init__(self, compiled: bool = True) -> None:
        self.compiled = compiled

    def new_resources(self) -> Resources:
        return Resources()

    def convert(self, values: Iterable[Any], conversions: Sequence[tuple[DType, str]]) -> list[Any]:
        return [to_array(value, dtype, role) for value, (dtype, role) in zip(values, conversions, strict=False)]

    def serve(self, run: Callable[[Sequence[Any]], list[Any]], feeds: list[Any]) -> list[Any]:
        return run(feeds)

    def to_host(self, array: Any) -> Array:
        return array

    def optimise(self, graph: Graph, weights: Weights) -> Graph:
        if not self.compiled:
            return graph
        graph = optimise_for_running(
            graph, weights, branches_cheaply=True, retype=retype_for_kernels, transposes=has_transposed_kernel
        )
        graph = fuse_updates(graph)
        return recognise_activations(fuse_pops(fuse_row_updates(select_without_sorting(graph))), [FLOAT32])

    def candidates(self, graph: Graph, usage: Usage) -> list[Node]:
        nodes = (node for node in graph.nodes if node.op in SELECTORS and node not in usage.definers)
        return [node for node in nodes if node.op is control.assert_ or has_plain_operands(node)] * self.compiled

    def select(self, node: Node, context: MatchContext) -> KernelCall | None:
        return next(filter(None, (selector(node, context) for selector in SELECTORS[node.op])), None)

    def storage(self, code: Code, weights: Weights) -> HostStorage:
        return HostStorage(code)
