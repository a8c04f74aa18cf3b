"""Reductions over all the paths that run together. A loop whose length is one of these stays a scalar loop."""

import jax.numpy as jnp
from jax import Array, lax

# The axis over which a kernel maps blocks of paths.
BLOCKS = "blocks"


def largest(value: Array) -> Array:
    return lax.pmax(value.max(), BLOCKS)


def anywhere(holds: Array) -> Array:
    return largest(holds.astype(jnp.int32)) > 0
