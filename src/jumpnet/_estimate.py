"""Monte Carlo values at given points, with no network."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._devices import Budget, running, together
from ._errors import ToleranceError
from ._paths.fingerprint import check_shared
from ._points import as_points
from ._problem import Problem
from ._sampling.points import Estimate, estimate_points
from ._sampling.tolerance import Tolerance, check_positive, check_seed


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
