"""The Apply ops of optimisers. Each rule is written once, for dense and sparse ops on both kinds of variable.

A rule takes the op's inputs under their own names, and returns the new values of the variables among them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tfthaw.errors import ShapeError
from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp
from tfthaw.graph.ir import Value
from tfthaw.graph.matching import scalar
from tfthaw.graph.ops.indexed import rounds
from tfthaw.graph.ops.stateful import state
from tfthaw.importer.tensorflow.lowering.stateful.variables import written
from tfthaw.importer.tensorflow.op_registry import definition_of
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes

Rule: TypeAlias = Callable[..., Sequence[Value]]

_FORMS = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")
_RULES: dict[str, Rule] = {}


def _sqrt(x: Value) -> Value:
    return ops.apply("sqrt", x)


def _sign(x: Value) -> Value:
    return ops.apply("sign", x)


def _towards(average: Value, sample: Value, decay: Value) -> Value:
    return average + (sample - average) * (1 - decay)


def _shrunk(x: Value, amount: Value) -> Value:
    """Moved towards zero, but not past it."""
    amount = ops.apply("maximum", amount, 0)
    return x - clamp(x, -amount, amount)


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({form + name: rule for name in names for form in _FORMS if definition_of(form + name)})
        return rule

    return register


@_rule("GradientDescent")
def _descent(var: Value, alpha: Value, grad: Value) -> list[Value]:
    return [var - grad * alpha]


@_rule("ProximalGradientDescent")
def _proximal_descent(var: Value, alpha: Value, l1: Value, l2: Value, grad: Value) -> list[Value]:
    return [_shrunk(var - grad * alpha, alpha * l1) / (1 + l2 * alpha)]


@_rule("Momentum")
def _momentum(var: Value, accum: Value, lr: Value, grad: Value, momentum: Value, use_nesterov: bool) -> list[Value]:
    accum = accum * momentum + grad
    return [var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum]


@_rule("KerasMomentum")
def _velocity(var: Value, accum: Value, lr: Value, grad: Value, momentum: Value, use_nesterov: bool) -> list[Value]:
    accum = accum * momentum - grad * lr
    return [var + (accum * momentum - grad * lr if use_nesterov else accum), accum]


@_rule("Adam", "AdamWithAmsgrad")
def _adam(
    var: Value,
    m: Value,
    v: Value,
    beta1_power: Value,
    beta2_power: Value,
    lr: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    grad: Value,
    use_nesterov: bool,
    vhat: Value | None = None,
) -> list[Value]:
    m, v = _towards(m, grad, beta1), _towards(v, grad * grad, beta2)
    squares = [v] if vhat is None else [v, ops.apply("maximum", vhat, v)]
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    rate = lr * _sqrt(1 - beta2_power) / (1 - beta1_power)
    return [var - direction * rate / (_sqrt(squares[-1]) + epsilon), m, *squares]


@_rule("AdaMax")
def _adamax(
    var: Value,
    m: Value,
    v: Value,
    beta1_power: Value,
    lr: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    grad: Value,
) -> list[Value]:
    m, v = _towards(m, grad, beta1), ops.apply("maximum", beta2 * v, abs(grad))
    return [var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v]


@_rule("Adagrad", "AdagradV2")
def _adagrad(
    var: Value, accum: Value, lr: Value, grad: Value, update_slots: bool, epsilon: Value | None = None
) -> list[Value]:
    accum = accum + grad * grad if update_slots else accum
    return [var - grad * lr / (_sqrt(accum) if epsilon is None else _sqrt(accum) + epsilon), accum]


@_rule("ProximalAdagrad")
def _proximal_adagrad(var: Value, accum: Value, lr: Value, l1: Value, l2: Value, grad: Value) -> list[Value]:
    accum = accum + grad * grad
    return [*_proximal_descent(var, lr / _sqrt(accum), l1, l2, grad), accum]


@_rule("AdagradDA")
def _adagrad_dual_averaging(
    gradient_accumulator: Value,
    gradient_squared_accumulator: Value,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    global_step: Value,
) -> list[Value]:
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + grad * grad
    steps = ops.cast(global_step, dtype=grad.dtype)
    return [lr * _shrunk(-total, steps * l1) / (l2 * steps * lr + _sqrt(squares)), total, squares]


@_rule("Adadelta")
def _adadelta(
    var: Value, accum: Value, accum_update: Value, lr: Value, rho: Value, epsilon: Value, grad: Value
) -> list[Value]:
    accum = accum * rho + grad * grad * (1 - rho)
    update = _sqrt(accum_update + epsilon) / _sqrt(accum + epsilon) * grad
    return [var - update * lr, accum, accum_update * rho + update * update * (1 - rho)]


@_rule("RMSProp", "CenteredRMSProp")
def _rmsprop(
    var: Value,
    ms: Value,
    mom: Value,
    lr: Value,
    rho: Value,
    momentum: Value,
    epsilon: Value,
    grad: Value,
    mg: Value | None = None,
) -> list[Value]:
    ms, means = _towards(ms, grad * grad, rho), [] if mg is None else [_towards(mg, grad, rho)]
    variance = ms - means[0] * means[0] if means else ms
    mom = mom * momentum + grad * lr / _sqrt(variance + epsilon)
    return [var - mom, *means, ms, mom]


@_rule("Ftrl", "FtrlV2")
def _ftrl(
    var: Value,
    accum: Value,
    linear: Value,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    lr_power: Value,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Value | None = None,
) -> list[Value]:
    grown = accum + grad * grad
    before, after = (_sqrt(each) if scalar(lr_power) == -0.5 else each**-lr_power for each in (accum, grown))
    if l2_shrinkage is not None:
        grad = grad + 2 * l2_shrinkage * var
    if multiply_linear_by_lr:
        grad, l1, l2 = grad * lr, l1 * lr, l2 * lr
    else:
        before, after = before / lr, after / lr
    linear = linear + (grad - (after - before) * var)
    return [ops.where(abs(linear) > l1, _shrunk(-linear, l1) / (after + 2 * l2), 0), grown, linear]


@_rule("AddSign")
def _add_sign(
    var: Value, m: Value, lr: Value, alpha: Value, sign_decay: Value, beta: Value, grad: Value
) -> list[Value]:
    m = m * beta + grad * (1 - beta)
    return [var - lr * (alpha + sign_decay * _sign(grad) * _sign(m)) * grad, m]


@_rule("PowerSign")
def _power_sign(
    var: Value, m: Value, lr: Value, logbase: Value, sign_decay: Value, beta: Value, grad: Value
) -> list[Value]:
    m = m * beta + grad * (1 - beta)
    return [var - lr * ops.apply("exp", logbase * sign_decay * _sign(grad) * _sign(m)) * grad, m]


def _require_shape(x: Value, shape: Value, rule: str) -> None:
    """For shapes that must be equal, where arithmetic would broadcast them."""
    actual = ops.shape(x)
    ops.require(ops.apply("equal", ops.dim(actual, 0), ops.dim(shape, 0)), rule, actual, shape)
    if None in (actual.size, shape.size) or actual.size == shape.size:
        ops.require(ops.apply("equal", actual, shape), rule, actual, shape)


def _require_settings(settings: Mapping[str, Any]) -> None:
    lr = settings["lr"]
    ops.require(lr >= 0 if settings["multiply_linear_by_lr"] else lr > 0, "lr must be positive, not", lr)
    for name in ("l1", "l2", "l2_shrinkage"):
        if name in settings:
            ops.require(settings[name] >= 0, f"{name} cannot be negative:", settings[name])
    if "lr_power" in settings:
        ops.require(settings["lr_power"] <= 0, "lr_power cannot be positive:", settings["lr_power"])


def _apply_to_rows(handles: Sequence[Value], grad: Value, indices: Value, step: Rule) -> None:
    """Duplicates apply in turn: round k takes the k-th gradient of every row that has so many."""
    indices, sizes = ops.with_rank(indices, 1, "the indices"), ops.sizes(state.read(handles[0]))
    if not sizes:
        raise ShapeError("the variable must have rank 1 or more")
    expected = ops.vector([ops.dim(indices, 0), *sizes[1:]])
    _require_shape(grad, expected, "the gradient must have a row of the variable for each index:")
    is_valid = (indices >= 0) & (ops.as_index(indices) < sizes[0])
    bad = ops.gather_nd(indices, ops.nonzero(~is_valid))
    ops.require(is_valid, "these indices are not rows of a variable with so many:", bad, ops.as_index(sizes[0]))
    indices = ops.as_index(indices)
    order, splits = rounds(indices)

    def apply_round(number: Value) -> list[Value]:
        positions = order[splits[number] : splits[number + 1]]
        rows = ops.gather(indices, positions)
        stored = [ops.gather(state.read(handle), rows) for handle in handles]
        for handle, value in zip(handles, step(stored, ops.gather(grad, positions)), strict=True):
            state.scatter_into(handle, rows, value, combiner="replace")
        return [number + 1]

    ops.loop(lambda number: number + 1 < ops.dim(splits, 0), apply_round, [ops.as_index(0)])


@lowers(*_RULES, ignore=["use_locking"])
def apply_rule(
    *inputs: Value,
    node: NodeContext,
    use_nesterov: bool = False,
    update_slots: bool = True,
    multiply_linear_by_lr: bool = False,
) -> Value | None:
    assert node.source.definition is not None
    arguments, rule = node.source.definition.inputs, _RULES[node.op]
    named = {argument.name.replace("delta", "grad"): x for argument, x in zip(arguments, inputs, strict=True)}
    handles = {each.name: named.pop(each.name) for each in arguments if each.is_ref or each.dtype == dtypes.RESOURCE}
    grad, indices = named.pop("grad"), named.pop("indices", None)
    settings: dict[str, Any] = {name: ops.with_rank(x, 0, name) for name, x in named.items()}
    settings.update(use_nesterov=use_nesterov, update_slots=update_slots, multiply_linear_by_lr=multiply_linear_by_lr)

    def step(stored: Sequence[Value], grad: Value) -> Sequence[Value]:
        known = settings | dict(zip(handles, stored, strict=True)) | {"grad": grad}
        return rule(**{name: known[name] for name in inspect.signature(rule).parameters if name in known})

    if rule is _proximal_adagrad or (rule is _ftrl and indices):  # TensorFlow checks no others
        _require_settings(settings)
    values = [state.read(handle) for handle in handles.values()]
    for value in values[1:] if indices else [*values[1:], grad]:
        _require_shape(value, ops.shape(values[0]), "slots and dense gradients must have the variable's shape:")
    if indices:
        _apply_to_rows(list(handles.values()), grad, indices, step)
    else:
        for handle, value in zip(handles.values(), step(values, grad), strict=True):
            state.assign(handle, value)
    return written(inputs[0], node)
