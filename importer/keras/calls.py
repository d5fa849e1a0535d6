"""Calls a layer on values, as Keras does: with its masks, in its dtype, and with every option accounted for."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from tfthaw.errors import GraphError, InputError, ShapeError, UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.stateful import random, state
from tfthaw.graph.types import HandleType, TensorType, describe_shape, shapes_agree
from tfthaw.importer.keras.registry import NO_EFFECT, Rule, parameters_of, rule_for
from tfthaw.importer.keras.roles import is_int8, roles_of
from tfthaw.importer.keras.source import Layer, Network, Reference, Writer
from tfthaw.importer.keras.structures import leaves, listed, replace_leaves
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

Tensor = TypeVar("Tensor")

user_seed: ContextVar[int | None] = ContextVar("seed", default=None)

_POLICIES = ("float16", "bfloat16", "float32", "float64")


class MissingLayerError(UnsupportedError):
    """The code of a layer is not Keras's own, or not among what is implemented."""


@dataclass(frozen=True)
class Masked:
    value: Value
    mask: Value | None = None


@dataclass(frozen=True)
class Context:
    """What a layer and those inside it share."""

    weights: Mapping[tuple[Layer, str], Value]
    name: str  # unique to the layer, for its tables and its state
    training: bool = False  # a model may call a layer so at inference too
    states: dict[str, HandleType] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    layer: Layer
    context: Context
    dtype: DType  # of its arithmetic
    mask: Any = None  # in the structure of the first argument
    masks: Mapping[str, Any] = field(default_factory=dict)  # of all arguments, by name
    is_mask_given: bool = False  # as an argument, and not along with the first

    @property
    def writer(self) -> Writer:
        return self.layer.writer

    @property
    def policy(self) -> str:
        return self.layer.policy

    @property
    def training(self) -> bool:
        return self.context.training

    @property
    def spatial_rank(self) -> int:
        return next(int(char) for char in self.layer.class_name if char.isdigit())

    def doubted(self, reason: str) -> MissingLayerError:
        """For a layer that may be the user's own, with the name of one of Keras's."""
        return missing_layer(self.layer, reason)

    def has(self, role: str) -> bool:
        return role in self.layer.weights

    def weight(self, role: str, shape: Iterable[int | None] | None = None) -> Value:
        value = self.context.weights[self.layer, role]
        if shape is not None and not shapes_agree(value.shape, expected := tuple(shape)):
            raise ShapeError(f"its {role} must have the shape {describe_shape(expected)}, but is {value.type}")
        return self.floats(value)

    def floats(self, x: Any) -> Value:
        return ops.cast(x, dtype=self.dtype) if isinstance(x, Value) else ops.constant(np.array(x, self.dtype))

    def state(self, position: int, shape: tuple[int, ...]) -> Value:
        """The handle of a variable that starts as zeros."""
        name = f"{self.context.name}/state_{position}"
        zeros = np.broadcast_to(np.zeros((), self.dtype), shape)
        handle = state.variable(name, TensorType(self.dtype, shape), initial=zeros)
        assert isinstance(handle.type, HandleType)
        self.context.states[name] = handle.type
        return handle

    def noise(self, shape: Value, distribution: random.Distribution) -> Value:
        seed, name = user_seed.get(), self.context.name
        generator = random.generator(name, None if seed is None else (seed % 2**63, zlib.crc32(name.encode())))
        return random.random(generator, shape, distribution=distribution, dtype=self.dtype)

    def inner(self, path: str, positional: list[Any], named: Mapping[str, Any]) -> list[Masked]:
        """Call a wrapped layer. A named argument takes the place of an option."""
        context = replace(self.context, name=f"{self.context.name}/{path}")
        return apply_layer(self.layer.inner[path], positional, named, context)


def run_network(
    network: Network, inputs: Any, call_layer: Callable[[Layer, int, list[Any], dict[str, Any]], list[Tensor]]
) -> list[Tensor]:
    """`call_layer` is given a layer, the number of its call and the arguments, and gives the outputs."""
    names = [each.layer for each in leaves(network.inputs)]
    is_by_name = isinstance(inputs, dict) and not isinstance(network.inputs, dict) and inputs.keys() >= set(names)
    given = [inputs[name] for name in names] if is_by_name else leaves(inputs)
    if len(given) != len(names):
        raise GraphError(f"the model {network.name!r} has {len(names)} inputs, but is given {len(given)}")
    results = {(name, 0): [tensor] for name, tensor in zip(names, given, strict=True)}

    def look_up(reference: Reference) -> Any:
        outputs = results[reference.layer, reference.call]
        if network.is_sequential and len(outputs) > 1:
            return outputs
        if not 0 <= reference.output < len(outputs):
            raise GraphError(f"the layer {reference.layer!r} has no output number {reference.output}")
        return outputs[reference.output]

    for (name, number), arguments in network.calls.items():
        positional, named = replace_leaves([arguments.positional, arguments.named], Reference, look_up)
        results[name, number] = call_layer(network.layers[name], number, positional, named)
        if network.layers[name].class_name == "MultiHeadAttention" and network.writer.unmasks_attended:
            for each in arguments.references():
                outputs = results[each.layer, each.call]
                outputs[each.output] = replace(outputs[each.output], mask=None)
    return leaves([look_up(reference) for reference in network.outputs])


def apply_layer(layer: Layer, positional: list[Any], named: Mapping[str, Any], context: Context) -> list[Masked]:
    """The tensors among the arguments are `Masked`."""
    named = dict(named)
    if (training := named.pop("training", None)) is not None:
        context = replace(context, training=bool(training) and layer.writer.keeps_training_argument)
    if isinstance(layer, Network):

        def call_layer(inner: Layer, number: int, positional: list[Any], named: dict[str, Any]) -> list[Masked]:
            return apply_layer(inner, positional, named, replace(context, name=f"{context.name}/{inner.name}"))

        return run_network(layer, positional[0], call_layer)
    given_mask = replace_leaves(named.pop("mask", None), Masked, lambda x: x.value)
    mask = replace_leaves(positional[0], Masked, lambda x: x.mask) if positional else None
    if is_given := any(leaf is not None for leaf in leaves(given_mask)):
        mask = given_mask
    rule = rule_for(layer)
    if layer.supplied:
        return _apply_supplied(layer, positional, named, Call(layer, context, _compute_dtype(layer, positional), mask))
    if rule is None:
        raise missing_layer(layer)
    call = Call(layer, context, _compute_dtype(layer, positional), mask, is_mask_given=is_given)
    outputs = _apply_rule(rule, positional, named, call)
    return call.inner("activation", outputs, {}) if "activation" in layer.inner else outputs


def _passed_mask(rule: Rule, call: Call, output: Value) -> Value | None:
    """TensorFlow.js hands later layers the last mask that there was, of which they use as many steps as they have."""
    is_windowed = call.layer.class_name in ("Conv1D", "MaxPooling1D", "AveragePooling1D")
    if is_windowed and call.writer.is_javascript and call.mask is not None:
        return call.mask[:, : ops.sizes(output)[1]]
    return leaves(call.mask)[0] if rule.keeps_mask else None


def _apply_rule(rule: Rule, positional: list[Any], named: dict[str, Any], call: Call) -> list[Masked]:
    layer, stated = call.layer, call.dtype
    roles = roles_of(layer)
    if roles != list(layer.weights) and not layer.config.get("output_mode"):
        # The layers of categories keep what `adapt` found in weights, which they read by themselves.
        raise missing_layer(layer, f"Keras's own has {len(roles)} weights, and this one {len(layer.weights)}")
    names = list(parameters_of(rule.function))[1:]
    masks = replace_leaves(dict(zip(names, positional, strict=False)) | named, Masked, lambda x: x.mask)
    # Half precision is rounded to between layers only.
    call = replace(call, dtype=dtypes.FLOAT32 if dtypes.is_half(stated) else stated, masks=masks)

    def entering(x: Masked) -> Value:
        return call.floats(x.value) if rule.casts and dtypes.is_float(x.value.dtype) else x.value

    positional, named = replace_leaves([positional, named], Masked, entering)
    options = implemented_options(rule.function, layer.config | named, rule.ignored)
    outputs = []
    for output in leaves(rule.function(call, *positional, **options)):
        if not isinstance(output, Masked):
            output = Masked(output, _passed_mask(rule, call, output))
        if dtypes.is_half(stated) and output.value.dtype == call.dtype and (rule.casts or layer.weights):
            output = replace(output, value=ops.cast(output.value, dtype=stated))
        outputs.append(output)
    return outputs


def implemented_options(
    function: Callable[..., Any], options: Mapping[str, Any], ignored: frozenset[str] = frozenset()
) -> dict[str, Any]:
    parameters = parameters_of(function)
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return dict(options)
    for key, value in options.items():
        is_off = value is None or value is False or (isinstance(value, list | dict) and not value)
        if not (key in parameters or is_off or key in ignored or "*" in ignored or NO_EFFECT.fullmatch(key)):
            raise UnsupportedError(f"the option {key} = {value!r:.80} is not implemented")
    return {key: value for key, value in options.items() if key in parameters}


def missing_layer(layer: Layer, doubt: str = "") -> MissingLayerError:
    if layer.class_name == "Lambda":
        name, reason = layer.name, "a Lambda layer holds Python code, which tfthaw never runs"
    else:
        name = layer.class_name
        reason = f"the layer class {name} is custom or not implemented" + (f" ({doubt})" if doubt else "")
    return MissingLayerError(f"{reason}; supply it with tfthaw.register_layer({name!r}) before loading the model")


def _apply_supplied(layer: Layer, positional: list[Any], named: dict[str, Any], call: Call) -> list[Masked]:
    assert layer.supplied is not None
    positional, named = replace_leaves([positional, named], Masked, lambda x: x.value)
    extra = layer.config.get("arguments") if layer.class_name == "Lambda" else None
    weights = [call.context.weights[layer, role] for role in layer.weights]
    offered = layer.config | (extra or {}) | named | {"weights": weights, "mask": call.mask}
    parameters = parameters_of(layer.supplied.function)
    wanted = {key for key, each in parameters.items() if each.kind is each.KEYWORD_ONLY} | named.keys()
    outputs = listed(layer.supplied.function(*positional, **{key: offered[key] for key in wanted & offered.keys()}))
    if not outputs or not all(isinstance(output, Value) for output in outputs):
        raise InputError("the registered function must return symbolic tensors")
    return [Masked(output, leaves(call.mask)[0] if layer.supplied.keeps_mask else None) for output in outputs]


def _compute_dtype(layer: Layer, positional: list[Any]) -> DType:
    mode, _, name = layer.policy.rpartition("_from_")
    if mode and not is_int8(layer):
        raise UnsupportedError(f"the quantised dtype policy {layer.policy} is not implemented for it")
    name = name.removeprefix("mixed_")
    if name in _POLICIES:
        return dtypes.from_name(name)
    given = (leaf.value.dtype for leaf in leaves(positional) if isinstance(leaf, Masked))
    return next(filter(dtypes.is_float, given), dtypes.FLOAT32)
