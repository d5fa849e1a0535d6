"""Makes one step of the six that take the last element off a list. The gradient of a loop does little else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfthaw.errors import InputError
from tfthaw.graph.builder import multiple_core_op
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.ops import control, lists
from tfthaw.graph.passes.stacks import is_at_top
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import Type
from tfthaw.kernels.cpu import lists as kernels
from tfthaw.kernels.cpu.list_storage import TensorList
from tfthaw.kernels.dtypes import Array, DType


class Pop(NamedTuple):
    check: Node
    resize: Node
    get: Node


def _pop(source: TensorList, hint: Array, *, dtype: DType, message: str) -> tuple[TensorList, Any]:
    if not source.length:
        raise InputError(message)
    return source.resized(source.length - 1), kernels.item_at(source, source.length - 1, hint, dtype)


@multiple_core_op(_pop, takes_objects=True, works_on="list", symbolic=True)  # the kernel checks the item
def list_pop(source: Value, hint: Value, *, dtype: DType, message: str) -> tuple[Type, Type]:
    return replace(lists.list_type(source), length=None), lists.item_type(source, hint, dtype)


def _pops(nodes: Sequence[Node]) -> Iterator[Pop]:
    by_index: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        if is_at_top(node):
            by_index[node.inputs[1]].append(node)
        elif node.op is control.assert_ and len(node.inputs) == 1:
            test = made_by(node.inputs[0], "greater_equal")
            if test and scalar(test.inputs[1]) == 0:
                by_index[test.inputs[0]].append(node)
    for users in by_index.values():
        is_pop = [node.op for node in users] == [control.assert_, lists.list_resize, lists.list_get]
        if is_pop and len({node.origin for node in users}) == 1:  # and so the hint is there before all three
            yield Pop(*users)


class _Popper(Rewriter):
    def __init__(self, pops: Sequence[Pop]) -> None:
        super().__init__()
        self.pops = {node: pop for pop in pops for node in pop}
        self.items: dict[Pop, Value] = {}

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        pop = self.pops.get(node)
        if pop is None:
            return self.copy(node, inputs)
        if node is pop.resize:
            hint, dtype = self.new(pop.get.inputs[2]), pop.get.attrs["dtype"]
            rest, self.items[pop] = list_pop(inputs[0], hint, dtype=dtype, message=pop.check.attrs["message"])
            return [rest]
        return [self.items[pop]] if node is pop.get else []


def fuse_pops(graph: Graph) -> Graph:
    if not any(node.op is lists.list_resize for node in graph.walk()):
        return graph
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    pops = [pop for region in regions for pop in _pops(region.nodes)]
    return _Popper(pops).apply(graph) if pops else graph
