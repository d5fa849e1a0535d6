"""Makes one step of the loop in which a sparse optimiser goes through the rounds of its indices.

The loop turns once for each repeat of the commonest index, and among the ids of an embedding those are thousands.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfthaw.errors import ShapeError
from tfthaw.executor.cpu.programs import kernel_function, may_fail, step_of
from tfthaw.graph import ops
from tfthaw.graph.builder import multiple_core_op
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.matching import made_by
from tfthaw.graph.ops import control
from tfthaw.graph.ops.indexed import rounds
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import Type
from tfthaw.kernels.cpu.indexed.row_updates import UpdateRows
from tfthaw.kernels.cpu.numeric.programs import Program
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.state import update_together

_kernel = functools.lru_cache(maxsize=256)(UpdateRows)


class RowUpdate(NamedTuple):
    program: Program
    operands: list[Value]


def _update_rows(*arguments: Any, program: Program) -> tuple[()]:
    count = len(program.output_dtypes)
    updates, *scalars, indices = map(plain, arguments[count:])

    def change(*stored: Array) -> None:
        shape = stored[0].shape
        if any(array.shape != shape for array in stored) or updates.shape != indices.shape + shape[1:]:
            raise ShapeError("the variables must have one shape, and the updates a row of it for each index")
        _kernel(program, shape[0], math.prod(shape[1:]), len(indices))(*stored, updates, *scalars, indices)

    update_together(arguments[:count], change)
    return ()


@multiple_core_op(_update_rows, effect=Effect.WRITE, works_on="variable", symbolic=True)
def update_rows(*arguments: Value, program: Program) -> list[Type]:
    """The operands of `UpdateRows`, with handles for its arrays."""
    return []


def _gathered_from(value: Value, indices: Value) -> Value | None:
    node = made_by(value, ops.gather)
    return node.inputs[0] if node and node.inputs[1] is indices and not any(node.attrs.values()) else None


def _indices_behind(positions: Value) -> Value | None:
    """The indices of which these positions are a round."""
    part = made_by(positions, ops.slice_)
    order = made_by(part.inputs[0], rounds) if part else None
    return order.inputs[0] if order else None


def _row_update(body: Graph) -> RowUpdate | None:
    writes = [node for node in body.nodes if node.effect is Effect.WRITE]
    if not writes or any(node.op is not state.scatter_into for node in writes):
        return None
    handles, rows = [node.inputs[0] for node in writes], writes[0].inputs[1]
    resources, picking = [handle.resource for handle in handles], made_by(rows, ops.gather)
    if picking is None or None in resources or len(set(resources)) < len(resources):
        return None
    indices, positions = picking.inputs
    if _indices_behind(positions) is not indices:
        return None

    inside, needed = set(body.nodes), dict.fromkeys(node.inputs[2] for node in writes)
    members: list[Node] = []
    for node in reversed(body.nodes):
        if node.outputs and node.outputs[0] in needed and kernel_function(node) and not may_fail(node):
            members.insert(0, node)
            del needed[node.outputs[0]]
            needed |= dict.fromkeys(node.inputs)
    numbers, updates, scalars = dict[Value, int](), list[Value](), list[Value]()
    for value in needed:
        read = (variable := _gathered_from(value, rows)) and made_by(variable, state.read)
        if read and read.inputs[0].resource in resources:
            numbers[value] = resources.index(read.inputs[0].resource)
        elif not updates and (source := _gathered_from(value, positions)):
            numbers[value], updates = len(handles), [source]
        elif value.node not in inside and value.shape == ():
            numbers[value] = len(handles) + 1 + len(scalars)
            scalars.append(value)
        else:
            return None
    if not updates:
        return None
    dtypes = [*(state.content_of(handle).dtype for handle in handles), *(x.dtype for x in updates + scalars)]
    numbers |= {node.outputs[0]: k for k, node in enumerate(members, len(dtypes))}
    steps = [step_of(node, (numbers[x] for x in node.inputs)) for node in members]
    program = Program(dtypes, steps, [numbers[node.inputs[2]] for node in writes])
    return RowUpdate(program, [*handles, *updates, *scalars, indices])


class _Fuser(Rewriter):
    def __init__(self, updates: dict[Node, RowUpdate]) -> None:
        super().__init__()
        self.updates = updates

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in self.updates:
            return self.copy(node, inputs)
        program, operands = self.updates[node]
        update_rows(*map(self.new, operands), program=program)
        return inputs  # the count of rounds, which nothing uses


def fuse_row_updates(graph: Graph) -> Graph:
    loops = (node for node in graph.walk() if node.op is control.while_)
    updates = {node: update for node in loops if (update := _row_update(node.regions[1]))}
    return _Fuser(updates).apply(graph) if updates else graph
