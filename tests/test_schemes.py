"""Which scheme a model gets, and the laws that it must then keep."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpnet as jn
from jumpnet._core.dependence import Form, dependence
from jumpnet._core.kernels import precision
from jumpnet._core.tracing import trace
from jumpnet._paths.building import build
from jumpnet._paths.flows.exponential import ExponentialFlow
from jumpnet._paths.flows.gaussian import GaussianFlow
from jumpnet._paths.jumps.clocks import MarkovClock
from jumpnet._paths.jumps.hazard import HazardClock
from jumpnet._paths.jumps.process import JumpProcess
from jumpnet._paths.lockstep import BLOCKS
from jumpnet._paths.noise import Noise, sobol
from jumpnet._paths.schemes.scheme_choice import choose_scheme
from jumpnet._paths.state import UNFORCED, Interval, Setting, State

MATRIX = np.array([[-2.0, 1.0], [0.0, -0.5]])


def scheme_for(dimension=2, **terms):
    problem = jn.Problem(dimension, 1, jnp.sum, **terms)
    return choose_scheme(problem, build(problem, np.float64))


def shared(intensity, value, **more):
    return jn.Jump(intensity, jn.Constant(value), clock="shared", compensated=False, **more)


@pytest.mark.parametrize(
    ("terms", "flow", "process", "is_exact"),
    [
        ({"drift": lambda t, x: -np.array([1, 3]) * x}, ExponentialFlow, JumpProcess, True),
        ({"drift": lambda t, x: -2 * x, "correlation": 0.5}, ExponentialFlow, JumpProcess, True),
        ({"drift": lambda t, x: -np.array([1, 3]) * x, "correlation": 0.5}, GaussianFlow, JumpProcess, True),
        ({"drift": lambda t, x: MATRIX @ x}, GaussianFlow, JumpProcess, True),
        ({"discount": lambda t, x: x.sum()}, GaussianFlow, JumpProcess, True),
        ({"discount": lambda t, x: x @ x}, ExponentialFlow, JumpProcess, False),
        (
            {"drift": lambda t, x: -jnp.log(x / 9), "kind": "geometric", "diffusion": 1},
            ExponentialFlow,
            JumpProcess,
            True,
        ),
        (
            {"drift": lambda t, x: -jnp.log(x + 1), "kind": "geometric", "diffusion": 1},
            ExponentialFlow,
            JumpProcess,
            False,
        ),
        ({"drift": lambda t, x: -x, "floor": {"x1": 0}}, ExponentialFlow, JumpProcess, False),
        ({"drift": lambda t, x: t - x}, ExponentialFlow, JumpProcess, False),
        ({"drift": lambda t, x: -x, "jumps": [shared(3, [1, 1])]}, ExponentialFlow, JumpProcess, True),
        ({"drift": lambda t, x: -t * x, "jumps": [shared(3, [1, 1])]}, ExponentialFlow, MarkovClock, False),
        ({"drift": lambda t, x: MATRIX @ x, "jumps": [shared(3, [1, 1])]}, GaussianFlow, MarkovClock, True),
        ({"diffusion": [1, 0], "jumps": [shared(lambda t, x: x[1] ** 2, [0, 1])]}, ExponentialFlow, MarkovClock, True),
        ({"diffusion": [1, 0], "jumps": [shared(lambda t, x: x[0] ** 2, [0, 1])]}, ExponentialFlow, HazardClock, False),
        ({"diffusion": lambda t, x: jnp.cos(x[1]), "jumps": [shared(3, [1, 0])]}, ExponentialFlow, JumpProcess, False),
        ({"diffusion": lambda t, x: jnp.cos(x[1]), "jumps": [shared(3, [0, 1])]}, ExponentialFlow, MarkovClock, False),
    ],
)
def test_the_choice_follows_the_structure(terms, flow, process, is_exact):
    scheme = scheme_for(**terms)
    assert (type(scheme.flow), scheme.process, scheme.is_exact) == (flow, process, is_exact)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.array([2 * x[0] - 1, x[0] * x[1], 0 * x[2]]),
        lambda x: np.diag([1.0, 0, 3]) @ x + np.array([0, 1, 0]),
        lambda x: jnp.roll(x, 1) / 2 - jnp.where(np.array([True, False, True]), 0, x**2),
        lambda x: jnp.concatenate([x[::-2], x.sum()[None]]) * np.array([1, 0, 1]),
        lambda x: (jnp.outer(x, np.arange(3)).T @ np.array([1.0, 0, 0])) + jnp.sort(x) * np.array([0, 0, 1]),
        lambda x: jnp.where(x > 0, x, 2 * x) * np.array([1, 1, 0]) + 1 / (2 + x[2]) * np.array([0, 0, 1]),
    ],
)
def test_dependence_claims_nothing_that_values_deny(function):
    found = dependence(trace(lambda x: function(x), {"x": (3,)}, np.float32), np.full(3, Form.AFFINE))
    x = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    values = np.asarray(jax.vmap(function)(x))
    jacobians = np.asarray(jax.vmap(jax.jacfwd(function))(x))
    assert not values[:, found.form == Form.ZERO].any()
    assert not jacobians[:, ~found.varies].any()
    assert not np.ptp(jacobians, axis=0)[found.form <= Form.AFFINE].any()
    assert not (jacobians * (1 - np.eye(3)))[:, found.is_own].any()


@pytest.mark.parametrize(
    ("terms", "covariance"),
    [
        ({"jumps": [jn.Jump(2, jn.Normal(0, 1))]}, 3 * 0.4),
        ({"diffusion": lambda t, x: 1 + t}, (1.4**3 - 1) / 3),
        ({"drift": lambda t, x: -x, "jumps": [jn.Jump(2, jn.Normal(0, 1))]}, 3 * -np.expm1(-0.8) / 2 * np.exp(-0.6)),
        ({"drift": lambda t, x: -x, "discount": lambda t, x: x[0]}, -np.expm1(-0.8) / 2 * np.exp(-0.6)),
        (
            {"jumps": [jn.Jump(1, jn.Constant(1), size=lambda t, x, z: -x, compensated=False)]},
            -np.expm1(-0.4) * np.exp(-0.6),
        ),
    ],
)
def test_advancing_twice_gives_the_joint_law(terms, covariance):
    scheme = scheme_for(1, **terms)

    def product(seed):
        noise = Noise(sobol(1, 2**14), 0, seed, jnp.uint32(0))
        setting = Setting({}, jnp.int32(0), forcing=UNFORCED)
        first = scheme.realise(noise, setting)(State.at(jnp.zeros((1, 1))), Interval(jnp.array(0.0), jnp.array([0.4])))
        second = scheme.realise(noise, setting)(first, Interval(jnp.array(0.4), jnp.array([0.6])))
        return (first.y * second.y).mean()

    with precision(np.float64):
        seeds = np.random.default_rng(0).integers(0, 2**32, (32, 2), np.uint32)
        means = np.asarray(jax.jit(jax.vmap(product, axis_name=BLOCKS))(seeds))
    assert abs(means.mean() - covariance) <= 4.5 * means.std(ddof=1) / 32**0.5 < 0.03 * covariance


def knots_of(**terms):
    return np.unique(build(jn.Problem(1, 10, jnp.sum, **terms), np.float64).knots)


@pytest.mark.parametrize(
    ("rate", "breakpoints"),
    [
        (lambda t: (t >= 3) & (t < 3 + 1e-9), [3, 3 + 1e-9]),
        (lambda t: (t - 3) ** 2 < 1e-16, [3 - 1e-8, 3 + 1e-8]),
        (lambda t: jnp.maximum(1 - 1e7 * jnp.abs(t - 3), 0), [3 - 1e-7, 3, 3 + 1e-7]),
        (lambda t: jnp.interp(t, np.array([1, 1.000001, 7]), np.array([0.0, 5, 2])), [1, 1.000001, 7]),
        (lambda t: jnp.floor(t / 4), [4, 8]),
        (lambda t: 0.02 + 0.01 * t - jnp.exp(-t / 5), []),
    ],
)
def test_breakpoints_are_found_however_close(rate, breakpoints):
    np.testing.assert_allclose(knots_of(drift=lambda t, x: rate(t) * x), [0, *breakpoints, 10], rtol=1e-13)


def test_a_smooth_spike_gets_pieces_of_its_own_width():
    knots = knots_of(discount=lambda t, x: 1 + t + 1e6 * jnp.exp(-(((t - np.pi) / 1e-7) ** 2)))
    assert np.diff(knots)[np.searchsorted(knots, np.pi) - 1] < 4e-7
    assert len(knots) < 64
