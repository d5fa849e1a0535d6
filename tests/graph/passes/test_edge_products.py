import numpy as np
import pytest

from tests.graphs import FLOAT, INT
from tests.programs import arena_bytes, traced_program
from tfthaw.errors import BadIndexError
from tfthaw.graph import ops

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((32 + 5 + 32, 8), FLOAT)


def edge_layer(nodes, features, senders, receivers):
    joined = ops.concat(ops.gather(nodes, senders), features, ops.gather(nodes, receivers), axis=1)
    return [ops.apply("relu", joined @ ops.constant(WEIGHTS) + 1)]


def feeds(nodes, edges):
    arrays = [RNG.standard_normal(shape, FLOAT) for shape in ((nodes, 32), (edges, 5))]
    return [*arrays, *RNG.integers(0, nodes, (2, edges), INT)]


def test_edges_never_hold_their_nodes_features():
    program = traced_program(edge_layer, (FLOAT, (None, 32)), (FLOAT, (None, 5)), *[(INT, (None,))] * 2)
    for sizes in [(20, 900), (7, 8), (50, 3), (4, 0)]:
        nodes, features, senders, receivers = arrays = feeds(*sizes)
        expected = np.maximum(np.hstack([nodes[senders], features, nodes[receivers]]) @ WEIGHTS + 1, 0)
        np.testing.assert_allclose(program.run(arrays)[0], expected, 1e-4, 1e-4, strict=True)
    assert arena_bytes(program) < 900 * 32 * FLOAT.itemsize
    arrays = feeds(20, 900)
    arrays[2][5] = 20
    with pytest.raises(BadIndexError):
        program.run(arrays)


def test_a_block_of_unknown_rank_is_left_alone():
    def build(x):
        (either,) = ops.branch(x[0, 0] > 0, [lambda: [x[0]], lambda: [x]])
        return [ops.concat(x, either, axis=1) @ ops.constant(WEIGHTS[:4])]

    (result,) = traced_program(build, (FLOAT, (1, 2))).run([np.ones((1, 2), FLOAT)])
    np.testing.assert_allclose(result, WEIGHTS[:4].sum(0, keepdims=True), 1e-5, 1e-5)
