"""Looks for faults that outputs hide: behind an argmax or a saturated layer, after a tie, and under noise."""

from collections.abc import Sequence

from tfthaw.conformance.diagnosis.subgraph_runner import Cut, SubgraphRunner
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.verdicts.tolerances import Difference
from tfthaw.graph import ops
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.ir import Node
from tfthaw.graph.ops.neural import images, networks
from tfthaw.kernels import dtypes

MOST_TENSORS = 32  # of those nearest to the outputs

_ROUNDINGS = ("floor", "ceil", "round", "sign", "floor_div")
_SATURATIONS = ("sigmoid", "tanh", "relu", "minimum", "maximum")
_POLES = ("rsqrt", "sqrt", "log", "reciprocal", "div")  # near zero, they magnify the epsilon that guards them


def _decides(node: Node) -> bool:
    """Whether a small change of a float that it takes can make a large one, or none."""
    if not any(dtypes.is_float(value.dtype) for value in node.inputs) or node.op is ops.shape or node.regions:
        return False
    is_discrete = any(dtypes.is_integer(value.dtype) or value.dtype == dtypes.BOOL for value in node.outputs)
    return is_discrete or node.op is images.crop_and_resize or node.attrs.get("function") in _ROUNDINGS


def _saturates(node: Node) -> bool:
    return node.op is networks.softmax or node.attrs.get("function") in _SATURATIONS


class HiddenFaults:
    def __init__(self, subject: ModelUnderTest) -> None:
        nodes = list(subject.core.walk()) if subject.core else []
        self._deciders = {node.origin.name for node in nodes if _decides(node)}
        self._hiders = self._deciders | {node.origin.name for node in nodes if _saturates(node)}
        self._poles = {node.origin.name for node in nodes if node.attrs.get("function") in _POLES}
        self._random = subject.dependence.random_nodes
        self._subject = subject

    def __bool__(self) -> bool:
        return bool(self._hiders or self._poles)

    def _tensors_behind(self, runner: SubgraphRunner, outputs: Sequence[str]) -> list[str]:
        """The floats that decide or saturate on the way to the outputs, as far as both engines show them."""
        nodes = runner.index.between(runner.feeds, outputs)
        taken = {str(tensor) for node in nodes if node.name in self._hiders for tensor in node.inputs}
        steady = self._steady(runner)
        return runner.visible([name for name in steady if name in taken and self._is_float(name)])[-MOST_TENSORS:]

    def _steady(self, runner: SubgraphRunner) -> list[str]:
        """The tensors that depend on the inputs, and on no random op."""
        index, drawn = runner.index, set[str]()
        for name, parents in ((name, index.parents[name]) for name in index.nodes):
            # An op in the function of a branch or loop is named after its caller.
            if not drawn.isdisjoint(parents) or any(f"{each}/".startswith(f"{name}/") for each in self._random):
                drawn.add(name)
        steady = index.varying - drawn
        return [name for name in index.tensors if TensorName.parse(name).node in steady]

    def _is_float(self, name: str) -> bool:
        dtype = self._subject.graph.frontend.dtype_of(TensorName.parse(name))
        return dtype is not None and dtypes.is_float(dtype)

    def behind(self, runner: SubgraphRunner, outputs: Sequence[str]) -> dict[str, Difference | None]:
        """For each tensor that could be compared, its difference if it is wrong."""
        return runner.faults(Cut(self._tensors_behind(runner, outputs), runner.feeds))

    def under_noise(self, runner: SubgraphRunner) -> dict[str, Difference | None]:
        """As `behind`, where a small fault stands out before the noise of the later nodes covers it."""
        tensors = [name for name in self._steady(runner) if TensorName.parse(name).node in self._poles]
        return runner.faults(Cut(runner.visible([*filter(self._is_float, tensors)]), runner.feeds))

    def by_themselves(self, runner: SubgraphRunner) -> dict[str, Difference | None]:
        """The first node beyond the tolerance that is also wrong on the reference's own inputs, if there is one."""
        differences, steady = runner.differences, set(self._steady(runner))
        differing = [
            name for name in runner.suspects([*map(TensorName.parse, self._subject.outputs)]) if name in steady
        ]
        for name in dict.fromkeys([*differing[:MOST_TENSORS], *differing[-MOST_TENSORS:]]):
            if any((found := runner.faults(runner.cut([name], differences))).values()):
                return found
        return {}

    def at_ties(self, runner: SubgraphRunner) -> dict[str, Difference | None]:
        """As `behind`, with both engines deciding on the reference's floats, among which a tie is exact."""
        index, differences, steady = runner.index, runner.differences, set(self._steady(runner))
        taken = {str(each) for name, node in index.nodes.items() if name in self._deciders for each in node.inputs}
        fed = [name for name in differences if name in taken and name in steady and self._is_float(name)]
        differing = [name for name, each in differences.items() if not each.ok and name in steady and name not in fed]
        decided = [
            name for name in differing if TensorName.parse(name).node in self._deciders or name in self._subject.outputs
        ]
        cut = runner.cut(decided, fed)
        return runner.faults(cut) if cut.feeds.keys() & set(fed) else {}

    def after_ties(self, runner: SubgraphRunner) -> dict[str, Difference | None]:
        """As `behind`, with both engines going on from the reference's decisions. Empty if none can be fed."""
        decisions = [name for name in runner.differences if TensorName.parse(name).node in self._deciders]
        outputs = [name for name in self._subject.outputs if name not in decisions]
        fetches = list(dict.fromkeys([*self._tensors_behind(runner, self._subject.outputs), *outputs]))
        cut = runner.cut([name for name in fetches if name not in decisions], decisions)
        return runner.faults(cut) if cut.feeds.keys() & set(decisions) or not outputs else {}
