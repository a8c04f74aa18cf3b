"""What a step needs to know of each barrier: its margins, how fast they vary, and whether one step is exact."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import STATIC, pytree
from ..._core.programs import Program
from ..._core.variates import correlate
from ..model_structure import Structure
from ..traced_contract import Action
from .margins import GATE, SEVERAL, Margins, margins

# A hit is put this share of the way past the barrier, so that a comparison in `pay` or `set` sees which one it is.
_PAST = 1e-3


@pytree
@dataclass(frozen=True, eq=False)
class Barrier:
    """`variances` are the margins' for a unit of time, or None if no noise reaches them.

    `landing` is the likeliest displacement onto the nearest barrier, or None if nothing reads the state at the hit.
    """

    action: Action
    margins: Program
    variances: Program | None
    landing: Program | None
    # One step of any length has the true law, if the flow's step has.
    is_exact: bool = field(metadata=STATIC)
    # A path with no noise could cross it and come back within a step, and leave no sign at the ends.
    may_be_skipped: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, structure: Structure, action: Action) -> Self:
        geometry = _Geometry(structure, action)
        has_noise = bool(structure.on(geometry.condition, structure.is_noisy).varies)
        is_straight = geometry.are_flat and not structure.drift.varies.any() and "t" not in geometry.condition.uses
        return cls(
            action,
            geometry.program,
            variances=geometry.traced(geometry.variances) if has_noise else None,
            landing=geometry.traced(geometry.landing) if has_noise and action.effects_use("x") else None,
            is_exact=is_straight and _is_exact(structure, action, geometry.coordinates, has_noise),
            may_be_skipped=not has_noise and not is_straight,
        )


def nearest(values: Array) -> Array:
    """One margin for the whole condition, from a matrix of them on the first two axes."""
    return values.max(1).min(0)


def _is_exact(structure: Structure, action: Action, coordinates: np.ndarray, has_noise: bool) -> bool:
    """For flat margins under a constant drift: whether the chance of a hit is exact, and its time does not matter."""
    model = structure.model
    read = coordinates[coordinates != GATE]
    are_independent = model.is_uncorrelated and SEVERAL not in read and len(np.unique(read)) == len(read)
    are_alone = ((coordinates != GATE).sum(1) <= 1).all()
    if len(model.contract.barriers) > 1 or not are_alone or (len(read) > 1 and not (are_independent and has_noise)):
        return False
    if structure.discount.varies or action.effects_use(*action.memory):
        return False
    if any(structure.dynamics_use(name) for name in action.memory):
        return False
    if not action.stops and action.effects_use("t", "x"):
        return False
    if any(structure.on(program, structure.is_noisy).varies.any() for program in action.effects):
        return False
    # Without noise, the time and the place of the hit follow from the ends of the step.
    is_discounted = action.pay is not None and not structure.has_no_discount
    return not has_noise or not (is_discounted or action.effects_use("t", "x"))


class _Geometry:
    """Functions of one point, which become programs."""

    def __init__(self, structure: Structure, action: Action) -> None:
        assert action.when is not None
        self._structure = structure
        self._model = structure.model
        self.condition = action.when
        found: list[Margins] = []

        def values(**arguments: Array) -> Array:
            found.append(margins(self.condition, structure.forms(structure.is_moving), arguments))
            return found[0].values

        self.program = self.traced(values)
        self.coordinates = found[0].coordinates
        self.are_flat = found[0].are_flat

    def traced(self, function: Callable[..., Array]) -> Program:
        return self._structure.problem.program(function, self._model.knots.dtype)

    def _of_displacement(self, x: Array, arguments: dict[str, Array]) -> Callable[[Array], Array]:
        """The margins, to first order in a displacement from x."""
        scale = jnp.where(self._model.geometric, x, 1)
        return lambda y: self.program(**arguments, x=x + scale * y)

    def _loadings(self, slopes: Array, sigma: Array, arguments: dict[str, Array]) -> Array:
        """On independent Brownian motions, (drivers, n), for slopes of shape (n, d)."""
        if self._model.has_matrix_diffusion:
            return (slopes @ sigma).T
        return correlate(self._model.correlation(**arguments), (slopes * sigma).T)

    def variances(self, x: Array, **arguments: Array) -> Array:
        sigma = self._model.diffusion(**arguments, x=x)
        could_overflow = any(step.name == "exp" for step in self.condition.code.steps)
        if self.are_flat and self._structure.is_moving.all() and not could_overflow:
            # The slopes are the same everywhere, so paths need not each work them out.
            x = jnp.ones_like(x)
        function = self._of_displacement(x, arguments)
        zero = jnp.zeros_like(x)
        if SEVERAL not in self.coordinates and not self._model.has_matrix_diffusion:
            return jax.jvp(function, (zero,), (sigma,))[1] ** 2
        slopes = jax.jacrev(function)(zero).reshape(-1, len(x))
        return (self._loadings(slopes, sigma, arguments) ** 2).sum(0).reshape(self.coordinates.shape)

    def landing(self, x: Array, **arguments: Array) -> Array:
        """-m S g / (g' S g), for the nearest margin m, its slope g, and the covariance S."""
        sigma = self._model.diffusion(**arguments, x=x)
        function = self._of_displacement(x, arguments)
        margin, slope = jax.value_and_grad(lambda y: nearest(function(y)))(jnp.zeros_like(x))
        loadings = self._loadings(slope[None], sigma, arguments)
        if self._model.has_matrix_diffusion:
            direction = sigma @ loadings[:, 0]
        else:
            direction = sigma * correlate(self._model.correlation(**arguments), loadings)[:, 0]
        shift = -(margin + _PAST * jnp.abs(margin)) * direction / (loadings**2).sum()
        return jnp.where(jnp.abs(shift) < np.inf, shift, 0)
