"""The general step: Heun's method with the drift's linear part integrated exactly, and Milstein's term.

With the drift f, the diagonal a of its Jacobian, and z = a h, it is ETD2RK (Cox and Matthews, 2002):

    ahead = y + h phi1(z) f(y) + sqrt(h phi1(2 z)) sigma Z,
    next  = ahead + h phi2(z) (f(ahead) - f(y) - a (ahead - y)),

where phi1(z) = (exp(z) - 1) / z and phi2(z) = (phi1(z) - 1) / z. However fast a coordinate reverts, the step is
stable. It is exact for Ornstein-Uhlenbeck coordinates, and for coefficients that change only at jumps.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import STATIC, pytree
from ..._core.variates import correlate
from ..model_structure import Structure
from ..state import Coefficients, State
from .flow import Flow, JacobianDiagonal, JumpTimes

# Below this |z| the quotients for phi1 and phi2 lose digits, and Taylor series take their place.
_SMALL_Z = 0.02


class Linearised(NamedTuple):
    """The drift at y with the diagonal of its Jacobian, and the factors of a step of length h."""

    y: Array
    drift: Array
    diagonal: Array
    # exp(z) - 1, h phi1(z), h phi2(z) and sqrt(phi1(2 z)).
    growth: Array
    first: Array
    second: Array
    damping: Array

    @property
    def mean(self) -> Array:
        return self.y + self.first * self.drift


@pytree
@dataclass(frozen=True, eq=False)
class ExponentialFlow(Flow):
    """The static fields say which terms of the step can be other than zero."""

    has_curved_drift: bool = field(metadata=STATIC)
    has_varying_noise: bool = field(metadata=STATIC)
    # Each coordinate's noise depends on that coordinate, and on no other that moves.
    has_local_noise: bool = field(metadata=STATIC)

    @classmethod
    def for_model(cls, structure: Structure, jump_times: JumpTimes) -> Self | None:
        """It applies to every model."""
        model = structure.model
        reads_own_coordinate = not model.has_matrix_diffusion and bool(structure.diffusion.is_own.all())
        return cls(
            JacobianDiagonal.of(structure),
            drivers=model.drivers if structure.is_noisy.any() else 0,
            is_exact=structure.is_ornstein_uhlenbeck,
            has_varying_discount=bool(structure.discount.varies),
            has_curved_drift=not structure.has_diagonal_drift,
            has_varying_noise=structure.has_varying_noise,
            has_local_noise=structure.has_varying_noise and reads_own_coordinate,
        )

    @property
    def weak_order(self) -> int | None:
        return 1 if self.has_varying_noise else 2

    def step(self, at: Coefficients, state: State, time: Array, h: Array, draws: Array) -> State:
        line = self._linearised(at, time, state.y, h)
        y = lax.optimization_barrier(self._displaced(at, line, time, h, draws))
        rate = at.discount(time, state.y)
        if self.has_varying_discount:
            rate = (rate + at.discount(time, y)) / 2
        return state._replace(y=y, log_discount=state.log_discount - h * rate)

    def _linearised(self, at: Coefficients, time: Array, y: Array, h: Array) -> Linearised:
        drift = at.drift(time, y)
        diagonal = self.diagonal(at, time, y)
        if self.diagonal.is_own is None:
            # The diagonal is all zeros.
            return Linearised(y, drift, diagonal, growth=diagonal, first=h, second=h / 2, damping=diagonal + 1)
        z = diagonal * h
        growth = jnp.expm1(z)
        is_small = jnp.abs(z) < _SMALL_Z
        divisor = jnp.where(is_small, 1, z)
        series = 1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)))
        phi1 = jnp.where(is_small, 1 + z * series, growth / divisor)
        phi2 = jnp.where(is_small, series, (phi1 - 1) / divisor)
        return Linearised(y, drift, diagonal, growth, h * phi1, h * phi2, jnp.sqrt(phi1 * (1 + growth / 2)))

    def _corrected(self, at: Coefficients, line: Linearised, time: Array, ahead: Array) -> Array:
        if not self.has_curved_drift:
            return ahead
        return ahead + line.second * (at.drift(time, ahead) - line.drift - line.diagonal * (ahead - line.y))

    def _displaced(self, at: Coefficients, line: Linearised, time: Array, h: Array, draws: Array) -> Array:
        if not self.drivers:
            return self._corrected(at, line, time, line.mean)
        sigma = at.diffusion(time, line.y)
        draws = correlate(at.model.correlation(**at.parameters), draws)
        shock = at.model.shock(sigma, draws)
        if self.has_local_noise:
            # Milstein's term, from a difference. Its mean is zero, and it makes levels follow each other closely.
            shock += (at.diffusion(time, line.y + sigma * jnp.sqrt(h)) - sigma) * (draws**2 - 1) / 2
        return self._corrected(at, line, time, line.mean + line.damping * jnp.sqrt(h) * shock)
