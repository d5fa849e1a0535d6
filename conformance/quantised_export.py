"""The check of a quantised model's ONNX file, which cannot be exact.

The file rounds some values to the other side than the integer kernels do, and later layers enlarge that as they enlarge
all rounding. So it is held to the model's own noise: how far the results move if nothing is rounded at all.
"""

from collections.abc import Sequence

import numpy as np

from tfthaw.conformance.engines.base import Engine
from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.report import Report
from tfthaw.conformance.trials import Trial
from tfthaw.conformance.verdicts.results import Check, Finding
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array
from tfthaw.model import Model

NOISE_FACTOR = 3
RANGE_SHARE = 0.02  # of an output's range, for when a few runs happen to show no noise
RANGE_DEVIATIONS = 8  # the most that the range counts for, since a few peaks must not excuse an error in every element


def _gaps(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """Between the elements of each run's results. Those of different shapes are infinitely far apart."""
    parts = [np.zeros(0)]
    for a, b in zip(first, second, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            parts.append(np.full(1, np.inf))
        elif a.dtype == dtypes.STRING:
            parts.append((a != b).ravel())
        else:
            a, b = a.astype(complex), b.astype(complex)
            with np.errstate(invalid="ignore"):
                is_same = (a == b) | (np.isnan(a) & np.isnan(b))
                parts.append(np.where(is_same, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)).ravel())
    return np.concatenate(parts)


def _judge(name: str, exact: list[Array], unrounded: list[Array], actual: list[Array]) -> Check:
    errors, noise = _gaps(actual, exact), _gaps(unrounded, exact)
    if not errors.size:
        return Check(name, "output", "weak", len(exact), "it is empty")
    numbers = np.concatenate([each.ravel() for each in exact])
    finite = numbers[np.isfinite(numbers)].real.astype(float) if numbers.dtype.kind in "iufc" else np.zeros(0)
    extent = min(np.ptp(finite), RANGE_DEVIATIONS * abs(finite - np.median(finite)).mean()) if finite.size else 0
    allowed = NOISE_FACTOR * noise.mean() + RANGE_SHARE * extent + 1e-5
    note = f"differs by up to {errors.max():.3g}; without any rounding, the model does by {noise.max():.3g}"
    if errors.mean() > allowed:
        return Check(name, "output", "differs", len(exact), note)
    return Check(name, "output", "weak" if np.isinf(allowed) and errors.any() else "passed", len(exact), note)


def check_quantised(model: Model, subject: ModelUnderTest, draft: Engine, trials: Sequence[Trial]) -> Report:
    frontend = model.graph.frontend
    references = [NativeEngine(model.with_frontend(frontend.with_arithmetic(each))) for each in ("integer", "float")]
    report = Report(str(frontend.path or "the model"), draft.name, references[0].name)
    runs = []
    for trial in trials:
        played = (engine.play(trial, subject.outputs) for engine in (*references, draft))
        for outcomes in zip(*played, strict=False):
            if not any(outcome.error for outcome in outcomes):
                runs.append([outcome.outputs for outcome in outcomes])
            elif not any(outcome.error for outcome in outcomes[:-1]):
                report.findings.append(Finding(trial.label, "differs", f"{draft.name} failed: {outcomes[-1].error}"))
    report.runs = len(runs)
    for name in subject.outputs if runs else ():
        report.checks.append(
            _judge(name, *([results[name] for results in column] for column in zip(*runs, strict=True)))
        )
    return report
