"""The Brownian motion within a run of intervals, given its increment over the whole run.

It is a straight line plus a bridge. A block of paths shares one bridge, and each path takes it with a random sign, so
each has the right law, and nearly all the draws are saved. The paths of a block then depend on each other, but blocks
do not. That adds little variance unless most paths graze a barrier within the same run.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Float
from .._core.variates import correlate, normal, root
from .bridge import MAX_LEVEL
from .noise import Noise
from .state import Leg


class Node(NamedTuple):
    """A place in a run: how many of its intervals have ended, the time since it began, and the bridge."""

    intervals: Array
    elapsed: Array
    bridge: Float[Array, " d"]


class RunBridge:
    """`elapsed` and `values` are the time and the bridge at the end of each interval."""

    def __init__(self, noise: Noise, leg: Leg, factor: Array | None) -> None:
        drivers = len(leg.increment)
        longest = len(leg.spans)
        self._leg = leg
        self._factor = factor
        self._within = noise.stream(drivers, 0, lead=False)
        draws = normal(noise.stream(drivers * longest, 0, lead=False)(0).bulk[:, 0]).reshape(drivers, longest)
        running_sum = np.tri(longest, dtype=leg.spans.dtype).T
        self.elapsed = leg.spans @ running_sum
        span = jnp.maximum(self.elapsed[-1], 1e-30)
        moves = correlate(factor, lax.optimization_barrier(draws)) * root(leg.spans)
        walk = lax.optimization_barrier(moves) @ running_sum
        self._moves = moves - walk[:, -1:] * leg.spans / span
        self.values = walk - walk[:, -1:] * self.elapsed / span
        self.velocity = correlate(factor, leg.increment) * lax.rsqrt(span)
        self.sign = jnp.where(noise.stream(1, 0, lead=False)(0).lead >> 31, 1.0, -1.0)

    def node(self, number: Array, level: Array) -> Node:
        """One of the 2^level + 1 that cut the run into parts with equal numbers of intervals, whole or not.

        Within an interval it is Levy's construction, so all levels follow the same path.
        """
        leg = self._leg
        place = number * leg.intervals
        ended = place >> level
        interval = jnp.minimum(ended, len(leg.spans) - 1)
        share = (place - (interval << level)) / (1 << level)

        def refine(depth: Array, total: Array) -> Array:
            part, within = jnp.divmod(share * (1 << depth), 1)
            draw = (interval << (MAX_LEVEL + 1)) + (1 << depth) + part.astype(jnp.int32)
            tent = jnp.minimum(within, 1 - within) * lax.rsqrt(1.0 * (1 << depth))
            return total + tent * normal(self._within(draw).bulk[:, :1])

        detail = lax.fori_loop(jnp.int32(0), level, refine, jnp.zeros((len(self.values), 1)))
        detail = correlate(self._factor, detail)[:, 0] * root(leg.spans[interval])
        elapsed = self.elapsed[interval] - (1 - share) * leg.spans[interval]
        return Node(ended, elapsed, self.values[:, interval] - (1 - share) * self._moves[:, interval] + detail)
