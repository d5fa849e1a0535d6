"""The table from TensorFlow ops to their lowerings, and the calling convention between them.

A lowering is a function named after its op. It takes the op's inputs by position (a list where the op takes a
list), and the attributes that it needs by keyword. It returns a value, a flat sequence of values, or None.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from tfthaw.errors import GraphError, ShapeError, UnsupportedError
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.ir import Value
from tfthaw.graph.types import Shape
from tfthaw.importer.tensorflow.op_registry import OpDefinition
from tfthaw.importer.tensorflow.source import FunctionRef, SourceModel, SourceNode
from tfthaw.kernels import dtypes
from tfthaw.locks import cached_property

Function = TypeVar("Function", bound=Callable[..., Any])


class Importer(Protocol):
    source: SourceModel
    seed: int | None  # the user's, for random ops
    shares_arrays: bool  # whether TensorArrays keep their elements behind the handle

    def call(self, function: FunctionRef, arguments: Sequence[Value]) -> list[Value]: ...

    def lower(self, node: SourceNode, inputs: list[Value]) -> Sequence[Value]:
        """The outputs of a node that is not on the way of this run."""

    def value_of(self, tensor: TensorName) -> Value:
        """Of a tensor of the outermost graph that has been lowered."""

    def is_before_layers(self, name: str) -> bool:
        """Whether a product, a convolution or a loop depends on a node of the graph that is being lowered."""

    def variable_shape(self, variable: str, declared: Shape | None) -> Shape | None: ...


class NodeContext(NamedTuple):
    """Given to a lowering that has the keyword `node`."""

    name: str  # unique in the model: within a function, it starts with the function's name
    source: SourceNode
    importer: Importer

    @property
    def op(self) -> str:
        return self.source.op


@dataclass(frozen=True, eq=False)
class Lowering:
    function: Callable[..., Any]
    ignored: frozenset[str]

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        code = inspect.unwrap(self.function).__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    def bind(self, node: NodeContext) -> Callable[..., Sequence[Value]]:
        """A function from the node's flat inputs to its flat outputs."""
        source, definition = node.source, node.source.definition
        keywords = {name: source.attrs[name] for name in self.keywords if name != "node" and name in source.attrs}
        if "node" in self.keywords:
            keywords["node"] = node
        if definition is not None and source.attrs.checked_for is not self:
            _check_attributes(source.attrs, definition, self)
            source.attrs.checked_for = self

        def build(*inputs: Value) -> Sequence[Value]:
            outputs = self.function(*_group(source, inputs), **keywords)
            return () if outputs is None else (outputs,) if isinstance(outputs, Value) else outputs

        return build


LOWERINGS: dict[str, Lowering] = {}
REFUSALS: dict[str, str] = {}  # ops that are left out on purpose, with the reason


def lowers(*names: str, ignore: Iterable[str] = ()) -> Callable[[Function], Function]:
    """Register a lowering for the op that it is named after and for `names`; a lower-case function, for `names` alone.

    An attribute that the function does not take must have its default value, unless it is in `ignore` because it
    cannot change the result. A keyword needs a default if one of the ops lacks that attribute.
    """

    def register(function: Function) -> Function:
        own = () if function.__name__.islower() else (function.__name__,)
        for name in (*own, *names):
            assert name not in LOWERINGS, f"{name} is lowered twice"
            LOWERINGS[name] = Lowering(function, frozenset(ignore))
        return function

    return register


def refuse(reason: str, *names: str) -> None:
    REFUSALS.update(dict.fromkeys(names, reason))


def _group(node: SourceNode, inputs: Sequence[Value]) -> Sequence[Value | list[Value]]:
    if (definition := node.definition) is None:
        return inputs
    grouped: list[Value | list[Value]] = []
    start = 0
    for argument in definition.inputs:
        count = len(node.argument_dtypes(argument)) if argument.is_list else 1
        grouped.append(list(inputs[start : start + count]) if argument.is_list else inputs[start])
        start += count
    return grouped


_unhandled: dict[tuple[str, Lowering], list[str]] = {}


def _check_attributes(attrs: Mapping[str, Any], definition: OpDefinition, lowering: Lowering) -> None:
    if (definition.name, lowering) not in _unhandled:
        arguments = definition.inputs + definition.outputs
        implied = {name for each in arguments for name in (each.type_attr, each.number_attr, each.type_list_attr)}
        handled = implied.union(lowering.keywords, lowering.ignored)
        _unhandled[definition.name, lowering] = [name for name in definition.attrs if name not in handled]
    for name in _unhandled[definition.name, lowering]:
        if not definition.attrs[name].has_default or attrs[name] != definition.attrs[name].default:
            raise UnsupportedError(f"the attribute {name} = {attrs[name]!r} is not implemented")
    for name, attribute in definition.attrs.items():
        if name in lowering.keywords and name not in attrs:
            raise GraphError(f"the attribute {name} is missing")
        if attribute.item_kind == "type":
            for dtype in attrs[name] if attribute.is_list else (attrs[name],):
                if not attribute.allows(dtype):
                    allowed = ", ".join(dict.fromkeys(map(dtypes.name_of, attribute.allowed or ())))
                    raise ShapeError(f"{name} must be one of {allowed}, not {dtypes.name_of(dtype)}")
        if (
            attribute.kind == "int"
            and attribute.minimum is not None
            and attrs.get(name, attribute.minimum) < attribute.minimum
        ):
            raise GraphError(f"{name} must be at least {attribute.minimum}, not {attrs[name]}")
        if attribute.kind == "string" and name in attrs and not attribute.allows(attrs[name]):
            raise GraphError(f"{name} must be one of {', '.join(attribute.allowed or ())}, not {attrs[name]!r}")
