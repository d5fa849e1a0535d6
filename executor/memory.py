"""Plans memory from lifetimes: offsets in the arena, and when slots are filled and emptied."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from tfthaw.executor.instructions import Allocate, Instruction, Jump, Label, Operation, Place, Release

ALIGNMENT = 64


def plan_memory(code: Sequence[Operation], results: Sequence[Place]) -> tuple[list[Instruction], int]:
    """The code with its Allocate and Release instructions, and the size of the arena. Sets each place's offset."""
    first, last = _lifetimes(code)
    kept = set(results)
    born, dead = defaultdict(list), defaultdict(list)
    for place, position in first.items():
        born[position].append(place)
        if place not in kept:
            dead[last[place]].append(place)
    arena = _Arena()
    # Results are allocated at the start, so that the kernels after that can run without a pause for the GIL.
    early = [place for place in dict.fromkeys(results) if place.from_kernel]
    planned: list[Instruction] = [Allocate(place) for place in early]
    for position, operation in enumerate(code):
        for place in born.get(position, ()):
            if place.in_arena:
                place.offset = arena.take(place.nbytes)
            elif place.from_kernel and place not in kept:
                planned.append(Allocate(place))
        planned.append(operation)
        ended = dead.get(position, ())
        for place in ended:
            if place.in_arena:
                arena.give_back(place.offset, place.nbytes)
        if slots := [place for place in ended if place.in_slot]:
            planned.append(Release(slots))
    return planned, arena.size


def _lifetimes(code: Sequence[Operation]) -> tuple[dict[Place, int], dict[Place, int]]:
    """When each place that the code makes is first written and last used. A loop keeps alive all that it takes in."""
    labels = {operation: position for position, operation in enumerate(code) if isinstance(operation, Label)}
    loop_ends = {
        labels[operation.targets[0]]: position + 1
        for position, operation in enumerate(code)
        if isinstance(operation, Jump) and labels[operation.targets[0]] < position
    }
    first: dict[Place, int] = {}
    last: dict[Place, int] = {}
    loops: list[int] = []
    for position, operation in enumerate(code):
        if loops and loop_ends[loops[-1]] == position:
            loops.pop()
        if position in loop_ends:
            loops.append(position)
        for place in operation.outputs:
            first.setdefault(place, position)
        for place in (*operation.inputs, *operation.outputs):
            if place in first:
                end = (
                    next((loop_ends[start] for start in loops if start > first[place]), position) if loops else position
                )
                last[place] = max(last.get(place, 0), end)
    return first, last


class _Arena:
    """First fit, which keeps reusing the low addresses that are still in cache."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # start and end, in order

    def take(self, nbytes: int) -> int:
        nbytes = _aligned(nbytes)
        for position, (start, end) in enumerate(self.gaps):
            if end - start >= nbytes or end == self.size:
                self.gaps[position : position + 1] = [(start + nbytes, end)] if end - start > nbytes else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        end = start + _aligned(nbytes)
        position = bisect.bisect(self.gaps, (start, end))
        if position < len(self.gaps) and self.gaps[position][0] == end:
            end = self.gaps.pop(position)[1]
        if position and self.gaps[position - 1][1] == start:
            position -= 1
            start = self.gaps.pop(position)[0]
        self.gaps.insert(position, (start, end))


def _aligned(nbytes: int) -> int:
    return max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT
