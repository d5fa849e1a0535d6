"""Sums are taken in integers only where that has a kernel, needs little memory and uses the weights of the run."""

import tracemalloc

import numpy as np
import pytest

import tfthaw
from tests.importer.tflite.cases import SAME, bias, q, weights
from tests.importer.tflite.table import op, real
from tfthaw.executor.planning import python_calls

writing = pytest.importorskip("tests.importer.tflite.writing")

INPUT, OUTPUT, WEIGHTS = "t0", "t1", "t2"  # as the writer numbers them


def written(case):
    random = np.random.default_rng(0)
    return writing.write(case, random), {INPUT: writing.draw(case.subgraphs[0][0][0], random)}


def window(down=1, across=1, stride=1):
    return {"padding": SAME, "strideH": 1, "strideW": stride, "dilationHFactor": down, "dilationWFactor": across}


def dynamic_convolution(channels, **options):
    return op("CONV_2D", [real(1, 8, 8, channels), weights(8, 3, 3, 16, axis=0)], table="Conv2D", **options)


def depthwise(**options):
    x, filter = q("int8", 0.02, 9, 1, 1, 400, 16), weights(1, 1, 3, 16, axis=3)
    operands = [x, filter, bias(x, filter, 16)]
    return op("DEPTHWISE_CONV_2D", operands, q("int8", 0.05, -30), "DepthwiseConv2D", depthMultiplier=1, **options)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(dynamic_convolution(32, **window()), id="groups"),
        pytest.param(dynamic_convolution(16, **window(400, 400)), id="dilation"),
        pytest.param(depthwise(**window(1, 128)), id="depthwise dilation"),
        pytest.param(depthwise(**window(stride=2**31 - 1)), id="depthwise stride"),
    ],
)
def test_rare_convolutions_are_compiled_and_small(case, monkeypatch):
    file, feeds = written(case)
    expected = tfthaw.load(file, optimise=False).run(OUTPUT, feeds)
    monkeypatch.setattr(python_calls, "in_numpy", lambda node, *_: pytest.fail(f"{node.operation} runs in NumPy"))
    model = tfthaw.load(file)
    tracemalloc.start()
    try:
        result, peak = model.run(OUTPUT, feeds), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**24
    np.testing.assert_allclose(result, expected, 1e-5, 1e-4)


@pytest.mark.parametrize(
    "case",
    [
        dynamic_convolution(16, **window()),
        op("FULLY_CONNECTED", [real(3, 70), weights(4, 70)], table="FullyConnected"),
        op("BATCH_MATMUL", [real(2, 3, 70), weights(70, 4)], table="BatchMatMul"),
    ],
    ids=lambda case: case.label,
)
def test_weights_of_dynamic_range_can_be_fed_and_fixed(case):
    file, feeds = written(case)
    model = tfthaw.load(file)
    result, stored = model.run([OUTPUT, WEIGHTS], feeds)
    np.testing.assert_allclose(model.run(OUTPUT, feeds | {WEIGHTS: -stored}), -result, 1e-5, 1e-4)
    np.testing.assert_allclose(model.replace(WEIGHTS, -stored).run(OUTPUT, feeds), -result, 1e-5, 1e-4)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_gradient_passes_through_the_rounding(asymmetric):
    operands = [real(3, 70), weights(4, 70, scale=0.5)]
    file, feeds = written(op("FULLY_CONNECTED", operands, table="FullyConnected", asymmetricQuantizeInputs=asymmetric))
    model = tfthaw.load(file)
    expected = np.tile(model.run(WEIGHTS).sum(0) * 0.5, (3, 1))
    np.testing.assert_array_equal(model.gradients(OUTPUT, INPUT, feeds)[0], expected)
