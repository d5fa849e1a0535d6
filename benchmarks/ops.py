"""Time single ops against TensorFlow, in one process. Needs TensorFlow.

usage: python -m benchmarks.ops [PATTERN...] [--scale X] [--goals MEAN WORST]
"""

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfthaw
from benchmarks.measuring import OURS, Times, median_seconds, meets_goals, report
from benchmarks.op_workloads import Array, Function, workloads
from tfthaw.conformance.engines.base import Engine
from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.conformance.engines.reference.screening import load_request
from tfthaw.conformance.engines.reference.tensorflow_local import LocalTensorFlowEngine
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.reports.text import reason


def time_engines(function: Function, *arrays: Array, seconds: float = 0.25) -> dict[str, float]:
    """The time of each engine, if their results match."""
    v1: Any = tf.compat.v1
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder("string" if each.dtype == object else each.dtype, each.shape) for each in arrays]
        fetches, feeds = [function(*inputs).name], {x.name: each for x, each in zip(inputs, arrays, strict=True)}
        init = [tf.group(v1.global_variables_initializer(), v1.tables_initializer()).name]
    model = tfthaw.load(graph.as_graph_def().SerializeToString())
    with tempfile.TemporaryDirectory() as scratch:
        subject = ModelUnderTest.of(model.graph, feeds, fetches, init)
        reference = LocalTensorFlowEngine(*load_request(subject, Path(scratch)))
    checked = tfthaw.compare(model, feeds, lambda _: reference, outputs=fetches, init=init, runs=1, culprit=False)
    if not checked.ok:
        raise tfthaw.Error(reason(checked))
    engines: dict[str, Engine] = {"tensorflow": reference, OURS: NativeEngine(model, init)}
    for engine in engines.values():
        engine.reset()
    return {name: median_seconds(engine.prepare(fetches, feeds), seconds) for name, engine in engines.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the large sizes")
    parser.add_argument("--goals", nargs=2, type=float, default=[3.0, 1.0], metavar=("MEAN", "WORST"))
    options = parser.parse_args()
    known = workloads(options.scale)
    chosen = [name for name in known if any(fnmatch(name, pattern) for pattern in options.patterns)]
    if not chosen:
        parser.error(f"no op has such a name; there are {', '.join(known)}")
    table: dict[str, Times] = {"tensorflow": {}, OURS: {}}
    for name in chosen:
        try:
            for engine, seconds in time_engines(*known[name]).items():
                table[engine][name] = seconds
        except tfthaw.Error as error:
            print(f"{name} failed: {error!s:.200}", file=sys.stderr)
    ratios = report(chosen, table)
    print(f"{sum(ratio < 1 for ratio in ratios.values())} of {len(ratios)} are slower than TensorFlow")
    return 0 if meets_goals(ratios, *options.goals) else 1


if __name__ == "__main__":
    sys.exit(main())
