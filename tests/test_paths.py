"""The simulator against closed forms. Everything else trusts it, the certificate included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import jumpnet as jn
from jumpnet._core.tracing import trace
from jumpnet._paths.jumps.clocks import MarkovClock
from jumpnet._paths.jumps.hazard import CommonAndCoordinateClocks, CoordinateClocks
from jumpnet._paths.noise import seeds
from jumpnet._paths.simulator import Simulator
from jumpnet._paths.traced_model import over_paths
from jumpnet._paths.valuation import is_pathwise
from jumpnet._sampling.multilevel import correction

ROWS = np.array([[0.3, -0.2], [-0.5, 0.1], [0.1, 0.4]])
WEIGHTS = np.array([0.5, 0.3, 0.2])
# Each law in two dimensions, with E exp(a . z) for complex a.
LAWS = {
    "normal": (
        jn.Normal([-0.1, 0.2], [0.3, 0.2]),
        lambda a: np.exp(a @ [-0.1, 0.2] + (a**2) @ [0.045, 0.02]),
    ),
    "uniform": (
        jn.Uniform([-0.4, 0], 0.3),
        lambda a: np.prod(
            [
                (np.expm1(0.3 * b) - np.expm1(c * b)) / (b * (0.3 - c)) if b else 1
                for b, c in zip(a, (-0.4, 0), strict=True)
            ]
        ),
    ),
    "exponential": (jn.Exponential([5, 8]), lambda a: np.prod(np.array([5, 8]) / ([5, 8] - a))),
    "double-exponential": (
        jn.DoubleExponential(0.3, 6, 4, dimension=2),
        lambda a: np.prod(0.3 * 6 / (6 - a) + 0.7 * 4 / (4 + a)),
    ),
    "constant": (jn.Constant([0.3, -0.2]), lambda a: np.exp(a @ [0.3, -0.2])),
    "discrete": (jn.Discrete(ROWS, 10 * WEIGHTS), lambda a: WEIGHTS @ np.exp(ROWS @ a)),
    "lognormal": (
        jn.LogNormal([0.2, 0.3], 0.5),
        lambda a: np.prod(
            [gauss(lambda y, b=b, m=m: np.exp(b * m * np.exp(0.5 * y))) for b, m in zip(a, (0.2, 0.3), strict=True)]
        ),
    ),
}


def gauss(function):
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    return function(nodes) @ weights / weights.sum()


def check(problem, x, exact, *, t=0.0, level=0, paths=2**12, bias=2e-6):
    """Within 4.5 standard errors, which must themselves be small."""
    simulator, point = Simulator(problem), np.r_[t, np.broadcast_to(x, problem.dimension)]
    means = simulator.run(point[None, None], seeds(np.random.default_rng(0), 1, 32), paths, level=level).mean
    error = means.std(ddof=1) / 32**0.5
    assert abs(means.mean() - exact) <= 4.5 * error + bias * max(abs(exact), 1)
    assert error < 0.01 * abs(exact)
    return simulator.scheme


def exponent(mgf, a, clock, intensity, geometric, compensated=True):
    """The jumps' part of log E exp(a . y) for a unit of time."""
    units = np.eye(2)
    moves = [mgf(e) - 1 if kind else mgf(1e-9j * e).imag / 1e-9 for e, kind in zip(units, geometric, strict=True)]
    jumps = mgf(a) - 1 if clock == "shared" else sum(mgf(a * e) - 1 for e in units)
    return intensity * (jumps - compensated * (a @ np.real(moves)))


@pytest.mark.parametrize("clock", ["shared", "own"])
@pytest.mark.parametrize("name", LAWS)
def test_each_law_and_clock_with_both_kinds(name, clock):
    (law, mgf), geometric = LAWS[name], [name != "lognormal", False]
    problem = jn.Problem(
        2,
        1.5,
        lambda x: jnp.cos(2 * (jnp.log(x[0]) if geometric[0] else x[0] - 1) + x[1] + 0.4),
        kind=["geometric" if kind else "additive" for kind in geometric],
        drift=[0.1, -0.2],
        diffusion=[0.2, 0.3],
        correlation=-0.5,
        jumps=[jn.Jump(1.3, law, clock=clock)],
        discount=0.1,
    )
    a, variance = np.array([2j, 1j]), 0.4**2 + 0.3**2 - 0.4 * 0.3
    symbol = a @ [0.1 - 0.02 * geometric[0], -0.2] - variance / 2 - 0.1 + exponent(mgf, a, clock, 1.3, geometric)
    assert check(problem, [1, 0], np.exp(0.4j + symbol).real, t=0.5).is_exact


@pytest.mark.parametrize("clock", ["shared", "own"])
def test_steps_agree_with_the_closed_form_when_they_are_not_needed(clock):
    law, mgf = LAWS["double-exponential"]
    jump = jn.Jump(lambda t, x: 2 + 0 * x[0], law, clock=clock, compensated=False)
    problem = jn.Problem(
        2, 1, lambda x: jnp.cos(x.sum() + 0.4), diffusion=0.3, jumps=[jump], source=lambda t, x: jnp.cos(x.sum())
    )
    symbol = -0.09 + exponent(mgf, np.array([1j, 1j]), clock, 2, [False, False], compensated=False)
    assert not check(problem, 0, (np.exp(0.4j + symbol) + np.expm1(symbol) / symbol).real, level=2).shares_noise


@pytest.mark.parametrize("intensity", [0.01, 1.5, 7])
def test_paths_that_are_cut_at_their_jumps_keep_the_law(intensity):
    """The size only seems to depend on x. It grows with t, and the volatility too, so the jumps' times count."""
    cutter = jn.Jump(intensity, jn.Normal(0.4, 0.2, dimension=1), size=lambda t, x, z: t * z + 0 * x, compensated=False)
    other = jn.Jump(0.7, jn.Constant(0.3), compensated=False)
    problem = jn.Problem(
        1,
        1,
        lambda x: jnp.cos(x[0] - 0.5),
        diffusion=lambda t, x: 2 * t,
        jumps=[cutter, other],
        source=lambda t, x: jnp.cos(x[0]),
    )

    def mean(s):
        def symbol(t):
            return -2 * t**2 + intensity * np.expm1(0.4j * t - 0.02 * t**2) + 0.7 * np.expm1(0.3j)

        return np.exp(integrate.quad(symbol, 0, s, complex_func=True)[0])

    exact = (mean(1) * np.exp(-0.5j)).real + integrate.quad(lambda s: mean(s).real, 0, 1)[0]
    assert check(problem, 0, exact, level=5, bias=1e-4).process is MarkovClock


def test_an_intensity_that_peaks_inside_a_parameters_range():
    jump = jn.Jump(lambda t, x, p: 12 * jnp.sin(2 * np.pi * p) ** 2, jn.Constant(1), size=lambda t, x, z: -x / 20)
    problem = jn.Problem(1, 1, lambda x: x[0], jumps=[jump], parameters={"p": (0, 1)})
    result = jn.estimate(problem, 0, 1, {"p": 0.25}, tol=2e-2)
    assert abs(result.value - 1) <= result.error


def test_matrix_diffusion_and_correlated_marks():
    sigma, drivers = np.array([[0.3, 0.1], [0, 0.4], [-0.2, 0.2]]), np.array([[1, 0.6], [0.6, 1]])
    marks, mixing = (
        np.array([[1, 0.2, -0.3], [0.2, 1, 0.5], [-0.3, 0.5, 1]]),
        np.array([[1, 1, 0], [0, 1, 0], [0, -1, 2]]),
    )
    jump = jn.Jump(2, jn.Normal(-0.05, 0.1, marks), size=lambda t, x, z: mixing @ z, clock="shared")
    problem = jn.Problem(3, 1, jnp.prod, kind="geometric", diffusion=sigma, correlation=drivers, jumps=[jump])
    covariance = sigma @ drivers @ sigma.T
    growth = [np.expm1(-0.05 * a.sum() + 0.005 * a @ marks @ a) for a in (mixing.sum(0), *mixing)]
    check(problem, 1, np.exp((covariance.sum() - covariance.trace()) / 2 + 2 * (growth[0] - sum(growth[1:]))))


@pytest.mark.parametrize(
    ("marks", "size", "is_exact"),
    [
        (jn.LogNormal(0.9, 0.2, dimension=1), lambda t, x, z: jnp.log(z), True),
        (jn.LogNormal(0.2, 0.5, dimension=1), lambda t, x, z: -z, True),
        (jn.Normal(0, 0.3, dimension=2), lambda t, x, z: jnp.minimum(z, 0.1), True),
        (jn.Normal(0, 0.3, dimension=2), lambda t, x, z: z * z[::-1] - 0.2, False),
        (jn.Normal(0, 0.3, dimension=1), lambda t, x, z: jnp.tanh(z * x - 0.3), False),
    ],
)
def test_every_compensator_keeps_the_mean(marks, size, is_exact):
    jump = jn.Jump(1.5, marks, size=size, clock="shared")
    problem = jn.Problem(2, 1, jnp.sum, kind="geometric", diffusion=0.1, jumps=[jump])
    assert check(problem, 1, 2, level=6 * (not is_exact), bias=2e-6 if is_exact else 1e-3).is_exact == is_exact


def test_own_clocks_draw_a_fresh_mark_even_if_the_size_mixes_its_components():
    jump = jn.Jump([1, 3], jn.Normal([0.0, 1.0], 0.5), size=lambda t, x, z: z[::-1] + z.sum(), clock="own")
    problem = jn.Problem(2, 1, lambda x: x.sum() ** 2, diffusion=0, jumps=[jump])
    check(problem, 0, 1 * (4 + 1.25) + 3 * (1 + 1.25))


def test_the_compensator_is_the_true_one_and_not_the_papers():
    problem = jn.Problem(
        1, 1, lambda x: jnp.cos(x[0]), jumps=[jn.Jump(2, jn.Discrete([-1, 1]), size=lambda t, x, z: z**2)]
    )
    check(problem, 0, 0.229805)


@pytest.mark.parametrize("is_direct", [False, True])
def test_coefficients_that_jump_in_time_leave_no_hidden_bias(is_direct):
    problem = jn.Problem(
        1,
        1,
        lambda x: x[0] ** 2,
        diffusion=lambda t, x: jnp.where(t < 0.51, 1, 3),
        discount=lambda t, x: 0.1 * t + (0 if is_direct else 0 * x[0]),
    )
    assert check(problem, 0, (0.51 + 9 * 0.49) * np.exp(-0.05), level=3, bias=1e-4).shares_noise == is_direct


@pytest.mark.parametrize(
    ("sigma", "correlation", "is_direct"),
    [
        (lambda t: np.array([0.8, -0.4]) * (2 * (t < 0.65) - 1) * (1 + t), 0.7, True),
        (lambda t: np.array([[0.8, 0.1], [-0.4, 0.3]]) / (0.2 + t), None, True),
        (lambda t: np.array([1, 0]) + np.array([-1, 1]) * t, None, True),
        (lambda t: np.array([1, 0]) + np.array([-1, 1]) * t, 0.7, False),
    ],
)
def test_term_structures_need_no_steps_where_their_means_say_all(sigma, correlation, is_direct):
    def rate(t):
        return 60 * t**2 * (t > 0.5)

    jump = jn.Jump(lambda t, x: rate(t), jn.Exponential(20, dimension=1), clock="shared")
    terms = {"diffusion": lambda t, x: sigma(t), "drift": lambda t, x: t**3, "discount": lambda t, x: t * (t > 0.5)}
    problem = jn.Problem(2, 1, lambda x: jnp.cos(x.sum() - 1), correlation=correlation, jumps=[jump], **terms)

    def symbol(t):
        loads = sigma(t).sum(0) if sigma(t).ndim == 2 else sigma(t)
        variance = loads @ loads + 2 * (correlation or 0) * loads.prod()
        return 2j * t**3 - variance / 2 - t * (t > 0.5) + rate(t) * (20 / (20 - 2j) - 1 - 0.1j)

    exact = np.exp(integrate.quad(symbol, 0.3, 1, points=[0.5], complex_func=True)[0] - 1j).real
    assert check(problem, 0, exact, t=0.3, level=1 if is_direct else 5, bias=1e-4).shares_noise == is_direct


def test_an_hour_that_holds_half_the_variance_is_resolved_from_the_first_level():
    problem = jn.Problem(1, 1, jn.payoffs.call(0), diffusion=lambda t, x: 0.2 + 20 * (jnp.abs(t - 0.4) < 5e-5))
    for seed in range(4):
        result = jn.estimate(problem, [0, *[0.9] * 40], 0, tol=1e-2, seed=seed)
        assert abs(result.value[0] - np.sqrt((0.04 + 408e-4) / 2 / np.pi)) <= result.error[0]


def test_a_term_structure_is_differentiated_where_a_loading_is_zero():
    def diffusion(t, x, rho):
        return (1 + t) * jnp.array([[1, 0], [rho, jnp.sqrt(1 - rho**2)]])

    simulator = Simulator(jn.Problem(2, 1, jnp.prod, diffusion=diffusion, parameters={"rho": (-0.5, 0.5)}))
    assert is_pathwise(simulator.scheme, "rho")
    sums = simulator.run(np.zeros((1, 1, 4)), seeds(np.random.default_rng(0), 1, 32), 4096, wrt=("rho",))
    assert abs(sums.gradient.mean() - 7 / 3) <= 4.5 * sums.gradient.std() / 32**0.5 + 1e-4 < 0.01


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"diffusion": lambda t, x: jnp.sqrt(0.8 - t)}, "the state is NaN"),
        ({"jumps": [jn.Jump(1, jn.Normal(0, 1), size=lambda t, x, z: jnp.sqrt(z), compensated=False)]}, "state is NaN"),
        ({"jumps": [jn.Jump(lambda t, x: 0.5 - t, jn.Constant(1))]}, "intensity: is negative"),
    ],
)
def test_a_payoff_that_only_compares_hides_no_nan(terms, message):
    simulator = Simulator(jn.Problem(1, 1, lambda x: jnp.where(x[0] > 0, 0.0, 1.0), **terms))
    with pytest.raises(jn.InputError, match=message):
        simulator.run(np.array([[[0.6, 0]]]), seeds(np.random.default_rng(0), 1, 1), simulator.block)


def test_self_exciting_claims():
    jump = jn.Jump(lambda t, x: 1 + 0.8 * x[0], jn.Constant(1), compensated=False)
    check(jn.Problem(1, 1, lambda x: x[0], diffusion=0, jumps=[jump]), 0, np.expm1(0.8) / 0.8, level=1)


def test_default_contagion():
    jump = jn.Jump(lambda t, x: (x < 0.5) * (0.5 + 2 * x.sum()), jn.Constant(1), clock="own", compensated=False)
    both = integrate.quad(lambda s: np.exp(-s) * -np.expm1(-2.5 * (1 - s)), 0, 1)[0]
    check(jn.Problem(2, 1, jnp.prod, diffusion=0, jumps=[jump]), 0, both, level=7, bias=2e-3)


def test_a_jump_that_resets_the_state():
    problem = jn.Problem(
        1, 1, lambda x: jnp.cos(x[0]), jumps=[jn.Jump(2, jn.Normal(0.5, 0.5), size=lambda t, x, z: z - x)]
    )

    def mean_cosine(s, offset, variance):
        return np.exp(-2 * s) * np.cos(0.5 + offset) * np.exp(-(np.expm1(4 * s) / 4 + variance) / 2)

    exact = (
        mean_cosine(1, -0.2 * np.exp(2), 0)
        + integrate.quad(lambda s: 2 * mean_cosine(s, 0, np.exp(4 * s) / 4), 0, 1)[0]
    )
    assert check(problem, 0.3, exact, level=5, bias=1e-4).process is MarkovClock


@pytest.mark.parametrize(
    ("drift", "diffusion", "order"),
    [(lambda t, x: -jnp.sinh(x), 1.0, 2), (lambda t, x: x, lambda t, x: x / 2, 1)],
)
def test_the_order_of_the_steps(drift, diffusion, order):
    simulator = Simulator(jn.Problem(1, 1, lambda x: x[0] ** 2, drift=drift, diffusion=diffusion), np.float64)
    words, levels = seeds(np.random.default_rng(0), 1, 16), np.arange(4, 8)

    def run(level, antithetic):
        return simulator.run(np.array([[[0.0, 1.0]]]), words, 2**13, level=level, antithetic=antithetic).mean.mean()

    rate = -np.polyfit(levels, np.log2([abs(correction(simulator.scheme, run, level)) for level in levels]), 1)[0]
    assert simulator.scheme.flow.weak_order == order
    assert abs(rate - order) < 0.15, rate


def test_levels_of_local_noise_differ_at_first_order():
    problem = jn.Problem(2, 1, lambda x: jnp.sin(x).prod(), diffusion=lambda t, x: 1 + jnp.tanh(x) / 2, correlation=0.5)
    simulator, words, levels = Simulator(problem), seeds(np.random.default_rng(0), 1, 1024), np.arange(3, 7)

    def run(level, antithetic):
        return simulator.run(np.array([[[0.0, 1.0, 0.5]]]), words, 64, level=level, antithetic=antithetic).mean

    rate = -np.polyfit(levels, np.log2([correction(simulator.scheme, run, level).std() for level in levels]), 1)[0]
    assert abs(rate - 1) < 0.15, rate


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"drift": lambda t, x: -x, "diffusion": lambda t, x: 1 + t * jnp.tanh(x)}, True),
        ({"jumps": [jn.Jump(1, jn.Normal(0, 1, dimension=2), size=lambda t, x, z: z - x / 2, clock="shared")]}, True),
        ({"drift": lambda t, x: -x[::-1]}, False),
        ({"diffusion": lambda t, x: 1 + x.mean() ** 2}, False),
        ({"drift": lambda t, x: -jnp.sign(x)}, False),
        ({"drift": lambda t, x: -x / jnp.abs(x)}, False),
        ({"diffusion": lambda t, x: jnp.sqrt(jnp.abs(x))}, False),
        ({"discount": lambda t, x: x[0] ** 2}, False),
        ({"jumps": [jn.Jump(lambda t, x: x**2, jn.Constant(1), clock="own")]}, False),
    ],
)
def test_stepped_paths_are_differentiated_only_where_that_is_right(terms, expected):
    problem = jn.Problem(2, 1, lambda x: jnp.cos(x @ np.array([1, 2])), source=lambda t, x: x.prod(), **terms)
    simulator = Simulator(problem, np.float64)
    assert is_pathwise(simulator.scheme, "x") == expected
    if expected:
        points, words = np.array([0.2, 0.3, -0.4]) + 1e-6 * np.eye(3, k=1)[:, None], np.ones((3, 1, 2), np.uint32)
        sums = simulator.run(points, words, simulator.block, level=2, wrt=("x",))
        np.testing.assert_allclose(sums.gradient[2].ravel(), (sums.mean[:2] - sums.mean[2]).ravel() / 1e-6, atol=1e-4)


def test_a_floor_on_a_coordinate_whose_noise_does_not_vanish_there_is_no_reflection():
    problem = jn.Problem(1, 1, lambda x: x[0], diffusion=lambda t, x: 1 + 0 * x, floor={"x1": 0})
    check(problem, 0, 1 / np.sqrt(2 * np.pi), level=3)


@pytest.mark.parametrize(("name", "x"), [("best_of_10d", 130), ("paper_reset_10d", 0.1)])
def test_results_do_not_depend_on_how_the_work_is_cut(name, x):
    simulator, rng = Simulator(jn.example(name)), np.random.default_rng(0)
    points, words = rng.uniform(0.5, 1, (5, 1, 11)) * np.r_[1, [x] * 10], seeds(rng, 5, 3)
    whole = simulator.run(points, words, 1024).mean
    halves = [simulator.run(points[3:4], words[3:4], 512, first=first).mean for first in (0, 512)]
    np.testing.assert_allclose(whole[3:4], np.mean(halves, 0), rtol=1e-6)


def test_laws_with_equally_many_fields_do_not_share_a_kernel():
    for law, mean in ((jn.Exponential(4), 0.25), (jn.Constant(4), 4)):
        check(jn.Problem(1, 1, jnp.sum, jumps=[jn.Jump(1, law, compensated=False)]), 0, mean)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, x: (1 + t) * jnp.roll(x, 1) * x.sum() - np.arange(3),
        lambda t, x: jnp.where(x[:, None] > x, jnp.outer(x, np.arange(3)) ** 2, t) @ x,
        lambda t, x: jnp.concatenate([x[:1] ** t, np.ones(1), jnp.clip(x[None, 2], -t, 0.5)]),
        lambda t, x: jnp.sort(x)[jnp.argmax(x)] + jnp.cumsum(x * x[:1]) * (x > 0),
    ],
)
def test_a_function_gives_over_paths_what_it_gives_on_each(function):
    program, x = trace(function, {"t": (), "x": (3,)}, np.float32), np.random.default_rng(0).random((3, 4), np.float32)
    for t in (np.float32(0.3), x[0] / 2):
        each = np.transpose([function(*point) for point in zip(t + 0 * x[0], x.T, strict=True)])
        np.testing.assert_allclose(over_paths(program, {}, t=t, x=x), each, rtol=1e-5)


def test_a_checkpointed_function_is_read_and_random_keys_are_refused():
    assert is_pathwise(Simulator(jn.Problem(1, 1, jax.checkpoint(lambda x: jnp.sin(x[0])))).scheme, "x")
    with pytest.raises(jn.InputError, match="equation.terminal: .*random keys"):
        jn.Problem(2, 1, lambda x: x @ jax.random.normal(jax.random.key(0), (2,)))


@pytest.mark.parametrize(("common", "process"), [(0, CoordinateClocks), (0.8, CommonAndCoordinateClocks)])
def test_coordinates_that_keep_their_own_time_stay_correlated(common, process):
    """Each coordinate is a stochastic exponential, spelled out, so E (sum of X)^2 has a closed form."""

    def jump(intensity, marks, clock):
        return jn.Jump(intensity, marks, size=lambda t, x, z: z * x, clock=clock)

    jumps = [jump(2, jn.Uniform(-0.5, 0.3), "own"), jump(lambda t, x: 1e-3 * t, jn.Constant(5), "own")]
    jumps += [jump(common, jn.Constant(-0.4, dimension=1), "shared")] if common else []
    terms = {"diffusion": lambda t, x: 0.4 * x, "correlation": 0.6, "jumps": jumps, "discount": lambda t, x: t}
    together = np.exp(0.16 * common - 0.5)
    exact = together * (8 * np.exp(0.16 + 2 * (0.01 + 0.64 / 12) + 0.0125) + 56 * np.exp(0.6 * 0.16))
    problem = jn.Problem(8, 1, lambda x: x.sum() ** 2, **terms)
    assert check(problem, 1, exact, level=4, paths=2**11, bias=2e-3).process is process
