"""Families whose events happen at a random rate."""

import jax.numpy as jnp
import numpy as np
from scipy import linalg

import jumpnet as jn

from .common import Case, log_uniform
from .scales import Axis, random_cash, random_now, still_to_come


def switches(rng, horizon, rate):
    """Two numbers whose drift, noise, correlation, jumps and discount depend on a regime that goes round three."""
    axis = Axis.random(rng, "additive")
    leave = min(rate, 200 / horizon) * log_uniform(rng, 0.1, 1, 3)
    drifts = rng.normal(0, 0.5, 3) / horizon
    vols = log_uniform(rng, 0.1, 1, 3) / np.sqrt(horizon)
    correlations = rng.uniform(-0.9, 0.9, 3)
    intensities = log_uniform(rng, 0.1, 10, 3) / horizon * rng.permutation([0, 1, 1])
    mark_means = rng.normal(0, 0.2, 3)
    mark_std = rng.uniform(0.05, 0.3)
    discounts = rng.uniform(0, 1, 3) / horizon
    cash = random_cash(rng)

    def of(values, regime):
        return jnp.where(regime == 0, values[0], jnp.where(regime == 1, values[1], values[2]))

    marks = jn.Normal(lambda regime: axis.spread * of(mark_means, regime), axis.spread * mark_std)
    jump = jn.Jump(lambda t, x, regime: of(intensities, regime), marks, clock="own", compensated=False)
    switch = jn.Event(
        intensity=lambda t, x, regime: of(leave, regime),
        set={"regime": lambda t, x, regime: jnp.where(regime == 2, 0, regime + 1)},
    )
    terms = {
        "terminal": lambda x: cash * (1.1 + jnp.cos(axis.score(x).sum())),
        "drift": lambda t, x, regime: axis.spread * of(drifts, regime),
        "diffusion": lambda t, x, regime: axis.spread * of(vols, regime),
        "correlation": lambda regime: of(correlations, regime),
        "discount": lambda t, x, regime: of(discounts, regime),
        "jumps": [jump],
        "memory": {"regime": jn.Memory(0, values=[0, 1, 2])},
        "events": [switch],
    }
    generator = np.roll(np.diag(leave), 1, 1) - np.diag(leave + discounts)
    symbols = 2j * drifts - vols**2 * (1 + correlations) + 2 * intensities * np.expm1(1j * mark_means - mark_std**2 / 2)

    def exact(tau, x):
        regime = x[:, 2].astype(int)
        bonds = linalg.expm(tau * generator).sum(1)
        waves = linalg.expm(tau * (generator + np.diag(symbols))).sum(1)
        return cash * (1.1 * bonds[regime] + (waves[regime] * np.exp(1j * axis.score(x[:, :2], np).sum(1))).real)

    start = axis.at(rng.uniform(-1, 1, 2))
    return Case("wave", terms, start, axis.between(-1, 1), exact, random_now(rng, horizon), (float(rng.integers(3)),))


def deaths(rng, horizon, rate):
    """A benefit at death, and an annuity, bonuses on dates and an endowment until then.

    The force of mortality is constant, Gompertz's, or the square of a Brownian motion. In half of the models death is
    rare, and its benefit is so large that it still makes up much of the value.
    """
    name = rng.choice(["constant", "Gompertz", "squared"])
    axis = Axis.random(rng, "additive")
    force = min(rate * horizon, 30) if rng.random() < 0.5 else log_uniform(rng, 1e-9, 1e-2)
    ageing = rng.uniform(1, 8)
    discount = rng.uniform(0, 2) / horizon
    cash = random_cash(rng)
    benefit = cash * rng.uniform(1, 3) / min(force, 1)
    annuity = cash * rng.uniform(0, 1) / horizon
    bonus = cash * rng.uniform(0, 0.3)
    dates = horizon * np.r_[np.sort(rng.uniform(0, 1, 2)), 1]
    intensities = {
        "constant": force / horizon,
        "Gompertz": lambda t, x: force / horizon * ageing * jnp.exp(ageing * (t / horizon - 1)),
        "squared": lambda t, x: force / horizon * axis.score(x[0]) ** 2,
    }

    def dead(tau, x, waits):
        """The chance of death within each wait. That for the square is Cameron and Martin's."""
        s = np.asarray(waits) / horizon
        root = np.sqrt(2 * force)
        hazards = {
            "constant": force * s,
            "Gompertz": force * np.exp(-ageing * tau / horizon) * np.expm1(ageing * s),
            "squared": np.log1p(np.sinh(root * s) ** 2) / 4 + root * np.tanh(root * s) * axis.score(x, np) ** 2 / 2,
        }
        return np.broadcast_to(-np.expm1(-hazards[name]), (len(x), len(s)))

    def exact(tau, x):
        nodes, weights = np.polynomial.legendre.leggauss(96)
        waits = tau * (nodes + 1) / 2
        weights = tau / 2 * weights * np.exp(-discount * waits)
        by_then = dead(tau, x, waits)
        by_the_end = dead(tau, x, [tau])[:, 0]
        to_dates = still_to_come(dates, horizon, tau)[1]
        on_death = benefit * (np.exp(-discount * tau) * by_the_end + discount * by_then @ weights)
        bonuses = bonus * (1 - dead(tau, x, to_dates)) @ np.exp(-discount * to_dates)
        return (
            on_death + bonuses + annuity * (1 - by_then) @ weights + cash * np.exp(-discount * tau) * (1 - by_the_end)
        )

    terms = axis.process(horizon, 0) | {
        "terminal": cash,
        "source": annuity,
        "discount": discount,
        "events": [jn.Event(intensity=intensities[name], pay=benefit, stop=True), jn.Event(dates, pay=bonus)],
    }
    start = np.array([axis.at(rng.uniform(-1, 1))])
    name_in_full = f"{name}, rare" if force < 1e-2 else name
    return Case(name_in_full, terms, start, axis.between(-1, 1), exact, random_now(rng, horizon, dates))
