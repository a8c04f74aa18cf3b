"""Noisy, unbiased values of u at many points, for training and for the certificate, and the bias of their steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.kernels import power_of_two
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.schemes.scheme import Scheme
from .._paths.simulator import Simulator, Sums
from .confidence import REPLICATES, SquaredError
from .pilot import Pilot

# Points and their weights, whose weighted mean of squares is the norm that is being bounded.
Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]

# At order p the bias is the last difference over 2^p - 1. Order 1/2 is assumed unless more is measured.
HALF_ORDER = 1 / (2**0.5 - 1)


def difference(scheme: Scheme, run: Callable[[int, int], np.ndarray], level: int) -> np.ndarray:
    """A level less the one below, from `run(level, mirror)` on shared noise.

    The fine level is averaged with its mirror image, which has the finest Brownian detail negated. That keeps its
    mean and cancels the leading part of the difference's noise (Giles and Szpruch's antithetic coupling).
    """
    fine = (run(level, 1) + run(level, -1)) / 2 if scheme.has_antithetic else run(level, 1)
    return fine - run(level - 1, 1)


def difference_cost(scheme: Scheme) -> float:
    """In paths of the fine level."""
    return 1.5 + scheme.has_antithetic


@dataclass(frozen=True)
class Ladder:
    """Multilevel labels: level `base`, plus the difference to each finer level with `shares` of the paths.

    The last difference is extrapolated. Exact sampling is the ladder with no rungs.
    """

    pilot: Pilot
    base: int = 0
    shares: tuple[float, ...] = ()

    @property
    def top(self) -> int:
        return self.base + len(self.shares)

    def cost(self, group: int = 1) -> float:
        cost = self.pilot.simulator.cost
        rungs = sum(share * cost(level) for level, share in enumerate(self.shares, self.base + 1))
        return cost(self.base, group) + difference_cost(self.pilot.simulator.scheme) * rungs

    def draw(
        self,
        rng: np.random.Generator,
        points: np.ndarray,
        replicates: int,
        paths: int,
        solution: Any = None,
        wrt: tuple[str, ...] = (),
    ) -> Sums:
        simulator, options = self.pilot.simulator, {"solution": solution, "wrt": wrt}
        sums = simulator.run(points, seeds(rng, len(points), replicates), paths, level=self.base, **options)
        for level, share in enumerate(self.shares, self.base + 1):
            # A rung that deserves less than one block runs on a random part of the replicates, weighted up.
            count = max(power_of_two(share * paths * 1.4), simulator.block)
            chance = min(share * paths / simulator.block, 1)
            rows, columns = np.nonzero(rng.random((len(points), replicates)) < chance)
            run = _runner(simulator, points[rows], seeds(rng, len(rows), 1), count, **options)
            change = (
                (1 + self.pilot.extrapolation * (level == self.top))
                / chance
                * difference(simulator.scheme, run, level)[:, 0]
            )
            sums.mean[rows, columns] += change[..., 0]
            sums.gradient[rows, columns] += change[..., 1:]
        return sums


def _runner(simulator: Simulator, points: np.ndarray, words: np.ndarray, paths: int, **options: Any) -> Any:
    """A function of the level and the mirror. Its last axis has the mean, and then any slopes."""

    @functools.cache
    def run(level: int, mirror: int) -> np.ndarray:
        sums = simulator.run(points, words, paths, level=level, antithetic=mirror, **options)
        return np.concatenate([sums.mean[..., None], sums.gradient], -1)

    return run


class _Look(NamedTuple):
    estimate: float
    bound: float
    # Whether the noise falls faster from level to level than the cost rises.
    quietens: bool


class StepBias:
    """Chooses the finest level, and bounds the root mean square bias that is left after extrapolation.

    The choice uses randomness of its own, so the bound that follows it is one honest look.
    """

    def __init__(self, pilot: Pilot, draw: Draw) -> None:
        self.pilot, self._draw = pilot, draw
        self.ladder = Ladder(pilot)
        self._top, self._paths = pilot.level + 3, pilot.simulator.block
        self._last: _Look | None = None
        self._bound: tuple[Any, float] | None = None

    def _sample(self, rng: np.random.Generator, count: int, paths: int, solution: Any) -> tuple[Any, np.ndarray]:
        points, weights = self._draw(rng, count)
        run = _runner(self.pilot.simulator, points[:, None], seeds(rng, count, REPLICATES), paths, solution=solution)
        return lambda level, mirror: run(level, mirror)[..., 0, 0], weights

    def _look(self, rng: np.random.Generator, count: int, share: float, solution: Any) -> _Look:
        (run, weights), extra = self._sample(rng, count, self._paths, solution), self.pilot.extrapolation
        scheme = self.pilot.simulator.scheme
        steps = np.array([difference(scheme, run, level) for level in range(self._top - 2, self._top + 1)])
        # How the extrapolated value changes from one level to the next.
        changes = (1 + extra) * steps[1:] - extra * steps[:-1]
        last, before = (SquaredError(0, change, weights) for change in changes[::-1])
        bound = math.sqrt(last.bound(share))
        earlier = math.sqrt(before.lower_bound())
        # One small difference may be an accident of sign, so the one before it also counts, at the best order.
        factor = 1 if earlier >= 2 * bound else HALF_ORDER
        quietens = bool(last.variances.mean() < before.variances.mean() / 3)
        # Changes that grow from level to level bound nothing.
        if math.sqrt(last.lower_bound()) > math.sqrt(before.bound(1)) + self.pilot.rounding:
            return _Look(math.inf, math.inf, quietens)
        return _Look(factor * math.sqrt(last.lower_bound()), max(factor * bound, earlier / 16), quietens)

    def _work(self, count: int) -> float:
        return count * REPLICATES * self._paths * 3.6 * self.pilot.simulator.cost(self._top)

    @property
    def work(self) -> float:
        """The modelled cost of `bound`, if it must be measured again."""
        return self._work(1024) if self.pilot.has_levels and not self._is_current else 0

    def refine(self, rng: np.random.Generator, forecast: float, rate: float, work: float, solution: Any) -> bool:
        """Aim below the `forecast`, if it is larger for its cost than `rate`. Returns whether the plan changed."""
        before = self._top, self._paths
        if forecast > rate * self._work(1024):
            self.aim(rng, 0.8 * forecast, work, solution)
        return (self._top, self._paths) != before

    @property
    def _is_current(self) -> bool:
        is_linear = not self.pilot.simulator.problem.is_semilinear
        return is_linear and self._bound is not None and self._bound[0] == (self._top, self._paths)

    def aim(self, rng: np.random.Generator, target: float, work: float, solution: Any = None) -> float:
        """Refine until the bound should be within `target`, or would cost more than `work`. Returns that forecast."""
        if not self.pilot.has_levels:
            return 0
        while True:
            self._last = self._last or self._look(rng, 256, 1, solution)
            # Four times as many points narrow the noise's part of the bound by the fourth root of 4.
            forecast = max(self._last.bound / 1.25, min(self._last.estimate * 1.3, self._last.bound))
            if forecast <= target or 2 * self._work(1024) > work:
                break
            if (self._last.estimate > 0.4 * target or self._last.quietens) and self._top < MAX_LEVEL:
                self._top += 1
            else:
                self._paths *= 4 if forecast > 2 * target and 4 * self._work(1024) <= work else 2
            self._last = None
        if self.ladder.top != self._top:
            self.ladder = self._best_ladder(rng, solution)
        return forecast

    def _best_ladder(self, rng: np.random.Generator, solution: Any) -> Ladder:
        """The base and the shares that give the least variance for their cost."""
        run, weights = self._sample(rng, 128, self.pilot.simulator.block, solution)
        scheme = self.pilot.simulator.scheme
        levels = range(self.pilot.level, self._top + 1)
        costs = np.array([self.pilot.simulator.cost(level) for level in levels])
        plain = np.array([run(level, 1).var(1, ddof=1) @ weights for level in levels]) + 1e-300
        steps = np.array([difference(scheme, run, level) for level in levels[1:]])
        steps[-1] *= 1 + self.pilot.extrapolation
        # A rung's mean counts as noise too, where it runs on only some replicates.
        rungs, rung_costs = (
            (steps.var(2, ddof=1) + 0.3 * steps.mean(2) ** 2) @ weights,
            difference_cost(scheme) * costs[1:],
        )
        base = int(
            np.argmin([np.sqrt(plain[j] * costs[j]) + np.sqrt(rungs * rung_costs)[j:].sum() for j in range(len(rungs))])
        )
        shares = np.sqrt(rungs / rung_costs / (plain[base] / costs[base]))[base:]
        return Ladder(self.pilot, levels[base], tuple(np.clip(shares, 1 / 256, 1)))

    def bound(self, rng: np.random.Generator, share: float, solution: Any = None) -> float:
        if not self.pilot.has_levels:
            return 0
        if not self._is_current:
            self._bound = (self._top, self._paths), self._look(rng, 1024, share, solution).bound
        assert self._bound is not None
        return self._bound[1]
