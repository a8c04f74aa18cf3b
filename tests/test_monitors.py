"""Barriers on many dates, which one step looks at without stopping on each."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from formulas import agrees
from scipy import stats

import jumpnet as jn
from benchmarks import families, truth
from jumpnet._core.variates import normals
from jumpnet._paths.noise import Noise, seeds, sobol
from jumpnet._paths.run_bridge import RunBridge
from jumpnet._paths.schemes.monitored import Monitored
from jumpnet._paths.simulator import Simulator
from jumpnet._paths.state import Leg

DAYS = np.arange(1, 101) / 100
FLAGS = {name: jn.Memory(0, values=[0, 1]) for name in ("low", "both")}


def is_monitored(problem):
    return isinstance(Simulator(problem).scheme, Monitored)


@pytest.mark.parametrize("number", [0, *(pytest.param(number, marks=pytest.mark.slow) for number in range(1, 6))])
def test_a_random_model(number):
    case = families.draw(number, [families.daily_barriers])[2]
    assert is_monitored(case.problem())
    miss, is_met = truth.estimated(case, number, budget=600)
    assert miss <= 1.6
    assert is_met


def test_every_level_follows_one_brownian_motion():
    """Three uneven intervals, of a run that has room for four, are cut into eight parts."""
    spans = jnp.array([0.5, 0.1, 0.4, 0])

    def path(seed):
        noise = Noise(sobol(2, 1), 0, seed, jnp.uint32(0))
        leg = Leg(jnp.int32(3), spans, jnp.arange(4), spans > 0, normals(*noise.take(1)))
        bridge = RunBridge(noise, leg, None)

        def at(level):
            nodes = jax.vmap(bridge.node, (0, None))(jnp.arange(1, 2**level + 1), jnp.int32(level))
            return nodes.elapsed, bridge.velocity[0, 0] * nodes.elapsed + bridge.sign[0] * nodes.bridge[:, 0]

        return at(3), at(1)

    count = 40_000
    (times, fine), (_, coarse) = jax.jit(jax.vmap(path))(seeds(np.random.default_rng(0), count))
    assert np.allclose(times[0], np.interp(np.arange(1, 9) * 3 / 8, range(4), [0, 0.5, 0.6, 1]))
    assert np.allclose(coarse, fine[:, 3::4], atol=1e-5)
    scores = np.diff(fine, prepend=0) / np.sqrt(np.diff(times, prepend=0))
    assert np.abs(scores.T @ scores / count - np.eye(8)).max() < 4.4 * np.sqrt(2 / count)


@pytest.mark.slow
def test_several_monitors_of_correlated_assets_agree_with_plain_paths():
    """Two stop with different rebates, so their order within a step matters. One needs two assets at once."""
    events = [
        jn.Event(DAYS, when=lambda t, x: x[1:].min() < 80, set={"low": 1}),
        jn.Event(DAYS[::2], when=lambda t, x: (x[2] > 105) & (x[0] < 98), set={"both": 1}),
        jn.Event(DAYS, when=lambda t, x: x[0] > 115, pay=7, stop=True),
        jn.Event(DAYS, when=lambda t, x: x[1] > 113, pay=2, stop=True),
    ]
    vol = np.array([0.2, 0.3, 0.25])
    market = {"kind": "geometric", "diffusion": vol, "correlation": 0.6, "discount": 1.5}
    problem = jn.Problem(
        3, 1, lambda x, low, both: x[2] / 20 + 9 * low + 5 * both, **market, memory=FLAGS, events=events
    )
    assert len(Simulator(problem).scheme.monitors) == 4

    rng = np.random.default_rng(0)
    count = 100_000
    now = 0.115
    x, low, both, alive, cash = np.full((count, 3), 100.0), False, False, True, 0
    loadings = np.linalg.cholesky(0.6 + 0.4 * np.eye(3)).T * vol
    for day, gap in zip(DAYS[11:], np.diff(DAYS[11:], prepend=now), strict=True):
        x *= np.exp(np.sqrt(gap) * rng.standard_normal(x.shape) @ loadings - vol**2 * gap / 2)
        low |= x[:, 1:].min(1) < 80
        both |= (day in DAYS[::2]) & (x[:, 2] > 105) & (x[:, 0] < 98)
        rebate = np.where(x[:, 0] > 115, 7, 2 * (x[:, 1] > 113))
        cash += alive * rebate * np.exp(-1.5 * (day - now))
        alive &= rebate == 0
    cash += alive * (x[:, 2] / 20 + 9 * low + 5 * both) * np.exp(-1.5 * (1 - now))
    result = jn.estimate(problem, now, 100, memory={"low": 0, "both": 0}, tol=2e-3)
    agrees(result, cash.mean(), cash.std() / count**0.5)


def test_a_start_on_a_date_is_looked_at_and_one_just_after_is_not():
    """The drift takes x away from the barrier long before the next date."""
    stop = jn.Event(DAYS, when=lambda t, x: x[0] <= 0, pay=3, stop=True)
    problem = jn.Problem(1, 1, 1.0, drift=1000, diffusion=0.1, events=[stop])
    assert is_monitored(problem)
    result = jn.estimate(problem, [0.02, 0.02, 0.02, 0.02 + 1e-7, 0.03 - 1e-7, 0], [-1, 0, 1e-3, -1, -1, -1], tol=1e-3)
    assert result.value == pytest.approx([3, 3, 1, 1, 3, 1], rel=1e-5)


@pytest.mark.parametrize(
    "when",
    [
        lambda t, x: x[0] < 0.9 * x[2],
        lambda t, x: x[0] * x[2] < 3,
        lambda t, x: x[1] - x[2] < 0,
        lambda t, x: (1 / x[0] < 1) | (x[2] > 1),
        lambda t, x: jnp.abs(x[1]) > 1,
        lambda t, x: ~((x[0] < 1) & (x[1] > 1)),
        lambda t, x: x.max() > 2,
    ],
)
def test_margins_and_their_slopes_say_where_the_condition_holds(when):
    """Prices of either sign, and a third coordinate that never moves."""
    terms = {"kind": ["geometric", "additive", "additive"], "diffusion": [0.3, 0.3, 0]}
    [monitor] = Simulator(jn.Problem(3, 1, 1.0, **terms, events=[jn.Event(DAYS, when=when, stop=True)])).scheme.monitors
    x, y = np.random.default_rng(0).normal(size=(2, 300, 3)) * [[[2, 2, 2]], [[1, 1, 0]]]
    margins, slopes = jax.jit(jax.vmap(lambda x: (monitor.margins(x=x), monitor.slopes(x=x))))(x)
    holds = (margins + slopes * y[:, np.transpose(monitor.coordinates)] < 0).all(2).any(1)
    assert np.array_equal(holds, jax.vmap(when)(x, np.c_[x[:, 0] * np.exp(y[:, 0]), (x + y)[:, 1:]]))


@pytest.mark.slow
def test_a_rare_hit_that_a_whole_block_shares_is_not_missed():
    """Only the first date can hit, and the shared bridge all but decides it."""
    stop = jn.Event(np.arange(1, 757) / 756, when=lambda t, x: x[0] < 0, stop=True)
    problem = jn.Problem(1, 1, 1.0, drift=5 * 756**0.5, events=[stop])
    start = (stats.norm.ppf(0.99) - 5) / 756**0.5
    results = [jn.estimate(problem, 0, start, tol=1e-2, seed=seed) for seed in range(20)]
    assert sum(abs(result.value - 0.99) > result.error for result in results) <= 1


@pytest.mark.parametrize(
    "change",
    [
        {"when": lambda t, x: x[0] < -t},
        {"when": lambda t, x: x.sum() ** 2 > 1},
        {"set": {"low": lambda t, x, low: 1 - low}},
        {"set": {"low": lambda t, x, low: low + 1}},
        {"set": {"low": lambda t, x: t}},
        {"set": {"x": 0}},
        {"pay": 1},
        {"pay": lambda t, x: x[0], "stop": True},
    ],
)
def test_an_event_whose_later_hits_or_whose_place_matter_stops_on_each_date(change):
    event = jn.Event(DAYS, when=lambda t, x, low: (x[0] < -1) & (low == 0), set={"low": 1})
    problem = jn.Problem(2, 1, lambda x, low: low, memory=FLAGS, events=[event])
    assert is_monitored(problem)
    assert not is_monitored(replace(problem, events=[replace(event, **change)]))


def test_memory_that_a_coefficient_reads_is_set_on_its_date():
    event = jn.Event(DAYS, when=lambda t, x: x[0] < -1, set={"low": 1})
    assert not is_monitored(jn.Problem(1, 1, jnp.sum, drift=lambda t, x, low: low, memory=FLAGS, events=[event]))
