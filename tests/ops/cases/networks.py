"""Activations, biases, losses and normalisations, with their gradients."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import FLOATS, Data, apply, array, const, graph, op

data = Data(33)
EDGES = array([-np.inf, -100, -20, -1e-6, -0.0, 0, 1e-6, 6, 7, 20, 100, np.inf, np.nan])
CASES = []

for name in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"):
    CASES += [op(name, data(2, 4, dtype=dtype, low=-8, high=8)) for dtype in FLOATS]
    CASES += [op(name, EDGES), op(name, data()), op(name, data(0, 2))]
    CASES += [op(f"{name}Grad", data(8, dtype=dtype), data(8, dtype=dtype)) for dtype in ("float32", "float64")]
    CASES += [op(f"{name}Grad", data(11), EDGES[1:-1]), op(f"{name}Grad", data(2), data(3)).failing()]
CASES += [op(name, data(8, dtype=dtype)) for name in ("Relu", "Relu6") for dtype in ("int8", "int32", "uint8")]
CASES += [op("LeakyRelu", data(8), alpha=alpha) for alpha in (0.0, -0.5, 3.0)]
CASES += [op("LeakyReluGrad", data(8), data(8), alpha=0.7), op("ReluGrad", data(2), data(1)).failing()]

for shape in ((2, 3), (2, 3, 3), (1, 3, 2, 3), (1, 3, 1, 2, 3), (0, 3)):
    for data_format in ("NHWC", "NCHW"):
        CASES.append(op("BiasAdd", data(*shape), const(data(3)), data_format=data_format))
        CASES.append(op("BiasAddGrad", data(*shape), data_format=data_format))
CASES += [
    *(op("BiasAdd", data(2, 2, dtype=each), data(2, dtype=each)) for each in ("float16", "int32", "complex64")),
    op("BiasAddV1", data(2, 2, 3), data(3)),
    op("BiasAdd", data(2, 3), data(2)).failing(),
    op("BiasAdd", data(2, 3), data(1)).failing(),
    op("BiasAdd", data(2, 3), data(1, 3)).failing(),
    *(op("L2Loss", data(*shape)) for shape in ((), (0,), (3, 4))),
    op("L2Loss", data(3, dtype="float16")),
]

for name in ("Softmax", "LogSoftmax"):
    CASES += [op(name, data(2, 4, dtype=dtype)) for dtype in FLOATS]
    CASES += [op(name, data(*shape)) for shape in ((5,), (2, 1, 3), (0, 3), (2, 0))]
    CASES += [op(name, [[1000, 0, -1000], [0, -np.inf, 1], [np.inf, 0, 1], [np.nan, 0, 1]]), op(name, 1.0).failing()]
for shapes in (
    ((3, 4), (3, 4)),
    ((3, 4), (1, 4)),
    ((1, 4), (3, 4)),
    ((3, 4), (4,)),
    ((3, 1), (3, 4)),
    ((0, 2), (0, 2)),
):
    CASES.append(op("SoftmaxCrossEntropyWithLogits", data(*shapes[0]), data(*shapes[1], low=0)))
SPARSE = "SparseSoftmaxCrossEntropyWithLogits"
CASES += [
    op("SoftmaxCrossEntropyWithLogits", data(3, 4), data(2, 4)).failing(),
    op("SoftmaxCrossEntropyWithLogits", data(2, 3, dtype="float64"), data(2, 3, dtype="float64")),
    op(SPARSE, data(3, 4), [3, 0, 1]),
    op(SPARSE, data(2, 3, dtype="float16"), array([2, 2], "int64")),
    op(SPARSE, [[0, -np.inf, 1]], [2]),
    op(SPARSE, data(0, 4), data.indices(4, 0)),
    *(op(SPARSE, data(2, 4), labels).failing() for labels in ([0, 4], [-1, 0], [0])),
]


def statistics(channels=3):
    return data(channels), data(channels), data(channels), data(channels, low=0.1)


def batch_norm(name, x, *vectors, **attrs):
    """Without the outputs that TensorFlow leaves unfilled."""
    case = op(name, x, *(vectors or statistics()), **attrs)
    return case.but(build=lambda *fed: case.build(*fed)[: 5 if attrs.get("is_training", True) else 3])


def batch_norm_gradient(name, shape, dtype="float32", **attrs):
    reserve = [data()] * name.endswith("V3")
    return op(name, data(*shape, dtype=dtype), data(*shape, dtype=dtype), *statistics()[1:], *reserve, **attrs)


for training in (False, True):
    mode = {"is_training": training, "epsilon": 0.01}
    for version in ("", "V2", "V3"):
        CASES.append(batch_norm(f"FusedBatchNorm{version}", data(2, 2, 2, 3), **mode))
        CASES.append(batch_norm_gradient(f"FusedBatchNormGrad{version}", (2, 2, 2, 3), **mode))
    for data_format, shape in (("NCHW", (2, 3, 2, 2)), ("NDHWC", (2, 1, 2, 2, 3)), ("NCDHW", (1, 3, 2, 2, 2))):
        CASES.append(batch_norm("FusedBatchNormV3", data(*shape), data_format=data_format, **mode))
        if training or data_format == "NDHWC":
            CASES.append(batch_norm_gradient("FusedBatchNormGradV3", shape, data_format=data_format, **mode))
    CASES += [
        *(batch_norm("FusedBatchNormV3", data(2, 2, 1, 3, dtype=dtype), **mode) for dtype in FLOATS[:2]),
        batch_norm_gradient("FusedBatchNormGradV3", (2, 2, 1, 3), "float16", **mode),
        batch_norm("FusedBatchNormV3", data(2, 2, 1, 3), exponential_avg_factor=0.25, **mode),
        batch_norm("FusedBatchNormV3", data(1, 1, 1, 3), **mode),
        batch_norm("FusedBatchNormV3", data(2, 2, 1, 2), **mode).failing(),
    ]
CASES += [
    batch_norm("FusedBatchNorm", data(2, 2, 1, 3), data(3), data(3), data(0), data(0)),
    batch_norm("FusedBatchNormV3", data(2, 2, 1, 3), *map(const, statistics()), is_training=False),
    graph(
        "FusedBatchNormV3",
        lambda *fed: apply("FusedBatchNormV3", *fed, is_training=False)[0],
        data(0, 2, 1, 3),
        *statistics(),
    ),
    graph(
        "_FusedBatchNormEx",
        lambda side, *fed: apply("_FusedBatchNormEx", *fed, [side], activation_mode="Relu", is_training=False)[0],
        *(data(2, 2, 1, 4), data(2, 2, 1, 4), *statistics(4)),
        reference=lambda side, *fed: tf.nn.relu(apply("FusedBatchNormV3", *fed, is_training=False)[0] + side),
    ),
]
for scaled in (False, True):
    attrs = {"variance_epsilon": 0.01, "scale_after_normalization": scaled}
    x, mean, variance = data(2, 2, 1, 3), data(3), data(3, low=0.1)
    CASES += [
        op("BatchNormWithGlobalNormalization", x, mean, variance, data(3), data(3), **attrs).but(producer=8),
        op("BatchNormWithGlobalNormalizationGrad", x, mean, variance, data(3), data(*x.shape), **attrs).but(producer=8),
    ]

for attrs in ({}, {"depth_radius": 0}, {"depth_radius": 2, "bias": 2.0, "alpha": 0.1, "beta": 0.75}):
    CASES += [op("LRN", data(1, 2, 1, 7), **attrs), op("LRNGrad", *(data(1, 2, 1, 7) for _ in range(3)), **attrs)]
CASES += [op("LRN", data(1, 1, 2, 3, dtype="float16")), op("LRN", data(0, 1, 2, 3)), op("LRN", data(2, 3)).failing()]
