"""Values, nodes and graphs. They are built through tfthaw.graph.builder and never changed afterwards."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import ShapeError, UnsupportedError
from tfthaw.graph.types import HandleType, Resource, Shape, TensorType, Type
from tfthaw.kernels.dtypes import Array, DType


class NotStaticError(UnsupportedError):
    """A rank, size or value that is needed to build a node is not known yet. See ops.attempt."""


class Effect(enum.IntEnum):
    NONE = 0
    READ = 1  # depends on state: stays in order and is never folded, but is dropped if unused
    WRITE = 2  # changes state, or may stop the run: also never dropped


class Origin(NamedTuple):
    """The TensorFlow node that a core node was made from."""

    name: str | None = None
    op: str | None = None


@dataclass(frozen=True, eq=False)
class CoreOp:
    """One of the few ops that everything is lowered to.

    `infer` takes values and `evaluate` arrays, both with the node's attributes as keywords. `evaluate` is given
    only what `infer` accepts, never writes to its operands, and has its results converted to the inferred dtypes.
    """

    name: str
    infer: Callable[..., Any]
    evaluate: Callable[..., Any] | None
    effect: Effect = Effect.NONE
    multiple: bool = False  # both functions return sequences
    sizes: tuple[int, ...] = ()  # the operands whose values decide the shape of the result
    moves: slice | None = None  # the operands whose elements it only rearranges, so that partly known ones stay so
    takes_objects: bool = False  # an op with no effect takes only tensors, and no handle or list, without this


class Value:
    """The output of a node, the input of a graph, a constant, or a handle to a known resource.

    Arithmetic, ordering and indexing operators build nodes. `==` is identity.
    """

    __slots__ = ("__weakref__", "const", "node", "partial", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, node: "Node | None" = None, const: Array | None = None) -> None:
        self.type = type
        self.node = node
        self.const = const
        self.partial: Array | None = None  # for shape arithmetic: an object array with None for unknown elements

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        return self.type.shape

    @property
    def size(self) -> int | None:
        return self.type.size if isinstance(self.type, TensorType) else None

    @property
    def resource(self) -> Resource | None:
        return self.type.resource if isinstance(self.type, HandleType) else None

    @property
    def is_literal(self) -> bool:
        """Whether it belongs to no graph, and so can be used in any."""
        return self.const is not None or self.resource is not None

    @property
    def dims(self) -> Shape:
        """The shape, for code that cannot do without the rank."""
        if self.type.shape is None:
            raise NotStaticError("the rank of an operand is unknown")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape, for code that cannot do without every size."""
        if None in self.dims:
            raise NotStaticError(f"the shape of an operand is only partly known: {self.type}")
        return self.dims  # type: ignore[return-value]

    @property
    def array(self) -> Array:
        """The contents, for code that cannot do without them."""
        if self.const is None:
            raise NotStaticError("an operand that must be constant is computed or fed")
        return self.const

    def item(self) -> Any:
        if self.array.size != 1:
            raise ShapeError(f"an operand must be a scalar, not {self.type}")
        return self.array.item()

    def ints(self) -> tuple[int, ...]:
        return tuple(self.array.ravel().tolist())

    def elements(self) -> Array | None:
        """The contents as an object array with None for what is unknown, if it is a short run of integers."""
        if self.partial is not None:
            return self.partial
        if self.dtype.kind not in "iu" or self.size is None or self.size > MAX_PARTIAL_SIZE:
            return None
        return np.full(self.static_shape, None) if self.const is None else self.const.astype(object)

    def __repr__(self) -> str:
        source = self.node.op.name if self.node else "constant" if self.is_literal else "input"
        return f"<{source} {self.type}>"

    def __bool__(self) -> bool:
        return True

    __iter__ = None  # indexing would otherwise make an endless iterator

    def __getitem__(self, key: Any) -> "Value":
        return _ops().subscript(self, key)

    def __matmul__(self, other: Any) -> "Value":
        return _ops().matmul(self, _ops().as_value(other, self.dtype))

    def __rmatmul__(self, other: Any) -> "Value":
        return _ops().matmul(_ops().as_value(other, self.dtype), self)

    def __neg__(self) -> "Value":
        return _ops().unary(self, function="neg")

    def __abs__(self) -> "Value":
        return _ops().unary(self, function="abs")

    def __invert__(self) -> "Value":
        return _ops().unary(self, function="logical_not")

    @staticmethod
    def _operator(function: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
        if reflected:
            return lambda self, other: _ops().apply(function, other, self)
        return lambda self, other: _ops().apply(function, self, other)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


MAX_PARTIAL_SIZE = 64


def _ops() -> Any:
    from tfthaw.graph import ops  # which imports this module

    return ops


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: CoreOp
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    origin: Origin
    effect: Effect
    outputs: tuple[Value, ...] = ()
    regions: tuple["Graph", ...] = ()
    captures: tuple[Value, ...] = ()  # the values of enclosing graphs that the regions use
    after: tuple["Node", ...] = ()  # effect edges: the last write, and for a write the reads since then

    def with_inputs(self, *inputs: Any) -> "Node":
        """This node on other inputs, checked again. Its outputs are constants if it could be folded."""
        from tfthaw.graph.rewriter import Rewriter  # which imports this module

        if len(inputs) != len(self.inputs):
            raise ShapeError(f"{self.op.name} takes {len(self.inputs)} inputs here, not {len(inputs)}")
        operands = tuple(_ops().as_value(new, old.dtype) for new, old in zip(inputs, self.inputs, strict=True))
        outputs = tuple(Rewriter().copy(self, operands))
        made = outputs[0].node if outputs else None
        return made if made and made.outputs == outputs else replace(self, inputs=operands, outputs=outputs)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.origin.name or ''} -> {', '.join(str(v.type) for v in self.outputs)}>"


@dataclass(eq=False, slots=True, repr=False)
class Graph:
    """Nodes in an order in which they can run. As the region of a node, it may use values of the graphs around it."""

    inputs: tuple[Value, ...]
    nodes: list[Node]
    outputs: tuple[Value, ...]
    captures: tuple[Value, ...] = field(default=())

    @property
    def effect(self) -> Effect:
        return max((node.effect for node in self.nodes), default=Effect.NONE)

    def walk(self) -> Iterator[Node]:
        """Every node, those in regions included."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def use_counts(self) -> dict[Value, int]:
        """How often each value is an operand or a result, here and in regions."""
        counts: dict[Value, int] = {}
        uses = [self.outputs]
        for node in self.walk():
            uses += [node.inputs, *(region.outputs for region in node.regions)]
        for values in uses:
            for value in values:
                counts[value] = counts.get(value, 0) + 1
        return counts
