"""Lookup tables, and the queues and iterators whose outputs are fed."""

from functools import partial

import tensorflow.compat.v1 as tf

from tests.ops.table import apply, array, graph

KEYS = {
    "string": array([b"a", b"", b"c\0", b"zz"]),
    "int64": array([5, 0, 2**40, 9], "int64"),
    "int32": array([5, 0, 7, 9]),
}
VALUES = KEYS | {
    "float32": array([0.1, 2, 3, -1]),
    "float64": array([0.1, 2, 3, -1], "float64"),
    "bool": KEYS["int32"] > 5,
}


def in_turn(*steps):
    """The results of the steps, each of which runs after the one before."""
    results = []
    for step in steps:
        with tf.control_dependencies(tf.nest.flatten(results[-1:])):
            results.append(step())
    return results


def table_ops(name, version, keys, values, *reserved, **attrs):
    handle = apply(name, *reserved, value_dtype=values.dtype, **attrs, **{} if reserved else {"key_dtype": keys.dtype})
    return lambda use, *inputs, **attrs: lambda: apply(use + version, handle, *inputs, **attrs)


def static(name, key, value, fill="InitializeTable"):
    def build(keys, values):
        use = table_ops(name, "" if name == "HashTable" else "V2", keys, values)
        load, size = use(fill, keys[:3], values[:3]), use("LookupTableSize")
        return in_turn(load, load, size, use("LookupTableFind", tf.reshape(keys, [2, 2]), values[3]))

    return graph(name, build, KEYS[key], VALUES[value], runs=2)


def mutable(name, keys, values, *reserved, **attrs):
    version = "V2" if name.endswith("V2") or name.startswith("Anonymous") else ""

    def build(keys, values):
        use = table_ops(name, version, keys, values, *map(tf.constant, reserved), **attrs)
        find, size = use("LookupTableFind", keys, values[3]), use("LookupTableSize")
        steps = [find, use("LookupTableInsert", keys[:3], values[:3]), use("LookupTableInsert", keys[:1], values[1:2])]
        steps += [find, size, *([use("LookupTableRemove", keys[2:]), find, size] if version else [])]
        if not reserved:  # a dense table imports and exports its slots
            export = use("LookupTableExport", Tkeys=keys.dtype, Tvalues=values.dtype)
            steps += [
                use("LookupTableImport", keys[1:2], values[:1]),
                export,
                use("LookupTableFind", keys, values) if version else find,
            ]
        return in_turn(*steps)

    return graph(name, build, keys, values, runs=2)


def unfilled(keys):
    return table_ops("HashTableV2", "V2", keys, keys)("LookupTableFind", keys, keys[0])()


def filled(keys, values):
    return table_ops("HashTableV2", "V2", keys, values)("InitializeTable", keys, values)()


def from_missing_file(version, keys):
    """A recording has no folder. Real files are in tests/importer/test_tables.py."""
    use = table_ops(f"HashTable{version}", version, keys, keys)
    return use("InitializeTableFromTextFile", b"missing.txt", key_index=0, value_index=-1)()


def copied_dense(keys, values):
    """As a checkpoint holds it, with free slots."""
    use = table_ops("MutableDenseHashTableV2", "V2", keys, values, EMPTY, DELETED, initial_num_buckets=4)
    return in_turn(
        use("LookupTableImport", keys, values), use("LookupTableSize"), use("LookupTableFind", keys[0], values[1, 0])
    )


def dense(version, *operands):
    """TensorFlow's kernel for the first version asks for an input that only the second has."""
    *reserved, keys = operands
    use = table_ops(f"MutableDenseHashTable{version}", version, keys, keys, *reserved)
    return in_turn(use("LookupTableInsert", keys[:2], keys[2:]), use("LookupTableFind", keys, keys[0]))


def with_buckets(words):
    initialiser = tf.lookup.KeyValueTensorInitializer([b"a", b"zz"], array([0, 1], "int64"))
    return tf.lookup.StaticVocabularyTable(initialiser, num_oov_buckets=5).lookup(words)


EMPTY, DELETED = array(-1, "int64"), array(-2, "int64")
ROWS = array([[1.0, 2], [3, 4], [5, 6], [7, 8]])
PAIRS = array([[1, 2], [2, 1], [-1, 0], [0, 0]], "int64")
CASES = [
    *(static("HashTableV2", "string", value) for value in VALUES),
    *(static("HashTableV2", "int64", value, "LookupTableImport") for value in ("string", "int64", "float32")),
    static("HashTable", "int32", "int32"),
    static("AnonymousHashTable", "string", "int64"),
    *(graph("FromTextFile", partial(from_missing_file, version), KEYS["int64"]).failing() for version in ("", "V2")),
    graph("HashTableV2", unfilled, KEYS["int64"]).failing(),
    graph("HashTableV2", filled, [b"a", b"a"], [1, 1]),
    graph("HashTableV2", filled, [b"a", b"a"], [1, 2]).failing(),
    graph("HashTableV2", filled, [b"a", b"b"], [1], shapes=[None, None]).failing(),
    *(graph("HashTableV2", with_buckets, words) for words in (KEYS["string"], b"q", array([], object))),
    graph(
        "MutableDenseHashTable",
        partial(dense, "", EMPTY),
        KEYS["int64"],
        reference=partial(dense, "V2", EMPTY, DELETED),
    ),
    mutable("MutableDenseHashTableV2", KEYS["string"], VALUES["int64"], b"empty", b"deleted"),
    mutable("MutableDenseHashTableV2", PAIRS, ROWS, EMPTY.repeat(2), DELETED.repeat(2), value_shape=[2]),
    mutable("MutableDenseHashTableV2", KEYS["int64"], VALUES["float32"], KEYS["int64"][0], DELETED).failing(),
    mutable("AnonymousMutableDenseHashTable", KEYS["int64"], VALUES["bool"], EMPTY, DELETED),
    graph(
        "MutableDenseHashTableV2",
        copied_dense,
        array([[0], [-1], [-2], [-1]], "int64"),
        ROWS[:, :1],
        shapes=[None, None],
    ),
]
for pattern in ("Mutable{}", "Mutable{}V2", "AnonymousMutable{}"):
    CASES += [
        mutable(pattern.format("HashTable"), KEYS["string"], VALUES["float32"]),
        mutable(pattern.format("HashTable"), KEYS["int64"], VALUES["string"]),
        mutable(pattern.format("HashTableOfTensors"), KEYS["string"], ROWS, value_shape=[2]),
    ]


def fed(name, source, taker, *operands, **attrs):
    """The feed replaces what `taker` takes from a queue or an iterator."""

    def build(batch):
        return apply(taker, source(name), *operands, **attrs)[0] * 2

    return graph(name, build, ROWS, reference=lambda batch: batch * 2, fed_at=[taker])


def queue(name):
    return apply(name, component_types=[tf.float32])


ELEMENTS = {"output_types": [tf.float32], "output_shapes": [[None, 2]]}


def iterator(name):
    if name == "OneShotIterator":
        return tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(ROWS))._iterator_resource
    if "Handle" in name:
        return apply(name, tf.placeholder(tf.string, []), **ELEMENTS)
    return apply(name, shared_name="", container="", **ELEMENTS)


for version in ("", "V2"):
    CASES += [
        fed(f"FIFOQueue{version}", queue, f"QueueDequeue{version}", component_types=[tf.float32]),
        fed(f"PaddingFIFOQueue{version}", queue, f"QueueDequeueMany{version}", 4, component_types=[tf.float32]),
        fed(f"RandomShuffleQueue{version}", queue, f"QueueDequeueUpTo{version}", 4, component_types=[tf.float32]),
        fed(f"Iterator{version}", iterator, "IteratorGetNext", **ELEMENTS),
        fed(f"IteratorFromStringHandle{version}", iterator, "IteratorGetNextSync", **ELEMENTS),
    ]
CASES.append(fed("OneShotIterator", iterator, "IteratorGetNext", **ELEMENTS))


def buckets(keys, values, marks):
    """TensorFlow leaves the value of a deleted bucket as it was, so values are compared before any is."""
    shapes = {"value_shape": values.shape[1:], "initial_num_buckets": 4}
    use = table_ops("MutableDenseHashTableV2", "V2", keys, values, *marks, **shapes)

    def export():
        """A copy, since TensorFlow gives the table's own memory."""
        return [apply("DeepCopy", each) for each in use("LookupTableExport", Tkeys=keys.dtype, Tvalues=values.dtype)()]

    return in_turn(
        use("LookupTableInsert", keys[:2], values[:2]),
        export,
        use("LookupTableInsert", keys[2:], values[2:]),
        export,
        use("LookupTableRemove", keys[1:2]),
        export,
    )


CASES += [
    graph("buckets", partial(buckets, marks=(EMPTY, DELETED)), array([5, 9, 1, 13], "int64"), ROWS[:, 0]),
    graph("buckets", partial(buckets, marks=(b"", b"gone")), [b"a", b"bc", b"def", b"a long key"], ROWS),
    graph("buckets", partial(buckets, marks=(EMPTY.repeat(2), DELETED.repeat(2))), PAIRS, ROWS),
]
