"""Gathers nodes whose shapes depend on data into stretches, each of which is planned when its shapes are known."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from tfthaw.executor.binding import BINDERS
from tfthaw.executor.dynamic import is_static
from tfthaw.graph.ir import MAX_PARTIAL_SIZE, Effect, Graph, Node, Value
from tfthaw.graph.matching import RESHAPING_OPS
from tfthaw.graph.ops.control import DEFERRED
from tfthaw.graph.rewriter import Rewriter

# Planning takes longer than most nodes do in NumPy. It pays for stretches that hold one of these.
WORTH_PLANNING = frozenset({"conv", "conv_input_gradient", "pool"})
_OTHER_OPS = WORTH_PLANNING | RESHAPING_OPS | {"shape", "ensure_shape", "window", "range"}


def outline(nodes: Sequence[Node], uses: Mapping[Value, int]) -> list[Node]:
    outlined: list[Node] = []
    for plannable, group in itertools.groupby(
        nodes, lambda node: node.op.name in BINDERS or node.op.name in _OTHER_OPS
    ):
        run = list(group)
        dynamic = [k for k, node in enumerate(run) if not is_static(node)] if plannable else []
        if any(run[k].op.name in WORTH_PLANNING for k in dynamic):
            start, stop = dynamic[0], dynamic[-1] + 1
            run[start:stop] = [_as_one_node(run[start:stop], uses)]
        outlined += run
    return outlined


def _as_one_node(nodes: list[Node], uses: Mapping[Value, int]) -> Node:
    made = [value for node in nodes for value in node.outputs]
    inner_uses = Counter(value for node in nodes for value in node.inputs)
    own = set(made)
    inputs = tuple(value for value in inner_uses if value not in own and not value.is_literal)
    outputs = tuple(value for value in made if uses.get(value, 0) > inner_uses[value])
    graph = Graph(inputs, nodes, outputs)
    sizing = _deciding_sizes(nodes)
    attrs = {
        "build": lambda *values: Rewriter().inline(graph, *values),
        "constants": [k for k, value in enumerate(inputs) if value in sizing],
    }
    return Node(DEFERRED, inputs, attrs, nodes[-1].origin, Effect.NONE, outputs)


def _deciding_sizes(nodes: list[Node]) -> set[Value]:
    """The small values from whose contents the sizes of tensors are computed."""
    found: set[Value] = set()
    for node in reversed(nodes):
        found.update(node.inputs[k] for k in node.op.sizes if k < len(node.inputs))
        if node.op.name != "shape" and not found.isdisjoint(node.outputs):
            found.update(value for value in node.inputs if value.size is not None and value.size <= MAX_PARTIAL_SIZE)
    return found
