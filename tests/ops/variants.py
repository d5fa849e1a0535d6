"""Helpers for the cases of ops whose operands have a layout."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import apply, graph


def steps(*spatial):
    return [1, *spatial, 1]


def channels_first(name, *inputs, images, shapes=(), results=(0,), **attrs):
    """The op in NCHW, from operands and attributes in NHWC: TensorFlow's CPU runs only the latter.

    `images` are the positions of the operands with a layout, and `shapes` of those that are such an operand's shape.
    """
    rank = inputs[images[0]].ndim
    first, last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
    moved = {key: np.take(attrs[key], first).tolist() for key in ("strides", "dilations", "ksize") if key in attrs}
    if "explicit_paddings" in attrs:
        moved["explicit_paddings"] = np.reshape(attrs["explicit_paddings"], (-1, 2))[first].ravel().tolist()
    moved["data_format"] = "CHANNELS_FIRST" if name == "Conv" else "NCHW" if rank == 4 else "NCDHW"

    def arrange(items, order, transpose, take):
        return [
            transpose(x, order) if k in images else take(x, order) if k in shapes else x for k, x in enumerate(items)
        ]

    def reference(*fed):
        outputs = tf.nest.flatten(apply(name, *arrange(fed, last, tf.transpose, tf.gather), **attrs))
        return [tf.transpose(y, first) if k in results else y for k, y in enumerate(outputs)]

    feeds = arrange(inputs, first, np.transpose, lambda shape, order: np.int32(shape)[order])
    return graph(name, lambda *fed: tf.nest.flatten(apply(name, *fed, **attrs | moved)), *feeds, reference=reference)
