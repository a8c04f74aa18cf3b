"""Spending paths where they narrow the intervals most, until each is narrow enough or the time is up."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.arrays import Bool, Int
from .._core.budget import Clock
from .._core.errors import OutOfTime
from .._paths.bridge import MAX_LEVEL
from .intervals import CHANGE_MARGIN, REPLICATES, ByPoint, ByTerm, Rows, Tally
from .multilevel import HALF_ORDER, correction_cost
from .tails import TOO_HEAVY

# The error that is allowed, given the values so far.
Allowance = Callable[[ByPoint], np.ndarray]

# A run is not given up as hopeless before this much modelled work, nor unless it needs this many times the time left.
_PATIENCE = 3e9
_HOPELESS = 4
# A path's number has 32 bits.
_MOST_PATHS = 2**30
# Beyond the paths that an error which falls as their root calls for, since that error is itself uncertain.
_SPARE_PATHS = 1.1
# A new level is taken early if its noise, for its cost, is below this share of the last one's, and if the top term
# has had this many blocks of paths.
_CHEAP_LEVEL = 0.6
_BLOCKS_BEFORE_NEW_LEVEL = 16


class _Milestone(NamedTuple):
    """The work so far, and the largest ratio of an error to what is allowed."""

    work: float
    excess: float


class _Addition(NamedTuple):
    """`more` paths for each replicate of a term, at some points."""

    term: int
    rows: Rows
    more: Int[np.ndarray, " rows"]


class Refinement:
    """`value` and `error` are the best intervals so far."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.pilot = tally.pilot
        self.value: ByPoint = np.zeros(tally.quantity.sensitivity.shape)
        self.error: ByPoint = np.zeros(tally.quantity.sensitivity.shape)
        self.work = 0.0
        self._seconds_per_work = 0.0

    def _cost(self, term: int) -> float:
        """Of one more path in each replicate."""
        runs = correction_cost(self.pilot.simulator.scheme) if term else 1
        return REPLICATES * runs * self.tally.quantity.cost(self.pilot.level + term)

    def _more_paths(self, term: int, rows: Rows, growth: np.ndarray | float = np.inf) -> Int[np.ndarray, " rows"]:
        """Up to the next power of two, where Sobol points are most even; or to a quarter of the way that is enough."""
        block = self.pilot.simulator.block
        paths = self.tally.paths(term, rows)
        power = 2 ** np.floor(np.log2(np.maximum(paths, block)))
        step = np.maximum(power / 4, block)
        enough = step * np.ceil(np.maximum(paths, 1) * growth / step)
        return np.where(paths > 0, np.minimum(enough, 2 * power) - paths, block).astype(int)

    def _grow(self, term: int, rows: Rows, more: Int[np.ndarray, " rows"]) -> None:
        self.tally.grow(term, rows, more)
        self.work += more.sum() * self._cost(term)

    def run(self, allowance: Allowance, clock: Clock, most_work: float = np.inf) -> str | None:
        """Returns None on success, or else why it stopped."""
        if not self._reach_every_point(clock):
            return "the budget ran out before every point was reached"
        try:
            reason = self._narrow(allowance, clock, most_work)
        except OutOfTime as error:
            reason = str(error)
        if reason is None:
            return None
        allowed = allowance(self.value)
        if np.isinf(self.error).any():
            return f"unresolved: finer time steps change the value more and more, and {reason}"
        is_doubtful = self.tally.is_doubtful(self.error, allowed)
        if is_doubtful.any():
            self.error = np.where(is_doubtful, np.inf, self.error)
            return f"unresolved: {TOO_HEAVY}"
        return reason

    def _reach_every_point(self, clock: Clock) -> bool:
        """The first paths of every term. Points that the time does not reach get no value."""
        terms = range(self.tally.top.max() + 1)
        count = len(self.value)
        height = max(int(_PATIENCE / (self.pilot.simulator.block * sum(map(self._cost, terms)))), 1)
        reached = 0
        with contextlib.suppress(OutOfTime):
            while reached < count and (not reached or clock.left() > 0):
                rows = np.arange(reached, min(reached + height, count))
                for term in terms:
                    self._grow(term, rows, self._more_paths(term, rows))
                reached += height
        if reached >= count:
            return True
        if reached:
            self.value, self.error, _ = self.tally.assess(self.tally.half_widths())
        is_reached = np.arange(count)[:, None] < reached
        self.value = np.where(is_reached, self.value, np.nan)
        self.error = np.where(is_reached, self.error, np.inf)
        return False

    def _narrow(self, allowance: Allowance, clock: Clock, most_work: float) -> str | None:
        course: list[_Milestone] = []
        while True:
            half_widths = self.tally.half_widths()
            self.value, self.error, sure_bias = self.tally.assess(half_widths)
            allowed = allowance(self.value)
            with np.errstate(divide="ignore", invalid="ignore"):
                excess = np.where(self.error > allowed, self.error / allowed, 0)
            if not excess.any():
                return None
            if reason := self._why_hopeless(allowed):
                return reason
            worst = float(excess[np.isfinite(self.error)].max(initial=0)) or np.inf
            if course and self.pilot.has_levels:
                # A new level widens the interval until it has its share of paths, which says nothing of the course.
                worst = min(worst, course[-1].excess)
            course.append(_Milestone(self.work, worst))
            rows = np.flatnonzero(excess.any(1))
            columns = excess.argmax(1)[rows]
            terms = self._choose(half_widths, rows, columns, (sure_bias > 0.5 * allowed)[rows, columns])
            # A long run that has nearly arrived need not double its work. With levels, no one term says how near it is.
            is_long = self.work > _PATIENCE and not self.pilot.has_levels
            growth = _SPARE_PATHS * excess.max(1) ** 2 if is_long else np.full(len(excess), np.inf)
            chosen = {term: rows[terms == term] for term in np.unique(terms).tolist()}
            additions = [_Addition(term, own, self._more_paths(term, own, growth[own])) for term, own in chosen.items()]
            left = clock.left()
            if reason := self._why_too_dear(additions, course, left, most_work):
                return reason
            before = self.work
            for addition in additions:
                self._grow(*addition)
            self.tally.top[rows] = np.maximum(self.tally.top[rows], terms)
            # Short rounds are mostly overhead or compilation, and would make every forecast too gloomy.
            self._seconds_per_work = (left - clock.left()) / max(self.work - before, _PATIENCE / 30)

    def _why_hopeless(self, allowed: np.ndarray) -> str | None:
        # While no path has paid, a relative tolerance allows nothing, but that may yet change.
        has_scale = self.value.any() or self.work > _PATIENCE
        if has_scale and (self.pilot.missed.always * self.tally.quantity.sensitivity > allowed).any():
            return "no number of paths would be enough"
        if (np.isinf(self.error).any(1) & (self.pilot.level + self.tally.top >= MAX_LEVEL)).any():
            return "there is no finer level"
        return None

    def _why_too_dear(
        self, additions: list[_Addition], course: list[_Milestone], seconds_left: float, most_work: float
    ) -> str | None:
        work = sum(float(more.sum()) * self._cost(term) for term, _, more in additions)
        paths = max(self.tally.paths(term, rows).max() for term, rows, _ in additions)
        if self.work + work > most_work or paths >= _MOST_PATHS:
            return "it would take too many paths"
        if work * self._seconds_per_work > seconds_left or seconds_left < 0:
            return "the budget ran out"
        if self.work > _PATIENCE:
            needed = self._work_needed(course) * self._seconds_per_work
            if needed > _HOPELESS * seconds_left:
                rounded = float(f"{needed:.1g}")
                return f"it would take about {rounded:,.0f} s" if np.isfinite(needed) else "every path is worth zero"
        return None

    def _choose(
        self, half_widths: ByTerm, rows: Rows, columns: Int[np.ndarray, " rows"], is_biased: Bool[np.ndarray, " rows"]
    ) -> Int[np.ndarray, " rows"]:
        """For each point, the term whose doubling gains the most for its cost, or a new level."""
        if not self.pilot.has_levels:
            return np.zeros_like(rows)
        tally = self.tally
        widths = half_widths[:, rows, columns]
        # A doubling halves a term's square, both in the value's noise and in that of the bound on the bias.
        squares = (tally.weights()[:2, :, rows, 0] * widths) ** 2
        totals = squares.sum(1, keepdims=True)
        gains = np.einsum("k,kjn->jn", [1, CHANGE_MARGIN * HALF_ORDER], np.sqrt(totals) - np.sqrt(totals - squares / 2))
        costs = np.array([self._cost(j) * np.maximum(term.paths[rows], 1) for j, term in enumerate(tally.terms)])
        # The bound on the bias carries the noise of the top levels several times over. One level up, that noise
        # is smaller, so it pays to climb while the new level is cheap beside the work already done.
        top = tally.top[rows]
        each = np.arange(len(rows))
        prices = widths**2 * costs
        is_cheap = prices[top, each] < _CHEAP_LEVEL * prices[top - 1, each]
        enough_paths = _BLOCKS_BEFORE_NEW_LEVEL * self.pilot.simulator.block
        has_room = costs[top, each] > enough_paths * np.array([self._cost(j) for j in top])
        wants_level = is_biased if tally.is_rough else is_biased | (is_cheap & has_room)
        return np.where(wants_level & (self.pilot.level + top < MAX_LEVEL), top + 1, (gains / costs).argmax(0))

    def _work_needed(self, course: list[_Milestone]) -> float:
        """At a rate of convergence a little better than the one seen over the last five doublings."""
        now = course[-1]
        earlier = min(course, key=lambda milestone: abs(milestone.work - now.work / 32))
        if not np.isfinite(now.excess):
            return 0 if np.isinf(self.error).any() else np.inf
        rate = 1.0
        if now.work > 4 * earlier.work:
            rate = np.log(earlier.excess / now.excess) / np.log(now.work / earlier.work)
        return now.work * (now.excess ** (1 / np.clip(rate + 0.1, 0.6, 1.2)) - 1)
