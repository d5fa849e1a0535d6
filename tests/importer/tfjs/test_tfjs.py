"""TensorFlow.js models, written here as its converter writes them."""

import base64
import json
import pickle
import struct

import numpy as np
import pytest

import tfthaw
from tests.importer.keras.cases import CASES
from tests.importer.keras.recordings import assert_matches, feeds_for, results, saved
from tfthaw.errors import FormatError

pytest.importorskip("h5py")
from tests.importer.keras.files import config_of, named_weights, write_tfjs

FLOAT = {"T": {"type": "DT_FLOAT"}}


def placeholder(name, dtype="DT_FLOAT"):
    return {"name": name, "op": "Placeholder", "attr": {"dtype": {"type": dtype}}}


def const(name, *shape, dtype="DT_FLOAT"):
    tensor = {"dtype": dtype, "tensorShape": {"dim": [{"size": str(size)} for size in shape]}}
    return {"name": name, "op": "Const", "attr": {"dtype": {"type": dtype}, "value": {"tensor": tensor}}}


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "input": inputs, "attr": attrs}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def product(folder, weight, shard_size=5):
    graph = {"node": [placeholder("x"), const("w", 3), node("y", "Mul", "x", "w", **FLOAT)]}
    return write_tfjs(folder, graph, {"w": weight}, shard_size)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *(
            (name, 2)
            for name in ("nested", "frozen", "bidirectional", "multi_head_attention", "cells", "time_distributed")
        ),
        ("dense", 3),
    ],
)
def test_a_layers_model_has_its_weights_in_any_order(name, version, tmp_path):
    data = saved(name, version, "h5")
    topology = {"keras_version": f"{version}.9.0", "model_config": config_of(data)}
    weights = named_weights(data)
    model = tfthaw.load(write_tfjs(tmp_path, topology, dict(sorted(weights.items())), 4096))
    assert_matches(model.run(None, feeds_for(model, CASES[name].examples)), results(name, version))


@pytest.mark.parametrize(
    ("quantisation", "stored"),
    [
        ({"dtype": "uint8", "min": -1.0, "scale": 0.5}, np.array([0, 3, 255], np.uint8)),
        ({"dtype": "uint16", "min": -1.0, "scale": 0.25}, np.array([0, 6, 510], np.uint16)),
        ({"dtype": "float16"}, np.array([-1, 0.5, 126.5], np.float16)),
    ],
)
def test_quantised_weights_across_shards(quantisation, stored, tmp_path):
    product(tmp_path, ({"shape": [3], "dtype": "float32", "quantization": quantisation}, stored.tobytes()))
    model = pickle.loads(pickle.dumps(tfthaw.load(tmp_path)))
    assert model(x=[2, 2, 2])["y"].tolist() == [-2, 1, 253]


def test_the_converters_own_ops(tmp_path):
    window = {"strides": {"list": {"i": ["1"] * 4}}, "padding": {"s": encoded("SAME")}, **FLOAT}
    fused = {"list": {"s": [encoded("BiasAdd"), encoded("Prelu")]}}
    nodes = [placeholder("x"), const("k", 1, 1, 1, 1), const("b", 1), const("a", 1)]
    nodes.append(node("depthwise", "FusedDepthwiseConv2dNative", "x", "k", "b", "a", fused_ops=fused, **window))
    nodes.append(node("plain", "_FusedConv2D", "x", "k", "b", "a", fused_ops=fused, **window))
    nodes.append(node("alone", "Prelu", "x", "a"))
    weights = {"k": np.full((1, 1, 1, 1), 2, np.float32), "b": np.float32([1]), "a": np.float32([0.25])}
    model = tfthaw.load(write_tfjs(tmp_path, {"node": nodes}, weights))
    outputs = model(x=np.float32([-4, 3]).reshape(1, 1, 2, 1))
    expected = {"depthwise": [-1.75, 7], "plain": [-1.75, 7], "alone": [-1, 3]}
    assert {name: y.ravel().tolist() for name, y in outputs.items()} == expected
    assert model.to_onnx(tmp_path / "model.onnx", shapes={"x": [1, 1, 2, 1]}).ops["Conv"]


def test_what_early_converters_wrote(tmp_path):
    steps = {"list": {"s": [], "i": ["1"] * 4, "f": []}}
    pool = node("y", "MaxPool", "x", T={"type": 1}, padding={"s": list(b"SAME")}, ksize=steps, strides=steps)
    signature = {"inputs": {name: {"name": name} for name in ("x:0", "unknown:0")}, "outputs": {"y:0": {"name": "y:0"}}}
    path = write_tfjs(tmp_path, {"node": [placeholder("x"), pool]}, {}, userDefinedMetadata={"signature": signature})
    model = tfthaw.load(path)
    assert [info.key for info in model.inputs] == ["x"]
    assert model(x=np.full((1, 1, 1, 1), 3))["y"].item() == 3


def test_the_initialiser_fills_a_table_that_the_graph_takes_as_an_input(tmp_path):
    types = {"Tin": {"type": "DT_STRING"}, "Tout": {"type": "DT_INT64"}}
    table = node("table", "HashTableV2", key_dtype=types["Tin"], value_dtype=types["Tout"])
    initialiser = [table, const("keys", 2, dtype="DT_STRING"), const("values", 2, dtype="DT_INT64")]
    initialiser += [node("fill", "LookupTableImportV2", "table", "keys", "values", **types)]
    initialiser += [node("Identity", "Identity", "table", "^fill", T={"type": "DT_RESOURCE"})]
    graph = [placeholder("x", "DT_STRING"), placeholder("unknown", "DT_RESOURCE"), const("none", dtype="DT_INT64")]
    graph += [node("Identity", "LookupTableFindV2", "unknown", "x", "none", **types)]
    keys = {"shape": [2], "dtype": "string"}, b"".join(struct.pack("<I", len(key)) + key for key in (b"cat", b"horse"))
    inputs = {"word": {"name": "x:0"}, "unknown:0": {"name": "unknown:0", "resourceId": 7}}
    path = write_tfjs(
        tmp_path,
        {"node": graph},
        {"none": np.array(-1, np.int32), "keys": keys, "values": np.int32([5, 6])},
        signature={"inputs": inputs, "outputs": {"id": {"name": "Identity:0"}}},
        modelInitializer={"node": initialiser},
        initializerSignature={"outputs": {"Identity:0": {"name": "Identity:0", "resourceId": 7}}},
    )
    assert tfthaw.load(path)(word=["horse", "dog"])["id"].tolist() == [6, -1]
    case = tmp_path.with_name(f"{tmp_path.name}_case")
    tfthaw.compare(path, {"word": ["cat"]}, "cpu-unoptimised", record=case)
    assert tfthaw.compare(case).ok


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["shard0.bin"], "cut short"),
        (["shard0.bin", "shard8.bin", "model.json"], "must hold 12 bytes"),
        (["shard0.bin", "shard0.bin"], "twice"),
        (["shard0.bin", "absent.bin"], "'absent.bin', which is missing"),
        (["../outside.bin"], "not inside its folder"),
    ],
)
def test_shards_that_do_not_fit(paths, message, tmp_path):
    (tmp_path / "outside.bin").write_bytes(bytes(12))
    path = product(tmp_path / "model", np.ones(3, np.float32), 8)
    document = json.loads(path.read_text())
    document["weightsManifest"][0]["paths"] = paths
    path.write_text(json.dumps(document))
    with pytest.raises(FormatError, match=message):
        tfthaw.load(path)


def test_a_constant_without_a_weight_is_not_taken_for_zeros(tmp_path):
    graph = {"node": [placeholder("x"), const("w", 3), node("y", "Mul", "x", "w", **FLOAT)]}
    with pytest.raises(FormatError, match="no weight for the constant 'w'"):
        tfthaw.load(write_tfjs(tmp_path, graph, {"other": np.ones(3, np.float32)}))


def own_model(folder, kind, later=(), **options):
    """A masked embedding, one more layer and any later ones."""
    table = {"name": "table", "input_dim": 4, "output_dim": 1, "mask_zero": True, "batch_input_shape": [None, 4]}
    layers = [{"class_name": "Embedding", "config": table}, {"class_name": kind, "config": {"name": "y", **options}}]
    weights = {"table/embeddings": np.float32([[0.5], [-1], [2], [-3]])}
    for side in ("forward", "backward") if kind == "Bidirectional" else ():
        weights |= {f"y/{side}_rnn/kernel": np.float32([[0.5]]), f"y/{side}_rnn/recurrent_kernel": np.float32([[-1]])}
    if kind == "Conv1D":
        weights["y/kernel"] = np.float32([[[1]], [[0.25]]])
    if later:
        weights |= {"rnn/kernel": np.float32([[0.5]]), "rnn/recurrent_kernel": np.float32([[-1]])}
    return own_layers(folder, [*layers, *later], weights)


def own_layers(folder, layers, weights):
    """As tfjs-layers saves them."""
    config = {"name": "model", "layers": layers}
    return write_tfjs(
        folder, {"class_name": "Sequential", "config": config, "keras_version": "tfjs-layers 4.22.0"}, weights
    )


RNN = {"class_name": "SimpleRNN", "config": {"name": "rnn", "units": 1, "use_bias": False, "return_sequences": True}}
# What tfjs-layers 4.22.0 predicts for them.
OWN_RESULTS = [
    ("Activation", {"activation": "gelu_new"}, [-0.158808, 0.345714, -0.003637, 0.345714]),
    ("GlobalAveragePooling1D", {}, [-0.75]),
    (
        "Bidirectional",
        {"layer": RNN, "merge_mode": "concat"},
        [-0.462117, 0.384345, -0.462117, -0.905148, -0.777051, -0.905148, -0.777051, 0],
    ),
]


@pytest.mark.parametrize(("kind", "options", "expected"), OWN_RESULTS)
def test_where_its_own_layers_differ_from_keras(kind, options, expected, tmp_path):
    (y,) = tfthaw.load(own_model(tmp_path, kind, **options))([[1, 0, 3, 0]]).values()
    np.testing.assert_allclose(y.ravel(), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("Conv1D", {"filters": 1, "kernel_size": [2], "use_bias": False}, [-0.41157, -0.41157, -0.772271]),
        ("MaxPooling1D", {"pool_size": [2], "strides": [1]}, [0.244919, 0.244919, 0.005081]),
    ],
)
def test_a_mask_outlives_its_own_windowed_layers(kind, options, expected, tmp_path):
    (y,) = tfthaw.load(own_model(tmp_path, kind, [RNN], **options))([[1, 0, 3, 0]]).values()
    np.testing.assert_allclose(y.ravel(), expected, atol=2e-6)


def test_its_own_depthwise_layer_does_not_dilate(tmp_path):
    options = {"kernel_size": [1, 2], "dilation_rate": [2, 2], "padding": "same", "use_bias": False}
    layer = {"class_name": "DepthwiseConv2D", "config": {"name": "y", "batch_input_shape": [None, 1, 4, 1], **options}}
    path = own_layers(tmp_path, [layer], {"y/depthwise_kernel": np.float32([1, 10]).reshape(1, 2, 1, 1)})
    (y,) = tfthaw.load(path)(np.reshape([1, 2, 3, 4], (1, 1, 4, 1))).values()
    assert y.ravel().tolist() == [21, 32, 43, 4]


def test_prelu_keeps_infinities(tmp_path):
    graph = {"node": [placeholder("x"), const("a", 1), node("y", "Prelu", "x", "a")]}
    model = tfthaw.load(write_tfjs(tmp_path, graph, {"a": np.float32([0.25])}))
    assert model(x=[np.inf, -np.inf])["y"].tolist() == [np.inf, -np.inf]


def test_a_weight_of_bytes(tmp_path):
    weight = {"shape": [2], "dtype": "uint8"}, bytes([1, 200])
    model = tfthaw.load(write_tfjs(tmp_path, {"node": [const("w", 2, dtype="DT_UINT8")]}, {"w": weight}))
    assert model.run("w").tolist() == [1, 200]
