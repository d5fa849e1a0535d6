"""Chains of elementwise functions, compiled once, for any shape, into instructions for the fused kernel."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric import formulas
from tfthaw.kernels.cpu.numeric.assembly import INSTRUCTION, Assembly, Term, assign_registers, encode
from tfthaw.kernels.cpu.numeric.elementwise import DIVISION_BY_ZERO, NEGATIVE_POWER
from tfthaw.kernels.dtypes import DType

UNARY = formulas.UNARY


class Step(NamedTuple):
    """A function of earlier values. The inputs are values 0, 1, ...; each step's result takes the next number.

    A cast is `to_` and the name of a dtype. The parameters of `clamp` are its bounds, and that of `leaky_relu` is its
    slope.
    """

    function: str
    arguments: tuple[int, ...]
    parameters: tuple[float, ...] = ()


def result_dtype(function: str, arguments: Sequence[DType]) -> DType | None:
    """The dtype that `function` gives for such arguments, or None if a program cannot compute it."""
    return _result_dtype(function, tuple(arguments))


@functools.cache
def _result_dtype(function: str, arguments: tuple[DType, ...]) -> DType | None:
    if any(dtype.name not in formulas.DTYPE_NAMES for dtype in arguments):
        return None
    assembly = Assembly()
    result = formulas.compute(function, [formulas.loaded(Term(assembly, dtype.name)) for dtype in arguments])
    return result and dtypes.from_name(result.dtype)


def padded_parameters(function: str, parameters: Sequence[float]) -> tuple[float, ...]:
    expected = {"clamp": 2, "leaky_relu": 1}.get(function, 0)
    if len(parameters) != expected:
        raise ValueError(f"{function} takes {expected} parameters, not {len(parameters)}")
    return (*parameters, 0.0, 0.0)[:2]


class Program:
    """Steps on inputs of the given dtypes, and the values that are the outputs.

    Instructions name registers: first the inputs, then the outputs, then temporaries, which are reused.
    """

    def __init__(self, inputs: Sequence[DType], steps: Sequence[Step], outputs: Sequence[int]) -> None:
        assembly = Assembly()
        given = [Term(assembly, dtype.name) for dtype in inputs]
        values = list(map(formulas.loaded, given))
        for step in steps:
            values.append(_compute(step, [values[argument] for argument in step.arguments]))
        results: list[Term] = []
        for dtype, form in (values[value] for value in outputs):
            while (result := formulas.stored(formulas.Number(dtype, form))) in given or result in results:
                form = formulas.copied(form)  # each output has a register of its own
            results.append(result)
        terms = assembly.needed_for(results)
        registers = assign_registers(given + results, terms)
        # Only the last step may be one that can fail.
        self.failure = NEGATIVE_POWER if steps and steps[-1].function == "pow" else DIVISION_BY_ZERO
        self.input_dtypes = tuple(inputs)
        self.output_dtypes = tuple(dtypes.from_name(result.dtype) for result in results)
        self.registers = max(registers.values()) + 1
        self.widest_item = max(dtypes.from_name(name).itemsize for name in {term.dtype for term in registers})
        self.instructions = np.array([encode(term, registers) for term in terms], INSTRUCTION)
        later = terms[terms.index(results[0]) + 1 :]
        # The inputs that are no longer read once the first output is written.
        self.spent_inputs = tuple(
            value
            for value, term in enumerate(given)
            if term.dtype == results[0].dtype and not any(term in each.arguments for each in later)
        )


def _compute(step: Step, arguments: Sequence[formulas.Number]) -> formulas.Number:
    parameters = padded_parameters(step.function, step.parameters)
    bits = int(np.array(parameters, np.float32).view(np.uint64)[0]) if step.parameters else 0
    result = formulas.compute(step.function, arguments, bits)
    if result is None:
        raise UnsupportedError(f"no fused loop computes {step.function}({', '.join(x.dtype for x in arguments)})")
    return result
