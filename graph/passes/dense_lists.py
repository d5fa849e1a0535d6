"""Replaces lists of fixed length, whose elements all have one shape, by tensors with a row for each element.

Results stay the same, and so do the errors for bad indices. The one difference: where a list cannot tell the shape
of an element that was never set, and fails, the tensor has a row of zeros.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.checks import integer_in
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by, scalar
from tfthaw.graph.ops import control, lists
from tfthaw.graph.ops.control import while_
from tfthaw.graph.ops.lists import FITS, list_type
from tfthaw.graph.passes.list_groups import ListGroup, list_groups
from tfthaw.graph.passes.size_building import SizeBuilder
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.size_folding import follows_from_shapes
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels.cpu.lists import read_shape
from tfthaw.kernels.dtypes import VARIANT, DType

SOURCES = (lists.list_new, lists.list_unstack)
READS = (lists.list_get, lists.list_stack)
DENSE_OPS = frozenset(
    {*SOURCES, *READS, lists.list_set, lists.list_length, control.if_, control.while_, control.undefined}
)

# A list takes memory only for the elements that are set, and a decoder may reserve far more than it uses.
MAX_RESERVED_BYTES = 1 << 28


def densify_lists(graph: Graph, *, bounds_memory: bool = False) -> Graph:
    """With `bounds_memory`, a list that is written is replaced only if it cannot reserve much more than it uses."""
    # Each round can make more sizes known or traceable, as when a loop writes what it reads from another list.
    while dense := [group for group in list_groups(graph, _Group) if group.prepare(bounds_memory)]:
        graph = _Densifier(graph, dense).apply(graph)
    return graph


def _is_affordable(count: Value, item: Sequence[sizes.Size], dtype: DType) -> bool:
    """A length that is the size of a tensor, and that only the run knows, is taken to be all used."""
    length = integer_in(count)
    if length is None or dtype.hasobject:
        return False
    item_bytes = guards.estimate(sizes.product(item)) * dtype.itemsize
    assumptions = guards.current()
    if assumptions and not assumptions.is_early(length):
        return follows_from_shapes(count)
    return guards.can_assume_at_most(length, MAX_RESERVED_BYTES // (1 << item_bytes.bit_length()))


def _steady_sizes(loop: Node, value: Value) -> tuple[sizes.Size, ...] | None:
    """Those of a value in the body in terms of what is known before the loop, if every iteration has the same."""
    body = loop.regions[1]
    if any(each.shape is None for each in (*body.inputs, value)):
        return None
    outer = sizes.symbols_of(size for each in (*loop.inputs, *body.captures) for size in _all_sizes(each))

    def bound(values: Sequence[Value], known: dict[sizes.Symbol, sizes.Size]) -> dict[sizes.Symbol, sizes.Size]:
        pairs = (
            (a, b)
            for state, given in zip(body.inputs, values, strict=True)
            for a, b in zip(state.sizes, given.sizes, strict=True)
        )
        return {
            a.symbol: sizes.substitute(b, known)
            for a, b in pairs
            if isinstance(a, sizes.Expression) and a.symbol and a.symbol not in outer
        }

    state, seen = bound(loop.inputs, {}), set()
    for _ in range(len(state) + 1):  # long enough for a size to pass through all of the state
        seen.add(found := tuple(sizes.substitute(size, state) for size in value.sizes))
        if (following := bound(body.outputs, state)) == state:
            return found if len(seen) == 1 and sizes.symbols_of(found) <= outer else None
        state = following
    return None


def _all_sizes(value: Value) -> list[sizes.Size | None]:
    return [*(value.type.sizes or ()), *value.held_sizes]


@dataclass(eq=False)
class _Group(ListGroup):
    item_sizes: tuple[sizes.Size, ...] = ()
    first_user: Node | None = None  # where the tensor is made, if its sizes are not known any sooner

    def prepare(self, bounds_memory: bool) -> bool:
        """Whether the lists can be replaced; if so, work out how."""
        item = self._item_type()
        if item is None or item.shape is None:
            return False
        if not self.nodes(lists.list_new, lists.list_set):
            return True
        if not all(map(self._writes_in_place, self.nodes(lists.list_set))):
            return False
        if item.size is not None:
            self.item_sizes = Value(item).sizes
        elif not self._trace_sizes():
            return False
        counts = (node.inputs[1] for node in self.nodes(lists.list_new))
        return not bounds_memory or all(_is_affordable(count, self.item_sizes, item.dtype) for count in counts)

    def _item_type(self) -> TensorType | None:
        """What covers every element, if nothing but tensors of one dtype is put in or taken out by known ops."""
        if self.is_result or not self.nodes(*SOURCES) or any(node.op not in DENSE_OPS for node in self.around):
            return None
        shapes = [node.inputs[node.op is lists.list_unstack] for node in self.nodes(*SOURCES)]
        if any(
            shape.const is None and not follows_from_shapes(shape)
            for shape in shapes + [node.inputs[-1] for node in self.nodes(*READS)]
        ):
            return None
        items: list[Type] = [item for value in self.values if (item := list_type(value).item)]
        if not items or not all(isinstance(item, TensorType) and item.dtype != VARIANT for item in items):
            return None
        for node in self.nodes(*READS):
            (result,) = node.outputs
            stacked = node.op is lists.list_stack or node.inputs[1].rank > 0
            items.append(TensorType(result.dtype, result.shape and result.shape[stacked:]))
        if any(item.dtype != items[0].dtype for item in items):
            return None
        return functools.reduce(lambda a, b: a.join(b), items)  # type: ignore[return-value]

    def _writes_in_place(self, write: Node) -> bool:
        """Whether a write that repeats is directly in the one loop that carries the list, and its last use there."""
        around = self.around[write]
        if not any(node.op is while_ and node in self.around for node in around):
            return True
        if around[-1].op is not while_ or any(node.op is while_ and node in self.around for node in around[:-1]):
            return False
        body, target = around[-1].regions[1], write.inputs[0]
        if write not in body.nodes or target in body.captures or target in body.outputs:
            return False
        return not any(target in node.inputs + node.captures for node in body.nodes[body.nodes.index(write) + 1 :])

    def _trace_sizes(self) -> bool:
        """For a new list whose writes all have the same sizes. One comes first, or is in the loop that comes first."""
        sources, writes = self.nodes(*SOURCES), self.nodes(lists.list_set)
        if len(sources) != 1 or not writes or sources[0].op is not lists.list_new or self.nodes(control.if_):
            return False
        created = sources[0].outputs[0]
        users = [node for node in self.around if created in node.inputs and node.op is not lists.list_length]
        if len(users) != 1 or self._is_yielded(created):
            return False
        self.first_user = users[0]
        found = set(map(self._written_sizes, writes))
        if len(found) != 1 or not any(self.first_user in (write, *self.around[write][-1:]) for write in writes):
            return False
        (item_sizes,) = found
        self.item_sizes = item_sizes or ()
        return item_sizes is not None

    def _written_sizes(self, write: Node) -> tuple[sizes.Size, ...] | None:
        (_, indices, value), around = write.inputs, self.around[write]
        if value.shape is None:
            return None
        found = _steady_sizes(around[-1], value) if around and around[-1] in self.around else value.sizes
        return found and found[indices.rank :]

    def _is_yielded(self, value: Value) -> bool:
        return any(value in region.outputs for node in self.around for region in node.regions)


def _takes_every_row(indices: Value, rows: Value) -> bool:
    if (counted := made_by(indices, ops.range_)) and [*map(scalar, counted.inputs[::2])] == [0, 1]:
        return indices.sizes == rows.sizes[:1]
    every = indices.const is not None and indices.shape == rows.dims[:1]
    return every and np.array_equal(indices.array, np.arange(indices.array.size))


class _Densifier(Rewriter):
    def __init__(self, graph: Graph, groups: Sequence[_Group]) -> None:
        super().__init__()
        self.size_builder = SizeBuilder(graph, self.copies)
        self.group_of = {value: group for group in groups for value in group.values}
        self.made_at: dict[Node, list[_Group]] = defaultdict(list)
        for group in groups:
            if group.first_user:
                self.made_at[group.first_user].append(group)

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        for group in self.made_at.get(node, ()):
            (source,) = group.nodes(lists.list_new)
            zeros = self._zeros(source, group)
            inputs = [zeros if old in source.outputs else new for old, new in zip(node.inputs, inputs, strict=True)]
        if node.op.works_on != "list" or (node.outputs if node.op in SOURCES else node.inputs)[0] not in self.group_of:
            return self.copy(node, inputs)
        return [self._dense(node, *inputs)]

    def _dense(self, node: Node, rows: Value, *others: Value) -> Value:
        match node.op:
            case lists.list_new:
                group = self.group_of[node.outputs[0]]
                if group.first_user:  # until then, only its length can be asked for
                    return ops.zeros([others[0]], node.attrs["dtype"])
                return self._zeros(node, group)
            case lists.list_unstack:
                return _with_rows_of(rows, others[0])
            case lists.list_length:
                return ops.as_index(ops.dim(rows, 0))
            case lists.list_stack:
                return _with_rows_of(rows, others[0])
            case lists.list_get:
                indices, hint = others
                taken = rows if _takes_every_row(indices, rows) else ops.gather(rows, indices)
                return _with_rows_of(taken, hint) if indices.rank else taken
        indices, value = others
        if _takes_every_row(indices, rows):
            return _like(value, rows)
        return ops.scatter(rows, indices, value, combiner="replace")

    def _zeros(self, source: Node, group: _Group) -> Value:
        element_shape, count, _ = map(self.new, source.inputs)
        return _with_rows_of(
            ops.zeros([count, *map(self.size_builder, group.item_sizes)], source.attrs["dtype"]), element_shape
        )


def read_unstacked(node: Node) -> Value | None:
    """From a tensor of numbers itself, even where its list has to stay for other uses."""
    made = made_by(node.inputs[0], lists.list_unstack)
    if made is None or made.inputs[1].const is None or made.inputs[0].shape is None or made.inputs[0].dtype.hasobject:
        return None
    if node.op is lists.list_element_shape:
        return lists.encode_shape(read_shape(made.inputs[1].array))
    rows = _with_rows_of(*made.inputs)
    if node.op is lists.list_length:
        return ops.as_index(ops.dim(rows, 0))
    return ops.gather(rows, node.inputs[1]) if node.inputs[1].shape == () else None


def _like(value: Value, rows: Value) -> Value:
    value = ops.ensure_shape(value, shape=rows.shape, rule=FITS)
    ops.require(ops.apply("equal", ops.shape(value), ops.shape(rows)), FITS)
    return value


def _with_rows_of(rows: Value, element_shape: Value) -> Value:
    if element_shape.const is None:
        rows, wanted = (
            ops.with_rank(rows, element_shape.static_shape[0] + 1, "a list's elements, stacked"),
            ops.as_index(element_shape),
        )
        ops.require(ops.apply("equal", ops.shape(rows)[1:], ops.where(wanted < 0, ops.shape(rows)[1:], wanted)), FITS)
        return rows
    shape = read_shape(element_shape.array)
    return rows if shape is None else ops.ensure_shape(rows, shape=(None, *shape), rule=FITS)
