"""TensorList ops, and optionals, which are lists of one element or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import lists
from tfthaw.graph.types import Shape, Type
from tfthaw.importer.tensorflow.lowering.arrays.shapes import as_scalar, require_equal
from tfthaw.importer.tensorflow.registry import lowers, refuse
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

ANY_SHAPE = NO_LIMIT = -1

refuse("it needs a tensor of lists", "TensorListPushBackBatch")


def lengthened(target: Value, indices: Value) -> Value:
    """The list, long enough for these indices."""
    last = ops.reduce(ops.reshape(ops.as_index(indices), [-1]), reduction="max", axes=(0,))
    return lists.list_resize(target, ops.apply("maximum", lists.list_length(target), last + 1))


def index_vector(indices: Value) -> Value:
    return ops.with_rank(indices, 1, "the indices")


@lowers()
def EmptyTensorList(element_shape: Value, capacity: Value, *, element_dtype: DType) -> Value:
    return lists.list_new(element_shape, ops.constant(0), capacity, dtype=element_dtype)


@lowers()
def TensorListReserve(element_shape: Value, count: Value, *, element_dtype: DType) -> Value:
    return lists.list_new(element_shape, count, ops.as_value(NO_LIMIT), dtype=element_dtype)


@lowers()
def TensorListFromTensor(tensor: Value, element_shape: Value) -> Value:
    return lists.list_unstack(tensor, element_shape)


@lowers()
def TensorListSplit(tensor: Value, element_shape: Value, lengths: Value) -> Value:
    return lists.list_split(tensor, lengths, element_shape)


@lowers()
def TensorListLength(source: Value) -> Value:
    return ops.cast(lists.list_length(source), dtype=dtypes.INT32)


@lowers()
def TensorListElementShape(source: Value, *, shape_type: DType) -> Value:
    return ops.cast(lists.list_element_shape(source), dtype=shape_type)


@lowers()
def TensorListGetItem(source: Value, index: Value, hint: Value, *, element_dtype: DType) -> Value:
    return lists.list_get(source, as_scalar(index), hint, dtype=element_dtype)


@lowers()
def TensorListGather(source: Value, indices: Value, hint: Value, *, element_dtype: DType) -> Value:
    return lists.list_get(source, ops.reshape(indices, [-1]), hint, dtype=element_dtype)


@lowers()
def TensorListStack(source: Value, hint: Value, *, element_dtype: DType, num_elements: int) -> Value:
    stacked = lists.list_stack(source, hint, dtype=element_dtype)
    if num_elements == -1:
        return stacked
    rule = f"the list must have {num_elements} elements"
    if stacked.shape is not None:
        return ops.ensure_shape(stacked, shape=(num_elements, *stacked.shape[1:]), rule=rule)
    require_equal(lists.list_length(source), num_elements, rule)
    return stacked


@lowers()
def TensorListConcatV2(source: Value, hint: Value, leading: Value, *, element_dtype: DType) -> Sequence[Value]:
    return lists.list_concat(source, hint, leading, dtype=element_dtype)


@lowers()
def TensorListConcat(source: Value, *, element_dtype: DType, element_shape: Shape | None) -> Sequence[Value]:
    return lists.list_concat(source, lists.encode_shape(element_shape), ops.as_value([]), dtype=element_dtype)


@lowers()
def TensorListSetItem(target: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool) -> Value:
    index = as_scalar(index)
    return lists.list_set(lengthened(target, index) if resize_if_index_out_of_bounds else target, index, item)


@lowers()
def TensorListScatterIntoExistingList(target: Value, tensor: Value, indices: Value) -> Value:
    return lists.list_set(lengthened(target, indices), index_vector(indices), tensor)


@lowers("TensorListScatterV2")
def TensorListScatter(tensor: Value, indices: Value, element_shape: Value, count: Value | None = None) -> Value:
    count = ops.constant(-1) if count is None else ops.as_index(count)
    ops.require(count >= -1, "the number of elements cannot be", count)
    needed = ops.apply("maximum", ops.reduce(ops.as_index(index_vector(indices)), reduction="max", axes=(0,)) + 1, 0)
    target = lists.list_new(
        element_shape, ops.where(count < 0, needed, count), ops.as_value(NO_LIMIT), dtype=tensor.dtype
    )
    return lists.list_set(target, index_vector(indices), tensor)


@lowers()
def TensorListPushBack(target: Value, item: Value) -> Value:
    return lists.list_push(target, item)


@lowers()
def TensorListPopBack(source: Value, hint: Value, *, element_dtype: DType) -> tuple[Value, Value]:
    last = lists.list_length(source) - 1
    ops.require(last >= 0, "nothing can be popped from an empty list")
    return lists.list_resize(source, last), lists.list_get(source, last, hint, dtype=element_dtype)


@lowers()
def TensorListResize(target: Value, count: Value) -> Value:
    return lists.list_resize(target, count)


@lowers()
def TensorListConcatLists(first: Value, second: Value, *, element_dtype: DType) -> Value:
    for each in (first, second):
        lists.list_type(each, element_dtype)
    return lists.list_extend(first, second, ops.as_value(0))


@lowers()
def OptionalNone() -> Value:
    return lists.list_new(ops.as_value(ANY_SHAPE), ops.constant(0), ops.as_value(NO_LIMIT), dtype=None)


@dataclass(frozen=True, eq=False)
class _Optionals(Type):
    """An optional of several tensors, as one for each. It is the type of its own tensor, which no node computes."""

    parts: Sequence[Value]
    dtype: ClassVar[DType] = dtypes.VARIANT  # type: ignore[misc]
    shape: ClassVar[Shape] = ()  # type: ignore[misc]

    def __str__(self) -> str:
        return "an optional of several tensors"

    def join(self, other: Type) -> Type:
        raise UnsupportedError(f"{self} cannot be the result of a branch or a loop")


def joined_optionals(parts: Sequence[Value]) -> Value:
    return parts[0] if len(parts) == 1 else Value(_Optionals(parts))


def _parts(optional: Value) -> Sequence[Value]:
    return optional.type.parts if isinstance(optional.type, _Optionals) else [optional]


@lowers()
def OptionalFromValue(components: list[Value]) -> Value:
    return joined_optionals([lists.list_push(OptionalNone(), each) for each in components])


@lowers()
def OptionalHasValue(optional: Value) -> Value:
    return lists.list_length(_parts(optional)[0]) > 0


@lowers(ignore=["output_shapes"])
def OptionalGetValue(optional: Value, *, output_types: tuple[DType, ...]) -> list[Value]:
    ops.require(OptionalHasValue(optional), "the optional has no value")
    pairs = zip(_parts(optional), output_types, strict=True)
    return [lists.list_get(part, ops.constant(0), ops.as_value(ANY_SHAPE), dtype=dtype) for part, dtype in pairs]
