"""Counting jumps, and weighting the ones that were forced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from ..._core.variates import uniform
from ..lockstep import largest

SMALLEST_WINDOW = 32
# A window starts this many standard deviations below the mean.
_DEVIATIONS = 7
# The least uniform draw. A tail with less probability than this is never reached.
_LEAST_DRAW = 2.0**-33
# A window whose last count is more likely than this is too short for its mean.
_MOST_AT_EDGE = 1e-8
# How many counts each round of the inversion compares.
_STRIDE = 8


def log_ratio(true: Array, simulated: Array) -> Array:
    """What one jump adds to its path's log weight: log(true / simulated), by Girsanov's theorem."""
    return jnp.log(jnp.where(true < simulated, true / simulated, 1))


def busiest(mean: float) -> float:
    """About the most jumps on any of the paths that run together, which all the others wait for."""
    return mean + 3 * mean**0.5 + min(30 * mean, 1)


def poisson_window(mean: float) -> int:
    """How many counts the table in `poisson` must span. It comes in few sizes, so that other means seldom compile."""
    first = np.floor(max(mean - _DEVIATIONS * mean**0.5, 0))
    window = SMALLEST_WINDOW
    while special.pdtrc(first + window - 1, mean) > _LEAST_DRAW:
        window *= 4
    return window


def poisson(mean: Array, bits: Array, window: int) -> Array:
    """Counts by inversion, from upper-tail sums over a window around the mean, so that nothing underflows.

    `mean` broadcasts against `bits`. A mean too large for the window gives NaN: counts are never capped.
    """
    mean = mean[..., None]
    offsets = np.arange(window)
    if window <= SMALLEST_WINDOW:
        first = jnp.zeros_like(mean)
        chances = jnp.exp(offsets * jnp.log(jnp.maximum(mean, 1e-37)) - mean - special.gammaln(offsets + 1))
        tails = lax.optimization_barrier(chances) @ np.tri(window, k=-1)
    else:
        first = jnp.floor(jnp.maximum(mean - _DEVIATIONS * jnp.sqrt(mean), 0))
        ratios = jnp.log(jnp.maximum(mean, 1e-37) / (first + np.maximum(offsets, 1))) * (offsets > 0)
        chances = jax.nn.softmax(jnp.cumsum(ratios, -1), -1)
        tails = jnp.roll(lax.cumsum(chances, chances.ndim - 1, reverse=True), -1, -1) * (offsets < window - 1)
    fits = (mean[..., 0] >= 0) & (chances[..., -1] < _MOST_AT_EDGE) & (mean[..., 0] < first[..., 0] + window)
    tails, draws = lax.optimization_barrier((jnp.moveaxis(tails, -1, 0), uniform(bits)))
    needed = largest((tails.max(tuple(range(1, tails.ndim))) >= draws.min()).sum())

    def count(index: Array, counts: Array) -> Array:
        for tail in lax.dynamic_slice_in_dim(tails, index * _STRIDE, _STRIDE):
            counts += draws < tail
        return counts

    start = jnp.broadcast_to(jnp.where(fits, first[..., 0], jnp.nan), draws.shape)
    return lax.fori_loop(0, -(-needed // _STRIDE), count, start)
