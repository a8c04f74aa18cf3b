"""A certificate for any callable."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.tree_util import register_static

from .._devices import Budget, capacity, from_first
from .._errors import InputError, Unresolved
from .._evaluation import Network, evaluate
from .._paths.fingerprint import check_shared
from .._paths.region import RegionSampler
from .._paths.simulator import Simulator
from .._problem import Problem
from .._sampling.pilot import run_pilot
from .._sampling.tolerance import Tolerance, check_positive, check_seed
from .certificate import Certificate
from .certifier import Certifier, Measured
from .tilted import remotest

# A network computes in single precision, so its labels never need to be finer than this.
_FINEST = 5e-5


def measured(problem: Problem, network: Network) -> Measured:
    values = functools.partial(evaluate, network, once=True)
    return Measured(values, network if problem.is_semilinear else None, network.cost)


def new_certifier(double: Simulator, tolerance: Tolerance, rng: np.random.Generator, solution: Any) -> Certifier:
    """From the problem's simulator in double precision."""
    problem = double.problem
    region = RegionSampler(problem.domain, np.append(double.model.knots, double.model.source_knots))
    aim = Tolerance(max(tolerance.relative or 0, _FINEST), tolerance.absolute)
    points = region.draw(rng, 32)[0]
    # Two points go to the ends of the parameters' ranges, where the marks' tails are heaviest.
    points[:2, 1 + problem.dimension :] = problem.domain.box[:, 1 + problem.dimension :]
    remote = None if double.scheme.is_exact else remotest(region, rng)
    return Certifier(run_pilot(double, points, aim, rng, solution, remote), region, tolerance)


def certify_measured(
    problem: Problem, network: Measured, tolerance: Tolerance, seed: int | None, budget: float
) -> Certificate:
    check_positive("the budget", budget)
    if seed is None:
        seed = int(from_first(np.random.default_rng().integers(0, 2**52, 1))[0])
    check_seed(seed)
    # The first word keeps these streams apart from those of `solve` with the same seed.
    rng = np.random.default_rng([0, seed, 1])
    clock = Budget(budget)
    try:
        double = Simulator(problem, np.float64, clock)
        check_shared(double.model, problem.domain, str(tolerance), seed)
        certifier = new_certifier(double, tolerance, rng, network.solution)
        # Half a minute of work goes to a tight bound; more only to meet a tolerance that the error itself meets.
        reading = certifier.read(network, rng, 1, 15e9 * capacity(), clock, tight=True)
        if reading.error < tolerance.allows(reading.norm) < reading.forecast / 0.95:
            certifier.read(network, rng, 1, math.inf, clock)
        return certifier.certify(network, rng, 1)
    except Unresolved as cause:
        return Certificate.unknown(tolerance, f"unresolved: {cause}")


def certify(
    problem: Problem,
    function: Callable[..., Any],
    *,
    tol: float | None = None,
    abs_tol: float | None = None,
    seed: int | None = None,
    budget: float = 600,
) -> Certificate:
    """Bound the error of `function(t, x)`, or `function(t, x, parameters)`, over the problem's region.

    It gets NumPy arrays of shapes (n,), (n, d) and (n, p), and returns n values. If the source depends on u it
    must also work on JAX arrays. The randomness is fresh unless a seed is given.
    """
    if problem.region is None:
        raise InputError("region: is required, to say where the error is measured")

    @register_static
    class Wrapped:
        def apply(self, points: Any) -> Any:
            values = function(*problem.domain.split(points))
            if np.shape(values) != (len(points),):
                raise InputError(f"the function must return one value for each point, not the shape {np.shape(values)}")
            return values

    network = Measured(
        lambda points: np.asarray(Wrapped().apply(points), float), Wrapped() if problem.is_semilinear else None
    )
    return certify_measured(problem, network, Tolerance.of(tol, abs_tol, 1e-2), seed, budget)
