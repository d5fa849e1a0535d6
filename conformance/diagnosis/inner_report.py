"""Looks inside a model, and adds what it sees to a report: hidden faults, the error at each node, the culprit."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from tfthaw.conformance.cases.destinations import REDUCED_FROM, fingerprint
from tfthaw.conformance.diagnosis.culprit import CulpritSearch
from tfthaw.conformance.diagnosis.hidden_faults import HiddenFaults
from tfthaw.conformance.diagnosis.node_index import NodeIndex
from tfthaw.conformance.diagnosis.opened_calls import inlined
from tfthaw.conformance.diagnosis.reproducer import write_reduced
from tfthaw.conformance.diagnosis.subgraph_runner import SubgraphRunner
from tfthaw.conformance.engines.base import Engine
from tfthaw.conformance.engines.choice import RECORDING, TENSORFLOW, EngineChoice, Engines
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.report import Report
from tfthaw.conformance.settings import Settings
from tfthaw.conformance.trials import Trial
from tfthaw.conformance.verdicts.results import Check, TracedNode
from tfthaw.conformance.verdicts.rounding import RoundingProbe
from tfthaw.conformance.verdicts.tolerances import Difference, Tolerances
from tfthaw.conformance.verdicts.verdict import Judge, Mismatch
from tfthaw.errors import Error, FormatError
from tfthaw.graph.frontend.names import TensorName
from tfthaw.importer.tensorflow.frontend import TensorFlowFrontend

TRIALS_OPENED = 4  # in which the tensors behind the outputs are compared
TIES_FOLLOWED = 3
DOUBTS_FOLLOWED = 2


class Diagnosis:
    """Engines are opened when they are first needed, and closed by `stack`."""

    def __init__(
        self,
        subject: ModelUnderTest,
        engines: Engines,
        sides: tuple[EngineChoice, EngineChoice],
        settings: Settings,
        stack: ExitStack,
    ) -> None:
        self.subject, self.engines, (self.against, self.engine) = subject, engines, sides
        self.tolerances, self._progress = Tolerances(settings.rtol, settings.atol), settings.progress
        self._stack = stack

    @cached_property
    def _opened(self) -> ModelUnderTest:
        return inlined(self.subject, Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tfthaw-"))))

    @cached_property
    def _tools(self) -> tuple[NodeIndex, Engine, RoundingProbe]:
        return NodeIndex(self._opened), self._open(self.engine), RoundingProbe(self._opened, self.engines.timeout)

    @cached_property
    def _live_reference(self) -> Engine:
        return self._open(self.against)

    def _open(self, choice: EngineChoice) -> Engine:
        return self._stack.enter_context(closing(self.engines.open(choice, self._opened)))

    def _runner(self, reference: Engine, trial: Trial, run: int) -> SubgraphRunner:
        index, engine, rounding = self._tools
        return SubgraphRunner(index, reference, engine, self.tolerances, rounding, trial, run)

    def look_behind(self, report: Report, judge: Judge) -> Mismatch | None:
        """After outputs that match: compare what they hide, and add it to the checks."""
        hidden, compared = HiddenFaults(self.subject), set[str]()
        if RECORDING in (self.against, self.engine) or set(self.subject.dependence.drawn) - self.subject.drawn.keys():
            return None
        behind = partial(hidden.behind, outputs=judge.reticent)
        looks: list[tuple[Trial, int, Callable[[SubgraphRunner], dict[str, Difference | None]]]]
        looks = [(trial, run, hidden.after_ties) for trial, run in judge.ties[:TIES_FOLLOWED]]
        looks += [(trial, run, hidden.at_ties) for trial, run in judge.ties[:TIES_FOLLOWED]]
        looks += [(trial, 0, behind) for trial in judge.agreed[:TRIALS_OPENED] if judge.reticent]
        looks += [(trial, run, hidden.under_noise) for trial, run in judge.noisy[:TRIALS_OPENED]]
        looks = looks if hidden else []
        looks += [(trial, run, hidden.by_themselves) for trial, run in judge.doubtful[:DOUBTS_FOLLOWED]]
        try:
            for trial, run, look in looks:
                self._progress(f"comparing inner tensors in {trial.where(run)}")
                runner = self._runner(self._live_reference, trial, run)
                found = look(runner)
                if wrong := {name: difference for name, difference in found.items() if difference}:
                    _add_faults(report, wrong, runner.where, look == hidden.after_ties)
                    return Mismatch(trial, run, list(wrong))
                compared |= found.keys()
        except Error as error:
            report.notes.append(f"the inner tensors could not be compared: {error}")
        if compared:
            _add_matches(report, self._tools[0], compared)
        return None

    def add_to(self, report: Report, mismatch: Mismatch | None, ordinary: Trial, reduce: Path | None) -> None:
        """Without a mismatch, the ordinary trial is traced. The verdict stands even if nothing more can be told."""
        trial, run = (mismatch.trial, mismatch.run) if mismatch else (ordinary, 0)
        self._progress("comparing all inner tensors")
        try:
            reference = self._stand_in(trial) if self.against == RECORDING else self._live_reference
            if reference is None:
                report.notes.append("a recording has no inner tensors, and no other engine here reproduces it")
                return
            if self.against == RECORDING:
                report.notes.append(f"inner tensors come from {reference.name}, which reproduces the recording")
            runner = self._runner(reference, trial, run)
            report.nodes = _trace(runner)
            if mismatch:
                self._find_culprit(report, runner, mismatch, reduce)
        except FormatError:
            raise
        except Error as error:
            report.notes.append(f"the inner tensors could not be compared: {error}")

    def _stand_in(self, trial: Trial) -> Engine | None:
        subject = self._opened
        outputs, variables = subject.outputs, list(subject.dependence.writers)
        recorded = list(self.engines.open(RECORDING, self.subject).play(trial, outputs, variables))
        for choice in self._stand_ins():
            try:
                engine = self._open(choice)
            except Error:  # it does not take this model
                continue
            judge = Judge(subject, self.tolerances, RECORDING, engine.name, self.engines.timeout)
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

    def _find_culprit(self, report: Report, runner: SubgraphRunner, mismatch: Mismatch, reduce: Path | None) -> None:
        search, frontend = CulpritSearch(runner, self._progress), self.subject.graph.frontend
        found = search.of_failure() if mismatch.error else search.of_difference(mismatch.names)
        if found is None:
            report.notes.append("no single node could be named as the culprit")
            return
        culprit, cut = found
        report.culprit = culprit
        if reduce and cut is None:
            report.notes.append(f"no reduced case was written, because {runner.reference.name} has no result for it")
        elif reduce and not isinstance(frontend, TensorFlowFrontend):
            report.notes.append("no reduced case was written, because only a TensorFlow graph can be taken apart")
        elif reduce and cut:
            about = f"In {runner.engine.name}, {culprit.node} ({culprit.op}) {culprit.explanation}"
            count = write_reduced(reduce, runner, cut, {"about": about, REDUCED_FROM: fingerprint(frontend)})
            report.notes.append(f"reduced to {count} of {len(runner.index.nodes)} nodes, in {reduce}")


def _add_faults(report: Report, wrong: dict[str, Difference], where: str, is_after_tie: bool) -> None:
    """Of the inner tensors, the first says it all."""
    prefix = "going on from the reference's decisions, " * is_after_tie
    outputs = {check.name for check in report.checks}
    for name in [name for name in wrong if name in outputs] or list(wrong)[:1]:
        fault = Check(
            name,
            "output" if name in outputs else "inner tensor",
            "differs",
            1,
            f"{prefix}{wrong[name]}",
            wrong[name],
            where,
        )
        report.checks = [*(check for check in report.checks if check.name != name), fault]


def _add_matches(report: Report, index: NodeIndex, compared: set[str]) -> None:
    """An output that proves little by itself is proved by the tensors behind it."""
    if inner := compared.difference(index.subject.outputs):
        report.notes.append(
            f"the inner tensors behind discrete, saturated and noisy results match too ({len(inner)} compared)"
        )
    for position, check in enumerate(report.checks):
        if check.kind == "output" and check.status == "weak":
            taken = {
                str(tensor) for node in index.between(index.subject.inputs, [check.name]) for tensor in node.inputs
            }
            if not taken.isdisjoint(compared):
                note = f"{check.note}, but the tensors behind it match"
                report.checks[position] = replace(check, status="passed", note=note)


def _trace(runner: SubgraphRunner) -> list[TracedNode]:
    worst: dict[str, Difference] = {}
    for tensor, difference in runner.differences.items():
        name = TensorName.parse(tensor).node
        if name not in worst or difference.severity > worst[name].severity:
            worst[name] = difference
    nodes, index = runner.subject.graph.nodes, runner.index
    fed = dict.fromkeys(TensorName.parse(name).node for name in runner.subject.inputs)
    traced = [TracedNode(name, nodes[name].op, 0, ()) for name in fed if name not in index.nodes]
    for name, node in index.nodes.items():
        sources = dict.fromkeys([*(tensor.node for tensor in node.inputs if tensor.node in fed), *index.parents[name]])
        traced.append(TracedNode(name, node.op, index.depths[name], tuple(sources), worst.get(name)))
    return traced
