"""Counting jumps, and weighting the ones that were forced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from ..._core.variates import uniform

# The axis over which a kernel maps blocks of paths. Loops reduce their trip counts over it, to stay scalar.
BLOCKS = "blocks"
_STRIDE = 8


def log_ratio(true: Array, simulated: Array) -> Array:
    """What one jump adds to its path's log weight."""
    return jnp.log(jnp.where(true < simulated, true / simulated, 1))


def largest(value: Array) -> Array:
    """Over all the paths that run together."""
    return lax.pmax(value.max(), BLOCKS)


def anywhere(holds: Array) -> Array:
    return largest(holds.astype(jnp.int32)) > 0


def busiest(mean: float) -> float:
    """About the most jumps on any of the paths that run together, which all the others wait for."""
    return mean + 3 * mean**0.5 + min(30 * mean, 1)


def poisson_window(mean: float) -> int:
    """How many counts the table in `poisson` must span. It comes in few sizes, so that other means seldom compile."""
    window = 32
    while special.pdtrc(np.floor(max(mean - 7 * mean**0.5, 0)) + window - 1, mean) > 2.0**-33:
        window *= 4
    return window


def poisson(mean: Array, bits: Array, window: int) -> Array:
    """Counts by inversion, from upper-tail sums over a window around the mean, so that nothing underflows.

    `mean` broadcasts against `bits`. A mean too large for the window gives NaN: counts are never capped.
    """
    mean, offsets = mean[..., None], np.arange(window)
    if window <= 32:
        first = jnp.zeros_like(mean)
        chances = jnp.exp(offsets * jnp.log(jnp.maximum(mean, 1e-37)) - mean - special.gammaln(offsets + 1))
        tails = lax.optimization_barrier(chances) @ np.tri(window, k=-1)
    else:
        first = jnp.floor(jnp.maximum(mean - 7 * jnp.sqrt(mean), 0))
        ratios = jnp.log(jnp.maximum(mean, 1e-37) / (first + np.maximum(offsets, 1))) * (offsets > 0)
        chances = jax.nn.softmax(jnp.cumsum(ratios, -1), -1)
        tails = jnp.roll(lax.cumsum(chances, chances.ndim - 1, reverse=True), -1, -1) * (offsets < window - 1)
    fits = (mean[..., 0] >= 0) & (chances[..., -1] < 1e-8) & (mean[..., 0] < first[..., 0] + window)
    tails, draws = lax.optimization_barrier((jnp.moveaxis(tails, -1, 0), uniform(bits)))
    needed = largest((tails.max(tuple(range(1, tails.ndim))) >= draws.min()).sum())

    def count(index: Array, counts: Array) -> Array:
        for tail in lax.dynamic_slice_in_dim(tails, index * _STRIDE, _STRIDE):
            counts += draws < tail
        return counts

    start = jnp.broadcast_to(jnp.where(fits, first[..., 0], jnp.nan), draws.shape)
    return lax.fori_loop(0, -(-needed // _STRIDE), count, start)
