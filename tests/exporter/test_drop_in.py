"""tf2onnx's Python functions."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tfthaw
from tests.graphs import CASES
from tfthaw import convert
from tfthaw.conformance.cases.folders import read_case

X = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)


def run(proto, **feeds):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))


def test_a_graph_def_needs_no_tensorflow(tmp_path):
    case = read_case(CASES / "dynamic_batch")
    (x,), y, path = case.inputs, case.outputs[0], tmp_path / "m.onnx"
    proto, storage = convert.from_graph_def(
        case.model.read_bytes(), "net", [x], [y], 11, tensors_to_rename={x: "x"}, output_path=path
    )
    assert (storage, proto.graph.name, proto.opset_import[0].version, onnx.load(path)) == (None, "net", 11, proto)
    np.testing.assert_allclose(run(proto, x=case.trials[0].runs[0][x])[y], case.outcomes[0][0].outputs[y], 1e-4, 1e-6)
    with pytest.raises(tfthaw.Error, match="register_op"):
        convert.from_graph_def(case.model.read_bytes(), custom_rewriter=[print])


def test_a_function_with_variables():
    tf = pytest.importorskip("tensorflow")
    scale = tf.Variable([1.0, 2.0, 3.0])
    function = tf.function(lambda image, shift: {"sum": image + shift, "scaled": image * scale})
    proto, _ = convert.from_function(
        function, [tf.TensorSpec((None, 4, 4, 3), name="pixels"), np.float32(0)[...]], inputs_as_nchw=["pixels:0"]
    )
    results = run(proto, pixels=X.transpose(0, 3, 1, 2), shift=np.array(2, np.float32))
    np.testing.assert_allclose([results["sum"], results["scaled"]], [X + 2, X * [1, 2, 3]], 1e-6)

    negation = tf.function(lambda x: -x, input_signature=[tf.TensorSpec(X.shape)])
    np.testing.assert_array_equal(run(convert.from_function(negation)[0], x=X)["Identity:0"], -X)
    graph_def = negation.get_concrete_function().graph.as_graph_def()
    np.testing.assert_array_equal(tfthaw.load(graph_def).run("Identity", {"x": X}), -X)


def test_a_function_with_a_table():
    tf = pytest.importorskip("tensorflow")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3]), -1)
    proto, _ = convert.from_function(tf.function(lambda word: table.lookup(word)), [tf.TensorSpec([None], "string")])
    assert run(proto, word=np.array(["b", "a"], object))["Identity:0"].tolist() == [-1, 3]


@pytest.mark.parametrize("order", ["", "ba"])
def test_a_keras_model_that_takes_a_dict(order):
    tf = pytest.importorskip("tensorflow")
    import keras

    inputs = {name: keras.Input((4, 4, 3), name=name) for name in "ba"}
    model = keras.Model(inputs, {"difference": inputs["a"] - inputs["b"]})
    proto, _ = convert.from_keras(model, [tf.TensorSpec(X.shape, name=name) for name in order] or None)
    np.testing.assert_array_equal(run(proto, a=X, b=X * 2)["difference"], -X)


def test_a_keras_model_is_converted_for_inference():
    pytest.importorskip("tensorflow")
    import keras

    image, word = keras.Input((4, 4, 3), name="image"), keras.Input((1,), dtype="string", name="word")
    hidden = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(keras.layers.Conv2D(2, 3)(image)))
    ids = keras.layers.StringLookup(vocabulary=["a", "b"], name="ids")(word)
    model = keras.Model([image, word], [keras.layers.Flatten(name="features")(hidden), ids])
    results = run(convert.from_keras(model)[0], image=X, word=np.array([["b"], ["z"]], object))
    assert (list(results), results["ids"].tolist()) == (["features", "ids"], [[2], [0]])
    np.testing.assert_allclose(results["features"], keras.Model(image, model.outputs[0])(X), 1e-4, 1e-5)


def _marked(text):
    """As TensorFlow's tutorials prepare sentences for translation."""
    import tensorflow as tf

    text = tf.strings.regex_replace(tf.strings.lower(text, "utf-8"), "[^ a-zü!,]", "")
    return tf.strings.join(["[START]", tf.strings.strip(tf.strings.regex_replace(text, "[!,]", r" \0 "))], " ")


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": _marked, "output_sequence_length": 6},
        {"split": "character", "ngrams": 2, "output_mode": "tf_idf"},
        {"output_mode": "count", "sparse": True},
    ],
)
def test_text_vectorization(options):
    tf = pytest.importorskip("tensorflow")
    import keras

    layer = keras.layers.TextVectorization(**options)
    layer.adapt(["Über alles, ja!", "ja ja  nein", "日本"])
    texts = np.array([" ÜBER,ja!\n", "", "nein 日本 😀 ja ja"], object)
    function = tf.function(lambda text: tf.nest.flatten(layer(text), expand_composites=True), autograph=False)
    results = run(convert.from_function(function, [tf.TensorSpec([None], "string")])[0], text=texts)
    for got, want in zip(results.values(), function(texts), strict=True):
        np.testing.assert_array_equal(got, want.numpy(), strict=True)
