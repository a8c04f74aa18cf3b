"""Whether "met" is true, on random models with independent exact answers."""

import functools
import sys
import time
from typing import NamedTuple

import jax
import numpy as np

import jumpnet as jn

from .common import header, row
from .families import FAMILIES, draw

TOLERANCE = 1e-2
SECONDS = 30


class Outcome(NamedTuple):
    """`miss` is the true error over the stated one. It is NaN for a model that was refused."""

    miss: float
    is_met: bool
    seconds: float


def estimated(case, seed):
    """The true error over the stated one, and whether the tolerance was met."""
    try:
        result = jn.estimate(case.problem(), 0, case.start, tol=TOLERANCE, budget=SECONDS, seed=seed)
    except jn.ToleranceError as error:
        result = error.result
    exact = case.exact(case.terms["horizon"], case.start[None])[0]
    return 0 if np.isinf(result.error) else float(np.squeeze(abs(result.value - exact) / result.error)), result.met


def true_error(case, solution):
    """The relative error over the region, by Gauss's rule on panels that shrink toward the horizon."""
    edges = np.r_[0, np.geomspace(1e-4, 0.1, 4), np.linspace(0.2, 1, 17)]
    nodes, weights = np.polynomial.legendre.leggauss(3)
    shares = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
    rng = np.random.default_rng(0)
    low, high = solution.domain.box[:, 1:]
    sums = np.zeros(2)
    for share, weight in zip(shares, np.outer(np.diff(edges), weights).ravel(), strict=True):
        if isinstance(case.region, jn.Discrete):
            x = case.region.values[:, None]
        else:
            strata = rng.permuted(np.tile(np.arange(512), (len(low), 1)), axis=1).T
            x = low + (high - low) * (strata + rng.random(strata.shape)) / 512
        tau = share * solution.domain.horizon
        exact = case.exact(tau, x)
        sums += weight * np.mean(np.square([solution(solution.domain.horizon - tau, x) - exact, exact]), 1)
    return np.sqrt(sums[0] / sums[1])


def solved(case, seed):
    """As `estimated`."""
    try:
        solution = jn.solve(case.problem(), tol=TOLERANCE, budget=SECONDS, seed=seed)
    except jn.ToleranceError as error:
        solution = error.solution
    if solution is None:
        return 0, False
    return true_error(case, solution) / solution.certificate.relative_bound, solution.certificate.met


def outcome(method, number):
    family, stiffness, case = draw(number)
    started = time.perf_counter()
    try:
        miss, is_met = method(case, number)
    except jn.InputError as error:
        print(error, file=sys.stderr)
        miss, is_met = np.nan, False
    result = Outcome(miss, is_met, time.perf_counter() - started)
    facts = f"rate times horizon {stiffness:.3g}, miss {miss:.2f}, met {is_met}, {result.seconds:.1f} s"
    print(f"{number} {family} ({case.name}): {facts}", file=sys.stderr, flush=True)
    return result


def table(method, count):
    outcomes = {}
    for first, family in enumerate(FAMILIES):
        outcomes[family.__name__] = [outcome(method, number) for number in range(first, count, len(FAMILIES))]
        # A process can hold only so many compiled kernels.
        jax.clear_caches()
    outcomes["all"] = [each for results in outcomes.values() for each in results]
    header("Family", "Models", "Refused", "Error holds", "Worst miss when met", "Met in time", "Median seconds")
    for name, results in outcomes.items():
        misses, is_met, seconds = np.array(results).T
        shares = (f"{np.mean(holds):.1%}" for holds in (misses <= 1, (is_met > 0) & (seconds <= SECONDS)))
        worst = f"{misses[is_met > 0].max(initial=0):.2f}"
        row(name, str(len(results)), str(np.isnan(misses).sum()), next(shares), worst, next(shares), np.median(seconds))


PARTS = {"estimate": functools.partial(table, estimated, 506), "solve": functools.partial(table, solved, 55)}
