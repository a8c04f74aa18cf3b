"""A Brownian path as a dyadic bridge, so that every level with one seed follows the same path."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .._core.variates import normals
from .noise import Noise

# A draw's number is 32 bits: this many for the node or cell, and the rest for the segment.
MAX_LEVEL = 16
# How many nodes draw from the Sobol net.
BRIDGE_DRAWS = 15


def normal_stream(noise: Noise, drivers: int, draws: int) -> Callable[[Array | int], Array]:
    """A function from a draw's number to independent normals, (drivers, paths). There may be no drivers."""
    if not drivers:
        return lambda _: jnp.zeros((0, noise.paths))
    stream = noise.stream(drivers, draws)
    return lambda number: normals(*stream(number))


def split_normal(whole: Array, share: Array, fresh: Array) -> tuple[Array, Array]:
    """The increments over a share s of an interval and over the rest, given the whole one's. All have variance one.

    They are sqrt(s) W + sqrt(1 - s) Z and sqrt(1 - s) W - sqrt(s) Z, for the whole one W and a fresh normal Z.
    """
    first = jnp.sqrt(share)
    second = jnp.sqrt(1 - share)
    return first * whole + second * fresh, second * whole - first * fresh


class BrownianBridge:
    """The increments over the 2^level cells of a segment, in order, for a segment of length one.

    By Levy's construction, the left half of a piece of length h with increment W has W / 2 + sqrt(h / 4) Z.
    A stack holds the increment of the whole segment, and then the right halves still to come, one for each depth.
    `antithetic`, 1 or -1, multiplies the finest draws. The first `segments` segments share the Sobol draws.
    """

    def __init__(
        self,
        noise: Noise,
        drivers: int,
        level: Array,
        antithetic: Array | int,
        segments: int,
        draws: int = BRIDGE_DRAWS,
    ) -> None:
        self._normals = normal_stream(noise, drivers, draws)
        self._level = level
        self._antithetic = antithetic
        self._segments = segments
        self.empty_stack = jnp.zeros((MAX_LEVEL + 1, drivers, noise.paths))

    def increments(self, segment: Array | int, cell: Array, stack: Array) -> tuple[Array, Array]:
        """One cell's uncorrelated increments, and the stack for the next cell."""
        level = self._level

        def halve(depth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            whole, stack = carry
            node = (1 << depth) - 1 + (cell >> (level - depth))
            number = jnp.where(segment < self._segments, node * self._segments + segment, (segment << MAX_LEVEL) + node)
            sign = jnp.where(depth == level - 1, self._antithetic, 1)
            spread = sign * lax.rsqrt((4 << depth).astype(whole.dtype))
            left = whole / 2 + spread * self._normals(number.astype(jnp.uint32))
            return left, lax.dynamic_update_index_in_dim(stack, whole - left, depth + 1, 0)

        depth = jnp.where(cell == 0, 0, level - lax.population_count((cell & -cell) - 1))
        whole = lax.dynamic_index_in_dim(stack, depth, 0, keepdims=False)
        return lax.fori_loop(depth, level, halve, (whole, stack))
