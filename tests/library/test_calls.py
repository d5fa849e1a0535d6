"""The forms of a call. The models' arithmetic is simple enough for NumPy to give the expected values."""

import pickle
import re
import shlex
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import tfthaw
from tests import commands
from tfthaw.errors import InputError

ROOT = Path(__file__).parents[2]
X = np.array([1, 2], np.float32)


@pytest.fixture
def model():
    x = tfthaw.placeholder("float32", [None], "x")
    return tfthaw.build({"double": x * 2, "square": x * x})


@pytest.fixture(scope="module")
def composites():
    return tfthaw.load(ROOT / "fixtures/formats/composites")


def echo(**types):
    """A model that gives back its inputs, which have these keys."""
    inputs = [tfthaw.placeholder(dtype, shape, key) for key, (dtype, shape) in types.items()]
    return tfthaw.build(inputs, inputs)


def listed(results):
    return [array.tolist() for array in results.values()]


def test_each_form_of_a_call(model):
    function = model.signatures["serving_default"]
    for call in (model, function) * 2:
        for result in (call(X), call([1, 2]), call({"x": X}), call({model.inputs[0]: X}), call(X, training=False)):
            assert listed(result) == [[2, 4], [1, 4]]
    assert list(function(x=X)) == list(function.structured_outputs) == ["double", "square"]
    assert listed(pickle.loads(pickle.dumps(model))(X)) == [[2, 4], [1, 4]]


def test_results_are_nested_as_the_fetches_are(model):
    Pair = namedtuple("Pair", "first second")
    double, square = model.outputs
    for _ in range(2):  # the second time, the requests are known
        assert type(model.run(("double", "square"), {"x": 3 * X})) is list
        assert model.run(Pair("double", "square"), {"x": [3]}) == Pair([6], [9])
        assert type(model.run(Pair("double", "square"), {"x": [3]})) is Pair
        assert model.run(square, feed_dict={model.inputs[0]: [3]}) == [9]
        assert model.run("square", feed_dict={"x": [3]}) == [9]
        assert model.run(model.outputs, {"x": [3]}) == [[6], [9]]
        assert model.run(iter(["square"]), {"x": [3]}) == [[9]]
        assert model.run([("double", "square"), []], {"x": [3]}) == [([6], [9]), []]
        nested = model.run({"square": double, "b": ([square], {"c": "double"})}, feed_dict={"x": [3]})
        assert nested == {"square": [6], "b": ([[9]], {"c": [6]})}


def test_bad_calls_say_what_is_wrong(model):
    endless = []
    endless.append(endless)
    pair = echo(a=("float32", [None]), b=("float32", [None]))
    for call, message in [
        (lambda: model.run(3, {"x": X}), "named by strings"),
        (lambda: model.run(["double", None], {"x": X}), "not by None"),
        (lambda: model.run(endless, {"x": X}), "nested more than"),
        (lambda: model.run("double", X), "feeds are a dict"),
        (lambda: model.run("double", {"x": X}, feed_dict={"x": X}), "only one"),
        (lambda: model.run("double", {"x:0": X, model.inputs[0]: X}), "fed twice"),
        (lambda: model.signatures["serving_default"]({"x:0": X, "x": X}), "fed twice"),
        (lambda: model({"x": X}, x=X), "fed twice"),
        (lambda: model(X, x=X), "no input is left"),
        (lambda: model(X, training=True), "training"),
        (lambda: pair(X, X), r"model\(a=..., b=...\)"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert listed(pair(X, a=[5])) == [[5], [1, 2]]


@pytest.mark.parametrize("names", [("a", "b"), ("a/b", "c"), ("in", "out")])
def test_the_advice_to_name_the_inputs_can_be_followed(names):
    first, second = (tfthaw.placeholder("float32", [2], name) for name in names)
    model = tfthaw.build({"sum": first + second})
    with pytest.raises(InputError) as caught:
        model(X, X)
    call = str(caught.value).partition("as in ")[2].replace("...", "X")
    assert eval(call)["sum"].tolist() == [2, 4]


def test_signatures_share_state_and_keep_their_own_keys(composites):
    assert composites.signatures["add"](words=2)["total"] == 2
    assert composites.signatures["add"](3)["total"] == composites.variables["total"].numpy() == 5


def test_a_graph_without_signatures_has_the_default_one():
    model = tfthaw.load(ROOT / "fixtures/cases/dynamic_batch/model.pb")
    image = np.ones((1, 6, 6, 2))
    assert listed(model.signatures["serving_default"](image)) == listed(model(image)) == listed(model(image=image))


@pytest.mark.parametrize("seed", range(6))
def test_ragged_lists_and_sparse_matrices(composites, seed):
    random = np.random.default_rng(seed)
    words = [random.integers(9, size=random.integers(4)).tolist() for _ in range(seed)]
    counts = random.integers(2, size=(3, 4)) * random.integers(9, size=(3, 4))
    matrix = (sparse.csr_array, sparse.csc_matrix, sparse.dok_array)[seed % 3](counts)
    for call in (composites, composites.signatures["serving_default"]):
        results = call(words=words, counts=matrix)
        assert results["word_sums"].tolist() == list(map(sum, words))
        assert results["count_sums"].tolist() == counts.sum(1).tolist()
        assert results["dense"].tolist() == counts.tolist()  # this op refuses indices that are out of order


def test_components_may_still_be_fed_by_themselves():
    model = echo(r=("float32", [None]), r_1=("int64", [None]))
    assert listed(model(r=[1, 2], r_1=[0, 2])) == [[1, 2], [0, 2]]
    assert model.run("output_0", {"r": [1, 2]}).tolist() == [1, 2]
    assert model.run("output_0", {"r": [[1], [2, 3]]}).tolist() == [1, 2, 3]
    assert listed(model([np.ones(1), np.ones(2)])) == [[1, 1, 1], [0, 1, 3]]


def test_composites_that_the_signature_names():
    ragged = echo(**{"r.0": ("string", [None]), "r.1": ("int32", [None]), "r.2": ("int32", [None])})
    assert listed(ragged([[["a"], []], [["b", "c"]]])) == [[b"a", b"b", b"c"], [0, 2, 3], [0, 1, 1, 3]]
    with pytest.raises(InputError, match="the input r takes lists nested 3 deep, but has 'a'"):
        ragged(r=[["a"]])
    with pytest.raises(InputError, match="the input r is ragged"):
        ragged(r=sparse.eye_array(2))
    points = echo(**{"p.0": ("float32", [None, 2]), "p.1": ("int64", [None])})
    assert points(p=[[], []])["output_0"].shape == (0, 2)

    coo = echo(**{"s.indices": ("int64", [None, 2]), "s.values": ("int64", [None]), "s.dense_shape": ("int64", [2])})
    repeated = sparse.coo_array(([1, 2, 4], ([1, 0, 1], [0, 2, 0])), shape=(2, 3))
    assert listed(coo(repeated)) == [[[0, 2], [1, 0]], [2, 5], [2, 3]]
    assert repeated.nnz == 3
    assert listed(coo(s=[[7], [], [8, 9]])) == [[[0, 0], [2, 0], [2, 1]], [7, 8, 9], [3, 2]]
    value = namedtuple("SparseTensorValue", "indices values dense_shape")([[0, 1]], [4], [1, 2])
    assert listed(coo(s=value)) == list(value)


def test_the_commands_of_the_page_on_moving(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^tfthaw (.*)", (ROOT / "docs/migrating.md").read_text(), re.MULTILINE)
    assert [commands.tfthaw(*shlex.split(line))[0] for line in lines] == [0, 0]
    assert (tmp_path / "out.npz").exists()
