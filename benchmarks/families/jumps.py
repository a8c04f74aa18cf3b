"""Families with jumps."""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg, special, stats

import jumpnet as jn

from .common import Case, around, far, log_uniform, normal_payoff, reverting_moments, transformed_payoff


def chain(rng, horizon, rate):
    """An insurance on a chain of four states, with a benefit, an annuity and a force of interest in each."""
    step = rng.choice([1, 0.7])
    up = rate * np.r_[log_uniform(rng, 0.1, 1, 3), 0]
    down = rate * np.r_[0, log_uniform(rng, 0.1, 1, 3)] * (rng.random(4) < 0.8)
    benefit = rng.uniform(0.2, 1, 4)
    annuity = rng.uniform(0, 1, 4) / horizon
    interest = rng.uniform(0, 2, 4) / horizon
    states = np.round(step * np.arange(4), 1)

    def by_state(values):
        return lambda t, x: values[0] + np.diff(values) @ (x[0] >= states[1:])

    generator = np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down + interest)
    augmented = np.block([[generator, annuity[:, None]], [np.zeros(5)]])

    def guarded(rates, is_open):
        # Sums of differences need not cancel exactly, and a rate of 1e-16 would still be a way out.
        return lambda t, x: jnp.maximum(by_state(rates)(t, x), 0) * is_open(x[0])

    terms = {
        "terminal": lambda x: by_state(benefit)(0, x),
        "source": by_state(annuity),
        "discount": by_state(interest),
        "diffusion": 0,
        "jumps": [
            jn.Jump(guarded(up, lambda x: x < states[3]), jn.Constant(step), compensated=False),
            jn.Jump(guarded(down, lambda x: x > 0), jn.Constant(-step), compensated=False),
        ],
    }

    def exact(tau, x):
        return (linalg.expm(tau * augmented) @ np.r_[benefit, 1])[np.round(x[:, 0] / step).astype(int)]

    return Case(f"steps of {step:g}", terms, rng.choice(states, 1), jn.Discrete(states), exact)


def regimes(rng, horizon, rate):
    """A price whose volatility switches between two values."""
    vols = np.array([1, rng.uniform(1.5, 4)]) * log_uniform(rng, 0.03, 0.3) / np.sqrt(horizon)
    leave = rate * rng.permutation([1, log_uniform(rng, 0.1, 1)])

    def characteristic(tau, x, w):
        """The exponential of a 2 x 2 matrix, from its two eigenvalues."""
        symbols = -np.outer(vols**2 / 2, w**2 + 1j * w)
        diagonal = symbols - leave[:, None]
        half_gap = np.sqrt((diagonal[0] - diagonal[1]) ** 2 / 4 + leave.prod())
        high, low = (diagonal.mean(0) + sign * half_gap for sign in (1, -1))
        by_regime = (np.exp(high * tau) * (symbols - low) - np.exp(low * tau) * (symbols - high)) / (high - low)
        return by_regime[(x[:, 1] > 0.5).astype(int)] * np.exp(1j * np.outer(np.log(x[:, 0]), w))

    spread = vols.mean() * np.sqrt(horizon)
    name, payoff, mean = transformed_payoff(rng, characteristic, np.log(100), spread)

    def switch(intensity, move):
        return jn.Jump(intensity, jn.Constant([0, move]), clock="shared", compensated=False)

    terms = {
        "terminal": lambda x: payoff(jnp.log(x[0])),
        "kind": ["geometric", "additive"],
        "diffusion": lambda t, x: jnp.array([jnp.where(x[1] > 0.5, vols[1], vols[0]), 0]),
        "jumps": [switch(lambda t, x: leave[0] * (x[1] < 0.5), 1), switch(lambda t, x: leave[1] * (x[1] > 0.5), -1)],
    }
    regime = rng.integers(2)
    region = jn.Uniform([100 * np.exp(-spread), regime], [100 * np.exp(spread), regime])
    exact = lambda tau, x: mean(tau, x, vols[0] * np.sqrt(tau), 25 * spread)  # noqa: E731
    return Case(name, terms, np.array([100.0, regime]), region, exact)


def shot_noise(rng, horizon, rate):
    """A reverting price with exponential spikes."""
    intensity = log_uniform(rng, 0.01, 1000) / horizon
    size = log_uniform(rng, 0.3, 5)
    memory = -np.expm1(-2 * rate * horizon) / (2 * rate)
    vol = np.sqrt((1 + rng.uniform(0.1, 1) * intensity * memory * size**2) / memory)
    moments = reverting_moments(rate, 0, vol)

    def characteristic(tau, x, w):
        centre, spread = moments(tau, x[:, 0])
        spikes = intensity / rate * np.log((1 - 1j * w * size * np.exp(-rate * tau)) / (1 - 1j * w * size))
        return np.exp(1j * np.outer(centre, w) - (spread * w) ** 2 / 2 + spikes)

    spread = np.sqrt(memory * (vol**2 + 2 * intensity * size**2))
    start = np.array([spread * far(rng)])
    centre = moments(horizon, start[0])[0] - intensity * size * np.expm1(-rate * horizon) / rate
    name, payoff, mean = transformed_payoff(rng, characteristic, centre, spread)
    terms = {
        "terminal": lambda x: payoff(x[0]),
        "drift": lambda t, x: -rate * x,
        "diffusion": vol,
        "jumps": [jn.Jump(intensity, jn.Exponential(1 / size), compensated=False)],
    }
    reach = 2 * (abs(centre) + abs(start[0])) + 12 * spread + 30 * size
    return Case(name, terms, start, around(start, spread), lambda tau, x: mean(tau, x, moments(tau, 0)[1], reach))


def claims(rng, horizon, rate):
    """A compound Poisson sum: a cover on exponential claims, or the mean of lognormal or Pareto ones."""
    name = rng.choice(["stop loss", "exceedance", "lognormal", "Pareto"])
    size = log_uniform(rng, 1e-3, 1e6)
    marks = {"marks": jn.Exponential(1 / size)}
    count = rate * horizon
    limit = size * (count + np.sqrt(2 * count) * rng.uniform(0, 1))
    start = np.array([0.0])

    def cover(tau, x):
        n = np.arange(1, int(count + 10 * np.sqrt(count) + 20))
        left = np.maximum(limit - x[:, :1], 0) / size
        above = special.gammaincc(n, left)
        if name == "stop loss":
            above = size * n * special.gammaincc(n + 1, left) - (limit - x[:, :1]) * above
        return above @ stats.poisson.pmf(n, rate * tau)

    terminal = (lambda x: jnp.maximum(x[0] - limit, 0)) if name == "stop loss" else (lambda x: 1.0 * (x[0] > limit))
    exact = cover
    if name in ("lognormal", "Pareto"):
        log_std = rng.uniform(0.5, 3.5)
        index = rng.uniform(1.15, 3)
        marks = {"marks": jn.LogNormal(size * np.exp(-(log_std**2) / 2), log_std)}
        if name == "Pareto":
            marks = {"marks": jn.Uniform(0, 1), "size": lambda t, x, z: size * (1 - 1 / index) * z ** (-1 / index)}
        start = np.array([size * count * log_uniform(rng, 0.1, 100)])
        terminal = lambda x: x[0]  # noqa: E731
        exact = lambda tau, x: x[:, 0] + rate * tau * size  # noqa: E731
    terms = {"terminal": terminal, "diffusion": 0, "jumps": [jn.Jump(rate, **marks, compensated=False)]}
    return Case(name, terms, start, around(start, 0.9 * limit), exact)


def hawkes(rng, horizon, rate):
    """A count whose intensity reverts, jumps with it, and may have square-root noise of its own."""
    level = log_uniform(rng, 0.1, 30) / horizon
    branching = rng.uniform(0, 0.8)
    excitation = branching * rate
    vol = np.sqrt(rate * level / log_uniform(rng, 0.5, 10)) * rng.integers(2)
    start = np.array([level * log_uniform(rng, 0.1, 5), 0])

    def generating(tau, x, z):
        """E z^N, from the Riccati equation of an affine process."""

        def change(_, ab):
            b = ab[1]
            return [rate * level * b, -rate * b + vol**2 * b**2 / 2 + z * np.exp(excitation * b) - 1]

        a, b = integrate.solve_ivp(change, (0, tau), [0, 0], "LSODA", rtol=1e-10, atol=1e-13).y[:, -1]
        return np.exp(a + b * x[:, 0])

    def count(tau, x):
        decay = rate - excitation
        settled = rate * level / decay
        return settled * tau - (x[:, 0] - settled) * np.expm1(-decay * tau) / decay

    expected = count(horizon, start[None])[0]
    z = np.exp(-1 / (1 + expected))
    payoffs = {
        "count": (lambda x: x[1], count),
        "generating function": (lambda x: z ** x[1], lambda tau, x: generating(tau, x, z)),
        "any jump": (lambda x: 1.0 * (x[1] > 0.5), lambda tau, x: 1 - generating(tau, x, 0)),
    }
    name = rng.choice(list(payoffs))
    terms = {
        "terminal": payoffs[name][0],
        "drift": lambda t, x: jnp.array([rate * (level - x[0]), 0]),
        "diffusion": (lambda t, x: jnp.array([vol * jnp.sqrt(x[0]), 0])) if vol else 0,
        "floor": {"x1": 0} if vol else {},
        "jumps": [jn.Jump(lambda t, x: x[0], jn.Constant([excitation, 1]), clock="shared", compensated=False)],
    }
    return Case(name + ", noisy" * bool(vol), terms, start, around(start, start / 2), payoffs[name][1])


def resets(rng, horizon, rate):
    """A reverting number that each jump sets to a fresh normal one."""
    intensity = log_uniform(rng, 0.01, 300) / horizon
    moments = reverting_moments(rate, 0, np.sqrt(2 * rate + 1 / horizon))
    start = np.array([far(rng)])
    landing = rng.normal(0, 2)
    name, payoff, mean = normal_payoff(
        rng, landing / 2 if intensity * horizon > 1 else moments(horizon, start[0])[0], 1
    )

    def after_last_jump(age):
        centre, spread = moments(age, landing)
        return intensity * np.exp(-intensity * age) * mean(centre, np.hypot(spread, np.exp(-rate * age)))

    def exact(tau, x):
        jumped = integrate.quad(after_last_jump, 0, tau, points=tau * 0.1 ** np.arange(1, 5), limit=200)[0]
        return np.exp(-intensity * tau) * mean(*moments(tau, x[:, 0])) + jumped

    terms = {
        "terminal": lambda x: payoff(x[0]),
        "drift": lambda t, x: -rate * x,
        "diffusion": np.sqrt(2 * rate + 1 / horizon),
        "jumps": [jn.Jump(intensity, jn.Normal(landing, 1), size=lambda t, x, z: z - x, compensated=False)],
    }
    return Case(name, terms, start, around(start, 1), exact)
