"""Makes a node for each call of a layer, and a variable for each weight."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw import limits
from tfthaw.contexts import setting
from tfthaw.errors import Error, FormatError, GraphError, UnsupportedError
from tfthaw.graph import builder, ops
from tfthaw.graph.frontend.lowering import LOWERING_FAULTS, as_fault_of
from tfthaw.graph.frontend.names import DEFAULT_SIGNATURE, Signature, TensorName
from tfthaw.graph.frontend.node_table import NodeTable
from tfthaw.graph.frontend.nodes import ComputedNode, InputNode, NamedNode, same
from tfthaw.graph.ir import Effect, Graph, Origin, Value
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.types import HandleType, TensorType
from tfthaw.importer.keras import ragged, sparse
from tfthaw.importer.keras.calls import Context, Masked, apply_layer, run_network, user_seed
from tfthaw.importer.keras.source import Layer, Network, Saved, Writer
from tfthaw.importer.keras.structures import leaves, replace_leaves
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType

_UNDECLARED_RANKS = (2, 3, 4, 5)


class KerasFrontend(NodeTable):
    writer: Writer
    read_files: Sequence[Path] = ()
    saved: Saved

    def lower(self, *arguments: Any, seed: int | None = None, **options: Any) -> Graph:
        with setting(user_seed, seed):
            return super().lower(*arguments, seed=seed, **options)

    @property
    def variable_nodes(self) -> Mapping[str, str]:
        return {name: name for name in self.variables if name in self.nodes}

    def files(self) -> list[Path]:
        return list(self.read_files) if self.path else []

    def unsupported(self, nodes: Iterable[NamedNode]) -> dict[str, tuple[list[str], str | None]]:
        found: dict[str, tuple[list[str], str | None]] = {}
        for node in nodes:
            refusal = node.lower if isinstance(node, ComputedNode) else None
            if isinstance(refusal, _Refusal) and refusal.kind is not GraphError and refusal.origin.name == node.name:
                found.setdefault(node.op, ([], refusal.reason))[0].append(node.name)
        return found


@dataclass(frozen=True)
class _Tensor:
    name: TensorName
    type: TensorType
    mask: "_Tensor | None" = None
    doubt: "_Refusal | None" = None  # if its type is a guess, because a layer before it cannot be built
    is_ragged: bool = False
    is_sparse: bool = False  # without a mask, it is not known where its gaps are


@dataclass(frozen=True)
class _Slot:
    """Where a tensor and its mask are among the inputs of a node."""

    value: int
    mask: int | None


@dataclass(frozen=True)
class _Refusal:
    """Stands for a layer that cannot be built, so that only the runs which need it are stopped."""

    kind: type[Error]
    reason: str
    origin: Origin

    def __call__(self, *inputs: Value) -> Sequence[Value]:
        raise self.kind(self.reason).at(*self.origin)


@dataclass(frozen=True, eq=False)
class _LayerCall:
    """A node's inputs are the tensors, their masks, and the weights. Its outputs are the layer's, and new masks."""

    layer: Layer
    name: str
    arguments: list[Any]
    weights: Mapping[tuple[Layer, str], int]
    applier: Callable[..., list[Masked]]
    new_masks: tuple[int, ...] = ()
    dtypes: tuple[DType, ...] = ()
    effect: Effect = Effect.NONE

    def apply(self, inputs: Sequence[Value], states: dict[str, HandleType]) -> list[Masked]:
        def fill(slot: _Slot) -> Masked:
            return Masked(inputs[slot.value], None if slot.mask is None else inputs[slot.mask])

        positional, named = replace_leaves(self.arguments, _Slot, fill)
        weights = {key: inputs[position] for key, position in self.weights.items()}
        return self.applier(self.layer, positional, named, Context(weights, self.name, states=states))

    def build(self, *inputs: Value) -> list[Value]:
        outputs = self.apply(inputs, {})
        return [*(each.value for each in outputs), *filter(None, (outputs[k].mask for k in self.new_masks))]

    def __call__(self, *inputs: Value) -> Sequence[Value]:
        return ops.attempt(self.build, inputs, self.dtypes, self.effect)


def _handle(type: HandleType) -> list[Value]:
    return [Value(type)]


def _input_type(layer: Layer, rank: int) -> TensorType:
    config = layer.config
    shape = config.get("batch_input_shape") or config.get("batch_shape") or [None] * rank
    if not all(size is None or (isinstance(size, int) and size >= 0) for size in shape):
        raise FormatError(f"the input {layer.name!r} cannot have the shape {shape!r:.80}")
    name = config.get("input_dtype") or layer.policy or "float32"
    dtype = dtypes.from_name("float32" if name.startswith("mixed_") else name)
    limits.check_tensor_size([size or 0 for size in shape], dtype.itemsize)
    return TensorType(dtype, tuple(shape))


class _NodeMaker:
    """Each layer is built once here, on stand-ins, to learn the dtypes of its outputs and which have masks."""

    def __init__(self, network: Network) -> None:
        self.nodes: dict[str, NamedNode] = {}
        self.variables: dict[str, HandleType] = {}
        self.inputs: dict[str, TensorName] = {}
        self.has_faults = False
        self._weights: dict[tuple[int, str], _Tensor] = {}
        self._counts: dict[str, int] = defaultdict(int)
        self._reserved = set(network.layers)
        self._trains: dict[int, bool] = {}

    def _unique(self, name: str, is_own: bool = False) -> str:
        stem = name = name.replace(":", "_").lstrip("^") or "layer"
        while name in self.nodes or (name in self._reserved and not is_own):
            self._counts[stem] += 1
            name = f"{stem}/call_{self._counts[stem]}"
        return name

    def input(self, layer: Layer, rank: int) -> _Tensor:
        name, type = self._unique(layer.name, is_own=True), _input_type(layer, rank)
        if layer.config.get("sparse"):
            return self._sparse_input(name, type)
        if layer.config.get("ragged"):
            return self._ragged_input(name, type)
        return _Tensor(self._fed(name, type), type)

    def _sparse_input(self, name: str, type: TensorType) -> _Tensor:
        rank = len(type.shape or ())
        parts = {
            "indices": TensorType(dtypes.INT64, (None, rank)),
            "values": TensorType(type.dtype, (None,)),
            "dense_shape": TensorType(dtypes.INT64, (rank,)),
        }
        sources = [self._fed(self._unique(f"{name}.{key}"), each) for key, each in parts.items()]
        spread = partial(sparse.spread, type.shape or ())
        self.nodes[name] = ComputedNode(name, "InputLayer", sources, spread, [type.dtype, dtypes.BOOL])
        mask = _Tensor(TensorName(name, 1), TensorType(dtypes.BOOL, type.shape))
        return _Tensor(TensorName(name), type, mask, is_sparse=True)

    def _ragged_input(self, name: str, type: TensorType) -> _Tensor:
        batch, _, *rest = type.shape or ()
        if None in rest:
            raise UnsupportedError(f"the input {name!r} is ragged along several axes, which is not implemented")
        parts = TensorType(type.dtype, (None, *rest)), TensorType(dtypes.INT64, (batch and batch + 1,))
        sources = [self._fed(self._unique(f"{name}.{k}"), each) for k, each in enumerate(parts)]
        self.nodes[name] = ComputedNode(name, "InputLayer", sources, ragged.padded, [type.dtype, dtypes.BOOL])
        mask = _Tensor(TensorName(name, 1), TensorType(dtypes.BOOL, (batch, None)))
        return _Tensor(TensorName(name), TensorType(type.dtype, (batch, None, *rest)), mask, is_ragged=True)

    def _fed(self, name: str, type: TensorType) -> TensorName:
        self.nodes[name], self.inputs[name] = InputNode(name, type), TensorName(name)
        return self.inputs[name]

    def output(self, key: str, x: _Tensor) -> dict[str, TensorName]:
        """A ragged one is its values and its row splits."""
        if not x.is_ragged or x.mask is None:
            return {key: x.name}
        name, results = self._unique(f"{key}/unpadded"), [x.type.dtype, dtypes.INT64]
        self.nodes[name] = ComputedNode(name, "RaggedTensor", [x.name, x.mask.name], ragged.unpadded, results)
        return {f"{key}.{k}": TensorName(name, k) for k in range(2)}

    def _weight(self, layer: Layer, role: str, prefix: str) -> _Tensor:
        key = id(layer.weights), role  # the copies of a shared layer have one dict
        if key not in self._weights:
            name, array = self._unique(f"{prefix}/{role}"), np.require(layer.weights[role], requirements=["C", "A"])
            array.flags.writeable = False
            content = TensorType(array.dtype, array.shape)
            handle = state.variable(name, content, initial=array, is_ref=True).type
            assert isinstance(handle, HandleType)
            self.variables[name] = handle
            self.nodes[name] = ComputedNode(name, "Variable", (), partial(_handle, handle), [array.dtype], True)
            self._weights[key] = _Tensor(TensorName(name), content)
        return self._weights[key]

    def _weights_in(self, layer: Layer, prefix: str) -> dict[tuple[Layer, str], _Tensor]:
        found = {(layer, role): self._weight(layer, role, prefix) for role in layer.weights}
        for path, inner in layer.inner.items():
            found |= self._weights_in(inner, f"{prefix}/{inner.name if isinstance(layer, Network) else path}")
        return found

    def call(
        self, prefix: str, training: Any, layer: Layer, number: int, positional: list[Any], named: dict[str, Any]
    ) -> list[_Tensor]:
        path = prefix + layer.name
        if named.get("training") is None and training:
            named = named | {"training": True}
        if not isinstance(layer, Network):
            return self._call_layer(path, not prefix, layer, [positional, named])
        inputs = positional[0] if positional else named["inputs"]
        if isinstance(inputs, _Tensor) and isinstance(named.get("mask"), _Tensor):
            inputs = replace(inputs, mask=named["mask"])
        outputs = run_network(layer, inputs, partial(self.call, f"{path}/", named.get("training")))
        name, sources = self._unique(path, not prefix), [each.name for each in outputs]
        self.nodes[name] = ComputedNode(name, layer.class_name, sources, same, [each.type.dtype for each in outputs])
        return [replace(each, name=TensorName(name, k)) for k, each in enumerate(outputs)]

    def _check_statistics(self, layer: Layer, training: Any) -> None:
        """Keras moves them in a call that trains, which only a call that does not train would notice."""
        if "moving_mean" in layer.weights and layer.config.get("trainable", True):
            trains = bool(training) and layer.writer.keeps_training_argument
            if self._trains.setdefault(id(layer.weights), trains) != trains:
                raise UnsupportedError("it is called both with and without training=True, which is not implemented")

    def _call_layer(self, path: str, is_own: bool, layer: Layer, arguments: list[Any]) -> list[_Tensor]:
        inputs: list[_Tensor] = []

        def place(tensor: _Tensor) -> int:
            inputs.append(tensor)
            return len(inputs) - 1

        def slot(x: _Tensor) -> _Slot:
            has_mask = not x.is_sparse or sparse.skips_gaps(layer)
            return _Slot(place(x), place(x.mask) if x.mask is not None and has_mask else None)

        slots = replace_leaves(arguments, _Tensor, slot)
        weights = {key: place(x) for key, x in self._weights_in(layer, path).items()}
        takes_ragged, takes_sparse = any(each.is_ragged for each in inputs), any(each.is_sparse for each in inputs)
        skips_gaps = takes_sparse and sparse.skips_gaps(layer)
        applier = ragged.apply_to_ragged if takes_ragged else sparse.apply_to_sparse if skips_gaps else apply_layer
        call = _LayerCall(layer, path, slots, weights, applier)
        name, sources = self._unique(path, is_own), [each.name for each in inputs]
        op = str(layer.config.get("function")) if layer.class_name == "TFOpLambda" else layer.class_name
        doubt = next((each.doubt for each in inputs if each.doubt), None)
        stand_ins = [Value(each.type) for each in inputs]
        states: dict[str, HandleType] = {}
        try:
            self._check_statistics(layer, arguments[1].get("training"))
            with builder.building():
                outputs = call.apply(stand_ins, states)
        except (*LOWERING_FAULTS, KeyError, AttributeError) as fault:
            error = as_fault_of(Origin(name, op), fault)
            kind = UnsupportedError if isinstance(error, UnsupportedError) else type(error)
            refusal = _Refusal(kind, error.reason, Origin(name, op))
            refusal = doubt if doubt and kind is not UnsupportedError else refusal
            rank = len(inputs[0].type.shape or ()) if inputs else 2
            guess, count = TensorType(dtypes.FLOAT32, (None,) * rank), layer.used_outputs
            self.nodes[name] = ComputedNode(name, op, sources, refusal, [guess.dtype] * count)
            self.has_faults = True
            return [_Tensor(TensorName(name, k), guess, None, refusal) for k in range(count)]

        passes_gaps_on = takes_sparse and not (skips_gaps or layer.weights or layer.supplied)

        def tensor(position: int, value: Value, mask: _Tensor | None = None) -> _Tensor:
            is_ragged = mask is not None and (takes_ragged or bool(layer.config.get("ragged")))
            is_sparse = skips_gaps if mask else passes_gaps_on or bool(layer.config.get("sparse"))
            type = TensorType(value.dtype, value.shape)
            return _Tensor(TensorName(name, position), type, mask, doubt, is_ragged, is_sparse)

        masks: dict[Value | None, _Tensor | None] = {None: None, **dict(zip(stand_ins, inputs, strict=True))}
        made: dict[int, Value] = {}
        for k, output in enumerate(outputs):
            if output.mask is not None and output.mask not in masks:
                masks[output.mask] = tensor(len(outputs) + len(made), output.mask)
                made[k] = output.mask
        result_dtypes = tuple(value.dtype for value in (*(each.value for each in outputs), *made.values()))
        effect = Effect.WRITE if states else Effect.NONE
        call = replace(call, new_masks=tuple(made), dtypes=result_dtypes, effect=effect)
        self.nodes[name] = ComputedNode(name, op, sources, call, result_dtypes, bool(states))
        self.variables |= states
        return [tensor(k, output.value, masks[output.mask]) for k, output in enumerate(outputs)]


def _frontend(network: Network, format: str, rank: int) -> tuple[KerasFrontend, bool]:
    maker = _NodeMaker(network)
    inputs = [maker.input(network.layers[each.layer], rank) for each in leaves(network.inputs)]
    results = run_network(network, inputs, partial(maker.call, "", None))
    layers = [each.layer for each in network.outputs]
    outputs: dict[str, _Tensor] = {}
    for k, result in enumerate(results):
        layer = layers[k] if k < len(layers) else layers[-1]
        key = next(key for key in (layer, result.name.key, str(result.name), f"{layer}/{k}") if key not in outputs)
        outputs[key] = result
    parts = {name: part for key, result in outputs.items() for name, part in maker.output(key, result).items()}
    signature = Signature(maker.inputs, parts)
    frontend = KerasFrontend(format, maker.nodes.values(), {DEFAULT_SIGNATURE: signature}, maker.variables)
    frontend.writer = network.writer
    return frontend, maker.has_faults


def frontend_of(network: Network, format: str) -> KerasFrontend:
    """A sequential model may not say what it takes: it then takes the lowest rank that fits its layers."""
    first, has_faults = _frontend(network, format, _UNDECLARED_RANKS[0])
    configs = [network.layers[each.layer].config for each in leaves(network.inputs)]
    if has_faults and not all(each.get("batch_input_shape") or each.get("batch_shape") for each in configs):
        for rank in _UNDECLARED_RANKS[1:]:
            frontend, has_faults = _frontend(network, format, rank)
            if not has_faults:
                return frontend
    return first
