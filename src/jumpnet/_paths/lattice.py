"""Coordinates that land on exact values, where a comparison must not depend on rounding.

In floating point, three jumps of 0.7 fall short of 2.1. A coordinate with no diffusion and jumps of a few fixed sizes
is on such a value with positive probability. So coefficients see the decimal that its user would write.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.dependence import Form, dependence
from .._core.kernels import precision
from .._core.programs import Program
from .._problem.equation import Problem
from .._problem.laws import Constant, Discrete

# A decimal is short if it has at most this many digits after the leading one of the start or of a jump.
_DIGITS = 9
# The relative rounding of a sum of some hundreds of jumps.
_ROUNDING = 3e-14
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
# Of a discrete law, only this many of the smallest outcomes are examined.
_OUTCOMES = 32


class Lattice(NamedTuple):
    """`units` has the size of the smallest jump for each such coordinate, and 0 for the others.

    `is_whole` says that all of them move by whole numbers alone, as the states of a Markov chain do.
    """

    units: np.ndarray
    is_whole: np.ndarray

    def is_exact_from(self, x: np.ndarray) -> bool:
        """Whether paths from these starts need no rounding, even in single precision."""
        return bool(self.is_whole) and not (x[:, self.units > 0] % 1).any()


def find_lattice(problem: Problem, drift: Program, diffusion: Program) -> Lattice | None:
    d = problem.dimension
    units = np.full(d, np.inf)
    is_whole = ~problem.geometric
    values = problem.scalar_samples[len(problem.scalar_samples) // 2]
    for index in range(len(problem.jumps)):
        size = problem.function(problem.size(index), "t", "x", "z")
        shape = problem.mark_shape(index)
        uses = problem.program(size, z=shape).uses
        law = problem.marks(index, **values)
        if isinstance(law, Discrete):
            marks = law.values[np.argsort(np.abs(law.values).max(1))[:_OUTCOMES]]
            is_whole &= len(law.values) <= _OUTCOMES
        elif isinstance(law, Constant) or "z" not in uses:
            marks = law.support()[1][None]
        else:
            continue
        is_whole &= uses <= {"z"} and not problem.jumps[index].marks.has_functions
        for mark in marks:
            z = np.broadcast_to(mark, shape or 1).reshape(shape)
            with precision(np.float64):
                moves = np.abs(np.asarray(size(t=np.float64(problem.horizon), x=np.ones(d), z=z, **values)))
            units = np.where(moves > 0, np.minimum(units, moves), units)
            is_whole &= moves % 1 == 0
    if np.isinf(units).all():
        return None

    def is_zero(program: Program) -> np.ndarray:
        return dependence(program, np.full(d, Form.OTHER)).is_zero

    # A drift that pulls a coordinate toward a value leaves it near that value, and not on it.
    is_pulled = dependence(drift, np.where(np.isfinite(units), Form.OTHER, Form.FIXED)).varies
    units = np.where(is_zero(diffusion) & ~is_pulled & np.isfinite(units), units, 0)
    return Lattice(units, np.asarray((is_whole & is_zero(drift))[units > 0].all())) if units.any() else None


def snapped(state: Array, x: Array, units: np.ndarray, is_geometric: np.ndarray) -> Array:
    """The state, where a coordinate with a unit is put on a short decimal if only rounding can have kept it off."""
    size = jnp.maximum(jnp.abs(lax.stop_gradient(x)), units)
    places = jnp.clip(jnp.nan_to_num(_DIGITS - jnp.floor(jnp.log10(size))), 0, len(_POWERS_OF_TEN) - 1)
    scale = jnp.asarray(_POWERS_OF_TEN)[places.astype(jnp.int32)]
    # XLA would divide by a broadcast number through its reciprocal, which is not exact.
    scale = lax.optimization_barrier(jnp.broadcast_to(scale, state.shape))
    change = jnp.round(state * scale) / scale - state
    rounding = _ROUNDING * jnp.maximum(jnp.abs(state), size * ~is_geometric)
    applies = (units > 0) & (jnp.abs(change) <= rounding) & (state != x)
    return state + lax.stop_gradient(jnp.where(applies, change, 0))
