"""The vocabulary of the op case table. Each module in cases/ lists one family as CASES; all need TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import op_def_library, op_def_registry

FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
COMPLEX = ["complex64", "complex128"]


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable  # from placeholders to the tensors or ops to fetch
    feeds: list
    shapes: list  # of the placeholders
    runs: int = 1  # more than one for state
    fails: bool = False  # TensorFlow raises, and so must we
    rtol: float | None = None  # None for the dtype's default, and only where TensorFlow itself is imprecise
    atol: float | None = None
    random: bool = False  # only dtypes and shapes are compared
    reference: Callable | None = None  # an equivalent graph that gives the results, where TensorFlow has no CPU kernel
    producer: int | None = None  # the graph version, for retired ops
    v1_control_flow: bool = False
    fed_at: list | None = None  # the nodes that tfthaw is fed at in place of the placeholders, which `reference` uses

    def but(self, **changes):
        return replace(self, **changes)

    def exactly(self):
        return self.but(rtol=0, atol=0)

    def failing(self):
        return self.but(fails=True)


@dataclass(frozen=True)
class Const:
    array: np.ndarray


def array(value, dtype=None):
    """Python floats are float32, ints int32 and strings bytes, as in TensorFlow."""
    if dtype is not None or isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, dtype)
    return tf.make_ndarray(tf.make_tensor_proto(value))


def const(value, dtype=None):
    return Const(array(value, dtype))


def apply(op_name, *inputs, **attrs):
    """Any registered op, internal ones too, with its inputs by position."""
    definition = op_def_registry.get(op_name)
    inferred = {
        name for each in definition.input_arg for name in (each.type_attr, each.number_attr, each.type_list_attr)
    }
    defaults = {
        each.name: None for each in definition.attr if each.HasField("default_value") and each.name not in inferred
    }
    named = dict(zip([argument.name for argument in definition.input_arg], inputs, strict=True))
    return op_def_library.apply_op(op_name, op_name.lstrip("_"), **named, **defaults | attrs)


def op(op_name, *inputs, **attrs):
    """One op. An input is fed, unless it is wrapped in const(). A tuple is a list of inputs."""
    flat = [each for item in inputs for each in (item if isinstance(item, tuple) else [item])]
    feeds = [array(each) for each in flat if not isinstance(each, Const)]

    def build(*placeholders):
        fed = iter(placeholders)

        def tensor(item):
            if isinstance(item, tuple):
                return [tensor(each) for each in item]
            return tf.constant(item.array) if isinstance(item, Const) else next(fed)

        return apply(op_name, *map(tensor, inputs), **attrs)

    return Case(op_name, build, feeds, [None] * len(feeds))


def graph(name, build, *feeds, shapes=None, **options):
    """Any graph that `build` makes from placeholders. Its variables and tables are initialised first."""
    feeds = [array(feed) for feed in feeds]
    return Case(name, build, feeds, shapes or [feed.shape for feed in feeds], **options)


class Data:
    """Seeded inputs. Floats have few significant bits, which keeps the recordings small."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape, dtype="float32", low=None, high=None):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "O":
            words = np.array([b"", b"a", b"bc", "dé".encode(), b"\0x"], object)
            return np.asarray(words[self.rng.integers(0, len(words), shape)], object)
        if dtype.kind in "iu":
            low = (0 if dtype.kind == "u" else -9) if low is None else low
            return np.asarray(self.rng.integers(low, 10 if high is None else high, shape), dtype)
        if dtype.kind == "c":
            return np.asarray(self(*shape, low=low, high=high) + 1j * self(*shape, low=low, high=high), dtype)
        values = self.rng.uniform(-2 if low is None else low, 2 if high is None else high, shape)
        return np.asarray(values, "float16").astype(dtype)

    def indices(self, bound, *shape, dtype="int32"):
        return self(*shape, dtype=dtype, low=0, high=bound)
