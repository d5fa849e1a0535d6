"""Each optimiser op in each of its forms, whole training steps, and temporary variables."""

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import op_def_registry

from tests.ops.table import Data, apply, array, graph

data = Data(5)
SETTINGS = {
    "lr": 0.25,
    "alpha": 0.5,
    "momentum": 0.75,
    "rho": 0.875,
    "epsilon": 0.125,
    "logbase": 0.625,
    "beta": 0.75,
    "beta1": 0.875,
    "beta2": 0.9375,
    "beta1_power": 0.5,
    "beta2_power": 0.75,
    "sign_decay": 0.5,
    "l1": 0.75,
    "l2": 0.375,
    "l2_shrinkage": 0.125,
    "lr_power": -0.5,
}
FLAGS = {"use_nesterov": True, "update_slots": False, "multiply_linear_by_lr": True}


def optimiser(name, shape=(4, 2), indices=(2, 0, 2, 2, 3), dtype="float32", attrs=None, fed=(), **given):
    """Two runs, each of which gives every variable. The gradient, the indices and the inputs in `fed` are fed."""
    arguments = op_def_registry.get(name).input_arg
    indices = np.asarray(indices, "int64" if dtype == "float64" else "int32")
    grad = data(*(indices.shape + shape[1:] if "Sparse" in name else shape), dtype=dtype)
    values = {key: np.asarray(value, dtype) for key, value in SETTINGS.items()}
    values |= {"grad": grad, "delta": grad, "indices": indices, "global_step": np.int64(2)}
    slots = [each.name for each in arguments if each.name not in values]
    values |= {slot: data(*shape, dtype=dtype, low=-2 if slot == "var" else 0.5) for slot in slots}
    values["mg"] = data(*shape, dtype=dtype, low=-0.5, high=0.5)
    values |= {key: np.asarray(value, dtype) for key, value in given.items()}
    fed = [each.name for each in arguments if each.name in ("grad", "delta", "indices", *fed)]
    resource = name.startswith("Resource")

    def build(*placeholders):
        variables = {slot: tf.Variable(values[slot], use_resource=resource) for slot in slots}
        inputs = values | dict(zip(fed, placeholders, strict=True))
        inputs |= {slot: variable.handle if resource else variable for slot, variable in variables.items()}
        with tf.control_dependencies([apply(name, *(inputs[each.name] for each in arguments), **attrs or {})]):
            return [variable.read_value() for variable in variables.values()]

    return graph(name, build, *(values[key] for key in fed), shapes=[None] * len(fed), runs=2)


NAMES = [name for name in dir(tf.raw_ops) if name.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")]
CASES = []
for name in NAMES:
    CASES.append(optimiser(name))
    flags = {each.name: FLAGS[each.name] for each in op_def_registry.get(name).attr if each.name in FLAGS}
    if name.startswith("Resource"):
        CASES.append(optimiser(name, (5,), dtype="float64", fed=SETTINGS, l1=0, lr_power=-0.75))
        CASES += [optimiser(name, attrs=flags)] * bool(flags)
CASES += [
    optimiser("ApplyAdam", ()),
    optimiser("ApplyAdam", (0, 2)),
    optimiser("ApplyMomentum", dtype="float16"),
    optimiser("ResourceApplyGradientDescent", dtype="complex64"),
    optimiser("ResourceApplyFtrl", attrs={"multiply_linear_by_lr": True}, lr=0),
    optimiser("SparseApplyAdagrad", (3, 2, 2), [1] * 9),
    optimiser("SparseApplyAdagrad", indices=[]),
    optimiser("SparseApplyAdagrad", indices=[0, 4]).failing(),
    optimiser("ResourceSparseApplyMomentum", indices=[-1]).failing(),
    optimiser("SparseApplyMomentum", grad=data(5, 1)).failing(),
    optimiser("SparseApplyMomentum", grad=data(6, 2)).failing(),
    optimiser("ApplyMomentum", grad=data(4, 1)).failing(),
    optimiser("ApplyGradientDescent", (2, 2), delta=data(2)).failing(),
    optimiser("ApplyGradientDescent", fed=["alpha"], alpha=[1, 1]).failing(),
    optimiser("ApplyProximalAdagrad", l1=-1).failing(),
    optimiser("SparseApplyFtrl", fed=["lr"], lr=0).failing(),
    optimiser("SparseApplyProximalAdagrad", l1=-1).failing(),
]


def training(make_optimiser, resource):
    initial = data(6, 3), data(3, 4), data(4)

    def build(ids, labels):
        table, weights, bias = (tf.Variable(each, use_resource=resource) for each in initial)
        hidden = tf.tanh(tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1))
        logits = tf.nn.bias_add(hidden @ weights, bias)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        optimiser = make_optimiser()
        step = optimiser.minimize(loss, tf.train.create_global_step(), gate_gradients=optimiser.GATE_GRAPH)
        with tf.control_dependencies([step]):
            return [tf.identity(loss), *(each.read_value() for each in (table, weights, bias))]

    return graph("training", build, data.indices(5, 4, 2), data.indices(4, 4), shapes=[(None, 2), (None,)], runs=3)


CASES += [
    training(lambda: tf.train.GradientDescentOptimizer(0.5), False),
    training(lambda: tf.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True), True),
    training(lambda: tf.train.AdamOptimizer(0.1), False),
    training(lambda: tf.train.AdamOptimizer(0.1), True),
    training(lambda: tf.train.AdagradOptimizer(0.1), False),
    training(lambda: tf.train.RMSPropOptimizer(0.1, centered=True), True),
    training(lambda: tf.train.FtrlOptimizer(0.5, l1_regularization_strength=0.01), False),
]


def temporary(x, y):
    ref = apply("TemporaryVariable", shape=[3], dtype=tf.float32, var_name="sum")
    return apply("DestroyTemporaryVariable", tf.assign_add(tf.assign(ref, x), y), var_name="sum")


def destroyed(times, **attrs):
    def build():
        variable, steps = tf.Variable(array(1.0), use_resource=True), []
        for _ in range(times):
            with tf.control_dependencies(steps):
                steps = [apply("DestroyResourceOp", variable.handle, **attrs)]
        with tf.control_dependencies(steps):
            return apply("VarIsInitializedOp", variable.handle)

    return graph("DestroyResourceOp", build)


CASES += [
    graph("TemporaryVariable", temporary, data(3), data(3), runs=2),
    destroyed(2),
    destroyed(1, ignore_lookup_error=False),
    destroyed(2, ignore_lookup_error=False).failing(),
]

# A few rows get most of the gradients, as in an embedding.
skewed = np.random.default_rng(0).zipf(1.3, 60) % 12
CASES += [optimiser(f"ResourceSparseApply{name}", (12, 3), skewed) for name in ("Adagrad", "Ftrl", "RMSProp")]
