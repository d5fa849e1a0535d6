"""UTF-8 to code points and back. A string that a graph has cut inside a character is malformed."""

from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import kept, lengths_of, splits_of, spread
from tfthaw.exporter.converters.textual.spelling import Text, is_among, spelt, written
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import Type
from tfthaw.kernels.dtypes import INT32, Array
from tfthaw.kernels.host.textual import unicode
from tfthaw.kernels.host.textual.unicode import SURROGATES

CODE_POINTS = 0x110000
CONTINUATIONS = range(0x80, 0xC0)
MALFORMED = -1

# By a character's first byte: its length, which is 0 if none starts so, and the bounds of its second byte.
_FIRST = np.arange(256)
_LENGTHS = np.select([_FIRST < 0x80, _FIRST < 0xC2, _FIRST < 0xE0, _FIRST < 0xF0, _FIRST < 0xF5], [1, 0, 2, 3, 4])
_LOWEST = np.select([_FIRST == 0xE0, _FIRST == 0xF0], [0xA0, 0x90], 0x80)
_HIGHEST = np.select([_FIRST == 0xED, _FIRST == 0xF4], [0x9F, 0x8F], 0xBF)
_PAYLOADS = _FIRST & np.array([0, 0x7F, 0x1F, 0xF, 0x7])[_LENGTHS]


class Characters(NamedTuple):
    text: Text
    starts: Value  # of each, among the bytes


def looked_up(table: Array | list[int], indices: Value) -> Value:
    return take(ops.constant(np.asarray(table)), indices)


def interval_of(starts: Array, points: Value) -> Value:
    """For each point, the last of the rising starts that is not above it, or -1."""
    return ops.as_index(ops.searchsorted(ops.constant(starts)[None], points[None], right=True)[0]) - 1


def characters(text: Text, *, joins_malformed: bool = True) -> Characters:
    """With `joins_malformed`, the bytes that a character could have started with are one MALFORMED, not one each."""
    first, places = text.codes, text.places
    room, padded = take(text.splits, text.rows + 1) - places, ops.vector([first, 0, 0, 0])
    wanted, points = looked_up(_LENGTHS, first), looked_up(_PAYLOADS, first)
    bounds: tuple[Any, Any] = looked_up(_LOWEST, first), looked_up(_HIGHEST, first)
    goes_on, lengths = ops.constant(True), ops.as_index(1)
    for offset in (1, 2, 3):
        byte = take(padded, places + offset)
        goes_on &= (wanted > offset) & (room > offset) & (byte >= bounds[0]) & (byte <= bounds[1])
        points, lengths = ops.where(goes_on, points * 64 + byte - 0x80, points), lengths + ops.as_index(goes_on)
        bounds = CONTINUATIONS[0], CONTINUATIONS[-1]
    is_whole = ops.apply("equal", lengths, wanted)
    earlier = ops.vector([0, 0, 0, lengths if joins_malformed else ops.where(is_whole, lengths, 1)])
    is_start = (earlier[2:-1] < 2) & (earlier[1:-2] < 3) & (earlier[:-3] < 4)
    return Characters(Text(ops.where(is_whole, points, MALFORMED), text.splits).only(is_start), *kept(is_start, places))


def is_misencoded(text: Text) -> Value:
    """For each byte, whether the next would make an overlong form, a surrogate or too high a code point of it."""
    first, second = text.codes, ops.vector([text.codes, 0])[1:]
    is_allowed = (second >= looked_up(_LOWEST, first)) & (second <= looked_up(_HIGHEST, first))
    return is_among(second, CONTINUATIONS) & ~is_allowed & (text.places + 1 < take(text.splits, text.rows + 1))


def encoded(text: Text) -> Text:
    """The bytes of valid code points."""
    points = text.codes
    lengths = sum((ops.as_index(points >= bound) for bound in (0x80, 0x800, 0x10000)), ops.as_index(1))
    owners, columns = spread(lengths)
    length = take(lengths, owners)
    bits = take(points, owners) / looked_up([1, 64, 64**2, 64**3], length - columns - 1)
    codes = ops.where(columns > 0, bits % 64 + 0x80, bits + looked_up([0, 0, 0xC0, 0xE0, 0xF0], length))
    return Text(codes, take(splits_of(lengths), text.splits))


def _check_encodings(*names: str) -> None:
    if others := set(names) - {"utf-8"}:
        raise UnsupportedError(f"ONNX's strings are UTF-8, not {min(others)}")


def _repaired(text: Text, bad: Value, errors: str, replacement: int) -> Text:
    if errors == "strict":
        ops.require(~bad, "a character is malformed, or is not allowed")
    return text.only(~bad) if errors == "ignore" else Text(ops.where(bad, replacement, text.codes), text.splits)


def _decoded(x: Value, encoding: str, errors: str, replacement: int, replace_controls: bool) -> tuple[Text, Value]:
    """The code points, and the offset of each in its string."""
    _check_encodings(encoding)
    spelling = spelt(x)
    text, starts = characters(spelling)
    bad, offsets = text.codes < 0x20 * replace_controls, starts - take(spelling.splits, text.rows)
    return _repaired(text, bad, errors, replacement), kept(~bad, offsets)[0] if errors == "ignore" else offsets


@converts(unicode.decode)
def decode(x: Value, *, offsets: bool, result: Type, **options: Any) -> list[Value]:
    text, starts = _decoded(x, **options)
    return [ops.cast(text.splits, dtype=result.dtype), ops.cast(text.codes, dtype=INT32), starts][: 2 + offsets]


def _check_replacement(replacement: int) -> None:
    if not 0 <= replacement < CODE_POINTS or replacement in SURROGATES:
        raise UnsupportedError(f"the replacement {replacement} is not a character")


@converts(unicode.encode)
def encode(points: Value, splits: Value, *, encoding: str, errors: str, replacement: int) -> Value:
    _check_encodings(encoding)
    _check_replacement(replacement)
    points = ops.as_index(points)
    text = Text(points, splits_of(lengths_of(splits, ops.dim(points, 0))))
    bad = (points < 0) | (points >= CODE_POINTS) | ((points >= SURROGATES.start) & (points < SURROGATES.stop))
    return written(encoded(_repaired(text, bad, errors, replacement)))


@converts(unicode.transcode)
def transcode(x: Value, *, target: str, **options: Any) -> Value:
    _check_encodings(target)
    _check_replacement(options["replacement"])
    return ops.reshape(written(encoded(_decoded(x, **options)[0])), ops.shape(x))
