import json
import pickle

import numpy as np
import pytest

import tfthaw
from tests import graphs
from tests.graphs import CASES, INT, const, node, placeholder
from tfthaw.errors import GraphError, InputError, ShapeError

X = [[1.0, -2.0]]


@pytest.fixture
def model():
    """y = -relu(x * w)"""
    return graphs.model(
        placeholder("x", (None, 2)),
        const("w", [2, 3]),
        node("product", "Mul", "x", "w"),
        node("relu", "Relu", "product"),
        node("y", "Neg", "relu"),
    )


def load_case(name):
    case = json.loads((CASES / name / "case.json").read_text())
    model = tfthaw.load(CASES / name / case["model"])
    model.run(case.get("init", []))
    arrays = np.load(CASES / name / "inputs.npz")
    return model, case["outputs"], {tensor: arrays[str(k)] for k, tensor in enumerate(case["inputs"])}


def test_a_cut_keeps_only_its_part(model):
    part = model.cut("relu:0", inputs="product:0")
    assert list(part.graph.nodes) == ["product", "relu"]
    assert [str(each) for each in part.inputs] == ["product:0 float32[?, 2]"]
    assert part(product=X)["relu"].tolist() == [[1, 0]]
    assert model.cut("product")(x=X)["product"].tolist() == [[2, -6]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("w", [1, -1]), [[-1, -2]]),
        (("relu", "product"), [[-2, 6]]),
        (("relu", lambda relu: relu + 1), [[-3, -1]]),
        (("relu", lambda product, x: abs(product) + x, ["product", "x"]), [[-3, -4]]),
        (("x", lambda x: -x), [[0, -6]]),
        (("y", lambda y: tfthaw.scatter(y, [1], 9, axis=1)), [[-2, 9]]),
    ],
)
def test_a_tensor_is_replaced_in_a_new_model(model, arguments, expected):
    edited = model.replace(*arguments)
    assert pickle.loads(pickle.dumps(edited)).run("y:0", {"x:0": X}).tolist() == expected
    assert edited(x=X)["y"].tolist() == expected
    assert model(x=X)["y"].tolist() == [[-2, 0]]


def test_a_replacement_can_bring_a_new_input(model):
    edited = model.replace("w", tfthaw.placeholder("float32", [2], "scale"))
    assert [each.key for each in edited.inputs] == ["x", "scale"]
    assert edited(x=X, scale=[5, 5])["y"].tolist() == [[-5, 0]]


def test_an_input_is_fixed(model):
    assert model.fix_input("x", shape=[7, 2]).outputs[0].shape == (7, 2)
    fixed = model.fix_input("x", X)
    assert (fixed.inputs, fixed()["y"].tolist()) == ([], [[-2, 0]])


def test_one_of_several_outputs_is_replaced_or_made_an_input():
    halves = node("halves", "Split", "axis", "x", num_split=2)
    model = graphs.model(placeholder("x", (2,)), const("axis", 0, INT), halves, node("y", "Sub", "halves", "halves:1"))
    assert model.replace("halves:1", lambda half: half * 2)(x=[7, 1])["y"].tolist() == [5]
    assert model.cut("y", ["halves:0", "halves:1"]).run("y", {"halves": [3], "halves:1": [1]}).tolist() == [2]


def test_an_unsupported_op_is_replaced():
    model = graphs.model(placeholder("x"), node("odd", "Unheard", "x"), node("y", "Neg", "odd"))
    assert model.replace("odd", lambda x: x * x, inputs="x")(x=3)["y"] == -9
    assert model.cut("y", "odd")(odd=3)["y"] == -3


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda model: model.replace("w", [1, 2, 3]), ShapeError, "node 'product'"),
        (lambda model: model.replace("relu", lambda relu: relu > 0), ShapeError, "cannot be replaced by bool"),
        (lambda model: model.replace("product", "relu"), GraphError, "cycle"),
        (lambda model: model.replace("rellu", 0), InputError, "did you mean 'relu'"),
        (lambda model: model.replace("relu:1", 0), GraphError, "has 1 outputs"),
        (lambda model: model.fix_input("x", [1, 2, 3]), ShapeError, "shape"),
        (lambda model: model.fix_input("x", shape=[1, 3]), ShapeError, "broadcast"),
        (lambda model: model.fix_input("x"), InputError, "either"),
    ],
)
def test_a_bad_edit_fails_at_once(model, edit, error, message):
    with pytest.raises(error, match=message):
        edit(model)


@pytest.mark.parametrize("name", ["cond_is_training", "tf1_while_tensor_array", "segment_message_passing"])
def test_replacing_any_tensor_by_itself_changes_nothing_or_is_refused(name):
    model, outputs, feeds = load_case(name)
    expected, edits = model.run(outputs, feeds), 0
    for each in model.graph.nodes.values():
        try:
            edited = model.replace(each.name, lambda tensor: tensor)
        except (GraphError, InputError) as error:
            assert any(words in str(error) for words in ("inside a branch or loop", "resource", "not a tensor"))
            continue
        edits += 1
        for result, wanted in zip(edited.run(outputs, feeds), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-6)
    assert edits > 3


@pytest.mark.parametrize(
    "name", ["saved_model_resource_scatter_add", "tf1_variable_scatter_add", "frozen_const_feeds_ref_ops"]
)
def test_an_edited_model_starts_from_a_copy_of_the_state(name):
    model, outputs, feeds = load_case(name)
    model.run(outputs, feeds)
    before = {key: variable.numpy() for key, variable in model.variables.items()}
    results = model.cut(outputs).run(outputs, feeds)
    np.testing.assert_equal({key: variable.numpy() for key, variable in model.variables.items()}, before)
    np.testing.assert_equal(results, model.run(outputs, feeds))


def test_a_frozen_variable_keeps_its_value_when_its_writer_is_cut_away():
    model = graphs.model(const("v", 1), const("two", 2), node("set", "Assign", "v", "two"), node("y", "Neg", "v"))
    model.run("set")
    assert model.cut("y")()["y"] == -2


def test_replacing_a_variable_leaves_its_writers_alone():
    model = graphs.model(*graphs.variable("v", 1.0), node("y", "Neg", "v")).replace("v", 5)
    model.run("v/Assign")
    assert (model.run("y"), model.variables["v"].numpy()) == (-5, 1)
