"""The files below a folder of data."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfthaw.array_files import reading
from tfthaw.batch.data.locations import Location
from tfthaw.errors import FormatError


def files_below(folder: Location) -> tuple[list[Location], list[Location]]:
    """Through links too, and in the order of `in_natural_order`; and apart, those with a name that starts with _.

    Names that start with . are passed over.
    """
    depth = len(folder.parts)
    found: Iterable[Location]
    if isinstance(folder, Path):
        found = _walk(folder, {})
    else:
        found = (file for file in folder.descendants() if all(name[0] != "." for name in file.parts[depth:]))
    both: tuple[list[Location], list[Location]] = [], []
    for file in sorted(found, key=in_natural_order):
        both[any(name[0] == "_" for name in file.parts[depth:])].append(file)
    return both


def in_natural_order(path: Location) -> list[tuple[list[str | int], str]]:
    """Numbers count by their value, so that part.2 comes before part.10."""
    return [
        ([int(piece) if k % 2 else piece for k, piece in enumerate(re.split("([0-9]+)", name))], name)
        for name in path.parts
    ]


def _walk(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    if (first := seen.setdefault(folder.resolve(), folder)) != folder:
        raise FormatError(f"{folder} and {first} are the same folder, so its rows would be read more than once")
    with reading(folder):
        entries = sorted(entry for entry in folder.iterdir() if entry.name[0] != ".")
    for entry in entries:
        if entry.name[0] == "_":  # no fault in there concerns the job
            yield from filter(os.path.isfile, [entry, *entry.rglob("[!.]*")])
        elif os.path.isdir(entry):
            yield from _walk(entry, seen)
        elif os.path.isfile(entry):
            yield entry
        elif entry.is_symlink():
            raise FormatError(f"{entry} is a link to {entry.readlink()}, which is missing or is not a regular file")
        else:
            raise FormatError(f"cannot read {entry}: it is not a regular file")
