import json
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import tfthaw
from tests.conformance.support import CASES, PLAIN, copy_case, floats, graph, mistaking, placeholder
from tfthaw.cli import main
from tfthaw.conformance.reports.html_report import as_html
from tfthaw.conformance.reports.json_report import as_json
from tfthaw.conformance.reports.junit import as_junit

MARKUP = '<img src="x">[bold]&\x1b[2J'


@pytest.fixture(scope="module")
def failure():
    model = graph(placeholder("x", [2]), floats("a", "Neg", "x"), floats(MARKUP, "Abs", "a"))
    return tfthaw.compare(model, {"x": [1, -4]}, PLAIN, engine=mistaking("Abs", "Sqrt"))


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tfthaw", "compare", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_text_has_no_terminal_codes(failure):
    assert "Culprit: <img" in str(failure) and "\x1b" not in str(failure)


def test_json_is_strict_although_errors_are_infinite(failure):
    document = json.loads(json.dumps(as_json(failure), allow_nan=False))
    assert (document["ok"], document["verdict"], document["culprit"]["node"]) == (False, "differs", MARKUP)
    assert document["checks"][0]["worst"]["absolute"] == {"error": "Infinity", "at": [0]}


def test_junit(failure):
    root = ElementTree.fromstring(as_junit(failure))
    assert (root.get("tests"), root.get("failures")) == ("1", "1")
    assert "Culprit" in root.find("testsuite/testcase/failure").text


def test_html_keeps_names_as_text_and_needs_no_other_file(failure):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.append(tag)
            assert not {"src", "href"} & dict(attrs).keys()

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    Page().feed(as_html(failure).decode())
    assert (tags.count("svg"), tags.count("circle"), tags.count("rect"), tags.count("img")) == (2, 2, 3, 0)
    assert MARKUP.replace("\x1b", "\\x1b") in texts


def test_the_command_takes_feeds_and_shapes_and_writes_reports(command, tmp_path):
    model = CASES / "scatter_nd_duplicates" / "model.pb"
    np.save(tmp_path / "mes données.npy", np.ones(6))
    feed = f"updates={tmp_path / 'mes données.npy'}"
    files = ["--html", tmp_path / "a.html", "--junit", tmp_path / "a.xml"]
    status, out, _ = command(model, "--against", PLAIN, "--input", feed, "--shape", "indices=6x2", "--json", *files)
    assert (status, json.loads(out)["runs"]) == (0, 3)
    assert "<circle" in (tmp_path / "a.html").read_text() and (tmp_path / "a.xml").exists()


def test_the_command_runs_a_suite(command, tmp_path):
    copy_case("gelu_erfc", tmp_path)
    case = copy_case("scatter_nd_duplicates", tmp_path)
    assert command(tmp_path)[0] == 0
    np.savez(case / "expected.npz", **{key: -array for key, array in np.load(case / "expected.npz").items()})
    status, out, _ = command(tmp_path, "--no-culprit", "--html", tmp_path / "suite.html")
    assert (status, out.splitlines()[-1]) == (1, "2 cases: 1 passed, 1 differs")


@pytest.mark.parametrize(
    "arguments", [["--shape", "3,4"], ["--outputs", "nowhere"], ["--engine", "cpu", "--onnx", "a"]]
)
def test_bad_input_exits_with_2(command, arguments):
    status, out, err = command(CASES / "gelu_erfc", *arguments)
    assert (status, out) == (2, "") and err.startswith("error: ")
