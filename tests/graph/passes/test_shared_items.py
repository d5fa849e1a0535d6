"""Gradients of loops, which keep the forward values on stacks."""

import numpy as np
import pytest

import tfthaw
from tests.programs import program_of
from tfthaw.graph import guards, ops
from tfthaw.graph.builder import trace
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.stateful import shared_lists as shared
from tfthaw.graph.passes import optimise
from tfthaw.graph.passes.shared_items import type_shared_items
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import FLOAT32

tf = pytest.importorskip("tensorflow").compat.v1
WEIGHTS = np.linspace(-1, 1, 18, dtype=FLOAT32).reshape(6, 3)


def recurrent(x):
    return tf.scan(lambda h, row: tf.tanh(tf.concat([h, row], 1) @ WEIGHTS + 1) * row, x, tf.zeros_like(x[0]))


def counted(x, body, shape=(None, None, 3)):
    step = lambda k, y: [k + 1, body(k, y)]  # noqa: E731
    return tf.while_loop(
        lambda k, _: k < tf.shape(x)[0] - 1, step, [0, x], [tf.TensorShape([]), tf.TensorShape(shape)]
    )[1]


LOOPS = {
    "recurrent": recurrent,
    "stacked": lambda x: recurrent(recurrent(x)),
    "nested": lambda x: tf.map_fn(lambda rows: tf.scan(lambda a, b: tf.sin(a * b), rows), x),
    "growing": lambda x: counted(x, lambda k, y: tf.concat([tf.sin(y), y[:, :1] * y[:, -1:]], 1)),
    "broadcast": lambda x: counted(x[:, :1], lambda k, y: tf.sin(y * x)),
    "branching": lambda x: counted(x, lambda k, y: tf.cond(k % 2 > 0, lambda: y * y, lambda: tf.sin(y) + x)),
    "masked": lambda x: counted(x, lambda k, y: y * tf.reduce_sum(tf.sin(tf.boolean_mask(y, y > 0)))),
    "ranks": lambda x: counted(x, lambda k, y: tf.sin(y[None] * y), None),
}


def differentiated(loop, has_functions=False):
    was_enabled = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if has_functions else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as built:
            x = tf.placeholder(tf.float32, [None, None, 3], "x")
            tf.identity(tf.gradients(tf.sin(loop(x)), x)[0], "y")
    finally:
        (tf.enable_control_flow_v2 if was_enabled else tf.disable_control_flow_v2)()
    return built, tfthaw.load(built.as_graph_def().SerializeToString())


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("has_functions", [False, True])
def test_the_gradient_is_tensorflows_at_any_size(name, has_functions):
    built, model = differentiated(LOOPS[name], has_functions)
    with tf.Session(graph=built) as session:
        for seed, sizes in enumerate([(3, 3), (4, 2), (1, 2), (3, 1), (2, 5)]):
            feeds = {"x:0": np.random.default_rng(seed).uniform(-1, 1, (*sizes, 3)).astype(FLOAT32)}
            np.testing.assert_allclose(model.run("y", feeds), session.run("y:0", feeds), rtol=1e-4, atol=1e-5)


def test_the_backward_loop_knows_the_sizes_of_the_forward_loop(monkeypatch):
    products = []

    def spy(graph):
        typed = type_shared_items(graph)
        results = (node.outputs[0] for node in typed.walk() if node.op is ops.matmul)
        products.extend(each.shape and all(map(guards.current().is_early, each.sizes)) for each in results)
        return typed

    monkeypatch.setattr(optimise, "type_shared_items", spy)
    differentiated(LOOPS["stacked"])[1].run("y", {"x": np.ones((4, 2, 3), FLOAT32)})
    assert products == [True] * 4


def new_stack():
    return shared.shared_new(lists.list_new(-1, 0, -1, dtype=None), grows=True)


def test_a_push_through_another_handle_may_have_any_shape():
    def build(x):
        own, other = new_stack(), new_stack()
        shared.shared_push(own, x)
        shared.shared_push(ops.branch(x[0] > 0, [lambda: [other], lambda: [own]])[0], x[:1])
        return [shared.shared_pop(own, dtype=FLOAT32) + 1]

    program = program_of(trace(build, [TensorType(FLOAT32, (2,))]))
    assert [program.run([np.float32([first, 5])])[0].tolist() for first in (1, -1)] == [[2], [0, 6]]


def test_a_pop_may_give_what_a_later_node_pushed_in_an_earlier_step():
    def build(x):
        stack = new_stack()
        shared.shared_push(stack, x)

        def step(k):
            shared.shared_push(stack, ops.concat(ops.with_rank(shared.shared_pop(stack, dtype=FLOAT32), 1), x, axis=0))
            return [k + 1]

        ops.loop(lambda k: k < 2, step, [ops.constant(0)])
        return [shared.shared_pop(stack, dtype=FLOAT32) + 1]

    assert program_of(trace(build, [TensorType(FLOAT32, (2,))])).run([np.float32([1, 2])])[0].tolist() == [2, 3] * 3
