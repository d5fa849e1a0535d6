"""Recurrent loops that run as one kernel, against the same loops run node by node in NumPy."""

import numpy as np
import pytest

import tfthaw
from tfthaw import ops
from tfthaw.executor.planning import planner
from tfthaw.executor.planning.instructions import Fork, Jump
from tfthaw.executor.planning.pairing import pair_loops

UNITS, FEATURES = 20, 7


def weights(rows, columns):
    return np.random.default_rng([rows, columns]).normal(0, 0.3, (rows, columns)).astype("float32")


def sigmoid(x):
    return ops.apply("sigmoid", x)


def tanh(x):
    return ops.apply("tanh", x)


def lstm(x, h, c, time, lengths):
    z = ops.concat(x, h, axis=1) @ weights(FEATURES + UNITS, 4 * UNITS) + weights(1, 4 * UNITS)[0]
    i, f, g, o = ops.split(z, [UNITS] * 4, axis=1)
    c = sigmoid(f + 1) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def gru(x, h, c, time, lengths):
    given = x @ weights(FEATURES, 3 * UNITS)
    gates = sigmoid(given[:, : 2 * UNITS] + h @ weights(UNITS, 2 * UNITS))
    update, reset = gates[:, :UNITS], gates[:, UNITS:]
    return update * h + (1 - update) * tanh(given[:, 2 * UNITS :] + (reset * h) @ weights(UNITS, UNITS)), c


def with_lengths(x, h, c, time, lengths):
    is_over = ops.reshape(time >= lengths, [-1, 1])
    return [ops.where(is_over, old, new) for old, new in zip((h, c), lstm(x, h, c, time, lengths), strict=True)]


def stacked(x, h, c, time, lengths):
    h = tanh(ops.concat(x, h, axis=1) @ weights(FEATURES + UNITS, UNITS) * 0.5)
    return h, ops.apply("relu", ops.concat(c, h, axis=1) @ weights(2 * UNITS, UNITS)) * 0.3


def swapping(x, h, c, time, lengths):
    return c + x[:, 2:3], h


def reflecting(x, h, c, time, lengths):
    return h[:, ::-1] * 0.9 + x[:, :1] * ops.cast(time, dtype=x.dtype), c[:, 3:4] * 0.5 + h


def mixing_rows(x, h, c, time, lengths):
    return h[::-1] * 0.5 + x[:, :1], c


def sharing_a_row(x, h, c, time, lengths):
    return h[:1] * 0.5 + x[:, :1], c


def layer(cell, x, h, lengths, first, end, backwards=False, place=None):
    last = ops.cast(ops.as_index(ops.dim(x, 0)), dtype=first.dtype) - 1

    def step(k, h, c, outputs):
        time = last - k if backwards else k
        h, c = cell(ops.gather(x, time), h, c, time, lengths)
        return [k + 1, h, c, ops.scatter(outputs, time if place is None else place, h, combiner="replace")]

    outputs = ops.zeros([ops.dim(x, 0), ops.dim(h, 0), UNITS], h.dtype)
    return ops.loop(lambda k, *_: k < end, step, [first, h, h * 0.5, outputs])


def model_of(build, batch=None, **options):
    x, h = (
        tfthaw.placeholder("float32", [None, batch, FEATURES], "x"),
        tfthaw.placeholder("float32", [batch, UNITS], "h"),
    )
    lengths = tfthaw.placeholder("int32", [batch], "lengths")
    first, end = (tfthaw.placeholder("int32", [], name) for name in ("first", "end"))
    inputs = x, h, lengths, first, end
    return tfthaw.build(dict(zip("abcd", build(*inputs), strict=True)), inputs, **options)


def run(model, steps, batch, first, end):
    random = np.random.default_rng([steps, batch])
    x, h = (random.standard_normal(shape, "float32") for shape in [(steps, batch, FEATURES), (batch, UNITS)])
    lengths = random.integers(0, steps + 1, batch, "int32")
    return model.run(list("abcd"), {"x": x, "h": h, "lengths": lengths, "first": np.int32(first), "end": np.int32(end)})


@pytest.fixture
def plans(monkeypatch):
    made = []
    monkeypatch.setattr(planner, "pair_loops", lambda code: made.append(pair_loops(code)) or made[-1])
    return made


def holds(code, kind):
    return any(isinstance(each, kind) for each in code)


def check(build, requests, batch=None):
    fused, alone, plain = (
        model_of(build, batch, **options) for options in ({"threads": 3}, {"threads": 1}, {"optimise": False})
    )
    expected = [run(plain, *request) for request in requests]
    for request, wanted in zip(requests, expected, strict=True):
        for found, same, each in zip(run(fused, *request), run(alone, *request), wanted, strict=True):
            np.testing.assert_allclose(found, each, rtol=1e-4, atol=2e-5, strict=True)
            np.testing.assert_array_equal(found, same)


# Steps, batch, and the range of the counter.
REQUESTS = [(9, 5, 0, 9), (9, 1, 0, 9), (6, 2, 2, 5), (4, 3, 3, 1), (12, 131, 0, 12), (5, 0, 0, 5), (0, 4, 0, 0)]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("cell", [lstm, gru, with_lengths, stacked, swapping, reflecting])
def test_cells(cell, backwards, plans):
    def build(*inputs):
        return layer(cell, *inputs, backwards)

    run(model_of(build), *REQUESTS[0])
    assert not holds(plans[0], Jump)
    check(build, REQUESTS)


@pytest.mark.parametrize("batch", [1, FEATURES, UNITS])
@pytest.mark.parametrize("cell", [with_lengths, reflecting, mixing_rows, sharing_a_row])
def test_a_fixed_batch_is_not_taken_for_a_width(cell, batch):
    check(lambda *inputs: layer(cell, *inputs), [(6, batch, 0, 6)], batch)


@pytest.mark.parametrize("cell", [mixing_rows, sharing_a_row])
def test_rows_that_depend_on_each_other(cell):
    check(lambda *inputs: layer(cell, *inputs), [request for request in REQUESTS if request[1]])


def test_a_place_that_is_written_in_every_step():
    check(lambda *inputs: layer(lstm, *inputs, place=np.int32(1)), REQUESTS[:5])


@pytest.mark.parametrize(("first", "end", "place"), [(0, 7, None), (-1, 3, None), (0, 2**31 - 1, None), (0, 9, 6)])
@pytest.mark.parametrize("backwards", [False, True])
def test_an_index_outside_the_sequence_raises_the_error_of_its_node(first, end, place, backwards):
    def build(*inputs):
        return layer(gru, *inputs, backwards, place and np.int32(place))

    errors = []
    for optimise in (True, False):
        with pytest.raises(tfthaw.Error) as caught:
            run(model_of(build, optimise=optimise), 6, 3, first, end)
        errors.append((type(caught.value), caught.value.reason))
    assert errors[0] == errors[1]


def test_the_halves_of_a_bidirectional_layer_run_at_once(plans):
    def build(*inputs):
        halves = layer(lstm, *inputs), layer(gru, *inputs, backwards=True)
        return [ops.concat(*(half[k] for half in halves), axis=1) for k in (1, 2, 3, 3)]

    run(model_of(build), *REQUESTS[0])
    assert holds(plans[0], Fork) and not holds(plans[0], Jump)
    check(build, REQUESTS)


def fitted(x, width):
    return x if x.dims[1] == width else x @ weights(x.dims[1], width)


MOVES = [
    lambda a, b: tanh(a + fitted(b, a.dims[1])),
    lambda a, b: a * sigmoid(b[:, -1:]),
    lambda a, b: ops.concat(a[:, ::-2], b, axis=1),
    lambda a, b: ops.apply("maximum", a, b[:, :1]),
    lambda a, b: ops.cast(tanh(ops.cast(a, dtype=np.dtype("float64"))), dtype=a.dtype),
    lambda a, b: sigmoid(fitted(a, 3) + fitted(b, 3)),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_cells(seed, plans):
    """Their values outlive each other in many orders, and so share registers in many ways."""

    def cell(x, h, c, time, lengths):
        random, values = np.random.default_rng(seed), [h, c, x]
        for move in random.choice(MOVES, 10):
            values.append(move(values[-1], values[random.integers(len(values))]))
        return [tanh(fitted(each, UNITS)) for each in (values[-1], values[random.integers(len(values))])]

    def build(*inputs):
        return layer(cell, *inputs)

    run(model_of(build), *REQUESTS[0])
    assert not holds(plans[0], Jump)
    check(build, REQUESTS[:5])
