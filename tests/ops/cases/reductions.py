"""Reductions, scans, orderings and histograms."""

import ml_dtypes
import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, array, const, graph, op

data = Data(3)
NAN, INF = np.nan, np.inf
ODD = array([[1, NAN, 2], [NAN, 1, 2], [NAN, NAN, NAN], [-INF, -INF, -INF], [INF, 1, INF], [NAN, -INF, NAN]])
NONE = np.zeros(0, "int32")

CASES = []

for name in ("Sum", "Mean", "Prod", "Min", "Max", "EuclideanNorm", "All", "Any"):
    dtype = "bool" if name in ("All", "Any") else "float32"
    CASES += [
        op(name, data(2, 3, 4, dtype=dtype), const([0, -1])),
        op(name, data(2, 3, 4, dtype=dtype), const(1, "int64"), keep_dims=True),
        op(name, data(2, 3, dtype=dtype), [1, 0]),
        op(name, data(2, 3, dtype=dtype), const(NONE)),
        op(name, data(dtype=dtype), NONE),
        op(name, data(0, 3, dtype=dtype), const([0])),
        op(name, data(0, 3, dtype=dtype), const([1])),
        op(name, data(2, 3, dtype=dtype), [2]).failing(),
    ]
    if dtype != "bool":
        others = ["float16", ml_dtypes.bfloat16, "float64", "int8", "uint8", "int32", "int64"]
        others += [] if name in ("Min", "Max") else ["complex64"]
        CASES += [op(name, data(2, 3, dtype=other), const(1)) for other in others]
        CASES += [op(name, ODD, const(1)), op(name, data(2, 0, dtype="int32"), const(1))]
CASES += [
    op("Mean", array([100, 100, 101], "int8"), const(0)),
    op("Mean", [2**31 - 1, 2**31 - 1], const(0)),
    graph("Sum", tf.reduce_sum, data(2, 3), shapes=[None]),
    graph("logsumexp", lambda x: tf.reduce_logsumexp(x, 1), data(2, 3), shapes=[(None, 3)]),
    graph("moments", lambda x: tf.nn.moments(x, [0, 1]), data(2, 3, 4), shapes=[(None, None, 4)]),
]

for name in ("ArgMax", "ArgMin"):
    CASES += [op(name, data(3, 4, dtype=dtype), const(-1)) for dtype in ("float16", "float64", "uint8", "bool")]
    CASES += [
        op(name, data(2, 3, 4), 1, output_type=tf.int32),
        op(name, [[3, 1, 3, 1], [0, 0, 0, 0]], const(1, "int64")),
        op(name, data(5), const(0), output_type=tf.int16 if name == "ArgMax" else tf.int32),
        op(name, ODD, const(1)),
        op(name, data(0, 3), const(1)),
        op(name, data(0, 3), const(0)).failing(),
        op(name, data(3), 1).failing(),
    ]

for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
    for exclusive in (False, True):
        CASES += [op(name, data(2, 4, 2), const(1), exclusive=exclusive, reverse=back) for back in (False, True)]
    others = ["float16", "float64"] + ([] if "Log" in name else ["int32", "uint8", "complex64"])
    CASES += [op(name, data(2, 3, dtype=dtype), -1) for dtype in others]
    CASES += [op(name, data(0, 2), const(0), exclusive=True), op(name, data(3), 1).failing()]
    CASES += [op(name, array([[-INF, -INF, 1], [1, INF, 2]]), const(1))]

CASES += [op("Cumsum", data(100, dtype=dtype), const(0)).exactly() for dtype in ("float16", ml_dtypes.bfloat16)]

CASES += [op("TopKV2", data(2, 6, dtype=dtype), const(3)) for dtype in ("float16", "float64", "uint8", "int64")]
CASES += [
    op("TopKV2", data(2, 2, 5), 5),
    op("TopKV2", [1, 3, 1, 3, -(2**31), 1], const(4)),
    op("TopKV2", data(3, 200, dtype="int8"), const(7)),
    op("TopKV2", data(2, 300), const(5)),
    op("TopKV2", array([[0, 1] * 40 + [2]], "float32"), const(3)),
    op("TopKV2", [-INF, 0.0, INF, -0.0], const(4)),
    op("TopKV2", data(2, 5), const(1), sorted=False),
    op("TopKV2", data(5), const(2, "int64"), index_type=tf.int64),
    op("TopKV2", data(2, 5), 0),
    op("TopKV2", data(0, 5), const(2)),
    op("TopKV2", data(3), 4).failing(),
    op("TopKV2", data(3), -1).failing(),
    op("TopK", data(2, 5), k=2).but(producer=6, reference=lambda x: tf.nn.top_k(x, 2)),
    op("ApproxTopK", data(2, 6), k=2).but(shapes=[(2, 6)]),
    op("ApproxTopK", data(6, 2), k=2, reduction_dimension=0, is_max_k=False).but(
        shapes=[(6, 2)], reference=lambda x: [tf.sort(x, 0)[:2], tf.argsort(x, 0)[:2]]
    ),
    op("NthElement", data(2, 5), const(1)),
    op("NthElement", data(5, dtype="int32"), 3, reverse=True),
    op("NthElement", data(5), 5).failing(),
    op("NthElement", data(5), -1).failing(),
    op("InTopK", data(6, 4), data.indices(4, 6), k=2),
    op("InTopKV2", [[1.0, 1, 1], [1, 2, 3], [1, 2, 3], [3, NAN, 1], [3, -INF, 1]], [2, 3, -1, 0, 0], 1),
    op("InTopKV2", data(3, 4), data.indices(4, 3, dtype="int64"), const(0, "int64")),
    op("InTopKV2", data(0, 4), NONE, 2),
    op("Bucketize", [[-INF, 0, 0.1], [1, 7, NAN]], boundaries=[0, 0.1, 1, 1, 5]),
    op("Bucketize", array([0.1, 0.10000001], "float64"), boundaries=[0.1]),
    op("Bucketize", data(6, dtype="int64"), boundaries=[-2.5, 0, 3]),
    op("Bucketize", 2, boundaries=[]),
    op("Bucketize", data(0, 2), boundaries=[1]),
    op("Bucketize", data(2), boundaries=[1, 0]).failing(),
    op("Bincount", data.indices(7, 3, 4), const(5), const([], "int32")),
    op("Bincount", data.indices(5, 9), 6, data(0)),
    op("Bincount", data.indices(5, 2, 4), 5, data(2, 4, dtype="float64")),
    op("Bincount", NONE, 2, data(0)),
    op("Bincount", [1], 0, data(0)),
    op("Bincount", [1, -1], 2, data(0)).failing(),
    op("Bincount", [1], -1, data(0)).failing(),
    op("Bincount", [1, 0], 2, data(3)).failing(),
    op("DenseBincount", data.indices(6, 8), 4, data(8)),
    op("DenseBincount", data.indices(6, 3, 5), const(4), const([], "int64")),
    op("DenseBincount", data.indices(6, 3, 5, dtype="int64"), array(4, "int64"), data(3, 5)),
    op("DenseBincount", data.indices(6, 3, 5), 4, data(0), binary_output=True),
    op("DenseBincount", 1, 3, data(0)),
    op("DenseBincount", [[1, -1]], 3, data(0)).failing(),
    graph("bincount", tf.math.bincount, data.indices(6, 9), shapes=[(None,)]),
    op("HistogramFixedWidth", [[-1, 0, 1.5], [2, 5, INF]], [0.0, 5], const(5)),
    op("HistogramFixedWidth", data(20, dtype="int32"), [-5, 6], 4, dtype=tf.int64),
    op("HistogramFixedWidth", data(0), [0.0, 1], 2),
    op("HistogramFixedWidth", data(3), [1.0, 1], 2).failing(),
    op("HistogramFixedWidth", data(3), [0.0, 1], 0).failing(),
    op("HistogramFixedWidth", [NAN], [0.0, 1], 2).failing(),
]

for name in ("LowerBound", "UpperBound"):
    CASES += [
        op(name, [[0, 3, 3, 9], [1, 2, 3, 4]], [[3, -1, 10], [2, 4, 0]]),
        op(name, const([[0.0, 1, 1, INF]]), [[1, -INF, INF, NAN]], out_type=tf.int64),
        op(name, data(2, 0), data(2, 3)),
        op(name, data(2, 1), data(3, 1)).failing(),
    ]

CASES += [
    *(op("NthElement", data(2, 3, 50, dtype=dtype), const(20)) for dtype in ("float32", "float16", "int8")),
    *(op("NthElement", data(2, 40), n, reverse=reverse) for n in (0, 39) for reverse in (False, True)),
    op("NthElement", data(0, 40), 3),
    op("InTopKV2", [[1.0, INF], [INF, 1], [NAN, 1], [3e38, -3e38]], [0, 0, 0, 1], 2),
    op("InTopKV2", data(2, 0), [0, 1], 1),
]

CASES += [
    op("Bucketize", np.append(data(20), array([NAN, INF, -INF, 1], "float32")), boundaries=[-1, 0, 1, 1, INF]),
    op("NthElement", data(800, 3, dtype="int8"), const(1)),
]
