"""The step for coordinates such as a variance, whose noise vanishes at a floor."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from ..._core.arrays import pytree
from ..._core.variates import correlate, root
from ..state import Coefficients
from .exponential import ExponentialFlow, Linearised

# Andersen's switch from the quadratic law to the exponential one, in the variance over the squared mean.
_CRITICAL_PSI = 1.5


@pytree
@dataclass(frozen=True, eq=False)
class SquareRootFlow(ExponentialFlow):
    """Andersen's quadratic-exponential step, for each coordinate whose noise vanishes at its floor while its drift
    points up. It stays above the floor, and has the exact mean and variance of a square-root process.

    The other drivers follow the innovation that the step realised, which keeps the correlation.
    """

    @property
    def weak_order(self) -> None:
        """Near a floor no order can be expected and levels couple weakly, so extrapolation would only add noise."""
        return None

    def cost(self, width: int) -> float:
        return 17 * (width + 2)

    def _displaced(self, at: Coefficients, line: Linearised, time: Array, h: Array, draws: Array) -> Array:
        model = at.model
        y = line.y
        factor = model.correlation(**at.parameters)
        draws = correlate(factor, draws)
        has_floor = (jnp.isfinite(model.floors) & ~model.geometric)[:, None]
        bottom = jnp.where(has_floor, model.floors[:, None] - at.x, y)
        mean = self._corrected(at, line, time, line.mean)
        height = mean - bottom
        # If sigma^2 is affine, its value here gives the exact variance of the step.
        sigma = at.diffusion(time, y + (mean - y) / (2 + line.growth))
        spread = sigma * line.damping * jnp.sqrt(h)
        # Just below the floor, so that rounding cannot leave a trace of noise.
        below = bottom - has_floor * (1e-6 * jnp.abs(bottom))
        vanishes = (at.diffusion(time, below) == 0) & (at.drift(time, below) >= 0)
        applies = has_floor & vanishes & (y >= below) & (height > 0) & (spread**2 > 1e-6 * height**2)
        landed = bottom + height * _with_mean_one((spread / height) ** 2, jnp.sign(sigma) * draws)
        landed = lax.optimization_barrier(jnp.where(applies, landed, mean))

        def shared_out(innovation: Array) -> Array:
            return correlate(factor, correlate(factor, jnp.where(applies, innovation, 0)))

        # With one floor, the rest of the noise is independent of where that coordinate landed, and so may see it.
        seen = jnp.where(has_floor.sum() == 1, at.diffusion(time, (y + landed) / 2), sigma)
        shock = sigma * shared_out((landed - mean) / spread) + seen * (draws - shared_out(draws))
        ahead = jnp.where(applies, landed, line.mean + line.damping * jnp.sqrt(h) * shock)
        return jnp.where(applies, landed, self._corrected(at, line, time, ahead))


def _with_mean_one(psi: Array, draws: Array) -> Array:
    """A number that is not negative, has variance psi, and rises with a standard normal draw."""
    square = 2 / psi - 1 + root(2 / psi * (2 / psi - 1))
    quadratic = (root(square) + draws) ** 2 / (1 + square)
    exponential = (psi + 1) / 2 * jnp.maximum(-jnp.log((psi + 1) / 4 * erfc(draws * 0.5**0.5)), 0)
    return jnp.where(psi <= _CRITICAL_PSI, quadratic, exponential)
