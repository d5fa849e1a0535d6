"""Gives what is read from a stack, or from a TensorArray behind a handle, the sizes of what was written to it.

This is how the backward loop of a TF1 gradient learns what the forward loop knew.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.stateful import shared_lists as shared
from tfthaw.graph.passes.size_building import SizeBuilder, is_lasting, lasting_sizes
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import Sizes, TensorType, join_shapes

WRITES = (shared.shared_add, shared.shared_push)


@dataclass(eq=False)
class _Family:
    """A shared list and its gradients, whose elements start as zeros like its own."""

    source: Node
    writes: list[Node] = field(default_factory=list)
    has_escaped: bool = False  # so that not all writes can be seen

    def writes_for(self, handle: Value) -> list[Node]:
        is_own = handle in self.source.outputs
        return [write for write in self.writes if not is_own or write.inputs[0] is handle]


def _families(graph: Graph) -> dict[Value, _Family]:
    found: dict[Value, _Family] = {}
    escaped = set(graph.outputs)
    for node in graph.walk():
        escaped.update(*(region.outputs for region in node.regions))
        family = found.get(node.inputs[0]) if node.inputs else None
        if node.op is shared.shared_new and (made := made_by(node.inputs[0], lists.list_new)):
            if made.inputs[0].const is not None:
                found[node.outputs[0]] = _Family(node)
        elif family and node.op is shared.shared_gradient and node.inputs[1].size == 0:
            found[node.outputs[0]] = family
        elif family and node.op in WRITES:
            family.writes.append(node)
            escaped.add(node.inputs[-1])
        elif node.op not in (shared.shared_contents, shared.shared_pop):
            escaped.update(node.inputs)
    for handle in escaped & found.keys():
        found[handle].has_escaped = True
    return {handle: family for handle, family in found.items() if not family.has_escaped}


class _Typer(Rewriter):
    def __init__(self, graph: Graph, families: dict[Value, _Family]) -> None:
        super().__init__()
        self.families, self.size_builder = families, SizeBuilder(graph, self.copies)
        self.order = {node: position for position, node in enumerate(graph.walk())}

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        results = self.copy(node, inputs)
        if node.op is shared.shared_pop and node.inputs[0] in self.families:
            return [self._popped(node, results[0])]
        if node.op not in (lists.list_get, lists.list_length):
            return results
        contents = made_by(node.inputs[0], shared.shared_contents)
        if contents is None or contents.attrs.get("whole") or contents.inputs[0] not in self.families:
            return results
        if node.op is lists.list_get:
            return [self._element(contents, inputs[1], inputs[2], results[0])]
        source = self.families[contents.inputs[0]].source
        created = source.inputs[0].node
        return results if source.attrs["grows"] or not created else [ops.as_index(self.new(created.inputs[1]))]

    def _written(self, write: Node, read: Node) -> Value:
        """The copy of a later write is from a trial of a loop's body, whose types may yet be widened."""
        return self.new(write.inputs[-1]) if self.order[write] < self.order[read] else write.inputs[-1]

    def _item_sizes(self, read: Node) -> Sizes | None:
        found = []
        for write in self.families[read.inputs[0]].writes_for(read.inputs[0]):
            value, axes = self._written(write, read), write.inputs[1].shape if write.op is shared.shared_add else ()
            is_known = isinstance(value.type, TensorType) and value.shape is not None and axes is not None
            found.append(lasting_sizes(value.sizes[len(axes or ()) :]) if is_known else None)
        return reduce(join_shapes, found) if found else None

    def _popped(self, pop: Node, result: Value) -> Value:
        family = self.families[pop.inputs[0]]
        if [write.op for write in family.writes] != [shared.shared_push] or not isinstance(result.type, TensorType):
            return result
        value = self._written(family.writes[0], pop)
        if value.dtype != result.dtype:
            return result
        if is_lasting(value):
            return self.size_builder.rebuild(value)
        return shared.known_as(result, sizes=self._item_sizes(pop))

    def _element(self, contents: Node, indices: Value, hint: Value, result: Value) -> Value:
        if not isinstance(result.type, TensorType) or hint.const is None:
            return result
        item = self._item_sizes(contents)
        declared = lists.list_type(self.families[contents.inputs[0]].source.inputs[0]).declared
        shape: Sizes | None = lists.shape_of_unset(declared, hint)
        if shape is None or (None in shape and item is not None and len(item) == len(shape)):
            shape = item  # an element that is not set is like those that are
        return result if shape is None else shared.known_as(result, sizes=lasting_sizes(indices.sizes) + shape)


def type_shared_items(graph: Graph) -> Graph:
    families = _families(graph)
    return _Typer(graph, families).apply(graph) if families else graph
