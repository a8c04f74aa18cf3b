"""How often bounds and intervals hold, over many seeds."""

import functools

import numpy as np
from scipy.stats import norm, poisson

import jumpnet as jn
from jumpnet._sampling.importance import ImportanceSampler
from jumpnet._sampling.region_sampler import RegionSampler

from .common import header, problem_path, row
from .exact import Market, Paper, desk, manufactured

SEEDS = 200


def _merton(t, x, digital=False):
    return Market(np.array([0.2]), 0, 0.05, 0.05, (1, -0.1, 0.15)).geometric(t, x, 100, digital)


def _surface(points):
    t, x, strike, vol, rate = points.T
    left, total = 1 - t, 0
    for n in range(20):
        spread = np.sqrt(vol**2 * left + n * 0.15**2)
        centre = np.log(x) + (0.03 - vol**2 / 2 - rate * np.expm1(-0.1 + 0.15**2 / 2)) * left - 0.1 * n
        d2 = (centre - np.log(strike)) / spread
        total += poisson.pmf(n, rate * left) * (
            np.exp(centre + spread**2 / 2) * norm.cdf(d2 + spread) - strike * norm.cdf(d2)
        )
    return np.exp(-0.03 * left) * total


def _mean_reverting(points):
    decay = np.exp(-2 * (1 - points[:, 0]))
    mean, spread = points[:, 1:].sum(1) * decay, np.sqrt((1 - decay**2) / 2)
    return mean * norm.cdf(mean / spread) + spread * norm.pdf(mean / spread)


NETWORKS = {
    "paper_clip_10d": (1e-2, lambda p: Paper().clip(p[:, 0], p[:, 1:])),
    "paper_cosine_10d": (1e-2, lambda p: Paper().cosine(p[:, 0], p[:, 1:])),
    "digital_5d": (2e-2, lambda p: desk(5).geometric(p[:, 0], p[:, 1:], 100, digital=True)),
    "mean_reverting_2d": (2e-2, _mean_reverting),
    "merton_surface": (1e-2, _surface),
    "paper_manufactured_10d": (2e-2, lambda p: manufactured(p[:, 0], p[:, 1:])),
    "semilinear_20d": (5e-2, lambda p: manufactured(p[:, 0], p[:, 1:])),
}


def certificates(name):
    (tol, exact), problem = NETWORKS[name], jn.load_problem(problem_path(name))
    solution = jn.solve(problem, tol=tol)
    rng = np.random.default_rng(1)
    sampler = ImportanceSampler(RegionSampler(problem.domain), solution.network.apply, rng)
    points, weights = sampler.draw(rng, 30_000 if "clip" in name else 300_000, 3)
    points[:, 0] = np.minimum(points[:, 0], 1 - 1e-14)
    values = exact(points)
    truth = np.sqrt(weights @ (solution.at_points(points, 0, "extrapolate") - values) ** 2 / (weights @ values**2))
    ratios = np.array([solution.certify(seed=seed).relative_bound for seed in range(SEEDS)]) / truth
    header("Network", "True error", "Bound holds", "Median bound / error", "Within 1.5 times")
    row(name, f"{truth:.1e}", f"{np.mean(ratios >= 1):.1%}", np.median(ratios), f"{np.mean(ratios <= 1.5):.0%}")


def intervals(name):
    jumps, one = {"intensity": 1, "jump_mean": -0.1, "jump_std": 0.15}, (np.zeros(1), np.full((1, 1), 100.0))
    market = {"vol": 0.2, "rate": 0.05, **jumps}
    heston = {"kappa": 2, "theta": 0.04, "xi": 0.25, "rho": -0.5, "intensity": 0.2, "jump_mean": -0.5, "jump_std": 0.4}
    # One day has a volatility of 2.2, which a few nodes in time would miss.
    event = jn.Problem(
        1, 1, jn.payoffs.call(100), kind="geometric", diffusion=lambda t, x: 0.2 + 2 * (abs(t - 0.4) < 0.5 / 365)
    )
    # The two puts' values are those of QuantLib's BatesEngine.
    problem, x, exact, tol = {
        "call": (jn.models.merton(jn.payoffs.call(100), 1, **market), 100, _merton(*one)[0], 1e-3),
        "digital": (jn.models.merton(jn.payoffs.digital(100), 1, **market), 100, _merton(*one, digital=True)[0], 1e-3),
        "one_day_put": (jn.models.merton(jn.payoffs.put(90), 1 / 360, **market), 100, 0.01307011759927, 1e-3),
        "event_call": (event, 100, 100 * (2 * norm.cdf((0.04 + 4.8 / 365) ** 0.5 / 2) - 1), 1e-3),
        "bates_put": (
            jn.models.bates(jn.payoffs.put(100), 0.5, rate=0.03, **heston),
            [100, 0.04],
            6.589910970339,
            5e-3,
        ),
    }[name]
    results = [jn.estimate(problem, 0, x, tol=tol, seed=seed) for seed in range(SEEDS)]
    header("Point", "Tolerance", "Interval holds")
    row(name, tol, f"{np.mean([abs(result.value - exact) <= result.error for result in results]):.1%}")


PARTS = {name: functools.partial(certificates, name) for name in NETWORKS}
PARTS |= {
    name: functools.partial(intervals, name) for name in ("call", "digital", "one_day_put", "event_call", "bates_put")
}
