"""What the planner asks of a back end: to say what it supports, to pick kernels, and to keep values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tfthaw.executor.planning.code import Code
from tfthaw.executor.planning.instructions import Buffer, Operation
from tfthaw.executor.planning.selection import KernelCall, MatchContext
from tfthaw.executor.planning.usage import Usage
from tfthaw.executor.runtime.arena import Arena
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.resources import Resources
from tfthaw.graph.types import Type
from tfthaw.graph.weights import Weights
from tfthaw.kernels.dtypes import Array, DType


class Storage(Protocol):
    """Gives buffers to the values of one plan, and writes the instructions that fill and move them."""

    def anywhere(self, type: Type) -> Buffer:
        """A slot for a feed, or for what another plan gives."""

    def as_it_is(self, value: Value) -> Buffer:
        """A slot for a result, or for another plan."""

    def as_object(self, value: Value) -> Buffer:
        """A slot for NumPy, which may keep what it is given."""

    def as_bytes(self, value: Value) -> Buffer:
        """Memory of the host."""

    def launch(self, node: Node, call: KernelCall, region: Graph) -> Sequence[Buffer]: ...

    def join_buffer(self, type: Type, prefers_object: Callable[[], bool]) -> Buffer:
        """For a branch's result or a loop's state, to which an output of each region is moved."""

    def move(self, values: Sequence[Value], targets: Sequence[Buffer]) -> None:
        """All at once, since a value may be in one of the targets. Sizes are not its concern."""

    def before_loop(self, calls: Iterable[KernelCall], captures: Sequence[Value]) -> None:
        """Told of the kernels of a loop's body."""

    def finish(self, results: Sequence[Buffer]) -> Sequence[Operation]: ...


class Backend(Protocol):
    def new_resources(self) -> Resources: ...

    def convert(self, values: Iterable[Any], conversions: Sequence[tuple[DType, str]]) -> list[Any]:
        """Feeds as arrays of their dtypes. Each comes with the words for it in an error."""

    def serve(self, run: Callable[[Sequence[Any]], list[Any]], feeds: list[Any]) -> list[Any]:
        """Call `run`, and give its results in the form that the user gets."""

    def to_host(self, array: Any) -> Array: ...

    def optimise(self, graph: Graph, weights: Weights) -> Graph:
        """The passes that come before kernels are chosen."""

    def candidates(self, graph: Graph, usage: Usage) -> list[Node]:
        """The nodes that it would take, in order."""

    def select(self, node: Node, context: MatchContext) -> KernelCall | None:
        """A kernel for a candidate, or None to leave it to NumPy."""

    def storage(self, code: Code, weights: Weights) -> Storage: ...


@dataclass(frozen=True)
class PlanContext:
    """What all the plans of one model share."""

    backend: Backend
    resources: Resources
    threads: int | None = None
    optimises: bool = True
    weights: Weights = field(default_factory=Weights)
    arenas: list[Arena] = field(default_factory=list)  # one for each run that has been under way at once
