"""An ONNX file that another tool converted. Its values are matched to TensorFlow's tensors by their names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfthaw.conformance.engines.onnx.names import inner_values
from tfthaw.conformance.engines.onnx.runtime import OnnxEngine, Session
from tfthaw.conformance.engines.onnx.stepping import SteppedEngine, Stepper, Verifier, has_control_flow
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.trials import Feeds
from tfthaw.errors import InputError
from tfthaw.exporter.onnx_files import cut_onnx, read_onnx
from tfthaw.kernels.dtypes import Array

if TYPE_CHECKING:
    from tfthaw.exporter.conversion import State


def _state(subject: ModelUnderTest, optional: Sequence[str], outputs: Collection[str]) -> Iterator["State"]:
    """The variables that the file takes and gives under the names that tfthaw's own export has for them."""
    for variable in subject.dependence.writers:
        if f"{variable}_next" in outputs:
            from tfthaw.exporter.conversion import State

            numbered = (name for name in optional if re.fullmatch(rf"{re.escape(variable)}_\d+", name))
            others = (name for name in numbered if f"{name}_next" not in outputs)
            yield State(variable, variable if variable in optional else next(others, None), f"{variable}_next")


class ForeignOnnxEngine(OnnxEngine, SteppedEngine):
    keeps_inner_types = False

    def __init__(self, path: Path, subject: ModelUnderTest, ends: Mapping[str, str] | None = None) -> None:
        """`ends` has the file's names for inputs and outputs, where they are known."""
        self._ends = ends or {}
        self._subject = subject
        self._model = read_onnx(path)
        self.may_loop = has_control_flow(self._model)
        graph = self._model.graph
        weights = {each.name for each in graph.initializer}
        required = [each.name for each in graph.input if each.name not in weights]
        inputs = self._match(subject.inputs, required)
        results = [each.name for each in graph.output]
        spare = set(results).difference(*map(self._spellings, subject.outputs))
        state = list(_state(subject, [each.name for each in graph.input if each.name in weights], spare))
        outputs = self._match(subject.outputs, [name for name in results if all(name != s.output for s in state)])
        if unfed := [name for name in required if name not in inputs.values()]:
            raise InputError(f"the input {unfed[0]!r} of {path} is none of the model's: {', '.join(subject.inputs)}")
        super().__init__(path, inputs, outputs, state)
        self._inner = inner_values(graph, subject, outputs)
        declared = {each.name: each.type.tensor_type for each in graph.input}
        self.input_shapes = {
            tensor: tuple(size.dim_value or None for size in declared[name].shape.dim)
            for tensor, name in inputs.items()
            if declared[name].HasField("shape")
        }
        if missing := [name for name in subject.outputs if name not in self._inner]:
            names = ", ".join(each.name for each in graph.output)
            raise InputError(f"{path} has no output for {missing[0]} (it has {names}); choose some with --outputs")
        self.reset()  # a file that cannot be loaded is bad input, and not a difference

    def _spellings(self, tensor: str) -> Iterator[str]:
        signature = self._subject.graph.signature
        yield self._ends.get(tensor, tensor)
        for key, name in (*signature.inputs.items(), *signature.outputs.items()):
            if str(name) == tensor:
                yield from (key, f"{key}:0")
        yield tensor.removesuffix(":0")

    def _match(self, tensors: Sequence[str], names: Collection[str]) -> dict[str, str]:
        """By name; and the one that is left on each side must be the other."""
        found = {tensor: next((name for name in self._spellings(tensor) if name in names), "") for tensor in tensors}
        tensors_left = [tensor for tensor in tensors if not found[tensor]]
        names_left = [name for name in names if name not in found.values()]
        if len(tensors_left) == len(names_left) == 1:
            found[tensors_left[0]] = names_left[0]
        return {tensor: name for tensor, name in found.items() if name}

    def namesake(self, tensor: str) -> str:
        return self._inner.get(tensor, tensor).partition(":")[0]

    def visible(self, tensors: Sequence[str]) -> list[str]:
        return [tensor for tensor in tensors if tensor in self._inner]

    def run(self, fetches: Sequence[str], feeds: Feeds) -> list[Array]:
        if all(name in self.outputs for name in fetches) and all(name in self._subject.inputs for name in feeds):
            return super().run(fetches, feeds)
        wanted, given = self._inner_names(fetches, feeds)
        part = Session(self.path, cut_onnx(self._model, wanted, given).SerializeToString())
        return part.run(wanted, given, self.timeout)

    def suspects(self, fetches: Sequence[str], feeds: Feeds, verify: Verifier) -> Mapping[str, int]:
        wanted, given = self._inner_names(fetches, feeds)
        part = cut_onnx(self._model, wanted, given)
        tensors = {name: tensor for tensor, name in self._inner.items() if name in self.outputs.values()}
        return Stepper(part, self.path, verify, tensors).suspects(given)

    def _inner_names(self, fetches: Sequence[str], feeds: Feeds) -> tuple[list[str], Feeds]:
        names = {**self._inner, **self.inputs}
        given = {names[each]: x for each, x in feeds.items() if each in names}
        return [names[each] for each in fetches], self.named((), {})[1] | given
