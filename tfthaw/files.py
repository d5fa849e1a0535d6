"""Writes files whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tfthaw.errors import FormatError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends without an error. Missing folders are made."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise FormatError(f"cannot write {path}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            try:
                yield file
                file.flush()
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror or error}") from None
