"""Strings to code points and back. `errors` is "strict", "replace" or "ignore"."""

import codecs
from typing import Any

import numpy as np

from tfthaw.kernels.dtypes import INT32, INT64, STRING, Array
from tfthaw.kernels.host.textual import utf8
from tfthaw.kernels.host.textual.packed import Tensor, takes_packed
from tfthaw.kernels.host.textual.rows import elements, lengths_of, split_rows, splits_of

_UNITS = {"utf-8": 1, "utf-16-be": 2, "utf-32-be": 4}  # of the encodings that are compiled

# No decoder gives a lone surrogate, so one stands for each malformed sequence, and tells its length.
SURROGATES = range(0xD800, 0xE000)
_MARK_FAULTS = "tfthaw.mark"


def _mark(error: Any) -> tuple[str, int]:
    return chr(SURROGATES[error.end - error.start]), error.end


codecs.register_error(_MARK_FAULTS, _mark)


def _is_surrogate(points: Array) -> Array:
    return (points >= SURROGATES.start) & (points < SURROGATES.stop)


def _repair(points: Array, bad: Array, errors: str, replacement: int) -> tuple[Array, Array]:
    """The code points with the bad ones replaced, and which of them to keep."""
    if errors == "strict" and bad.any():
        utf8.refuse(int(bad.argmax()))
    return np.where(bad, replacement, points), ~bad if errors == "ignore" else np.ones_like(bad)


def _byte_lengths(points: Array, encoding: str) -> Array:
    distinct, places = np.unique(points, return_inverse=True)
    mark = len("".encode(encoding))
    lengths = [
        point - SURROGATES.start if point in SURROGATES else len(chr(point).encode(encoding, "replace")) - mark
        for point in distinct.tolist()
    ]
    return np.array(lengths, INT64)[places]


@takes_packed
def decode(
    x: Tensor, *, encoding: str, errors: str, replacement: int, replace_controls: bool, offsets: bool = False
) -> tuple[Array, ...]:
    """Row splits, code points and, with `offsets`, the byte at which each starts."""
    if encoding in _UNITS:
        return utf8.decode(x, errors, replacement, replace_controls, offsets, _UNITS[encoding])
    texts = [text.decode(encoding, _MARK_FAULTS) for text in elements(x)]
    lengths = lengths_of(texts)
    splits = splits_of(lengths)
    raw = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), INT32)
    points, kept = _repair(raw, _is_surrogate(raw) | (replace_controls & (raw < 0x20)), errors, replacement)
    results = splits_of(kept)[splits], points[kept]
    if not offsets:
        return results
    starts = splits_of(_byte_lengths(raw, encoding))
    return *results, (starts[:-1] - starts[splits[:-1]].repeat(lengths))[kept]


def _encoded(points: Array, splits: Array, encoding: str) -> Tensor:
    if encoding in _UNITS and (well_formed := utf8.encode(points, splits, _UNITS[encoding])) is not None:
        return well_formed
    rows = split_rows(points.astype(INT32).tobytes().decode("utf-32-le", "replace"), splits)
    return np.fromiter((row.encode(encoding) for row in rows), STRING)


@takes_packed
def encode(points: Array, splits: Array, *, encoding: str, errors: str, replacement: int) -> tuple[Tensor]:
    if encoding in _UNITS and (well_formed := utf8.encode(points, splits, _UNITS[encoding])) is not None:
        return (well_formed,)
    split_rows(range(len(points)), splits)
    bad = (points < 0) | (points > 0x10FFFF) | _is_surrogate(points)
    points, kept = _repair(points, bad, errors, replacement)
    return (_encoded(points[kept], splits_of(kept)[splits], encoding),)


@takes_packed
def transcode(x: Tensor, *, target: str, **options: Any) -> tuple[Tensor]:
    splits, points = decode(x, **options)
    return (_encoded(points, splits, target).reshape(x.shape),)
