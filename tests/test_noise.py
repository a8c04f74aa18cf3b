import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jumpnet._core.kernels import kernel, precision
from jumpnet._core.variates import normal
from jumpnet._paths.jumps.counts import poisson, poisson_window
from jumpnet._paths.lockstep import BLOCKS
from jumpnet._paths.noise import Noise, Sobol, seeds, sobol


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float32, 3e-6), (np.float64, 1e-9)])
def test_the_normal_quantile_is_right_down_to_the_last_bit(dtype, accuracy):
    bits = np.unique(np.geomspace(1, 2**31, 2000).astype(np.uint32) - 1)
    exact = special.ndtri((bits + 0.5) / 2**32)
    with precision(dtype):
        np.testing.assert_allclose(normal(jnp.asarray(bits)), exact, atol=accuracy)
        np.testing.assert_allclose(normal(jnp.asarray(~bits)), -exact, atol=accuracy)


def draws(seed, blocks, size):
    def block(number):
        return Noise(sobol(64, 64), 0, seed, number).take(size, lead=False)[1]

    return jax.vmap(block, out_axes=1)(jnp.arange(blocks)).reshape(size, -1)


def test_blocks_join_into_one_net():
    bits = np.asarray(draws(jnp.array([1, 2], jnp.uint32), 64, 64))
    assert all(len(np.unique(row >> 20)) == 4096 for row in bits)
    assert len(np.unique(bits[:2] >> 26, axis=1).T) == 4096


def test_no_two_draws_share_a_dimension():
    noise = Noise(sobol(40, 64), 12, jnp.array([1, 2], jnp.uint32), jnp.uint32(0))
    streams = [noise.stream(size, 3) for size in (1, 4, 1, 4, 1, 4, 2, 2)]
    draws = [stream(draw) for stream in streams for draw in range(5)]
    rows = np.vstack([np.vstack([lead, bulk]) if len(bulk) > 1 else bulk for lead, bulk in draws])
    # One dimension under two shifts would differ by a constant.
    assert len(np.unique(rows ^ rows[:, :1], axis=0)) == len(rows)


def test_no_draw_is_infinite():
    finite = kernel()(lambda seed: jnp.isfinite(normal(draws(seed, 1024, 64))).all())
    assert all(finite(seed) for seed in seeds(np.random.default_rng(0), 100))


def test_hashed_bits_are_uniform_and_uncorrelated():
    no_net = Sobol(np.zeros((0, 2**16), np.uint32), np.zeros((0, 0), np.uint32))
    values = np.asarray(Noise(no_net, 0, jnp.array([0, 0], jnp.uint32), jnp.uint32(0)).take(40)[1]) / 2**32
    assert min(stats.kstest(row, "uniform").pvalue for row in values) > 1e-3 / 40
    neighbours = np.vstack([values[:, 1:], values[:, :-1], np.abs(values[:, 1:] - 0.5)])
    assert np.abs(np.corrcoef(neighbours) - np.eye(120)).max() < 5 / 2**8


@pytest.mark.parametrize("mean", [0, 1e-4, 0.7, 7.5, 110, 800, 1e5])
def test_poisson_counts_invert_the_law(mean):
    bits = (np.arange(2**14, dtype=np.uint32) << 18) + 2**17
    count = jax.vmap(lambda bits: poisson(jnp.full((1, 1), mean), bits, poisson_window(mean)), axis_name=BLOCKS)
    exact = stats.poisson.isf((bits + 0.5) / 2**32, mean) if mean else 0
    difference = np.asarray(count(bits[None, None]))[0, 0] - exact
    assert np.abs(difference).max() <= 1
    assert abs(difference.mean()) <= 1e-4 * (1 + mean**0.5)


def test_a_mean_beyond_the_table_is_never_capped():
    count = jax.vmap(lambda bits: poisson(jnp.full((1, 1), 40.0), bits, 32), axis_name=BLOCKS)
    assert np.isnan(count(np.ones((1, 1, 8), np.uint32))).all()
