from collections.abc import Iterable
from typing import Any

from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.indexing import Shape

class TensorList:
    """An item that was never set is None. Nothing can be pushed beyond `capacity`, unless that is negative."""

    length: int
    element_shape: Shape | None
    capacity: int
    writes: int  # no fewer than the items that are set
    rows: Array | None  # the first items, except for those that are `written`
    is_unwritten: bool

    def __init__(
        self, length: int, element_shape: Shape | None, capacity: int = -1, rows: Array | None = None
    ) -> None: ...
    def written(self) -> dict[int, Any]: ...
    def item(self, index: int) -> Any: ...
    def items(self) -> tuple[list[Any], list[int]]:
        """All of them, and the indices of those that are not set."""

    def present(self, start: int = 0) -> dict[int, Any]:
        """Those that are set, by index. A list may be far longer than that."""

    def fits(self, item: Any) -> bool:
        """Whether it has the element shape, if it is an array."""

    def with_item(self, index: int, item: Any) -> TensorList:
        """The index may be one past the end."""

    def with_items(self, pairs: Iterable[tuple[int, Any]], offset: int = 0) -> TensorList: ...
    def resized(self, length: int) -> TensorList: ...
    def declaring(self, element_shape: Shape | None) -> TensorList:
        """With no limit to its length."""

def runs_of(tensor: Array, lengths: list[int]) -> list[Array]:
    """Read-only views of so many rows each."""

def joined(items: list[Array], row: Shape, dtype: DType) -> tuple[Array, Array]:
    """The items concatenated, and their lengths."""

def shapes_of(items: Iterable[Any]) -> set[Shape]:
    """Of those that are not None."""

def copy_rows(result: Array, items: dict[int, Any]) -> dict[int, Any]:
    """Each item to the row of its index, if its bytes can just be copied. Gives the others, but for None."""
