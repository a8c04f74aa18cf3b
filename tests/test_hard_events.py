"""Events on which every level of a simulator can be wrong in the same way, against exact answers.

A result may decline to meet its tolerance. Its interval must hold either way.
"""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jumpnet as jn

pytestmark = pytest.mark.slow

FLAG = {"flag": jn.Memory(0, values=[0, 1])}
NOTE = {"note": jn.Memory(0, low=0, high=1)}
# That a standard Brownian motion reaches 1 within a time of 1.
REACHES_ONE = 2 * stats.norm.sf(1)


def holds(problem, x, exact, tol=1e-2):
    try:
        result = jn.estimate(problem, 0, x, tol=tol, abs_tol=tol * exact, budget=10)
    except jn.ToleranceError as error:
        result = error.result
    # The interval has 2.74 standard errors, so this is 4.4 of them.
    assert result.error == np.inf or abs(result.value - exact) <= 1.6 * result.error, (result, exact)


def touch(when, pay=1):
    return jn.Event("always", when=when, pay=pay, stop=True)


def test_a_barrier_with_no_noise_pays_on_a_coordinate_with_noise():
    timer = touch(lambda t, x: x[0] >= 0.5, pay=lambda t, x: x[1] ** 2)
    holds(jn.Problem(2, 1, 0.0, drift=[1, 0], diffusion=[0, 1], events=[timer]), [0, 0], 0.5)


def test_a_barrier_on_the_floor_is_hit():
    terms = {"drift": -1, "diffusion": 0, "discount": 1, "floor": {"x1": 0}}
    holds(jn.Problem(1, 1, 0.0, **terms, events=[touch(lambda t, x: x[0] <= 0)]), 0.3, np.exp(-0.3))


@pytest.mark.parametrize("drift", [0, lambda t, x, flag: flag], ids=["no drift", "a drift that is zero"])
def test_a_jump_exactly_onto_a_barrier_is_a_hit(drift):
    steps = jn.Jump(2, jn.Discrete([-1, 1]), compensated=False)
    terms = {"drift": drift, "diffusion": 0, "jumps": [steps], "memory": FLAG}
    exact = 1 - special.ive(0, 2) - special.ive(1, 2)
    holds(jn.Problem(1, 1, 0.0, **terms, events=[touch(lambda t, x: x[0] >= 1)]), 0, exact)


def test_a_price_that_is_set_to_zero_hits_a_barrier_at_zero():
    events = [jn.Event(intensity=1, set={"x": 0}), touch(lambda t, x: x[0] <= 0)]
    holds(jn.Problem(1, 1, 0.0, kind="geometric", diffusion=0.2, discount=1, events=events), 1, -np.expm1(-2) / 2)


def test_a_barrier_given_as_an_equality_is_hit_or_refused():
    try:
        holds(jn.Problem(1, 1, 0.0, events=[touch(lambda t, x: x[0] == 1)]), 0, REACHES_ONE, 3e-2)
    except jn.InputError as error:
        assert "when" in str(error)


def test_a_condition_that_overflows_far_from_the_paths():
    barrier = touch(lambda t, x: jnp.exp(1000 * x[0]) >= np.e)
    holds(jn.Problem(1, 1, 0.0, diffusion=1e-3, events=[barrier]), 0, REACHES_ONE)


def test_memory_is_set_for_as_long_as_its_condition_holds():
    noting = jn.Event("always", when=lambda t, x: x[0] <= 0.6, set={"note": lambda t, x: t})
    holds(jn.Problem(1, 1, lambda x, note: note, drift=1, diffusion=0, memory=NOTE, events=[noting]), 0, 0.6)


def test_a_running_maximum():
    record = jn.Event("always", when=lambda t, x, note: x[0] > note, set={"note": lambda t, x: x[0]})
    holds(jn.Problem(1, 1, lambda x, note: note, memory=NOTE, events=[record]), 0, np.sqrt(2 / np.pi), 3e-2)


def test_a_condition_with_no_margin():
    holds(jn.Problem(1, 1, 0.0, events=[touch(lambda t, x: jnp.where(x[0] >= 1, 1, 0))]), 0, REACHES_ONE, 3e-2)


def beside_a_wave(*events, **terms):
    """The problem, and the value of its payoff. That varies, so paths which miss the events do not all agree."""
    return jn.Problem(1, 1, lambda x: 1 + jnp.cos(x[0]) / 10, events=events, **terms), 1 + np.exp(-0.5) / 10


def test_a_rare_payment_on_an_early_date():
    problem, wave = beside_a_wave(jn.Event([0.002], when=lambda t, x: x[0] >= 4.5 * 0.002**0.5, pay=1e5))
    holds(problem, 0, wave + 1e5 * stats.norm.sf(4.5))


def test_a_rare_event_that_can_happen_only_before_an_early_date():
    default = jn.Event(intensity=lambda t, x, flag: 1e-2 * (1 - flag), pay=1e6, stop=True)
    problem, wave = beside_a_wave(jn.Event([1e-4], set={"flag": 1}), default, memory=FLAG)
    holds(problem, 0, wave + 1)


def test_a_random_event_whose_condition_seldom_holds():
    problem, wave = beside_a_wave(jn.Event(intensity=1, when=lambda t, x: t < 1e-5, pay=1e5))
    holds(problem, 0, wave + 1)


def test_one_rare_event_after_another():
    second = jn.Event(intensity=lambda t, x, flag: 1e-4 * flag, pay=2e8, stop=True)
    problem = jn.Problem(1, 1, 1.0, memory=FLAG, events=[jn.Event(intensity=1e-4, set={"flag": 1}), second])
    holds(problem, 0, 2 - 2e-4 / 3)
