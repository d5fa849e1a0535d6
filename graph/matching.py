"""Questions that passes ask about where a value comes from."""

from collections.abc import Iterator

from tfthaw.graph import ops
from tfthaw.graph.builder import CORE_OPS
from tfthaw.graph.ir import CoreOp, Node, Operation, Value
from tfthaw.kernels.dtypes import Array

ELEMENTWISE_OPS: tuple[CoreOp, ...] = tuple(op for op in CORE_OPS.values() if op.elementwise)
RESHAPING_OPS: tuple[CoreOp, ...] = tuple(op for op in CORE_OPS.values() if op.reshapes)


def function_of(node: Node) -> str:
    """The name by which kernels know what an elementwise node computes."""
    return node.attrs["function"] if node.op.chosen_by else node.op.name


def made_by(value: Value, *operations: Operation) -> Node | None:
    """The node that makes a value, if it is one of these ops or functions."""
    node = value.node
    return node if node is not None and (node.op in operations or node.operation in operations) else None


def either_way(value: Value, function: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative function in both orders, if it makes the value."""
    if node := made_by(value, function):
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def before_reshapes(value: Value) -> Value:
    while value.node is not None and value.node.op.reshapes:
        value = value.node.inputs[0]
    return value


def uniform(value: Value) -> Array | None:
    """The scalar that every element is, if the value is a constant of one element repeated, or a broadcast of one."""
    while value.node is not None and (value.node.op.reshapes or value.node.op is ops.broadcast):
        value = value.node.inputs[0]
    array = value.const
    if array is None or not array.size or array.dtype.hasobject:
        return None
    first = array[(0,) * array.ndim + (...,)]
    # The last element settles it at once for most weights. Bytes are compared so that -0 and NaN count rightly.
    if array.size > 1 and (array.flat[-1] != first or array.tobytes() != first.tobytes() * array.size):
        return None
    return first


def scalar(value: Value) -> float | None:
    """The number that a value is, if it is a real constant of one element."""
    return (
        float(value.const.item()) if value.const is not None and value.size == 1 and value.dtype.kind in "fiu" else None
    )
