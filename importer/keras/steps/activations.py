"""Activation functions by their names in Keras, in the forms that the passes recognise."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tfthaw.errors import UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural import networks
from tfthaw.importer.keras.custom_layers import supplied_function
from tfthaw.importer.keras.source import Writer
from tfthaw.importer.keras.structures import listed
from tfthaw.importer.tensorflow.lowering.networks import activations
from tfthaw.importer.tensorflow.lowering.networks.fused import ACTIVATIONS as FUSED
from tfthaw.importer.tensorflow.lowering.numeric.math import clip_between


def clip(x: Value, low: Any, high: Any) -> Value:
    return clip_between(x, ops.as_value(low, x.dtype), ops.as_value(high, x.dtype))


def relu(x: Value, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Value:
    if negative_slope and max_value is None and not threshold:
        return leaky_relu(x, negative_slope)
    if max_value == 6 and not threshold:
        y = activations.Relu6(x)
    else:
        y = ops.where(x > threshold, x, 0) if threshold else activations.Relu(x)
        y = y if max_value is None else clip(y, 0, max_value)
    return y - activations.Relu(threshold - x) * negative_slope if negative_slope else y


def leaky_relu(x: Value, negative_slope: float = 0.2) -> Value:
    return activations.LeakyRelu(x, alpha=negative_slope)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return activations.Elu(x) if alpha == 1 else ops.where(x > 0, x, activations.Elu(x) * alpha)


def gelu(x: Value, approximate: bool = False) -> Value:
    return FUSED["GeluApproximate" if approximate else "GeluExact"](x)


def softmax(x: Value, axis: Any = -1, log: bool = False) -> Value:
    """Over one axis, or over several at once."""
    axes = sorted({each % x.rank for each in listed(-1 if axis is None else axis)})
    order = (*(k for k in range(x.rank) if k not in axes), *axes)
    moved = ops.transpose(x, order=order)
    if len(axes) == 1:
        y = networks.softmax(moved, log=log)
    else:
        sizes = ops.sizes(moved)
        rows = ops.reshape(moved, ops.vector([*sizes[: -len(axes)], ops.total(sizes[-len(axes) :])]))
        y = ops.reshape(networks.softmax(rows, log=log), ops.vector(sizes))
    return ops.transpose(y, order=tuple(map(order.index, range(x.rank))))


def glu(x: Value, axis: int = -1) -> Value:
    half = ops.dim(x, axis) // 2
    linear, gate = ops.split(x, ops.vector([half, half]), axis=axis)
    return linear * ops.apply("sigmoid", gate)


def sparsemax(x: Value, axis: int = -1) -> Value:
    rows = ops.transpose(x, order=ops.move_axis(x.rank, axis, -1))
    count = ops.dim(rows, -1)
    ordered, _ = ops.top_k(rows, ops.as_index(count))
    levels = (ops.scan(ordered, reduction="sum", axis=x.rank - 1) - 1) / (ops.iota(count, x.dtype) + 1)
    level = ops.reduce(levels, reduction="max", axes=(-1,), keep_dims=True)
    return ops.transpose(activations.Relu(rows - level), order=ops.move_axis(x.rank, -1, axis))


def soft_shrink(x: Value, threshold: float = 0.5) -> Value:
    return x - clip(x, -threshold, threshold)


def hard_shrink(x: Value, threshold: float = 0.5) -> Value:
    return ops.where(abs(x) > threshold, x, 0)


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "celu": lambda x, alpha=1.0: ops.where(x > 0, x, activations.Elu(x / alpha) * alpha),
    "elu": elu,
    "exponential": partial(ops.apply, "exp"),
    "gelu": gelu,
    "glu": glu,
    "hard_shrink": hard_shrink,
    "hard_sigmoid": lambda x: activations.Relu6(x + 3) * (1 / 6),
    "hard_silu": lambda x: x * (activations.Relu6(x + 3) * (1 / 6)),  # in this order, it never overflows
    "hard_swish": lambda x: x * (activations.Relu6(x + 3) * (1 / 6)),
    "hard_tanh": lambda x: clip(x, -1, 1),
    "leaky_relu": leaky_relu,
    "linear": FUSED["Identity"],
    "log_sigmoid": lambda x: -activations.Softplus(-x),
    "log_softmax": lambda x, axis=-1: softmax(x, axis, log=True),
    "mish": FUSED["_MklFusedMish"],
    "relu": relu,
    "relu6": activations.Relu6,
    "selu": activations.Selu,
    "sigmoid": FUSED["Sigmoid"],
    "silu": FUSED["_MklSwish"],
    "soft_shrink": soft_shrink,
    "softmax": lambda x, axis=-1: softmax(x, axis),
    "softplus": activations.Softplus,
    "softsign": activations.Softsign,
    "sparse_plus": lambda x: ops.where(x < 1, ops.apply("square", activations.Relu(x + 1)) * 0.25, x),
    "sparse_sigmoid": lambda x: clip((x + 1) * 0.5, 0, 1),
    "sparsemax": sparsemax,
    "squareplus": lambda x, b=4: (x + ops.apply("sqrt", ops.apply("square", x) + b)) * 0.5,
    "swish": FUSED["_MklSwish"],
    "tanh": FUSED["Tanh"],
    "tanh_shrink": lambda x: x - ops.apply("tanh", x),
}
# Those of Keras 2 and of TensorFlow. Any other name in an older file is that of the user's own function.
_BEFORE_KERAS_3 = {"elu", "exponential", "gelu", "leaky_relu", "linear", "log_sigmoid", "log_softmax", "mish", "relu"}
_BEFORE_KERAS_3 |= {"relu6", "selu", "sigmoid", "silu", "softmax", "softplus", "softsign", "swish", "tanh"}
# What TensorFlow's functions were called in Python, which is all that a file keeps of them.
_ALIASES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish_f32": "swish", "exp": "exponential"}


def is_activation(name: Any) -> bool:
    return isinstance(name, str) and _ALIASES.get(name, name) in ACTIVATIONS


def activate(x: Value, activation: Any, writer: Writer) -> Value:
    """`activation` is a name, or a function or a layer as Keras serialises them."""
    options: dict[str, Any] = {}
    if isinstance(activation, dict):
        is_function = activation["class_name"] == "function"
        options = {} if is_function else activation["config"]
        activation = activation["config" if is_function else "class_name"]
    name = "linear" if activation is None else str(activation)
    if supplied := supplied_function(name):
        return supplied.function(x)
    name = _ALIASES.get(name, name)
    if name == "hard_sigmoid" and writer.major < 3:
        return clip(x * 0.2 + 0.5, 0, 1)
    if name == "gelu_new" and writer.is_javascript:
        return gelu(x, approximate=True)
    if name in (ACTIVATIONS if writer.major >= 3 else _BEFORE_KERAS_3):
        return ACTIVATIONS[name](x)
    match name:
        case "LeakyReLU":
            return leaky_relu(x, options.get("negative_slope", options.get("alpha", 0.3)))
        case "ReLU":
            return relu(x, options.get("negative_slope", 0), options.get("max_value"), options.get("threshold", 0))
        case "ELU":
            return elu(x, options.get("alpha", 1.0))
        case "Softmax":
            return softmax(x, options.get("axis", -1))
        case "Activation":
            return activate(x, options["activation"], writer)
    raise UnsupportedError(
        f"the activation {name} is custom or not implemented; supply it with tfthaw.register_layer({name!r}) "
        "before loading the model"
    )
