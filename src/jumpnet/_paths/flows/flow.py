"""The interface of a step between jumps, and the linear part of the drift, which steps integrate exactly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import STATIC, pytree
from ..._core.dependence import Form
from ..model_structure import Coordinates, Structure
from ..state import Coefficients, State


class JumpTimes(NamedTuple):
    """What the choice of a flow needs to know of the process that places the jumps."""

    are_exact: bool
    # If so, the length of a step differs from path to path.
    end_segments: bool


@pytree
@dataclass(frozen=True, eq=False)
class JacobianDiagonal:
    """The derivative of each coordinate's drift in that coordinate, for those that read no other one that moves.

    `is_own` marks them, or is None if there are none. `is_uniform` says that all paths have the same derivatives.
    """

    is_own: Coordinates | None
    is_affine: Coordinates
    is_moving: Coordinates
    is_uniform: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, structure: Structure) -> Self:
        is_own = structure.has_own_feedback
        return cls(
            is_own=is_own if is_own.any() else None,
            is_affine=structure.drift.form <= Form.AFFINE,
            is_moving=structure.is_moving,
            is_uniform=bool(structure.is_linear[is_own].all()),
        )

    def __call__(self, at: Coefficients, time: Array, y: Array) -> Array:
        if self.is_own is None:
            return jnp.zeros((len(y), 1))
        if self.is_uniform:
            at = at._replace(x=lax.stop_gradient(at.x)).first_path()
            y = jnp.zeros((len(y), 1))
        at = at.for_directional_derivatives()
        direction = jnp.broadcast_to(self.is_moving[:, None], y.shape).astype(y.dtype)
        diagonal = jax.jvp(lambda y: at.read(at.model.drift, time, y), (y,), (direction,))[1]
        # Under a curved drift any linear part gives a consistent step, so one that does not exist can be left out.
        return jnp.where(self.is_own[:, None] & (self.is_affine[:, None] | jnp.isfinite(diagonal)), diagonal, 0)


@dataclass(frozen=True, eq=False)
class Flow(ABC):
    """`drivers` counts the normals that a step takes. `is_exact` says that a step of any length has the true law."""

    diagonal: JacobianDiagonal
    drivers: int = field(metadata=STATIC)
    is_exact: bool = field(metadata=STATIC)
    has_varying_discount: bool = field(metadata=STATIC)

    @classmethod
    @abstractmethod
    def for_model(cls, structure: Structure, jump_times: JumpTimes) -> Self | None:
        """The flow for a model with this structure, or None if it does not apply. `flow_choice.FLOWS` are asked."""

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
