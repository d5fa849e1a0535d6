"""The passes that a graph goes through once, whatever the sizes of its inputs."""

from tfthaw.executor.loops import hoist_from_loops
from tfthaw.graph.ir import Graph
from tfthaw.graph.passes.simplify import simplify


def optimise(graph: Graph) -> Graph:
    return hoist_from_loops(simplify(graph))
