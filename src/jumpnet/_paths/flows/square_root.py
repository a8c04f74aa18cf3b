"""The step for coordinates such as a variance, whose noise vanishes at a floor."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from ..._core.arrays import pytree
from ..._core.variates import correlate, root
from ..model_structure import Structure
from ..state import Coefficients
from .exponential import ExponentialFlow, Linearised
from .flow import JumpTimes

# Andersen's switch from the quadratic law to the exponential one, in the variance over the squared mean.
_CRITICAL_PSI = 1.5
# Below this psi, the floor is a thousand standard deviations away, and the general step serves.
_LEAST_PSI = 1e-6


@pytree
@dataclass(frozen=True, eq=False)
class SquareRootFlow(ExponentialFlow):
    """The quadratic-exponential step (Andersen, 2008), for each coordinate whose noise vanishes at its floor while
    its drift points up. It stays above the floor, and has the exact mean and variance of a square-root process.

    The other drivers follow the innovation that the step realised, which keeps the correlation.
    """

    @classmethod
    def for_model(cls, structure: Structure, jump_times: JumpTimes) -> Self | None:
        model = structure.model
        if model.floors is None or model.has_matrix_diffusion or not structure.has_varying_noise:
            return None
        return super().for_model(structure, jump_times)

    @property
    def weak_order(self) -> None:
        """Near a floor no order can be expected and levels couple weakly, so extrapolation would only add noise."""
        return None

    def cost(self, width: int) -> float:
        return 17 * (width + 2)

    def _displaced(self, at: Coefficients, line: Linearised, time: Array, h: Array, draws: Array) -> Array:
        model = at.model
        assert model.floors is not None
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
        applies = has_floor & vanishes & (y >= below) & (height > 0) & (spread**2 > _LEAST_PSI * height**2)
        landed = bottom + height * _with_mean_one((spread / height) ** 2, jnp.sign(sigma) * draws)
        landed = lax.optimization_barrier(jnp.where(applies, landed, mean))

        def passed_on(innovation: Array) -> Array:
            return correlate(factor, correlate(factor, jnp.where(applies, innovation, 0)))

        # With one floor, the rest of the noise is independent of where that coordinate landed, and so may see it.
        seen = jnp.where(has_floor.sum() == 1, at.diffusion(time, (y + landed) / 2), sigma)
        shock = sigma * passed_on((landed - mean) / spread) + seen * (draws - passed_on(draws))
        ahead = jnp.where(applies, landed, line.mean + line.damping * jnp.sqrt(h) * shock)
        return jnp.where(applies, landed, self._corrected(at, line, time, ahead))


def _with_mean_one(psi: Array, draws: Array) -> Array:
    """A number that is not negative, has variance psi, and rises with a standard normal draw."""
    square = 2 / psi - 1 + root(2 / psi * (2 / psi - 1))
    quadratic = (root(square) + draws) ** 2 / (1 + square)
    exponential = (psi + 1) / 2 * jnp.maximum(-jnp.log((psi + 1) / 4 * erfc(draws * 0.5**0.5)), 0)
    return jnp.where(psi <= _CRITICAL_PSI, quadratic, exponential)
