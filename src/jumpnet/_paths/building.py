"""From a problem to its `Model`."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from .._core import limits
from .._core.arrays import namespace
from .._core.errors import InputError, about
from .._core.programs import Program, constant
from .._core.variates import correlate, correlation_root
from .._problem.equation import Problem
from .._problem.laws import Constant, Normal
from .compensator import mean_move
from .contract_building import build_contract, path_dates, scalar_program
from .jumps.counts import poisson_window
from .jumps.outcomes import with_rare_outcomes_apart
from .lattice import find_lattice
from .timeline import Coefficient, find_knots
from .traced_contract import Action
from .traced_model import Model, Term


class _Timelines(NamedTuple):
    """The knots of the dynamics, and those of the source."""

    dynamics: np.ndarray
    source: np.ndarray


class _BuiltTerm(NamedTuple):
    """`compensator` is None if the term has none, or if it is sampled."""

    term: Term
    compensator: Callable[..., Array] | None


# A problem is built in two precisions, and searched for its timelines once.
_TIMELINES: weakref.WeakKeyDictionary[Problem, _Timelines] = weakref.WeakKeyDictionary()


def _broadcast(function: Callable[..., Array], shape: tuple[int, ...]) -> Callable[..., Array]:
    def call(**values: Array) -> Array:
        result = function(**values)
        return namespace(result).broadcast_to(result, shape) if shape else result.reshape(())

    return call


def _term(problem: Problem, place: int, index: int, knots: np.ndarray, dtype: DTypeLike) -> _BuiltTerm:
    """The term at this place among the problem's jumps, which came from the user's jump at `index`."""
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
    marks = problem.program(lambda **values: problem.marks(place, **values).prepared(), dtype)
    if expected > limit:
        raise InputError(f"intensity: with these marks a clock may expect {limit:,} jumps, not {expected:g}")
    term = Term(
        intensity=rates,
        size=sizes,
        marks=marks,
        index=index,
        clocks=clocks,
        mark_shape=shape,
        is_gaussian=is_gaussian,
        samples_compensator=jump.compensated and mean is None,
        # Where it varies the largest intensity is only sampled, so the table gets room; a path beyond it is an error.
        window=poisson_window(2 * expected if rates.uses else expected),
        has_marks_by_path=bool(marks.uses.intersection(problem.memory)),
    )
    if mean is None:
        return _BuiltTerm(term, None)
    return _BuiltTerm(term, lambda **values: intensity(**values) * mean(**values))


def _event_term(problem: Problem, action: Action, dtype: DTypeLike) -> Term:
    intensity = problem.events[action.index].intensity
    assert intensity is not None
    return Term(
        intensity=problem.program(_broadcast(problem.function(intensity, *"tx"), (1,)), dtype),
        size=constant(np.zeros(problem.dimension, dtype)),
        marks=problem.program(lambda **_: Constant(np.zeros(1)).resolved(1).prepared(), dtype),
        index=action.index,
        clocks=1,
        mark_shape=(),
        is_gaussian=False,
        samples_compensator=False,
        window=poisson_window(0),
        action=action,
    )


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
        totals = [_integral(intensity, values, times, (halves * weights).ravel()) for values in problem.scalar_samples]
    return float(np.nan_to_num(totals, posinf=0).max(initial=0))


def _own_sizes(
    problem: Problem, size: Callable[..., Array], program: Program, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Program, tuple[int, ...]]:
    """The sizes for one mark for each coordinate. It costs d^2 only if a size reads other components of its mark."""
    d = problem.dimension
    if program.is_elementwise("z"):
        joint = problem.program(size, dtype, (d,))
        if joint.is_elementwise("z"):
            return joint, (d,)
    length = shape[0] if shape else 1
    if d * max(d, length) > limits.ARRAY_SIZE // 100:
        raise InputError("size: on own clocks in this dimension, entry i may use only component i of z")

    def diagonal(z: Array, **values: Array) -> Array:
        return jnp.diagonal(jax.vmap(lambda mark: jnp.asarray(size(z=mark.reshape(shape), **values)))(z))

    return problem.program(diagonal, dtype, (d, length)), (d, length)


def _timelines(problem: Problem) -> _Timelines:
    def traced(value: object, arguments: str, mark_shape: tuple[int, ...] = ()) -> list[Coefficient]:
        if not callable(value):
            return []
        return [Coefficient(problem.program(problem.function(value, *arguments), z=mark_shape), mark_shape)]

    if problem not in _TIMELINES:
        rates = [problem.drift, problem.diffusion, problem.discount, *(jump.intensity for jump in problem.jumps)]
        dynamics = [item for rate in rates for item in traced(rate, "tx")]
        for index, jump in enumerate(problem.jumps):
            dynamics += traced(jump.size, "txz", problem.mark_shape(index))
        # What happens between dates is read along a path too.
        undated = [event for event in problem.events if not event.is_dated]
        dynamics += [item for event in undated for part in event.parts.values() for item in traced(part, "tx")]
        knots = find_knots(problem, dynamics)
        _TIMELINES[problem] = _Timelines(knots, find_knots(problem, traced(problem.source, "txu")))
    return _TIMELINES[problem]


def knots_of(problem: Problem) -> np.ndarray:
    """Those of the model, in double precision."""
    return _timelines(problem).dynamics


def dates_of(problem: Problem) -> np.ndarray:
    """Those of the model's contract, in double precision."""
    return path_dates(problem, knots_of(problem))


def _is_identity(correlation: object) -> bool:
    """Independent drivers make some barriers and steps exact."""
    if callable(correlation):
        return False
    matrix = np.asarray(correlation)
    return not (matrix - np.eye(len(matrix)) if matrix.ndim else matrix).any()


def _sigma(problem: Problem) -> Callable[..., Array]:
    """The diffusion. A correlation that reads memory differs by path, so it is given a matrix to be folded into."""
    sigma = problem.function(1.0 if problem.diffusion is None else problem.diffusion, *"tx")
    if problem.correlation is None or len(problem.program(sigma).shape) == 2:
        return sigma
    if not problem.program(problem.function(problem.correlation)).uses.intersection(problem.memory):
        return sigma
    return lambda **values: sigma(**values) * np.eye(problem.dimension)


def build(problem: Problem, dtype: DTypeLike) -> Model:
    """The model, whose drift is that of the displacement: less the compensators and, where geometric, sigma^2 / 2."""
    timelines = _timelines(problem)
    problem, origins = with_rare_outcomes_apart(problem)
    d = problem.dimension
    geometric = problem.geometric
    built = []
    for place, index in enumerate(origins):
        with about(f"process.jumps[{index}]"):
            built.append(_term(problem, place, index, timelines.dynamics, dtype))
    sigma = _sigma(problem)
    shape = problem.program(sigma).shape
    is_matrix = len(shape) == 2
    rate = problem.function(problem.drift, *"tx")

    def factor(**values: Array) -> Array | None:
        if problem.correlation is None or _is_identity(problem.correlation):
            return None
        return correlation_root(problem.function(problem.correlation)(**values), shape[1] if is_matrix else d)

    def diffusion(**values: Array) -> Array:
        if is_matrix:
            return correlate(factor(**values), sigma(**values).T).T
        return _broadcast(sigma, (d,))(**values)

    def drift(**values: Array) -> Array:
        total = rate(**values) + np.zeros(d)
        if geometric.any():
            variance = diffusion(**values) ** 2
            total = total - geometric / 2 * (variance.sum(1) if is_matrix else variance)
        return total - sum(compensator(**values) for _, compensator in built if compensator)

    contract = build_contract(problem, dates_of(problem), dtype)
    model = Model(
        drift=problem.program(drift, dtype),
        diffusion=problem.program(diffusion, dtype),
        correlation=problem.program((lambda **_: None) if is_matrix else factor, dtype),
        terms=(*(term for term, _ in built), *(_event_term(problem, action, dtype) for action in contract.random)),
        contract=contract,
        discount=scalar_program(problem, problem.discount, "tx", dtype),
        geometric=geometric,
        floors=problem.floors.astype(dtype) if problem.floor else None,
        knots=timelines.dynamics.astype(dtype),
        source_knots=timelines.source.astype(dtype),
        lattice=None,
        kinds=frozenset(geometric.tolist()),
        memory=tuple(problem.memory),
        scalars=problem.domain.scalars,
    )
    compares = not all(program.is_continuous("x") for program in (*model.contract.programs, *model.dynamics))
    if compares and dtype == np.float64:
        return replace(model, lattice=find_lattice(problem, model.drift, model.diffusion))
    return model
