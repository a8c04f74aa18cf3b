"""A few numbers for each part of an equation, by which a saved solution knows its own problem again.

They are the parts' values at fixed points. Unlike a hash of the programs, they do not change with the spelling of a
formula or the version of JAX. They are stored in solution files, so the points and the sums must never change.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import jax, jnp
from .._core.programs import Program
from .equation import Problem

Signature = dict[str, list[float]]

_POINTS = 64
# Paths leave the region, so some of the points do too, by these multiples of its width.
_SPREADS = (1, 1, 1, 2, 4, 16, 256, 1)


def signature(problem: Problem) -> Signature:
    """For each part's key: two weighted sums of its values, and the sum of their sizes."""
    d = problem.dimension
    low, high = problem.domain.box
    shares = _sequence(_POINTS, len(low))
    points = low + (high - low) * shares
    spreads = np.resize(_SPREADS, _POINTS)[:, None]
    widths = np.where(high > low, high - low, 1 + np.abs(low))
    outside = np.where(spreads > 1, (low + high) / 2 + spreads * widths * (shares - 0.5), points)
    arguments = {"t": problem.horizon * shares[:, 0], "x": outside[:, 1 : 1 + d], "u": np.tan(3 * shares[:, 0] - 1.5)}
    arguments |= dict(zip(problem.parameters, points[:, 1 + d :].T, strict=True))

    def read(function: Callable[..., Any], mark_shape: tuple[int, ...] = ()) -> list[float]:
        marks = 2 * _sequence(_POINTS, int(np.prod(mark_shape))).reshape(_POINTS, *mark_shape) - 0.5
        return _sums(_values(problem.program(function, z=mark_shape), arguments | {"z": marks}))

    def law_values(index: int, /, **values: Any) -> Any:
        return tuple(problem.marks(index, **values).fields().values())

    coefficients = {
        "equation.terminal": (problem.terminal, "x"),
        "equation.source": (problem.source, "txu"),
        "equation.discount": (problem.discount, "tx"),
        "process.drift": (problem.drift, "tx"),
        "process.diffusion": (1.0 if problem.diffusion is None else problem.diffusion, "tx"),
        "process.correlation": (0.0 if problem.correlation is None else problem.correlation, ""),
    }
    parts = {key: read(problem.function(value, *names)) for key, (value, names) in coefficients.items()}
    parts["horizon"] = _sums([problem.horizon])
    parts["process.kind"] = _sums([problem.geometric])
    parts["process.floor"] = _sums([problem.floors, np.isfinite(problem.floors)])
    parts["process.jumps"] = _sums([len(problem.jumps)])
    if law := problem.domain.law:
        parts["region"] = _sums([*law.fields().values(), list(law.name.encode())])
    for index, jump in enumerate(problem.jumps):
        key = f"process.jumps[{index}]"
        parts[key] = _sums([jump.compensated, jump.clock == "own" and d > 1, list(jump.marks.name.encode())])
        parts[f"{key}.intensity"] = read(problem.function(jump.intensity, *"tx"))
        parts[f"{key}.size"] = read(problem.function(problem.size(index), *"txz"), problem.mark_shape(index))
        parts[f"{key}.marks"] = read(functools.partial(law_values, index))
    return parts


def differences(solved: Signature, given: Signature) -> list[str]:
    """The keys of the parts in which two signatures differ."""
    return [key for key, sums in solved.items() if not np.allclose(given.get(key, np.nan), sums, 0, 1e-10 * sums[-1])]


def _sequence(count: int, width: int) -> np.ndarray:
    """Numbers in (0, 1) with no pattern that a formula would share, and from no library's generator."""
    return np.arange(1, count + 1)[:, None] * np.sqrt(np.arange(width) + np.pi) % 1


@functools.cache
def _compiled() -> Callable[..., Any]:
    def mean_entries(program: Program, values: dict[str, Any]) -> list[Any]:
        return [_weighted_mean(jnp.asarray(leaf)) for leaf in jax.tree.leaves(program(**values))]

    return jax.jit(lambda program, arguments: jax.lax.map(functools.partial(mean_entries, program), arguments))


def _weighted_mean(entries: Any) -> Any:
    """One number stands for a vector of equal entries, as it does in a problem."""
    weights = 1 + _sequence(entries.size, 1)[:, 0]
    return entries.ravel() @ weights / weights.sum()


def _values(program: Program, arguments: dict[str, np.ndarray]) -> list[Any]:
    if not program.code.steps and not program.uses:
        return [np.full(_POINTS, _weighted_mean(leaf)) for leaf in jax.tree.leaves(program())]
    with jax.enable_x64(True):
        return list(_compiled()(program, arguments))


def _sums(arrays: list[Any]) -> list[float]:
    values = np.concatenate([np.ravel(np.asarray(array, float)) for array in arrays])
    # The inverse hyperbolic sine keeps remote points from drowning the others.
    values = np.arcsinh(np.nan_to_num(values, nan=0, posinf=0, neginf=0))
    return [*(values @ _sequence(len(values), 2)).tolist(), float(np.abs(values).sum())]
