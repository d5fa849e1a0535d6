"""Tensor lists, optionals and TensorArrays, alone and in loops."""

from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, apply, graph

data = Data(3)
F = {"element_dtype": tf.float32}
rows = data(4, 2)


def case(name, build, *feeds, **options):
    """With sizes that are unknown until the run."""
    return graph(name, build, *feeds, shapes=[[None] * np.ndim(feed) for feed in feeds], **options)


def unstack(x, shape=-1):
    return apply("TensorListFromTensor", x, shape)


def reserve(count, shape=-1):
    return apply("TensorListReserve", shape, count, **F)


def empty(shape=-1, capacity=-1, dtype=tf.float32):
    return apply("EmptyTensorList", shape, capacity, element_dtype=dtype)


def stack(items, shape=-1, **attrs):
    return apply("TensorListStack", items, shape, **F | attrs)


def get(items, index, shape=-1):
    return apply("TensorListGetItem", items, index, shape, **F)


def pop(items, dtype=tf.float32):
    return apply("TensorListPopBack", items, -1, element_dtype=dtype)


put, push, length = (partial(apply, "TensorList" + name) for name in ("SetItem", "PushBack", "Length"))
join = partial(apply, "TensorListConcatLists", **F)


def old_versions(x, item):
    first = unstack(x)
    second = put(first, 1, item)
    return stack(put(first, 2, item)), stack(put(second, 0, -item)), stack(second), stack(first)


def nested(x):
    _, inner = pop(push(empty(dtype=tf.variant), unstack(x)), tf.variant)
    return stack(inner)


def concat_with_gap(x, leading):
    return apply("TensorListConcatV2", put(put(reserve(3), 0, x), 2, x[:1]), -1, leading, **F)


def optional(flag, x):
    value = tf.cond(flag, lambda: apply("OptionalFromValue", [x]), lambda: apply("OptionalNone"))
    return apply("OptionalHasValue", value), apply(
        "OptionalGetValue", value, output_types=[tf.float32], output_shapes=[None]
    )


CASES = [
    *[case("get", lambda x, k: get(unstack(x), k), rows, k, fails=k in (4, -1)) for k in (0, 3, 4, -1)],
    *[case("set", lambda x, k: stack(put(unstack(x), k, -x[0])), rows, k, fails=k != 2) for k in (2, 4, -1)],
    *[
        case("round_trip", lambda x: stack(unstack(x), element_dtype=x.dtype), data(3, dtype=dtype))
        for dtype in ("int64", "bool", object, "complex64")
    ],
    case("versions", old_versions, rows, data(2)),
    case("nested", nested, rows),
    case("unset", lambda n: get(reserve(n, [2]), 1), 3),
    case("unset", lambda n: get(reserve(n, [-1, 2]), 1, [3, -1]), 3),
    case("unset", lambda x: get(put(reserve(3), 0, x), 1), rows),
    case("unset", lambda x: stack(put(reserve(3), 1, x)), rows),
    case("unset", lambda shape: stack(reserve(2, shape)), [3, 1]),
    case("unset", lambda n: get(reserve(n), 1), 3).failing(),
    case("unset", lambda n: stack(reserve(n, [-1])), 0).failing(),
    case("unset", lambda n: stack(reserve(n), [2]), 0),
    case("reserve", lambda n: length(reserve(n)), -1).failing(),
    case("misfit", lambda x: stack(put(reserve(2, [3]), 0, x)), data(2)).failing(),
    case("misfit", lambda x, shape: stack(unstack(x, shape)), rows, [3]).failing(),
    case("ragged", lambda x: [get(put(unstack(x), 0, x), k) for k in (0, 1)], rows),
    case("ragged", lambda x, y: stack(put(unstack(x), 0, y)), rows, data(3)).failing(),
    case("count", lambda x: stack(unstack(x), num_elements=4), rows),
    case("count", lambda x: stack(unstack(x), num_elements=3), rows).failing(),
    case("grow", lambda x, k: stack(put(unstack(x), k, x[0], resize_if_index_out_of_bounds=True)), rows, 5),
    case("push", lambda x: [stack(push(push(empty(), x), -x)), length(push(empty(), x))], rows),
    case("push", lambda x: stack(push(push(empty(capacity=1), x), x)), rows).failing(),
    case("pop", lambda x: [stack(pop(unstack(x))[0]), pop(unstack(x))[1]], rows),
    case("pop", lambda x: pop(unstack(x))[1], data(0, 2)).failing(),
    *[case("resize", lambda x, n: stack(apply("TensorListResize", unstack(x), n)), rows, n) for n in (2, 4, 6)],
    case("resize", lambda x: stack(apply("TensorListResize", apply("TensorListResize", unstack(x), 1), 3)), rows),
    *[
        case("gather", lambda x, k: apply("TensorListGather", unstack(x), k, [2], **F), rows, np.array(k, "int32"))
        for k in ([3, 0, 3], [])
    ],
    case("gather", lambda x, k: apply("TensorListGather", unstack(x), k, -1, **F), rows, [4]).failing(),
    case("scatter", lambda x, k: stack(apply("TensorListScatter", x, k, -1)), rows, [5, 0, 2, 0]),
    case("scatter", lambda x, k: stack(apply("TensorListScatter", x, k, -1)), rows, [1, -1, 2, 0]).failing(),
    *[
        case("scatter", lambda x, n: stack(apply("TensorListScatterV2", x, [3, 0, 1, 2], -1, n)), rows, n, fails=n == 2)
        for n in (-1, 6, 2)
    ],
    case(
        "scatter", lambda x, k: stack(apply("TensorListScatterIntoExistingList", unstack(x), -x[:2], k)), rows, [4, 1]
    ),
    *[
        case(
            "split",
            lambda x, n: apply("TensorListConcat", apply("TensorListSplit", x, [-1, 2], n), **F),
            rows,
            np.array(lengths, "int64"),
            fails=sum(lengths) != 4,
        )
        for lengths in ([1, 0, 3], [1, 1])
    ],
    case("concat", concat_with_gap, rows, np.array([4, 2, 1], "int64")),
    case("concat", concat_with_gap, rows, np.zeros(0, "int64")).failing(),
    case("concat", lambda n: apply("TensorListConcat", reserve(n), element_shape=[None, 2], **F), 0),
    case("concat", lambda x: apply("TensorListConcat", unstack(x), **F), data(3)).failing(),
    case("join", lambda x: stack(join(unstack(x), unstack(-x[1:]))), rows),
    case("join", lambda x: stack(join(pop(unstack(x))[0], put(put(reserve(40), 35, x[0]), 1, x[2] * x[3]))), rows),
    case("join", lambda x: stack(join(join(empty(), put(unstack(x), 1, -x[0])), empty())), rows),
    case("join", lambda x: [get(join(unstack(x), push(push(empty(), x), x[0, 0])), k) for k in (3, 4, 5)], rows),
    case("join", lambda x: stack(join(unstack(x), reserve(2))), rows),
    case("join", lambda x: length(join(unstack(x, [2]), push(empty(), x[:, 0]))), rows).failing(),
    case("zeros", lambda x: stack(apply("ZerosLike", unstack(x))), rows),
    case("add", lambda x: stack(apply("AddN", [unstack(x), put(reserve(4), 1, x[0])])), rows),
    *[
        case("shape", lambda n, s=s: apply("TensorListElementShape", reserve(n, s), shape_type=tf.int32), 1)
        for s in (-1, [-1, 2], [3])
    ],
    case("optional", optional, True, rows),
    case("optional", optional, False, rows).failing(),
]


def array(size, **options):
    return tf.TensorArray(tf.float32, size, **options)


def recurrence(x, weights):
    inputs = array(tf.shape(x)[0]).unstack(x)

    def step(k, state, outputs):
        state = tf.tanh(tf.matmul(state, weights) + inputs.read(k))
        return k + 1, state, outputs.write(k, state)

    initial = (0, tf.zeros_like(x[0]), array(tf.shape(x)[0]))
    return tf.while_loop(lambda k, *_: k < tf.shape(x)[0], step, initial)[2].stack()


def filtered(x):
    def step(k, kept):
        return k + 1, tf.cond(x[k] > 0, lambda: kept.write(kept.size(), x[k]), lambda: kept)

    return tf.while_loop(lambda k, _: k < tf.size(x), step, (0, array(0, dynamic_size=True)))[1].stack()


def prefixes(x):
    initial = (0, array(tf.shape(x)[0], infer_shape=False))
    return tf.while_loop(lambda k, _: k < tf.shape(x)[0], lambda k, a: (k + 1, a.write(k, x[:k])), initial)[1].concat()


def overrun(x, count):
    return tf.while_loop(lambda k, _: k < count, lambda k, a: (k + 1, a.write(k, x)), (0, array(2)))[1].stack()


for v1 in (False, True):
    looping = partial(case, v1_control_flow=v1)
    CASES += [
        looping("recurrence", recurrence, data(5, 3, 2), data(2, 2)),
        looping("filtered", filtered, data(9)),
        looping("prefixes", prefixes, rows),
        looping("overrun", overrun, rows, 2),
        looping("overrun", overrun, rows, 3).failing(),
        looping("map", lambda x: tf.map_fn(lambda row: tf.map_fn(tf.square, row), x), data(3, 2, 2)),
        looping("scan", lambda x: tf.scan(tf.add, x, reverse=True), rows),
        looping("array", lambda x, k: array(4).scatter(k, x).gather([3, 1]), rows, [2, 0, 3, 1]),
        looping("array", lambda x, k: array(1, dynamic_size=True).write(k, x).size(), rows, 3),
        looping("array", lambda x: array(2, element_shape=[4, 2]).write(0, x).read(1), rows),
        looping("array", lambda x, n: array(2, infer_shape=False).split(x, n).read(1), rows, [1, 3]),
    ]
CASES += [
    case("array", lambda x, n: array(3).split(x, n).read(1), rows, [1, 3], v1_control_flow=True).failing(),
    case("array", lambda x: array(2).write(0, x).close(), rows, v1_control_flow=True),
    case("gradient", lambda x, w: tf.gradients(recurrence(x, w), [x, w]), data(5, 3, 2), data(2, 2)),
    *[
        case("gradient", lambda x, flag: tf.gradients(tf.cond(flag, lambda: x * x * x, lambda: -x), x), rows, flag)
        for flag in (False, True)
    ],
]


def with_unset_element(x, leading):
    items = apply("TensorListSetItem", apply("TensorListReserve", -1, 3, **F), 1, x)
    return apply("TensorListConcatV2", items, [-1], np.int64(leading), **F)


def gradient_of_one_piece(x):
    piece = tf.TensorArray(tf.float32, size=3, infer_shape=False).split(x, [1, 1, 2]).read(2)
    return tf.gradients(piece * piece, x)[0]


CASES += [case("leading_dims", partial(with_unset_element, leading=each), data(3)) for each in ([1, 3, 0], [2], [])]
CASES.append(graph("leading_dims", gradient_of_one_piece, data(4)))
