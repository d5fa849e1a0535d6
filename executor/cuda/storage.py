"""Keeps a plan's values in slots, on the GPU or on the host, with a transfer wherever one crosses between them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tfthaw.executor.cuda.launching import SizedKernel, blaming
from tfthaw.executor.cuda.placement import fits_device, is_bookkeeping
from tfthaw.executor.cuda.replay import with_replays
from tfthaw.executor.cuda.selectors import SelfSizing
from tfthaw.executor.planning import python_calls
from tfthaw.executor.planning.code import Code
from tfthaw.executor.planning.instructions import Buffer, Operation
from tfthaw.executor.planning.selection import KernelCall
from tfthaw.executor.planning.usage import is_computed
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.types import HandleType, Type
from tfthaw.graph.weights import Weights
from tfthaw.kernels.cuda.checks import settle, settled_on_host
from tfthaw.kernels.cuda.runtime import DeviceArray, copy, to_device, upload
from tfthaw.kernels.dtypes import Array


def _uploaded(constant: Array) -> DeviceArray:
    array = upload(constant)
    array.is_shared = True
    if constant.dtype.kind in "iu" and constant.size:
        array.span = int(constant.min()), int(constant.max())
    return array


class _Move:
    """Passes values on to a loop's state or a branch's results, with a copy of those that will be overwritten."""

    def __init__(self) -> None:
        self.copied: list[int] = []

    def __call__(self, *objects: Any) -> Sequence[Any]:
        if not self.copied:
            return objects
        return [copy(to_device(each)) if k in self.copied else each for k, each in enumerate(objects)]


class DeviceStorage:
    def __init__(self, code: Code, weights: Weights) -> None:
        self.code, self.weights = code, weights
        self.surely_on_device: set[Buffer] = set()
        self.first_moves: dict[Buffer, _Move] = {}

    def anywhere(self, type: Type) -> Buffer:
        return self.code.slot(type, is_numpy=not fits_device(type))

    def _made_on_device(self, buffer: Buffer) -> Buffer:
        self.surely_on_device.add(buffer)
        return buffer

    def as_it_is(self, value: Value) -> Buffer:
        """On whichever side it is, and with its own shape if it is a reshape's name for another value."""
        buffer = self.code.buffer(value)
        buffer.in_slot = buffer.constant is None
        if buffer.type.sizes == value.type.sizes or value.shape is None:
            return buffer
        shaped = self.code.reshaped(buffer, value.type)
        return self._made_on_device(shaped) if buffer in self.surely_on_device else shaped

    def as_object(self, value: Value) -> Buffer:
        if isinstance(value.type, HandleType) and value.type.kind != "variable":  # which sees to that itself
            self.code.call(settle, [], [])
        if self.code.buffer(value).is_numpy:
            return self.as_it_is(value)
        return self._transfer(value, settled_on_host, Buffer(value.type, in_slot=True))

    def _transfer(self, value: Value, function: Callable[..., object], target: Buffer) -> Buffer:
        return self.code.once((value, function), lambda: self.code.call(function, [self.as_it_is(value)], [target])[0])

    def as_bytes(self, value: Value) -> Buffer:
        buffer = self.as_object(value)
        buffer.addressed = True
        return buffer

    def on_device(self, value: Value) -> Buffer:
        """Perhaps in the shape that it had before a reshape."""
        if value.const is not None:
            return Buffer(value.type, self.weights.derive(value, "device", partial(_uploaded, value.const)))
        buffer = self.code.buffer(value)
        if buffer in self.surely_on_device:
            return buffer
        return self._transfer(value, to_device, Buffer(value.type, in_slot=True, is_numpy=False))

    def shaped_on_device(self, value: Value) -> Buffer:
        is_there = value.const is None and self.code.buffer(value) in self.surely_on_device
        return self.as_it_is(value) if is_there else self.on_device(value)

    def launch(self, node: Node, call: KernelCall, region: Graph) -> Sequence[Buffer]:
        if isinstance(call.kernel, SelfSizing):
            sides = {"device": self.shaped_on_device, "host": self.as_object, "either": self.as_it_is}
            inputs = [sides[side](value) for side, value in zip(call.kernel.sides, call.inputs, strict=False)]
            outputs = [self._made_on_device(self.anywhere(value.type)) for value in node.outputs]
            function = call.kernel.function
            if call.kernel.in_place and self._claim_state(call.inputs[0], node.outputs[0], region):
                function = call.kernel.in_place
            return self.code.call(
                blaming(node.origin, python_calls.checked(node, function)), inputs, outputs, node.op.multiple
            )
        kernel, inputs = SizedKernel(call.kernel, node, call.inputs), list(map(self.on_device, call.inputs))
        outputs = [self._made_on_device(Buffer(value.type, in_slot=True, is_numpy=False)) for value in node.outputs]
        return self.code.call(kernel, inputs, outputs, True, kernel.sizes)

    def _claim_state(self, old: Value, new: Value, region: Graph) -> bool:
        """Whether `new` takes the place of `old` in a loop's state. If so, the loop starts with a copy of its own."""
        if old not in region.inputs:
            return False
        entry, position = self.first_moves.get(self.code.buffer(old)), region.inputs.index(old)
        if entry is None or len(region.outputs) != len(region.inputs) or region.outputs[position] is not new:
            return False
        entry.copied.append(position)
        return True

    def join_buffer(self, type: Type, prefers_object: Callable[[], bool]) -> Buffer:
        return Buffer(type, in_slot=True, is_numpy=is_bookkeeping(type) or not fits_device(type))

    def move(self, values: Sequence[Value], targets: Sequence[Buffer]) -> None:
        pairs = zip(values, targets, strict=True)
        sources = [self.as_object(value) if target.is_numpy else self.as_it_is(value) for value, target in pairs]
        self.code.call(move := _Move(), sources, targets, multiple=True)
        for target in targets:
            self.first_moves.setdefault(target, move)

    def before_loop(self, calls: Iterable[KernelCall], captures: Sequence[Value]) -> None:
        """What the body's kernels take from outside is uploaded once."""
        for call in calls:
            sides = call.kernel.sides if isinstance(call.kernel, SelfSizing) else ["device"] * len(call.inputs)
            for side, value in zip(sides, call.inputs, strict=False):
                if side == "device" and value in captures and is_computed(value):
                    self.on_device(value)

    def finish(self, results: Sequence[Buffer]) -> Sequence[Operation]:
        return with_replays(self.code.operations, results)
