"""Optimised programs give what the nodes give one by one."""

import numpy as np
import pytest

import tfthaw
from tests.executor.random_graphs import FLOAT, INT, random_graph
from tests.programs import program_of, traced_program
from tfthaw.errors import ShapeError
from tfthaw.graph import ops
from tfthaw.graph.ops.neural.convolution import conv
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import TensorType


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    graph, feeds = random_graph(seed)
    originals = [each.copy() for each in feeds]
    expected = program_of(graph, compiled=False).run(feeds)
    if seed % 2:  # optimised before the sizes are known
        graph = Rewriter().apply(graph, [TensorType(FLOAT, (None, feeds[0].shape[1]))] * 2 + [graph.inputs[2].type])
    optimised = program_of(graph, threads=(1, 2, 5)[seed % 3])
    for results in (optimised.run(feeds), optimised.run(feeds)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, 0, 2e-4 * max(np.abs(wanted).max(), 1), strict=True)
    for feed, original in zip(feeds, originals, strict=True):
        np.testing.assert_array_equal(feed, original)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda total, length: total + length, 10 + 0 + 1 + 2 + 3),
        (lambda total, length: ops.branch(length > 1, [lambda: [total], lambda: [total + 1]])[0], 10 + 2),
    ],
)
def test_state_that_only_the_first_iteration_leaves_alone_is_carried(change, expected, compiled):
    def body(step, grown, total):
        length = ops.cast(ops.shape(grown)[0], dtype=INT)
        return [step + 1, ops.concat(grown, ops.constant([1], FLOAT), axis=0), change(total, length)]

    def build(total):
        initial = [ops.constant(0, INT), ops.constant([], FLOAT), total]
        return ops.loop(lambda step, *_: step < 4, body, initial)[2:]

    assert traced_program(build, (INT, ()), compiled=compiled).run([np.array(10, INT)]) == [expected]


def test_an_invariant_whose_shapes_do_not_fit_fails_only_if_the_loop_runs():
    def build(x, count):
        def body(step, total):
            return [step + 1, total + ops.reshape(x, [2])]

        return ops.loop(lambda step, _: step < count, body, [ops.constant(0, INT), ops.constant([1, 2], FLOAT)])[1:]

    summing = traced_program(build, (FLOAT, (None,)), (INT, ()))
    assert summing.run([np.ones(2, FLOAT), np.array(3, INT)])[0].tolist() == [4, 5]
    assert summing.run([np.ones(0, FLOAT), np.array(0, INT)])[0].tolist() == [1, 2]
    with pytest.raises(ShapeError):
        summing.run([np.ones(0, FLOAT), np.array(1, INT)])


def test_a_string_that_decides_a_size_is_looked_at_in_every_run():
    def build(word, count):
        start = ops.range_(ops.constant(0, INT), count, ops.constant(1, INT))
        stop = ops.where(ops.apply("equal", word, ops.constant(b"word 1")), ops.constant(1, INT), count)
        return [(start + 1)[:stop]]

    cutting, word = traced_program(build, (np.dtype(object), ()), (INT, ())), np.empty((), object)
    for number in [1] * 12 + [2] * 12:
        word[()] = None  # so that the next string is likely to get the same address
        word[()] = b"word %d" % number
        assert cutting.run([word, np.array(3, INT)])[0].tolist() == ([1] if number == 1 else [1, 2, 3])


@pytest.mark.parametrize(
    ("size", "after"),
    [
        (1, lambda y: (y + 1.5 * 2**23) - 1.5 * 2**23),  # rounds to whole numbers
        (1e-30, lambda y: y * 1e20 * 1e20),
        (1e-30, lambda y: y / 1e-39),
        (1, lambda y: y * 0.0 + 2.0),
    ],
)
def test_extreme_scales_and_shifts_after_a_product_keep_their_meaning(size, after):
    x, weights = np.float32([[1.3, 2.1]]) * np.float32(size), np.float32([[1, 0], [0, 2]])
    (result,) = traced_program(lambda x: [after(x @ weights)], (FLOAT, (1, 2))).run([x])
    np.testing.assert_allclose(result, after(x @ weights), 1e-5)


def test_zeros_after_a_layer_norm_still_broadcast_it():
    def build(x, y):
        centred = x - ops.reduce(x, reduction="mean", axes=(1,), keep_dims=True)
        variance = ops.reduce(ops.apply("square", centred), reduction="mean", axes=(1,), keep_dims=True)
        return [centred * ops.apply("rsqrt", variance + 3) + ops.zeros(ops.shape(y), FLOAT)]

    (result,) = traced_program(build, *[(FLOAT, (None, 2))] * 2).run([np.float32([[0, 2]]), np.ones((3, 2), FLOAT)])
    np.testing.assert_allclose(result, np.float32([[-0.5, 0.5]] * 3), 1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_a_branch_index_has_any_width(dtype):
    branches = [lambda k=k: [ops.constant(k)] for k in range(4)]
    choosing = traced_program(lambda index: ops.branch(index, branches), (np.dtype(dtype), ()))
    assert [choosing.run([np.array(index, dtype)])[0] for index in (-1, 0, 1, 2, 9)] == [3, 0, 1, 2, 3]


@pytest.mark.parametrize("shape", [(5, 3), (64, 70), (1, 1)])
def test_a_tall_transposed_product(shape):
    a, b = (tfthaw.placeholder("float32", [None, size], name) for size, name in zip(shape, "ab", strict=True))
    model = tfthaw.build({"y": tfthaw.ops.matmul(a, b, transpose_a=True)})
    for rows in (1000, 0, 1, 193, 7):
        x, y = (np.random.default_rng(size).standard_normal((rows, size), "float32") for size in shape)
        x[5:6, 0] = np.nan if rows == 7 else 1
        np.testing.assert_allclose(model.run(["y"], {"a": x, "b": y})[0], x.T.astype(float) @ y, 1e-5, 1e-4)


@pytest.mark.parametrize(("channels", "multiplier", "outputs"), [(3, 1, 1), (24, 1, 24), (8, 2, 70), (40, 1, 40)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_separable_convolution_is_one_kernel(channels, multiplier, outputs, stride):
    rng = np.random.default_rng(channels)
    taps = rng.standard_normal((3, 3, 1, channels * multiplier), "float32")
    matrix = rng.standard_normal((1, 1, channels * multiplier, outputs), "float32")
    x, geometry = (
        tfthaw.placeholder("float32", [None, None, None, channels], "x"),
        {"dilations": (1, 1), "padding": "same"},
    )
    inner = conv(x, taps, strides=(stride, stride), groups=channels, **geometry)
    y = conv(tfthaw.ops.apply("tanh", inner + 0.5), matrix, strides=(1, 1), groups=1, **geometry) * 2 + 1
    y = tfthaw.ops.apply("relu", y + x if (outputs, stride) == (channels, 1) else y)
    fused, alone, plain = (
        tfthaw.build({"y": y}, **each) for each in ({"threads": 3}, {"threads": 1}, {"optimise": False})
    )
    for shape in [(2, 37, 23), (1, 1, 1), (1, 3, 250), (0, 4, 4), (5, 90, 2)]:
        feeds = {"x": rng.standard_normal((*shape, channels), "float32")}
        np.testing.assert_array_equal(fused.run(["y"], feeds)[0], alone.run(["y"], feeds)[0])
        np.testing.assert_allclose(fused.run(["y"], feeds)[0], plain.run(["y"], feeds)[0], 1e-4, 1e-4)
    request = fused.request(["y"], ["x"])
    program = request.program(arrays := request.convert(feeds.values()))
    program.run(arrays)
    assert sum(map(bool, program.plans[0].origins)) == 1


@pytest.mark.parametrize(
    ("channels", "padding", "fill", "steps"),
    [(24, (0, 4), 0, 1), (3, (0, 70), 0, 1), (16, (0, 16), 0, 1), (24, (2, 2), 0, 2), (24, (0, 4), 1, 2)],
)
def test_a_separable_convolution_pads_the_channels_of_its_shortcut(channels, padding, fill, steps):
    rng = np.random.default_rng(channels)
    taps = rng.standard_normal((3, 3, 1, channels), "float32")
    matrix = rng.standard_normal((1, 1, channels, channels + sum(padding)), "float32")
    x = tfthaw.placeholder("float32", [2, None, 29, channels], "x")
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": "same"}
    shortcut = tfthaw.ops.pad(x, [(0, 0)] * 3 + [padding], tfthaw.constant(np.float32(fill)))
    y = conv(conv(x, taps, groups=channels, **geometry), matrix, groups=1, **geometry) + shortcut
    fused, plain = (tfthaw.build({"y": tfthaw.ops.apply("relu", y)}, optimise=each) for each in (True, False))
    for height in (31, 2):
        feeds = {"x": rng.standard_normal((2, height, 29, channels), "float32")}
        np.testing.assert_allclose(fused.run(["y"], feeds)[0], plain.run(["y"], feeds)[0], 1e-4, 1e-4)
    request = fused.request(["y"], ["x"])
    program = request.program(arrays := request.convert(feeds.values()))
    program.run(arrays)
    assert sum(map(bool, program.plans[0].origins)) == steps
