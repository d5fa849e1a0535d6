import json

import numpy as np
import pytest
from PIL import Image

from tests.batch.jobs import negation, refusal, succeeds

RNG = np.random.default_rng(0)
PICTURES = {
    name: RNG.integers(0, 256, (4, width, 3), np.uint8)
    for name, width in (("a/2.png", 5), ("a/10.png", 6), ("é.BMP", 5))
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "a").mkdir(parents=True)
    for name, pixels in PICTURES.items():
        Image.fromarray(pixels).save(tmp_path / "in" / name)
    (tmp_path / "in" / "LICENSE").touch()
    return tmp_path / "in"


def test_each_picture_is_a_row_with_its_path(tmp_path, folder):
    pytest.importorskip("pyarrow")
    said = succeeds(negation(tmp_path, [-1, -1, -1, 3]), folder, tmp_path / "out.jsonl")
    assert "RGB, values from 0 to 255" in said and "such as LICENSE" in said
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert rows == [{"path": name, "y": (-pixels.astype(int)).tolist()} for name, pixels in PICTURES.items()]


def test_pictures_are_resized_only_on_request(tmp_path, folder):
    job = negation(tmp_path, [-1, 4, 5, 3]), folder, tmp_path / "out.npy"
    assert "10.png is 4 by 6 pixels" in (said := refusal(*job)) and "--resize" in said
    succeeds(*job, "--resize", "4x5", "--pixel-range", "0,1")
    np.testing.assert_allclose(np.load(job[2])[2], PICTURES["é.BMP"] / -255, 1e-6)


def test_a_cameras_names_may_start_with_an_underscore(tmp_path):
    (tmp_path / "in").mkdir()
    for name, grey in (("_DSC2.png", 2), ("_DSC10.png", 10), ("._DSC2.png", 0)):
        Image.new("L", (1, 1), grey).save(tmp_path / "in" / name)
    succeeds(negation(tmp_path), tmp_path / "in", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").ravel().tolist() == [-2, -10]
