"""Finds CPU kernels for pooling, resampling, and the other ops on images that are not products."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfthaw.executor.cpu.image_shapes import as_images, fixed_filter_shape, is_transposed_depthwise
from tfthaw.executor.cpu.products import product
from tfthaw.executor.planning.selection import KernelCall, MatchContext, Selector
from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import CoreOp, Node
from tfthaw.graph.matching import made_by, uniform
from tfthaw.graph.ops.neural import convolution, images, networks, pooling
from tfthaw.graph.passes.retyping import is_byte_max_pool
from tfthaw.kernels.cpu.simd.images.conv_gradient import FilterGradient
from tfthaw.kernels.cpu.simd.images.depthwise import TransposedDepthwise
from tfthaw.kernels.cpu.simd.images.double_depthwise import DoubleDepthwise
from tfthaw.kernels.cpu.simd.images.pooling import ArgPool, Pool, PoolGradient
from tfthaw.kernels.cpu.simd.images.resize import CropAndResize, Resize, SpreadTaps, WeightedTaps
from tfthaw.kernels.cpu.simd.lines.normalize import ResponseNorm
from tfthaw.kernels.cpu.simd.quantised.pooling import ByteMaxPool
from tfthaw.kernels.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array


def pool(node: Node, context: MatchContext) -> KernelCall | None:
    x = node.inputs[0]
    if is_byte_max_pool(node):
        return KernelCall(ByteMaxPool(*as_images(x, node.attrs["window"], node), x.dtype.kind == "i"), [x])
    is_double = x.dtype == FLOAT64 and node.op is not pooling.pool
    if not (x.dtype == FLOAT32 or is_double) or x.rank not in (3, 4, 5):
        return None
    geometry = as_images(x, node.attrs["window"], node)
    if node.op is pooling.arg_pool:
        return KernelCall(ArgPool(*geometry, is_double), [x])
    reduction = node.attrs["reduction"]
    if node.op is pooling.pool:
        return KernelCall(Pool(reduction, *geometry), [x])
    return KernelCall(PoolGradient(reduction, *geometry, is_double), node.inputs[reduction == "mean" :])


def _in_numpy(node: Node, filter_shape: tuple[int, ...]) -> Callable[[Array, Array], Array]:
    """A convolution or its gradient for the filter, as a function of the two tensors."""
    evaluate, attrs, shapes = node.op.evaluate, node.attrs, [np.array(filter_shape)] * (len(node.inputs) - 2)
    assert evaluate is not None
    return np.errstate(all="ignore")(lambda first, second: evaluate(first, second, *shapes, **attrs))


def double_depthwise(node: Node, context: MatchContext) -> KernelCall | None:
    (first, second, *_), (result,) = node.inputs, node.outputs
    wanted, x, filter = {
        convolution.conv: ("output", first, second),
        convolution.conv_input_gradient: ("images", result, second),
        convolution.conv_filter_gradient: ("filter", first, result),
    }[node.op]
    shape, groups = fixed_filter_shape(x, filter), node.attrs["groups"]
    if x.dtype != FLOAT64 or shape is None or shape[-2] != 1 or groups == 1:
        return None
    kernel = DoubleDepthwise(wanted, *as_images(x, shape[:-2], node), shape[-1] // groups, _in_numpy(node, shape))
    return KernelCall(kernel, [first, second])


def transposed_depthwise(node: Node, context: MatchContext) -> KernelCall | None:
    if not is_transposed_depthwise(node):
        return None
    gradient, weights, _ = node.inputs
    assert node.op.evaluate is not None
    redo = np.errstate(all="ignore")(functools.partial(node.op.evaluate, **node.attrs))
    kernel = TransposedDepthwise(*as_images(node.outputs[0], weights.static_shape[:-2], node), redo)
    return KernelCall(kernel, [gradient, weights])


def filter_gradient(node: Node, context: MatchContext) -> KernelCall | None:
    (x, gradient, _), (result,), attrs = node.inputs, node.outputs, node.attrs
    if x.dtype != FLOAT32 or (shape := fixed_filter_shape(x, result)) is None:
        return None
    dims, window = as_images(x, shape[:-2], node)
    kernel = FilterGradient(dims, window, attrs["groups"], shape[-1], _in_numpy(node, shape), guards.estimate(dims[-2]))
    return KernelCall(kernel, [x, gradient])


def response_norm(node: Node, context: MatchContext) -> KernelCall | None:
    (x,), attrs = node.inputs, node.attrs
    if x.dtype != FLOAT32 or attrs["bias"] < 0 or attrs["alpha"] < 0 or attrs["beta"] == 0:
        return None
    return KernelCall(ResponseNorm(sizes.product(x.sizes[:-1]), x.sizes[-1], **attrs), [x])


def resize(node: Node, context: MatchContext) -> KernelCall:
    x = node.inputs[0]
    return KernelCall(Resize(x.sizes, node.outputs[0].sizes[1:3], x.dtype.itemsize, **node.attrs), [x])


def crop_and_resize(node: Node, context: MatchContext) -> KernelCall | None:
    x, sources, *_ = node.inputs
    if sources.dtype not in (INT32, INT64):
        return None
    kernel = CropAndResize(x.sizes, node.outputs[0].sizes[:3], sources.dtype.itemsize, node.attrs["fill"])
    return KernelCall(kernel, node.inputs)


def weighted_taps(node: Node, context: MatchContext) -> KernelCall | None:
    """A sum of gathered slices with a weight for each, as resampling along an axis is."""
    (terms,) = node.inputs
    product = made_by(terms, "mul") if context.is_sole_use(terms) else None
    if product is None or terms.dtype != FLOAT32 or node.attrs["reduction"] != "sum":
        return None
    slices, weights = product.inputs
    gather = made_by(slices, ops.gather) if context.is_sole_use(slices) else None
    if gather is None or gather.attrs["batch_dims"] or slices.sizes != terms.sizes:
        return None
    (x, indices), axis = gather.inputs, gather.attrs["axis"]
    outer, inner = x.sizes[:axis], x.sizes[axis + 1 :]
    if indices.dtype != INT64 or indices.rank != 2 or tuple(node.attrs["axes"]) != (axis + 1,):
        return None
    if weights.sizes != (*indices.sizes, *[1] * len(inner)):
        return None
    kernel = WeightedTaps(sizes.product(outer), x.sizes[axis], sizes.product(inner), *indices.sizes)
    return KernelCall(kernel, [x, indices, weights])


def spread_taps(node: Node, context: MatchContext) -> KernelCall | None:
    """The gradient of that: each slice is added to zeros in several places, with a weight for each."""
    (target, indices, terms), attrs = node.inputs, node.attrs
    product = made_by(terms, "mul") if context.is_sole_use(terms) else None
    if product is None or terms.dtype != FLOAT32 or indices.dtype != INT64 or indices.rank != 2:
        return None
    if (attrs["combiner"], attrs["out_of_range"]) != ("add", "error") or attrs["vectors"] or uniform(target) != 0:
        return None
    (x, weights), axis = product.inputs, attrs["axis"] % target.rank
    outer, inner, (new, taps) = target.sizes[:axis], target.sizes[axis + 1 :], indices.sizes
    if x.sizes != (*outer, new, 1, *inner) or weights.sizes != (new, taps, *[1] * len(inner)) or not outer:
        return None
    kernel = SpreadTaps(sizes.product(outer), target.sizes[axis], sizes.product(inner), new, taps)
    return KernelCall(kernel, [x, indices, weights])


IMAGE_SELECTORS: dict[CoreOp, Sequence[Selector]] = {
    **dict.fromkeys([pooling.pool, pooling.arg_pool, pooling.pool_gradient], (pool,)),
    convolution.conv_filter_gradient: (filter_gradient, double_depthwise),
    convolution.conv_input_gradient: (product, transposed_depthwise, double_depthwise),
    networks.lrn: (response_norm,),
    images.resize: (resize,),
    images.crop_and_resize: (crop_and_resize,),
}
