"""Resizing, cropping and choosing boxes."""

from collections.abc import Sequence

import numpy as np

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.networks.windows import call_on_image, channels_first, channels_last, is_quantised
from tfthaw.exporter.nodes import OMITTED, call
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import runtime
from tfthaw.graph import ops
from tfthaw.graph.decompositions import cropping, resampling, suppression
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural import images
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes


def _repeats(old: int | None, new: int | None, coordinates: str) -> int | None:
    """How often a nearest resize repeats each pixel, if that is all it does. Otherwise ties could differ."""
    if old is None or new is None or new % old:
        return None
    indices = resampling.nearest_indices(old, new, coordinates).const
    return new // old if indices is not None and np.array_equal(indices, np.arange(new) // (new // old)) else None


def _interpolated(x: Value, size: Value, coordinates: str) -> Value:
    """In TensorFlow's order of operations, which decides what becomes of pixels that are not finite."""
    for axis in (3, 2):
        taps = resampling.bilinear_taps(ops.dim(x, axis), size[axis - 2], coordinates)
        before, after = (take(x, taps.indices[:, k], axis) for k in range(2))
        x = before + (after - before) * (taps.weights[:, 1] if axis == 3 else taps.weights[:, 1:])
    return x


def _bilinear(x: Value, size: Value, coordinates: str, result: Type) -> Value:
    """Of channels that are first. Resize gives a pixel that it does not use the weight 0, which spreads an infinity."""
    batch, height, width, channels = result.shape or ()
    sizes = ops.vector([ops.dim(x, 0), ops.dim(x, 1), size])
    if sizes.const is None:  # onnx's shape inference fails unless it can see that there are four
        sizes = call("Gather", call("Reshape", sizes, [4]), np.arange(4))
    type = TensorType(x.dtype, (batch, channels, height, width))
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    resized = call("Resize", x, OMITTED, OMITTED, sizes, result=type, **attributes)
    if runtime() == "opencv":  # it has no If before version 5
        return resized
    if is_quantised(x):  # onnxruntime may abort on an If that uses it
        return resized
    is_same = ops.apply("equal", size[0], ops.cast(ops.dim(x, 2), dtype=size.dtype))
    is_same &= ops.apply("equal", size[1], ops.cast(ops.dim(x, 3), dtype=size.dtype))
    will_do = ops.apply("is_finite", ops.reduce(x, reduction="sum", axes=(0, 1, 2, 3))) | is_same
    (chosen,) = ops.branch(will_do, [lambda: [_interpolated(x, size, coordinates)], lambda: [resized]])
    assert chosen is not None
    return ops.ensure_shape(chosen, shape=type.shape)


@converts(images.resize)
def resize(images: Value, size: Value, *, method: str, coordinates: str, result: Type) -> Value:
    images = ops.with_rank(images, 4)
    if method == "bilinear" and images.dims[1:3] == (result.shape or ())[1:3] and None not in images.dims[1:3]:
        return images
    if method == "bilinear":
        return channels_last(_bilinear(channels_first(images), size, coordinates, result))
    factors = [_repeats(images.dims[axis], (result.shape or ())[axis], coordinates) for axis in (1, 2)]
    if None in factors or images.dtype != dtypes.FLOAT32:
        return resampling.resize_by_gathers(images, size, method=method, coordinates=coordinates)
    scales = np.array([1, 1, *factors], np.float32)
    attributes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return call_on_image("Resize", images, OMITTED, scales, result=result, **attributes)


@converts(images.crop_and_resize)
def crop_and_resize(images: Value, sources: Value, rows: Value, columns: Value, *, fill: float) -> Value:
    return cropping.crop_by_gathers(images, sources, rows, columns, fill=fill)


def _native_nms(boxes: Value, scores: Value, limit: Value, iou: Value, score: Value) -> Value:
    settings = [ops.reshape(each, [1]) for each in (ops.as_index(limit), iou, score)]
    return call("NonMaxSuppression", boxes, scores, *settings, result=TensorType(dtypes.INT64, (None, 3)))


@converts(images.nms)
def nms(boxes: Value, scores: Value, limit: Value, iou: Value, score: Value) -> Value:
    """An overlap that is NaN suppresses a box in TensorFlow, but not in ONNX."""
    is_finite = ops.reduce(abs(boxes), reduction="sum", axes=(2,)) < np.inf
    ops.require(is_finite[:, None] | ~(scores > score), "a box that is not finite cannot be compared with others")
    return _native_nms(boxes, scores, limit, iou, score)


@converts(images.combined_nms)
def combined_nms(*operands: Value) -> Value:
    return suppression.combined_nms_by_top_k(_native_nms, *operands)


@converts(images.soft_nms)
def soft_nms(
    boxes: Value, scores: Value, limit: Value, iou: Value, score: Value, sigma: Value, *, is_half: bool
) -> Sequence[Value]:
    return suppression.soft_nms_by_loop(boxes, scores, limit, iou, score, sigma, is_half)
