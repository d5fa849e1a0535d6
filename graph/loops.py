"""Finds the counters of a loop, and the tensors of which it fills one row in each iteration."""

from tfthaw.graph import ops
from tfthaw.graph.counters import Counters
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by, scalar


def counters(loop: Node) -> list[int]:
    """The positions of the state that is the number of the iteration."""
    return [k for k, each in Counters(loop).by_position.items() if each.stride == 1 and scalar(loop.inputs[k]) == 0]


def uncast(index: Value) -> Value:
    while (cast := made_by(index, ops.cast)) and index.dtype.kind == "i" and index.dtype.itemsize >= 4:
        index = cast.inputs[0]
    return index


def is_outside(value: Value, region: Graph) -> bool:
    return value.const is not None or value in region.captures


def is_counter(loop: Node, index: Value) -> bool:
    return any(uncast(index) is loop.regions[1].inputs[position] for position in counters(loop))


def row_write(loop: Node, position: int) -> tuple[Value, Value] | None:
    """The index and the row, if all that the body does with this state is to replace one row of it."""
    body = loop.regions[1]
    write = made_by(body.outputs[position], ops.scatter)
    if write is None or write.inputs[0] is not body.inputs[position]:
        return None
    rows, index, row = write.inputs
    is_plain = write.attrs == {"combiner": "replace", "axis": 0, "vectors": False, "out_of_range": "error"}
    if not is_plain or index.shape != () or rows.shape is None or row.shape is None or row.rank != rows.rank - 1:
        return None
    uses = body.use_counts()
    is_private = uses[rows] == uses[body.outputs[position]] == 1
    return (index, row) if is_private and loop.regions[0].inputs[position] not in loop.regions[0].use_counts() else None


def rows_in_turn(loop: Node) -> dict[int, Value]:
    """By their positions, the state of which each iteration writes the row of its own number, and that row."""
    writes = {position: row_write(loop, position) for position in range(len(loop.inputs))}
    return {position: write[1] for position, write in writes.items() if write and is_counter(loop, write[0])}


def with_first_rows(tensor: Value, rows: Value) -> Value:
    if rows.dims[0] is not None and rows.dims[0] == tensor.dims[0]:
        return rows
    count = ops.as_index(ops.dim(rows, 0))
    ops.require(count <= ops.dim(tensor, 0), "the loop writes more rows than there are")
    return ops.ensure_shape(ops.concat(rows, tensor[count:], axis=0), shape=tensor.shape)
