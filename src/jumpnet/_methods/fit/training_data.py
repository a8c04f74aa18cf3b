"""Training data: fresh points with their labels, as rows for the compiled step."""

import functools
from typing import NamedTuple

import numpy as np

from ..._certify.targets import TrainingPoints
from ..._certify.task import Task
from ..._core.arrays import Float, Int, Points
from ..._core.budget import work_in
from ..._core.evaluation import evaluate
from ..._paths.noise import seeds
from ..._paths.simulator import Simulator
from ..._sampling.importance import ImportanceSampler
from ..._sampling.labels import Hierarchy
from ..._sampling.pathwise import input_columns, pathwise_inputs
from ..._sampling.region_sampler import WeightedPoints
from .design import design, standardised_gradients
from .fitted import Fitted, Scaling

Rows = Float[np.ndarray, "rows columns"]
# Two independent samples of the gradient in x at the same points.
GradientPair = Float[np.ndarray, "2 n d"]

_GROUP = 4
# Each date takes noise of its own, so larger groups may pay. They are taken if a path then costs at most this share.
_LARGE_GROUP = 16
_WORTHWHILE = 0.7
# Somewhat more points go near the horizon, where u is roughest.
_POWER = 1.3
# The labelled points from which a network is designed, and gradients are weighed.
_SURVEY = 512
# A rough difference quotient steps by this share of each coordinate's spread, on this many paths.
_ROUGH_STEP = 0.2
_ROUGH_PATHS = 256


class RowLayout(NamedTuple):
    """A row has the network's inputs, then the standardised value, the weight, and the labelled derivatives."""

    value: int
    derivatives: slice

    @classmethod
    def of(cls, network: Fitted) -> "RowLayout":
        inputs = network.layout.inputs
        return cls(inputs, slice(inputs + 2, None))


class Labeller:
    """Points come in groups that share t, the parameters and the noise, which is most of an exact path's cost.

    `wrt` are the inputs whose pathwise derivatives are labels too (differential learning: Huge and Savine, 2020).
    """

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        self._task = task
        self._domain = task.region.domain
        self._importance: ImportanceSampler | None = None
        self.group = 1
        if task.pilot.simulator.scheme.shares_noise and task.target.keeps_points:
            cost = functools.partial(task.pilot.simulator.cost, task.pilot.level)
            pays = len(self._domain.dates) and cost(_LARGE_GROUP) <= _WORTHWHILE * cost(_GROUP)
            self.group = _LARGE_GROUP if pays else _GROUP
        groups = self._grouped(self._points(rng, 256).points)
        lengths = groups[..., 1:].std((0, 1))
        self.wrt = pathwise_inputs(task.pilot, groups, lengths, rng) if lengths.any() else ()

    @property
    def columns(self) -> Int[np.ndarray, " derivatives"]:
        return input_columns(self._task.pilot.simulator.problem, self.wrt)

    def favour_tails(self, rng: np.random.Generator, network: Fitted) -> None:
        """From now on, draw more of the remote points, where a network that has seen few goes far wrong."""
        if self._domain.law and not self._domain.law.is_bounded:
            self._importance = ImportanceSampler(
                self._task.region, functools.partial(evaluate, network, once=True), rng
            )

    def _grouped(self, points: Points) -> Points:
        return points.reshape(-1, self.group, points.shape[1])

    def _points(self, rng: np.random.Generator, count: int) -> TrainingPoints:
        points, weights = self._task.region.draw(rng, count, _POWER)
        leaders = np.arange(count) // self.group * self.group
        points[:, 0] = points[leaders, 0]
        points[:, self._domain.scalar_columns] = points[leaders, self._domain.scalar_columns]
        weights = weights[leaders]
        if self._importance:
            # At their true weights the optimiser would hardly notice them.
            points, factors = self._importance.moved(rng, points)
            weights *= factors**0.5
        return self._task.target.training_points(rng, WeightedPoints(points, weights), _POWER)

    def new_network(self, rng: np.random.Generator, tier: int, earlier: Fitted | None) -> Fitted:
        """Designed from pathwise gradients; failing those, from quotients or, if too dear, an earlier network."""
        simulator = self._task.target.simulator(earlier)
        level = self._task.pilot.level
        d = self._domain.dimension
        # The scaling must be that of the region itself.
        self._importance = None
        points, _, path_weights = self._points(rng, 4096 if d <= 1000 else 1024)
        few = self._grouped(points[:_SURVEY])
        sums = simulator.run(few, seeds(rng, len(few), 2), 4 * simulator.block, level=level, wrt=self.wrt)
        affordable = int(min(work_in(2) / (2 * _ROUGH_PATHS * (d + 1) * simulator.cost(level)), 256))
        gradients: GradientPair | None = None
        if "x" in self.wrt:
            gradients = _finite(sums.gradient[..., :d].swapaxes(0, 1).reshape(2, -1, d))
        elif affordable >= 32:
            gradients = self._quotients(rng, simulator, points[:affordable], points[:, self._domain.x_columns].std(0))
        elif earlier:
            gradients = np.tile(evaluate(earlier, points[:_SURVEY], 1)[:, self._domain.x_columns], (2, 1, 1))
        network = design(simulator.problem, points, sums.mean.mean(1).ravel(), path_weights, gradients, tier, rng)
        if network.layout.is_wide:
            self.wrt = ()
        return network

    def _quotients(
        self, rng: np.random.Generator, simulator: Simulator, points: Points, spreads: Float[np.ndarray, " d"]
    ) -> GradientPair:
        """From steps on shared noise. They are biased, but show the gradient's directions."""
        lengths = _ROUGH_STEP * spreads
        # The first step is none.
        steps = np.zeros((1 + len(spreads), points.shape[1]))
        steps[1:, self._domain.x_columns] = np.diag(lengths)
        moved = (points[:, None] + steps).reshape(-1, 1, points.shape[1])
        words = np.repeat(seeds(rng, len(points), 2), len(steps), 0)
        means = simulator.run(moved, words, _ROUGH_PATHS, level=self._task.pilot.level).mean
        means = means.reshape(len(points), len(steps), 2).transpose(2, 0, 1)
        return (means[..., 1:] - means[..., :1]) / np.where(spreads > 0, lengths, 1)

    def gradient_weight(
        self, rng: np.random.Generator, simulator: Simulator, hierarchy: Hierarchy, scaling: Scaling
    ) -> float:
        """From 0 to 1: less than 1 where gradient labels are, for their size, noisier than the values."""
        if not self.wrt:
            return 1
        points = self._points(rng, _SURVEY).points
        sums = hierarchy.draw(simulator, rng, self._grouped(points), 2, 2 * simulator.block, self.wrt)
        values = sums.mean.swapaxes(0, 1).reshape(2, _SURVEY) / scaling.output[1]
        gradients = _finite(sums.gradient.swapaxes(0, 1).reshape(2, _SURVEY, -1))
        # As in the loss, they count less near the horizon.
        damping = scaling.raw(points.T, np)[0][:, None] ** 0.5
        first, second = (damping * standardised_gradients(scaling, points, part, self.columns) for part in gradients)
        products = (first - second) @ (first - second).T
        overlap = np.mean(products[~np.eye(_SURVEY, dtype=bool)] ** 2)
        if not overlap > 0:
            return 1
        # This is the noise in one direction. Noise that is spread over many averages out among them.
        gradient_noise = overlap / np.diag(products).mean()
        value_noise = np.mean((values[0] - values[1]) ** 2)
        return float(np.clip(value_noise * (first * second).sum(1).mean() / gradient_noise, 0, 1))

    def rows(
        self,
        rng: np.random.Generator,
        simulator: Simulator,
        hierarchy: Hierarchy,
        count: int,
        paths: int,
        network: Fitted,
    ) -> Rows:
        """At least `count`, in whole groups."""
        scaling = network.scaling
        count = max(-(-count // self.group), 1) * self.group
        points, weights, path_weights = self._points(rng, count)
        # A wide network's loss is relative, and a rare point counts for as much less as its value is larger.
        if not network.layout.is_wide:
            weights = weights * path_weights
        sums = hierarchy.draw(simulator, rng, self._grouped(points), 1, paths, self.wrt)
        values = (sums.mean.ravel() - scaling.output[0]) / scaling.output[1]
        derivatives = standardised_gradients(scaling, points, sums.gradient.reshape(count, -1), self.columns)
        # A path may land exactly where the derivative is singular; its row is left out.
        is_valid = np.isfinite(derivatives).all(1)
        derivatives[~is_valid] = 0
        parts = [scaling.inputs(points.T, np).T, values[:, None], np.where(is_valid, weights, 0)[:, None], derivatives]
        with np.errstate(over="ignore"):
            return np.concatenate(parts, axis=1, dtype=np.float32)


def _finite(gradients: np.ndarray) -> np.ndarray:
    return np.nan_to_num(gradients, posinf=0, neginf=0)
