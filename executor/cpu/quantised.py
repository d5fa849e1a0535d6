"""The layers of quantised networks: sums of bytes, and what makes bytes or floats of those."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tfthaw.executor.cpu.epilogues import Product
from tfthaw.executor.cpu.image_shapes import as_images
from tfthaw.executor.planning.selection import KernelCall, MatchContext
from tfthaw.graph import ops, sizes
from tfthaw.graph.ir import Node, Operation, Value
from tfthaw.graph.matching import function_of, made_by
from tfthaw.graph.ops.neural import convolution, fixed_point
from tfthaw.graph.passes.affine import has_constant_weights
from tfthaw.graph.passes.retyping import INT16, fits_int16
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.quantised.arithmetic import ByteArithmetic, ByteTerm
from tfthaw.kernels.cpu.simd.quantised.convolutions import ByteConv, ByteDepthwise, ByteFilter, ByteKernel
from tfthaw.kernels.cpu.simd.quantised.dequantisation import Dequantisation
from tfthaw.kernels.cpu.simd.quantised.requantisation import Requantisation, can_rescale
from tfthaw.kernels.cpu.simd.quantised.rounding import ByteRounding
from tfthaw.kernels.dtypes import INT32, INT64, Array, is_byte

LARGEST_TERM_SCALE = 2**20

Scaling: TypeAlias = dict[str, Any]  # the arguments of a Requantisation after its bias
Layer: TypeAlias = Callable[[], KernelCall]


class _Trace:
    """Goes back from a result, through the nodes that nothing else uses."""

    def __init__(self, top: Value, context: MatchContext) -> None:
        self.top, self.value, self.context = top, top, context

    def take(self, *operations: Operation) -> Node | None:
        node = self.context.producer(self.value)
        if node is None or not (node.op in operations or node.operation in operations):
            return None
        return node if self.value is self.top or self.context.is_sole_use(self.value) else None

    def constants(self, operation: Operation, most: int | None = 1) -> list[Array]:
        """Steps over such a node if its other operands are constants: of one element, or one for each channel."""
        node = self.take(operation)
        if node is None or node.inputs[0].sizes != self.top.sizes:
            return []
        if any(each.const is None or each.rank > 1 or each.size not in (1, most) for each in node.inputs[1:]):
            return []
        self.value = node.inputs[0]
        return [each.array.astype(INT64).ravel() for each in node.inputs[1:]]

    def number(self, operation: Operation, default: int) -> int:
        found = self.constants(operation)
        return found[0].item() if found else default


def _scaling(trace: _Trace) -> Scaling | None:
    """For a result of bytes."""
    table, y = fixed_point.as_table(trace.top)
    while trace.value is not y and (node := trace.take(ops.gather, "sub", ops.cast)):
        trace.value = node.inputs[node.op is ops.gather]
    if (cast := trace.take(ops.cast)) is None or cast.inputs[0].dtype != INT32:
        return None
    trace.value, limits = cast.inputs[0], np.iinfo(y.dtype)
    zero_point, high, low = trace.number("add", 0), trace.number("minimum", 2**31), trace.number("maximum", -(2**31))
    factor = trace.constants(fixed_point.rescale, trace.top.dims[-1])
    if not factor or not limits.min <= low + zero_point <= high + zero_point <= limits.max:
        return None
    zero_point -= 0 if table is None else limits.min
    return {"mantissa": factor[0], "shift": factor[1], "bounds": (low, high), "zero_point": zero_point, "table": table}


def _centred_bytes(value: Value) -> tuple[Value, int] | None:
    """`retyping` leaves the operand of a product with a detour through int16."""
    if (wide := made_by(value, ops.cast)) and wide.inputs[0].dtype == INT16:
        short = made_by(wide.inputs[0], ops.cast)
        value = short.inputs[0] if short else value
    return fixed_point.centred_bytes(value)


def _has_kernel(product: Node) -> bool:
    (x, weights), attrs = product.inputs, product.attrs
    if not has_constant_weights(product) or attrs.get("transpose_a") or x.dims[-1] is None:
        return False
    return product.op is ops.matmul or fixed_point.suits_byte_kernels(
        x, weights.static_shape, attrs["dilations"], attrs["padding"]
    )


def _geometry(product: Node) -> tuple[tuple[Size, ...], Window]:
    x, weights = product.inputs
    if product.op is ops.matmul:
        return (sizes.product(x.sizes[:-1]), 1, 1, x.sizes[-1]), Window((1, 1))
    return as_images(x, weights.static_shape[:-2], product)


def _filter(product: Node, context: MatchContext) -> ByteFilter | None:
    if not _has_kernel(product):
        return None
    weights, attrs, window = product.inputs[1], product.attrs, _geometry(product)[1]
    array = weights.array.T if attrs.get("transpose_b") else weights.array
    array = array.reshape(*window.size, *array.shape[-2:])
    form = attrs.get("groups", 1) > 1, window.dilations[-1] > 1
    key = "bytes", attrs.get("transpose_b"), window.size, form
    return context.weights.derive(weights, key, lambda: ByteFilter(array, *form) if fits_int16(array) else None)


def _kernel(
    product: Node, x: Value, filter: ByteFilter, zero: int, after: Requantisation | Dequantisation
) -> ByteKernel:
    kernel = ByteDepthwise if product.attrs.get("groups", 1) > 1 else ByteConv
    return kernel(*_geometry(product), filter, x.dtype.kind == "i", zero, after)


def _product(trace: _Trace, scaling: Scaling) -> Layer | None:
    (bias,) = trace.constants("add", trace.top.dims[-1]) or [np.zeros(1, INT64)]
    product = trace.take(ops.matmul, convolution.conv)
    if product is None or (operand := _centred_bytes(product.inputs[0])) is None:
        return None
    (x, zero), filter = operand, _filter(product, trace.context)
    if filter is None:
        return None
    if scaling and not can_rescale(abs(bias) + filter.bound, scaling["mantissa"], scaling["shift"]):
        return None
    return lambda: KernelCall(
        _kernel(product, x, filter, zero, Requantisation(bias - zero * filter.totals, **scaling)), [x]
    )


def rounded_product(found: Product, rounding: Node, context: MatchContext) -> KernelCall | None:
    """The kernel takes a scale for each row of a matrix, or for each image."""
    steps, filter = rounding.outputs[0], _filter(found.root, context)
    if filter is None or rounding.attrs["first_axis"] != (steps.rank - 1 if found.root.op is ops.matmul else 1):
        return None
    kernel = _kernel(found.root, steps, filter, 0, Dequantisation(filter.totals, found.affine.scale, found.epilogue))
    return KernelCall(kernel, [*rounding.outputs, *([found.residual] if found.residual else [])])


def byte_rounding(node: Node, context: MatchContext) -> KernelCall:
    (x,), first = node.inputs, node.attrs["first_axis"]
    rows, length = sizes.product(x.sizes[:first]), sizes.product(x.sizes[first:])
    return KernelCall(ByteRounding(rows, length, node.attrs["asymmetric"]), [x])


def _term(value: Value, context: MatchContext) -> tuple[Value, ByteTerm] | None:
    trace = _Trace(value, context)
    factor, scale = trace.constants(fixed_point.rescale), trace.number("mul", 1)
    operand = _centred_bytes(trace.value)
    if operand is None or scale < 1 or scale.bit_count() > 1 or scale > LARGEST_TERM_SCALE:
        return None
    if factor and not can_rescale(255 * scale, *factor):
        return None
    x, zero = operand
    return x, ByteTerm(x.dtype.kind == "i", zero, int(math.log2(scale)), *factor)


def _repetition(whole: Value, part: Value) -> tuple[Size, Size, Size] | None:
    """The sizes before, of and after the adjacent axes along which a part is broadcast."""
    own = (1,) * (whole.rank - part.rank) + part.sizes
    axes = [axis for axis in range(whole.rank) if own[axis] != whole.sizes[axis]]
    first, end = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if set(own[first:end]) - {1}:
        return None
    return sizes.product(own[:first]), sizes.product(whole.sizes[first:end]), sizes.product(own[end:])


def _arithmetic(trace: _Trace, scaling: Scaling) -> Layer | None:
    node = trace.take("add", "sub", "mul")
    if node is None or not scaling or scaling["mantissa"].size > 1 or scaling["shift"].size > 1:
        return None
    operation = function_of(node)
    is_turned = operation != "sub" and node.inputs[0].sizes != trace.top.sizes
    first, second = (_term(value, trace.context) for value in node.inputs[:: -1 if is_turned else 1])
    if first is None or second is None or first[0].sizes != trace.top.sizes:
        return None
    blocks = _repetition(trace.top, second[0])
    if blocks is None or (operation == "mul" and not all(map(_centred_bytes, node.inputs))):
        return None
    if not can_rescale(2 * 255 * LARGEST_TERM_SCALE, scaling["mantissa"], scaling["shift"]):
        return None
    return lambda: KernelCall(ByteArithmetic(operation, first[1], second[1], blocks, scaling), [first[0], second[0]])


def match_layer(value: Value, context: MatchContext) -> Layer | None:
    if not (is_byte(value.dtype) or value.dtype == INT32) or not value.shape:
        return None
    trace = _Trace(value, context)
    scaling = {} if value.dtype == INT32 else _scaling(trace)
    return None if scaling is None else _arithmetic(trace, scaling) or _product(trace, scaling)


def quantised_layer(node: Node, context: MatchContext) -> KernelCall | None:
    layer = match_layer(node.outputs[0], context)
    return layer() if layer else None
