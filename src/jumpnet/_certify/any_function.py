"""A certificate outside `solve`: of a saved network, or of any function that a user gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from jax.tree_util import register_static
from numpy.typing import ArrayLike

from .._core.arrays import Array, is_traced, namespace
from .._core.budget import Budget, work_in
from .._core.collectives import from_first, running, together
from .._core.errors import InputError, Unresolved
from .._paths.fingerprint import check_shared
from .._paths.simulator import Simulator
from .._problem.equation import Problem
from .._problem.region import Domain
from .._sampling.tolerance import Tolerance, check_positive, check_seed
from .certificate import Certificate
from .failure_budget import ALPHA
from .planner import SAFE, Planner
from .residuals import Candidate
from .task import DEFAULT_TOLERANCE, prepare

# This much modelled time goes to a tight bound, and more only to meet a tolerance that the error itself meets.
_SECONDS = 15

_Array = TypeVar("_Array", np.ndarray, Array)


def certify_candidate(
    problem: Problem, candidate: Candidate, tolerance: Tolerance, seed: int | None, budget: float
) -> Certificate:
    """One attempt, which has the whole failure budget."""
    with running():
        with together():
            check_positive("the budget", budget)
            check_seed(0 if seed is None else seed)
        check_shared(problem, "certify", tolerances=tolerance, seeds=seed, solutions=candidate.function)
        if seed is None:
            seed = int(from_first(np.random.default_rng().integers(0, 2**52, 1))[0])
        # The first word keeps these streams apart from those of `solve` with the same seed.
        rng = np.random.default_rng([0, seed, 1])
        clock = Budget(budget)
        try:
            planner = Planner(prepare(Simulator(problem, np.float64, clock), tolerance, rng, candidate.function))
            validation = planner.validate(candidate, rng, ALPHA, work_in(_SECONDS), clock, tight=True)
            if validation.error < tolerance.allows(validation.norm) < validation.forecast / SAFE:
                planner.validate(candidate, rng, ALPHA, math.inf, clock)
            return planner.certify(candidate, rng, ALPHA)
        except Unresolved as cause:
            return Certificate.unknown(tolerance, f"unresolved: {cause}")


@register_static
@dataclass(frozen=True, eq=False)
class _UsersFunction:
    """It says what it was given when it fails, since a function of one point is the usual mistake."""

    function: Callable[..., ArrayLike]
    domain: Domain

    def apply(self, points: _Array) -> _Array:
        shapes = ", ".join(f"{name} {value.shape}" for name, value in self.domain.arguments(points).items())
        given = f"it is given {len(points)} points at once, as arrays with the shapes {shapes}"
        try:
            values = namespace(points).asarray(self.function(*self.domain.split(points)), float)
        except InputError:
            raise
        except Exception as error:
            traced = ", and is traced by JAX since the source uses u" if is_traced(points) else ""
            cause = str(error).partition("\n")[0]
            raise InputError(f"the function failed ({type(error).__name__}: {cause}); {given}{traced}") from error
        if values.shape not in ((len(points),), (len(points), 1)):
            raise InputError(f"the function must return a value for each point, not the shape {values.shape}; {given}")
        return values.reshape(-1)


def certify(
    problem: Problem,
    function: Callable[..., ArrayLike],
    *,
    tol: float | None = None,
    abs_tol: float | None = None,
    seed: int | None = None,
    budget: float = 600,
) -> Certificate:
    """Bound the error of `function(t, x, memory, parameters)` over the problem's region.

    It gets a batch of points, as NumPy arrays of shapes (n,), (n, d), (n, m) and (n, p), in that order. It gets no
    memory if the problem has none, and likewise no parameters.
    It returns n values, with shape (n,) or (n, 1). If the source depends on u it must also work on JAX arrays.
    The randomness is fresh unless a seed is given.
    """
    if problem.region is None:
        raise InputError("region: is required, to say where the error is measured")
    users = _UsersFunction(function, problem.domain)
    # A function of one point can pass for one of a batch that has as many points as coordinates, so this has not.
    count = 3 if problem.dimension == 2 else 2
    domain = problem.domain
    middle = domain.box.mean(0) * np.ones((count, 1))
    middle[:, domain.scalar_columns] = domain.scalars_at(np.full((count, len(domain.scalars)), 0.5))
    users.apply(middle)
    candidate = Candidate(lambda points: np.asarray(users.apply(points)), users)
    return certify_candidate(problem, candidate, Tolerance.of(tol, abs_tol, DEFAULT_TOLERANCE), seed, budget)
