"""Convolutions of every kind and rank, and locally connected layers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural import convolution
from tfthaw.graph.ops.neural.convolution import Steps
from tfthaw.graph.types import TensorType
from tfthaw.importer.keras.calls import Call
from tfthaw.importer.keras.registry import builds, of_each_rank
from tfthaw.importer.keras.steps.activations import activate
from tfthaw.importer.keras.steps.arithmetic import biased, layout_of
from tfthaw.importer.keras.structures import per_axis
from tfthaw.importer.tensorflow.lowering.networks.windows import Layout
from tfthaw.kernels.sliding import Padding


def geometry(kernel: Value, strides: Any, dilation_rate: Any, padding: str) -> dict[str, Any]:
    """The attributes of the core op."""
    window = Value(TensorType(kernel.dtype, kernel.dims[:-2])).static_shape  # the channels may be computed
    dilations = per_axis(dilation_rate, len(window))
    reaches = [(size - 1) * rate for size, rate in zip(window, dilations, strict=True)]
    paddings: dict[str, Padding] = {
        "same": "same",
        "valid": ((0, 0),) * len(window),
        "causal": tuple((reach, 0) for reach in reaches),
        "theano": tuple(((reach + 1) // 2, reach // 2) for reach in reaches),
        "full": tuple((reach, reach) for reach in reaches),
    }
    if padding.lower() not in paddings:
        raise UnsupportedError(f"the padding {padding!r} is not implemented")
    return {"strides": per_axis(strides, len(window)), "dilations": dilations, "padding": paddings[padding.lower()]}


@builds(*of_each_rank("Conv{}"), ignore=["use_bias", "rank"])
def convolve(
    call: Call,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    groups: int = 1,
    activation: Any = None,
) -> Value:
    rank = call.spatial_rank
    layout, kernel = (
        layout_of(rank + 2, data_format),
        call.weight("kernel", (*per_axis(kernel_size, rank), None, filters)),
    )
    sizes = ops.sizes(x)
    batch = sizes[: -rank - 1]
    if len(batch) > 1:  # Keras 2 takes any number of batch axes
        x = ops.reshape(x, ops.vector([ops.total(batch), *sizes[-rank - 1 :]]))
    attrs = geometry(kernel, strides, dilation_rate, call.writer.padding(padding))
    y = biased(call, convolution.conv(layout.enter(call.floats(x)), kernel, groups=groups, **attrs), activation, layout)
    return ops.reshape(y, ops.vector([*batch, *ops.sizes(y)[1:]])) if len(batch) > 1 else y


@builds(*of_each_rank("DepthwiseConv{}", "SeparableConv{}"), ignore=["use_bias", "rank", "filters", "groups"])
def depthwise(
    call: Call,
    x: Value,
    *,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    depth_multiplier: int | None = None,  # TensorFlow.js does not always write it
    activation: Any = None,
) -> Value:
    rank = call.spatial_rank
    layout, window = layout_of(rank + 2, data_format), per_axis(kernel_size, rank)
    x = layout.enter(call.floats(x))
    kernel = call.weight("depthwise_kernel", (*window, x.dims[-1], depth_multiplier))
    if call.writer.is_javascript and call.layer.class_name == "DepthwiseConv2D":
        dilation_rate = 1  # which it saves, but never applies
    grouped, attrs = (
        ops.reshape(kernel, [*window, 1, -1]),
        geometry(kernel, strides, dilation_rate, call.writer.padding(padding)),
    )
    y = convolution.conv(x, grouped, groups=kernel.static_shape[-2], **attrs)
    if call.has("pointwise_kernel"):
        pointwise = call.weight("pointwise_kernel")
        y = convolution.conv(y, pointwise, groups=1, **geometry(pointwise, 1, 1, "valid"))
    return biased(call, y, activation, layout)


def convolve_transposed(
    x: Value,
    kernel: Value,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    dilation_rate: Any = 1,
    output_sizes: Sequence[int] | None = None,
) -> Value:
    """Channels are last."""
    (*window, filters, _), attrs = kernel.static_shape, geometry(kernel, strides, dilation_rate, padding)
    batch, *sizes, _ = ops.sizes(x)
    extras = [None] * len(window) if output_padding is None else per_axis(output_padding, len(window))
    for axis, (size, stride, extra) in enumerate(zip(sizes, attrs["strides"], extras, strict=True)):
        span = (window[axis] - 1) * attrs["dilations"][axis] + 1
        if padding.lower() in ("same", "theano"):
            last = stride if extra is None else span % 2 + extra
        else:
            last = max(span, stride) if extra is None else span + extra
        sizes[axis] = (size - 1) * stride + last
    shape = ops.vector([batch, *(output_sizes or sizes), filters])
    return convolution.conv_input_gradient(x, kernel, shape, groups=1, **attrs)


@builds(*of_each_rank("Conv{}Transpose"), ignore=["use_bias", "rank", "groups"])
def transposed(
    call: Call,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
    activation: Any = None,
    output_shape: list[int] | None = None,
) -> Value:
    rank = call.spatial_rank
    layout, window = layout_of(rank + 2, data_format), per_axis(kernel_size, rank)
    x = layout.enter(call.floats(x))
    kernel = call.weight("kernel", (*window, filters, x.dims[-1]))
    # Keras 1 is told the shape.
    sizes = output_shape and list(layout.arrange([0, *output_shape[-rank - 1 :]], "output_shape")[1:-1])
    y = convolve_transposed(x, kernel, strides, call.writer.padding(padding), output_padding, dilation_rate, sizes)
    return biased(call, y, activation, layout)


@builds("LocallyConnected1D", "LocallyConnected2D", ignore=["use_bias"])
def locally_connected(
    call: Call,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    activation: Any = None,
    implementation: int = 1,
) -> Value:
    rank = call.spatial_rank
    layout, window, steps = layout_of(rank + 2, data_format), per_axis(kernel_size, rank), per_axis(strides, rank)
    is_dense = implementation == 2
    if not is_dense and (padding != "valid" or (implementation != 1 and layout.channels_first)):
        raise UnsupportedError(f"implementation = {implementation} is not implemented with {padding} and {data_format}")
    if is_dense:
        y = _by_masked_kernel(x, call.weight("kernel"), window, steps, padding, layout)
    else:
        y = _by_patches(x, call.weight("kernel"), window, steps, filters, implementation == 3, layout)
    if call.has("bias"):  # with its channels first, Keras reshapes the bias and does not transpose it
        y = y + ops.reshape(call.weight("bias"), list(y.dims[1:]))
    return activate(y, activation, call.writer)


def _by_masked_kernel(x: Value, kernel: Value, window: Steps, steps: Steps, padding: str, layout: Layout) -> Value:
    """The kernel joins every input to every output, and only its parts within each window count."""
    shape, rank = kernel.static_shape, len(window)
    for axis, span, step in zip(layout.order[1:-1], window, steps, strict=True):
        source, target = axis - 1, axis + rank
        starts = np.arange(shape[target]) * step - (span // 2 if padding == "same" else 0)
        offsets = np.arange(shape[source])[:, None] - starts
        sizes = [size if k in (source, target) else 1 for k, size in enumerate(shape)]
        kernel = ops.where(ops.constant(((offsets >= 0) & (offsets < span)).reshape(sizes)), kernel, 0)
    depth = math.prod(shape[: rank + 1])
    return ops.reshape(ops.reshape(x, [-1, depth]) @ ops.reshape(kernel, [depth, -1]), [-1, *shape[rank + 1 :]])


def _by_patches(
    x: Value, kernel: Value, window: Steps, steps: Steps, filters: int, is_flat: bool, layout: Layout
) -> Value:
    rank = len(window)
    x = layout.enter(x)
    extents: Any = x.dims[1:-1]
    counts = [(size - span) // step + 1 for size, span, step in zip(extents, window, steps, strict=True)]
    shifted = [
        x[
            (
                slice(None),
                *(slice(k, k + (n - 1) * step + 1, step) for k, n, step in zip(offset, counts, steps, strict=True)),
            )
        ]
        for offset in itertools.product(*map(range, window))
    ]
    places, depth = math.prod(counts), len(shifted) * ops.dim(x, -1)
    patches = ops.reshape(ops.stack(shifted, rank + 1 + layout.channels_first), ops.vector([-1, places, depth]))
    kernel = ops.reshape(kernel, ops.vector([places, filters, depth] if is_flat else [places, depth, filters]))
    y = ops.matmul(ops.transpose(patches, order=(1, 0, 2)), kernel, transpose_b=is_flat)
    return layout.leave(ops.reshape(ops.transpose(y, order=(1, 0, 2)), [-1, *counts, filters]))
