"""Elementwise arithmetic, comparisons, selections and casts."""

import functools
import math

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.checks import common_dtype
from tfthaw.graph.decompositions.resampling import clamp
from tfthaw.graph.gradients.markers import differentiated_as
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.elementwise import conjugate
from tfthaw.graph.ops.equality import compare_any_shapes, may_keep_rank
from tfthaw.graph.ops.lists import list_add
from tfthaw.graph.ops.values import ensure_like
from tfthaw.graph.types import TensorType, Type, broadcast_shapes, merge_shapes
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric import special
from tfthaw.kernels.dtypes import DType

FEWEST_SATURATED = {"float32": 32, "float64": 16, "float16": 16, "bfloat16": 8}  # elements, in a cast on x86

# The ops that are one row of the elementwise tables, with that row.
ROWS = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Floor", "Neg", "Reciprocal", "Round", "Sign", "Square")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log", "Log1p", "Pow", "Rsqrt", "Sigmoid", "Sqrt")},
    **{name: name.lower() for name in ("Acos", "Asin", "Atan", "Atan2", "Cos", "Sin", "Tan")},
    **{name: name.lower() for name in ("Acosh", "Asinh", "Atanh", "Cosh", "Sinh", "Tanh")},
    **{name: name.lower() for name in ("Add", "Div", "Greater", "Less", "Maximum", "Minimum", "Mul", "Sub")},
    **{name: name.lower() for name in ("Dawsn", "Erf", "Erfc", "Erfinv", "Expint", "Ndtri", "Spence")},
    **{name: name.lower() for name in ("Digamma", "Igamma", "Igammac", "Lgamma", "Polygamma", "Zeta")},
    **{name: name.lower() for name in ("Angle", "Complex", "Imag", "Real")},
    **{f"Bessel{kind.capitalize()}": f"bessel_{kind}" for kind in special.BESSEL_KINDS},
    "AddV2": "add",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "ComplexAbs": "abs",
    "FloorMod": "floor_mod",
    "FresnelCos": "fresnel_cos",
    "FresnelSin": "fresnel_sin",
    "GreaterEqual": "greater_equal",
    "IgammaGradA": "igamma_grad_a",
    "Inv": "reciprocal",
    "Invert": "bitwise_not",
    "IsFinite": "is_finite",
    "IsInf": "is_inf",
    "IsNan": "is_nan",
    "LeftShift": "left_shift",
    "LessEqual": "less_equal",
    "LogicalAnd": "logical_and",
    "LogicalNot": "logical_not",
    "LogicalOr": "logical_or",
    "Mod": "truncate_mod",
    "NextAfter": "next_after",
    "RandomGammaGrad": "gamma_sample_grad",
    "RealDiv": "div",
    "RightShift": "right_shift",
    "Rint": "round",
    "TruncateMod": "truncate_mod",
}


def shaped_like(x: Value, other: Value) -> Value:
    """`x`, for an op whose operands do not broadcast."""
    return ensure_like(x, other, rule="the operands must have one shape")


def with_batch_of(x: Value, other: Value) -> Value:
    """`x`, for an op on stacks of matrices that do not broadcast."""
    rule = "the batch shapes must be equal"
    merge_shapes(x.dims[:-2], other.dims[:-2], rule)
    return ensure_like(x, other, axes=tuple((axis, axis) for axis in range(x.rank - 2)), rule=rule)


@lowers(*ROWS)
def table_row(*operands: Value, node: NodeContext) -> Value:
    return ops.apply(ROWS[node.op], *operands)


@lowers()
def Conj(x: Value) -> Value:
    return conjugate(x)


@lowers()
def PopulationCount(x: Value) -> Value:
    return ops.cast(ops.apply("population_count", x), dtype=np.dtype(np.uint8))


@lowers("NotEqual")
def Equal(x: Value, y: Value, *, incompatible_shape_error: bool, node: NodeContext) -> Value:
    """A mask for a network's layers keeps its rank, which TensorFlow too relied on when it built them."""
    function = "equal" if node.op == "Equal" else "not_equal"
    if not incompatible_shape_error:
        result = compare_any_shapes(x, y, function=function)
        if result.shape is not None or not (may_keep_rank.get() and node.importer.is_before_layers(node.source.name)):
            return result
    return ops.compare(x, y, function=function)


@lowers()
def ApproximateEqual(x: Value, y: Value, *, tolerance: float) -> Value:
    return abs(shaped_like(x, y) - y) <= tolerance


@lowers()
def SquaredDifference(x: Value, y: Value) -> Value:
    difference = x - y
    return conjugate(difference) * difference if dtypes.is_complex(x.dtype) else ops.apply("square", difference)


@lowers()
def FloorDiv(x: Value, y: Value) -> Value:
    """A float quotient is rounded to its dtype first, which in half precision can reach the next integer."""
    return ops.apply("floor", x / y) if dtypes.is_float(x.dtype) else x // y


@lowers()
def TruncateDiv(x: Value, y: Value) -> Value:
    quotient = x / y
    if not dtypes.is_float(x.dtype):
        return quotient
    return ops.where(quotient < 0, ops.apply("ceil", quotient), ops.apply("floor", quotient))


def _zero_with(factor: Value, result: Value) -> Value:
    """Zero wherever `factor` is, even if the result there is NaN."""
    return ops.where(ops.apply("equal", factor, 0), 0, result)


def _quotient(factor: Value, x: Value, y: Value) -> Value:
    """x / y, which is zero wherever `factor` is, as are its gradients."""
    return differentiated_as(
        _zero_with(factor, x / y), lambda: _zero_with(factor, x / ops.where(ops.apply("equal", factor, 0), 1, y))
    )


def _times_logarithm(function: str, x: Value, y: Value) -> Value:
    """Where x is zero, so are the result and the gradient for y."""
    return differentiated_as(
        _zero_with(x, x * ops.apply(function, y)),
        lambda: x * ops.apply(function, ops.where(ops.apply("equal", x, 0), ops.stop_gradient(y), y)),
    )


@lowers()
def DivNoNan(x: Value, y: Value) -> Value:
    return _quotient(y, x, y)


@lowers()
def MulNoNan(x: Value, y: Value) -> Value:
    return differentiated_as(_zero_with(y, x * y), lambda: x * y)


@lowers()
def Xdivy(x: Value, y: Value) -> Value:
    return _quotient(x, x, y)


@lowers()
def Xlogy(x: Value, y: Value) -> Value:
    return _times_logarithm("log", x, y)


@lowers()
def Xlog1py(x: Value, y: Value) -> Value:
    return _times_logarithm("log1p", x, y)


@lowers("AccumulateNV2", ignore=["shape"])
def AddN(terms: list[Value]) -> Value:
    if terms[0].dtype == dtypes.VARIANT:
        return functools.reduce(list_add, terms)
    return functools.reduce(lambda total, term: total + shaped_like(term, total), terms)


@lowers()
def ClipByValue(x: Value, lowest: Value, largest: Value) -> Value:
    if dtypes.is_complex(x.dtype):
        parts = ([ops.apply(part, each) for each in (x, lowest, largest)] for part in ("real", "imag"))
        return ops.apply("complex", *(ClipByValue(*operands) for operands in parts))

    return clip_between(x, *(shaped_like(bound, x) if bound.shape else bound for bound in (lowest, largest)))


def clip_between(x: Value, lowest: Value, largest: Value) -> Value:
    def by_side() -> Value:
        below, above = x < lowest, x > largest
        return ops.where(below | above, 0, x) + ops.where(below, lowest, 0) + ops.where(above, largest, 0)

    return differentiated_as(ops.apply("maximum", ops.apply("minimum", x, largest), lowest), by_side)


def _broadcast_rule(*operands: Value) -> list[Type]:
    return [TensorType(common_dtype(*operands), broadcast_shapes(*(operand.shape for operand in operands)))]


@lowers()
def Betainc(a: Value, b: Value, x: Value) -> tuple[Value, ...]:
    return ops.host(a, b, x, function=special.incomplete_beta, rule=_broadcast_rule)


@lowers()
def Select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """The condition is a scalar, has the operands' shape, or is a vector that picks their rows."""
    if_true = shaped_like(if_true, if_false)
    if condition.rank == 1:
        rule = "a vector condition must have an element for each row"
        ranked = if_false if if_true.shape is None else if_true
        condition = ops.along_rows(ensure_like(condition, ranked, axes=((0, 0),), rule=rule), ranked)
    elif condition.rank:
        condition = shaped_like(condition, if_false)
    return ops.select(condition, if_true, if_false)


@lowers()
def SelectV2(condition: Value, if_true: Value, if_false: Value) -> Value:
    return ops.select(condition, if_true, if_false)


def _fraction_bits(dtype: DType) -> int:
    return 7 if dtypes.is_bfloat16(dtype) else np.finfo(dtype).nmant


def _truncated(x: Value, target: DType) -> Value:
    """`x` without the bits that the target's fraction lacks, so that a cast does not round."""
    if dtypes.is_complex(x.dtype):
        return ops.apply("complex", *(_truncated(ops.apply(part, x), target) for part in ("real", "imag")))
    lost = _fraction_bits(x.dtype) - _fraction_bits(target)
    if lost <= 0:
        return x
    bits = ops.apply("bitwise_and", ops.bitcast(x, dtype=np.dtype(f"i{x.dtype.itemsize}")), -1 << lost)
    return ops.where(ops.apply("is_nan", x), x, ops.bitcast(bits, dtype=x.dtype))


def _as_short_integers(x: Value, dtype: DType) -> Value:
    """Out of range, TensorFlow's vector code saturates. A tensor too small for it wraps."""
    whole, fewest = ops.cast(x, dtype=dtypes.INT32), FEWEST_SATURATED[x.dtype.name]
    is_vectorised = ops.constant(True)
    if math.prod(size or 1 for size in x.shape or ()) < fewest:
        is_vectorised = ops.reduce(ops.shape(x), reduction="prod", axes=(0,)) >= fewest
    ends = zip(dtypes.finite_range(dtype), dtypes.finite_range(dtypes.INT32), strict=True)
    low, high = (ops.where(is_vectorised, np.int32(near), np.int32(far)) for near, far in ends)
    return ops.cast(clamp(whole, low, high), dtype=dtype)


@lowers()
def Cast(x: Value, *, DstT: DType, Truncate: bool) -> Value:
    if x.dtype.name in FEWEST_SATURATED and DstT.kind in "iu" and DstT.itemsize <= 2:
        return _as_short_integers(x, DstT)
    if Truncate and all(dtypes.is_float(dtype) or dtypes.is_complex(dtype) for dtype in (x.dtype, DstT)):
        return ops.cast(differentiated_as(_truncated(x, DstT), lambda: x), dtype=DstT)
    return ops.cast(x, dtype=DstT)


@lowers()
def Bitcast(x: Value, *, type: DType) -> Value:
    return ops.bitcast(x, dtype=type)


@lowers()
def TanhGrad(y: Value, dy: Value) -> Value:
    return shaped_like(dy, y) * (1 - y * y)


@lowers()
def SigmoidGrad(y: Value, dy: Value) -> Value:
    return shaped_like(dy, y) * y * (1 - y)


@lowers()
def SqrtGrad(y: Value, dy: Value) -> Value:
    return _zero_with(dy, 0.5 * shaped_like(dy, y) / conjugate(y))


@lowers()
def RsqrtGrad(y: Value, dy: Value) -> Value:
    return _zero_with(dy, -0.5 * shaped_like(dy, y) * conjugate(y * y * y))


@lowers("InvGrad")
def ReciprocalGrad(y: Value, dy: Value) -> Value:
    return _zero_with(dy, -shaped_like(dy, y) * conjugate(y * y))
