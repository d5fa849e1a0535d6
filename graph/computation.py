"""Functions of scalars, such as XLA's ops take to combine elements, applied to whole tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.graph import builder
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.kernels.dtypes import Array

_ELEMENTWISE = frozenset({"unary", "binary", "compare", "select", "cast", "stop_gradient"})
_COMMUTATIVE = frozenset({"add", "mul", "minimum", "maximum", "logical_and", "logical_or"})


@dataclass(frozen=True, eq=False)
class Computation:
    """A graph of elementwise nodes on scalars. Called on arrays, it can be the combiner of a scatter."""

    graph: Graph

    def __post_init__(self) -> None:
        for node in self.graph.nodes:
            if node.op.name not in _ELEMENTWISE or node.outputs[0].shape != ():
                raise UnsupportedError(f"a computation must be elementwise on scalars, which {node.origin.op} is not")

    @property
    def function(self) -> str | None:
        """The binary function of its two inputs that it is, or "replace" if it is just the second."""
        inputs, nodes, outputs = self.graph.inputs, self.graph.nodes, self.graph.outputs
        if len(inputs) == 2 and outputs == inputs[1:]:
            return "replace"
        if len(nodes) != 1 or nodes[0].op.name != "binary" or nodes[0].outputs != outputs:
            return None
        function = nodes[0].attrs["function"]
        is_swapped = function in _COMMUTATIVE and nodes[0].inputs == inputs[::-1]
        return function if nodes[0].inputs == inputs or is_swapped else None

    def build(self, *operands: Value) -> list[Value]:
        """Its nodes again, on tensors that broadcast together."""
        return self._follow(operands, lambda x: x, lambda node, inputs: builder.emit(node.op, inputs, node.attrs)[0])

    def __call__(self, *arrays: Any) -> Array:
        with np.errstate(all="ignore"):
            return self._follow([np.asarray(each) for each in arrays], lambda x: x.array, _evaluate)[0]

    def _follow(
        self, operands: Sequence[Any], literal: Callable[[Value], Any], run: Callable[[Node, list[Any]], Any]
    ) -> list[Any]:
        known = dict(zip(self.graph.inputs, operands, strict=True))

        def look_up(values: Sequence[Value]) -> list[Any]:
            return [known[value] if value in known else literal(value) for value in values]

        for node in self.graph.nodes:
            known[node.outputs[0]] = run(node, look_up(node.inputs))
        return look_up(self.graph.outputs)


def _evaluate(node: Node, arrays: list[Array]) -> Array:
    assert node.op.evaluate is not None
    return np.asarray(node.op.evaluate(*arrays, **node.attrs), node.outputs[0].dtype)
