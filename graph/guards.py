"""Answers what type rules and passes ask about sizes, and keeps account of what each answer relies on.

Without `Assumptions`, only what is provable is answered. While a plan is made, there are two more ways:

- An *early* symbol is known when a run starts. Its value in the run at hand gives the answer, and a guard is recorded.
- A *late* symbol depends on data. What an op requires of it becomes a check on the node. A question gets its likely
  answer and a check as well, if the run can be started again with another plan should that check fail.
"""

import functools
from collections.abc import Collection, Hashable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tfthaw.contexts import setting
from tfthaw.graph import sizes
from tfthaw.graph.sizes import Expression, Size, Symbol

TYPICAL_SIZE = 256  # stands for a late symbol where a choice bears only on speed


class Condition(NamedTuple):
    """That an expression has this relation to zero."""

    expression: Expression
    relation: Literal["==", "!=", ">="]

    def negated(self) -> "Condition":
        if self.relation == ">=":
            return Condition(-self.expression - 1, ">=")  # type: ignore[arg-type]
        return Condition(self.expression, "!=" if self.relation == "==" else "==")


class Check(NamedTuple):
    condition: Condition
    is_guess: bool  # or else the op requires it


@dataclass(slots=True)
class Proof:
    """What one application of a type rule has left for the run."""

    origin: Hashable
    checks: list[Check] = field(default_factory=list)
    is_complete: bool = True  # whether the rule is sure to accept the operands if the guards and the checks hold


class WrongGuessError(Exception):
    """Shapes do not fit, which may be the fault of a guess."""


class Assumptions:
    """Those of one plan. `hints` has the early symbols. Nothing is guessed at the origins in `doubted`."""

    def __init__(self, hints: Mapping[Symbol, int], guesses: bool = False, doubted: Collection[Hashable] = ()) -> None:
        self.hints = hints
        self.guesses, self.doubted = guesses, doubted
        self.has_guessed = False
        self.guards: dict[Condition, bool] = {}
        self.refused: list[Condition] = []  # what ops have required in vain
        self.proof: Proof | None = None
        self._checked: dict[Condition, bool] = {}
        self._equals: dict[Symbol, Size] = {}
        self._trail: list[tuple[dict[Any, Any], Any, bool]] = []  # each entry that was made, and whether it is early

    def mark(self) -> int:
        return len(self._trail)

    def forget(self, mark: int, keeps_guards: bool = False) -> None:
        """Take back what was learnt since the mark. A check holds only in its own region, but a guard everywhere."""
        undone, self._trail[mark:] = self._trail[mark:], []
        for table, key, is_early in undone:
            if is_early and keeps_guards:
                self._trail.append((table, key, is_early))
            else:
                del table[key]

    def resolved(self, size: Size) -> Size:
        while (simpler := sizes.substitute(size, self._equals)) is not size:
            size = simpler
        return size

    def hint(self, size: Size) -> int | None:
        hinted = sizes.substitute(size, self.hints) if self.is_early(size) else None
        return hinted if isinstance(hinted, int) else None

    def is_early(self, size: Size) -> bool:
        return not isinstance(size, Expression) or all(symbol in self.hints for symbol in size.symbols)

    def recall(self, condition: Condition) -> bool | None:
        for each, answer in ((condition, True), (condition.negated(), False)):
            if each in self.guards or each in self._checked:
                return answer
        return None

    def learn(self, condition: Condition, is_guess: bool = False) -> None:
        is_early = self.is_early(condition.expression)
        self._enter(self.guards if is_early else self._checked, condition, True, is_early)
        if not is_early:
            assert self.proof is not None
            self.proof.checks.append(Check(condition, is_guess))
            self.has_guessed |= is_guess
        if condition.relation == "==" and (solution := self._solve(condition.expression, is_early)):
            self._enter(self._equals, *solution, is_early)

    def _enter(self, table: dict[Any, Any], key: Any, item: Any, is_early: bool) -> None:
        table[key] = item
        self._trail.append((table, key, is_early))

    def _solve(self, zero: Expression, is_early: bool) -> tuple[Symbol, Size] | None:
        """A symbol, and what it equals in terms of those that are known no later."""
        candidates = [symbol for symbol in zero.symbols if is_early or symbol not in self.hints]
        symbol = max(candidates, key=lambda symbol: (symbol.is_loaded, symbol.serial))
        sign = dict(zero.terms).get((symbol,))
        if sign not in (1, -1):
            return None
        rest = sizes.as_expression(symbol) - zero * sign
        keeps_sign = symbol.is_loaded or sizes.bounds(rest)[0] >= 0
        return (symbol, rest) if keeps_sign and symbol not in sizes.symbols_of([rest]) else None

    def may_guess(self) -> bool:
        return self.guesses and self.proof is not None and self.proof.origin not in self.doubted


_current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)
current = _current.get


def assuming(assumptions: Assumptions | None) -> AbstractContextManager[None]:
    return setting(_current, assumptions)


def resolved(size: Size) -> Size:
    """With each symbol that is known to equal something simpler replaced by that."""
    return assumptions.resolved(size) if isinstance(size, Expression) and (assumptions := current()) else size


def estimate(size: Size) -> int:
    """A likely value, for a choice that is right at any size."""
    if not isinstance(size, Expression):
        return size
    hints = assumptions.hints if (assumptions := current()) else {}
    return sizes.interpret(resolved(size), lambda symbol: hints.get(symbol, TYPICAL_SIZE))


def _holds(value: int, relation: str) -> bool:
    return value == 0 if relation == "==" else value >= 0


def _decide(
    difference: Size, relation: Literal["==", ">="], *, likely: bool | None = None, wanted: bool | None = None
) -> bool | None:
    """With `wanted`, the other answer is given without a guard, since the caller will not rely on it."""
    difference = resolved(difference)
    if not isinstance(difference, Expression):
        return _holds(difference, relation)
    if difference.high < 0 or difference.low >= (relation == "=="):
        return relation == ">=" and difference.low >= 0
    assumptions = current()
    if assumptions is None:
        return None
    if relation == "==" and difference.terms[0][1] < 0:
        difference = -difference
    assert isinstance(difference, Expression)
    condition = Condition(difference, relation)
    if (answer := assumptions.recall(condition)) is not None:
        return answer
    if (hint := assumptions.hint(difference)) is not None:
        answer = _holds(hint, relation)
        if wanted in (None, answer):
            assumptions.learn(condition if answer else condition.negated())
        return answer
    if likely is not None and assumptions.may_guess():
        assumptions.learn(condition if likely else condition.negated(), is_guess=True)
        return likely
    return None


def are_equal(a: Size, b: Size, likely: bool | None = None) -> bool | None:
    """None if there is no telling."""
    return a is b or _decide(a - b, "==", likely=likely)


def is_at_most(a: Size, b: Size, likely: bool | None = None) -> bool | None:
    return _decide(b - a, ">=", likely=likely)


def can_assume_equal(a: Size, b: Size, guesses: bool = False) -> bool:
    """For a caller whose other course is right either way."""
    return a is b or bool(_decide(a - b, "==", likely=guesses or None, wanted=True))


def can_assume_at_most(a: Size, b: Size, guesses: bool = False) -> bool:
    return bool(_decide(b - a, ">=", likely=guesses or None, wanted=True))


def _require(difference: Size, relation: Literal["==", ">="]) -> bool:
    answer = _decide(difference, relation)
    if not answer and (assumptions := current()) and isinstance(difference := resolved(difference), Expression):
        is_negated = relation == "==" and difference.terms[0][1] < 0
        condition = Condition(-difference if is_negated else difference, relation)  # type: ignore[arg-type]
        if answer is None and assumptions.proof:
            assumptions.learn(condition)
        elif answer is False and assumptions.is_early(difference):
            assumptions.refused.append(condition)
    return answer is not False


def require_equal(a: Size | None, b: Size | None) -> bool:
    """For a type rule, which raises its own error if this is false. Otherwise the run sees to it."""
    return a is b or a is None or b is None or _require(a - b, "==")


def require_one_of(*pairs: tuple[Size, Size]) -> bool:
    """As require_equal, where it is enough that one pair is equal."""
    if current() is None:
        return any(are_equal(*pair) is not False for pair in pairs)
    distances = (sizes.maximum(a - b, b - a) for a, b in pairs)
    return _require(functools.reduce(sizes.minimum, distances), "==")


def require_at_most(a: Size | None, b: Size | None) -> bool:
    return a is None or b is None or sizes.bounds(a)[1] <= sizes.bounds(b)[0] or _require(b - a, ">=")


def leave_unproved() -> None:
    """For a type rule that cannot say what it requires of these operands: it is applied again in each run."""
    if (assumptions := current()) and assumptions.proof:
        assumptions.proof.is_complete = False


def fixed(size: Size | None) -> int | None:
    """Its value, even if the plan then serves no other. If that is not known yet, the rule is left unproved."""
    if size is not None and isinstance(size := resolved(size), Expression):
        hint = assumptions.hint(size) if (assumptions := current()) else None
        size = hint if hint is not None and are_equal(size, hint) else None
    if size is None:
        leave_unproved()
    return size


def smaller(a: Size, b: Size) -> Size:
    """The minimum, which is likely to be `a`."""
    answer = is_at_most(a, b, likely=True)
    return sizes.minimum(a, b) if answer is None else a if answer else b


def larger(a: Size, b: Size) -> Size:
    """The maximum, which is likely to be `a`."""
    answer = is_at_most(b, a, likely=True)
    return sizes.maximum(a, b) if answer is None else a if answer else b
