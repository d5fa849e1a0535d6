"""Tells rounding from faults, by running the model with the errors of its ops drawn again and again.

Sums that nearly cancel magnify the order of additions, and at a tie or a threshold the last bit decides a whole result.
No engine, TensorFlow included, can be held to what those runs do not agree on. The noise is measured on tfthaw alone,
so that a fault in either engine does not add to it. A run in float64 then shows which of the two has lost more.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.conformance.instrumentation import instrumented
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.conformance.trials import Feeds
from tfthaw.conformance.verdicts.float64 import Distances, Float64Errors
from tfthaw.conformance.verdicts.jitter import Jitter
from tfthaw.conformance.verdicts.tolerances import EXACT, Tolerance, compare_arrays, element_errors, largest_size
from tfthaw.errors import Error
from tfthaw.graph.ir import Graph
from tfthaw.graph.passes.widening import widen_floats
from tfthaw.kernels.dtypes import Array

MARGIN = 4  # an error may be this many times the largest move that the draws gave its element
STEP = 0.02  # a move by this share of the largest element is no longer noise, but another decision
MOST_DRAWS = 48
PATIENCE = 6  # draws that explain nothing more, after which the rest is a fault
NAIVE_DRAWS = 12  # that may show the reference to be within rounding of the float64 run
MOST_UNDECIDED = 0.5  # of its elements, for a run to count as a check of a result


class Dispute(NamedTuple):
    """Two engines' values of one tensor, which do not match."""

    expected: Array
    actual: Array
    tolerance: Tolerance


class Excuse(NamedTuple):
    undecided: float  # the share of the elements that hang on a tie, and so were not judged
    is_tie: bool  # whether the engines part in some of those, and not only by noise
    distances: Distances | None = None
    is_doubtful: bool = False  # whether it holds only if each node is right by itself


class _Spread:
    """How far the draws move each element of a tensor that is in dispute."""

    def __init__(self, dispute: Dispute, plain: Array) -> None:
        expected, actual, tolerance = dispute
        self._dispute, self._plain = dispute, plain
        self.float64: Float64Errors | None = None
        self._is_comparable = expected.shape == actual.shape == plain.shape
        self._changes_shape = self._is_reordered = False
        self._moves = self._finite_moves = np.zeros(plain.size)
        # The moves go by the size of tfthaw's result, which may be far larger than the reference's.
        self._step = 0.0 if tolerance == EXACT else STEP * max(largest_size(expected), largest_size(plain))
        if self._is_comparable:
            wrong, errors = element_errors(expected, actual, tolerance)
            self._wrong = np.flatnonzero(wrong)
            if expected.dtype == np.float16:  # its range is so small that rounding alone may leave it
                one, other = (each.astype(np.float32).clip(-(2**16), 2**16) for each in (expected, actual))
                errors = element_errors(one, other, tolerance)[1]
            self._errors = errors[self._wrong] - tolerance.atol
            self._is_reordered = compare_arrays(np.sort(expected, None), np.sort(actual, None), tolerance).ok

    def add(self, moved: Array) -> None:
        if moved.shape != self._plain.shape:
            self._changes_shape = True
        else:
            moves = element_errors(self._plain, moved, EXACT)[1]
            self._moves = np.maximum(self._moves, moves)
            self._finite_moves = np.maximum(self._finite_moves, np.nan_to_num(moves, posinf=0))

    @property
    def _has_no_places(self) -> bool:
        """Where ties decide how many elements there are, the draws cannot show which of them may swap places."""
        return not self._is_comparable or (self._changes_shape and self._is_reordered)

    @property
    def unexplained(self) -> int:
        if self._has_no_places:
            return int(not self._changes_shape)
        return self._unexplained_places.size

    @property
    def _unexplained_places(self) -> Array:
        moves, errors, plain = self._moves[self._wrong], self._errors / MARGIN, self._plain.reshape(-1)[self._wrong]
        if self._dispute.tolerance != EXACT:  # a draw that ends in a NaN or an infinity is no reason for another number
            moves = np.where(np.isfinite(errors) & np.isfinite(plain), self._finite_moves[self._wrong], moves)
        # A tie may be decided in a way that no draw has shown, but not far beyond all that they have.
        is_tie = (moves > self._step) & (errors <= self._finite_moves.max(initial=0))
        # A few draws leave some elements where they were, by chance.
        noise = moves[moves <= self._step]
        typical = np.median(noise) if noise.size else 0
        return self._wrong[~is_tie & ~(errors <= np.maximum(moves, typical))]

    @property
    def is_shaky(self) -> bool:
        """Whether ties explain most of the dispute but not all, or may have more outcomes than were drawn."""
        if self._has_no_places or not self._by_draws.is_tie:
            return False
        left = self._unexplained_places
        return 0 < 2 * left.size < self._wrong.size or bool((self._moves[left] > self._step).any())

    @property
    def _by_draws(self) -> Excuse:
        if self._has_no_places:
            return Excuse(1.0, True)
        undecided = self._moves > self._step
        return Excuse(float(undecided.mean()), bool(undecided[self._wrong].any()))

    @property
    def is_measurable(self) -> bool:
        """Whether float64 has something to tell. A few ties fall either way in it too."""
        if self._has_no_places or self._dispute.tolerance == EXACT:
            return False
        undecided, is_tie, *_ = self._by_draws
        return bool(self.unexplained) or not is_tie or undecided > MOST_UNDECIDED

    def measure(self, exact: Array) -> None:
        if exact.shape == self._plain.shape:
            expected, actual, tolerance = self._dispute
            places = self._unexplained_places if self.unexplained and self._by_draws.is_tie else self._wrong
            self.float64 = Float64Errors(exact, expected, actual, places, tolerance)
            self.add_rounded(self._plain)

    def add_rounded(self, rounded: Array) -> None:
        if self.float64 and rounded.shape == self._plain.shape:
            self.float64.add(rounded)

    @property
    def hangs_on_reference(self) -> bool:
        """Whether all that is missing for an excuse is that the reference be near the float64 run."""
        errors = self.float64
        return bool(errors and self.unexplained and errors.is_engine_close and not errors.is_reference_near)

    @property
    def excuse(self) -> Excuse | None:
        excuse, errors = self._by_draws, self.float64
        if errors is None:
            return None if self.unexplained else excuse
        distances = errors.distances
        if self.unexplained:
            is_close = errors.is_engine_close and errors.is_reference_near
            return excuse._replace(distances=distances, is_doubtful=True) if is_close else None
        if excuse.is_tie and max(distances) <= self._step and not distances.is_lopsided:
            return Excuse(0.0, False, distances, True)  # the draws are far coarser than either engine
        return excuse._replace(distances=distances, is_doubtful=distances.is_lopsided)


class RoundingProbe:
    def __init__(self, subject: ModelUnderTest, timeout: float | None = None) -> None:
        self._subject, self._timeout = subject, timeout
        self._jitter = Jitter()
        self._engines: dict[Callable[[Graph], Graph], NativeEngine] = {}

    @np.errstate(over="ignore")  # a bound beyond the largest float64 is rightly infinite
    def excuses(
        self, disputes: Mapping[str, Dispute], earlier: Sequence[Feeds], feeds: Feeds, fetches: Sequence[str]
    ) -> dict[str, Excuse]:
        """For the disputes that rounding explains. They are of `fetches` or variables, after `earlier` runs."""
        kinds = {name: (each.expected.dtype, each.expected.ndim) for name, each in disputes.items()}
        names = [name for name, each in disputes.items() if kinds[name] == (each.actual.dtype, each.actual.ndim)]
        results = partial(self._results, earlier, feeds, fetches, names)

        def drawn(draw: int, is_naive: bool = False) -> dict[str, Array]:
            self._jitter.choose(draw, is_naive=is_naive)
            return results(self._jitter.apply)

        plain = drawn(0) if names else {}
        spreads = {name: _Spread(disputes[name], plain[name]) for name in names if name in plain}
        left, last_gain = sum(each.unexplained for each in spreads.values()), 0
        for draw in range(1, MOST_DRAWS + 1):
            # Among many ties, some turn only now and then.
            if not left or (draw - last_gain > PATIENCE and not any(each.is_shaky for each in spreads.values())):
                break
            moved = drawn(draw)
            for name in spreads.keys() & moved.keys():
                spreads[name].add(moved[name])
            if (now := sum(each.unexplained for each in spreads.values())) < left * (1 - 1 / MOST_DRAWS):
                left, last_gain = now, draw
        measurable = {name: spread for name, spread in spreads.items() if spread.is_measurable}
        exact = results(widen_floats) if measurable else {}
        for name in measurable.keys() & exact.keys():
            measurable[name].measure(exact[name])
        for draw in range(1, NAIVE_DRAWS + 1):
            if not any(each.hangs_on_reference for each in measurable.values()):
                break
            moved = drawn(draw, is_naive=True)
            for name in measurable.keys() & moved.keys():
                measurable[name].add_rounded(moved[name])
        return {name: excuse for name, spread in spreads.items() if (excuse := spread.excuse)}

    def _results(
        self,
        earlier: Sequence[Feeds],
        feeds: Feeds,
        fetches: Sequence[str],
        names: Sequence[str],
        rewrite: Callable[[Graph], Graph],
    ) -> dict[str, Array]:
        """Unoptimised, since the optimiser may be on trial. A run that fails has none."""
        try:
            if rewrite not in self._engines:
                self._engines[rewrite] = instrumented(self._subject, rewrite, optimise=False, timeout=self._timeout)
            engine = self._engines[rewrite]
            engine.reset()
            for each in earlier:
                engine.run(self._subject.outputs, each)
            results = dict(zip(fetches, engine.run(fetches, feeds), strict=True))
            return results | engine.variables([name for name in names if name not in results])
        except Error:
            return {}
