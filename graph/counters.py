"""The integers of a loop that move by the same amount in each step, and the limits that end the loop."""

from collections.abc import Mapping
from typing import NamedTuple

from tfthaw.graph.ir import Node, Value
from tfthaw.graph.matching import either_way, made_by
from tfthaw.kernels.dtypes import INT32, INT64

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


class Progression(NamedTuple):
    """In step t, it is `stride * t` plus the sum of the terms: scalars from outside the loop, each with a sign."""

    terms: tuple[tuple[int, Value], ...]
    stride: int = 0

    def plus(self, other: "Progression", sign: int) -> "Progression":
        terms = tuple((sign * own, value) for own, value in other.terms)
        return Progression(self.terms + terms, self.stride + sign * other.stride)


class Limit(NamedTuple):
    """The loop goes on while `low` is below `high`, or equal if that is allowed. The gap closes by 1 in each step."""

    low: Progression
    high: Progression
    allows_equal: bool


class Counters:
    def __init__(self, loop: Node) -> None:
        self.test, body = loop.regions
        self.outer = set(loop.captures)
        self.by_position: dict[int, Progression] = {}
        for position, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)):
            if _is_index(before) and (stride := _stride(before, after)):
                self.by_position[position] = Progression(((1, loop.inputs[position]),), stride)
        self._known: Mapping[Value, Progression] = {
            region.inputs[position]: each for region in loop.regions for position, each in self.by_position.items()
        }

    def is_outer(self, value: Value) -> bool:
        return value.const is not None or value in self.outer

    def progression(self, value: Value, depth: int = 2) -> Progression | None:
        """Looks through `depth` sums and differences."""
        if not _is_index(value):
            return None
        if self.is_outer(value):
            return Progression(((1, value),))
        if depth and (node := made_by(value, "add", "sub")):
            first, second = (self.progression(operand, depth - 1) for operand in node.inputs)
            return first and second and first.plus(second, 1 if node.operation == "add" else -1)
        return self._known.get(value)

    def limits(self) -> list[Limit] | None:
        """All that the loop's condition asks for."""
        found, pending = [], [self.test.outputs[0]]
        for _ in range(len(self.test.nodes)):
            value = pending.pop()
            if both := made_by(value, "logical_and"):
                pending += both.inputs
            elif limit := self._limit(value):
                found.append(limit)
            else:
                return None
            if not pending:
                return found
        return None

    def _limit(self, condition: Value) -> Limit | None:
        node = made_by(condition, *_ORDERINGS)
        if node is None:
            return None
        name = str(node.operation)
        # A sum here might wrap around.
        low, high = (self.progression(each, 0) for each in node.inputs[:: 1 if name.startswith("less") else -1])
        return Limit(low, high, name.endswith("equal")) if low and high and low.stride - high.stride == 1 else None


def _is_index(value: Value) -> bool:
    return value.shape == () and value.dtype in (INT32, INT64)


def _stride(before: Value, after: Value) -> int | None:
    moves = [(*pair, 1) for pair in either_way(after, "add")]
    moves += [(node.inputs[0], node.inputs[1], -1)] if (node := made_by(after, "sub")) else []
    strides = (sign * amount.item() for start, amount, sign in moves if start is before and amount.const is not None)
    return next((stride for stride in strides if abs(stride) == 1), None)
