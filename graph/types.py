"""What is known of a value before anything runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from tfthaw.errors import ShapeError
from tfthaw.graph import guards
from tfthaw.graph import sizes as symbolic
from tfthaw.graph.sizes import Expression, Size
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType
from tfthaw.kernels.indexing import format_shape
from tfthaw.kernels.state import Stateful

Shape: TypeAlias = tuple[int | None, ...]  # None is a free size
Sizes: TypeAlias = tuple[Size | None, ...]  # None is one of which nothing is known
Dims = TypeVar("Dims", Shape, Sizes)


class Type:
    """The base of tensor, handle and list types. `shape` is None when not even the rank is known."""

    __slots__ = ()
    dtype: DType
    shape: Shape | None

    @property
    def sizes(self) -> Sizes | None:
        """The shape, with an expression for each free size. A value's type has one for all."""
        return self.shape

    def join(self, other: "Type") -> "Type":
        """The most exact type that covers both, as where two branches meet."""
        if self != other:
            raise ShapeError(f"a value cannot be both {self} and {other}")
        return self


class TensorType(Type):
    __slots__ = ("_sizes", "dtype", "shape", "size")

    def __init__(self, dtype: DType, shape: Sizes | None = None) -> None:
        self.dtype, self._sizes = dtype, shape
        self.size: int | None = None  # the number of elements, if no size is free
        known: Any = shape
        self.shape = known
        if shape is not None and Expression in map(type, shape):
            self.shape = without_symbols(shape)
        elif shape is not None and None not in shape:
            self.size = math.prod(known)

    @property
    def sizes(self) -> Sizes | None:
        return self._sizes

    def without_symbols(self) -> "TensorType":
        """For what is no one tensor, such as the contents of a variable."""
        return self if self.shape is self._sizes else TensorType(self.dtype, self.shape)

    def join(self, other: Type) -> Type:
        if not isinstance(other, TensorType) or other.dtype != self.dtype:
            return Type.join(self, other)
        return TensorType(self.dtype, join_shapes(self.sizes, other.sizes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and (self.dtype, self._sizes) == (other.dtype, other._sizes)

    def __hash__(self) -> int:
        return hash((self.dtype, self._sizes))

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, {self._sizes})"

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

    kind: str  # "variable", "table", "generator", "shared list" or "memo"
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


def without_symbols(sizes: Sequence[Size | None]) -> Shape:
    return tuple([None if isinstance(size, Expression) else size for size in sizes])


def describe_shape(shape: Sequence[Size | None] | None) -> str:
    return "[...]" if shape is None else format_shape(without_symbols(shape))


def join_shapes(first: Dims | None, second: Dims | None) -> Dims | None:
    if first is None or second is None or len(first) != len(second):
        return None
    pairs = zip(first, second, strict=True)
    return tuple(a if a is not None and b is not None and guards.can_assume_equal(a, b) else None for a, b in pairs)


def shapes_agree(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge_shapes(first: Dims | None, second: Dims | None, rule: str) -> Dims | None:
    """All that is known of a shape that must equal both; `rule` says why it must."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second) or not all(map(guards.require_equal, first, second)):
        raise ShapeError(f"{rule}: {describe_shape(first)} and {describe_shape(second)}")
    return tuple(b if a is None or isinstance(b, int) else a for a, b in zip(first, second, strict=True))


def _broadcast(a: Any, b: Any) -> Any:
    """NotImplemented if the sizes do not fit."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if a is None or b is None:
        return next((size for size in (a, b) if isinstance(size, int)), None)
    if guards.can_assume_equal(a, b, guesses=isinstance(a, Expression) and isinstance(b, Expression)):
        return b if isinstance(b, int) else a
    for one, other in ((a, b), (b, a)):
        if guards.can_assume_equal(one, 1):
            return other
    return symbolic.broadcast(a, b) if guards.require_one_of((a, b), (a, 1), (b, 1)) else NotImplemented


def broadcast_shapes(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result = known[0]
    for shape in known[1:]:
        if shape != result and shape:
            padded = (1,) * (len(shape) - len(result)) + result, (1,) * (len(result) - len(shape)) + shape
            result = tuple(map(_broadcast, *padded))
            if any(size is NotImplemented for size in result):
                raise ShapeError(f"shapes must broadcast together: {' and '.join(map(describe_shape, known))}")
    return result


def product(sizes: Sequence[int | None]) -> int | None:
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(sizes)  # type: ignore[arg-type]


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def has_strings(type: Type) -> bool:
    return isinstance(type, TensorType) and type.dtype.hasobject
