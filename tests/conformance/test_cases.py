import json

import numpy as np
import pytest

import tfthaw
from tests.conformance.support import CASES, PLAIN, copy_case, graph, mistaking, node, placeholder
from tfthaw.conformance.cases.folders import read_case
from tfthaw.conformance.cases.suite import compare_suite
from tfthaw.errors import FormatError, InputError
from tfthaw.kernels import dtypes
from tfthaw.testing import assert_conforms


@pytest.fixture
def case(tmp_path):
    return copy_case("scatter_nd_duplicates", tmp_path)


def edit(case, **fields):
    file = case / "case.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def spoil(case):
    arrays = dict(np.load(case / "expected.npz"))
    arrays["1"][2, 1] += 0.01
    np.savez(case / "expected.npz", **arrays)


def test_a_wrong_recording_is_a_difference(case):
    spoil(case)
    report = tfthaw.compare(case, culprit=False)
    assert [check.status for check in report.checks] == ["passed", "differs"]
    assert report.checks[1].worst.absolute.at == (2, 1)
    assert (report.ok, report.exit_status) == (False, 1)
    assert tfthaw.compare(case, atol=0.02).ok
    edit(case, atol=0.02)
    assert tfthaw.compare(case).ok


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_a_case_as_windows_saves_it(case, encoding):
    text = (case / "case.json").read_text().replace("model.pb", r"modèle 1\\MODEL.PB")
    (case / "case.json").unlink()
    (case / "CASE.JSON").write_text(text, encoding, newline="\r\n")
    (case / "modèle 1").mkdir()
    (case / "model.pb").rename(case / "modèle 1" / "MODEL.PB")
    (case / "inputs.npz").rename(case / "inputs.NPZ")
    assert tfthaw.compare(case.rename(case.with_name("café [2]"))).verdict == "passed"


@pytest.mark.parametrize("comment", ['// a "quote', "# it's /* open", "/* two\r\n // lines */"])
def test_comments_in_the_description_are_skipped(case, comment):
    (case / "model.pb").rename(case / "#1.pb")
    text = (case / "case.json").read_text().replace("model.pb", ".//#1.pb").replace(",", f", {comment}\n", 1)
    (case / "case.json").write_text(f"{comment}\n{text}{comment}", "utf-8-sig")
    assert tfthaw.compare(model_or_path=case).verdict == "passed"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 3}, "reads versions 1 to 2"),
        ({"model": None}, "has no 'model'"),
        ({"model": "../model.pb"}, "inside the case's folder"),
        ({"model": str(CASES / "gelu_erfc" / "model.pb")}, "inside the case's folder"),
        ({"model": "link.pb"}, "inside the case's folder"),
        ({"outputs": "cells:0"}, "a list of names"),
        ({"outputs": ["cells:0", "rows:0", "mul:0"]}, "no array '2'"),
        ({"rtol": "1e-3"}, "a number"),
        ({"atol": -1}, "not negative"),
        ({"trials": [{"label": "a", "kind": "given", "runs": 2}]}, "runs.npz"),
    ],
)
def test_refuses_a_bad_description(case, fields, message):
    (case / "link.pb").symlink_to(CASES / "gelu_erfc" / "model.pb")
    edit(case, **fields)
    with pytest.raises(FormatError, match=message):
        read_case(case)


@pytest.mark.parametrize("text", [b"", b"[1]", b'{"model": "model.pb",}', b"\xff\x00\xfe"])
def test_refuses_what_is_not_a_description(case, text):
    (case / "case.json").write_bytes(text)
    with pytest.raises(FormatError, match=r"case\.json"):
        tfthaw.compare(case)


def test_a_recording_keeps_runs_variables_and_refusals(tmp_path):
    model = CASES / "tf1_variable_scatter_add" / "model.pb"
    live = tfthaw.compare(model, against=PLAIN, edge_cases=True, record=tmp_path / "case")
    replayed = tfthaw.compare(tmp_path / "case")
    assert json.loads((tmp_path / "case" / "case.json").read_text())["version"] == 2
    assert (replayed.verdict, replayed.runs, replayed.checks) == ("passed", live.runs, live.checks)
    assert [check.kind for check in replayed.checks] == ["output", "output", "variable", "variable"]
    assert [finding.status for finding in replayed.findings] == ["passed", "passed"]
    assert not tfthaw.compare(tmp_path / "case", engine=mistaking("ScatterAdd", "ScatterSub"), culprit=False).ok


@pytest.mark.parametrize("name", ["saved_model_resource_scatter_add", "hash_table_strings", "keras3_export"])
def test_a_recording_takes_its_model_along(name, tmp_path):
    original = copy_case(name, tmp_path)
    tfthaw.compare(original, against=PLAIN, trials=1, record=tmp_path / "case")
    original.rename(tmp_path / "gone")
    assert tfthaw.compare(tmp_path / "case").verdict == "passed"


def test_records_bfloat16(tmp_path):
    kind = dtypes.bfloat16().type
    model = graph(placeholder("x", [5], kind), node("y", "Neg", "x", T=kind))
    tfthaw.compare(model, against=PLAIN, record=tmp_path)
    assert str(tfthaw.compare(tmp_path).checks[0].worst.expected) == "bfloat16[5]"


def test_does_not_record_over_other_files(case, tmp_path):
    with pytest.raises(InputError, match="holds other files"):
        tfthaw.compare(case, record=tmp_path)


def test_a_recording_answers_only_its_own_inputs(case):
    with pytest.raises(InputError, match="only for its own inputs"):
        tfthaw.compare(case, edge_cases=True)


def test_a_suite_goes_on_after_a_bad_case(case, tmp_path):
    (copy_case("gelu_erfc", tmp_path / "deeper") / "model.pb").write_bytes(b"")
    copy_case("max_unpool", tmp_path)
    suite = compare_suite(tmp_path)
    verdicts = {"deeper/gelu_erfc": "error", "max_unpool": "passed", case.name: "passed"}
    assert ({report.model: report.verdict for report in suite.reports}, suite.exit_status) == (verdicts, 2)


def test_assert_conforms(case, tmp_path):
    assert assert_conforms(tmp_path).ok
    spoil(case)
    with pytest.raises(AssertionError, match=r"rows:0: 1 of 12 elements differ; at \[2, 1\]"):
        assert_conforms(case, culprit=False)


def test_another_model_against_a_recording(tmp_path):
    def model(op):
        return graph(placeholder("x", [5]), node("y", op, "x", T=np.float32))

    tfthaw.compare(model("Relu"), against=PLAIN, record=tmp_path)
    assert tfthaw.compare(model("Relu"), against=tmp_path).ok
    assert tfthaw.compare(model("Abs"), against=tmp_path, culprit=False).exit_status == 1


def test_a_case_that_lacks_an_input_is_bad_input(case):
    edit(case, inputs=["indices:0"])
    with pytest.raises(InputError, match="no value for the input updates:0"):
        tfthaw.compare(case)


@pytest.mark.parametrize("strings", [b"a\0", [b"\0\0", b"", b"\xff."]], ids=["scalar", "vector"])
def test_a_recording_keeps_strings_that_end_in_zeros(strings, tmp_path):
    """WAV files and Examples often do."""
    model = tmp_path / "model.pb"
    model.write_bytes(graph(placeholder("x", None, object), node("y", "Identity", "x", T=object)))
    tfthaw.compare(model, {"x": np.array(strings, object)}, PLAIN, record=tmp_path / "case")
    case = read_case(tmp_path / "case")
    assert case.trials[0].runs[0]["x:0"].tolist() == case.outcomes[0][0].outputs["y:0"].tolist() == strings
    assert_conforms(tmp_path / "case")
