"""A node that was built in Python. It stands among TensorFlow's nodes, so that every model is one kind of thing."""

from collections.abc import Sequence

from tfthaw.graph.ir import Effect, Node, Value
from tfthaw.graph.rewriter import Rewriter
from tfthaw.importer.op_registry import Argument, OpDefinition
from tfthaw.importer.source import SourceNode, TensorName

BUILT_PREFIX = "tfthaw."


def operands_of(core: Node) -> list[Value]:
    """What a built node takes from other nodes. Its constants stay inside it."""
    return [value for value in core.inputs + core.captures if not value.is_literal]


class BuiltNode(SourceNode):
    __slots__ = ("core",)

    def __init__(self, name: str, core: Node, inputs: tuple[TensorName, ...]) -> None:
        super().__init__(name, BUILT_PREFIX + core.op.name, inputs)
        self.core = core

    @property
    def definition(self) -> OpDefinition:
        inputs = tuple(Argument("input", value.dtype) for value in operands_of(self.core))
        outputs = tuple(Argument("output", value.dtype) for value in self.core.outputs)
        return OpDefinition(self.op, inputs, outputs, {}, self.core.effect is not Effect.NONE)

    def build(self, *inputs: Value) -> Sequence[Value]:
        rewriter = Rewriter()
        rewriter.copies.update(zip(operands_of(self.core), inputs, strict=True))
        return rewriter.copy(self.core, [rewriter.new(value) for value in self.core.inputs])
