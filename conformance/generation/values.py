"""Draws the values of inputs."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tfthaw.conformance.generation.domains import SIZE, UNBOUNDED, Domain
from tfthaw.conformance.generation.strings import StringDrawer
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.trials import Feeds
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

SMALL = 10  # integers that nothing bounds may be counts of iterations, or exponents
LARGEST_THRESHOLD = 1e6

Spread: TypeAlias = Literal[
    "normal", "uniform", "wide", "small", "large", "huge", "pixel", "negative", "tied", "threshold", "extreme"
]
_SCALES: dict[Spread, float] = {"wide": 8, "small": 1 / 32, "large": 64, "huge": 4096}


class Layout(NamedTuple):
    """A guess at how integer inputs hang together, where the graph does not say."""

    size: int = SIZE  # the value of an input that is a size
    sums: bool = False  # counts add up to `size`
    splits: bool = False  # vectors of no known use are row splits up to `size`, and matrices are sparse indices
    squeeze: float = 1.0  # the share of its range that an integer may use


class Drawer:
    def __init__(self, subject: ModelUnderTest, random: np.random.Generator, thresholds: Collection[float]) -> None:
        """`thresholds` may still grow."""
        self._random, self._thresholds = random, thresholds
        self._strings = StringDrawer(subject, random)

    def feeds(self, domains: Mapping[str, Domain], turn: int, spread: Spread, layout: Layout) -> Feeds:
        """Switches and signs alternate with `turn`."""
        ranks = {each.low.shape[1] for each in domains.values() if each.is_integer and each.low.ndim == 2}
        indices = [name for name, each in domains.items() if each.is_index]
        feeds = {}
        for name, domain in domains.items():
            shape = domain.low.shape
            values: ArrayLike
            if domain.dtype == dtypes.STRING:
                values = self._strings.draw(name, shape)
            elif domain.fixed is not None:
                values = np.full(shape, domain.fixed)
            elif domain.dtype == dtypes.BOOL:
                values = np.full(shape, turn % 2) if domain.low.size == 1 else self._random.integers(0, 2, shape)
            elif domain.is_mask and shape:
                values = self._mask(shape)
            elif not domain.is_integer:
                values = self._floats(domain, "normal" if domain.is_steering and spread != "uniform" else spread)
            elif (structured := self._structured(domain, layout, ranks)) is not None:
                values = structured
            else:
                repeated = 1 + indices.index(name) % 2 if domain.is_index and len(indices) > 1 else None
                values = self._integers(domain, turn, spread, layout.squeeze, repeated)
            values = np.sort(values) if domain.is_sorted and shape and not _is_sparse(domain) else values
            with np.errstate(over="ignore"):
                feeds[name] = np.asarray(values).astype(domain.dtype)
        return feeds

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Ones and then zeros along the last axis, as for padded sequences."""
        lengths = self._random.integers(1, max(shape[-1], 1) + 1, (*shape[:-1], 1))
        return np.arange(shape[-1]) < lengths

    def _floats(self, domain: Domain, spread: Spread) -> ArrayLike:
        shape: Any = domain.low.shape
        random = self._random
        if dtypes.is_complex(domain.dtype):
            return (random.normal(size=shape) + 1j * random.normal(size=shape)) * _SCALES.get(spread, 1)
        is_signed = not (domain.is_positive or domain.is_negative)
        if is_signed and spread == "threshold":
            return self._near_thresholds(shape, 0.25)
        if is_signed and spread == "negative":
            return -_SCALES["large"] * random.random(shape)
        values: Any
        if spread == "tied":
            values = random.integers(-4 if is_signed else 1, 5, shape) / 2
        elif spread == "pixel":
            values = random.uniform(0 if is_signed else 1, 255, shape)
        elif not is_signed or (not shape and spread in ("normal", "uniform")):
            values = random.uniform(0.1, 1, shape)
        else:
            values = random.random(shape) if spread == "uniform" else random.normal(size=shape)
        return values * _SCALES.get(spread, 1) * (-1 if domain.is_negative else 1)

    def _near_thresholds(self, shape: tuple[int, ...], step: float) -> Array:
        """The constants that the graph compares with, and their neighbours: the next integers, or a share further."""
        known = sorted({0.0, *(each for each in self._thresholds if abs(each) < LARGEST_THRESHOLD)})
        chosen = np.asarray(self._random.choice(known, shape))
        distance = step if step == 1 else step * np.maximum(np.abs(chosen), 1)
        return np.asarray(chosen + distance * self._random.integers(-1, 2, shape))

    def _structured(self, domain: Domain, layout: Layout, ranks: Collection[int]) -> Array | None:
        """Integers whose elements depend on one another. `ranks` are those that sparse tensors may have."""
        shape, size = domain.low.shape, layout.size
        if not domain.low.size:
            return None
        is_open = layout.splits and (not domain.indexes_directly or bool((domain.high >= size).all()))
        if domain.is_reshape:
            return np.array([-1] + [1] * (domain.low.size - 1))
        if _is_sparse(domain) or (is_open and len(shape) == 2):
            return self._sparse_indices(domain, size)
        if domain.is_splits or (is_open and len(shape) == 1 and shape[0] not in ranks):
            return np.sort(np.concatenate([[0, size], self._random.integers(0, size + 1, shape)])[: shape[0]])
        if (domain.is_size and not domain.is_index) or (is_open and len(shape) == 1):
            return np.full(shape, max(round(size * layout.squeeze), 1)).clip(domain.low, domain.high - 1)
        if domain.is_count and layout.sums and shape:
            least = int(size > shape[-1])  # an empty group has no mean
            rest = self._random.multinomial(size - least * shape[-1], [1 / shape[-1]] * shape[-1], shape[:-1])
            return rest + least if size != shape[-1] else np.ones(shape, int)
        if domain.is_length or domain.is_count:
            longest = np.where(domain.high < UNBOUNDED // 2, domain.high - 1, size).clip(min=0)
            lengths = np.array(self._random.integers(np.minimum(longest, 1), longest + 1, shape))
            lengths.flat[0] = longest.flat[0]
            return lengths
        return None

    def _sparse_indices(self, domain: Domain, size: int) -> Array:
        """In row-major order, and distinct if there is room."""
        bounds = np.where(domain.high[0] < UNBOUNDED // 2, domain.high[0], size).clip(1, 1 << 12)
        count, cells = len(domain.low), math.prod(bounds.tolist())
        chosen = self._random.choice(min(cells, UNBOUNDED), count, replace=cells < count)
        return np.stack(np.unravel_index(np.sort(chosen), bounds), axis=1)

    def _integers(self, domain: Domain, turn: int, spread: Spread, squeeze: float, repeated: int | None) -> Array:
        shape = domain.low.shape
        signed = turn % 2 == 1 and squeeze == 1 and domain.dtype.kind == "i" and not domain.is_index
        low = np.where(domain.low > -UNBOUNDED // 2, domain.low, -SMALL if signed else 0)
        low = np.maximum(low, 1) if domain.is_positive else low
        usual = 256 if domain.dtype.itemsize == 1 else SMALL
        high = np.where(domain.high < UNBOUNDED // 2, domain.high, np.maximum(low, 0) + usual)
        if dtypes.is_integer(domain.dtype):
            least, most = map(int, dtypes.finite_range(domain.dtype))
            if spread == "extreme" and domain.is_summed and not (domain.is_index or domain.is_steering):
                return np.asarray(self._random.integers(most // 2, most, shape, domain.dtype.type))
            low = np.full(shape, least) if signed and domain.dtype.itemsize == 1 and (low == -SMALL).all() else low
            low, high = np.maximum(low, least), np.minimum(high, min(most + 1, UNBOUNDED))
        high = low + np.maximum(np.ceil((high - low) * squeeze).astype(np.int64), 1)
        values = np.asarray(self._random.integers(low, high, shape))
        if spread == "threshold" and not domain.is_steering:
            near = self._near_thresholds(shape, 1).astype(np.int64)
            values = np.clip(near, low, high - 1) if domain.is_index or domain.is_positive else near
            return np.clip(values, domain.low, domain.high - 1)
        if domain.is_index and values.size > 1:
            # The last index repeats the first, the second is the largest there is, and the third the least.
            axis = next(axis for axis, size in enumerate(shape) if size > 1)
            rows = np.moveaxis(values, axis, 0)
            rows[1] = np.moveaxis(high, axis, 0)[1] - 1
            rows[2:3] = np.moveaxis(low, axis, 0)[2:3]
            rows[-1] = rows[0]
            # Edges that share both their ends carry one message, whose maximum even a scatter that overwrites gives.
            if repeated and len(rows) > 4:
                rows[-2] = rows[repeated]
            values = np.clip(values, low, high - 1)
        return values


def _is_sparse(domain: Domain) -> bool:
    """Segment ids are often the first column of sparse indices."""
    return domain.low.ndim == 2 and (domain.is_sparse or (domain.is_sorted and domain.is_index))
