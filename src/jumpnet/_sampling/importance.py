"""Points of the region, with more of them in its tails and near its edges, and weights that undo that.

A network has seen few such points, so it errs most there. A tenth of its squared error can lie beyond four standard
deviations, which a plain sample hardly touches, and a bound from that sample would be too small. The same
holds at the faces of a box and at the ends of a parameter's range, where u may turn rough, as at zero volatility.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from .region_sampler import RegionSampler

Values = Callable[[np.ndarray], np.ndarray]


class _Mixture(NamedTuple):
    """The shares of the points that are moved along one of the function's gradients, and along one coordinate.

    Their normal score in that direction is uniform up to `reach`.
    """

    along_gradient: float
    along_coordinate: float
    reach: float


_FOR_TAILS = _Mixture(0.2, 0.05, 6)
# A score of 4.5 is within a few millionths of the range from its end.
_FOR_FACES = _Mixture(0.1, 0.15, 4.5)
_FOR_PARAMETERS = _Mixture(0, 0.3, 4.5)
# The most numbers in one piece of the work.
_PIECE = 2**20


class TiltedSampler:
    """It works on x's normal scores, where a change along any one direction has a known density, whatever the law."""

    def __init__(self, region: RegionSampler, values: Values, rng: np.random.Generator) -> None:
        self._region, d = region, region.domain.dimension
        self._height = max(_PIECE // d, 1)
        self._mixture = _FOR_FACES if region.domain.law and region.domain.law.is_bounded else _FOR_TAILS
        starts, _ = region.draw(rng, int(np.clip(512 // d, 4, 32)))
        with np.errstate(all="ignore"):
            slopes = np.array([self._slopes(values, start, rng.standard_normal(d)) for start in starts])
            slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
        # Where the function is flat, or not finite, the diagonal serves as well as any direction.
        self._directions = np.where(np.isfinite(slopes).all(1, keepdims=True), slopes, d**-0.5)

    def _slopes(self, values: Values, start: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Rough differences in each score, at the t and the parameters of `start`."""
        d, heights = len(scores), list[float]()
        for first in range(0, d + 1, self._height):
            steps = 0.3 * np.eye(min(self._height, d + 1 - first), d, first)
            points = np.tile(start, (len(steps), 1))
            points[:, 1 : 1 + d] = self._region.at_scores(scores + steps)
            heights.extend(values(points))
        return np.subtract(heights[:d], heights[d])

    def draw(self, rng: np.random.Generator, count: int, power: float) -> tuple[np.ndarray, np.ndarray]:
        """As `RegionSampler.draw`."""
        plain, weights = self._region.draw(rng, count, power)
        points, factors = self.moved(rng, plain)
        domain = self._region.domain
        if domain.parameters:
            low, high = domain.box[:, 1 + domain.dimension :]
            scores, more = _scores(rng, count, _FOR_PARAMETERS, np.eye(1, len(low)))
            points[:, 1 + domain.dimension :] = (low + (high - low) * special.ndtr(scores)).clip(low, high)
            factors *= more
        return points, weights * factors

    def moved(self, rng: np.random.Generator, plain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points with a new x each, and their weights. An x that a solution would refuse gets none."""
        points, weights, d = plain.copy(), np.empty(len(plain)), self._region.domain.dimension
        for rows in (slice(first, first + self._height) for first in range(0, len(plain), self._height)):
            scores, weights[rows] = _scores(rng, len(points[rows]), self._mixture, self._directions)
            points[rows, 1 : 1 + d] = self._region.at_scores(scores)
        outside = self._region.domain.outside(points)
        points[outside], weights[outside] = plain[outside], 0
        return points, weights


def _scores(
    rng: np.random.Generator, count: int, mixture: _Mixture, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of normal scores from the mixture, and their weights."""
    d = gradients.shape[1]
    scores = rng.standard_normal((count, d))
    kinds = rng.random(count)
    targets = rng.uniform(-mixture.reach, mixture.reach, count)
    rows = np.flatnonzero(kinds < mixture.along_gradient)
    directions = rng.choice(gradients, len(rows))
    scores[rows] += (targets[rows] - (scores[rows] * directions).sum(1))[:, None] * directions
    rows = np.flatnonzero(kinds > 1 - mixture.along_coordinate)
    scores[rows, rng.integers(0, d, len(rows))] = targets[rows]
    density = 1 - mixture.along_gradient - mixture.along_coordinate
    density += mixture.along_gradient * _density(scores @ gradients.T, mixture.reach)
    density += mixture.along_coordinate * _density(scores, mixture.reach)
    return scores, 1 / density


def remotest(region: RegionSampler, rng: np.random.Generator) -> np.ndarray:
    """Points as far out as these go, both ways along the diagonal and along some coordinates, at the first time."""
    d, count = region.domain.dimension, min(region.domain.dimension, 7)
    directions = np.vstack([np.full(d, d**-0.5), np.linspace(0, d - 1, count).round()[:, None] == np.arange(d)])
    points = region.draw(rng, 2 * len(directions))[0]
    points[:, 0] = region.domain.times[0]
    points[:, 1 : 1 + d] = region.at_scores(_FOR_TAILS.reach * np.vstack([directions, -directions]))
    points[:] = points.clip(*region.domain.box)
    return points


def _density(scores: np.ndarray, reach: float) -> np.ndarray:
    """Of a move along one of the columns' directions, taken at random, as a multiple of the normal density."""
    ratios = np.exp(np.minimum(scores**2, reach**2) / 2) * (np.abs(scores) <= reach)
    return ratios.mean(1) * (2 * np.pi) ** 0.5 / (2 * reach)
