"""The operands of convolutions and pools, as the kernels take them."""

from tfthaw.graph import guards
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.ops.neural import convolution
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.images.conv import transposing_pays
from tfthaw.kernels.dtypes import FLOAT32
from tfthaw.kernels.sliding import Padding, extent

MOST_PHASES = 16  # along an axis
THIN_PIXEL, SHORT_LINE = 5, 32  # channels, and pixels


def fixed_filter_shape(x: Value, filter: Value) -> tuple[int, ...] | None:
    """None if the kernels do not take these shapes. That of a gradient may have symbols that guards have fixed."""
    *shape, channels = *map(guards.fixed, filter.sizes), guards.resolved(x.sizes[-1])
    known = tuple(size for size in shape if isinstance(size, int))
    return known if x.rank in (3, 4, 5) and len(known) == x.rank and isinstance(channels, int) else None


def is_image_convolution(x: Value, weights: Value) -> bool:
    """Whether the kernels take these shapes, and that of the weights is static."""
    return None not in weights.dims and fixed_filter_shape(x, weights) is not None


def as_images(x: Value, size: tuple[int, ...], node: Node) -> tuple[tuple[Size, ...], Window]:
    """The shape and window of a convolution or pooling. A sequence, or an image of one column, is taken as one row."""
    strides, dilations = node.attrs["strides"], node.attrs.get("dilations", (1,) * len(size))
    is_same = node.attrs["padding"] == "same"
    pairs = ((0, 0),) * len(size) if is_same else tuple(map(tuple, node.attrs["padding"]))
    is_column = len(size) == 2 and (x.dims[2], size[1], pairs[1]) == (1, 1, (0, 0))
    kept = len(size) - is_column
    row = (1,) * (2 - kept)
    padding: Padding = "same" if is_same else ((0, 0),) * len(row) + pairs[:kept]
    shape = x.sizes[0], *row, *x.sizes[1 : 1 + kept], guards.resolved(x.sizes[-1])
    return shape, Window(row + size[:kept], row + strides[:kept], row + dilations[:kept], padding)


def likely_shape(shape: tuple[Size, ...], window: Window) -> tuple[int, ...]:
    """For choosing a kernel. The window fits in it, as it need not in the estimates of late sizes."""
    batch, *sides, channels = map(guards.estimate, shape)
    if window.padding != "same":
        axes = zip(sides, window.size, window.dilations, window.padding, strict=True)
        sides = [max(side, extent(taps, dilation) - sum(pair)) for side, taps, dilation, pair in axes]
    return batch, *sides, channels


def _has_few_phases(node: Node) -> bool:
    """Whether it is a strided transposed convolution of the kind that the kernels take."""
    if node.op is not convolution.conv_input_gradient or not node.is_proved:
        return False
    (x, weights, _), attrs = node.inputs, node.attrs
    if x.dtype != FLOAT32 or x.shape is None or not weights.size or not is_image_convolution(node.outputs[0], weights):
        return False
    return max(attrs["dilations"]) == 1 < max(attrs["strides"]) <= MOST_PHASES


def is_transposed_product(node: Node) -> bool:
    if not _has_few_phases(node) or node.attrs["groups"] != 1:
        return False
    (x, weights, _), (result,) = node.inputs, node.outputs
    window = as_images(result, weights.static_shape[:-2], node)[1]
    return transposing_pays(tuple(map(guards.estimate, x.sizes)), window, weights.static_shape[-2])


def is_transposed_depthwise(node: Node) -> bool:
    """Its kernel has one pixel to a vector, which is too few for long lines of few channels."""
    if not _has_few_phases(node):
        return False
    weights, groups = node.inputs[1], node.attrs["groups"]
    width = guards.estimate(as_images(node.outputs[0], weights.static_shape[:-2], node)[0][-2])
    return weights.static_shape[-2:] == (1, groups) and (groups > THIN_PIXEL or width < SHORT_LINE)


def has_transposed_kernel(node: Node) -> bool:
    return is_transposed_product(node) or is_transposed_depthwise(node)
