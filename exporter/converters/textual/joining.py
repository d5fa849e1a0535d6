"""Joining strings: side by side, along an axis, by segment and into n-grams."""

import functools
import operator

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import count_by_row, kept, lengths_of, splits_of, spread
from tfthaw.exporter.converters.numeric.native import native_top_k
from tfthaw.exporter.converters.numeric.pairwise import reduce_pairwise, with_first
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels.dtypes import STRING
from tfthaw.kernels.host.textual import strings

_WIDEST = 2**40  # beyond any memory, and short of overflow


def is_filled(x: Value) -> Value:
    return ops.apply("not_equal", x, b"")


@converts(strings.join)
def join(*parts: Value, separator: bytes) -> Value:
    return functools.reduce(lambda a, b: a + separator + b if separator else a + b, parts)


def separated(x: Value, wanted: Value, separator: bytes) -> Value:
    return take(ops.constant(np.array([b"", separator], STRING)), ops.as_index(wanted)) + x if separator else x


@converts(strings.join_last_axis)
def join_last_axis(x: Value, *, separator: bytes) -> Value:
    x = separated(x, ops.iota(ops.dim(x, -1)) > 0, separator)
    return ops.squeeze(reduce_pairwise(x, x.rank - 1, operator.add, b""), axes=(-1,))


def join_rows(pieces: Value, counts: Value, separator: bytes = b"") -> Value:
    """A string for each row, of so many pieces. Each round joins neighbours in a row, and so halves it."""
    columns, is_used = spread(counts)[1], counts > 0
    numbers = splits_of(is_used)[1:]

    def halve(pieces: Value, columns: Value) -> list[Value]:
        places, evens = kept(columns % 2 < 1, ops.iota(ops.dim(pieces, 0)), columns)
        partners = ops.where(take(ops.vector([columns, 0]), places + 1) > 0, places + 2, 0)
        return [take(pieces, places) + take(with_first(pieces, 0, b""), partners), evens / 2]

    wanted = splits_of(is_used)[-1]
    start = [separated(pieces, columns > 0, separator), columns]
    joined = ops.loop(lambda pieces, _: ops.as_index(ops.dim(pieces, 0)) > wanted, halve, start)[0]
    return take(with_first(joined, 0, b""), ops.where(is_used, numbers, 0))


@converts(strings.join_segments)
def join_segments(x: Value, ids: Value, count: Value, *, separator: bytes) -> Value:
    """Each column of each segment is a row. Empty strings at its front get no separator."""
    count, others = ops.as_index(count), ops.sizes(x)[ids.rank :]
    width, ids = ops.total(others), ops.as_index(ops.reshape(ids, [-1]))
    ops.require((ids >= 0) & (ids < count), "a segment id is out of range")
    ids = ops.reshape(ids[:, None] * width + ops.iota(width), [-1])
    rows, order = native_top_k(ids, ops.dim(ids, 0), largest=False)
    pieces = take(ops.reshape(x, [-1]), order)
    counts, starts, _ = count_by_row(rows, count * width)
    earlier = splits_of(is_filled(pieces))
    pieces = separated(pieces, earlier[:-1] > take(earlier, take(starts, rows)), separator)
    return ops.reshape(join_rows(pieces, counts), ops.vector([count, *others]))


@converts(strings.ngrams)
def ngrams(
    tokens: Value,
    splits: Value,
    *,
    separator: bytes,
    widths: tuple[int, ...],
    pads: tuple[bytes, bytes],
    pad_width: int,
    keep_short: bool,
) -> list[Value]:
    """A run is the n-grams of one width in one row. With `keep_short`, a last run has the whole row, or nothing."""
    if not widths:
        raise UnsupportedError("n-grams are converted only if they have a width")
    total = ops.as_index(ops.dim(tokens, 0))
    sizes, fixed = lengths_of(splits, total)[:, None], np.array([min(width, _WIDEST) for width in widths])
    margins = fixed - 1 if pad_width < 0 else np.minimum(fixed - 1, pad_width)
    counts = ops.apply("maximum", sizes + (2 * margins - fixed + 1), 0) * ops.as_index(total > 0)
    spans = ops.broadcast(ops.constant(fixed), ops.shape(counts))
    if keep_short and pad_width >= 0:  # with full padding, no row is short
        margins = np.append(margins, min(pad_width, _WIDEST))
        is_short = (ops.reduce(counts, reduction="max", axes=(1,), keep_dims=True) < 1) & (sizes > 0)
        counts = ops.concat(counts, ops.as_index(is_short), axis=1)
        spans = ops.concat(spans, sizes + 2 * int(margins[-1]), axis=1)
    counts = ops.reshape(counts, [-1])
    runs, numbers = spread(counts)
    lengths = take(ops.reshape(spans, [-1]), runs)
    grams, offsets = spread(lengths)
    columns = take(numbers - take(ops.constant(margins), runs % len(margins)), grams) + offsets
    rows, bounds = take(runs / len(margins), grams), ops.as_index(splits)
    places = take(bounds, rows) + columns
    places = ops.where(columns < 0, 0, ops.where(places < take(bounds, rows + 1), places + 2, 1))
    words = take(ops.concat(ops.constant(np.array(pads, STRING)), tokens, axis=0), places)
    return [join_rows(words, lengths, separator), ops.cast(splits_of(counts)[:: len(margins)], dtype=splits.dtype)]
