"""The exact step for a drift and a discount that are affine in the displacement, under constant noise.

The change of y, with the log discount as one more coordinate, solves dV = (g + M V) dt + S dW from V = 0. After a
time h it is normal, with mean Psi g and covariance Q:

    Psi = integral of exp(M s) ds,    Q = integral of exp(M s) S S' exp(M s)' ds.

Both come from a Taylor series over a short time, doubled until it is h. Paths lie on the last axis of every matrix.
"""

from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import STATIC, pytree
from ..._core.dependence import Form
from ..._core.variates import correlate, root
from ..lockstep import largest
from ..model_structure import Structure
from ..state import Coefficients, State
from .flow import Flow, JacobianDiagonal, JumpTimes

# With the norm of M h at most this, so many terms leave an error near 1e-14.
_SHORT = 1 / 16
_TERMS = 7
_MOST_DOUBLINGS = 60
# The matrices cost d^3. Beyond these dimensions, for a block and for each path, steps are cheaper.
_MOST_SHARED = 32
_MOST_FOR_EACH = 4


@pytree
@dataclass(frozen=True, eq=False)
class GaussianFlow(Flow):
    """`is_shared` says that the paths of a block have the same M, S and h, so that the matrices are made once."""

    is_shared: bool = field(metadata=STATIC)

    @classmethod
    def for_model(cls, structure: Structure, jump_times: JumpTimes) -> Self | None:
        model = structure.model
        is_exact = structure.is_gaussian and structure.discount.form <= Form.AFFINE and jump_times.are_exact
        # For Ornstein-Uhlenbeck coordinates the exponential step is exact too, with no matrices.
        if not is_exact or structure.is_ornstein_uhlenbeck:
            return None
        is_shared = not jump_times.end_segments and model.contract.source is None and len(model.knots) == 2
        # Events can give paths different matrices.
        is_shared &= not model.contract.moves_x and not model.reads_memory(*model.dynamics)
        if model.dimension > (_MOST_SHARED if is_shared else _MOST_FOR_EACH):
            return None
        return cls(
            JacobianDiagonal.of(structure),
            drivers=model.dimension,
            is_exact=True,
            has_varying_discount=bool(structure.discount.varies),
            is_shared=is_shared,
        )

    @property
    def width(self) -> int:
        return 1 if self.is_shared else (self.drivers + 1) ** 2

    def cost(self, width: int) -> float:
        matrices = 10 * (self.drivers + 1) ** 3
        return super().cost(width) + (matrices / 100 + 20 if self.is_shared else matrices)

    def step(self, at: Coefficients, state: State, time: Array, h: Array, draws: Array) -> State:
        forcing = _velocity(at, time, state.y)
        at = at._replace(x=lax.stop_gradient(at.x))
        y = lax.stop_gradient(state.y)
        if self.is_shared:
            at = at.first_path()
            y = y[:, :1]
            h = h[:1]
        psi, covariance = _integrals(self._jacobian(at, time, y), _noise_covariance(at, time, y), h)
        factor = _cholesky(covariance)
        change = _apply(psi, forcing) + _apply(factor[:, :-1], draws)
        # What the state does not tell of the discount is normal, and its exponential has a known mean.
        log_discount = state.log_discount + change[-1] + factor[-1, -1] ** 2 / 2
        return state._replace(y=state.y + change[:-1], log_discount=log_discount)

    def _jacobian(self, at: Coefficients, time: Array, y: Array) -> Array:
        at = at.for_directional_derivatives()

        def column(direction: Array) -> Array:
            tangent = jnp.broadcast_to(direction[:, None], y.shape)
            return jax.jvp(lambda y: _velocity(at, time, y), (y,), (tangent,))[1]

        columns = jax.vmap(column, out_axes=1)(jnp.eye(len(y)))
        return jnp.pad(jnp.where(self.diagonal.is_moving[:, None], columns, 0), ((0, 0), (0, 1), (0, 0)))


def _velocity(at: Coefficients, time: Array, y: Array) -> Array:
    drift = at.drift(time, y)
    discount = at.discount(time, y)
    paths = max(drift.shape[-1], discount.shape[-1])
    return jnp.vstack([jnp.broadcast_to(drift, (len(y), paths)), -jnp.broadcast_to(discount, paths)])


def _noise_covariance(at: Coefficients, time: Array, y: Array) -> Array:
    loadings = at.diffusion(time, y)
    if loadings.ndim == 2:
        loadings = loadings[:, None] * correlate(at.model.correlation(**at.parameters), jnp.eye(len(y)))[..., None]
    return jnp.pad(_product(loadings, loadings.swapaxes(0, 1)), ((0, 1), (0, 1), (0, 0)))


def _product(left: Array, right: Array) -> Array:
    if left.shape[-1] == right.shape[-1] == 1:
        return (left[..., 0] @ right[..., 0])[..., None]
    return lax.optimization_barrier(sum(left[:, k, None] * right[k] for k in range(len(right))))


def _apply(matrix: Array, vectors: Array) -> Array:
    return matrix[..., 0] @ vectors if matrix.shape[-1] == 1 else _product(matrix, vectors[:, None])[:, 0]


def _integrals(jacobian: Array, noise: Array, h: Array) -> tuple[Array, Array]:
    """Psi and Q. The doubling carries exp(M h) less the identity, which keeps a short time's digits."""
    norm = jnp.nan_to_num(largest(jnp.abs(jacobian).sum(1) * h))
    doublings = jnp.clip(jnp.ceil(jnp.log2(norm / _SHORT)), 0, _MOST_DOUBLINGS).astype(jnp.int32)
    short = jnp.ldexp(h, -doublings)
    generator, noise = jnp.broadcast_arrays(jacobian * short, noise * short)
    identity = jnp.broadcast_to(jnp.eye(len(generator))[..., None], generator.shape)

    def horner(done: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        phi, covariance = sums
        order = _TERMS + 1 - done
        half = _product(generator, covariance)
        return identity + _product(generator, phi) / order, noise + (half + half.swapaxes(0, 1)) / order

    def double(_: Array, parts: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        growth, psi, covariance = parts
        transition = identity + growth
        carried = _product(_product(transition, covariance), transition.swapaxes(0, 1))
        return 2 * growth + _product(growth, growth), 2 * psi + _product(growth, psi), covariance + carried

    phi, covariance = lax.fori_loop(0, _TERMS, horner, (identity, noise))
    _, psi, covariance = lax.fori_loop(0, doublings, double, (_product(generator, phi), phi * short, covariance))
    return psi, covariance


def _cholesky(covariance: Array) -> Array:
    """A lower factor of a matrix that may be singular: a pivot that is only rounding gives a column of zeros."""
    size = len(covariance)
    rounding = 4 * size * jnp.finfo(covariance.dtype).eps

    def eliminate(rest: Array, index: Array) -> tuple[Array, Array]:
        pivot = rest[index, index]
        is_null = pivot <= rounding * covariance[index, index]
        column = jnp.where(is_null | (jnp.arange(size) < index)[:, None], 0, rest[index] / root(pivot))
        return rest - column[:, None] * column, column

    return lax.scan(eliminate, covariance, jnp.arange(size))[1].swapaxes(0, 1)
