"""Inputs that declare no rank."""

import numpy as np
import onnx
import pytest

import tfthaw
from tests.exporter.running import runner
from tests.graphs import FLOAT, INT, const, model, node, placeholder
from tfthaw.errors import UnsupportedError


def test_a_graph_for_any_rank_stays_so(tmp_path):
    graph = model(
        placeholder("x"),
        const("zero", 0, INT),
        const("one", 1, INT),
        node("rank", "Rank", "x"),
        node("axes", "Range", "zero", "rank", "one", Tidx=INT),
        node("total", "Sum", "x", "axes"),
        node("y", "Sub", "x", "total"),
    )
    export = graph.to_onnx(tmp_path / "m.onnx")
    onnx.checker.check_model(export.path, full_check=True)
    run = runner(graph, export)
    for x in (np.array(3, FLOAT), np.arange(6, dtype=FLOAT).reshape(1, 2, 3)):
        np.testing.assert_array_equal(run(["y"], {"x": x})[0], x - x.sum(), strict=True)
    with pytest.raises(UnsupportedError, match="opset 15"):
        graph.to_onnx(tmp_path / "m.onnx", opset=13)


def test_the_only_rank_that_fits_is_declared(tmp_path):
    graph = model(placeholder("x"), const("w", np.ones((3, 2))), node("y", "MatMul", "x", "w"))
    assert graph.to_onnx(tmp_path / "m.onnx").shapes == {"x:0": (None, None)}


def test_a_rank_that_is_needed_and_open_is_asked_for(tmp_path):
    graph = model(placeholder("x"), const("last", -1, INT), node("y", "Sum", "x", "last"))
    with pytest.raises(UnsupportedError, match=r"--inputs 'x:0\["):
        graph.to_onnx(tmp_path / "m.onnx")
    export = graph.to_onnx(tmp_path / "m.onnx", shapes={"x": [-1, 2]})
    assert runner(graph, export)(["y"], {"x": [[1, 2], [3, 4]]})[0].tolist() == [3, 7]


def test_a_fed_scalar_constant_takes_no_vector(tmp_path):
    graph = model(const("x", 2), node("y", "Neg", "x"))
    run = runner(graph, graph.to_onnx(tmp_path / "m.onnx", ["x"], ["y"]))
    assert run(["y"], {"x": 5})[0] == -5
    with pytest.raises(tfthaw.Error):
        run(["y"], {"x": [5, 6]})
