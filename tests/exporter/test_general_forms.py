"""Graphs whose axes, steps and sizes are fed, or come from gradients: one file must serve every value of them."""

import itertools

import numpy as np
import pytest

import tfthaw
from tests.exporter.running import runner
from tests.graphs import FLOAT, INT, const, model, node, placeholder
from tfthaw.graph import ops
from tfthaw.graph.ops import linalg, lists
from tfthaw.kernels.dtypes import bfloat16

RNG = np.random.default_rng(0)
X = RNG.integers(1, 5, (4, 3, 4)).astype(FLOAT)


@pytest.fixture
def agree(tmp_path):
    """The file against the executor, which waits for the values and is checked against TensorFlow."""

    def check(graph, names, *runs, opset=None):
        export = graph.to_onnx(tmp_path / "m.onnx", names, ["y"], opset)
        run = runner(graph, export)
        for arrays in runs:
            feeds = dict(zip(names, arrays, strict=True))
            got, want = run(["y"], feeds)[0], graph.run("y", feeds)
            np.testing.assert_allclose(got, want, 1e-5, 1e-5, strict=True, err_msg=str(arrays[1:]))
        return export

    return check


def with_fed(op, shapes, *constants, order=None, **attrs):
    """The op on x, and on integer inputs of these shapes."""
    names = [f"i{k}" for k in range(len(shapes))]
    inputs = [placeholder(name, shape, INT) for name, shape in zip(names, shapes, strict=True)]
    return model(placeholder("x", (None,) * 3), *inputs, *constants, node("y", op, *order or ["x", *names], **attrs)), [
        "x",
        *names,
    ]


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Prod"])
@pytest.mark.parametrize("keep", [False, True])
def test_reductions_over_fed_axes(op, keep, agree):
    agree(*with_fed(op, [(None,)], keep_dims=keep), *((X, axes) for axes in ([], [0], [-1], [2, 0], [0, 1, 2])))


@pytest.mark.parametrize(("op", "reach"), [("ExpandDims", 4), ("ArgMax", 3), ("Cumsum", 3)])
def test_a_fed_axis(op, reach, agree):
    graph, names = with_fed(op, [()])
    export = agree(graph, names, *((X, axis) for axis in range(-reach, reach)))
    with pytest.raises(tfthaw.Error):
        runner(graph, export)(["y"], {"x": X, "i0": reach})


def test_fed_strides(agree):
    bounds = itertools.product((-9, -2, 0, 3, 9), (-9, -1, 2, 9), (-2, -1, 1, 3))
    runs = [(X, [start, 0], [stop, 0], [step, -step]) for start, stop, step in bounds]
    agree(*with_fed("StridedSlice", [(2,)] * 3, Index=INT, begin_mask=2, end_mask=2), *runs)


def test_fed_blocks(agree):
    agree(*with_fed("BatchToSpaceND", [(1,), (1, 2)]), (X, [2], [[1, 0]]), (X, [4], [[0, 3]]))
    agree(*with_fed("SpaceToBatchND", [(1,), (1, 2)]), (X, [2], [[1, 0]]), (X, [3], [[0, 3]]))


def test_fed_diagonals(agree):
    extra = const("pad", 9), const("free", -1, INT)
    bands = [[0, 0], [-1, -1], [-2, 1], [1, 3]]
    agree(*with_fed("MatrixDiagPartV3", [(2,)], *extra, order=["x", "i0", "pad"]), *((X, k) for k in bands))
    graph, names = with_fed("MatrixDiagV3", [(2,)], *extra, order=["x", "i0", "free", "free", "pad"])
    agree(graph, names, (X, [1, 1]), (X, [-1, 1]), (X, [-3, -1]))


def test_inputs_of_any_rank(agree):
    agree(model(placeholder("x", None), node("y", "Squeeze", "x")), ["x"], [X[:1, :, :1]], [X[0]], [X[0, 0, :1]])
    graph = model(placeholder("x", None), placeholder("i", (None,), INT), node("y", "SegmentMean", "x", "i"))
    agree(graph, ["x", "i"], (X, [0, 0, 2, 2]), (X[0, 0], [0, 1, 1, 1]))


def built(build, *shapes):
    inputs = [tfthaw.placeholder(FLOAT, shape, f"x{k}") for k, shape in enumerate(shapes)]
    return tfthaw.build({"y": build(*inputs)}, inputs), [each.name for each in inputs]


@pytest.mark.parametrize("size", [3, None])
def test_inverses_need_their_pivots(size, agree):
    graph, names = built(lambda x: linalg.linalg(x, function="inverse")[0], (None, size, size))
    matrices = np.stack([np.eye(3)[[2, 0, 1]], RNG.normal(size=(3, 3))]).astype(FLOAT)
    export = agree(graph, names, [matrices])
    with pytest.raises(tfthaw.Error):
        runner(graph, export)(["y"], {"x0": np.ones((1, 3, 3), FLOAT)})


def test_complex_powers(agree):
    def build(a, b):
        z = ops.apply("complex", a, b)
        return ops.cast(z**2 + z**0.5 + z**0, dtype=FLOAT)

    agree(*built(build, (None,), (None,)), [np.float32([0, -1, 2]), np.float32([0, 0.5, -1])])


def test_a_short_loop_is_written_out(agree):
    def looped(count):
        def build(x):
            def step(k, y, rows):
                return [k + 1, ops.apply("tanh", y + x), lists.list_set(rows, k, y)]

            rows = lists.list_new(ops.vector([3]), ops.constant(count), ops.constant(-1), dtype=FLOAT)
            rows = ops.loop(lambda k, *_: k < count, step, [ops.constant(0), x, rows])[2]
            return lists.list_stack(rows, ops.vector([3]), dtype=FLOAT)

        return agree(*built(build, (3,)), [X[0, :, 0]]).ops

    assert [looped(4)[op] for op in ("Loop", "ScatterND")] == [0, 0]
    assert looped(40)["Loop"] == 1


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("by_length", [False, True])
def test_a_masked_lstm_is_one_op(by_length, reverse, agree):
    """Masks with holes, and rows that are masked throughout, from a state that is not zero."""
    w, r = (ops.constant(RNG.normal(size=shape).astype(FLOAT)) for shape in ((4, 8), (2, 8)))

    def build(x, mask, start):
        last, lengths = ops.dim(x, 0) - 1, ops.as_index(ops.reduce(mask, reduction="sum", axes=(0,)))
        is_set = mask > 0

        def step(k, h, c, outputs):
            time = last - k if reverse else k
            i, f, g, o = ops.split(ops.gather(x, time) @ w + h @ r, [2] * 4, axis=1)
            memory = ops.apply("sigmoid", f) * c + ops.apply("sigmoid", i) * ops.apply("tanh", g)
            fresh = ops.apply("sigmoid", o) * ops.apply("tanh", memory)
            running = (time < lengths if by_length else ops.gather(is_set, time))[:, None]
            h = ops.where(running, fresh, h)
            row = ops.where(running, fresh, 0) if by_length else h
            return [k + 1, h, ops.where(running, memory, c), ops.scatter(outputs, time, row, combiner="replace")]

        blank = ops.zeros([*ops.sizes(x)[:2], 2], FLOAT)
        _, h, c, outputs = ops.loop(lambda k, *_: k <= last, step, [ops.as_index(0), start, -start, blank])
        return ops.concat(outputs, h[None], c[None], axis=0)

    mask = np.float32([[1, 0, 0], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
    start = RNG.normal(size=(3, 2)).astype(FLOAT)
    graph, names = built(build, (None, None, 4), (None, None), (None, 2))
    found = agree(graph, names, (X / 4, mask, start), (X[:0], mask[:0], start), (X, 0 * mask, start)).ops
    assert (found["LSTM"], found["Loop"]) == (1, 0)


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (4, False)])
def test_fake_quantisation_is_a_pair_that_rounds_ties_up(bits, narrow, agree):
    attrs = {"min": 0.0, "max": 2.0**bits - 1 - narrow, "num_bits": bits, "narrow_range": narrow}
    graph = model(placeholder("x", (None,)), node("y", "FakeQuantWithMinMaxArgs", "x", **attrs))
    found = agree(graph, ["x"], [np.arange(-3, 260, 0.5, FLOAT)]).ops
    assert (found["QuantizeLinear"], found["DequantizeLinear"]) == (1, 1)


@pytest.mark.parametrize("target", ["opencv", "tensorrt"])
def test_where_a_run_cannot_be_stopped_indices_are_clamped(target, tmp_path):
    def build(x, indices):
        indices = ops.as_index(indices)
        return ops.gather(x, indices) + ops.scatter(x, indices, x) + ops.gather_nd(x, indices[:, None])

    graph, _ = built(build, (2, 32), (2,))
    export, x = graph.to_onnx(tmp_path / "m.onnx", target=target), RNG.normal(size=(2, 32)).astype(FLOAT)
    (got,) = runner(graph, export)(["y"], {"x0": x, "x1": [-7, 2**40]})
    np.testing.assert_allclose(got, 4 * x, 1e-6)
    assert not export.ops["TopK"]


@pytest.mark.parametrize("opset", [11, 12, 13])
def test_a_list_that_grows_in_a_loop_at_old_opsets(opset, agree):
    def build(x):
        def step(k, rows):
            return [k + 1, lists.list_set(lists.list_push(rows, x[:k]), ops.as_index(0), x[k:] * 2)]

        any_size = ops.vector([-1, 4])
        rows = lists.list_push(lists.list_new(any_size, ops.constant(0), ops.constant(-1), dtype=FLOAT), x)
        rows = ops.loop(lambda k, _: k < ops.dim(x, 0), step, [ops.as_index(0), rows])[1]
        return lists.list_concat(rows, any_size, ops.vector([]), dtype=FLOAT)[0]

    found = agree(*built(build, (None, 4)), [X[:, 0]], [X[:1, 0]], [X[:0, 0]], opset=opset).ops
    assert bool(found["SequenceInsert"]) == (opset == 13)


def test_complex_numbers_are_compared_by_both_parts(agree):
    """As the gradient of a spectrum's magnitude does, to leave out the zeros."""

    def build(x, y):
        z = ops.apply("complex", x, y)
        return ops.where(ops.apply("equal", z, 1), x, -1) + ops.where(ops.apply("not_equal", z, 1j), y, 7)

    agree(*built(build, (None,), (None,)), [np.float32([1, 1, 0, 0, np.nan]), np.float32([0, 1, 1, 0, 0])])


def test_bfloat16_that_is_only_passed_on_needs_opset_13(tmp_path):
    graph = model(placeholder("x", (2,), bfloat16()), node("y", "Identity", "x", T=bfloat16()))
    with pytest.raises(tfthaw.Error, match="--opset 13"):
        graph.to_onnx(tmp_path / "m.onnx", opset=11)
