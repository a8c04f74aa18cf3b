"""Families with no jumps."""

import jax.numpy as jnp
import numpy as np
from scipy import linalg, stats

import jumpnet as jn

from .common import Case, around, far, log_uniform, normal_payoff, reverting_moments


def gaussian(rng, horizon, rate):
    """Reversion of a number, or of the logarithm of a price."""
    spread = log_uniform(rng, 0.01, 0.5)
    vol = spread * np.sqrt(2 * rate / -np.expm1(-2 * rate * horizon))
    level = rng.normal()
    y = level + spread * far(rng)
    moments = reverting_moments(rate, level, vol)
    name, payoff, mean = normal_payoff(rng, *moments(horizon, y))
    if rng.random() < 0.5:
        terms = {"terminal": lambda x: payoff(x[0]), "drift": lambda t, x: rate * (level - x), "diffusion": vol}
        exact = lambda tau, x: mean(*moments(tau, x[:, 0]))  # noqa: E731
        return Case(name, terms, np.array([y]), around(y, spread), exact)
    terms = {
        "terminal": lambda x: payoff(jnp.log(x[0])),
        "kind": "geometric",
        "drift": lambda t, x: rate * (level - jnp.log(x)) + vol**2 / 2,
        "diffusion": vol,
    }
    region = jn.Uniform(np.exp(y - spread), np.exp(y + spread))
    return Case(f"{name}, geometric", terms, np.exp([y]), region, lambda tau, x: mean(*moments(tau, np.log(x[:, 0]))))


def factors(rng, horizon, rate):
    """Two or three correlated factors that pull on each other, with a short rate that is affine in them."""
    d = rng.choice([2, 3])
    speeds = rate * np.r_[1, log_uniform(rng, 0.01, 1, d - 1)]
    drift = -np.diag(speeds) + np.triu(rng.normal(0, 0.5, (d, d)), 1) * speeds[:, None]
    vols = np.sqrt(2 * speeds + 1 / horizon)
    correlation = rng.uniform(-0.4, 0.9)
    short_rate = rng.normal(0, 0.1, d) / horizon
    weights = rng.normal(size=d)
    start = np.array([far(rng) for _ in range(d)]) / 3
    generator = np.block([[drift, np.zeros((d, 1))], [short_rate, 0]])
    noise = np.pad(np.outer(vols, vols) * (correlation + (1 - correlation) * np.eye(d)), (0, 1))
    lyapunov = np.kron(generator, np.eye(d + 1)) + np.kron(np.eye(d + 1), generator)

    def law(tau, x):
        """The bond's price, and the mean and the spread of weights . X under its forward measure."""
        flow = linalg.expm(tau * np.block([[lyapunov, noise.reshape(-1, 1)], [np.zeros(noise.size + 1)]]))
        covariance = flow[:-1, -1].reshape(noise.shape)
        means = x @ linalg.expm(tau * generator)[:, :d].T
        bond = np.exp(covariance[d, d] / 2 - means[:, d])
        return bond, (means[:, :d] - covariance[d, :d]) @ weights, np.sqrt(weights @ covariance[:d, :d] @ weights)

    _, centre, spread = law(horizon, start[None])
    name, payoff, mean = normal_payoff(rng, centre[0], spread)
    terms = {
        "terminal": lambda x: payoff(weights @ x),
        "drift": lambda t, x: drift @ x,
        "diffusion": vols,
        "correlation": correlation,
        "discount": lambda t, x: short_rate @ x,
    }
    return Case(name, terms, start, around(start, 1), lambda tau, x: law(tau, x)[0] * mean(*law(tau, x)[1:]))


def curved(rng, horizon, rate):
    """X = sinh(Y) for a reverting Y, so that the drift and the diffusion are both curved."""
    spread = log_uniform(rng, 0.05, 0.8)
    vol = spread * np.sqrt(2 * rate / -np.expm1(-2 * rate * horizon))
    level = rng.normal(0, 0.5)
    y = np.clip(level + spread * far(rng), -5, 5)
    moments = reverting_moments(rate, level, vol)
    name, payoff, mean = normal_payoff(rng, *moments(horizon, y))
    terms = {
        "terminal": lambda x: payoff(jnp.arcsinh(x[0])),
        "drift": lambda t, x: rate * (level - jnp.arcsinh(x)) * jnp.sqrt(1 + x**2) + vol**2 * x / 2,
        "diffusion": lambda t, x: vol * jnp.sqrt(1 + x**2),
    }
    region = jn.Uniform(np.sinh(y - spread), np.sinh(y + spread))
    return Case(name, terms, np.sinh([y]), region, lambda tau, x: mean(*moments(tau, np.arcsinh(x[:, 0]))))


def square_root(rng, horizon, rate):
    """Cox, Ingersoll and Ross's process, on both sides of Feller's condition."""
    level = log_uniform(rng, 0.1, 1) / horizon
    degrees = log_uniform(rng, 0.5, 40)
    vol = np.sqrt(4 * rate * level / degrees)
    start = level * log_uniform(rng, 0.05, 10)

    def law(tau, x, more=0):
        scale = vol**2 * -np.expm1(-rate * tau) / (4 * rate)
        return stats.ncx2(degrees + more, x * np.exp(-rate * tau) / scale, scale=scale), scale

    strike = law(horizon, start)[0].ppf(rng.uniform(0.3, 0.8))

    def call(tau, x):
        above = [law(tau, x, more)[0].sf(strike) for more in (0, 2, 4)]
        return law(tau, x)[1] * degrees * above[1] + x * np.exp(-rate * tau) * above[2] - strike * above[0]

    def bond(tau, x):
        gamma = np.sqrt(rate**2 + 2 * vol**2)
        grown = -np.expm1(-gamma * tau)
        divisor = 2 * gamma + (rate - gamma) * grown
        return np.exp(degrees / 2 * (np.log(2 * gamma / divisor) + (rate - gamma) * tau / 2) - 2 * grown / divisor * x)

    contracts = {
        "digital": ({"terminal": lambda x: 1.0 * (x[0] > strike)}, lambda tau, x: law(tau, x)[0].sf(strike)),
        "call": ({"terminal": lambda x: jnp.maximum(x[0] - strike, 0)}, call),
        "bond": ({"terminal": 1.0, "discount": lambda t, x: x[0]}, bond),
    }
    name = rng.choice(list(contracts))
    contract, exact = contracts[name]
    process = {
        "drift": lambda t, x: rate * (level - x),
        "diffusion": lambda t, x: vol * jnp.sqrt(x),
        "floor": {"x1": 0},
    }
    return Case(
        name, process | contract, np.array([start]), around(start, start / 2), lambda tau, x: exact(tau, x[:, 0])
    )
