"""Points drawn from a region."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._core.arrays import Array, Float, Int, Points
from .._core.kernels import kernel, precision
from .._problem.laws import Law
from .._problem.region import Domain

# The share of weighted points that lie near a knot, at distances spread evenly in the logarithm between these shares
# of the time. A spike in a coefficient makes a step in u, beside which a network errs most.
_NEAR_KNOTS = 0.2
_NEAREST = 1e-5
_FURTHEST = 1e-1
# With more knots than this, a plain sample meets enough of them.
_MOST_KNOTS = 128
_NUMBERS_AT_ONCE = 2**16


class WeightedPoints(NamedTuple):
    """An importance sample: the mean of weights * f(points) is unbiased for the mean of f that is wanted."""

    points: Points
    weights: Float[np.ndarray, " n"]


# From a generator, the number of points, and the power that crowds them toward the end, as in `RegionSampler.draw`.
Draw = Callable[[np.random.Generator, int, float], WeightedPoints]


@kernel()
def _sample(law: Law, bits: Int[Array, "1+d n"]) -> Float[Array, "n d"]:
    return jnp.transpose(law.sample(bits[0], bits[1:]))


class RegionSampler:
    """`knots` are times at which u may change abruptly, as it does where a coefficient has a spike.

    `dates` cut the region's times into *periods*. Toward the end of each, u turns as rough as it does at the horizon.
    """

    def __init__(self, domain: Domain, knots: Sequence[float] | np.ndarray = (), dates: ArrayLike = ()) -> None:
        assert domain.law is not None
        self.domain = domain
        self._law = domain.law.prepared()
        times = np.unique(knots)
        first, last = domain.times
        self._knots = times[(times > first) & (times < last)]
        ends = np.asarray(dates, float)
        self._edges = np.concatenate([[first], ends[(ends > first) & (ends < last)], [last]])

    def _from_bits(self, bits: Int[np.ndarray, "1+d n"]) -> Float[np.ndarray, "n d"]:
        """Each column has a leading word, then one for each coordinate. The kernel sees one shape."""
        count = bits.shape[1]
        height = max(1, _NUMBERS_AT_ONCE // self.domain.dimension)
        padded = np.pad(bits, ((0, 0), (0, -count % height)))
        x = np.empty((count, self.domain.dimension))
        with precision(np.float64):
            for row in range(0, count, height):
                x[row : row + height] = np.asarray(_sample(self._law, padded[:, row : row + height]))[: count - row]
        return x

    def at_scores(self, scores: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        """x for each row of normal scores. Independent standard normals give the region's law."""
        lead = scores.sum(1) / scores.shape[1] ** 0.5
        uniforms = special.ndtr(np.vstack([lead, scores.T]))
        return self._from_bits(np.minimum(uniforms * 2.0**32, 2**32 - 1).astype(np.uint32))

    def draw(self, rng: np.random.Generator, count: int, power: float = 1) -> WeightedPoints:
        """Independent points, and weights with mean one that make t uniform.

        The time to the end of a period is its length times v^power, for a uniform v, so the weight is
        power v^(power - 1). Errors gather there, where u is roughest, and a larger power puts more points
        near it. With a power above 1, some points are put near the knots too.
        """
        domain = self.domain
        first, last = domain.times
        points = np.empty((count, len(domain.columns)))
        points[:, domain.x_columns] = self._from_bits(rng.integers(0, 2**32, (domain.dimension + 1, count), np.uint32))
        points[:, domain.scalar_columns] = domain.scalars_at(rng.random((count, len(domain.scalars))))
        v = 1 - rng.random(count)
        if last == first:
            power = 1
        ends, lengths = self._period(rng.uniform(first, last, count) if len(self._edges) > 2 else np.full(count, last))
        points[:, 0] = ends - lengths * v**power
        if power > 1 and 0 < len(self._knots) <= _MOST_KNOTS:
            return self._near_knots(rng, points, power)
        return WeightedPoints(points, power * v ** (power - 1))

    def _period(self, times: Float[np.ndarray, " n"]) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """The end and the length of the period of each time."""
        places = np.searchsorted(self._edges[1:-1], times)
        return self._edges[1:][places], np.diff(self._edges)[places]

    def _near_knots(self, rng: np.random.Generator, points: Points, power: float) -> WeightedPoints:
        """Move some of the times. The weight is one over the mixture's density, or 0 if a time left the region."""
        first, last = self.domain.times
        count = len(points)
        logs = np.log([_NEAREST, _FURTHEST])
        offsets = rng.choice([-1, 1], count) * np.exp(rng.uniform(logs[0], logs[1], count)) * (last - first)
        moved = np.where(rng.random(count) < _NEAR_KNOTS, rng.choice(self._knots, count) + offsets, points[:, 0])
        is_inside = (moved >= first) & (moved <= last)
        times = np.where(is_inside, moved, points[:, 0])
        points[:, 0] = times
        distances = np.abs(times[:, None] - self._knots) / (last - first)
        is_near = (distances >= _NEAREST) & (distances <= _FURTHEST)
        near_density = (is_near / np.maximum(distances, _NEAREST)).mean(1) / (2 * np.ptp(logs))
        ends, lengths = self._period(times)
        plain_density = np.maximum((ends - times) / lengths, 1e-300) ** (1 / power - 1) / power
        return WeightedPoints(points, is_inside / ((1 - _NEAR_KNOTS) * plain_density + _NEAR_KNOTS * near_density))
