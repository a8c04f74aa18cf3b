"""Points drawn from a region."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._devices import kernel, precision
from .._laws import Law
from .._region import Domain
from .noise import independent_bits, seeds


@kernel("count")
def _sample(law: Law, seed: Array, count: int) -> Array:
    bits = independent_bits(seed, (law.dimension or 1) + 1, count)
    return jnp.transpose(law.sample(bits[0], bits[1:]))


class RegionSampler:
    def __init__(self, domain: Domain) -> None:
        assert domain.law is not None
        self.domain, self._law = domain, domain.law.prepared()

    def draw(self, rng: np.random.Generator, count: int, power: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Independent points, and weights with mean one that make t uniform.

        The time to the end of the region is its length times v^power, for a uniform v: errors gather near the
        horizon, where u is roughest, and a larger power puts more points there.
        """
        d, (low, high) = self.domain.dimension, self.domain.box
        points, height = np.empty((count, len(low))), max(1, 2**16 // d)
        with precision(np.float64):
            for row in range(0, count, height):
                points[row : row + height, 1 : 1 + d] = np.asarray(_sample(self._law, seeds(rng), height))[
                    : count - row
                ]
        points[:, 1 + d :] = rng.uniform(low[1 + d :], high[1 + d :], (count, len(low) - 1 - d))
        v, power = 1 - rng.random(count), power if high[0] > low[0] else 1
        points[:, 0] = high[0] - (high[0] - low[0]) * v**power
        return points, power * v ** (power - 1)
