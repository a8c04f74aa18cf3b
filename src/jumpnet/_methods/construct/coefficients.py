"""The data networks that the paper takes as given, made from the problem's own functions.

They work on the state y: log x for geometric coordinates, and x for additive ones. Times and marks are constants
on a frozen path, so whatever depends on them alone is computed exactly and enters as a bias.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.errors import InputError, about
from ..._core.kernels import precision
from ..._core.programs import Program
from ..._paths.traced_model import Model
from ..._problem.equation import Problem
from ...relu import Network
from ...relu._convert import convert


def check_supported(problem: Problem, model: Model) -> None:
    if problem.is_semilinear:
        raise InputError("equation.source: it uses u, which frozen paths cannot supply; use solve with the method fit")
    varying = {"process.diffusion": model.diffusion, "equation.discount": model.discount}
    varying |= {f"process.jumps[{i}].intensity": term.intensity for i, term in enumerate(model.terms)}
    if problem.parameters:
        raise InputError("parameters: the method construct takes none; fix them with --set, or use the method fit")
    for key in (key for key, program in varying.items() if program.uses):
        raise InputError(f"{key}: the method construct needs it constant; the method fit has no such limit")
    if (problem.domain.box[0, 1:][problem.geometric] <= 0).any():
        raise InputError("region: the method construct needs geometric coordinates to be positive")


@jax.jit
def _mapped(program: Program, arguments: dict[str, Any]) -> Any:
    return jax.vmap(lambda values: program(**values), -1, -1)(arguments)


def at_each(program: Program, **arguments: np.ndarray) -> Any:
    """A program at many arguments, which lie on the last axis."""
    with precision(np.float64):
        return jax.tree.map(np.asarray, _mapped(program, arguments))


@dataclass(frozen=True)
class DataNetwork:
    """`network` takes y and then the constants that `fixed` computes from t and z."""

    network: Network
    constants: Program

    def fixed(self, t: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """For times of shape (..., paths), and marks of shape (..., *mark, paths): (..., constants, paths)."""
        marks = {} if z is None else {"z": np.moveaxis(z, range(t.ndim - 1), range(-t.ndim, -1))}
        flat = {name: value.reshape(*value.shape[: -t.ndim], -1) for name, value in marks.items()}
        parts = [part.reshape(-1, t.size) for part in at_each(self.constants, t=t.ravel(), **flat)]
        return np.moveaxis(np.vstack([np.zeros((0, t.size)), *parts]).reshape(-1, *t.shape), 0, -2)


def in_state(problem: Problem, function: Callable[..., Any], z: tuple[int, ...] = ()) -> Program:
    """Trace a coefficient with the state y in the place of x."""
    geometric = problem.geometric

    def traced(x: Any, **values: Any) -> Any:
        if geometric.any():
            x = jnp.exp(x) if geometric.all() else jnp.exp(x * geometric) * geometric + x * ~geometric
        if problem.floor:
            has_floor = np.isfinite(problem.floors)
            x = x + jnp.maximum((np.where(has_floor, problem.floors, 0) - x) * has_floor, 0)
        return jnp.asarray(function(x=x, **values))

    return problem.program(traced, z=z)


def data_network(key: str, program: Program, accuracy: float, y: np.ndarray, **constants: np.ndarray) -> DataNetwork:
    """Within `accuracy`, in root mean square, at the sampled states, and valid on a box that paths rarely leave."""
    early, late = program.split("x")
    fixed = at_each(early, **constants) if constants else ()
    with about(key):
        samples = {"x": y, **{str(number): part.astype(float) for number, part in enumerate(fixed)}}
        return DataNetwork(convert(late, samples, accuracy)[0], early)
