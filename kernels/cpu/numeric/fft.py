"""Fourier transforms: compiled for many lines whose length has small factors, and otherwise NumPy's or SciPy's."""

import functools
import math

import numpy as np

from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.cpu.simd.lines import fourier, fourier_doubles
from tfthaw.kernels.dtypes import Array, DType

FEWEST_LINES = 6
LONGEST = 8192
SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13 * 17 * 19 * 23 * 29 * 31
FEWEST_FOR_SCIPY = 2048  # elements; it takes lines side by side and on threads, but is slow to import and to call
FEWEST_FOR_THREADS = 65536


def fft(x: Array, lengths: Array, *, axes: tuple[int, ...], inverse: bool, real: bool) -> Array:
    if x.size == 0 or not lengths.all():  # NumPy refuses these
        shape = np.array(x.shape)
        shape[list(axes)] = lengths
        shape[axes[-1]] = last_size(int(lengths[-1]), inverse, real)
        return np.zeros(shape)
    steps = [(axis, length, real and axis == axes[-1]) for axis, length in zip(axes, lengths.tolist(), strict=True)]
    for axis, length, _ in steps[:-1]:  # so that no line is transformed only to be dropped
        x = x[(slice(None),) * axis + (slice(length),)]
    if x.dtype.char in "fFdD" and all(_suits_lanes(x, axis, length) for axis, length, _ in steps):
        for done, (axis, length, is_real) in enumerate(steps if inverse else reversed(steps)):
            x = _along(x, axis, length, inverse, is_real, may_overwrite=done > 0)
        return x
    name = f"{'i' * inverse}{'r' * real}fftn"
    if x.size < FEWEST_FOR_SCIPY:
        return getattr(np.fft, name)(x, lengths.tolist(), axes)
    import scipy.fft

    threads = 1 if x.size < FEWEST_FOR_THREADS else pool.available_threads()
    return getattr(scipy.fft, name)(x, lengths.tolist(), axes, workers=threads)


def _suits_lanes(x: Array, axis: int, length: int) -> bool:
    """Whether there are enough lines to take side by side, and their length has only small factors."""
    return x.size >= FEWEST_LINES * x.shape[axis] and length <= LONGEST and SMALL_PRIMES**16 % length == 0


@functools.lru_cache(maxsize=64)
def _roots(length: int, dtype: DType) -> Array:
    """Whole quarters of a turn are taken out of each angle, so that they are exact."""
    powers = np.arange(length)
    quarters = (4 * powers + length // 2) // length
    rest = np.exp((4 * powers - quarters * length) / length * (-0.5j * np.pi))
    return (rest * np.array([1, -1j, -1, 1j])[quarters % 4]).astype(dtype)


def _along(x: Array, axis: int, length: int, inverse: bool, real: bool, may_overwrite: bool) -> Array:
    outer, given, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    roots = _roots(length, np.result_type(x, np.complex64))
    shape, dtype = (*outer, last_size(length, inverse, real), *inner), (roots.real if real and inverse else roots).dtype
    result = x if may_overwrite and not real and given == length else np.empty(shape, dtype)
    kernel = fourier.Fourier if roots.dtype == np.complex64 else fourier_doubles.Fourier
    kernel(inverse, real, math.prod(outer), given, length, math.prod(inner))(plain(x), roots, result)
    return result


def last_size(length: int, inverse: bool, real: bool) -> int:
    """The size of the result along the last transformed axis."""
    return length // 2 + 1 if real and not inverse and length else length
