"""The table from core ops to compiled kernels. An op that has none, or whose binder declines, runs in NumPy."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfthaw.graph.ir import Node, Value
from tfthaw.kernels.cpu.kernel import Kernel

# What is derived from constants, such as packed weights. It outlives the plans for single shapes. A constant Value
# is the same object in all of them, and so makes a good key.
Weights: TypeAlias = dict[Hashable, Any]


class Bound(NamedTuple):
    """A kernel, which is given the addresses of these inputs and then of the node's outputs."""

    kernel: Kernel
    inputs: Sequence[Value]


Binder: TypeAlias = Callable[[Node, Weights], Bound | None]

BINDERS: dict[str, Binder] = {}
BOUND_LATE: set[str] = set()


def binds(*names: str, late: bool = False) -> Callable[[Binder], Binder]:
    """Register the binder of core ops. It sees only nodes whose tensors are numeric, not empty and of known shape.

    With `late`, the kernel gains so much that it is also bound during a run, for shapes that depend on data.
    """

    def register(binder: Binder) -> Binder:
        BINDERS.update(dict.fromkeys(names, binder))
        if late:
            BOUND_LATE.update(names)
        return binder

    return register
