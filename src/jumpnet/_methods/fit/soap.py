"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

On these small, smooth regressions it reaches an error several times below Adam's in the same time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MOMENTUM, _MEMORY = 0.95, 0.99
# A longer side keeps the standard basis, so that nothing is d x d.
_LONGEST = 256


class Moments(NamedTuple):
    """For a matrix, or a stack of them. `first` and `second` are in the rotated basis; a long side has none."""

    first: Array
    second: Array
    covariances: tuple[Array | None, ...]
    bases: tuple[Array | None, ...]


def start(weights: Any) -> Moments:
    def sides(scale: float) -> tuple[Any, ...]:
        ones = np.full((*weights.shape[:-2], 1, 1), scale, np.float32)
        return tuple(ones * np.eye(n, dtype=np.float32) if 1 < n <= _LONGEST else None for n in weights.shape[-2:])

    return Moments(0 * weights, 0 * weights, sides(0), sides(1))


def _rotate(matrix: Array, bases: tuple[Array | None, ...], back: bool = False) -> Array:
    left, right = bases
    if left is not None:
        matrix = (left if back else left.mT) @ matrix
    return matrix if right is None else matrix @ (right.mT if back else right)


def direction(moments: Moments, gradient: Array, step: Array) -> tuple[Array, Moments]:
    """The update for step number `step`, from 1, at a rate of one."""
    rotated = _rotate(gradient, moments.bases)
    first = _MOMENTUM * moments.first + (1 - _MOMENTUM) * rotated
    second = _MEMORY * moments.second + (1 - _MEMORY) * rotated**2
    update = first / (1 - _MOMENTUM**step) / (jnp.sqrt(second / (1 - _MEMORY**step)) + 1e-14)
    covariances = tuple(
        None if old is None else _MEMORY * old + side @ side.mT
        for old, side in zip(moments.covariances, (gradient, gradient.mT), strict=True)
    )
    return _rotate(update, moments.bases, back=True), Moments(first, second, covariances, moments.bases)


def refresh(moments: Moments) -> Moments:
    """New bases, with both moments carried over to them."""

    def basis(covariance: Array) -> Array:
        # One matrix at a time: on a CPU, a batch would wait for the thread pool from inside it.
        if covariance.ndim > 2:
            return jax.lax.map(basis, covariance)
        return jnp.linalg.eigh(covariance / (covariance.max() + 1e-36), symmetrize_input=False)[1]

    bases = jax.tree.map(basis, moments.covariances)
    turns = jax.tree.map(lambda old, new: old.mT @ new, moments.bases, bases)
    second = _rotate(moments.second, jax.tree.map(jnp.square, turns))
    return Moments(_rotate(moments.first, turns), second, moments.covariances, bases)
