"""Scatters and gathers."""

from tfthaw.executor.binding import Bound, Weights, binds
from tfthaw.graph.ir import Node
from tfthaw.kernels.cpu.gather import bind_gather, bind_gather_nd
from tfthaw.kernels.cpu.scatter import Source, bind_scatter


@binds("scatter")
def scatter(node: Node, weights: Weights) -> Bound | None:
    target, indices, updates = node.inputs
    source = Source("full" if updates.rank else "scalar")
    kernel = bind_scatter(
        target.dtype, indices.dtype, target.static_shape, indices.static_shape, source=source, **node.attrs
    )
    return kernel and Bound(kernel, node.inputs)


@binds("gather", "gather_nd")
def gather(node: Node, weights: Weights) -> Bound | None:
    params, indices = node.inputs
    bind = bind_gather if node.op.name == "gather" else bind_gather_nd
    kernel = bind(params.dtype, indices.dtype, params.static_shape, indices.static_shape, **node.attrs)
    return kernel and Bound(kernel, node.inputs)
