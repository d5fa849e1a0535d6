import numpy as np
import pytest

from tests.ops import recordings
from tests.programs import program_of
from tfthaw import Error, Model
from tfthaw.errors import BadIndexError
from tfthaw.graph import guards, ops
from tfthaw.graph.builder import trace
from tfthaw.graph.ops import lists
from tfthaw.graph.passes.dense_lists import densify_lists
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import FLOAT32, INT64

RECORDINGS = {recording.name: recording for recording in recordings.read("lists")}
STEPS = np.arange(24, dtype=FLOAT32).reshape(4, 3, 2)


def has_lists(graph):
    return any(node.op.works_on == "list" for node in graph.walk())


def run(graph, *arrays):
    return program_of(graph, compiled=False).run(arrays)


def recurrence(step, shape, state_shape=(None, 2)):
    """`step(state, input, outputs, k)` gives the next state and outputs."""

    def build(x, state):
        inputs, count = lists.list_unstack(x, -1), ops.dim(x, 0)

        def body(k, state, outputs):
            return [k + 1, *step(state, lists.list_get(inputs, k, -1, dtype=FLOAT32), outputs, k)]

        initial = [ops.constant(0), state, lists.list_new(-1, count, -1, dtype=FLOAT32)]
        return [lists.list_stack(ops.loop(lambda k, *_: k < count, body, initial)[2], -1, dtype=FLOAT32)]

    return trace(build, [TensorType(FLOAT32, shape), TensorType(FLOAT32, state_shape)])


def running_sum(state, x, outputs, k):
    return state + x, lists.list_set(outputs, k, state + x)


@pytest.mark.parametrize("shape", [(4, 3, 2), (None, 3, 2), (None, None, 2), (None, None, None)])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_recurrence_becomes_dense_whatever_is_unknown(shape, batch):
    dense = densify_lists(recurrence(running_sum, shape))
    assert not has_lists(dense)
    np.testing.assert_array_equal(run(dense, STEPS, np.ones((batch, 2), FLOAT32))[0], STEPS.cumsum(0) + 1)


@pytest.mark.parametrize(("steps", "stays"), [(4, False), (1 << 26, True)])
def test_a_list_that_may_reserve_too_much_stays_one(steps, stays):
    graph = recurrence(running_sum, (None, 3, 2), (3, 2))
    with guards.assuming(guards.Assumptions({graph.inputs[0].sizes[0].symbol: steps})):
        assert has_lists(densify_lists(graph, bounds_memory=True)) == stays


def test_elements_whose_shape_may_change_stay_a_list():
    def late_broadcast(state, x, outputs, k):
        return state + x, lists.list_set(outputs, k, state)

    assert has_lists(densify_lists(recurrence(late_broadcast, (None, None, 2))))


@pytest.mark.parametrize(("first", "stays"), [(lambda x: x[0], False), (lambda x: x[0, :1], True)])
def test_a_write_before_the_loop_must_have_the_sizes_of_those_in_it(first, stays):
    def scan(x):
        def body(k, total, totals):
            return [k + 1, *running_sum(total, ops.gather(x, k), totals, k)]

        totals = lists.list_set(lists.list_new(-1, ops.dim(x, 0), -1, dtype=FLOAT32), 0, first(x))
        totals = ops.loop(lambda k, *_: k < ops.dim(x, 0), body, [ops.constant(1), x[0], totals])[2]
        return [lists.list_get(totals, k, -1, dtype=FLOAT32) for k in (0, 3)]

    dense = densify_lists(trace(scan, [TensorType(FLOAT32, (None, None, 2))]))
    assert has_lists(dense) == stays
    assert [each.tolist() for each in run(dense, STEPS)] == [first(STEPS).tolist(), STEPS.sum(0).tolist()]


def test_a_write_that_would_copy_in_each_iteration_stays_a_list():
    def in_branch(state, x, outputs, k):
        return state, *ops.branch(k > 1, [lambda: [outputs], lambda: [lists.list_set(outputs, k, x)]])

    def reads_the_old_list(state, x, outputs, k):
        written = lists.list_set(outputs, k, x)
        return lists.list_get(outputs, k, [3, 2], dtype=FLOAT32) + state, lists.list_set(written, k, state)

    for step in (in_branch, reads_the_old_list):
        assert has_lists(densify_lists(recurrence(step, (4, 3, 2), (3, 2))))


@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize("write", [False, True])
def test_bad_indices_give_the_same_error(index, write):
    def build(x, k):
        rows = lists.list_unstack(x, -1)
        return [lists.list_get(lists.list_set(rows, k, x[0]) if write else rows, 0 if write else k, -1, dtype=FLOAT32)]

    graph = trace(build, [TensorType(FLOAT32, STEPS.shape), TensorType(INT64, ())])
    assert not has_lists(densify_lists(graph))
    for each in (graph, densify_lists(graph)):
        with pytest.raises(BadIndexError, match=rf"= {index} is not in \[0, 4\)"):
            run(each, STEPS, np.array(index))


@pytest.mark.parametrize("name", RECORDINGS)
def test_results_are_tensorflows_with_sizes_unknown(name):
    recording = RECORDINGS[name]

    def results():
        request = Model(recording.frontend()).request(recording.fetches, list(recording.feeds))
        arrays = request.convert(recording.feeds.values())
        dense = densify_lists(request.lower([array.ndim for array in arrays]))
        assert not (name.startswith("recurrence") and has_lists(dense))
        return run(dense, *arrays) or [None]

    if recording.results is None:
        with pytest.raises(Error):
            results()
    else:
        recording.assert_matches(results(), recording.results[0])
