"""Questions that passes ask about where a value comes from."""

from collections.abc import Iterator

from tfthaw.graph.ir import Node, Value
from tfthaw.kernels.dtypes import Array

ELEMENTWISE_OPS = frozenset({"unary", "binary", "compare", "select", "cast"})
RESHAPING_OPS = frozenset({"reshape", "squeeze", "unsqueeze"})


def made_by(value: Value, name: str) -> Node | None:
    """The node that makes a value, if it is this op or this elementwise function."""
    node = value.node
    return node if node is not None and name_of(node) == name else None


def name_of(node: Node) -> str:
    return node.attrs["function"] if node.op.name in ("unary", "binary", "compare") else node.op.name


def either_way(value: Value, function: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative function in both orders, if it makes the value."""
    if node := made_by(value, function):
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def before_reshapes(value: Value) -> Value:
    while value.node is not None and value.node.op.name in RESHAPING_OPS:
        value = value.node.inputs[0]
    return value


def uniform(value: Value) -> Array | None:
    """The scalar that every element is, if the value is a constant of one element repeated, or a broadcast of one."""
    while value.node is not None and (value.node.op.name in RESHAPING_OPS or value.node.op.name == "broadcast"):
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
