"""Values and gradients at given points, by Monte Carlo and with no network."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Bool, Float, Points
from .._core.budget import Budget, Clock
from .._core.collectives import running, together
from .._core.errors import InputError, ToleranceError, Unresolved
from .._paths.fingerprint import check_shared
from .._paths.simulator import Simulator
from .._problem.equation import Problem
from .._problem.inputs import as_points
from .gradients import Gradients, gradients
from .intervals import ByPoint, Tally
from .pilot import Pilot, rms, run_pilot
from .point_values import PointValues
from .reach import reach_of
from .refinement import Refinement
from .tolerance import Tolerance, check_positive, check_seed

_DEFAULT_TOLERANCE = 1e-3
# Gradients may take this many times the work of the values, or else this much.
_GRADIENT_MULTIPLE = 20
_LEAST_GRADIENT_WORK = 4e9
# An error below this stands for none at all.
_NOTHING = 1e-300


@dataclass(frozen=True, repr=False)
class Estimate:
    """`error` is the half-width of a 95% interval, step bias included. Each is a number or an array, as t and x are.

    `gradient` and `gradient_error`, if asked for, have a last axis: the coordinates, the memory, then the parameters.
    """

    value: Any
    error: Any
    met: bool
    gradient: Any = None
    gradient_error: Any = None
    reason: str | None = None

    def __repr__(self) -> str:
        if np.ndim(self.value):
            largest = np.max(self.error, initial=0)
            return f"Estimate({np.size(self.value)} points, error <= {largest:.2g}, met={self.met})"
        return f"Estimate({self.value:.8g} +- {self.error:.2g}, met={self.met})"


def estimate(
    problem: Problem,
    t: ArrayLike,
    x: ArrayLike | None = None,
    parameters: Mapping[str, ArrayLike] | ArrayLike | None = None,
    *,
    memory: Mapping[str, ArrayLike] | ArrayLike | None = None,
    tol: float | None = None,
    abs_tol: float | None = None,
    gradient: bool = False,
    budget: float = 600,
    seed: int = 0,
) -> Estimate:
    """u at each point, with a 95% interval whose half-width is within the tolerance.

    `tol` (default 1e-3) is relative to the root mean square of u over the points; given `abs_tol` too, either is
    enough. Raises `ToleranceError`, which carries the best estimate, if the tolerance cannot be met in `budget`
    seconds. Points are given as for a `Solution`: `memory` may be left out until an event can have changed it.
    """
    with running():
        with together():
            check_positive("the budget", budget)
            check_seed(seed)
            tolerance = Tolerance.of(tol, abs_tol, _DEFAULT_TOLERANCE)
            rows, shape = as_points(problem.domain, t, x, parameters, memory)
        points = np.asarray(rows)
        check_shared(problem, "estimate", points=points, tolerances=tolerance, seeds=seed, options=gradient)
        flat = estimate_points(problem, points, tolerance, Budget(budget), seed, gradient)

    def shaped(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else array.reshape(shape + array.shape[1:])[()]

    result = Estimate(
        shaped(flat.value),
        shaped(flat.error),
        flat.met,
        shaped(flat.gradient),
        shaped(flat.gradient_error),
        flat.reason,
    )
    if not result.met:
        raise ToleranceError(f"the tolerance {tolerance} was missed: {result.reason}", result)
    return result


def estimate_points(
    problem: Problem, points: Points, tolerance: Tolerance, clock: Budget, seed: int, gradient: bool
) -> Estimate:
    """For rows of points. A missed tolerance shows in the result."""
    if problem.is_semilinear:
        raise InputError(
            "equation.source: it uses u, which plain Monte Carlo cannot price; use solve, which fits a network"
        )
    _check_points(problem, points)
    value = np.full(len(points), np.nan)
    error = np.full(len(points), np.inf)
    derivatives = Gradients.unknown(points)
    reason = None
    if len(points):
        try:
            pilot = run_pilot(Simulator(problem, np.float64, clock), points, tolerance, np.random.default_rng(seed))
        except Unresolved as cause:
            reason = f"unresolved: {cause}"
        else:
            seconds = clock.left() / 2 if gradient else clock.left()
            value, error, reason, work = _values(pilot, points, tolerance, Clock(seconds), seed)
            if gradient:
                allowed = tolerance.allows(rms(np.nan_to_num(value)))
                most_work = max(_GRADIENT_MULTIPLE * work, _LEAST_GRADIENT_WORK)
                with contextlib.suppress(Unresolved):
                    derivatives = gradients(pilot, points, seed, allowed, most_work, clock)
    if not gradient:
        return Estimate(value, error, reason is None, reason=reason)
    return Estimate(value, error, reason is None, derivatives.value, derivatives.error, reason)


def _check_points(problem: Problem, points: Points) -> None:
    """Monte Carlo needs no region: any x and any memory will do, at any time up to the horizon."""
    domain = problem.domain
    box = domain.box.copy()
    box[:, 0] = 0, problem.horizon
    box[:, domain.x_columns] = box[:, domain.memory_columns] = [[-np.inf], [np.inf]]
    low, high = box
    faults = np.argwhere(~((points >= low) & (points <= high) & np.isfinite(points)))
    if len(faults):
        row, column = faults[0]
        entry = points[row, column]
        cause = f"is not within [{low[column]:g}, {high[column]:g}]" if np.isfinite(entry) else "is not finite"
        raise InputError(f"row {row + 1}: {domain.columns[column]} = {entry:.10g} {cause}")


class _Values(NamedTuple):
    value: Float[np.ndarray, " n"]
    error: Float[np.ndarray, " n"]
    reason: str | None
    work: float


def _settled(simulator: Simulator, points: Points) -> tuple[Float[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """The values that need no path, at the horizon or where an event ends the contract at once; and which do."""
    value = np.zeros(len(points))
    now = simulator.at_once(points)
    has_stopped = now.survival[:, 0] == 0
    value[has_stopped] = now.cash[has_stopped, 0]
    is_expired = ~has_stopped & (points[:, 0] >= simulator.problem.horizon)
    if is_expired.any():
        value[is_expired] = simulator.payoff(points[is_expired])
    if not np.isfinite(value).all():
        row = np.isfinite(value).argmin()
        key = "equation.terminal" if np.isfinite(now.cash[row, 0]) else "events"
        raise InputError(f"{key}: the payoff is NaN or infinite at row {row + 1}")
    return value, ~has_stopped & ~is_expired


def _values(pilot: Pilot, points: Points, tolerance: Tolerance, clock: Clock, seed: int) -> _Values:
    error = np.zeros(len(points))
    value, is_live = _settled(pilot.double, points)
    if not is_live.any():
        return _Values(value, error, None, 0)
    live = points[is_live]

    def allowance(values: ByPoint) -> np.ndarray:
        value[is_live] = values[:, 0]
        # A value that is surely zero meets any tolerance.
        return np.array(max(tolerance.allows(rms(value)), 0 if values.any() else _NOTHING))

    refinement = Refinement(Tally(pilot, PointValues(pilot, live, seed), lambda rows: reach_of(pilot, live[rows])))
    reason = refinement.run(allowance, clock)
    value[is_live] = refinement.value[:, 0]
    error[is_live] = np.where(refinement.error[:, 0] < _NOTHING, 0, refinement.error[:, 0])
    if reason and not value.any() and not tolerance.absolute:
        reason = "every path is worth zero, so no relative tolerance can be met; give an absolute one"
    return _Values(value, error, reason, refinement.work)
