"""Chains of elementwise nodes as programs for the fused kernel, or for a scatter that computes its own updates."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from tfthaw.executor.cpu.epilogues import match_product
from tfthaw.executor.cpu.quantised import match_layer
from tfthaw.executor.patterns.chains import find_chain
from tfthaw.executor.patterns.scatters import Updates, leads, picked, split_after
from tfthaw.executor.planning.selection import MatchContext
from tfthaw.graph import guards, ops, sizes
from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import function_of
from tfthaw.graph.sizes import Size
from tfthaw.kernels.cpu.indexed.scatter import Operand, Source
from tfthaw.kernels.cpu.numeric.formulas import DIVISIONS
from tfthaw.kernels.cpu.numeric.programs import Program, Step, result_dtype
from tfthaw.kernels.cpu.simd.indexed.update_program import WIDEST_ROW
from tfthaw.kernels.dtypes import FLOAT32, DType, is_integer

LONGEST_CHAIN = 48


class Chain(NamedTuple):
    program: Program
    inputs: list[Value]
    members: list[Node]


def kernel_function(node: Node) -> str | None:
    """The kernel's name for what the node computes, if it can."""
    if not node.op.elementwise:
        return None
    name = f"to_{node.outputs[0].dtype}" if node.op is ops.cast else function_of(node)
    return name if result_dtype(name, [value.dtype for value in node.inputs]) is not None else None


def may_fail(node: Node) -> bool:
    """Such a node ends its chain, so that the error names it."""
    last = node.inputs[-1]
    if node.operation not in (*DIVISIONS, "pow") or not is_integer(last.dtype):
        return False
    return last.const is None or bool((last.const < 0 if node.operation == "pow" else last.const == 0).any())


@functools.lru_cache(maxsize=1024)
def _program(dtypes: tuple[DType, ...], steps: tuple[Step, ...], result: int) -> Program:
    return Program(dtypes, steps, [result])


def step_of(node: Node, arguments: Iterable[int]) -> Step:
    """For a node that has a `kernel_function`."""
    return Step(kernel_function(node) or "", tuple(arguments), node.attrs.get("parameters", ()))


def program_of(node: Node) -> Program:
    count = len(node.inputs)
    return _program(tuple(value.dtype for value in node.inputs), (step_of(node, range(count)),), count)


def as_program(node: Node, context: MatchContext) -> Chain | None:
    """The longest chain that ends in a node."""
    if kernel_function(node) is None:
        return None

    def may_join(each: Node) -> bool:
        if not kernel_function(each) or may_fail(each):
            return False
        return not (match_product(each.outputs[0], context) or match_layer(each.outputs[0], context))

    members, leaves, arguments = find_chain(node, context, may_join, LONGEST_CHAIN)
    steps = tuple(step_of(each, used) for each, used in zip(members, arguments, strict=True))
    return Chain(_program(tuple(value.dtype for value in leaves), steps, len(leaves) + len(steps) - 1), leaves, members)


def _operand(leaf: Value, updates: Value, count: Size, context: MatchContext) -> tuple[Operand, list[Value]] | None:
    shape, whole = (1,) * (updates.rank - leaf.rank) + leaf.sizes, updates.sizes
    split = split_after(whole, count)
    if split is None or leaf.dtype != FLOAT32:
        return None
    varies, parts = shape[:split] == whole[:split], sizes.product(shape[split:])
    if not (varies or set(shape[:split]) == {1}) or not leads(shape[split:], whole[split:]):
        return None
    return (picked(leaf, count, context) if varies else None) or (Operand(parts, varies), [leaf])


def computed_updates(updates: Value, count: Size, context: MatchContext) -> Updates | None:
    found = as_program(updates.node, context) if updates.node and context.is_sole_use(updates) else None
    if found is None or updates.dtype != FLOAT32 or match_product(updates, context):
        return None
    operands = [each for leaf in found.inputs if (each := _operand(leaf, updates, count, context))]
    if len(operands) < len(found.inputs) or found.program.widest_item > FLOAT32.itemsize:
        return None
    if not guards.can_assume_at_most(sizes.product(updates.sizes[split_after(updates.sizes, count) :]), WIDEST_ROW):
        return None
    source = Source("computed", operands=tuple(each for each, _ in operands), program=found.program)
    return source, [value for _, values in operands for value in values]
