"""Convolutions and matrix products, with the scale, bias, residual and activation that follow them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw.executor.cpu.epilogues import Product, match_product
from tfthaw.executor.cpu.image_shapes import as_images, likely_shape
from tfthaw.executor.cpu.quantised import rounded_product
from tfthaw.executor.patterns.views import stretched, view_of
from tfthaw.executor.planning.selection import KernelCall, MatchContext
from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import CoreOp, Node, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops.neural import convolution, networks
from tfthaw.graph.passes.affine import has_constant_weights
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.runtime.kernel import Kernel
from tfthaw.kernels.cpu.runtime.views import View
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.images import depthwise, winograd
from tfthaw.kernels.cpu.simd.images.conv import Conv, RowConv, TransposedConv, pack_rows, pack_transposed, rows_pay
from tfthaw.kernels.cpu.simd.images.conv_gradient import FilterGradient
from tfthaw.kernels.cpu.simd.lines.normalize import LayerNorm
from tfthaw.kernels.cpu.simd.products.matmul import BatchMatMul, MatMul
from tfthaw.kernels.cpu.simd.products.packing import PackedWeights
from tfthaw.kernels.dtypes import FLOAT32, Array

MOST_SEPARABLE_WEIGHTS, FEWEST_SEPARABLE_PIXELS = 1 << 16, 64
FEWEST_DEALT_PIXELS = 64


def product(node: Node, context: MatchContext) -> KernelCall | None:
    found = match_product(node.outputs[0], context)
    if found is None:
        return None
    if found.rounding:
        return rounded_product(found, found.rounding, context)
    if found.root is node and node.op is ops.matmul and (call := _sum_of_outer_products(node)):
        return call
    root, residual = found.root, [found.residual] if found.residual else []
    if root.op is convolution.conv_input_gradient:
        return _transposed(found, residual, context)
    if not has_constant_weights(root):
        if root.op is convolution.conv:
            return KernelCall(_convolution_by_operand(found), [*root.inputs, *residual])
        return _batched(found, residual, context)
    if root.op is convolution.conv and (call := _separable(found, context)):
        return call
    makers: dict[CoreOp, Any] = {convolution.conv: _convolution, ops.matmul: _dense, networks.layer_norm: _layer_norm}
    make = makers[root.op]
    if root.attrs.get("transpose_a"):
        return None if found.affine.scales else _batched(found, residual, context)
    return KernelCall(make(found, context), [root.inputs[0], *residual])


def matrix_stacks(
    node: Node, operands: Sequence[Value], context: MatchContext
) -> tuple[list[Value], tuple[View, View]]:
    """What the operands of a matrix product are views of, and those views: untransposed, and of the whole batch."""
    sources, views = [], []
    for operand, flag in zip(operands, ("transpose_a", "transpose_b"), strict=True):
        source, view = view_of(operand, context)
        rank = operand.rank
        sources.append(source)
        views.append(view.transposed([*range(rank - 2), rank - 1, rank - 2]) if node.attrs[flag] else view)
    *batch, rows, columns = node.outputs[0].sizes
    left, right = (stretched(view, (*batch, *view.shape[-2:])) for view in views)
    depth = left.shape[-1]
    return sources, (left._replace(shape=(*batch, rows, depth)), right._replace(shape=(*batch, depth, columns)))


def _batched(found: Product, residual: list[Value], context: MatchContext) -> KernelCall:
    sources, views = matrix_stacks(found.root, found.root.inputs, context)
    return KernelCall(BatchMatMul(*views, found.epilogue), [*sources, *residual])


def _sum_of_outer_products(node: Node) -> KernelCall | None:
    """A dense layer's gradient for its weights is that of a 1x1 convolution, whose kernel packs neither side."""
    x, gradient = node.inputs
    if not node.attrs["transpose_a"] or node.attrs["transpose_b"] or (x.rank, gradient.rank) != (2, 2):
        return None
    (rows, inputs), outputs = x.sizes, gradient.sizes[1]
    if not (isinstance(inputs, int) and isinstance(outputs, int)) or guards.estimate(rows) < 4 * max(inputs, outputs):
        return None
    window = Window((1, 1), (1, 1), (1, 1), "same")
    return KernelCall(FilterGradient((1, 1, rows, inputs), window, 1, outputs, lambda a, b: a.T @ b), node.inputs)


def _rows(x: Value) -> Size:
    return sizes.product(x.sizes[:-1])


def packed_matrix(found: Product, context: MatchContext) -> PackedWeights:
    weights, transposed = found.root.inputs[1], found.root.attrs["transpose_b"]
    matrix = weights.array.T if transposed else weights.array
    return context.weights.derive(weights, found.key(transposed), lambda: PackedWeights(matrix, found.scale))


def _dense(found: Product, context: MatchContext) -> Kernel:
    return MatMul(_rows(found.root.inputs[0]), packed_matrix(found, context), found.epilogue)


def _layer_norm(found: Product, context: MatchContext) -> Kernel:
    x, gain, bias = found.root.inputs
    scale, shift = found.affine.scale, found.affine.shift
    vectors = (gain.array * scale).astype(FLOAT32), (bias.array * scale + shift).astype(FLOAT32)
    return LayerNorm(_rows(x), gain.array.size, found.root.attrs["epsilon"], *vectors)


def _suits_depthwise(conv: Node) -> bool:
    """That kernel takes colours apart, which only long lines repay."""
    (x, weights), groups = conv.inputs, conv.attrs["groups"]
    (shape, window), (depth, outputs) = as_images(x, weights.static_shape[:-2], conv), weights.static_shape[-2:]
    is_short = groups == 1 and depth > 1 and guards.estimate(shape[-2]) < FEWEST_DEALT_PIXELS
    return not is_short and depthwise.suits(groups, depth, outputs, window)


def _convolution_by_operand(found: Product) -> Kernel:
    x, weights = found.root.inputs
    *size, depth, outputs = weights.static_shape
    shape, window = as_images(x, tuple(size), found.root)
    groups, filters, epilogue = found.root.attrs["groups"], (*window.size, depth, outputs), found.epilogue
    if _suits_depthwise(found.root):
        return depthwise.DepthwiseConv(shape, window, filters, epilogue)
    likely = likely_shape(shape, window)
    direct = functools.partial(Conv, window=window, weights=filters, epilogue=epilogue)
    if groups == 1 and len(shape) == 4 and winograd.pays(likely, window, outputs):
        return winograd.WinogradConv(shape, window, filters, epilogue, direct)
    if groups == 1 and rows_pay(likely, window, outputs):
        return RowConv(shape, window, filters, epilogue, direct)
    return direct(shape)


@np.errstate(all="ignore")
def _scaled(filters: Array, scale: Array) -> Array:
    return (filters * scale).astype(FLOAT32, "C")


def _transposed(found: Product, residual: list[Value], context: MatchContext) -> KernelCall:
    x, weights, _ = found.root.inputs
    shape, window = as_images(found.root.outputs[0], weights.static_shape[:-2], found.root)
    filters = (*window.size, *weights.static_shape[-2:])
    if weights.const is None:
        return KernelCall(TransposedConv(shape, window, filters, found.epilogue), [x, weights, *residual])
    packed = context.weights.derive(
        weights,
        found.key("transposed", window.size, window.strides),
        lambda: pack_transposed(_scaled(weights.array.reshape(filters), found.affine.scale[:, None]), window),
    )
    return KernelCall(TransposedConv(shape, window, packed, found.epilogue), [x, *residual])


def _separable(found: Product, context: MatchContext) -> KernelCall | None:
    """A depthwise convolution and the pointwise one after it, so that what is between them stays in cache."""
    (x, weights), attrs = found.root.inputs, found.root.attrs
    is_padded = attrs["padding"] != "same" and any(map(any, attrs["padding"]))
    if {*weights.static_shape[:-2], *attrs["strides"], attrs["groups"]} != {1} or is_padded:
        return None
    # Threads then share the lines, and each reads all the weights for every few.
    if weights.array.size > MOST_SEPARABLE_WEIGHTS or guards.estimate(_rows(x)) < FEWEST_SEPARABLE_PIXELS:
        return None
    first = match_product(x, context) if context.is_sole_use(x) else None
    if not first or first.residual or first.root.op is not convolution.conv or not has_constant_weights(first.root):
        return None
    if first.rounding or not _suits_depthwise(first.root):
        return None
    kernel: Any = _convolution(first, context)
    matrix = weights.array.reshape(weights.static_shape[-2:])
    packed = context.weights.derive(weights, found.key("separable"), lambda: PackedWeights(matrix, found.scale))
    residual, padding = _without_zero_channels(found.residual, context) if found.residual else (None, 0)
    kernel.follow_with(packed, found.epilogue, padding)
    return KernelCall(kernel, [first.root.inputs[0], *([residual] if residual else [])])


def _without_zero_channels(value: Value, context: MatchContext) -> tuple[Value, int]:
    """A shortcut from before it was padded to more channels, and the number of those."""
    pad = made_by(value, ops.pad) if context.is_sole_use(value) else None
    if pad and pad.attrs["mode"] == "constant":
        x, paddings, filler = pad.inputs
        is_zero = filler.const is not None and not any(filler.const.tobytes())
        if is_zero and paddings.const is not None and not paddings.const.ravel()[:-1].any():
            return x, int(paddings.const[-1, -1])
    return value, 0


def _convolution(found: Product, context: MatchContext) -> Kernel:
    x, weights = found.root.inputs
    shape, window = as_images(x, weights.static_shape[:-2], found.root)
    groups, (depth, outputs) = found.root.attrs["groups"], weights.static_shape[-2:]
    filters, derive = weights.array.reshape(*window.size, depth, outputs), context.weights.derive
    if _suits_depthwise(found.root):
        taps = derive(weights, found.key("depthwise", window.size), lambda: _scaled(filters, found.affine.scale))
        return depthwise.DepthwiseConv(shape, window, taps, found.epilogue)
    scale, epilogue, likely = found.scale, found.epilogue, likely_shape(shape, window)
    if groups == 1 and winograd.pays(likely, window, outputs):
        points = derive(weights, found.key("winograd"), lambda: _transformed(filters, scale))
        if points is not None:
            packed = derive(weights, found.key("spare"), lambda: functools.cache(lambda: PackedWeights(filters, scale)))
            return winograd.WinogradConv(
                shape, window, points, epilogue, lambda at: Conv(at, window, packed(), epilogue)
            )
    if groups == 1 and rows_pay(likely, window, outputs):
        rows = derive(weights, found.key("rows", window.size), lambda: pack_rows(filters, scale))
        if rows is not None:
            return RowConv(shape, window, rows, epilogue)
    return Conv(
        shape,
        window,
        derive(weights, found.key(groups, "direct", window.size), lambda: PackedWeights(filters, scale, groups)),
        epilogue,
    )


def _transformed(filters: Array, scale: Array | None) -> winograd.WinogradWeights | None:
    return winograd.WinogradWeights(filters, scale) if winograd.suits(filters, scale) else None
