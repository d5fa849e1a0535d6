import ast
import itertools
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tfthaw
from tests.graphs import CASES
from tfthaw.cli import main
from tfthaw.cli.convert import INSTEAD
from tfthaw.conformance.cases.folders import read_case
from tfthaw.exporter import writing
from tfthaw.exporter.converters.numeric import elementwise
from tfthaw.graph.frontend.names import Signature, TensorName
from tfthaw.importer.tensorflow.formats.reading import read_model
from tfthaw.importer.tensorflow.frontend import TensorFlowFrontend

NETWORK = read_case(CASES / "dynamic_batch")
RESIZES = read_case(CASES / "resize_variants")
WITH_DEFAULT = """
node { name: "two" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 2 } } } }
node { name: "x" op: "PlaceholderWithDefault" input: "two" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape {} } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture
def convert(monkeypatch, capsys, tmp_path):
    def call(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["tfthaw", "convert", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return call


def ends(values):
    return {each.name: [size.dim_value or None for size in each.type.tensor_type.shape.dim] for each in values}


def test_a_model_alone_is_initialised_converted_and_checked(convert, tmp_path):
    status, text = convert(CASES / "tf1_variable_scatter_add" / "model.pb")
    assert (status, [path.name for path in tmp_path.iterdir()]) == (0, ["model.onnx"])
    assert "PASSED" in text
    assert list(ends(onnx.load(tmp_path / "model.onnx").graph.output)) == ["plain:0", "locked:0", "a_next", "b_next"]


def test_a_saved_model_keeps_the_names_of_its_signature(convert, tmp_path):
    case = read_case(CASES / "keras3_export")
    assert (
        convert("--saved-model", case.model, "--tag=serve", "--signature_def", case.signature, "-o", "m.onnx")[0] == 0
    )
    graph, signature = onnx.load(tmp_path / "m.onnx").graph, read_model(case.model).signatures[case.signature]
    assert (list(ends(graph.input)), list(ends(graph.output))) == (list(signature.inputs), list(signature.outputs))


def test_shapes_names_and_channel_order(convert, tmp_path):
    x, y = RESIZES.inputs[0], RESIZES.outputs[0]
    _, height, width, channels = RESIZES.trials[0].runs[0][x].shape
    batch, *sizes, _ = RESIZES.outcomes[0][0].outputs[y].shape
    status, text = convert(
        *("--graphdef", RESIZES.model, "--output", "out/m.onnx", "--opset", 13, "--outputs", y),
        *("--inputs", f"{x}[{batch},-1,{width},{channels}]", "--inputs-as-nchw", x, "--outputs-as-nchw", y),
        *("--rename-inputs", "image", "--rename-outputs", "resized"),
    )
    assert status == 0, text
    graph = onnx.load(tmp_path / "out" / "m.onnx").graph
    assert ends(graph.input)["image"] in ([batch, channels, free, width] for free in (None, height))
    assert ends(graph.output) == {"resized": [batch, channels, *sizes]}
    assert "Transpose" not in {node.op_type for node in graph.node}


def test_placeholders_with_defaults(convert, tmp_path):
    (tmp_path / "model.pbtxt").write_text(WITH_DEFAULT)
    for flags, inputs in (
        ([], []),
        (["--ignore_default", "x"], ["x:0"]),
        (["--inputs", "x", "--use_default", "x"], []),
    ):
        assert convert("model.pbtxt", *flags)[0] == 0
        assert list(ends(onnx.load(tmp_path / "model.onnx").graph.input)) == inputs


def test_weights_beyond_the_limit_go_to_a_second_file(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("tfthaw.exporter.writing.SMALL_BYTES", 64)
    assert convert(NETWORK.model, "-o", "whole.onnx")[0] == 0
    monkeypatch.setattr(writing, "LARGEST_MESSAGE", 100)
    assert convert(NETWORK.model, "-o", "apart.onnx")[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["apart.onnx", "apart.onnx.data", "whole.onnx"]
    onnx.checker.check_model(tmp_path / "apart.onnx", full_check=True)
    pairs = zip(*(onnx.load(tmp_path / name).graph.initializer for name in ("whole.onnx", "apart.onnx")), strict=True)
    for pair in pairs:
        np.testing.assert_array_equal(*map(onnx.numpy_helper.to_array, pair))


def test_given_inputs_are_the_ones_checked(convert):
    folder = CASES / "scatter_nd_duplicates"
    status, text = convert(folder / "model.pb", "--feeds", folder / "inputs.npz")
    assert (status, "1 run" in text) == (0, True)


def test_a_mismatch_leaves_the_old_file(convert, tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise.NATIVE, "mul", "Add")
    (tmp_path / "model.onnx").write_text("old")
    status, text = convert(CASES / "tf1_variable_scatter_add" / "model.pb")
    assert (status, [path.read_text() for path in tmp_path.iterdir()]) == (1, ["old"])
    assert "nothing was written" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(([flag, "value"], advice) for flag, advice in INSTEAD.items()),
        (["--opsett", 18], "did you mean '--opset'"),
        (["--opset", 10], "from 11"),
        (["--target", "rs4"], "must be one of openvino"),
        (["--extra_opset", "x"], "--extra_opset takes"),
        (["--custom-ops", "Mine"], "has no Mine"),
        (["--inputs", "x:0[1,a]"], "--inputs takes"),
        (["--inputs", f"{NETWORK.inputs[0]}[7]"], "must fit the declared"),
        (["--outputs", "nothing"], "no node named"),
        (["--rename-outputs", "a,b,c,d,e"], "distinct new name"),
        (["--output", "."], "not a regular file"),
        (["other.pb"], "name one model"),
    ],
)
def test_a_bad_request_says_why_and_writes_nothing(flags, message, convert, tmp_path):
    status, text = convert(NETWORK.model, *flags)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in text


def test_a_saved_model_takes_tf2onnx_s_names(convert, tmp_path):
    case = read_case(CASES / "keras3_export")
    flags = "--inputs", "image:0[1,6,6,2],extra:0", "--inputs-as-nchw", "image:0", "--outputs", "Identity:0"
    status, text = convert(case.model, *flags, "-o", "m.onnx")
    assert status == 0, text
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert (ends(graph.input), list(ends(graph.output))) == ({"image": [1, 2, 6, 6], "extra": [None, 3]}, ["output_0"])
    assert "[1, 2, 6, 6]" in text


def test_an_output_that_is_not_listed_is_made_nchw_by_tf2onnx_s_name(convert, tmp_path):
    tf = pytest.importorskip("tensorflow")
    root = tf.Module()
    root.negate = tf.function(lambda image: -image, [tf.TensorSpec([1, 4, 5, 3], name="image")], autograph=False)
    tf.saved_model.save(root, str(tmp_path / "saved"), root.negate)
    status, text = convert(tmp_path / "saved", "--outputs-as-nchw", "Identity:0", "-o", "m.onnx")
    assert status == 0, text
    assert ends(onnx.load(tmp_path / "m.onnx").graph.output) == {"output_0": [1, 3, 4, 5]}


def hashing(tmp_path, *more):
    """Hashes text, and squares the result."""
    text = """
    node { name: "text" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } }
           attr { key: "shape" value { shape { dim { size: -1 } } } } }
    node { name: "ids" op: "StringToHashBucketFast" input: "text" attr { key: "num_buckets" value { i: 9 } } }
    node { name: "cast" op: "Cast" input: "ids" attr { key: "SrcT" value { type: DT_INT64 } }
           attr { key: "DstT" value { type: DT_FLOAT } } }
    node { name: "y" op: "Square" input: "cast" attr { key: "T" value { type: DT_FLOAT } } }
    """
    (tmp_path / "model.pbtxt").write_text("\n".join([text, *more]))
    return tmp_path / "model.pbtxt"


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        ("", "--inputs ids:0"),
        ('node { name: "z" op: "Zeta2" input: "y" }', "--inputs ids:0 --outputs y:0"),
    ],
)
def test_the_suggested_cut_is_what_split_writes(more, advice, convert, tmp_path):
    path = hashing(tmp_path, more)
    flags = ["--outputs", "z"] * bool(more)
    status, text = convert(path, *flags)
    assert (status, re.search("it with (.*)", text)[1]) == (2, advice)
    assert convert(path, *advice.split(), "-o", "followed.onnx")[0] == 0
    status, text = convert(path, *flags, "--split")
    assert (status, (tmp_path / "model.onnx").read_bytes()) == (0, (tmp_path / "followed.onnx").read_bytes())

    names, model = ast.literal_eval(re.search(r"come from model.cut\((.*)\)", text)[1]), tfthaw.load(path)
    feeds = {"text": [b"a", b"b"]}
    prepared = dict(zip(names, model.cut(names).run(None, feeds), strict=True))
    got = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, prepared)[0]
    np.testing.assert_array_equal(got, model.run("y", feeds))


def test_split_keeps_the_side_with_the_layers(convert, tmp_path):
    floats = 'attr { key: "T" value { type: DT_FLOAT } }'
    chain = ["x", "MatMul", "Lgamma", "Sin", "Cos", "Tanh"]
    nodes = [f'node {{ name: "{op}" op: "{op}" input: "{x}" {floats} }}' for x, op in itertools.pairwise(chain)]
    nodes[0] = nodes[0].replace('input: "x"', 'input: "x" input: "x"')
    x = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    (tmp_path / "model.pbtxt").write_text("\n".join([x, *nodes]))
    assert "with --outputs MatMul:0" in convert(tmp_path / "model.pbtxt")[1]


@pytest.mark.parametrize("op", ["Lgamma", "Mine"])
def test_a_custom_op_keeps_its_rank(op, convert, tmp_path):
    noted = 'attr { key: "_output_shapes" value { list { shape { dim { size: -1 } } } } }' * (op == "Mine")
    node = f'node {{ name: "z" op: "{op}" input: "y" attr {{ key: "T" value {{ type: DT_FLOAT }} }} {noted} }}'
    assert convert(hashing(tmp_path, node), "--custom-ops", op, "--inputs", "cast", "--outputs", "z")[0] == 0
    assert len(onnx.load(tmp_path / "model.onnx").graph.output[0].type.tensor_type.shape.dim) == 1


def test_no_cut_is_suggested_that_leaves_nothing(convert, tmp_path):
    status, text = convert(hashing(tmp_path), "--outputs", "ids", "--split")
    assert (status, "No cut" in text) == (2, True)


def test_custom_ops_pass_through(convert, tmp_path):
    path = hashing(tmp_path, 'node { name: "z" op: "Mine" input: "y" attr { key: "rate" value { f: 0.5 } } }')
    flags = "--custom-ops", "Mine:my.ops,StringToHashBucketFast", "--extra_opset", "my.ops:3", "--outputs", "z"
    status, text = convert(path, *flags)
    assert (status, "no kernel for Mine" in text) == (0, True), text
    proto = onnx.load(tmp_path / "model.onnx")
    found = {
        node.op_type: (node.domain, *map(onnx.helper.get_attribute_value, node.attribute)) for node in proto.graph.node
    }
    assert (found["Mine"], found["StringToHashBucketFast"]) == (("my.ops", 0.5), ("ai.onnx.converters.tensorflow", 9))
    assert {each.domain: each.version for each in proto.opset_import}["my.ops"] == 3


def test_an_opset_that_onnxruntime_lacks_is_no_difference(convert, monkeypatch):
    monkeypatch.setattr("tfthaw.conformance.export_check.loads_opset", lambda opset: opset < 21)
    status, text = convert(NETWORK.model, "--opset", 21)
    assert (status, "has no opset 21" in text) == (0, True)


def test_the_tolerances_are_the_user_s(convert, tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise.NATIVE, "mul", "Add")
    flags = hashing(tmp_path), "--inputs", "cast"
    assert [convert(*flags)[0], convert(*flags, "--atol", 1e30, "--rtol", 0)[0]] == [1, 0]


def test_for_a_target_the_state_is_a_plain_input(convert, tmp_path):
    assert convert(CASES / "tf1_variable_scatter_add" / "model.pb", "--target", "openvino")[0] == 0
    graph, state = onnx.load(tmp_path / "model.onnx").graph, np.load(tmp_path / "model.onnx.state.npz")
    assert set(state) == {"a", "b"} <= ends(graph.input).keys() - {each.name for each in graph.initializer}


def test_the_check_uses_the_graph_that_the_export_lowered(convert, monkeypatch):
    asked, lower = [], TensorFlowFrontend.lower
    monkeypatch.setattr(TensorFlowFrontend, "lower", lambda *each, **rest: asked.append(each) or lower(*each, **rest))
    assert convert(CASES / "scatter_nd_duplicates" / "model.pb")[0] == 0
    assert sum(bool(fetches) for _, _, fetches, _ in asked) == 1


def test_a_signature_s_inner_inputs_follow_from_the_named_ones(tmp_path):
    frontend = tfthaw.load(hashing(tmp_path)).graph.frontend
    ends = ({name: TensorName(name) for name in names} for names in (["ids", "cast"], ["y"]))
    model = tfthaw.Model(frontend.with_nodes(frontend.nodes, {"serving_default": Signature(*ends)}))
    assert model.to_onnx(tmp_path / "m.onnx", ["ids"]).inputs == {"ids:0": "ids"}
