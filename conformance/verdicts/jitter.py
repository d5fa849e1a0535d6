"""Adds to each inexact result the kind of error that another engine's rounding might."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.builder import core_op
from tfthaw.graph.ir import Effect, Graph, Node, Value
from tfthaw.graph.ops import fft, linalg
from tfthaw.graph.ops.neural import convolution, images, networks, pooling
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.types import TensorType, Type
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType

# The relative error of one op. Long sums lose many steps of a wide float, but half floats are summed in float32.
ERRORS = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-20, "complex64": 2**-20}
DOUBLE_ERROR = 2**-49
OFFSET_SHARE = 1 / 8  # of that error, for functions that engines approximate to a fixed number of decimals
MATRIX_SHARE = 1 / 16  # of that error, for a constant matrix: a factorisation is that of a slightly different one

_EXACT_FUNCTIONS = frozenset(
    {"abs", "ceil", "complex", "conj", "floor", "imag", "maximum", "minimum", "neg", "real", "relu", "round", "sign"}
)
_EXACT_ON_WHOLE_NUMBERS = frozenset({"add", "sub", "mul", "square", "floor_div", "floor_mod", "truncate_mod"})
_APPROXIMATED = frozenset({"sigmoid", "softplus", "elu", "expm1", "log1p"})
_SUMS = (ops.matmul, convolution.conv, convolution.conv_input_gradient, convolution.conv_filter_gradient)
_REDUCTIONS = (ops.reduce, ops.scan, ops.segment_reduce, ops.scatter, state.scatter_into, pooling.pool)
_BLENDS = (networks.softmax, networks.lrn, fft.fft, linalg.linalg, images.crop_and_resize, images.resize)
_CHOICES = ("min", "max", "fmax", "maximum", "replace", "nearest")


def _is_inexact(dtype: DType) -> bool:
    return dtypes.is_float(dtype) or dtypes.is_complex(dtype)


def _call(*arrays: Array, function: Callable[..., Array]) -> Array:
    return function(*arrays)


@core_op(_call, effect=Effect.READ)
def jittered(x: Value, *others: Value, function: Callable[..., Array]) -> Type:
    """It reads the present draw, and so is not folded where `x` is constant."""
    return x.type


class Jitter:
    """Draws are numbered from 1, and draw 0 disturbs nothing. An even one is the opposite of the one before it."""

    def __init__(self) -> None:
        self.choose(0)

    def choose(self, draw: int, *, is_naive: bool = False) -> None:
        """A naive engine adds up the terms of a reduction one by one, in their own dtype."""
        self._is_naive = is_naive
        self._sign = 0 if draw == 0 else 1 if draw % 2 else -1
        self._random = np.random.default_rng((draw + 1) // 2)

    def apply(self, graph: Graph) -> Graph:
        return _Disturber(self).apply(graph)

    def disturb(
        self,
        x: Array,
        terms: Array | None = None,
        *,
        spares_whole: bool,
        has_offset: bool = False,
        axes: Sequence[int] = (),
        share: float = 1,
    ) -> Array:
        """`x` may be the operand or the result of a reduction of `terms` along `axes`."""
        if not self._sign:
            return x
        error = ERRORS.get(x.dtype.name, DOUBLE_ERROR) * share
        if self._is_naive and terms is not None:
            count = math.prod(terms.shape[axis] for axis in axes)
            error *= max(1, math.sqrt(count) / 2, count / 128)  # the errors of equal terms do not cancel
        noise = self._random.standard_normal(x.shape, np.float32) * np.float32(self._sign * error)
        wide = x.astype(np.float32) if dtypes.is_half(x.dtype) else x
        with np.errstate(all="ignore"):
            moved = (wide + wide * noise + (np.abs(noise) * OFFSET_SHARE if has_offset else 0)).astype(x.dtype)
            # The lowest number fills masks and empty segments. Its overflow would excuse any value there.
            stays = ~np.isfinite(moved)
            if spares_whole:  # counts, indices and masks
                stays |= (wide == np.rint(wide)) & (np.abs(wide) * error < 1 / 8)
            return np.where(stays, x, moved)


class _Disturber(Rewriter):
    def __init__(self, jitter: Jitter) -> None:
        super().__init__()
        self._jitter = jitter

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        op, attrs, function = node.op, node.attrs, node.attrs.get("function")
        if any(attrs.get(name) in _CHOICES for name in ("reduction", "combiner", "method")):
            return self.copy(node, inputs)
        if op in _SUMS or op in _REDUCTIONS or op in _BLENDS:
            # The error of a sum goes by the size of its terms, however much of them cancels.
            axes = attrs["axes"] if op is ops.reduce else (attrs["axis"],) if op is ops.scan else ()
            disturbed = partial(self._disturbed, terms=inputs[:1] if axes else (), axes=axes)
            operands = [disturbed(value, spares_whole=True) for value in inputs]
            if op is linalg.linalg:
                slightly = partial(self._jitter.disturb, spares_whole=True, share=MATRIX_SHARE)
                operands = [x if x.const is None else jittered(x, function=slightly) for x in operands]
            return [disturbed(value, spares_whole=op not in _BLENDS) for value in self.copy(node, operands)]
        if op is images.combined_nms:  # engines break ties in different ways
            inputs[1] = self._disturbed(inputs[1], spares_whole=False, has_offset=True)
        outputs = self.copy(node, inputs)
        if op is ops.cast and _is_inexact(inputs[0].dtype) and outputs[0].dtype.itemsize < inputs[0].dtype.itemsize:
            return [self._disturbed(outputs[0], spares_whole=True)]
        if op is ops.host or (op in (ops.unary, ops.binary) and function not in _EXACT_FUNCTIONS):
            spares_whole = op is ops.host or function in _EXACT_ON_WHOLE_NUMBERS
            return [self._disturbed(value, spares_whole, function in _APPROXIMATED) for value in outputs]
        return outputs

    def _disturbed(
        self,
        x: Value,
        spares_whole: bool,
        has_offset: bool = False,
        terms: Sequence[Value] = (),
        axes: Sequence[int] = (),
    ) -> Value:
        if x.const is not None or not isinstance(x.type, TensorType) or not _is_inexact(x.dtype):
            return x
        disturb = partial(self._jitter.disturb, spares_whole=spares_whole, has_offset=has_offset, axes=axes)
        return jittered(x, *terms, function=disturb)
