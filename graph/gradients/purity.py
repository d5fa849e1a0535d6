"""Replaces the updates of variables with the pure ops that they equal, so that a graph changes no state.

Regions must also give the same results when they are computed again. So a generator that one uses is treated like a
variable, which holds a Philox stream that each draw moves on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tfthaw.errors import UnsupportedError
from tfthaw.graph import builder, ops
from tfthaw.graph.gradients import markers
from tfthaw.graph.gradients.markers import watch
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.stateful import random, state
from tfthaw.graph.passes.forgetting import without_memos
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import HandleType, Resource


def _handles(node: Node, kind: str) -> list[Value]:
    return [value for value in node.inputs if isinstance(value.type, HandleType) and value.type.kind == kind]


def _changed(nodes: Sequence[Node]) -> dict[Resource, Value]:
    """The handles of the variables that the nodes write or watch, and of the generators that they use."""
    found: dict[Resource, Value] = {}
    for node in nodes:
        for region in node.regions:
            found |= _changed(region.nodes)
        if not node.regions and (node.effect is Effect.WRITE or node.op is markers.watch_variable):
            found |= {handle.resource: handle for handle in _handles(node, "variable") if handle.resource}
        found |= {handle.resource: handle for handle in _handles(node, "generator") if handle.resource}
    return found


def _spare_generator(handle: Value) -> Value:
    """One with the same seeds, so that the numbers which other runs draw stay as they would have been."""
    assert isinstance(handle.type, HandleType) and handle.resource is not None
    spare = replace(handle.resource, name=f"{handle.resource.name}, for gradients")
    return Value(replace(handle.type, resource=spare))


class _Purifier(Rewriter):
    def __init__(self, contents: Mapping[Resource, Value]) -> None:
        super().__init__()
        self.initial = contents
        self.contents = dict(contents)

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is control.if_:
            return self._branches(node, inputs[0])
        if node.op is control.while_:
            return self._loop(node, inputs)
        handles = _handles(node, "variable")
        if any(handle.resource is None for handle in handles) and (self.contents or node.effect is Effect.WRITE):
            raise UnsupportedError("gradients cannot follow a variable that only a run can name")
        if node.op is control.deferred and node.effect is not Effect.NONE:
            return self._deferred(node, inputs)
        if node.op is random.random:
            return [self._draw(node, *inputs)]
        if (
            node.op.works_on == "variable"
            and node.op is not state.is_initialised
            and inputs[0].resource in self.contents
        ):
            return self._access(node, *inputs)
        if node.effect is Effect.WRITE and any(isinstance(value.type, HandleType) for value in inputs):
            raise UnsupportedError("gradients cannot be computed, because this op would change the model's state")
        return self.copy(node, inputs)

    def _draw(self, node: Node, handle: Value, *operands: Value) -> Value:
        if handle.resource is None or handle.resource not in self.contents:
            return random.random(_spare_generator(handle), *operands, **node.attrs)
        stream = self.contents[handle.resource]
        self.contents[handle.resource] = stream + [0, 1, 0]  # noqa: RUF005  (the high half of the counter)
        return random.stateless_random(stream, *operands, **node.attrs)

    def _access(self, node: Node, handle: Value, *operands: Value) -> list[Value]:
        resource, op = handle.resource, node.op
        assert resource is not None
        stored = self.contents[resource]
        if op is state.read:
            return [stored]
        if op is markers.watch_variable:
            if node.attrs["from_start"]:
                return [self.initial[resource]]
            self.contents[resource] = watch(stored)
            return [self.contents[resource]]
        if op is state.assign:
            self.contents[resource] = operands[0]
        elif op is state.update:
            self.contents[resource] = ops.binary(stored, *operands, **node.attrs)
        elif op is state.scatter_into:
            options = {key: value for key, value in node.attrs.items() if key != "use_locking"}
            self.contents[resource] = ops.scatter(stored, *operands, **options)
        return []

    def _inside(self, region: Graph, carried: Sequence[Resource], *values: Value) -> list[Value]:
        """The results of a region and then the contents of some variables, from its inputs and theirs before it."""
        outside, arity = self.contents, len(region.inputs)
        self.contents = outside | dict(zip(carried, values[arity:], strict=True))
        try:
            return [*self.inline(region, *values[:arity]), *(self.contents[resource] for resource in carried)]
        finally:
            self.contents = outside

    def _leave(self, node: Node, carried: Sequence[Resource], results: Sequence[Value]) -> Sequence[Value]:
        self.contents.update(zip(carried, results[len(node.outputs) :], strict=True))
        return results[: len(node.outputs)]

    def _branches(self, node: Node, selector: Value) -> Sequence[Value]:
        carried = list(_changed([node]))
        before = [self.contents[resource] for resource in carried]
        results = ops.branch(selector, [partial(self._inside, region, carried, *before) for region in node.regions])
        return self._leave(node, carried, [value for value in results if value])

    def _loop(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        test, body = node.regions
        if _changed(test.nodes):
            raise UnsupportedError("gradients cannot follow a loop whose condition changes a variable")
        carried = list(_changed([node]))
        initial = [*inputs, *(self.contents[resource] for resource in carried)]
        results = ops.loop(
            lambda *values: self._inside(test, carried, *values)[0], partial(self._inside, body, carried), initial
        )
        return self._leave(node, carried, results)

    def _deferred(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """The node takes the contents of its variables in place of their handles, and gives their new contents too."""
        handles = {k: value for k, value in enumerate(inputs) if value.resource and value.resource in self.contents}
        carried = {value.resource: k for k, value in handles.items() if value.resource}

        def build(*values: Value) -> list[Value]:
            graph = builder.trace(lambda: node.attrs["build"](*(handles.get(k, v) for k, v in enumerate(values))))
            contents = _reads(graph) | {resource: values[k] for resource, k in carried.items()}
            return _Purifier(contents)._inside(graph, list(carried), *(values[k] for k in carried.values()))

        operands = [self.contents[value.resource] if k in handles else value for k, value in enumerate(inputs)]  # type: ignore[index]
        result_dtypes = [value.dtype for value in (*node.outputs, *(operands[k] for k in carried.values()))]
        return self._leave(node, list(carried), ops.attempt(build, operands, result_dtypes, node.effect))


def _first_contents(handle: Value) -> Value:
    if isinstance(handle.type, HandleType) and handle.type.kind == "generator":
        return random.random(
            _spare_generator(handle), ops.as_value(random.STREAM.shape), distribution="bits", dtype=random.STREAM.dtype
        )
    return watch(state.read(handle))


def _reads(graph: Graph) -> dict[Resource, Value]:
    """A read that nothing uses is dropped, so a variable may still be given its first value by the graph."""
    handles = _changed([node for node in graph.nodes if node.op is not random.random])
    return {resource: _first_contents(handle) for resource, handle in handles.items()}


def without_writes(graph: Graph) -> Graph:
    """A graph with the same results, which leaves variables as they are."""
    graph, types = without_memos(graph), [value.type for value in graph.inputs]
    return builder.trace(lambda *inputs: _Purifier(_reads(graph)).inline(graph, *inputs), types)
