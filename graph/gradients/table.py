"""The table of gradient rules, which the modules in `rules` fill.

A rule is `rule(g, y, *operands, **attributes)`, where `y` is the node's result and `g` its gradient. For an op with
several results both are lists, with None in `g` for a result that has no gradient. It returns the gradients of the
first operands. They need not be wanted: what nothing uses is dropped. A rule may demand a rank, and then waits for it.

Complex gradients are carried as the conjugates of TensorFlow's, so that one rule serves real and complex operands.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from tfthaw.graph.ir import Node, Value


class Missing(enum.Enum):
    """What a rule gives for an operand that has a gradient which is not implemented."""

    MISSING = enum.auto()


MISSING = Missing.MISSING

# None is zero. A function adds the gradient to the sum so far, where that is cheaper than making it by itself.
Contribution: TypeAlias = Value | Callable[[Value | None], Value] | Missing | None
Contributions: TypeAlias = Sequence[Contribution]
Rule: TypeAlias = Callable[..., Contributions]
Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}

# Their results count as constants.
STOPS = {"stop_gradient", "bitcast", "list_zeros_like", "list_new"}


def rule(*names: str) -> Callable[[Function], Function]:
    """Register the rule of these core ops. An op that takes a function has one for each, as in "unary.exp"."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def function_key(op: str, function: Any) -> str:
    """`function` is a row of one of the kernels' tables, or what a host op calls."""
    return f"{op}.{function}"


def key_of(node: Node) -> str:
    function = node.attrs.get("function")
    return node.op.name if function is None else function_key(node.op.name, function)
