"""Runs a row of small kernels as CUDA graphs, since launching each from Python takes longer than its work does."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfthaw.errors import Error, InputError
from tfthaw.executor.instructions import Call, Operation, Place
from tfthaw.graph.ir import Origin
from tfthaw.graph.types import TensorType
from tfthaw.kernels.cuda import runtime
from tfthaw.kernels.cuda.runtime import DeviceArray

# A replay keeps every array of its row for good, and copies its inputs and results.
LARGEST_ROW = 16 << 20  # bytes
LARGEST_RECORDING = 32 << 20  # with what the kernels allocate for themselves, such as patches
SHORTEST_ROW = 3


@dataclass(frozen=True)
class StaticKernel:
    """A kernel and the types of its operands. Given the same addresses, it does the same launches."""

    kernel: Callable[..., object]
    inputs: Sequence[TensorType]
    outputs: Sequence[TensorType]

    def __call__(self, *operands: DeviceArray) -> list[DeviceArray]:
        shaped = list(map(_as_declared, operands, self.inputs))
        results = [runtime.empty(_shape(type), type.dtype) for type in self.outputs]
        self.kernel(*shaped, *results)
        return results


def _as_declared(array: DeviceArray, type: TensorType) -> DeviceArray:
    """A reshape leaves the array of its operand as it is, so it is here that arrays are given their shapes."""
    if array.size != type.size or array.dtype != type.dtype:  # the kernel would run off its end
        raise InputError(f"a tensor is {TensorType(array.dtype, array.shape)}, but is declared as {type}")
    return array.reshape(_shape(type))


def _shape(type: TensorType) -> tuple[int, ...]:
    return type.shape  # type: ignore[return-value]


def _bytes_kept(call: Call) -> int:
    kernel = call.function
    assert isinstance(kernel, StaticKernel)
    varying = [type for type, place in zip(kernel.inputs, call.inputs, strict=True) if place.constant is None]
    return sum((type.size or 0) * type.dtype.itemsize for type in (*varying, *kernel.outputs))


class Replay:
    """The first run is plain, the second is recorded in memory of its own, and later ones repeat the recording."""

    def __init__(self, calls: Sequence[Call], inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        self.calls, self.inputs, self.outputs = calls, inputs, outputs
        self.has_run = False
        self.is_too_large = False
        self.in_use = threading.Lock()
        self.actions: list[tuple[Callable[[], object], Origin]] = []
        self.operands: list[DeviceArray] = []
        self.results: list[DeviceArray] = []
        self.arrays: list[DeviceArray] = []

    def __call__(self, *operands: DeviceArray) -> list[DeviceArray]:
        if not self.has_run or self.is_too_large or not self.in_use.acquire(blocking=False):
            self.has_run = True
            return self._run(operands)
        try:
            if not self.actions:
                return self._record(operands)
            for operand, own in zip(operands, self.operands, strict=True):
                runtime.copy(_as_declared(operand, TensorType(own.dtype, own.shape)), own)
            for action, origin in self.actions:
                _blaming(origin, action)
            return [runtime.copy(result) for result in self.results]
        finally:
            self.in_use.release()

    def _run(self, operands: Sequence[DeviceArray], after: Callable[[Call], object] = id) -> list[DeviceArray]:
        arrays = dict(zip(self.inputs, operands, strict=True))
        for call in self.calls:
            results = _blaming(call.origin, call.function, *[arrays.get(each, each.constant) for each in call.inputs])
            arrays.update(zip(call.outputs, results, strict=True))
            after(call)
        return [arrays[place] for place in self.outputs]

    def _record(self, operands: Sequence[DeviceArray]) -> list[DeviceArray]:
        own = [runtime.copy(operand) for operand in operands]
        origins: list[Origin] = []
        with runtime.recording() as tape:
            results = self._run(own, lambda call: origins.extend([call.origin] * (len(tape.actions) - len(origins))))
        if sum(array.nbytes for array in tape.arrays) > LARGEST_RECORDING:
            self.is_too_large = True
            return results
        # Products, sorts and checks of indices cannot be captured, and so are done between the graphs.
        actions = []
        pairs = zip(tape.actions, origins, strict=True)
        for captured, group in itertools.groupby(pairs, lambda pair: isinstance(pair[0], runtime.Launch)):
            some = list(group)
            actions += [(runtime.as_graph([a for a, _ in some]), Origin())] if captured and len(some) > 1 else some
        self.operands, self.results, self.arrays, self.actions = own, results, tape.arrays, actions
        return [runtime.copy(result) for result in results]


def _blaming(origin: Origin, function: Callable[..., Any], *operands: DeviceArray) -> Any:
    try:
        return function(*operands)
    except Error as error:
        raise error.at(*origin) from error.__cause__


def _rows(code: Sequence[Operation]) -> Iterator[list[Any]]:
    """Neighbouring static kernels that are small enough together. Any other operation comes alone."""
    row: list[Call] = []
    kept = 0
    for operation in code:
        if isinstance(operation, Call) and isinstance(operation.function, StaticKernel):
            kept += _bytes_kept(operation)
            if kept > LARGEST_ROW:
                yield row
                row, kept = [], _bytes_kept(operation)
            row.append(operation)
        else:
            yield from (row, [operation])
            row, kept = [], 0
    yield row


def with_replays(code: Sequence[Operation], results: Sequence[Place]) -> list[Operation]:
    uses = Counter(itertools.chain(results, *(operation.inputs for operation in code)))
    joined: list[Operation] = []
    for row in _rows(code):
        if len(row) < SHORTEST_ROW:
            joined += row
            continue
        own_uses = Counter(place for call in row for place in call.inputs)
        made = dict.fromkeys(place for call in row for place in call.outputs)
        inputs = [place for place in own_uses if place not in made and place.constant is None]
        outputs = [place for place in made if uses[place] > own_uses[place]]
        joined.append(Call(Replay(row, inputs, outputs), inputs, outputs, True, row[-1].origin))
    return joined
