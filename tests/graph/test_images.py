"""The compiled image kernels against their compositions, at sizes that the recorded cases are too small for."""

from functools import partial

import numpy as np
import pytest

import tfthaw
from tests.exporter.running import runner
from tests.programs import program_of
from tfthaw.graph import builder, ops
from tfthaw.graph.decompositions import cropping, resampling, suppression
from tfthaw.graph.ops.neural import images
from tfthaw.graph.types import TensorType


def run(function, *arrays, threads=2):
    """With sizes unknown, as an exported graph may have them."""

    def build(*values):
        results = function(*values)
        return results if isinstance(results, list | tuple) else [results]

    graph = builder.trace(build, [TensorType(array.dtype, (None,) * array.ndim) for array in arrays])
    return program_of(graph, threads=threads).run(list(arrays))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners", "half_pixel"])
def test_resize_equals_its_composition_and_is_the_transpose_of_its_gradient(method, coordinates):
    rng = np.random.default_rng(0)
    options = {"method": method, "coordinates": coordinates}
    for channels in (1, 3, 4, 19):
        old, new = rng.integers(1, 90, (2, 2))
        x = rng.random((3, *old, channels), np.float32)
        (y,) = run(partial(images.resize, **options), x, new)
        (composed,) = run(partial(resampling.resize_by_gathers, **options), x, new)
        np.testing.assert_allclose(composed, y, 0, 0 if method == "nearest" else 1e-6)
        g = rng.random(y.shape, np.float32)
        (back,) = run(partial(resampling.resize_gradient, old_sizes=old.tolist(), **options), g)
        assert np.sum(back * x, dtype=float) == pytest.approx(np.sum(g * y, dtype=float), 1e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_crops_equal_their_composition_wherever_the_positions_lie(threads):
    rng = np.random.default_rng(1)
    rows, columns = rng.uniform(-2, 14, (2, 200, 24)).astype(np.float32)
    rows[0, :6] = columns[1, :6] = [np.nan, np.inf, -1e30, 0, 9, 11]
    operands = rng.random((2, 10, 12, 3), np.float32), rng.integers(0, 2, 200), rows, columns
    np.testing.assert_array_equal(
        run(partial(images.crop_and_resize, fill=5.0), *operands, threads=threads),
        run(partial(cropping.crop_by_gathers, fill=5.0), *operands),
    )


@pytest.mark.parametrize("sigma", [0, 0.4])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_soft_nms_equals_its_loop(sigma, count):
    rng = np.random.default_rng(2)
    operands = rng.random((count, 4), np.float32), rng.random(count, np.float32)
    settings = [ops.constant(100), *(ops.constant(np.float32(each)) for each in (0.3, 0.1, sigma))]
    chosen, kept = run(lambda *both: images.soft_nms(*both, *settings, is_half=False), *operands)
    looped = run(lambda *both: suppression.soft_nms_by_loop(*both, *settings, False), *operands)
    np.testing.assert_array_equal(looped[0], chosen)
    np.testing.assert_allclose(looped[1], kept, 1e-5)


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_nms_of_tied_and_negative_scores_is_tensorflows(sigma, pads, tmp_path):
    tf, rng = pytest.importorskip("tensorflow"), np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        shapes = {"boxes": (None, 4), "scores": (None,), "score_threshold": ()}
        inputs = {name: tf.compat.v1.placeholder("float32", shape, name) for name, shape in shapes.items()}
        outputs = tf.raw_ops.NonMaxSuppressionV5(
            **inputs, max_output_size=15, iou_threshold=0.25, soft_nms_sigma=sigma, pad_to_max_output_size=pads
        )
    session, names = tf.compat.v1.Session(graph=graph), [y.name for y in outputs]
    model = tfthaw.load(graph.as_graph_def())
    exported = runner(model, model.to_onnx(tmp_path / "model.onnx", outputs=names))
    for count in [0, 1, 8, 20] * 10:
        feeds = {
            "boxes:0": rng.integers(0, 5, (count, 4)).astype(np.float32),
            "scores:0": rng.integers(-3, 4, count).astype(np.float32) / 4,
            "score_threshold:0": rng.choice(np.float32([-np.inf, -0.5, 0, 0.25])),
        }
        for engine in (model.run, exported):
            for got, want in zip(engine(names, feeds), session.run(names, feeds), strict=True):
                np.testing.assert_allclose(got, want, 1e-5, strict=True)


@pytest.mark.parametrize("kind", ["combined", "hard", "soft"])
@pytest.mark.parametrize("threshold", [0.1, -1.0])
def test_boxes_that_are_not_finite_are_suppressed_as_in_tensorflow(kind, threshold, tmp_path):
    tf, rng = pytest.importorskip("tensorflow"), np.random.default_rng(0)
    shapes = [(1, 8, 1, 4), (1, 8, 2)] if kind == "combined" else [(8, 4), (8,)]
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder("float32", shape) for shape in shapes]
        if kind == "combined":
            outputs = tf.image.combined_non_max_suppression(*inputs, 8, 16, 0.3, threshold)
        elif kind == "hard":
            outputs = [tf.image.non_max_suppression(*inputs, 8, 0.3, threshold)]
        else:
            outputs = tf.image.non_max_suppression_with_scores(*inputs, 8, 0.3, threshold, 0.5)
    session, names = tf.compat.v1.Session(graph=graph), [y.name for y in outputs]
    model = tfthaw.load(graph.as_graph_def())
    exported = runner(model, model.to_onnx(tmp_path / "model.onnx", outputs=names))
    for bad in [np.nan, np.inf, -np.inf] * 20:
        boxes = rng.random(shapes[0], np.float32)
        boxes.flat[rng.integers(0, 32, 2)] = bad
        feeds = {inputs[0].name: boxes, inputs[1].name: rng.uniform(0.2, 1, shapes[1]).astype(np.float32)}
        if kind == "hard":
            with pytest.raises(tfthaw.Error):
                exported(names, feeds)
        for engine in [model.run] if kind == "hard" else [model.run, exported]:
            for got, want in zip(engine(names, feeds), session.run(names, feeds), strict=True):
                np.testing.assert_allclose(got, want, 1e-5)
