"""The numbers of the passes through a dataset that is reshuffled, from which each pass takes its seeds.

TensorFlow counts every iterator that is made of a shuffle, even one that is never read. A `repeat` makes one of those
after its last pass, unless TensorFlow has optimised that away.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tfthaw.contexts import setting
from tfthaw.graph import ops
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import INT64

Built = TypeVar("Built")
_SUFFIX = " passes"
is_optimised = ContextVar("is_optimised", default=True)
# Numbers that stand in for counters, since code that runs for each element is much quicker without variables.
_held: ContextVar[dict[Value, Value] | None] = ContextVar("held", default=None)


def optimising(is_on: bool) -> AbstractContextManager[None]:
    """Whether TensorFlow optimises the pipelines that are read here."""
    return setting(is_optimised, is_on)


def counts_passes(node: Node) -> bool:
    resource = node.inputs[0].resource if node.op.works_on == "variable" else None
    return resource is not None and resource.name.endswith(_SUFFIX)


def _read(counter: Value) -> Value:
    return (_held.get() or {}).get(counter) or state.read(counter)


def _write(counter: Value, number: Value) -> None:
    if (held := _held.get()) and counter in held:
        held[counter] = number
    else:
        state.assign(counter, number)


def new_counter(name: str) -> Value:
    counter = state.variable(name + _SUFFIX, TensorType(INT64, ()))
    state.assign(counter, ops.constant(0, INT64))
    return counter


def next_pass(counter: Value, step: Value | int = 1) -> Value:
    number = _read(counter)
    _write(counter, number + step)
    return number


@dataclass(frozen=True, eq=False)
class Passes:
    counters: tuple[Value, ...] = ()  # a variable for each shuffle in the dataset
    opened: tuple[Value, ...] = ()  # those that count an iterator which is not read
    in_loops: bool = False  # some count there
    is_shuffle: bool = False  # the dataset itself is one, so it is fused with a repeat

    def numbers(self) -> list[Value]:
        return list(map(_read, self.counters))

    def go_to(self, numbers: Sequence[Value]) -> None:
        for counter, number in zip(self.counters, numbers, strict=True):
            _write(counter, number)

    def aside(self, numbers: Sequence[Value], build: Callable[[], Built]) -> tuple[Built, list[Value]]:
        """What is built from these numbers, and those that it reaches. The counters stay as they were."""
        if self.in_loops:
            outside = self.numbers()
            self.go_to(numbers)
            result = build(), self.numbers()
            self.go_to(outside)
            return result
        with setting(_held, (_held.get() or {}) | dict(zip(self.counters, numbers, strict=True))):
            return build(), self.numbers()

    def end_repeat(self, count: int, is_used_up: Value) -> None:
        if count and not (is_optimised.get() and (self.is_shuffle or count == 1)):
            for counter in self.opened:
                next_pass(counter, ops.cast(is_used_up, dtype=INT64))
