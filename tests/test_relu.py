import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jumpnet as jn
from jumpnet import relu
from jumpnet.relu._circuit import Circuit

X = np.random.default_rng(0).normal(0, 3, (50, 3))


@st.composite
def networks(draw, inputs=3, outputs=3):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    widths = [inputs, *draw(st.lists(st.integers(1, 5), max_size=3)), outputs]

    def sparse(*shape):
        return rng.normal(size=shape) * (rng.random(shape) < 0.7)

    return relu.Network((sparse(b, a), sparse(b)) for a, b in itertools.pairwise(widths))


@given(st.lists(networks(), min_size=2, max_size=6))
def test_a_chain_is_linear_in_its_length(chain):
    expected, network = X, relu.compose(*chain)
    for link in reversed(chain):
        expected = link(expected)
    np.testing.assert_allclose(network(X), expected, atol=1e-8)
    assert network.depth == sum(link.depth for link in chain)
    assert network.size <= (2 if len(chain) == 2 else 4) * sum(link.size for link in chain)


@given(st.lists(networks(), min_size=1, max_size=4))
def test_sums_and_stacks_at_unequal_depths(parts):
    weights, depth = np.arange(1, len(parts) + 1), max(part.depth for part in parts)
    total, stacked = relu.add(parts, weights), relu.stack(parts)
    np.testing.assert_allclose(total(X), sum(w * part(X) for w, part in zip(weights, parts, strict=True)), atol=1e-9)
    np.testing.assert_allclose(stacked(X), np.hstack([part(X) for part in parts]), atol=1e-9)
    np.testing.assert_allclose(relu.stack(parts, shared_input=False)(np.tile(X, len(parts))), stacked(X), atol=1e-9)
    padding = sum(part.size + 6 * (depth - part.depth) for part in parts if part.depth < depth)
    assert total.size <= stacked.size <= sum(part.size for part in parts) + padding


def test_the_sum_that_breaks_lemma_2():
    ramp = relu.Network([([[1]], [0]), ([[1]], [0])])
    assert relu.add([relu.identity(1), ramp]).size > relu.identity(1).size + ramp.size


@given(st.integers(1, 70))
def test_maximum_minimum_clip_and_identity(width):
    x = np.random.default_rng(width).normal(0, 1e3, (20, width))
    np.testing.assert_allclose(relu.maximum(width)(x)[:, 0], x.max(1), atol=1e-9)
    np.testing.assert_allclose(relu.minimum(width)(x)[:, 0], x.min(1), atol=1e-9)
    np.testing.assert_allclose(relu.clip(width, -5, 300)(x), x.clip(-5, 300), atol=1e-9)
    np.testing.assert_array_equal(relu.identity(width, 4)(x), x)
    assert relu.identity(width, 4).size == 8 * width
    assert relu.maximum(width).size <= 16 * width
    assert relu.maximum(width).depth <= np.ceil(np.log2(width)) + 1


@given(st.floats(-1e3, 1e3), st.floats(0, 1))
def test_the_gate(y, t):
    value = relu.gate(1, 0.5)([t, y])[0]
    assert value == (y if t <= 0.5 else 0) or 0.5 < t < 0.5 + 2e-6


@given(st.lists(networks(), min_size=1, max_size=3))
def test_a_circuit_counts_its_size_without_building_it(chain):
    circuit = Circuit(3)
    value = inputs = circuit.inputs.reshape(3, 1)
    for link in chain:
        value = link.columns(value).condensed() + inputs
    assert circuit.size(value) == circuit.network(value).size


def test_piecewise_linear_functions_are_exact_everywhere():
    own = relu.maximum(3)

    def function(x):
        spread = jnp.abs(x[0] - 2 * x[1:]).max() + jnp.clip(jnp.roll(x, 1), -1, 2) @ jnp.arange(3.0)
        return jnp.stack([spread, jnp.minimum(x.mean(), own(x)[0]), x.min() / 3, 4.0])

    np.testing.assert_allclose(
        relu.from_function(function, -np.ones(3), 1)(100 * X),
        jnp.vectorize(function, signature="(n)->(m)")(100 * X),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.exp(x).sum(),
        lambda x: jnp.cos(x.sum()) * jnp.sqrt(x[0]),
        lambda x: jnp.log(1 + x) / (2 + x[::-1] ** 3),
        lambda x: jnp.prod(x) + x @ x + (x[0] + 1) ** x[1],
    ],
)
@pytest.mark.parametrize("accuracy", [1e-2, 1e-4])
def test_smooth_functions_meet_the_accuracy(function, accuracy):
    points = np.random.default_rng(1).uniform(0, 2, (5000, 3))
    network = relu.from_function(function, np.zeros(3), 2, accuracy)
    exact = np.asarray(jnp.vectorize(lambda x: jnp.atleast_1d(function(x)), signature="(n)->(m)")(points))
    assert np.abs(network(points) - exact).max() <= accuracy


@pytest.mark.parametrize(("function", "name"), [(lambda x: 1.0 * (x > 1), "gt"), (jnp.sort, "sort"), (jnp.log, "log")])
def test_what_cannot_be_converted_is_named(function, name):
    with pytest.raises(jn.InputError, match=name):
        relu.from_function(function, [-1, -1], 2)
