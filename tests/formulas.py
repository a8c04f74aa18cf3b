"""Closed forms, and small problems that have them."""

import numpy as np
from scipy.stats import norm, poisson, qmc

import jumpnet as jn
from jumpnet._io.problem_file import parse_problem

MERTON_JUMPS = """
[[process.jumps]]
intensity = 1
marks = { law = "normal", mean = -0.1, std = 0.15 }
"""


def option(
    terminal="max(x[0] - 100, 0)", process="", *, head="dimension = 1", vol=0.2, drift=0.05, discount=0.05, tail=""
):
    """The text of a problem on geometric assets."""
    return f"""{head}
{"" if "horizon" in head else "horizon = 1"}
[process]
kind = "geometric"
drift = {drift}
diffusion = {vol}
{process}
[equation]
terminal = "{terminal}"
discount = {discount}
{tail}
"""


def read(text, **overrides):
    return parse_problem(text, overrides, None)


def merton(x, tau=1.0, strike=100, vol=0.2, intensity=1.0, mean=-0.1, std=0.15, rate=0.05, digital=False):
    total, growth = 0, rate - vol**2 / 2 - intensity * np.expm1(mean + std**2 / 2)
    for n in range(40):
        centre, spread = np.log(x) + growth * tau + n * mean, np.sqrt(vol**2 * tau + n * std**2)
        d2 = (centre - np.log(strike)) / spread
        call = np.exp(centre + spread**2 / 2) * norm.cdf(d2 + spread) - strike * norm.cdf(d2)
        total = total + poisson.pmf(n, intensity * tau) * (norm.cdf(d2) if digital else call)
    return np.exp(-rate * tau) * total


def slope(function, at, step):
    return (function(at + step) - function(at - step)) / (2 * step)


def call_problem(scale=100, payoff=jn.payoffs.call, **more):
    more.setdefault("region", jn.Region(jn.Uniform(0.8 * scale, 1.2 * scale)))
    return jn.models.merton(payoff(scale), 1, vol=0.2, rate=0.05, intensity=1, jump_mean=-0.1, jump_std=0.15, **more)


def true_error(solution, exact, count=2**16):
    """The relative error on a uniform region against `exact(points)`, by a Sobol rule that is dense near the horizon.

    Nothing is taken off for the rule's own error, which is far below the slack of any certificate.
    """
    low, high = solution.domain.box
    shares = qmc.Sobol(len(low), rng=0).random(count)
    v = 0.999 * shares[:, 0] + 0.001
    shares[:, 0] = 1 - v**4
    points = low + (high - low) * shares
    weights = v**3 if high[0] > low[0] else np.ones(len(v))
    values = exact(points)
    return np.sqrt(weights @ (solution.at_points(points) - values) ** 2 / (weights @ values**2))


def agrees(result, expected, standard_error=0):
    """Within 4.4 standard errors of an estimate, whose interval has 2.74, and of an answer that may have its own."""
    distance = np.abs(result.value - expected)
    assert np.all(distance <= 4.4 * np.hypot(result.error / 2.74, standard_error) + 1e-12), (result, expected)
