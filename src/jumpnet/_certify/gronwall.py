"""From residuals to errors, when the source depends on u.

Labels that put the network into the source measure its residual rho. With |df/du| <= L and df/du <= L+, and S
uniform on (t, T), Gronwall's lemma bounds the error by

    |rho| + RMS[W (T - t) D(S) L exp(L+ (S - t)) rho(S, X_S)].

The paths have their rare jumps forced, and W is the weight that undoes it. The true term is a mean over paths, which
is at most this root mean square under whichever law they are drawn from.
"""

from typing import NamedTuple

import numpy as np

from .._paths.noise import seeds
from .._paths.state import FORCED
from .._sampling.importance import Values
from .._sampling.pilot import Pilot, rms
from .._sampling.region_sampler import RegionSampler


class PathPoints(NamedTuple):
    """Points (S, X_S), with weights that make S uniform and that undo the forcing, and T - t, S - t and D(S)."""

    points: np.ndarray
    time_weights: np.ndarray
    path_weights: np.ndarray
    remaining: np.ndarray
    elapsed: np.ndarray
    discount: np.ndarray


class PathSampler:
    """Points (S, X_S) on paths that start in the region."""

    def __init__(self, pilot: Pilot, region: RegionSampler) -> None:
        self.pilot, self.region = pilot, region
        self.largest = self.highest = 0.0

    def visit(self, rng: np.random.Generator, starts: np.ndarray, power: float) -> PathPoints:
        """A point on a path from each start. Rare jumps are forced: the network must be right where they land."""
        simulator, d, count = self.pilot.simulator, self.region.domain.dimension, len(starts)
        v = 1 - rng.random(count)
        remaining = simulator.problem.horizon - starts[:, 0]
        points = starts.copy()
        points[:, 0] = np.maximum(simulator.problem.horizon - remaining * v**power, starts[:, 0])
        words = seeds(rng, count)
        level = self.pilot.level + 3
        visits = simulator.checked(simulator.visit(starts, words, 1, level, points[:, 0], FORCED), starts, words, level)
        points[:, 1 : 1 + d] = visits.position[..., 0]
        return PathPoints(
            points,
            time_weights=power * v ** (power - 1),
            path_weights=np.exp(visits.log_weight[:, 0]),
            remaining=remaining,
            elapsed=points[:, 0] - starts[:, 0],
            discount=np.exp(visits.log_discount[:, 0]),
        )

    def measure_slopes(self, rng: np.random.Generator, values: Values, error: float) -> None:
        """Sample L and L+ for every u near the network's values: within 10 times its error, or a tenth of its size."""
        points, simulator = self.visit(rng, self.region.draw(rng, 1024)[0], 2)[0], self.pilot.simulator
        assert simulator.model.source is not None
        u = values(points)
        offsets = np.linspace(-1, 1, 9) * max(10 * error, 0.1 * rms(u))
        slopes = np.array(
            [simulator.evaluate(simulator.model.source, points, u + offset, in_u=True) for offset in offsets]
        )
        if not simulator.model.source.is_continuous("u"):
            # A jump in u has no derivative, but shows in the secants.
            offsets = np.linspace(offsets[0], offsets[-1], 65)
            heights = [simulator.evaluate(simulator.model.source, points, u + offset) for offset in offsets]
            slopes = np.vstack([slopes, np.diff(heights, axis=0) / (offsets[1] - offsets[0])])
        # Beyond the source's own domain, such as a root of a negative u, the true solution cannot lie.
        slopes = slopes[~np.isnan(slopes)]
        self.largest, self.highest = float(np.abs(slopes).max(initial=0)), float(slopes.max(initial=-np.inf))

    def draw(self, rng: np.random.Generator, count: int, power: float) -> tuple[np.ndarray, np.ndarray]:
        """Points whose weights turn a mean squared residual into the square of the second term."""
        visits = self.visit(rng, self.region.draw(rng, count)[0], power)
        with np.errstate(over="ignore"):
            factors = visits.remaining * visits.discount * self.largest * np.exp(self.highest * visits.elapsed)
            return visits.points, visits.time_weights * (visits.path_weights * factors) ** 2

    @property
    def note(self) -> str:
        return (
            f"the source depends on u: the bound is conditional on |df/du| <= {self.largest:.3g} and "
            f"df/du <= {self.highest:.3g}, which were sampled along paths near the network's values, not proved"
        )
