"""Keeps one copy of each large constant of a model, and of what is derived from it, however many graphs use it."""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tfthaw.contexts import setting
from tfthaw.graph.ir import Graph, Value
from tfthaw.kernels.dtypes import Array

Derived = TypeVar("Derived")

SHARED_FROM = 4096  # bytes
SAMPLES = 61  # elements, by which constants are told apart before all of them are compared


@dataclass(eq=False)
class _Entry:
    array: Array
    derived: dict[Hashable, Any] = field(default_factory=dict)


_kept: ContextVar[list[_Entry] | None] = ContextVar("kept", default=None)


def _are_identical(a: Array, b: Array) -> bool:
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = np.dtype(f"u{a.itemsize}") if a.itemsize <= 8 else np.dtype((np.void, a.itemsize))
    return np.array_equal(a.view(bits), b.view(bits))


class Weights:
    """Constants count as the same if their contents are. Whoever uses one holds on to what `keeping` gives."""

    def __init__(self) -> None:
        self._entries: weakref.WeakValueDictionary[Hashable, _Entry] = weakref.WeakValueDictionary()

    @contextmanager
    def keeping(self) -> Iterator[object]:
        """Gives what keeps alive all that is shared or derived in the block."""
        kept: list[_Entry] = []
        with setting(_kept, kept):
            yield kept

    def _entry(self, array: Array) -> _Entry:
        key = array.dtype, array.shape, array.flat[:: array.size // SAMPLES + 1].tobytes()
        entry = self._entries.get(key)
        if entry is None or not _are_identical(entry.array, array):
            entry = _Entry(array)
            self._entries.setdefault(key, entry)
        if (kept := _kept.get()) is not None:
            kept.append(entry)
        return entry

    def share(self, graph: Graph) -> None:
        """Let the graph's large constants use the memory of any equal ones, as each lowering folds them anew."""
        for value in {value for node in graph.walk() for value in node.inputs}:
            if value.const is not None and value.const.nbytes >= SHARED_FROM and not value.dtype.hasobject:
                value.const = self._entry(value.const).array

    def derive(self, constant: Value, key: Hashable, make: Callable[[], Derived]) -> Derived:
        derived = self._entry(constant.array).derived
        return derived[key] if key in derived else derived.setdefault(key, make())
