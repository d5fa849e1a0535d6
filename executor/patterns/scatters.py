"""The gathers and the arithmetic that make a scatter's updates, which its kernel can do as it goes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from tfthaw.executor.patterns.views import view_of
from tfthaw.executor.planning.selection import MatchContext
from tfthaw.graph import ops, sizes
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import either_way, uniform
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.indexed.scatter import Operand, Source

Updates: TypeAlias = tuple[Source, list[Value]]


def sole_element(value: Value, context: MatchContext) -> Value | None:
    """One element that stands for the whole value."""
    if (element := uniform(value)) is not None:
        return ops.constant(element)
    source, _ = view_of(value, context)
    return source if source.size == 1 else None


def update_count(scatter: Node) -> Size:
    """The number of indices, as the updates call it: a run checks that the two agree."""
    _, indices, updates = scatter.inputs
    rank, axis = indices.rank - scatter.attrs["vectors"], scatter.attrs["axis"] % scatter.inputs[0].rank
    return sizes.product(updates.sizes[axis : axis + rank] if updates.rank else indices.sizes[:rank])


def split_after(shape: Sequence[Size], count: Size) -> int | None:
    """How many leading axes have this many elements."""
    return next((axis for axis in range(len(shape) + 1) if sizes.product(shape[:axis]) == count), None)


def leads(shape: tuple[Size, ...], whole: tuple[Size, ...]) -> bool:
    """Whether a shape has the first sizes of another, and ones after them."""
    varying = max((axis + 1 for axis, size in enumerate(shape) if size != 1), default=0)
    return shape[:varying] == whole[:varying]


def _unreshaped(value: Value, context: MatchContext) -> Value:
    while context.is_sole_use(value) and value.node and (value.node.op.reshapes or value.node.op is ops.ensure_shape):
        value = value.node.inputs[0]
    return value


def picked(rows: Value, count: Size, context: MatchContext) -> tuple[Operand, list[Value]] | None:
    """The table and the indices, if the rows are gathered."""
    node = context.producer(_unreshaped(rows, context))
    if node is None or node.op is not ops.gather or node.attrs["axis"] or node.inputs[1].element_count != count:
        return None
    table, picks = node.inputs
    table_rows, *row = table.sizes
    return Operand(sizes.product(row), True, table_rows, picks.dtype, node.origin), [table, picks]


def _gathered(updates: Value, count: Size, context: MatchContext) -> Updates | None:
    """Also where the rows have other users: reading the table again costs no more than reading them."""
    found = picked(updates, count, context)
    return (Source("gathered", operands=(found[0],)), found[1]) if found else None


def update_sources(
    updates: Value,
    count: Size,
    context: MatchContext,
    computed: Callable[[Value, Size, MatchContext], Updates | None] | None = None,
) -> Iterator[Updates]:
    """The ways to give a kernel `count` rows of updates, from the one that leaves least to be made before it."""
    if element := sole_element(updates, context):
        yield Source("scalar"), [element]
    product = _unreshaped(updates, context)
    for rows, factors in either_way(product, "mul") if context.is_sole_use(product) else ():
        column = (1,) * (product.rank - factors.rank) + factors.sizes
        if rows.sizes == product.sizes and factors.element_count == count and leads(column, product.sizes):
            source, operands = _gathered(rows, count, context) or (Source(), [rows])
            chained = (v.node and v.node.op.elementwise and v.sizes == product.sizes for v in (rows, factors))
            if not any(chained):  # which are better computed along with the product
                yield source._replace(scaled=True), [*operands, factors]
    if found := _gathered(updates, count, context) or (computed and computed(product, count, context)):
        yield found
    if updates.rank:
        yield Source(), [updates]
