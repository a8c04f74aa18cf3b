"""Point values, with the inputs that break other tools."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulas import MERTON_JUMPS, call_problem, merton, option, read, slope
from scipy import special

import jumpnet as jn


def jumps(intensity=1, mean=-0.1, std=0.15):
    return f'[[process.jumps]]\nintensity = {intensity}\nmarks = {{ law = "normal", mean = {mean}, std = {std} }}\n'


def additive(process, equation, horizon=1):
    return f'dimension = 1\nhorizon = {horizon}\nnames = ["v"]\n[process]\n{process}\n[equation]\n{equation}'


UNCOMPENSATED = '[[process.jumps]]\nintensity = "{}"\nmarks = {{ law = "constant", value = {} }}\ncompensated = false'
CASES = {
    "base": (option(), 100, 10.450584),
    "jumps": (option(process=MERTON_JUMPS), 100, 12.761289),
    "many jumps": (option(process=jumps(800, 0, 0), drift=0.02, discount=0.03), 120, 23.505867),
    "large jumps": (option("x[0]", jumps(1, -0.9, 0.45), drift=0, discount=0), 100, 100),
    "several draws": (additive("diffusion = 0\n" + jumps(5, 0, 0.1), 'terminal = "v^2"'), 0, 0.05),
    "varying intensity": (
        additive("diffusion = 0\n" + UNCOMPENSATED.format("t", 1), 'terminal = "v < 0.5"'),
        0,
        0.606531,
    ),
    "spelled otherwise": (option(process=jumps('"1 + 0 * x[0]"')), 100, 12.761289),
    "nothing random": (option("max(x[0] - 102, 0)", vol=0, drift=0.03), 100, 0.994466),
    "zero strike": (option("max(x[0] - 0, 0)"), 100, 100),
    "zero intensity": (option(process=jumps(0)), 100, 10.450584),
    "zero std": (option(process=jumps(std=0)), 100, merton(100, std=0)),
    "singular": (option("max(mean(x) - 100, 0)", "correlation = 1", head="dimension = 5"), 100, 10.450584),
    "variance hits zero": (
        additive(
            'drift = "0.1 * (0.1 - v)"\ndiffusion = "0.5 * sqrt(v)"\nfloor = { v = 0 }',
            'terminal = 1\ndiscount = "v"',
            5,
        ),
        0.1,
        0.731012,
    ),
    "small units": (option("max(x[0] - 1, 0)"), 1, 0.10450584),
    "large units": (option("max(x[0] - 1e6, 0)"), 1e6, 104505.84),
    "volatile": (option(head="dimension = 1\nhorizon = 5", vol=1), 100, merton(100, 5, vol=1, intensity=0)),
    "rare and huge jump": (additive(UNCOMPENSATED.format(1e-8, 1e8), 'terminal = "v"'), 1, 2),
    "beyond single precision": (additive("diffusion = 1", 'terminal = "max(v - 1e9, 0)"'), 1e9, (2 * np.pi) ** -0.5),
}


@pytest.mark.parametrize("name", CASES)
def test_known_values(name):
    text, x, exact = CASES[name]
    result = jn.estimate(read(text), 0, x, tol=2e-3)
    # The interval has 2.74 standard errors, so this is 4.4 of them.
    assert abs(result.value - exact) <= 1.6 * result.error + 1e-6 * exact
    assert result.error <= 2e-3 * result.value


@pytest.mark.slow
def test_heston_with_the_feller_condition_broken():
    problem = jn.models.bates(jn.payoffs.call(100), 10, kappa=0.5, theta=0.04, xi=1, rho=-0.9)
    result = jn.estimate(problem, 0, [100, 0.04], tol=2e-2)
    assert abs(result.value - 13.08467) <= 1.6 * result.error


def test_kou():
    options = {"up_probability": 0.4, "up_rate": 10, "down_rate": 5}
    problem = jn.models.kou(jn.payoffs.call(98), 0.5, vol=0.16, rate=0.05, intensity=1, **options)
    result = jn.estimate(problem, 0, 100, tol=2e-4)
    assert abs(result.value - 9.14732) <= 1.6 * result.error + 1e-5


def test_at_expiry_the_payoff_is_exact():
    result = jn.estimate(call_problem(), 1, [110, 100, 90])
    assert (result.value.tolist(), result.error.tolist()) == ([10, 0, 0], [0, 0, 0])


def test_seeds():
    first, again, seventh, other = (jn.estimate(call_problem(), 0, 100, seed=seed).value for seed in (0, 0, 7, 1234))
    assert first == again
    assert len({first, seventh, other}) == 3


@pytest.mark.parametrize("digital", [False, True])
def test_intervals_cover(digital):
    problem = call_problem(payoff=jn.payoffs.digital if digital else jn.payoffs.call)
    rng = np.random.default_rng(0)
    t, x = rng.uniform(0, 1, 400), rng.uniform(60, 140, 400)
    result = jn.estimate(problem, t, x, tol=2e-3)
    assert np.mean(np.abs(result.value - merton(x, 1 - t, digital=digital)) <= result.error) >= 0.95


def test_points_at_one_time_share_paths_in_any_order():
    x = np.random.default_rng(0).uniform(60, 140, 100)
    result = jn.estimate(call_problem(), 0.5, x)
    assert (np.abs(result.value - merton(x, 0.5)) <= 1.6 * result.error).all()
    np.testing.assert_allclose(jn.estimate(call_problem(), 0.5, x[::-1]).value[::-1], result.value, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "delta"),
    [
        (option(), 0.636831),
        (option("x[0] > 100"), 0.018762),
        (option("clip((x[0] - 100) * 1e7, 0, 1)"), 0.018762),
    ],
)
def test_delta_also_where_paths_have_none(text, delta):
    result = jn.estimate(read(text), 0, 100, gradient=True)
    assert abs(result.gradient[0] - delta) <= 1.6 * result.gradient_error[0] + 1e-6
    assert result.gradient_error[0] < 0.02 * delta


def test_delta_with_time_steps():
    problem = jn.Problem(1, 1, lambda x: jnp.maximum(x[0], 0), drift=lambda t, x: -2 * x)
    result, mean, variance = jn.estimate(problem, 0, 1, tol=3e-3, gradient=True), np.exp(-2), -np.expm1(-4) / 4
    delta = np.exp(-2) * special.ndtr(mean / variance**0.5)
    assert abs(result.gradient[0] - delta) <= 1.6 * result.gradient_error[0] < 0.05 * delta


def test_gradient_through_an_intensity():
    jump = jn.Jump(lambda t, x: x[0], jn.Constant([0, 1]), clock="shared", compensated=False)
    result = jn.estimate(jn.Problem(2, 1, lambda x: x[1], diffusion=0, jumps=[jump]), 0, [2, 0], gradient=True)
    assert (np.abs(result.gradient - [1, 1]) <= 1.6 * result.gradient_error + 1e-4).all()
    assert result.gradient_error[0] < 0.05


@pytest.mark.parametrize("intensity", [0.0, 1.0])
def test_derivatives_in_strike_volatility_and_intensity(intensity):
    ranges, at = (
        {"strike": (80, 120), "vol": (0.1, 0.4), "intensity": (0, 3)},
        {"strike": 105, "vol": 0.25, "intensity": intensity},
    )
    problem = jn.models.merton(
        jn.payoffs.call("strike"),
        1,
        vol="vol",
        rate=0.05,
        intensity="intensity",
        jump_mean=-0.1,
        jump_std=0.15,
        parameters=ranges,
    )
    result = jn.estimate(problem, 0, 100, at, gradient=True)
    exact = [slope(lambda v, name=name: merton(100, **at | {name: v}), at[name] + 1e-5, 1e-5) for name in ranges]
    assert (np.abs(result.gradient[1:] - exact) <= 1.6 * result.gradient_error[1:] + 1e-4).all()
    assert (result.gradient_error[1:] < 0.02 * np.abs(exact)).all()


def test_derivatives_in_a_correlation_and_a_probability():
    jump = jn.Jump(1, jn.Discrete([0, 1], lambda p: jnp.array([1 - p, p])), clock="shared", compensated=False)
    matrix = lambda rho: jnp.array([[1, rho], [rho, 1]])  # noqa: E731
    problem = jn.Problem(2, 1, jnp.prod, correlation=matrix, jumps=[jump], parameters={"rho": (-1, 1), "p": (0, 1)})
    result = jn.estimate(problem, 0, 0, {"rho": 0, "p": 0.5}, gradient=True, tol=3e-3)
    # u = rho + p + p^2
    assert (np.abs(result.gradient[2:] - [1, 2]) <= 1.6 * result.gradient_error[2:]).all()
    assert (result.gradient_error[2:] < 0.05).all()


@pytest.mark.slow
def test_a_worthless_option_and_a_hopeless_tolerance_are_reported():
    worthless = read(option("max(x[0] - 1e4, 0)"))
    with pytest.raises(jn.ToleranceError, match="worth zero"):
        jn.estimate(worthless, 0, 100)
    assert jn.estimate(worthless, 0, 100, abs_tol=0.1).value == 0
    with pytest.raises(jn.ToleranceError, match="would take") as caught:
        jn.estimate(jn.example("best_of_10d"), 0, 100, tol=1e-10)
    assert caught.value.result.error < 0.01


def test_mass_that_no_path_reaches_is_not_taken_for_zero():
    with pytest.raises(jn.ToleranceError):
        jn.estimate(read(option(head="dimension = 1\nhorizon = 5", vol=5)), 0, 100, abs_tol=0.1)


KOU = """[[process.jumps]]
intensity = 1
marks = {{ law = "double-exponential", up_probability = 0.4, up_rate = {}, down_rate = 5 }}"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (option("log(x[0] - 80)"), "equation.terminal: the payoff is NaN"),
        (option(tail='source = "sqrt(x[0] - 80)"'), "equation.source: is NaN"),
        (additive('diffusion = "sqrt(v - 99.9)"', 'terminal = "v > 0"'), "may need a floor"),
        (option(process=jumps('"1.1 - x[0] / 100"')), "intensity: is negative"),
        (option(process=KOU.format(1)), "up_rate must exceed 1"),
        (option(process=KOU.format(1) + "\ncompensated = false"), "the payoff's mean is infinite"),
        (option(tail='source = "-u"'), "use solve"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(jn.InputError, match=message):
        jn.estimate(read(text), 0, 100)


def test_a_heavy_tail_is_fine_for_a_put():
    assert jn.estimate(read(option("max(100 - x[0], 0)", KOU.format(1.9))), 0, 100).met


def test_lists_jax_and_pandas_give_the_same():
    problem, x = call_problem(), [90.0, 110.0]
    expected = jn.estimate(problem, 0.5, np.array(x)[:, None]).value
    for inputs in [
        (0.5, x),
        ([0.5, 0.5], jnp.array(x)),
        (0.5, pd.Series(x)),
        (pd.DataFrame({"X1": x, "id": "a", "t": 0.5}),),
    ]:
        np.testing.assert_array_equal(jn.estimate(problem, *inputs).value, expected)


def test_other_numbers_do_not_compile_again(caplog):
    def price(strike, vol, intensity, points):
        return jn.estimate(read(option(f"max(x[0] - {strike}, 0)", jumps(intensity), vol=vol)), 0.1, points)

    price(100, 0.2, 1, [100])
    with jax.log_compiles():
        price(90.5, 0.3, 2.5, [95, 100, 105])
    assert "Compiling" not in caplog.text


def test_more_dimensions_than_the_sobol_table_has():
    jump = jn.Jump(0.3, jn.Normal(-0.05, 0.1), clock="own")
    problem = jn.Problem(
        10_000, 1, jnp.mean, kind="geometric", drift=0.05, diffusion=0.2, correlation=0.3, jumps=[jump]
    )
    result = jn.estimate(problem, 0, 100, tol=5e-3)
    assert abs(result.value - 100 * np.exp(0.05)) <= 1.6 * result.error


@pytest.mark.parametrize(
    ("text", "t", "x", "delta"),
    [
        (option("x[0] > x[1]", "correlation = 0.9999", head="dimension = 2"), 0, [100, 100], 1.34169),
        (option("x[0] > x[1]", "correlation = 0.9999", head="dimension = 2"), 1, [101, 100], 0),
        (option("max(x[0] - 100, 0) + 5 * clip((x[0] - 100) * 1e9, 0, 1)"), 0, 100, 0.636831 + 5 * 0.018762),
    ],
)
def test_delta_where_u_changes_on_a_scale_of_its_own(text, t, x, delta):
    result = jn.estimate(read(text), t, x, tol=3e-3, gradient=True)
    assert abs(result.gradient[0] - delta) <= 1.6 * result.gradient_error[0] < 0.1


def test_a_rare_outcome_of_a_mark_is_not_missed():
    jump = jn.Jump(1, jn.Discrete([1, 1e6], [1, 1e-7]), compensated=False)
    result = jn.estimate(jn.Problem(1, 1, jnp.sum, diffusion=0, jumps=[jump]), 0, 10)
    assert abs(result.value - 11.1) <= 1.6 * result.error


def test_a_heavy_tail_is_seen_in_any_row():
    problem = read(option(process=KOU.format('"eta"') + "\ncompensated = false", tail="[parameters]\neta = [0.9, 10]"))
    with pytest.raises(jn.InputError, match="mean is infinite"):
        jn.estimate(problem, 0, np.linspace(80, 120, 100), {"eta": np.where(np.arange(100) == 50, 0.9, 8)})


def test_rows_that_the_budget_never_reached_say_so():
    with pytest.raises(jn.ToleranceError, match="before every point") as caught:
        jn.estimate(call_problem(), np.linspace(0, 0.9, 50_000), 100, budget=1e-3)
    result = caught.value.result
    assert np.isfinite(result.error[0])
    assert (np.isnan(result.value[-1]), result.error[-1]) == (True, np.inf)
