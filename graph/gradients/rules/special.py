"""Random samples, custom gradients, and the few host ops that have gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from tfthaw.graph import ops
from tfthaw.graph.gradients import markers
from tfthaw.graph.gradients.arithmetic import unbroadcast, zeros_like
from tfthaw.graph.gradients.table import MISSING, Contributions, rule
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.elementwise import conjugate
from tfthaw.graph.ops.stateful import random
from tfthaw.kernels.cpu.neural import ctc
from tfthaw.kernels.cpu.numeric import special


@rule(random.random, random.stateless_random)
def sample(
    g: Value, y: Value, source: Value, shape: Value, *parameters: Value, distribution: str, **_: Any
) -> Contributions:
    """A sample moves with its parameters at a fixed quantile. Counts do not move."""
    if distribution == "gamma":
        (alpha,) = parameters
        slope = ops.apply("gamma_sample_grad", ops.cast(alpha, dtype=y.dtype), y)
        return [None, None, ops.cast(unbroadcast(g * slope, alpha, y.shape), dtype=alpha.dtype)]
    return [None, None, *[MISSING] * len(parameters)] if distribution == "bounded_normal" else []


@rule(markers.custom_gradient)
def custom(
    gs: Sequence[Value | None],
    ys: Sequence[Value],
    *operands: Value,
    count: int,
    backward: Callable[..., Sequence[Value | None]],
) -> Contributions:
    found = backward([conjugate(g) if g else zeros_like(y) for g, y in zip(gs, ys, strict=True)], operands[count:])
    return [*[None] * count, *(each and conjugate(each) for each in found)]


@rule(ctc.loss)
def ctc_loss(gs: Sequence[Value | None], ys: Sequence[Value], *operands: Value, **_: Any) -> Contributions:
    """The second result is the gradient of the first."""
    return [gs[0][:, None] * ys[1] if gs[0] and not gs[1] else MISSING]


@rule(special.incomplete_beta)
def incomplete_beta(gs: Sequence[Value], ys: Sequence[Value], a: Value, b: Value, x: Value, **_: Any) -> Contributions:
    log_beta = ops.apply("lgamma", a) + ops.apply("lgamma", b) - ops.apply("lgamma", a + b)
    density = x ** (a - 1) * (1 - x) ** (b - 1) * ops.apply("exp", -log_beta)
    return [MISSING, MISSING, unbroadcast(gs[0] * density, x, a.shape, b.shape)]
