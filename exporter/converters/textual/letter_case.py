"""Changing the case of letters."""

import numpy as np

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import splits_of
from tfthaw.exporter.converters.labels import encode_labels
from tfthaw.exporter.converters.numeric.pairwise import with_first
from tfthaw.exporter.converters.textual.spelling import BYTES, Text, spelt, written
from tfthaw.exporter.converters.textual.unicode import characters, encoded, interval_of, looked_up
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import target
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels.host.textual import strings
from tfthaw.kernels.host.textual.letter_case import table

UNCASED, CASED, IGNORED = range(3)
SIGMA, FINAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"

_LONGEST = 3  # the characters that one can become
_REPLACEMENT = 0xFFFD


def _is_final_sigma(text: Text) -> Value:
    """It follows a cased letter, and none follows it. Accents and the like do not count."""
    role = looked_up(table()["roles"], interval_of(np.array(table()["starts"]), text.codes))
    counts = role < IGNORED
    # The row of each character that counts if it is cased, and otherwise -1.
    cased = Text(ops.where(ops.apply("equal", role, CASED), text.rows, -1), text.splits).only(counts).codes
    around, earlier = ops.vector([-1, cased, -1, -1]), splits_of(counts)[:-1]
    before, after = (ops.apply("equal", take(around, earlier + k), text.rows) for k in (0, 2))
    return ops.apply("equal", text.codes, ord(SIGMA)) & before & ~after


def _change_all(text: Text, case: str) -> Text:
    text = characters(text.only(text.count_before(text.codes < 1) < 1)).text  # TensorFlow stops at a NUL
    text = Text(ops.where(text.codes < 0, _REPLACEMENT, text.codes), text.splits)
    points = ops.where(_is_final_sigma(text), ord(FINAL_SIGMA), text.codes) if case == "lower" else text.codes
    old = np.array([*map(ord, table()[case])])
    new = np.array([[*map(ord, each.ljust(_LONGEST, "\0"))] for each in table()[case].values()])
    found = encode_labels(points, old)
    rows = ops.where((found < 0)[:, None], points[:, None] * np.eye(1, _LONGEST, dtype=int), looked_up(new, abs(found)))
    codes = ops.reshape(rows, [-1])
    return encoded(Text(codes, text.splits * _LONGEST).only(codes > 0))


@converts(strings.change_case)
def change_case(x: Value, *, case: str, utf8: bool) -> Value:
    if utf8:  # what StringNormalizer does to other letters than ASCII's depends on the locale
        changed = written(_change_all(spelt(x), case))
    elif target().cuts_characters:  # and it takes no malformed string
        codes, splits = spelt(x)
        changed = written(Text(looked_up([getattr(byte, case)()[0] for byte in BYTES], codes), splits))
    else:
        flat = with_first(ops.reshape(x, [-1]), 0, b"a")  # the op makes one string of none
        changed = call("StringNormalizer", flat, result=flat.type, case_change_action=case.upper(), locale="C")[1:]
    return ops.reshape(changed, ops.shape(x))
