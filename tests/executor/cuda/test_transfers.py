"""What a run uploads, downloads and launches, and that reading its checks late changes no outcome."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfthaw
from tests.executor.cuda.test_model import CASES, EDGES, NODES, RNG, WEIGHTS, program, traced
from tests.importer.keras import cases as keras_cases
from tests.importer.keras.recordings import assert_matches, feeds_for, results, saved
from tfthaw.errors import BadIndexError, InputError
from tfthaw.executor.backend import PlanContext
from tfthaw.executor.cpu.backend import CpuBackend
from tfthaw.executor.program import Program
from tfthaw.graph import ops
from tfthaw.graph.ops.neural import convolution, images, pooling
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.resources import Resources
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes

ROWS = EDGES[0]


def on_cpu(function, *arrays):
    return Program(traced(function, *arrays), PlanContext(CpuBackend(), Resources())).run(arrays)


def counted(simulator, function, *arrays, tolerance=1e-5):
    """The counts of the second and of the fourth run, of which the latter is replayed. Every run must be right."""
    run, expected, counts = program(function, *arrays).run, on_cpu(function, *arrays), []
    for _ in range(4):
        simulator.counts.clear()
        for got, want in zip(run(arrays), expected, strict=True):
            np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance)
        counts.append(simulator.counts.copy())
    return counts[1], counts[3]


def transfers(counts):
    return counts["uploads"], counts["downloads"]


def test_a_cnn_with_resizes_crosses_once_each_way(simulated):
    filters = RNG.standard_normal((2, 3, 3, 4, 4), "f4")

    def network(x):
        for filter, method, size in zip(filters, ("bilinear", "nearest"), ([9, 11], [12, 12]), strict=True):
            x = convolution.conv(x, ops.constant(filter), strides=(1, 1), dilations=(1, 1), padding="same")
            x = pooling.pool(ops.apply("relu", x), reduction="max", window=(2, 2), strides=(2, 2), padding="same")
            x = images.resize(x, ops.constant(size), method=method, coordinates="half_pixel")
        return [x]

    first, replayed = counted(simulated, network, RNG.standard_normal((2, 8, 8, 4), "f4"), tolerance=1e-4)
    assert transfers(first) == transfers(replayed) == (1, 1)
    assert (first["launches"], replayed["launches"] + replayed["graphs"], replayed["products"]) == (8, 3, 2)


def test_a_product_of_bytes_stays_on_the_gpu(simulated):
    weights = ops.constant(RNG.integers(-255, 256, (3, 3, 4, 5)), "int32")

    def sums(x):
        return [
            convolution.conv(ops.cast(x, dtype="int32") - 7, weights, strides=(1, 1), dilations=(1, 1), padding="same")
        ]

    counts, _ = counted(simulated, sums, RNG.integers(-128, 128, (1, 6, 6, 4), np.int8), tolerance=0)
    assert transfers(counts) == (1, 1) and counts["products"]


def test_a_gru_crosses_once_each_way(simulated):
    pytest.importorskip("h5py")
    case, model = keras_cases.CASES["gru"], tfthaw.load(saved("gru", 3, "keras"), device="cuda")
    feeds = feeds_for(model, case.examples)
    for _ in range(3):
        simulated.counts.clear()
        assert_matches(model.run(None, feeds), results("gru", 3), case.tolerance)
    assert transfers(simulated.counts) == (len(feeds), len(model.outputs))


def test_a_message_passing_network_reads_its_checks_once(simulated):
    def network(x, senders, receivers):
        for _ in range(3):
            sums = ops.scatter(ops.zeros([40, 8], x.dtype), receivers, ops.gather(x, senders))
            x = ops.apply("tanh", ops.matmul(sums, WEIGHTS / 50))
        return [x]

    for counts in counted(simulated, network, NODES, *EDGES[:2]):
        assert transfers(counts) == (3, 2)  # the result and the tally


def test_constant_indices_are_checked_only_if_they_may_be_bad(simulated):
    def moves(x):
        return [ops.scatter(x, ops.constant(ROWS), ops.gather(x, ROWS[::-1]))]

    assert transfers(counted(simulated, moves, NODES)[0]) == (1, 1)
    with pytest.raises(BadIndexError):
        program(moves, NODES[:30]).run([NODES[:30]])


def test_scans_and_orderings_stay_on_the_gpu(simulated):
    def order(x):
        values, indices = ops.top_k(ops.scan(x, reduction="sum", axis=0), ops.constant(3))
        return [values, ops.unique(ops.reshape(indices, [-1]))[1], ops.nonzero(x > 0)]

    assert transfers(counted(simulated, order, NODES)[0]) == (1, 5)  # three results and two sizes


def test_a_long_argmax_is_shared_among_threads(simulated):
    x = RNG.integers(0, 1000, 250_000).astype("f4")
    assert counted(simulated, lambda x: [ops.arg_reduce(x, reduction="max", axis=0)], x)[0]["launches"] == 4


@pytest.mark.parametrize(("name", "stack", "casts"), [("float16", (), 0), ("float16", (2,), 2), ("bfloat16", (), 2)])
def test_half_precision_weights_are_not_cast_in_a_run(simulated, name, stack, casts):
    x, weights = (RNG.integers(-2, 3, (*stack, rows, 600)).astype(dtypes.from_name(name)) for rows in (4, 600))
    counts, _ = counted(simulated, lambda x: [ops.matmul(x, weights)], x)
    assert (counts["launches"], counts["products"]) == (casts, 1)


def test_a_float16_dot_product_is_summed_in_float32(cupy):
    x, weights = np.array([[300, 300, 1]], "f2"), np.array([[300], [-300], [2]], "f2")
    assert program(lambda x: [ops.matmul(x, weights)], x).run([x])[0] == 2


def test_weights_are_uploaded_once_for_all_fetches(simulated):
    y = tfthaw.placeholder("float32", NODES.shape, "x") @ WEIGHTS
    model = tfthaw.build({"y": y, "z": y * y}, device="cuda")
    model.run("y", {"x": NODES})
    simulated.counts.clear()
    model.run("z", {"x": NODES})
    assert simulated.counts["uploads"] == 1


def running_sums(rows, start):
    def step(k, total, sums):
        total = total + ops.gather(rows, k)
        return [k + 1, total, ops.scatter(sums, k, total, combiner="replace")]

    return [ops.loop(lambda k, *_: k < 40, step, [ops.constant(0), rows[0] * 0, start])[2], start]


def test_a_loop_writes_its_rows_in_place_but_not_into_what_it_was_given(simulated):
    counts, _ = counted(simulated, running_sums, NODES, NODES * 3)
    assert transfers(counts) == (2, 1)
    assert counts["copies"] == 2 * 40 + 1
    feed = simulated.asarray(NODES)
    run = program(running_sums, NODES, NODES)
    run.run(run.context.backend.convert([feed, feed], [(NODES.dtype, "x")] * 2))
    np.testing.assert_array_equal(feed.get(), NODES)


def test_a_bad_counter_is_refused(cupy):
    for arrays in ([NODES[:39], NODES], [NODES, NODES[:39]]):
        with pytest.raises(BadIndexError, match=r"39 is not in \[0, 39\)"):
            program(running_sums, *arrays).run(arrays)


def test_a_fault_in_an_early_iteration_outlasts_later_replays(cupy):
    def wander(x, rows):
        def step(k, x, rows):
            return [k + 1, ops.apply("tanh", ops.gather(x * 2, rows + 1))[:40] * x, rows - 1]

        return ops.loop(lambda k, *_: k < 6, step, [ops.constant(0), x, rows])[1:2]

    run, rows = program(wander, NODES, ROWS).run, ROWS % 20 + 10
    run([NODES, rows])
    rows[7] = 39
    with pytest.raises(BadIndexError, match=r"indices\[7\] = 40 "):
        run([NODES, rows])


@pytest.mark.parametrize("initial", [NODES, np.array(5)], ids=["on the GPU", "on the host"])
@pytest.mark.parametrize("change", [state.assign, lambda handle, value: state.update(handle, value, function="add")])
def test_no_variable_changes_after_a_bad_index(cupy, initial, change):
    handle = state.variable("v", TensorType(initial.dtype, initial.shape), initial=initial)

    def step(x, rows):
        taken = ops.gather(x, rows)
        change(handle, ops.constant(initial * 2))
        return [taken]

    run = program(step, NODES, ROWS)
    with pytest.raises(BadIndexError):
        run.run([NODES, ROWS + 1])
    np.testing.assert_array_equal(run.context.resources[handle.resource].read(), initial)


def test_an_assertion_is_read_with_the_other_checks(simulated):
    def checked(x):
        for limit in (50, 60):
            ops.require(x < limit, f"over {limit}")
        return [x + 1]

    assert transfers(counted(simulated, checked, NODES)[0]) == (1, 2)
    with pytest.raises(InputError, match="over 50"):
        program(checked, NODES).run([NODES + 100])


def test_a_late_error_is_the_cpus_and_stays_in_its_thread(cupy):
    folder = CASES / "segment_message_passing"
    good = {"nodes": NODES[:, :4], "senders": ROWS.astype("i4"), "receivers": EDGES[1].astype("i4")}
    bad = good | {"senders": good["senders"] + 1}
    gpu, cpu = (tfthaw.load(folder / "model.pb", device=device) for device in ("cuda", "cpu"))

    def outcome(feeds, model=gpu):
        try:
            return len(model(**feeds))
        except BadIndexError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, [good, bad] * 8)) == [outcome(good, cpu), outcome(bad, cpu)] * 8
