"""Lets two loops that have nothing to do with each other run at once, as the halves of a bidirectional layer can.

The kernels of a recurrent step are too short to be shared among threads.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfthaw.executor.planning.instructions import Buffer, Copy, Fork, Join, Jump, Label, Operation, Run, Store


class _Access(NamedTuple):
    read: set[Buffer]
    written: set[Buffer]

    @classmethod
    def of(cls, code: Iterable[Operation]) -> "_Access":
        access = cls(set(), set())
        for operation in code:
            access.add(operation)
        return access

    def add(self, operation: Operation) -> None:
        self.read.update(operation.inputs)
        self.written.update(operation.outputs)

    def clashes(self, other: "_Access") -> bool:
        shares_a_result = not self.written.isdisjoint(other.read) or not self.written.isdisjoint(other.written)
        return shares_a_result or not other.written.isdisjoint(self.read)


def _is_plain(operation: Operation) -> bool:
    """Whether it needs no GIL, sets no register, and touches only memory that is there when a run starts."""
    is_simple = isinstance(operation, Copy | Store | Jump | Label) or (
        isinstance(operation, Run) and not operation.is_late
    )
    return is_simple and not any(buffer.is_late for buffer in (*operation.inputs, *operation.outputs))


def _outer_loops(code: Sequence[Operation]) -> list[range]:
    """Those that no other loop or branch holds, each with the label after it; or the kernel that stands for one."""
    labels = {operation: position for position, operation in enumerate(code) if isinstance(operation, Label)}
    jumps = [
        (position, labels[target])
        for position, each in enumerate(code)
        if isinstance(each, Jump)
        for target in each.targets
    ]
    # The first and last positions, and for a loop the position after it.
    spans = [(min(pair), max(pair), pair[0] + 2 if pair[1] < pair[0] else 0) for pair in jumps]
    spans += [(k, k, k + 1) for k, each in enumerate(code) if isinstance(each, Run) and each.kernel.is_loop]
    loops, reach = [], -1
    for first, last, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end and first > reach:
            loops.append(range(first, end))
        reach = max(reach, last)
    return loops


def _paired(
    first: Sequence[Operation], between: Sequence[Operation], second: Sequence[Operation]
) -> list[Operation] | None:
    """What lies between them goes before both or, if it needs the first, after both."""
    if not all(map(_is_plain, (*first, *between, *second))) or any(isinstance(each, Jump | Label) for each in between):
        return None
    if not all(buffer.in_arena for operation in (*first, *second) for buffer in operation.outputs):
        return None
    waiting = _Access.of(first)
    before: list[Operation] = []
    after: list[Operation] = []
    for operation in between:
        if not waiting.clashes(_Access.of([operation])):
            before.append(operation)
        elif operation.outputs:
            after.append(operation)
            waiting.add(operation)
        else:  # an assertion, which may be there to keep the second from running
            return None
    if waiting.clashes(_Access.of(second)):
        return None
    return [*before, Fork(), *first, Join(), *second, Join(), *after]


def pair_loops(code: Sequence[Operation]) -> list[Operation]:
    loops, done = _outer_loops(code), 0
    arranged: list[Operation] = []
    for first, second in itertools.pairwise(loops):
        parts = code[first.start : first.stop], code[first.stop : second.start], code[second.start : second.stop]
        if first.start >= done and (pair := _paired(*parts)):
            arranged += [*code[done : first.start], *pair]
            done = second.stop
    return [*arranged, *code[done:]]
