"""The ops behind sampled losses. Samples are compared by their frequencies."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import apply, graph, op

classes = np.int64([[0, 3], [4, 4], [1, 2]])
SAMPLERS = {
    "UniformCandidateSampler": {},
    "LogUniformCandidateSampler": {},
    "FixedUnigramCandidateSampler": {"unigrams": [1.0, 4.0, 9.0, 2.0], "distortion": 0.75, "num_reserved_ids": 1},
}


def cases_of(name, attrs):
    def draw(x, count, unique=False):
        return apply(name, x, num_true=2, num_sampled=count, unique=unique, range_max=5, seed=1, **attrs)

    def frequencies(x):
        return tf.reduce_mean(tf.one_hot(draw(x, 20000)[0], 5), 0)

    return [
        graph(name, lambda x: draw(x, 3)[1], classes),
        graph(name, frequencies, classes, atol=0.02, rtol=0),
        graph(name, lambda x: tf.size(tf.unique(draw(x, 4, unique=True)[0])[0]), classes),
    ]


CASES = [case for item in SAMPLERS.items() for case in cases_of(*item)]
CASES += [
    op("ComputeAccidentalHits", classes, np.int64(sampled), num_true=2)
    for sampled in ([4, 7, 0, 3], [9], [4, 3, 4, 3, 3])
]
