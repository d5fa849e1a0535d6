"""What users do with a loaded Keras model: names, custom layers, edits, gradients, conversion and comparison."""

import importlib.util
import pickle

import numpy as np
import pytest
from scipy.sparse import coo_array

import tfthaw
from tests.importer.keras.cases import CASES, STEPS, STORED, VECTORS
from tests.importer.keras.recordings import assert_matches, feeds_for, results, saved
from tfthaw.errors import UnsupportedError
from tfthaw.graph.ops.neural import networks
from tfthaw.graph.passes.freezing import freeze_variables
from tfthaw.graph.passes.simplify import simplify
from tfthaw.importer.keras import custom_layers
from tfthaw.summary import summarise

pytest.importorskip("h5py")
from tests.importer.keras import files

LAMBDA = {"function": ["4wEAAAA=", None, None], "function_type": "lambda", "arguments": {"bound": 6.0}}


@pytest.fixture(autouse=True)
def no_registered_layers(monkeypatch):
    monkeypatch.setattr(custom_layers, "_SUPPLIED", {})


def run(model, name):
    return model.run(None, feeds_for(model, CASES[name].examples))


def test_inputs_and_outputs_are_named_for_their_layers():
    model = tfthaw.load(saved("shared_layer", 2, "h5"))
    assert [str(info) for info in model.inputs] == ["input_1:0 float32[?, 6]", "input_2:0 float32[?, 6]"]
    assert list(model(input_1=VECTORS, input_2=VECTORS))[:2] == ["dense", "batch_normalization"]
    assert {"dense/kernel", "batch_normalization/moving_mean"} <= model.variables.keys()
    assert [info.key for info in tfthaw.load(saved("lstm")).outputs][1:4] == ["lstm_1", "lstm_1:1", "lstm_1:2"]


@pytest.mark.parametrize("name", ["shared_model", "masked_recurrence", "text_vectorisation", "keras_ops"])
def test_a_model_pickles(name):
    assert_matches(run(pickle.loads(pickle.dumps(tfthaw.load(saved(name)))), name), results(name))


def test_a_sequential_model_takes_the_features_of_its_columns():
    data = saved("text_columns", 2, "h5")
    config = files.config_of(data)
    config |= {
        "class_name": "Sequential",
        "config": {"name": "sequential", "layers": config["config"]["layers"][-2:-1]},
    }
    data = files.with_hdf5(
        files.with_config(data, config),
        lambda file: file["model_weights"].attrs.create("layer_names", ["dense_features"]),
    )
    model = tfthaw.load(data)
    assert [str(info) for info in model.inputs] == [
        "ids:0 int64[?, ?]",
        "numbers:0 float32[?, 2]",
        "words:0 string[?, ?]",
    ]
    assert_matches(run(model, "text_columns"), results("text_columns", 2)[:1])


def test_reset_clears_the_state_of_a_stateful_layer():
    model = tfthaw.load(saved("stateful"))
    run(model, "stateful")
    model.reset()
    assert_matches(run(model, "stateful"), results("stateful")[:2])


def test_a_model_is_cut_and_fed_at_inner_layers():
    model = tfthaw.load(saved("nested", 2, "h5"))
    middle = model.run("sequential", feeds_for(model, [VECTORS]))
    assert_matches(model.run(None, {"sequential": middle}), results("nested", 2))
    assert_matches(
        model.cut(model.outputs[0].name, "sequential").run(None, {"sequential": middle}), results("nested", 2)
    )


def test_the_gradient_of_a_shared_weight_sums_over_its_calls():
    model = tfthaw.load(saved("shared_layer"))
    feeds, ys = feeds_for(model, CASES["shared_layer"].examples), [info.name for info in model.outputs]
    (gradient,) = model.gradients(ys, "dense/bias", feeds)
    bias, totals = np.array(model.variables["dense/bias"]), []
    for step in (0.01, -0.01):
        model.variables["dense/bias"].assign(bias + np.float32(step) * (np.arange(6) == 2))
        totals.append(sum(y.sum(dtype=float) for y in model.run(ys, feeds)))
    assert gradient[2] == pytest.approx((totals[0] - totals[1]) / 0.02, rel=0.02)


@pytest.mark.parametrize(("name", "op", "count"), [("initial_state", "LSTM", 1), ("gru", "GRU", 5)])
def test_recurrent_layers_convert_to_onnxs_own(name, op, count, tmp_path):
    written = tfthaw.load(saved(name)).to_onnx(tmp_path / "model.onnx").ops
    assert (written[op], written["Loop"]) == (count, 0)


def test_layer_normalisation_becomes_one_op():
    model = tfthaw.load(saved("masked_attention"))
    graph, _ = model.graph.lower([model.graph.signature.outputs["layer_normalization_1"]], {})
    graph = simplify(freeze_variables(graph, lambda resource: model.resources[resource].snapshot()))
    assert sum(node.op is networks.layer_norm for node in graph.walk()) == 2


def test_dropout_that_is_kept_on_samples_and_follows_the_seed():
    data = saved("training_only", 2, "h5")
    data = files.with_layer(data, "dropout", inbound_nodes=[[["input_1", 0, 0, {"training": True}]]])
    ones = {"input_1": np.ones((8, 7, 6, 4), np.float32)}
    first, second = (tfthaw.load(data, seed=1) for _ in range(2))
    sample = first.run("dropout", ones)
    assert set(sample.ravel()) == {0, 2}
    assert sample.mean() == pytest.approx(1, abs=0.15)
    assert np.array_equal(sample, second.run("dropout", ones))
    assert not np.array_equal(sample, first.run("dropout", ones))


def in_training(data, name, options=()):
    """With the first call of a layer of Keras 2 changed."""
    (layer,) = (each for each in files.config_of(data)["config"]["layers"] if each["name"] == name)
    for argument in layer["inbound_nodes"][0]:
        argument[3]["training"] = True
    return files.with_layer(data, name, options, inbound_nodes=layer["inbound_nodes"])


def test_attention_in_training_drops_the_scores_that_it_uses_and_returns():
    model = tfthaw.load(in_training(saved("attention", 2, "h5"), "attention_1", {"dropout": 0.5}), seed=1)
    y, scores = run(model, "attention")[1:3]
    assert 0.2 < np.mean(scores == 0) < 0.8
    doubled = np.where(scores == 0, 0, 2 * results("attention", 2)[2])
    assert_matches([y, scores], [doubled @ CASES["attention"].examples[1], doubled])


def test_multi_head_attention_in_training_is_unbiased_and_returns_all_its_scores():
    name = "multi_head_attention"
    model = tfthaw.load(in_training(saved(name, 2, "h5"), f"{name}_1", {"dropout": 0.5}), seed=1)
    ys, scores = map(np.array, zip(*(run(model, name)[1:3] for _ in range(400)), strict=True))
    y, all_scores = results(name, 2)[1:3]
    assert_matches([scores[0]], [all_scores])
    assert ys.std(0).mean() > 0.1
    assert np.all(abs(ys.mean(0) - y) < 5 * ys.std(0) / len(ys) ** 0.5 + 1e-5)


def test_statistics_that_one_call_would_move_for_another_are_refused():
    with pytest.raises(UnsupportedError, match="both with and without training=True"):
        run(tfthaw.load(in_training(saved("shared_layer", 2, "h5"), "batch_normalization")), "shared_layer")


def test_before_keras_3_16_no_layer_trains_at_inference():
    """Those releases write training=True into every call of an augmentation layer, and override it."""
    parts = files.members(saved("batch_statistics")) | {"metadata.json": '{"keras_version": "3.6.0"}'}
    model = tfthaw.load(files.zipped(parts))
    gamma, beta, mean, variance = map(np.array, model.variables.values())
    assert_matches(run(model, "batch_statistics"), [(STEPS - mean) / np.sqrt(variance + 1e-3) * gamma + beta])


def test_a_lambda_is_refused_by_name_until_it_is_supplied():
    data = files.with_layer(saved("activation_layers", 2, "h5"), "re_lu", LAMBDA, class_name="Lambda")
    model = tfthaw.load(data)
    with pytest.raises(UnsupportedError, match=r"never runs; supply it with tfthaw\.register_layer\('re_lu'\)"):
        run(model, "activation_layers")
    assert [(each["op"], each["nodes"]) for each in summarise(model.graph)["unsupported"]] == [("Lambda", ["re_lu"])]

    @tfthaw.register_layer("re_lu")
    def bounded(x, *, bound):
        return tfthaw.ops.apply("minimum", tfthaw.ops.apply("relu", x), bound)

    assert_matches(run(tfthaw.load(data), "activation_layers"), results("activation_layers", 2))


@pytest.mark.parametrize(
    ("suffix", "renamed"),
    [("h5", {"class_name": "mine>Dense"}), ("h5", {"class_name": "Attention"}), ("keras", {"module": None})],
)
def test_a_custom_layer_is_given_its_weights_and_options(suffix, renamed):
    data = files.with_layer(saved("shared_layer", 2, suffix), "dense", **renamed)
    class_name = renamed.get("class_name", "Dense")
    with pytest.raises(UnsupportedError, match=f"register_layer\\('{class_name}'\\)"):
        run(tfthaw.load(data), "shared_layer")

    @tfthaw.register_layer(class_name)
    def dense(x, *, weights, activation):
        return tfthaw.ops.apply(activation, x @ weights[0] + weights[1])

    assert_matches(run(tfthaw.load(data), "shared_layer"), results("shared_layer", 2))


def test_an_activation_that_keras_2_lacks_is_the_users_own():
    data = files.with_layer(saved("dense", 2, "h5"), "dense", {"activation": "hard_swish"})
    with pytest.raises(UnsupportedError, match=r"register_layer\('hard_swish'\)"):
        run(tfthaw.load(data), "dense")
    tfthaw.register_layer("hard_swish")(lambda x: tfthaw.ops.apply("relu", x))
    assert_matches(run(tfthaw.load(data), "dense"), results("dense", 2))


def test_hard_silu_keeps_the_largest_numbers(tmp_path):
    keras = pytest.importorskip("keras", minversion="3")
    keras.Sequential([keras.Input((1,)), keras.layers.Activation("hard_silu")]).save(tmp_path / "m.keras")
    (y,) = tfthaw.load(tmp_path / "m.keras", optimise=False)(x := np.float32([[3e38]])).values()
    assert y == x


def test_a_ragged_input_takes_lists():
    model = tfthaw.load(saved("ragged_steps", 2, "h5"))
    assert_matches(model.run(None, {"input_1": CASES["ragged_steps"].examples[0]}), results("ragged_steps", 2))
    with pytest.raises(tfthaw.Error, match="row splits must rise"):
        model.run(None, {"input_1.0": [1, 2], "input_1.1": [0, 3]})


def test_a_sparse_input_takes_scipys_matrices():
    model = tfthaw.load(saved("sparse_numbers", 2, "h5"))
    first, second = (coo_array((values, tuple(indices.T)), shape) for indices, values, shape in STORED)
    assert_matches(model.run(None, {"input_1": first, "input_2": second}), results("sparse_numbers", 2))


def test_a_sparse_input_keeps_to_its_declared_size():
    data = files.with_layer(saved("sparse_dense"), "input_layer", {"batch_shape": [None, 370]})
    assert "PASSED" in str(tfthaw.compare(data, against="cpu-unoptimised", trials=1))
    with pytest.raises(tfthaw.Error, match=r"must have the shape \[\?, 370\]"):
        run(tfthaw.load(data), "sparse_dense")


def test_tokens_are_not_counted_where_the_gaps_are_no_longer_known():
    data = files.with_layer(
        saved("sparse_numbers", 2, "h5"), "integer_lookup", class_name="Identity", config={"name": "integer_lookup"}
    )
    with pytest.raises(UnsupportedError, match="may be sparse"):
        run(tfthaw.load(data), "sparse_numbers")


def test_a_layer_that_would_see_the_padding_of_a_ragged_input_is_refused():
    data = files.with_layer(saved("ragged_steps", 2, "h5"), "global_max_pooling1d", class_name="Flatten")
    with pytest.raises(UnsupportedError, match="ragged"):
        run(tfthaw.load(data), "ragged_steps")


@pytest.mark.parametrize(
    ("name", "layer", "options"),
    [
        ("reshaping1d", "reshape", {"target_shape": [None, 2]}),
        ("separable2d", "separable_conv2d", {"depth_multiplier": None}),
    ],
)
def test_options_as_tensorflow_js_writes_them(name, layer, options):
    assert_matches(run(tfthaw.load(files.with_layer(saved(name, 2, "h5"), layer, options)), name), results(name, 2))


def test_tensorflow_js_repeats_the_options_of_a_cell_in_its_layer():
    data = saved("cells", 2, "h5")
    config = files.config_of(data) | {"keras_version": "tfjs-layers 4.22.0"}
    for layer in config["config"]["layers"][1:]:
        layer["config"] = layer["config"]["cell"]["config"] | layer["config"]
    assert_matches(run(tfthaw.load(files.with_config(data, config)), "cells"), results("cells", 2))


@pytest.mark.parametrize(
    ("function", "arguments", "mean", "deviation"),
    [("random.normal", {"mean": 2.0, "stddev": 3.0}, 2, 3), ("random.uniform", {"maxval": 6.0}, 3, 3**0.5)],
)
def test_an_op_layer_draws_random_numbers(function, arguments, mean, deviation):
    node = [["_CONSTANT_VALUE", -1, [4000], arguments]]
    data = saved("thresholded_relu", 2, "h5")
    config = files.config_of(data)
    layer = {"class_name": "TFOpLambda", "config": {"function": function}, "inbound_nodes": node}
    config["config"]["layers"][1] |= layer
    (sample,) = run(tfthaw.load(files.with_config(data, config), seed=1), "thresholded_relu")
    assert (sample.mean(), sample.std()) == pytest.approx((mean, deviation), abs=0.2)


def test_an_op_layer_of_early_tensorflow_2():
    node = {
        "name": "Mean",
        "op": "Mean",
        "input": ["a", "b"],
        "attr": {"T": {"type": "DT_FLOAT"}, "keep_dims": {"b": True}},
    }
    layer = {
        "class_name": "TensorFlowOpLayer",
        "config": {"name": "tf_op_layer_Mean", "node_def": node, "constants": {"1": [1]}},
    }
    data = saved("thresholded_relu", 2, "h5")
    config = files.config_of(data)
    config["config"]["layers"][1] |= layer
    assert_matches(
        run(tfthaw.load(files.with_config(data, config)), "thresholded_relu"), [STEPS.mean(1, keepdims=True)]
    )


@pytest.mark.parametrize(
    ("package", "name", "version", "suffix"),
    [
        ("keras", "several_ends", 3, "keras"),
        ("keras", "stateful", 3, "h5"),
        ("keras", "sparse_dense", 3, "keras"),
        ("tf_keras", "masked_recurrence", 2, "h5"),
    ],
)
def test_compare_runs_the_keras_of_the_files_generation(package, name, version, suffix):
    if not all(map(importlib.util.find_spec, ("tensorflow", package))):
        pytest.skip(f"needs TensorFlow and {package}")
    report = tfthaw.compare(saved(name, version, suffix), trials=1)
    assert report.ok, str(report)
    assert f"against Keras {version}." in str(report)


@pytest.mark.parametrize(
    "changes",
    [
        {"class_name": "Lambda", "options": LAMBDA},
        {"module": "my_layers"},
        {"options": {"activation": {"module": "my_layers", "class_name": "function", "config": "relu"}}},
    ],
)
def test_keras_is_never_handed_code(changes):
    with pytest.raises(UnsupportedError, match="not handed to Keras"):
        tfthaw.compare(files.with_layer(saved("dense"), "dense", **changes), outputs=["dense_1"])
