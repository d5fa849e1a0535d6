"""Builds core ops from operators: the choice of lowering, quantised tensors, state, and calls of subgraphs."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfthaw.errors import GraphError, ShapeError, UnsupportedError
from tfthaw.graph import builder, ops
from tfthaw.graph.frontend.lowering import LOWERING_FAULTS, as_fault_of
from tfthaw.graph.frontend.protocol import Arithmetic
from tfthaw.graph.ir import Effect, Origin, Value
from tfthaw.graph.ops.neural import quantisation as linear
from tfthaw.graph.ops.stateful import state
from tfthaw.graph.types import HandleType, TensorType
from tfthaw.importer.tflite import quantisation
from tfthaw.importer.tflite.constants import contents_of
from tfthaw.importer.tflite.integer import has_integer_kernel
from tfthaw.importer.tflite.lowering import lowering_of
from tfthaw.importer.tflite.registry import INTEGER_KERNELS, Call, Lowering
from tfthaw.importer.tflite.source import Operator, Quantisation, SourceModel, Tensor
from tfthaw.importer.tflite.state import touches_state
from tfthaw.kernels import dtypes


def check_usable(tensor: Tensor) -> None:
    if tensor.refusal:
        raise UnsupportedError(f"the tensor {tensor.name!r} is not supported: {tensor.refusal}")


class Translator:
    """For the building of one graph."""

    def __init__(
        self,
        source: SourceModel,
        variables: Mapping[str, HandleType],
        states: Mapping[Tensor, HandleType],
        arithmetic: Arithmetic,
        seed: int | None,
    ) -> None:
        self.source, self.variables, self.states = source, variables, states
        self.arithmetic, self.seed = arithmetic, seed
        self._constants: dict[Tensor, Value] = {}
        self._unrounded: dict[Value, tuple[Value, Quantisation]] = {}  # in float arithmetic, what integers came from

    def stored(self, tensor: Tensor) -> Value:
        """The value of a tensor that no operator computes. That of a state tensor is its handle."""
        if tensor in self.states:
            return Value(self.states[tensor])
        if tensor not in self._constants:
            check_usable(tensor)
            self._constants[tensor] = ops.constant(contents_of(tensor))
        return self._constants[tensor]

    def call(self, subgraph: int, arguments: Sequence[Value]) -> list[Value]:
        body = self.source.subgraphs[subgraph]
        if len(arguments) != len(body.inputs):
            raise GraphError(f"subgraph {subgraph} takes {len(body.inputs)} inputs, not {len(arguments)}")
        scope = dict(zip(body.inputs, arguments, strict=True))
        target = builder.current()
        outer = target.origin
        try:
            for operator in body.operators:
                target.origin = Origin(body.inner_name(operator), operator.op)
                inputs = [scope.get(tensor) or self.stored(tensor) for tensor in operator.operands]
                scope.update(zip(operator.outputs, self.lower(operator, inputs), strict=True))
        except LOWERING_FAULTS as error:
            raise as_fault_of(target.origin, error) from error.__cause__
        finally:
            target.origin = outer
        return [scope.get(tensor) or self.stored(tensor) for tensor in body.outputs]

    def lower(self, operator: Operator, operands: Sequence[Value]) -> Sequence[Value]:
        """The outputs, from the inputs that are not left out."""
        for tensor, value in zip(operator.operands, operands, strict=True):
            check_usable(tensor)
            if isinstance(value.type, TensorType) and value.dtype != tensor.dtype:
                raise ShapeError(f"the input {tensor.name!r} must be {tensor.type_name}, not {value.type}")
        build = functools.partial(self._build, operator, lowering_of(operator))
        effect = Effect.WRITE if touches_state(operator) or operator.subgraphs else Effect.NONE
        return ops.attempt(build, operands, [tensor.dtype for tensor in operator.outputs], effect)

    def _build(self, operator: Operator, lowering: Lowering, *operands: Value) -> Sequence[Value]:
        given = iter(operands)
        inputs = [next(given) if tensor else None for tensor in operator.inputs]
        handles = {k: value for k, value in enumerate(inputs) if value and operator.inputs[k] in self.states}
        inputs = [state.read(value) if k in handles else value for k, value in enumerate(inputs)]  # type: ignore[arg-type]
        call = Call(operator, self, inputs)
        outputs = self._compute(call, lowering)
        for position in sorted(call.states.keys() & handles.keys()):
            state.assign(handles[position], call.states[position])
        if len(outputs) != len(operator.outputs):
            raise GraphError(f"the op has {len(outputs)} outputs, but the file names {len(operator.outputs)}")
        for tensor, value in zip(operator.outputs, outputs, strict=True):
            if isinstance(value.type, TensorType) and value.dtype != tensor.dtype:
                raise ShapeError(f"the file declares {tensor.name!r} as {tensor.type_name}, but it is {value.type}")
        return outputs

    def _compute(self, call: Call, lowering: Lowering) -> Sequence[Value]:
        operator, inputs = call.operator, call.inputs
        quantised = [tensor for tensor in (*operator.operands, *operator.outputs) if tensor.is_quantised]
        if not quantised or lowering.operands == "raw":
            return call.apply(lowering.function, inputs) or ()
        data = operator.inputs[lowering.product.x if lowering.product else 0]
        if self.arithmetic == "integer" and data and data.is_quantised and has_integer_kernel(operator.op):
            outputs = call.apply(INTEGER_KERNELS[operator.op], inputs)
            if outputs is not None:
                return outputs
        if lowering.operands == "moved" and self._moves_integers(operator, quantised):
            return call.apply(lowering.function, inputs) or ()
        reals = [value and self._real_input(call, lowering, k, value) for k, value in enumerate(inputs)]
        results = call.apply(lowering.function, reals) or ()
        call.states.update({k: self._quantised(value, operator.inputs[k]) for k, value in call.states.items()})
        return [self._quantised(value, tensor) for value, tensor in zip(results, operator.outputs, strict=False)]

    def _moves_integers(self, operator: Operator, quantised: Sequence[Tensor]) -> bool:
        """Runtimes expect DequantizeLinear and QuantizeLinear around such ops too, unless that would change values."""
        first = quantised[0].quantisation
        return (
            self.arithmetic == "integer"
            or not all(tensor.quantisation and tensor.quantisation.matches(first) for tensor in quantised)
            or not all(tensor.is_quantised for tensor in operator.outputs)
            or all(tensor.stored for tensor in operator.operands if tensor.is_quantised)
        )

    def _real_input(self, call: Call, lowering: Lowering, position: int, x: Value) -> Value:
        tensor, product = call.operator.inputs[position], lowering.product
        assert tensor is not None
        if product and position == product.bias and dtypes.is_integer(x.dtype):
            scales = call.given(product.x).scale * call.given(product.weights).scales
            return ops.cast(x, dtype=dtypes.FLOAT32) * scales
        parameters = tensor.quantisation
        if parameters is None or not (tensor.is_quantised or lowering.has_weights):
            return x
        if lowering.has_weights and x.dtype == np.uint8 and x.const is not None and call.dtype.kind == "f":
            # The first converters of dynamic-range models declared their signed weights as uint8.
            x = ops.constant(x.const.view(np.int8))
            parameters = replace(parameters, zero_points=np.zeros_like(parameters.zero_points))
        if x in self._unrounded and parameters.matches(self._unrounded[x][1]):
            return self._unrounded[x][0]
        if self.arithmetic == "qdq" and tensor.is_quantised:
            return linear.dequantise(x, *_linear_operands(parameters, x, x.dtype))
        return quantisation.dequantise(x, parameters)

    def _quantised(self, x: Value, tensor: Tensor | None) -> Value:
        if tensor is None or tensor.quantisation is None or not tensor.is_quantised or x.dtype.kind != "f":
            return x
        parameters = tensor.quantisation
        if self.arithmetic == "qdq":
            x = ops.cast(x, dtype=dtypes.FLOAT32)
            return linear.quantise(x, *_linear_operands(parameters, x, tensor.dtype))
        integers = quantisation.quantise(x, parameters, tensor.dtype)
        if self.arithmetic == "float":
            self._unrounded[integers] = quantisation.representable(x, parameters, tensor.dtype), parameters
        return integers


def _linear_operands(parameters: Quantisation, x: Value, dtype: dtypes.DType) -> list[Value]:
    parts = parameters.scales, parameters.zero_points.astype(dtype)
    return [ops.constant(quantisation.along_axis(part, parameters, x)) for part in parts]
