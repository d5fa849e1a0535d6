import numpy as np
import pytest

from tests.programs import program_of
from tfthaw import Error
from tfthaw.graph import ops
from tfthaw.graph.builder import trace
from tfthaw.graph.ops import lists
from tfthaw.graph.passes.unused_results import drop_unused_results
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import FLOAT32, INT32


def doubling(results, step=lambda held: held):
    """A loop that keeps its values in one list, the versions of that in another, and some values in a third."""

    def body(k, x, values, versions, some):
        (some,) = ops.branch(k > 0, [lambda: [some], lambda: [lists.list_push(some, x)]])
        return [k + 1, x * 2, step(lists.list_push(values, x)), lists.list_push(versions, values), some]

    def build(x):
        empty = [lists.list_new(-1, 0, -1, dtype=None) for _ in range(3)]
        return results(*ops.loop(lambda k, *_: k < 3, body, [ops.constant(0), x, *empty])[1:])

    return drop_unused_results(trace(build, [TensorType(FLOAT32, ())]))


def stacked(held):
    return lists.list_stack(held, -1, dtype=FLOAT32)


@pytest.mark.parametrize(
    ("result", "pushes", "expected"),
    [
        (lambda x, values, versions, some: x, 0, 8),
        (lambda x, values, versions, some: stacked(values), 1, [1, 2, 4]),
        (lambda x, values, versions, some: lists.list_length(versions), 2, 3),
        (lambda x, values, versions, some: stacked(some), 1, [2, 4]),
    ],
)
def test_only_the_lists_that_are_read_are_filled(result, pushes, expected):
    graph = doubling(lambda *state: [result(*state)])
    assert sum(node.op is lists.list_push for node in graph.walk()) == pushes
    assert program_of(graph).run([np.array(1, FLOAT32)])[0].tolist() == expected


def test_a_list_that_only_an_assertion_reads_stays():
    def checked(held):
        ops.require(lists.list_length(held) < 3, "too long")
        return held

    with pytest.raises(Error, match="too long"):
        program_of(doubling(lambda x, *_: [x], checked)).run([np.array(1, FLOAT32)])


@pytest.mark.parametrize("table", [np.float32([1, 2]), np.int64([1, 2]), np.array([b"a", b"b"], object)])
def test_a_bad_index_in_a_result_that_nothing_reads_fails_no_run(table):
    """TensorFlow prunes such a result, and runs both."""

    def build(x, index):
        def picked():
            return ops.gather(ops.constant(table), index)

        first = ops.constant(table[:1].reshape(()))
        looped = ops.loop(lambda y, _: y < 5, lambda y, _: [y * 2, picked()], [x, first])
        return [looped[0], ops.branch(index > 0, [lambda: [x, first], lambda: [x + 2, picked()]])[0]]

    program = program_of(trace(build, [TensorType(FLOAT32, ()), TensorType(INT32, ())]))
    assert program.run([np.array(1, FLOAT32), np.array(9, INT32)]) == [8, 3]


def test_sizes_need_not_fit_in_a_result_that_nothing_reads():
    def build(x):
        def step(k, y, _):
            return [k + 1, y * 2, y + ops.constant(np.ones((3, 2), FLOAT32))]

        return [ops.loop(lambda k, *_: k < 3, step, [ops.constant(0), x, x])[1]]

    program = program_of(trace(build, [TensorType(FLOAT32, (None, None))]))
    assert program.run([np.ones((2, 3), FLOAT32)])[0].tolist() == [[8] * 3] * 2
