"""Looks inside a model, and adds what it sees to a report: the error at each node, the culprit, a reduced case."""

import importlib.util
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tfthaw.conformance.culprit import CulpritSearch
from tfthaw.conformance.engines.base import Engine
from tfthaw.conformance.engines.choice import RECORDING, TENSORFLOW, EngineChoice, Engines
from tfthaw.conformance.inlining import inlined
from tfthaw.conformance.reduction import write_reduced
from tfthaw.conformance.report import Report, TracedNode
from tfthaw.conformance.rounding import RoundingProbe
from tfthaw.conformance.subject import Subject
from tfthaw.conformance.tolerances import Difference, Tolerances
from tfthaw.conformance.trials import Trial
from tfthaw.conformance.verdict import Judge, Mismatch
from tfthaw.conformance.workbench import Workbench
from tfthaw.errors import Error, FormatError
from tfthaw.importer.source import TensorName


@dataclass(frozen=True)
class Diagnosis:
    subject: Subject
    engines: Engines
    against: EngineChoice
    engine: EngineChoice
    tolerances: Tolerances

    def add_to(self, report: Report, mismatch: Mismatch | None, ordinary: Trial, reduce: Path | None) -> None:
        """Without a mismatch, the ordinary trial is traced. The verdict stands even if nothing more can be told."""
        trial, run = (mismatch.trial, mismatch.run) if mismatch else (ordinary, 0)
        with ExitStack() as stack:
            try:
                subject = inlined(
                    self.subject, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfthaw-")))
                )
                reference = self._reference(subject, trial, stack)
                if reference is None:
                    report.notes.append("a recording has no inner tensors, and no other engine here reproduces it")
                    return
                if self.against == RECORDING:
                    report.notes.append(f"inner tensors come from {reference.name}, which reproduces the recording")
                engine = stack.enter_context(closing(self.engines.open(self.engine, subject)))
                bench = Workbench(subject, reference, engine, self.tolerances, trial, run)
                report.nodes = _trace(bench)
                if mismatch:
                    _find_culprit(report, bench, mismatch, reduce)
            except FormatError:
                raise
            except Error as error:
                report.notes.append(f"the inner tensors could not be compared: {error}")

    def _reference(self, subject: Subject, trial: Trial, stack: ExitStack) -> Engine | None:
        if self.against != RECORDING:
            return stack.enter_context(closing(self.engines.open(self.against, subject)))
        outputs, variables = subject.outputs, list(subject.dependence.writers)
        recorded = list(self.engines.open(RECORDING, self.subject).play(trial, outputs, variables))
        for choice in self._stand_ins():
            engine = stack.enter_context(closing(self.engines.open(choice, subject)))
            judge = Judge(subject, self.tolerances, RECORDING, engine.name, RoundingProbe(subject))
            judge.judge(trial, recorded, engine.play(trial, outputs, variables))
            if judge.mismatch is None:
                return engine
        return None

    def _stand_ins(self) -> Iterator[str]:
        """The engines that may take the place of a recording."""
        if self.engine != "cpu-unoptimised":
            yield "cpu-unoptimised"
        if self.engine != TENSORFLOW and (self.engines.tensorflow_python or importlib.util.find_spec("tensorflow")):
            yield TENSORFLOW


def _find_culprit(report: Report, bench: Workbench, mismatch: Mismatch, reduce: Path | None) -> None:
    search = CulpritSearch(bench)
    found = search.of_failure() if mismatch.error else search.of_difference(mismatch.names)
    if found is None:
        report.notes.append("no single node could be named as the culprit")
        return
    report.culprit, cut = found
    if reduce and cut is None:
        report.notes.append(f"no reduced case was written, because {bench.reference.name} has no result to put in it")
    elif reduce and cut:
        culprit = report.culprit
        about = f"In {bench.engine.name}, {culprit.node} ({culprit.op}) {culprit.explanation}"
        count = write_reduced(reduce, bench, cut, about)
        report.notes.append(f"reduced to {count} of {len(bench.anatomy.nodes)} nodes, in {reduce}")


def _trace(bench: Workbench) -> list[TracedNode]:
    worst: dict[str, Difference] = {}
    for tensor, difference in bench.differences.items():
        name = TensorName.parse(tensor).node
        if name not in worst or difference.severity > worst[name].severity:
            worst[name] = difference
    nodes, anatomy = bench.subject.graph.nodes, bench.anatomy
    fed = dict.fromkeys(TensorName.parse(name).node for name in bench.subject.inputs)
    traced = [TracedNode(name, nodes[name].op, 0, ()) for name in fed if name not in anatomy.nodes]
    for name, node in anatomy.nodes.items():
        sources = dict.fromkeys(
            [*(tensor.node for tensor in node.inputs if tensor.node in fed), *anatomy.parents[name]]
        )
        traced.append(TracedNode(name, node.op, anatomy.depths[name], tuple(sources), worst.get(name)))
    return traced
