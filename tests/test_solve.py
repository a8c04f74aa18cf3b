import jax
import jax.numpy as jnp
import numpy as np
import pytest
from formulas import call_problem, merton, slope, true_error

import jumpnet as jn


def exact_call(points, scale=100):
    return merton(points[:, 1], 1 - points[:, 0], scale)


def test_a_call_with_its_derivatives(tmp_path):
    solution = jn.solve(call_problem(), tol=2e-3)
    assert true_error(solution, exact_call) <= solution.certificate.relative_bound <= 2e-3
    assert solution.gradient(0.3, 100)[0] == pytest.approx(slope(lambda x: merton(x, 0.7), 100, 1e-3), rel=0.01)
    assert solution.time_derivative(0.3, 100) == pytest.approx(slope(lambda t: merton(100, 1 - t), 0.3, 1e-4), rel=0.03)
    gamma = slope(lambda x: slope(lambda y: merton(y, 0.7), x, 0.1), 100, 0.1)
    assert solution.hessian(0.3, 100)[0, 0] == pytest.approx(gamma, rel=0.1)
    assert solution.certificate.gradient_error < 0.02
    solution.save(tmp_path / "call.jumpnet")
    loaded = jn.load(tmp_path / "call.jumpnet")
    assert (loaded(0.3, 100), loaded.certificate) == (solution(0.3, 100), solution.certificate)
    with pytest.raises(jn.InputError, match="problem="):
        loaded.certify()
    with pytest.raises(jn.InputError, match="equation.terminal: is not that of the problem"):
        jn.load(tmp_path / "call.jumpnet", problem=call_problem(payoff=jn.payoffs.put))
    assert jn.load(tmp_path / "call.jumpnet", problem=call_problem()).certify(seed=1).relative_error < 2e-3


def test_units_do_not_matter_and_other_numbers_do_not_compile_again(caplog):
    small = jn.solve(call_problem(0.01))
    with jax.log_compiles():
        large = jn.solve(call_problem(1e6))
    assert "Compiling" not in caplog.text
    assert len(small.run["history"]) == len(large.run["history"])
    for solution, scale in ((small, 0.01), (large, 1e6)):
        assert true_error(solution, lambda p, scale=scale: exact_call(p, scale)) <= solution.certificate.relative_bound


@pytest.mark.slow
def test_the_bound_holds_where_a_run_stops_at_its_first_success():
    """The tolerance is about what the first round reaches, so that stopping favours lucky certificates."""
    problem = jn.Problem(1, 1, lambda x: jnp.cos(3 * x[0]), region=jn.Region(jn.Uniform(0, 3)))
    tolerance = jn.solve(problem, tol=0.5).certificate.relative_bound
    misses = 0
    for seed in range(1, 21):
        solution = jn.solve(problem, tol=tolerance, seed=seed)
        error = true_error(solution, lambda p: np.cos(3 * p[:, 1]) * np.exp(4.5 * (p[:, 0] - 1)))
        misses += error > solution.certificate.relative_bound
    # One is expected at 5%, with a standard error of one.
    assert misses <= 3


def test_a_seed_fixes_the_result():
    first, again, other = (jn.solve(call_problem(), seed=seed) for seed in (0, 0, 7))
    assert (first(0, 100), first.certificate) == (again(0, 100), again.certificate)
    assert first(0, 100) != other(0, 100)


def test_one_time_slice():
    solution = jn.solve(call_problem(region=jn.Region(jn.Uniform(80, 120), (0, 0))), tol=1e-3)
    assert true_error(solution, exact_call) <= solution.certificate.relative_bound
    with pytest.raises(jn.InputError, match="t = 0.5"):
        solution(0.5, 100)


def test_a_digital_has_a_delta():
    solution = jn.solve(call_problem(payoff=jn.payoffs.digital), tol=2e-2)
    assert (
        true_error(solution, lambda p: merton(p[:, 1], 1 - p[:, 0], digital=True))
        <= solution.certificate.relative_bound
    )
    assert solution.gradient(0.2, 100)[0] == pytest.approx(
        slope(lambda x: merton(x, 0.8, digital=True), 100, 1e-3), rel=0.1
    )


def test_a_narrow_region_far_from_zero(tmp_path):
    problem = jn.Problem(1, 1, lambda x: jnp.cos(x[0] - 1e8), region=jn.Region(jn.Uniform(1e8, 1e8 + 3)))
    solution = jn.solve(problem)
    assert (
        true_error(solution, lambda p: np.cos(p[:, 1] - 1e8) * np.exp((p[:, 0] - 1) / 2))
        <= solution.certificate.relative_bound
    )


def test_time_steps():
    problem = jn.Problem(3, 1, lambda x: (x**2).sum(), drift=lambda t, x: -x, region=jn.Region(jn.Uniform(-1, 2)))
    solution = jn.solve(problem)

    def exact(points):
        decay = np.exp(2 * (points[:, 0] - 1))
        return (points[:, 1:] ** 2).sum(1) * decay + 1.5 * (1 - decay)

    assert true_error(solution, exact) <= solution.certificate.relative_bound


@pytest.mark.slow
def test_a_drift_that_is_stiff_in_the_regions_tails():
    terms = {"drift": lambda t, x: x - x**3, "diffusion": 0.5, "region": jn.Region(jn.Normal(0, 1))}
    solution = jn.solve(problem := jn.Problem(1, 1, lambda x: x[0] ** 2, **terms), tol=3e-2)
    x = np.array([-4.5, 0, 1])
    np.testing.assert_allclose(solution(0, x), jn.estimate(problem, 0, x, tol=1e-2).value, atol=0.1)


def test_parameters():
    solution = jn.solve(jn.example("merton_surface"), tol=3e-3)

    def exact(t, x, strike, vol, rate):
        return merton(x, 1 - t, strike, vol, rate, rate=0.03)

    assert true_error(solution, lambda points: exact(*points.T)) <= solution.certificate.relative_bound
    assert "averaged over strike, vol, rate" in solution.certificate.notes[0]
    at = {"strike": 105.0, "vol": 0.25, "rate": 1.0}
    slopes = [slope(lambda v, name=name: exact(0.2, 100, **at | {name: v}), at[name], 1e-4) for name in at]
    np.testing.assert_allclose(solution.gradient(0.2, 100, at)[1:], slopes, rtol=0.05)
    vega = jax.jit(jax.grad(lambda vol: solution(0.2, 100, at | {"vol": vol})))
    assert vega(0.25) == pytest.approx(slopes[1], rel=0.05)
    assert np.isnan(vega(0.9))


@pytest.mark.slow
def test_a_semilinear_source_from_one_point():
    region = jn.Region(jn.Constant(0), (0, 0))

    def source(t, x, u):
        exact = jnp.exp(t - 1) * jnp.cos(x.sum() / 2)
        return jnp.sin(u) - jnp.sin(exact) - exact / 2

    solution = jn.solve(jn.Problem(4, 1, lambda x: jnp.cos(x.sum() / 2), source=source, region=region), tol=3e-2)
    assert abs(solution(0, 0) - np.exp(-1)) <= solution.certificate.absolute_bound
    assert "conditional" in solution.certificate.notes[0]
    assert np.isnan(solution.gradient(0, 0)).all()


@pytest.mark.slow
def test_a_semilinear_source_with_a_parameter():
    terms = {"source": lambda t, x, u, a: -a * u, "parameters": {"a": (0, 1)}, "region": jn.Region(jn.Uniform(0, 3))}
    solution = jn.solve(jn.Problem(1, 1, lambda x: jnp.cos(x[0]), **terms), tol=2e-2)
    error = true_error(solution, lambda p: np.cos(p[:, 1]) * np.exp((p[:, 0] - 1) * (0.5 + p[:, 2])))
    assert error <= solution.certificate.relative_bound


def test_a_solution_that_blows_up_is_reported():
    problem = jn.Problem(1, 1, 3.0, source=lambda t, x, u: u**2, region=jn.Region(jn.Uniform(0, 1)))
    with pytest.raises(jn.ToleranceError, match="diverged") as caught:
        jn.solve(problem)
    assert not caught.value.solution.certificate.met


def test_a_missed_tolerance_keeps_the_best_network():
    with pytest.raises(jn.ToleranceError, match="budget") as caught:
        jn.solve(call_problem(), tol=1e-7, budget=4)
    solution = caught.value.solution
    assert not solution.certificate.met
    assert true_error(solution, exact_call) <= solution.certificate.relative_bound


def test_an_interrupt_keeps_the_best_network():
    def progress(event):
        if event.stage == "training" and event.error is not None:
            raise KeyboardInterrupt

    with pytest.raises(jn.Interrupted) as caught:
        jn.solve(call_problem(), tol=1e-5, progress=progress)
    certificate = caught.value.solution.certificate
    assert not certificate.met
    assert "interrupted" in certificate.notes[-1]
    assert true_error(caught.value.solution, exact_call) <= certificate.relative_bound < 0.02


def test_a_finished_run_continues_to_a_tighter_tolerance(tmp_path):
    loose = jn.solve(call_problem(), checkpoint=tmp_path)
    tight = jn.solve(call_problem(), tol=loose.certificate.relative_error / 3, checkpoint=tmp_path)
    assert (loose.run["resumed"], tight.run["resumed"]) == (False, True)
    assert tight.run["history"][0] == loose.run["history"][0]
    with pytest.raises(jn.InputError, match="another problem"):
        jn.solve(call_problem(101), checkpoint=tmp_path)
