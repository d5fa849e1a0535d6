"""Holds each sequence in two tensors, since before opset 13 no branch or loop can carry one.

The first is a vector to which the contents of each new element are added. The second has a row for each element: its
place in that vector, its rank, and its sizes, padded with ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.assembly import Assembler, Block, Step, Wire, prune
from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import spread
from tfthaw.exporter.target import need_opset, opset
from tfthaw.graph import builder, ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.lists import ListType
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels.dtypes import INT64

_HIGHEST_RANK = 16
_WIDTH = 2 + _HIGHEST_RANK


def _types(type: Type) -> list[Type]:
    if not isinstance(type, ListType):
        return [type]
    if type.item_dtype is None:
        raise UnsupportedError("ONNX has no list whose elements have no dtype")
    return [TensorType(type.item_dtype, (None,)), TensorType(INT64, (None, _WIDTH))]


def _empty(result: Type) -> list[Value]:
    return [ops.zeros([0], _types(result)[0].dtype), ops.zeros([0, _WIDTH], INT64)]


def _insert(_: Type, contents: Value, rows: Value, item: Value, position: Value | None = None) -> list[Value]:
    sizes = ops.shape(item)
    ops.require(ops.as_index(ops.dim(sizes, 0)) <= _HIGHEST_RANK, "the rank of a list's element is too high")
    row = ops.vector([ops.dim(contents, 0), ops.dim(sizes, 0), sizes, *[1] * _HIGHEST_RANK])[:_WIDTH]
    row = ops.reshape(row, [1, _WIDTH])
    parts = (rows, row) if position is None else (rows[:position], row, rows[position:])
    return [ops.concat(contents, ops.reshape(item, [-1]), axis=0), ops.concat(*parts, axis=0)]


def _erase(_: Type, contents: Value, rows: Value, position: Value | None = None) -> list[Value]:
    if position is None:
        return [contents, rows[:-1]]
    ops.require(position < ops.dim(rows, 0), "the index is beyond the list")
    return [contents, ops.concat(rows[:position], rows[position + 1 :], axis=0)]


def _concatenated(contents: Value, rows: Value) -> Value:
    """Along the first axis."""
    ops.require(ops.apply("equal", rows[:, 3:], rows[:1, 3:]), "the elements of the list have different shapes")
    owners, columns = spread(ops.reduce(rows[:, 2:], reduction="prod", axes=(1,)))
    shape = ops.vector([ops.reduce(rows[:, 2], reduction="sum", axes=(0,)), rows[0, 3:][: rows[0, 1] - 1]])
    return ops.reshape(take(contents, take(rows[:, 0], owners) + columns), shape)


def _at(_: Type, contents: Value, rows: Value, position: Value) -> list[Value]:
    row = ops.gather(rows, position)
    count = ops.reduce(row[2:], reduction="prod", axes=(0,))
    return [ops.reshape(contents[row[0] : row[0] + count], row[2:][: row[1]])]


# Each takes the type of the op's result, and then its operands.
_FORMS: dict[str, Callable[..., Sequence[Value]]] = {
    "ConcatFromSequence": lambda _, contents, rows: [_concatenated(contents, rows)],
    "Identity": lambda _, *parts: parts,
    "SequenceAt": _at,
    "SequenceConstruct": lambda result, item: _insert(result, *_empty(result), item),  # type: ignore[call-arg]
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda _, contents, rows: [ops.as_index(ops.dim(rows, 0))],
}


def _has_sequence(wires: Sequence[Wire | None]) -> bool:
    return any(wire is not None and isinstance(wire.type, ListType) for wire in wires)


class _Flattener(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Wire | None, list[Wire]] = {}

    def _made(self, wires: Sequence[Wire]) -> list[Wire]:
        self.parts |= {wire: [*map(Wire, _types(wire.type))] for wire in wires if isinstance(wire.type, ListType)}
        return self._used(wires)

    def _used(self, wires: Sequence[Any]) -> list[Wire]:
        return [part for wire in wires for part in self.parts.get(wire, [wire])]

    def flattened(self, old: Block) -> Block:
        with self.block() as new:
            new.inputs = self._made(old.inputs)
            for step in old.steps:
                self._flatten(step)
            new.outputs = self._used(old.outputs)
        return new

    def _flatten(self, step: Step) -> None:
        inputs = self._used(step.inputs)
        if step.op_type in _FORMS and _has_sequence([*step.inputs, *step.outputs]):
            (result,) = step.outputs

            def build(*operands: Value) -> Sequence[Value]:
                builder.current().origin = step.origin
                return _FORMS[step.op_type](result.type, *operands)

            types = [TensorType(wire.type.dtype, wire.type.shape) for wire in inputs]
            parts = self.inline(builder.trace(build, types), inputs)
            if isinstance(result.type, ListType):
                self.parts[result] = parts
            else:
                self._copy(parts[0], result, step.origin)
        else:
            blocks = {name: self.flattened(each) for name, each in step.attributes.items() if isinstance(each, Block)}
            outputs = self._made(step.outputs)
            self.steps.append(replace(step, inputs=inputs, outputs=outputs, attributes=step.attributes | blocks))


def flatten_sequences(main: Block) -> Block:
    if opset() >= 13 or not any(_has_sequence([*step.inputs, *step.outputs]) for step in main.walk()):
        return main
    if _has_sequence([*main.inputs, *main.outputs]):
        need_opset(13, "a list as an input or output")
        return main
    flat = _Flattener().flattened(main)
    prune(flat, set())
    return flat
