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
from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.locks import new_lock

STRETCH = 1 << 15  # samples from one of NumPy's generators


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


def _binomial(source: "np.random.Generator", count: int, trials: Array, chances: Array) -> Array:
    if not (trials < 2.0**63).all() or np.isnan(chances).any():
        raise InputError("each count must be below 2^63, and no count or probability may be NaN")
    return source.binomial(np.maximum(trials, 0).astype(np.int64), np.clip(chances, 0, 1), count)


def _normal_between(source: "np.random.Generator", count: int, low: Array, high: Array) -> Array:
    """By rejection, which keeps a fair share of the proposals whatever the bounds. Those that are NaN give NaN."""
    is_wide = (low < -0.5) & (high > 0.5) & (high - low > 2.5)
    if is_wide.all():
        samples = source.standard_normal(count)
        left = [(samples < low) | (samples > high)]
    elif is_wide.any():
        samples, left = np.empty(count), [is_wide, ~is_wide]
    else:
        return philox.narrow_normals(source, np.broadcast_to(low, count), np.broadcast_to(high, count))
    for places in filter(len, map(np.flatnonzero, left)):
        samples[places] = _normal_between(source, len(places), *(x[places] if x.ndim else x for x in (low, high)))
    return samples


def _bounded_normal(
    source: "np.random.Generator", count: int, mean: Array, deviation: Array, low: Array, high: Array
) -> Array:
    if not ((deviation > 0) & (low < high)).all():
        raise InputError("each standard deviation must be positive, and each minval less than its maxval")
    standard = _normal_between(source, count, (low - mean) / deviation, (high - mean) / deviation)
    return np.clip(mean + deviation * standard, low, high)


def _seeded(function: Callable[..., Array], stream: Array, samples: Array, *parameters: Array) -> None:
    """Each stretch has a generator of its own, so the samples do not depend on the threads."""
    flat = samples.reshape(-1)
    spread = [x.reshape(()) if x.size == 1 else np.broadcast_to(x, samples.shape).ravel() for x in parameters]

    def fill(task: int) -> None:
        part, source = slice(task * STRETCH, (task + 1) * STRETCH), np.random.default_rng([*stream.tolist(), task])
        with np.errstate(all="ignore"):
            flat[part] = function(source, len(flat[part]), *((x[part] if x.ndim else x).astype(float) for x in spread))

    pool.map_tasks(fill, max(math.ceil(flat.size / STRETCH), 1))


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
# Functions of a NumPy generator, a count, and float64 parameters: scalars, or vectors of that length.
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
    samples = np.empty(sizes, dtype)
    _seeded(SEEDED[distribution], stream, samples, *parameters)
    return samples


def random(generator: Generator, shape: Array, *parameters: Array, distribution: str, dtype: DType) -> Any:
    count = math.prod(shape.tolist())
    words = {"permutation": count - 1, "packed_bits": count}  # a word for each swap
    blocks = (words[distribution] + 3) // 4 if distribution in words else count * philox.BLOCKS_PER_SAMPLE
    return stateless_random(generator.reserve(blocks), shape, *parameters, distribution=distribution, dtype=dtype)
