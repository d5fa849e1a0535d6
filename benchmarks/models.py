"""Times case folders with the harness of `tfthaw bench`, which gives no time to an engine with any wrong output."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import OURS, Times, be_fair, meets_goals, report
from benchmarks.peers import OpenVino, Xla
from tfthaw.bench import launches
from tfthaw.bench.benchmark import Benchmark
from tfthaw.bench.launches import Launch, Launcher, Workload
from tfthaw.conformance.comparison import Comparison
from tfthaw.conformance.engines.onnx.runtime import OnnxEngine
from tfthaw.conformance.settings import Settings
from tfthaw.errors import Error, InputError

ENGINES = ("tensorflow", "xla", "onnxruntime", "openvino", "exported", OURS)


def tf2onnx_file(graph: Path, inputs: Sequence[str], outputs: Sequence[str], python: str = sys.executable) -> Path:
    """It is kept beside the graph."""
    converted = graph.with_name("tf2onnx.onnx")
    if not converted.exists():
        command = [python, "-m", "tf2onnx.convert", "--graphdef", str(graph), "--opset", "18"]
        command += ["--inputs", ",".join(inputs), "--outputs", ",".join(outputs), "--output", str(converted)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise InputError(done.stderr.strip().rpartition("\n")[2])
    return converted


def launchers(peer_python: str) -> dict[str, Launcher]:
    """Here "onnxruntime" runs tf2onnx's conversion, and "exported" ours."""

    def tensorflow(work: Workload, scratch: Path) -> Launch:
        return launches.launch_tensorflow(work, scratch)._replace(python=peer_python)

    def xla(work: Workload, scratch: Path) -> Launch:
        launches.launch_tensorflow(work, scratch)  # screens the graph
        return Launch("tensorflow", partial(Xla, work.path, work.subject.inputs, work.subject.outputs), peer_python)

    def tf2onnx(work: Workload, scratch: Path) -> Launch:
        inputs, outputs = work.subject.inputs, work.subject.outputs
        converted = tf2onnx_file(work.path, inputs, outputs, peer_python)
        ends = [{name: name for name in names} for names in (inputs, outputs)]
        return Launch(
            "onnxruntime", partial(OnnxEngine, converted, ends[0], ends[1], threads=work.threads), peer_python
        )

    return {
        "tensorflow": tensorflow,
        "xla": xla,
        "onnxruntime": tf2onnx,
        "openvino": lambda work, scratch: Launch("openvino", partial(OpenVino, work.path), peer_python),
        "exported": launches.launch_export,
        OURS: launches.launch_tfthaw,
    }


def add_options(parser: argparse.ArgumentParser, engines: list[str], goals: list[float]) -> None:
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=engines)
    parser.add_argument("--goals", nargs=2, type=float, default=goals, metavar=("MEAN", "WORST"))
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the other engines")


def timings(
    folder: Path, options: argparse.Namespace, seconds: float, every_trial: bool = False
) -> dict[str, dict[str, Any]]:
    """Of each engine that runs the case and gives its recorded answers."""
    be_fair()
    try:
        benchmark = Benchmark(Comparison(folder, None, Settings()), {}, "cpu", None, seconds, every_trial=every_trial)
        chosen = launchers(options.peer_python)
        entries = benchmark.time({name: chosen[name] for name in options.engines}).entries
    except Error as error:
        print(f"{folder.name} cannot be timed: {error!s:.200}", file=sys.stderr)
        return {}
    for entry in entries:
        if entry.timing is None:
            print(f"{entry.engine} on {folder.name} {entry.status}: {entry.reason!s:.200}", file=sys.stderr)
    return {entry.engine: entry.timing for entry in entries if entry.timing}


def judge(table: dict[str, Times], goals: list[float]) -> bool:
    """Print the times, and tell whether the cases that some peer ran meet the goals."""
    cases = sorted({case for engine, times in table.items() if engine != OURS for case in times})
    ratios = report(cases or table.get(OURS, ()), table)
    return bool(ratios) and meets_goals(ratios, *goals)
