"""Text for people and for JSON. Names from a model are never taken for markup or for terminal codes."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """One line: line breaks are escaped too, so that a name cannot forge a line of its own."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    """Plain aligned columns, which never cut a name short and which grep can read."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    ]


def json_values(item: Any) -> Any:
    """An array's `tolist()`, with strings for the numbers that JSON lacks and pairs for complex ones."""
    if isinstance(item, list | tuple):
        return [json_values(each) for each in item]
    if isinstance(item, dict):
        return {key: json_values(each) for key, each in item.items()}
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if isinstance(item, complex):
        return json_values([item.real, item.imag])
    return json.dumps(item) if isinstance(item, float) and not math.isfinite(item) else item
