"""Times quantised TensorFlow Lite models against the interpreter with XNNPACK. Needs TensorFlow.

The weights are random. An int8 model gets no time unless tfthaw gives the integers of the reference kernels.

usage: python -m benchmarks.quantised [--seconds S]
"""

import argparse
import sys
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfthaw
from benchmarks.keras_files import transformer
from benchmarks.measuring import OURS, Times, median_seconds, meets_goals, report
from tfthaw.kernels.cpu.runtime import pool

MODELS = {
    "MobileNetV2": partial(keras.applications.MobileNetV2, weights=None),
    "ResNet-50": partial(keras.applications.ResNet50, weights=None),
    "transformer": transformer,
}


def converted(model: Any, examples: Any, is_calibrated: bool) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if is_calibrated:
        converter.representative_dataset = lambda: [[x[None]] for x in examples]
    return converter.convert()


def interpreted(content: bytes, x: Any, **options: Any) -> Any:
    interpreter = tf.lite.Interpreter(model_content=content, num_threads=pool.default_threads(), **options)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run() -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0)
    seconds, reference = parser.parse_args().seconds, tf.lite.experimental.OpResolverType.BUILTIN_REF
    times: dict[str, Times] = {"xnnpack": {}, OURS: {}}
    for name, build in MODELS.items():
        keras.utils.set_random_seed(0)
        model = build()
        examples = np.random.default_rng(0).random((2, *model.input_shape[1:]), np.float32)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(examples, training=True)  # or else the activations would vanish
        for kind in ("int8", "dynamic range"):
            content, x, case = converted(model, examples, kind == "int8"), examples[:1], f"{name}, {kind}"
            times["xnnpack"][case] = median_seconds(interpreted(content, x), seconds)
            ours = tfthaw.load(content)
            run = partial(ours.run, ours.outputs[0].key, {ours.inputs[0].key: x})
            expected = interpreted(content, x, experimental_op_resolver_type=reference)
            if kind != "int8" or np.array_equal(run(), expected()):
                times[OURS][case] = median_seconds(run, seconds)
    return 0 if meets_goals(report(times["xnnpack"], times), 1.5, 1.0) else 1


if __name__ == "__main__":
    sys.exit(main())
