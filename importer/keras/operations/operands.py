"""From the operands of a function, which are values, arrays or Python objects, to values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.importer.keras.steps.arithmetic import axes_of
from tfthaw.importer.keras.structures import leaves, listed
from tfthaw.importer.keras.tensorflow_ops import tensorflow_op
from tfthaw.importer.tensorflow.lowering.numeric.math import Cast
from tfthaw.importer.tensorflow.op_registry import definition_of
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

Function = Callable[..., Any]


def dtype_named(name: Any, default: DType) -> DType:
    return default if name is None else dtypes.from_name({"float": "float32", "int": "int32"}.get(name, name))


def tensor(x: Any, dtype: DType | None = None) -> Value:
    """Python's numbers have 32 bits, unless a dtype is asked for."""
    if isinstance(x, Value):
        return x if dtype is None else ops.cast(x, dtype=dtype)
    inner = [leaf for leaf in leaves(x) if isinstance(leaf, Value)]
    if inner:
        return ops.stack([tensor(item, dtype or inner[0].dtype) for item in x])
    array = np.asarray(x)
    if array.dtype.kind == "U":
        return ops.constant(np.char.encode(array).astype(object))
    narrow = {"f": dtypes.FLOAT32, "i": dtypes.INT32}.get(array.dtype.kind, array.dtype)
    return ops.constant(array.astype(dtype or narrow))


def alike(*operands: Any, floats: bool = False) -> list[Value]:
    """In one dtype, which constants take from the tensors beside them unless only they are floats."""
    own = [tensor(each).dtype for each in operands]
    firm = [each.dtype for each in operands if isinstance(each, Value)] or own
    real = [dtype for dtype in firm if dtypes.is_float(dtype) or dtypes.is_complex(dtype)]
    if real:
        dtype = real[0] if len(set(real)) == 1 else np.result_type(*real)
    elif floats or any(map(dtypes.is_float, own)):
        dtype = dtypes.FLOAT32
    else:
        dtype = np.result_type(*(own if set(firm) == {dtypes.BOOL} else firm))
    return [tensor(each, dtype) for each in operands]


def real(x: Any) -> Value:
    return alike(x, floats=True)[0]


def truth(x: Any) -> Value:
    return tensor(x, dtypes.BOOL)


def cast(x: Any, dtype: Any = None) -> Value:
    wanted = None if dtype is None else dtype_named(dtype, dtypes.FLOAT32)
    return Cast(x, DstT=wanted, Truncate=False) if wanted is not None and isinstance(x, Value) else tensor(x, wanted)


def summable(x: Any) -> Value:
    """keras.ops sums and multiplies truths and narrow integers in 32 bits."""
    x = tensor(x)
    is_narrow = x.dtype.kind in "biu" and x.dtype.itemsize < 4
    return tensor(x, np.dtype(np.uint32 if x.dtype.kind == "u" else np.int32)) if is_narrow else x


def rounded_to(x: Value, dtype: DType) -> Value:
    return tensor(ops.apply("round", x) if dtypes.is_integer(dtype) and dtypes.is_float(x.dtype) else x, dtype)


def sizes(shape: Any) -> Value:
    """A shape, as a vector of int64."""
    if isinstance(shape, Value):
        return ops.vector([shape])
    return ops.vector(
        [
            -1 if size is None else size
            for size in listed(np.asarray(shape).tolist() if isinstance(shape, np.ndarray) else shape)
        ]
    )


def integer(x: Any) -> int:
    return int(x.item() if isinstance(x, Value | np.ndarray) else x)


def unary(function: str, floats: bool = False) -> Function:
    return lambda x: ops.apply(function, *alike(x, floats=floats))


def binary(function: str, floats: bool = False) -> Function:
    return lambda x, y: ops.apply(function, *alike(x, y, floats=floats))


def by_op(op: str) -> Function:
    return lambda x, y: tensorflow_op(op, *alike(x, y))[0]


def logical(function: str) -> Function:
    return lambda x, y: ops.apply(function, tensor(x, dtypes.BOOL), tensor(y, dtypes.BOOL))


def reduction(name: Any, prepare: Function = tensor) -> Function:
    return lambda x, axis=None, keepdims=False: ops.reduce(
        prepare(x), reduction=name, axes=axes_of(x, axis), keep_dims=bool(keepdims)
    )


def op_applied(op: str, *positional: Any, **named: Any) -> Sequence[Value]:
    """One of TensorFlow's ops, from its inputs and attributes as a function is given them."""
    definition = definition_of(op)
    assert definition is not None
    given = [*positional, *(named.pop(each.name) for each in definition.inputs[len(positional) :])]
    pairs = list(zip(definition.inputs, given, strict=True))
    kinds = {each.type_attr: x.dtype for each, x in pairs if isinstance(x, Value) and each.type_attr}
    inputs = [tensor(x, each.dtype or kinds.get(each.type_attr)) for each, x in pairs]
    attrs = {key: tuple(value) if isinstance(value, list) else value for key, value in named.items()}
    attrs = {key: value for key, value in attrs.items() if key != "name" and value is not None}
    if unknown := [key for key, value in attrs.items() if key not in definition.attrs and value]:
        raise TypeError(f"{op} has no attribute {unknown[0]}")
    attrs |= {
        key: dtypes.from_name(str(value))
        for key, value in attrs.items()
        if key in definition.attrs and definition.attrs[key].kind == "type"
    }
    return tensorflow_op(op, *inputs, **attrs)
