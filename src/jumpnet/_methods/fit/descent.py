"""The compiled part of training: steps of SOAP on batches of labels."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import Float
from ..._core.kernels import kernel, on_cpu
from . import soap
from .fitted import TIME_INPUTS, Layout, Tensor, forward

# Steps in one call, after which the optimiser takes new bases.
STEPS = 40
# A Newton step starts no further than this from its goal,
_NEWTON_START = 10
# and is cut short if it ends further than this from it.
_NEWTON_REACH = 3
# On a CPU, a batch is halved until its pooled features hold at most so many numbers, or it has so few rows.
_CACHED_NUMBERS = 200_000
_FEW_ROWS = 16

Moments = dict[str, soap.Moments]
_Weights = dict[str, Array]
_State = tuple[_Weights, Moments]


def _newton_target(values: Float[Tensor, " rows"], labels: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """One Newton step from the values v toward asinh of the labels y: v + (y - sinh v) / cosh v.

    Unlike asinh itself it is linear in the labels, so their noise adds no bias.
    """
    goal = jnp.arcsinh(labels)
    start = jnp.clip(values, goal - _NEWTON_START, goal + _NEWTON_START)
    end = start + (labels - jnp.sinh(start)) / jnp.cosh(start)
    return jnp.clip(end, goal - _NEWTON_REACH, goal + _NEWTON_REACH)


def _loss(
    weights: _Weights,
    layout: Layout,
    batch: Float[Array, "rows columns"],
    differentiated: tuple[int, ...],
    balance: Array,
) -> tuple[Array, Array]:
    """The weighted mean of (value - label)^2 + balance s |gradient - its label|^2, and that of the first term alone.

    Matching gradients too is Sobolev training (Czarnecki et al., 2017). A batch's columns are the inputs, the label,
    the row's weight, then the labels of the derivatives in the inputs `differentiated`, counted from the first x.
    """
    count = layout.inputs
    columns = lax.optimization_barrier(batch.T)
    inputs = columns[:count]
    labels = columns[count]
    row_weights = columns[count + 1]

    def network(x_and_parameters: Array) -> Tensor:
        return forward(layout, weights, jnp.vstack([inputs[:TIME_INPUTS], x_and_parameters]), jnp)

    values, pull_back = jax.vjp(network, inputs[TIME_INPUTS:])
    if layout.is_wide:
        labels = _newton_target(lax.stop_gradient(values), labels)
    misfits = (values - labels) ** 2
    errors = misfits
    if differentiated:
        [gradient] = pull_back(jnp.ones_like(values))
        are_leading = differentiated == tuple(range(len(differentiated)))
        gradient = gradient[: len(differentiated)] if are_leading else gradient[jnp.array(differentiated)]
        # Near the horizon the gradient jumps, and matching it there would cost accuracy in the value.
        gradient_weights = balance * inputs[0]
        gradient_misfits = ((gradient - columns[count + 2 :]) ** 2).sum(0)
        errors = misfits + gradient_weights * gradient_misfits
    return (row_weights * errors).mean(), (row_weights * misfits).mean()


def _parts(layout: Layout, rows: int) -> int:
    """On a CPU, the pooled features of a whole batch would fall out of the cache, so it goes through in parts."""
    numbers_per_row = layout.dimension * layout.pooled
    parts = 1
    while on_cpu() and rows // parts > _FEW_ROWS and rows // parts * numbers_per_row > _CACHED_NUMBERS:
        parts *= 2
    return parts


@kernel("layout", "differentiated")
def train(
    weights: _Weights,
    moments: Moments,
    batches: Float[Array, "steps rows columns"],
    schedule: Float[Array, "steps 2"],
    balance: Float[Array, ""],
    layout: Layout,
    differentiated: tuple[int, ...],
) -> tuple[_Weights, Moments, Float[Array, ""]]:
    """A step for each batch. It returns the mean squared misfit of the values too.

    `schedule` holds each step's number and learning rate. `differentiated` is as for the loss.
    """

    def gradient(weights: _Weights, batch: Array) -> tuple[_Weights, Array]:
        return jax.grad(_loss, has_aux=True)(weights, layout, batch, differentiated, balance)

    def step(state: _State, item: tuple[Array, Array]) -> tuple[_State, Array]:
        weights, moments = state
        batch, (number, rate) = item
        by_part = lax.map(functools.partial(gradient, weights), batch)
        gradients, misfit = jax.tree.map(lambda leaf: leaf.mean(0), by_part)
        updates = {}
        new_moments = {}
        for name in weights:
            updates[name], new_moments[name] = soap.direction(moments[name], gradients[name], number)
        new_weights = {name: weights[name] - rate * updates[name] for name in weights}
        return (new_weights, new_moments), misfit

    steps, rows, columns = batches.shape
    batches = batches.reshape(steps, _parts(layout, rows), -1, columns)
    (weights, moments), misfits = lax.scan(step, (weights, moments), (batches, schedule))
    moments = {name: soap.refresh(state) for name, state in moments.items()}
    return weights, moments, misfits.mean()
