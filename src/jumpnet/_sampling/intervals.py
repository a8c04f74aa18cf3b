"""Quantities at many points, each refined by replicated multilevel sampling until its 95% interval is narrow enough."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._core.budget import Clock
from .._core.errors import OutOfTime
from .._paths.bridge import MAX_LEVEL
from .._paths.schemes.scheme import Scheme
from .labels import HALF_ORDER, difference, difference_cost
from .pilot import Pilot
from .tails import TOO_HEAVY, UNSEEN

REPLICATES = 32
# Student's t at 99%, for a 95% interval: it pays for stopping at the first success, and for skewed replicates.
_QUANTILE = 2.74
# With a tail index k, paths miss k / (1 - k) times the largest of them over their number. Above this estimate of k,
# that may be more than `UNSEEN`, and the larger multiple below is taken in its place.
_HEAVY_INDEX = 0.65
_UNSEEN_IF_HEAVY = 200
# A run is not given up as hopeless before this much modelled work.
_PATIENCE = 3e9


class Draws(NamedTuple):
    """`means` is (points, replicates, quantities).

    `largest`, (points, replicates), and `magnitude`, (points,), are distances of the payoffs from a typical one.
    """

    means: np.ndarray
    largest: np.ndarray
    magnitude: np.ndarray


class Quantity(Protocol):
    """`sensitivity`, (points, quantities), is the most that a unit of one path's payoff adds to each quantity."""

    sensitivity: np.ndarray
    # The inputs in which it is a pathwise derivative.
    slopes: tuple[str, ...]

    def draw(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws: ...

    def cost(self, level: int) -> float: ...


def _difference(scheme: Scheme, draw: Callable[[int, int], Draws], level: int) -> np.ndarray:
    return difference(scheme, lambda level, antithetic: draw(level, antithetic).means, level)


def tail_index(maxima: np.ndarray) -> np.ndarray:
    """Hill's estimate of k, for tails like P(X > x) = x^(-1/k), from the upper half of each row of block maxima.

    It is 0 where half of the maxima are, which says that the payoff is rare, and nothing about its tail.
    """
    upper = np.sort(maxima, 1)[:, maxima.shape[1] // 2 - 1 :]
    logs = np.log(np.where(upper[:, :1] > 0, upper, 1))
    return logs[:, 1:].mean(1) - logs[:, 0]


@dataclass
class _Term:
    """The base level, or the difference between a level and the one below, at each point."""

    paths: np.ndarray
    means: np.ndarray
    mean: np.ndarray
    width: np.ndarray


class Series:
    def __init__(self, pilot: Pilot, quantity: Quantity, reach: Callable[[np.ndarray], float]) -> None:
        """`reach(rows)` is the size of the payoffs that paths from those points might have missed."""
        self.pilot, self.quantity, self._reach = pilot, quantity, reach
        count, model = len(quantity.sensitivity), pilot.simulator.model
        self._terms: list[_Term] = []
        self._maxima = np.zeros((count, REPLICATES), np.float32)
        self._largest = np.zeros(count)
        self._is_heavy = np.zeros(count, bool)
        self._total = np.zeros(count)
        self._unreached = np.zeros(count)
        has_one_step = pilot.simulator.segments * 2**pilot.level < 2
        self._top = np.full(count, 3 + has_one_step if pilot.has_levels else 0)
        # Where levels differ by rare, whole payoffs, their differences can hide a tail just as the payoff can.
        programs = [*model.payoffs, *model.dynamics]
        self._is_rough = any(p.may_jump("x") for p in programs) or any("x" in t.intensity.uses for t in model.terms)
        # A path's derivative jumps at each kink of the payoff.
        self._is_rough |= bool(quantity.slopes)
        self.work, self._seconds_per_work = 0.0, 0.0
        self.value = self.error = np.zeros(quantity.sensitivity.shape)

    def _cost(self, term: int) -> float:
        runs = difference_cost(self.pilot.simulator.scheme) if term else 1
        return REPLICATES * runs * self.quantity.cost(self.pilot.level + term)

    def _extend(self, index: int, rows: np.ndarray) -> None:
        """Double the paths of one term at these points."""
        count, width = self.quantity.sensitivity.shape
        if index == len(self._terms):
            zeros = np.zeros((count, REPLICATES, width))
            self._terms.append(_Term(np.zeros(count, int), zeros, np.zeros((count, width)), np.zeros((count, width))))
        term, level, before = self._terms[index], self.pilot.level + index, self._terms[index].paths[rows]
        for first in np.unique(before).tolist():
            same, paths = rows[before == first], first or self.pilot.simulator.block
            for part in np.array_split(same, min(-(-len(same) * width // 2**14), len(same))):
                draw = functools.partial(self.quantity.draw, part, index, first, paths)
                if index:
                    means = _difference(self.pilot.simulator.scheme, draw, level)
                else:
                    means, largest, magnitude = draw(level, 1)
                    self._maxima[part] = np.maximum(self._maxima[part], np.minimum(largest, 1e38))
                    self._largest[part] = np.maximum(self._largest[part], largest.max(1))
                    self._is_heavy[part] = tail_index(self._maxima[part]) > _HEAVY_INDEX
                    self._total[part] += magnitude * paths * REPLICATES
                term.means[part] = means = (term.means[part] + means) / 2 if first else means
                term.mean[part], term.width[part] = means.mean(1), _QUANTILE * means.std(1, ddof=1) / REPLICATES**0.5
            term.paths[same] += paths
            self.work += len(same) * paths * self._cost(index)

    def _widths(self) -> np.ndarray:
        """Each term's half-width, (terms, points, quantities)."""
        # Until ten of the largest payoff make up the sum, the largest is no guide to what lies beyond it.
        scarce = self._total <= 10 * self._largest
        if len(unknown := np.flatnonzero(scarce & (self._unreached == 0))):
            self._unreached[unknown] = self._reach(unknown)
        largest = np.where(scarce, np.maximum(10 * self._largest, self._unreached), self._largest)
        # Replicates can agree exactly, or all miss a tail, so their spread alone would not do.
        outliers = np.maximum(UNSEEN * largest, _UNSEEN_IF_HEAVY * self._is_heavy * self._largest)
        unseen = outliers[:, None] * self.quantity.sensitivity / REPLICATES
        floors = [
            unseen / np.maximum(term.paths, 1)[:, None] * (not j or self._is_rough)
            for j, term in enumerate(self._terms)
        ]
        floors[0] = np.maximum(floors[0], self._missed()[:, None] * self.quantity.sensitivity)
        return np.maximum([term.width for term in self._terms], floors)

    def _missed(self) -> np.ndarray:
        return self.pilot.missed(REPLICATES * self._terms[0].paths)

    def _weights(self) -> np.ndarray:
        """Each term's weight in the value, in its last change between levels, and in the change before that."""
        depth, extra = (self._top - np.arange(len(self._terms))[:, None])[..., None], self.pilot.extrapolation
        changes = [(1 + extra) * (depth == back) - extra * (depth == back + 1) for back in (0, 1)]
        return np.array([(depth >= 0) + extra * (depth == 0), *changes])

    def _assess(self, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value, its error, and the part of the error that is step bias beyond doubt."""
        means = np.array([term.mean for term in self._terms])
        if not self.pilot.has_levels:
            return means[0], widths[0], 0 * widths[0]
        weights = self._weights()
        value, last, before = (weights * means).sum(1)
        noise, last_noise, before_noise = np.sqrt(((weights * widths) ** 2).sum(1))
        upper, earlier = np.abs(last) + 0.75 * last_noise, np.maximum(np.abs(before) - 0.75 * before_noise, 0)
        factor = np.where(earlier >= 2 * upper, 1, HALF_ORDER)
        # One small change may be an accident of sign, so the one before it also counts.
        bias = np.maximum(factor * upper, earlier / 8)
        certain = np.maximum(factor * (np.abs(last) - 0.5 * last_noise), earlier / 8)
        # Changes that grow from level to level bound nothing.
        rounding = self.pilot.rounding * self.quantity.sensitivity
        diverges = np.abs(last) - last_noise > np.abs(before) + before_noise + rounding
        return value, np.where(diverges, np.inf, noise + bias), np.where(diverges, np.inf, certain)

    def refine(self, target: Callable[[np.ndarray], np.ndarray], clock: Clock, most: float = np.inf) -> str | None:
        """Spend paths where `error` exceeds `target(value)`. Returns None on success, or else why it stopped."""
        if not self._reach_every_point(clock):
            return "the budget ran out before every point was reached"
        try:
            reason = self._narrow(target, clock, most)
        except OutOfTime as error:
            reason = str(error)
        if reason is None:
            return None
        allowed = target(self.value)
        falls_short = self.error > allowed
        if np.isinf(self.error).any():
            return f"unresolved: finer time steps change the value more and more, and {reason}"
        is_missed = self._missed()[:, None] * self.quantity.sensitivity > np.minimum(self.error / 2, allowed)
        if (is_doubtful := falls_short & (is_missed | self._is_heavy[:, None])).any():
            self.error = np.where(is_doubtful, np.inf, self.error)
            return f"unresolved: {TOO_HEAVY}"
        return reason

    def _reach_every_point(self, clock: Clock) -> bool:
        """The first paths of every term. Points that the time does not reach get no value."""
        terms = range(self._top.max() + 1)
        count = len(self._top)
        height = max(int(_PATIENCE / (self.pilot.simulator.block * sum(map(self._cost, terms)))), 1)
        reached = 0
        with contextlib.suppress(OutOfTime):
            while reached < count and (not reached or clock.left() > 0):
                for index in terms:
                    self._extend(index, np.arange(reached, min(reached + height, count)))
                reached += height
        if reached < count:
            value, error, _ = self._assess(self._widths()) if reached else (self.value, self.error, None)
            is_reached = np.arange(count)[:, None] < reached
            self.value = np.where(is_reached, value, np.nan)
            self.error = np.where(is_reached, error, np.inf)
        return reached >= count

    def _narrow(self, target: Callable[[np.ndarray], np.ndarray], clock: Clock, most: float) -> str | None:
        course: list[tuple[float, float]] = []
        while True:
            widths = self._widths()
            self.value, error, bias = self._assess(widths)
            self.error, allowed = error + self.pilot.rounding * self.quantity.sensitivity, target(self.value)
            with np.errstate(divide="ignore", invalid="ignore"):
                excess = np.where(self.error > allowed, self.error / allowed, 0)
            if not excess.any():
                return None
            # While no path has paid, a relative tolerance allows nothing, but that may yet change.
            has_scale = self.value.any() or self.work > _PATIENCE
            if has_scale and (self.pilot.missed.always * self.quantity.sensitivity > allowed).any():
                return "no number of paths would be enough"
            if (np.isinf(error).any(1) & (self.pilot.level + self._top >= MAX_LEVEL)).any():
                return "there is no finer level"
            # A new level widens the interval until it has its share of paths, which says nothing of the course.
            worst = float(excess[np.isfinite(error)].max(initial=0)) or np.inf
            course.append((self.work, min(worst, course[-1][1]) if course and self.pilot.has_levels else worst))
            rows, columns = np.flatnonzero(excess.any(1)), excess.argmax(1)
            choice = self._choose(widths, rows, columns[rows], (bias > 0.5 * allowed)[rows, columns[rows]])
            paths = np.array([*(term.paths[rows] for term in self._terms), 0 * rows])[choice, np.arange(len(rows))]
            work = float(
                np.maximum(paths, self.pilot.simulator.block)
                @ np.array([self._cost(j) for j in range(choice.max() + 1)])[choice]
            )
            left, before = clock.left(), self.work
            if self.work + work > most or paths.max() >= 2**30:
                return "it would take too many paths"
            if work * self._seconds_per_work > left or left < 0:
                return "the budget ran out"
            if self.work > _PATIENCE and (needed := self._forecast(course) * self._seconds_per_work) > 4 * left:
                seconds = float(f"{needed:.1g}")
                return f"it would take about {seconds:,.0f} s" if np.isfinite(needed) else "every path is worth zero"
            for index in np.unique(choice).tolist():
                self._extend(index, rows[choice == index])
            self._top[rows] = np.maximum(self._top[rows], choice)
            # Short rounds are mostly overhead or compilation, and would make every forecast too gloomy.
            self._seconds_per_work = (left - clock.left()) / max(self.work - before, _PATIENCE / 30)

    def _choose(self, widths: np.ndarray, rows: np.ndarray, columns: np.ndarray, is_biased: np.ndarray) -> np.ndarray:
        """For each point, the term whose doubling gains the most for its cost, or a new level."""
        if not self.pilot.has_levels:
            return 0 * rows
        squares = (self._weights()[:2, :, rows, 0] * widths[:, rows, columns]) ** 2
        totals = squares.sum(1, keepdims=True)
        gains = np.einsum("k,kjn->jn", [1, 0.75 * HALF_ORDER], np.sqrt(totals) - np.sqrt(totals - squares / 2))
        costs = np.array([self._cost(j) * np.maximum(term.paths[rows], 1) for j, term in enumerate(self._terms)])
        top = self._top[rows]
        # The bound on the bias carries the noise of the top levels several times over. One level up, that noise
        # is smaller, so it pays to climb while the new level is cheap beside the work already done.
        each = np.arange(len(rows))
        prices = widths[:, rows, columns] ** 2 * costs
        is_cheap = prices[top, each] < 0.6 * prices[top - 1, each]
        has_room = costs[top, each] > 16 * self.pilot.simulator.block * np.array([self._cost(j) for j in top])
        climbs = (is_biased | (is_cheap & has_room & (not self._is_rough))) & (self.pilot.level + top < MAX_LEVEL)
        return np.where(climbs, top + 1, (gains / costs).argmax(0))

    def _forecast(self, course: list[tuple[float, float]]) -> float:
        """The work still needed, at a rate of convergence a little better than the one seen lately."""
        (work, excess), (earlier_work, earlier) = course[-1], min(course, key=lambda c: abs(c[0] - course[-1][0] / 32))
        if not np.isfinite(excess):
            return 0 if np.isinf(self.error).any() else np.inf
        seen = np.log(earlier / excess) / np.log(work / earlier_work) if work > 4 * earlier_work else 1
        return work * (excess ** (1 / np.clip(seen + 0.1, 0.6, 1.2)) - 1)
