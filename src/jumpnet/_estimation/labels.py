"""Noisy, unbiased values of u at many points, for training and for the certificate, and the bias of their steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._paths.noise import seeds
from .._paths.simulator import Sums, power_of_two
from .._paths.stepped import MAX_LEVEL
from .bounds import REPLICATES, SquaredError
from .pilot import Pilot

# Points and their weights, whose weighted mean of squares is the norm that is being bounded.
Draw = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]

# At order p the bias is the last difference over 2^p - 1. Order 1/2 is assumed unless more is measured.
HALF_ORDER = 1 / (2**0.5 - 1)


@dataclass(frozen=True)
class Ladder:
    """Multilevel labels: the pilot's level, plus the difference to each finer level with `shares` of the paths.

    The last difference is extrapolated. Exact sampling is the ladder with no rungs.
    """

    pilot: Pilot
    shares: tuple[float, ...] = ()

    @property
    def top(self) -> int:
        return self.pilot.level + len(self.shares)

    def cost(self, group: int = 1) -> float:
        simulator, base = self.pilot.simulator, self.pilot.level
        rungs = sum(share * 1.5 * simulator.cost(base + 1 + j) for j, share in enumerate(self.shares))
        return simulator.cost(base, group) + rungs

    def draw(
        self, rng: np.random.Generator, points: np.ndarray, replicates: int, paths: int, solution: Any = None, **more: Any
    ) -> Sums:
        simulator, level = self.pilot.simulator, self.pilot.level
        sums = simulator.run(points, seeds(rng, len(points), replicates), paths, level=level, solution=solution, **more)
        for rung, share in enumerate(self.shares, 1):
            # A rung that deserves less than one block runs on a random part of the replicates, weighted up.
            count = max(power_of_two(share * paths * 1.4), simulator.block)
            chance = min(share * paths / simulator.block, 1)
            rows, columns = np.nonzero(rng.random((len(points), replicates)) < chance)
            words, weight = seeds(rng, len(rows), 1), 1 + self.pilot.extrapolation * (rung == len(self.shares))
            fine, coarse = (
                simulator.run(points[rows], words, count, level=level + rung - back, solution=solution).mean[:, 0]
                for back in (0, 1)
            )
            sums.mean[rows, columns] += weight / chance * (fine - coarse)
        return sums


class _Look(NamedTuple):
    estimate: float
    bound: float


class StepBias:
    """Chooses the finest level, and bounds the root mean square bias that is left after extrapolation.

    The choice uses randomness of its own, so the bound that follows it is one honest look.
    """

    def __init__(self, pilot: Pilot, draw: Draw) -> None:
        self.pilot, self._draw = pilot, draw
        self.ladder = Ladder(pilot)
        self._top, self._paths = max(pilot.level + 2, 3), pilot.simulator.block
        self._last: _Look | None = None
        self._bound: tuple[Any, float] | None = None

    def _levels(self, rng: np.random.Generator, count: int, levels: range, paths: int, solution: Any) -> Any:
        points, weights = self._draw(rng, count)
        words, run = seeds(rng, count, REPLICATES), self.pilot.simulator.run
        return np.array([run(points[:, None], words, paths, level=n, solution=solution).mean[..., 0] for n in levels]), weights

    def _look(self, rng: np.random.Generator, count: int, share: float, solution: Any) -> _Look:
        values, weights = self._levels(rng, count, range(max(self._top - 3, 0), self._top + 1), self._paths, solution)
        changes = np.diff(values[1:] + self.pilot.extrapolation * np.diff(values, axis=0), axis=0)
        last, before = (SquaredError(0, change, weights) for change in changes[::-1])
        bound = math.sqrt(last.bound(share))
        earlier = math.sqrt(before.lower_bound()) if self._top - 3 >= self.pilot.level else 0
        # One small difference may be an accident of sign, so the one before it also counts, at the best order.
        factor = 1 if earlier >= 2 * bound else HALF_ORDER
        return _Look(factor * math.sqrt(last.lower_bound()), max(factor * bound, earlier / 16))

    def _work(self, count: int) -> float:
        return count * REPLICATES * self._paths * 2 * self.pilot.simulator.cost(self._top)

    @property
    def work(self) -> float:
        """The modelled cost of `bound`, if it must be measured again."""
        return self._work(1024) if self.pilot.is_stepped and not self._is_current else 0

    @property
    def _is_current(self) -> bool:
        is_linear = not self.pilot.simulator.problem.is_semilinear
        return is_linear and self._bound is not None and self._bound[0] == (self._top, self._paths)

    def aim(self, rng: np.random.Generator, target: float, work: float, solution: Any = None) -> float:
        """Refine until the bound should be within `target`, or would cost more than `work`. Returns that forecast."""
        if not self.pilot.is_stepped:
            return 0
        while True:
            self._last = self._last or self._look(rng, 256, 1, solution)
            # Four times as many points narrow the noise's part of the bound by the fourth root of 4.
            forecast = max(self._last.bound / 1.25, min(self._last.estimate * 1.3, self._last.bound))
            if forecast <= target or 2 * self._work(1024) > work:
                break
            # Finer levels have less noise too, but cost more; they are the cure only for a bias that shows.
            if (self._last.estimate > 0.4 * target or self._top < self.pilot.level + 4) and self._top < MAX_LEVEL:
                self._top += 1
            else:
                self._paths *= 4 if forecast > 2 * target and 4 * self._work(1024) <= work else 2
            self._last = None
        if self.ladder.top != self._top:
            levels, cost = range(self.pilot.level, self._top + 1), self.pilot.simulator.cost
            values, weights = self._levels(rng, 128, levels, self.pilot.simulator.block, solution)
            terms = np.concatenate([values[:1], np.diff(values, axis=0)])
            terms[-1] *= 1 + self.pilot.extrapolation
            # A rung's mean counts as noise too, where it runs on only some replicates.
            variances = (terms.var(2, ddof=1) + 0.1 * (terms.mean(2) ** 2) * (np.arange(len(terms)) > 0)[:, None]) @ weights
            merits = np.sqrt((variances + 1e-300) / [cost(n) * (1.5 if n > levels[0] else 1) for n in levels])
            self.ladder = Ladder(self.pilot, tuple(np.clip(merits[1:] / merits[0], 1 / 128, 1)))
        return forecast

    def bound(self, rng: np.random.Generator, share: float, solution: Any = None) -> float:
        if not self.pilot.is_stepped:
            return 0
        if not self._is_current:
            self._bound = (self._top, self._paths), self._look(rng, 1024, share, solution).bound
        assert self._bound is not None
        return self._bound[1]
