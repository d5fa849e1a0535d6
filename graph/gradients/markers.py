"""The nodes that say what to differentiate, and how. None is left in a graph that is run or exported."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from tfthaw.contexts import setting
from tfthaw.graph.builder import core_op, multiple_core_op
from tfthaw.graph.ir import Effect, Value
from tfthaw.graph.ops.lists import ListType
from tfthaw.graph.ops.stateful.state import content_of
from tfthaw.graph.types import Type
from tfthaw.kernels import dtypes

_differentiating: ContextVar[bool] = ContextVar("differentiating", default=False)


def differentiating() -> AbstractContextManager[None]:
    """Graphs that are built or copied in this block keep their markers. A copy made outside it drops them."""
    return setting(_differentiating, True)


def is_differentiating() -> bool:
    return _differentiating.get()


def carries_gradient(value: Value) -> bool:
    """Whether it holds floats or complex numbers, or is a list that may."""
    dtype = value.type.item_dtype if isinstance(value.type, ListType) else value.dtype
    return dtype is not None and (dtypes.is_float(dtype) or dtypes.is_complex(dtype) or dtype == dtypes.VARIANT)


@core_op(None)
def redirect(value: Value, surrogate: Value) -> Type | Value:
    """`value`, whose gradient goes to `surrogate`. It is never folded."""
    return value.type if _differentiating.get() else value


def differentiated_as(value: Value, surrogate: Callable[[], Value]) -> Value:
    """`value`, with the gradient of another expression: for an op whose convention is not that of its parts."""
    return redirect(value, surrogate()) if _differentiating.get() and carries_gradient(value) else value


@multiple_core_op(None)
def custom_gradient(
    *operands: Value, count: int, backward: Callable[..., Sequence[Value | None]]
) -> Sequence[Type | Value]:
    """The first `count` operands. `backward(their gradients, the other operands)` gives those of the others."""
    return [value.type if _differentiating.get() else value for value in operands[:count]]


def watch(value: Value) -> Value:
    """The same tensor as a value of its own, so that the uses of one name can be told from all others."""
    return differentiated_as(value, lambda: value)


@core_op(None, effect=Effect.READ, works_on="variable")
def watch_variable(handle: Value, *, from_start: bool) -> Type:
    """The variable's value as later reads and updates use it; with `from_start`, as the run finds it."""
    return content_of(handle)


@multiple_core_op(None)
def gradients(*operands: Value, count: int) -> list[Type]:
    """The gradients of the sum of the first `count` operands, for each of the others, which are watched."""
    return [x.type for x in operands[count:]]
