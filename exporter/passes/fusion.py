"""Finds the runs of nodes that one ONNX op stands for: biased products, clips and activations."""

import math
from collections.abc import Sequence

from tfthaw.exporter.nodes import call, elementwise, opset, producer
from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import either_way, scalar
from tfthaw.graph.passes.gates import as_gated
from tfthaw.graph.rewriter import Rewriter
from tfthaw.kernels import dtypes


def _number(value: Value) -> float | None:
    return scalar(value) if value.const is not None and value.shape == () else None


def _with_number(value: Value, function: str) -> tuple[Value, float] | None:
    """The other operand and the constant, if the value is this commutative function of the two."""
    return next(
        ((x, number) for x, other in either_way(value, function) if (number := _number(other)) is not None), None
    )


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
                    fused = self._gated(node.outputs[0])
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

    def _gated(self, value: Value) -> Value | None:
        gated = as_gated(value, lambda inner: self.uses.get(inner) == 1)
        if gated is None:
            return None
        x = self.new(gated.operand)
        if gated.name == "hard_swish":
            return x * elementwise("HardSigmoid", x, alpha=1 / 6)
        if gated.name.startswith("gelu") and opset() >= 20:
            return elementwise("Gelu", x, approximate="none" if gated.name == "gelu" else "tanh")
        # Before the op came, runtimes learnt to find it in this form.
        return x * (ops.apply("erf", x / math.sqrt(2)) + 1) * 0.5 if gated.name == "gelu" else None


def fuse(graph: Graph) -> Graph:
    return _Fuser(graph).apply(graph)
