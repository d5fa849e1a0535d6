"""Splitting strings."""

from collections.abc import Sequence

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import columns_of, count_by_row, kept, splits_of
from tfthaw.exporter.converters.numeric.pairwise import with_first
from tfthaw.exporter.converters.textual.joining import is_filled
from tfthaw.exporter.converters.textual.spelling import (
    BYTES,
    WHITE_SPACE,
    Text,
    is_among,
    native_split,
    spelt,
    written,
)
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import STRING
from tfthaw.kernels.host.textual import strings


def split_at(x: Value, delimiters: Sequence[bytes], **limit: int) -> tuple[Value, Value]:
    """The pieces between any of the delimiters, empty ones included, and the row of each."""
    # A first row that is not empty gives the padded result a column, in which an empty string finds its one piece.
    pieces, rows = with_first(x, 0, b"a"), ops.iota(ops.dim(x, 0) + 1) - 1
    for delimiter in delimiters:
        padded, counts = native_split(pieces, delimiter, **limit)
        places = ops.nonzero(ops.iota(ops.dim(padded, 1)) < ops.apply("maximum", counts, 1)[:, None])
        pieces, rows = call("GatherND", padded, places, result=TensorType(STRING, (None,))), take(rows, places[:, 0])
    first = ops.reduce(ops.as_index(rows < 0), reduction="sum", axes=(0,))
    return pieces[first:], rows[first:]


def _bytes_of(text: bytes) -> list[bytes]:
    return [bytes([byte]) for byte in dict.fromkeys(text)]


def _as_sparse(x: Value, pieces: Value, rows: Value) -> list[Value]:
    _, starts, longest = count_by_row(rows, ops.dim(x, 0))
    return [ops.stack([rows, columns_of(rows, starts)], 1), pieces, ops.vector([ops.dim(x, 0), longest])]


def _first_words(x: Value, most: int) -> tuple[Value, Value]:
    """So many words and then, if there were that many, the rest, even if it is empty."""
    text = spelt(x + b" x")  # which starts an empty rest
    is_solid, places, ends = ~is_among(text.codes, WHITE_SPACE), text.places, take(text.splits, text.rows + 1)
    follows_solid = ops.vector([0, ops.as_index(is_solid)])[:-1] > 0
    begins = is_solid & (~follows_solid | ops.apply("equal", places, take(text.splits, text.rows)))
    earlier, is_added = text.count_before(begins), places >= ends - 2
    is_wanted = (is_solid | (earlier > most)) & ~is_added
    firsts, rows = kept(
        begins & ops.where(is_added, ops.apply("equal", earlier, most), earlier <= most), places, text.rows
    )
    splits = take(splits_of(is_wanted), ops.vector([firsts, text.splits[-1]]))
    return written(Text(kept(is_wanted, text.codes)[0], splits)), rows


@converts(strings.split)
def split(x: Value, separator: Value, *, most: int) -> list[Value]:
    if not most:
        return _as_sparse(x, x, ops.iota(ops.dim(x, 0)))
    if separator.item():
        return _as_sparse(x, *split_at(x, [separator.item()], **{"maxsplit": most} if most > 0 else {}))
    if most > 0:
        return _as_sparse(x, *_first_words(x, most))
    pieces, rows = split_at(x, _bytes_of(WHITE_SPACE))
    return _as_sparse(x, *kept(is_filled(pieces), pieces, rows))


@converts(strings.split_at_any)
def split_at_any(x: Value, delimiters: Value, *, skip_empty: bool) -> list[Value]:
    if not delimiters.item():
        text = spelt(x)
        return _as_sparse(x, take(ops.constant(BYTES), text.codes), text.rows)
    pieces, rows = split_at(x, _bytes_of(delimiters.item()))
    return _as_sparse(x, *kept(is_filled(pieces) if skip_empty else take(is_filled(x), rows), pieces, rows))


def cuts_characters(graph: Graph) -> bool:
    """Whether a string in the graph may be a part of one, cut inside a character."""

    def cuts(node: Node) -> bool:
        if node.operation is strings.split_at_any:
            delimiters = node.inputs[1].const
            return delimiters is None or not (delimiters.item() and delimiters.item().isascii())
        return node.operation is strings.substring and not node.attrs["utf8"]

    return any(map(cuts, graph.walk()))
