"""Models as TensorFlow's converter writes them. Only scripts/record_tflite.py imports it."""

import tempfile

import numpy as np
import tensorflow as tf

lite = tf.lite


def convert(module, functions, **settings):
    """`functions` has the function and the specs of each signature."""
    signatures = {name: tf.function(body).get_concrete_function(*specs) for name, (body, *specs) in functions.items()}
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures)
        converter = lite.TFLiteConverter.from_saved_model(folder)
        for name, value in settings.items():
            setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
        return converter.convert()


def networks(rng):
    shapes = [(3, 3, 3, 8), (3, 3, 8, 1), (8, 8), (8, 160), (160, 5)]
    first, depthwise, gate, wide, last = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes)

    def network(image):
        x = tf.nn.conv2d(image, first, 2, "SAME") + 0.1
        x = tf.nn.gelu(x) if kind == "int16" else x * tf.nn.relu6(x + 3) * (1 / 6)  # it has no 16-bit HARD_SWISH
        y = tf.nn.relu(tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME"))
        x += y * tf.sigmoid(tf.reduce_mean(y, (1, 2)) @ gate)[:, None, None]
        logits = tf.tanh(tf.reduce_mean(x, (1, 2)) @ wide) @ last
        return {"logits": logits, "scores": tf.nn.softmax(logits)}

    def examples():
        return ([rng.normal(size=(1, 8, 8, 3)).astype(np.float32)] for _ in range(8))

    small = {"optimizations": [lite.Optimize.DEFAULT]}
    calibrated = small | {"representative_dataset": examples}
    kinds = {
        "float16": small | {"supported_types": [tf.float16]},
        "dynamic": small,
        "int8": calibrated,
        "int16": calibrated
        | {"supported_ops": [lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]},
        "uint8": calibrated | {"inference_input_type": tf.uint8, "inference_output_type": tf.uint8},
    }
    for kind, settings in kinds.items():
        model = convert(tf.Module(), {"serving_default": (network, tf.TensorSpec([None, 8, 8, 3]))}, **settings)
        images = rng.integers(0, 256, (3, 8, 8, 3), np.uint8) if kind == "uint8" else rng.normal(size=(3, 8, 8, 3))
        yield f"network-{kind}", model, [{"image": images if kind == "uint8" else images.astype(np.float32)}], None


def gates(rng):
    """Chains of ops on one tensor of bytes, which become tables, and products that broadcast."""
    filter, mixer = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(3, 3, 3, 20), (1, 1, 20, 20)])

    def network(image):
        x = tf.nn.silu(tf.nn.conv2d(tf.nn.max_pool2d(image, 3, 2, "SAME"), filter, 1, "SAME"))
        y = tf.nn.conv2d(x, mixer, 1, "SAME")
        return {"gated": x * tf.sigmoid(y[..., :1]) - y[:, :1], "curve": tf.tanh(y) * 0.7 - (1.5 - y) * y}

    def examples():
        return ([rng.normal(size=(1, 9, 9, 3)).astype(np.float32)] for _ in range(8))

    functions = {"serving_default": (network, tf.TensorSpec([None, 9, 9, 3]))}
    model = convert(tf.Module(), functions, optimizations=[lite.Optimize.DEFAULT], representative_dataset=examples)
    yield "network-gates", model, [{"image": rng.normal(size=(2, 9, 9, 3)).astype(np.float32)}], None


def stateful(rng):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])

    def add(x):
        before = module.total * 2
        for _ in tf.range(tf.cast(x[0], tf.int32)):
            module.total.assign_add(x)
        return {"before": before}

    functions = {"serving_default": (add, tf.TensorSpec([2])), "scale": (lambda y: module.total * y, tf.TensorSpec([]))}
    yield "variables", convert(module, functions), [{"x": np.float32([k, 0.5])} for k in (2, 0, 3, 1)], None

    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([4, 7])), -1)
    functions = {
        "serving_default": (lambda words: [module.table[words], module.table.size()], tf.TensorSpec([3], tf.string))
    }
    yield "table", convert(module, functions), [{"words": np.array([b"b", b"z", b"a"], object)}], None


def flex(rng):
    """The interpreter has no Flex kernels of its own, so TensorFlow gives the results."""

    def function(x, rows):
        _, grown = tf.while_loop(
            lambda k, _: k < tf.size(rows),
            lambda k, array: (k + 1, array.write(k, tf.math.erf(x[rows[k]]))),
            (0, tf.TensorArray(tf.float32, 0, dynamic_size=True)),
        )
        return {"grown": grown.stack(), "updated": tf.tensor_scatter_nd_max(x, rows[:, None], x[:2] + 0.5)}

    settings = {"supported_ops": [lite.OpsSet.TFLITE_BUILTINS, lite.OpsSet.SELECT_TF_OPS]}
    specs = tf.TensorSpec([4, 3]), tf.TensorSpec([None], tf.int32)
    model = convert(
        tf.Module(), {"serving_default": (function, *specs)}, **settings, _experimental_lower_tensor_list_ops=False
    )
    yield "flex", model, [{"x": rng.normal(size=(4, 3)).astype(np.float32), "rows": np.int32([3, 1])}], function


def flex_functions(rng):
    def function(x):
        rows = tf.data.Dataset.from_tensor_slices(x).map(lambda row: row * 2 + 1)
        return {"total": rows.reduce(tf.zeros(3), lambda total, row: total * 0.5 + row)}

    kinds = [lite.OpsSet.TFLITE_BUILTINS, lite.OpsSet.SELECT_TF_OPS]
    model = convert(tf.Module(), {"serving_default": (function, tf.TensorSpec([4, 3]))}, supported_ops=kinds)
    yield "flex-functions", model, [{"x": rng.normal(size=(4, 3)).astype(np.float32)}], function


def unranked(rng):
    functions = {"serving_default": (lambda x, y: tf.abs(x) * y, tf.TensorSpec(None), tf.TensorSpec([]))}
    feeds = [{"x": rng.normal(size=shape).astype(np.float32), "y": np.array(2, np.float32)} for shape in ((2, 3), (4,))]
    yield "unranked", convert(tf.Module(), functions), feeds, None


def all_models(rng):
    """Each as its name, its bytes, the feeds of some runs, and any function that stands in for the interpreter."""
    for family in (networks, stateful, flex, unranked, flex_functions, gates):
        yield from family(rng)
