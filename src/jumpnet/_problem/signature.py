"""A few numbers for each part of an equation, by which a saved solution knows its own problem again.

They are the parts' values at fixed points. Unlike a hash of the programs, they do not change with the spelling of a
formula or the version of JAX. They are stored in solution files, so the points and the sums must never change.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, EitherArray, Float, jax, jnp
from .._core.primitives import Step
from .._core.programs import Program
from .equation import Problem
from .given_functions import Coefficient
from .given_numbers import Shape

Signature = dict[str, list[float]]

_POINTS = 64
# Paths leave the region, so some of the points do too, by these multiples of its width.
_SPREADS = (1, 1, 1, 2, 4, 16, 256, 1)
# Sums that differ by less than this fraction of the sum of sizes count as equal.
_TOLERANCE = 1e-10
_COMPARISONS = ("lt", "le", "gt", "ge", "eq")


def signature(problem: Problem) -> Signature:
    """For each part's key: two weighted sums of its values, and the sum of their sizes."""
    arguments = _fixed_arguments(problem)

    def function_sums(function: Callable[..., object], mark_shape: Shape = ()) -> list[float]:
        marks = 2 * _sequence(_POINTS, int(np.prod(mark_shape))).reshape(_POINTS, *mark_shape) - 0.5
        program = problem.program(function, z=mark_shape)
        return _sums(_values(program, arguments | {"z": marks}))

    def coefficient_sums(value: Coefficient, names: str, mark_shape: Shape = ()) -> list[float]:
        return function_sums(problem.function(value, *names), mark_shape)

    def law_values(index: int, /, **values: Array) -> tuple[EitherArray, ...]:
        return tuple(problem.marks(index, **values).fields().values())

    parts = {
        "equation.terminal": coefficient_sums(problem.terminal, "x"),
        "equation.source": coefficient_sums(problem.source, "txu"),
        "equation.discount": coefficient_sums(problem.discount, "tx"),
        "process.drift": coefficient_sums(problem.drift, "tx"),
        "process.diffusion": coefficient_sums(1.0 if problem.diffusion is None else problem.diffusion, "tx"),
        "process.correlation": coefficient_sums(0.0 if problem.correlation is None else problem.correlation, ""),
        "horizon": _sums([problem.horizon]),
        "process.kind": _sums([problem.geometric]),
        "process.floor": _sums([problem.floors, np.isfinite(problem.floors)]),
        "process.jumps": _sums([len(problem.jumps)]),
    }
    law = problem.domain.law
    if law is not None:
        parts["region"] = _sums([*law.fields().values(), list(law.name.encode())])
    for index, jump in enumerate(problem.jumps):
        key = f"process.jumps[{index}]"
        has_own_clocks = jump.clock == "own" and problem.dimension > 1
        parts[key] = _sums([jump.compensated, has_own_clocks, list(jump.marks.name.encode())])
        parts[f"{key}.intensity"] = coefficient_sums(jump.intensity, "tx")
        parts[f"{key}.size"] = coefficient_sums(problem.size(index), "txz", problem.mark_shape(index))
        parts[f"{key}.marks"] = function_sums(functools.partial(law_values, index))
    # A problem without memory or events has no such keys, as in files from before there were any.
    for name, memory in problem.domain.memory.items():
        parts[f"memory.{name}"] = _sums([memory.start, len(memory.values), memory.low, memory.high, memory.values])
    if problem.events:
        parts["events"] = _sums([len(problem.events)])
    for index in range(len(problem.events)):
        parts |= {f"events[{index}].{key}": sums for key, sums in _event_parts(problem, index, arguments).items()}
    return parts


def _event_parts(problem: Problem, index: int, arguments: dict[str, np.ndarray]) -> Signature:
    event = problem.events[index]
    times = problem.schedule.dates[problem.schedule.places[index]] if event.is_dated else np.zeros(0)
    parts = {"times": _sums([event.is_barrier, len(times), times]), "stop": _sums([event.stop])}
    for name, rows in problem.per_time(event).items():
        parts[f"per_time.{name}"] = _sums([rows])
        arguments = arguments | {name: rows[np.arange(_POINTS) % len(rows)]}
    for key, value in event.parts.items():
        program = problem.event_program(event, value)
        parts[key] = _sums(_values(problem.event_program(event, _with_gaps(program)), arguments))
    return parts


def _with_gaps(program: Program) -> Callable[..., object]:
    """The program's result, and how far apart the sides of its comparisons are.

    A condition is only ever 0 or 1, so at a few points a barrier at 80 would pass for one at 81.
    """

    def function(t: Array, x: Array, **named: Array) -> Array:
        gaps: list[EitherArray | float] = [0.0]

        def apply(step: Step, *inputs: Array) -> Sequence[object]:
            if step.name in _COMPARISONS and jnp.issubdtype(inputs[0].dtype, jnp.floating):
                gaps.append(_weighted_mean(jnp.abs(inputs[0] - inputs[1])))
            return step.bind(*inputs)

        result = program.run(apply, {"t": t, "x": x, **named})
        return jnp.stack([_weighted_mean(jnp.asarray(result)), jnp.nan_to_num(sum(gaps), posinf=0)])

    return function


def differences(solved: Signature, given: Signature) -> list[str]:
    """The keys of the parts in which two signatures differ."""

    def agrees(key: str) -> bool:
        total_size = solved[key][-1]
        return key in given and np.allclose(given[key], solved[key], rtol=0, atol=_TOLERANCE * total_size)

    return [key for key in solved if not agrees(key)] + [key for key in given if key not in solved]


def _fixed_arguments(problem: Problem) -> dict[str, np.ndarray]:
    """t, x, u and the scalars at each of the fixed points."""
    domain = problem.domain
    low, high = domain.box
    fractions = _sequence(_POINTS, len(low))
    inside = low + (high - low) * fractions
    spreads = np.resize(_SPREADS, _POINTS)[:, None]
    widths = np.where(high > low, high - low, 1 + np.abs(low))
    spread_out = np.where(spreads > 1, (low + high) / 2 + spreads * widths * (fractions - 0.5), inside)
    # Paths leave the memory's range too, but never the parameters'.
    scalars = domain.scalars_at(fractions[:, domain.scalar_columns])
    memory = np.where(spreads > 1, spread_out[:, domain.memory_columns], scalars[:, : len(domain.memory)])
    return {
        "t": problem.horizon * fractions[:, 0],
        "x": spread_out[:, domain.x_columns],
        "u": np.tan(3 * fractions[:, 0] - 1.5),
        **dict(zip(domain.memory, memory.T, strict=True)),
        **dict(zip(problem.parameters, inside[:, domain.parameter_columns].T, strict=True)),
    }


def _sequence(count: int, width: int) -> Float[np.ndarray, "count width"]:
    """Numbers in (0, 1) with no pattern that a formula would share, and from no library's generator.

    Column j is the Weyl sequence k sqrt(j + pi) mod 1, for k = 1, 2...
    """
    return np.arange(1, count + 1)[:, None] * np.sqrt(np.arange(width) + np.pi) % 1


@functools.cache
def _compiled() -> Callable[[Program, dict[str, np.ndarray]], list[Array]]:
    def mean_entries(program: Program, values: dict[str, Array]) -> list[EitherArray]:
        return [_weighted_mean(jnp.asarray(leaf)) for leaf in jax.tree.leaves(program(**values))]

    return jax.jit(lambda program, arguments: jax.lax.map(functools.partial(mean_entries, program), arguments))


def _weighted_mean(entries: EitherArray) -> EitherArray:
    """One number stands for a vector of equal entries, as it does in a problem."""
    weights = 1 + _sequence(entries.size, 1)[:, 0]
    return entries.ravel() @ weights / weights.sum()


def _values(program: Program, arguments: dict[str, np.ndarray]) -> list[EitherArray]:
    """For each leaf of the program's result, one number at each point."""
    if not program.code.steps and not program.uses:
        return [np.full(_POINTS, _weighted_mean(leaf)) for leaf in jax.tree.leaves(program())]
    with jax.enable_x64(True):
        return list(_compiled()(program, arguments))


def _sums(arrays: Sequence[ArrayLike]) -> list[float]:
    values = np.concatenate([np.ravel(np.asarray(array, float)) for array in arrays])
    # The inverse hyperbolic sine keeps remote points from drowning the others.
    values = np.arcsinh(np.nan_to_num(values, nan=0, posinf=0, neginf=0))
    weighted_sums = values @ _sequence(len(values), 2)
    total_size = float(np.abs(values).sum())
    return [*weighted_sums.tolist(), total_size]
