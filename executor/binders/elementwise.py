"""Chains of elementwise ops, as one pass over the elements."""

import heapq
from collections import Counter

from tfthaw.executor.binders.products import match_product
from tfthaw.executor.binders.views import view_of
from tfthaw.executor.binding import Bound, Surroundings, binds
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import ELEMENTWISE_OPS, name_of
from tfthaw.kernels.cpu.programs import Program, Step, result_dtype
from tfthaw.kernels.cpu.simd.fused import Elementwise

LONGEST_CHAIN = 48


def _function(node: Node) -> str | None:
    """The kernel's name for what the node computes, if it can."""
    if node.op.name not in ELEMENTWISE_OPS:
        return None
    name = f"to_{node.outputs[0].dtype}" if node.op.name == "cast" else name_of(node)
    return name if result_dtype(name, [value.dtype for value in node.inputs]) is not None else None


def _chain(root: Node, around: Surroundings) -> list[Node]:
    """The root and the nodes before it whose results have its size and are used by these nodes alone, in order."""
    members: list[Node] = []
    uses: Counter[Value] = Counter()
    queued = {root}
    pending = [(-around.positions[root], root)]
    while pending and len(members) < LONGEST_CHAIN:
        node = heapq.heappop(pending)[1]
        (result,) = node.outputs
        if members and (uses[result] != around.uses[result] or match_product(result, around)):
            continue
        members.append(node)
        uses.update(node.inputs)
        for value in node.inputs:
            source = around.producer(value)
            if source and source not in queued and value.size == result.size and _function(source):
                queued.add(source)
                heapq.heappush(pending, (-around.positions[source], source))
    return members[::-1]


def as_program(node: Node, around: Surroundings) -> tuple[Program, list[Value], list[Node]] | None:
    """The longest chain that ends in a node: its program, the program's inputs, and the nodes that it stands for."""
    if _function(node) is None:
        return None
    members = _chain(node, around)
    made = [member.outputs[0] for member in members]
    leaves = list(dict.fromkeys(value for member in members for value in member.inputs if value not in made))
    numbers = {value: k for k, value in enumerate([*leaves, *made])}
    steps = tuple(Step(_function(each) or "", tuple(numbers[value] for value in each.inputs)) for each in members)
    dtypes = tuple(value.dtype for value in leaves)
    return around.weights.derive((dtypes, steps), lambda: Program(dtypes, steps, [len(numbers) - 1])), leaves, members


@binds(*ELEMENTWISE_OPS)
def chain(node: Node, around: Surroundings) -> Bound | None:
    if found := as_program(node, around):
        sources, views = zip(*(view_of(value, around) for value in found[1]), strict=True)
        return Bound(Elementwise(found[0], node.outputs[0].static_shape, views), sources)
    return None
