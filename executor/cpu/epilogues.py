"""Finds the scale, bias, residual and activation that follow a product, which its kernel can take in."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfthaw.executor.cpu.image_shapes import is_image_convolution, is_transposed_product
from tfthaw.executor.planning.selection import MatchContext
from tfthaw.graph import ops
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import either_way, function_of, made_by
from tfthaw.graph.ops.neural import convolution, fixed_point, networks
from tfthaw.graph.passes.affine import Affine, has_constant_weights, trace_affine
from tfthaw.kernels.cpu.numeric.programs import UNARY
from tfthaw.kernels.cpu.simd.products.epilogue import Epilogue
from tfthaw.kernels.dtypes import FLOAT32, INT32, Array


class Product(NamedTuple):
    """activation(root * scale + shift + residual)

    With a `rounding`, the root is of its centred steps, in integers, and is first multiplied by its scales.
    """

    root: Node
    affine: Affine
    residual: Value | None = None
    activation: tuple[str | None, tuple[float, ...]] = (None, ())
    rounding: Node | None = None

    @property
    def scale(self) -> Array | None:
        return self.affine.scale.astype(FLOAT32) if self.affine.scales else None

    @property
    def epilogue(self) -> Epilogue:
        bias = self.affine.shift.astype(FLOAT32) if self.affine.shift.any() else None
        return Epilogue(bias, self.residual is not None, *self.activation)

    def key(self, *details: object) -> tuple[object, ...]:
        return self.affine.scale.tobytes(), *details


def _affine(value: Value, context: MatchContext) -> Affine:
    """With a free number of channels, nothing can be folded into them."""
    return trace_affine(value, context.is_sole_use) or Affine(value, np.ones(1), np.zeros(1))


def _scaled_sums(affine: Affine, context: MatchContext) -> Product | None:
    for floats, scale in either_way(affine.source, "mul"):
        cast = made_by(floats, ops.cast) if context.is_sole_use(floats) else None
        if cast is None or cast.inputs[0].dtype != INT32 or not context.is_sole_use(cast.inputs[0]):
            continue
        root = made_by(cast.inputs[0], ops.matmul, convolution.conv)
        rounding = fixed_point.rounding_behind(root.inputs[0]) if root else None
        if root and rounding and scale is rounding.outputs[2]:
            return Product(root, affine, rounding=rounding)
    return None


def _root(affine: Affine, top: Value, context: MatchContext) -> Product | None:
    root = context.producer(affine.source)
    if root is None or not (affine.source is top or context.is_sole_use(affine.source)):
        return None
    if root.operation == "mul":
        return _scaled_sums(affine, context)
    if is_transposed_product(root):
        return Product(root, affine) if root.inputs[1].const is not None or not affine.scales else None
    if root.op is convolution.conv and not is_image_convolution(*root.inputs):
        return None
    if has_constant_weights(root):
        return Product(root, affine)
    return Product(root, affine) if root.op in (ops.matmul, convolution.conv) and not affine.scales else None


def match_product(value: Value, context: MatchContext) -> Product | None:
    """The longest product that ends in this value and whose inner results nothing else uses."""
    if value.dtype != FLOAT32:
        return None
    activation: tuple[str | None, tuple[float, ...]] = (None, ())
    node = context.producer(value)
    if node and node.op in (ops.unary, networks.activation) and function_of(node) in UNARY:
        value, activation = node.inputs[0], (function_of(node), node.attrs.get("parameters", ()))
        if not context.is_sole_use(value) or value.dtype != FLOAT32:
            return None
    outer = _affine(value, context)
    product = _root(outer, value, context)
    if not product and not outer.scales and (outer.source is value or context.is_sole_use(outer.source)):
        # Of two products, the later takes the sum: by then the earlier one has its result ready.
        pairs = [pair for pair in either_way(outer.source, "add") if context.is_sole_use(pair[0])]
        for term, residual in sorted(pairs, key=lambda pair: -context.positions[pair[0].node]):  # type: ignore[index]
            inner = _root(_affine(term, context), term, context)
            if inner and term.sizes == residual.sizes == outer.source.sizes:
                affine = replace(inner.affine, shift=inner.affine.shift + outer.shift)
                product = inner._replace(affine=affine, residual=residual)
                break
    if product is None or (product.root.op is networks.layer_norm and (product.residual or activation[0])):
        return None
    return product._replace(activation=activation)
