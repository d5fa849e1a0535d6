"""The tables from TensorFlow Lite's ops to their lowerings, and the calling convention between them.

A lowering is a function named after its op. It takes the op's inputs by position and its options by keyword, and
works on real numbers: quantised tensors are converted around it. An integer kernel is called in the same way, on the
integers themselves, and rounds as the interpreter's reference kernel does.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from tfthaw.errors import GraphError
from tfthaw.graph.frontend.protocol import Arithmetic
from tfthaw.graph.ir import Value
from tfthaw.graph.types import HandleType
from tfthaw.importer.tflite.source import Operator, Quantisation

Function = TypeVar("Function", bound=Callable[..., Any])

# What a lowering is given for a quantised tensor: its real numbers; either those or its integers, since it only
# moves them; or its integers, whatever they stand for.
Operands = Literal["real", "moved", "raw"]


class Importer(Protocol):
    arithmetic: Arithmetic
    seed: int | None
    variables: Mapping[str, HandleType]

    def call(self, subgraph: int, arguments: Sequence[Value]) -> list[Value]: ...


@dataclass(frozen=True)
class Call:
    """Given to a lowering that has the keyword `call`."""

    operator: Operator
    importer: Importer
    inputs: Sequence[Value | None]  # in the dtypes of the file; a feed or an edit may have replaced a stored one
    states: dict[int, Value] = field(default_factory=dict)  # the new values of the inputs that are state, by position

    @property
    def op(self) -> str:
        return self.operator.op

    @property
    def dtype(self) -> Any:
        """That of the first output."""
        return self.operator.outputs[0].dtype

    def given(self, position: int) -> Quantisation:
        tensor = self.operator.inputs[position]
        if tensor is None or tensor.quantisation is None:
            raise GraphError(f"input {position} must be quantised, as the op's other tensors are")
        return tensor.quantisation

    @property
    def wanted(self) -> Quantisation:
        quantisation = self.operator.outputs[0].quantisation
        if quantisation is None:
            raise GraphError("the output must be quantised, as the op's other tensors are")
        return quantisation

    def apply(self, function: Callable[..., Any], inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        """None if the function declines."""
        keywords, optional = _parameters(function)
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        for position, value in enumerate(inputs):
            if value is None and not optional[min(position, len(optional) - 1)]:
                raise GraphError(f"input {position} is missing")
        options = {**self.operator.options, "call": self}
        outputs = function(*inputs, **{name: options[name] for name in keywords if name in options})
        return [outputs] if isinstance(outputs, Value) else outputs


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], list[bool]]:
    """The keywords, and for each positional parameter whether it takes None."""
    parameters = inspect.signature(function).parameters.values()
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    return keywords, [each.annotation == Value | None for each in parameters if each.name not in keywords] or [False]


class Product(NamedTuple):
    """The positions of the inputs of an op that multiplies by weights."""

    x: int = 0
    weights: int = 1
    bias: int = 2


class Lowering(NamedTuple):
    function: Callable[..., Any]
    operands: Operands
    product: Product | None
    has_weights: bool  # which may be quantised even if all else is float, and among which are biases of 32 bits


LOWERINGS: dict[str, Lowering] = {}
INTEGER_KERNELS: dict[str, Callable[..., Any]] = {}


def _names(function: Callable[..., Any], names: Sequence[str]) -> list[str]:
    return [*names] if function.__name__.islower() else [function.__name__, *names]


def lowers(
    *names: str, operands: Operands = "real", product: Product | None = None, has_weights: bool = False
) -> Callable[[Function], Function]:
    """Register a lowering for the op that it is named after and for `names`; a lower-case function, for those alone."""

    def register(function: Function) -> Function:
        lowering = Lowering(function, operands, product, has_weights or product is not None)
        LOWERINGS.update(dict.fromkeys(_names(function, names), lowering))
        return function

    return register


def integer_kernel(*names: str) -> Callable[[Function], Function]:
    """As `lowers`. It is used if the op's data is quantised, and may return None to leave the op to its lowering."""

    def register(function: Function) -> Function:
        INTEGER_KERNELS.update(dict.fromkeys(_names(function, names), function))
        return function

    return register
