"""What the families of contracts share: random dates, starting times, and units of x and of cash."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jumpnet as jn

from .common import log_uniform

# Each number of dates is compiled apart, so there are few.
_COUNTS = [1, 2, 5, 37, 260]
_SAME_TIME = 1e-9


class Axis(NamedTuple):
    """A coordinate whose *score* is (y - centre) / spread, where y is the coordinate or, if geometric, its log."""

    kind: str
    centre: float
    spread: float

    @classmethod
    def random(cls, rng, kind=None):
        kind = kind or str(rng.choice(["additive", "geometric"]))
        if kind == "geometric":
            return cls(kind, rng.uniform(-7, 12), log_uniform(rng, 0.01, 1))
        spread = log_uniform(rng, 1e-4, 1e5)
        return cls(kind, spread * rng.normal(0, 10), spread)

    def score(self, x, xp=jnp):
        return ((xp.log(x) if self.kind == "geometric" else x) - self.centre) / self.spread

    def at(self, score, xp=np):
        y = self.centre + self.spread * score
        return xp.exp(y) if self.kind == "geometric" else y

    def between(self, one, other):
        return jn.Uniform(*np.sort([self.at(one), self.at(other)], 0))

    def process(self, horizon, trend, noise=1.0):
        """The terms under which, over the horizon, the score moves by `trend` with the deviation `noise`."""
        vol = self.spread * noise / np.sqrt(horizon)
        drift = self.spread * trend / horizon + (vol**2 / 2 if self.kind == "geometric" else 0)
        return {"kind": self.kind, "drift": drift, "diffusion": vol}


def random_cash(rng):
    return log_uniform(rng, 1e-4, 1e8)


def random_dates(rng, horizon):
    """Even or uneven. The last is the horizon, or else comes before it."""
    count = rng.choice(_COUNTS)
    gaps = rng.uniform(0.2, 1.8, count) if rng.random() < 0.7 else np.ones(count)
    end = horizon * rng.choice([1, rng.uniform(0.5, 0.99)], p=[0.8, 0.2])
    return np.minimum(end * np.cumsum(gaps) / gaps.sum(), horizon)


def random_now(rng, horizon, dates=()):
    """The start or mid-life; with dates, also exactly one of them, or the horizon."""
    mid_life = horizon * rng.uniform(0, 0.9)
    if not len(dates):
        return rng.choice([0, mid_life])
    on_date = rng.choice(dates[:-1]) if len(dates) > 1 else mid_life
    return rng.choice([0, mid_life, on_date, horizon], p=[0.35, 0.3, 0.3, 0.05])


def still_to_come(dates, horizon, tau):
    """Which dates u includes at a time tau before the horizon, and the waits for them."""
    waits = dates - (horizon - tau)
    is_ahead = waits >= -_SAME_TIME * horizon
    return is_ahead, np.where(waits > _SAME_TIME * horizon, waits, 0)[is_ahead]
