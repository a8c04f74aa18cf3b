"""Reductions over all the paths that run together. A loop whose length is one of these stays a scalar loop."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

# The axis over which a kernel maps blocks of paths.
BLOCKS = "blocks"

_Carry = TypeVar("_Carry")


def largest(value: Array) -> Array:
    return lax.pmax(value.max(), BLOCKS)


def anywhere(holds: Array) -> Array:
    return largest(holds.astype(jnp.int32)) > 0


def for_each_block(carry: _Carry) -> _Carry:
    """The same values, for the start of a loop. JAX would else trace it again on finding that blocks come to differ."""
    never = lax.axis_index(BLOCKS) < 0
    return jax.tree.map(lambda part: jnp.where(never, jnp.zeros_like(part), part), carry)
