"""How far two arrays may differ, and how far they do."""

import math
import os
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType

SAMPLES = 5
_BLOCK = 1 << 16  # elements that are widened at a time
_SATURATED = 1e-3
# Engines may flush smaller numbers to zero.
_FLOAT32_UNDERFLOW = 2.0**-126
_UNDERFLOWS = {"float16": 2.0**-23, "float64": 2.0**-1022, "complex128": 2.0**-1022}


class Tolerance(NamedTuple):
    """An element matches if |actual - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float


EXACT = Tolerance(0.0, 0.0)
BY_DTYPE = {
    "bfloat16": Tolerance(3e-2, 1e-2),
    "float16": Tolerance(4e-3, 2e-3),
    "float32": Tolerance(1e-4, 1e-5),
    "complex64": Tolerance(1e-4, 1e-5),
    "float64": Tolerance(1e-7, 1e-9),
    "complex128": Tolerance(1e-7, 1e-9),
}


def default_tolerance(dtype: DType) -> Tolerance:
    return BY_DTYPE.get(dtype.name, EXACT)


@dataclass(frozen=True)
class Tolerances:
    """What the user asked for. Integers, bools and strings are exact whatever it is."""

    rtol: float | None = None
    atol: float | None = None

    def of(self, dtype: DType, coarsest: Tolerance = EXACT) -> Tolerance:
        """`coarsest` is that of the narrowest float that the value was computed through."""
        if default_tolerance(dtype) == EXACT:
            return EXACT
        rtol, atol = max(default_tolerance(dtype), coarsest)
        return Tolerance(rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol)

    def scaled_to(self, expected: Array, coarsest: Tolerance = EXACT) -> Tolerance:
        """The default atol is for values of about 1. It shrinks by powers of ten to fit an array of smaller ones."""
        tolerance = self.of(expected.dtype, coarsest)
        if self != Tolerances() or tolerance == EXACT:
            return tolerance
        size = largest_size(expected)
        atol = tolerance.atol * 10.0 ** math.ceil(math.log10(min(size, 1))) if size else 0
        return Tolerance(tolerance.rtol, max(atol, _UNDERFLOWS.get(expected.dtype.name, _FLOAT32_UNDERFLOW)))


def largest_size(array: Array) -> float:
    """Of the finite elements."""
    if dtypes.is_complex(array.dtype):
        return float(np.max(_moduli(array), initial=0, where=np.isfinite(array)))
    sizes = np.abs(array.astype(np.float32) if dtypes.is_half(array.dtype) else array)
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def _moduli(array: Array) -> Array:
    """Of the finite parts. That of a large complex number may not fit in its dtype."""
    finite = np.nan_to_num(array.astype(np.complex128), nan=0, posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        return np.minimum(np.abs(finite), sys.float_info.max)


def is_saturated(array: Array) -> bool:
    """Whether nearly all its floats are next to nothing, or as large as the largest."""
    largest = largest_size(array)
    sizes = np.abs(array.reshape(-1)[:: max(array.size // _BLOCK, 1)].astype(np.complex128))
    top = largest if array.size > 1 else 1.0
    between = np.minimum(sizes, abs(sizes - top)) > _SATURATED * top
    return bool(np.count_nonzero(between) <= sizes.size // 4)


class Sample(NamedTuple):
    at: tuple[int, ...]
    expected: Any
    actual: Any

    def __str__(self) -> str:
        """With enough of each to tell them apart."""
        _, expected, actual = self
        if show(expected) != show(actual):
            return f"expected {show(expected)}, got {show(actual)}"
        if not isinstance(expected, bytes):
            return f"expected {expected}, got {actual}"
        start = len(os.path.commonprefix([expected, actual]))  # noqa: RUF071  (these are no paths)
        return f"expected {show(expected[start:])}, got {show(actual[start:])}, after {start:,} equal bytes"


class Peak(NamedTuple):
    error: float
    at: tuple[int, ...]


@dataclass(frozen=True)
class Difference:
    expected: TensorType
    actual: TensorType
    tolerance: Tolerance
    wrong: int = 0  # elements outside the tolerance
    absolute: Peak | None = None  # infinite where only one side is NaN or infinite
    relative: Peak | None = None  # among the elements whose expected value is not zero
    samples: tuple[Sample, ...] = ()  # the first wrong elements

    @property
    def ok(self) -> bool:
        return self.expected == self.actual and not self.wrong

    @property
    def severity(self) -> tuple[bool, bool, float]:
        return self.expected != self.actual, not self.ok, self.absolute.error if self.absolute else 0.0

    def __str__(self) -> str:
        if self.expected != self.actual:
            return f"expected {self.expected}, got {self.actual}"
        if self.ok:
            return "within tolerance"
        first = self.samples[0]
        return f"{self.wrong:,} of {self.expected.size:,} elements differ; at {list(first.at)} {first}"


def show(element: Any) -> str:
    return f"{element:.8g}" if isinstance(element, float | complex) else f"{element!r:.60}"


def compare_arrays(expected: Array, actual: Array, tolerance: Tolerance | None = None) -> Difference:
    """Shape, dtype and values. A NaN matches only a NaN, and an infinity only itself."""
    tolerance = tolerance or default_tolerance(expected.dtype)
    types = TensorType(expected.dtype, expected.shape), TensorType(actual.dtype, actual.shape)
    if types[0] != types[1]:
        return Difference(*types, tolerance)

    def position(flat: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(flat, expected.shape)))

    wrong, samples = 0, list[Sample]()
    peaks: list[Peak | None] = [None, None]
    want, got = expected.reshape(-1), actual.reshape(-1)
    for start in range(0, want.size, _BLOCK):
        bad, *errors = _errors(want[start : start + _BLOCK], got[start : start + _BLOCK], tolerance)
        wrong += int(np.count_nonzero(bad))
        firsts = start + np.flatnonzero(bad)[: SAMPLES - len(samples)]
        samples += [Sample(position(k), want.item(k), got.item(k)) for k in firsts]
        for kind, error in enumerate(errors):
            k, peak = int(error.argmax()), peaks[kind]
            if peak is None or error[k] > peak.error:
                peaks[kind] = Peak(float(error[k]), position(start + k))
    return Difference(*types, tolerance, wrong, peaks[0], peaks[1], tuple(samples))


def element_errors(expected: Array, actual: Array, tolerance: Tolerance) -> tuple[Array, Array]:
    """Flat: which elements are wrong, and by how much. Strings and bools are off by 1."""
    wrong, *errors = _errors(expected.reshape(-1), actual.reshape(-1), tolerance)
    return wrong, errors[0] if errors else wrong.astype(np.float64)


def _errors(expected: Array, actual: Array, tolerance: Tolerance) -> tuple[Array, ...]:
    """Which elements are wrong; then, for numbers, the absolute and the relative errors."""
    if expected.dtype in (dtypes.STRING, dtypes.BOOL):
        return (expected != actual,)
    with np.errstate(all="ignore"):
        if dtypes.is_integer(expected.dtype):
            # Unsigned subtraction is exact for any two 64-bit integers.
            gap = np.maximum(expected, actual).astype(np.uint64) - np.minimum(expected, actual).astype(np.uint64)
            absolute, size, bad = gap.astype(np.float64), np.abs(expected.astype(np.float64)), gap != 0
        else:
            wide = np.complex128 if dtypes.is_complex(expected.dtype) else np.float64
            want, got = expected.astype(wide), actual.astype(wide)
            same = (want == got) | (np.isnan(want) & np.isnan(got))
            apart, size = want - got, np.nan_to_num(np.abs(want), nan=1, posinf=1)
            if wide is np.complex128:  # beside equal infinite parts, the other two keep their tolerance
                apart.real[want.real == got.real] = apart.imag[want.imag == got.imag] = 0
                size = _moduli(want)
            absolute = np.where(same, 0, np.nan_to_num(np.abs(apart), nan=math.inf, posinf=math.inf))
            bad = np.isinf(absolute) | (absolute > tolerance.atol + tolerance.rtol * size)
        return bad, absolute, np.where(size > 0, absolute / size, 0)
