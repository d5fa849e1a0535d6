"""Small pools and depthwise convolutions as elementwise chains, for the dtypes in which they have no kernel."""

import functools
import math
import operator

from tfthaw.graph import ops
from tfthaw.graph.decompositions.windows import is_narrow, views_by_tap
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.ops.neural import convolution, pooling
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import FLOAT64, INT32, INT64

MOST_TAPS = 27


def can_unroll(node: Node) -> bool:
    if node.op not in (pooling.pool, convolution.conv) or not node.is_proved or node.inputs[0].shape is None:
        return False
    dtype, attrs = node.outputs[0].dtype, node.attrs
    if node.op is pooling.pool:
        suits = dtype in {"max": (FLOAT64, INT32, INT64), "mean": (FLOAT64,)}.get(attrs["reduction"], ())
        return suits and math.prod(attrs["window"]) <= MOST_TAPS
    if dtype != FLOAT64 or not node.inputs[1].size:
        return False
    *window, depth, outputs = node.inputs[1].static_shape
    is_depthwise = depth == 1 and attrs["groups"] == outputs > 1
    return is_depthwise and math.prod(window) <= MOST_TAPS and is_narrow(window, attrs["dilations"], attrs["padding"])


def unrolled(node: Node, x: Value, filter: Value | None = None) -> Value:
    attrs, total = node.attrs, functools.partial(functools.reduce, operator.add)
    window = attrs["window"] if filter is None else filter.static_shape[:-2]
    geometry = window, attrs["strides"], attrs.get("dilations", (1,) * len(window)), attrs["padding"]
    if filter is not None:
        return total(view * filter[tap][0] for tap, view in views_by_tap(x, *geometry, 0).items())
    if attrs["reduction"] == "mean":
        ones = ops.broadcast(ops.constant(1, x.dtype), ops.vector([1, *ops.sizes(x)[1:-1], 1]))
        return total(views_by_tap(x, *geometry, 0).values()) / total(views_by_tap(ones, *geometry, 0).values())
    lowest = dtypes.finite_range(x.dtype)[0]
    views = views_by_tap(x, *geometry, lowest).values()
    return functools.reduce(lambda best, view: ops.where(view > best, view, best), views, ops.constant(lowest, x.dtype))
