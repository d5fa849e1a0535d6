"""Writes files whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tfthaw.errors import FormatError


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The real place of a file that is to be written. The system's errors in the block become FormatError."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise FormatError(f"cannot write {path}: it is not a regular file")
        yield target
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error. Missing folders are made."""
    with _writing(path) as target:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(6)}.partial")
        with draft.open("xb") as file:
            try:
                yield file
                file.flush()
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A path of the same name in a new folder. Its files are moved beside `path` if the block ends without error."""
    with _writing(path) as target:
        nearest = next(folder for folder in target.parents if folder.exists())
        folder = Path(tempfile.mkdtemp(".partial", ".", nearest))
        try:
            yield folder / target.name
            target.parent.mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir(), key=lambda file: file.name == target.name):  # after the files it needs
                file.replace(target.with_name(file.name))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
