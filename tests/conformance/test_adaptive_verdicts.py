"""Wrong results that a fixed tolerance passes, and right ones that it fails."""

import numpy as np
import pytest

import tfthaw
from tests.conformance.support import (
    PLAIN,
    constant,
    floats,
    graph,
    mistaking,
    node,
    placeholder,
    running,
    subject_of,
    tampering,
)
from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.conformance.verdicts import distributions
from tfthaw.conformance.verdicts.rounding import Dispute, RoundingProbe
from tfthaw.conformance.verdicts.tolerances import Tolerance, default_tolerance

X = placeholder("x", [4, 6])
AXIS = constant("axis", 1, np.int32)
NOISE = (constant("size", [4, 6], np.int32), node("noise", "RandomUniform", "size", T=np.int32, dtype=np.float32))


def argmax(name, tensor):
    return floats(name, "ArgMax", tensor, "axis")


def test_the_tolerance_shrinks_with_the_output():
    model = graph(X, constant("k", 1e-9), floats("y", "Mul", "x", "k"))
    assert tfthaw.compare(model, against=PLAIN).verdict == "passed"
    assert tfthaw.compare(model, against=PLAIN, engine=tampering(lambda _, y, *rest: -y)).verdict == "differs"
    assert tfthaw.compare(model, against=PLAIN, engine=tampering(lambda _, y, *rest: -y), atol=1e-5).ok


def test_a_small_output_that_is_all_cancellation_is_not_a_difference():
    model = graph(X, constant("k", 0.1), floats("a", "Mul", "x", "k"), floats("b", "Add", "a", "k"))
    model += graph(floats("c", "Sub", "b", "k"), floats("y", "Sub", "c", "a"))
    zeros = tampering(lambda name, y, *rest: np.zeros_like(y) if name == "y:0" else y)
    assert tfthaw.compare(model, against=PLAIN, engine=zeros).ok


@pytest.mark.parametrize("bound", [6, 100, 5000])
def test_inputs_reach_both_sides_of_a_clip(bound):
    def clipped(limit):
        return graph(X, constant("k", limit), floats("y", "Minimum", "x", "k"))

    report = tfthaw.compare(clipped(bound), against=PLAIN, engine=running(clipped(np.inf)))
    assert (report.verdict, report.culprit.node) == ("differs", "y")
    assert "reached 2 of 2 sides of clips" in str(report)


def test_inputs_hit_a_threshold_exactly():
    model = graph(X, constant("k", 0.3), floats("y", "Greater", "x", "k"))
    assert tfthaw.compare(model, against=PLAIN, engine=mistaking("Greater", "GreaterEqual")).verdict == "differs"


def test_coverage_names_what_was_missed():
    model = graph(X, floats("a", "Square", "x"), floats("y", "Relu", "a"))
    (clips,) = tfthaw.compare(model, against=PLAIN).coverage
    assert (clips.reached, clips.total, clips.missed) == (1, 2, ("y: below",))


def test_large_integers_are_tried_in_a_sum():
    model = graph(placeholder("x", [2, 3], np.int64), AXIS, node("y", "Sum", "x", "axis", T=np.int64))
    rounding = tampering(lambda _, y, *rest: (y // 2).astype(np.float64).astype(np.int64) * 2 + y % 2)
    assert tfthaw.compare(model, against=PLAIN, engine=rounding, culprit=False).verdict == "differs"


def test_wrong_weights_behind_an_argmax():
    def classifier(scale):
        return graph(X, AXIS, constant("k", scale), floats("logits", "Mul", "x", "k"), argmax("y", "logits"))

    assert tfthaw.compare(classifier(1), against=PLAIN).verdict == "passed"
    report = tfthaw.compare(classifier(1), against=PLAIN, engine=running(classifier(1.01)))
    assert [(check.name, check.status) for check in report.checks] == [("y:0", "passed"), ("logits:0", "differs")]
    assert (report.exit_status, report.culprit.node) == (1, "logits")


def tied(other_order, scale=1):
    """Two columns that are equal but for rounding, of which the larger picks a row."""
    first, second = ("k", "j") if other_order else ("j", "k")
    return graph(
        placeholder("x", [64, 1]),
        *(AXIS, constant("j", 0.3), constant("k", 1.7), constant("scale", scale), constant("rows", [2, 5])),
        *(floats("a", "Mul", "x", "j"), floats("left", "Mul", "a", "k")),
        *(floats("b", "Mul", "x", first), floats("right", "Mul", "b", second)),
        floats("scores", "ConcatV2", "left", "right", "axis", N=2),
        argmax("best", "scores"),
        node("picked", "Gather", "rows", "best", Tparams=np.float32, Tindices=np.int64),
        floats("y", "Mul", "picked", "scale"),
    )


def test_a_tie_is_no_difference_and_a_fault_behind_it_is():
    right = tfthaw.compare(tied(False), against=PLAIN, engine=running(tied(True)))
    assert right.verdict == "passed" and not right.checks[0].worst.ok
    wrong = tfthaw.compare(tied(False), against=PLAIN, engine=running(tied(True, 1.01)), trials=2)
    assert (wrong.verdict, wrong.culprit.node) == ("differs", "y")


def test_rows_may_swap_where_ties_decide_how_many_there_are():
    model = graph(
        *(X, constant("k", 0.3), floats("a", "Mul", "x", "k"), floats("b", "Mul", "k", "x")),
        *(floats("kept", "GreaterEqual", "a", "b"), node("places", "Where", "kept", T=np.bool_)),
        node("y", "GatherNd", "x", "places", Tparams=np.float32, Tindices=np.int64),
    )
    for change, is_ok in ((lambda y: y[::-1], True), (lambda y: y + 1, False)):
        engine = tampering(lambda name, y, _, feeds: change(y) if name == "y:0" and len(feeds) == 1 else y)  # noqa: B023
        assert tfthaw.compare(model, against=PLAIN, engine=engine, trials=1, culprit=False).ok == is_ok


def test_a_lost_epsilon_is_found_under_the_noise_of_later_nodes():
    def normalised(epsilon):
        return graph(
            *(X, constant("least", 0.003), constant("epsilon", epsilon), constant("big", 3000)),
            *(
                floats("size", "Tanh", "x"),
                floats("square", "Square", "size"),
                floats("low", "Maximum", "square", "least"),
            ),
            *(floats("guarded", "Add", "low", "epsilon"), floats("scale", "Rsqrt", "guarded")),
            *(floats("shifted", "Add", "scale", "big"), floats("wave", "Mul", "shifted", "big")),
            *(floats("back", "RealDiv", "wave", "big"), floats("y", "Sub", "back", "big")),
        )

    report = tfthaw.compare(normalised(2e-6), against=PLAIN, engine=running(normalised(0)))
    assert [(check.name, check.status) for check in report.checks] == [("y:0", "passed"), ("scale:0", "differs")]
    assert report.culprit.node == "guarded"


def test_an_exact_tie_must_be_decided_as_the_reference_does():
    class Last(NativeEngine):
        def run(self, fetches, feeds):
            return [5 - y for y in super().run(fetches, {name: x[:, ::-1] for name, x in feeds.items()})]

    options = {"against": PLAIN, "engine": lambda subject: Last(subject.load()), "culprit": False}
    assert tfthaw.compare(graph(X, AXIS, argmax("y", "x")), **options).verdict == "differs"


def noisy(signal, noise):
    scaled = floats("a", "Mul", "x", "s"), floats("b", "Mul", "noise", "n")
    return graph(X, *NOISE, constant("s", signal), constant("n", noise), *scaled, floats("y", "Add", "a", "b"))


@pytest.mark.parametrize(
    ("signal", "noise", "verdict"), [(1, 1, "passed"), (1000, 1, "differs"), (1, 2, "differs"), (1, 0, "differs")]
)
def test_a_random_output_is_judged_by_its_distribution(signal, noise, verdict):
    def engine(subject):
        return NativeEngine(tfthaw.load(noisy(signal, noise), seed=5))

    assert tfthaw.compare(noisy(1, 1), against=PLAIN, engine=engine, trials=1).verdict == verdict


def test_a_fault_after_a_random_op_is_not_laid_to_that():
    def engine(subject):
        return NativeEngine(tfthaw.load(noisy(1, 3), seed=5))

    assert tfthaw.compare(noisy(1, 1), against=PLAIN, engine=engine, trials=1).culprit.node == "b"


@pytest.mark.parametrize("kind", ["standard_cauchy", "standard_normal", "standard_exponential"])
def test_equal_distributions_raise_no_alarm(kind):
    draw = getattr(np.random.default_rng(0), kind)
    for size in (1, 3, 500):
        expected, actual = draw((2, distributions.DRAWS, size))
        assert distributions.disagreement(list(expected), list(actual), Tolerance(0, 0)) is None


def test_an_unchecked_output_is_named_and_spoils_a_pass(tmp_path):
    tfthaw.compare(noisy(1, 1) + graph(floats("z", "Neg", "x")), against=PLAIN, trials=2, record=tmp_path)
    last = str(tfthaw.compare(tmp_path)).splitlines()[-1]
    assert last.startswith("WEAK") and last.endswith("not checked: y:0")


def test_a_long_search_bisects():
    """The first error is only noise, which every later node inherits."""

    def chain(first, broken):
        links = [floats(f"n{k + 1}", "Neg" if k != broken else "Identity", f"n{k}") for k in range(120)]
        return graph(X, constant("k", first), floats("big", "Mul", "x", "k"), floats("n0", "Sin", "big"), *links)

    steps = []
    options = {"engine": running(chain(3000.0003, 100)), "progress": steps.append, "trials": 1}
    assert tfthaw.compare(chain(3000, None), against=PLAIN, **options).culprit.node == "n101"
    assert any("bisecting" in step for step in steps) and len(steps) < 30


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("wrong", [0, -1e4, -np.inf])
def test_noise_does_not_excuse_another_value_for_the_lowest_number(dtype, wrong):
    def masked(fill):
        nodes = placeholder("x", [3], dtype), constant("mask", [0, fill, 0], dtype)
        return graph(*nodes, node("y", "Add", "x", "mask", T=dtype))

    right, other = masked(np.finfo(dtype).min), running(masked(wrong))
    # An infinity is one step beyond it, and that is the rounding error of a sum of half floats.
    is_rounding = dtype is np.float16 and wrong == -np.inf
    assert tfthaw.compare(right, against=PLAIN, engine=other).ok == is_rounding
    assert tfthaw.compare(right, against=other, engine=PLAIN).ok == is_rounding


@pytest.mark.parametrize("scale", [0, 1e-9])
def test_a_result_far_larger_than_the_reference_is_no_tie(scale):
    shrunk = tampering(lambda name, y, *rest: y * np.float32(scale) if name == "y:0" else y)
    assert tfthaw.compare(graph(X, floats("y", "Exp", "x")), against=shrunk, engine=PLAIN).verdict == "differs"


@pytest.mark.filterwarnings("error")
def test_distributions_of_the_largest_float64_numbers():
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, distributions.DRAWS, 50)) * np.finfo(np.float64).max
    assert distributions.disagreement(list(first), list(second), Tolerance(1e-7, 1e-9)) is None
    assert "e+307" in distributions.disagreement(list(first), list(second / 4), Tolerance(1e-7, 1e-9))


SATURATED = (X, constant("k", 1000), floats("a", "Mul", "x", "k"), floats("b", "Sigmoid", "a"))
TIED = {"x": np.float32([[1, 1, 1, 1, 1, -1]] * 4)}


def test_a_tie_does_not_excuse_the_node_that_decides_it():
    model = graph(*SATURATED, AXIS, argmax("y", "b"))
    assert tfthaw.compare(model, TIED, PLAIN).ok
    report = tfthaw.compare(model, TIED, PLAIN, engine=mistaking("ArgMax", "ArgMin"))
    assert (report.verdict, report.culprit.node) == ("differs", "y")


def test_a_tie_does_not_excuse_any_number_of_results():
    nodes = constant("one", 1), floats("c", "GreaterEqual", "b", "one"), node("y", "Where", "c", T=np.bool_)
    model = graph(*SATURATED, *nodes)
    assert tfthaw.compare(model, TIED, PLAIN, engine=mistaking("GreaterEqual", "Less")).verdict == "differs"


def excuses(model, feeds, expected, actual):
    dispute = Dispute(expected, actual, default_tolerance(expected.dtype))
    return RoundingProbe(subject_of(model)).excuses({"y:0": dispute}, [], feeds, ["y:0"])


def test_a_tie_does_not_excuse_a_result_far_beyond_its_outcomes():
    model, feeds = graph(*SATURATED, AXIS, argmax("y", "b")), {"x:0": np.ones((4, 6), np.float32)}
    first = np.zeros(4, np.int64)
    assert excuses(model, feeds, first, first + 5)
    assert not excuses(model, feeds, first, first + 100)


def test_the_edge_of_a_domain_excuses_a_nan_and_no_other_number():
    model, feeds = graph(*SATURATED, floats("y", "Asin", "b")), {"x:0": np.ones((4, 6), np.float32)}
    right = np.full((4, 6), np.pi / 2, np.float32)
    assert excuses(model, feeds, right, right * np.nan)
    assert not excuses(model, feeds, right, right / 2)
