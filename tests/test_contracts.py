"""The short constructors of contracts, and the bundled contracts."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from formulas import agrees
from scipy import stats

import jumpnet as jn


def moving(*speeds, terminal=0.0, **terms):
    """Coordinates that move on straight lines, so that every value can be worked out by hand."""
    return jn.Problem(len(speeds), 1, terminal, drift=speeds, diffusion=0, **terms)


def note_on(market, **changes):
    terms = {"coupon": 1, "coupon_level": 70, "call_level": 100, "knock_in_level": 60}
    return jn.contracts.autocallable(market, [0.5, 1], **terms | changes)


def test_an_asian_remembers_the_average_of_the_fixings_so_far():
    market = moving(10, 0, parameters={"strike": (90, 120)}, region=jn.Region(jn.Uniform(80, 120)))
    call = jn.contracts.asian(market, [0.2, 0.4, 0.9], "strike")
    assert call.domain.box[:, call.domain.memory_columns].ravel().tolist() == [80, 120]
    result = jn.estimate(call, [0.1, 0.5, 0.95], 100, {"strike": 101}, memory={"average": [-7, 109, 120]})
    agrees(result, [104 - 101, (2 * 109 + 104) / 3 - 101, 19])
    put = jn.contracts.asian(moving(10, 0), [0.2, 0.4, 0.9], 110, put=True, on="mean")
    agrees(jn.estimate(put, 0, 100), 110 - 102.5)


def test_the_averages_of_a_spread_cover_its_range():
    spread = jn.contracts.asian(moving(0, 0, region=jn.Region(jn.Uniform(80, 120))), [1], 0, on="spread")
    assert (spread.memory["average"].low, spread.memory["average"].high) == (-40, 40)


def test_a_knock_in_and_a_knock_out_have_the_prices_of_reflection():
    """With no drift, a Brownian motion from 1 has touched 0 by t = 1 with probability 2 N(-1)."""
    market = jn.Problem(1, 1, lambda x: x[0] + 2)
    touched = 2 * stats.norm.cdf(-1)
    agrees(jn.estimate(jn.contracts.barrier(market, down=0, rebate=5), 0, 1, tol=3e-3), 3 + 3 * touched)
    knock_in = jn.contracts.barrier(market, up=2, knock="in", rebate=1)
    agrees(jn.estimate(knock_in, 0, 1, tol=3e-3), 4 * touched + 1 - touched)


def test_a_barrier_on_dates_comes_after_the_markets_own_events():
    dividend = jn.Event([0.5], set={"x": lambda t, x: x - 8})
    market = moving(10, terminal=jnp.sum, events=[dividend], parameters={"cap": (10, 30)})
    corridor = jn.contracts.barrier(market, down=0, up="cap", times=[0.5, 1])
    agrees(jn.estimate(corridor, 0, [2, 4, 19, 19], {"cap": [20, 20, 20, 22]}), [0, 6, 0, 21])


@pytest.mark.parametrize(("remembers", "late_coupons"), [(True, 3 * 2 + 2), (False, 2 + 2)])
def test_an_autocallable_follows_its_term_sheet(remembers, late_coupons):
    note = jn.contracts.autocallable(
        moving(0, 40),
        [0.25, 0.5, 0.75, 1],
        coupon=2,
        coupon_level=70,
        call_level=[110, 100, 100, 100],
        knock_in_level=60,
        knock_in_times=[0.1, 1],
        remembers=remembers,
    )
    # Called on the second date; never called; below the coupon level throughout; knocked in, with late coupons.
    starts = [[105, 95], [80, 95], [65, 95], [90, 45]]
    agrees(jn.estimate(note, 0, starts), [104, 108, 100, 85 + late_coupons])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda market: jn.contracts.barrier(market), "needs down, up or both"),
        (lambda market: jn.contracts.barrier(market, down=0, knock="off"), "knock: must be"),
        (lambda market: jn.contracts.asian(market, [1], 100, on="wurst"), "did you mean 'worst'"),
        (lambda market: jn.contracts.asian(market, [0.5, 2], 100), "fixings: must lie within"),
        (lambda market: jn.contracts.asian(market, "always", 100), "fixings: must be numbers"),
        (lambda market: jn.contracts.asian(market, [1], "K"), "strike: 'K' is not a parameter"),
        (lambda market: jn.contracts.asian(market, [1], 100, on=[1, 2]), "on: must be a name, or a weight"),
        (lambda market: jn.contracts.asian(market, [1], 100, averages=100), "averages: must be a range"),
        (lambda market: jn.contracts.asian(jn.contracts.barrier(market, up=1, knock="in"), [1], 0), "barrier last"),
        (lambda market: jn.contracts.barrier(market, down=np.nan), "down: must be finite"),
        (lambda market: jn.contracts.barrier(market, down=120, up=80), "down: must be below up"),
        (lambda market: jn.contracts.barrier("market", down=0), "must be a Problem"),
        (lambda market: note_on(market, coupon=[1, 2]), "coupon: must be one number"),
        (lambda market: note_on(market, call_level=[1, 2, 3]), "call_level: .* each of the 2 dates"),
        (lambda market: note_on(market, strike=0), "strike: must be positive"),
        (lambda market: jn.contracts.barrier(note_on(market), up=1, knock="in"), "memory.knocked"),
    ],
)
def test_a_constructor_names_what_is_wrong(make, message):
    with pytest.raises(jn.InputError, match=message):
        make(moving(1))


@pytest.mark.slow
def test_the_bundled_autocallable_is_what_the_constructor_builds():
    bundled = jn.example("autocallable")
    built = jn.contracts.autocallable(
        replace(bundled, terminal=0.0, memory={}, events=bundled.events[:1]),
        np.arange(1, 13) / 4,
        coupon=2.5,
        coupon_level=70,
        call_level=np.repeat([100, 95, 90], 4),
        knock_in_level=60,
        knock_in_times=np.arange(1, 757) / 252,
    )
    one, other = (jn.estimate(problem, 0, 100, tol=2e-3, seed=seed) for seed, problem in enumerate([bundled, built]))
    agrees(one, other.value, other.error / 2.74)


@pytest.mark.slow
def test_the_bundled_ruin_agrees_with_plain_paths():
    problem = jn.example("ruin")
    claims = np.ravel(problem.jumps[0].marks.values)
    rng = np.random.default_rng(0)
    times = rng.exponential(1 / 25, (20_000, 400)).cumsum(1)
    surplus = 500 + 1.1 * 25 * claims.mean() * times - rng.choice(claims, times.shape).cumsum(1)
    is_ruined = ((surplus < 0) & (times < 10)).any(1)
    agrees(jn.estimate(problem, 0, 500, tol=2e-2), is_ruined.mean(), is_ruined.std() / len(is_ruined) ** 0.5)


@pytest.mark.slow
def test_the_bundled_annuity_guarantee_is_worth_its_shortfall_where_the_fund_is_gone():
    """From the last ratchet on, death comes at the rate for age 69, and lapse and interest only discount."""
    problem = jn.example("annuity_guarantee")
    death = 0.01609
    total = death + 0.04 + 0.03
    exact = 150 * (np.exp(-total * 0.8) - death / total * np.expm1(-total * 0.8))
    agrees(jn.estimate(problem, 9.2, 1e-9, memory={"guarantee": 150}, tol=1e-3), exact, 1e-8)
