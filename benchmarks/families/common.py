"""What the families share: a case, random scales, and payoffs whose means are known."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jumpnet as jn


class Case(NamedTuple):
    """`exact(tau, x)` is u at a time tau before the horizon, for rows x of the coordinates and then the memory.

    An estimate is made at the time `now`, from `start` and `memory`. `region` is a law around `start`.
    """

    name: str
    terms: dict
    start: np.ndarray
    region: object
    exact: Callable
    now: float = 0.0
    memory: tuple = ()

    def problem(self):
        return jn.Problem(len(self.start), **self.terms, region=jn.Region(self.region))


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def far(rng):
    return rng.choice([-1, 1]) * log_uniform(rng, 0.1, 30)


def around(start, width):
    return jn.Uniform(start - width, start + width)


def normal_payoff(rng, centre, spread):
    """A payoff of one number near `centre`, and its mean under a normal law."""
    strike = centre + spread * rng.uniform(-1, 1)

    def call(m, s):
        return (m - strike) * special.ndtr((m - strike) / s) + s * stats.norm.pdf((m - strike) / s)

    payoffs = {
        "digital": (lambda y: 1.0 * (y > strike), lambda m, s: special.ndtr((m - strike) / s)),
        "call": (lambda y: jnp.maximum(y - strike, 0), call),
        "bump": (
            lambda y: jnp.exp(-(((y - strike) / spread) ** 2) / 2),
            lambda m, s: spread / np.hypot(s, spread) * np.exp(-((m - strike) ** 2) / (2 * (s**2 + spread**2))),
        ),
    }
    name = rng.choice(list(payoffs))
    return name, *payoffs[name]


def transformed_payoff(rng, characteristic, centre, spread):
    """A payoff of a number whose law has a density, and its mean from the characteristic function of that number.

    `characteristic(tau, x, w)` has a row for each x. The integrals are midpoint sums (Gil-Pelaez, for the digital).
    """
    strike = centre + spread * rng.uniform(-0.7, 0.7)

    def digital(tau, x, least_spread, reach):
        step = np.pi / reach
        w = step * (np.arange(int(8 / least_spread / step) + 1) + 0.5)
        parts = np.array_split(w, 1 + len(w) * len(x) // 2**22)
        return (
            0.5 + sum((characteristic(tau, x, w) * np.exp(-1j * w * strike)).imag @ (step / w) for w in parts) / np.pi
        )

    def wave(tau, x, *_):
        return 1.5 + (characteristic(tau, x, np.array([1 / spread]))[:, 0] * np.exp(-1j * strike / spread)).real

    if rng.random() < 0.5:
        return "digital", lambda y: 1.0 * (y > strike), digital
    return "wave", lambda y: 1.5 + jnp.cos((y - strike) / spread), wave


def reverting_moments(rate, level, vol):
    """The mean and the standard deviation of an Ornstein-Uhlenbeck process."""
    return lambda tau, y: (
        level + (y - level) * np.exp(-rate * tau),
        vol * np.sqrt(-np.expm1(-2 * rate * tau) / (2 * rate)),
    )
