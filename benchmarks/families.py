"""Random models whose exact answers owe nothing to the simulator.

Each family takes a generator, a horizon and a rate, and returns a `Case`. The rate is that of the reversion, of the
jumps or of the cycles in t. Starts lie up to 30 standard deviations from where the process settles.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg, special, stats

import jumpnet as jn


class Case(NamedTuple):
    """`exact(tau, x)` is u at a time tau before the horizon, for rows x. `region` is a law around `start`."""

    name: str
    terms: dict
    start: np.ndarray
    region: object
    exact: Callable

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


def reverting_moments(rate, level, vol):
    """The mean and the standard deviation of an Ornstein-Uhlenbeck process."""
    return lambda tau, y: (
        level + (y - level) * np.exp(-rate * tau),
        vol * np.sqrt(-np.expm1(-2 * rate * tau) / (2 * rate)),
    )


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


FAMILIES = [gaussian, factors, curved, square_root, chain, regimes, shot_noise, claims, hawkes, resets, spikes]


def draw(number):
    """The family, the rate times the horizon, and the case with this number."""
    rng = np.random.default_rng([number, 1])
    family = FAMILIES[number % len(FAMILIES)]
    horizon = log_uniform(rng, 0.02, 50)
    stiffness = log_uniform(rng, 0.01, 1000)
    case = family(rng, horizon, stiffness / horizon)
    return family.__name__, stiffness, case._replace(terms=case.terms | {"horizon": horizon})
