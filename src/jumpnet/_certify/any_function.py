"""A certificate for any callable."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.tree_util import register_static

from .._core.arrays import is_traced, namespace
from .._core.budget import Budget
from .._core.collectives import capacity, from_first, running, together
from .._core.errors import InputError, Unresolved
from .._core.evaluation import Network, evaluate
from .._paths.fingerprint import check_shared
from .._paths.simulator import Simulator
from .._problem.equation import Problem
from .._problem.region import Domain
from .._sampling.importance import remotest
from .._sampling.pilot import run_pilot
from .._sampling.region_sampler import RegionSampler
from .._sampling.tolerance import Tolerance, check_positive, check_seed
from .certificate import Certificate
from .planner import Certifier, Measured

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
    problem: Problem, network: Measured, tolerance: Tolerance, seed: int | None, budget: float, identity: Any = None
) -> Certificate:
    """`identity` is a pytree, such as the network's weights, which all processes must have in common."""
    with running():
        with together():
            check_positive("the budget", budget)
            check_seed(0 if seed is None else seed)
        check_shared(problem, "certify", tolerances=tolerance, seeds=seed, solutions=identity)
        if seed is None:
            seed = int(from_first(np.random.default_rng().integers(0, 2**52, 1))[0])
        return _certificate(problem, network, tolerance, seed, budget)


def _certificate(problem: Problem, network: Measured, tolerance: Tolerance, seed: int, budget: float) -> Certificate:
    # The first word keeps these streams apart from those of `solve` with the same seed.
    rng = np.random.default_rng([0, seed, 1])
    clock = Budget(budget)
    try:
        double = Simulator(problem, np.float64, clock)
        certifier = new_certifier(double, tolerance, rng, network.solution)
        # Half a minute of work goes to a tight bound; more only to meet a tolerance that the error itself meets.
        reading = certifier.read(network, rng, 1, 15e9 * capacity(), clock, tight=True)
        if reading.error < tolerance.allows(reading.norm) < reading.forecast / 0.95:
            certifier.read(network, rng, 1, math.inf, clock)
        return certifier.certify(network, rng, 1)
    except Unresolved as cause:
        return Certificate.unknown(tolerance, f"unresolved: {cause}")


def _call(function: Callable[..., Any], domain: Domain, points: Any) -> Any:
    arguments = domain.split(points)
    shapes = ", ".join(
        f"{name} {value.shape}" for name, value in zip(("t", "x", "parameters"), arguments, strict=False)
    )
    given = f"it is given {len(points)} points at once, as arrays with the shapes {shapes}"
    try:
        values = namespace(points).asarray(function(*arguments), float)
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
    function: Callable[..., Any],
    *,
    tol: float | None = None,
    abs_tol: float | None = None,
    seed: int | None = None,
    budget: float = 600,
) -> Certificate:
    """Bound the error of `function(t, x)`, or `function(t, x, parameters)`, over the problem's region.

    It gets a batch of points, as NumPy arrays of shapes (n,), (n, d) and, if the problem has parameters, (n, p).
    It returns n values, with shape (n,) or (n, 1). If the source depends on u it must also work on JAX arrays.
    The randomness is fresh unless a seed is given.
    """
    if problem.region is None:
        raise InputError("region: is required, to say where the error is measured")

    @register_static
    class Wrapped:
        def apply(self, points: Any) -> Any:
            return _call(function, problem.domain, points)

    # A function of one point can pass for one of a batch that has as many points as coordinates, so this has not.
    _call(function, problem.domain, np.tile(problem.domain.box.mean(0), (2 + (problem.dimension == 2), 1)))
    network = Measured(
        lambda points: np.asarray(Wrapped().apply(points), float), Wrapped() if problem.is_semilinear else None
    )
    return certify_measured(problem, network, Tolerance.of(tol, abs_tol, 1e-2), seed, budget)
