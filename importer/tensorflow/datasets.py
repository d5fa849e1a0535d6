"""A tf.data pipeline in core ops: its length, and the code that computes any one of its elements.

Nothing of a dataset exists in a run. Whatever takes its elements builds that code in its own loop, so a pipeline
converts and differentiates like any graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

from tfthaw import limits
from tfthaw.contexts import setting
from tfthaw.errors import LimitError, ShapeError, UnsupportedError
from tfthaw.graph import builder, ops
from tfthaw.graph.decompositions.resampling import clamp
from tfthaw.graph.frontend.lowering import blaming
from tfthaw.graph.frontend.nodes import NamedNode
from tfthaw.graph.ir import Effect, Node, Value
from tfthaw.graph.ops import control, lists
from tfthaw.graph.ops.stateful import memos
from tfthaw.graph.types import Shape, Type
from tfthaw.importer.tensorflow.dataset_passes import Passes, counts_passes, optimising
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

ENDLESS = 2**62  # as a length
Element = Sequence[Value]


def _first_length(held: Element) -> Value:
    return lists.list_length(held[0])


@dataclass(frozen=True, eq=False)
class Dataset(Type):
    """It is the type of its own tensor, which no node computes."""

    length: Value  # an int64 scalar
    element: Callable[[Value], Element]
    takes_vectors: bool = False  # `element` stacks the elements at a vector of positions
    # If an element is computed from all before it: a dataset that has found so many of the first in one pass.
    ahead: Callable[[Value], "Dataset"] | None = None
    sources: int = 1  # that an element is computed from, each counted as often as its code is built
    dtype: ClassVar[DType] = dtypes.VARIANT  # type: ignore[misc]
    shape: ClassVar[Shape] = ()  # type: ignore[misc]

    def __post_init__(self) -> None:
        if self.sources > limits.MAX_DATASET_SOURCES:
            raise LimitError(f"an element is made from more than {limits.MAX_DATASET_SOURCES:,} datasets")

    def derived(
        self,
        length: Value,
        element: Callable[["Dataset", Value], Element],
        needs: Callable[[Value], Value] = lambda count: count,
    ) -> "Dataset":
        """`element` is given this dataset, of whose elements the first so many of the new one `needs` so many."""
        ahead = self.ahead and (lambda count: self.prepared(needs(count)).derived(length, element))
        return Dataset(length, lambda k: element(self, k), ahead=ahead, sources=self.sources)

    def reindexed(self, length: Value, position: Callable[[Value], Value]) -> "Dataset":
        """The positions must rise if this dataset has `ahead`."""
        result = self.derived(length, lambda source, k: source.element(position(k)), position)
        return replace(result, takes_vectors=self.takes_vectors)

    def picked(self, positions: Value) -> Value:
        count = ops.as_index(ops.dim(positions, 0))
        return Value(self.prepared(self.length).reindexed(count, lambda k: ops.gather(positions, k)))

    def prepared(self, count: Value) -> "Dataset":
        """For taking all of the first so many elements."""
        if self.ahead is None:
            return self
        return replace(self.ahead(clamp(count, 0, self.length)), length=self.length)

    def __str__(self) -> str:
        return "a dataset"

    @property
    def is_endless(self) -> bool:
        return _is_endless(self.length)

    def stacked(self, start: Value, stop: Value, types: Sequence[DType]) -> Element:
        count = stop - start
        if self.takes_vectors:
            return self.element(start + ops.iota(count))
        empty = [lists.list_new(lists.encode_shape(None), count, index(-1), dtype=dtype) for dtype in types]

        def store(k: Value, *held: Value) -> Element:
            return [lists.list_set(each, k, part) for each, part in zip(held, self.element(start + k), strict=True)]

        filled = zip(repeat(count, store, empty), types, strict=True)
        return [lists.list_stack(each, lists.encode_shape(None), dtype=dtype) for each, dtype in filled]

    def fold(
        self,
        step: Callable[[Element, Element], Element],
        initial: Element,
        wanted: Value | None = None,
        found: Callable[[Element], Value] = _first_length,
    ) -> Element:
        """The state after `step(state, element)` for each element, or once as many are `found` in it as are wanted."""
        advice = "it would go through all of a dataset that has no end; take() a part of it first"
        enough = None if wanted is None or _is_endless(wanted) else wanted
        if self.is_endless and enough is None:
            raise UnsupportedError(advice)
        ops.require(ops.apply("minimum", self.length, enough or self.length) < ENDLESS, advice)

        def goes_on(limit: Value, k: Value, *state: Value) -> Value:
            return k < limit if enough is None else (k < limit) & (found(state) < enough)

        def within(limit: Value) -> Element:
            element = self.prepared(limit).element
            return ops.loop(partial(goes_on, limit), lambda k, *state: [k + 1, *step(state, element(k))], start)

        def build() -> Element:
            if self.ahead is None or enough is None:
                return within(self.length)[1:]
            # How far to look ahead is not known, so each try goes twice as far as the last.
            again = lambda k, *_: within(ops.where(self.length < ENDLESS, self.length, 2 * k + 16))  # noqa: E731
            return ops.loop(partial(goes_on, self.length), again, start)[1:]

        start = [index(0), *initial]
        return once(build)


def _is_endless(count: Value) -> bool:
    return count.const is not None and count.item() >= ENDLESS


def less_by(total: Value, count: Value) -> Value:
    """What is endless stays so, though only a run may know that it is."""
    return total if _is_endless(total) else ops.where(total >= ENDLESS, total, ops.apply("maximum", total - count, 0))


def _current_node() -> NamedNode:
    name, op = builder.current().origin
    return NamedNode(name or "", op or "")


@dataclass(frozen=True, eq=False)
class Search:
    """The arguments of a `fold` that fills lists."""

    step: Callable[[Element, Element], Element]
    wanted: Value
    depth: int = 0  # of the branches and loops in `step`; with any, an element may add nothing

    def feeding(self, step: Callable[[Element, Element], Element], is_loop: bool = False) -> "Search":
        """With a step that calls this one's in a branch or a loop."""
        return Search(step, self.wanted, self.depth + (limits.MAX_NESTING // limits.MAX_LOOP_NESTING if is_loop else 1))

    def lacking(self, held: Element) -> Value:
        return less_by(self.wanted, _first_length(held))

    def enters(self, source: Value) -> bool:
        """Whether it runs in the dataset's own loop. If all elements are wanted, they are quicker found first."""
        has_search = isinstance(source.type, Lazy) and source.type.search is not None
        return has_search and not _is_endless(self.wanted) and self.depth < limits.MAX_NESTING // 2

    def through(self, source: Value, held: Element) -> Element:
        if self.enters(source):
            lazy: Any = source.type
            with blaming(lazy.maker):
                return lazy.search(self, held)
        return dataset_of(source, None if self.depth else self.lacking(held)).fold(self.step, held, self.wanted)


@dataclass(frozen=True, eq=False)
class Lazy(Type):
    """A dataset that is made for each reader.

    `start` begins the next pass, and takes how many elements are wanted. It gives a dataset that is right that far, and
    may end anywhere after that. `search` hands over the elements of a pass as it finds them, for a reader that cannot
    tell how many it wants.
    """

    start: Callable[[Value], Value]
    passes: Passes = field(default_factory=Passes)
    search: Callable[[Search, Element], Element] | None = None
    maker: NamedNode = field(default_factory=_current_node)
    dtype: ClassVar[DType] = dtypes.VARIANT  # type: ignore[misc]
    shape: ClassVar[Shape] = ()  # type: ignore[misc]

    def __str__(self) -> str:
        return "a dataset"


@dataclass
class _Memory:
    handle: Value
    key: Value
    scope: builder.Builder | None  # None once something may differ from one time to the next
    places: int = 0


_memory: ContextVar[_Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(handle: Value, key: Value) -> Iterator[None]:
    """For a dataset that is built again for each element taken: it goes through its input `once` for each key."""
    with setting(_memory, _Memory(handle, key, builder.current())):
        yield


def _may_differ(node: Node) -> bool:
    is_lookup = node.op.works_on == "table" and node.effect is Effect.READ
    is_harmless = node.op in (control.assert_, control.fail, *memos.OPS)
    return not (node.effect is Effect.NONE or node.regions or is_lookup or is_harmless or counts_passes(node))


def _uses_feeds(values: Sequence[Value]) -> bool:
    """A tensor in a dataset's function may be fed, and with another value in each run."""
    pending, seen = list(values), set(values)
    for value in pending:
        if value.node is None and not value.is_literal:
            return True
        fresh = set(value.node.inputs + value.node.captures if value.node else ()) - seen
        pending += fresh
        seen |= fresh
    return False


def _memory_for(build: Callable[[], Element]) -> _Memory | None:
    """With a new place, if what `build` gives may be kept."""
    memory = _memory.get()
    if memory is None or memory.scope is not builder.current():
        return None
    graph, outlives_run = builder.trace(build), memory.handle.resource is not None
    if any(map(_may_differ, graph.walk())) or (outlives_run and _uses_feeds(graph.captures)):
        memory.scope = None
        return None
    memory.places += 1
    return memory


def once(build: Callable[[], Element]) -> Element:
    memory = _memory_for(build)
    return memos.remembered(memory.handle, memory.key, memory.places, build) if memory else build()


def resumable(
    state_at: Callable[[Value], Element], advance: Callable[[Value, Element], Element]
) -> Callable[[Value], Element]:
    """The element function of a dataset that has a state. `advance` gives the next state and then the element.

    An iterator keeps the last state, so that it need not start from the first element in each run.
    """
    outer = _memory.get()
    memory = _memory_for(lambda: state_at(control.stand_in(index(0).type))) if outer and outer.handle.resource else None
    place = memory.places if memory else 0

    def element(k: Value) -> Element:
        state = memos.remembered(memory.handle, k, place, lambda: state_at(k)) if memory else state_at(k)
        results = advance(k, state)
        if memory:
            memos.memo_keep(memory.handle, k + 1, *results[: len(state)], place=place)
        return results[len(state) :]

    return element


def index(value: int) -> Value:
    return ops.constant(value, dtypes.INT64)


def repeat(count: Value, body: Callable[..., Element], initial: Element) -> Element:
    """The state after `body(k, *state)` for each k below the count."""
    return ops.loop(lambda k, *_: k < count, lambda k, *state: [k + 1, *body(k, *state)], [index(0), *initial])[1:]


def dataset_of(value: Value, wanted: Value | None = None) -> Dataset:
    if isinstance(value.type, Lazy):
        with blaming(value.type.maker):
            return dataset_of(value.type.start(wanted or index(ENDLESS)), wanted)
    if not isinstance(value.type, Dataset):
        raise ShapeError(f"the operand must be a dataset, not {value.type}")
    return value.type


def passes_of(opened: Sequence[Value], others: Sequence[Value] = ()) -> Passes:
    """For a dataset that is made of these, and whose iterator makes those of the first group at once."""
    first, rest = ([each.type.passes for each in group if isinstance(each.type, Lazy)] for group in (opened, others))
    return Passes(
        tuple(dict.fromkeys(counter for each in first + rest for counter in each.counters)),
        tuple(counter for each in first for counter in each.opened),
        any(each.in_loops for each in first + rest),
    )


def is_reshuffled(value: Value) -> bool:
    return isinstance(value.type, Lazy) and bool(value.type.passes.counters)


def shared(value: Value) -> Value:
    """For an operand that may be read many times. If it is the same in every pass, it is made once."""
    return Value(dataset_of(value)) if isinstance(value.type, Lazy) and not is_reshuffled(value) else value


def as_captured(value: Value) -> Value:
    """TensorFlow does not optimise a dataset that a function captures."""
    if not is_reshuffled(value):
        return shared(value)

    def start(wanted: Value) -> Value:
        with optimising(False):
            return Value(dataset_of(value, wanted))

    return Value(Lazy(start, replace(passes_of([value]), in_loops=True)))


def of_rows(tensors: Element) -> Dataset:
    length = ops.as_index(ops.dim(tensors[0], 0))
    for other in tensors[1:]:
        same = ops.apply("equal", ops.as_index(ops.dim(other, 0)), length)
        ops.require(same, "the tensors of a dataset must have the same number of rows")
    return Dataset(length, lambda k: [ops.gather(tensor, k) for tensor in tensors], takes_vectors=True)


def empty_lists(types: Sequence[DType]) -> Element:
    return [lists.list_new(lists.encode_shape(None), index(0), index(-1), dtype=dtype) for dtype in types]


def pushed(held: Element, element: Element) -> Element:
    return [lists.list_push(each, part) for each, part in zip(held, element, strict=True)]


def of_lists(held: Element, types: Sequence[DType]) -> Dataset:
    """For the ops whose elements can only be found in order."""
    hint, pairs = lists.encode_shape(None), list(zip(held, types, strict=True))
    return Dataset(
        lists.list_length(held[0]),
        lambda k: [lists.list_get(each, k, hint, dtype=dtype) for each, dtype in pairs],
        takes_vectors=True,
    )
