"""From 32 random bits to uniform, normal and correlated normal numbers. Paths lie on the last axis."""

import functools
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from .arrays import Array, EitherArray, Float, Int, jnp, lax, namespace

# Up to this many rows, XLA's CPU backend combines them several times faster one by one than in a reduction.
FEW_ROWS = 8

_Array = TypeVar("_Array", bound=EitherArray)

# A rational fit of the normal quantile in s = sqrt(-log p) - sqrt(log 2), within 8e-10 for 2^-33 <= p <= 1/2.
# It has no branch, so it vectorises, and it takes the tail's probability itself, which keeps the tails exact.
_NUMERATOR = (0.0631074174080686, 0.7989189004695696, 3.026109874206005, 4.371592812346255, 2.0869048605157348, 0.0)
_DENOMINATOR = (0.04460845387694979, 0.5287479244363796, 1.8018887988311723, 2.3267658915323635, 1.0)
_SQRT_LOG_2 = 0.8325546111576977
# An eigenvalue this far below zero is taken for rounding. A lower one, at some value of a parameter, must show as NaN.
_EIGENVALUE_ROUNDING = 1e-4


def uniform(bits: Array) -> Array:
    """In (0, 1], with full relative precision near 0. `uniform(~bits)` is one minus it."""
    return (bits.astype(float) + 0.5) * 2.0**-32


def normal(bits: Array) -> Array:
    """Standard normal, increasing in `bits`. The top bit is the sign and the rest fold into the tail."""
    signed = lax.bitcast_convert_type(bits, jnp.int32)
    tail = ((signed ^ (signed >> 31)).astype(float) + 0.5) * 2.0**-32
    s = jnp.sqrt(-jnp.log(tail)) - _SQRT_LOG_2
    # Horner's rule.
    numerator = _NUMERATOR[0] * s + _NUMERATOR[1]
    denominator = _DENOMINATOR[0] * s + _DENOMINATOR[1]
    for coefficient in _NUMERATOR[2:]:
        numerator = numerator * s + coefficient
    for coefficient in _DENOMINATOR[2:]:
        denominator = denominator * s + coefficient
    return jnp.where(signed < 0, numerator, -numerator) / denominator


def far_normal(chance: EitherArray) -> EitherArray:
    """The number that a standard normal exceeds with this probability."""
    if namespace(chance) is np:
        return np.vectorize(lambda p: -NormalDist().inv_cdf(p))(chance)
    from jax.scipy.special import ndtri

    return -ndtri(chance)


def root(value: Array) -> Array:
    """The square root of the positive part, with derivative 0 rather than NaN at 0."""
    return jnp.where(value <= 0, 0, jnp.sqrt(jnp.where(value <= 0, 1, value)))


def normals(lead: Int[Array, " paths"], bulk: Int[Array, "n paths"]) -> Float[Array, "n paths"]:
    """Independent normals, one for each row of `bulk`, whose average comes from `lead` alone.

    The average is the first principal component under equal correlations, and what baskets depend on most,
    so it gets one of the best Sobol dimensions. With n rows: z_i = e_i - mean(e) + e_lead / sqrt(n).
    """
    # The barriers make XLA store the draws once, in a vectorised loop, and not recompute them inside reductions.
    if len(bulk) == 1:
        return lax.optimization_barrier(normal(lead))[None]
    draws = lax.optimization_barrier(normal(bulk))
    return draws + lax.optimization_barrier(normal(lead) * len(bulk) ** -0.5 - _mean(draws))


def _eigenvalue_root(value: _Array) -> _Array:
    xp = namespace(value)
    return xp.where(value < -_EIGENVALUE_ROUNDING, np.nan, xp.sqrt(xp.maximum(value, 0)))


def correlation_root(correlation: _Array, size: int) -> _Array:
    """The symmetric square root: a matrix, or for equal correlations the pair (a, b) of a I + b 11'/size."""
    xp = namespace(correlation)
    if correlation.ndim == 0:
        own = _eigenvalue_root(1 - correlation)
        common = _eigenvalue_root(1 + (size - 1) * correlation)
        return xp.stack([own, common - own])
    values, vectors = xp.linalg.eigh(correlation)
    return (vectors * _eigenvalue_root(values)) @ vectors.T


def correlate(factor: Array | None, draws: Array) -> Array:
    """Multiply by a `correlation_root`."""
    if factor is None:
        return draws
    if factor.ndim == 1:
        draws = lax.optimization_barrier(draws)
        return factor[0] * draws + factor[1] * _mean(draws)
    if len(draws) <= FEW_ROWS:
        draws = lax.optimization_barrier(draws)
        return functools.reduce(jnp.add, (column[:, None] * row for column, row in zip(factor.T, draws, strict=True)))
    return factor @ draws


def _mean(rows: Array) -> Array:
    if len(rows) > FEW_ROWS:
        return rows.mean(0)
    return functools.reduce(jnp.add, rows) / len(rows)


def least(rows: Array) -> Array:
    return rows.min(0) if len(rows) > FEW_ROWS else functools.reduce(jnp.minimum, rows)


def correlated_normals(factor: Array | None, lead: Array, bulk: Array) -> Array:
    """`correlate(factor, normals(lead, bulk))`, in one pass for equal correlations, where the average is known."""
    if factor is None or factor.ndim == 2:
        return correlate(factor, normals(lead, bulk))
    own = factor[0] * normals(lead, bulk)
    common = lax.optimization_barrier(factor[1] * normal(lead) * len(bulk) ** -0.5)
    return own + common
