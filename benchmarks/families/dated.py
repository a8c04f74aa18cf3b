"""Families whose events happen on dates."""

import jax.numpy as jnp
import numpy as np
from scipy import special

import jumpnet as jn

from .common import Case, around, log_uniform, normal_payoff, reverting_moments
from .recursion import backward
from .scales import Axis, random_cash, random_dates, random_now, still_to_come

# It stands for a deviation of zero, in formulas that divide by one.
_NO_SPREAD = 1e-100


def _merton(rng, horizon, rate, axis):
    """The terms and the symbol of a score with normal jumps, whose variance over the horizon is 1."""
    trend = rng.normal(0, 0.7)
    share = rng.uniform(0.1, 0.7)
    size = np.sqrt(share / max(rate * horizon, 1))
    mean, std = size * np.array([-0.6, 0.8])
    noise = np.sqrt(1 - rate * horizon * size**2)
    drift = trend - rate * horizon * mean
    jump = jn.Jump(rate, jn.Normal(axis.spread * mean, axis.spread * std), compensated=False)

    def symbol(w):
        return (1j * w * drift - (noise * w) ** 2 / 2) / horizon + rate * np.expm1(1j * w * mean - (std * w) ** 2 / 2)

    return axis.process(horizon, drift, noise) | {"jumps": [jump]}, symbol


def asians(rng, horizon, rate):
    """A weighted geometric average, with Merton's jumps or with none. The memory is the sum so far."""
    axis = Axis.random(rng, "geometric")
    dates = random_dates(rng, horizon)
    weights = rng.dirichlet(np.full(len(dates), 3))
    cash = random_cash(rng)

    def parts(tau, x):
        """What is known of the average; and the length of each interval to come, and the weight of its move."""
        is_ahead, waits = still_to_come(dates, horizon, tau)
        known = x[:, 1] + weights[is_ahead].sum() * axis.score(x[:, 0], np)
        return known, np.diff(waits, prepend=0), np.cumsum(weights[is_ahead][::-1])[::-1]

    if rng.random() < 0.5:
        process, symbol = _merton(rng, horizon, rate, axis)
        name = "wave, with jumps"
        phase = rng.uniform(-1, 1)

        def payoff(total):
            return 1.1 + jnp.cos(2 * total + phase)

        def mean(known, gaps, loads):
            return 1.1 + np.exp(1j * (2 * known + phase) + gaps @ symbol(2 * loads)).real
    else:
        trend = rng.normal(0, 0.7)
        process = axis.process(horizon, trend)
        name, payoff, normal_mean = normal_payoff(rng, -0.3, 0.5)

        def mean(known, gaps, loads):
            return normal_mean(known + trend * gaps @ loads / horizon, np.sqrt(gaps @ loads**2 / horizon) + _NO_SPREAD)

    def added(t, x, total, weight):
        return total + weight * axis.score(x[0])

    terms = process | {
        "terminal": lambda x, total: cash * payoff(total),
        "memory": {"total": jn.Memory(0, low=-1, high=1)},
        "events": [jn.Event(dates, per_time={"weight": weights}, set={"total": added})],
    }
    start = np.array([axis.at(rng.uniform(0, 0.5))])
    exact = lambda tau, x: cash * mean(*parts(tau, x))  # noqa: E731
    now = random_now(rng, horizon, dates)
    return Case(f"{name}, {len(dates)} dates", terms, start, axis.between(-1, 1), exact, now, (rng.uniform(0.2, 0.5),))


def autocallables(rng, horizon, rate):
    """A coupon, a falling call level and a knock-in, all watched on the dates, under Merton's jumps."""
    axis = Axis.random(rng, "geometric")
    process, symbol = _merton(rng, horizon, rate, axis)
    dates = random_dates(rng, horizon)
    calls = np.linspace(rng.uniform(0.3, 2), rng.uniform(-0.2, 0.3), len(dates))
    knock_in = -log_uniform(rng, 0.3, 2.5)
    coupon_level = rng.uniform(-1, 0)
    coupon = rng.uniform(0, 1) / len(dates)
    rebate = rng.uniform(0, 1.5)
    discount = rng.uniform(-0.1, 1) / horizon
    cash = random_cash(rng)

    def redemption(scores):
        return np.array([np.ones_like(scores), np.exp(axis.spread * np.minimum(scores, 0)) / 2])

    def settle(number, scores, after, above):
        after = after[1] + above(knock_in) * (after - after[1])
        return coupon * above(coupon_level) + after + above(calls[number]) * (rebate - after)

    u = backward(lambda w: symbol(w) - discount, horizon, dates, redemption, settle)

    def exact(tau, x):
        return cash * np.choose(x[:, 1].astype(int), u(tau, axis.score(x[:, 0], np)))

    call = {"per_time": {"level": axis.at(calls)}, "when": lambda t, x, level: x[0] >= level}
    terms = process | {
        "terminal": lambda x, knocked: cash * jnp.where(knocked, jnp.minimum(x[0] / axis.at(0), 1) / 2, 1),
        "discount": discount,
        "memory": {"knocked": jn.Memory(0, values=[0, 1])},
        "events": [
            jn.Event(dates, when=lambda t, x: x[0] >= axis.at(coupon_level), pay=cash * coupon),
            jn.Event(dates, **call, pay=cash * rebate, stop=True),
            jn.Event(dates, when=lambda t, x: x[0] <= axis.at(knock_in), set={"knocked": 1}),
        ],
    }
    start = np.array([axis.at(rng.uniform(-1, 0.5))])
    now = random_now(rng, horizon, dates)
    return Case(f"{len(dates)} dates", terms, start, axis.between(-1.5, 1), exact, now, (float(rng.random() < 0.3),))


def dividends(rng, horizon, rate):
    """Events that move x."""
    dates = random_dates(rng, horizon)
    drops = rng.dirichlet(np.ones(len(dates))) * log_uniform(rng, 0.1, 3)
    variant = rng.choice([_proportional, _cash_on_a_price, _cash_on_a_reverting_number])
    name, terms, axis, exact = variant(rng, horizon, rate, dates, drops)
    start = np.array([axis.at(rng.uniform(0, 1))])
    now = random_now(rng, horizon, dates)
    return Case(f"{name}, {len(dates)} dates", terms, start, axis.between(-1, 1), exact, now)


def _proportional(rng, horizon, rate, dates, drops):
    """With a variance that grows linearly in t."""
    axis = Axis.random(rng, "geometric")
    name, payoff, mean = normal_payoff(rng, -drops.sum() - 0.5, 1)
    kept = np.exp(-axis.spread * drops)
    terms = {
        "terminal": lambda x: payoff(axis.score(x[0])),
        "kind": "geometric",
        "diffusion": lambda t, x: axis.spread * jnp.sqrt((0.5 + t / horizon) / horizon),
        "events": [jn.Event(dates, per_time={"kept": kept}, set={"x": lambda t, x, kept: kept * x})],
    }

    def exact(tau, x):
        variance = tau / horizon * (1.5 - tau / horizon / 2)
        lost = drops[still_to_come(dates, horizon, tau)[0]].sum() + axis.spread * variance / 2
        return mean(axis.score(x[:, 0], np) - lost, np.sqrt(variance) + _NO_SPREAD)

    return f"proportional, {name}", terms, axis, exact


def _cash_on_a_price(rng, horizon, rate, dates, drops):
    """The payoff is a square, whose mean follows from the first two moments."""
    axis = Axis.random(rng, "geometric")._replace(spread=log_uniform(rng, 0.01, 0.3))
    amounts = axis.at(0) * axis.spread * drops / 4
    strike = axis.at(0) - amounts.sum()
    terms = {
        "terminal": lambda x: (x[0] - strike) ** 2,
        "kind": "geometric",
        "diffusion": axis.spread / np.sqrt(horizon),
        "events": [jn.Event(dates, per_time={"amount": amounts}, set={"x": lambda t, x, amount: x - amount})],
    }

    def exact(tau, x):
        is_ahead, waits = still_to_come(dates, horizon, tau)
        mean = x[:, 0]
        variance = 0
        for gap, amount in zip(np.diff(np.r_[0, waits, tau]), np.r_[amounts[is_ahead], 0], strict=True):
            variance += (variance + mean**2) * np.expm1(axis.spread**2 * gap / horizon)
            mean = mean - amount
        return variance + (mean - strike) ** 2

    return "cash, on a price", terms, axis, exact


def _cash_on_a_reverting_number(rng, horizon, rate, dates, drops):
    axis = Axis.random(rng, "additive")
    vol = np.sqrt(2 * rate / -np.expm1(-2 * rate * horizon))
    faded = drops * np.exp(-rate * (horizon - dates))
    name, payoff, mean = normal_payoff(rng, -faded.sum() - 0.5, 1)
    terms = {
        "terminal": lambda x: payoff(axis.score(x[0])),
        "drift": lambda t, x: rate * (axis.centre - x),
        "diffusion": axis.spread * vol,
        "events": [jn.Event(dates, per_time={"drop": axis.spread * drops}, set={"x": lambda t, x, drop: x - drop})],
    }

    def exact(tau, x):
        centre, spread = reverting_moments(rate, 0, vol)(tau, axis.score(x[:, 0], np))
        return mean(centre - faded[still_to_come(dates, horizon, tau)[0]].sum(), spread + _NO_SPREAD)

    return f"cash, reverting, {name}", terms, axis, exact


def caplets(rng, horizon, rate):
    """A bond under Vasicek's short rate, whose coupons are paid only where that rate is above a strike."""
    level = log_uniform(rng, 0.01, 1) / horizon
    spread = log_uniform(rng, 0.01, 0.7) / horizon
    vol = spread * np.sqrt(2 * rate / -np.expm1(-2 * rate * horizon))
    strike = level + spread * rng.uniform(-1, 1)
    dates = random_dates(rng, horizon)
    cash = random_cash(rng)
    coupon = cash * log_uniform(rng, 1, 30) / len(dates)

    def forward(wait, r):
        """The bond's price, and the mean and the deviation of the rate under its forward measure."""
        duration = -np.expm1(-rate * wait) / rate
        variance = (vol / rate) ** 2 * (wait - duration - rate * duration**2 / 2)
        centre, deviation = reverting_moments(rate, level, vol)(wait, r)
        bond = np.exp(variance / 2 - level * wait - (r - level) * duration)
        return bond, centre - (vol * duration) ** 2 / 2, deviation + _NO_SPREAD

    def exact(tau, x):
        bonds, centres, deviations = forward(still_to_come(dates, horizon, tau)[1], x)
        return cash * forward(tau, x[:, 0])[0] + coupon * (bonds * special.ndtr((centres - strike) / deviations)).sum(1)

    terms = {
        "terminal": cash,
        "drift": lambda t, x: rate * (level - x),
        "diffusion": vol,
        "discount": lambda t, x: x[0],
        "events": [jn.Event(dates, when=lambda t, x: x[0] > strike, pay=coupon)],
    }
    start = np.array([level + spread * rng.normal()])
    return Case(f"{len(dates)} dates", terms, start, around(start, spread), exact, random_now(rng, horizon, dates))
