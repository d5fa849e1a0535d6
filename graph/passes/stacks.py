"""Gives what is popped from a list all that is known of what was pushed.

This is how the backward loop of a TF2 gradient learns what the forward loop knew. Where each item is the same constant
or shape, or none is read, only the length of the list is kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.control import while_
from tfthaw.graph.ops.stateful.shared_lists import known_as
from tfthaw.graph.passes.list_groups import ListGroup, list_groups
from tfthaw.graph.passes.size_building import SizeBuilder, is_lasting, lasting_sizes
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import TensorType
from tfthaw.kernels.cpu.lists import read_shape
from tfthaw.kernels.dtypes import INT64

POPS = (lists.list_resize, lists.list_get)
STACK_OPS = frozenset({lists.list_new, lists.list_push, lists.list_length, *POPS, while_})


class _Stack(NamedTuple):
    source: Node
    item: Value  # of its one push
    is_counted: bool


def is_at_top(node: Node) -> bool:
    """Whether it reads the last element of a list, or cuts that off."""
    less = made_by(node.inputs[1], "sub") if node.op in POPS else None
    length = made_by(less.inputs[0], lists.list_length) if less and scalar(less.inputs[1]) == 1 else None
    return length is not None and length.inputs[0] is node.inputs[0] and node.inputs[1].shape == ()


def _always_fits(item: Value, element_shape: Value) -> bool:
    if element_shape.const is None:
        return False
    declared = read_shape(element_shape.const)
    return declared is None or all(size in (None, own) for size, own in zip(declared, item.dims, strict=True))


def _stack(group: ListGroup) -> _Stack | None:
    sources, pushes, gets = (group.nodes(op) for op in (lists.list_new, lists.list_push, lists.list_get))
    if group.is_result or any(node.op not in STACK_OPS for node in group.around):
        return None
    if len(sources) != 1 or len(pushes) != 1 or scalar(sources[0].inputs[1]) != 0:
        return None
    item = pushes[0].inputs[1]
    if not isinstance(item.type, TensorType) or item.shape is None or not all(map(is_at_top, group.nodes(*POPS))):
        return None
    if any(get.outputs[0].dtype != item.dtype for get in gets):
        return None
    return _Stack(sources[0], item, (is_lasting(item) or not gets) and _always_fits(item, sources[0].inputs[0]))


class _StackReader(Rewriter):
    def __init__(self, graph: Graph, stacks: dict[Node, _Stack]) -> None:
        super().__init__()
        self.stacks, self.size_builder = stacks, SizeBuilder(graph, self.copies)

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        stack = self.stacks.get(node)
        if stack and stack.is_counted:
            return [self._counted(node, inputs, stack)]
        results = self.copy(node, inputs)
        if stack and node.op is lists.list_get:
            return [known_as(results[0], sizes=lasting_sizes(stack.item.sizes))]
        return results

    def _counted(self, node: Node, inputs: list[Value], stack: _Stack) -> Value:
        """With a length in the place of the list."""
        if node.op is lists.list_new:
            return ops.constant(0, INT64)
        if node.op is lists.list_length:
            return inputs[0]
        if node.op is lists.list_push:
            capacity = ops.cast(self.new(stack.source.inputs[2]), dtype=INT64)
            ops.require((capacity < 0) | (inputs[0] < capacity), "the list is full, at a length of", capacity)
            return inputs[0] + 1
        ops.require(inputs[1] >= 0, "nothing can be popped from an empty list")
        return inputs[1] if node.op is lists.list_resize else self.size_builder.rebuild(stack.item)


def type_stacks(graph: Graph) -> Graph:
    if not any(node.op is lists.list_resize for node in graph.walk()):
        return graph
    found = ((group, _stack(group)) for group in list_groups(graph, ListGroup))
    stacks = {node: stack for group, stack in found if stack for node in group.around if node.op is not while_}
    return _StackReader(graph, stacks).apply(graph) if stacks else graph
