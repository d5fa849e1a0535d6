"""Drops the results of loops and branches that nothing reads, as TensorFlow does.

Its graphs keep every intermediate result, in case a gradient is asked for later. The gradient of a loop sums
those of all its weights, whichever are wanted.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.ops.control import columns, while_
from tfthaw.graph.passes.list_groups import is_list
from tfthaw.graph.rewriter import Rewriter


def _needs(graph: Graph) -> dict[Node | Value, list[Node | Value]]:
    needs: dict[Node | Value, list[Node | Value]] = defaultdict(list)
    for node in graph.walk():
        for value in node.outputs:
            needs[value].append(node)
        if not node.regions:
            needs[node] += node.inputs
            continue
        needs[node] += node.regions[0].outputs if node.op is while_ else node.inputs
        for region in node.regions:
            for inner in region.nodes:
                needs[inner].append(node)
        for result, *sources in columns(node):
            needs[result] += sources
            for state in sources[1:3] if node.op is while_ else ():
                needs[state].append(result)
    return needs


def _used(graph: Graph) -> set[Node | Value]:
    pending: list[Node | Value] = [node for node in graph.walk() if node.effect is Effect.WRITE or node.checks]
    pending += graph.outputs
    needs, used = _needs(graph), set[Node | Value]()
    while pending:
        if (each := pending.pop()) not in used:
            used.add(each)
            pending += needs.get(each, ())
    return used


class _Pruner(Rewriter):
    def __init__(self, used: set[Node | Value]) -> None:
        super().__init__()
        self.used = used

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self.used:
            return node.outputs
        if not node.regions:
            return self.copy(node, inputs)

        def kept(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(value for value, result in zip(values, node.outputs, strict=True) if result in self.used)

        regions: tuple[Graph, ...]
        if node.op is while_:
            test, body = (replace(region, inputs=kept(region.inputs)) for region in node.regions)
            regions, inputs = (test, replace(body, outputs=kept(body.outputs))), list(kept(inputs))
        else:
            regions = tuple(replace(region, outputs=kept(region.outputs)) for region in node.regions)
        results = iter(self.copy(replace(node, regions=regions, outputs=kept(node.outputs)), inputs))
        return [next(results) if value in self.used else value for value in node.outputs]


def drop_unused_results(graph: Graph) -> Graph:
    carried = [value for node in graph.walk() if node.regions for value in node.outputs]
    if not carried:
        return graph
    # A tensor that takes no node of its own does not repay building the graph again.
    costly: set[Node | Value] = {*graph.walk(), *filter(is_list, carried)}
    return graph if costly <= (used := _used(graph)) else _Pruner(used).apply(graph)
