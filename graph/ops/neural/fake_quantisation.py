"""The marker by which an export knows that a tensor was rounded to a quantised grid. No graph that runs has one."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from tfthaw.contexts import setting
from tfthaw.graph.builder import core_op
from tfthaw.graph.ir import Value
from tfthaw.graph.types import Type

_marking: ContextVar[bool] = ContextVar("marking quantisation", default=False)
is_marking = _marking.get


def marking_quantisation() -> AbstractContextManager[None]:
    return setting(_marking, True)


@core_op(None)
def on_grid(rounded: Value, x: Value, scale: Value, zero: Value, *, levels: tuple[int, int]) -> Type | Value:
    """`rounded`, which is (q - zero) * scale for the q, from the first level to the last, that is nearest x."""
    return rounded.type if is_marking() else rounded
