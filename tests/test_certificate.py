from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from formulas import call_problem, merton, option, read
from scipy import special

import jumpnet as jn
from jumpnet._certify import attempt
from jumpnet._certify.confidence import SquaredError
from jumpnet._certify.failure_budget import FailureBudget
from jumpnet._certify.planner import Planner
from jumpnet._certify.residuals import Candidate
from jumpnet._certify.task import prepare
from jumpnet._core.budget import Clock
from jumpnet._paths.simulator import Simulator
from jumpnet._sampling.importance import ImportanceSampler
from jumpnet._sampling.multilevel import BiasRule
from jumpnet._sampling.region_sampler import RegionSampler
from jumpnet._sampling.tolerance import Tolerance


@pytest.mark.parametrize("width", [1, 0.01, 1e-4])
@pytest.mark.parametrize("noise", [0.3, 3])
def test_the_bound_covers_an_error_that_is_packed_near_the_horizon(width, noise):
    rng, truth, covered = np.random.default_rng(0), width / 2 * -np.expm1(-2 / width), 0
    for _ in range(300):
        v = rng.random(4096)
        error = np.exp(-(v**4) / width) * rng.normal(size=4096)
        labels = 1 + 2 * noise * truth**0.5 * rng.laplace(0, 0.5**0.5, (4096, 4))
        squared = SquaredError(1 + error, labels, 4 * v**3)
        covered += min(squared.bound(0.05), squared.relative_bound(0.05)) >= truth
    assert covered >= 0.95 * 300


def test_all_attempts_together_spend_no_more_than_five_percent():
    budget = FailureBudget()
    assert 0.0499 < sum(budget.spend() for _ in range(10_000)) < 0.05


def test_an_attempt_is_a_function_of_its_arguments_and_holds_under_the_crudest_plan():
    problem = call_problem()
    task = prepare(Simulator(problem, np.float64), Tolerance(1e-2), np.random.default_rng(0))
    candidate = Candidate(lambda p: merton(p[:, 1], 1 - p[:, 0] + 1e-14) + 0.05, None)
    plan = Planner(task).plan(candidate)
    first, again, surer = (
        attempt.certify(candidate, plan, np.random.default_rng(1), alpha).certificate for alpha in (0.05, 0.05, 1e-4)
    )
    assert first == again
    assert 0.05 <= first.absolute_bound < surer.absolute_bound


@pytest.mark.parametrize("order", [0.5, 0.75, 1, 2, 3])
def test_the_bias_rule_covers_all_further_changes(order):
    before, last, *further = 2.0 ** (-order * np.arange(200))
    assert sum(further) <= BiasRule(last, before).bound * (1 + 1e-12)
    assert BiasRule(0, before).bound > 0


def test_a_callable_with_a_known_error():
    certificate = jn.certify(
        call_problem(), lambda t, x: merton(x[:, 0], 1 - t + 1e-14) + 0.05 * np.sin(x[:, 0]), seed=0
    )
    truth = 0.05 * np.sqrt(np.mean(np.sin(np.linspace(80, 120, 10**5)) ** 2))
    assert truth <= certificate.absolute_bound <= 1.3 * truth
    assert certificate.relative_bound == pytest.approx(certificate.absolute_bound / certificate.norm, rel=0.05)
    assert certificate.met
    assert 0.03 < certificate.gradient_error < 0.07


@pytest.mark.parametrize("direction", [np.full(12, 12**-0.5), np.array([0, 1, 0])])
def test_an_error_far_out_in_the_tail_is_seen(direction):
    problem = jn.Problem(len(direction), 1, lambda x: x.sum() + 1, diffusion=0, region=jn.Region(jn.Normal(0, 1)))

    def network(t, x):
        assert not problem.domain.outside(np.column_stack([t, x])).any()
        return x.sum(1) + 1.001 + 10 * (x @ direction > 4.5)

    truth = np.sqrt(0.001**2 + 100 * special.ndtr(-4.5))
    assert truth <= jn.certify(problem, network, seed=0).absolute_bound <= 2 * truth


@pytest.mark.parametrize(
    "law",
    [
        jn.LogNormal([1, 2, 3], 0.3, 0.5),
        jn.Normal(1, 2, [[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]),
        jn.Normal(0, [0.2, 0.2, 0], 0.99),
        jn.Exponential([1, 2, 3]),
        jn.Uniform(-1, 2),
        jn.Discrete([[0, 1, 2], [5, 1, 0], [1, 1, 1]], [0.7, 0.1, 0.2]),
    ],
)
def test_tilted_points_have_the_regions_law(law):
    region, rng = RegionSampler(jn.Problem(3, 1, 0.0, region=jn.Region(law)).domain), np.random.default_rng(0)
    sampler, moments = ImportanceSampler(region, lambda points: points[:, 1:].max(1), rng), []
    for points, weights in (region.draw(rng, 10**5), sampler.draw(rng, 10**5, 2)):
        moments.append((points[:, :, None] * points[:, None]).reshape(10**5, -1).T * weights)
    change = np.subtract(*moments)
    assert (np.abs(change.mean(1)) <= 4.5 * change.std(1) / 10**2.5).all()


def test_met_is_decided_by_the_bound():
    def network(t, x):
        return merton(x[:, 0], 1 - t + 1e-14) + 0.1

    assert not jn.certify(call_problem(), network, abs_tol=0.0999, seed=0, budget=5).met
    assert jn.certify(call_problem(), network, tol=1e-9, abs_tol=0.12, seed=0).met


def test_step_bias_is_paid_for():
    text = 'dimension = 1\nhorizon = 1\n[process]\ndiffusion = "0.5 * x"\n[equation]\nterminal = "x^2"\n'
    problem = read(text + '[region]\nlaw = "uniform"\nlow = 1\nhigh = 2')
    certificate = jn.certify(problem, lambda t, x: x[:, 0] ** 2 * np.exp(0.25 * (1 - t)) + 0.05, seed=0, tol=0.1)
    assert certificate.step_bias > 0
    assert 0.05 <= certificate.absolute_bound <= 0.075


@pytest.mark.parametrize(
    ("terminal", "network"),
    [
        ("max(x[0] - 100, 0)", lambda t, x: np.where(t > 0.999, np.nan, merton(x[:, 0], 1.001 - t))),
        ("max(x[0] - 1000, 0)", lambda t, x: 0 * t),
    ],
)
def test_what_cannot_be_measured_is_never_met(terminal, network):
    problem = read(option(terminal, tail='[region]\nlaw = "uniform"\nlow = 80\nhigh = 120'))
    certificate = jn.certify(problem, network, abs_tol=100, seed=0, budget=5)
    assert not certificate.met
    assert certificate.absolute_bound == np.inf
    assert "unresolved" in certificate.notes[-1]


def test_a_semilinear_residual_is_not_taken_for_the_error():
    problem = jn.Problem(1, 1, 1.0, source=lambda t, x, u: 2 * u, region=jn.Region(jn.Constant(0), (0, 0)))
    # Its residual is 0.01 everywhere, and its error at t = 0 is e^2 times that.
    certificate = jn.certify(problem, lambda t, x: 1.01 * jnp.exp(2 * (1 - t)), seed=0, tol=0.1)
    assert 0.01 * np.e**2 <= certificate.absolute_bound <= 0.015 * np.e**2
    assert "conditional on |df/du| <= 2" in certificate.notes[0]


def test_what_labels_cannot_see_grows_through_a_semilinear_source():
    """An error of 0.01 in every label would be one of 0.01 e^2 at t = 0."""
    problem = jn.Problem(1, 1, 1.0, source=lambda t, x, u: 2 * u, region=jn.Region(jn.Constant(0), (0, 0)))
    exact = jax.tree_util.register_static(type("Exact", (), {"apply": lambda _, p: jnp.exp(2 * (1 - p[:, 0]))}))()
    candidate = Candidate(lambda p: np.exp(2 * (1 - p[:, 0])), exact)
    rng = np.random.default_rng(0)
    planner = Planner(prepare(Simulator(problem, np.float64), Tolerance(0.1), rng, exact))
    planner.validate(candidate, rng, 0.05, 1e9, Clock(60))
    plan = planner.plan(candidate)
    sharp, blunt = (
        attempt.certify(
            candidate, replace(plan, pilot=replace(plan.pilot, rounding=rounding)), np.random.default_rng(1), 0.05
        )
        for rounding in (0, 0.01)
    )
    assert blunt.certificate.absolute_bound - sharp.certificate.absolute_bound >= 0.01 * np.e**2


def test_a_source_that_jumps_in_u_has_no_small_slope():
    problem = jn.Problem(1, 1, 1.0, source=lambda t, x, u: 5.0 * (u > 1), region=jn.Region(jn.Uniform(0, 1)))
    assert not jn.certify(problem, lambda t, x: 0.999 + 0 * t, seed=0, budget=5).met
