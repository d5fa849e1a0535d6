"""The sparse ops that sort, merge or cross indices, which the host does."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from tfthaw.errors import GraphError, ShapeError
from tfthaw.graph import ops
from tfthaw.graph.gradients.markers import differentiated_as
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType
from tfthaw.importer.tensorflow.lowering.composite.sparse import sparse_parts
from tfthaw.importer.tensorflow.lowering.hosted import sparse_types, typed, vector_type
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels.dtypes import FLOAT32, INT32, INT64, STRING, DType
from tfthaw.kernels.host.composite import crosses, merging, sets, sparse
from tfthaw.kernels.host.composite.edit_distance import edit_distance

Results = Sequence[Value]
_CROSS_SEPARATOR = b"_X_"


def _types_like(indices: Value, values: Value, shape: Value) -> list[TensorType]:
    return sparse_types(values.dtype, sparse_parts(indices, values, shape)[0].dims[1])


def _interleaved(*lists: list[Value]) -> list[Value]:
    return list(chain(*zip(*lists, strict=True)))


def _rearranged(move: Callable[..., Results], parts: Sequence[Value], moved: slice = slice(1, 2)) -> Results:
    """`move(*parts)`, which only moves values. For its gradient, it moves their positions in their place."""
    results, values = list(move(*parts)), parts[1::3]

    def gathered(position: int) -> Value:
        numbered, start = list(parts), ops.as_index(0)
        for k, each in enumerate(values):
            numbered[3 * k + 1], start = start + ops.iota(ops.shape(each)[0]), start + ops.shape(each)[0]
        return ops.gather(ops.concat(*values, axis=0), move(*numbered)[position])

    for position in range(len(results))[moved]:
        results[position] = differentiated_as(results[position], partial(gathered, position))
    return results


@lowers()
def SparseReorder(*x: Value) -> Results:
    def move(*x: Value) -> Results:
        return typed(sparse.reorder, [TensorType(part.dtype, part.shape) for part in x[:2]], *x)

    return _rearranged(move, sparse_parts(*x))


@lowers()
def SparseConcat(*lists: list[Value], concat_dim: int) -> Results:
    return _rearranged(lambda *x: typed(sparse.concat, _types_like(*x[:3]), *x, axis=concat_dim), _interleaved(*lists))


@lowers()
def SparseSlice(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> Results:
    return _rearranged(lambda *x: typed(sparse.window, _types_like(*x), start, size, *x), (indices, values, shape))


@lowers()
def SparseSplit(axis: Value, *x: Value, num_split: int) -> Results:
    def move(*x: Value) -> Results:
        results = [type for type in _types_like(*x) for _ in range(num_split)]
        return typed(sparse.split, results, ops.with_rank(axis, 0, "the axis"), *x, count=num_split)

    return _rearranged(move, x, slice(num_split, 2 * num_split))


def _merged(
    kernel: Callable[..., Any], function: str, parts: Sequence[Value], *settings: Value, **options: str
) -> Results:
    """The indices and values of a function of two sparse tensors, with its gradient."""
    results = [*_types_like(*parts[:3])[:2], vector_type(INT64), vector_type(INT64)]
    indices, values, *places = typed(kernel, results, *settings, *parts, **options)

    def spread(at: Value, given: Value) -> Value:
        return ops.scatter(ops.zeros(ops.shape(values), values.dtype), at, given, out_of_range="drop")

    return indices, differentiated_as(values, lambda: ops.apply(function, *map(spread, places, parts[1::3])))


@lowers()
def SparseAdd(*operands: Value) -> Results:
    *parts, threshold = operands
    shape = sparse_parts(*parts[:3])[2]
    return *_merged(sparse.add, "add", parts, ops.with_rank(threshold, 0, "the threshold")), shape


@lowers("SparseSparseMaximum", "SparseSparseMinimum")
def sparse_extreme(*parts: Value, node: NodeContext) -> Results:
    combiner = node.op.removeprefix("SparseSparse").lower()
    return _merged(sparse.combine, combiner, parts, combiner=combiner)


@lowers()
def SparseAddGrad(gradient: Value, *indices: Value) -> Results:
    a, b, total = (ops.with_rank(each, 2, "the indices") for each in indices)
    gradient = ops.with_rank(gradient, 1, "the gradient")
    has_all = ops.apply("equal", ops.shape(gradient)[0], ops.shape(total)[0])
    ops.require(has_all, "the gradient must have an element for each index of the sum")
    places = typed(merging.places_in_sum, [TensorType(INT64, each.dims[:1]) for each in (a, b)], a, b, total)
    return [ops.gather_nd(gradient, each[:, None], out_of_range="zero") for each in places]


@lowers()
def SparseSliceGrad(gradient: Value, whole: Value, start: Value, indices: Value) -> Value:
    whole, indices = ops.with_rank(whole, 2, "the indices"), ops.with_rank(indices, 2, "the slice's indices")
    (places,) = typed(sparse.window_places, [vector_type(INT64)], indices + start, whole)
    target = ops.zeros([ops.dim(whole, 0)], gradient.dtype)
    return ops.scatter(target, places, ops.with_rank(gradient, 1, "the gradient"), combiner="replace")


@lowers("SparseReduceSumSparse", "SparseReduceMaxSparse")
def sparse_reduce(
    indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool, node: NodeContext
) -> Results:
    results, reduction = sparse_types(values.dtype, None), "sum" if "Sum" in node.op else "max"
    return typed(sparse.reduce, results, axes, indices, values, shape, reduction=reduction, keep_dims=keep_dims)


@lowers()
def SparseSoftmax(*x: Value) -> Results:
    x = sparse_parts(*x)
    return typed(sparse.softmax, [TensorType(x[1].dtype, x[1].shape)], *x)


@lowers("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def set_operations(*parts: Value, set_operation: str, validate_indices: bool, T: DType, node: NodeContext) -> Results:
    first_parts = 1 if node.op.startswith("Dense") else 3
    results = sparse_types(T, len(parts[0].shape or ()) or None) if first_parts == 1 else _types_like(*parts[:3])
    options = {"first_parts": first_parts, "operation": set_operation, "validate": validate_indices}
    return typed(sets.combine, results, *parts, **options)


@lowers()
def SetSize(*x: Value, validate_indices: bool) -> Value:
    shape = sparse_parts(*x)[2][:-1]
    results = [TensorType(INT64, (None, *shape.static_shape)), vector_type(INT32)]
    indices, sizes = typed(sets.sizes, results, *x, validate=validate_indices)
    return ops.scatter(ops.zeros(shape, INT32), indices, sizes, vectors=True)


def _columns(indices: list[Value], values: list[Value], shapes: list[Value], dense: list[Value]) -> tuple[Results, str]:
    return [*_interleaved(indices, values, shapes), *dense], "S" * len(indices) + "D" * len(dense)


@lowers(ignore=["internal_type"])
def SparseCross(*lists: list[Value], hashed_output: bool, num_buckets: int, hash_key: int) -> Results:
    parts, kinds = _columns(*lists)
    if hashed_output:
        return typed(crosses.hash_seeded, sparse_types(INT64, 2), *parts, kinds=kinds, count=num_buckets, seed=hash_key)
    return typed(crosses.join, sparse_types(STRING, 2), ops.constant(_CROSS_SEPARATOR), *parts, kinds=kinds)


@lowers()
def SparseCrossV2(
    indices: list[Value], values: list[Value], shapes: list[Value], dense: list[Value], separator: Value
) -> Results:
    parts, kinds = _columns(indices, values, shapes, dense)
    return typed(crosses.join, sparse_types(STRING, 2), ops.with_rank(separator, 0), *parts, kinds=kinds)


@lowers()
def SparseCrossHashed(
    indices: list[Value],
    values: list[Value],
    shapes: list[Value],
    dense: list[Value],
    count: Value,
    strong: Value,
    salt: Value,
) -> Results:
    parts, kinds = _columns(indices, values, shapes, dense)
    options = ops.with_rank(count, 0), ops.with_rank(strong, 0), ops.ensure_shape(salt, shape=(2,))
    return typed(crosses.hash_salted, sparse_types(INT64, 2), *options, *parts, kinds=kinds)


@lowers()
def RaggedCross(
    *lists: list[Value],
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> Results:
    by_kind = {"R": lists[:2], "S": lists[2:5], "D": lists[5:]}
    if sorted(input_order) != sorted("".join(kind * len(each[0]) for kind, each in by_kind.items())):
        raise GraphError(f"the input order {input_order!r} does not match the inputs")
    columns = {kind: zip(*each, strict=True) for kind, each in by_kind.items()}
    parts = [part for kind in input_order for part in next(columns[kind])]
    results = [vector_type(INT64 if hashed_output else STRING), vector_type(out_row_splits_type)]
    options = {"kinds": input_order, "ragged": True}
    if hashed_output:
        return typed(crosses.hash_seeded, results, *parts, count=num_buckets, seed=hash_key, **options)
    return typed(crosses.join, results, ops.constant(_CROSS_SEPARATOR), *parts, **options)


@lowers()
def EditDistance(*parts: Value, normalize: bool) -> Results:
    parts = (*sparse_parts(*parts[:3]), *sparse_parts(*parts[3:]))
    rank = parts[0].dims[1]
    result = TensorType(FLOAT32, (None,) * (rank - 1) if rank else None)
    return typed(edit_distance, [result], *parts, normalize=normalize)


def sparse_counts(
    rows: Value, values: Value, weights: Value, outer: Value, minlength: int, maxlength: int, binary_output: bool
) -> Results:
    flat = (ops.reshape(each, [-1]) for each in (rows, values, weights))
    results = sparse_types(weights.dtype, None if outer.size is None else outer.size + 1)
    return typed(sparse.count, results, *flat, outer, least=minlength, most=maxlength, binary=binary_output)


@lowers()
def DenseCountSparseOutput(
    values: Value, weights: Value, *, minlength: int, maxlength: int, binary_output: bool
) -> Results:
    if values.rank not in (1, 2):
        raise ShapeError(f"the values to count must have rank 1 or 2, not {values.type}")
    rows = ops.unsqueeze(ops.iota(ops.dim(values, 0)), axes=(1,) * (values.rank - 1))
    rows, outer = ops.broadcast(rows, ops.shape(values)), ops.vector(ops.sizes(values)[:-1])
    return sparse_counts(rows, values, weights, outer, minlength, maxlength, binary_output)


@lowers()
def SparseCountSparseOutput(
    indices: Value, values: Value, shape: Value, weights: Value, *, minlength: int, maxlength: int, binary_output: bool
) -> Results:
    indices, values, shape = sparse_parts(indices, values, shape)
    return sparse_counts(indices[:, 0], values, weights, shape[:-1][:1], minlength, maxlength, binary_output)
