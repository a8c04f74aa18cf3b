"""Whether "met" is true, on random models with independent exact answers."""

import functools
import sys
import time
from typing import NamedTuple

import jax
import numpy as np

import jumpnet as jn

from .common import header, row
from .families import CONTRACTS, FAMILIES, draw

TOLERANCE = 1e-2
SECONDS = 30
# What rounding may change in an exact answer, as a share of it. A value that needs no path has an error of zero.
ROUNDING = 1e-12
# With more dates than this, the panels in time shrink toward the horizon alone.
FEW_DATES = 12


class Outcome(NamedTuple):
    """`miss` is the true error over the stated one. It is NaN for a model that was refused."""

    miss: float
    is_met: bool
    seconds: float


def estimated(case, seed, budget=SECONDS):
    """The true error over the stated one, and whether the tolerance was met."""
    options = {"memory": case.memory or None, "tol": TOLERANCE, "budget": budget, "seed": seed}
    try:
        result = jn.estimate(case.problem(), case.now, case.start, **options)
    except jn.ToleranceError as error:
        result = error.result
    if np.isinf(result.error):
        return 0, result.met
    exact = case.exact(case.terms["horizon"] - case.now, np.r_[case.start, case.memory][None])[0]
    allowed = result.error + ROUNDING * abs(exact) + np.finfo(float).tiny
    return float(np.squeeze(abs(result.value - exact) / allowed)), result.met


def panel_edges(case):
    """As shares of the horizon that are left. u steps at each date, and is roughest just before it."""
    dates = 1 - case.problem().schedule.dates[::-1] / case.terms["horizon"]
    rough = dates if len(dates) <= FEW_DATES else dates[:1]
    edges = np.r_[dates, np.add.outer(rough, np.geomspace(1e-4, 0.1, 4)).ravel(), np.linspace(0.2, 1, 17)]
    return np.unique(np.minimum(edges, 1))


def true_error(case, solution):
    """The relative error over the region, by Gauss's rule on panels that shrink toward the dates."""
    edges = panel_edges(case)
    domain = solution.domain
    d = len(case.start)
    nodes, weights = np.polynomial.legendre.leggauss(3)
    shares = (edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2).ravel()
    rng = np.random.default_rng(0)
    low, high = domain.box[:, 1:]
    sums = np.zeros(2)
    for share, weight in zip(shares, np.outer(np.diff(edges), weights).ravel(), strict=True):
        if isinstance(case.region, jn.Discrete):
            x = case.region.values[:, None]
        else:
            strata = rng.permuted(np.tile(np.arange(512), (len(low), 1)), axis=1).T
            quantiles = (strata + rng.random(strata.shape)) / 512
            x = low + (high - low) * quantiles
            x[:, d:] = domain.scalars_at(quantiles[:, d:])
        tau = share * domain.horizon
        exact = case.exact(tau, x)
        values = solution(domain.horizon - tau, x[:, :d], memory=x[:, d:] if case.memory else None)
        sums += weight * np.mean(np.square([values - exact, exact]), 1)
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


def outcome(method, families, number):
    family, stiffness, case = draw(number, families)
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


def table(method, families, count):
    outcomes = {}
    for first, family in enumerate(families):
        numbers = range(first, count, len(families))
        outcomes[family.__name__] = [outcome(method, families, number) for number in numbers]
        # A process can hold only so many compiled kernels.
        jax.clear_caches()
    outcomes["all"] = [each for results in outcomes.values() for each in results]
    header("Family", "Models", "Refused", "Error holds", "Worst miss when met", "Met in time", "Median seconds")
    for name, results in outcomes.items():
        misses, is_met, seconds = np.array(results).T
        shares = (f"{np.mean(holds):.1%}" for holds in (misses <= 1, (is_met > 0) & (seconds <= SECONDS)))
        worst = f"{misses[is_met > 0].max(initial=0):.2f}"
        row(name, str(len(results)), str(np.isnan(misses).sum()), next(shares), worst, next(shares), np.median(seconds))


PARTS = {
    "estimate": functools.partial(table, estimated, FAMILIES, 506),
    "solve": functools.partial(table, solved, FAMILIES, 55),
    "estimate-contracts": functools.partial(table, estimated, CONTRACTS, 240),
    "solve-contracts": functools.partial(table, solved, CONTRACTS, 24),
}
