"""Models on which a simulator can be wrong in the same way at every level, against independent answers."""

import jax.numpy as jnp
import numpy as np
import pytest
from formulas import call_problem
from scipy import integrate, stats

import jumpnet as jn
from benchmarks import families, truth
from jumpnet._core.budget import Budget
from jumpnet._core.errors import OutOfTime
from jumpnet._paths.noise import seeds
from jumpnet._paths.simulator import Simulator
from jumpnet._sampling.intervals import tail_index


def holds(problem, x, exact, tol, parameters=None):
    result = jn.estimate(problem, 0, x, parameters, tol=tol)
    # The interval has 2.74 standard errors, so this is 4.4 of them.
    assert np.all(np.abs(result.value - exact) <= 1.6 * result.error), result


def sum_of(marks, intensity=1, terminal=jnp.sum, size=None, **more):
    jump = jn.Jump(intensity, marks, size=size, compensated=False)
    return jn.Problem(1, 1, terminal, diffusion=0, jumps=[jump], **more)


def unresolved(problem, x, cause, **options):
    with pytest.raises(jn.ToleranceError, match=f"unresolved: .*{cause}") as caught:
        jn.estimate(problem, 0, x, **options)
    assert caught.value.result.error == np.inf


@pytest.mark.parametrize("number", range(2000, 2000 + len(families.FAMILIES)))
def test_a_random_model(number):
    miss, is_met = truth.estimated(families.draw(number)[2], number, budget=600)
    assert miss <= 1.6
    assert is_met


# Models that are quick to compile and to run. The slow ones add the other families, and other forms of these.
QUICK_CONTRACTS = {
    "asians": [33],
    "autocallables": [12],
    "dividends": [35],
    "caplets": [3],
    "single_barriers": [70],
    "overshoots": [30],
    "switches": [9],
}
SLOW_CONTRACTS = {
    "asians": [0],
    "autocallables": [1],
    "dividends": [46, 57],
    "single_barriers": [15, 26, 37],
    "corridors": [5, 38],
    "no_touch": [6, 17],
    "reverting_barriers": [7],
    "overshoots": [19],
    "deaths": [76, 186],
}


def contracts(numbers, *marks):
    return [pytest.param(family, number, marks=marks) for family in numbers for number in numbers[family]]


@pytest.mark.parametrize(("family", "number"), contracts(QUICK_CONTRACTS) + contracts(SLOW_CONTRACTS, pytest.mark.slow))
def test_a_random_contract(family, number):
    miss, is_met = truth.estimated(families.draw(number, [getattr(families, family)])[2], number, budget=600)
    assert miss <= 1.6
    assert is_met


def test_a_network_for_fast_reversion_is_right():
    case = families.gaussian(np.random.default_rng(3), 1.0, 200.0)
    miss, is_met = truth.solved(case._replace(terms=case.terms | {"horizon": 1.0}), 0)
    assert miss <= 1
    assert is_met


def test_a_stiff_and_curved_drift_from_far_away():
    def mass(low):
        return integrate.quad(lambda x: np.exp(-25 * x**4), low, 3)[0]

    problem = jn.Problem(1, 5, lambda x: 1.0 * (x[0] > 0.2), drift=lambda t, x: -50 * x**3)
    holds(problem, 3, mass(0.2) / mass(-3), 3e-2)


def test_ruin_between_the_nodes():
    """The surplus rises again, but premiums stop at ruin. By this horizon, later ruin has no chance to speak of."""
    jump = jn.Jump(100, jn.Exponential(1), size=lambda t, x, z: -z, compensated=False)
    problem = jn.Problem(
        1, 2, lambda x: 1.0 * (x[0] < 0), drift=lambda t, x: 200.0 * (x >= 0), diffusion=0, jumps=[jump]
    )
    holds(problem, 1, 0.5 * np.exp(-0.5), 2e-2)


def test_levels_refine_the_steps_between_frequent_jumps():
    """E X^2 has a closed form. With 200 jumps, no cell of a fixed grid would be shorter than the waits."""
    jump = jn.Jump(200, jn.Normal(0, 0.01), size=lambda t, x, z: z * x)
    problem = jn.Problem(1, 1, lambda x: x[0] ** 2, diffusion=lambda t, x: x / 2, jumps=[jump])
    holds(problem, 1, np.exp(0.25 + 0.02), 1e-2)


def test_a_spike_that_moves_with_a_parameter_among_breakpoints_that_do_not():
    def drift(t, x, date):
        return jnp.floor(50 * t) / 49 + 1e4 * (jnp.abs(t - date) < 5e-5)

    holds(jn.Problem(1, 1, jnp.sum, drift=drift, parameters={"date": (0.1, 0.9)}), 0, 1.5, 2e-2, {"date": 0.4321})


@pytest.mark.slow
def test_a_process_too_fast_to_follow_is_unresolved():
    problem = jn.Problem(1, 1, lambda x: 1.0 * (x[0] > 0), drift=lambda t, x: -1e7 * jnp.sinh(x))
    unresolved(problem, 1, "too fast")
    with pytest.raises(jn.ToleranceError, match="unresolved") as caught:
        jn.solve(jn.Problem(1, 1, jnp.sum, drift=problem.drift, region=jn.Region(jn.Uniform(0, 1))))
    assert caught.value.solution is None


@pytest.mark.parametrize("terms", [{"kind": "geometric", "diffusion": 1.5}, {"diffusion": lambda t, x: 1.5 * x}])
def test_an_upside_that_no_path_reaches_is_unresolved(terms):
    unresolved(jn.Problem(1, 30, lambda x: jnp.maximum(x[0], 100), **terms), 100, "tail is too heavy")


@pytest.mark.parametrize(
    ("marks", "size", "mean"),
    [
        (jn.LogNormal(1, 3), None, np.exp(4.5)),
        (jn.Normal(0, 3), lambda t, x, z: jnp.exp(z), np.exp(4.5)),
        (jn.Uniform(0, 1), lambda t, x, z: z ** (-1 / 1.05), 21),
        (jn.Uniform(0, 1), lambda t, x, z: (1 - z) ** (-1 / 1.5), 3),
        (jn.Discrete(np.r_[np.ones(999_999), 1e6 + 1]), None, 2),
    ],
)
@pytest.mark.slow
def test_heavy_claims_behind_a_large_constant(marks, size, mean):
    holds(sum_of(marks, 10, lambda x: 1e3 * mean - x[0], size), 0, 990 * mean, 2e-4)


def test_a_rare_outcome_whose_weight_is_a_parameter():
    marks = jn.Discrete([1, 1e6], lambda p: jnp.array([1 - p, p]))
    holds(sum_of(marks, parameters={"p": (0, 1e-5)}), 0, [1, 2 - 1e-6], 1e-3, {"p": [0, 1e-6]})


def test_a_call_of_infinite_variance_is_priced_like_its_put():
    def price(payoff, tol):
        marks = {"up_probability": 0.4, "up_rate": 1.9, "down_rate": 5}
        return jn.estimate(jn.models.kou(payoff(100), 0.25, vol=0.2, intensity=1, **marks), 0, 100, tol=tol)

    call, put = price(jn.payoffs.call, 2e-2), price(jn.payoffs.put, 1e-3)
    assert abs(call.value - put.value) <= 1.6 * np.hypot(call.error, put.error)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (sum_of(jn.Uniform(0, 1), size=lambda t, x, z: z ** (-1 / 0.9)), "mean is infinite"),
        (sum_of(jn.LogNormal(0.1, 0.2), terminal=jn.payoffs.call(1), kind="geometric"), "mean is infinite"),
        (sum_of(jn.Constant(1), lambda t, x: x[0] ** 2), "the intensity explodes"),
        (jn.Problem(1, 2, lambda x: 1.0 * (x[0] < 3), drift=lambda t, x: x**2, diffusion=0), "process explodes"),
        (jn.Problem(50, 1, lambda x: jnp.sqrt(x).max()), "equation.terminal: the payoff is NaN"),
        (jn.Problem(1, 1, jnp.sum, drift=lambda t, x: jnp.arccos(x)), r"process.drift: the state is NaN [^;]*$"),
    ],
)
def test_a_refusal_names_its_cause(problem, message):
    with pytest.raises(jn.InputError, match=message):
        jn.estimate(problem, 0, 1)


@pytest.mark.parametrize("index", [0.2, 0.9])
def test_the_tail_index_tells_heavy_from_light(index):
    maxima = (np.random.default_rng(0).random((200, 32, 100)) ** -index).max(2)
    assert np.mean((tail_index(maxima) > 0.65) == (index > 0.65)) > 0.9


@pytest.mark.parametrize(("size", "start", "limit", "jumps"), [(0.7, 0, 2.1, 3), (0.1, -0.3, 0, 3), (1, 0.36, 1.36, 1)])
def test_sums_of_decimals_reach_what_they_should(size, start, limit, jumps):
    for payoff, exact in ((lambda x: x[0] >= limit, jumps - 1), (lambda x: x[0] - limit > 0, jumps)):
        holds(sum_of(jn.Constant(size), 3, payoff), start, stats.poisson.sf(exact, 3), 1e-3)


def test_one_row_that_needs_double_precision():
    x = np.linspace(0, 1, 100)
    x[50] = 1e8 + 1
    holds(jn.Problem(1, 1, lambda x: jnp.cos(x[0])), x, np.cos(x) * np.exp(-0.5), 1e-3)


def test_a_default_value_does_not_hide_u():
    assert jn.Problem(1, 1, jnp.sum, source=lambda t, x, u=0.0: -u).is_semilinear
    assert jn.Problem(1, 1, jnp.sum, source=lambda t, x, *, u=0.0: -u).is_semilinear
    assert not jn.Problem(1, 1, jnp.sum, source=lambda t, x, rate=0.1: rate * x[0]).is_semilinear


def test_no_run_goes_far_past_its_budget():
    simulator = Simulator(call_problem(), budget=Budget(1e-3))
    with pytest.raises(OutOfTime):
        simulator.run(np.array([[[0.0, 100]]]), seeds(np.random.default_rng(0), 1, 1), 2**36)


def test_an_error_at_the_end_of_a_parameters_range_is_bounded():
    """All of it lies in a fifty-thousandth of the range, which a plain sample of the region would often miss."""
    problem = jn.Problem(1, 1, 1.0, parameters={"p": (0, 1)}, region=jn.Region(jn.Uniform(0, 1)))
    for seed in range(5):
        certificate = jn.certify(problem, lambda t, x, p: 1 + 1.0 * (p[:, 0] < 2e-5), seed=seed, budget=1)
        assert 2e-5**0.5 * 0.9 <= certificate.absolute_bound <= 2e-5**0.5 * 1.3


def test_no_bound_is_claimed_for_the_gradient():
    problem = jn.Problem(1, 1, jnp.sum, diffusion=0, region=jn.Region(jn.Uniform(0, 1)))
    certificate = jn.certify(problem, lambda t, x: x[:, 0] + 1e-4 * np.sin(1e4 * x[:, 0]), seed=0)
    [line] = [line for line in str(certificate).splitlines() if "gradient" in line]
    assert "not a bound" in line
    assert certificate.met


@pytest.mark.slow
def test_a_rare_and_huge_jump_under_a_source_that_uses_u():
    jump = jn.Jump(1e-6, jn.Constant(1e6), compensated=False)
    terms = {"diffusion": 0.1, "jumps": [jump], "source": lambda t, x, u: -u / 2, "region": jn.Region(jn.Uniform(0, 1))}
    solution = jn.solve(jn.Problem(1, 1, lambda x: 1 + jnp.maximum(x[0] - 100, 0), **terms), tol=2e-2)
    t, x = np.random.default_rng(0).random((2, 10_000))
    exact = np.exp((t - 1) / 2) * (1 + 0.9999 * (1 - t))
    assert np.linalg.norm(solution(t, x) - exact) <= solution.certificate.relative_bound * np.linalg.norm(exact)


@pytest.mark.parametrize("rate", [0, 0.1])
def test_a_root_of_a_fixed_coordinate_at_zero_leaves_the_slopes_alone(rate):
    terms = {"drift": lambda t, x: jnp.array([5 * (jnp.sqrt(x[1]) - x[0]), 0]), "diffusion": [1e-4, 0]}
    problem = jn.Problem(2, 1, lambda x: x[0], discount=(lambda t, x: rate * x[0]) if rate else 0, **terms)
    holds(problem, [1, 0], np.exp(-5 + rate * np.expm1(-5) / 5), 1e-2)


@pytest.mark.parametrize(
    ("problem", "start", "exact"),
    [
        (sum_of(jn.Constant(1 / 3), 1, lambda x: x[0] >= 1 / 3), 0, -np.expm1(-1)),
        (sum_of(jn.Constant(0.1), 1, lambda x: x[0] > np.log(100)), np.log(100), -np.expm1(-1)),
        (sum_of(jn.Constant(-1), 30, lambda x: x[0] > 1e-13, kind="geometric"), 1, stats.poisson.cdf(29, 30)),
        (sum_of(jn.Constant(1), 1, lambda x: x[0] > 0, drift=lambda t, x: -60 * x), 0, -np.expm1(-1)),
    ],
)
def test_a_value_that_is_no_short_decimal_is_not_rounded(problem, start, exact):
    holds(problem, start, exact, 1e-2)


def test_a_window_in_x_that_every_path_crosses_at_one_time():
    problem = jn.Problem(1, 1, 1.0, drift=1, diffusion=0, discount=lambda t, x: 50.0 * (jnp.abs(x[0] - 0.42) < 0.01))
    holds(problem, 0, np.exp(-1), 2e-2)


def test_a_smooth_step_does_not_pass_for_exponential_growth():
    problem = sum_of(jn.LogNormal(1, 1), 1e-4, lambda x: 1 / (1 + jnp.exp(-10 * (x[0] - 15))))
    holds(problem, 0, 1e-4 * stats.norm.sf(np.log(15)), 5e-2)


def test_a_coefficient_need_not_exist_at_the_start():
    problem = jn.Problem(1, 1, lambda x: x[0] ** 2, diffusion=lambda t, x: t**-0.2)
    holds(problem, 0, 1 / 0.6, 1e-2)


def test_an_error_beside_a_spike_in_t_is_bounded():
    """u steps at the spike, and the function steps a ten-thousandth of the horizon too late."""
    source = lambda t, x: 1e7 * (jnp.abs(t - 0.4) < 5e-8)  # noqa: E731
    problem = jn.Problem(1, 1, 1.0, source=source, region=jn.Region(jn.Uniform(0, 1)))
    for seed in range(5):
        certificate = jn.certify(problem, lambda t, x: 1.0 + (t < 0.4001), seed=seed, budget=1)
        assert 0.9e-2 <= certificate.absolute_bound <= 1.5e-2


def integrated(law, intensity, diffusion=0):
    """exp of the integral of a sum of marks, which the payoff sees only through the second coordinate."""
    jump = jn.Jump(intensity, law, size=lambda t, x, z: z * np.array([1, 0]), clock="shared", compensated=False)
    drift = lambda t, x: jnp.array([0, x[0]])  # noqa: E731
    return jn.Problem(2, 1, lambda x: jnp.exp(x[1]), drift=drift, diffusion=diffusion, jumps=[jump])


@pytest.mark.slow
def test_a_tail_that_reaches_the_payoff_later_is_seen():
    holds(integrated(jn.Exponential(1.3, dimension=1), 0.1), [0, 0], np.exp(-0.13 * np.log(0.3 / 1.3) - 0.1), 1e-3)
    # These marks would have no mean if they could come at the start.
    late = integrated(jn.Exponential(0.9, dimension=1), lambda t, x: 0.1 * (t > 0.75))
    holds(late, [0, 0], np.exp(0.1 * (-0.9 * np.log(0.65 / 0.9) - 0.25)), 1e-3)
    for law in (jn.Exponential(0.9, dimension=1), jn.LogNormal(0.02, 0.7, dimension=1)):
        with pytest.raises(jn.InputError, match="mean is infinite"):
            jn.estimate(integrated(law, 1), 0, [0, 0])
    with pytest.raises(jn.ToleranceError, match="too heavy"):
        jn.estimate(integrated(law, 1, lambda t, x: jnp.array([0, 0.1 * jnp.tanh(x[1])])), 0, [0, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("vol", [100, 1e200])
def test_a_price_whose_every_path_underflows_is_not_worth_zero(vol):
    with pytest.raises(jn.ToleranceError, match="too heavy"):
        jn.estimate(jn.Problem(1, 1, lambda x: x[0], kind="geometric", diffusion=vol), 0, 1)
    holds(jn.Problem(1, 1, jn.payoffs.put(1), kind="geometric", diffusion=vol), 1, 1, 1e-3)
