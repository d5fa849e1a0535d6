"""No command takes an initialiser's values for trained weights."""

import importlib.util
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfthaw as library
from tests.batch.jobs import FLOAT, batch, constant, node, placeholder, refusal, save_model, succeeds
from tests.commands import tfthaw
from tests.graphs import CASES
from tfthaw.importer.tensorflow.formats.protos.messages import parse
from tfthaw.importer.tensorflow.formats.protos.text_format import text_to_binary

CASE = CASES / "graph_beside_checkpoint"
X, Y = (np.load(CASE / name)["0"] for name in ("inputs.npz", "expected.npz"))
PREFIX = "model.ckpt-2000"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A training folder, with rows to score beside it."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return Path(shutil.copytree(CASE, "run", ignore=shutil.ignore_patterns("*.json", "*.npz")))


def edit_graph(folder, keeps):
    graph = parse("GraphDef", text_to_binary("GraphDef", memoryview((folder / "graph.pbtxt").read_bytes())))
    kept = type(graph)(node=[each for each in graph.node if keeps(each.name)], versions=graph.versions)
    (folder / "graph.pbtxt").write_bytes(kept.SerializeToString())


def assert_trained(model):
    np.testing.assert_allclose(model.run("y", {"x": X}), Y, 1e-5, 1e-6)


@pytest.mark.parametrize("has_saver", [True, False])
def test_a_checkpoint_beside_the_graph_is_restored(folder, has_saver):
    edit_graph(folder, lambda name: has_saver or not name.startswith("save/"))
    for path in (folder, folder / PREFIX, *folder.iterdir()):
        if path.name != "checkpoint":
            assert_trained(library.load(path))
    (folder / "checkpoint").unlink()
    for file in list(folder.glob(f"{PREFIX}.*")):
        (folder / file.name.replace("2000", "900")).write_bytes(b"an earlier step")
    succeeds(folder, "x.npy", Path("y.npy"))
    np.testing.assert_allclose(np.load("y.npy"), Y, 1e-5, 1e-6)


def test_a_checkpoint_elsewhere_is_named(folder):
    graph = (folder / "graph.pbtxt").rename("graph.pbtxt")
    assert "name it with --checkpoint" in refusal(graph, "x.npy", Path("y.npy"))
    succeeds(graph, "x.npy", Path("y.npy"), "--checkpoint", folder)
    assert_trained(library.load(graph.read_bytes(), checkpoint=folder / f"{PREFIX}.index"))
    assert tfthaw("convert", "--graphdef", graph, "--checkpoint", folder / PREFIX)[0] == 0
    session = pytest.importorskip("onnxruntime").InferenceSession("graph.onnx")
    np.testing.assert_allclose(session.run(None, {"x:0": X})[0], Y, 1e-5, 1e-6)
    with pytest.raises(library.Error, match="holds none of the graph's variables"):
        library.load(graph, checkpoint=CASES.parent / "formats" / "bundle")


@pytest.mark.parametrize(
    ("removed", "message"),
    [("*.index", "whole"), ("*.data-*", "00001 is missing"), ("model.*", "names is missing"), ("[mc]*", "is missing")],
)
def test_a_missing_checkpoint_is_refused_unless_init_is_given(folder, removed, message):
    for file in list(folder.glob(removed)):
        file.unlink()
    said = refusal(folder, "x.npy", Path("y.npy"))
    assert message in said and said.endswith("--init init\n")
    assert tfthaw("convert", folder) == (2, "", said)
    succeeds(folder, "x.npy", Path("y.npy"), "--init", "init")


def test_a_saved_model_without_its_variables_is_refused(tmp_path):
    folder = shutil.copytree(CASES / "saved_model_resource_scatter_add" / "saved_model", tmp_path / "model")
    shutil.rmtree(folder / "variables")
    status, _, said = tfthaw("convert", folder, "-o", tmp_path / "model.onnx")
    assert (status, "variables/ folder is missing" in said) == (2, True)


DTYPE = 'attr { key: "dtype" value { type: DT_FLOAT } }'
SIZES = f'{DTYPE} attr {{ key: "T" value {{ type: DT_INT32 }} }}'


def variable(name, initial):
    shape = 'attr { key: "shape" value { shape { dim { size: 1 } } } }'
    return node(name, "VariableV2", attrs=f"{DTYPE} {shape}"), node(f"{name}/Assign", "Assign", name, initial)


@pytest.mark.parametrize(
    ("initial", "is_random"),
    [
        (node("initial", "TruncatedNormal", "size", attrs=SIZES), True),
        (node("initial", "StatelessRandomUniform", "size", "seed", attrs=SIZES.replace('"T"', '"Tseed"')), True),
        (node("initial", "Identity", "other", "^other/Assign", attrs=FLOAT), True),
        (constant("initial", [2], "DT_FLOAT", "float_val"), False),
    ],
    ids=["stateful", "stateless", "copied", "constant"],
)
def test_only_a_needed_variable_with_a_random_value_is_refused(folder, initial, is_random):
    model = save_model(
        Path(),
        *(placeholder("x"), constant("size", [1]), constant("seed", [1, 2]), initial, *variable("w", "initial")),
        *(node("noise", "RandomUniform", "size", attrs=SIZES), *variable("other", "noise")),
        *(node("init", "NoOp", "^w/Assign", "^other/Assign", attrs=""), node("y", "Mul", "x", "w")),
    )
    status, _, said = batch(model, "x.npy", "y.npy", "--outputs", "y")
    assert (status, "'w' has no trained value: its initialiser is random" in said) == (2 * is_random, is_random)


def test_a_variable_that_the_checkpoint_lacks_is_refused_and_the_advice_keeps_the_others(folder):
    more = [constant("size", [1]), node("noise", "RandomUniform", "size", attrs=SIZES), *variable("extra", "noise")]
    more += [node("init_1", "NoOp", "^extra/Assign", attrs=""), node("z", "Mul", "y", "extra")]
    with (folder / "graph.pbtxt").open("a") as file:
        file.write("\n".join(more))
    said = refusal(folder, "x.npy", Path("out.npz"), "--outputs", "y,z")
    assert "is not in the checkpoint" in said
    succeeds(folder, "x.npy", Path("out.npz"), "--outputs", "y,z", "--init", said.split()[-1])
    np.testing.assert_allclose(np.load("out.npz")["y"], Y, 1e-5, 1e-6)


def test_tensorflow_is_given_the_same_weights(folder):
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("needs TensorFlow")
    status, out, _ = tfthaw("compare", folder, "--record", "case", "--json")
    assert (status, json.loads(out)["verdict"]) == (0, "passed")
    assert_trained(library.load("case"))


@pytest.mark.parametrize("name", ["cases/graph_beside_checkpoint", "formats/functions"])
def test_copies_of_a_model_need_none_of_its_files(tmp_path, name):
    model = library.load(shutil.copytree(CASES.parent / name, tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), model.with_frontend(model.graph.frontend)):
        assert copy.graph.frontend.translator.unloaded.keys() == model.graph.frontend.translator.unloaded.keys()
        for key, each in model.variables.items():
            np.testing.assert_array_equal(copy.variables[key].numpy(), each.numpy())


def test_a_vocabulary_is_read_with_the_graph(tmp_path):
    def typed(**types):
        return " ".join(f'attr {{ key: "{key}" value {{ type: DT_{name} }} }}' for key, name in types.items())

    columns = 'attr { key: "key_index" value { i: -1 } } attr { key: "value_index" value { i: -2 } }'
    (tmp_path / "words.txt").write_text("one\ntwo\n")
    path = save_model(
        tmp_path,
        node("table", "HashTableV2", attrs=typed(key_dtype="INT64", value_dtype="STRING")),
        constant("file", '"words.txt"', "DT_STRING", "string_val"),
        node("fill", "InitializeTableFromTextFileV2", "table", "file", attrs=columns),
        constant("key", 1, "DT_INT64", "int64_val"),
        node("y", "LookupTableFindV2", "table", "key", "file", "^fill", attrs=typed(Tin="INT64", Tout="STRING")),
    )
    model = library.load(path)
    (tmp_path / "words.txt").write_text("other\nwords\n")
    assert pickle.loads(pickle.dumps(model)).run("y") == b"two"


@pytest.mark.parametrize("kind", ["bundle", "v1_sharded"])
@pytest.mark.parametrize(("shapes", "axis"), [([(47, 3), (47, 3), (46, 3)], 0), ([(140, 1), (140, 2)], 1)])
def test_a_partitioned_variable_is_found_without_a_saver(tmp_path, kind, shapes, axis):
    def load(shapes):
        parts = (placeholder(f"rows/part_{k}", shape) for k, shape in enumerate(shapes))
        graph = save_model(tmp_path, *(each.replace("Placeholder", "VariableV2") for each in parts))
        return library.load(graph, checkpoint=formats / kind)

    formats = CASES.parent / "formats"
    parts = load(shapes).run([f"rows/part_{k}" for k in range(len(shapes))])
    np.testing.assert_array_equal(np.concatenate(parts, axis), np.load(formats / "variables.npz")["rows"])
    with pytest.raises(library.Error, match="holds none of the graph's variables"):
        load(shapes[:-1])
