"""The usual deep Kolmogorov recipe at its best, to compare against.

One exact path per point, Adam with linear decay, 3 x 128 SiLU, batch 4096, standardised inputs and output.
Start-up and compilation are not charged to it.
"""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .exact import Market, desk

BATCH, CHUNK = 4096, 10


PROBLEMS = {
    "best_of_10d": (desk(10), 70, 130, lambda x: x.max(1) - 130),
    "best_of_50d": (desk(50), 70, 130, lambda x: x.max(1) - 130),
    "basket_100d": (desk(100), 70, 130, lambda x: x.mean(1) - 100),
    "worst_of_put_50d": (Market(np.linspace(0.11, 0.6, 50), 0.5, -0.05, 0.0), 4.5, 5.5, lambda x: 5.5 - x.min(1)),
}


def poisson(key, mean, shape):
    """By inversion up to 12 jumps, which is exact in float32 for means up to 1."""
    u, term = jax.random.uniform(key, shape), jnp.exp(-mean)
    below, count = term, 0.0
    for k in range(1, 13):
        count, term = count + (u > below), term * mean / k
        below = below + term
    return count


def train_baseline(name, seconds):
    """Returns the network, as a function of points (t, x)."""
    market, low, high, intrinsic = PROBLEMS[name]
    d, rho = len(market.vol), market.correlation

    def sample(key):
        keys = jax.random.split(key, 7)
        t = jax.random.uniform(keys[0], (BATCH, 1))
        x = jax.random.uniform(keys[1], (BATCH, d), minval=low, maxval=high)
        own = poisson(keys[2], market.own[0] * (1 - t), x.shape) if market.own[0] else 0.0
        shared = poisson(keys[3], market.shared[0] * (1 - t), t.shape)
        log = market.log_drift * (1 - t) + own * market.own[1] + shared * market.shared[1]
        log += jnp.sqrt((1 - rho) * market.vol**2 * (1 - t) + own * market.own[2] ** 2) * jax.random.normal(
            keys[4], x.shape
        )
        log += market.vol * jnp.sqrt(rho * (1 - t)) * jax.random.normal(keys[5], t.shape)
        log += jnp.sqrt(shared) * market.shared[2] * jax.random.normal(keys[6], t.shape)
        return t, x, jnp.exp(-market.discount * (1 - t[:, 0])) * jax.nn.relu(intrinsic(x * jnp.exp(log)))

    pilot = sample(jax.random.key(1))[2]

    def network(layers, t, x):
        h = jnp.concatenate([t - 0.5, (x - (low + high) / 2) / (high - low)], 1) * 12**0.5
        for weights, bias in layers[:-1]:
            h = jax.nn.silu(h @ weights + bias)
        return pilot.mean() + pilot.std() * (h @ layers[-1][0] + layers[-1][1])[:, 0]

    def loss(layers, t, x, y):
        return jnp.mean((network(layers, t, x) - y) ** 2) / pilot.var()

    adam = optax.scale_by_adam()

    @jax.jit
    def train(state, key, rate):
        def step(state, key):
            updates, moments = adam.update(jax.grad(loss)(state[0], *sample(key)), state[1])
            return (jax.tree.map(lambda w, u: w - rate * u, state[0], updates), moments), None

        return jax.lax.scan(step, state, jax.random.split(key, CHUNK))[0]

    rng, widths = np.random.default_rng(0), [d + 1, 128, 128, 128, 1]
    layers = [(jnp.array(rng.normal(0, a**-0.5, (a, b))), jnp.zeros(b)) for a, b in itertools.pairwise(widths)]
    state, rounds = jax.block_until_ready(train((layers, adam.init(layers)), jax.random.key(0), 0.0)), 0
    start = time.perf_counter()
    while (spent := (time.perf_counter() - start) / seconds) < 1:
        rounds += 1
        state = jax.block_until_ready(train(state, jax.random.key(rounds + 1), 3e-3 * (1 - spent)))
    return lambda points: np.asarray(network(state[0], points[:, :1], points[:, 1:]))
