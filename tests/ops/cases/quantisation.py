"""Fake quantisation with its gradients, and conversions to and from quantised integers."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, apply, const, graph, op

data = Data(35)
TIES = np.arange(-24, 24, dtype="float32").reshape(4, 4, 3) / 8
LOWS, HIGHS = [-1.0, 0.25, -2.5], [1.0, 2.0, -0.5]
CASES = []

for attrs in ({}, {"num_bits": 4, "narrow_range": True}, {"num_bits": 2}, {"num_bits": 16}):
    for low, high in ((-1.0, 1.0), (0.3, 2.0), (-1.875, 1.875)):
        CASES += [
            op("FakeQuantWithMinMaxArgs", TIES, min=low, max=high, **attrs),
            op("FakeQuantWithMinMaxVars", TIES, low, high, **attrs),
        ]
    CASES += [
        op("FakeQuantWithMinMaxVarsPerChannel", TIES, const(LOWS), const(HIGHS), **attrs),
        op("FakeQuantWithMinMaxArgsGradient", TIES + 5, TIES, min=-1.0, max=2.0, **attrs),
        op("FakeQuantWithMinMaxVarsGradient", TIES + 5, TIES, -1.0, 2.0, **attrs),
        op("FakeQuantWithMinMaxVarsPerChannelGradient", TIES + 5, TIES, LOWS, HIGHS, **attrs),
    ]
CASES += [
    op("FakeQuantWithMinMaxVars", data(4), 0.0, 0.0),
    op("FakeQuantWithMinMaxVars", data(0, 2), const(-1.0), const(1.0)),
    op("FakeQuantWithMinMaxVarsGradient", data(4), data(4), 0.0, 0.0),
    op("FakeQuantWithMinMaxVarsPerChannel", data(3, 2), [0.0, -1], [0.0, 1]),
    op("FakeQuantWithMinMaxVarsPerChannelGradient", data(3, 2), data(3, 2), [0.0, -1], [0.0, 1]),
    op("FakeQuantWithMinMaxVarsPerChannel", data(3, 2), LOWS, HIGHS).failing(),
    op("FakeQuantWithMinMaxArgs", data(3), min=1.0, max=1.0).failing(),
    op("FakeQuantWithMinMaxArgs", data(3), num_bits=17).failing(),
]

for given in (False, True):
    for attrs in (
        {},
        {"signed_input": False},
        {"narrow_range": True, "num_bits": 3},
        {"round_mode": "HALF_UP", "num_bits": 4},
    ):
        CASES.append(op("QuantizeAndDequantizeV2", TIES, -2.0, 1.75, range_given=given, **attrs))
    CASES += [
        op("QuantizeAndDequantizeV3", TIES, -1.0, 2.0, 5, range_given=given),
        op("QuantizeAndDequantizeV3", TIES, LOWS, HIGHS, 8, range_given=given, axis=2),
        op("QuantizeAndDequantizeV3", data(3, 4), LOWS, HIGHS, 3, range_given=given, axis=0),
        op("QuantizeAndDequantizeV4", np.zeros(3), np.float64(0), np.float64(0), range_given=given),
        op("QuantizeAndDequantize", TIES, range_given=given, input_min=-1.0, input_max=2.0, num_bits=4).but(
            producer=21
        ),
    ]
CASES += [
    op("QuantizeAndDequantizeV2", data(3), 1.0, -1.0, range_given=True).failing(),
    op("QuantizeAndDequantizeV4Grad", TIES + 5, TIES, -1.0, 2.0),
    op("QuantizeAndDequantizeV4Grad", TIES + 5, TIES, LOWS, HIGHS, axis=2),
]


def round_trip(x, low, high, kind, round_mode="HALF_AWAY_FROM_ZERO", **attrs):
    def build(*fed):
        levels, low, high = apply("QuantizeV2", *fed, T=kind, round_mode=round_mode, **attrs)
        return tf.bitcast(levels, kind.name[1:]), low, high, apply("Dequantize", levels, low, high, **attrs)

    return graph("QuantizeV2", build, x, low, high, shapes=[[None] * x.ndim, None, None])


def weights(kind, low, high, **attrs):
    levels = data(12, dtype=kind.name[1:], high=128)
    return graph(
        "Dequantize",
        lambda: apply("Dequantize", tf.constant(levels.astype(kind.as_numpy_dtype), kind), low, high, **attrs),
    )


for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
    for kind in (tf.quint8, tf.qint8, tf.quint16, tf.qint16):
        CASES += [round_trip(TIES, -2.0, 1.75, kind, mode=mode), weights(kind, -0.7, 1.3, mode=mode)]
    CASES += [
        round_trip(TIES, 0.5, 2.0, tf.quint8, mode=mode),
        round_trip(TIES / 100, 0.0, 0.0, tf.qint8, mode=mode),
        weights(tf.qint32, -1e6, 2e6, mode=mode).but(atol=0.25),  # float32 has steps of 0.125 at this range's end
        weights(tf.quint8, 0.5, 0.5, mode=mode),
    ]
CASES += [
    round_trip(TIES, -2.0, 1.75, tf.qint8, "HALF_TO_EVEN", mode="SCALED", narrow_range=True),
    round_trip(TIES, LOWS, HIGHS, tf.qint8, mode="SCALED", axis=2),
    round_trip(data(3, 4), LOWS, HIGHS, tf.quint8, mode="MIN_COMBINED", axis=0),
    round_trip(TIES, 1.0, -1.0, tf.quint8).failing(),
    weights(tf.quint8, -1.0, 1.0, dtype=tf.bfloat16),
]
