"""What a recurrent layer does in each step to a few rows of its batch, as a program for the recurrence kernel.

A register is a matrix with a row for each of those. It has memory of its own, or points into an operand.
"""

import enum
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tfthaw.kernels.cpu.numeric.programs import Program
from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.cpu.simd.products.epilogue import Epilogue
from tfthaw.kernels.cpu.simd.products.packing import PackedWeights
from tfthaw.kernels.dtypes import Array

CACHE_LINE = 64
NONE = -1


class Kind(enum.IntEnum):
    POINT = 0  # at the operand `source`, and in it at the time that the progression `detail` gives, if any
    COUNT = 1  # fills with the progression `detail`
    COPY = 2
    COMPUTE = 3  # the instruction `detail`
    MULTIPLY = 4  # by the product `detail`


class Step(NamedTuple):
    """A row of the kernel's table. Offsets and strides are in items."""

    kind: Kind
    result: int
    source: int = NONE
    residual: int = NONE
    detail: int = NONE
    width: int = 1
    item_size: int = 4
    source_offset: int = 0
    source_stride: int = 0
    column_stride: int = 1
    result_offset: int = 0
    result_stride: int = 0


def copy(result: int, source: int, width: int, item_size: int) -> Step:
    return Step(Kind.COPY, result, source, width=width, item_size=item_size, source_stride=width, result_stride=width)


class Cell:
    """`before` and `after` run once, and `each` in every step."""

    def __init__(self) -> None:
        self.row_bytes: list[int] = []
        self.before: list[Step] = []
        self.each: list[Step] = []
        self.after: list[Step] = []
        self.instructions: list[Array] = []
        self.products: list[tuple[PackedWeights, Epilogue]] = []

    def register(self, row_bytes: int = 0) -> int:
        self.row_bytes.append(-(-row_bytes // CACHE_LINE) * CACHE_LINE)
        return len(self.row_bytes) - 1

    def compute(self, program: Program, arguments: Sequence[int], width: int) -> int:
        own = [self.register(width * program.widest_item) for _ in range(program.registers - len(arguments))]
        renamed = [*arguments, *own]
        for instruction in program.instructions.copy()[:, None]:
            result = instruction["result"] = renamed[instruction["result"].item()]
            instruction["arguments"] = [renamed[each] for each in instruction["arguments"].ravel()]
            self.each.append(Step(Kind.COMPUTE, result, detail=len(self.instructions), width=width))
            self.instructions.append(instruction)
        return own[0]

    def multiply(self, left: int, weights: PackedWeights, epilogue: Epilogue, residual: int = NONE) -> int:
        result = self.register(weights.columns * 4)
        self.each.append(Step(Kind.MULTIPLY, result, left, residual, len(self.products), weights.columns))
        self.products.append((weights, epilogue))
        return result

    def _registers_of(self, step: Step) -> set[int]:
        if step.kind is Kind.COMPUTE:
            return {step.result, *self.instructions[step.detail]["arguments"].ravel().tolist()}
        return {step.result} if step.kind is Kind.POINT else {step.result, step.source, step.residual} - {NONE}

    def layout(self) -> tuple[list[int], int]:
        """Where each register starts, and the size of all, for one row. Those of a step share memory by lifetime."""
        lasting = {step.result for step in self.before}
        last_use = {register: k for k, step in enumerate(self.each) for register in self._registers_of(step)}
        offsets, total = dict[int, int](), 0
        free: defaultdict[int, list[int]] = defaultdict(list)
        for position, step in enumerate([*self.before, *self.each], -len(self.before)):
            if step.result not in offsets:
                size = self.row_bytes[step.result]
                offsets[step.result], total = (free[size].pop(), total) if free[size] else (total, total + size)
            for register in sorted(self._registers_of(step) - lasting):
                if last_use[register] == position:
                    free[self.row_bytes[register]].append(offsets[register])
        return [offsets.get(register, 0) for register in range(len(self.row_bytes))], total


class Schedule:
    """The integers of the loop. Progressions are numbered, and so are operands."""

    def __init__(self) -> None:
        self.progressions: list[tuple[int, int, int]] = []  # the stride, and a range of the terms
        self.terms: list[tuple[int, int, int]] = []  # the sign, the operand and its item size
        self.limits: list[tuple[int, int, bool]] = []  # two progressions, and whether the loop goes on at a tie
        self.counters: list[tuple[int, int, int]] = []  # a progression, the operand for its last value, its item size
        # A progression that indexes a sequence. If that is a result, its operand and the bytes of a row; else NONE, 0.
        self.accesses: list[tuple[int, int, int]] = []
        self.lengths: list[Size] = []  # of the sequence in each access

    def progression(self, stride: int, terms: Sequence[tuple[int, int, int]]) -> int:
        self.progressions.append((stride, len(self.terms), len(self.terms) + len(terms)))
        self.terms += terms
        return len(self.progressions) - 1
