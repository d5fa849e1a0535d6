"""The fused recurrent ops. Their state is in tensors that are kept from run to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw.errors import GraphError, UnsupportedError
from tfthaw.graph import ops
from tfthaw.graph.decompositions.resampling import clamp
from tfthaw.graph.ir import Value
from tfthaw.importer.tensorflow.lowering.networks.recurrent import over_time, sigmoid, split_evenly, tanh
from tfthaw.importer.tflite.dynamic_range import as_multiplied
from tfthaw.importer.tflite.lowering.networks import TANH, activated, dense
from tfthaw.importer.tflite.quantisation import dequantise, quantise
from tfthaw.importer.tflite.registry import Call, lowers

# From the products of the input at one time, and the state, to the next state. Its first part is the output.
Step = Callable[..., Sequence[Value]]


@dataclass(frozen=True)
class Inputs:
    """Those of an op that has many, of which some may be left out."""

    values: Sequence[Value | None]
    call: Call

    def get(self, position: int) -> Value | None:
        return self.values[position] if position < len(self.values) else None

    def __getitem__(self, position: int) -> Value:
        value = self.get(position)
        if value is None:
            raise GraphError(f"input {position} is missing")
        return value

    def product(self, x: Value, *weights: int) -> Value:
        """With the matrices at these positions, side by side."""
        x = as_multiplied(x, self.call, weights[0], self.call.operator.options["asymmetric"])
        return dense(x, ops.concat(*(self[position] for position in weights), axis=0))

    def activated(self, x: Value) -> Value:
        activation = self.call.operator.options["activation"]
        return tanh(x) if activation == TANH else activated(x, activation)


def run_steps(step: Step, driven: Value, inputs: Inputs, states: Sequence[int], reverse: bool = False) -> Value:
    """The outputs for the products of an input that is one step, or a sequence in the op's own order of axes."""
    is_sequence = driven.rank == 3
    swapped = is_sequence and not inputs.call.operator.options.get("time_major", True)
    driven = ops.transpose(driven, order=(1, 0, 2)) if swapped else driven
    # The interpreter looks only at the number of elements of a state.
    state: Sequence[Value] = [ops.reshape(inputs[k], ops.vector([ops.dim(driven, -2), -1])) for k in states]

    def advance(time: Value, *carried: Value) -> tuple[Sequence[Value], Sequence[Value]]:
        following = step(ops.gather(driven, time), *carried)
        return following, following[:1]

    if is_sequence:
        state, (outputs,) = over_time(advance, ops.dim(driven, 0), state, state[:1], reverse)
    else:
        state = step(driven, *state)
        outputs = state[0]
    inputs.call.states.update(
        {k: ops.reshape(each, ops.shape(inputs[k])) for k, each in zip(states, state, strict=True)}
    )
    return ops.transpose(outputs, order=(1, 0, 2)) if swapped else outputs


def _rnn(inputs: Inputs, x: Value, first: int, side_weights: int | None = None, reverse: bool = False) -> Value:
    """Its weights, recurrent weights, bias and state are the inputs from `first` on."""
    driven = inputs.product(x, first) + inputs[first + 2]
    if side_weights is not None and inputs.get(side_weights):
        driven += inputs.product(inputs[9], side_weights)
    return run_steps(
        lambda now, h: [inputs.activated(now + inputs.product(h, first + 1))], driven, inputs, [first + 3], reverse
    )


def _both_ways(forward: Value, backward: Value, merge_outputs: bool) -> Sequence[Value]:
    return [ops.concat(forward, backward, axis=-1)] if merge_outputs else [forward, backward]


@lowers("UNIDIRECTIONAL_SEQUENCE_RNN", has_weights=True)
def RNN(x: Value, *others: Value | None, call: Call) -> Value:
    return _rnn(Inputs([x, *others], call), x, 1)


@lowers(has_weights=True)
def BIDIRECTIONAL_SEQUENCE_RNN(x: Value, *others: Value | None, merge_outputs: bool, call: Call) -> Sequence[Value]:
    """A second input goes into both directions if it has weights, and otherwise is the backward direction's own."""
    inputs = Inputs([x, *others], call)
    backward = x if inputs.get(10) else inputs.get(9) or x
    return _both_ways(_rnn(inputs, x, 1, 10), _rnn(inputs, backward, 5, 11, reverse=True), merge_outputs)


class LSTMLayout:
    """The positions of one direction's inputs. The gates are input, forget, cell and output, in that order."""

    def __init__(self, inputs: Inputs, first: int, state: int, norms: int | None = None) -> None:
        self.gates = range(0 if inputs.get(first) else 1, 4)  # without an input gate, it is 1 - the forget gate
        self.weights, self.recurrent, self.biases = ([first + k + gate for gate in self.gates] for k in (0, 4, 11))
        self.peepholes = {gate: first + 8 + k for k, gate in enumerate((0, 1, 3)) if inputs.get(first + 8 + k)}
        self.projection, self.projection_bias = first + 15, first + 16
        self.states = [state, state + 1]
        self.norms = {gate: norms + gate for gate in self.gates if norms is not None and inputs.get(norms + gate)}


def _normalised(x: Value) -> Value:
    centred = x - ops.reduce(x, reduction="mean", axes=(-1,), keep_dims=True)
    return centred * ops.apply(
        "rsqrt", ops.reduce(centred * centred, reduction="mean", axes=(-1,), keep_dims=True) + 1e-8
    )


def _clipped(x: Value, bound: float) -> Value:
    return clamp(x, -bound, bound) if bound > 0 else x


def _as_bytes(products: Value, call: Call, gates: range, part: int) -> Value:
    """An LSTM with 8-bit gates has three intermediates a gate: its sum, and the two products, which it rounds."""
    tensors = call.operator.intermediates
    if len(tensors) != 12 or call.importer.arithmetic == "float":
        return products
    pairs = zip(split_evenly(products, len(gates)), (tensors[3 * k + part].quantisation for k in gates), strict=True)
    return ops.concat(*(dequantise(quantise(x, q, np.dtype(np.int8)), q) if q else x for x, q in pairs), axis=-1)


def _lstm(inputs: Inputs, x: Value, at: LSTMLayout, side_weights: int | None = None, reverse: bool = False) -> Value:
    options = inputs.call.operator.options
    driven = _as_bytes(inputs.product(x, *at.weights), inputs.call, at.gates, 1)
    if side_weights is not None and inputs.get(side_weights + 1):
        driven += inputs.product(inputs[39], *(side_weights + gate for gate in at.gates))
    if not at.norms:
        driven += ops.concat(*(inputs[position] for position in at.biases), axis=0)

    def step(now: Value, h: Value, c: Value) -> Sequence[Value]:
        if options.get("diagonal"):
            recurrent = ops.concat(*(h * inputs[position] for position in at.recurrent), axis=-1)
        else:
            recurrent = _as_bytes(inputs.product(h, *at.recurrent), inputs.call, at.gates, 2)
        sums = dict(zip(at.gates, split_evenly(now + recurrent, len(at.gates)), strict=True))

        def gate(k: int, cell: Value) -> Value:
            total = sums[k] + cell * inputs[at.peepholes[k]] if k in at.peepholes else sums[k]
            if at.norms:
                total = _normalised(total) * inputs[at.norms[k]] + inputs[at.biases[at.gates.index(k)]]
            return inputs.activated(total) if k == 2 else sigmoid(total)

        forget = gate(1, c)
        c = _clipped(forget * c + (gate(0, c) if 0 in sums else 1 - forget) * gate(2, c), options["cell_clip"])
        h = gate(3, c) * inputs.activated(c)
        if inputs.get(at.projection):
            h, bias = inputs.product(h, at.projection), inputs.get(at.projection_bias)
            h = _clipped(h if bias is None else h + bias, options["projection_clip"])
        return h, c

    return run_steps(step, driven, inputs, at.states, reverse)


def _basic_lstm(inputs: Inputs) -> Sequence[Value]:
    """One product of the input and the last output gives the input gate, the new cell, and the other two gates."""
    options = inputs.call.operator.options
    if options["activation"] != TANH or options["cell_clip"] or options["projection_clip"]:
        raise UnsupportedError("the basic kernel takes only tanh, and no clipping")
    joined = ops.concat(inputs[0], inputs[1], axis=-1)
    sums = dense(joined, inputs[2]) + inputs[3]
    entry, new, forget, exit = split_evenly(sums, 4)
    c = sigmoid(entry) * tanh(new) + sigmoid(forget) * inputs[4]
    h = sigmoid(exit) * tanh(c)
    inputs.call.states.update({1: h, 4: c})
    return h, c, joined, sums


@lowers("UNIDIRECTIONAL_SEQUENCE_LSTM", has_weights=True)
def LSTM(x: Value, *others: Value | None, is_basic: bool = False, call: Call) -> Sequence[Value]:
    inputs = Inputs([x, *others], call)
    return _basic_lstm(inputs) if is_basic else [_lstm(inputs, x, LSTMLayout(inputs, 1, 18, 20))]


@lowers(has_weights=True)
def BIDIRECTIONAL_SEQUENCE_LSTM(x: Value, *others: Value | None, merge_outputs: bool, call: Call) -> Sequence[Value]:
    """A second input is treated as that of BIDIRECTIONAL_SEQUENCE_RNN is."""
    inputs = Inputs([x, *others], call)
    own = x if inputs.get(41) else inputs.get(39) or x
    forward = _lstm(inputs, x, LSTMLayout(inputs, 1, 35), 40)
    return _both_ways(forward, _lstm(inputs, own, LSTMLayout(inputs, 18, 37), 44, reverse=True), merge_outputs)


def remembered(memory: Value, features: Value, time_weights: Value, call: Call) -> Value:
    """SVDF's state as [batch, filters, time], after the newest features have pushed out the oldest."""
    memory = ops.reshape(memory, ops.vector([ops.dim(features, 0), *ops.sizes(time_weights)]))
    memory = ops.concat(memory[:, :, 1:], features[:, :, None], axis=2)
    call.states[4] = ops.reshape(memory, ops.vector([ops.dim(features, 0), -1]))
    return memory


def filtered(memory: Value, time_weights: Value, rank: int) -> Value:
    terms = ops.reshape(memory * time_weights, ops.vector([ops.dim(memory, 0), -1, rank * ops.dim(memory, 2)]))
    return ops.reduce(terms, reduction="sum", axes=(2,))


@lowers(has_weights=True)
def SVDF(x: Value, *others: Value | None, rank: int, call: Call) -> Value:
    inputs = Inputs([x, *others], call)
    total = filtered(remembered(inputs[4], inputs.product(x, 1), inputs[2], call), inputs[2], rank)
    return inputs.activated(total + inputs[3] if inputs.get(3) else total)
