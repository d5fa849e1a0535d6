"""Sparse and ragged tensors, sets and feature crosses."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import FLOATS, Data, apply, array, const, graph, op

data = Data(7)


def longs(values):
    return array(values, "int64")


def sparse(*shape, dtype="float32", density=0.5, shuffled=False):
    indices = np.argwhere(data.rng.random(shape) < density)
    return data.rng.permutation(indices) if shuffled else indices, data(len(indices), dtype=dtype), longs(shape)


def lists(*tensors):
    return tuple(zip(*tensors, strict=True))


EMPTY = sparse(3, 4, density=0)
OUTSIDE = longs([[0, 0], [3, 1]]), data(2), longs([3, 4])
CASES = []

for dtype in ("float32", "int64", "bool", object):
    indices, values, shape = sparse(5, 3, dtype=dtype, density=0.3)
    CASES += [
        op("SparseToDense", indices, shape, values, data(dtype=dtype)),
        op("SparseFillEmptyRows", indices, values, shape, data(dtype=dtype)),
        op("SparseReorder", *sparse(3, 2, 4, dtype=dtype, shuffled=True)),
        op("SparseConcat", *lists(sparse(3, 2, dtype=dtype), sparse(3, 4, dtype=dtype)), concat_dim=-1),
        op("SparseSlice", indices, values, shape, longs([1, 1]), longs([3, 9])),
        op("SparseSplit", longs(0), indices, values, shape, num_split=3),
    ]
CASES += [
    op("SparseToDense", [1, 3], const([5]), 1.5, 0.0),
    op("SparseToDense", 2, [4], 7, -1),
    op("SparseToDense", EMPTY[0], EMPTY[2], EMPTY[1], 1.0),
    op("SparseToDense", [3, 1, 3], [5], data(3), 0.0, validate_indices=False),
    *(op("SparseToDense", bad, [5], data(2), 0.0).failing() for bad in ([3, 1], [1, 1], [1, 5], [-1, 0], [1, 2, 3])),
    op("SparseFillEmptyRows", *EMPTY, 9.0),
    op("SparseFillEmptyRows", *sparse(0, 2), 9.0),
    op("SparseFillEmptyRows", *sparse(6, 2, 2, density=0.2, shuffled=True), 9.0),
    op("SparseFillEmptyRows", *sparse(3, 2, density=1, shuffled=True), 9.0),
    op("SparseFillEmptyRows", *sparse(6), 9.0),
    op("SparseFillEmptyRows", *OUTSIDE, 9.0).failing(),
    *(op(f"{kind}FillEmptyRowsGrad", longs([3, 0]), data(5)) for kind in ("Sparse", "Ragged")),
    op("SparseReorder", *EMPTY),
    op("SparseConcat", *lists(sparse(2, 4), EMPTY, sparse(1, 4)), concat_dim=0),
    op("SparseConcat", *lists(sparse(2, 3), EMPTY), concat_dim=0).failing(),
    op("SparseSlice", *sparse(3, 4), longs([5, 0]), longs([1, 2])),
    op("SparseSplit", longs(-1), *sparse(2, 7), num_split=2),
    op("SparseSplit", longs(0), *sparse(2, 7), num_split=3).failing(),
]

indices, _, shape = sparse(2, 3, 4)
for wanted in ([6, 4], [-1], [4, -1, 2], [2, 3, 4]):
    CASES += [op("SparseReshape", indices, shape, each) for each in (longs(wanted), const(wanted, "int64"))]
CASES += [op("SparseReshape", indices, shape, longs(bad)).failing() for bad in ([5, 5], [-1, 5], [-1, -1], [-2, -12])]
CASES += [op("SparseReshape", EMPTY[0], longs([0, 4]), longs(wanted)) for wanted in ([-1, 2], [0])]

for reduction in ("Sum", "Mean", "SqrtN"):
    name, rows, ids = f"SparseSegment{reduction}", [4, 0, 0, 2, 1], [0, 0, 0, 2, 2]
    CASES += [
        *(op(name, data(5, 3, dtype=dtype), rows, ids) for dtype in FLOATS),
        op(name, data(5), longs(rows), longs(ids)),
        op(name, data(5, 2), longs([]), longs([])),
        op(name, data(4, 2), rows, ids).failing(),
        op(name, data(5, 2), rows, ids[::-1]).failing(),
        op(f"{name}WithNumSegments", data(5, 2, 2), rows, ids, 5),
        op(f"{name}WithNumSegments", data(5, 2), longs([]), longs([]), const(2)),
        op(f"{name}WithNumSegments", data(5, 2), rows, ids, 2).failing(),
        op(f"{name}Grad", data(3, 2), rows, ids, 6),
        op(f"{name}GradV2", data(3, 2), rows, ids, 6),
        op(f"{name}GradV2", data(3, 2), rows, ids, 4).failing(),
    ]
CASES.append(op("SparseSegmentSum", data(5, 2, dtype="int32"), [1, 1], [1, 1]))

for dtype in ("float32", "int32", "complex64"):
    a, b = sparse(3, 4, dtype=dtype), sparse(3, 4, dtype=dtype)
    CASES += [
        op("SparseTensorDenseAdd", *a, data(3, 4, dtype=dtype)),
        op("SparseTensorDenseMatMul", *a, data(4, 2, dtype=dtype)),
        op("SparseTensorDenseMatMul", *a, data(2, 3, dtype=dtype), adjoint_a=True, adjoint_b=True),
        *(op("SparseAdd", *a, *b, np.real(array(threshold, dtype))) for threshold in (0, 2)),
        op("SparseReduceSum", *a, const(1)),
    ]
a, b = sparse(2, 3, 4), sparse(2, 3, 4)
CASES += [
    op("SparseTensorDenseAdd", *a, data(2, 3, 5)).failing(),
    op("SparseTensorDenseAdd", *OUTSIDE, data(3, 4)).failing(),
    op("SparseTensorDenseMatMul", *EMPTY, data(4, 2)),
    op("SparseTensorDenseMatMul", *EMPTY, data(5, 2)).failing(),
    op("SparseTensorDenseMatMul", *OUTSIDE, data(4, 2)).failing(),
    op("SparseAdd", *EMPTY, *sparse(3, 5), 0.0).failing(),
    op(
        "SparseAddGrad",
        data(3),
        longs([[0, 1], [1, 1]]),
        longs([[0, 0], [1, 0], [1, 1]]),
        longs([[0, 0], [0, 1], [1, 1]]),
    ),
    op("SparseSliceGrad", data(2), longs([[0, 1], [1, 1], [1, 2]]), longs([1, 1]), longs([[0, 0], [0, 1]])),
    *(op(f"SparseSparse{name}", *a, *b) for name in ("Maximum", "Minimum")),
    *(op("SparseSoftmax", *x) for x in (a, EMPTY, sparse(3, 4, shuffled=True), sparse(3, 4, dtype="float64"))),
]
for name in ("Add", "Mul", "Div"):
    CASES += [op(f"SparseDenseCwise{name}", *a, data(*shape, low=1)) for shape in ((2, 3, 4), (3, 1), (4,))]
    CASES.append(op(f"SparseDenseCwise{name}", *a, data(5)).failing())
for name in ("Sum", "Max", "SumSparse", "MaxSparse"):
    CASES += [
        op(f"SparseReduce{name}", *a, const([-1])),
        op(f"SparseReduce{name}", *a, [0, 2], keep_dims=True),
        op(f"SparseReduce{name}", *sparse(4, 2, density=0.3, shuffled=True), const(1)),
        op(f"SparseReduce{name}", *a, const([0, 1, 2])),
        op(f"SparseReduce{name}", *a, const(3)).failing(),
    ]

for weights, binary in ((data(0), False), (data(5), False), (data(0, dtype="int32"), True)):
    values, indices = [1, 1, 7, 0, 2], longs([[0, 0], [0, 1], [0, 2], [2, 0], [2, 1]])
    CASES += [
        op("SparseBincount", indices, values, longs([4, 3]), 3, weights, binary_output=binary),
        op("SparseBincount", longs(range(5))[:, None], values, longs([5]), const(3), weights, binary_output=binary),
        op("RaggedBincount", longs([0, 3, 3, 5]), values, 3, weights, binary_output=binary),
    ]
CASES.append(op("RaggedBincount", longs([0, 1]), [-1], 3, data(0)).failing())

for operation in ("a-b", "b-a", "intersection", "union"):
    a, b, dense = sparse(3, 4, dtype=object), sparse(3, 5, dtype=object), data(3, 2, dtype=object)
    CASES += [
        op("DenseToDenseSetOperation", data.indices(5, 2, 2, 4), data.indices(5, 2, 2, 3), set_operation=operation),
        op("DenseToSparseSetOperation", dense, *b, set_operation=operation),
        op("SparseToSparseSetOperation", *a, *b, set_operation=operation),
    ]
CASES += [
    op("DenseToDenseSetOperation", [[1]], [[2]], set_operation="intersection"),
    op("DenseToDenseSetOperation", [[1]], [[2], [3]], set_operation="union").failing(),
    op("SetSize", *sparse(2, 3, 6, dtype="int32")),
    op("SetSize", *sparse(4, 3, dtype=object)),
    op("SetSize", *sparse(4, 3, dtype="int32", shuffled=True)).failing(),
]

SPARSE_COLUMNS = lists(sparse(4, 3, dtype=object, density=0.7), sparse(4, 2, dtype="int64", density=0.8))
COLUMNS = *SPARSE_COLUMNS, (data(4, 2, dtype=object), data(4, 1, dtype="int64"))
STRING_COLUMNS = *SPARSE_COLUMNS, COLUMNS[3][:1]  # a strong hash of dense integers kills TensorFlow
WORD_COLUMNS = [part[:1] for part in COLUMNS]
for hashed, count in ((False, 0), (True, 0), (True, 100)):
    attrs, dtype = (
        {"hashed_output": hashed, "num_buckets": count, "hash_key": 956888297470},
        "int64" if hashed else "string",
    )
    ragged = (data(5, dtype=object), data(4, dtype="int64")), (longs([0, 2, 3, 3, 5]), longs([0, 1, 2, 3, 4]))
    CASES += [
        op("SparseCross", *(COLUMNS if hashed else WORD_COLUMNS), out_type=dtype, internal_type=dtype, **attrs),
        op(
            "RaggedCross",
            *ragged,
            *COLUMNS,
            input_order="DRSSRD",
            out_values_type=dtype,
            out_row_splits_type="int64",
            **attrs,
        ),
    ]
CASES += [
    op("SparseCrossV2", *COLUMNS, b"+"),
    op("SparseCrossV2", *SPARSE_COLUMNS, (data(3, 1, dtype=object),), b"+").failing(),
    op("SparseCrossHashed", *COLUMNS, longs(1000), False, longs([1, 2])),
    op("SparseCrossHashed", *STRING_COLUMNS, longs(0), True, longs([137, 173])),
]

OUTER, INNER = longs([0, 2, 2, 3]), longs([0, 1, 4, 6])
UNKNOWN = const(-1, "int64")


def to_tensor(shape, values, default, *partitions, kinds=None):
    kinds = kinds or ["ROW_SPLITS"] * len(partitions)
    return op("RaggedTensorToTensor", shape, values, default, partitions, row_partition_types=kinds)


def through_variant(batched):
    def build(outer, inner, values):
        packed = apply("RaggedTensorToVariant", [outer, inner], values, batched_input=batched)
        ranks = {"input_ragged_rank": 2 - batched, "output_ragged_rank": 2}
        return apply("RaggedTensorFromVariant", packed, Tvalues=values.dtype, **ranks)

    return graph("RaggedTensorToVariant", build, OUTER, INNER, data(6, 2))


def mapped(splits, values):
    rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    return tf.map_fn(lambda row: row[1:] * 2, rows, fn_output_signature=tf.RaggedTensorSpec([None], values.dtype, 0))


BY_IDS = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
CASES += [
    op("RaggedRange", [0, 5, 8, 3], [3, 5, 1, 0], [1, 1, -3, 1]),
    op("RaggedRange", const(0, "int64"), longs([2, 0, 3]), const(1, "int64"), Tsplits="int32"),
    op("RaggedRange", 0.5, 2.0, 0.4),
    op("RaggedRange", longs([]), longs(1), longs(1)),
    op("RaggedRange", [0], [3], [0]).failing(),
    op("RaggedRange", [0, 1], [3, 4, 5], 1).failing(),
    op("RaggedGather", (INNER,), data(6, dtype=object), [2, 0, 2], OUTPUT_RAGGED_RANK=1),
    op("RaggedGather", (OUTER, INNER), data(6, 2), [[1, 0], [2, 0]], OUTPUT_RAGGED_RANK=3),
    op("RaggedGather", (INNER.astype("int32"),), data(6), longs([]), OUTPUT_RAGGED_RANK=1),
    op("RaggedGather", (OUTER, INNER), data(6), 0, OUTPUT_RAGGED_RANK=1),
    op("RaggedGather", (INNER,), data(6), [3], OUTPUT_RAGGED_RANK=1).failing(),
    op("RaggedTensorToSparse", (OUTER,), data(3, dtype=object)),
    op("RaggedTensorToSparse", (OUTER, INNER), data(6, 2, 2)),
    op("RaggedTensorToSparse", (longs([0, 0]),), data(0, 3)),
    op("RaggedTensorToSparse", (INNER,), data(5)).failing(),
    to_tensor(UNKNOWN, data(6, dtype=object), b"pad", INNER),
    to_tensor(UNKNOWN, data(6, 2), data(2), OUTER, INNER),
    to_tensor(const([-1, 2], "int64"), data(6), 0.0, INNER),
    to_tensor([4, -1, 2], data(6), 0.0, OUTER.astype("int32"), INNER.astype("int32")),
    to_tensor(UNKNOWN, data(0), 0.0, longs([0])),
    to_tensor(longs([2, 3]), data(0), 1.0, longs([0, 0])),
    to_tensor(UNKNOWN, data(4), 0.0, longs(4), longs([0, 0, 2]), longs([0, 2, 2, 2]), kinds=BY_IDS),
    op("RaggedFillEmptyRows", longs([0, 2, 2]), data(3), longs(5), 9.0),
    op("RaggedFillEmptyRows", longs([5]), data(1), longs(5), 9.0).failing(),
    through_variant(True),
    through_variant(False),
    graph("RaggedTensorFromVariant", mapped, INNER, data(6)),
]

COUNTED, NO_WEIGHTS = array([3, 1, 1, 0, 7, 3]), const([], "int64")
for weights, attrs in [
    (NO_WEIGHTS, {"binary_output": False}),
    (NO_WEIGHTS, {"binary_output": True, "maxlength": 4, "minlength": 9}),
    (array([1, 2, -2, 0.5, 4, 8]), {"binary_output": False, "minlength": 12}),
]:
    in_rows = weights if weights is NO_WEIGHTS else weights.reshape(2, 3)
    places = longs([[0, 0], [0, 1], [0, 2], [2, 0], [2, 3], [2, 4]])
    CASES += [
        op("DenseCountSparseOutput", COUNTED, weights, **attrs),
        op("DenseCountSparseOutput", COUNTED.reshape(2, 3), in_rows, **attrs),
        op("SparseCountSparseOutput", places, COUNTED, longs([4, 5]), weights, **attrs),
        op("SparseCountSparseOutput", longs(range(6))[:, None], COUNTED, longs([9]), weights, **attrs),
        op("RaggedCountSparseOutput", longs([0, 3, 3, 6, 6]), COUNTED, weights, **attrs),
    ]
CASES += [
    op("DenseCountSparseOutput", np.zeros((2, 0), "int64"), NO_WEIGHTS, binary_output=False),
    op("DenseCountSparseOutput", [1, -1], NO_WEIGHTS, binary_output=False).failing(),
]

# Sets large enough for each way of sorting them, and operands that cannot simply be merged.
long_sets = data.indices(90, 2, 70) - 40, data.indices(90, 2, 50)
twice = longs([[1, 1], [0, 0], [1, 1], [1, 0]])
CASES += [
    *(op("DenseToDenseSetOperation", *long_sets, set_operation=name) for name in ("union", "b-a")),
    op("DenseToDenseSetOperation", [[b"ab", b"", b"\xff", b"a"]], [[b"a\0", b"ab", b"B"]], set_operation="union"),
    op("DenseToDenseSetOperation", array([[200, 3]], "uint8"), array([[3, 90]], "uint8"), set_operation="union"),
    op("DenseToDenseSetOperation", data.indices(5, 2, 0), data.indices(5, 2, 3), set_operation="union"),
    op("SparseToSparseSetOperation", *(sparse(5, 3, 2, dtype="int64", density=0.2) * 2), set_operation="union"),
    op("SetSize", *sparse(3, 4, dtype="int64", density=0)),
    op("SparseSplit", longs(1), *sparse(3, 11, 2, shuffled=True), num_split=4),
    op("SparseSplit", longs(0), *EMPTY, num_split=3),
    op("SparseSliceGrad", data(3), twice, longs([1, 0]), longs([[0, 1], [0, 1], [0, 0]])),
    op("SparseSliceGrad", data(1), twice, longs([1, 0]), longs([[5, 5]])).failing(),
    op("SparseFillEmptyRows", *sparse(3, 2, density=1), 9.0),
]

# Operands that are out of order are merged all the same.
unordered = *sparse(3, 4, shuffled=True), *sparse(3, 4, shuffled=True)
CASES += [op("SparseAdd", *unordered, 0.0), op("SparseSparseMaximum", *unordered)]

# The gradient of a sum walks once through all three, whether or not they are in order.
for counts in (6, 7, 9), (9, 2, 5), (0, 4, 6), (3, 3, 0):
    rows = [data.indices(3, count, 2, dtype="int64") for count in counts]
    ordered = [each[np.lexsort(each.T[::-1])] for each in rows]
    CASES += [op("SparseAddGrad", data(counts[2]), *each) for each in (rows, ordered)]
CASES += [
    op("SparseAddGrad", data(3), longs([[1], [1], [0]]), longs([[0], [1]]), longs([[1], [1], [0]])),
    op("SparseAddGrad", data(2), longs([[0], [2]]), longs([[1]]), longs([[0], [1], [2]])).failing(),
    op("SparseAddGrad", data(1), longs([[0, 0]]), longs([[1]]), longs([[0, 0]])).failing(),
]
