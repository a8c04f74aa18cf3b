"""SOAP (Vyas et al., 2024): Adam (Kingma and Ba, 2015) in the eigenbases of each weight matrix's gradient covariances.

For gradients G, let the columns of L and R be the eigenvectors of running sums of G G' and of G' G. Adam's moments are
those of L' G R, and its update U is rotated back as L U R'.

On these small, smooth regressions it reaches an error several times below Adam's in the same time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .fitted import Tensor

# Adam's beta_1 and beta_2. The covariances decay as the second moment does.
_FIRST_DECAY = 0.95
_SECOND_DECAY = 0.99
# Adam's epsilon.
_EPSILON = 1e-14
# A longer side keeps the standard basis, so that nothing is d x d.
_LONGEST = 256

# A square matrix for the rows and one for the columns. None stands for a side that keeps the standard basis.
Sides = tuple[Tensor | None, ...]


class Moments(NamedTuple):
    """The optimiser's state for a matrix, or a stack of them. `first` and `second` are in the rotated basis."""

    first: Tensor
    second: Tensor
    covariances: Sides
    bases: Sides


def start(weights: np.ndarray) -> Moments:
    def identities(scale: float) -> Sides:
        scales = np.full((*weights.shape[:-2], 1, 1), scale, np.float32)
        return tuple(scales * np.eye(n, dtype=np.float32) if 1 < n <= _LONGEST else None for n in weights.shape[-2:])

    return Moments(0 * weights, 0 * weights, covariances=identities(0), bases=identities(1))


def _rotate(matrix: Tensor, bases: Sides, back: bool = False) -> Tensor:
    """L' matrix R, or `back`, L matrix R'."""
    left, right = bases
    if left is not None:
        matrix = (left if back else left.mT) @ matrix
    if right is not None:
        matrix = matrix @ (right.mT if back else right)
    return matrix


def direction(moments: Moments, gradient: Array, step: Array) -> tuple[Tensor, Moments]:
    """The update for step number `step`, from 1, at a learning rate of one."""
    rotated = _rotate(gradient, moments.bases)
    first = _FIRST_DECAY * moments.first + (1 - _FIRST_DECAY) * rotated
    second = _SECOND_DECAY * moments.second + (1 - _SECOND_DECAY) * rotated**2
    unbiased_first = first / (1 - _FIRST_DECAY**step)
    unbiased_second = second / (1 - _SECOND_DECAY**step)
    update = unbiased_first / (jnp.sqrt(unbiased_second) + _EPSILON)
    covariances = tuple(
        None if old is None else _SECOND_DECAY * old + factor @ factor.mT
        for old, factor in zip(moments.covariances, (gradient, gradient.mT), strict=True)
    )
    return _rotate(update, moments.bases, back=True), Moments(first, second, covariances, moments.bases)


def _eigenvectors(covariance: Array) -> Array:
    # One matrix at a time: on a CPU, a batch would wait for the thread pool from inside it.
    if covariance.ndim > 2:
        return jax.lax.map(_eigenvectors, covariance)
    normalised = covariance / (covariance.max() + 1e-36)
    return jnp.linalg.eigh(normalised, symmetrize_input=False).eigenvectors


def refresh(moments: Moments) -> Moments:
    """New bases, with both moments carried over to them."""
    bases = jax.tree.map(_eigenvectors, moments.covariances)
    changes = jax.tree.map(lambda old, new: old.mT @ new, moments.bases, bases)
    # Second moments change with the squares of the coefficients, as the variances of uncorrelated entries do.
    second = _rotate(moments.second, jax.tree.map(jnp.square, changes))
    first = _rotate(moments.first, changes)
    return Moments(first, second, moments.covariances, bases)
