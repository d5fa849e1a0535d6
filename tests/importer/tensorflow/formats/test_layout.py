import gzip
import pickle
import shutil
import zipfile

import pytest

from tests.importer.tensorflow.formats.support import FIXTURES, copy_fixture
from tfthaw.errors import FormatError, InputError
from tfthaw.importer.tensorflow.formats.protos.messages import parse
from tfthaw.importer.tensorflow.formats.reading import read_model


@pytest.mark.parametrize("folder", ["bundle", "v1", "v1_sharded"])
def test_any_file_of_a_checkpoint_names_it(folder):
    folder = FIXTURES / folder
    for path in (folder, folder / "model.ckpt-7", *folder.iterdir()):
        model = read_model(path)
        assert (model.format, model.checkpoint.prefix) == ("MetaGraph", folder / "model.ckpt-7")
        assert (model.restore_op, model.restore_filename) == ("save/restore_all", ("save/Const", 0))


def test_any_file_of_a_saved_model_names_it(tmp_path):
    folder = copy_fixture("functions", tmp_path).rename(tmp_path / "00000123")
    names = ("saved_model.pb", "fingerprint.pb", "variables", "variables/variables", "variables/variables.index")
    for path in (tmp_path, folder, *(folder / name for name in names)):
        model = read_model(path)
        assert (model.format, model.folder, list(model.signatures)) == ("SavedModel", folder, ["serving_default"])
        assert model.checkpoint.read("scale/.ATTRIBUTES/VARIABLE_VALUE").tolist() == [2, 3]
    shutil.copytree(folder, tmp_path / "00000124")
    shutil.copytree(folder, tmp_path / "99")
    assert read_model(tmp_path).folder == tmp_path / "00000124"
    shutil.copytree(folder, tmp_path / "best")
    with pytest.raises(FormatError, match=r"several models.*00000123.*00000124"):
        read_model(tmp_path)


def test_a_graph_written_once_serves_later_checkpoints(tmp_path):
    folder = copy_fixture("bundle", tmp_path)
    meta = (folder / "model.ckpt-7.meta").rename(folder / "model.ckpt-0.meta")
    (folder / "checkpoint").write_text(r'model_checkpoint_path: "C:\\runs\\model.ckpt-7"')
    for path in (folder, meta, folder / "model.ckpt-7"):
        assert read_model(path).checkpoint.prefix == folder / "model.ckpt-7"


def test_a_meta_graph_without_a_saver_restores_by_name(tmp_path):
    meta = copy_fixture("bundle", tmp_path) / "model.ckpt-7.meta"
    proto = parse("MetaGraphDef", meta.read_bytes())
    proto.ClearField("saver_def")
    meta.write_bytes(proto.SerializeToString())
    model = read_model(meta)
    nodes = model.graph.nodes
    restored = {}
    for assign in nodes[model.restore_op].controls:
        variable, value = nodes[assign].inputs
        restored[variable.node] = nodes[nodes[value.node].inputs[1].node].attrs["value"].item().decode()
    parts = {f"rows/part_{k}": "rows" for k in range(3)}
    assert restored == parts | {name: name for name in ("words", "flags", "half", "step")}


@pytest.mark.parametrize(
    ("removed", "named", "message"),
    [
        (".meta", ".index", "checkpoint without a graph"),
        (".index", ".meta", r"\.index, is missing"),
        (".index", ".data-00000-of-00002", r"\.index, is missing"),
        (".data-00001-of-00002", ".meta", "00001-of-00002 is missing"),
        (".meta", ".meta", "does not exist"),
    ],
)
def test_a_missing_file_is_named(removed, named, message, tmp_path):
    folder = copy_fixture("bundle", tmp_path)
    (folder / f"model.ckpt-7{removed}").unlink()
    with pytest.raises(FormatError, match=message):
        read_model(folder / f"model.ckpt-7{named}")


def test_tags_signatures_and_assets():
    model = read_model(FIXTURES / "tagged")
    assert (model.tags, model.init_ops) == (("serve",), ("set_up",))
    inputs, outputs = model.signatures["predict"]
    assert inputs == {
        "x.indices": ("sparse/indices", 0),
        "x.values": ("sparse/values", 0),
        "x.dense_shape": ("sparse/shape", 0),
    }
    assert outputs == {"y.0": ("values", 0), "y.1": ("splits", 0)}
    assert model.assets == {("vocabulary", 0): FIXTURES / "tagged/assets/vocabulary.txt"}
    for tags in ("gpu,train", ["train", "gpu"]):
        assert set(read_model(FIXTURES / "tagged", tags).tags) == {"train", "gpu"}
    with pytest.raises(FormatError, match=r"\['serve'\] or \['gpu', 'train'\]"):
        read_model(FIXTURES / "tagged", "train")


def test_only_the_files_of_the_model_are_given_out(tmp_path):
    folder = copy_fixture("functions", tmp_path)
    outside = tmp_path / "outside.txt"
    outside.write_text("private")
    (folder / "assets/link.txt").symlink_to(outside)
    model = read_model(folder)
    for stale in ("/old/export/assets/vocabulary.txt", r"D:\export\vocabulary.txt", "vocabulary.txt"):
        assert model.resolve_file(stale) == folder / "assets/vocabulary.txt"
    for name in (str(outside), "../outside.txt", "assets/link.txt", "assets", "", "a\0b"):
        with pytest.raises(FormatError, match="not inside its folder"):
            model.resolve_file(name)
    (folder / "assets/link.txt").replace(folder / "assets/vocabulary.txt")
    with pytest.raises(FormatError, match="not inside its folder"):
        read_model(folder)


def test_a_download_cache_of_links_loads(tmp_path):
    folder = copy_fixture("functions", tmp_path)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    model = read_model(folder)
    assert model.checkpoint is not None
    assert [path.read_text() for path in model.assets.values()] == ["one\ntwo\n"]


def test_bytes_cannot_bring_variables():
    with pytest.raises(FormatError, match="load it from its folder"):
        read_model((FIXTURES / "functions/saved_model.pb").read_bytes())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"\x08\x08\x12\x07pytorch\x3a\x00", "ONNX"),
        (b"\n\n<!DOCTYPE html><html>", "web page"),
        (pickle.dumps({"w": 1}), "pickle"),
        (gzip.compress(b"data"), "unpack it"),
        ("node { }".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(data, message):
    with pytest.raises(FormatError, match=message):
        read_model(data)


@pytest.mark.parametrize(("member", "message"), [("m/data.pkl", "PyTorch"), ("a", "n archive")])
def test_zip_files_are_told_apart(member, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr(member, "{}")
    with pytest.raises(FormatError, match=f"it is a ?{message}"):
        read_model(tmp_path)


@pytest.mark.parametrize("source", [None, 3, "", "a\0b/c", "x" * 5000, "/no/such/folder/..index"], ids=range(6))
def test_what_is_not_a_path(source):
    with pytest.raises((FormatError, InputError)):
        read_model(source)


def test_only_a_cache_lends_its_files_to_links(tmp_path):
    folder = copy_fixture("functions", tmp_path)
    for name in ("saved_model.pb", "assets/vocabulary.txt"):
        (folder / name).symlink_to((folder / name).rename(tmp_path / name.replace("/", "-")))
    with pytest.raises(FormatError, match="not inside its folder"):
        read_model(folder)


@pytest.mark.parametrize("name", ["functions/variables", "bundle/model.ckpt-7.data-00001-of-00002", "v1/model.ckpt-7"])
def test_a_checkpoint_is_not_read_through_a_link_that_leads_out(name, tmp_path):
    folder = copy_fixture(name.partition("/")[0], tmp_path)
    (tmp_path / name).symlink_to((tmp_path / name).rename(tmp_path / "outside"))
    with pytest.raises(FormatError, match="not inside its folder"):
        read_model(folder)
    assert read_model(shutil.copytree(folder, tmp_path / "copy")).checkpoint.names()  # as cp -rL does


@pytest.mark.parametrize("name", ["", "."])
@pytest.mark.parametrize("has_state_file", [False, True])
def test_a_checkpoint_that_was_saved_under_no_name(name, has_state_file, tmp_path):
    folder = copy_fixture("bundle", tmp_path)
    (folder / "checkpoint").unlink()
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.replace("model.ckpt-7", name))
    if has_state_file:
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "/old/run/{name}"')
    for path in (folder, *folder.iterdir()):
        model = read_model(path)
        assert model.checkpoint.read("step") == 7
        assert str(next(model.companions())[1]) == "model.index"
