"""Branches, loops, assertions, and nodes that cannot be built until more is known."""

import contextlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.errors import Error, InputError, LimitError, ShapeError
from tfthaw.graph import builder, guards, sizes
from tfthaw.graph.builder import add_node, building, core_op, multiple_core_op
from tfthaw.graph.ir import Effect, Graph, Node, NotStaticError, Value
from tfthaw.graph.ops.values import ensure_shape
from tfthaw.graph.size_folding import follows_from_shapes
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType

MOST_FIXED_SINGLY = 4


@multiple_core_op(None)
def if_(selector: Value) -> Sequence[Type]:
    """The selector is a scalar that picks a region: false is 0 and true is 1; one out of range picks the last."""
    raise AssertionError("`branch` builds this op")


@multiple_core_op(None)
def while_(*state: Value) -> Sequence[Type]:
    """The operands are the initial state. Both regions, condition and body, take the state as their inputs."""
    raise AssertionError("`loop` builds this op")


@multiple_core_op(None)
def deferred(*inputs: Value, build: Callable[..., Sequence[Value]], reason: str) -> Sequence[Type]:
    """`build` makes the real nodes, once the ranks, sizes or values that it needs are known: at last, in a run."""
    raise AssertionError("`attempt` builds this op")


def columns(node: Node) -> list[tuple[Value, ...]]:
    """Each result of a loop or a branch, and then the values that stand in its place."""
    if node.op is while_:
        test, body = node.regions
        return list(zip(node.outputs, node.inputs, test.inputs, body.inputs, body.outputs, strict=True))
    return list(zip(node.outputs, *(region.outputs for region in node.regions), strict=True))


def _raise(*, error: Error) -> tuple[()]:
    raise type(error)(error.reason).at(error.node, error.op)


@multiple_core_op(_raise, effect=Effect.WRITE)
def fail(*, error: Error) -> list[Type]:
    """Raise an error if the run gets here."""
    return []


def _check(condition: Array, *details: Array, message: str) -> tuple[()]:
    if not (condition.item() if condition.size == 1 else condition.all()):
        shown = [detail.item() if detail.ndim == 0 else detail.ravel()[:6].tolist() for detail in details]
        words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in shown]
        raise InputError(" ".join([message, *words]))
    return ()


@multiple_core_op(_check, effect=Effect.WRITE, symbolic=True)
def assert_(condition: Value, *details: Value, message: str) -> list[Type]:
    if condition.dtype != dtypes.BOOL:
        raise ShapeError(f"the condition must be bool, not {condition.type}")
    return []


def require(condition: Value | bool, message: str, *details: Value) -> None:
    """Stop the run, with the message and then the details, unless every element of `condition` is true."""
    condition = builder.as_value(condition)
    if condition.const is None or not condition.const.all():
        assert_(condition, *details, message=message)


def _anything(*, type: Type) -> Any:
    if not isinstance(type, TensorType):
        return None
    return dtypes.zeros(tuple(size or 0 for size in type.shape or ()), type.dtype)


@core_op(_anything)
def undefined(*, type: Type) -> Type:
    """What a branch yields for a result that only another branch has. Nothing looks at it."""
    return type


@core_op(lambda x: x, takes_objects=True, symbolic=True)
def stop_gradient(x: Value) -> Type | Value:
    return x if x.const is not None or not isinstance(x.type, TensorType) else x.type


def attempt(
    build: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    result_dtypes: Sequence[DType],
    effect: Effect = Effect.NONE,
) -> Sequence[Value]:
    """Call `build` now or, if it needs to know more about its inputs than is known, leave a node that will."""
    try:
        return _or_nothing(lambda: build(*inputs))
    except NotStaticError as error:
        for symbols in _worth_fixing(inputs):
            with contextlib.suppress(NotStaticError):
                return _or_nothing(lambda: build(*(_with_fixed(x, symbols) for x in inputs)))  # noqa: B023
        if any(dtype in (dtypes.RESOURCE, dtypes.VARIANT) for dtype in result_dtypes):
            raise
        attrs = {"build": build, "reason": error.reason}
        return add_node(deferred, inputs, attrs, [TensorType(dtype) for dtype in result_dtypes], effect=effect)


def _or_nothing(build: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """An attempt that fails leaves neither nodes nor guards."""
    nodes, assumptions = builder.current().nodes, guards.current()
    start, mark = len(nodes), assumptions.mark() if assumptions else 0
    try:
        return build()
    except NotStaticError:
        del nodes[start:]
        if assumptions:
            assumptions.forget(mark)
        raise


def _worth_fixing(inputs: Sequence[Value]) -> list[set[sizes.Symbol]]:
    """Early sizes that a plan may give up its freedom in: each by itself if they are few, and then all."""
    assumptions = guards.current()
    if assumptions is None or any(value.shape is None for value in inputs):
        return []
    free = [size for value in inputs for size in value.sizes]
    free += [size for value in filter(follows_from_shapes, inputs) for size in value.held_sizes]
    symbols = sizes.symbols_of(map(assumptions.resolved, free)).intersection(assumptions.hints)
    singles = [{symbol} for symbol in sorted(symbols, key=lambda symbol: -symbol.serial)]
    return (singles if 1 < len(symbols) <= MOST_FIXED_SINGLY else []) + [symbols] * bool(symbols)


def _with_fixed(value: Value, symbols: set[sizes.Symbol]) -> Value:
    def fixed(size: sizes.Size) -> int | None:
        return guards.fixed(size) if sizes.symbols_of([guards.resolved(size)]) <= symbols else None

    if follows_from_shapes(value) and None not in (elements := list(map(fixed, value.held_sizes))):
        return builder.constant(np.reshape(np.array(elements), value.static_shape), value.dtype)
    return ensure_shape(value, shape=tuple(map(fixed, value.sizes))) if isinstance(value.type, TensorType) else value


def _same(first: Value, second: Value) -> bool:
    return first is second or (first.resource is not None and first.type == second.type)


def _check_selector(value: Value, kinds: str) -> None:
    if value.dtype.kind not in kinds or value.size not in (None, 1):
        raise ShapeError(f"a predicate must be a single bool, and a branch index a single integer, not {value.type}")


def branch(selector: Value, branches: Sequence[Callable[[], Sequence[Value | None]]]) -> Sequence[Value | None]:
    """Run the branch that `selector` picks. A branch gives None for a result that is not used when it is taken.

    A branch whose shapes do not fit fails only if it is taken: graphs do guard such code with a test of the shape.
    """
    _check_selector(selector, "bi")
    if selector.const is not None:
        index = int(selector.item())
        return branches[index if 0 <= index < len(branches) else -1]()
    builders, results, errors = [], [], []
    first_inner = sizes.next_serial()
    for build in branches:
        with building() as region:
            builders.append(region)
            try:
                results.append(build())
            except ShapeError as error:
                region.nodes.clear()
                fail(error=error)
                errors.append(error)
                results.append([])
    if len(errors) == len(branches):
        raise errors[0]
    count = max(map(len, results))
    columns = list(zip(*(result or [None] * count for result in results), strict=True))
    inner = {output for region in builders for node in region.nodes for output in node.outputs}
    merged: list[Value | None] = []
    types: dict[int, Type] = {}
    for position, column in enumerate(columns):
        present = [value for value in column if value is not None]
        merged.append(present[0] if present else None)
        if present and (present[0] in inner or not all(_same(present[0], value) for value in present)):
            types[position] = present[0].type
            for value in present[1:]:
                types[position] = types[position].join(value.type)
            types[position] = _outside(types[position], first_inner if len(present) == len(column) else 0)
    regions = []
    for index, region in enumerate(builders):
        with building() as tail:
            tail.nodes = region.nodes
            yielded = [columns[k][index] or stand_in(type) for k, type in types.items()]
            regions.append(tail.finish((), yielded))
    for position, output in zip(types, add_node(if_, [selector], {}, list(types.values()), regions), strict=True):
        merged[position] = output
    return merged


def _outside(type: Type, first_inner: int) -> Type:
    """Without the sizes that have a meaning only where symbols from this serial on do."""
    if not isinstance(type, TensorType) or type.sizes is None:
        return type
    inner = (any(symbol.serial >= first_inner for symbol in sizes.symbols_of([size])) for size in type.sizes)
    return TensorType(
        type.dtype, tuple(None if is_inner else size for size, is_inner in zip(type.sizes, inner, strict=True))
    )


def stand_in(type: Type) -> Value:
    type = _outside(type, 0)
    return add_node(undefined, (), {"type": type}, [type])[0]


_loop_depth: ContextVar[int] = ContextVar("loop depth", default=0)


def loop(
    condition: Callable[..., Value], body: Callable[..., Sequence[Value]], initial: Sequence[Value]
) -> Sequence[Value]:
    """The state after `body` has replaced it for as long as `condition` holds.

    The body is built again until the types of the state cover every iteration. State that the body passes on
    unchanged is left out of the node, and used from outside, unless it changes once the other types are wider.
    """
    if _loop_depth.get() >= limits.MAX_LOOP_NESTING:
        raise LimitError(f"loops are nested more than {limits.MAX_LOOP_NESTING} deep")
    token = _loop_depth.set(_loop_depth.get() + 1)
    try:
        types = {position: value.type for position, value in enumerate(initial)}
        readmitted: set[int] = set()

        def state(carried: Sequence[Value]) -> list[Value]:
            changing = dict(zip(types, carried, strict=True))
            return [changing.get(position, value) for position, value in enumerate(initial)]

        def step(*carried: Value) -> list[Value]:
            following = body(*state(carried))
            if len(following) != len(initial):
                raise ShapeError(f"a loop with {len(initial)} values of state has a body that gives {len(following)}")
            readmitted.update(k for k, value in enumerate(initial) if k not in types and not _same(value, following[k]))
            return [following[position] for position in types]

        while True:
            step_graph = _trace_body(step, list(types.values()))
            pairs = zip(types.items(), step_graph.inputs, step_graph.outputs, strict=True)
            wider = {
                k: type.join(after.type)
                for (k, type), before, after in pairs
                if k in readmitted or not _same(before, after)
            }
            wider |= {k: initial[k].type for k in readmitted - wider.keys()}
            if wider == types:
                break
            types = wider
        test_graph = builder.trace(lambda *carried: [condition(*state(carried))], list(types.values()))
    finally:
        _loop_depth.reset(token)
    _check_selector(test_graph.outputs[0], "b")
    return state(add_node(while_, [initial[k] for k in types], {}, list(types.values()), [test_graph, step_graph]))


def _trace_body(step: Callable[..., Sequence[Value]], types: Sequence[Type]) -> Graph:
    """A body whose shapes do not fit fails only if it runs."""
    try:
        return builder.trace(step, types)
    except ShapeError as error:
        fault = error
    return builder.trace(lambda *carried: (*fail(error=fault), *carried), types)
