"""RE2's full match, Replace and GlobalReplace on tensors.

RE2's Python module takes microseconds for each match. So a pattern is also compiled for a small machine that works on
whole tensors, and RE2 itself gets only the patterns and the strings which that leaves out.
"""

import functools
import re
from typing import Any

from tfthaw.errors import InputError
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.host.textual.packed import Tensor, takes_packed
from tfthaw.kernels.host.textual.regex import machine
from tfthaw.kernels.host.textual.regex.compiler import compile_program


def with_re2(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InputError(f"{pattern!r} is not a valid regular expression: {error}") from None


@functools.lru_cache(maxsize=256)
def _compile(pattern: bytes) -> tuple[Any, machine.Program | None]:
    regex = with_re2(pattern)
    return regex, compile_program(pattern, with_re2)


@takes_packed
def full_match(x: Tensor, pattern: Tensor) -> tuple[Array]:
    regex, program = _compile(pattern.item())
    return (machine.full_match(x, program, regex.fullmatch),)


@functools.lru_cache(maxsize=256)
def parse_rewrite(rewrite: bytes) -> tuple[tuple[bytes | int, ...], int, bool]:
    """Literal pieces and group numbers up to the first unknown escape, the highest number, and whether that is all."""
    pieces: list[bytes | int] = []
    parts = re.findall(rb"(?s)\\(.?)|([^\\]+)", rewrite)
    for escaped, literal in parts:
        if not (literal or escaped.isdigit() or escaped == b"\\"):
            break
        pieces.append(int(escaped) if escaped.isdigit() else literal or escaped)
    highest = max((piece for piece in pieces if isinstance(piece, int)), default=0)
    return tuple(pieces), highest, len(pieces) == len(parts)


def _rewritten(regex: Any, pieces: tuple[bytes | int, ...], everywhere: bool, text: bytes) -> bytes:
    """The module's own `sub` has Python's rules."""
    parts, copied, last_end = [], 0, -1
    for match in regex.finditer(text):
        start, end = match.span()
        if start == end and (start == last_end or (start < len(text) and text[start] & 0xC0 == 0x80)):
            continue
        parts.append(text[copied:start])
        parts += [match[piece] or b"" if isinstance(piece, int) else piece for piece in pieces]
        copied = last_end = end
        if not everywhere:
            break
    return b"".join([*parts, text[copied:]])


@takes_packed
def replace(x: Tensor, pattern: Tensor, rewrite: Tensor, *, everywhere: bool) -> tuple[Tensor]:
    (regex, program), (pieces, highest, is_valid) = _compile(pattern.item()), parse_rewrite(rewrite.item())
    if not (is_valid or everywhere) or (highest and highest > regex.groups):
        return (x,)
    return (machine.replace(x, program, pieces, everywhere, functools.partial(_rewritten, regex, pieces, everywhere)),)
