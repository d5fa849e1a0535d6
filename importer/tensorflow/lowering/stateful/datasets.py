"""The sources and transformations of tf.data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce, wraps
from typing import Any, TypeVar

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.control import stand_in
from tfthaw.graph.ops.lists import ListType
from tfthaw.graph.ops.stateful import memos, tables
from tfthaw.graph.types import Shape
from tfthaw.importer.tensorflow.dataset_passes import is_optimised, optimising
from tfthaw.importer.tensorflow.datasets import (
    ENDLESS,
    Dataset,
    Element,
    Lazy,
    Search,
    as_captured,
    dataset_of,
    empty_lists,
    index,
    is_reshuffled,
    less_by,
    of_lists,
    of_rows,
    once,
    passes_of,
    pushed,
    remembering,
    resumable,
    shared,
)
from tfthaw.importer.tensorflow.op_registry import definition_of
from tfthaw.importer.tensorflow.registry import Function, NodeContext, lowers, refuse
from tfthaw.importer.tensorflow.source import FunctionRef
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

Built = TypeVar("Built")
Types = tuple[DType, ...]
Shapes = tuple[Shape | None, ...]

# These tell TensorFlow how to spread the work, or repeat what is inferred here.
HINTS = (
    *("metadata", "output_types", "output_shapes", "is_files", "replicate_on_split", "use_inter_op_parallelism"),
    *("preserve_cardinality", "force_synchronous", "sloppy", "deterministic", "use_unbounded_threadpool"),
    *("parallel_copy", "use_default_device", "cardinality_options"),
)
_TUNING_OPS = (
    "Prefetch",
    "Rewrite",
    "Options",
    "Model",
    "Optimize",
    "Finalize",
    "PrivateThreadPool",
    "MaxIntraOpParallelism",
)
_TUNING = [*(f"{name}Dataset" for name in _TUNING_OPS), "OptimizeDatasetV2"]

refuse(
    "use shuffle() and then repeat(), or feed the outputs of the iterator",
    "ShuffleDatasetV2",
    "ShuffleAndRepeatDataset",
    "ShuffleAndRepeatDatasetV2",
)


def _flat(operands: Sequence[Any]) -> list[Value]:
    return [each for operand in operands for each in (operand if isinstance(operand, list) else [operand])]


def _mapped(function: Callable[[Value], Value], operand: Any) -> Any:
    return list(map(function, operand)) if isinstance(operand, list) else function(operand)


def _are(values: Sequence[Value], numbers: Sequence[int]) -> bool:
    return [None if each.const is None else each.const.tolist() for each in values] == list(numbers)


def lazily(function: Function, needs: Callable[..., Value] | None, opens: int, /, *operands: Any, **attrs: Any) -> Any:
    """What a `transformation` gives: at once, unless it depends on the pass or on how many elements are wanted."""
    operands = (*operands[: opens or 1], *(_mapped(as_captured, each) for each in operands[opens or 1 :]))
    source, *rest = operands

    def start(wanted: Value) -> Any:
        needed = needs(wanted, *rest) if needs else None
        own = _mapped(lambda each: Value(dataset_of(each, needed)) if isinstance(each.type, Lazy) else each, source)
        return function(own, *rest, **attrs)

    passes = passes_of(_flat(operands[:opens]), _flat(operands[opens:]))
    if passes.counters or (needs and any(isinstance(each.type, Lazy) for each in _flat(operands))):
        return Value(Lazy(start, passes))
    return start(index(ENDLESS))


def transformation(
    *names: str, needs: Callable[..., Value] | None = None, opens: int = 1, idle: Sequence[int] = ()
) -> Callable[[Function], Function]:
    """As `lowers`. What is made from a dataset that is reshuffled is made again for each pass.

    `needs` takes the number of elements wanted and the other operands, and gives the number that they take of the
    first operand. Without it, they take all. Its iterator `opens` those of so many operands at once. If the other
    operands are `idle`, TensorFlow drops the op.
    """

    def register(function: Function) -> Function:
        @lowers(*names, ignore=HINTS)
        @wraps(function)
        def lower(*operands: Any, **attrs: Any) -> Any:
            is_idle = idle and _are(operands[1:], idle)
            return operands[0] if is_idle else lazily(function, needs, opens, *operands, **attrs)

        return function

    return register


def _as_many(wanted: Value, *_: Any) -> Value:
    return wanted


def in_batches(wanted: Value, size: Value, *_: Any) -> Value:
    size = ops.apply("maximum", count_of(size), 1)
    return ops.where(wanted > ENDLESS // size, index(ENDLESS), wanted * size)


def _at_most(limit: Value, count: Value) -> Value:
    """A negative count means all."""
    return ops.where(count_of(count) < 0, limit, _minimum(count_of(count), limit))


def more_by(wanted: Value, count: Value) -> Value:
    return wanted + _at_most(ENDLESS - wanted, count)


def count_of(value: Value) -> Value:
    return ops.as_index(ops.with_rank(value, 0, "a count"))


def _minimum(first: Value, second: Value) -> Value:
    return ops.apply("minimum", first, second)


def quotient(size: Value, step: Value, round_up: Value | bool) -> Value:
    """An endless dataset stays so."""
    return ops.where(size >= ENDLESS, size, ops.where(ops.as_value(round_up), size + step - 1, size) // step)


def _declared(tensor: Value, shape: Shape | None) -> Value:
    """An iterator that keeps a tensor from an earlier run knows no more of it."""
    return ops.ensure_shape(tensor, shape=shape) if tensor.shape is None else tensor


@transformation()
def TensorSliceDataset(tensors: list[Value], *, output_shapes: Shapes) -> Value:
    shapes = [None if shape is None else (None, *shape) for shape in output_shapes]
    return Value(of_rows(list(map(_declared, tensors, shapes))))


@transformation()
def TensorDataset(tensors: list[Value], *, output_shapes: Shapes) -> Value:
    element = list(map(_declared, tensors, output_shapes))
    return Value(Dataset(index(1), lambda k: element))


@transformation()
def ListDataset(tensors: list[Value], *, output_types: Types) -> Value:
    held, count = empty_lists(output_types), len(output_types)
    for start in range(0, len(tensors), count):
        held = pushed(held, tensors[start : start + count])
    return Value(of_lists(held, output_types))


@transformation()
def RangeDataset(start: Value, stop: Value, step: Value, *, output_types: Types) -> Value:
    start, stop, step = map(count_of, (start, stop, step))
    ops.require(ops.apply("not_equal", step, 0), "the step of a range cannot be zero")
    span = _minimum(ops.apply("maximum", ops.where(step > 0, stop - start, start - stop), 0), index(ENDLESS))
    length = quotient(span, ops.apply("maximum", abs(step), 1), True)
    return Value(Dataset(length, lambda k: [ops.cast(start + k * step, dtype=output_types[0])], takes_vectors=True))


@lowers(*_TUNING, ignore=[name for op in _TUNING for name in getattr(definition_of(op), "attrs", ())])
def tuning(source: Value, *settings: Value) -> Value:
    """It keeps a shuffle from being fused with a repeat."""
    return Value(replace(source.type, passes=passes_of([source]))) if isinstance(source.type, Lazy) else source


@lowers("ParallelMapDataset", "ParallelMapDatasetV2", ignore=HINTS)
def MapDataset(source: Value, captured: list[Value], *threads: Value, f: FunctionRef, node: NodeContext) -> Value:
    captured = list(map(as_captured, captured))

    def call(element: Element) -> Element:
        return node.importer.call(f, [*element, *captured])

    def mapped(own: Value, _: list[Value]) -> Value:
        dataset = dataset_of(own)
        return Value(dataset.derived(dataset.length, lambda each, k: call(each.element(k))))

    def search(outer: Search, held: Element) -> Element:
        return replace(outer, step=lambda state, element: outer.step(state, call(element))).through(source, held)

    result = lazily(mapped, _as_many, 1, source, captured)
    return Value(replace(result.type, search=search)) if getattr(source.type, "search", None) else result


def _batches(
    source: Value, size: Value, drop: Value | bool, batch: Callable[[Dataset, Value, Value], Element]
) -> Value:
    length, size = dataset_of(source).length, count_of(size)
    ops.require(size > 0, "the size of a batch must be positive")
    keeps_rest = not drop if isinstance(drop, bool) else ops.apply("logical_not", ops.with_rank(drop, 0))
    count = quotient(length, ops.apply("maximum", size, 1), keeps_rest)

    def element(members: Dataset, k: Value) -> Element:
        return batch(members, k * size, _minimum(k * size + size, length))

    return Value(dataset_of(source).derived(count, element, lambda taken: taken * size))


@transformation("BatchDatasetV2", "ParallelBatchDataset", needs=in_batches)
def BatchDataset(source: Value, size: Value, *rest: Value, output_types: Types) -> Value:
    return _batches(source, size, rest[-1] if rest else False, partial(Dataset.stacked, types=output_types))


@transformation()
def RebatchDatasetV2(source: Value, sizes: Value, drop: Value, *, output_types: Types) -> Value:
    """The batches take the sizes in turn."""
    rows, sizes = dataset_of(UnbatchDataset(source, output_types=output_types)), ops.reshape(sizes, [-1])
    ops.require(sizes > 0, "the size of a batch must be positive")
    ends, turn = ops.scan(sizes, reduction="sum", axis=0), ops.as_index(ops.dim(sizes, 0))
    period = ops.apply("maximum", ends[-1], 1)
    rest = rows.length % period
    begun = ops.cast(ops.where(drop, ends <= rest, ends - sizes < rest), dtype=dtypes.INT64)

    def batch(rows: Dataset, k: Value) -> Element:
        stop = k // turn * period + ops.gather(ends, k % turn)
        return rows.stacked(stop - ops.gather(sizes, k % turn), _minimum(stop, rows.length), output_types)

    return Value(rows.derived(rows.length // period * turn + ops.reduce(begun, reduction="sum", axes=(0,)), batch))


@transformation()
def AssertCardinalityDataset(source: Value, count: Value) -> Value:
    ops.require(
        ops.apply("equal", DatasetCardinality(source), count), "the dataset's length is not the asserted", count
    )
    return source


@transformation("ExperimentalMapAndBatchDataset", needs=lambda wanted, _, *rest: in_batches(wanted, *rest))
def MapAndBatchDataset(
    source: Value,
    captured: list[Value],
    size: Value,
    threads: Value,
    drop: Value,
    *,
    f: FunctionRef,
    output_types: Types,
    node: NodeContext,
) -> Value:
    return BatchDataset(MapDataset(source, captured, f=f, node=node), size, drop, output_types=output_types)


@transformation("PaddedBatchDatasetV2", needs=in_batches)
def PaddedBatchDataset(
    source: Value, size: Value, shapes: list[Value], fillers: list[Value], drop: Value | bool = False
) -> Value:
    types = [filler.dtype for filler in fillers]

    def widen(widest: Element, element: Element) -> Element:
        return [ops.apply("maximum", each, ops.shape(part)) for each, part in zip(widest, element, strict=True)]

    def batch(dataset: Dataset, start: Value, stop: Value) -> Element:
        members = kept(Dataset(stop - start, lambda k: dataset.element(start + k)), types)
        widest = members.fold(widen, [shape * 0 for shape in shapes])
        sizes = [ops.where(shape < 0, most, shape) for shape, most in zip(shapes, widest, strict=True)]
        padded = Dataset(members.length, lambda k: list(map(_padded, members.element(k), sizes, fillers)))
        return padded.stacked(index(0), members.length, types)

    return _batches(source, size, drop, batch)


def _padded(part: Value, sizes: Value, filler: Value) -> Value:
    missing = sizes - ops.shape(part)
    ops.require(missing >= 0, "an element is larger than the shape that it is padded to")
    return ops.pad(part, ops.stack([missing * 0, missing], 1), ops.with_rank(filler, 0)) if part.rank else part


def _zipped(datasets: Sequence[Dataset]) -> Dataset:
    def ahead(count: Value) -> Dataset:
        return _zipped([each.prepared(count) for each in datasets])

    return Dataset(
        reduce(_minimum, (each.length for each in datasets)),
        lambda k: [part for each in datasets for part in each.element(k)],
        all(each.takes_vectors for each in datasets),
        ahead if any(each.ahead for each in datasets) else None,
        sum(each.sources for each in datasets),
    )


@transformation(needs=_as_many)
def ZipDataset(operands: list[Value]) -> Value:
    return Value(_zipped(list(map(dataset_of, operands))))


@lowers(ignore=HINTS)
def ConcatenateDataset(source: Value, other: Value) -> Value:
    other = shared(other)

    def start(wanted: Value) -> Value:
        first, passes = dataset_of(source, wanted), passes_of([other])
        before, rest = passes.numbers(), less_by(wanted, first.length)
        second, after = passes.aside(before, lambda: dataset_of(other, rest))
        passes.go_to([ops.where(rest > 0, *pair) for pair in zip(after, before, strict=True)])
        return _concatenated(first, second)

    is_lazy = isinstance(source.type, Lazy) or isinstance(other.type, Lazy)
    return Value(Lazy(start, passes_of([source], [other]))) if is_lazy else start(index(ENDLESS))


def _concatenated(first: Dataset, second: Dataset) -> Value:
    def element(k: Value) -> Any:
        return ops.branch(k < first.length, [lambda: second.element(k - first.length), lambda: first.element(k)])

    length = first.length + _minimum(second.length, ENDLESS - first.length)
    return Value(Dataset(length, element, sources=first.sources + second.sources))


@transformation(needs=_at_most, idle=[-1])
def TakeDataset(source: Value, count: Value) -> Value:
    return Value(replace(dataset_of(source), length=_at_most(dataset_of(source).length, count)))


@transformation(needs=more_by, idle=[0])
def SkipDataset(source: Value, count: Value) -> Value:
    dataset = dataset_of(source)
    skipped = _at_most(dataset.length, count)
    return Value(dataset.reindexed(less_by(dataset.length, skipped), lambda k: k + skipped))


@lowers(ignore=HINTS)
def RepeatDataset(source: Value, count: Value, *, output_types: Types) -> Value:
    count = count_of(count)
    if not isinstance(source.type, Lazy) or not is_reshuffled(source):
        return lazily(_repeated, _as_many, 1, source, count)
    own, times = source.type.passes, count.item()
    passes = replace(own, in_loops=True, is_shuffle=own.is_shuffle and times == 1)
    if times < 0:
        return Value(Lazy(lambda wanted: Value(_endless_epochs(source, count, output_types, wanted)), passes))

    def search(outer: Search, held: Element) -> Element:
        held = Dataset(count, lambda k: []).fold(lambda state, _: outer.through(source, state), held, outer.wanted)
        own.end_repeat(times, outer.lacking(held) > 0)
        return held

    return Value(Lazy(partial(_collected, search, output_types), passes, search))


def _repeated(source: Value, count: Value) -> Value:
    dataset = replace(dataset_of(source), ahead=None)
    return Value(dataset.reindexed(_repeated_length(dataset, count), lambda k: k % _period(dataset)))


def _endless_epochs(source: Value, count: Value, types: Types, wanted: Value) -> Dataset:
    """Every epoch is taken to use as many passes of each shuffle as the first."""
    memo, passes, is_on = memos.memo_new(), passes_of([source]), is_optimised.get()

    def begun(epoch: Value) -> Dataset:
        with remembering(memo, epoch), optimising(is_on):
            return dataset_of(source, wanted)

    before, first, after = passes.numbers(), begun(index(0)), passes.numbers()
    period = _period(first)

    def numbers_at(epoch: Value) -> Element:
        return [start + epoch * (stop - start) for start, stop in zip(before, after, strict=True)]

    def go_past_wanted() -> Element:
        passes.go_to(numbers_at((wanted - 1) // period))
        dataset_of(source, (wanted - 1) % period + 1)
        return []

    def go_past(numbers: Element) -> Element:
        passes.go_to([ops.apply("maximum", *pair) for pair in zip(numbers, passes.numbers(), strict=True)])
        return []

    def in_epoch(epoch: Value, k: Value) -> Element:
        dataset, reached = passes.aside(numbers_at(epoch), partial(begun, epoch))
        # If it is not known how many are wanted, the elements that are taken tell how many passes are used.
        ops.branch(wanted >= ENDLESS, [list, lambda: memos.remembered(memo, epoch, 0, partial(go_past, reached))])
        advice = "the passes of a shuffled dataset differ in length, so its repeat() needs a count"
        ops.require(ops.apply("equal", dataset.length, first.length), advice)
        return dataset.element(k % period)

    def element(k: Value) -> Any:
        if not k.rank:
            return in_epoch(k // period, k)
        epoch, singly = k[0] // period, Dataset(ops.as_index(ops.dim(k, 0)), lambda j: element(ops.gather(k, j)))
        is_in_one = ops.reduce(ops.apply("equal", k // period, epoch), reduction="all", axes=(0,))
        return ops.branch(
            is_in_one, [lambda: singly.stacked(index(0), singly.length, types), lambda: in_epoch(epoch, k)]
        )

    ops.branch((wanted > period) & (wanted < ENDLESS), [list, go_past_wanted])
    return Dataset(_repeated_length(first, count), element, first.takes_vectors, sources=first.sources)


def _period(dataset: Dataset) -> Value:
    return ops.apply("maximum", dataset.length, 1)


def _repeated_length(dataset: Dataset, count: Value) -> Value:
    is_endless = ops.apply("logical_or", count < 0, count > ENDLESS // _period(dataset))
    return ops.where(is_endless, _minimum(dataset.length, index(1)) * ENDLESS, dataset.length * count)


def kept(dataset: Dataset, types: Sequence[DType]) -> Dataset:
    return of_lists(dataset.fold(pushed, empty_lists(types)), types)


@lowers("CacheDatasetV2", ignore=HINTS)
def CacheDataset(source: Value, file: Value, *cache: Value, output_types: Types) -> Value:
    """In memory, whatever file it names."""
    dataset = dataset_of(source)
    return Value(dataset if dataset.is_endless else kept(dataset, output_types))


@lowers()
def DummyMemoryCache() -> Value:
    return stand_in(ListType())


def _collected(search: Callable[[Search, Element], Element], types: Types, wanted: Value) -> Value:
    return Value(of_lists(search(Search(pushed, wanted), empty_lists(types)), types))


@lowers(ignore=HINTS)
def FilterDataset(
    source: Value, captured: list[Value], *, predicate: FunctionRef, output_types: Types, node: NodeContext
) -> Value:
    captured = list(map(as_captured, captured))

    def keeps(element: Element) -> Value:
        (verdict,) = node.importer.call(predicate, [*element, *captured])
        return verdict

    def search(own: Value, outer: Search, held: Element) -> Element:
        def step(state: Element, element: Element) -> Any:
            return ops.branch(keeps(element), [lambda: state, lambda: outer.step(state, element)])

        return outer.feeding(step).through(own, held)

    def note(state: Element, element: Element) -> Element:
        k, count, positions = state
        verdict = ops.cast(ops.with_rank(keeps(element), 0, "the predicate"), dtype=dtypes.INT64)
        return [k + 1, count + verdict, ops.scatter(positions, count, k, combiner="replace")]

    def passing(dataset: Dataset, wanted: Value) -> Element:
        most = _minimum(dataset.length, wanted)
        room = ops.zeros([ops.where(most < ENDLESS, most, index(0))], dtypes.INT64)
        _, count, positions = dataset.fold(note, [index(0), index(0), room], wanted, lambda state: state[1])
        return [positions[:count]]

    def start(wanted: Value) -> Value:
        own = source if Search(pushed, wanted).enters(source) else Value(dataset_of(source))
        if isinstance(own.type, Dataset) and own.type.takes_vectors:  # so their positions are cheaper to keep
            return own.type.picked(once(partial(passing, own.type, wanted))[0])
        return _collected(partial(search, own), output_types, wanted)

    return Value(Lazy(start, passes_of([source], captured), partial(search, source)))


@transformation()
def TakeWhileDataset(source: Value, captured: list[Value], *, predicate: FunctionRef, node: NodeContext) -> Value:
    dataset = dataset_of(source)

    def goes_on(k: Value) -> Any:
        test = lambda: node.importer.call(predicate, [*dataset.element(k), *captured])  # noqa: E731
        return ops.branch(k < dataset.length, [lambda: [ops.constant(False)], test])[0]

    return Value(replace(dataset, length=once(lambda: ops.loop(goes_on, lambda k: [k + 1], [index(0)]))[0]))


def flattened(source: Value, inner: Callable[[Element], Value], types: Types, captured: Element = ()) -> Value:
    """`inner` gives a dataset for each element."""

    def search(outer: Search, held: Element) -> Element:
        def step(state: Element, element: Element) -> Element:
            return outer.through(inner(element), state)

        return outer.feeding(step, is_loop=True).through(source, held)

    return Value(Lazy(partial(_collected, search, types), passes_of([source], captured), search))


@lowers(ignore=HINTS)
def FlatMapDataset(
    source: Value, captured: list[Value], *, f: FunctionRef, output_types: Types, node: NodeContext
) -> Value:
    captured = list(map(as_captured, captured))
    return flattened(source, lambda element: node.importer.call(f, [*element, *captured])[0], output_types, captured)


@lowers("ExperimentalUnbatchDataset", ignore=HINTS)
def UnbatchDataset(source: Value, *, output_types: Types) -> Value:
    return flattened(source, lambda element: Value(of_rows(element)), output_types)


@transformation("ExperimentalScanDataset", needs=_as_many)
def ScanDataset(
    source: Value,
    initial: list[Value],
    captured: list[Value],
    *,
    f: FunctionRef,
    output_types: Types,
    node: NodeContext,
) -> Value:
    dataset, count = dataset_of(source), len(initial)

    def advance(state: Element, element: Element) -> Element:
        return node.importer.call(f, [*state[:count], *element, *captured])

    def step(state: Element, element: Element) -> Element:
        results = advance(state, element)
        return [*results[:count], *pushed(state[count:], results[count:])]

    def state_at(k: Value) -> Element:
        return replace(dataset, length=k).fold(lambda *both: advance(*both)[:count], initial)

    def found(length: Value) -> Element:
        return replace(dataset, length=length).fold(step, [*initial, *empty_lists(output_types)])[count:]

    is_endless = dataset.length >= ENDLESS
    known = found(ops.where(is_endless, index(0), dataset.length))
    in_turn = resumable(state_at, lambda k, state: advance(state, dataset.element(k)))

    def element(k: Value) -> Any:
        return ops.branch(is_endless, [partial(of_lists(known, output_types).element, k), partial(in_turn, k)])

    def ahead(length: Value) -> Dataset:
        held: Any = ops.branch(is_endless, [lambda: known, partial(found, length)])
        return of_lists(held, output_types)

    return Value(Dataset(dataset.length, element, ahead=ahead, sources=dataset.sources))


def at_once(build: Callable[[], Built]) -> Built:
    """A node that takes from a dataset cannot wait for more to be known: the dataset belongs to this graph."""
    try:
        return build()
    except UnsupportedError as error:
        raise UnsupportedError(error.reason).at(error.node, error.op) from None


@lowers(ignore=HINTS)
def ReduceDataset(
    source: Value, initial: list[Value], captured: list[Value], *, f: FunctionRef, node: NodeContext
) -> Element:
    def step(state: Element, element: Element) -> Element:
        return node.importer.call(f, [*state, *element, *captured])

    with optimising(True):
        return at_once(lambda: dataset_of(source).fold(step, initial))


@lowers(ignore=HINTS)
def DatasetToSingleElement(source: Value) -> Element:
    with optimising(False):
        dataset = at_once(lambda: dataset_of(source))
        ops.require(ops.apply("equal", dataset.length, 1), "the dataset must have exactly one element")
        return at_once(lambda: dataset.element(index(0)))


@lowers()
def InitializeTableFromDataset(handle: Value, source: Value) -> None:
    types = [each.dtype for each in tables.contents_of(handle)]
    dataset = at_once(lambda: dataset_of(source))
    tables.table_load(
        handle, *at_once(lambda: dataset.prepared(dataset.length).stacked(index(0), dataset.length, types))
    )


@lowers(ignore=HINTS)
def DatasetCardinality(source: Value) -> Value:
    """Exact even where TensorFlow says that it does not know."""
    passes = passes_of([source])
    length = passes.aside(passes.numbers(), lambda: at_once(lambda: dataset_of(source)).length)[0]
    return ops.where(length >= ENDLESS, ops.constant(-1, dtypes.INT64), length)
