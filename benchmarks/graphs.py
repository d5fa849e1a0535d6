"""Race whole models, given as case folders. An engine whose answer differs from TensorFlow's gets no time.

usage: python -m benchmarks.graphs FOLDER... [--engines ...] [--goals MEAN WORST]
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.racing import OURS, Times, median_seconds, meets_goals, report, times_from_child

Call = Callable[[], list[Any]]


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fields = json.loads((folder / "case.json").read_text())
        self.model, self.fetches = folder / self.fields["model"], self.fields["outputs"]
        inputs = np.load(folder / "inputs.npz")
        self.feeds = {name: inputs[str(k)] for k, name in enumerate(self.fields["inputs"])}

    def graph_def(self) -> Any:
        import tensorflow.compat.v1 as tf
        from google.protobuf import text_format

        if self.model.suffix == ".pbtxt":
            return text_format.Parse(self.model.read_text(), tf.GraphDef())
        return tf.GraphDef.FromString(self.model.read_bytes())


def tensorflow_call(case: Case) -> Call:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default():
        session = tf.Session()
        if case.model.is_dir():
            tf.saved_model.loader.load(session, case.fields["tags"], str(case.model))
        elif case.model.suffix != ".meta":
            tf.import_graph_def(case.graph_def(), name="")
        elif saver := tf.train.import_meta_graph(str(case.model), clear_devices=True):
            saver.restore(session, str(case.model.with_suffix("")))
    session.run(case.fields.get("init", []))
    return lambda: session.run(case.fetches, case.feeds)


def xla_call(case: Case) -> Call:
    import tensorflow as tf

    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(case.graph_def(), name=""), [])
    compiled = tf.function(wrapped.prune(list(case.feeds), case.fetches), jit_compile=True)
    values = [tf.constant(value) for value in case.feeds.values()]
    return lambda: [result.numpy() for result in compiled(*values)]


def _onnx_call(case: Case, path: Path) -> Call:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    return lambda: session.run(case.fetches, case.feeds)


def onnxruntime_call(case: Case) -> Call:
    """On tf2onnx's export."""
    converted = case.folder / "tf2onnx.onnx"
    if not converted.exists():
        import tf2onnx

        names = {"input_names": list(case.feeds), "output_names": case.fetches}
        tf2onnx.convert.from_graph_def(case.graph_def(), **names, opset=18, output_path=str(converted))
    return _onnx_call(case, converted)


def exported_call(case: Case) -> Call:
    """onnxruntime on our own export."""
    import tfthaw

    tfthaw.load(case.model).to_onnx(case.folder / "tfthaw.onnx", list(case.feeds), case.fetches)
    return _onnx_call(case, case.folder / "tfthaw.onnx")


def openvino_call(case: Case) -> Call:
    import openvino

    compiled = openvino.Core().compile_model(str(case.model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda: list(request.infer(case.feeds, share_inputs=True).values())


def tfthaw_call(case: Case) -> Call:
    import tfthaw

    model = tfthaw.load(case.model, signature=case.fields.get("signature"), tags=case.fields.get("tags"))
    model.run(case.fields.get("init", []))
    return lambda: model.run(case.fetches, case.feeds)


ENGINES = {
    "tensorflow": tensorflow_call,
    "xla": xla_call,
    "onnxruntime": onnxruntime_call,
    "openvino": openvino_call,
    "exported": exported_call,
    OURS: tfthaw_call,
}


def time_case(folder: Path, engine: str, seconds: float) -> Times:
    try:
        call = ENGINES[engine](Case(folder))
        actual, expected = np.asarray(call()[0]), np.load(folder / "expected.npz")["0"]
    except Exception as error:
        print(f"{engine} cannot run {folder.name}: {error!s:.200}", file=sys.stderr)
        return {}
    if expected.dtype.kind == "f" and not np.abs(actual - expected).max() <= 1e-3 * np.abs(expected).max():
        print(f"{engine} is wrong on {folder.name}", file=sys.stderr)
        return {}
    return {folder.name: median_seconds(call, seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=[name for name in ENGINES if name != "exported"]
    )
    parser.add_argument("--goals", nargs=2, type=float, default=[1.0, 0.6], metavar=("MEAN", "WORST"))
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to time each case")
    parser.add_argument("--together", action="store_true", help="one process for each engine, not for each case too")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the other engines")
    parser.add_argument("--child", choices=ENGINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    folders = [folder for folder in options.folders if folder.is_dir()]
    if options.child:
        times = [time_case(folder, options.child, options.seconds) for folder in folders]
        print(json.dumps({name: seconds for each in times for name, seconds in each.items()}))
        return 0
    table: dict[str, Times] = {engine: {} for engine in options.engines}
    for group in [folders] if options.together else [[folder] for folder in folders]:
        for engine in options.engines:
            python = sys.executable if engine in (OURS, "exported") else options.peer_python
            command = ("-m", "benchmarks.graphs", *map(str, group), f"--seconds={options.seconds}", "--child", engine)
            table[engine] |= times_from_child(*command, python=python)
    timed = [folder.name for folder in folders if any(folder.name in table[each] for each in table if each != OURS)]
    return 0 if meets_goals(report(timed, table), *options.goals) else 1


if __name__ == "__main__":
    sys.exit(main())
