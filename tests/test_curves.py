"""Curves, surfaces, tables with a traced index, and the error function."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from scipy.interpolate import RegularGridInterpolator

import jumpnet as jn
from jumpnet._core.dependence import Form, dependence
from jumpnet._core.kernels import precision
from jumpnet._core.tracing import trace
from jumpnet._paths.building import build
from jumpnet._paths.schemes.scheme_choice import choose_scheme
from jumpnet._paths.schemes.term_structure import TermStructure
from jumpnet._problem.expressions import Expression

TIMES = np.array([0, 0.25, 0.75])
STRIKES = np.array([80.0, 95, 105, 130])
VOLS = np.array([[0.3, 0.24, 0.2, 0.22], [0.28, 0.23, 0.21, 0.2], [0.25, 0.22, 0.2, 0.19]])
CONSTANTS = {"times": TIMES, "strikes": STRIKES, "vols": VOLS}


def value(text, **names):
    names = CONSTANTS | names
    return Expression(text, names)(names.get)


def program(text, dtype=np.float64):
    return trace(lambda **names: value(text, **names), {"t": (), "x": (4,), "i": (), "j": ()}, dtype)


def random_curve(count):
    """Knots and values that single precision holds, and points outside, on and between the knots."""
    rng = np.random.default_rng(count)
    knots = np.cumsum(rng.integers(1, 9, count)) / 8
    values = rng.normal(size=count).astype(np.float32).astype(float)
    return knots, values, np.concatenate([[-np.inf, -1, 1e6, np.inf], knots, knots + 1 / 16])


def bilinear(a, b, a_knots, b_knots, table):
    inside = np.broadcast_arrays(np.clip(a, *a_knots[[0, -1]]), np.clip(b, *b_knots[[0, -1]]))
    return RegularGridInterpolator((a_knots, b_knots), table)(np.stack(inside, -1))


def call(forward, strike, variance):
    upper = np.log(forward / strike) / variance**0.5 + variance**0.5 / 2
    return forward * special.ndtr(upper) - strike * special.ndtr(upper - variance**0.5)


@pytest.mark.parametrize("count", [1, 2, 7, 23, 2000])
def test_curves_in_numpy_and_in_single_precision(count):
    knots, values, points = random_curve(count)

    def both(points):
        return jn.interp(points, knots, values), jn.steps(points, knots, values)

    for linear, stepped in (both(points), jax.jit(both)(points)):
        np.testing.assert_allclose(linear, np.interp(points, knots, values), atol=3e-7)
        np.testing.assert_array_equal(linear[4 : 4 + count], values)
        np.testing.assert_array_equal(stepped, values[np.maximum(np.searchsorted(knots, points, "right") - 1, 0)])


def test_single_precision_survives_huge_values_and_knots_that_coincide():
    curve = jax.jit(jax.vmap(jax.value_and_grad(lambda t: jn.interp(t, [0, 1, 1 + 1e-12, 2], [1e9, 5, 1, 2]))))
    values, slopes = curve(np.array([1, 1.5, 3]))
    np.testing.assert_array_equal(values, [1, 1.5, 2])
    np.testing.assert_array_equal(slopes, [1, 1, 0])


@pytest.mark.parametrize("function", [jn.interp, jn.steps])
def test_nan_is_kept(function):
    assert np.isnan(function(np.nan, TIMES, TIMES))
    assert np.isnan(jax.jit(lambda t: function(t, TIMES, TIMES))(np.nan))


@pytest.mark.parametrize("count", [5, 50])
def test_derivatives_in_the_point_and_in_the_values(count):
    knots, values, _ = random_curve(count)
    point = 0.75 * knots[2] + 0.25 * knots[3]
    for mode in (jax.jacfwd, jax.jacrev):
        slope, weights = jax.jit(mode(lambda t, values: jn.interp(t, knots, values), (0, 1)))(point, values)
        assert slope == pytest.approx((values[3] - values[2]) / (knots[3] - knots[2]))
        np.testing.assert_allclose(weights, np.pad([0.75, 0.25], (2, count - 4)))
    slope, weights = jax.jit(jax.grad(lambda t, values: jn.steps(t, knots, values), (0, 1)))(point, values)
    assert slope == 0
    np.testing.assert_array_equal(weights, np.arange(count) == 2)


@pytest.mark.parametrize("shape", [(3, 4), (30, 40)])
@pytest.mark.parametrize("is_time_shared", [True, False])
def test_a_surface_over_paths(shape, is_time_shared):
    rng = np.random.default_rng(0)
    grid = (*(np.sort(rng.uniform(size=count)) for count in shape), rng.uniform(size=shape))
    t = np.float64(0.4) if is_time_shared else rng.uniform(-0.1, 1.1, 64)
    x = rng.uniform(-0.1, 1.1, (4, 64))
    surface = trace(lambda t, x: jn.surface(t, x, *grid), {"t": (), "x": (4,)}, np.float64)

    def over_paths(t, x):
        return surface.over_columns({"x": x} if is_time_shared else {"t": t, "x": x}, {"t": t})

    with precision(np.float64):
        np.testing.assert_allclose(jax.jit(over_paths)(t, x), bilinear(t, x, *grid), rtol=1e-12)
    np.testing.assert_allclose(jn.surface(x[0], x[1], *grid), bilinear(x[0], x[1], *grid), rtol=1e-12)


def test_derivatives_of_a_surface():
    gradient = jax.grad(lambda a, b, table: jn.surface(a, b, TIMES, STRIKES, table), (0, 1, 2))
    in_a, in_b, in_table = jax.jit(gradient)(0.5, 100.0, VOLS)
    np.testing.assert_allclose([in_a, in_b], [-0.02, -0.002], rtol=1e-5)
    np.testing.assert_allclose(in_table, np.pad(np.full((2, 2), 0.25), ((1, 0), (1, 1))))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_batch_of_tables_on_any_axis(axis):
    curves = jax.vmap(lambda table: jn.interp(0.5, TIMES, table), axis)
    expected = (VOLS[1] + VOLS[2]) / 2
    np.testing.assert_allclose(jax.jit(curves)(np.stack([VOLS, -VOLS], axis)), [expected, -expected], rtol=1e-6)


def test_a_curve_inside_a_batched_branch():
    def function(t):
        return jax.lax.cond(t > 0, lambda: jn.interp(t, [0, 2], [0, 1]), lambda: t)

    np.testing.assert_array_equal(jax.jit(jax.vmap(function))(np.array([-1.0, 1])), [-1, 0.5])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("interp(t, times, vols)", (VOLS[1] + VOLS[2]) / 2),
        ("steps(t, times, vols)", VOLS[1]),
        ("steps(0.3, times, [1, t, 3]) + interp(0.5, [0, 1], [t, 1])", 1.25),
        ("interp([t, 2 * t], [0, 2], [0, 4])", [1, 2]),
        ("surface(t, 100, times, strikes, vols)", 0.215),
        ("surface([t, 0], 100, times, strikes, vols)", [0.215, 0.22]),
        # One row or one column of a file arrives without that axis.
        ("interp(t, 1, 7) + steps(t, [1], [7])", 14),
        ("interp(t, 1, strikes)", STRIKES),
        ("surface(t, [80, 100], 1, strikes, vols[0])", [0.3, 0.22]),
        ("surface(t, [80, 100], times, 1, vols[:, 0])", [0.265, 0.265]),
        ("surface(t, t, 1, 1, 3)", 3),
        ("erf([t, -t])", special.erf([0.5, -0.5])),
        ("normal_cdf([t, -16 * t])", special.ndtr([0.5, -8])),
    ],
)
def test_expressions_as_constants_and_under_jax(text, expected):
    for result in (value(text, t=np.float64(0.5)), jax.jit(lambda t: value(text, t=t))(0.5)):
        np.testing.assert_allclose(result, expected, rtol=1e-5)
        assert result.shape == np.shape(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("interp(t, [0, 1, 1], times)", "knots of interp must be strictly increasing, but 1 follows 1"),
        ("steps(t, [0, 1 / 0], [1, 2])", "knots of steps must be finite"),
        ("steps(t, [0, i], [1, 2])", "must be constant"),
        ("interp(t, vols, times)", "must be a vector"),
        ("interp(t, times, [1, 2])", "has 3 knots and values of the shape"),
        ("interp(t, times, 1)", "has 3 knots"),
        ("interp(t, [0, 1], [1, log(-1)])", "values of interp must be finite"),
        ("interp(x, times, vols)", "must be one number"),
        ("surface(t, x, strikes, times, vols)", "4 rows and 3 columns"),
        ("surface(t, x, times, -strikes, vols)", "second knots of surface must be strictly"),
        ("surface(x[:2], x, times, strikes, vols)", "cannot pair"),
        ("times[t]", "an index must be a constant number"),
        ("vols[i, x[0] > 1]", "an index must be a constant number"),
        ("times[i:]", "an index must be a constant number"),
        ("times[[i, j]]", "one number"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(jn.InputError, match=message):
        program(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("strikes[i]", STRIKES[2]),
        ("arange(100)[30 * i + j]", 61),
        ("[7, i, j][j]", 2),
        ("vols[i]", VOLS[2]),
        ("vols[i, j]", VOLS[2, 1]),
        ("vols[0, j]", VOLS[0, 1]),
        ("vols[i, -1]", VOLS[2, -1]),
        ("vols[1:, j]", VOLS[1:, 1]),
        ("vols[i][j]", VOLS[2, 1]),
    ],
)
def test_a_traced_index(text, expected):
    # Only the first column has whole numbers in range.
    indices = {"i": np.array([2, 4, -1, 0.45, np.nan, 2**32]), "j": np.array([1, 4, -1, 0.45, np.nan, 2**32])}
    table = program(text, np.float32)
    result = np.asarray(jax.jit(lambda indices: table.over_columns(indices, {}))(indices))
    np.testing.assert_array_equal(result[..., 0], np.float32(expected))
    assert np.isnan(result[..., 1:]).all()
    assert table.may_make_nan


def test_the_names_inside_indices_are_listed():
    assert Expression("a[min(i, 1), j] + b[0] * k", "abijk").indices == {"i", "j"}


@pytest.mark.parametrize("count", [4, 2000])
def test_what_is_known_of_a_curve_does_not_depend_on_its_length(count):
    knots = f"arange({count})"
    table = f"[{knots}, {knots}]"
    forms = np.full(4, Form.EXPONENTIAL)
    for text in (f"interp(x, {knots}, {knots})", f"surface(t, x, [0, 1], {knots}, {table})", "normal_cdf(x)"):
        assert not program(text).may_jump("x")
        assert dependence(program(text), forms).is_own.all()
    assert not dependence(program(f"surface(x[0], x, [0, 1], {knots}, {table})"), forms).is_own[1:].any()
    stepped = program(f"steps(x, {knots}, i * {knots})")
    assert stepped.may_jump("x")
    assert stepped.is_continuous("i")
    assert dependence(stepped, forms).is_own.all()
    assert program(f"strikes * interp(t, {knots}, {knots}) * steps(t, {knots}, {knots})").is_scaled_by("t")
    assert not program("interp(t, times, vols)").is_scaled_by("t")


def test_rows_of_a_curve_keep_their_forms():
    found = dependence(program("interp(t, [0, 1], [[0, 1, x[2], x[0]], [0, 2, 1, 1]])"), np.full(4, Form.AFFINE))
    assert found.form.tolist() == [Form.ZERO, Form.FIXED, Form.AFFINE, Form.AFFINE]
    assert found.is_own.tolist() == [True, True, True, False]


CLOSE = np.array([-1, 0.3, 0.3 + 1e-9, 0.3 + 2e-9, 0.8, 1, 7])
MANY = np.sort(np.random.default_rng(1).uniform(0, 1.2, 1500))


@pytest.mark.parametrize(
    ("diffusion", "knots"),
    [
        (lambda t, x: jn.interp(t, CLOSE, [1, 1, 9, 1, 2, 3, 4]), CLOSE),
        (lambda t, x: jn.steps(t, CLOSE, [1, 1, 9, 1, 2, 3, 4]), CLOSE),
        (lambda t, x: jn.interp(t, MANY, 2 + np.sin(9 * MANY)), MANY),
        (lambda t, x: jn.surface(t, x, TIMES, STRIKES, VOLS), TIMES),
        (lambda t, x: jn.surface(x, 1 - t, STRIKES, TIMES, VOLS.T), 1 - TIMES[::-1]),
    ],
    ids=["close", "close steps", "many", "surface", "time second"],
)
def test_knots_in_time_are_breakpoints(diffusion, knots):
    found = np.unique(build(jn.Problem(2, 1, jnp.sum, diffusion=diffusion), np.float64).knots)
    np.testing.assert_allclose(found[1:-1], knots[(knots > 0) & (knots < 1)], rtol=0, atol=1e-14)


def test_a_curve_in_time_needs_no_steps():
    def diffusion(t, x):
        return np.array([1, 2]) * jn.steps(t, TIMES, VOLS[:, 0])

    problem = jn.Problem(
        2, 1, jnp.sum, drift=lambda t, x: jn.interp(t, TIMES, VOLS[:, :2]), diffusion=diffusion, correlation=0.5
    )
    assert isinstance(choose_scheme(problem, build(problem, np.float64)), TermStructure)


def test_relu_networks_of_curves():
    points = np.random.default_rng(0).uniform([0, 70], [1, 140], (100, 2))
    a, b = points.T
    curve = jn.relu.from_function(lambda x: jn.interp(x[1], STRIKES, VOLS.T), [0, 70], [1, 140])
    np.testing.assert_allclose(curve(points).T, [np.interp(b, STRIKES, row) for row in VOLS], rtol=1e-12)
    surface = jn.relu.from_function(lambda x: jn.surface(x[0], x[1], TIMES, STRIKES, VOLS), [0, 70], [1, 140], 1e-3)
    np.testing.assert_allclose(surface(points).ravel(), bilinear(a, b, TIMES, STRIKES, VOLS), atol=1e-3)
    with pytest.raises(jn.InputError, match="'steps' is not continuous"):
        jn.relu.from_function(lambda x: jn.steps(x, TIMES, TIMES), 0, 1)


MARKET = """
dimension = 1
horizon = 1

[definitions]
tenors = {{ file = "curve.{0}", columns = ["tenor"] }}
rates = {{ file = "curve.{0}", columns = ["rate"] }}
times = {{ file = "vols.{0}", axis = "rows" }}
strikes = {{ file = "vols.{0}", axis = "columns" }}
vols = {{ file = "vols.{0}" }}

[process]
kind = "geometric"
drift = "interp(t, tenors, rates)"
diffusion = "surface(t, x, times, strikes, vols)"

[equation]
terminal = "max(x[0] - 100, 0)"
"""


def market(saved, suffix, grid):
    curve = [["tenor", "rate"], ["3M", "2%"], ["6M", "3%"], ["2Y", "6%"]]
    for name, rows in {"curve": curve, "vols": [["expiry", *STRIKES.tolist()], *grid]}.items():
        text = "\n".join(",".join(map(str, row)) for row in rows)
        saved(rows if suffix == "xlsx" else text, f"{name}.{suffix}")
    return jn.load_problem(saved(MARKET.format(suffix), "market.toml"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_yield_curve_and_a_volatility_grid_from_files(saved, suffix, rows):
    grid = [[label, *row] for label, row in zip(["1M", "3M", "9M"], VOLS.tolist(), strict=True)]
    problem = pickle.loads(pickle.dumps(market(saved, suffix, grid[:rows])))
    assert problem.drift(np.float64(1), np.array([100.0])) == pytest.approx(0.04)
    assert problem.diffusion(np.float64(0.5), np.array([100.0])) == pytest.approx(0.22 if rows == 1 else 0.215)


def test_local_volatility_against_a_displaced_diffusion():
    # The volatility of x is s(t) (x + 50), so x + 50 is lognormal.
    strikes = np.geomspace(5, 1000, 400)
    table = np.outer([0.1, 0.2], 1 + 50 / strikes)
    problem = jn.Problem(
        1,
        1,
        jn.payoffs.call(100),
        kind="geometric",
        diffusion=lambda t, x: jn.surface(t, x, [0, 0.6], strikes, table),
    )
    result = jn.estimate(problem, t=0, x=100, tol=4e-3)
    assert abs(result.value - call(150, 150, 0.6 * 0.07 / 3 + 0.4 * 0.04)) < 2 * result.error


def test_a_file_keeps_its_own_names_and_its_parameters_reach_the_values(saved):
    text = """
    dimension = 1
    horizon = 2
    names = ["erf"]
    parameters = { interp = [0.1, 0.4] }
    definitions = { steps = [0, 1], surface = 100 }
    process = { kind = "geometric", diffusion = "steps(t, steps, [interp, 0.2])" }
    equation = { terminal = "max(erf - surface, 0)" }
    """
    result = jn.estimate(jn.load_problem(saved(text, "own.toml")), t=0, x=100, parameters={"interp": 0.3})
    assert abs(result.value - call(100, 100, 0.13)) < 2 * result.error


def test_the_command_names_the_key_and_the_cause(command, saved):
    text = 'dimension = 1\nhorizon = 1\nprocess.drift = "interp(t, [1, 0], [1, 2])"\nequation.terminal = "x[0]"'
    run = command("estimate", saved(text, "bad.toml"), "--at", "0,1")
    assert run.status == 2
    assert "process.drift: the knots of interp must be strictly increasing" in run.err
