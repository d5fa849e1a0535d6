"""The operands of convolutions and pools, as the kernels take them."""

from tfthaw.graph import guards
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.ops.neural import convolution
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.images.conv import transposing_pays
from tfthaw.kernels.dtypes import FLOAT32
from tfthaw.kernels.sliding import Padding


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


def is_directly_transposed(node: Node) -> bool:
    """Whether it is a transposed convolution that has a kernel of its own."""
    if node.op is not convolution.conv_input_gradient or not node.is_proved or node.attrs["groups"] != 1:
        return False
    (x, weights, _), (result,) = node.inputs, node.outputs
    if x.dtype != FLOAT32 or x.shape is None or not weights.size or not is_image_convolution(result, weights):
        return False
    window = as_images(result, weights.static_shape[:-2], node)[1]
    return transposing_pays(tuple(map(guards.estimate, x.sizes)), window, weights.static_shape[-2])
