"""The compiled part of training: steps of SOAP on batches of labels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.kernels import kernel, on_cpu
from . import soap
from .fitted import Layout, Weights, forward

# Steps in one call, after which the optimiser takes new bases.
STEPS = 40
# Further than this from its goal, a Newton step is cut short.
_NEWTON_REACH = 3

Moments = dict[str, soap.Moments]


def _newton_target(values: Array, labels: Array) -> Array:
    """One Newton step toward asinh of the labels. Unlike asinh itself it is linear in them, so noise adds no bias."""
    goal = jnp.arcsinh(labels)
    start = jnp.clip(values, goal - 10, goal + 10)
    return jnp.clip(start + (labels - jnp.sinh(start)) / jnp.cosh(start), goal - _NEWTON_REACH, goal + _NEWTON_REACH)


def _loss(
    weights: Weights, layout: Layout, batch: Array, slopes: tuple[int, ...], balance: Array
) -> tuple[Array, Array]:
    """A batch's columns are the inputs, the value, the weight, then the gradient labels of the inputs `slopes`."""
    count = 3 + layout.dimension + layout.parameters
    columns = lax.optimization_barrier(batch.T)
    inputs, labels, weight = columns[:count], columns[count], columns[count + 1]
    values, pull_back = jax.vjp(lambda rest: forward(layout, weights, jnp.vstack([inputs[:3], rest]), jnp), inputs[3:])
    if layout.is_wide:
        labels = _newton_target(lax.stop_gradient(values), labels)
    errors = misfits = (values - labels) ** 2
    if slopes:
        [gradient] = pull_back(jnp.ones_like(values))
        gradient = gradient[: len(slopes)] if slopes == tuple(range(len(slopes))) else gradient[jnp.array(slopes)]
        # Near the horizon the gradient jumps, and matching it there would cost accuracy in the value.
        errors = misfits + balance * inputs[0] * ((gradient - columns[count + 2 :]) ** 2).sum(0)
    return (weight * errors).mean(), (weight * misfits).mean()


@kernel("layout", "slopes")
def train(
    weights: Weights,
    moments: Moments,
    batches: Array,
    schedule: Array,
    balance: Array,
    layout: Layout,
    slopes: tuple[int, ...],
) -> tuple[Weights, Moments, Array]:
    """`schedule` holds each step's number and rate. Returns the mean squared misfit of the values too."""

    def gradient(weights: Weights, batch: Array) -> tuple[Weights, Array]:
        return jax.grad(_loss, has_aux=True)(weights, layout, batch, slopes, balance)

    # On a CPU, the pooled features of a whole batch would fall out of the cache, so it goes through in parts.
    parts, (steps, rows, columns) = 1, batches.shape
    while on_cpu() and rows // parts > 16 and rows // parts * layout.dimension * layout.pooled > 200_000:
        parts *= 2
    batches = batches.reshape(steps, parts, -1, columns)

    def step(state: tuple[Weights, Moments], item: Any) -> Any:
        (weights, moments), (batch, (number, rate)) = state, item
        gradients, loss = jax.tree.map(lambda part: part.mean(0), lax.map(functools.partial(gradient, weights), batch))
        updates = {name: soap.direction(moments[name], gradients[name], number) for name in weights}
        weights = {name: weights[name] - rate * updates[name][0] for name in weights}
        return (weights, {name: updates[name][1] for name in weights}), loss

    (weights, moments), losses = lax.scan(step, (weights, moments), (batches, schedule))
    return weights, {name: soap.refresh(state) for name, state in moments.items()}, losses.mean()
