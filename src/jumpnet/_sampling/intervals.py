"""95% intervals at many points, from replicates of randomised quasi-Monte Carlo (Owen, 1997; L'Ecuyer, 2018).

A value is a sum of *terms*: the base level's mean, and the corrections of finer levels. Its error is

    sqrt(sum of the terms' squared half-widths) + step bias + rounding.

`refinement` decides where paths are spent, and stops at the first success, which `_QUANTILE` pays for.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._core.arrays import Bool, Float, Int
from .multilevel import LEVELS_FOR_BIAS, BiasRule, correction, diverges
from .pilot import Pilot
from .tails import UNSEEN

REPLICATES = 32
# Student's t at 99%, for a 95% interval: it pays for stopping at the first success, and for skewed replicates.
_QUANTILE = 2.74
# With a tail index k, paths miss k / (1 - k) times the largest of them over their number. Above this estimate of k,
# that may be more than `UNSEEN`, and the larger multiple below is taken in its place.
_HEAVY_INDEX = 0.65
_UNSEEN_IF_HEAVY = 200
# Until this many of the largest payoff make up the sum, the largest is no guide to what lies beyond it.
_SCARCE = 10
# The limits on a change between levels lie this share of its half-width away, which is two standard errors.
CHANGE_MARGIN = 0.75
# A narrower margin is enough to decide whether to add a level.
_STEERING_MARGIN = 0.5
_NUMBERS_AT_ONCE = 2**14

Rows = Int[np.ndarray, " rows"]
ByPoint = Float[np.ndarray, "points quantities"]
ByTerm = Float[np.ndarray, "terms points quantities"]


class Draws(NamedTuple):
    """`largest` and `magnitude` are the largest and the mean distance of the payoffs from a typical one."""

    means: Float[np.ndarray, "points replicates quantities"]
    largest: Float[np.ndarray, "points replicates"]
    magnitude: Float[np.ndarray, " points"]


class Quantity(Protocol):
    """What is estimated at each point: a value, or several numbers such as a gradient's."""

    # The most that a unit of one path's payoff adds to each quantity.
    sensitivity: ByPoint
    # The inputs in which it is a pathwise derivative.
    wrt: tuple[str, ...]

    def draw(self, rows: Rows, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws:
        """Paths `first` to `first + paths` of each replicate. Each term has noise of its own."""

    def cost(self, level: int) -> float: ...


class Assessment(NamedTuple):
    """`sure_bias` is the part of the error that is step bias beyond doubt."""

    value: ByPoint
    error: ByPoint
    sure_bias: ByPoint


def tail_index(maxima: Float[np.ndarray, "points replicates"]) -> Float[np.ndarray, " points"]:
    """Hill's (1975) estimate of k, for tails like P(X > x) = x^(-1/k), from the upper half of the block maxima.

    It is 0 where half of the maxima are, which says that the payoff is rare, and nothing about its tail.
    """
    upper = np.sort(maxima, 1)[:, maxima.shape[1] // 2 - 1 :]
    logs = np.log(np.where(upper[:, :1] > 0, upper, 1))
    return logs[:, 1:].mean(1) - logs[:, 0]


@dataclass
class _Term:
    """The base level, or one correction. `paths` counts those of one replicate."""

    paths: Int[np.ndarray, " points"]
    means: Float[np.ndarray, "points replicates quantities"]
    mean: ByPoint
    half_width: ByPoint


class Tally:
    """The paths so far, and the intervals that they give."""

    def __init__(self, pilot: Pilot, quantity: Quantity, reach: Callable[[Rows], float]) -> None:
        """`reach(rows)` is the size of the payoffs that paths from those points might have missed."""
        count = len(quantity.sensitivity)
        simulator = pilot.simulator
        model = simulator.model
        self.pilot = pilot
        self.quantity = quantity
        self.terms: list[_Term] = []
        # The last term that counts at each point. A level of one step says little about the next, so it adds one.
        has_one_step = simulator.segments * 2**pilot.level < 2
        least_top = LEVELS_FOR_BIAS + 1 if has_one_step else LEVELS_FOR_BIAS
        self.top = np.full(count, least_top if pilot.has_levels else 0)
        self.is_heavy: Bool[np.ndarray, " points"] = np.zeros(count, bool)
        # Where levels differ by rare, whole payoffs, a correction can hide a tail just as the payoff can. A path's
        # derivative jumps at each kink of the payoff.
        self.is_rough = (
            any(program.may_jump("x") for program in (*model.contract.programs, *model.dynamics))
            or any("x" in term.intensity.uses for term in model.terms)
            or bool(quantity.wrt)
        )
        self._reach = reach
        self._maxima = np.zeros((count, REPLICATES), np.float32)
        self._largest = np.zeros(count)
        self._total = np.zeros(count)
        self._unreached = np.zeros(count)

    def paths(self, index: int, rows: Rows) -> Int[np.ndarray, " rows"]:
        """In each replicate of one term, which may be the next new one."""
        return self.terms[index].paths[rows] if index < len(self.terms) else 0 * rows

    def grow(self, index: int, rows: Rows, more: Int[np.ndarray, " rows"]) -> None:
        """Add paths, in whole blocks, to each replicate of one term at these points."""
        count, width = self.quantity.sensitivity.shape
        if index == len(self.terms):
            means = np.zeros((count, REPLICATES, width))
            self.terms.append(_Term(np.zeros(count, int), means, np.zeros((count, width)), np.zeros((count, width))))
        before = self.paths(index, rows)
        for first, paths in np.unique(np.column_stack([before, more]), axis=0).tolist():
            alike = rows[(before == first) & (more == paths)]
            parts = min(-(-len(alike) * width // _NUMBERS_AT_ONCE), len(alike))
            for part in np.array_split(alike, parts):
                self._add(index, part, first, paths)
            self.terms[index].paths[alike] += paths

    def _add(self, index: int, rows: Rows, first: int, paths: int) -> None:
        draw = functools.partial(self.quantity.draw, rows, index, first, paths)
        level = self.pilot.level + index
        if index:
            means = correction(self.pilot.simulator.scheme, lambda level, sign: draw(level, sign).means, level)
        else:
            means, largest, magnitude = draw(level, 1)
            self._maxima[rows] = np.maximum(self._maxima[rows], np.minimum(largest, 1e38))
            self._largest[rows] = np.maximum(self._largest[rows], largest.max(1))
            self.is_heavy[rows] = tail_index(self._maxima[rows]) > _HEAVY_INDEX
            self._total[rows] += magnitude * paths * REPLICATES
        term = self.terms[index]
        if first:
            means = term.means[rows] + (means - term.means[rows]) * (paths / (first + paths))
        term.means[rows] = means
        term.mean[rows] = means.mean(1)
        term.half_width[rows] = _QUANTILE * means.std(1, ddof=1) / REPLICATES**0.5

    @property
    def rounding(self) -> ByPoint:
        return self.pilot.rounding * self.quantity.sensitivity

    def missed(self) -> ByPoint:
        """The part of the mean that lies on paths too rare for these to hold any."""
        return self.pilot.missed(REPLICATES * self.terms[0].paths)[:, None] * self.quantity.sensitivity

    def half_widths(self) -> ByTerm:
        """Replicates can agree exactly, or all miss a tail, so with N paths none is less than UNSEEN * largest / N."""
        alike = self.pilot.simulator.scheme.paths_alike
        is_scarce = self._total <= _SCARCE * alike * self._largest
        unknown = np.flatnonzero(is_scarce & (self._unreached == 0))
        if len(unknown):
            self._unreached[unknown] = self._reach(unknown)
        largest = np.where(is_scarce, np.maximum(_SCARCE * self._largest, self._unreached), self._largest)
        outliers = np.maximum(UNSEEN * largest, np.where(self.is_heavy, _UNSEEN_IF_HEAVY * self._largest, 0))
        unseen = outliers[:, None] * self.quantity.sensitivity / REPLICATES
        floors = np.array([unseen / np.maximum(term.paths, 1)[:, None] for term in self.terms])
        # Paths that a rare draw carries along make the replicates very skewed, so their allowance adds to the noise.
        carried_along = np.hypot(self.terms[0].half_width, (alike - 1) * floors[0])
        floors[0] = np.maximum(np.maximum(floors[0], carried_along), self.missed())
        if not self.is_rough:
            floors[1:] = 0
        return np.maximum([term.half_width for term in self.terms], floors)

    def weights(self) -> Float[np.ndarray, "3 terms points 1"]:
        """Each term's weight in the extrapolated value, in its last change, and in the change before that."""
        depth = (self.top - np.arange(len(self.terms))[:, None])[..., None]
        extra = self.pilot.simulator.scheme.extrapolation
        changes = [(1 + extra) * (depth == back) - extra * (depth == back + 1) for back in (0, 1)]
        return np.array([(depth >= 0) + extra * (depth == 0), *changes])

    def assess(self, half_widths: ByTerm) -> Assessment:
        means = np.array([term.mean for term in self.terms])
        if not self.pilot.has_levels:
            return Assessment(means[0], half_widths[0] + self.rounding, np.zeros_like(half_widths[0]))
        weights = self.weights()
        value, last, before = (weights * means).sum(1)
        noise, last_noise, before_noise = np.sqrt(((weights * half_widths) ** 2).sum(1))
        last = np.abs(last)
        before = np.abs(before)
        rule = BiasRule(last + CHANGE_MARGIN * last_noise, np.maximum(before - CHANGE_MARGIN * before_noise, 0))
        sure_bias = np.maximum(rule.factor * (last - _STEERING_MARGIN * last_noise), rule.floor)
        grows = diverges(last - last_noise, before + before_noise, self.rounding)
        return Assessment(
            value, np.where(grows, np.inf, noise + rule.bound + self.rounding), np.where(grows, np.inf, sure_bias)
        )

    def is_doubtful(self, error: ByPoint, allowed: np.ndarray) -> Bool[np.ndarray, "points quantities"]:
        """Where a tail kept the error from being met, so that even this error cannot be trusted."""
        misses_much = self.missed() > np.minimum(error / 2, allowed)
        return (error > allowed) & (misses_much | self.is_heavy[:, None])
