"""The passes that a graph goes through once, whatever the sizes of its inputs."""

from tfthaw.graph.ir import Graph


def optimise(graph: Graph) -> Graph:
    return graph
