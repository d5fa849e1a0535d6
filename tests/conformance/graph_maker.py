"""Builds a random TensorFlow graph from a seed. Each method of Maker with @step adds a few nodes to one tensor."""

import math
import os
import random

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import tensorflow.compat.v1 as tf

raw = tf.raw_ops
STEPS = []
MAX_SIZE = 20_000

# Results stay modest, and away from the poles where rounding alone would part two engines.
UNARY = [
    *(tf.tanh, tf.sigmoid, tf.abs, tf.negative, tf.sin, tf.cos, tf.math.erf, tf.atan),
    *(tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign, tf.nn.leaky_relu),
    lambda x: tf.exp(-tf.square(x)),
    lambda x: tf.log1p(tf.abs(x)),
    lambda x: tf.sqrt(tf.abs(x) + 1),
    lambda x: tf.rsqrt(x * x + 0.5),
    lambda x: x * tf.sigmoid(x),
    lambda x: 0.5 * x * (1 + tf.math.erf(x / math.sqrt(2))),
    lambda x: x * tf.nn.relu6(x + 3) / 6,
    lambda x: tf.clip_by_value(x, -0.75, 1.25),
    lambda x: tf.pow(tf.tanh(x), 3),
]
BINARY = [
    *(tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum),
    lambda a, b: a / (tf.abs(b) + 1),
    lambda a, b: tf.squared_difference(tf.tanh(a), b),
    lambda a, b: tf.where_v2(a > b, a, 0.5 * (a + b)),
    lambda a, b: tf.nn.relu(a) - b * tf.nn.relu(-a),
]
ACTIVATIONS = [tf.identity, tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu, tf.tanh, tf.sigmoid]


def step(weight=1, keeps_shape=False, ranks=range(6)):
    def register(method):
        STEPS.append((method, weight, keeps_shape, ranks))
        return method

    return register


def dims(x):
    return x.shape.as_list()


class Maker:
    def __init__(self, seed):
        self.random, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.float64 if self.chance(0.1) else np.float32
        self.depth = 0  # of branches and loops, where no input or variable can be made
        self.pool = []

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def size(self):
        return self.random.choice([1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33])

    def weights(self, shape, scale=1.0):
        return tf.constant((self.arrays.normal(size=shape) * scale).astype(self.dtype))

    def values(self, shape):
        """An input, or a constant. Sizes that are None stay open in an input, and broadcast in a constant."""
        if not self.depth and None not in shape and self.chance(0.4):
            return tf.placeholder(self.dtype, shape)
        return self.weights([size or 1 for size in shape])

    def indices(self, bounds, count, tuples=False):
        """An input, or a constant, of `count` indices. A bound that is None is at least 1."""
        dtype = self.random.choice([np.int32, np.int64])
        if not self.depth and self.chance(0.6):
            return tf.placeholder(dtype, [count, len(bounds)] if tuples else [count])
        drawn = self.arrays.integers(0, [bound or 1 for bound in bounds], (count or 3, len(bounds))).astype(dtype)
        return tf.constant(drawn if tuples else drawn[:, 0])

    def count(self):
        return None if not self.depth and self.chance(0.3) else self.size()

    def updates(self, indices, row):
        """Values for each index, of the shape of `row`, a tensor."""
        if None not in dims(row) and not self.depth and indices.op.type == "Placeholder":
            return tf.placeholder(self.dtype, [dims(indices)[0], *dims(row)])
        steps = tf.sin(tf.cast(tf.range(tf.shape(indices)[0]) + 1, self.dtype))
        return tf.reshape(steps, [-1] + [1] * len(dims(row))) + tf.tanh(row)

    def grow(self, x, count, keep_shape=False):
        for _ in range(count):
            options = [each for each in STEPS if len(dims(x)) in each[3] and (each[2] or not keep_shape)]
            (method, *_), *_ = self.random.choices(options, [each[1] for each in options])
            y = method(self, x)
            if y is not None and len(dims(y)) <= 5 and 0 < math.prod(6 if n is None else n for n in dims(y)) < MAX_SIZE:
                x = y
                if not self.depth:
                    self.pool.append(x)
        return x

    def axis(self, x):
        return self.random.randrange(-len(dims(x)), len(dims(x)))

    @step(6, keeps_shape=True)
    def chain(self, x):
        seen = [x]
        for _ in range(self.random.randint(1, 4)):
            if self.chance():
                x = self.random.choice(UNARY)(x)
            else:
                shape = [size if self.chance(0.7) else 1 for size in dims(x)][self.random.randint(0, len(dims(x))) :]
                twins = [each for each in self.pool if None not in dims(x) and dims(each) == dims(x)]
                other = self.random.choice(seen + twins) if self.chance() else self.values(shape)
                x = self.random.choice(BINARY)(*((x, other) if self.chance(0.7) else (other, x)))
            seen.append(x)
        return x

    @step(2, keeps_shape=True, ranks=range(1, 6))
    def normalise(self, x):
        axis = self.axis(x)
        if self.chance():
            return self.random.choice([tf.nn.softmax, tf.nn.log_softmax])(x, axis=axis)
        if self.chance(0.3):
            return tf.cumsum(tf.tanh(x), axis, exclusive=self.chance(), reverse=self.chance()) / 4
        mean, variance = tf.nn.moments(x, [axis], keep_dims=True)
        return (x - mean) * tf.rsqrt(variance + 0.5)

    @step(2, ranks=range(1, 6))
    def reduce(self, x):
        axes = self.random.sample(range(len(dims(x))), self.random.randint(1, min(2, len(dims(x)))))
        reduce = self.random.choice([tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_logsumexp, tf.reduce_sum])
        return reduce(tf.tanh(x) / 8 if reduce is tf.reduce_sum else x, axes, keepdims=self.chance())

    @step(2, ranks=range(2, 6))
    def transpose(self, x):
        return tf.transpose(x, self.random.sample(range(len(dims(x))), len(dims(x))))

    @step(2)
    def reshape(self, x):
        shape = dims(x)
        if 1 in shape and self.chance():
            return tf.squeeze(x, shape.index(1))
        if len(shape) < 2 or self.chance(0.3):
            return tf.expand_dims(x, self.random.randint(0, len(shape)))
        k = self.random.randrange(len(shape) - 1)
        sizes = [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(shape)]
        merged = tf.reshape(x, [*sizes[:k], sizes[k] * sizes[k + 1], *sizes[k + 2 :]])
        return merged if merged.shape.rank is not None else None

    @step(2, ranks=range(1, 6))
    def subscript(self, x):
        def key(size):
            start = self.random.randrange(size or 1)
            options = [slice(None), slice(None, None, -1), slice(start, None, 2), slice(None, start + 1)]
            return self.random.choice([*options, slice(-1, None, -2), start, -1])

        return x[tuple(key(size) for size in dims(x)[: self.random.randint(1, len(dims(x)))])]

    @step(3, ranks=range(1, 5))
    def rearrange(self, x):
        axis, rank = self.axis(x), len(dims(x))
        size = dims(x)[axis]
        match self.random.randrange(7):
            case 0:
                return tf.concat([x, self.chain(x), x][: self.random.randint(2, 3)], axis)
            case 1:
                return tf.stack([self.chain(x), x], axis)
            case 2:
                return tf.tile(x, [self.random.randint(1, 2) for _ in range(rank)])
            case 3:
                mode = self.random.choice(["CONSTANT", "SYMMETRIC"])
                return tf.pad(x, self.arrays.integers(0, 2, (rank, 2)), mode)
            case 4 if size and size > 1:
                cut = self.random.randrange(1, size)
                first, second = tf.split(x, [cut, size - cut], axis)
                return tf.concat([second, self.chain(first)], axis)
            case 5 if size and size < 6:
                return tf.add_n([self.chain(part) for part in tf.unstack(x, axis=axis)]) / size
        return tf.reverse(x, [axis])

    @step(2, ranks=range(1, 6))
    def gather(self, x):
        if self.chance():
            axis = self.axis(x)
            return tf.gather(x, self.indices([dims(x)[axis]], self.count()), axis=axis)
        depth = self.random.randint(1, len(dims(x)))
        return tf.gather_nd(x, self.indices(dims(x)[:depth], self.count(), tuples=True))

    @step(4, keeps_shape=True, ranks=range(1, 6))
    def scatter(self, x):
        depth = self.random.randint(1, len(dims(x)))
        indices = self.indices(dims(x)[:depth], self.count(), tuples=True)
        updates = self.updates(indices, x[(0,) * depth])
        kind = self.random.choice(["Update", "Add", "Sub", "Min", "Max", None])
        if kind is None:
            return x + tf.scatter_nd(indices, updates, tf.shape(x, out_type=indices.dtype))
        return getattr(raw, f"TensorScatter{kind}")(tensor=x, indices=indices, updates=updates)

    @step(2, ranks=range(1, 6))
    def segments(self, x):
        count, rows = self.random.randint(1, 5), dims(x)[0]
        if rows is None:
            ids = tf.range(tf.shape(x)[0]) % count
        elif self.chance():
            fed = tf.placeholder(tf.int32, [rows]) if self.chance() else np.sort(self.arrays.integers(0, count, rows))
            return self.random.choice([tf.segment_sum, tf.segment_mean, tf.segment_max, tf.segment_min])(x, fed)
        else:
            ids = self.indices([count], rows)
        kind = self.random.choice(["sum", "prod", "max", "min", "mean"])
        return tf.clip_by_value(getattr(tf.math, f"unsorted_segment_{kind}")(tf.tanh(x), ids, count), -9, 9)

    @step(3, ranks=range(1, 5))
    def variable(self, x):
        if None in dims(x)[1:]:
            return None
        shape = [self.size(), *dims(x)[1:]]
        table = tf.Variable(self.weights(shape), use_resource=self.chance())
        if self.chance(0.6):
            indices = self.indices(shape[:1], self.count())
            kind = self.random.choice(["update", "add", "sub", "mul", "div", "min", "max"])
            updates = self.updates(indices, x[0])
            updates = 1 + tf.tanh(updates) / 4 if kind in ("mul", "div") else updates
        else:
            depth = self.random.randint(1, len(shape))
            indices = self.indices(shape[:depth], self.count(), tuples=True)
            kind, updates = (
                self.random.choice(["nd_update", "nd_add", "nd_sub"]),
                self.updates(indices, x[(0,) * depth]),
            )
        return tf.tanh(getattr(tf, f"scatter_{kind}")(table, indices, updates))

    def finish_layer(self, y):
        channels = dims(y)[-1]
        if self.chance(0.7):
            y = (tf.nn.bias_add if len(dims(y)) > 1 and self.chance() else tf.add)(y, self.weights([channels]))
        if len(dims(y)) == 4 and self.dtype == np.float32 and self.chance(0.3):
            scale, offset, mean, spread = (self.weights([channels]) for _ in range(4))
            y = tf.nn.fused_batch_norm(y, scale, offset, mean, spread * spread + 0.5, is_training=False)[0]
        return self.random.choice(ACTIVATIONS)(y)

    @step(4, ranks=range(2, 5))
    def dense(self, x):
        flip_a, flip_b = self.chance(0.2), self.chance(0.3)
        inner = dims(x)[-2 if flip_a else -1]
        if inner is None:
            return tf.tanh(tf.matmul(x, x, transpose_a=flip_a, transpose_b=not flip_a) / 16)
        shape = [self.size(), inner] if flip_b else [inner, self.size()]
        return self.finish_layer(tf.matmul(x, self.values(shape) / math.sqrt(inner), flip_a, flip_b))

    @step(12, ranks=[4])
    def convolve(self, x):
        _, height, width, channels = dims(x)
        if channels is None:
            return None
        window = [self.random.choice([1, 2, 3, 3, 3, 5]) for _ in range(2)]
        window = [window[0]] * 2 if self.chance(0.7) else window
        strides = [1, *[self.random.choice([1, 1, 2])] * 2, 1]
        fits = (height or 1) >= window[0] and (width or 1) >= window[1]
        padding = "VALID" if fits and self.chance() else "SAME"
        scale = 1 / math.sqrt(math.prod(window))
        match self.random.randrange(6):
            case 0 if self.dtype == np.float32:
                return self.random.choice([tf.nn.max_pool, tf.nn.avg_pool])(x, [1, *window, 1], strides, padding)
            case 1:
                weights = self.weights([*window, channels, self.random.randint(1, 2)], scale)
                return self.finish_layer(tf.nn.depthwise_conv2d(x, weights, strides, padding))
        weights = self.weights([*window, channels, self.size()], scale / math.sqrt(channels))
        dilations = 2 if strides[1] == 1 and padding == "SAME" and self.chance(0.2) else 1
        return self.finish_layer(tf.nn.conv2d(x, weights, strides, padding, dilations=dilations))

    def region(self, x):
        self.depth += 1
        y = self.grow(x, self.random.randint(1, 2), keep_shape=True)
        self.depth -= 1
        y.set_shape(x.shape)
        return y

    @step(2, keeps_shape=True)
    def branch(self, x):
        if self.depth > 1:
            return None
        fed = not self.depth and self.chance()
        predicate = tf.placeholder(tf.bool, []) if fed else tf.reduce_mean(x) > 0.1234
        return tf.cond(predicate, lambda: self.region(x), lambda: x if self.chance(0.2) else self.region(x))

    @step(2, keeps_shape=True)
    def loop(self, x):
        if self.depth > 1:
            return None
        if dims(x) and self.chance(0.4):
            y = tf.scan(lambda total, row: tf.tanh(self.region(row) + total / 2), x, tf.zeros_like(x[0]))
            y.set_shape(x.shape)
            return y
        count = tf.placeholder(tf.int32, []) % 4 if not self.depth and self.chance() else self.random.randint(0, 3)
        return tf.while_loop(lambda k, y: k < count, lambda k, y: (k + 1, tf.tanh(self.region(y))), [0, x])[1]


def make_graph(seed):
    """The bytes of a GraphDef, and the names of its outputs."""
    maker, was_v2 = Maker(seed), tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if maker.chance() else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            shape = [maker.size() for _ in range(maker.random.choice([1, 2, 2, 3, 4, 4]))]
            while math.prod(shape) > MAX_SIZE // 4:
                shape[shape.index(max(shape))] //= 2
            opened = [None if maker.chance(0.15 if axis else 0.5) else size for axis, size in enumerate(shape)]
            x = tf.placeholder(maker.dtype, opened, "x")
            maker.pool.append(x)
            ends = [maker.grow(x, maker.random.randint(2, 8))]
            for _ in range(maker.random.randint(0, 2)):
                ends.append(maker.grow(maker.random.choice(maker.pool), maker.random.randint(0, 3)))
            outputs = [tf.identity(end, f"y{k}").name for k, end in enumerate(ends)]
            if tf.global_variables():
                tf.global_variables_initializer()
    finally:
        (tf.enable_control_flow_v2 if was_v2 else tf.disable_control_flow_v2)()
    return graph.as_graph_def().SerializeToString(), outputs
