import numpy as np
import pytest

import tfthaw
from tests.conformance.support import (
    CASES,
    PLAIN,
    constant,
    floats,
    gather,
    graph,
    mistaking,
    node,
    placeholder,
    running,
    shape_attribute,
    tampering,
)
from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.errors import InputError, UnsupportedError

X = placeholder("x", [None, 3])
NOISE = (constant("size", [3], np.int32), node("noise", "RandomUniform", "size", T=np.int32, dtype=np.float32))
VARIABLE = node("v", "VariableV2", dtype=np.float32, shape=shape_attribute([3]))


def statuses(report):
    return {check.name: check.status for check in report.checks}


def test_a_constant_output_is_weak():
    model = graph(
        X,
        *NOISE,
        floats("noisy", "Add", "x", "noise"),
        floats("nothing", "Floor", "noise"),
        floats("undisturbed", "Add", "x", "nothing"),
        floats("zero", "Sub", "x", "x"),
        floats("plain", "Tanh", "x"),
    )
    report = tfthaw.compare(model, against=PLAIN)
    assert statuses(report) == {"noisy:0": "passed", "undisturbed:0": "passed", "zero:0": "weak", "plain:0": "passed"}
    assert report.exit_status == 0
    assert (
        tfthaw.compare(model, against=PLAIN, outputs="undisturbed", engine=mistaking("Floor", "Ceil")).exit_status == 1
    )


def test_both_engines_get_the_same_values_from_a_random_initialiser(tmp_path):
    model = graph(
        X,
        *NOISE,
        VARIABLE,
        floats("v/Assign", "Assign", "v", "noise"),
        node("init", "NoOp", "^v/Assign"),
        floats("y", "Mul", "x", "v"),
    )
    assert tfthaw.compare(model, against=PLAIN, record=tmp_path).verdict == "passed"
    assert tfthaw.compare(tfthaw.load(model), against=PLAIN).verdict == "passed"
    assert tfthaw.compare(model, against=PLAIN, engine=mistaking("Mul", "Add")).verdict == "differs"
    replayed = tfthaw.compare(tmp_path)  # a recording does not say what was drawn
    assert statuses(replayed) == {"y:0": "unchecked"} and "noise" in replayed.checks[0].note


def test_a_variable_that_no_output_shows_is_compared():
    model = graph(
        placeholder("x", [3]),
        VARIABLE,
        constant("zeros", [0, 0, 0]),
        floats("v/Assign", "Assign", "v", "zeros"),
        node("init", "NoOp", "^v/Assign"),
        floats("update", "AssignAdd", "v", "x"),
        floats("y", "Neg", "x", "^update"),
    )
    report = tfthaw.compare(model, against=PLAIN, engine=mistaking("AssignAdd", "AssignSub"), trials=2, runs=4)
    assert (statuses(report), report.runs) == ({"y:0": "passed", "v": "differs"}, 8)
    assert report.culprit.node == "update"


def test_a_fault_that_needs_a_second_run():
    model = CASES / "tf1_variable_scatter_add" / "model.pb"

    class Forgetful(NativeEngine):
        def run(self, fetches, feeds):
            self.reset()
            return super().run(fetches, feeds)

    options = {"against": PLAIN, "engine": lambda subject: Forgetful(subject.load(), subject.init), "culprit": False}
    assert tfthaw.compare(model, runs=1, **options).ok
    assert not tfthaw.compare(model, runs=2, **options).ok


def test_an_edge_case_must_fail_on_both_sides_or_on_neither():
    model = graph(placeholder("ids", [4], np.int32), constant("table", [1, 2, 3]), gather("y", "table", "ids"))

    class Wrapping(NativeEngine):
        def run(self, fetches, feeds):
            return super().run(fetches, {name: np.where(ids < 0, ids + 3, ids) for name, ids in feeds.items()})

    assert tfthaw.compare(model, against=PLAIN, edge_cases=True).ok
    report = tfthaw.compare(model, against=PLAIN, edge_cases=True, engine=lambda subject: Wrapping(subject.load()))
    assert [finding.status for finding in report.findings] == ["passed", "differs"]
    assert (report.exit_status, report.culprit.node, report.culprit.cause) == (1, "y", "error")


def test_inputs_that_the_reference_refuses_check_nothing():
    model = graph(placeholder("ids", [1], np.int32), constant("table", [1, 2, 3]), gather("y", "table", "ids"))
    assert tfthaw.compare(model, {"ids": [3]}, PLAIN).exit_status == 2


def test_the_narrowest_float_on_the_way_sets_the_tolerance():
    model = graph(X, floats("y", "Tanh", "x"), node("wide", "Cast", "y", SrcT=np.float32, DstT=np.float64))
    assert tfthaw.compare(model, against=PLAIN).checks[0].worst.tolerance == (1e-4, 1e-5)


def test_rounding_noise_excuses_a_difference_only_under_the_default_tolerance():
    def steep(factor):
        return graph(X, constant("k", factor), floats("big", "Mul", "x", "k"), floats("y", "Sin", "big"))

    options = {"feeds": {"x": [[0.3001, 1.1001, 2.2001]]}, "against": PLAIN, "culprit": False}
    rounding = running(steep(np.nextafter(np.float32(3000), np.float32(np.inf))))
    report = tfthaw.compare(steep(3000), engine=rounding, **options)
    assert report.verdict == "passed" and "rounding noise" in report.checks[0].note
    assert tfthaw.compare(steep(3000), engine=rounding, rtol=1e-4, **options).verdict == "differs"
    off = tampering(lambda name, array, *_: array + np.float32(3e-4))
    for model in (steep(3000), graph(X, floats("y", "Sin", "x"))):
        assert tfthaw.compare(model, engine=off, **options).verdict == "differs"


def test_a_loaded_model_keeps_its_state():
    case = CASES / "tf1_variable_scatter_add"
    model = tfthaw.load(case / "model.pb")
    feeds = dict(zip(["indices", "updates"], np.load(case / "inputs.npz").values(), strict=True))
    model.run("init")
    model.run(None, feeds)
    before = model.run(list(model.graph.variables))
    assert tfthaw.compare(model, feeds, PLAIN).ok
    np.testing.assert_equal(model.run(list(model.graph.variables)), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"trails": 2}, "did you mean 'trials'"), ({"trials": 0}, "at least 1"), ({"engine": "gpu"}, "not an engine")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        tfthaw.compare(graph(X, floats("y", "Neg", "x")), against=PLAIN, **options)


def test_an_unsupported_op_is_an_error_and_not_a_difference():
    with pytest.raises(UnsupportedError, match="Mystery"):
        tfthaw.compare(graph(X, floats("y", "Neg", "x")), against=PLAIN, engine=mistaking("Neg", "Mystery"))


def test_a_result_that_onnxruntime_cannot_decode_is_explained():
    pytest.importorskip("onnxruntime")
    model = graph(constant("k", [b"\xff"], object), node("y", "Identity", "k", T=object))
    assert "gives only strings that are UTF-8" in str(tfthaw.compare(model, against=PLAIN, engine="onnx"))


def test_a_converted_file_carries_its_state(tmp_path):
    pytest.importorskip("onnxruntime")
    path = CASES / "saved_model_resource_scatter_add" / "saved_model"
    tfthaw.load(path).to_onnx(tmp_path / "model.onnx")
    report = tfthaw.compare(path, against=PLAIN, engine=tmp_path / "model.onnx")
    assert {check.kind: check.status for check in report.checks} == {"output": "passed", "variable": "passed"}
