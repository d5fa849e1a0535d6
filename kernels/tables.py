"""Lookup tables."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.errors import InputError, ShapeError, StateError
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.host.textual.packed import takes_packed
from tfthaw.kernels.table_entries import DenseEntries, Entries, Layout
from tfthaw.locks import new_lock

__all__ = ["Layout", "Table"]


class Table:
    """Each method is one atomic step. Entries stay in the order in which their keys first came."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.name = name
        self.layout = layout
        self._entries = self._new_entries() if layout.mutable else None
        self._shared = False  # whether a snapshot holds the entries too
        self._lock = new_lock(delays_fork=True)

    def _new_entries(self) -> Entries:
        return (DenseEntries if self.layout.reserved else Entries)(self.layout)

    def _filled(self) -> Entries:
        if self._entries is None:
            raise StateError(f"the table {self.name!r} has no entries yet: run its initialiser first")
        return self._entries

    def _writable(self) -> Entries:
        if not self.layout.mutable:
            raise StateError(f"the table {self.name!r} cannot be changed")
        if self._shared:
            self._entries, self._shared = copy.copy(self._filled()), False
        return self._filled()

    def _as_rows(self, keys: Array, values: Array) -> tuple[Array, Array]:
        keys = keys.reshape(-1, *self.layout.key_shape)
        if values.size != len(keys) * math.prod(self.layout.value_shape):
            counts = f"{len(keys)} keys and {values.size // max(math.prod(self.layout.value_shape), 1)} values"
            raise ShapeError(f"a table needs a value for each key: there are {counts}")
        return keys, values.reshape(len(keys), *self.layout.value_shape)

    @takes_packed
    def find(self, keys: Array, default: Array) -> Array:
        """`default` is one value, or one for each key."""
        layout = self.layout
        shape = keys.shape[: keys.ndim - len(layout.key_shape)] + layout.value_shape
        if default.shape not in (layout.value_shape, shape):
            raise ShapeError(f"the default must have the shape {list(layout.value_shape)}, not {list(default.shape)}")
        with self._lock:
            return self._filled().find(keys, default, shape)

    def apply(self, *arrays: Array, function: Callable[..., Any], rule: Any, **options: Any) -> Any:
        with self._lock:
            return function(self._filled(), *arrays, **options)

    def insert(self, keys: Array, values: Array) -> None:
        with self._lock:
            self._writable().insert(*self._as_rows(keys, values))

    def remove(self, keys: Array) -> None:
        with self._lock:
            self._writable().remove(keys)

    def load(self, keys: Array, values: Array) -> None:
        """Replace all the entries. A table that is not mutable can only be given the same ones again."""
        entries, (keys, values) = self._new_entries(), self._as_rows(keys, values)
        entries.load(keys, values)
        if not self.layout.mutable and entries.size < len(keys):
            kept = entries.find(keys, values, values.shape)
            for k in np.nonzero((kept != values) & ((kept == kept) | (values == values)))[0][:1]:
                key, first, second = (each[k, ...].tolist() for each in (keys, values, kept))
                raise InputError(f"the key {key!r} is given two values: {first!r} and {second!r}")
        with self._lock:
            if self.layout.mutable or self._entries is None:
                self._entries, self._shared = entries, False
            elif entries.size != self._entries.size or entries.insert(*self._entries.listed()).size:
                raise StateError(f"the table {self.name!r} has already been filled with other entries")

    def clear(self) -> None:
        self.restore(self._new_entries() if self.layout.mutable else None)

    def size(self) -> int:
        return self._entries.size if self._entries else 0

    def export(self) -> tuple[Array, Array]:
        """The keys and the values, with a row for each entry."""
        with self._lock:
            return self._filled().listed()

    def dump(self) -> tuple[Array, Array]:
        """As `export`, but a dense table gives a row for each bucket."""
        with self._lock:
            return self._filled().dump()

    def snapshot(self) -> Entries | None:
        with self._lock:
            self._shared = True
            return self._entries

    def restore(self, snapshot: Entries | None) -> None:
        with self._lock:
            self._entries, self._shared = snapshot, True
