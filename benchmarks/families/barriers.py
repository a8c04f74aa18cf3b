"""Families with barriers that are watched at every moment."""

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

import jumpnet as jn

from .common import Case, log_uniform, reverting_moments
from .passage import discounted_hit, in_corridor, in_quadrant, unless_hit
from .scales import Axis, random_cash, random_now


def _call(strike):
    """The normal mean of max(z - strike, 0)."""

    def mean(m, s):
        score = (m - strike) / s
        return (m - strike) * special.ndtr(score) + s * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)

    return mean


def single_barriers(rng, horizon, rate):
    """A call on the distance from a barrier, which lies above or below, and is fixed or moves with t."""
    name = rng.choice(["out", "rebate", "in", "moving"])
    axis = Axis.random(rng)
    side = rng.choice([-1, 1])
    slope = rng.normal() if name == "moving" else 0
    trend = rng.choice([-0.3, 1]) * log_uniform(rng, 0.03, 3)
    discount = min(rate * horizon, 10) if name == "rebate" else rng.uniform(0, 1)
    rebate = log_uniform(rng, 0.1, 10) if name in ("rebate", "moving") else 0
    strike = rng.uniform(0, 0.5)
    cash = random_cash(rng)

    def distance(t, x, xp=jnp):
        return side * (axis.score(x, xp) - slope * t / horizon)

    def is_beyond(t, x):
        level = axis.at(slope * t / horizon, jnp) if slope else axis.at(0)
        return x[0] <= level if side > 0 else x[0] >= level

    def call(x):
        return cash * jnp.maximum(distance(horizon, x[0]) - strike, 0)

    def exact(tau, x):
        z = distance(horizon - tau, x[:, 0], np)
        s = tau / horizon
        clear = np.maximum(z, 0)
        out = np.exp(-discount * s) * unless_hit(_call(strike), clear, s, trend)
        if name == "in":
            return cash * (np.exp(-discount * s) * _call(strike)(z + trend * s, np.sqrt(s)) - (1 - x[:, 1]) * out)
        return cash * (out + rebate * discounted_hit(clear, s, trend, discount))

    terms = axis.process(horizon, side * trend + slope) | {"discount": discount / horizon}
    if name == "in":
        terms["terminal"] = lambda x, knocked: knocked * call(x)
        terms["memory"] = {"knocked": jn.Memory(0, values=[0, 1])}
        terms["events"] = [jn.Event("always", when=is_beyond, set={"knocked": 1})]
    else:
        terms["terminal"] = call
        terms["events"] = [jn.Event("always", when=is_beyond, pay=cash * rebate if rebate else None, stop=True)]
    now = random_now(rng, horizon)
    start = axis.at(side * log_uniform(rng, 0.01, 0.5 if name == "in" else 2) + slope * now / horizon)
    region = axis.between(-0.2 * side, 2 * side)
    return Case(f"{name}, {axis.kind}", terms, np.array([start]), region, exact, now, (0,) * (name == "in"))


def corridors(rng, horizon, rate):
    """Two barriers with unequal rebates. A path crosses between them in a time of about 10 / rate."""
    name = rng.choice(["two events", "or"])
    axis = Axis.random(rng)
    crossings = max(rate * horizon / 10, 0.03)
    trend = rng.normal(0, 1)
    discount = rng.uniform(0.01, 2) / max(crossings, 1)
    cash = random_cash(rng)
    rebates = cash * rng.permutation([1, rng.uniform(0, 0.3)])
    terminal = cash * rng.uniform(0, 2)
    low = axis.at(0)
    high = axis.at(1)
    if name == "or":
        either = {"when": lambda t, x: (x[0] <= low) | (x[0] >= high)}
        events = [jn.Event("always", **either, pay=lambda t, x: jnp.where(x[0] <= low, *rebates), stop=True)]
    else:
        events = [
            jn.Event("always", when=lambda t, x: x[0] <= low, pay=rebates[0], stop=True),
            jn.Event("always", when=lambda t, x: x[0] >= high, pay=rebates[1], stop=True),
        ]
    terms = axis.process(horizon, trend * crossings, np.sqrt(crossings))
    terms |= {"terminal": terminal, "discount": discount * crossings / horizon, "events": events}

    def exact(tau, x):
        return in_corridor(axis.score(x[:, 0], np), crossings * tau / horizon, trend, discount, rebates, terminal)

    start = np.array([axis.at(rng.uniform(0.02, 0.98))])
    return Case(f"{name}, {axis.kind}", terms, start, axis.between(0, 1), exact, random_now(rng, horizon))


def no_touch(rng, horizon, rate):
    """Cash if the worst of several assets never falls to a level. Five are independent, or two are correlated."""
    axis = Axis.random(rng)
    d = rng.choice([2, 5])
    noises = log_uniform(rng, 0.3, 1.5, d)
    trends = rng.normal(0, 0.5, d) * (d > 2)
    correlation = rng.uniform(-0.8, 0.98) if d == 2 else None
    cash = random_cash(rng)
    terms = axis.process(horizon, trends * noises, noises) | {
        "terminal": cash,
        "correlation": correlation,
        "events": [jn.Event("always", when=lambda t, x: x.min() <= axis.at(0), stop=True)],
    }

    def exact(tau, x):
        z = axis.score(x, np) / noises
        if correlation is None:
            return cash * (1 - discounted_hit(z, tau / horizon, trends, 0)).prod(1)
        return cash * in_quadrant(z, tau / horizon, correlation)

    start = axis.at(noises * log_uniform(rng, 0.3, 3, d))
    region = axis.between(0 * noises, 3 * noises)
    return Case(f"{d} assets, {axis.kind}", terms, start, region, exact, random_now(rng, horizon))


def reverting_barriers(rng, horizon, rate):
    """Cash unless a reverting number reaches the level that it reverts to. Reflection in that level keeps its law."""
    axis = Axis.random(rng, "additive")
    rate = min(rate, 5 / horizon)
    vol = np.sqrt(2 * rate / -np.expm1(-2 * rate * horizon))
    cash = random_cash(rng)
    terms = {
        "terminal": cash,
        "drift": lambda t, x: rate * (axis.centre - x),
        "diffusion": axis.spread * vol,
        "events": [jn.Event("always", when=lambda t, x: x[0] <= axis.centre, stop=True)],
    }

    def exact(tau, x):
        centre, spread = reverting_moments(rate, 0, vol)(tau, axis.score(x[:, 0], np))
        return cash * special.erf(centre / spread / np.sqrt(2))

    score = log_uniform(rng, 0.05, 2) * np.exp(rate * horizon)
    start = np.array([axis.at(score)])
    return Case("no touch", terms, start, axis.between(0, 2 * score), exact, random_now(rng, horizon))


def overshoots(rng, horizon, rate):
    """A penalty at ruin that grows with the deficit, under Kou's jumps or under exponential claims with no noise.

    The terminal payoff is the value of the same contract with no horizon, so u does not depend on t. That value is a
    sum of exponentials exp(-root * score), over the positive roots of the symbol less the discount.
    """
    has_noise = rng.random() < 0.5
    axis = Axis.random(rng, None if has_noise else "additive")
    count = np.clip(rate * horizon, 0.1, 200)
    down_rate = np.sqrt(2 * count + 4)
    up_rate = down_rate * rng.uniform(1, 3)
    up = rng.uniform(0.1, 0.6) if has_noise else 0
    noise = log_uniform(rng, 0.1, 1) if has_noise else 0
    trend = count * ((1 - up) / down_rate - up / up_rate) + rng.uniform(0.1, 1)
    discount = log_uniform(rng, 0.03, 3)
    penalty = down_rate * rng.uniform(0, 3)
    cash = random_cash(rng)

    root = Polynomial([0, 1])
    between_jumps = (noise * root) ** 2 / 2 - trend * root - count - discount
    from_jumps = count * ((1 - up) * down_rate * (up_rate + root) + up * up_rate * (down_rate - root))
    roots = (between_jumps * (down_rate - root) * (up_rate + root) + from_jumps).trim().roots().real
    roots = roots[roots > 0]
    # The first row is for a jump across the barrier. The second is for a path that creeps onto it.
    conditions = np.array([down_rate / (down_rate - roots), np.ones_like(roots)])[: len(roots)]
    amplitudes = cash * np.linalg.solve(conditions, [1 + penalty / down_rate, 1][: len(roots)])

    if has_noise:
        marks = jn.DoubleExponential(up, up_rate / axis.spread, down_rate / axis.spread)
        jump = jn.Jump(count / horizon, marks, compensated=False)
    else:
        marks = jn.Exponential(down_rate / axis.spread)
        jump = jn.Jump(count / horizon, marks, size=lambda t, x, z: -z, compensated=False)
    ruin = {"when": lambda t, x: x[0] < axis.at(0), "pay": lambda t, x: cash * (1 - penalty * axis.score(x[0]))}
    terms = axis.process(horizon, trend, noise) | {
        "terminal": lambda x: amplitudes @ jnp.exp(-roots * axis.score(x[0])),
        "jumps": [jump],
        "discount": discount / horizon,
        "events": [jn.Event("always", **ruin, stop=True)],
    }
    exact = lambda tau, x: np.exp(-roots * axis.score(x, np)) @ amplitudes  # noqa: E731
    name = f"Kou, {axis.kind}" if has_noise else "claims"
    start = np.array([axis.at(log_uniform(rng, 0.01, 1))])
    return Case(name, terms, start, axis.between(0, 2), exact, random_now(rng, horizon))
