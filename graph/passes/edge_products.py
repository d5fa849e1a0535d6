"""Multiplies the nodes of a graph network by their weights before they are gathered to its far more numerous edges."""

import functools
import operator
from collections.abc import Sequence

from tfthaw.graph import guards, ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.rewriter import Rewriter

FEWEST_COLUMNS = 16  # below which the product costs less than another gather
FEWEST_REPEATS = 3  # of a row, on average


def _repeated_rows(x: Value, width: int) -> Node | None:
    """The gather that makes `x`, if its product of this width had better come first."""
    gather = made_by(x, ops.gather)
    if gather is None or gather.attrs["axis"] or gather.attrs["batch_dims"] or not gather.is_proved:
        return None
    rows, depth = gather.inputs[0], x.dims[-1] or 0
    if rows.rank != 2 or depth < max(FEWEST_COLUMNS, width / 2):
        return None
    count = gather.inputs[1].element_count
    is_likely = FEWEST_REPEATS * guards.estimate(rows.sizes[0]) <= guards.estimate(count)
    return gather if is_likely and guards.can_assume_at_most(rows.sizes[0], count) else None


def _parts(node: Node) -> list[tuple[Value, Node | None]]:
    """The blocks of columns of a product's left side, each with its gather, if any has one."""
    if node.op is not ops.matmul or any(node.attrs.values()) or not node.is_proved:
        return []
    x, weights = node.inputs
    if weights.const is None or weights.rank != 2 or x.dtype.kind != "f" or x.dtype.itemsize < 4:
        return []
    joined = made_by(x, ops.concat)
    blocks = joined.inputs if joined and joined.attrs["axis"] in (-1, x.rank - 1) else [x]
    if any(block.shape is None for block in blocks):
        return []
    parts = [(block, _repeated_rows(block, weights.static_shape[1])) for block in blocks]
    return parts if all(block.dims[-1] for block in blocks) and any(gather for _, gather in parts) else []


class _Mover(Rewriter):
    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        parts = _parts(node)
        if not parts:
            return self.copy(node, inputs)
        terms, others, other_rows, start = [], [], [], 0
        for block, gather in parts:
            weights = inputs[1][start : (start := start + (block.dims[-1] or 0))]
            if gather:
                rows, indices = map(self.new, gather.inputs)
                terms.append(ops.gather(rows @ weights, indices))
            else:
                others.append(self.new(block))
                other_rows.append(weights)
        if others:  # last, so that its kernel can take in the sum
            terms.append(ops.concat(*others, axis=-1) @ ops.concat(*other_rows, axis=0))
        return [functools.reduce(operator.add, terms)]


def multiply_before_gathering(graph: Graph) -> Graph:
    return _Mover().apply(graph) if any(map(_parts, graph.walk())) else graph
