"""The joint law over two dates on each scheme, and what events mean."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jumpnet as jn
from jumpnet._paths.building import build
from jumpnet._paths.flows.exponential import ExponentialFlow
from jumpnet._paths.flows.gaussian import GaussianFlow
from jumpnet._paths.flows.square_root import SquareRootFlow
from jumpnet._paths.jumps.clocks import MarkovClock
from jumpnet._paths.jumps.hazard import CommonAndCoordinateClocks, CoordinateClocks, HazardClock
from jumpnet._paths.jumps.process import JumpProcess
from jumpnet._paths.noise import seeds
from jumpnet._paths.schemes.levy import Levy
from jumpnet._paths.schemes.monitored import Monitored
from jumpnet._paths.schemes.scheme_choice import choose_scheme
from jumpnet._paths.schemes.stepped import Stepped
from jumpnet._paths.schemes.term_structure import TermStructure
from jumpnet._paths.simulator import Simulator

FIRST_DATE = 0.4
# Pairs of frequencies, for the sum of the coordinates on the first date and at the horizon.
FREQUENCIES = np.array([[1, 0], [0, 1], [1, -1], [0.5, 0.5], [-1, 0.5]])
BUT_THE_FIRST = np.arange(8) > 0
NOTE = {"note": jn.Memory(0, low=0, high=1)}


def agrees(result, exact):
    # The interval has 2.74 standard errors, so this is 4.4 of them. The last term is for the rounding of `exact`.
    assert np.all(np.abs(result.value - exact) <= 1.6 * result.error + 1e-12), (result.value, result.error, exact)


# Each of these gives (A, B) with E[exp(z . X_t) | X_s = x] = exp(A + B . x).


def brownian(s, t, z):
    return (t - s) * (z**2 / 2).sum(), z


def merton(s, t, z):
    return (t - s) * (z**2 / 2 + 2 * np.expm1(0.3 * z + z**2 / 8)).sum(), z


def rising_noise(s, t, z):
    return (z**2).sum() * (t**3 - s**3) * 2 / 3, z


def reverting(s, t, z):
    return (z**2).sum() * -np.expm1(2 * (s - t)) / 4, z * np.exp(s - t)


def shot_noise(s, t, z):
    constant, slope = reverting(s, t, z)
    return constant + 2 * np.log((2 - slope) / (2 - z)).sum(), slope


def integrated(s, t, z):
    h = t - s
    return (z[0] ** 2 * h + z[0] * z[1] * h**2 + z[1] ** 2 * h**3 / 3) / 2, np.array([z[0] + z[1] * h, z[1]])


def square_root(s, t, z):
    divisor = 1 + z * np.expm1(s - t) / 2
    return -2 * np.log(divisor).sum(), z * np.exp(s - t) / divisor


def births(s, t, z):
    """Each member's line has a geometric law."""
    return 0, z + s - t - np.log1p(np.expm1(s - t) * np.exp(z))


def quickening_births(s, t, z):
    return births(s**2, t**2, z)


def births_beside_arrivals(s, t, z):
    """Arrivals at the rate of one member's births are like one more member of the first coordinate."""
    steady = births(s, t, z)[1]
    return steady[0] - z[0], np.where(BUT_THE_FIRST, quickening_births(s, t, z)[1], steady)


def counting(intensity, clock="own", step=1):
    return jn.Jump(intensity, jn.Constant(step), clock=clock, compensated=False)


def counts(*jumps):
    return {"diffusion": 0, "jumps": jumps}


def model(transition, dimension, terms, *choice, slow=False):
    marks = [pytest.mark.slow] if slow else []
    return pytest.param(transition, dimension, terms, choice, id=f"{transition.__name__}-{dimension}", marks=marks)


MERTON = {"jumps": [jn.Jump(2, jn.Normal(0.3, 0.5), compensated=False)]}
RISING = {"diffusion": lambda t, x: 2 * t}
SHOT_NOISE = {"drift": lambda t, x: -x, "jumps": [jn.Jump(2, jn.Exponential(2), compensated=False)]}
INTEGRATED = {"drift": lambda t, x: jnp.array([0, x[0]]), "diffusion": [1, 0]}
SQUARE_ROOT = {"drift": lambda t, x: 1 - x, "diffusion": lambda t, x: jnp.sqrt(x), "floor": {"x1": 0}}
QUICKENING = counts(counting(lambda t, x: 2 * t * x))
ARRIVALS = counting(1, "shared", 1.0 - BUT_THE_FIRST)
MIXED = counts(counting(lambda t, x: jnp.where(BUT_THE_FIRST, 2 * t, 1) * x), ARRIVALS)
MODELS = [
    model(merton, 1, MERTON, Levy),
    model(rising_noise, 1, RISING, TermStructure),
    model(reverting, 1, {"drift": lambda t, x: -x}, Stepped, ExponentialFlow, JumpProcess),
    model(births, 1, counts(counting(lambda t, x: x)), Stepped, ExponentialFlow, MarkovClock),
    model(shot_noise, 1, SHOT_NOISE, Stepped, ExponentialFlow, JumpProcess, slow=True),
    model(integrated, 2, INTEGRATED, Stepped, GaussianFlow, JumpProcess, slow=True),
    model(square_root, 1, SQUARE_ROOT, Stepped, SquareRootFlow, JumpProcess, slow=True),
    model(quickening_births, 1, QUICKENING, Stepped, ExponentialFlow, HazardClock, slow=True),
    model(quickening_births, 8, QUICKENING, Stepped, ExponentialFlow, CoordinateClocks, slow=True),
    model(births_beside_arrivals, 8, MIXED, Stepped, ExponentialFlow, CommonAndCoordinateClocks, slow=True),
]


def two_dates(dimension, terms, dates=(FIRST_DATE,)):
    """Its value is the real plus the imaginary part of the joint characteristic function."""

    def wave(x, note, early, late):
        angle = early * note + late * x.sum()
        return jnp.cos(angle) + jnp.sin(angle)

    noting = jn.Event(dates, when=lambda t, x: jnp.abs(t - FIRST_DATE) < 1e-3, set={"note": lambda t, x: x.sum()})
    parameters = {"early": (-1, 1), "late": (-1, 1)}
    return jn.Problem(dimension, 1, wave, **terms, parameters=parameters, memory=NOTE, events=[noting])


def has_the_joint_law(problem, transition, t=0):
    start = np.ones(problem.dimension)
    frequencies = FREQUENCIES / problem.dimension
    exact = []
    for early, late in 1j * frequencies:
        second, slope = transition(FIRST_DATE, 1, late * start)
        first, slope = transition(t, FIRST_DATE, early + slope)
        characteristic = np.exp(first + second + slope @ start)
        exact.append(characteristic.real + characteristic.imag)
    tolerance = 1e-2 if problem.dimension <= 2 else 3e-2
    agrees(jn.estimate(problem, t, start, frequencies, memory={"note": 0}, abs_tol=tolerance), exact)


@pytest.mark.parametrize(("transition", "dimension", "terms", "choice"), MODELS)
def test_the_joint_law_over_two_dates(transition, dimension, terms, choice):
    problem = two_dates(dimension, terms)
    scheme = choose_scheme(problem, build(problem, np.float64))
    parts = (type(scheme.flow), scheme.process) if isinstance(scheme, Stepped) else ()
    assert (type(scheme), *parts) == choice
    has_the_joint_law(problem, transition)


@pytest.mark.slow
@pytest.mark.parametrize(("transition", "terms"), [(merton, MERTON), (shot_noise, SHOT_NOISE)])
def test_idle_dates_and_a_late_start_keep_the_joint_law(transition, terms):
    has_the_joint_law(two_dates(1, terms, np.arange(1, 100) / 100), transition, t=0.137)


@pytest.mark.parametrize(
    ("transition", "terms"), [(brownian, {}), pytest.param(rising_noise, RISING, marks=pytest.mark.slow)]
)
def test_the_joint_law_where_steps_span_many_dates(transition, terms):
    problem = two_dates(1, terms)
    out_of_reach = jn.Event(np.arange(1, 100) / 100, when=lambda t, x: x[0] > 100, stop=True)
    problem = replace(problem, events=[*problem.events, out_of_reach])
    assert type(choose_scheme(problem, build(problem, np.float64))) is Monitored
    has_the_joint_law(problem, transition, t=0.137)


def still(terminal, *events, **terms):
    """Only the drift and the events move x."""
    return jn.Problem(1, 1, terminal, diffusion=0, events=events, **terms)


def is_worth(problem, t, x, exact, **options):
    agrees(jn.estimate(problem, t, x, tol=1e-4, **options), exact)


def test_all_parts_of_an_event_see_the_state_just_before_it():
    swap = {"note": lambda t, x: x[0], "x": lambda t, x, note: note}
    event = jn.Event([0.5], when=lambda t, x, note: x[0] > note, pay=lambda t, x, note: x[0] - note, set=swap)
    problem = still(lambda x, note: 100 * x[0] + 10 * note, event, memory=NOTE)
    is_worth(problem, 0, [3, 1], [200 + 30 + 1, 100 + 20], memory={"note": 2})


def test_events_at_one_time_run_in_order_and_before_the_terminal_payoff():
    double = jn.Event([0.5, 1], set={"x": lambda t, x: 2 * x})
    add = jn.Event([0.5, 1], set={"x": lambda t, x: x + 1})
    is_worth(still(jnp.sum, double, add), [0, 1], 1, [7, 3])
    is_worth(still(jnp.sum, add, double), [0, 1], 1, [10, 4])


def test_a_stop_cancels_only_what_comes_after_it():
    stop = jn.Event([0.5, 1], when=lambda t, x: x[0] > 0, pay=10, stop=True)
    problem = still(1000.0, jn.Event([0.5, 1], pay=1), stop, jn.Event([0.5, 1], pay=100))
    is_worth(problem, [0, 0.5, 1, 0, 1], [1, 1, 1, -1, -1], [11, 11, 11, 1202, 1101])


def test_u_includes_the_events_at_t():
    problem = still(0.0, jn.Event([0, 0.3, 1], per_time={"amount": [1, 2, 4]}, pay=lambda t, x, amount: amount))
    is_worth(problem, [0, 1e-8, 0.3 - 1e-8, 0.3, 0.3 + 1e-8, 1], 0, [7, 6, 6, 6, 4, 4])
    is_worth(problem, [5e-10, 0.1 + 0.2, 0.3 + 5e-10], 0, [7, 6, 6])


@pytest.mark.parametrize("horizon", [1e-3, 1e3])
def test_times_within_a_billionth_of_the_horizon_are_one(horizon):
    """At one time the doubling comes first, as it does in the list. Else the earlier event does."""

    def problem(gap):
        double = jn.Event([horizon * (0.5 + gap)], set={"x": lambda t, x: 2 * x})
        add = jn.Event([horizon * 0.5], set={"x": lambda t, x: x + 1})
        return jn.Problem(1, horizon, jnp.sum, diffusion=0, events=[double, add])

    is_worth(problem(5e-10), 0, 1, 3)
    is_worth(problem(2e-9), 0, 1, 4)


def test_a_start_beyond_a_barrier_is_a_hit():
    barrier = jn.Event("always", when=lambda t, x: x[0] <= 0, pay=lambda t, x: 1 - x[0], stop=True)
    problem = still(10.0, barrier, drift=100, discount=1)
    is_worth(problem, [0, 0.5, 1, 0, 0], [-2, -2, -2, 0, 1], [3, 3, 3, 1, 10 / np.e])


@pytest.mark.parametrize("order", [1, pytest.param(-1, marks=pytest.mark.slow)])
def test_a_dividend_can_drop_across_a_barrier(order):
    """The drift brings x back at once, and the rebate sees the state after the drop."""
    barrier = jn.Event("always", when=lambda t, x: x[0] <= 0, pay=lambda t, x: -x[0], stop=True)
    dividend = jn.Event([0.5, 1], set={"x": lambda t, x: x - 8})
    problem = still(100.0, *[barrier, dividend][::order], drift=10, discount=1)
    is_worth(problem, [0, 0.5, 0, 0], [2, 6, 4, 7], [np.exp(-0.5), 2, 2 / np.e, 100 / np.e])


def test_payments_need_no_value_after_the_end():
    def root(t, x):
        return jnp.sqrt(x[0])

    stop = jn.Event([0.5, 1], when=lambda t, x: x[0] < 0, pay=7, stop=True)
    problem = still(lambda x: root(1, x), stop, jn.Event([0.5, 1], pay=root), drift=-10)
    is_worth(problem, 0, [1, 9, 19], [7, 2 + 7, np.sqrt(14) + 3 + 3])


@pytest.mark.slow
def test_coefficients_need_no_value_after_the_end():
    """Half of the paths stop below zero, where the later drift is NaN. The others grow from 4 to (2 + 1 / 2)^2."""
    late = {"drift": lambda t, x, note: jnp.where(note, 2 * jnp.sqrt(x), 0), "diffusion": lambda t, x, note: 1 - note}
    stop = jn.Event([0.5], when=lambda t, x: x[0] < 0, pay=1, stop=True)
    events = [jn.Event([0.5], set={"note": 1}), stop, jn.Event([0.5], set={"x": 4})]
    source = lambda t, x, note: jnp.where(note, 0 * jnp.log(x[0]), 0)  # noqa: E731
    problem = jn.Problem(1, 1, jnp.sum, **late, source=source, memory=NOTE, events=events)
    agrees(jn.estimate(problem, 0, 0, tol=1e-2), (1 + 6.25) / 2)


@pytest.mark.slow
def test_a_source_and_a_payoff_need_no_value_beyond_a_barrier():
    """x is a martingale that stops at zero, so its mean stays 1."""
    barrier = jn.Event("always", when=lambda t, x: x[0] <= 0, stop=True)
    problem = jn.Problem(1, 1, lambda x: jnp.exp(jnp.log(x[0])), events=[barrier])
    agrees(jn.estimate(problem, 0, 1, tol=1e-2), 1)
    problem = jn.Problem(1, 1, 0.0, source=lambda t, x: jnp.exp(jnp.log(x[0])), events=[barrier])
    agrees(jn.estimate(problem, 0, 1, tol=1e-2), 1)


def test_a_value_does_not_depend_on_the_other_points():
    """Points before, on and after the dates share one run, and so do those that stop at once."""
    dates = np.array([0.25, 0.5, 0.75])
    coupon = jn.Event(dates, when=lambda t, x: x[0] > 0, pay=1)
    stop = jn.Event(dates, when=lambda t, x: x[0] > 50, pay=2, stop=True)
    problem = jn.Problem(1, 1, 1.0, events=[coupon, stop])
    t = np.array([0.6, 0, 0.5, 1, 0.25, 0.9, 0.5, 0.1])
    x = np.array([0.3, -0.2, 0.1, 0, 99, 0, -0.1, 99])
    waits = dates - t[:, None]
    coupons = (waits >= 0) * stats.norm.cdf(x[:, None] / np.sqrt(np.maximum(waits, 1e-30)))
    exact = np.where(x > 50, 3, 1 + coupons.sum(1))
    for rows in (np.arange(8), np.arange(8)[::-1], *np.arange(8)[:, None]):
        agrees(jn.estimate(problem, t[rows], x[rows], abs_tol=3e-3), exact[rows])


@pytest.mark.parametrize("vol", [0, 0.05])
def test_a_rebate_sees_a_state_in_which_the_condition_holds(vol):
    """Rounding must not leave a hit just short of the barrier, where a rebate could take it for the other one."""

    def is_outside(t, x):
        return (x[0] <= 9.7e4) | (x[0] >= 1.03e5)

    barrier = jn.Event("always", when=is_outside, pay=is_outside, stop=True)
    problem = jn.Problem(1, 1, 1.0, kind="geometric", drift=0.1, diffusion=vol, events=[barrier])
    starts = np.c_[np.zeros(32), np.linspace(9.8e4, 1.02e5, 32)][:, None]
    values = Simulator(problem).run(starts, seeds(np.random.default_rng(0), 32, 1), 64, level=6).mean
    assert values == pytest.approx(1, abs=1e-4)
