"""Results that are kept for later steps or runs."""

from typing import Any

import numpy as np

from tfthaw.kernels.cpu.list_storage import TensorList
from tfthaw.kernels.dtypes import Array


def _protect(value: Any) -> None:
    """A run copies a result that is read-only before the caller gets it."""
    if isinstance(value, TensorList):
        for item in value.written().values():
            _protect(item)
    elif isinstance(value, np.ndarray):
        value.flags.writeable = False


class Memo:
    """Each place has the results for one key. It is no part of a model's state, so a snapshot has nothing of it."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[int, tuple[Any, ...]]] = {}

    def holds(self, key: Array, *, place: int) -> bool:
        return place in self._places and self._places[place][0] == int(key)

    def keep(self, key: Array, *values: Any, place: int) -> tuple[()]:
        for value in values:
            _protect(value)
        self._places[place] = int(key), values
        return ()

    def recall(self, *, place: int, **_: Any) -> tuple[Any, ...]:
        return self._places[place][1]

    def forget(self) -> tuple[()]:
        self._places = {}
        return ()

    def snapshot(self) -> None:
        return None

    def restore(self, snapshot: None) -> None:
        self.forget()
