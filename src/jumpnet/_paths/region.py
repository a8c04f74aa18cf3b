"""Points drawn from a region."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from .._devices import kernel, precision
from .._laws import Law
from .._region import Domain


@kernel()
def _sample(law: Law, bits: Array) -> Array:
    return jnp.transpose(law.sample(bits[0], bits[1:]))


class RegionSampler:
    def __init__(self, domain: Domain) -> None:
        assert domain.law is not None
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
        horizon, where u is roughest, and a larger power puts more points there.
        """
        d, (low, high) = self.domain.dimension, self.domain.box
        points = np.empty((count, len(low)))
        points[:, 1 : 1 + d] = self._from_bits(rng.integers(0, 2**32, (d + 1, count), np.uint32))
        points[:, 1 + d :] = rng.uniform(low[1 + d :], high[1 + d :], (count, len(low) - 1 - d))
        v, power = 1 - rng.random(count), power if high[0] > low[0] else 1
        points[:, 0] = high[0] - (high[0] - low[0]) * v**power
        return points, power * v ** (power - 1)
