import gc
import gzip
import io
import pickle
import shutil
import stat
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import tfthaw
from tests.graphs import CASES
from tfthaw import limits
from tfthaw.conformance.cases.folders import read_case
from tfthaw.errors import FormatError, LimitError

CASE = read_case(CASES / "keras3_export")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path / "scratch"))
    folder.mkdir()
    return folder


def tar_of(**fields):
    member = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(member, name, value)
    return gzip.compress(member.tobuf() + bytes(1024))


def zip_of(*members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for member in members:
            archive.writestr(member, "")
    return buffer.getvalue()


@pytest.mark.parametrize("place", ["", "model/3"])
@pytest.mark.parametrize("kind", ["gztar", "zip", "tar", "xztar"])
def test_an_archive_loads_and_leaves_nothing_behind(kind, place, tmp_path, scratch):
    shutil.copytree(CASE.model, tmp_path / "contents" / place)
    model = tfthaw.load(shutil.make_archive(tmp_path / "download", kind, tmp_path / "contents"))
    copy = pickle.dumps(model)
    del model
    gc.collect()
    assert not list(scratch.iterdir())
    (result,) = pickle.loads(copy).run(CASE.outputs[:1], CASE.trials[0].runs[0])
    np.testing.assert_allclose(result, CASE.outcomes[0][0].outputs[CASE.outputs[0]], rtol=1e-4, atol=1e-5)


def zipped_link():
    member = zipfile.ZipInfo("saved_model.pb")
    member.external_attr = stat.S_IFLNK << 16
    return zip_of(member)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (tar_of(name="../escaped"), FormatError, "outside"),
        (tar_of(name="/escaped"), FormatError, "outside"),
        (zip_of("a/../../escaped"), FormatError, "outside"),
        (zip_of("..\\escaped"), FormatError, "outside"),
        (tar_of(name="assets", type=tarfile.SYMTYPE, linkname=".."), FormatError, "link"),
        (zipped_link(), FormatError, "link"),
        (tar_of(name="saved_model.pb", size=2**33), LimitError, "unpacks to"),
        (tar_of(name="header", type=tarfile.XHDTYPE, size=2**32), LimitError, "unpacks to"),
        (zip_of(*map(str, range(limits.MAX_ARCHIVE_MEMBERS + 1))), LimitError, "members"),
        (tar_of(name="saved_model.pb", size=5000), FormatError, "cannot be unpacked"),
        (zip_of("a", "b")[:-30], FormatError, "cannot be unpacked"),
        (zip_of("README.md", "LICENSE"), FormatError, "the archive holds no"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused(data, error, message, scratch):
    with pytest.raises(error, match=message):
        tfthaw.load(data)
    assert list(scratch.parent.rglob("*")) == [scratch]


def test_a_zip_may_start_with_the_assets_of_a_saved_model(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.mkdir("assets")
        for file in CASE.model.rglob("*"):
            archive.write(file, file.relative_to(CASE.model)) if file.is_file() else None
    assert tfthaw.load(tmp_path / "model.zip").run(CASE.outputs[:1], CASE.trials[0].runs[0])[0].size
