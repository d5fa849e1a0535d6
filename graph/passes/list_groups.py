"""Finds the lists that flow into each other, and so are replaced together or not at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tfthaw.graph.ir import CoreOp, Graph, Node, Value
from tfthaw.graph.ops.control import columns
from tfthaw.graph.ops.lists import ListType


@dataclass(eq=False)
class ListGroup:
    values: list[Value] = field(default_factory=list)
    around: dict[Node, tuple[Node, ...]] = field(default_factory=dict)  # each node on them, with those that enclose it
    is_result: bool = False

    def nodes(self, *core_ops: CoreOp) -> list[Node]:
        return [node for node in self.around if node.op in core_ops]


Group = TypeVar("Group", bound=ListGroup)


def is_list(value: Value) -> bool:
    return isinstance(value.type, ListType)


def _walk(graph: Graph, around: tuple[Node, ...] = ()) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    for node in graph.nodes:
        yield node, around
        for region in node.regions:
            yield from _walk(region, (*around, node))


def _flows(node: Node) -> list[Sequence[Value]]:
    """The sets of a node's lists that must have one representation."""
    joined = columns(node) if node.regions else [node.inputs + node.outputs]
    return [found for values in joined if (found := list(filter(is_list, values)))]


def list_groups(graph: Graph, kind: type[Group]) -> list[Group]:
    group_of: dict[Value, Group] = {}
    for node, around in _walk(graph):
        for values in _flows(node):
            groups = {group_of.setdefault(value, kind([value])) for value in values}
            largest = max(groups, key=lambda group: len(group.values))
            for group in groups - {largest}:
                largest.values += group.values
                largest.around |= group.around
                group_of.update(dict.fromkeys(group.values, largest))
            largest.around[node] = around
    for value in graph.inputs + graph.outputs:
        if value in group_of:
            group_of[value].is_result = True
    return list(dict.fromkeys(group_of.values()))
