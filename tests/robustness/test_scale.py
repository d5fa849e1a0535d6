"""Ten times the nodes or the data costs about ten times, counted in calls and in bytes."""

import cProfile
import os
import tracemalloc

import numpy as np
import pytest

from tests.graphs import BOOL, INT, const, model, node, placeholder, variable

X = np.float32([1, 2, 3])


def chain(count):
    steps = [
        node(f"n{k + 1}", "Neg", f"n{k}") if k % 2 else node(f"n{k + 1}", "AddV2", f"n{k}", "x") for k in range(count)
    ]
    return [node("n0", "Identity", "x"), *steps], [f"n{count}"], [X]


def scaled(count):
    return [each for k in range(count) for each in (const(f"c{k}", k), node(f"n{k}", "Mul", "x", f"c{k}"))]


def fan(count):
    total = node("y", "AddN", *(f"n{k}" for k in range(count)), N=count)
    return [*scaled(count), total], ["y"], [X * sum(range(count))]


def concatenation(count):
    joined = node("y", "ConcatV2", *(f"n{k}" for k in range(count)), "axis", N=count)
    return [*scaled(count), const("axis", 0, INT), joined], ["y"], [np.outer(range(count), X).ravel()]


def fetches(count):
    return scaled(count), [f"n{k}" for k in range(count)], [X * k for k in range(count)]


def variables(count):
    nodes = [node("n0", "Identity", "x"), node("init", "NoOp", *(f"^v{k}/Assign" for k in range(count)))]
    for k in range(count):
        nodes += [*variable(f"v{k}", np.ones(3)), node(f"n{k + 1}", "AddV2", f"n{k}", f"v{k}")]
    return nodes, [f"n{count}"], [X + count]


def conditionals(count):
    nodes = [node("n0", "Identity", "x")]
    for k in range(count):
        nodes += [
            node(f"s{k}", "Switch", f"n{k}", "p"),
            node(f"t{k}", "Neg", f"s{k}:1"),
            node(f"m{k}", "Merge", f"s{k}", f"t{k}", N=2),
            node(f"n{k + 1}", "AddV2", f"m{k}", "x"),
        ]
    return nodes, [f"n{count}"], [X]


def layers(count):
    nodes = [const("row", [1, 3], INT), node("n0", "Reshape", "x", "row")]
    for k in range(count):
        nodes += [
            const(f"w{k}", np.eye(3)),
            node(f"m{k}", "MatMul", f"n{k}", f"w{k}"),
            node(f"n{k + 1}", "Relu", f"m{k}"),
        ]
    return nodes, [f"n{count}"], [X[None]]


def load_and_run(nodes, names, expected):
    loaded = model(placeholder("x", (None,)), placeholder("p", (), BOOL), *nodes)
    if "init" in loaded.graph.nodes:
        loaded.run("init")
    for got, want in zip(loaded.run(names, {"x": X, "p": True}), expected, strict=True):
        assert np.array_equal(got, want)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", [chain, fan, concatenation, fetches, variables, conditionals, layers])
@pytest.mark.parametrize("cost", [calls, peak_bytes])
def test_cost_is_linear_in_the_nodes(shape, cost):
    load_and_run(*shape(4))  # imports, and fills caches
    small, large = (cost(load_and_run, *shape(count)) for count in (20, 200))
    assert large < 14 * small


def test_a_chain_needs_no_recursion():
    load_and_run(*chain(200_000 if "TFTHAW_FULL_SIZE" in os.environ else 4000))


def test_cost_is_linear_in_the_data():
    def run(count):
        loaded = model(
            placeholder("x"),
            placeholder("ids", dtype=INT),
            const("count", 4, INT),
            node("squares", "Square", "x"),
            node("y", "UnsortedSegmentSum", "squares", "ids", "count"),
        )
        result = loaded.run("y", {"x": np.ones((count, 8), np.float32), "ids": np.arange(count, dtype=INT) % 4})
        assert np.array_equal(result, np.full((4, 8), count // 4))

    run(8)
    assert calls(run, 100_000) < 2 * calls(run, 10_000)
    assert peak_bytes(run, 100_000) < 11 * peak_bytes(run, 10_000)
