"""What is known of a value before anything runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tfthaw.errors import ShapeError
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType
from tfthaw.kernels.indexing import format_shape
from tfthaw.kernels.state import Stateful

Shape: TypeAlias = tuple[int | None, ...]  # None is an unknown size


class Type:
    """The base of tensor, handle and list types. `shape` is None when not even the rank is known."""

    __slots__ = ()
    dtype: DType
    shape: Shape | None

    def join(self, other: "Type") -> "Type":
        """The most exact type that covers both, as where two branches meet."""
        if self != other:
            raise ShapeError(f"a value cannot be both {self} and {other}")
        return self


@dataclass(frozen=True, slots=True)
class TensorType(Type):
    dtype: DType
    shape: Shape | None = None

    @property
    def size(self) -> int | None:
        """The number of elements, if the whole shape is known."""
        if self.shape is None or None in self.shape:
            return None
        return math.prod(self.shape)  # type: ignore[arg-type]

    def join(self, other: Type) -> Type:
        if not isinstance(other, TensorType) or other.dtype != self.dtype:
            return Type.join(self, other)
        return TensorType(self.dtype, join_shapes(self.shape, other.shape))

    def __str__(self) -> str:
        return dtypes.name_of(self.dtype) + describe_shape(self.shape)


@dataclass(frozen=True, slots=True)
class Resource:
    """Something that outlives a run: a variable, a table or a random generator. Its name is its identity."""

    name: str
    create: Callable[[], Stateful] = field(compare=False)


@dataclass(frozen=True, slots=True)
class HandleType(Type):
    """A handle to a resource; `resource` is None when only a run can tell which."""

    kind: str  # "variable", "table", "generator" or "shared list"
    contents: tuple[TensorType, ...]  # a variable's value; a table's key and value
    resource: Resource | None = None
    is_ref: bool = False  # a TF1 reference, which is read wherever a tensor is needed
    dtype: DType = field(default=dtypes.RESOURCE, init=False)
    shape: Shape | None = field(default=(), init=False)

    def join(self, other: Type) -> Type:
        if not isinstance(other, HandleType) or other.kind != self.kind:
            return Type.join(self, other)
        contents: Any = tuple(mine.join(theirs) for mine, theirs in zip(self.contents, other.contents, strict=True))
        return replace(self, contents=contents, resource=self.resource if self.resource == other.resource else None)

    def __str__(self) -> str:
        return f"{self.kind} of {', '.join(map(str, self.contents))}" if self.contents else self.kind


def describe_shape(shape: Shape | None) -> str:
    return "[...]" if shape is None else format_shape(shape)


def join_shapes(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def shapes_agree(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge_shapes(first: Shape | None, second: Shape | None, rule: str) -> Shape | None:
    """All that is known of a shape that must equal both; `rule` says why it must."""
    if not shapes_agree(first, second):
        raise ShapeError(f"{rule}: {describe_shape(first)} and {describe_shape(second)}")
    if first is None or second is None:
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def broadcast_shapes(*shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result = known[0]
    for shape in known[1:]:
        if shape == result or not shape:
            continue
        sizes = []
        for a, b in zip(
            (1,) * (len(shape) - len(result)) + result, (1,) * (len(result) - len(shape)) + shape, strict=True
        ):
            if a != b and a not in (1, None) and b not in (1, None):
                raise ShapeError(f"shapes must broadcast together: {' and '.join(map(format_shape, known))}")
            sizes.append(b if a == 1 or (a is None and b != 1) else a)
        result = tuple(sizes)
    return result


def product(sizes: Sequence[int | None]) -> int | None:
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(sizes)  # type: ignore[arg-type]


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank
