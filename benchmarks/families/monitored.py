"""Barriers that are looked at on many dates, with no jumps, so that one step spans several dates."""

import jax.numpy as jnp
import numpy as np

import jumpnet as jn

from .common import Case, log_uniform
from .recursion import backward
from .scales import Axis, random_cash, random_now

_COUNTS = [90, 756]
_COUPONS = 3


def _flat(rng, horizon, trend):
    """The terms of the process, and the functions from a score to x and back."""
    axis = Axis.random(rng)
    return axis.process(horizon, trend), axis.at, axis.score


def _smile(rng, horizon, trend):
    """x is an affine function of sinh(bend * score), so its volatility grows to both sides."""
    axis = Axis.random(rng, "additive")
    bend = log_uniform(rng, 0.1, 1)

    def slope(x):
        return axis.spread * jnp.sqrt(1 + (bend * axis.score(x)) ** 2)

    terms = {
        "drift": lambda t, x: (trend * slope(x) + bend**2 * (x - axis.centre) / 2) / horizon,
        "diffusion": lambda t, x: slope(x) / np.sqrt(horizon),
    }
    return (
        terms,
        lambda score: axis.at(np.sinh(bend * score) / bend),
        lambda x, xp: xp.arcsinh(bend * axis.score(x)) / bend,
    )


def daily_barriers(rng, horizon, rate):
    """A knock-in below on every date, a knock-out with a rebate above on every other, and a few coupons."""
    trend = rng.normal(0, 0.7)
    variant = rng.choice([_flat, _smile])
    process, x_at, score_of = variant(rng, horizon, trend)
    count = rng.choice(_COUNTS)
    gaps = rng.uniform(0.2, 1.8, count) if rng.random() < 0.7 else np.ones(count)
    dates = np.minimum(horizon * np.cumsum(gaps) / gaps.sum(), horizon)
    pays = np.arange(1, count + 1) % (count // _COUPONS) == 0
    low, high = -log_uniform(rng, 0.1, 2), log_uniform(rng, 0.3, 2.5)
    coupon, rebate = rng.uniform(0, [0.3, 1.5])
    discount = rng.uniform(-0.1, 2) / horizon
    cash = random_cash(rng)

    def settle(number, scores, after, above):
        after = after[1] + above(low) * (after - after[1]) + pays[number] * coupon * above(0)
        return after + (number % 2) * above(high) * (rebate - after)

    def redemption(scores):
        return np.array([np.ones_like(scores), np.exp(np.minimum(scores, 0)) / 2])

    u = backward(lambda w: (1j * w * trend - w**2 / 2) / horizon - discount, horizon, dates, redemption, settle)

    def exact(tau, x):
        return cash * np.choose(x[:, 1].astype(int), u(tau, score_of(x[:, 0], np)))

    terms = process | {
        "terminal": lambda x, knocked: cash * jnp.where(knocked, jnp.exp(jnp.minimum(score_of(x[0], jnp), 0)) / 2, 1),
        "discount": discount,
        "memory": {"knocked": jn.Memory(0, values=[0, 1])},
        "events": [
            jn.Event(dates[1::2], when=lambda t, x: x[0] >= x_at(high), pay=cash * rebate, stop=True),
            jn.Event(dates[pays], when=lambda t, x: x[0] >= x_at(0), pay=cash * coupon),
            jn.Event(dates, when=lambda t, x: x[0] <= x_at(low), set={"knocked": 1}),
        ],
    }
    # Half of the starts are within a few days' move of a barrier.
    near = rng.choice([low, high]) + rng.normal(0, 2 / np.sqrt(count))
    start = np.array([x_at(rng.choice([near, rng.uniform(low, high)]))])
    name = f"{variant.__name__.strip('_')}, {count} dates"
    region = jn.Uniform(x_at(low - 0.2), x_at(high + 0.2))
    return Case(name, terms, start, region, exact, random_now(rng, horizon, dates), (float(rng.random() < 0.2),))
