"""The TensorArrays of TF1.

TensorFlow keeps the elements behind the handle, and orders the ops by passing a `flow` scalar from each write to
the next op. Here the flow is the list itself, and the handle means nothing. So reading or writing an element twice,
which TensorFlow may refuse, works.
"""

from collections.abc import Sequence

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import lists
from tfthaw.graph.types import Shape
from tfthaw.importer.lowering.lists import ANY_SHAPE, NO_LIMIT, TensorListLength, index_vector, lengthened
from tfthaw.importer.lowering.shapes import as_scalar, require_equal
from tfthaw.importer.registry import lowers, refuse
from tfthaw.kernels.dtypes import DType

refuse(
    "it shares state between the ops of a TF1 loop's gradient",
    *("TensorArrayGrad", "TensorArrayGradV2", "TensorArrayGradV3", "TensorArrayGradWithShape"),
    *("Stack", "StackPush", "StackPop", "StackClose", "StackV2", "StackPushV2", "StackPopV2", "StackCloseV2"),
)
_RETIRED = ("", "Read", "Write", "Gather", "Scatter", "Concat", "Split", "Size", "Close")
refuse(
    "TensorArrays from before TensorFlow 1.0 have no flow that starts at the array",
    *(f"TensorArray{name}{version}" for name in _RETIRED for version in ("", "V2")),
    *("TensorArrayPack", "TensorArrayUnpack"),
)


def _write(flow: Value, indices: Value, value: Value) -> Value:
    return lists.list_set(lengthened(flow, indices) if lists.list_type(flow).grows else flow, indices, value)


@lowers(ignore=["clear_after_read", "identical_element_shapes", "tensor_array_name"])
def TensorArrayV3(size: Value, *, dtype: DType, element_shape: Shape | None, dynamic_size: bool) -> tuple[Value, Value]:
    flow = lists.list_new(lists.encode_shape(element_shape), size, NO_LIMIT, dtype=dtype, grows=dynamic_size)
    return ops.constant(0), flow


@lowers()
def TensorArrayReadV3(handle: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    return lists.list_get(flow, as_scalar(index), ANY_SHAPE, dtype=dtype)


@lowers()
def TensorArrayGatherV3(
    handle: Value, indices: Value, flow: Value, *, dtype: DType, element_shape: Shape | None
) -> Value:
    return lists.list_get(flow, index_vector(indices), lists.encode_shape(element_shape), dtype=dtype)


@lowers()
def TensorArrayConcatV3(
    handle: Value, flow: Value, *, dtype: DType, element_shape_except0: Shape | None
) -> Sequence[Value]:
    hint = None if element_shape_except0 is None else (None, *element_shape_except0)
    return lists.list_concat(flow, lists.encode_shape(hint), [], dtype=dtype)


@lowers()
def TensorArrayWriteV3(handle: Value, index: Value, value: Value, flow: Value) -> Value:
    return _write(flow, as_scalar(index), value)


@lowers()
def TensorArrayScatterV3(handle: Value, indices: Value, value: Value, flow: Value) -> Value:
    return _write(flow, index_vector(indices), value)


@lowers()
def TensorArraySplitV3(handle: Value, value: Value, lengths: Value, flow: Value) -> Value:
    type = lists.list_type(flow, value.dtype)
    parts = lists.list_split(value, lengths, lists.encode_shape(type.declared), grows=type.grows)
    size, count = lists.list_length(flow), lists.list_length(parts)
    require_equal(ops.apply("maximum", size, count) if type.grows else size, count, "each element needs one length")
    return parts


@lowers()
def TensorArraySizeV3(handle: Value, flow: Value) -> Value:
    return TensorListLength(flow)


@lowers()
def TensorArrayCloseV3(handle: Value) -> None:
    return None
