"""Points drawn from a region."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from .._core.kernels import kernel, precision
from .._problem.laws import Law
from .._problem.region import Domain

# The share of weighted points that lie near a knot, at distances spread evenly between these shares of the time.
_NEAR_KNOTS = 0.2
_DISTANCES = 1e-5, 1e-1
# With more knots than this, a plain sample meets enough of them.
_MOST_KNOTS = 128


@kernel()
def _sample(law: Law, bits: Array) -> Array:
    return jnp.transpose(law.sample(bits[0], bits[1:]))


class RegionSampler:
    """`knots` are times at which u may change abruptly, as it does where a coefficient has a spike."""

    def __init__(self, domain: Domain, knots: Sequence[float] | np.ndarray = ()) -> None:
        assert domain.law is not None
        times = np.unique(knots)
        self._knots = times[(times > domain.times[0]) & (times < domain.times[1])]
        self.domain, self._law = domain, domain.law.prepared()

    def _from_bits(self, bits: np.ndarray) -> np.ndarray:
        """x for each column: a leading word, then one for each coordinate. The kernel sees one shape."""
        count, height = bits.shape[1], max(1, 2**16 // self.domain.dimension)
        bits, x = np.pad(bits, ((0, 0), (0, -count % height))), np.empty((count, self.domain.dimension))
        with precision(np.float64):
            for row in range(0, count, height):
                x[row : row + height] = np.asarray(_sample(self._law, bits[:, row : row + height]))[: count - row]
        return x

    def at_scores(self, scores: np.ndarray) -> np.ndarray:
        """x for each row of d normal scores. Independent standard normals give the region's law."""
        shares = special.ndtr(np.vstack([scores.sum(1) / scores.shape[1] ** 0.5, scores.T]))
        return self._from_bits(np.minimum(shares * 2.0**32, 2**32 - 1).astype(np.uint32))

    def draw(self, rng: np.random.Generator, count: int, power: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Independent points, and weights with mean one that make t uniform.

        The time to the end of the region is its length times v^power, for a uniform v: errors gather near the
        horizon, where u is roughest, and a larger power puts more points there. With a power above 1, some points
        are put near the knots too.
        """
        d, (low, high) = self.domain.dimension, self.domain.box
        points = np.empty((count, len(low)))
        points[:, 1 : 1 + d] = self._from_bits(rng.integers(0, 2**32, (d + 1, count), np.uint32))
        points[:, 1 + d :] = rng.uniform(low[1 + d :], high[1 + d :], (count, len(low) - 1 - d))
        v, power = 1 - rng.random(count), power if high[0] > low[0] else 1
        points[:, 0] = high[0] - (high[0] - low[0]) * v**power
        if power > 1 and 0 < len(self._knots) <= _MOST_KNOTS:
            points[:, 0], weights = self._near_knots(rng, points[:, 0], power)
            return points, weights
        return points, power * v ** (power - 1)

    def _near_knots(self, rng: np.random.Generator, times: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
        """The times, with some of them moved, and weights that make all of them uniform."""
        first, last = self.domain.times
        count = len(times)
        logs = np.log(_DISTANCES)
        offsets = rng.choice([-1, 1], count) * np.exp(rng.uniform(logs[0], logs[1], count)) * (last - first)
        moved = np.where(rng.random(count) < _NEAR_KNOTS, rng.choice(self._knots, count) + offsets, times)
        is_inside = (moved >= first) & (moved <= last)
        times = np.where(is_inside, moved, times)
        distances = np.abs(times[:, None] - self._knots) / (last - first)
        is_near = (distances >= _DISTANCES[0]) & (distances <= _DISTANCES[1])
        near = (is_near / np.maximum(distances, _DISTANCES[0])).mean(1) / (2 * np.ptp(logs))
        plain = np.maximum((last - times) / (last - first), 1e-300) ** (1 / power - 1) / power
        return times, is_inside / ((1 - _NEAR_KNOTS) * plain + _NEAR_KNOTS * near)
