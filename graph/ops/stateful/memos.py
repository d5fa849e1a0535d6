"""Results that are kept in case they are wanted again. A graph means the same without them."""

from collections.abc import Callable, Sequence
from typing import Any

from tfthaw.graph.builder import core_op, multiple_core_op
from tfthaw.graph.ir import Effect, Value
from tfthaw.graph.ops.control import branch
from tfthaw.graph.types import HandleType, Resource, TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.memo import Memo

HANDLE = HandleType("memo", ())  # of one that lasts for a run


def lasting(name: str) -> Value:
    return Value(HandleType("memo", (), Resource(name, Memo)))


@core_op(Memo, effect=Effect.READ)
def memo_new() -> Type:
    return HANDLE


@multiple_core_op(Memo.forget, effect=Effect.WRITE)
def memo_forget(handle: Value) -> list[Type]:
    return []


@core_op(Memo.holds, effect=Effect.READ)
def memo_holds(handle: Value, key: Value, *, place: int) -> Type:
    return TensorType(dtypes.BOOL, ())


@multiple_core_op(Memo.keep, effect=Effect.WRITE, symbolic=True)
def memo_keep(handle: Value, key: Value, *values: Value, place: int) -> list[Type]:
    return []


@multiple_core_op(Memo.recall, effect=Effect.READ)
def memo_recall(handle: Value, *, place: int, types: tuple[Type, ...]) -> list[Type]:
    return [type.without_symbols() if isinstance(type, TensorType) else type for type in types]


OPS = (memo_holds, memo_keep, memo_recall)


def remembered(handle: Value, key: Value, place: int, build: Callable[[], Sequence[Value]]) -> Any:
    """What `build` gives. It runs only if this place of the memo was last filled for another key, an integer."""
    built: list[Value] = []

    def compute() -> list[Value]:
        built[:] = build()
        memo_keep(handle, key, *built, place=place)
        return built

    def recall() -> Sequence[Value]:
        return memo_recall(handle, place=place, types=tuple(value.type for value in built))

    return branch(memo_holds(handle, key, place=place), [compute, recall])
