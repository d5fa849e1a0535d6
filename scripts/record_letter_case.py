"""Records what TensorFlow's StringLower and StringUpper make of each code point.

usage: python -m scripts.record_letter_case
"""

import json

import numpy as np
import tensorflow as tf

from tfthaw.exporter.converters.textual.letter_case import CASED, FINAL_SIGMA, IGNORED, SIGMA, UNCASED
from tfthaw.exporter.converters.textual.unicode import CODE_POINTS
from tfthaw.kernels.host.textual.letter_case import TABLE
from tfthaw.kernels.host.textual.unicode import SURROGATES

CHARACTERS = [chr(point) for point in range(1, CODE_POINTS) if point not in SURROGATES]


def changed(case: str, before: str = "", after: str = "") -> list[str]:
    texts = getattr(tf.strings, case)([before + each + after for each in CHARACTERS], "utf-8")
    return [text.decode() for text in texts.numpy()]


def ends_word(before: str) -> list[bool]:
    return [text.endswith(FINAL_SIGMA) for text in changed("lower", before, SIGMA)]


if __name__ == "__main__":
    table: dict[str, object] = {
        case: {old: new for old, new in zip(CHARACTERS, changed(case), strict=True) if old != new}
        for case in ("lower", "upper")
    }
    roles = np.select([ends_word(""), ends_word("A")], [CASED, IGNORED], UNCASED)
    firsts = np.flatnonzero(np.diff(roles, prepend=-1))
    table |= {"starts": [ord(CHARACTERS[k]) for k in firsts], "roles": roles[firsts].tolist()}
    TABLE.write_text(json.dumps(table, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")
