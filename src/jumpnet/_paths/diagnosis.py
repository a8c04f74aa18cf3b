"""Why a path's value is not finite."""

from typing import Protocol

import numpy as np

from .._core.programs import Program
from .._problem.equation import Problem
from .jumps.process import MOST_JUMPS
from .state import FORCED, Forcing
from .traced_model import Model
from .visits import Visits

# The most modelled work to spend on an explanation.
_WORK = 1e9


class Paths(Protocol):
    """What a diagnosis needs of the simulator that asks for it."""

    problem: Problem
    model: Model
    dtype: type[np.floating]
    block: int
    width: int

    def cost(self, level: int) -> float: ...

    def visit(
        self, points: np.ndarray, seeds: np.ndarray, paths: int, level: int, until: np.ndarray, forcing: Forcing
    ) -> Visits: ...

    def evaluate(self, program: Program, points: np.ndarray) -> np.ndarray: ...


def diagnose(simulator: Paths, point: np.ndarray, seed: np.ndarray, level: int) -> str:
    """Name the part of the problem that is not finite, from more paths that start at the same point."""
    problem = simulator.problem
    model = simulator.model
    affordable = _WORK / (simulator.block * simulator.cost(level))
    count = int(max(4, min(64, 2**15 // simulator.width, affordable)))
    starts = np.tile(point, (count, 1))
    # Half of the paths go all the way, and the first of them are those that failed.
    times = np.clip(np.linspace(2 * problem.horizon - point[0], point[0], count), point[0], problem.horizon)
    seeds = seed + np.arange(count, dtype=np.uint32)[:, None]
    visits = simulator.visit(starts, seeds, simulator.block, level, times, FORCED)
    visited = np.vstack([point, *visits.as_points(starts, times)])
    finite = visited[np.isfinite(visited).all(1)]
    x = np.array2string(point[problem.domain.x_columns], threshold=6)
    origin = f"on some paths from t = {point[0]:.6g}, x = {x}"

    def fails(program: Program, points: np.ndarray) -> bool:
        return len(points) > 0 and not np.isfinite(simulator.evaluate(program, points)).all()

    for term in model.terms:
        rates = simulator.evaluate(term.intensity, finite if "x" in term.intensity.uses else visited)
        if not (rates >= 0).all():
            return f"{term.key}.intensity: is negative or NaN {origin}"
    if np.isposinf(visits.log_weight).any():
        return f"process.jumps: over {MOST_JUMPS:,} jumps come {origin}; the intensity explodes, or is past the limit"
    if len(finite) < len(visited) and np.isfinite(visits.cash).all():
        return _state_fault(model, bool(np.isinf(visited).any()), origin)
    if fails(model.discount, visited):
        return f"equation.discount: is NaN or infinite {origin}"
    if np.isnan(visits.log_weight).any():
        peak = ", or has a narrow peak in a parameter's range" if model.scalars else ""
        return f"process.jumps: an intensity is negative or not finite{peak} {origin}"
    if (visits.log_discount > np.log(np.finfo(simulator.dtype).max)).any():
        return f"equation.discount: is so far below zero that the value is infinite {origin}"
    if not np.isfinite(visits.cash).all():
        return f"{_doubtful_events(model)}: what is paid or set is NaN or infinite {origin}"
    # Nothing is read where the contract has ended.
    visited = visited[np.r_[True, visits.survival.ravel() > 0]]
    if fails(model.contract.terminal, visited[visited[:, 0] == problem.horizon]):
        return f"equation.terminal: the payoff is NaN or infinite {origin}"
    if model.contract.source and ("u" in model.contract.source.uses or fails(model.contract.source, visited)):
        return f"equation.source: is NaN or infinite {origin}"
    payoffs = "equation.terminal or equation.source" if model.contract.source else "equation.terminal"
    if any(program.may_make_nan or "x" in program.uses for program in model.dynamics):
        return f"{payoffs}: the payoff is NaN or infinite, or else the state is, {origin}; it happens rarely"
    return f"{payoffs}: the payoff is NaN or infinite {origin}"


def _doubtful_events(model: Model) -> str:
    actions = [action for action in model.contract.actions if any(part.may_make_nan for part in action.effects)]
    return " or ".join(f"events[{action.index}]" for action in actions) or "events"


def _state_fault(model: Model, has_overflowed: bool, origin: str) -> str:
    """The state that a coefficient failed at is lost, so the coefficients' structure says which could have."""
    named = [("process.diffusion", model.diffusion), ("process.drift", model.drift)]
    named += [(f"{term.key}.size", term.size) for term in model.terms]
    named += [(f"events[{action.index}].set", action.x) for action in model.contract.actions if action.x]
    named += [("process.correlation", model.correlation)]
    suspects = {key: program for key, program in named if program.may_make_nan}
    if has_overflowed or not suspects:
        return f"process: the state becomes infinite {origin}; the process explodes"
    has_roots = any(program.has_roots("x") for program in suspects.values())
    hint = "; a root or logarithm of a coordinate may need a floor" if has_roots else ""
    return f"{' or '.join(suspects)}: the state is NaN {origin}{hint}"
