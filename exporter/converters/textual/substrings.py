"""Lengths and parts of strings."""

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.textual.matching import byte_lengths
from tfthaw.exporter.converters.textual.spelling import WHITE_SPACE, Text, is_among, spans, spelt, written
from tfthaw.exporter.converters.textual.unicode import CONTINUATIONS
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels.dtypes import INT32
from tfthaw.kernels.host.textual import strings


@converts(strings.length)
def length(x: Value, *, utf8: bool) -> Value:
    if utf8:
        text = spelt(x)
        lengths = text.only(~is_among(text.codes, CONTINUATIONS)).lengths
    else:
        lengths = byte_lengths(ops.reshape(x, [-1]))
    return ops.reshape(ops.cast(lengths, dtype=INT32), ops.shape(x))


@converts(strings.strip)
def strip(x: Value) -> Value:
    text = spelt(x)
    is_solid = ~is_among(text.codes, WHITE_SPACE)
    is_inside = (text.count_before(is_solid) > 0) & (text.count_after(is_solid) > 0)
    return ops.reshape(written(text.only(is_solid | is_inside)), ops.shape(x))


@converts(strings.substring)
def substring(x: Value, starts: Value, counts: Value, *, utf8: bool) -> Value:
    text = spelt(x)
    units = Text(text.places, text.splits)  # where each starts
    if utf8:
        is_first = ops.apply("equal", text.places, take(text.splits, text.rows))
        units = units.only(is_first | ~is_among(text.codes, CONTINUATIONS))
    rows = ops.reshape(ops.iota(ops.dim(units.lengths, 0)), ops.shape(x))
    sizes, starts, counts = take(units.lengths, rows), ops.as_index(starts), ops.as_index(counts)
    ops.require((starts >= -sizes) & (starts <= sizes), "a position is out of range")
    starts = ops.apply("minimum", ops.apply("maximum", ops.where(starts < 0, starts + sizes, starts), 0), sizes)
    counts = ops.where(
        counts < 0, 0 if utf8 else sizes - starts, ops.where(counts < sizes - starts, counts, sizes - starts)
    )
    firsts, bounds = take(units.splits, rows) + starts, ops.vector([units.codes, text.splits[-1]])
    begin, end = (take(bounds, ops.reshape(each, [-1])) for each in (firsts, firsts + counts))
    return ops.reshape(written(spans(text.codes, begin, end - begin)), ops.shape(firsts))
