"""best_of_10d as a desk would write it in NumPy. It loads no JAX, so that it can be timed as a whole command."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import poisson, qmc

from .exact import desk

MARKET, DISCOUNT = desk(10), np.exp(-0.05)


def growth(common, own, shared_counts, shared, own_counts):
    """exp of the log returns of best_of_10d, from normals and counts."""
    variance = 0.7 * MARKET.vol**2 + own_counts * 0.1**2
    log = MARKET.log_drift + np.sqrt(0.3) * MARKET.vol * common + np.sqrt(variance) * own - 0.05 * own_counts
    return np.exp(log - 0.1 * shared_counts + 0.15 * np.sqrt(shared_counts) * shared)


def plain(rng, count):
    normals = rng.standard_normal((count, 12))
    return growth(
        normals[:, :1], normals[:, 2:], rng.poisson(1, (count, 1)), normals[:, 1:2], rng.poisson(0.3, (count, 10))
    )


def sobol(engine, count):
    u = engine.random(count).clip(1e-12, 1 - 1e-12)
    shared, own = (
        np.searchsorted(poisson.cdf(np.arange(20), mean), part) for mean, part in ((1, u[:, 1:2]), (0.3, u[:, 13:]))
    )
    return growth(ndtri(u[:, :1]), ndtri(u[:, 3:13]), shared, ndtri(u[:, 2:3]), own)


def payoffs(x, factors):
    return DISCOUNT * np.maximum((x * factors).max(-1) - 130, 0)


def sobol_run(tol):
    engines, sums, count = [qmc.Sobol(23, rng=seed) for seed in range(32)], np.zeros(32), 0
    while not count or 2.04 * (sums / count).std(ddof=1) / 32**0.5 > tol * sums.mean() / count:
        more = count or 2**10
        sums += [
            sum(payoffs(100, sobol(e, min(more, 2**13))).sum() for _ in range(max(more >> 13, 1))) for e in engines
        ]
        count += more
