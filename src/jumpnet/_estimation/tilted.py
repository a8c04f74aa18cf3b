"""Points of the region, with more of them far out in its tails, and weights that undo that.

A network has seen few such points, so it errs most there. A tenth of its squared error can lie beyond four standard
deviations, which a plain sample hardly touches, and a bound from that sample would be too small.
"""

from collections.abc import Callable

import numpy as np

from .._paths.region import RegionSampler

Values = Callable[[np.ndarray], np.ndarray]

# The shares of the points that are moved along one of the function's gradients, and along one coordinate.
_ALONG_GRADIENT, _ALONG_COORDINATE = 0.2, 0.05
# Their normal score in that direction is uniform up to this.
_REACH = 6
# The most numbers in one piece of the work.
_PIECE = 2**20


class TiltedSampler:
    """It works on x's normal scores, where a change along any one direction has a known density, whatever the law."""

    def __init__(self, region: RegionSampler, values: Values, rng: np.random.Generator) -> None:
        self._region, d = region, region.domain.dimension
        self._height = max(_PIECE // d, 1)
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
        return points, weights * factors

    def moved(self, rng: np.random.Generator, plain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points with a new x each, and their weights. An x that a solution would refuse gets none."""
        points, weights, d = plain.copy(), np.empty(len(plain)), self._region.domain.dimension
        for rows in (slice(first, first + self._height) for first in range(0, len(plain), self._height)):
            scores, weights[rows] = self._scores(rng, len(points[rows]), d)
            points[rows, 1 : 1 + d] = self._region.at_scores(scores)
        outside = self._region.domain.outside(points)
        points[outside], weights[outside] = plain[outside], 0
        return points, weights

    def _scores(self, rng: np.random.Generator, count: int, d: int) -> tuple[np.ndarray, np.ndarray]:
        scores, kinds = rng.standard_normal((count, d)), rng.random(count)
        targets = rng.uniform(-_REACH, _REACH, count)
        rows = np.flatnonzero(kinds < _ALONG_GRADIENT)
        directions = rng.choice(self._directions, len(rows))
        scores[rows] += (targets[rows] - (scores[rows] * directions).sum(1))[:, None] * directions
        rows = np.flatnonzero(kinds > 1 - _ALONG_COORDINATE)
        scores[rows, rng.integers(0, d, len(rows))] = targets[rows]
        tilted = _ALONG_GRADIENT * _density(scores @ self._directions.T) + _ALONG_COORDINATE * _density(scores)
        return scores, 1 / (1 - _ALONG_GRADIENT - _ALONG_COORDINATE + tilted)


def remotest(region: RegionSampler, rng: np.random.Generator) -> np.ndarray:
    """Points as far out as these go, both ways along the diagonal and along some coordinates, at the first time."""
    d, count = region.domain.dimension, min(region.domain.dimension, 7)
    directions = np.vstack([np.full(d, d**-0.5), np.linspace(0, d - 1, count).round()[:, None] == np.arange(d)])
    points = region.draw(rng, 2 * len(directions))[0]
    points[:, 0] = region.domain.times[0]
    points[:, 1 : 1 + d] = region.at_scores(_REACH * np.vstack([directions, -directions]))
    points[:] = points.clip(*region.domain.box)
    return points


def _density(scores: np.ndarray) -> np.ndarray:
    """Of a move along one of the columns' directions, taken at random, as a multiple of the normal density."""
    ratios = np.exp(np.minimum(scores**2, _REACH**2) / 2) * (np.abs(scores) <= _REACH)
    return ratios.mean(1) * (2 * np.pi) ** 0.5 / (2 * _REACH)
