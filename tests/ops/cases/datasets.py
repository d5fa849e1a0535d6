"""tf.data pipelines that start from tensors, serialised sparse tensors, and gradients that a graph takes itself."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function

from tests.ops.table import Data, apply, const, graph, op

data = Data(160)
ROWS, LABELS = data(7, 3), data(7, dtype="int32")
Dataset = tf2.data.Dataset


def digest(dataset):
    """A number that depends on every element, on their order and on their sizes."""

    def step(total, element):
        parts = [tf.reshape(tf.cast(part, tf.float32), [-1]) for part in tf.nest.flatten(element)]
        flat = tf.concat([[1.0], *parts], 0)
        return total * 0.75 + tf.reduce_sum(flat * tf.cast(tf.range(tf.size(flat)) + 1, tf.float32))

    return dataset.reduce(0.0, step)


def pipeline(name, transform):
    def build(rows, labels):
        return digest(transform(Dataset.from_tensor_slices(rows), Dataset.from_tensor_slices(labels), rows))

    return graph(name, build, ROWS, LABELS, shapes=[[None, 3], [None]])


def raw(dataset, name, *inputs, like=None, **attrs):
    """Through an op that the Python API does not make."""
    like = like or dataset
    variant = apply(name, tf2.data.experimental.to_variant(dataset), *inputs, **like._flat_structure, **attrs)
    return tf2.data.experimental.from_variant(variant, like.element_spec)


def wide(value):
    return tf.constant(value, tf.int64)


@function.Defun(tf.float32)
def square(row):
    return row * row


@function.Defun(tf.float32, tf.float32)
def running_sum(total, row):
    return total + tf.reduce_sum(row), row + total


def prefixes(labels):
    return labels.map(lambda label: tf.range(abs(label) % 4))


PIPELINES = {
    "slices": lambda x, y, rows: x,
    "tensors": lambda x, y, rows: Dataset.from_tensors((rows, 2)),
    "range": lambda x, y, rows: Dataset.range(2, tf.size(rows, out_type=tf.int64), 3),
    "range_down": lambda x, y, rows: Dataset.range(9, -3, -4, output_type=tf.float32),
    "range_empty": lambda x, y, rows: Dataset.range(3, 1),
    "map_captures": lambda x, y, rows: x.map(lambda row: row - rows[0]),
    "map_parallel": lambda x, y, rows: x.map(tf.tanh, num_parallel_calls=2).prefetch(1),
    "map_parallel_old": lambda x, y, rows: raw(x, "ParallelMapDataset", [], 2, f=square),
    "batch": lambda x, y, rows: x.batch(3),
    "batch_whole": lambda x, y, rows: x.map(tf.exp).batch(3, drop_remainder=True),
    "batch_parallel": lambda x, y, rows: x.batch(2, num_parallel_calls=2).batch(1),
    "map_and_batch": lambda x, y, rows: x.apply(tf2.data.experimental.map_and_batch(tf.sin, 4)),
    "padded": lambda x, y, rows: Dataset.zip(prefixes(y), y).padded_batch(3, padding_values=(7, 0)),
    "padded_fixed": lambda x, y, rows: prefixes(y).padded_batch(2, [5], drop_remainder=True),
    "zip": lambda x, y, rows: Dataset.zip(x, y.skip(2)).batch(2),
    "zip_rows": lambda x, y, rows: Dataset.zip(x, y).take(5).batch(2),
    "enumerate": lambda x, y, rows: x.enumerate(3),
    "concatenate": lambda x, y, rows: x.take(2).concatenate(x.skip(5)).take(-1),
    "repeat": lambda x, y, rows: x.repeat(2).batch(5),
    "repeat_endless": lambda x, y, rows: x.repeat().batch(4).skip(1).take(3),
    "cache": lambda x, y, rows: x.map(tf.cos).cache().repeat(2),
    "filter": lambda x, y, rows: y.filter(lambda label: label > 0).batch(2),
    "filter_all": lambda x, y, rows: x.filter(lambda row: row[0] > 9),
    "take_while": lambda x, y, rows: x.take_while(lambda row: tf.reduce_any(tf.not_equal(row, rows[4]))),
    "flat_map": lambda x, y, rows: prefixes(y).flat_map(Dataset.from_tensor_slices),
    "unbatch": lambda x, y, rows: x.batch(3).unbatch().unbatch(),
    "scan": lambda x, y, rows: x.scan(rows[0], lambda total, row: (total + row, (total * row, 1))),
    "scan_old": lambda x, y, rows: raw(x, "ExperimentalScanDataset", [0.5], [], f=running_sum),
    "counter": lambda x, y, rows: Dataset.zip(Dataset.counter(3, 2), x),
    "options": lambda x, y, rows: raw(raw(x.with_options(tf2.data.Options()), "ModelDataset"), "FinalizeDataset"),
    "optimised": lambda x, y, rows: raw(
        raw(x, "OptimizeDataset", tf.constant([], tf.string)), "MaxIntraOpParallelismDataset", wide(1)
    ),
    "optimised_v2": lambda x, y, rows: raw(
        raw(x, "OptimizeDatasetV2", *[tf.constant([], tf.string)] * 3), "PrivateThreadPoolDataset", wide(1)
    ),
    "list": lambda x, y, rows: tf2.data.experimental.from_list([(rows[:1], 1), (rows[2:], 5), (-rows, 0)]),
    "rebatch": lambda x, y, rows: x.batch(4).rebatch(3),
    "rebatch_in_turn": lambda x, y, rows: x.repeat(2).batch(4).rebatch([1, 3, 2]),
    "rebatch_whole": lambda x, y, rows: x.repeat(2).batch(4).rebatch([3, 3], drop_remainder=True),
    "unbatch_old": lambda x, y, rows: raw(x.batch(2), "ExperimentalUnbatchDataset", like=x),
    "map_and_batch_old": lambda x, y, rows: raw(
        x, "ExperimentalMapAndBatchDataset", [], wide(2), wide(1), False, f=square, like=x.batch(2)
    ),
    "cache_old": lambda x, y, rows: raw(x, "CacheDataset", ""),
    "cache_v2": lambda x, y, rows: raw(x, "CacheDatasetV2", "", apply("DummyMemoryCache")),
}
CASES = [pipeline(name, transform) for name, transform in PIPELINES.items()]


def padded_old(rows):
    dataset = Dataset.from_tensor_slices(rows)
    variant = apply(
        "PaddedBatchDataset", dataset._variant_tensor, wide(2), [wide([4])], [1.0], output_shapes=[[None, 4]]
    )
    return digest(tf2.data.experimental.from_variant(variant, tf.TensorSpec([None, 4])))


def started(make):
    """Two elements, from an iterator that is started in the same run."""

    def build(rows):
        dataset = Dataset.from_tensor_slices(rows).map(lambda row: row * 2).batch(4)
        handle, *deleter = tf.nest.flatten(make(dataset._flat_structure))
        with tf.control_dependencies([apply("MakeIterator", dataset._variant_tensor, handle)]):
            first = apply("IteratorGetNext", handle, **dataset._flat_structure)
        with tf.control_dependencies(first):
            second = apply("IteratorGetNextSync", handle, **dataset._flat_structure)
        with tf.control_dependencies(second):
            return [first, second, *(apply("DeleteIterator", handle, each) for each in deleter)]

    return build


def started_apart():
    iterator = tf.data.make_initializable_iterator(Dataset.from_tensor_slices(tf.exp(ROWS)).repeat().batch(3))
    tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator.get_next()


@tf2.function
def loops(rows):
    total, batches = 0.0, iter(Dataset.from_tensor_slices(rows).batch(2))
    first = next(batches)
    for batch in batches:
        total = total * 2 + tf.reduce_sum(batch)
    for row in Dataset.from_tensor_slices(rows):
        total += row[1]
    return first, total


def counted(rows, count):
    dataset = Dataset.from_tensor_slices(rows)
    return digest(dataset.skip(count).shard(count, 1).concatenate(dataset).take(count * 3))


def sized(rows):
    dataset = Dataset.from_tensor_slices(rows)
    return dataset.batch(2).cardinality(), dataset.repeat().cardinality(), dataset.batch(9).get_single_element()


CASES += [
    # TensorFlow no longer runs the first versions of these.
    pipeline("batch_old", lambda x, y, rows: raw(x, "BatchDataset", wide(3), like=x.batch(3))).but(
        reference=pipeline("", PIPELINES["batch"]).build
    ),
    graph(
        "padded_old",
        padded_old,
        ROWS,
        reference=lambda x: digest(Dataset.from_tensor_slices(x).padded_batch(2, [4], 1.0)),
    ),
    *(
        graph(name, started(lambda types, name=name: apply(name, **types)), ROWS, runs=2)
        for name in ("AnonymousIteratorV2", "AnonymousIteratorV3")
    ),
    *(
        graph(name, started(lambda types, name=name: apply(name, shared_name="", container="", **types)), ROWS, runs=2)
        for name in ("Iterator", "IteratorV2")
    ),
    graph("past_the_end", started(lambda types: apply("AnonymousIteratorV3", **types)), ROWS[:3], fails=True),
    graph("started_apart", started_apart, runs=4),
    graph("one_shot", lambda: tf.data.make_one_shot_iterator(Dataset.range(7).batch(3)).get_next(), runs=3),
    graph("loops", loops, ROWS, shapes=[[None, 3]]),
    graph("sizes", sized, ROWS, shapes=[[None, 3]]),
    graph("counted", counted, ROWS, np.int64(2)),
    graph("not_single", lambda rows: Dataset.from_tensor_slices(rows).get_single_element(), ROWS, fails=True),
]

# ---- Sparse tensors

INDICES, SHAPE = np.array([[0, 1, 0], [0, 2, 1], [2, 0, 1]], np.int64), np.array([4, 3, 2], np.int64)


def there_and_back(*parts):
    many, one = apply("SerializeManySparse", *parts), apply("SerializeSparse", *parts)
    dtype, other = parts[1].dtype, apply("SerializeSparse", parts[0][:1], parts[1][:1], parts[2] + [1, -1, 0])
    return [
        apply("DeserializeManySparse", many, dtype=dtype),
        apply("DeserializeSparse", tf.reshape(many, [2, 2, 3]), dtype=dtype),
        apply("DeserializeSparse", one, dtype=dtype),
        apply("DeserializeSparse", one[None], dtype=dtype),
        apply("DeserializeSparse", tf.stack([one, other]), dtype=dtype),
    ]


for values in (data(3), data(3, dtype="int64"), np.array([b"a", b"", b"bc"], object)):
    CASES += [
        op("SerializeSparse", INDICES, values, SHAPE),
        op("SerializeManySparse", INDICES, values, const(SHAPE)),
        graph("there_and_back", there_and_back, INDICES, values, SHAPE),
    ]
CASES.append(op("DeserializeSparse", [b"x", b"y", b"z"], dtype=tf.float32).failing())

# ---- SymbolicGradient


@function.Defun(tf.float32, tf.float32)
def layer(x, w):
    return tf.tanh(tf.matmul(x, w)), x * x


@function.Defun(tf.float32, tf.float32)
def tripled(x, dy):
    return dy * 3


@function.Defun(tf.float32, grad_func=tripled)
def with_own_gradient(x):
    return tf.round(x)


def through_function(x, w):
    y, z = layer(x, w)
    return tf.gradients([y * y, z], [x, w])


def of_an_op(x, w, dy):
    f = tf.NameAttrList(name="Mul", attr={"T": tf.AttrValue(type=tf.float32.as_datatype_enum)})
    return apply("SymbolicGradient", [x, w, dy], Tout=[tf.float32] * 2, f=f)


def of_a_function_with_its_own(x, dy):
    with_own_gradient(x)
    return apply("SymbolicGradient", [x, dy], Tout=[tf.float32], f=tf.NameAttrList(name=with_own_gradient.name))


CASES += [
    graph("SymbolicGradient", through_function, data(2, 3), data(3, 4)),
    graph("SymbolicGradient", of_an_op, data(2, 3), data(3), data(2, 3)),
    graph("SymbolicGradient", of_a_function_with_its_own, data(3), data(3)),
]


# ---- Other orders, and elements that are not dense


def twice(rows):
    shuffled = Dataset.from_tensor_slices(rows).shuffle(4, seed=5).batch(2)
    return digest(shuffled), digest(shuffled)


def ragged(labels):
    return tf.ragged.range(abs(labels) % 4)


def sparse(rows):
    return Dataset.from_tensor_slices(tf.sparse.from_dense(tf.nn.relu(rows)))


@tf2.function
def pairs(rows, labels):
    total = 0.0
    for row, label, rest in iter(Dataset.from_tensor_slices((rows, labels, rows[:, 0])).batch(2)):
        total = total * 2 + tf.reduce_sum(row * tf.cast(label, tf.float32)[:, None]) + rest[0]
    return total


def in_function(name, transform):
    return pipeline(name, transform).but(build=tf2.function(pipeline(name, transform).build, autograph=False), runs=2)


def interleaving(cycle, block, **options):
    return lambda x, y, rows: y.interleave(
        lambda k: Dataset.range(wide(10), tf.cast(abs(k) % 5 + 10, tf.int64)).map(lambda n: n * tf.cast(k, tf.int64)),
        cycle,
        block,
        **options,
    )


def as_batches(*windows):
    return Dataset.zip(*(window.batch(9) for window in windows))


ORDERS = {
    "shuffle": lambda x, y, rows: x.shuffle(3, seed=1),
    "shuffle_fixed": lambda x, y, rows: x.shuffle(9, seed=2, reshuffle_each_iteration=False).repeat(2),
    "shuffle_epochs": lambda x, y, rows: y.shuffle(9, seed=3).filter(lambda k: k > -5).batch(2).repeat(3),
    "shuffle_endless": lambda x, y, rows: x.shuffle(5, seed=4).map(tf.sin).repeat().batch(4).take(5),
    "shuffle_cached": lambda x, y, rows: Dataset.zip(x.shuffle(5, seed=4), y).cache().repeat(2),
    "shard": lambda x, y, rows: x.shard(3, 1).concatenate(x.repeat().shard(2, 1).take(5)),
    "window": lambda x, y, rows: Dataset.zip(x, y).window(3, 2).flat_map(as_batches),
    "window_whole": lambda x, y, rows: x.window(2, 1, 3, drop_remainder=True).flat_map(as_batches),
    "window_reduced": lambda x, y, rows: y.window(2, 3).map(lambda window: window.reduce(0, tf.add)),
    "interleave": interleaving(2, 1),
    "interleave_blocks": interleaving(3, 2),
    "interleave_parallel": interleaving(4, 3, num_parallel_calls=2),
    "groups": lambda x, y, rows: y.group_by_window(
        lambda k: tf.cast(k % 3, tf.int64), lambda _, each: each.batch(9), 2
    ),
    "buckets": lambda x, y, rows: prefixes(y).bucket_by_sequence_length(tf.size, [2], [3, 2]),
    "unique": lambda x, y, rows: y.map(lambda k: k % 4).unique(),
    "random": lambda x, y, rows: Dataset.zip(Dataset.random(3).map(lambda k: k % 99), x),
    "random_epochs": lambda x, y, rows: Dataset.zip(Dataset.random(3, True).map(lambda k: k % 99), x).repeat(2),
    "choose": lambda x, y, rows: Dataset.choose_from_datasets([x, x.skip(5)], Dataset.range(2).repeat()),
    "choose_all": lambda x, y, rows: Dataset.choose_from_datasets([x, x.skip(5)], Dataset.range(2).repeat(), False),
    "sample": lambda x, y, rows: Dataset.sample_from_datasets([x, x.map(tf.sin)], [0.3, 0.7], seed=5),
    "sample_endless": lambda x, y, rows: Dataset.sample_from_datasets([x.repeat(), x.skip(5)], seed=5).take(9),
    "asserted": lambda x, y, rows: x.apply(tf2.data.experimental.assert_cardinality(7)),
    "ragged_rows": lambda x, y, rows: (
        Dataset.from_tensor_slices(tf.ragged.range(tf.cast(abs(rows[:, 0]) * 3, tf.int32)))
        .batch(3)
        .map(lambda each: each.to_tensor())
    ),
    "ragged_batch": lambda x, y, rows: prefixes(y).ragged_batch(3).map(lambda each: each.to_tensor(-1)),
    "ragged_elements": lambda x, y, rows: (
        y.batch(2)
        .map(ragged)
        .filter(lambda each: each.nrows() > 1)
        .batch(2)
        .unbatch()
        .map(lambda each: each.to_tensor())
    ),
    "sparse_rows": lambda x, y, rows: sparse(rows).map(tf.sparse.to_dense),
    "sparse_batch": lambda x, y, rows: (
        x.map(lambda row: tf.sparse.from_dense(tf.nn.relu(row))).batch(3).map(tf.sparse.to_dense)
    ),
}


def table_of(labels):
    pairs = Dataset.from_tensor_slices(labels).enumerate().map(lambda k, label: (k * 2, tf.cast(label, tf.int64)))
    table = apply("HashTableV2", key_dtype=tf.int64, value_dtype=tf.int64)
    with tf.control_dependencies([apply("InitializeTableFromDataset", table, pairs._variant_tensor)]):
        return apply("LookupTableFindV2", table, wide([4, 5, 0]), wide(-9))


CASES += [in_function(name, transform) for name, transform in ORDERS.items()]
CASES += [
    pipeline("shuffle_old", ORDERS["shuffle"]).but(runs=2),
    graph("table", table_of, LABELS),
    graph("twice", tf2.function(twice, autograph=False), ROWS),
    graph("pairs", pairs, ROWS, LABELS, shapes=[[None, 3], [None]]),
]

# ---- Elements that are taken many at a time, found ahead, or kept for an epoch


def totals(x, rows):
    return x.repeat().scan(rows[0], lambda total, row: (total * 0.5 + row, total))


SHORTCUTS = {
    "reindexed_batch": lambda x, y, rows: x.enumerate().repeat(3).skip(2).shard(2, 1).batch(4),
    "scan_endless": lambda x, y, rows: totals(x, rows).skip(2).map(tf.sin).shard(3, 1).batch(2).take(3),
    "scan_windows": lambda x, y, rows: totals(x, rows).window(2, 3, 2).take(3).flat_map(as_batches),
    "scan_repeated": lambda x, y, rows: totals(x, rows).take(4).repeat(2).batch(3),
    "shuffle_batches": lambda x, y, rows: Dataset.zip(x, y).shuffle(5, seed=4).repeat().batch(3).take(9),
    "unique_rows": lambda x, y, rows: y.repeat(2).unique(),
    "shuffle_filtered": lambda x, y, rows: x.shuffle(5, seed=4).filter(lambda row: row[0] > 0).repeat().take(19),
}
CASES += [in_function(name, transform) for name, transform in SHORTCUTS.items()]

# ---- Datasets that are read only as far as a later take needs


def positive(row):
    return row[0] > 0


def thirds():
    return Dataset.counter().filter(lambda k: k % 3 > 1)


def first_passing(rows):
    return next(iter(Dataset.from_tensor_slices(rows).repeat().filter(lambda row: row[0] < 0)))


def filtered_apart():
    dataset = Dataset.from_tensor_slices(tf.exp(ROWS)).repeat().filter(lambda row: row[0] > 1).batch(3).take(4)
    iterator = tf.data.make_initializable_iterator(dataset)
    tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator.get_next()


def stopped_twice(rows):
    dataset = Dataset.from_tensor_slices(rows).shuffle(4, seed=5).repeat(3).take(9)
    return digest(dataset), digest(dataset)


PREFIXES = {
    "filter_counter": lambda x, y, rows: thirds().take(5),
    "filter_endless": lambda x, y, rows: x.repeat().filter(positive).batch(4).take(2),
    "filter_computed": lambda x, y, rows: x.map(tf.sin).repeat().filter(positive).enumerate().skip(3).take(6),
    "filter_counted": lambda x, y, rows: thirds().padded_batch(2).take(tf.size(rows, out_type=tf.int64)),
    "filter_too_few": lambda x, y, rows: x.filter(positive).batch(8).take(2**61),
    "filter_scanned": lambda x, y, rows: totals(x, rows).filter(positive).take(40),
    "filter_scan_taken": lambda x, y, rows: totals(x, rows).take(9).filter(positive).take(2),
    "filter_captured": lambda x, y, rows: (
        lambda kept: x.map(lambda row: row + kept.reduce(0.0, lambda total, each: total + each[0])).take(1)
    )(x.filter(positive)),
    "filter_epochs": lambda x, y, rows: x.shuffle(5, seed=4).filter(positive).batch(2).repeat(4).take(5),
    "filter_of_epochs": lambda x, y, rows: x.shuffle(5, seed=4).repeat().filter(positive).take(11),
    "shuffled_again": lambda x, y, rows: x.shuffle(3, seed=1).filter(positive).shuffle(4, seed=2).repeat(5).take(9),
    "shuffled_again_endless": lambda x, y, rows: x.shuffle(3, seed=1).shuffle(4, seed=2).repeat().take(20),
    "unbatch_endless": lambda x, y, rows: x.repeat().batch(3).unbatch().take(8),
    "flat_map_endless": lambda x, y, rows: x.flat_map(lambda row: Dataset.from_tensor_slices(row).repeat()).take(5),
    "flat_map_counter": lambda x, y, rows: Dataset.counter().flat_map(Dataset.range).take(8),
    "filter_twice": lambda x, y, rows: thirds().filter(lambda k: k % 5 > 1).take(7),
    "filter_twice_to_the_last": lambda x, y, rows: thirds().filter(lambda k: k < 9).filter(lambda k: k > 2).take(2),
    "filter_map_filter": lambda x, y, rows: x.repeat().filter(positive).map(tf.sin).filter(positive).batch(2).take(4),
    "filter_flat_map_filter": lambda x, y, rows: thirds().flat_map(Dataset.range).filter(lambda k: k > 3).take(9),
    "filter_sharded": lambda x, y, rows: thirds().shard(3, 1).concatenate(Dataset.range(2)).take(4),
}
CASES += [in_function(name, transform) for name, transform in PREFIXES.items()]
CASES += [
    graph("first_passing", tf2.function(first_passing, autograph=False), ROWS, shapes=[[None, 3]]),
    graph("filtered_apart", filtered_apart, runs=4),
    graph("stopped_twice", tf2.function(stopped_twice, autograph=False), ROWS),
]

# ---- The passes that a repeat uses up

ROUNDS = {
    "rounds": lambda d: d.repeat(2).repeat(3),
    "rounds_mapped": lambda d: d.map(tf.sin).repeat(2).batch(3).repeat(3),
    "rounds_endless": lambda d: d.batch(2).repeat(2).repeat().take(21),
    "rounds_cut": lambda d: d.repeat().take(10).repeat(3),
}
CASES += [
    in_function(name, lambda x, y, rows, rounds=rounds: rounds(x.shuffle(5, seed=4))) for name, rounds in ROUNDS.items()
]
