"""Every recorded op case either gives TensorFlow's results in onnxruntime, or is listed in refusals.json.

`python -m scripts.record_refusals` writes that list.
"""

import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfthaw
from tests.exporter.running import runner
from tests.ops import recordings
from tfthaw.conformance.engines.base import EngineError
from tfthaw.errors import BadIndexError, UnsupportedError
from tfthaw.exporter.conversion import OPSETS

REFUSALS = Path(__file__).with_name("refusals.json")
# Resize has an order of operations of its own, so it matches within the usual tolerance rather than bit for bit.
# Cast reads a float32 by way of float64, which can change its last bit.
ROUNDED_OTHERWISE = re.compile("ResizeBilinear|StringToNumber-15")
# The file stops the run for these: to write a huge float, and to read one beyond float64 or in rare hexadecimal forms.
STOPPED = {"AsString-17", "AsString-20", "StringToNumber-2", "StringToNumber-21"}
SAMPLE_SHARE = 40
# Each is tried on its own sample of the cases: the opset, and how much of the shapes of the inputs the export is told.
SETTINGS = [
    (18, "ranks"),
    (18, "declared"),
    (13, "ranks"),
    (13, "sizes"),
    (16, "sizes"),
    (17, "ranks"),
    (20, "sizes"),
    (26, "ranks"),
    (11, "sizes"),
    (11, "ranks"),
    (12, "ranks"),
]


def _is_all_utf8(recording):
    arrays = [*recording.feeds.values(), *(array for results in recording.results or () for array in results)]
    texts = [text for array in arrays if array.dtype == object for text in array.flat if isinstance(text, bytes)]
    return all(text.decode(errors="ignore").encode() == text for text in texts)


def converts(recording, path, opset=None, known="sizes"):
    """False if it is refused. `known` is how much of the shapes of its inputs the export is told."""
    model = tfthaw.Model(recording.frontend(exact_shapes=known == "sizes"), optimise=False)
    shapes = {name: [None] * feed.ndim for name, feed in recording.feeds.items()} if known == "ranks" else None
    try:
        for op in recording.init:
            model.run([f"^{op}"])
        if any(isinstance(model.graph.fetch_name(name), str) for name in recording.fetches):
            return False  # an op without outputs
        export = model.to_onnx(path, list(recording.feeds), recording.fetches, opset, shapes=shapes)
    except UnsupportedError as error:
        assert "checker" not in error.reason
        return False
    except tfthaw.Error:
        assert recording.results is None
        return True
    if not _is_all_utf8(recording):  # onnxruntime's Python module takes and gives no other strings
        return False
    run = runner(model, export)
    if recording.results is None:
        check_failure(recording, model, run)
    writes_nan = recording.name.startswith("AsString") and any(np.any(x != x) for x in recording.feeds.values())
    if recording.name in STOPPED or (writes_nan and opset != 26):  # no earlier op can see the sign of a NaN
        with pytest.raises(tfthaw.Error):
            run(recording.fetches, recording.feeds)
        return False
    if ROUNDED_OTHERWISE.match(recording.name):
        recording = replace(recording, rtol=None, atol=None)
    if any(op.startswith("Random") and op.endswith("Like") for op in export.ops):
        recording = replace(recording, random=True)
    for expected in recording.results or ():
        recording.assert_matches(run(recording.fetches, recording.feeds), expected)
    return True


def check_failure(recording, model, run):
    """The file must load, and a bad index must stop it."""
    with pytest.raises(tfthaw.Error) as expected:
        model.run(recording.fetches, recording.feeds)
    try:
        run(recording.fetches, recording.feeds)
    except tfthaw.Error as error:
        assert not isinstance(error, EngineError)
    else:
        assert not isinstance(expected.value, BadIndexError)


def refused(cases, path, **options):
    """The names of those that do not convert."""
    names, faults = [], {}
    for name, recording in cases:
        try:
            names += [] if converts(recording, path, **options) else [name]
        except (AssertionError, tfthaw.Error) as error:
            faults[name] = " ".join(str(error).split())[:300]
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    return names


def refused_in_family(family, path):
    return refused([(recording.name, recording) for recording in recordings.read(family)], path)


def refused_in_sample(opset, known, path):
    """A hash picks the cases, so that a new one does not change which of the others are picked."""
    pick = SETTINGS.index((opset, known))
    cases = [each for each in recordings.everything().items() if zlib.crc32(each[0].encode()) % SAMPLE_SHARE == pick]
    return refused(cases, path, opset=opset, known=known)


def expected(key):
    return json.loads(REFUSALS.read_text()).get(key, "").split()


@pytest.mark.parametrize("family", recordings.FAMILIES)
def test_a_family_matches_or_is_refused(family, tmp_path):
    assert refused_in_family(family, tmp_path / "m.onnx") == expected(family)


@pytest.mark.parametrize(("opset", "known"), SETTINGS)
def test_other_opsets_and_vaguer_shapes_on_a_sample(opset, known, tmp_path):
    if opset not in OPSETS:
        pytest.skip("this onnx does not have the opset")
    assert refused_in_sample(opset, known, tmp_path / "m.onnx") == expected(f"opset {opset}, {known}")
