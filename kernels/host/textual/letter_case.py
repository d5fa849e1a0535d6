"""The cases of letters in TensorFlow's version of Unicode. scripts/record_letter_case.py writes the table."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

# What each character becomes, and intervals of code points with what they are to a sigma.
TABLE = Path(__file__).with_suffix(".json")


@functools.cache
def table() -> dict[str, Any]:
    return json.loads(TABLE.read_bytes())


@functools.cache
def changer(case: str) -> Callable[[str], str]:
    """`str.lower` or `str.upper`, with the letters that are newer than Python's tables."""
    change = getattr(str, case)
    newer = {old: new for old, new in table()[case].items() if change(old) != new}
    letters = re.compile(f"[{''.join(newer)}]") if newer else None
    return (lambda text: change(letters.sub(lambda found: newer[found[0]], text))) if letters else change
