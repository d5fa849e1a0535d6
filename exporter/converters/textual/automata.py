"""A regular expression as tables, which find the match that RE2 prefers among those that start at one place.

A state is the threads that are alive, in order of preference, and what kind of character came last. A thread that has
matched ends all later ones, and stays as the last. Each thread has marks, which are the ends of the match's groups.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.converters.textual.unicode import CODE_POINTS, MALFORMED
from tfthaw.kernels.dtypes import Array
from tfthaw.kernels.host.textual.regex import with_re2
from tfthaw.kernels.host.textual.regex.compiler import LeftToRe2Error, Parser
from tfthaw.kernels.host.textual.regex.machine import Opcode
from tfthaw.kernels.host.textual.unicode import SURROGATES

END = MALFORMED - 1  # stands behind each string
MATCH_END = 1  # the mark. Those of the group k are 2k and 2k + 1.
# The first states. One of the last three starts a search, by what lies before it.
FAILED, MATCHED, AT_START, AFTER_WORD, AFTER_OTHER = range(5)

_DONE = -1  # the thread that has matched
_MOST_STEPS = 500_000
_MOST_ENTRIES = 4_000_000

_State = tuple[tuple[int, ...], int]


@dataclass(frozen=True)
class Automaton:
    starts: Array  # of the intervals of code points that the pattern does not tell apart, from END on
    kinds: Array  # of each interval
    openings: Array  # for each kind, the state in which a search starts behind it
    targets: Array  # [entry], which is a state times the number of kinds, plus a kind
    sources: Array  # [entry, thread]: the thread that it continues
    marked: Array  # [entry, thread, mark]: whether the mark is set before this character


@functools.cache
def _all_characters() -> bytes:
    points = np.delete(np.arange(CODE_POINTS, dtype="<u4"), slice(SURROGATES.start, SURROGATES.stop))
    return points.tobytes().decode("utf-32-le").encode()


def _edges(character: str) -> list[int]:
    """The code points at which the set begins and ends in turn."""
    runs = [match[0].decode() for match in with_re2(f"{character}+".encode()).finditer(_all_characters())]
    return [edge for run in runs for edge in (ord(run[0]), ord(run[-1]) + 1)]


def _alphabet(characters: Sequence[str]) -> tuple[Array, Array, Array]:
    """The starts of intervals, the kind of each, and for each kind whether it is in each set, a word's and END."""
    edges = [*map(_edges, [*characters, r"\w"]), [END, MALFORMED]]
    starts = np.unique([edge for each in edges for edge in each])
    inside = np.stack([np.searchsorted(each, starts, "right") % 2 == 1 for each in edges], 1)
    members, kinds = np.unique(inside, axis=0, return_inverse=True)
    return starts, kinds.ravel(), members


class _Explorer:
    def __init__(self, instructions: list[tuple[int, int, int]]) -> None:
        self.instructions = [*instructions, (Opcode.MATCH, 0, 0)]
        self.steps = 0

    def advance(self, state: _State, member: list[bool]) -> Iterator[tuple[int, int, frozenset[int]]]:
        """The threads behind a character, each with the one that it continues and the marks that it has set."""
        (threads, before), (*_, is_word, is_end) = state, member
        holds = {
            Opcode.START: before == AT_START,
            Opcode.END: is_end,
            Opcode.BOUNDARY: (before == AFTER_WORD) != is_word,
        }
        seen = set()
        pending = [(at, source, frozenset[int]()) for source, at in enumerate(threads)][::-1]
        while pending:
            at, source, marks = pending.pop()
            if at in seen:
                continue
            seen.add(at)
            self.steps += 1
            if self.steps > _MOST_STEPS:
                raise _too_large()
            opcode, first, second = self.instructions[at]
            if opcode == Opcode.MATCH:
                yield _DONE, source, marks if at == _DONE else marks | {MATCH_END}
                return
            if opcode == Opcode.CHARACTER:
                if member[first]:
                    yield at + 1, source, marks
            elif opcode == Opcode.SPLIT:
                pending += [(at + second, source, marks), (at + first, source, marks)]
            elif opcode == Opcode.JUMP:
                pending.append((at + first, source, marks))
            elif opcode == Opcode.SAVE:
                pending.append((at + 1, source, marks | {first}))
            elif holds[Opcode(opcode)]:
                pending.append((at + 1, source, marks))


def _too_large() -> UnsupportedError:
    return UnsupportedError("the regular expression has too many states to be written as a table")


@functools.lru_cache(maxsize=32)
def automaton(pattern: bytes, marks: tuple[int, ...]) -> Automaton:
    try:
        parser = Parser(pattern.decode())
        explorer = _Explorer(parser.alternatives().instructions)
    except (LeftToRe2Error, UnicodeDecodeError):
        raise UnsupportedError(
            r"a replacement is not converted if its pattern is huge, repeats what may be empty, or has the flags"
            r" m or U, \B, \C, \Q or an octal escape"
        ) from None
    starts, kinds, members = _alphabet(list(parser.characters))
    openings = np.select([members[:, -1], members[:, -2]], [AT_START, AFTER_WORD], AFTER_OTHER)
    states: list[_State] = [((), AFTER_OTHER), ((_DONE,), AFTER_OTHER)]
    states += [((0,), before) for before in (AT_START, AFTER_WORD, AFTER_OTHER)]
    numbers = {state: number for number, state in enumerate(states)}
    targets, moves, alphabet = [], [], list(zip(members.tolist(), openings.tolist(), strict=True))
    for state in states:  # which grows
        for member, opening in alphabet:
            moves.append(list(explorer.advance(state, member)))
            threads = tuple(at for at, _, _ in moves[-1])
            following = threads, AFTER_OTHER if threads in ((), (_DONE,)) else opening
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            targets.append(numbers[following])
    width = max(1, *map(len, moves))
    if len(moves) * width * len(marks) > _MOST_ENTRIES:
        raise _too_large()
    sources, marked = np.zeros((len(moves), width), np.int64), np.zeros((len(moves), width, len(marks)), bool)
    for entry, move in enumerate(moves):
        for thread, (_, source, are_set) in enumerate(move):
            sources[entry, thread], marked[entry, thread] = source, [mark in are_set for mark in marks]
    return Automaton(starts, kinds, openings, np.array(targets), sources, marked)
