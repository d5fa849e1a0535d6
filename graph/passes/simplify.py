"""Shares equal nodes, and replaces small patterns with cheaper ones that give the same values."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tfthaw.graph import builder, ops
from tfthaw.graph.ir import MAX_FOLLOWED_ELEMENTS, Effect, Graph, Node, Operation, Value
from tfthaw.graph.matching import RESHAPING_OPS, before_reshapes, function_of, made_by, scalar, uniform
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.neural import convolution
from tfthaw.graph.ops.neural.convolution import conv
from tfthaw.graph.passes.dense_lists import densify_lists, read_unstacked
from tfthaw.graph.passes.layer_norms import as_layer_norm
from tfthaw.graph.passes.unused_results import drop_unused_results
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.size_folding import follows_from_shapes
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes, sliding

# Each is given a new node, and gives a value to use instead of its result, or None.
Rule = Callable[[Node], Value | None]


def _keeps_shape(x: Value, other: Value) -> bool:
    """Whether broadcasting with `other` is sure to leave the shape of `x` as it is."""
    if x.shape is None or other.shape is None or other.rank > x.rank:
        return other.shape == ()
    return all(size in (1, own) for size, own in zip(other.sizes[::-1], x.sizes[::-1], strict=False))


def _arithmetic(node: Node) -> Value | None:
    function = node.operation
    neutral = 1 if function in ("mul", "div") else 0
    # Adding a float zero stays, since it turns -0 into +0.
    if node.inputs[0].dtype.kind in "iu" or (node.inputs[0].dtype.kind == "f" and function != "add"):
        for x, other in (node.inputs, node.inputs[::-1]) if function in ("add", "mul") else (node.inputs,):
            if _keeps_shape(x, other) and uniform(other) == neutral:
                return x
    return _before_split_of_channels(node) or (as_layer_norm(node.outputs[0]) if function != "sub" else None)


def _before_split_of_channels(node: Node) -> Value | None:
    """A bias or scale on a product whose channels were split into heads goes before the split, next to the product."""
    split, operand = made_by(node.inputs[0], ops.reshape), node.inputs[1]
    if split is None or operand.const is None or not split.inputs[0].shape or not split.outputs[0].shape:
        return None
    whole, heads = split.inputs[0], split.outputs[0].dims
    if whole.node is None or whole.node.op not in (ops.matmul, ops.binary) or heads[-1] in (None, whole.dims[-1]):
        return None
    spans_channels = operand.dims == heads[len(heads) - operand.rank :] and operand.size == whole.dims[-1]
    if operand.rank and not spans_channels:
        return None
    moved = ops.apply(function_of(node), whole, ops.reshape(operand, [-1]) if operand.rank else operand)
    return ops.reshape(moved, split.inputs[1])


def _power(node: Node) -> Value | None:
    x, exponent = node.inputs
    is_wide_float = x.dtype.kind == "f" and x.dtype.itemsize >= 4
    if not is_wide_float or not _keeps_shape(x, exponent) or scalar(exponent) not in (1, 2, 3):
        return None
    if scalar(exponent) == 1:
        return x
    return ops.apply("square", x) if scalar(exponent) == 2 else ops.apply("square", x) * x


def _just_pushed(node: Node) -> Value | None:
    """As a gradient takes what a branch has kept for it in an optional."""
    source, index, hint = node.inputs
    push = made_by(source, lists.list_push)
    new = push and made_by(push.inputs[0], lists.list_new)
    if not (push and new) or push.inputs[1].dtype != node.outputs[0].dtype:
        return None
    # Of any shape, empty, and without a limit; and the first element, of any shape.
    settings = [scalar(each) if each.shape == () else None for each in (*new.inputs, index, hint)]
    return push.inputs[1] if settings == [-1, 0, -1, 0, -1] else None


def _transposes(node: Node) -> Value | None:
    inner = made_by(node.inputs[0], ops.transpose)
    if inner is None:
        return None
    return ops.transpose(inner.inputs[0], order=tuple(inner.attrs["order"][axis] for axis in node.attrs["order"]))


def _reshapes(node: Node) -> Value | None:
    source, result = before_reshapes(node.inputs[0]), node.outputs[0]
    if source is node.inputs[0] or source.shape is None or result.shape is None:
        return None
    if source.sizes == result.sizes:
        return source
    return ops.reshape(source, ops.vector(result.static_shape)) if result.size and source.size == result.size else None


def _transposed_product(node: Node) -> Value | None:
    operands, attrs = list(node.inputs), dict(node.attrs)
    for position, flag in enumerate(("transpose_a", "transpose_b")):
        inner, rank = made_by(operands[position], ops.transpose), operands[position].rank
        if inner and inner.attrs["order"] == (*range(rank - 2), rank - 1, rank - 2):
            operands[position], attrs[flag] = inner.inputs[0], not attrs[flag]
    return None if attrs == node.attrs else ops.matmul(*operands, **attrs)


def _product(node: Node) -> Value | None:
    """TensorFlow's batched product wants a matrix of weights to be a batch of one."""
    x, weights = node.inputs
    if weights.shape and x.shape and 2 < weights.rank <= x.rank and set(weights.dims[:-2]) == {1}:
        return ops.matmul(x, ops.squeeze(weights, axes=tuple(range(weights.rank - 2))), **node.attrs)
    return _transposed_product(node)


def _padded_convolution(node: Node) -> Value | None:
    pad, attrs = made_by(node.inputs[0], ops.pad), node.attrs
    if pad is None or pad.attrs["mode"] != "constant" or pad.inputs[1].const is None or scalar(pad.inputs[2]) != 0:
        return None
    batch, *extra, channels = pad.inputs[1].array.tolist()
    sizes: Any = node.inputs[0].dims[1:-1]
    window = node.inputs[1].static_shape[:-2] if node.inputs[1].size else None
    if any(batch + channels) or window is None or (attrs["padding"] == "same" and None in sizes):
        return None
    own = sliding.resolve_padding(attrs["padding"], sizes, window, attrs["strides"], attrs["dilations"])
    padding = tuple((a + before, b + after) for (a, b), (before, after) in zip(own, extra, strict=True))
    return conv(pad.inputs[0], node.inputs[1], **{**attrs, "padding": padding})


RULES: dict[Operation, Rule] = {
    **dict.fromkeys(("add", "sub", "mul", "div"), _arithmetic),
    **dict.fromkeys(RESHAPING_OPS, _reshapes),
    "pow": _power,
    ops.transpose: _transposes,
    ops.matmul: _product,
    convolution.conv: _padded_convolution,
    lists.list_get: lambda node: _just_pushed(node) or read_unstacked(node),
    **dict.fromkeys((lists.list_length, lists.list_element_shape), read_unstacked),
    ops.stop_gradient: lambda node: node.inputs[0],
}


def _identity(value: Value) -> Hashable:
    """Small constants count as the same if they are equal, and so do tensors of sizes."""
    if follows_from_shapes(value):
        return value.type, tuple(value.held_sizes)
    array = value.const
    if array is None or array.size > MAX_FOLLOWED_ELEMENTS or array.dtype in (dtypes.VARIANT, dtypes.RESOURCE):
        return value
    return array.dtype, array.shape, tuple(array.flat) if array.dtype.hasobject else array.tobytes()


class _Simplifier(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Any, tuple[builder.Builder, Sequence[Value]]] = {}

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.effect is not Effect.NONE or node.regions or not all(type(v.type) is TensorType for v in node.outputs):
            return self.copy(node, inputs)
        key: Any = (node.op, *map(_identity, inputs), *node.attrs.items())
        try:
            scope, outputs = self.known.get(key, (None, ()))
        except TypeError:  # an attribute that cannot be hashed
            return self.copy(node, inputs)
        if scope is None or not builder.current().is_within(scope):
            outputs = self.copy(node, inputs)
            made, rule = outputs[0].node if outputs else None, RULES.get(node.operation)
            if rule and made and made.op is node.op and outputs[0] not in inputs:
                outputs = [rule(made) or outputs[0]]
            self.known[key] = builder.current(), outputs
        return outputs


def simplify(graph: Graph, *, bounds_memory: bool = False) -> Graph:
    """For running or exporting, not for differentiating: stop_gradient is dropped. See also densify_lists."""
    return _Simplifier().apply(densify_lists(drop_unused_results(graph), bounds_memory=bounds_memory))
