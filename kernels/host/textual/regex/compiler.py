"""Compiles a pattern that RE2 has accepted for machine.pyx.

Only its structure is read here. Which characters a literal, an escape or a class matches is asked of RE2.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tfthaw.kernels.host.textual.regex.machine import Opcode, Program

MOST_INSTRUCTIONS = 2000
MOST_NESTING = 50

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[dDsSwWafnrtv]|[^0-9A-Za-z])"
_CLASS = rf"\[\^?+\]?+(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]\\])*+\]"
_CHARACTER = re.compile(rf"(?s){_CLASS}|{_ESCAPE}|[^\\\[()|*+?]")
_ANCHOR = re.compile(r"[$^]|\\[Azb]")
_FLAGS = re.compile(r"\(\?([is]*)(?:-([is]+))?([:)])")
_CAPTURE = re.compile(r"\((?:\?P?<\w+>|(?!\?))")
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9][0-9]{0,3})(,(0|[1-9][0-9]{0,3})?)?\})(\??)")
_ANCHORS = {"^": Opcode.START, r"\A": Opcode.START, "$": Opcode.END, r"\z": Opcode.END, r"\b": Opcode.BOUNDARY}


class LeftToRe2Error(Exception):
    pass


class _Code(NamedTuple):
    """Each instruction is an opcode and two operands. Jumps are relative, so code can be repeated."""

    instructions: list[tuple[int, int, int]]
    may_be_empty: bool


def _split(enter: int, leave: int, greedy: bool) -> tuple[int, int, int]:
    return (Opcode.SPLIT, enter, leave) if greedy else (Opcode.SPLIT, leave, enter)


def _repeated(code: _Code, least: int, most: int | None, greedy: bool) -> _Code:
    body, size = code.instructions, len(code.instructions)
    # RE2 has rules of its own for repeating what matches nothing.
    if (code.may_be_empty and most != 1) or (size + 1) * max(least, most or 0) > MOST_INSTRUCTIONS:
        raise LeftToRe2Error
    if most is None:
        loop = [*body, _split(-size, 1, greedy)]
        instructions = body * (least - 1) + loop if least else [_split(1, size + 2, greedy), *loop]
    else:
        instructions = body * least
        for left in range(most - least, 0, -1):
            instructions += [_split(1, left * (size + 1), greedy), *body]
    return _Code(instructions, code.may_be_empty or not least)


class Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.position = self.groups = self.depth = 0
        self.flags: set[str] = set()
        self.characters: dict[str, int] = {}  # the patterns of single characters, numbered

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if match := token.match(self.pattern, self.position):
            self.position = match.end()
        return match

    def alternatives(self) -> _Code:
        """Up to and with the parenthesis that ends them."""
        options = [self._sequence()]
        while self.pattern.startswith("|", self.position):
            self.position += 1
            options.append(self._sequence())
        self.position += 1
        if sum(len(option.instructions) + 2 for option in options) > MOST_INSTRUCTIONS:
            raise LeftToRe2Error
        rest = options[-1].instructions
        for first, _ in options[-2::-1]:
            rest = [_split(1, len(first) + 2, True), *first, (Opcode.JUMP, len(rest) + 1, 0), *rest]
        return _Code(rest, any(option.may_be_empty for option in options))

    def _sequence(self) -> _Code:
        instructions, may_be_empty = [], True
        while self.pattern[self.position : self.position + 1] not in ("", "|", ")"):
            code = self._item()
            if repeat := self._take(_REPEAT):
                sign, least, comma, most, lazy = repeat.groups()
                if sign:
                    code = _repeated(code, int(sign == "+"), 1 if sign == "?" else None, not lazy)
                else:
                    code = _repeated(code, int(least), int(most or least) if most or not comma else None, not lazy)
            instructions += code.instructions
            may_be_empty &= code.may_be_empty
            if len(instructions) > MOST_INSTRUCTIONS:
                raise LeftToRe2Error
        return _Code(instructions, may_be_empty)

    def _group(self, flags: set[str]) -> _Code:
        if self.depth >= MOST_NESTING:
            raise LeftToRe2Error
        outer, self.flags, self.depth = self.flags, flags, self.depth + 1
        code = self.alternatives()
        self.flags, self.depth = outer, self.depth - 1
        return code

    def _item(self) -> _Code:
        if anchor := self._take(_ANCHOR):
            return _Code([(_ANCHORS[anchor[0]], 0, 0)], True)
        if change := self._take(_FLAGS):
            flags = self.flags.union(change[1]).difference(change[2] or "")
            if change[3] == ":":
                return self._group(flags)
            if _REPEAT.match(self.pattern, self.position):  # it would repeat what came before the flags
                raise LeftToRe2Error
            self.flags = flags
            return _Code([], True)
        if self._take(_CAPTURE):
            self.groups = number = self.groups + 1
            body, may_be_empty = self._group(self.flags)
            if number > 9:  # a rewrite cannot name it
                return _Code(body, may_be_empty)
            return _Code([(Opcode.SAVE, 2 * number, 0), *body, (Opcode.SAVE, 2 * number + 1, 0)], may_be_empty)
        if not (character := self._take(_CHARACTER)):
            raise LeftToRe2Error
        number = self.characters.setdefault(f"(?{''.join(sorted(self.flags))}:{character[0]})", len(self.characters))
        return _Code([(Opcode.CHARACTER, number, 0)], False)


def compile_program(pattern: bytes, compile_with_re2: Callable[[bytes], Any]) -> Program | None:
    """None for what is rare: the flags m and U, \\B, \\C, \\Q, octal escapes, loops over nothing, and huge patterns."""
    try:
        parser = Parser(pattern.decode())
        code = parser.alternatives()
    except (LeftToRe2Error, UnicodeDecodeError):
        return None
    characters = [compile_with_re2(each.encode()) for each in parser.characters]
    return Program([*code.instructions, (Opcode.MATCH, 0, 0)], characters)
