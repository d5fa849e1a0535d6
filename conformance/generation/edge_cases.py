"""Variants of ordinary feeds on which engines tend to part."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfthaw.conformance.generation.domains import UNBOUNDED, Domain
from tfthaw.conformance.generation.shapes import Size
from tfthaw.conformance.trials import Feeds
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array


def spoilt_feeds(
    ordinary: Feeds, domains: Mapping[str, Domain], linked_sizes: Sequence[Sequence[Size]]
) -> Iterator[tuple[str, Feeds]]:
    """Each with a label that says what was done."""
    for group in linked_sizes:
        feeds = dict(ordinary)
        for name, axis in group:
            feeds[name] = feeds[name].take([], axis)
        yield f"axis {group[0][1]} of {group[0][0]} empty", feeds
    filled = {name: array for name, array in ordinary.items() if array.size}
    indices = {name: array for name, array in filled.items() if domains[name].is_index}
    if repeated := {name: _repeated(array, domains[name]) for name, array in indices.items() if array.size > 1}:
        yield "all indices the same", ordinary | repeated
    for name, array in indices.items():
        high = int(domains[name].high.flat[-1])
        if high < UNBOUNDED // 2 and high <= dtypes.finite_range(array.dtype)[1]:
            yield f"an index of {name} too large", ordinary | {name: _with(array, -1, high)}
        if array.dtype.kind != "u":
            yield f"an index of {name} negative", ordinary | {name: _with(array, 0, -1)}
    for name, array in filled.items():
        if (dtypes.is_float(array.dtype) or dtypes.is_complex(array.dtype)) and not domains[name].is_integer:
            yield f"a NaN in {name}", ordinary | {name: _with(array, array.size // 2, np.nan)}


def _repeated(array: Array, domain: Domain) -> Array:
    """The last valid index everywhere, which makes index tuples equal too."""
    return np.where(domain.high < UNBOUNDED // 2, domain.high - 1, array.flat[0]).astype(array.dtype)


def _with(array: Array, position: int, value: float) -> Array:
    changed = array.copy()
    changed.flat[position] = value
    return changed
