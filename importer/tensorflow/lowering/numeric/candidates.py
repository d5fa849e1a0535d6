"""The samplers of classes behind sampled softmax and NCE losses. Only their distributions are TensorFlow's."""

from collections.abc import Sequence

import numpy as np

from tfthaw.errors import GraphError, UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType
from tfthaw.importer.tensorflow.lowering.hosted import typed
from tfthaw.importer.tensorflow.lowering.numeric.random import SEEDS, own_source
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import FLOAT32, INT32, INT64
from tfthaw.kernels.host.sampling import candidates


def _true_classes(classes: Value, count: int) -> Value:
    return ops.ensure_shape(classes, shape=(None, count), rule="each example must have num_true classes")


@lowers("LogUniformCandidateSampler", "FixedUnigramCandidateSampler", ignore=SEEDS)
def UniformCandidateSampler(
    classes: Value,
    *,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    node: NodeContext,
    unigrams: tuple[float, ...] = (),
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
) -> Sequence[Value]:
    if range_max < 1 or num_sampled < 1:
        raise GraphError(f"range_max and num_sampled must be positive, not {range_max} and {num_sampled}")
    classes = _true_classes(classes, num_true)
    if node.op.startswith("Fixed"):
        if num_reserved_ids < 0 or num_reserved_ids + len(unigrams) != range_max:
            raise UnsupportedError(f"the unigrams and reserved ids must number range_max, which is {range_max}")
        with np.errstate(all="ignore"):
            weights = np.append(np.zeros(num_reserved_ids), np.array(unigrams, FLOAT32) ** distortion)
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise GraphError("the unigrams must be finite, none negative and not all zero")
        distribution: candidates.Distribution = candidates.Weighted(weights)
    else:
        distribution = (candidates.LogUniform if node.op.startswith("Log") else candidates.Uniform)(range_max)
    seed = own_source(node)([2], distribution="bits", dtype=dtypes.from_name("uint64"))
    results = [
        TensorType(INT64, (num_sampled,)),
        TensorType(FLOAT32, classes.shape),
        TensorType(FLOAT32, (num_sampled,)),
    ]
    return typed(candidates.sample, results, classes, seed, distribution=distribution, count=num_sampled, unique=unique)


@lowers(ignore=SEEDS)
def ComputeAccidentalHits(classes: Value, sampled: Value, *, num_true: int) -> Sequence[Value]:
    classes, sampled = _true_classes(classes, num_true), ops.with_rank(sampled, 1, "the candidates")
    count = ops.dim(sampled, 0)
    distinct, places, _ = ops.unique(ops.concat(sampled, ops.reshape(classes, [-1]), axis=0))
    # Of a candidate that repeats, only the last is hit.
    lasts = ops.scatter(ops.fill(ops.shape(distinct), -1, INT64), places[:count], ops.iota(count), combiner="replace")
    found = ops.gather(lasts, places[count:])
    hits = ops.nonzero(found >= 0)[:, 0]
    penalties = ops.fill(ops.shape(hits), ops.constant(dtypes.finite_range(FLOAT32)[0], FLOAT32))
    return ops.cast(hits // num_true, dtype=INT32), ops.gather(found, hits), penalties
