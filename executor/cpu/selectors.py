"""For each core op, the functions that may find it a CPU kernel, in the order in which they are asked."""

from collections.abc import Sequence
from typing import Literal

from tfthaw.executor.cpu import lines
from tfthaw.executor.cpu.images import IMAGE_SELECTORS, spread_taps, weighted_taps
from tfthaw.executor.cpu.products import product
from tfthaw.executor.cpu.programs import as_program, computed_updates
from tfthaw.executor.cpu.quantised import byte_rounding, quantised_layer
from tfthaw.executor.cpu.recurrences import recurrence
from tfthaw.executor.cpu.word_products import word_product
from tfthaw.executor.patterns.copies import COPYING_OPS, pieces_of
from tfthaw.executor.patterns.scatters import sole_element, update_count, update_sources
from tfthaw.executor.patterns.views import stretched, view_of
from tfthaw.executor.planning.selection import KernelCall, MatchContext, Selector, is_plain
from tfthaw.graph import ops, sizes
from tfthaw.graph.checks import integer_in
from tfthaw.graph.ir import CoreOp, Node
from tfthaw.graph.matching import RESHAPING_OPS
from tfthaw.graph.ops import control
from tfthaw.graph.ops.neural import convolution, fixed_point, networks
from tfthaw.kernels.cpu.bookkeeping import AllTrue, Range
from tfthaw.kernels.cpu.indexed.gather import bind_gather, bind_gather_nd
from tfthaw.kernels.cpu.indexed.scatter import bind_scatter
from tfthaw.kernels.cpu.simd.elementwise.fused import Elementwise
from tfthaw.kernels.cpu.simd.lines.normalize import Softmax
from tfthaw.kernels.cpu.simd.strided import StridedCopy
from tfthaw.kernels.dtypes import FLOAT32, INT32, INT64, Array


def chain(node: Node, context: MatchContext) -> KernelCall | None:
    found = as_program(node, context)
    if found is None:
        return None
    shape = node.outputs[0].sizes
    sources, views = zip(*(view_of(value, context) for value in found.inputs), strict=True)
    return KernelCall(Elementwise(found.program, shape, [stretched(view, shape) for view in views]), sources)


def copy(node: Node, context: MatchContext) -> KernelCall | None:
    pieces = pieces_of(node, context)
    if pieces is None:
        return None
    inputs = {source: k for k, source in enumerate(dict.fromkeys(piece.source for piece in pieces))}
    copies = [(inputs[source], view, len(inputs) + output, target) for source, view, output, target in pieces]
    kernel, first = StridedCopy(node.outputs[0].dtype.itemsize, copies), pieces[0]
    if node.op is ops.concat and first.seen.is_whole and first.written.is_whole:
        kernel.extends = first.source.sizes == first.seen.shape and all(each[0] for each in copies[1:])
    return KernelCall(kernel, list(inputs))


def softmax(node: Node, context: MatchContext) -> KernelCall | None:
    (x,) = node.inputs
    *rows, length = x.sizes
    return KernelCall(Softmax(sizes.product(rows), length, node.attrs["log"]), [x]) if x.dtype == FLOAT32 else None


def scatter(node: Node, context: MatchContext) -> KernelCall | None:
    target, indices, updates = node.inputs
    if node.attrs["vectors"] and indices.dims[-1] is None:
        return None
    filler = sole_element(target, context) if target.size != 1 else None
    start: Literal["copy", "fill"] = "fill" if filler else "copy"
    for source, operands in update_sources(updates, update_count(node), context, computed_updates):
        shapes = target.sizes, indices.sizes
        if kernel := bind_scatter(target.dtype, indices.dtype, *shapes, start=start, source=source, **node.attrs):
            return KernelCall(kernel, [filler or target, indices, *operands])
    return None


def gather(node: Node, context: MatchContext) -> KernelCall | None:
    params, indices = node.inputs
    if node.op is ops.gather_nd and indices.dims[-1] is None:
        return None
    bind = bind_gather if node.op is ops.gather else bind_gather_nd
    kernel = bind(params.dtype, indices.dtype, params.sizes, indices.sizes, **node.attrs)
    return None if kernel is None else KernelCall(kernel, node.inputs)


def count(node: Node, context: MatchContext) -> KernelCall | None:
    (result,), (start, _, step) = node.outputs, map(integer_in, node.inputs)
    if result.dtype not in (INT32, INT64) or not isinstance(step, int):
        return None
    return KernelCall(Range(result.dtype.itemsize, start, step, result.sizes[0]), [])


def assertion(node: Node, context: MatchContext) -> KernelCall | None:
    shown = [value.const for value in node.inputs]
    computed = [value for value in node.inputs[1:] if value.const is None]
    if not all(is_plain(value.type) for value in (node.inputs[0], *computed)):
        return None
    evaluate, attrs = node.op.evaluate, node.attrs

    def fail(condition: Array, *arrays: Array) -> None:
        assert evaluate is not None
        rest = iter(arrays)
        evaluate(condition, *(next(rest) if array is None else array for array in shown[1:]), **attrs)

    return KernelCall(AllTrue(node.inputs[0].element_count, fail), [node.inputs[0], *computed])


SELECTORS: dict[CoreOp, Sequence[Selector]] = {
    **dict.fromkeys([convolution.conv, ops.matmul], (quantised_layer, word_product, product)),
    networks.layer_norm: (product,),
    **dict.fromkeys([ops.unary, networks.activation], (product, chain)),
    ops.binary: (product, quantised_layer, chain),
    ops.cast: (quantised_layer, chain),
    **dict.fromkeys([ops.compare, fixed_point.rescale], (chain,)),
    **dict.fromkeys(COPYING_OPS, (copy,)),
    **dict.fromkeys([*RESHAPING_OPS, ops.ensure_shape], ()),  # they take no step, and kernels see through them
    fixed_point.round_to_bytes: (byte_rounding,),
    ops.gather: (quantised_layer, gather),
    ops.gather_nd: (gather,),
    ops.scatter: (spread_taps, scatter),
    ops.select: (lines.one_hot, chain),
    ops.reduce: (
        weighted_taps,
        lines.reduce,
    ),
    ops.arg_reduce: (lines.arg_reduce,),
    ops.scan: (lines.scan,),
    ops.top_k: (lines.top_k,),
    ops.searchsorted: (lines.searchsorted,),
    ops.range_: (count,),
    **IMAGE_SELECTORS,
    networks.softmax: (softmax,),
    control.assert_: (assertion,),
    control.while_: (recurrence,),
}
