"""The interface of a step between jumps, and the drift's slopes, which steps integrate exactly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import STATIC, pytree
from ..state import Coefficients, State


@pytree
@dataclass(frozen=True, eq=False)
class Slopes:
    """The derivative of each coordinate's drift in that coordinate, for those that read no other one that moves.

    `is_own` marks them, or is None if there are none. `is_uniform` says that all paths have the same slopes.
    """

    is_own: Any
    is_affine: Any
    is_moving: Any
    is_uniform: bool = field(metadata=STATIC)

    def __call__(self, at: Coefficients, time: Array, y: Array) -> Array:
        if self.is_own is None:
            return jnp.zeros((len(y), 1))
        if self.is_uniform:
            at = at._replace(x=lax.stop_gradient(at.x)).first_path()
            y = jnp.zeros((len(y), 1))
        at = at.for_directional_derivatives()
        direction = jnp.broadcast_to(self.is_moving[:, None], y.shape).astype(y.dtype)
        slopes = jax.jvp(lambda y: at.read(at.model.drift, time, y), (y,), (direction,))[1]
        # Under a curved drift any slope gives a consistent step, so one that does not exist can be left out.
        return jnp.where(self.is_own[:, None] & (self.is_affine[:, None] | jnp.isfinite(slopes)), slopes, 0)


@dataclass(frozen=True, eq=False)
class Flow(ABC):
    """`drivers` counts the normals that a step takes. `is_exact` says that a step of any length has the true law."""

    slopes: Slopes
    drivers: int = field(metadata=STATIC)
    is_exact: bool = field(metadata=STATIC)
    has_varying_discount: bool = field(metadata=STATIC)

    @abstractmethod
    def step(self, at: Coefficients, state: State, time: Array, h: Array, draws: Array) -> State:
        """The state after a time h, which may be 0, from independent standard normal `draws`."""

    @property
    def weak_order(self) -> int | None:
        """The order that the bias is expected to have, if any."""
        return 2

    @property
    def width(self) -> int:
        """The most numbers that a step holds at once for one path."""
        return 1

    def cost(self, width: int) -> float:
        """The work for one step of one path, whose coefficients hold this many numbers."""
        return (width + 2) * (3 if self.drivers else 1)
