"""Shapes, layout, slices, blocks, diagonals and positions."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import FLOATS, Data, apply, const, graph, op

data = Data(2)
NAN, INF = np.nan, np.inf
KINDS = ["float32", FLOATS[1], "int64", "bool", "complex64", object]


def i64(value):
    return np.array(value, "int64")


def both(name, x, *operands, **attrs):
    """With the operands after the first as constants, and fed."""
    return [op(name, x, *map(const, operands), **attrs), op(name, x, *operands, **attrs)]


def failing(cases):
    return [case.failing() for case in cases]


def retired(name, current, producer, *inputs):
    return op(name, *inputs).but(producer=producer, reference=op(current, *inputs).build)


def in_place(name, *feeds):
    """On a copy, or TensorFlow would change the feed before it is recorded."""
    return graph(name, lambda x, *others: apply(name, apply("DeepCopy", x), *others), *feeds, shapes=[None] * 3)


NONE = np.zeros(0, "int32")
CASES = []

for dtype in KINDS:
    x = data(2, 3, 2, dtype=dtype)
    one = data(dtype=dtype)
    CASES += [
        op("Transpose", x, const([2, 0, 1])),
        op("ConcatV2", (x, data(2, 1, 2, dtype=dtype)), const(-2)),
        op("Pack", (x, x), axis=-1),
        op("Unpack", x, num=3, axis=1),
        op("Tile", x, const([1, 2, 2])),
        op("Fill", [2, 3], one),
        op("ZerosLike", x),
        op("PadV2", x, const([[0, 1], [2, 0], [0, 0]]), one),
        op("ReverseV2", x, const([0, -1])),
        op("OneHot", [1, -1, 3, 0], const(3), one, data(dtype=dtype)),
        op("TensorStridedSliceUpdate", x, const([1]), const([2]), const([1]), data(1, 3, 2, dtype=dtype)),
        op("Unique", data(9, dtype=dtype) if dtype != "complex64" else [0.0, NAN, -0.0, NAN, INF, 1, INF]),
    ]
    if dtype is not object:
        CASES += [op("MatrixDiagV3", x, const([-1, 1]), -1, -1, one), op("MatrixBandPart", x, i64(1), i64(0))]

for x in (data(2, 3), data(), data(3, 0)):
    CASES += [op(name, x) for name in ("Shape", "Size", "Rank", "OnesLike", "ZerosLike", "Squeeze")]
    CASES += [op("Shape", x, out_type=tf.int64), op("ShapeN", (x, data(4))), op("Pack", (x,)), op("ExpandDims", x, -1)]

CASES += [
    *both("Reshape", data(2, 6), [3, -1, 2]),
    *both("Reshape", data(2, 0), [0, -1]),
    *both("Reshape", data(1, 1), NONE),
    op("Reshape", data(2, 2), 4),
    *failing([op("Reshape", data(2, 3), shape) for shape in ([4, -1], [-1, -1], [-2, -3], [5])]),
    op("Squeeze", data(1, 2, 1)),
    op("Squeeze", data(1, 2, 1), squeeze_dims=[-1, 2]),
    op("Squeeze", data(1, 2), squeeze_dims=[1]).failing(),
    op("ExpandDims", data(2, 3), const([1])),
    op("ExpandDims", data(2), 2).failing(),
    op("Transpose", data(2, 3, 4), i64([1, 2, 0])),
    op("Transpose", data(2, 3), [-1, 0]),
    op("Transpose", data(2, 3), [0, 0]).failing(),
    op("ConjugateTranspose", data(2, 3, dtype="complex64"), const([1, 0])),
    op("ConjugateTranspose", data(2, 3), const([1, 0])),
    op("Concat", const(1), (data(2, 0), data(2, 3), data(2, 1))),
    op("ConcatV2", (data(2, 3), data(1, 3)), 0),
    op("ConcatV2", (data(2, 3), data(1, 2)), const(0)).failing(),
    op("ConcatOffset", const(1), ([2, 3, 4], [2, 5, 4], [2, 1, 4])),
    op("ConcatOffset", const(-1), ([2, 3], [3, 3])).failing(),
    graph("ParallelConcat", lambda a, b: tf.parallel_stack([a, b]), data(2, 3), data(2, 3)),
    op("Pack", (data(2), data(3))).failing(),
    op("Unpack", data(2, 3), num=3, axis=-1),
    op("Unpack", data(2, 0), num=2),
    op("Unpack", data(2, 3), num=3).failing(),
    op("Split", const(-1), data(2, 6), num_split=3),
    op("Split", 0, data(0, 2), num_split=2),
    op("Split", const(0), data(5), num_split=2).failing(),
    *both("SplitV", data(2, 6), [1, -1, 0], 1, num_split=3),
    op("SplitV", data(4), i64([3, 1]), const(0), num_split=2),
    op("SplitV", data(4), [3, 2], const(0), num_split=2).failing(),
    op("SplitV", data(4), [-1, -1], const(0), num_split=2).failing(),
    op("SplitV", data(4), [5, -1], const(0), num_split=2).failing(),
    *both("Slice", data(4, 5), [1, 2], [-1, 2]),
    *both("Slice", data(4, 5), [4, 0], [0, -1]),
    op("Slice", data(), NONE, NONE),
    *failing([op("Slice", data(4), [begin], [size]) for begin, size in ((3, 2), (-1, 1), (5, -1), (0, -2))]),
    *both("Pad", data(2, 3), [[1, 0], [0, 2]]),
    op("Pad", data(0, 2, dtype="int8"), i64([[1, 1], [0, 0]])),
    op("Pad", data(2), [[-1, 0]]).failing(),
    op("Pad", data(2, 2), [[1, 0]]).failing(),
    *both("Tile", data(2, 3), [2, 0]),
    op("Tile", data(), NONE),
    op("Tile", data(2), [-1]).failing(),
    op("TileGrad", data(4, 6), [2, 3]).but(
        producer=2, reference=lambda x, _: tf.reduce_sum(tf.reshape(x, [2, 2, 3, 2]), [0, 2])
    ),
    op("Fill", i64([0, 2]), 1.5),
    op("Fill", NONE, 7),
    op("Fill", [-1], 7).failing(),
    op("Empty", [2, 3], dtype=tf.float32, init=True),
    *[op("OnesLike", data(2, dtype=dtype)) for dtype in ("bool", "complex64", "float16", "uint8")],
    *[op("Range", *each) for each in ((1, 9, 3), (5, -2, -2), (3, 3, -1), (0.0, 1.0, 0.1), (1.0, -1.0, -0.3))],
    op("Range", i64(2**40), i64(2**40 + 5), i64(2)),
    op("Range", *map(np.float64, (0.5, 2, 0.25))),
    op("Range", const(0), const(4), const(1)),
    *failing([op("Range", *each) for each in ((0, 4, 0), (4, 0, 1), (0, 4, -1), (0.0, INF, 1.0))]),
    *[op("LinSpace", 1.0, -2.5, count) for count in (1, 2, 7)],
    op("LinSpace", np.float64(0), np.float64(1), const(i64(4))),
    op("LinSpace", 0.0, 1.0, 0).failing(),
    *both("BroadcastTo", data(3, 1), [2, 3, 4]),
    op("BroadcastTo", data(1), [2, 0]),
    op("BroadcastTo", data(3), [2, 2]).failing(),
    op("BroadcastTo", data(1, 3), [3]).failing(),
    *both("Reverse", data(2, 3, 2), [True, False, True]),
    op("ReverseV2", data(2, 3), NONE),
    op("ReverseV2", data(0, 3), [0]),
    op("ReverseV2", data(2, 3), [1, -1]).failing(),
    *both("ReverseSequence", data(3, 4, 2), [0, 4, 2], seq_dim=1),
    op("ReverseSequence", data(4, 2, 3), i64([1, 3, 4]), seq_dim=0, batch_dim=2),
    *failing([op("ReverseSequence", data(2, 3), lengths, seq_dim=1) for lengths in ([1, 4], [-1, 1], [1], [1, 1, 1])]),
    *both("Roll", data(3, 5), [1, -7, 1], [0, -1, 0]),
    *both("Roll", data(4), 6, 0),
    op("Roll", data(0, 2), [1], const([0])),
    op("Roll", data(3), [1], [1]).failing(),
    *[in_place(name, data(4, 2), [3, -4, 5], data(3, 2)) for name in ("InplaceUpdate", "InplaceAdd", "InplaceSub")],
    in_place("InplaceAdd", data(4, 2), [0], data(1, 3)).failing(),
    op("DataFormatDimMap", [[0, 1], [-1, 2]]),
    op("DataFormatDimMap", 4, src_format="NDHWC", dst_format="NCDHW"),
    op("DataFormatVecPermute", [1, 2, 3, 4]),
    op("DataFormatVecPermute", data(4, 2, dtype="int64"), src_format="NCHW", dst_format="HWNC"),
    op("DataFormatVecPermute", [1, 2], dst_format="WNCH"),
    op("DataFormatVecPermute", [1, 2, 3]).failing(),
]

for mode, most in (("REFLECT", 2), ("SYMMETRIC", 3)):
    CASES += [
        *both("MirrorPad", data(3, 4), [[most, 1], [0, 2]], mode=mode),
        op("MirrorPad", data(3), [[most + 1, 0]], mode=mode).failing(),
        *both("MirrorPadGrad", data(4 + most, 6), [[most, 1], [0, 2]], mode=mode),
        op("MirrorPadGrad", data(4), [[3, 0]], mode=mode).failing(),
    ]

for name in ("BroadcastArgs", "BroadcastGradientArgs"):
    pairs = (([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 3], [3]), (NONE, [2, 0]), ([1, 0], [1]), (NONE, NONE))
    CASES += [*(op(name, *pair) for pair in pairs), op(name, [2, 3], [2]).failing()]


def strided(key):
    """The operands and masks that stand for a subscript."""
    rows, masks = [], dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0)
    for k, item in enumerate(key):
        if isinstance(item, slice):
            rows.append((item.start or 0, item.stop or 0, 1 if item.step is None else item.step))
            flags = (item.start is None, item.stop is None, False, False, False)
        else:
            rows.append((item, item + 1, 1) if isinstance(item, int) else (0, 0, 1))
            flags = (False, False, item is ..., item is None, isinstance(item, int))
        masks = {mask: bits | flag << k for (mask, bits), flag in zip(masks.items(), flags, strict=True)}
    return np.array(rows, "int32").reshape(-1, 3).T, masks


def assigned(name, initial, key, value):
    (begin, end, strides), masks = strided(key)

    def build(begin, value):
        variable = tf.Variable(initial, use_resource=name.startswith("Resource"))
        if name == "StridedSliceAssign":
            return apply(name, variable, begin, end, strides, value, **masks)
        with tf.control_dependencies([apply(name, variable.handle, begin, end, strides, value, **masks)]):
            return variable.read_value()

    return graph(name, build, begin, value, shapes=[None, None])


S = np.s_
cube = data(3, 4, 2)
for key in (
    S[1:, ::2],
    S[-1, ..., None],
    S[None, ::-1, 2, None],
    S[..., -9:9],
    S[2:-9:-2, 3:1],
    S[:, 9:0:-3, 0],
    S[0, 1, -2],
    S[:, :, :, ...],
    (),
):
    (begin, end, strides), masks = strided(key)
    part = data(*cube[key].shape)
    CASES += [
        *both("StridedSlice", cube, begin, end, strides, **masks),
        op("StridedSlice", cube, i64(begin), i64(end), const(i64(strides)), **masks),
        op("StridedSliceGrad", list(cube.shape), begin, end, const(strides), part, **masks),
        op("TensorStridedSliceUpdate", cube, const(begin), const(end), const(strides), part, **masks),
        assigned("StridedSliceAssign", cube, key, part),
        assigned("ResourceStridedSliceAssign", cube, key, part),
    ]
for key in (S[3,], S[:, -5], S[0, 0, 0, 0], S[..., 0, ...], S[::0,]):
    (begin, end, strides), masks = strided(key)
    CASES.append(op("StridedSlice", cube, begin, end, const(strides), **masks).failing())
CASES += [
    op("StridedSlice", cube, [1], [0], const([1]), begin_mask=1, end_mask=1, shrink_axis_mask=1),
    op("StridedSlice", cube, [1], [2], const([1]), new_axis_mask=1, shrink_axis_mask=1),
    op("StridedSlice", cube, [1], [0], const([-1]), shrink_axis_mask=1).failing(),
    op("StridedSlice", cube, [0, 0], [1], const([1])).failing(),
    op("StridedSlice", data(), [0], [0], const([1]), new_axis_mask=1),
    op("StridedSliceGrad", [4], [0], [2], const([1]), data(3)).failing(),
    assigned("ResourceStridedSliceAssign", cube, S[1:, 0], data(2)),
    assigned("ResourceStridedSliceAssign", cube, S[1:, 0], data(1, 2, 1)),
    assigned("ResourceStridedSliceAssign", data(), S[None,], data(1)),
    assigned("ResourceStridedSliceAssign", cube, S[1:, 0], data(3)).failing(),
]

CASES += [
    op("SpaceToBatchND", data(2, 3, 4, 2), const([2, 3]), const([[1, 0], [0, 2]])),
    op("SpaceToBatchND", data(1, 4), const([2]), [[0, 0]]),
    op("SpaceToBatchND", data(0, 2, 1, 2), const([2]), const([[1, 1]])),
    op("SpaceToBatchND", data(1, 3, 1), const([2]), [[0, 0]]).failing(),
    op("BatchToSpaceND", data(12, 2, 2, 1), const([2, 3]), const([[1, 0], [0, 2]])),
    op("BatchToSpaceND", data(2, 2), const([2]), [[2, 2]]),
    *failing([op("BatchToSpaceND", data(2, 2), const([2]), crops) for crops in ([[3, 2]], [[-1, 0]])]),
    op("BatchToSpaceND", data(3, 2), const([2]), const([[0, 0]])).failing(),
    op("SpaceToBatch", data(1, 3, 4, 2), const([[0, 1], [1, 1]]), block_size=2),
    op("BatchToSpace", data(4, 2, 3, 2), const([[0, 1], [1, 1]]), block_size=2),
    op("SpaceToDepth", data(1, 3, 2, 1), block_size=2).failing(),
    op("DepthToSpace", data(1, 2, 2, 6), block_size=2).failing(),
]
for name, image in (("SpaceToDepth", data(2, 4, 6, 2)), ("DepthToSpace", data(2, 2, 3, 8))):

    def through_nhwc(x, name=name):
        return tf.transpose(apply(name, tf.transpose(x, [0, 2, 3, 1]), block_size=2), [0, 3, 1, 2])

    CASES += [
        op(name, image, block_size=2),
        op(name, image.transpose(0, 3, 1, 2), block_size=2, data_format="NCHW").but(reference=through_nhwc),
    ]

CASES += [
    *[op("Diag", data(*shape)) for shape in ([3], [2, 3], [0])],
    *[op("DiagPart", data(*shape)) for shape in ([3, 3], [2, 3, 2, 3])],
    op("DiagPart", data(2, 3, 3, 2)).failing(),
    *[op("MatrixDiag", data(*shape)) for shape in ([3], [2, 2], [2, 0])],
    *[op("MatrixDiagPart", data(*shape)) for shape in ([2, 3], [2, 3, 2], [0, 2])],
    op("MatrixDiagPart", data(3)).failing(),
    op("MatrixSetDiag", data(2, 3, 2), data(2, 2)),
    op("MatrixSetDiag", data(3, 2), data(3)).failing(),
    *[op("MatrixBandPart", data(3, 4), *band) for band in ((-1, 0), (0, -1), (1, 2), (-1, -1))],
    op("MatrixBandPart", [[NAN, INF], [NAN, 1]], const(0), const(0)),
    op("MatrixBandPart", data(2, 2), 3, 0).failing(),
    retired("BatchMatrixDiag", "MatrixDiag", 13, data(2, 2)),
    retired("BatchMatrixDiagPart", "MatrixDiagPart", 13, data(2, 2, 2)),
    retired("BatchMatrixSetDiag", "MatrixSetDiag", 13, data(2, 2, 2), data(2, 2)),
    retired("BatchMatrixBandPart", "MatrixBandPart", 13, data(2, 3, 3), i64(1), i64(0)),
    *[op("MatrixDiagV2", data(2), const(1), *sizes, 9.0) for sizes in ((-1, -1), (2, -1), (-1, 4), (4, 3))],
    *failing([op("MatrixDiagV2", data(2), const(1), *sizes, 9.0) for sizes in ((1, -1), (4, 4))]),
    op("MatrixDiagV3", data(0), const(-1), -1, -1, 9.0),
    op("MatrixDiagPartV3", data(2, 3), 3, 0.0).failing(),
    op("MatrixDiagPartV3", data(2, 3), [1, 0], 0.0).failing(),
]
for version, attrs in [("V2", {})] + [("V3", {"align": a}) for a in ("LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")]:
    for k, packed in (([-2, 1], [4, 3]), ([1, 3], [3, 3]), ([-2, -1], [2, 2]), (-1, [2])):
        CASES += [
            op("MatrixDiagPart" + version, data(2, 3, 4), const(k), 9.0, **attrs),
            op("MatrixSetDiag" + version, data(2, 3, 4), data(2, *packed), const(k), **attrs),
            op("MatrixDiag" + version, data(*packed), const(k), const(3), const(4), 9.0, **attrs),
        ]

grid = data.indices(2, 6, 2, 3)
CASES += [
    *[op("Where", x) for x in (data(2, 3, dtype="bool"), [0.0, NAN, -0.0, 2], data(0, 2), data(4, dtype="complex64"))],
    *[op("OneHot", data.indices(4, 2, 3, dtype="uint8"), 3, 1.0, 0.0, axis=axis) for axis in (0, 1, -1)],
    op("OneHot", 1, 0, 1, 0),
    op("OneHot", [1], -1, 1, 0).failing(),
    op("Unique", NONE, out_idx=tf.int64),
    op("Unique", data(2, 2)).failing(),
    op("UniqueWithCounts", data.indices(4, 12)),
    op("UniqueV2", data.indices(3, 7), NONE),
    *[op("UniqueV2", grid[:, 0, :2], const([axis])) for axis in (0, -1)],
    op("UniqueWithCountsV2", grid[:, :1].astype("float32"), [0], out_idx=tf.int64),
    op("UniqueWithCountsV2", data(2, 9, dtype=object), const([1])),
    op("ListDiff", [3, 1, 4, 1, 5, 3], [1, 9]),
    op("ListDiff", [1.0, NAN, 0], [NAN, -0.0], out_idx=tf.int64),
    op("ListDiff", data(6, dtype=object), data(2, dtype=object)),
    op("ListDiff", [2, 2], NONE),
    op("ListDiff", NONE, [1]),
    op("InvertPermutation", [2, 0, 3, 1]),
    op("InvertPermutation", NONE),
    *failing([op("InvertPermutation", order) for order in ([0, 0], [0, 2], [-1, 0])]),
    *both("UnravelIndex", [0, 23, 7], [2, 3, 4]),
    op("UnravelIndex", i64(5), i64([2, 3])),
    op("UnravelIndex", [6], [2, 3]).failing(),
    op("UnravelIndex", [0], [2, 0]).failing(),
]
CASES.append(op("StridedSliceGrad", [1, 0, 2], [-1], [0], const([1]), np.zeros((0, 2), "float32"), shrink_axis_mask=1))

CASES += [
    op("UniqueV2", [[0.0, 1], [np.nan, 1], [-0.0, 1], [np.nan, 1], [1, 0]], const([0])),
    op("UniqueWithCountsV2", [[b"a", b"bc"], [b"ab", b"c"], [b"a", b"bc"]], const([0])),
]
