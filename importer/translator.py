"""Builds a core graph from TensorFlow nodes, for one set of feeds and fetches."""

import functools
import os
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import TypeAlias

from tfthaw.errors import Error, GraphError, InputError, LimitError, ShapeError
from tfthaw.graph import builder, ops
from tfthaw.graph.builder import KERNEL_FAULTS
from tfthaw.graph.construction import constructing
from tfthaw.graph.ir import Effect, Graph, Origin, Value
from tfthaw.graph.ops import state
from tfthaw.graph.types import HandleType, TensorType, Type
from tfthaw.importer import variables
from tfthaw.importer.array_flows import flows_suffice
from tfthaw.importer.built_node import BuiltNode
from tfthaw.importer.call_sizes import check_inlined_size
from tfthaw.importer.frames import EXIT_OPS, NEXT_OPS, SWITCH_OPS, Loop
from tfthaw.importer.gradients import GRADIENTS_OP, WatchingScope, lower_gradients
from tfthaw.importer.lowering import has_lowering
from tfthaw.importer.pruning import INPUT_OPS, function_targets, prune
from tfthaw.importer.registry import LOWERINGS, NodeContext
from tfthaw.importer.schedule import Conditional, Pick, Schedule, Step, branch_count, schedule
from tfthaw.importer.source import FunctionRef, SourceModel, SourceNode, TensorName
from tfthaw.importer.support import check_supported
from tfthaw.kernels import dtypes, limits
from tfthaw.kernels.dtypes import DType
from tfthaw.kernels.locks import cached_property

Scope: TypeAlias = MutableMapping[TensorName, Value]


class Translator:
    """Holds what is known of a model as a whole. `translate` may be called from many threads."""

    def __init__(self, source: SourceModel, seed: int | None = None) -> None:
        self.source = source
        self.seed = seed
        self.unloaded: dict[str, Error] = {}  # the nodes of variables and tables that could not be filled, and why

    @cached_property
    def frozen_variables(self) -> dict[str, bool]:
        return variables.frozen_variables(self.source.graph)

    @cached_property
    def reshaped_variables(self) -> set[str]:
        return variables.reshaped_variables(self.source.graph)

    @cached_property
    def preset(self) -> dict[TensorName, Value]:
        """The file names that TensorFlow's loader would feed."""
        names = {tensor: ops.constant(os.fsencode(path)) for tensor, path in self.source.assets.items()}
        if self.source.restore_filename is not None:
            names[self.source.restore_filename] = ops.constant(b"checkpoint")
        return names

    def handle(self, variable: SourceNode) -> HandleType:
        """The type, and with it the identity, of the variable that a node declares."""
        (value,) = _Walk(self).lower(variable, [])
        assert isinstance(value.type, HandleType)
        return value.type

    def needed_nodes(
        self, feeds: Sequence[TensorName], fetches: Sequence[TensorName], targets: Sequence[str] = ()
    ) -> dict[str, SourceNode]:
        return prune(self.source.graph.nodes, {*self.preset, *feeds}, fetches, targets)

    def unfed_inputs(
        self, feeds: Sequence[TensorName], fetches: Sequence[TensorName], targets: Sequence[str] = ()
    ) -> list[TensorName]:
        """The outputs of placeholders, queues and iterators that the fetches need besides the feeds."""
        return _unfed(self.needed_nodes(feeds, fetches, targets), {*self.preset, *feeds}, fetches)

    @constructing()
    def translate(
        self,
        feeds: Mapping[TensorName, Type],
        fetches: Sequence[TensorName],
        targets: Sequence[str] = (),
        types: dict[TensorName, Type] | None = None,
    ) -> Graph:
        """The graph from the feeds to the fetches, which also runs the targets.

        `types` is filled with those of all the tensors on the way that are not inside a branch, loop or function.
        """
        given = {*self.preset, *feeds}
        nodes = prune(self.source.graph.nodes, given, fetches, targets)
        check_supported(self.source.graph, nodes.values())
        check_inlined_size(self.source.graph, nodes.values())
        for name in self.unloaded.keys() & nodes.keys():
            raise type(self.unloaded[name])(f"it could not be loaded: {self.unloaded[name]}").at(name, nodes[name].op)
        if missing := _unfed(nodes, given, fetches):
            raise InputError(f"these inputs need a value: {', '.join(map(str, missing))}")
        steps = schedule(nodes, given, fetches, targets)
        has_gradients = any(node.op == GRADIENTS_OP for node in nodes.values())
        if has_gradients and targets:
            raise InputError(f"a run that computes gradients changes no state, so it cannot also run {targets[0]!r}")

        def build(*inputs: Value) -> list[Value]:
            scope: Scope = self.preset | dict(zip(feeds, inputs, strict=True))
            scope = WatchingScope(scope, nodes) if has_gradients else scope
            results = _Walk(self, shares_arrays=not flows_suffice(nodes, fetches)).run(steps, scope)
            if types is not None:
                types.update({name: state.content_of(v) if _is_ref(v) else v.type for name, v in scope.items()})
            # A reference shows the variable as it is when the run ends.
            return [state.read(value) if _is_variable(value) else value for value in results]

        if has_gradients:
            from tfthaw.graph.gradients.transform import trace_with_gradients  # few runs need the rules

            return trace_with_gradients(build, list(feeds.values()))
        return builder.trace(build, list(feeds.values()))


def _unfed(nodes: Mapping[str, SourceNode], given: set[TensorName], fetches: Sequence[TensorName]) -> list[TensorName]:
    inputs = {name: k for k, (name, node) in enumerate(nodes.items()) if node.op in INPUT_OPS}
    used = {tensor for node in nodes.values() for tensor in node.inputs if tensor.node in inputs}
    used.update(tensor for tensor in fetches if tensor.node in inputs)
    return sorted(used - given, key=lambda tensor: (inputs[tensor.node], tensor.output))


def _is_variable(value: Value) -> bool:
    return isinstance(value.type, HandleType) and value.type.kind == "variable"


def _is_ref(value: Value) -> bool:
    return _is_variable(value) and value.type.is_ref  # type: ignore[attr-defined]


def _dereferenced(value: Value) -> Value:
    return state.read(value) if _is_ref(value) else value


class _Walk:
    """Lowers the steps of one graph or function."""

    def __init__(self, translator: Translator, callers: tuple[str, ...] = (), shares_arrays: bool = False) -> None:
        self.translator = translator
        self.callers = callers
        self.shares_arrays = shares_arrays
        self.source = translator.source
        self.seed = translator.seed

    def is_reshaped(self, variable: str) -> bool:
        return variable in self.translator.reshaped_variables

    def call(self, function: FunctionRef, arguments: Sequence[Value]) -> list[Value]:
        """Inline a function of the model's library."""
        if function.name in self.callers:
            raise LimitError(f"the function {function.name!r} calls itself, which is not supported")
        if len(self.callers) >= limits.MAX_NESTING:
            raise LimitError(f"functions are nested more than {limits.MAX_NESTING} deep")
        body = self.source.graph.function(function)
        if len(arguments) != len(body.arguments):
            raise GraphError(f"{function.name!r} takes {len(body.arguments)} arguments, not {len(arguments)}")
        scope = {TensorName(name, 0): value for name, value in zip(body.arguments, arguments, strict=True)}
        steps = schedule(body.nodes, set(scope), body.results, function_targets(body))
        results = _Walk(self.translator, (*self.callers, function.name), self.shares_arrays).run(steps, scope)
        return [_dereferenced(value) for value in results]

    def run(self, steps: Schedule, scope: Scope) -> list[Value]:
        self._run_steps(steps.steps, scope)
        return [_look_up(scope, tensor) for tensor in steps.results]

    def _run_steps(self, steps: Sequence[Step], scope: Scope) -> None:
        target = builder.current()
        outer_origin = target.origin
        try:
            for step in steps:
                item = step.merge if isinstance(step, Pick) else step.origin if isinstance(step, Conditional) else step
                target.origin = Origin(item.name, item.op)
                if isinstance(step, Conditional):
                    self._conditional(step, scope)
                    continue
                for position, value in enumerate(self._outputs(step, scope)):
                    scope.setdefault(TensorName(item.name, position), value)  # a feed stays
        except Error as error:
            raise error.at(*target.origin) from error.__cause__
        except MemoryError:
            raise LimitError("there is not enough memory to build it").at(*target.origin) from None
        except KERNEL_FAULTS as error:
            raise GraphError(f"its inputs or attributes are malformed ({error})").at(*target.origin) from error
        finally:
            target.origin = outer_origin

    def _outputs(self, step: SourceNode | Loop | Pick, scope: Scope) -> Sequence[Value]:
        if isinstance(step, Loop):
            return self._loop(step, scope)
        if isinstance(step, Pick):
            if step.position is None:
                ops.fail(error=InputError("it has no value, because it is in a branch that was not taken"))
                return ()
            value = _look_up(scope, step.merge.inputs[step.position])
            if step.merge.op == "Merge" and step.merge.attrs.get("T") != dtypes.RESOURCE:
                value = _dereferenced(value)
            return value, ops.constant(step.position, dtypes.INT32)
        if step.op in INPUT_OPS:
            return ()
        inputs = [_look_up(scope, tensor) for tensor in step.inputs]
        if step.op == GRADIENTS_OP:
            return lower_gradients(step, [_dereferenced(y) for y in inputs[: step.attrs["count"]]], scope)
        if step.op in SWITCH_OPS:
            return inputs[:1] * branch_count(step)
        if step.op in EXIT_OPS or step.op in NEXT_OPS:
            return inputs
        return self.lower(step, inputs)

    def _conditional(self, step: Conditional, scope: Scope) -> None:
        def branch(steps: Sequence[Step]) -> list[Value | None]:
            inner = ChainMap({}, scope)
            self._run_steps(steps, inner)
            return [inner.get(tensor) for tensor in step.exports]

        selector = _dereferenced(_look_up(scope, step.predicate))
        results = ops.branch(selector, [functools.partial(branch, steps) for steps in step.branches])
        scope.update({name: value for name, value in zip(step.exports, results, strict=True) if value is not None})

    def _loop(self, loop: Loop, scope: Scope) -> Sequence[Value]:
        outer = {tensor: _look_up(scope, tensor) for tensor in loop.inputs}
        given = {*outer, *(name for variable in loop.variables for name in variable.names)}
        following = [variable.following for variable in loop.variables]
        test, body, tail = (schedule(loop.nodes, given, each) for each in ([loop.condition], following, loop.results))

        def carried(values: Sequence[Value]) -> list[Value]:
            pairs = zip(loop.variables, values, strict=True)
            return [value if variable.is_ref else _dereferenced(value) for variable, value in pairs]

        def run(steps: Schedule, values: Sequence[Value]) -> list[Value]:
            present = {name: value for each, value in zip(loop.variables, values, strict=True) for name in each.names}
            return self.run(steps, outer | present)

        final = ops.loop(
            lambda *values: _dereferenced(run(test, values)[0]),
            lambda *values: carried(run(body, values)),
            carried([outer[variable.initial] for variable in loop.variables]),
        )
        return run(tail, final)

    def lower(self, node: SourceNode, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(node, BuiltNode) and not has_lowering(node.op):
            return self.call(FunctionRef(node.op, node.attrs), [_dereferenced(value) for value in inputs])
        if node.op == "Const" and not self.callers and node.name in self.translator.frozen_variables:
            initial = node.attrs["value"]
            content = TensorType(initial.dtype, None if self.is_reshaped(node.name) else initial.shape)
            return [
                state.variable(node.name, content, initial=initial, is_ref=self.translator.frozen_variables[node.name])
            ]
        if node.op == "Identity" and len(inputs) == 1 and _is_ref(inputs[0]):
            return inputs  # it shares the variable's memory, and so shows later updates
        name = f"{self.callers[-1]}/{node.name}" if self.callers else node.name
        build = node.build if isinstance(node, BuiltNode) else LOWERINGS[node.op].bind(NodeContext(name, node, self))
        if node.definition is None:
            return build(*map(_dereferenced, inputs))
        inputs = _checked_inputs(node, inputs)
        stateful = node.definition.stateful or any(isinstance(value.type, HandleType) for value in inputs)
        return ops.attempt(build, inputs, node.output_dtypes(), Effect.WRITE if stateful else Effect.NONE)


def _look_up(scope: Scope, tensor: TensorName) -> Value:
    if tensor not in scope:
        raise GraphError(
            f"{tensor} has no value: {tensor.node!r} has no such output, or is in a loop or in a branch not taken"
        )
    return scope[tensor]


def _checked_inputs(node: SourceNode, inputs: Sequence[Value]) -> list[Value]:
    """The inputs, with variables read where the op takes a tensor."""
    expected: list[DType] = node.input_dtypes()
    if len(inputs) != len(expected):
        raise GraphError(f"the op takes {len(expected)} inputs, not {len(inputs)}")
    checked = list(inputs)
    if [value.dtype for value in inputs] == expected:
        return checked
    for position, (value, dtype, is_ref) in enumerate(
        zip(inputs, expected, variables.reference_inputs(node), strict=True)
    ):
        if is_ref or dtype == dtypes.RESOURCE:
            continue
        if _is_variable(value):
            checked[position] = value = state.read(value)
        if isinstance(value.type, TensorType) and value.dtype != dtype:
            raise ShapeError(
                f"input {position} ({node.inputs[position]}) must be {dtypes.name_of(dtype)}, not {value.type}"
            )
    return checked
