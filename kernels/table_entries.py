"""The storage of a lookup table."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.indexed.positions import unique_integers
from tfthaw.kernels.cpu.indexed.scatter import scatter
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.host.textual.keys import KeyIndex, pick, take_buckets
from tfthaw.limits import check_tensor_size


@dataclass(frozen=True)
class Layout:
    key_dtype: DType
    value_dtype: DType
    mutable: bool = False  # otherwise it is filled once, and cannot be used before that
    key_shape: tuple[int, ...] = ()
    value_shape: tuple[int, ...] = ()
    # Of a dense table, which exports and imports all its buckets:
    reserved: tuple[Any, ...] = ()  # the keys that mark an empty bucket and, perhaps, a deleted one
    buckets: int = 0  # at first
    most_load: float = 1.0


def _lengthened(array: Array, length: int) -> Array:
    return np.concatenate([array, dtypes.zeros((length - len(array), *array.shape[1:]), array.dtype)])


def _put(array: Array, rows: Array, given: Array) -> None:
    """`array[rows] = given`, which NumPy is slow at if there are many rows, or a row has several elements."""
    if array.ndim == 1 and (len(rows) < 16384 or array.dtype.hasobject):
        array[rows] = given
    else:
        scatter(array, rows, given.astype(array.dtype, copy=False), combiner="replace", out=array)


def _distinct(rows: Array, count: int) -> Array:
    """Without -1."""
    if count > 16 * len(rows):
        rows = rows[rows >= 0]
        return rows.take(unique_integers(rows)[0])
    is_there = np.zeros(count + 1, bool)
    is_there[rows] = True
    return np.flatnonzero(is_there[:-1])


class Entries:
    """Each key that has come has a row in the arrays, until so many have been removed that they are made anew."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.size = 0
        self.keys = np.empty((0, *layout.key_shape), layout.key_dtype)
        self.values = np.empty((0, *layout.value_shape), layout.value_dtype)
        self.is_present = np.empty(0, bool)
        self._make_index()

    @property
    def index(self) -> KeyIndex:
        """The row of each key that has come."""
        return self._index

    def _make_index(self) -> None:
        """Drop the rows that are not present."""
        self._keep_rows(np.flatnonzero(self.is_present))
        layout = self.layout
        self._index = KeyIndex(layout.key_dtype.hasobject and not layout.key_shape, math.prod(layout.key_shape))
        self._words = KeyIndex(True)  # numbers the strings in keys that are vectors
        self._rows(self.keys, add=True)
        # Reserved keys are quickest told by their rows. But an integer's would stretch the range of the index.
        self._marks = np.array(layout.reserved, layout.key_dtype).reshape(len(layout.reserved), *layout.key_shape)
        self._marks_have_rows = bool(layout.key_dtype.hasobject or layout.key_shape)
        if self._marks_have_rows and layout.reserved:
            self._marks = self._rows(self._marks, add=True)
            self._reserve(self._index.count)

    def _keep_rows(self, rows: Array) -> None:
        self.keys, self.values, self.is_present = (x.take(rows, 0) for x in (self.keys, self.values, self.is_present))

    def _reserve(self, length: int) -> None:
        self.keys, self.values = _lengthened(self.keys, length), _lengthened(self.values, length)
        self.is_present = _lengthened(self.is_present, length)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, KeyIndex)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """This is how a copy is made too. It shares no array."""
        vars(self).update(state)
        self._make_index()

    def _rows(self, keys: Array, add: bool = False) -> Array:
        if self.layout.key_shape and keys.dtype.hasobject:
            keys = self._words.rows(keys, add)
        if keys.dtype.kind == "f":
            keys = (keys.astype(np.float64) + 0.0).view(np.int64)
        return self._index.rows(keys, add)

    def _check(self, keys: Array, rows: Array) -> None:
        for mark in self._marks:
            if ((rows if self._marks_have_rows else keys) == mark).any():
                raise InputError("the empty key and the deleted key of a table cannot be used")

    def find(self, keys: Array, default: Array, shape: tuple[int, ...]) -> Array:
        self._check(keys, rows := self._rows(keys))
        if self.size + self._marks_have_rows * len(self._marks) < self._index.count:
            rows |= self.is_present.take(rows).view(np.int8) - 1
        return pick(self.values, rows, default, shape)

    def insert(self, keys: Array, values: Array) -> Array:
        """Both have a row for each entry, and the last of a key counts. Gives the rows that are new, in order."""
        rows = self._rows(keys, add=True)
        if self._index.count > len(self.keys):
            self._reserve(max(self._index.count, 2 * len(self.keys)))
        self._check(keys, rows)
        _put(self.values, rows, values)
        absent = np.flatnonzero(~self.is_present.take(rows))
        firsts = absent.take(unique_integers(rows.take(absent))[0])
        new = rows.take(firsts)
        _put(self.keys, new, keys.take(firsts, 0))
        self.is_present[new] = True
        self.size += len(new)
        return new

    def remove(self, keys: Array) -> None:
        self._check(keys, rows := self._rows(keys))
        rows = _distinct(rows, self._index.count)
        self._remove_rows(rows[self.is_present[rows]])
        if self._index.count > 2 * self.size + 64:
            self._make_index()

    def _remove_rows(self, rows: Array) -> None:
        self.is_present[rows] = False
        self.size -= len(rows)

    def load(self, keys: Array, values: Array) -> None:
        """Fill new entries with what `dump` gave."""
        self.insert(keys, values)

    def listed(self) -> tuple[Array, Array]:
        return self.keys.compress(self.is_present, 0), self.values.compress(self.is_present, 0)

    def dump(self) -> tuple[Array, Array]:
        """What TensorFlow exports."""
        return self.listed()


def are_marks(keys: Array, marks: tuple[Any, ...], layout: Layout) -> Array:
    """For each key, whether it is one of some reserved ones."""
    width, parts = math.prod(layout.key_shape), np.array(marks, layout.key_dtype)
    if parts.dtype.hasobject:  # comparing the objects would be slow, and packed strings have none
        words = KeyIndex(True)
        parts, keys = words.rows(parts, True), words.rows(keys)
    rows, found = keys.reshape(-1, width), np.zeros(keys.size // width, bool)
    for mark in parts.reshape(-1, width):
        if (rows[:, 0] == mark[0]).any():  # which is rare
            found |= functools.reduce(np.logical_and, map(np.equal, rows.T, mark))  # NumPy is slow along short rows
    return found


class DenseEntries(Entries):
    """Also knows the bucket in which TensorFlow's dense table would keep each entry."""

    is_taken: Array
    was_taken: Array  # by an entry that has been removed
    left_behind: Array | None  # a value for each bucket, from the first removal on: TensorFlow exports those too

    def __init__(self, layout: Layout) -> None:
        self.places = np.empty(0, np.int64)
        self._clear_buckets(layout.buckets)
        super().__init__(layout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.is_taken, self.was_taken = self.is_taken.copy(), self.was_taken.copy()
        self.left_behind = None if self.left_behind is None else self.left_behind.copy()

    def _clear_buckets(self, count: int) -> None:
        check_tensor_size((count,), 2)
        self.is_taken, self.was_taken = np.zeros(count, np.uint8), np.zeros(count, bool)
        self.left_behind = None

    def _zeros(self) -> Array:
        return dtypes.zeros((len(self.is_taken), *self.layout.value_shape), self.layout.value_dtype)

    def _keep_rows(self, rows: Array) -> None:
        super()._keep_rows(rows)
        self.places = self.places[rows]

    def _reserve(self, length: int) -> None:
        super()._reserve(length)
        self.places = _lengthened(self.places, length)

    def _make_room(self, size: int) -> None:
        count = 1 << max(len(self.is_taken) - 1, 1).bit_length()
        while np.float32(size) > count * self.layout.most_load:  # as TensorFlow rounds it
            count *= 2
        if count != len(self.is_taken):
            rows = np.flatnonzero(self.is_present)
            rows = rows[self.places[rows].argsort()]
            self._clear_buckets(count)
            self.places[rows] = take_buckets(self.keys.take(rows, 0), self.is_taken)

    def insert(self, keys: Array, values: Array) -> Array:
        self._make_room(self.size + len(keys))  # as if every key were new, and none repeated
        new = super().insert(keys, values)
        self.places[new] = take_buckets(self.keys.take(new, 0), self.is_taken)
        return new

    def _remove_rows(self, rows: Array) -> None:
        super()._remove_rows(rows)
        places = self.places.take(rows)
        self.is_taken[places], self.was_taken[places] = False, True
        if self.left_behind is None:
            self.left_behind = self._zeros()
        _put(self.left_behind, places, self.values.take(rows, 0))

    def load(self, keys: Array, values: Array) -> None:
        self._clear_buckets(len(keys))
        self.was_taken = are_marks(keys, self.layout.reserved[1:], self.layout)
        self.left_behind = values.copy() if self.was_taken.any() else None
        places = np.flatnonzero(~are_marks(keys, self.layout.reserved, self.layout))
        Entries.insert(self, keys[places], values[places])
        self.places[self._rows(keys[places])] = places
        self.is_taken[self.places[self.is_present]] = True

    def dump(self) -> tuple[Array, Array]:
        layout, places = self.layout, self.places[self.is_present]
        marks = np.array(layout.reserved, layout.key_dtype).reshape(len(layout.reserved), *layout.key_shape)
        keys = marks[self.was_taken * (len(marks) - 1)]
        values = self._zeros() if self.left_behind is None else self.left_behind.copy()
        keys[places], values[places] = self.listed()
        return keys.reshape(-1, math.prod(layout.key_shape)), values.reshape(len(keys), math.prod(layout.value_shape))
