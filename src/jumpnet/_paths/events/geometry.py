"""How the margins of a condition change as the state moves."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.programs import Program
from ..._core.variates import correlate
from ..model_structure import Structure
from ..traced_contract import Action
from .margins import GATE, SEVERAL, Margins, margins, nearest


class Geometry:
    """Functions of one point, which become programs. `program` gives the margins of an action's condition."""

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

    def slopes(self, x: Array, **arguments: Array) -> Array:
        """In the displacement, for margins that each read one moving coordinate."""
        direction = jnp.asarray(self._structure.is_moving, x.dtype)
        slopes = jax.jvp(self._of_displacement(x, arguments), (jnp.zeros_like(x),), (direction,))[1]
        return jnp.where((self.coordinates != GATE) & (jnp.abs(slopes) < np.inf), slopes, 0)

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

    def approach(self, x: Array, **arguments: Array) -> Array:
        """-S g / (g' S g), for the slope g of the nearest margin, and the covariance S."""
        sigma = self._model.diffusion(**arguments, x=x)
        function = self._of_displacement(x, arguments)
        slope = jax.grad(lambda y: nearest(function(y)))(jnp.zeros_like(x))
        loadings = self._loadings(slope[None], sigma, arguments)
        if self._model.has_matrix_diffusion:
            direction = sigma @ loadings[:, 0]
        else:
            direction = sigma * correlate(self._model.correlation(**arguments), loadings)[:, 0]
        return -direction / (loadings**2).sum()
