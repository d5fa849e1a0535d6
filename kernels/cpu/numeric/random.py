"""Samples from a Philox stream, which is three uint64: the counter's low and high half, and the key.

The EXACT distributions give TensorFlow's own samples for that stream. The others are NumPy's or SciPy's, seeded by it.
"""

import math
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric import philox
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.cpu.runtime.parts import in_parts
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.locks import new_lock


class Generator:
    """Hands out successive stretches of one stream. Without seeds, the system's entropy picks the stream."""

    def __init__(self, seeds: tuple[int, int] | None) -> None:
        self._key, self._high = seeds or (secrets.randbits(64), secrets.randbits(64))
        self._position = 0
        self._lock = new_lock()

    def reserve(self, count: int) -> Array:
        """The stream from where `count` blocks are unused."""
        with self._lock:
            start, self._position = self._position, self._position + count
        return np.array([part % 2**64 for part in (start, self._high + (start >> 64), self._key)], np.uint64)

    def snapshot(self) -> int:
        return self._position

    def restore(self, snapshot: int) -> None:
        with self._lock:
            self._position = snapshot


def _samples(stream: Array, count: int, dtype: DType, *, form: str) -> Array:
    """Of 4 bytes, unless the dtype has 8."""
    size = max(dtype.itemsize, 4)
    samples = np.empty(count, f"{'u' if form == 'bits' else 'f'}{size}")
    philox.Samples(form, size, count)(stream, samples)
    return samples


_words = partial(_samples, form="bits")


def _uniform(stream: Array, count: int, dtype: DType) -> Array:
    if dtype.itemsize > 2:
        return _samples(stream, count, dtype, form="uniform")
    one, two = np.array([1, 2], dtype).view(np.uint16)  # a word's lowest bits are the fraction of a float between these
    fractions = np.arange(one, two, dtype=np.uint16).view(dtype) - dtype.type(1)
    return fractions.take(_words(stream, count, dtype) & np.uint32(two - one - 1))


def _integers(stream: Array, count: int, dtype: DType, low: Array, high: Array) -> Array:
    if count and low >= high:
        raise InputError(f"minval must be less than maxval, but they are {low} and {high}")
    words = _words(stream, count, dtype)
    return low.astype(words.dtype) + words % (high - low).astype(words.dtype)


def _permutation(stream: Array, count: int, dtype: DType) -> Array:
    return philox.permutation(_words(stream, count, dtypes.INT32))


def _by_rejection(stream: Array, count: int, dtype: DType, parameters: Array, *, poisson: bool) -> Array:
    flat = parameters.astype(np.float64).ravel()
    samples = np.empty((count // max(flat.size, 1), flat.size))
    philox.RejectionSamples(poisson, *samples.shape)(stream, flat, samples)
    return samples


def _binomial(source: "np.random.Generator", shape: tuple[int, ...], counts: Array, chances: Array) -> Array:
    return source.binomial(np.maximum(counts, 0).astype(np.int64), np.clip(chances, 0, 1), shape)


def _normal_between(fractions: Array, low: Array, high: Array) -> Array:
    """The distribution function is inverted in logarithms, on the side where it is small and so keeps its digits."""
    from scipy.special import log_ndtr, ndtri_exp

    side = np.where(low > 0, -1, 1)
    least, most = log_ndtr(np.minimum(low * side, high * side)), log_ndtr(np.maximum(low * side, high * side))
    return np.clip(ndtri_exp(most + np.log1p(fractions * np.expm1(least - most))) * side, low, high)


def _bounded_normal(
    source: "np.random.Generator", shape: tuple[int, ...], mean: Array, deviation: Array, low: Array, high: Array
) -> Array:
    if not ((deviation > 0) & (low < high)).all():
        raise InputError("each standard deviation must be positive, and each minval less than its maxval")
    low, high = (low - mean) / deviation, (high - mean) / deviation
    # A plain sample that falls within the bounds has the right distribution, and takes far less time.
    normal = source.standard_normal(shape)
    missed = np.flatnonzero(~((normal >= low) & (normal <= high)))
    bounds = (x.reshape(()) if x.size == 1 else np.broadcast_to(x, shape).take(missed) for x in (low, high))
    normal.put(missed, in_parts(_normal_between, (source.random(len(missed)), *bounds), 4096))
    return mean + deviation * normal


# Functions of the stream, a count, the dtype and parameters.
EXACT: dict[str, Callable[..., Array]] = {
    "bits": _words,
    "gamma": partial(_by_rejection, poisson=False),
    "integers": _integers,
    "normal": partial(_samples, form="normal"),
    "packed_bits": _words,
    "permutation": _permutation,
    "poisson": partial(_by_rejection, poisson=True),
    "truncated_normal": partial(_samples, form="truncated_normal"),
    "uniform": _uniform,
}
# Functions of a NumPy generator, a shape, and float64 parameters that broadcast to it.
SEEDED: dict[str, Callable[..., Array]] = {
    "binomial": _binomial,
    "bounded_normal": _bounded_normal,
}


def stateless_random(stream: Array, shape: Array, *parameters: Array, distribution: str, dtype: DType) -> Any:
    stream, sizes = plain(stream), tuple(shape.tolist())
    if distribution in EXACT:
        return (
            EXACT[distribution](stream, math.prod(sizes), dtype, *parameters).astype(dtype, copy=False).reshape(sizes)
        )
    wide = (parameter.astype(np.float64) for parameter in parameters)
    return SEEDED[distribution](np.random.default_rng(stream), sizes, *wide)


def random(generator: Generator, shape: Array, *parameters: Array, distribution: str, dtype: DType) -> Any:
    count = math.prod(shape.tolist())
    words = {"permutation": count - 1, "packed_bits": count}  # a word for each swap
    blocks = (words[distribution] + 3) // 4 if distribution in words else count * philox.BLOCKS_PER_SAMPLE
    return stateless_random(generator.reserve(blocks), shape, *parameters, distribution=distribution, dtype=dtype)
