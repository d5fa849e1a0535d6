"""The TensorArrays and stacks of TF1.

TensorFlow keeps the elements behind the handle, and orders the ops by passing a `flow` scalar from each write to
the next op. Where it can, the flow here is the list itself and the handle means nothing, which can be typed,
optimised and exported. The elements do stay behind the handle for gradients, for writes that a control edge orders,
and for the ops from before TensorFlow 1.0, whose flows do not start at the array.
"""

from collections.abc import Sequence

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.stateful import shared_lists
from tfthaw.graph.types import Shape
from tfthaw.importer.tensorflow.lowering.arrays.shapes import as_scalar, require_equal
from tfthaw.importer.tensorflow.lowering.stateful.lists import (
    ANY_SHAPE,
    NO_LIMIT,
    TensorListLength,
    index_vector,
    lengthened,
)
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

_NO_EFFECT = ("clear_after_read", "identical_element_shapes", "tensor_array_name")


def _is_shared(handle: Value) -> bool:
    return handle.type == shared_lists.HANDLE


def _contents(handle: Value, flow: Value, dtype: DType | None = None, whole: bool = False) -> Value:
    return shared_lists.shared_contents(handle, dtype=dtype, whole=whole) if _is_shared(handle) else flow


def _write(handle: Value, indices: Value, value: Value, flow: Value, whole: bool = False) -> Value:
    if _is_shared(handle):
        shared_lists.shared_add(handle, indices, value, whole=whole)
        return flow
    return lists.list_set(lengthened(flow, indices) if lists.list_type(flow).grows else flow, indices, value)


@lowers("TensorArrayV2", ignore=_NO_EFFECT)
def TensorArray(size: Value, *, dtype: DType, element_shape: Shape | None, dynamic_size: bool) -> Value:
    contents = lists.list_new(lists.encode_shape(element_shape), as_scalar(size), ops.as_value(NO_LIMIT), dtype=dtype)
    return shared_lists.shared_new(contents, grows=dynamic_size)


@lowers(ignore=_NO_EFFECT)
def TensorArrayV3(
    size: Value, *, dtype: DType, element_shape: Shape | None, dynamic_size: bool, node: NodeContext
) -> tuple[Value, Value]:
    if node.importer.shares_arrays:
        handle = TensorArray(size, dtype=dtype, element_shape=element_shape, dynamic_size=dynamic_size)
        return handle, ops.constant(0, dtypes.FLOAT32)
    flow = lists.list_new(
        lists.encode_shape(element_shape), size, ops.as_value(NO_LIMIT), dtype=dtype, grows=dynamic_size
    )
    return ops.constant(0), flow


@lowers("TensorArrayGradV2")
def TensorArrayGrad(handle: Value, flow: Value, *, source: str) -> Value:
    return shared_lists.shared_gradient(handle, ops.as_value([]), source=source)


@lowers("TensorArrayGradWithShape")
def TensorArrayGradV3(handle: Value, flow: Value, leading: Value | None = None, *, source: str) -> tuple[Value, Value]:
    return shared_lists.shared_gradient(handle, ops.as_value(leading or []), source=source), flow


@lowers("TensorArrayReadV2", "TensorArrayReadV3")
def TensorArrayRead(handle: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    return lists.list_get(_contents(handle, flow, dtype), as_scalar(index), ops.as_value(ANY_SHAPE), dtype=dtype)


@lowers("TensorArrayGatherV2", "TensorArrayGatherV3")
def TensorArrayGather(
    handle: Value, indices: Value, flow: Value, *, dtype: DType, element_shape: Shape | None
) -> Value:
    hint = lists.encode_shape(element_shape)
    return lists.list_get(_contents(handle, flow, dtype), index_vector(indices), hint, dtype=dtype)


@lowers()
def TensorArrayPack(handle: Value, flow: Value, *, dtype: DType, element_shape: Shape | None) -> Value:
    return lists.list_stack(_contents(handle, flow, dtype, whole=True), lists.encode_shape(element_shape), dtype=dtype)


@lowers("TensorArrayConcatV2", "TensorArrayConcatV3")
def TensorArrayConcat(
    handle: Value, flow: Value, *, dtype: DType, element_shape_except0: Shape | None
) -> Sequence[Value]:
    hint = None if element_shape_except0 is None else (None, *element_shape_except0)
    contents = _contents(handle, flow, dtype, whole=True)
    return lists.list_concat(contents, lists.encode_shape(hint), ops.as_value([]), dtype=dtype)


@lowers("TensorArrayWriteV2", "TensorArrayWriteV3")
def TensorArrayWrite(handle: Value, index: Value, value: Value, flow: Value) -> Value:
    return _write(handle, as_scalar(index), value, flow)


@lowers("TensorArrayScatterV2", "TensorArrayScatterV3")
def TensorArrayScatter(handle: Value, indices: Value, value: Value, flow: Value) -> Value:
    return _write(handle, index_vector(indices), value, flow)


@lowers()
def TensorArrayUnpack(handle: Value, value: Value, flow: Value) -> Value:
    return _write(handle, ops.iota(ops.shape(value)[0]), value, flow, whole=True)


@lowers("TensorArraySplitV2", "TensorArraySplitV3")
def TensorArraySplit(handle: Value, value: Value, lengths: Value, flow: Value) -> Value:
    if _is_shared(handle):
        parts = lists.list_split(value, lengths, ops.as_value(ANY_SHAPE))
        return _write(handle, ops.iota(lists.list_length(parts)), parts, flow, whole=True)
    type = lists.list_type(flow, value.dtype)
    parts = lists.list_split(value, lengths, lists.encode_shape(type.declared), grows=type.grows)
    size, count = lists.list_length(flow), lists.list_length(parts)
    require_equal(ops.apply("maximum", size, count) if type.grows else size, count, "each element needs one length")
    return parts


@lowers("TensorArraySizeV2", "TensorArraySizeV3")
def TensorArraySize(handle: Value, flow: Value) -> Value:
    return TensorListLength(_contents(handle, flow))


@lowers("TensorArrayCloseV2", "TensorArrayCloseV3", "StackClose", "StackCloseV2")
def TensorArrayClose(handle: Value) -> None:
    return None


@lowers("StackV2", ignore=["elem_type", "stack_name"])
def Stack(capacity: Value | None = None) -> Value:
    return shared_lists.shared_new(
        lists.list_new(ops.as_value(ANY_SHAPE), ops.constant(0), ops.as_value(NO_LIMIT), dtype=None), grows=True
    )


@lowers("StackPushV2", ignore=["swap_memory"])
def StackPush(handle: Value, item: Value) -> Value:
    shared_lists.shared_push(handle, item)
    return item


@lowers("StackPopV2")
def StackPop(handle: Value, *, elem_type: DType) -> Value:
    return shared_lists.shared_pop(handle, dtype=elem_type)
