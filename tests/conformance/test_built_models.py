"""Models that were built or edited in Python have no file, and are compared on the other engines."""

import pytest

import tfthaw

MODEL = tfthaw.build({"y": tfthaw.placeholder("float32", [4, 3], name="x") * 2})


@pytest.mark.parametrize("model", [MODEL, MODEL.replace("y", lambda y: y + 1)], ids=["built", "edited"])
def test_tensorflow_is_refused_and_the_engines_that_are_offered_work(model):
    with pytest.raises(tfthaw.Error, match=r"in Python.*against='onnx' or against='cpu-unoptimised'"):
        tfthaw.compare(model)
    for against in ("onnx", "cpu-unoptimised"):
        assert tfthaw.testing.assert_conforms(model, against=against).verdict == "passed"
