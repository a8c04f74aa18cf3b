"""Values and gradients at given points, by Monte Carlo, with 95% intervals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.budget import Budget, Clock
from .._core.collectives import running, together
from .._core.errors import InputError, ToleranceError, Unresolved
from .._paths.fingerprint import check_shared
from .._paths.simulator import Simulator
from .._problem.equation import Problem
from .._problem.inputs import as_points
from .gradients import gradients
from .intervals import Series
from .pilot import rms, run_pilot
from .point_values import PointValues, reach_of
from .tolerance import Tolerance, check_positive, check_seed


@dataclass(frozen=True, repr=False)
class Estimate:
    """`error` is the half-width of a 95% interval, step bias included.

    `gradient` and `gradient_error`, if asked for, have a last axis: the coordinates, then the parameters.
    """

    value: Any
    error: Any
    met: bool
    gradient: Any = None
    gradient_error: Any = None
    reason: str | None = None

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return (
                f"Estimate({np.size(self.value)} points, error <= {np.max(self.error, initial=0):.2g}, met={self.met})"
            )
        return f"Estimate({self.value:.8g} +- {self.error:.2g}, met={self.met})"


def _check_points(problem: Problem, points: np.ndarray) -> None:
    """Monte Carlo needs no region: any x will do, at any time up to the horizon."""
    low, high = problem.domain.box.copy()
    low[: 1 + problem.dimension], high[: 1 + problem.dimension] = -np.inf, np.inf
    low[0], high[0] = 0, problem.horizon
    for row, column in np.argwhere(~((points >= low) & (points <= high) & np.isfinite(points)))[:1]:
        name, ends = problem.domain.columns[column], f"[{low[column]:g}, {high[column]:g}]"
        cause = f"is not within {ends}" if np.isfinite(points[row, column]) else "is not finite"
        raise InputError(f"row {row + 1}: {name} = {points[row, column]:.10g} {cause}")


def estimate_points(
    problem: Problem, points: np.ndarray, tolerance: Tolerance, clock: Budget, seed: int, gradient: bool
) -> Estimate:
    if problem.is_semilinear:
        raise InputError(
            "equation.source: it uses u, which plain Monte Carlo cannot price; use solve, which fits a network"
        )
    _check_points(problem, points)
    value, error, reason = np.zeros(len(points)), np.zeros(len(points)), None
    if not len(points):
        return Estimate(value, error, True, *np.zeros((2, 0, points.shape[1] - 1)) if gradient else ())
    unknown = np.full((2, len(points), points.shape[1] - 1), [[[np.nan]], [[np.inf]]])
    try:
        double = Simulator(problem, np.float64, clock)
        pilot = run_pilot(double, points, tolerance, np.random.default_rng(seed))
    except Unresolved as cause:
        nothing: Any = unknown if gradient else (None, None)
        return Estimate(value + np.nan, error + np.inf, False, nothing[0], nothing[1], f"unresolved: {cause}")
    if not (live := points[:, 0] < problem.horizon).all():
        value[~live] = pilot.double.payoff(points[~live])
        for row in np.flatnonzero(~np.isfinite(value))[:1]:
            raise InputError(f"equation.terminal: the payoff is NaN or infinite at row {row + 1}")
    work = 0.0
    if live.any():

        def target(values: np.ndarray) -> np.ndarray:
            value[live] = values[:, 0]
            return np.array(max(tolerance.allows(rms(value)), 1e-300 * (not values.any())))

        series = Series(pilot, PointValues(pilot, points[live], seed), lambda rows: reach_of(pilot, points[live][rows]))
        reason = series.refine(target, Clock(clock.left() / (2 if gradient else 1)))
        value[live] = series.value[:, 0]
        error[live], work = np.where(series.error[:, 0] < 1e-300, 0, series.error[:, 0]), series.work
        if reason and not value.any() and not tolerance.absolute:
            reason = "every path is worth zero, so no relative tolerance can be met; give an absolute one"
    slopes: Any = None, None
    if gradient:
        allowed, most = tolerance.allows(rms(np.nan_to_num(value))), max(20 * work, 4e9)
        try:
            slopes = gradients(pilot, points, seed, allowed, most, clock)
        except Unresolved:
            slopes = unknown
    return Estimate(value, error, reason is None, slopes[0], slopes[1], reason)


def estimate(
    problem: Problem,
    t: Any,
    x: Any = None,
    parameters: Any = None,
    *,
    tol: float | None = None,
    abs_tol: float | None = None,
    gradient: bool = False,
    budget: float = 600,
    seed: int = 0,
) -> Estimate:
    """u at each point, with a 95% interval whose half-width is within the tolerance.

    `tol` (default 1e-3) is relative to the root mean square of u over the points; given `abs_tol` too, either is
    enough. Raises `ToleranceError`, which carries the best estimate, if the tolerance cannot be met in `budget`
    seconds. Points are given as for a `Solution`.
    """
    with running():
        with together():
            check_positive("the budget", budget)
            check_seed(seed)
            tolerance = Tolerance.of(tol, abs_tol, 1e-3)
            points, shape = as_points(problem.domain, t, x, parameters)
        points = np.asarray(points)
        check_shared(problem, "estimate", points=points, tolerances=tolerance, seeds=seed, options=gradient)
        result = estimate_points(problem, points, tolerance, Budget(budget), seed, gradient)
    arrays: Any = {name: value for name, value in vars(result).items() if isinstance(value, np.ndarray)}
    result = replace(result, **{name: value.reshape(shape + value.shape[1:])[()] for name, value in arrays.items()})
    if not result.met:
        raise ToleranceError(f"the tolerance {tolerance} was missed: {result.reason}", result)
    return result
