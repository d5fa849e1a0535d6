"""The passes that every back end of the executor wants, in order."""

from collections.abc import Callable

from tfthaw.graph.ir import Graph, Node
from tfthaw.graph.passes.dilated_convolutions import fold_dilated_convolutions
from tfthaw.graph.passes.edge_products import multiply_before_gathering
from tfthaw.graph.passes.hoisting import hoist_from_loops
from tfthaw.graph.passes.idle_taps import trim_idle_taps
from tfthaw.graph.passes.reductions import split_reductions
from tfthaw.graph.passes.segment_sums import expand_segment_sums
from tfthaw.graph.passes.shared_items import type_shared_items
from tfthaw.graph.passes.simplify import simplify
from tfthaw.graph.passes.stacks import type_stacks
from tfthaw.graph.passes.transposed_convolutions import expand_transposed_convolutions
from tfthaw.graph.weights import Weights


def optimise_for_running(
    graph: Graph,
    weights: Weights,
    *,
    branches_cheaply: bool = False,
    retype: Callable[[Graph], Graph] = lambda graph: graph,
    transposes: Callable[[Node], bool] = lambda node: False,
) -> Graph:
    """Each but `simplify` leaves at once a graph that has nothing for it.

    `retype` moves ops to the dtypes of the back end's kernels, before the passes that look for those. `transposes`
    says which transposed convolutions it runs as they are.
    """
    graph = simplify(type_shared_items(fold_dilated_convolutions(graph)), bounds_memory=True)
    if (typed := type_stacks(graph)) is not graph:
        graph = simplify(typed, bounds_memory=True)
    graph = multiply_before_gathering(hoist_from_loops(graph))
    graph = retype(trim_idle_taps(expand_segment_sums(graph)))
    return expand_transposed_convolutions(split_reductions(graph), weights, branches_cheaply, transposes)
