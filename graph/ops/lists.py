"""Lists of tensors, which are values: an op that changes one gives a new list.

An element that was never set reads as zeros. Their shape comes from the element shape that the list was made with,
the `hint` that the reading op is given, and failing those the other elements. Both are encoded as in TensorFlow:
-1 is an unknown size, and by itself an unknown rank.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from tfthaw.errors import ShapeError, UnsupportedError
from tfthaw.graph.builder import constant, core_op, multiple_core_op
from tfthaw.graph.checks import check_integer, dims_of_rank
from tfthaw.graph.ir import Value
from tfthaw.graph.size_folding import elements_of
from tfthaw.graph.types import (
    Shape,
    TensorType,
    Type,
    describe_shape,
    join_shapes,
    merge_shapes,
    shapes_agree,
    without_symbols,
)
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu import lists as kernels
from tfthaw.kernels.dtypes import DType

FITS = "an element must have the list's element shape"


@dataclass(frozen=True, slots=True)
class ListType(Type):
    item_dtype: DType | None = None  # None fits any: an optional without a value has none
    declared: Shape | None = None  # what every element must fit
    item: Type | None = None  # covers every element that has a shape; None if there is none yet
    length: int | None = None
    grows: bool = False  # a TensorArray whose writes may lengthen it; only the importer looks at this
    # What it may be, one for each dtype: the branches of a differentiated tf.cond yield unlike optionals in one place.
    alternatives: frozenset["ListType"] = frozenset()
    dtype: DType = field(default=dtypes.VARIANT, init=False)
    shape: Shape | None = field(default=(), init=False)

    def join(self, other: Type) -> Type:
        if not isinstance(other, ListType):
            return Type.join(self, other)
        length = self.length if self.length == other.length else None
        if self.alternatives or other.alternatives or not self.can_hold(other.item_dtype):
            by_dtype: dict[DType | None, Any] = {}
            for each in (*(self.alternatives or [self]), *(other.alternatives or [other])):
                by_dtype[each.item_dtype] = by_dtype.get(each.item_dtype, each).join(replace(each, length=None))
            by_dtype.pop(None, None)
            return ListType(length=length, alternatives=frozenset(by_dtype.values()))
        return ListType(
            other.item_dtype if self.item_dtype is None else self.item_dtype,
            join_shapes(self.declared, other.declared),
            _join_items(self.item, other.item),
            length,
            self.grows or other.grows,
        )

    def can_hold(self, dtype: DType | None) -> bool:
        return self.item_dtype is None or dtype is None or self.item_dtype == dtype

    def holding(self, item: Type) -> "ListType":
        """The type after such an element has been put in."""
        if isinstance(item, TensorType):
            item = TensorType(item.dtype, merge_shapes(self.declared, item.shape, FITS))
        return replace(self, item_dtype=item.dtype, item=_join_items(self.item, item))

    def __str__(self) -> str:
        name = "anything" if self.item_dtype is None else dtypes.name_of(self.item_dtype)
        return f"list of {self.item or name + describe_shape(self.declared)}"


def _join_items(first: Type | None, second: Type | None) -> Type | None:
    return first.join(second) if first and second else first or second


def list_type(value: Value, dtype: DType | None = None) -> ListType:
    """The type of a value that must be a list, with elements of this dtype."""
    if not isinstance(value.type, ListType):
        raise ShapeError(f"the operand must be a list, not {value.type}")
    for alternative in value.type.alternatives:
        if dtype is not None and alternative.item_dtype == dtype:
            return alternative
    if dtype is not None and (value.type.alternatives or not value.type.can_hold(dtype)):
        raise ShapeError(f"a {value.type} has no elements of {dtypes.name_of(dtype)}")
    return value.type


def encode_shape(shape: Shape | None) -> Value:
    return constant(-1 if shape is None else [-1 if size is None else size for size in shape], dtypes.INT64)


def _known_shape(encoded: Value) -> Shape | None:
    check_integer(encoded, "an element shape")
    if encoded.const is not None:
        return kernels.read_shape(encoded.const)
    elements = elements_of(encoded)
    if elements is None or elements.ndim != 1:
        return None
    return without_symbols([None if size == -1 else size for size in elements.tolist()])


def _is_complete(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


def _known_length(count: Value) -> int | None:
    check_integer(count, "the length of a list")
    dims_of_rank(count, 0, "the length of a list")
    if count.const is not None and count.item() < 0:
        raise ShapeError(f"the length of a list cannot be {count.item()}")
    return None if count.const is None else count.item()


def _empty(element_shape: Value, dtype: DType | None, length: int | None, grows: bool = False) -> ListType:
    declared = _known_shape(element_shape)
    # With a shape that is, or may turn out to be, complete, even elements that are never set have one.
    shaped = dtype is not None and dtype != dtypes.VARIANT and (element_shape.const is None or _is_complete(declared))
    return ListType(dtype, declared, TensorType(dtype, declared) if shaped else None, length, grows)  # type: ignore[arg-type]


def _row_type(tensor: Value) -> TensorType:
    if tensor.shape == ():
        raise ShapeError(f"a tensor that is cut into elements must have rank 1 or more, not {tensor.type}")
    return TensorType(tensor.dtype, tensor.shape and tensor.shape[1:])


def shape_of_unset(declared: Shape | None, hint: Value) -> Shape | None:
    hinted = _known_shape(hint)
    return merge_shapes(declared, hinted, FITS) if shapes_agree(declared, hinted) else declared


def _read_shape(source: Value, hint: Value, dtype: DType) -> Shape | None:
    """What is known of any one element, set or not."""
    type = list_type(source, dtype)
    missing = shape_of_unset(type.declared, hint)
    if type.item is None:
        return missing
    return join_shapes(type.item.shape, missing) if hint.const is None or _is_complete(missing) else type.item.shape


def item_type(source: Value, hint: Value, dtype: DType) -> Type:
    if dtype in (dtypes.VARIANT, dtypes.RESOURCE):
        return list_type(source, dtype).item or ListType()
    return TensorType(dtype, _read_shape(source, hint, dtype))


def _stacked_type(source: Value, count: int | None, hint: Value, dtype: DType) -> Type:
    if isinstance(list_type(source).item, ListType):
        raise UnsupportedError("a list of lists cannot be made into a tensor")
    shape = merge_shapes(_read_shape(source, hint, dtype), _known_shape(hint), FITS)
    return TensorType(dtype, None if shape is None else (count, *shape))


def _check_indices(indices: Value) -> None:
    check_integer(indices, "indices")
    if indices.rank > 1:
        raise ShapeError(f"the indices of a list must be a scalar or a vector, not {indices.type}")


@core_op(kernels.new, works_on="list")
def list_new(element_shape: Value, count: Value, capacity: Value, *, dtype: DType | None, grows: bool = False) -> Type:
    """`count` elements that are not set. Pushes stop at a length of `capacity`, unless that is -1."""
    dims_of_rank(capacity, 0, "the greatest length of a list")
    return _empty(element_shape, dtype, _known_length(count), grows)


@core_op(kernels.unstack, works_on="list")
def list_unstack(tensor: Value, element_shape: Value) -> Type:
    """The slices along the first axis."""
    row = _row_type(tensor)
    return _empty(element_shape, tensor.dtype, tensor.shape[0] if tensor.shape else None).holding(row)


@core_op(kernels.split, works_on="list")
def list_split(tensor: Value, lengths: Value, element_shape: Value, *, grows: bool = False) -> Type:
    """Runs of rows, of these lengths."""
    check_integer(lengths, "lengths")
    (count,) = dims_of_rank(lengths, 1, "lengths")
    row = _row_type(tensor).shape
    part = TensorType(tensor.dtype, None if row is None else (None, *row))
    return _empty(element_shape, tensor.dtype, count, grows).holding(part)


@core_op(kernels.length, takes_objects=True, works_on="list")
def list_length(source: Value) -> Type | Value:
    length = list_type(source).length
    return TensorType(dtypes.INT64, ()) if length is None else constant(length, dtypes.INT64)


@core_op(kernels.element_shape, takes_objects=True, works_on="list")
def list_element_shape(source: Value) -> Type | Value:
    declared = list_type(source).declared
    if _is_complete(declared):
        return encode_shape(declared)
    return TensorType(dtypes.INT64, None if declared is None else (len(declared),))


@core_op(kernels.get, takes_objects=True, works_on="list", symbolic=True)
def list_get(source: Value, indices: Value, hint: Value, *, dtype: DType) -> Type:
    """One element or, for a vector of indices, a stack of them."""
    _check_indices(indices)
    if indices.rank:
        return _stacked_type(source, indices.dims[0], hint, dtype)
    return item_type(source, hint, dtype)


@core_op(kernels.stack, takes_objects=True, works_on="list")
def list_stack(source: Value, hint: Value, *, dtype: DType) -> Type:
    return _stacked_type(source, list_type(source).length, hint, dtype)


@multiple_core_op(kernels.concat, takes_objects=True, works_on="list")
def list_concat(source: Value, hint: Value, leading: Value, *, dtype: DType) -> tuple[Type, Type]:
    """The elements joined along their first axis, and its size in each. `leading` has those of unset elements."""
    dims_of_rank(leading, 1, "the leading sizes")
    shape = _stacked_type(source, None, hint, dtype).shape
    return TensorType(dtype, shape and (None, *shape[2:])), TensorType(dtypes.INT64, (list_type(source).length,))


@core_op(kernels.set_, takes_objects=True, works_on="list", symbolic=True)  # the kernel checks the value
def list_set(target: Value, indices: Value, value: Value) -> Type:
    """With one element replaced or, for a vector of indices, one for each row of `value`. The last write wins."""
    _check_indices(indices)
    if indices.rank:
        merge_shapes(indices.shape, value.shape and value.shape[:1], "there must be one index for each row")
    return list_type(target, value.dtype).holding(_row_type(value) if indices.rank else value.type)


@core_op(kernels.push, takes_objects=True, works_on="list", symbolic=True)  # the kernel checks the item
def list_push(target: Value, item: Value) -> Type:
    type = list_type(target, item.dtype).holding(item.type)
    return replace(type, length=None if type.length is None else type.length + 1)


@core_op(kernels.resize, takes_objects=True, works_on="list")
def list_resize(target: Value, count: Value) -> Type | Value:
    """Cut short, or lengthened by elements that are not set."""
    type, length = list_type(target), _known_length(count)
    return target if length is not None and length == type.length else replace(type, length=length)


@core_op(kernels.extend, takes_objects=True, works_on="list")
def list_extend(target: Value, source: Value, start: Value) -> Type:
    """With the elements of `source` after its own, from position `start` on. Those that are not set stay so."""
    added, skipped = list_type(source), _known_length(start)
    type = list_type(target, added.item_dtype)
    length = None
    if type.length is not None and added.length is not None and skipped is not None:
        length = type.length + max(added.length - skipped, 0)
    return replace(type.holding(added.item) if added.item else type, length=length)


@core_op(kernels.zeros_like, takes_objects=True, works_on="list")
def list_zeros_like(source: Value) -> Type:
    return list_type(source)


@core_op(kernels.add, takes_objects=True, works_on="list")
def list_add(first: Value, second: Value) -> Type:
    """The sums of matching elements."""
    return list_type(first).join(list_type(second))
