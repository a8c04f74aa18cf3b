"""The time step for coordinates such as a variance, whose noise vanishes at a floor."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from .._variates import correlate, root
from .model import Model, over_paths


def floored_step(
    model: Model,
    parameters: dict[str, Array],
    time: Array,
    x: Array,
    y: Array,
    h: Array,
    increments: Array,
    drift: Callable[[Array], Array],
) -> Array:
    """A step that keeps square-root coordinates above their floor, with the right mean and variance.

    It is Andersen's quadratic-exponential scheme, for each coordinate whose noise vanishes at its floor while its
    drift points up. The other drivers follow the innovation that the scheme realised, which keeps the correlation.
    """

    def diffusion(y: Array) -> Array:
        return over_paths(model.diffusion, parameters, t=time, x=model.position(x, model.growth(y)))

    factor, has_floor = model.correlation(**parameters), (jnp.isfinite(model.floors) & ~model.geometric)[:, None]
    bottom = jnp.where(has_floor, model.floors[:, None] - x, y)
    slope = drift(y)
    mean = y + (slope + drift(y + slope * h)) * h / 2
    sigma, increments, height = diffusion((y + mean) / 2), correlate(factor, increments), mean - bottom
    # Just below the floor, so that rounding cannot leave a trace of noise.
    below = bottom - has_floor * (1e-6 * jnp.abs(bottom))
    applies = has_floor & (diffusion(below) == 0) & (drift(below) >= 0) & (y >= below) & (height > 0)
    applies &= sigma**2 * h > 1e-6 * height**2
    # Mean reversion damps a shock within its own step.
    damped = sigma * jnp.clip(1 + (drift(mean) - drift(below)) / height * h / 2, 0.5, 1.5)
    draws, psi = jnp.sign(sigma) * increments * lax.rsqrt(h), damped**2 * h / height**2
    square = 2 / psi - 1 + root(2 / psi * (2 / psi - 1))
    quadratic = (root(square) + draws) ** 2 / (1 + square)
    exponential = (psi + 1) / 2 * jnp.maximum(-jnp.log((psi + 1) / 4 * erfc(draws * 0.5**0.5)), 0)
    landed = bottom + height * jnp.where(psi <= 1.5, quadratic, exponential)
    landed = lax.optimization_barrier(jnp.where(applies, landed, mean))
    drawn, realised = (
        correlate(factor, correlate(factor, jnp.where(applies, part, 0)))
        for part in (increments, (landed - mean) / damped)
    )
    # With one floor, the rest of the noise is independent of where that coordinate landed, and so may see it.
    seen = jnp.where(has_floor.sum() == 1, diffusion((y + landed) / 2), sigma)
    ahead = jnp.where(applies, landed, y + slope * h + sigma * realised + seen * (increments - drawn))
    return jnp.where(applies, landed, ahead + (drift(ahead) - slope) * h / 2)
