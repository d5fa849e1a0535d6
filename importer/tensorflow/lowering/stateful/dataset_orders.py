"""The transformations of tf.data that pick, reorder or group elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.stateful import random
from tfthaw.importer.tensorflow.dataset_passes import Passes, new_counter, next_pass
from tfthaw.importer.tensorflow.datasets import (
    ENDLESS,
    Dataset,
    Element,
    Lazy,
    dataset_of,
    empty_lists,
    index,
    less_by,
    of_lists,
    of_rows,
    once,
    passes_of,
    pushed,
    resumable,
    shared,
)
from tfthaw.importer.tensorflow.lowering.hosted import typed, vector_type
from tfthaw.importer.tensorflow.lowering.numeric.random import UINT64, own_source
from tfthaw.importer.tensorflow.lowering.stateful.datasets import (
    HINTS,
    Types,
    count_of,
    flattened,
    in_batches,
    kept,
    lazily,
    more_by,
    quotient,
    transformation,
)
from tfthaw.importer.tensorflow.lowering.stateful.lists import OptionalNone
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.importer.tensorflow.source import FunctionRef
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import INT64, DType
from tfthaw.kernels.host.sampling import orders

_POSITIONS = vector_type(INT64)


def _stacked(held: Value, dtype: DType = INT64) -> Value:
    return lists.list_stack(held, lists.encode_shape(()), dtype=dtype)


def _each(dataset: Dataset, scalar: Callable[[Element], Element], dtype: DType = INT64) -> Value:
    """A vector with a value for each element."""
    held = partial(dataset.fold, lambda held, element: pushed(held, scalar(element)))
    return once(lambda: [_stacked(held(empty_lists([dtype]))[0], dtype)])[0]


def _words(seeds: Value, count: Value, skipped: Value | int = 0) -> Value:
    """The start of TensorFlow's stream for two seeds, after some blocks of four words."""
    stream = ops.cast(ops.concat(ops.as_index(ops.as_value(skipped))[None], seeds[::-1], axis=0), dtype=UINT64)
    return random.stateless_random(stream, count[None], distribution="bits", dtype=dtypes.from_name("uint32"))


@lowers()
def DummySeedGenerator() -> Value:
    return OptionalNone()


@lowers("ShuffleDatasetV3", ignore=HINTS)
def ShuffleDataset(
    source: Value,
    size: Value,
    seed: Value,
    seed2: Value,
    *generator: Value,
    reshuffle_each_iteration: bool,
    node: NodeContext,
) -> Value:
    source, size = shared(source), count_of(size)

    def shuffled(own: Value, size: Value, *, seeds: Callable[[], Value]) -> Value:
        dataset = dataset_of(own)
        if dataset.is_endless:
            raise UnsupportedError("a dataset that has no end cannot be shuffled: shuffle() it before repeat()")
        room = ops.where(ops.apply("equal", size, -2), dataset.length + 1, size)  # the unknown cardinality means all
        ops.require(room > 0, "the buffer of a shuffle must have a positive size")
        (order,) = once(lambda: typed(orders.shuffled, [_POSITIONS], _words(seeds(), dataset.length), room))
        return dataset.picked(order)

    def make(seeds: Callable[[], Value]) -> Any:
        return lazily(shuffled, lambda wanted, _: more_by(wanted, size - 1), 0, source, size, seeds=seeds)

    upstream = replace(passes_of([], [source]), is_shuffle=True)
    return _seeded(make, seed, seed2, reshuffle_each_iteration, node, upstream)


@transformation("RandomDatasetV2")
def RandomDataset(
    seed: Value, seed2: Value, *generator: Value, rerandomize_each_iteration: bool = False, node: NodeContext
) -> Value:
    def numbers(build_seeds: Callable[[], Value]) -> Value:
        seeds = build_seeds()
        return Value(
            Dataset(
                index(ENDLESS), lambda k: [ops.cast(ops.gather(_words(seeds, index(4), k // 4), k % 4), dtype=INT64)]
            )
        )

    return _seeded(numbers, seed, seed2, rerandomize_each_iteration, node, Passes())


def _seeded(
    make: Callable[[Callable[[], Value]], Value],
    seed: Value,
    seed2: Value,
    again: bool,
    node: NodeContext,
    upstream: Passes,
) -> Value:
    """The dataset for two seeds. If it is made `again`, each pass takes two words of their stream as its own."""
    seeds = ops.vector([count_of(seed), count_of(seed2)])
    if seeds.const is None or not seeds.const.any():
        drawn = own_source(node)(ops.as_value([2]), distribution="bits", dtype=INT64)
        seeds = ops.where(ops.reduce(ops.apply("equal", seeds, 0), reduction="all", axes=(0,)), drawn, seeds)
    if not again:
        return make(lambda: seeds)
    counter = new_counter(node.name)

    def start(_: Value) -> Value:
        number = next_pass(counter)
        return make(lambda: ops.cast(_words(seeds, 2 * (number % 2) + 2, number // 2)[-2:], dtype=INT64))

    return Value(Lazy(start, replace(upstream, counters=(*upstream.counters, counter), opened=(counter,))))


def _every(dataset: Dataset, first: Value, step: Value) -> Value:
    length = less_by(dataset.length, first)
    return Value(dataset.reindexed(quotient(length, ops.apply("maximum", step, 1), True), lambda k: first + k * step))


def _in_shard(wanted: Value, count: Value, position: Value) -> Value:
    return more_by(in_batches(less_by(wanted, index(1)), count), count_of(position) + 1)


@transformation(needs=_in_shard, idle=[1, 0])
def ShardDataset(source: Value, count: Value, position: Value) -> Value:
    count, position = count_of(count), count_of(position)
    ops.require((position >= 0) & (position < count), "the index of a shard must be below their number")
    return _every(dataset_of(source), position, count)


@transformation()
def WindowDataset(
    source: Value, size: Value, shift: Value, stride: Value, drop: Value, *, output_types: Types
) -> Value:
    """Each component of an element is a dataset."""
    dataset, (size, shift, stride) = dataset_of(source), map(count_of, (size, shift, stride))
    ops.require((size > 0) & (shift > 0) & (stride > 0), "the size, shift and stride of a window must be positive")
    span = (size - 1) * stride + 1
    starts = ops.where(drop, less_by(dataset.length, span - 1), dataset.length)

    def component(own: Dataset, start: Value, position: int) -> Value:
        stop = ops.apply("minimum", start + span, dataset.length)
        part = replace(own, length=stop, element=lambda k: [own.element(k)[position]], ahead=None)
        return _every(part, start, stride)

    def window(own: Dataset, k: Value) -> Element:
        return [component(own, k * shift, each) for each in range(len(output_types))]

    count = quotient(starts, ops.apply("maximum", shift, 1), True)
    return Value(dataset.derived(count, window, lambda taken: (taken - 1) * shift + span))


@transformation("ParallelInterleaveDatasetV4")
def InterleaveDataset(
    source: Value,
    captured: list[Value],
    cycle: Value,
    block: Value,
    *tuning: Value,
    f: FunctionRef,
    output_types: Types,
    node: NodeContext,
) -> Value:
    def step(held: Element, element: Element) -> Element:
        inner = dataset_of(node.importer.call(f, [*element, *captured])[0])
        return [*pushed(held[:1], [inner.length]), *inner.fold(pushed, held[1:])]

    lengths, *held = dataset_of(source).fold(step, empty_lists([INT64, *output_types]))
    (order,) = once(lambda: typed(orders.interleaved, [_POSITIONS], _stacked(lengths), *map(count_of, (cycle, block))))
    return of_lists(held, output_types).picked(order)


@transformation(opens=2)
def DirectedInterleaveDataset(selector: Value, operands: list[Value], *, stop_on_empty_dataset: bool) -> Value:
    choices, datasets = dataset_of(selector), list(map(dataset_of, operands))
    lengths, numbers = ops.vector([each.length for each in datasets]), ops.constant(range(len(datasets)), INT64)
    beginning = [index(0), numbers * 0]

    def order(limit: Value, start: Element = beginning) -> Element:
        """The numbers of choices made and of elements taken; then each element's dataset, and its position there."""

        def goes_on(k: Value, taken: Value, is_over: Value, *held: Value) -> Value:
            has_more = ops.reduce(taken < lengths, reduction="any", axes=(0,))
            return (k < choices.length) & (lists.list_length(held[0]) < limit) & has_more & ~is_over

        def step(k: Value, taken: Value, is_over: Value, *held: Value) -> Element:
            which = count_of(choices.element(k)[0])
            position = ops.gather(taken, which)
            is_there = position < ops.gather(lengths, which)
            taken += ops.cast(ops.apply("equal", numbers, which) & is_there, dtype=INT64)
            following: Any = ops.branch(is_there, [lambda: held, lambda: pushed(held, [which, position])])
            return [k + 1, taken, ~is_there & stop_on_empty_dataset, *following]

        k, taken, _, *held = ops.loop(goes_on, step, [*start, ops.constant(False), *empty_lists([INT64] * 2)])
        return [k, taken, *map(_stacked, held)]

    never_end = ops.reduce(lengths >= ENDLESS, reduction="all" if stop_on_empty_dataset else "any", axes=(0,))
    is_endless = never_end & (choices.length >= ENDLESS)
    known = once(lambda: order(ops.where(is_endless, index(0), index(ENDLESS)))[2:])
    in_turn = resumable(lambda k: order(k)[:2], lambda k, start: order(index(1), start))

    def chosen(so_far: Element, k: Value) -> Any:
        which, position = (ops.gather(each, k) for each in so_far)
        return ops.branch(ops.cast(which, dtype=dtypes.INT32), [partial(each.element, position) for each in datasets])

    def element(k: Value) -> Any:
        found: Any = ops.branch(is_endless, [lambda: [*known, k], lambda: [*in_turn(k), index(0)]])
        return chosen(found[:2], found[2])

    length = ops.where(is_endless, index(ENDLESS), ops.as_index(ops.dim(known[0], 0)))
    sources = choices.sources + sum(each.sources for each in datasets)

    def ahead(count: Value) -> Dataset:
        so_far: Any = ops.branch(is_endless, [lambda: known, lambda: order(count)[2:]])
        return Dataset(length, partial(chosen, so_far), sources=sources)

    return Value(Dataset(length, element, ahead=ahead, sources=sources))


@transformation()
def GroupByWindowDataset(
    source: Value,
    for_key: list[Value],
    for_reduce: list[Value],
    for_size: list[Value],
    *,
    key_func: FunctionRef,
    reduce_func: FunctionRef,
    window_size_func: FunctionRef,
    output_types: Types,
    node: NodeContext,
) -> Value:
    call = node.importer.call
    kinds: Sequence[DType] = node.importer.source.graph.function(key_func).argument_dtypes
    dataset = kept(dataset_of(source), kinds[: len(kinds) - len(for_key)])
    keys = _each(dataset, lambda element: call(key_func, [*element, *for_key]))
    key_at = replace(dataset, element=lambda k: [ops.gather(keys, k)])
    sizes = _each(key_at, lambda key: call(window_size_func, [*key, *for_size]))
    order, splits = once(lambda: typed(orders.grouped, [_POSITIONS] * 2, keys, sizes))

    def reduced(bounds: Element) -> Value:
        members = order[bounds[0] : bounds[1]]
        return call(reduce_func, [ops.gather(keys, members[0]), dataset.picked(members), *for_reduce])[0]

    windows = Dataset(ops.as_index(ops.dim(splits, 0)) - 1, lambda k: [ops.gather(splits, k + side) for side in (0, 1)])
    return flattened(Value(windows), reduced, output_types)


@transformation()
def UniqueDataset(source: Value, *, output_types: Types) -> Value:
    dataset = dataset_of(source)

    def build() -> Any:
        """Only `_each` copes with no elements, and with no end."""
        singly = lambda: [_each(dataset, list, output_types[0])]  # noqa: E731
        at_once = partial(dataset.stacked, index(0), dataset.length, output_types)
        is_plain = (dataset.length > 0) & (dataset.length < ENDLESS)
        return ops.branch(is_plain, [singly, at_once]) if dataset.takes_vectors else singly()

    (values,) = once(build)
    return of_rows([values]).picked(once(lambda: typed(orders.firsts, [_POSITIONS], values))[0])
