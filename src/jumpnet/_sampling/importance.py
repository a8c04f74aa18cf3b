"""Importance sampling of the region: more points in its tails and near its edges, and weights that undo that.

A network has seen few such points, so it errs most there. A tenth of its squared error can lie beyond four standard
deviations, which a plain sample hardly touches, and a bound from that sample would be too small. The same
holds at the faces of a box and at the ends of a parameter's range, where u may turn rough, as at zero volatility.
The region's own law is part of the mixture, which bounds the weights (Hesterberg, 1995).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from .._core.arrays import Float, Points
from .region_sampler import RegionSampler, WeightedPoints

# A function of points, such as a network.
Values = Callable[[Points], Float[np.ndarray, " n"]]
Scores = Float[np.ndarray, "n d"]


class _Mixture(NamedTuple):
    """The shares of the points that are moved along one of the function's gradients, and along one coordinate.

    Their normal score in that direction is uniform up to `reach`.
    """

    along_gradient: float
    along_coordinate: float
    reach: float


# A solution refuses points beyond a score of 5.5, so this covers all that it accepts.
_FOR_TAILS = _Mixture(0.2, 0.05, 6)
# A score of 4.5 is within a few millionths of the range from its end.
_FOR_FACES = _Mixture(0.1, 0.15, 4.5)
_FOR_PARAMETERS = _Mixture(0, 0.3, 4.5)
_SCORE_STEP = 0.3
_REMOTE_COORDINATES = 7
_NUMBERS_AT_ONCE = 2**20


class ImportanceSampler:
    """It works on x's normal scores, where a change along any one direction has a known density, whatever the law."""

    def __init__(self, region: RegionSampler, values: Values, rng: np.random.Generator) -> None:
        domain = region.domain
        d = domain.dimension
        self._region = region
        self._height = max(_NUMBERS_AT_ONCE // d, 1)
        self._mixture = _FOR_FACES if domain.law and domain.law.is_bounded else _FOR_TAILS
        starts = region.draw(rng, int(np.clip(512 // d, 4, 32))).points
        with np.errstate(all="ignore"):
            gradients = np.array([self._gradient(values, start, rng.standard_normal(d)) for start in starts])
            gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
        # Where the function is flat, or not finite, the diagonal serves as well as any direction.
        self._directions = np.where(np.isfinite(gradients).all(1, keepdims=True), gradients, d**-0.5)

    def _gradient(self, values: Values, start: Points, scores: Float[np.ndarray, " d"]) -> Float[np.ndarray, " d"]:
        """Rough differences in each score, at the t and the parameters of `start`."""
        d = len(scores)
        heights: list[float] = []
        # Row d of the steps is zero.
        for first in range(0, d + 1, self._height):
            steps = _SCORE_STEP * np.eye(min(self._height, d + 1 - first), d, first)
            points = np.tile(start, (len(steps), 1))
            points[:, self._region.domain.x_columns] = self._region.at_scores(scores + steps)
            heights.extend(values(points))
        return np.subtract(heights[:d], heights[d])

    def draw(self, rng: np.random.Generator, count: int, power: float) -> WeightedPoints:
        """As `RegionSampler.draw`."""
        domain = self._region.domain
        plain = self._region.draw(rng, count, power)
        points, factors = self.moved(rng, plain.points)
        if domain.scalars:
            scores, more = _mixed_scores(rng, count, _FOR_PARAMETERS, np.eye(1, len(domain.scalars)))
            points[:, domain.scalar_columns] = domain.scalars_at(special.ndtr(scores))
            factors *= more
        return WeightedPoints(points, plain.weights * factors)

    def moved(self, rng: np.random.Generator, plain: Points) -> WeightedPoints:
        """The points with a new x each. An x that a solution would refuse gets no weight."""
        domain = self._region.domain
        points = plain.copy()
        weights = np.empty(len(plain))
        for first in range(0, len(plain), self._height):
            rows = slice(first, first + self._height)
            scores, weights[rows] = _mixed_scores(rng, len(points[rows]), self._mixture, self._directions)
            points[rows, domain.x_columns] = self._region.at_scores(scores)
        outside = domain.outside(points)
        points[outside] = plain[outside]
        weights[outside] = 0
        return WeightedPoints(points, weights)


def _mixed_scores(
    rng: np.random.Generator, count: int, mixture: _Mixture, gradients: Float[np.ndarray, "k d"]
) -> tuple[Scores, Float[np.ndarray, " n"]]:
    """Rows of normal scores from the mixture, and their weights: the normal density over the mixture's."""
    d = gradients.shape[1]
    scores = rng.standard_normal((count, d))
    kinds = rng.random(count)
    targets = rng.uniform(-mixture.reach, mixture.reach, count)
    rows = np.flatnonzero(kinds < mixture.along_gradient)
    directions = rng.choice(gradients, len(rows))
    scores[rows] += (targets[rows] - (scores[rows] * directions).sum(1))[:, None] * directions
    rows = np.flatnonzero(kinds > 1 - mixture.along_coordinate)
    scores[rows, rng.integers(0, d, len(rows))] = targets[rows]
    density = np.full(count, 1 - mixture.along_gradient - mixture.along_coordinate)
    density += mixture.along_gradient * _density(scores @ gradients.T, mixture.reach)
    density += mixture.along_coordinate * _density(scores, mixture.reach)
    return scores, 1 / density


def _density(scores: Scores, reach: float) -> Float[np.ndarray, " n"]:
    """Of a move along one of the columns' directions, taken at random, as a multiple of the normal density."""
    ratios = np.exp(np.minimum(scores**2, reach**2) / 2) * (np.abs(scores) <= reach)
    return ratios.mean(1) * (2 * np.pi) ** 0.5 / (2 * reach)


def remotest(region: RegionSampler, rng: np.random.Generator) -> Points:
    """Points as far out as these go, both ways along the diagonal and along some coordinates, at the first time."""
    domain = region.domain
    d = domain.dimension
    coordinates = np.linspace(0, d - 1, min(d, _REMOTE_COORDINATES)).round()
    directions = np.vstack([np.full(d, d**-0.5), coordinates[:, None] == np.arange(d)])
    points = region.draw(rng, 2 * len(directions)).points
    points[:, 0] = domain.times[0]
    points[:, domain.x_columns] = region.at_scores(_FOR_TAILS.reach * np.vstack([directions, -directions]))
    return points.clip(*domain.box)
