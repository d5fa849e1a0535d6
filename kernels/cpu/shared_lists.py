"""A list that the ops of one run change in place."""

from typing import Any

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.cpu import lists
from tfthaw.kernels.cpu.lists import TensorList
from tfthaw.kernels.dtypes import Array


class SharedList:
    def __init__(self, contents: TensorList, *, grows: bool) -> None:
        self.contents = contents
        self.grows = grows
        self._gradients: dict[str, SharedList] = {}

    def add(self, indices: Array, value: Any) -> tuple[()]:
        if not indices.ndim:
            items = [value]
        else:
            items = [value.item(k) for k in range(value.length)] if isinstance(value, TensorList) else lists.rows(value)
        if indices.size != len(items):
            raise ShapeError(f"there are {indices.size} indices for {len(items)} elements")
        for index, item in zip(indices.ravel(), items, strict=True):
            if self.grows and index >= self.contents.length:
                self.contents = lists.resize(self.contents, index + 1)
            stored = self.contents.item(int(index))
            self.contents = lists.set_(self.contents, np.asarray(index), lists.sum_of_items(stored, item))
        return ()

    def pop(self, **_: Any) -> Any:
        last = self.contents.length - 1
        if last < 0:
            raise InputError("nothing can be popped from an empty stack")
        item = self.contents.item(last)
        self.contents = lists.resize(self.contents, np.asarray(last))
        return item

    def gradient(self, leading: Array, *, source: str) -> "SharedList":
        if source not in self._gradients:
            outer, declared = tuple(leading.tolist()), self.contents.element_shape
            blank = TensorList({}, 0, None if declared is None else outer + declared)
            items = self.contents.present().items()
            zeros = ((k, np.broadcast_to(np.zeros((), item.dtype), outer + item.shape)) for k, item in items)
            self._gradients[source] = SharedList(blank.with_items(zeros, self.contents.length), grows=False)
        return self._gradients[source]
