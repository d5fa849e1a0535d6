"""Strings as numbers, and back. ONNX has no op for either, and can cut a string only at fixed text.

So the text is split at each of the 256 bytes, and the lengths of the pieces tell where that byte stands. This takes a
runtime that treats strings as bytes, as onnxruntime does.
"""

from typing import Any, NamedTuple

import numpy as np

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import kept, splits_of, spread
from tfthaw.exporter.converters.textual.joining import join_last_axis, join_rows
from tfthaw.exporter.converters.textual.matching import byte_lengths
from tfthaw.exporter.nodes import call_multiple
from tfthaw.exporter.target import need_opset
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import INT64, STRING

BYTES = np.array([bytes([byte]) for byte in range(256)], STRING)
WHITE_SPACE = b" \t\n\r\f\v"


class Text(NamedTuple):
    """The bytes, or the code points, of some strings in one int64 vector, and where each string starts."""

    codes: Value
    splits: Value

    @property
    def lengths(self) -> Value:
        return self.splits[1:] - self.splits[:-1]

    @property
    def rows(self) -> Value:
        return spread(self.lengths)[0]

    @property
    def places(self) -> Value:
        return ops.iota(ops.dim(self.codes, 0))

    def only(self, wanted: Value) -> "Text":
        return Text(kept(wanted, self.codes)[0], take(splits_of(wanted), self.splits))

    def count_before(self, flags: Value) -> Value:
        """For each code, how many of the earlier ones in its string have the flag."""
        counts = splits_of(flags)
        return counts[:-1] - take(take(counts, self.splits), self.rows)

    def count_after(self, flags: Value) -> Value:
        counts = splits_of(flags)
        return take(take(counts, self.splits[1:]), self.rows) - counts[1:]


def native_split(x: Value, delimiter: bytes, **limit: Any) -> list[Value]:
    """The pieces of each string, padded, and their counts."""
    need_opset(20, "splitting strings")
    results = [TensorType(STRING, (x.dims[0], None)), TensorType(INT64, x.shape)]
    return call_multiple("StringSplit", [x], results, delimiter=delimiter, **limit)


def spelt(x: Value) -> Text:
    """The bytes of the strings of a tensor."""
    x = ops.reshape(x, [-1])
    count = ops.dim(x, 0)
    whole = join_last_axis(x[None], separator=b"") + b" "  # an empty string would have no pieces
    padded, counts = zip(*(native_split(whole, byte) for byte in BYTES), strict=True)
    found = ops.concat(*counts, axis=0) - 1
    values, columns = spread(found)
    # The last piece for each byte has none behind it, and is not measured.
    pieces = take(ops.concat(*padded, axis=1)[0], ops.iota(ops.dim(values, 0)) + values)
    lengths = byte_lengths(ops.concat(x, pieces, axis=0))
    passed = splits_of(lengths[count:] + 1)
    places = passed[1:] - take(passed, ops.iota(ops.dim(values, 0)) - columns) - 1
    codes = ops.scatter(ops.zeros(ops.shape(values), INT64), places, values)
    return Text(codes[:-1], splits_of(lengths[:count]))


def written(text: Text) -> Value:
    """The vector of strings with these bytes."""
    return join_rows(take(ops.constant(BYTES), text.codes), text.lengths)


def spans(codes: Value, starts: Value, counts: Value) -> Text:
    """A string for each start, of so many codes from there on."""
    rows, columns = spread(counts)
    return Text(take(codes, take(starts, rows) + columns), splits_of(counts))


def is_among(codes: Value, members: bytes | range) -> Value:
    return take(ops.constant(np.isin(np.arange(len(BYTES)), list(members))), codes)
