"""From a problem to its `Model`."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import limits
from .._core.arrays import namespace
from .._core.errors import InputError, about
from .._core.programs import Program
from .._core.variates import correlate, correlation_root
from .._problem.equation import Problem
from .._problem.laws import Normal
from .compensator import mean_move
from .jumps.counts import poisson_window
from .jumps.outcomes import with_rare_outcomes_apart
from .lattice import find_lattice
from .timeline import find_knots
from .traced_model import Model, Term

# A problem is built in two precisions, and searched for its timelines once.
_TIMELINES: weakref.WeakKeyDictionary[Problem, tuple[np.ndarray, np.ndarray]] = weakref.WeakKeyDictionary()


def _broadcast(function: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    def call(**values: Any) -> Any:
        result = function(**values)
        return namespace(result).broadcast_to(result, shape) if shape else result.reshape(())

    return call


def _term(
    problem: Problem, place: int, index: int, knots: np.ndarray, dtype: Any
) -> tuple[Term, Callable[..., Any] | None]:
    """The term at this place, and its compensator as a function unless it has none or needs spare marks."""
    jump = problem.jumps[place]
    shape = problem.mark_shape(place)
    clocks = problem.dimension if jump.clock == "own" else 1
    intensity = problem.function(jump.intensity, *"tx")
    size = _broadcast(problem.function(problem.size(place), *"txz"), (problem.dimension,))
    with about("marks"):
        mean = mean_move(problem, place, size) if jump.compensated else None
    sizes = problem.program(size, dtype, shape)
    if clocks > 1:
        sizes, shape = _own_sizes(problem, size, sizes, shape, dtype)
    rates = problem.program(lambda **values: intensity(**values).reshape(-1), dtype)
    expected = _most_expected(problem, problem.program(intensity), knots)
    is_gaussian = isinstance(jump.marks, Normal) and sizes.degree("z") <= 1 and len(shape) < 2
    limit = limits.JUMPS if is_gaussian or "z" not in sizes.uses else limits.VISITED_JUMPS
    if expected > limit:
        raise InputError(f"intensity: with these marks a clock may expect {limit:,} jumps, not {expected:g}")
    marks = problem.program(lambda **values: problem.marks(place, **values).prepared(), dtype)
    # Where it varies the largest intensity is only sampled, so the table gets room; a path beyond it is an error.
    window = poisson_window(expected * (2 if rates.uses else 1))
    term = Term(rates, sizes, marks, index, clocks, shape, is_gaussian, jump.compensated and not mean, window)
    return term, mean and (lambda **values: intensity(**values) * mean(**values))


@jax.jit
def _integral(intensity: Program, parameters: dict[str, Array], times: Array, weights: Array) -> Array:
    return (weights @ jax.vmap(lambda t: intensity(t=t, **parameters))(times)).max()


def _most_expected(problem: Problem, intensity: Program, knots: np.ndarray) -> float:
    """The most jumps that a clock expects over the horizon, or 0 if that depends on the state."""
    if "t" not in intensity.uses or "x" in intensity.uses:
        return float(max((rate.max() for rate in problem.values(intensity)), default=0) * problem.horizon)
    nodes, weights = np.polynomial.legendre.leggauss(4)
    halves = np.diff(knots)[:, None] / 2
    times = (knots[:-1, None] + halves * (nodes + 1)).ravel()
    with jax.enable_x64(True):
        totals = [
            _integral(intensity, values, times, (halves * weights).ravel()) for values in problem.parameter_samples
        ]
    return float(np.nan_to_num(totals, posinf=0).max(initial=0))


def _own_sizes(
    problem: Problem, size: Callable[..., Any], program: Program, shape: tuple[int, ...], dtype: Any
) -> tuple[Program, tuple[int, ...]]:
    """The sizes for one mark for each coordinate. It costs d^2 only if a size reads other components of its mark."""
    d = problem.dimension
    if program.is_elementwise("z") and (joint := problem.program(size, dtype, (d,))).is_elementwise("z"):
        return joint, (d,)
    length = shape[0] if shape else 1
    if d * max(d, length) > limits.ARRAY_SIZE // 100:
        raise InputError("size: on own clocks in this dimension, entry i may use only component i of z")

    def diagonal(z: Array, **values: Any) -> Array:
        return jnp.diagonal(jax.vmap(lambda mark: jnp.asarray(size(z=mark.reshape(shape), **values)))(z))

    return problem.program(diagonal, dtype, (d, length)), (d, length)


def _timelines(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The knots of the dynamics, and those of the source."""

    def traced(value: Any, arguments: str, mark_shape: tuple[int, ...] = ()) -> list[tuple[Program, tuple[int, ...]]]:
        if not callable(value):
            return []
        return [(problem.program(problem.function(value, *arguments), z=mark_shape), mark_shape)]

    if problem not in _TIMELINES:
        rates = [problem.drift, problem.diffusion, problem.discount, *(jump.intensity for jump in problem.jumps)]
        dynamics = [item for rate in rates for item in traced(rate, "tx")]
        for index, jump in enumerate(problem.jumps):
            dynamics += traced(jump.size, "txz", problem.mark_shape(index))
        _TIMELINES[problem] = find_knots(problem, dynamics), find_knots(problem, traced(problem.source, "txu"))
    return _TIMELINES[problem]


def build(problem: Problem, dtype: Any) -> Model:
    knots, source_knots = _timelines(problem)
    problem, origins = with_rare_outcomes_apart(problem)
    d = problem.dimension
    geometric = problem.geometric
    built = []
    for place, index in enumerate(origins):
        with about(f"process.jumps[{index}]"):
            built.append(_term(problem, place, index, knots, dtype))
    sigma = problem.function(1.0 if problem.diffusion is None else problem.diffusion, *"tx")
    shape = problem.program(sigma).shape
    rate = problem.function(problem.drift, *"tx")

    def factor(**values: Any) -> Any:
        if problem.correlation is None:
            return None
        return correlation_root(problem.function(problem.correlation)(**values), shape[1] if len(shape) == 2 else d)

    def diffusion(**values: Any) -> Any:
        return (
            correlate(factor(**values), sigma(**values).T).T if len(shape) == 2 else _broadcast(sigma, (d,))(**values)
        )

    def drift(**values: Any) -> Any:
        total = rate(**values) + np.zeros(d)
        if geometric.any():
            variance = diffusion(**values) ** 2
            total = total - geometric / 2 * (variance.sum(1) if len(shape) == 2 else variance)
        return total - sum(compensator(**values) for _, compensator in built if compensator)

    def scalar(value: Any, arguments: str) -> Program:
        return problem.program(_broadcast(problem.function(value, *arguments), ()), dtype)

    has_source = callable(problem.source) or np.any(problem.source)
    model = Model(
        drift=problem.program(drift, dtype),
        diffusion=problem.program(diffusion, dtype),
        correlation=problem.program(factor if len(shape) < 2 else lambda **_: None, dtype),
        terms=tuple(term for term, _ in built),
        terminal=scalar(problem.terminal, "x"),
        source=scalar(problem.source, "txu") if has_source else None,
        discount=scalar(problem.discount, "tx"),
        geometric=geometric,
        floors=problem.floors.astype(dtype) if problem.floor else None,
        knots=knots.astype(dtype),
        source_knots=source_knots.astype(dtype),
        lattice=None,
        kinds=frozenset(geometric.tolist()),
        parameters=tuple(problem.parameters),
    )
    compares = not all(program.is_continuous("x") for program in (*model.payoffs, *model.dynamics))
    if compares and dtype == np.float64:
        return replace(model, lattice=find_lattice(problem, model.drift, model.diffusion))
    return model
