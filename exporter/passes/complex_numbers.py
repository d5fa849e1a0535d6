"""Computes with complex tensors as pairs of real ones, since onnxruntime has none.

Each complex value is rebuilt as complex(real, imaginary), which its users look through. One that is left at the end,
such as an output of the graph, cannot be converted.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfthaw.exporter.nodes import call
from tfthaw.exporter.target import need_opset, opset, runtime
from tfthaw.graph import builder, ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.matching import made_by, uniform
from tfthaw.graph.ops import apply, fft
from tfthaw.graph.ops.shaping import key_along
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes


class Parts(NamedTuple):
    real: Value
    imag: Value


_LARGEST_POWER = 16  # that is written as products
_LONGEST_BY_MATRIX = 2048  # Fourier transform, where there is no DFT

# These do the same to both parts.
_PARTWISE = {
    "add",
    ops.broadcast,
    ops.concat,
    ops.ensure_shape,
    ops.gather,
    ops.gather_nd,
    "neg",
    ops.pad,
    ops.reshape,
    ops.select,
}
_PARTWISE |= {ops.slice_, ops.split, ops.squeeze, "sub", ops.tile, ops.transpose, ops.unsqueeze, ops.window}


def _is_partwise(node: Node) -> bool:
    how = node.attrs.get("reduction") or node.attrs.get("combiner")
    return node.operation in _PARTWISE or how in ("sum", "mean", "add", "sub", "replace")


def _product(a: Parts, b: Parts, times: Callable[[Value, Value], Value] = Value.__mul__) -> Parts:
    return Parts(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))


def _magnitude(z: Parts) -> Value:
    """The squares of float32 neither overflow nor vanish in float64."""
    real, imag = (ops.cast(part, dtype=dtypes.FLOAT64) for part in z)
    return ops.cast(apply("sqrt", real * real + imag * imag), dtype=z.real.dtype)


def _quotient(a: Parts, b: Parts) -> Parts:
    size = _magnitude(b)
    return Parts(*(part / size for part in _product(a, Parts(b.real / size, -b.imag / size))))


def _equal(a: Parts, b: Parts) -> Value:
    return apply("equal", a.real, b.real) & apply("equal", a.imag, b.imag)


def _power(z: Parts, exponent: Parts) -> Parts:
    real, imag = (uniform(part) for part in exponent)
    if real is not None and imag == 0 and 1 <= real <= _LARGEST_POWER and real % 1 == 0 and exponent.real.shape == ():
        return functools.reduce(_product, [z] * int(real))
    size = _magnitude(z)
    power = _exp(_product(exponent, Parts(apply("log", size), apply("atan2", z.imag, z.real))))
    is_zero = apply("equal", size, 0)
    of_zero = ops.cast(apply("equal", exponent.real, 0) & apply("equal", exponent.imag, 0), dtype=size.dtype)
    is_defined = is_zero & ((exponent.real > 0) | (of_zero > 0))
    return Parts(ops.where(is_defined, of_zero, power.real), ops.where(is_defined, 0, power.imag))


def _exp(z: Parts) -> Parts:
    return Parts(*(apply("exp", z.real) * apply(wave, z.imag) for wave in ("cos", "sin")))


_FORMULAS: dict[str, Callable[..., Parts | Value]] = {
    "abs": _magnitude,
    "angle": lambda z: apply("atan2", z.imag, z.real),
    "conj": lambda z: Parts(z.real, -z.imag),
    "div": _quotient,
    "equal": _equal,
    "exp": _exp,
    "imag": lambda z: z.imag,
    "mul": _product,
    "not_equal": lambda a, b: ~_equal(a, b),
    "pow": _power,
    "real": lambda z: z.real,
    "square": lambda z: _product(z, z),
}


def _parts(z: Value) -> Parts | None:
    if z.const is not None:
        return Parts(ops.constant(z.const.real), ops.constant(z.const.imag))
    node = made_by(z, "complex")
    return Parts(*node.inputs) if node else None


def _fitted(x: Value, axis: int, length: Value) -> Value:
    """Cropped, or padded with zeros."""
    x = x[key_along(axis, slice(length))]
    after = np.eye(2 * x.rank, dtype=np.int64)[2 * axis + 1].reshape(-1, 2)
    return ops.pad(x, (length - ops.dim(x, axis)) * after, ops.constant(0, x.dtype))


def _by_matrix(parts: Sequence[Value], axis: int, length: int, inverse: bool) -> Parts:
    order = ops.move_axis(parts[0].rank, axis, -1)
    real, *imag = (ops.transpose(_fitted(part, axis, ops.as_index(length)), order=order) for part in parts)
    matrix = (np.fft.ifft if inverse else np.fft.fft if imag else np.fft.rfft)(np.eye(length))
    a, b = (ops.constant(each, real.dtype) for each in (matrix.real, matrix.imag))
    rows = [ops.reshape(part, ops.vector([ops.total(ops.sizes(real)[:-1]), length])) for part in (real, *imag)]
    products = [ops.matmul(rows[0], a), ops.matmul(rows[0], b)]
    if imag:
        products = [products[0] - ops.matmul(rows[1], b), products[1] + ops.matmul(rows[1], a)]
    shape, back = ops.vector([*ops.sizes(real)[:-1], matrix.shape[1]]), ops.move_axis(real.rank, -1, axis)
    return Parts(*(ops.transpose(ops.reshape(each, shape), order=back) for each in products))


def _transform(parts: Sequence[Value], axis: int, length: Value, inverse: bool) -> Parts:
    """Of a real signal, which has one part, only the first half of the spectrum."""
    lacks_op = opset() < 17 or runtime() == "tensorrt"
    if lacks_op and length.const is not None and 0 < length.item() <= _LONGEST_BY_MATRIX:
        return _by_matrix(parts, axis, length.item(), inverse)
    need_opset(17, "a Fourier transform of a long or free length")
    # onnxruntime's method for lengths that are not powers of two loses too many digits in float32.
    dtype = parts[0].dtype if length.const is not None and length.item().bit_count() == 1 else dtypes.FLOAT64
    signal = ops.cast(_fitted(ops.stack(parts, -1), axis, length), dtype=dtype)[None]
    is_half = len(parts) == 1
    size = None if length.const is None else length.item() // 2 + 1 if is_half else length.item()
    result = TensorType(dtype, (*signal.dims[: axis + 1], size, *signal.dims[axis + 2 : -1], 2))
    flags: dict[str, Any] = {"inverse": int(inverse), "onesided": int(is_half), "result": result}
    if opset() >= 20:
        spectrum = call("DFT", signal, length, axis + 1, **flags)
    else:
        spectrum = call("DFT", signal, length, axis=axis + 1, **flags)
    return Parts(*(ops.cast(spectrum, dtype=parts[0].dtype)[0, ..., k] for k in range(2)))


def _mirrored(z: Parts, axis: int, length: Value) -> Parts:
    """The whole spectrum of a real signal, from its first half."""
    real, imag = (_fitted(part, axis, length // 2 + 1) for part in z)
    places = (length - 1) // 2 - ops.iota((length - 1) // 2)
    return Parts(
        *(ops.concat(a, ops.gather(b, places, axis=axis), axis=axis) for a, b in ((real, real), (imag, -imag)))
    )


def _fft(x: Parts | Value, lengths: Value, *, axes: tuple[int, ...], inverse: bool, real: bool) -> Parts | Value:
    *steps, last = [(axis, ops.as_index(lengths)[k]) for k, axis in enumerate(axes)]
    if isinstance(x, Value):
        x = _transform([x], *last, inverse)
    for step in steps if real else [*steps, last]:
        x = _transform(x, *step, inverse)
    return _transform(_mirrored(x, *last), *last, inverse).real if real and inverse else x


def _cast(x: Parts | Value, *, dtype: dtypes.DType) -> Parts | Value:
    z = x if isinstance(x, Parts) else Parts(x, ops.zeros(ops.shape(x), x.dtype))
    if dtypes.is_complex(dtype):
        return Parts(*(ops.cast(part, dtype=np.finfo(dtype).dtype) for part in z))
    real = ops.cast(z.real, dtype=dtype)
    return real | ops.cast(z.imag, dtype=dtype) if dtype == dtypes.BOOL else real


def _on_parts(node: Node, operands: list[Any]) -> Sequence[Parts | Value] | None:
    name, attrs = node.operation, node.attrs
    if _is_partwise(node):
        halves = ([each[k] if isinstance(each, Parts) else each for each in operands] for k in range(2))
        return list(map(Parts, *(builder.emit(node.op, half, attrs) for half in halves)))
    match name:
        case "complex" if operands[0].size is None or operands[0].shape != operands[1].shape:
            return [Parts(*(ops.broadcast(part, ops.shape(operands[0] + operands[1])) for part in operands))]
        case ops.cast:
            return [_cast(*operands, **attrs)]
        case fft.fft if node.outputs[0].size != 0 and node.inputs[0].size != 0:
            return [_fft(*operands, **attrs)]
        case ops.matmul:
            return [_product(operands[0], operands[1], lambda a, b: ops.matmul(a, b, **attrs))]
        case ops.shape:
            return [ops.shape(operands[0].real, **attrs)]
    return [_FORMULAS[name](*operands)] if name in _FORMULAS else None


def _involves_complex(node: Node) -> bool:
    return any(dtypes.is_complex(value.dtype) for value in (*node.inputs, *node.outputs))


class _Splitter(Rewriter):
    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if _involves_complex(node):
            operands = [_parts(value) if dtypes.is_complex(value.dtype) else value for value in inputs]
            if None not in operands and (results := _on_parts(node, operands)):
                return [apply("complex", *result) if isinstance(result, Parts) else result for result in results]
        return self.copy(node, inputs)


def split_complex(graph: Graph) -> Graph:
    return _Splitter().apply(graph) if any(map(_involves_complex, graph.walk())) else graph
