"""Lists behind a handle, which last for one run. Ops on them are ordered by their effects alone."""

from tfthaw.errors import ShapeError
from tfthaw.graph.builder import core_op, multiple_core_op
from tfthaw.graph.checks import check_integer, dims_of_rank
from tfthaw.graph.ir import Effect, Value
from tfthaw.graph.ops.lists import ListType, list_type
from tfthaw.graph.types import HandleType, Sizes, TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.shared_lists import SharedList
from tfthaw.kernels.dtypes import DType

HANDLE = HandleType("shared list", ())


def _check_handle(handle: Value) -> None:
    if handle.type != HANDLE:
        raise ShapeError(f"the operand must be a TensorArray or a stack, not {handle.type}")


@core_op(SharedList, effect=Effect.WRITE)
def shared_new(contents: Value, *, grows: bool) -> Type:
    """With `grows`, a write beyond the end lengthens it."""
    list_type(contents)
    return HANDLE


@core_op(SharedList.read, effect=Effect.READ)
def shared_contents(handle: Value, *, dtype: DType | None = None, whole: bool = False) -> Type:
    """With `whole`, a gradient gives only the elements that match the last `whole` write to its list."""
    _check_handle(handle)
    return ListType(dtype, item=None if dtype is None else TensorType(dtype))


@multiple_core_op(SharedList.add, effect=Effect.WRITE, symbolic=True)
def shared_add(handle: Value, indices: Value, value: Value, *, whole: bool = False) -> list[Type]:
    """Set an element, or add to it if it is set. For a vector of indices, `value` has a row or an element each."""
    _check_handle(handle)
    check_integer(indices, "indices")
    return []


@multiple_core_op(SharedList.push, effect=Effect.WRITE, symbolic=True)
def shared_push(handle: Value, value: Value) -> list[Type]:
    _check_handle(handle)
    return []


@core_op(SharedList.pop, effect=Effect.WRITE)
def shared_pop(handle: Value, *, dtype: DType) -> Type:
    _check_handle(handle)
    return HANDLE if dtype == dtypes.RESOURCE else ListType() if dtype == dtypes.VARIANT else TensorType(dtype)


@core_op(SharedList.gradient, effect=Effect.WRITE)
def shared_gradient(handle: Value, leading: Value, *, source: str) -> Type:
    """The list's companion of this name. It starts as zeros, of the elements' shapes behind the `leading` sizes."""
    _check_handle(handle)
    dims_of_rank(leading, 1, "the leading sizes")
    return HANDLE


@core_op(lambda item, *, sizes: item, symbolic=True)
def known_as(item: Value, *, sizes: Sizes | None) -> Type | Value:
    """An element, whose sizes a pass has proved. Their symbols are early, and so the same in every rewrite."""
    return item if sizes is None else TensorType(item.dtype, sizes)
