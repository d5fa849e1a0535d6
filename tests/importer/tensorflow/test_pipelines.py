"""Which tf.data pipelines run, and which are inputs. tests/ops/cases/datasets.py has their results."""

import itertools
import random

import numpy as np
import pytest

import tfthaw
from tests.robustness.text_graphs import FLOAT, graph, node
from tfthaw.errors import InputError, LimitError, UnsupportedError
from tfthaw.kernels.cpu import memo
from tfthaw.kernels.cpu.list_storage import TensorList
from tfthaw.kernels.host.sampling import orders

tf = pytest.importorskip("tensorflow").compat.v1
ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


def model_of(make, same_run=False):
    with tf.Graph().as_default() as built:
        rows, shift = tf.placeholder(tf.float32, [None, 2], "rows"), tf.placeholder(tf.float32, [], "shift")
        dataset = make(tf.data.Dataset.from_tensor_slices(rows).map(lambda row: row + shift))
        iterator = tf.data.make_initializable_iterator(dataset.batch(2))
        with tf.control_dependencies([iterator.initializer] * same_run):
            batch = iterator.get_next("next")
        tf.identity(batch, "y")
    return tfthaw.load(built.as_graph_def().SerializeToString())


def test_an_iterator_keeps_what_it_was_started_with():
    model = model_of(lambda dataset: dataset)
    with pytest.raises(InputError, match="run its initialiser 'MakeIterator' first"):
        model.run("y")
    for shift in (1, 100):
        model.run("MakeIterator", {"rows": ROWS, "shift": shift})
        np.testing.assert_array_equal(np.concatenate([model.run("y") for _ in range(3)]), ROWS + shift)
        with pytest.raises(InputError, match="reached the end"):
            model.run("y")
    assert model.run("y", {"next": [[7, 8]]}).tolist() == [[7, 8]]


def test_an_export_has_the_pipeline_or_is_refused(tmp_path):
    model = model_of(lambda dataset: dataset, same_run=True)
    assert [each.key for each in model.inputs] == ["rows", "shift"]
    assert tfthaw.compare(model, {"rows": ROWS, "shift": 3}, "onnx").ok
    assert model.gradients("y", "shift", {"rows": ROWS, "shift": 3}) == [4]
    with pytest.raises(tfthaw.Error):
        model_of(lambda dataset: dataset).to_onnx(tmp_path / "apart.onnx")
    shuffled = model_of(lambda dataset: dataset.shuffle(3), same_run=True)
    with pytest.raises(UnsupportedError, match="ShuffleDataset"):
        shuffled.to_onnx(tmp_path / "shuffled.onnx")
    assert tfthaw.compare(shuffled, {"next": ROWS}, "onnx").ok


@pytest.mark.parametrize(
    "make",
    [
        lambda dataset: tf.data.TextLineDataset("lines.txt"),
        lambda dataset: dataset.map(lambda row: tf.read_file(tf.as_string(row[0]))),
        lambda dataset: dataset.shuffle(3).repeat(),
    ],
)
def test_data_from_outside_is_an_input(make):
    assert [each.name for each in model_of(make).inputs] == ["next:0"]


def test_a_shuffle_without_a_seed_gives_each_element_once_in_a_new_order():
    with tf.Graph().as_default() as built:
        tf.identity(tf.data.Dataset.range(50).shuffle(50).batch(50).get_single_element(), "y")
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    first, second = model.run("y").tolist(), model.run("y").tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(50))


def test_a_pipeline_that_doubles_at_each_step_is_refused():
    types = {"output_types": f"list {{ {FLOAT} }}", "output_shapes": "list { shape {} }"}
    nodes = [node("d0", "TensorDataset", "x", Toutput_types=types["output_types"], output_shapes="list { shape {} }")]
    nodes += [node(f"d{k + 1}", "ConcatenateDataset", f"d{k}", f"d{k}", **types) for k in range(40)]
    with pytest.raises(LimitError, match="1,024 datasets"):
        tfthaw.load(graph(*nodes, node("y", "DatasetToSingleElement", "d40", **types))).run("y", {"x": 1})


def test_a_filter_goes_through_its_input_once_for_each_start(monkeypatch):
    made = []
    monkeypatch.setattr(memo, "_protect", lambda value: isinstance(value, TensorList) and made.append(value))
    model = model_of(lambda dataset: dataset.filter(lambda row: row[0] > 3).repeat())
    for starts, (shift, kept) in enumerate([(0, ROWS[2:]), (2, ROWS[1:] + 2)], 1):
        model.run("MakeIterator", {"rows": ROWS, "shift": shift})
        taken = np.concatenate([model.run("y") for _ in range(len(kept))])
        np.testing.assert_array_equal(taken, np.tile(kept, (2, 1)))
        assert len(made) == starts


def test_a_caller_cannot_change_what_an_iterator_has_kept():
    with tf.Graph().as_default() as built:
        dataset = tf.data.Dataset.from_tensor_slices(ROWS).map(lambda row: row + 1).filter(lambda row: row[0] > 8)
        tf.identity(tf.data.make_one_shot_iterator(dataset.repeat()).get_next(), "y")
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    for _ in range(3):
        element = model.run("y")
        assert element.tolist() == [9, 10]
        element[:] = 0


def test_random_elements_before_a_filter_are_drawn_again():
    model = model_of(
        lambda dataset: dataset.take(2).map(lambda _: tf.random.uniform([])).filter(lambda x: x < 2).repeat()
    )
    model.run("MakeIterator", {"rows": ROWS, "shift": 0})
    assert model.run("y").tolist() != model.run("y").tolist()


def test_an_endless_shuffle_finds_each_order_once(monkeypatch):
    calls, shuffled = [], orders.shuffled
    monkeypatch.setattr(orders, "shuffled", lambda *given: calls.append(given) or shuffled(*given))
    with tf.Graph().as_default() as built:
        dataset = tf.data.Dataset.range(tf.placeholder(tf.int64, [], "count")).shuffle(50).repeat()
        tf.identity(dataset.batch(150).take(1).get_single_element(), "y")
    epochs = tfthaw.load(built.as_graph_def().SerializeToString()).run("y", {"count": 50}).reshape(3, 50)
    assert (np.sort(epochs) == np.arange(50)).all() and len(calls) == 3


def test_a_filter_of_a_dataset_that_proves_endless_fails():
    model = model_of(lambda dataset: dataset.repeat().skip(1).filter(lambda row: row[0] > 3).take(-1))
    with pytest.raises(tfthaw.Error, match="has no end") as raised:
        model.run("MakeIterator", {"rows": ROWS, "shift": 0})
    assert raised.value.op == "FilterDataset"


@pytest.mark.parametrize("make", [lambda rows: rows.repeat(), lambda rows: summed(rows.repeat())])
def test_a_filter_that_passes_nothing_of_an_endless_dataset_stops_at_the_timeout(make):
    model = model_of(lambda dataset: make(dataset).filter(lambda row: row[0] < 0).take(1), same_run=True)
    with pytest.raises(LimitError, match="timeout"):
        model.run("y", {"rows": ROWS, "shift": 0}, timeout=0.1)
    assert model.run("y", {"rows": ROWS, "shift": -1}).tolist() == [[-1, 0]]


def test_a_filter_does_not_look_at_elements_after_those_that_are_taken():
    def dataset(count):
        return tf.data.Dataset.range(9).filter(lambda k: tf.gather([True, False, True], k)).take(count).batch(9)

    with tf.Graph().as_default() as built:
        tf.identity(dataset(tf.placeholder(tf.int64, [], "count")).get_single_element(), "y")
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    assert model.run("y", {"count": 2}).tolist() == [0, 2]
    with pytest.raises(InputError):
        model.run("y", {"count": 3})


def test_an_endless_repeat_of_passes_that_differ_in_length_fails():
    with tf.Graph().as_default() as built:
        dataset = tf.data.Dataset.range(9).shuffle(9, seed=1).take(5).filter(lambda k: k < 5).repeat()
        tf.identity(dataset.batch(50).take(1).get_single_element(), "y")
    with pytest.raises(InputError, match="needs a count"):
        tfthaw.load(built.as_graph_def().SerializeToString()).run("y")


def batches(numbers, size):
    numbers = iter(numbers)
    return iter(lambda: list(itertools.islice(numbers, size)), [])


def passes(numbers, count):
    return (k for own in itertools.tee(numbers, count) for k in own)


# Each is given a number from 1 to 4: a step on a dataset, and the same on Python's numbers.
SEARCHES = [
    (lambda d, n: d.filter(lambda k: k % (n + 1) > 0), lambda ks, n: (k for k in ks if k % (n + 1) > 0)),
    (lambda d, n: d.batch(n).unbatch(), lambda ks, n: ks),
    (
        lambda d, n: d.flat_map(lambda k: tf.data.Dataset.range(k, k + k % (n + 1))),
        lambda ks, n: (j for k in ks for j in range(k, k + k % (n + 1))),
    ),
]
STEPS = [
    (lambda d, n: d.map(lambda k: k * 3 + n), lambda ks, n: (k * 3 + n for k in ks)),
    (lambda d, n: d.take(n * 3), lambda ks, n: itertools.islice(ks, n * 3)),
    (lambda d, n: d.skip(n), lambda ks, n: itertools.islice(ks, n, None)),
    (lambda d, n: d.batch(n).map(tf.reduce_sum), lambda ks, n: map(sum, batches(ks, n))),
    (lambda d, n: d.batch(n, True).map(tf.reduce_sum), lambda ks, n: (sum(b) for b in batches(ks, n) if len(b) == n)),
    (lambda d, n: d.repeat(n), passes),
    (lambda d, n: d.repeat().take(n * 9), lambda ks, n: itertools.islice(itertools.cycle(ks), n * 9)),
    (lambda d, n: d.enumerate(n).map(tf.add), lambda ks, n: map(sum, enumerate(ks, n))),
    (lambda d, n: d.scan(n * 0, lambda total, k: (total + k,) * 2), lambda ks, n: itertools.accumulate(ks)),
]
WHOLE_STEPS = [
    (lambda d, n: d.shard(n, n - 1), lambda ks, n: itertools.islice(ks, n - 1, None, n)),
    (lambda d, n: d.concatenate(d.take(n)), lambda ks, n: (held := list(ks)) + held[:n]),
    (lambda d, n: d.cache(), lambda ks, n: ks),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_random_pipeline_gives_what_python_does(seed):
    rng, is_endless = random.Random(seed), seed % 2
    later = STEPS if is_endless else STEPS + SEARCHES * 2 + WHOLE_STEPS
    chosen = [rng.choice(SEARCHES), *rng.choices(SEARCHES[::2], k=seed % 3), *rng.choices(later, k=3)]
    steps = [(*step, rng.randint(1, 4)) for step in chosen]
    with tf.Graph().as_default() as built:
        size, count = (tf.placeholder(tf.int64, [], name) for name in ("size", "count"))
        dataset = tf.data.Dataset.range(size).repeat(-1 if is_endless else 1)
        for on_dataset, _, n in steps:
            dataset = on_dataset(dataset, np.int64(n))
        iterator = tf.data.make_initializable_iterator(dataset.take(count))
        tf.identity(iterator.get_next(), "next")
        tf.identity(dataset.take(count).reduce(np.int64(0), lambda digest, k: (digest * 31 + k + 1) % 99991), "y")
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    for size, count in [(0, 3), (7, 0), (5, 1), (13, 4), (6, 11)]:
        numbers = itertools.cycle(range(size)) if is_endless else range(size)
        for _, on_numbers, n in steps:
            numbers = on_numbers(numbers, n)
        feeds, digest = {"size": size, "count": count}, 0
        model.run("MakeIterator", feeds)
        for k in itertools.islice(numbers, count):
            assert model.run("next") == k
            digest = (digest * 31 + k + 1) % 99991
        with pytest.raises(InputError, match="reached the end"):
            model.run("next")
        assert model.run("y", feeds) == digest


Dataset = tf.data.Dataset
REPEATS = [
    lambda d, n: d.repeat(n),
    lambda d, n: d.repeat(2),
    lambda d, n: Dataset.range(n).flat_map(lambda _: d),
]
BETWEEN_REPEATS = [
    lambda d, n: d,
    lambda d, n: d.take(-1),
    lambda d, n: d.skip(n - 1),
    lambda d, n: d.shard(n, 0),
    lambda d, n: d.prefetch(0),
    lambda d, n: d.concatenate(Dataset.range(n)),
    lambda d, n: Dataset.range(n).concatenate(d),
]
# A cut behind a step that reads ahead is one of the documented differences. TensorFlow runs maps ahead.
CUTS = [lambda d, n: d.repeat().take(n * 7), lambda d, n: d.repeat(3).take(n * 5)]
READING_AHEAD = [
    lambda d, n: d.map(lambda k: k + n),
    lambda d, n: d.batch(n).map(tf.reduce_sum),
    lambda d, n: d.enumerate().map(tf.add),
    lambda d, n: d.batch(n).unbatch(),
    lambda d, n: d.shuffle(n + 1, seed=n),
]


def digest(dataset):
    return dataset.reduce(np.int64(0), lambda total, k: (total * 31 + k + 1) % 99991)


def as_one_batch(dataset):
    """TensorFlow does not optimise the pipeline for this."""
    return dataset.batch(999).get_single_element()


def check_two_readings(steps, read):
    @tf.function(autograph=False)
    def twice(size):
        dataset = Dataset.range(size).shuffle(4, seed=3)
        for step, n in steps:
            dataset = step(dataset, n)
        with tf.control_dependencies([first := read(dataset)]):
            return first, read(dataset)

    with tf.Graph().as_default() as built:
        names = [each.name for each in twice(tf.placeholder(tf.int64, [], "size"))]
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    with tf.Session(graph=built) as session:
        for size in (6, 7):
            np.testing.assert_equal(model.run(names, {"size": size}), session.run(names, {"size:0": size}))


@pytest.mark.parametrize("seed", range(40))
def test_a_shuffle_under_two_repeats_has_tensorflows_orders(seed):
    rng = random.Random(seed)
    kinds = [BETWEEN_REPEATS, REPEATS + CUTS * 2] if seed % 2 else [BETWEEN_REPEATS + READING_AHEAD * 2, REPEATS]
    steps = [(rng.choice(kind), rng.randint(1, 3)) for kind in kinds * 2]
    check_two_readings(steps, rng.choice([digest, digest, as_one_batch]))


@pytest.mark.parametrize("read", [digest, as_one_batch])
@pytest.mark.parametrize("count", [-1, 1, 3])
def test_a_filter_uses_only_the_passes_that_it_reaches(count, read):
    steps = [(Dataset.repeat, count), (lambda d, n: d.filter(lambda k: k > n), 1), (Dataset.take, 6)]
    check_two_readings([*steps, (Dataset.repeat, 2)], read)


def test_an_iterator_has_tensorflows_orders_under_two_repeats():
    with tf.Graph().as_default() as built:
        dataset = Dataset.range(5).shuffle(5, seed=1).repeat(2).batch(4).repeat(2).repeat(2).unbatch().batch(40)
        iterator = tf.data.make_initializable_iterator(dataset)
        with tf.control_dependencies([iterator.initializer]):
            tf.identity(iterator.get_next(), "y")
    with tf.Session(graph=built) as session:
        assert tfthaw.load(built.as_graph_def().SerializeToString()).run("y").tolist() == session.run("y:0").tolist()


def test_a_long_chain_of_searches_is_not_nested_too_deeply():
    with tf.Graph().as_default() as built:
        dataset = Dataset.range(9)
        for _ in range(10):
            dataset = dataset.flat_map(Dataset.from_tensors).filter(lambda k: k > 2)
        tf.identity(as_one_batch(dataset.take(2)), "y")
    assert tfthaw.load(built.as_graph_def().SerializeToString()).run("y").tolist() == [3, 4]


def test_a_feed_in_a_filter_counts_in_each_run():
    model = model_of(lambda dataset: dataset.filter(lambda row: row[0] > tf.identity(7.0, "least")).repeat())
    model.run("MakeIterator", {"rows": ROWS, "shift": 0})
    assert model.run("y").tolist() == [[8, 9]] * 2
    assert model.run("y", {"FilterDataset/least": -1}).tolist() == ROWS[2:4].tolist()
    assert model.run("y").tolist() == [[8, 9]] * 2


def summed(dataset):
    return dataset.scan(np.zeros(2, np.float32), lambda total, row: (total + row, total + row))


def sampled(dataset):
    return tf.data.Dataset.sample_from_datasets([dataset, summed(dataset)], seed=3)


@pytest.mark.parametrize(
    ("make", "states"), [(summed, 1), (sampled, 3), (lambda rows: summed(summed(rows).skip(2)), 2)]
)
def test_an_endless_dataset_goes_on_from_its_last_state(make, states, monkeypatch):
    with tf.Graph().as_default() as built:
        rows = tf.data.Dataset.from_tensor_slices(tf.placeholder(tf.float32, [None, 2], "rows"))
        tf.identity(tf.data.make_initializable_iterator(make(rows.repeat())).get_next(), "y")
    model, stores = tfthaw.load(built.as_graph_def().SerializeToString()), []
    monkeypatch.setattr(memo, "_protect", lambda value, protect=memo._protect: stores.append(protect(value)))
    with tf.Session(graph=built) as session:
        for given in (ROWS, -ROWS[:3]):
            counts = []
            for engine in (session, model):
                engine.run("MakeIterator", {"rows:0": given})
            for _ in range(30):
                stores.clear()
                element = model.run("y")
                np.testing.assert_array_equal(element, session.run("y:0"))
                element[:] = 0
                counts.append(len(stores))
            assert max(counts[10:]) == states  # a state that had to be found would be stored twice


def test_endless_sampling_without_a_seed_takes_each_source_in_order():
    with tf.Graph().as_default() as built:
        sources = [tf.data.Dataset.range(start, start + 100).repeat() for start in (0, 100)]
        tf.identity(tf.data.make_initializable_iterator(tf.data.Dataset.sample_from_datasets(sources)).get_next(), "y")
    model = tfthaw.load(built.as_graph_def().SerializeToString())
    model.run("MakeIterator")
    taken = np.array([model.run("y") for _ in range(60)])
    for part in (taken[taken < 100], taken[taken >= 100] - 100):
        assert part.tolist() == list(range(len(part)))
