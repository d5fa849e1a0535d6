"""Finds the runs of nodes that one ONNX op stands for: biased products, clips and activations."""

import math
from collections.abc import Sequence

import numpy as np

from tfthaw.exporter.nodes import call, elementwise, opset, producer
from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import scalar
from tfthaw.graph.rewriter import Rewriter
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

_GRID = np.concatenate([np.linspace(-6, 6, 97), [-1e4, -100, -20, 20, 100, 1e4]])
_GELUS = {
    "none": _GRID * (1 + np.vectorize(math.erf)(_GRID / math.sqrt(2))) / 2,
    "tanh": _GRID * (1 + np.tanh(math.sqrt(2 / math.pi) * (_GRID + 0.044715 * _GRID**3))) / 2,
}
_GELU_NODES = 12  # the most that any way of writing it takes


def _number(value: Value) -> float | None:
    return scalar(value) if value.const is not None and value.shape == () else None


def _with_number(value: Value, function: str) -> tuple[Value, float] | None:
    """The other operand and the constant, if the value is this commutative function of the two."""
    node = producer(value, function)
    for x, other in (node.inputs, node.inputs[::-1]) if node else ():
        if (number := _number(other)) is not None:
            return x, number
    return None


def _on_grid(value: Value, x: Value, steps: list[Node]) -> Array | None:
    """What `value` is for each `x` of the grid, if it is a short elementwise formula of `x` and numbers."""
    if value is x or _number(value) is not None:
        return _GRID if value is x else value.array.astype(np.float64)
    node = producer(value, "unary", "binary")
    if node is None or len(steps) == _GELU_NODES:
        return None
    steps.append(node)
    operands = [_on_grid(operand, x, steps) for operand in node.inputs]
    if any(operand is None for operand in operands):
        return None
    if node.attrs["function"] in ("erf", "erfc"):  # without the slow import of SciPy
        return np.vectorize(getattr(math, node.attrs["function"]))(*operands)
    if node.attrs["function"] not in ("add", "sub", "mul", "div", "neg", "pow", "square", "tanh"):
        return None
    with np.errstate(all="ignore"):
        return node.op.evaluate(*operands, **node.attrs)


def _factors(value: Value) -> Sequence[Value]:
    node = producer(value, "mul", "div")
    return node.inputs if node else ()


class _Fuser(Rewriter):
    """Patterns are matched in the old graph, where the users of each value are known."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.uses = graph.use_counts()

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        fused = None
        if node.op.name in ("binary", "select") and node.outputs[0].dtype in (dtypes.FLOAT32, dtypes.FLOAT16):
            match node.attrs.get("function", "select"):
                case "add":
                    fused = self._biased(*node.inputs) or self._biased(*node.inputs[::-1])
                case "minimum" | "maximum":
                    fused = self._clip(node.outputs[0]) or self._leaky_maximum(node)
                case "mul" | "div":
                    fused = self._gelu(node.outputs[0])
                case "select":
                    fused = self._leaky_select(*node.inputs)
        return [fused] if fused else self.copy(node, inputs)

    def _biased(self, product: Value, bias: Value) -> Value | None:
        node = producer(product, "Conv", "ConvTranspose", "matmul")
        if node is None or len(node.inputs) != 2 or self.uses[product] > 1 or bias.const is None:
            return None
        operands = [self.new(value) for value in node.inputs]
        channels = product.dims[1]
        aligned = (1,) * (product.rank - bias.rank) + bias.dims
        if aligned != (1, channels, *[1] * (product.rank - 2)):
            return None
        vector = ops.reshape(bias, [-1])
        if node.op.name != "matmul":
            return call(node.attrs["op_type"], *operands, vector, result=product.type, **node.attrs["attributes"])
        if product.rank != 2:
            return None
        flags = {"transA": int(node.attrs["transpose_a"]), "transB": int(node.attrs["transpose_b"])}
        return call("Gemm", *operands, vector, result=product.type, **flags)

    def _clip(self, value: Value) -> Value | None:
        if outer := _with_number(value, "minimum"):
            relu = producer(outer[0], "relu")
            inner = (relu.inputs[0], 0.0) if relu else _with_number(outer[0], "maximum")
            bounds = inner and (inner[1], outer[1])
        elif outer := _with_number(value, "maximum"):
            inner = _with_number(outer[0], "minimum")
            bounds = inner and (outer[1], inner[1])
        if not outer or not inner or not bounds or not bounds[0] <= bounds[1]:
            return None
        return elementwise("Clip", self.new(inner[0]), *(ops.constant(bound, value.dtype) for bound in bounds))

    def _leaky(self, x: Value, scaled: Value, steepest: float) -> Value | None:
        product = _with_number(scaled, "mul")
        if product is None or product[0] is not x or not 0 < product[1] <= steepest:
            return None
        return elementwise("LeakyRelu", self.new(x), alpha=float(product[1]))

    def _leaky_maximum(self, node: Node) -> Value | None:
        a, b = node.inputs
        return self._leaky(a, b, 1) or self._leaky(b, a, 1) if node.attrs["function"] == "maximum" else None

    def _leaky_select(self, condition: Value, x: Value, scaled: Value) -> Value | None:
        test = producer(condition, "greater", "greater_equal")
        if test is None or test.inputs[0] is not x or _number(test.inputs[1]) != 0:
            return None
        return self._leaky(x, scaled, math.inf)

    def _gelu(self, value: Value) -> Value | None:
        """Told by its values, since it is written in many ways: `x` is a factor of it, or a factor of a factor."""
        candidates = [each for factor in _factors(value) for each in (factor, *_factors(factor)) if each.const is None]
        for x in candidates:
            found = _on_grid(value, x, [])
            for approximate, expected in _GELUS.items() if found is not None else ():
                if np.allclose(found, expected, rtol=2e-7, atol=2e-7):  # type: ignore[arg-type]
                    return _gelu(self.new(x), approximate)
        return None


def _gelu(x: Value, approximate: str) -> Value | None:
    if opset() >= 20:
        return elementwise("Gelu", x, approximate=approximate)
    # Before the op came, runtimes learnt to find it in this form.
    return x * (ops.apply("erf", x / math.sqrt(2)) + 1) * 0.5 if approximate == "none" else None


def fuse(graph: Graph) -> Graph:
    return _Fuser(graph).apply(graph)
