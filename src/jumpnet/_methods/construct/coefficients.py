"""The data networks that the paper takes as given, made from the problem's own functions.

They work on the state y: log x for geometric coordinates, and x for additive ones. Times and marks are constants
on a frozen path, so whatever depends on them alone is computed exactly and enters as a bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Float
from ..._core.errors import InputError, about
from ..._core.kernels import precision
from ..._core.programs import Program
from ..._paths.traced_model import Model
from ..._problem.equation import Problem
from ...relu import Network
from ...relu._convert import convert

# A JAX function of the keyword arguments t, x and perhaps z.
Coefficient = Callable[..., Array]


def check_supported(problem: Problem, model: Model) -> None:
    """Refuse a problem whose paths cannot be frozen."""
    if problem.is_semilinear:
        raise InputError("equation.source: it uses u, which frozen paths cannot supply; use solve with the method fit")
    if problem.parameters:
        raise InputError("parameters: the method construct takes none; fix them with --set, or use the method fit")
    for key, given in {"memory": problem.memory, "events": problem.events}.items():
        if given:
            raise InputError(f"{key}: the method construct takes none; use the method fit")
    must_be_constant = {"process.diffusion": model.diffusion, "equation.discount": model.discount}
    must_be_constant |= {f"process.jumps[{i}].intensity": term.intensity for i, term in enumerate(model.terms)}
    for key, program in must_be_constant.items():
        if program.uses:
            raise InputError(f"{key}: the method construct needs it constant; the method fit has no such limit")
    low, _ = problem.domain.box[:, problem.domain.x_columns]
    if (low[problem.geometric] <= 0).any():
        raise InputError("region: the method construct needs geometric coordinates to be positive")


@jax.jit
def _mapped(program: Program, arguments: dict[str, np.ndarray]) -> Array | tuple[Array, ...]:
    return jax.vmap(lambda values: program(**values), -1, -1)(arguments)


def _outputs_at_each(program: Program, arguments: dict[str, np.ndarray]) -> list[np.ndarray]:
    with precision(np.float64):
        return [np.asarray(output) for output in jax.tree.leaves(_mapped(program, arguments))]


def at_each(program: Program, **arguments: np.ndarray) -> Float[np.ndarray, "*shape n"]:
    """A program with one output, at many arguments, which lie on the last axis."""
    [output] = _outputs_at_each(program, arguments)
    return output


@dataclass(frozen=True)
class DataNetwork:
    """`network` takes y and then the constants that `fixed` computes from t and z."""

    network: Network
    constants: Program

    def fixed(
        self, t: Float[np.ndarray, "*n paths"], z: Float[np.ndarray, "*n *mark paths"] | None = None
    ) -> Float[np.ndarray, "*n constants paths"]:
        arguments = {"t": t.ravel()}
        if z is not None:
            marks_first = np.moveaxis(z, range(t.ndim - 1), range(-t.ndim, -1))
            arguments["z"] = marks_first.reshape(*marks_first.shape[: -t.ndim], -1)
        outputs = [output.reshape(-1, t.size) for output in _outputs_at_each(self.constants, arguments)]
        rows = np.vstack([np.zeros((0, t.size)), *outputs])
        return np.moveaxis(rows.reshape(-1, *t.shape), 0, -2)


def in_state(problem: Problem, function: Coefficient, z: tuple[int, ...] = ()) -> Program:
    """Trace a coefficient with the state y in the place of x. `z` is the shape of its mark."""
    geometric = problem.geometric

    # Masks pick the coordinates, because sums and constant factors are what a network does exactly.
    def traced(x: Array, **values: Array) -> Array:
        if geometric.all():
            x = jnp.exp(x)
        elif geometric.any():
            x = jnp.exp(x * geometric) * geometric + x * ~geometric
        if problem.floor:
            has_floor = np.isfinite(problem.floors)
            x = x + jnp.maximum((np.where(has_floor, problem.floors, 0) - x) * has_floor, 0)
        return jnp.asarray(function(x=x, **values))

    return problem.program(traced, z=z)


def data_network(
    key: str, program: Program, accuracy: float, y: Float[np.ndarray, "d n"], **constants: np.ndarray
) -> DataNetwork:
    """Within `accuracy`, in root mean square, at the sampled states, and valid on a box that paths rarely leave."""
    without_state, with_state = program.split("x")
    fixed = _outputs_at_each(without_state, constants) if constants else []
    samples = {"x": y} | {str(number): values.astype(float) for number, values in enumerate(fixed)}
    with about(key):
        return DataNetwork(convert(with_state, samples, accuracy), without_state)
