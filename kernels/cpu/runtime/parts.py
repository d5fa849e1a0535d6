"""Shares a slow NumPy or SciPy function among the threads of the pool. Those release the GIL while they compute."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw.kernels.cpu.runtime import blas, pool
from tfthaw.kernels.dtypes import Array

LARGEST_ON_ONE_THREAD = 256  # rows or columns; the BLAS's own threads gain little on such a matrix
LEAST_WORK = 100_000  # multiplications in a part of a stack


def in_parts(function: Callable[..., Any], operands: tuple[Array, ...], fewest: int) -> Any:
    """For a function of each element alone. A part has `fewest` elements or more."""
    shape = np.broadcast(*operands).shape
    parts = min(pool.available_threads(), math.prod(shape) // fewest)
    if parts < 2:
        return function(*operands)
    pieces = [np.array_split(np.broadcast_to(x, shape).ravel(), parts) if x.ndim else [x] * parts for x in operands]
    return np.concatenate(_on_threads(function, pieces)).reshape(shape)


def in_rows(function: Callable[[Array], Array], x: Array, fewest: int) -> Array:
    """For a function of each line along the last axis alone."""
    count = math.prod(x.shape[:-1])
    parts = min(pool.available_threads(), count, x.size // fewest)
    if parts < 2:
        return function(x)
    results = _on_threads(function, [np.array_split(x.reshape(count, -1), parts)])
    return np.concatenate(results).reshape(*x.shape[:-1], -1)


def in_stacks(function: Callable[..., Any], *stacks: Array) -> Any:
    """For a function of matrices in NumPy, with one result or a tuple.

    The BLAS has one thread meanwhile: under Wine, its own have deadlocked when two others called it at once.
    """
    batch, (rows, columns) = stacks[0].shape[:-2], stacks[0].shape[-2:]
    count, work = math.prod(batch), (rows + 8) * (columns + 8) * min(rows, columns)
    is_large = max(max(x.shape[-2:]) for x in stacks) > LARGEST_ON_ONE_THREAD
    if count * work < LEAST_WORK or is_large or any(x.shape[:-2] != batch for x in stacks):
        return function(*stacks)
    parts = min(pool.available_threads(), count, count * work // LEAST_WORK)
    with blas.limit(1):
        if parts < 2:
            return function(*stacks)
        results = _on_threads(function, [np.array_split(x.reshape(count, *x.shape[-2:]), parts) for x in stacks])

    def joined(pieces: Any) -> Array:
        return np.concatenate(pieces).reshape(batch + pieces[0].shape[1:])

    return tuple(map(joined, zip(*results, strict=True))) if isinstance(results[0], tuple) else joined(results)


def _on_threads(function: Callable[..., Any], pieces: list[list[Array]]) -> list[Any]:
    def compute(part: int) -> Any:
        with np.errstate(all="ignore"):
            return function(*(each[part] for each in pieces))

    return pool.map_tasks(compute, len(pieces[0]))
