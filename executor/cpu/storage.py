"""Keeps a plan's values in the host's memory: in the arena while only kernels touch them, and else in NumPy arrays."""

from collections.abc import Callable, Iterable, Sequence

from tfthaw.executor.planning.code import Code, pass_on
from tfthaw.executor.planning.instructions import Buffer, Copy, Operation, Run
from tfthaw.executor.planning.selection import KernelCall, fused_nodes, is_plain
from tfthaw.graph import sizes
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.types import TensorType, Type

# Loop state and branch results up to this many bytes are kept in the arena even if NumPy computes them.
CHEAP_TO_COPY = 256


class HostStorage:
    def __init__(self, code: Code) -> None:
        self.code = code

    def anywhere(self, type: Type) -> Buffer:
        return self.code.slot(type)

    def as_bytes(self, value: Value) -> Buffer:
        buffer = self.code.buffer(value)
        if buffer.constant is not None and not (buffer.constant.flags.c_contiguous and buffer.constant.flags.aligned):
            buffer = self.code.buffers[value] = Buffer(value.type, buffer.constant.copy())
        buffer.addressed = True
        return buffer

    def as_object(self, value: Value) -> Buffer:
        """No kernel can overwrite it from now on."""
        code, buffer = self.code, self.code.buffer(value)
        if buffer.pinned:
            source, buffer = buffer, code.kernel_output(value.type)
            code.emit(Copy((source,), (buffer,), buffer.nbytes))
        if buffer.from_kernel and not buffer.in_slot:
            self._retype(buffer, value.type)
        buffer.in_slot, buffer.owner = buffer.constant is None, None
        if buffer.type.sizes == value.type.sizes or not is_plain(value.type):
            return buffer
        return code.reshaped(buffer, value.type)

    as_it_is = as_object

    def _retype(self, buffer: Buffer, type: Type) -> None:
        """Kernels see only bytes, so an array can be made in any shape whose sizes are known by then."""
        old, new = buffer.type.sizes or (), type.sizes or ()
        unseen = TensorType(type.dtype, tuple(size for size in new if size not in old))
        if not self.code.is_late(unseen) and sizes.product(old) == sizes.product(new):  # type: ignore[arg-type]
            axes = dict(zip(old, buffer.axes or (), strict=True))
            axes |= zip(unseen.sizes or (), self.code.axes(unseen) or (), strict=True)
            buffer.type, buffer.axes = type, [axes[size] for size in new]

    def launch(self, node: Node, call: KernelCall, region: Graph) -> Sequence[Buffer]:
        code, kernel = self.code, call.kernel
        inputs, registers = [self.as_bytes(value) for value in call.inputs], code.registers(kernel.sizes)
        reused = self._reused(node, call, inputs, region)
        outputs = [reused] if reused else []
        outputs += [code.kernel_output(value.type) for value in node.outputs[len(outputs) :]]
        for buffer in outputs:
            buffer.owner = region
        members = fused_nodes(node, call.inputs)[::-1]
        members.sort(key=lambda each: not each.op.uses_blas)
        origins = list(dict.fromkeys(member.origin for member in members))
        types = [value.type for value in (*call.inputs, *node.outputs)]
        code.emit(
            Run(
                kernel, inputs, outputs, registers, any(map(code.sizes.is_late, registers)), types, origins, node.origin
            )
        )
        return outputs

    def _reused(self, node: Node, call: KernelCall, inputs: Sequence[Buffer], region: Graph) -> Buffer | None:
        """The buffer of an input that nothing else needs, if the first output can have it."""

        def is_spent(buffer: Buffer) -> bool:
            return buffer.owner is region and buffer.pending == 1 and inputs.count(buffer) == 1

        for position in call.kernel.overwrites:
            old, new, buffer = call.inputs[position], node.outputs[0], inputs[position]
            if is_spent(buffer) and old.dtype == new.dtype and old.element_count == new.element_count:
                if not buffer.pinned:
                    self._retype(buffer, new.type)
                return buffer
        if call.kernel.extends and inputs[0].pinned and inputs[0].is_late and is_spent(inputs[0]):
            self.code.reserve(inputs[0], self.code.nbytes(node.outputs[0].type), keeps=True)
            return inputs[0]
        return None

    def join_buffer(self, type: Type, prefers_object: Callable[[], bool]) -> Buffer:
        if is_plain(type):
            assert isinstance(type, TensorType)
            is_small = type.size is not None and type.size * type.dtype.itemsize <= CHEAP_TO_COPY
            if is_small or not prefers_object():
                is_late = self.code.is_late(type)
                nbytes = 0 if is_late else self.code.nbytes(type)
                return Buffer(type, nbytes=nbytes, is_late=is_late, addressed=True, pinned=True)
        return Buffer(type, in_slot=True)

    def move(self, values: Sequence[Value], targets: Sequence[Buffer]) -> None:
        code, pairs = self.code, list(zip(values, targets, strict=True))
        objects = {target: self.as_object(value) for value, target in pairs if target.in_slot}
        copies = {target: (self.as_bytes(value), value.type) for value, target in pairs if target.pinned}
        copies = {target: source for target, source in copies.items() if source[0] is not target}
        for target, (source, type) in copies.items():
            if source in copies:
                copies[target] = code.kernel_output(type), type
                code.emit(Copy((source,), (copies[target][0],), code.nbytes(type)))
        for target, (source, type) in copies.items():
            code.reserve(target, nbytes := code.nbytes(type))
            code.emit(Copy((source,), (target,), nbytes))
        if objects:
            code.call(pass_on, list(objects.values()), list(objects), multiple=True)

    def before_loop(self, calls: Iterable[KernelCall], captures: Sequence[Value]) -> None:
        pass

    def finish(self, results: Sequence[Buffer]) -> Sequence[Operation]:
        return self.code.operations
