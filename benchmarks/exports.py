"""Time our ONNX files against tf2onnx's, in onnxruntime. They take turns in one process, to meet the same noise.

usage: python -m benchmarks.exports FOLDER... [--seconds S] [--goals MEAN WORST]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import tfthaw
from benchmarks.measuring import OURS, Times
from benchmarks.models import judge, tf2onnx_file
from tfthaw.conformance.cases.folders import Case, read_case

Requests = list[Callable[[], Any]]
LOADS = 3  # where a session's weights fall in memory moves its time by a few percent


def requests(path: Path, case: Case) -> Requests:
    """Raises an error if a result is not the recorded one."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads would slow the other
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    calls: Requests = [partial(session.run, case.outputs, trial.runs[0]) for trial in case.trials]
    for call, (outcome,) in zip(calls, case.outcomes, strict=True):
        for found, name in zip(call(), case.outputs, strict=True):
            np.testing.assert_allclose(found, expected := outcome.outputs[name], 0, 1e-3 * abs(expected).max())
    return calls


def in_turn(engines: dict[str, Requests], seconds: float) -> Times:
    """The mean time of a request, in the median pass over them all."""
    passes: dict[str, list[float]] = {name: [] for name in engines}
    end = time.perf_counter() + seconds
    while len(passes[OURS]) < 3 or time.perf_counter() < end:
        for name, calls in engines.items():
            start = time.perf_counter()
            for call in calls:
                call()
            passes[name].append((time.perf_counter() - start) / len(calls))
    return {name: statistics.median(times) for name, times in passes.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each case")
    parser.add_argument("--goals", nargs=2, type=float, default=[1.0, 0.97], metavar=("MEAN", "WORST"))
    options = parser.parse_args()
    table: dict[str, Times] = {"tf2onnx": {}, OURS: {}}
    for folder in options.folders:
        case = read_case(folder)
        try:
            requests(theirs := tf2onnx_file(case.model, case.inputs, case.outputs), case)
        except Exception as error:  # onnxruntime's errors have no base of their own
            print(f"tf2onnx has no right file for {folder.name}: {' '.join(str(error).split()):.120}", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            tfthaw.load(case.model).to_onnx(
                ours := Path(scratch, "model.onnx"), inputs=case.inputs, outputs=case.outputs
            )
            files = {"tf2onnx": theirs, OURS: ours}
            rounds = [
                in_turn({name: requests(path, case) for name, path in files.items()}, options.seconds / LOADS)
                for _ in range(LOADS)
            ]
        for name, times in table.items():
            times[folder.name] = statistics.median(each[name] for each in rounds)
    return 0 if judge(table, options.goals) else 1


if __name__ == "__main__":
    sys.exit(main())
