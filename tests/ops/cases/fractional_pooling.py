"""Fractional pooling, with seeds."""

from itertools import product

from tests.ops.table import Data, op

data = Data(33)
SEEDED = {"deterministic": True, "seed": 7, "seed2": 11}

CASES = [
    op(name, data(2, 9, 8, 2), pooling_ratio=[1, 1.44, 2.5, 1], pseudo_random=pseudo, overlapping=overlapping, **SEEDED)
    for name, pseudo, overlapping in product(("FractionalMaxPool", "FractionalAvgPool"), (False, True), (False, True))
]
CASES += [
    op("FractionalAvgPool", data(1, 7, 4, 1, dtype="int32"), pooling_ratio=[1, 1.5, 2, 1], **SEEDED),
    op("FractionalMaxPool", data(1, 7, 4, 1), pooling_ratio=[1, 1.5, 1, 1]).but(random=True),
    op("FractionalMaxPool", data(1, 2, 4, 1), pooling_ratio=[1, 3, 1, 1]).failing(),
]
