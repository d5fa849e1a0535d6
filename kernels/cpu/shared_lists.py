"""A list that the ops of one run change in place."""

from typing import Any

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.cpu import lists
from tfthaw.kernels.cpu.list_storage import TensorList
from tfthaw.kernels.dtypes import Array


class SharedList:
    def __init__(self, contents: TensorList, *, grows: bool, joined: int | None = None) -> None:
        self.contents = contents
        self.grows = grows
        self._parts: int | None = None  # into how many a whole tensor was cut
        self._joined = joined  # of a gradient: how many of its elements belong to that tensor
        self._gradients: dict[str, SharedList] = {}

    def read(self, *, whole: bool, **_: Any) -> TensorList:
        is_cut = whole and self._joined is not None
        return lists.resize(self.contents, np.asarray(self._joined)) if is_cut else self.contents

    def add(self, indices: Array, value: Any, *, whole: bool) -> tuple[()]:
        if whole:
            self._parts = indices.size
        if not indices.ndim:
            self._add_at(int(indices), value)
            return ()
        items = [value.item(k) for k in range(value.length)] if isinstance(value, TensorList) else lists.rows(value)
        if indices.size != len(items):
            raise ShapeError(f"there are {indices.size} indices for {len(items)} elements")
        for index, item in zip(indices.ravel().tolist(), items, strict=True):
            self._add_at(index, item)
        return ()

    def _add_at(self, index: int, item: Any) -> None:
        contents = self.contents
        if self.grows and index >= contents.length:
            contents = contents.resized(index + 1)
        self.contents = lists.set_at(contents, index, lists.sum_of_items(contents.item(index), item))

    def push(self, item: Any) -> tuple[()]:
        self.contents = lists.push(self.contents, item)
        return ()

    def pop(self, **_: Any) -> Any:
        last = self.contents.length - 1
        if last < 0:
            raise InputError("nothing can be popped from an empty stack")
        item = self.contents.item(last)
        self.contents = self.contents.resized(last)
        return item

    def gradient(self, leading: Array, *, source: str) -> "SharedList":
        if source not in self._gradients:
            outer, declared = tuple(leading.tolist()), self.contents.element_shape
            blank = TensorList(self.contents.length, None if declared is None else outer + declared)
            items = self.contents.present().items()
            zeros = ((k, np.broadcast_to(np.zeros((), item.dtype), outer + item.shape)) for k, item in items)
            self._gradients[source] = SharedList(blank.with_items(zeros), grows=False, joined=self._parts)
        return self._gradients[source]
