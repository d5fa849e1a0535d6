"""The lists that could not be made dense tensors, as ONNX sequences.

Each element has an extra first axis: of size 1 if the element is set, and of size 0 if it is not. The sequence starts
with a header, which is an element that is not set and that keeps the list's element shape, with 0 for unknown sizes.
"""

from collections.abc import Callable, Sequence

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import NotStaticError, Value
from tfthaw.graph.ops import lists
from tfthaw.graph.ops.lists import ListType, list_type
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType


def _sequence(dtype: DType | None) -> ListType:
    if dtype is None or dtype in (dtypes.VARIANT, dtypes.RESOURCE):
        raise UnsupportedError("an ONNX sequence holds only tensors, and of a dtype that is known")
    if dtypes.is_bfloat16(dtype):
        raise UnsupportedError("an ONNX sequence cannot hold bfloat16")
    return ListType(dtype)


def _untyped(sequence: Value) -> Value:
    """With a type that stays the same through a loop."""
    return call("Identity", sequence, result=_sequence(list_type(sequence).item_dtype))


def _length(sequence: Value) -> Value:
    return call("SequenceLength", sequence, result=TensorType(dtypes.INT64, ())) - 1


def _at(sequence: Value, position: Value | int) -> Value:
    dtype = _sequence(list_type(sequence).item_dtype).item_dtype
    assert dtype is not None
    return call("SequenceAt", sequence, position, result=TensorType(dtype))


def _position(index: Value) -> Value:
    """A negative index is put out of range, which is an error for a sequence: ONNX would count it from the end."""
    index = ops.as_index(index)
    return ops.where(index < 0, 2**62, ops.apply("minimum", index, 2**62)) + 1


def _insert(sequence: Value, stored: Value, *position: Value | int) -> Value:
    return call("SequenceInsert", sequence, stored, *position, result=_sequence(stored.dtype))


def _stored(item: Value) -> Value:
    _sequence(item.dtype)
    return call("Unsqueeze", item, [0])


def _row(tensor: Value, k: Value) -> Value:
    return call("Slice", tensor, k[None], k[None] + 1, [0])


def _repeat(count: Value | int, step: Callable[[Value, Value], Value], start: Value) -> Value:
    """`step(state, k)` for each k below `count`."""
    return ops.loop(lambda _, k: k < count, lambda state, k: [step(state, k), k + 1], [start, ops.as_index(0)])[0]


def _known_sizes(element_shape: Value) -> Value:
    """With 0 for an unknown size, and none at all for an unknown rank."""
    if element_shape.rank == 0:
        return ops.vector([])
    return ops.apply("maximum", ops.as_index(element_shape), 0)


def _header(element_shape: Value, dtype: DType | None) -> Value:
    type = _sequence(dtype)
    assert type.item_dtype is not None
    blank = ops.zeros(ops.vector([0, _known_sizes(element_shape)]), type.item_dtype)
    return call("SequenceConstruct", blank, result=type)


def _extended(sequence: Value, count: Value) -> Value:
    blank = _at(sequence, 0)
    return _repeat(count, lambda longer, _: _insert(longer, blank), _untyped(sequence))


@converts(lists.list_new)
def list_new(element_shape: Value, count: Value, capacity: Value, *, dtype: DType | None, grows: bool) -> Value:
    ops.require(count >= 0, "the length of a list cannot be negative")
    header = _header(element_shape, dtype)
    return header if count.const is not None and not count.item() else _extended(header, ops.as_index(count))


@converts(lists.list_unstack)
def list_unstack(tensor: Value, element_shape: Value) -> Value:
    def step(sequence: Value, k: Value) -> Value:
        return _insert(sequence, _row(tensor, k))

    return _repeat(ops.shape(tensor)[0], step, _header(element_shape, tensor.dtype))


@converts(lists.list_split)
def list_split(tensor: Value, lengths: Value, element_shape: Value, *, grows: bool) -> Value:
    lengths = ops.as_index(lengths)
    total = ops.reduce(lengths, reduction="sum", axes=(0,))
    ops.require((lengths >= 0) & ops.apply("equal", total, ops.dim(tensor, 0)), "the lengths must add up to the rows")
    stops = ops.scan(lengths, reduction="sum", axis=0)

    def step(sequence: Value, k: Value) -> Value:
        return _insert(sequence, _stored(tensor[stops[k] - lengths[k] : stops[k]]))

    return _repeat(ops.dim(lengths, 0), step, _header(element_shape, tensor.dtype))


@converts(lists.list_length)
def list_length(source: Value) -> Value:
    return _length(source)


@converts(lists.list_element_shape)
def list_element_shape(source: Value, *, result: Type) -> Value:
    if result.shape is None:
        raise NotStaticError("the rank of a list's elements is unknown")
    sizes = ops.shape(_at(source, 0))[1:]
    return ops.where(sizes > 0, sizes, -1)


def _item_sizes(stored: Value, rank: int) -> Value:
    """Zeros for an element that is not set and whose rank was unknown."""
    padded = ops.concat(ops.shape(stored), ops.zeros([rank], dtypes.INT64), axis=0)
    return ops.ensure_shape(padded[1 : rank + 1], shape=(rank,))


def _common_sizes(source: Value, hint: Value, rank: int) -> Value:
    """The shape of an element that was never set, as far as the list, the hint or the other elements tell it."""
    start = ops.zeros([rank], dtypes.INT64) if hint.rank == 0 else ops.reshape(_known_sizes(hint), [rank])
    return _repeat(
        _length(source) + 1, lambda sizes, k: ops.apply("maximum", sizes, _item_sizes(_at(source, k), rank)), start
    )


def _filled(stored: Value, sizes: Callable[[], Value]) -> Value:
    """The stored element or, if it is not set, zeros."""
    is_set = ops.shape(stored)[0] > 0
    (result,) = ops.branch(is_set, [lambda: [ops.zeros(ops.vector([1, sizes()]), stored.dtype)], lambda: [stored]])
    assert result is not None
    return result


def _item_rank(source: Value, shape: Sequence[int | None] | None, extra: int) -> int:
    item = list_type(source).item
    if shape is not None:
        return len(shape) - extra
    if item is None or item.shape is None:
        raise NotStaticError("the rank of a list's elements is unknown")
    return len(item.shape)


def _stack(source: Value, positions: Value, hint: Value, dtype: DType, result: Type) -> Value:
    sizes = _common_sizes(source, hint, _item_rank(source, result.shape, 1))

    def step(parts: Value, k: Value) -> Value:
        return _insert(parts, _filled(_at(source, positions[k]), lambda: sizes))

    empty = call("SequenceConstruct", ops.zeros(ops.vector([0, sizes]), dtype), result=_sequence(dtype))
    parts = _repeat(ops.dim(positions, 0), step, empty)
    # The first part serves only if there is no other: the elements asked for may be smaller than the largest.
    (parts,) = ops.branch(  # type: ignore[assignment]
        _length(parts) > 0, [lambda: [_untyped(parts)], lambda: [call("SequenceErase", parts, 0, result=parts.type)]]
    )
    return call("ConcatFromSequence", parts, result=result, axis=0)


@converts(lists.list_get)
def list_get(source: Value, indices: Value, hint: Value, *, dtype: DType, result: Type) -> Value:
    _sequence(dtype)
    if indices.rank:
        return _stack(source, _position(indices), hint, dtype, result)
    rank = _item_rank(source, result.shape, 0)
    stored = _filled(_at(source, _position(indices)), lambda: _common_sizes(source, hint, rank))
    return call("Squeeze", stored, [0], result=result)


@converts(lists.list_stack)
def list_stack(source: Value, hint: Value, *, dtype: DType, result: Type) -> Value:
    return _stack(source, ops.iota(_length(source)) + 1, hint, dtype, result)


@converts(lists.list_concat)
def list_concat(source: Value, hint: Value, leading: Value, *, dtype: DType, result: Type) -> Sequence[Value]:
    sizes = _common_sizes(source, hint, _item_rank(source, result.shape, 0))

    def step(parts: Value, heights: Value, k: Value) -> list[Value]:
        def missing() -> Value:
            given = ops.concat(ops.as_index(leading)[k : k + 1], sizes[:1], axis=0)[0]
            return ops.vector([given, sizes[1:]])

        part = call("Squeeze", _filled(_at(source, k + 1), missing), [0])
        return [_insert(parts, part), ops.concat(heights, ops.shape(part)[:1], axis=0), k + 1]

    empty = call("SequenceConstruct", ops.zeros(ops.vector([0, sizes[1:]]), dtype), result=_sequence(dtype))
    parts, heights, _ = ops.loop(
        lambda *state: state[2] < _length(source), step, [empty, ops.vector([]), ops.as_index(0)]
    )
    return call("ConcatFromSequence", parts, result=result, axis=0), heights


def _replaced(sequence: Value, position: Value, stored: Value) -> Value:
    return _insert(call("SequenceErase", sequence, position, result=_sequence(stored.dtype)), stored, position)


@converts(lists.list_set)
def list_set(target: Value, indices: Value, value: Value) -> Value:
    positions = _position(indices)
    if not indices.rank:
        return _replaced(target, positions, _stored(value))

    def step(sequence: Value, k: Value) -> Value:
        return _replaced(sequence, positions[k], _row(value, k))

    return _repeat(ops.dim(indices, 0), step, _untyped(target))


@converts(lists.list_push)
def list_push(target: Value, item: Value) -> Value:
    return _insert(target, _stored(item))


@converts(lists.list_resize)
def list_resize(target: Value, count: Value) -> Value:
    ops.require(count >= 0, "the length of a list cannot be negative")
    gain = ops.as_index(count) - _length(target)
    return _repeat(
        -gain, lambda shorter, _: call("SequenceErase", shorter, result=shorter.type), _extended(target, gain)
    )


@converts(lists.list_extend)
def list_extend(target: Value, source: Value, start: Value) -> Value:
    start = ops.as_index(start)
    return _repeat(_length(source) - start, lambda more, k: _insert(more, _at(source, start + k + 1)), _untyped(target))


def _mapped(source: Value, item: Callable[[Value], Value]) -> Value:
    """A list like `source`, with `item(position)` for each of its elements."""
    header = call("SequenceConstruct", _at(source, 0), result=_sequence(list_type(source).item_dtype))
    return _repeat(_length(source), lambda sequence, k: _insert(sequence, item(k + 1)), header)


@converts(lists.list_zeros_like)
def list_zeros_like(source: Value) -> Value:
    def blank(position: Value) -> Value:
        stored = _at(source, position)
        return ops.zeros(ops.shape(stored), stored.dtype)

    return _mapped(source, blank)


@converts(lists.list_add)
def list_add(first: Value, second: Value) -> Value:
    ops.require(ops.apply("equal", _length(first), _length(second)), "lists that are added must have one length")

    def total(position: Value) -> Value:
        a, b = _at(first, position), _at(second, position)
        which = ops.shape(a)[0] * (1 + ops.shape(b)[0])
        (result,) = ops.branch(which, [lambda: [b], lambda: [a], lambda: [a + b]])
        assert result is not None
        return result

    return _mapped(first, total)
