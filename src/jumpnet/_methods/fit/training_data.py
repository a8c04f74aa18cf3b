"""Training data: fresh points with their labels, as rows for the compiled step."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._certify.planner import Certifier
from ..._core.arrays import pytree
from ..._core.collectives import capacity
from ..._core.evaluation import evaluate
from ..._paths.noise import seeds
from ..._paths.simulator import Simulator
from ..._sampling.importance import TiltedSampler
from ..._sampling.labels import Ladder
from ..._sampling.pilot import Pilot, pathwise_inputs, slope_columns
from ..._sampling.region_sampler import RegionSampler
from .design import design, standard_slopes
from .fitted import Fitted, Scaling


@pytree
@dataclass(frozen=True)
class FirstGuess:
    """The u that a semilinear source sees before there is a network: one number."""

    value: Any

    @classmethod
    def of(cls, simulator: Simulator, rng: np.random.Generator) -> "FirstGuess":
        """The payoff's median over the region, which is a u that the source can take."""
        payoffs = simulator.payoff(RegionSampler(simulator.problem.domain).draw(rng, 64)[0])
        return cls(np.float32(np.median(np.nan_to_num(payoffs, posinf=0, neginf=0))))

    def apply(self, points: Any) -> Any:
        return self.value + 0 * points[:, 0]


class Labeller:
    """Points come in groups that share t, the parameters and the noise, which is most of an exact path's cost."""

    def __init__(self, pilot: Pilot, certifier: Certifier, rng: np.random.Generator, guess: FirstGuess | None) -> None:
        self.pilot, self.certifier, self.problem = pilot, certifier, pilot.simulator.problem
        self.group = 4 if pilot.simulator.scheme.shares_noise and not certifier.along_paths else 1
        self._tilted: TiltedSampler | None = None
        groups = self.points(rng, 256)[0]
        lengths = groups[..., 1:].std((0, 1))
        self.slopes = pathwise_inputs(pilot, groups, lengths, rng, guess) if lengths.any() else ()

    @property
    def columns(self) -> np.ndarray:
        return slope_columns(self.problem, self.slopes)

    def favour_tails(self, rng: np.random.Generator, network: Fitted) -> None:
        """From now on, draw more of the remote points, where a network that has seen few goes far wrong."""
        law = self.problem.domain.law
        if law and not law.is_bounded:
            self._tilted = TiltedSampler(self.certifier.region, functools.partial(evaluate, network, once=True), rng)

    def points(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Groups of points, (count / group, group, .), their weights, and those of the paths that led to them."""
        d, (points, weights) = self.problem.dimension, self.certifier.region.draw(rng, count, 1.3)
        leaders = np.arange(count) // self.group * self.group
        points[:, 0], points[:, 1 + d :], weights = points[leaders, 0], points[leaders, 1 + d :], weights[leaders]
        if self._tilted:
            # At their true weights the optimiser would hardly notice them.
            points, factors = self._tilted.moved(rng, points)
            weights *= factors**0.5
        path_weights = np.ones(count)
        if paths := self.certifier.along_paths:
            # The solution is needed wherever paths from the region go, and the region may be a single point.
            moved = rng.permutation(count)[: round(0.7 * count)]
            visits = paths.visit(rng, points[moved], 1.3)
            points[moved] = visits.points
            weights[moved] *= visits.time_weights
            path_weights[moved] = visits.path_weights
        return points.reshape(-1, self.group, points.shape[1]), weights, path_weights

    def new_network(self, rng: np.random.Generator, tier: int, solution: Any, earlier: Fitted | None) -> Fitted:
        """Designed from pathwise gradients; failing those, from quotients or, if too dear, an earlier network."""
        # The scaling must be that of the region itself.
        simulator, d, self._tilted = self.pilot.simulator, self.problem.dimension, None
        groups, _, path_weights = self.points(rng, 4096 if d <= 1000 else 1024)
        points, few = groups.reshape(-1, groups.shape[2]), groups[: 512 // self.group]
        words, options = seeds(rng, len(few), 2), {"level": self.pilot.level, "solution": solution}
        sums = simulator.run(few, words, 4 * simulator.block, wrt=self.slopes, **options)
        slopes = None
        if "x" in self.slopes:
            slopes = np.nan_to_num(sums.gradient[..., :d].swapaxes(0, 1).reshape(2, -1, d), posinf=0, neginf=0)
        elif (count := int(min(2e9 * capacity() / (512 * (d + 1) * simulator.cost(self.pilot.level)), 256))) >= 32:
            slopes = self._quotients(rng, points[:count], points[:, 1 : 1 + d].std(0), options)
        elif earlier:
            slopes = np.tile(evaluate(earlier, points[:512], 1)[:, 1 : 1 + d], (2, 1, 1))
        network = design(self.problem, points, sums.mean.mean(1).ravel(), path_weights, slopes, tier, rng)
        if network.layout.is_wide:
            self.slopes = ()
        return network

    def _quotients(self, rng: np.random.Generator, points: np.ndarray, spreads: np.ndarray, options: Any) -> np.ndarray:
        """Two samples of a rough gradient, from steps on shared noise. They are biased, but show its directions."""
        steps = np.eye(len(spreads) + 1, points.shape[1])
        steps[:, 1 : 1 + len(spreads)] *= 0.2 * spreads
        moved, words = points[:, None] + steps * (np.arange(len(steps)) > 0)[:, None], seeds(rng, len(points), 2)
        groups = moved.reshape(-1, 1, points.shape[1])
        means = self.pilot.simulator.run(groups, np.repeat(words, len(steps), 0), 256, **options).mean
        means = means.reshape(len(points), len(steps), 2).transpose(2, 0, 1)
        return (means[..., 1:] - means[..., :1]) / np.where(spreads > 0, 0.2 * spreads, 1)

    def slope_weight(self, rng: np.random.Generator, ladder: Ladder, scaling: Scaling, solution: Any) -> float:
        """From 0 to 1: less than 1 where gradient labels are, for their size, noisier than the values."""
        groups = self.points(rng, count := 512)[0]
        sums = ladder.draw(rng, groups, 2, 2 * self.pilot.simulator.block, solution, self.slopes)
        points, values = groups.reshape(count, -1), sums.mean.swapaxes(0, 1).reshape(2, count) / scaling.output[1]
        slopes = np.nan_to_num(sums.gradient.swapaxes(0, 1).reshape(2, count, -1), posinf=0, neginf=0)
        # As in the loss, they count less near the horizon.
        damping = scaling.raw(points.T, np)[0][:, None] ** 0.5
        first, second = (damping * standard_slopes(scaling, points, part, self.columns) for part in slopes)
        products = (first - second) @ (first - second).T
        if not (overlap := np.mean(products[~np.eye(count, dtype=bool)] ** 2)) > 0:
            return 1
        # This is the noise in one direction. Noise that is spread over many averages out among them.
        noise = overlap / np.diag(products).mean()
        return float(np.clip(np.mean((values[0] - values[1]) ** 2) * (first * second).sum(1).mean() / noise, 0, 1))

    def rows(
        self, rng: np.random.Generator, count: int, paths: int, ladder: Ladder, network: Fitted, solution: Any
    ) -> np.ndarray:
        scaling = network.scaling
        groups, weights, path_weights = self.points(rng, count)
        # A wide network's loss is relative, and a rare point counts for as much less as its value is larger.
        weights = weights if network.layout.is_wide else weights * path_weights
        sums = ladder.draw(rng, groups, 1, paths, solution, wrt=self.slopes)
        points, values = groups.reshape(count, -1), (sums.mean.ravel() - scaling.output[0]) / scaling.output[1]
        slopes = standard_slopes(scaling, points, sums.gradient.reshape(count, -1), self.columns)
        # A path may land exactly where the derivative is singular; its row is left out.
        valid = np.isfinite(slopes).all(1)
        slopes[~valid] = 0
        parts = [scaling.inputs(points.T, np).T, values[:, None], (weights * valid)[:, None], slopes]
        with np.errstate(over="ignore"):
            return np.concatenate(parts, axis=1, dtype=np.float32)
