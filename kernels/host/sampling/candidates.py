"""Draws classes by weight."""

import math
from dataclasses import dataclass

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels.cpu.indexed.orderings import SearchSorted
from tfthaw.kernels.cpu.indexed.positions import unique_integers
from tfthaw.kernels.dtypes import FLOAT64, INT64, Array
from tfthaw.kernels.indexing import check_indices

MOST_TRIES = 1 << 26


@dataclass(frozen=True)
class Uniform:
    size: int

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        return generator.integers(self.size, size=count)

    def chances(self, ids: Array) -> Array:
        return np.full(ids.shape, 1 / self.size)


@dataclass(frozen=True)
class LogUniform:
    size: int

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        return np.minimum(np.exp(generator.random(count) * math.log1p(self.size)).astype(INT64), self.size) - 1

    def chances(self, ids: Array) -> Array:
        return np.log1p(1 / (ids + 1)) / math.log1p(self.size)


class Weighted:
    def __init__(self, weights: Array) -> None:
        self.size, self.totals = len(weights), weights.cumsum(dtype=FLOAT64)
        self.shares = weights / self.totals[-1]

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        drawn = np.empty(count, INT64)
        SearchSorted(FLOAT64, 1, self.size - 1, count, True)(
            self.totals, generator.random(count) * self.totals[-1], drawn
        )
        return drawn

    def chances(self, ids: Array) -> Array:
        return self.shares[ids]


Distribution = Uniform | LogUniform | Weighted


def sample(classes: Array, seed: Array, *, distribution: Distribution, count: int, unique: bool) -> list[Array]:
    """The samples, and how often each of `classes` and of them was to be expected."""
    check_indices(classes, distribution.size)
    generator = np.random.default_rng(seed)
    tries = count
    drawn = distribution.draw(generator, count + count // 2 * unique)
    if unique:
        while len(firsts := unique_integers(drawn)[0]) < count:
            if count > distribution.size or len(drawn) > MOST_TRIES:
                raise InputError(f"there are too few likely classes to draw {count} different ones")
            drawn = np.concatenate([drawn, distribution.draw(generator, len(drawn))])
        drawn, tries = drawn[firsts[:count]], firsts[count - 1] + 1

    def expected(ids: Array) -> Array:
        chances = distribution.chances(ids)
        return np.asarray(chances * count if tries == count else -np.expm1(tries * np.log1p(-chances)))

    return [drawn, expected(classes), expected(drawn)]
