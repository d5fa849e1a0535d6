"""Chooses kernels for the nodes of a graph. A kernel may take in the work of nodes before its own.

A node for which the back end has none runs in NumPy.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfthaw.errors import Error
from tfthaw.executor.planning.usage import Usage, is_alias, is_computed
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.types import TensorType, Type
from tfthaw.graph.weights import Weights


def is_plain(type: Type) -> bool:
    """Whether it is bytes that a run can count, and that may be some, as kernels and the arena need."""
    return isinstance(type, TensorType) and type.shape is not None and 0 not in type.shape and not type.dtype.hasobject


def has_plain_operands(node: Node) -> bool:
    """Also whether its rule has passed them, so that a kernel can trust their sizes."""
    operands = (value for k, value in enumerate(node.inputs) if k not in node.op.sizes)
    return node.is_proved and all(is_plain(value.type) for value in (*operands, *node.outputs))


class MatchContext(NamedTuple):
    """What a selector knows of the region that its node is in."""

    weights: Weights
    uses: Mapping[Value, int]
    positions: Mapping[Node, int]  # of the nodes whose work a kernel may take in

    def producer(self, value: Value) -> Node | None:
        """The node behind a value, if a kernel may do its work instead."""
        return value.node if value.node in self.positions else None

    def is_sole_use(self, value: Value) -> bool:
        """Whether doing that work also saves it."""
        return value.node in self.positions and self.uses[value] == 1


class KernelCall(NamedTuple):
    """A back end's kernel, which is given these inputs and makes the node's outputs."""

    kernel: Any
    inputs: Sequence[Value]


Selector: TypeAlias = Callable[[Node, MatchContext], KernelCall | None]


def choose_kernels(
    graph: Graph, candidates: Sequence[Node], select: Selector, usage: Usage, weights: Weights
) -> dict[Node, KernelCall | None]:
    """The nodes that are left to run, each with its kernel if it is among the candidates and has one."""
    is_candidate = set(candidates)
    context = MatchContext(
        weights, usage.uses, {node: k for k, node in enumerate(candidates) if _may_join(node, usage)}
    )
    needed = set(filter(is_computed, graph.outputs))
    chosen: dict[Node, KernelCall | None] = {}
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not usage.must_run(node):
            continue
        try:
            chosen[node] = call = select(node, context) if node in is_candidate and not is_alias(node) else None
        except Error as error:
            raise error.at(*node.origin) from None
        needed.update(filter(is_computed, call.inputs if call else usage.operands(node)))
    return chosen


def _may_join(node: Node, usage: Usage) -> bool:
    return node.effect is Effect.NONE and node not in usage.definers and all(map(is_computed, node.outputs))


def fused_nodes(node: Node, inputs: Sequence[Value]) -> list[Node]:
    """Those that a kernel of these inputs stands for, each before its users."""
    found: dict[Node, None] = {}
    _find_fused(node, set(inputs), found)
    return list(found)


def _find_fused(node: Node, given: set[Value], found: dict[Node, None]) -> None:
    for position, value in enumerate(node.inputs):
        is_inner = value not in given and position not in node.op.sizes and is_computed(value)
        if is_inner and value.node and value.node not in found:
            _find_fused(value.node, given, found)
    found[node] = None
