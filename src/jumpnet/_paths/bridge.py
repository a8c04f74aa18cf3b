"""A Brownian path as a dyadic bridge, so that every level with one seed follows the same path."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .._variates import normals
from .model import Model
from .noise import Noise

MAX_LEVEL = 14
# How many nodes draw from the Sobol net.
BRIDGE_DRAWS = 15


def brownian_bridge(
    model: Model, noise: Noise, level: Any, mirror: Any, segments: int, draws: int = BRIDGE_DRAWS
) -> tuple[Callable[..., Any], Array]:
    """A function for each cell's uncorrelated increments over a unit of time, in order, and an empty stack.

    The stack holds the increment of the whole segment, which the caller puts first, and then the right halves still
    to come, one for each depth. `mirror`, 1 or -1, multiplies the finest draws. The first `segments` segments share
    the Sobol draws.
    """
    stream = noise.stream(model.drivers, draws)

    def increments(segment: Any, cell: Array, stack: Array) -> tuple[Array, Array]:
        def split(depth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            whole, stack = carry
            node = (1 << depth) - 1 + (cell >> (level - depth))
            draw = jnp.where(segment < segments, node * segments + segment, (segment << MAX_LEVEL) + node)
            spread = jnp.where(depth == level - 1, mirror, 1) * lax.rsqrt((4 << depth).astype(whole.dtype))
            left = whole / 2 + spread * normals(*stream(draw))
            return left, lax.dynamic_update_index_in_dim(stack, whole - left, depth + 1, 0)

        depth = jnp.where(cell == 0, 0, level - lax.population_count((cell & -cell) - 1))
        return lax.fori_loop(depth, level, split, (lax.dynamic_index_in_dim(stack, depth, 0, keepdims=False), stack))

    return increments, jnp.zeros((MAX_LEVEL + 1, model.drivers, noise.paths))
