"""What is known of indices before a run, and how those that may be negative are kept from wrapping."""

import numpy as np

from tfthaw.exporter.nodes import producer
from tfthaw.graph import ops
from tfthaw.graph.ir import NotStaticError, Value
from tfthaw.kernels import dtypes

_POSITIONS = ("arg_reduce", "arg_pool", "nms", "nonzero", "searchsorted", "shape")
_MOVES = (
    "broadcast",
    "ensure_shape",
    "gather",
    "reshape",
    "slice",
    "split",
    "squeeze",
    "tile",
    "transpose",
    "unsqueeze",
)


def is_never_negative(indices: Value) -> bool:
    while indices.const is None:
        moved = producer(indices, *_MOVES)
        if moved is None and (cast := producer(indices, "cast")) and indices.dtype.itemsize >= 4:
            moved = cast if cast.inputs[0].dtype.kind == "i" else None
        if moved is None:
            break
        indices = moved.inputs[0]
    if indices.const is not None:
        return not (indices.const < 0).any()
    if counted := producer(indices, "range"):
        return all(each.const is not None and each.item() >= 0 for each in counted.inputs[::2])
    if ordered := producer(indices, "top_k", "unique"):
        return indices is not ordered.outputs[0]
    return producer(indices, *_POSITIONS) is not None


def tuple_length(indices: Value) -> int:
    if indices.dims[-1] is None:
        raise NotStaticError("the length of the index tuples is unknown")
    return indices.dims[-1]


def are_distinct(indices: Value, vectors: bool) -> bool:
    """Whether no index, or no tuple, can occur twice."""
    batch = indices.dims[:-1] if vectors else indices.dims
    if all(size == 1 for size in batch):
        return True
    if indices.const is not None:
        rows = indices.const.reshape(np.prod(batch), indices.const.shape[-1] if vectors else 1)  # type: ignore[arg-type]
        return len(np.unique(rows, axis=0)) == len(rows)
    if not vectors or indices.dims[-1] == 1:
        while moved := producer(indices, "reshape", "squeeze", "unsqueeze"):
            indices = moved.inputs[0]
        if node := producer(indices, "range", "unique"):
            return indices is node.outputs[0]
    return vectors and producer(indices, "nonzero") is not None


def guarded(indices: Value) -> Value:
    """The indices as int32 or int64, with negative ones put out of range: ONNX would count those from the end."""
    usable = indices if indices.dtype == dtypes.INT32 else ops.as_index(indices)
    if is_never_negative(indices) or (indices.dtype.kind == "u" and indices.dtype.itemsize < 8):
        return usable
    return ops.where(usable < 0, np.iinfo(usable.dtype).max, usable)
