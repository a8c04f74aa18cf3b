"""A family with spikes in t."""

import jax.numpy as jnp
import numpy as np
from scipy import special

from .common import Case, around, log_uniform, normal_payoff


def spike(rng, horizon, rate):
    """A function of t with area one, and its integral from t to the horizon."""
    width = horizon * log_uniform(rng, 1e-7, 1e-2)
    centre = horizon * rng.uniform(0.1, 0.9)
    cycles = np.ceil(rate * horizon)
    duty = log_uniform(rng, 1e-3, 0.3)

    def in_cycles(t):
        done = cycles * t / horizon
        return 1 - (np.floor(done) + np.minimum(done % 1 / duty, 1)) / cycles

    shapes = {
        "window": (
            lambda t: ((t - centre) ** 2 < width**2 / 4) / width,
            lambda t: np.clip((centre - t) / width + 0.5, 0, 1),
        ),
        "bell": (
            lambda t: jnp.exp(-(((t - centre) / width) ** 2) / 2) / (width * np.sqrt(2 * np.pi)),
            lambda t: special.ndtr((centre - t) / width),
        ),
        "cycles": (lambda t: (cycles * t / horizon % 1 < duty) / (duty * horizon), in_cycles),
    }
    name = rng.choice(list(shapes))
    return name, *shapes[name]


def spikes(rng, horizon, rate):
    """A lognormal price with a spike in its drift, its variance, its discount or its source."""
    shape, density, left = spike(rng, horizon, rate)
    place = rng.choice(["drift", "variance", "discount", "source"])
    mass = {name: rng.uniform(0.05, 0.5) * (name == place) for name in ("drift", "variance", "discount", "source")}
    variance = log_uniform(rng, 0.01, 0.3) / horizon

    def moments(tau, x):
        total = variance * tau + mass["variance"] * left(horizon - tau)
        return np.log(x) - mass["drift"] * left(horizon - tau) - total / 2, np.sqrt(total)

    name, payoff, mean = normal_payoff(rng, *moments(horizon, 100))
    is_additive = rng.random() < 0.5

    def in_units(coefficient):
        """As a geometric coordinate takes it, or spelled out for an additive one."""
        return lambda t, x: coefficient(t) * x if is_additive else coefficient(t)

    terms = {
        "terminal": lambda x: payoff(jnp.log(jnp.maximum(x[0], 1e-9))),
        "kind": "additive" if is_additive else "geometric",
        "diffusion": in_units(lambda t: np.sqrt(variance)),
    }
    terms |= {
        "drift": {"drift": in_units(lambda t: -mass["drift"] * density(t))},
        "variance": {"diffusion": in_units(lambda t: jnp.sqrt(variance + mass["variance"] * density(t)))},
        "discount": {"discount": lambda t, x: mass["discount"] * density(t)},
        "source": {"source": lambda t, x: mass["source"] * density(t) * x[0] / 100},
    }[place]

    def exact(tau, x):
        share = left(horizon - tau)
        return np.exp(-mass["discount"] * share) * mean(*moments(tau, x[:, 0])) + mass["source"] * share * x[:, 0] / 100

    return Case(
        f"{name}, {shape} in the {place}" + ", additive" * is_additive, terms, np.array([100.0]), around(100, 20), exact
    )
