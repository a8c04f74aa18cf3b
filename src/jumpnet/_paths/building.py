"""From a problem to its `Model`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from .. import _limits
from .._arrays import namespace
from .._errors import InputError, about
from .._laws import Discrete, Normal
from .._problem import Jump, Problem
from .._tracing import Program
from .._variates import correlate, correlation_root
from .averaged import scan
from .compensator import mean_move
from .model import Model, Term


def _broadcast(function: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    def call(**values: Any) -> Any:
        result = function(**values)
        return namespace(result).broadcast_to(result, shape) if shape else result.reshape(())

    return call


def _term(problem: Problem, index: int, dtype: Any) -> tuple[Term, Callable[..., Any] | None]:
    """The term, and its compensator as a function unless it has none or needs spare marks."""
    jump, d, shape = problem.jumps[index], problem.dimension, problem.mark_shape(index)
    clocks = d if jump.clock == "own" else 1
    intensity = problem.function(jump.intensity, *"tx")
    size = _broadcast(problem.function(problem.size(index), *"txz"), (d,))
    with about("marks"):
        mean = mean_move(problem, index, size) if jump.compensated else None
    program = problem.program(size, dtype, shape)
    if clocks > 1:
        program, shape = _own_sizes(problem, size, program, shape, dtype)
    rates = problem.program(lambda **values: intensity(**values).reshape(-1), dtype)
    most = max((rate.max() for rate in problem.values(problem.program(intensity))), default=0) * problem.horizon
    is_gaussian = isinstance(jump.marks, Normal) and program.degree("z") <= 1 and len(shape) < 2
    limit = _limits.JUMPS if is_gaussian or "z" not in program.uses else _limits.VISITED_JUMPS
    if most > limit:
        raise InputError(f"intensity: with these marks a clock may expect {limit:,} jumps, not {most:g}")
    marks = problem.program(lambda **values: problem.marks(index, **values).prepared(), dtype)
    if rates.uses & {"t", "x"} == {"t"}:
        most = min(scan(problem, problem.program(intensity))[1].max() * problem.horizon, limit)
    # Where it varies the largest intensity is only sampled, so the table gets room; a path beyond it is an error.
    window = _window(most, bool(rates.uses))
    may_cut = clocks == 1 and "x" in program.uses and most <= 8
    needs_spare = jump.compensated and not mean
    term = Term(
        rates, program, marks, clocks, shape, is_gaussian, needs_spare, window, may_cut and not rates.uses & {"t", "x"}
    )
    return term, mean and (lambda **values: intensity(**values) * mean(**values))


def _window(mean: float, roomy: bool) -> int:
    """Sizes come in few steps, so that other numbers seldom compile again."""
    mean, window = mean * (2 if roomy else 1), 32
    while special.pdtrc(np.floor(max(mean - 7 * mean**0.5, 0)) + window - 1, mean) > 2.0**-33:
        window *= 4
    return window


def _own_sizes(
    problem: Problem, size: Callable[..., Any], program: Program, shape: tuple[int, ...], dtype: Any
) -> tuple[Program, tuple[int, ...]]:
    """The sizes for one mark for each coordinate. It costs d^2 only if a size reads other components of its mark."""
    d = problem.dimension
    if program.is_elementwise("z") and (joint := problem.program(size, dtype, (d,))).is_elementwise("z"):
        return joint, (d,)
    length = shape[0] if shape else 1
    if d * max(d, length) > _limits.ARRAY_SIZE // 100:
        raise InputError("size: on own clocks in this dimension, entry i may use only component i of z")

    def diagonal(z: Array, **values: Any) -> Array:
        return jnp.diagonal(jax.vmap(lambda mark: jnp.asarray(size(z=mark.reshape(shape), **values)))(z))

    return problem.program(diagonal, dtype, (d, length)), (d, length)


def _with_rare_outcomes_apart(problem: Problem) -> Problem:
    """The same equation, with the rare outcomes of discrete marks as further terms, so that they too are forced."""
    jumps, extra = list(problem.jumps), list[Jump]()
    for index, jump in enumerate(jumps):
        if not isinstance(jump.marks, Discrete) or jump.marks.weights is None or callable(jump.marks.weights):
            continue
        law: Any = problem.marks(index, **problem.parameter_samples[0])
        if law.values.shape[1] < law.dimension and jump.clock == "shared":
            continue
        # Outcomes whose weights lie within a factor of 1000 stay together.
        bands = np.log10(law.weights.max() / np.where(law.weights > 0, law.weights, law.weights.max())) // 3
        rate, parts = problem.function(jump.intensity, *"tx"), []
        for weights in (law.weights * (bands == band) for band in np.unique(bands)):
            share = weights.sum() / law.weights.sum()
            intensity = functools.partial(lambda share, rate, t, x, /, **p: share * rate(t=t, x=x, **p), share, rate)
            parts.append(replace(jump, intensity=intensity, marks=replace(jump.marks, weights=weights)))
        jumps[index], extra = parts[0], extra + parts[1:]
    return replace(problem, jumps=jumps + extra) if extra else problem


def build(problem: Problem, dtype: Any) -> Model:
    problem = _with_rare_outcomes_apart(problem)
    d, geometric, built = problem.dimension, problem.geometric, []
    for index in range(len(problem.jumps)):
        with about(f"process.jumps[{index}]"):
            built.append(_term(problem, index, dtype))
    sigma = problem.function(1.0 if problem.diffusion is None else problem.diffusion, *"tx")
    shape, rate = problem.program(sigma).shape, problem.function(problem.drift, *"tx")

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
    return Model(
        problem.program(drift, dtype),
        problem.program(diffusion, dtype),
        problem.program(factor if len(shape) < 2 else lambda **_: None, dtype),
        tuple(term for term, _ in built),
        scalar(problem.terminal, "x"),
        scalar(problem.source, "txu") if has_source else None,
        scalar(problem.discount, "tx"),
        geometric,
        problem.floors.astype(dtype) if problem.floor else None,
        frozenset(geometric.tolist()),
        tuple(problem.parameters),
    )
