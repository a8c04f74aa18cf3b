"""Counting jumps, and forcing the rare ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from .._variates import uniform

# The axis over which a kernel maps blocks of paths. Loops reduce their trip counts over it, to stay scalar.
BLOCKS = "blocks"
# A term that would fire on fewer paths than this share is forced up to it, and the paths are reweighted.
# Otherwise a rare, large jump could be missed by every path, and leave no trace in the interval.
_RARE = 1 / 32
_STRIDE = 8


def forced(expected: Array, clocks: int) -> Array:
    """The expected count to simulate on each clock, in place of the true one."""
    return jnp.where(expected > 0, jnp.maximum(expected, _RARE / clocks), expected)


def log_ratio(true: Array, simulated: Array) -> Array:
    """What one jump adds to its path's log weight."""
    return jnp.log(jnp.where(true < simulated, true / simulated, 1))


def largest(value: Array) -> Array:
    return lax.pmax(value.max(), BLOCKS)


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
