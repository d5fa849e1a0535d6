"""Patterns that passes and binders replace, and near misses that they must leave alone."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, graph

data = Data(3)
FILTER, DEPTHWISE, POINTWISE = data(3, 3, 5, 9) / 4, data(3, 3, 5, 1), data(1, 1, 5, 5) / 2
MATRIX, BIAS, SCALE = data(6, 9) / 2, data(9), data(9, low=0.5)
RECURRENT = data(15, 9) / 3
GAIN, SHIFT = data(6), data(6)


def case(name, build, *feeds):
    """Once with known sizes, and once with an unknown batch."""
    unknown = [(None, *np.shape(feed)[1:]) if np.ndim(feed) else () for feed in feeds]
    return [graph(name, build, *feeds), graph(name, build, *feeds, shapes=unknown)]


def conv(x, padding="SAME", strides=1):
    return tf.nn.conv2d(x, FILTER, strides, padding)


def batch_norm(y):
    return tf.nn.fused_batch_norm(y, SCALE, BIAS, BIAS / 2, SCALE, is_training=False)[0]


ACTIVATIONS = {
    "relu": tf.nn.relu,
    "relu6": lambda y: tf.nn.relu6(y * 3),
    "clip": lambda y: tf.clip_by_value(y, -0.5, 1.0),
    "crossed-clip": lambda y: tf.minimum(tf.maximum(y, 1.0), -1.0),
    "leaky": tf.nn.leaky_relu,
    "tanh": tf.tanh,
    "swish": lambda y: y * tf.sigmoid(y),
    "steep-swish": lambda y: y * tf.sigmoid(1.702 * y),
    "hard-swish": lambda y: y * (tf.nn.relu6(y + 3) / 6),
    "gelu": lambda y: 0.5 * y * tf.erfc(-y * np.sqrt(0.5)),
    "gelu-erf": lambda y: y * (0.5 * (1 + tf.erf(y / np.sqrt(2)))),
    "gelu-tanh": lambda y: 0.5 * y * (1 + tf.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))),
    "not-gelu": lambda y: y * (0.5 * (1 + tf.erf(y / 1.5))),
    "also-fetched": lambda y: (tf.nn.relu(y), y),
    "gate-fetched": lambda y: (lambda gate: (y * gate, gate))(tf.sigmoid(y)),
}

CASES = []
for name, activation in ACTIVATIONS.items():
    CASES += case(f"dense-{name}", lambda x, f=activation: f(x @ MATRIX + BIAS), data(7, 6))
    CASES.append(graph(f"conv-{name}", lambda x, f=activation: f(batch_norm(conv(x) + BIAS)), data(2, 5, 4, 5)))


def residuals(x):
    y = tf.nn.relu(tf.nn.conv2d(x, POINTWISE, 1, "SAME") + x)
    z = tf.nn.depthwise_conv2d(y, DEPTHWISE, [1] * 4, "SAME") * 0.5 + y
    return tf.nn.conv2d(z, POINTWISE, 1, "SAME") + tf.nn.conv2d(y, POINTWISE, 1, "SAME") + 1, y


def attention(x):
    heads = tf.einsum("btd,dhk->bthk", x, MATRIX.reshape(6, 3, 3)) + BIAS.reshape(3, 3)
    weights = tf.nn.softmax(tf.einsum("bthk,bshk->bhts", heads * 0.5, heads))
    return tf.einsum("bhts,bshk->bthk", weights, heads)


def moments_norm(x, axes=(-1,)):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keep_dims=True), SHIFT, GAIN, 1e-3)


def written_out_norm(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred / tf.sqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5) * GAIN + SHIFT


def misaligned_norm(x):
    """Its statistics broadcast along the wrong axis."""
    centred = x - tf.reduce_mean(x, -1)
    return centred * tf.rsqrt(tf.reduce_mean(tf.square(centred), -1) + 1e-3)


def rnn(x):
    def step(t, state):
        return t + 1, tf.tanh(tf.concat([x[t], state], 1) @ RECURRENT + tf.exp(x[0, :, :1]))

    return tf.while_loop(lambda t, _: t < tf.shape(x)[0], step, (0, tf.zeros([2, 9])))[1]


def messages(x, senders, receivers, weights):
    rows = tf.gather(x, senders)
    return (
        tf.unsorted_segment_sum(tf.gather(x * 2, senders) * weights[:, None], receivers, 5),
        tf.unsorted_segment_max(tf.gather(-x, senders), receivers, 5),
        tf.unsorted_segment_sum(rows * weights[:, None], receivers, 5),
        tf.unsorted_segment_sum(rows * weights, receivers, 5),
        tf.scatter_nd(receivers[:, None], tf.ones_like(rows), [5, 4]),
    )


def computed_messages(x, senders, receivers, edges, attention):
    heads = tf.reshape(x, [-1, 2, 2])
    return (
        tf.unsorted_segment_max(tf.nn.relu(tf.gather(x, senders) - tf.gather(x, receivers)), receivers, 6),
        tf.unsorted_segment_sum(tf.tanh(tf.gather(x, senders) * edges + GAIN[:4]) * attention[:, :1], receivers, 6),
        tf.unsorted_segment_sum(tf.gather(heads, senders) * attention[:, :, None], receivers, 6),
        tf.unsorted_segment_sum(tf.gather(heads, senders) * attention[:, None, :], receivers, 6),
    )


def bags(ids, segments):
    table = tf.tile(MATRIX, [1, 40])
    means, sums = (
        tf.sparse.segment_mean(table, ids, segments),
        tf.sparse.segment_sum(-table, ids, segments, num_segments=7),
    )
    return means[:, :9], sums[:, :9]


def views(x):
    first, second = tf.split(tf.transpose(x, [0, 2, 1]), 2, 1)
    mirrored = tf.pad(first[:, ::-1], [[0, 0], [1, 2], [2, 0]], "REFLECT")
    return tf.reshape(first * second[..., :1], [-1, 2]) + 1, mirrored, tf.concat([x[:, 1], x[:, 0] * x[:, 2]], 1)


PADDING = [[0, 0], [1, 2], [0, 1], [0, 0]]
CASES += [
    *case("residuals", residuals, data(2, 4, 4, 5)),
    *case(
        "pad-then-conv",
        lambda x: (conv(tf.pad(x, PADDING), "VALID"), conv(tf.pad(x, PADDING), strides=2)),
        data(1, 4, 5, 5),
    ),
    *case("pad-with-ones", lambda x: conv(tf.pad(x, PADDING, constant_values=1)), data(1, 4, 5, 5)),
    *case("broadcast-residual", lambda x: x @ MATRIX + x[:, :1], data(3, 6)),
    *case(
        "one-filter-two-scales",
        lambda x: (x @ MATRIX * SCALE, x @ MATRIX / SCALE - BIAS, BIAS - x @ MATRIX),
        data(3, 6),
    ),
    *case("attention", attention, data(2, 4, 6)),
    *case("moments-norm", moments_norm, data(2, 3, 6)),
    *case("instance-norm", lambda x: moments_norm(x, (1,)), data(2, 3, 6)),
    *case("two-axis-norm", lambda x: moments_norm(x, (1, 2)), data(2, 3, 6)),
    *case("written-out-norm", written_out_norm, data(4, 6)),
    *case("misaligned-norm", misaligned_norm, data(4, 4)),
    *case("rnn", rnn, data(5, 2, 6)),
    *case("messages", messages, data(6, 4), [5, 0, 0, 3], [1, 1, 4, 0], data(4)),
    graph("messages", messages, data(6, 4), [6, 0, 0, 3], [1, 1, 4, 0], data(4)).failing(),
    *case("computed", computed_messages, data(6, 4), data.indices(6, 9), data.indices(5, 9), data(9, 4), data(9, 2)),
    graph("computed", computed_messages, data(6, 4), [1], [-1], data(1, 4), data(1, 2)).failing(),
    *case("bags", bags, data.indices(6, 100), np.sort(data.indices(3, 100)) * 2),
    graph("bags", bags, data.indices(6, 100), data.indices(3, 100)).failing(),
    *case("views", views, data(2, 4, 6)),
    *case("ones-that-broadcast", lambda x: x * np.ones([3, 4], "float32"), data(1, 4)),
]
