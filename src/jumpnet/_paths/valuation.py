"""The Feynman-Kac value of a block of paths, for a group of points that share t, the parameters and the noise."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Float
from .._core.evaluation import Function
from .._core.programs import Program
from .._core.variates import uniform
from .dates.fold import follow, standing_still
from .dates.itinerary import Itinerary
from .noise import Noise
from .schemes.scheme import Scheme
from .state import Interval, Setting, State, position_of
from .timeline import inside, offsets
from .traced_model import Model, over_paths

# A source that calls a network costs far more than a path, so only one path in this many evaluates it.
THINNING = 8

# The columns of `summaries`.
MEAN = 0
LARGEST = 1
MAGNITUDE = 2
GRADIENT = slice(3, None)


def summary_columns(model: Model, wrt: tuple[str, ...]) -> int:
    return GRADIENT.start + sum(model.dimension if name == "x" else 1 for name in wrt)


def is_pathwise(scheme: Scheme, name: str) -> bool:
    """Whether differentiating each path in x, or in a parameter, gives the derivative of the mean."""
    model = scheme.model
    # Derivatives do not pass back through the loop over dates, and a condition has none.
    if model.contract.actions:
        return False
    moves_state = name == "x" or name in model.drift.uses | model.diffusion.uses
    arguments = (name, "u", "x") if moves_state else (name, "u")
    is_continuous = all(payoff.is_continuous(argument) for payoff in model.contract.programs for argument in arguments)
    return is_continuous and scheme.moves_smoothly_with(name)


class _SourceTime(NamedTuple):
    """A random time for each path, how long after the start it is, and the inverse of its density."""

    t: Array
    elapsed: Array
    weight: Array


def _source_time(knots: np.ndarray, interval: Interval, share: Array) -> _SourceTime:
    """Half of the times are uniform. The others fall in each piece equally often, so that none misses a spike."""
    if len(knots) == 2:
        return _SourceTime(interval.t + share * interval.span, share * interval.span, interval.span)
    edges = offsets(knots, interval.t, interval.span[0])
    lengths = jnp.diff(edges)
    is_open = lengths > 0
    chances = (lengths / jnp.maximum(interval.span, 1e-30) + is_open / jnp.maximum(is_open.sum(), 1)) / 2
    running = jnp.cumsum(chances)
    piece = jnp.minimum(jnp.searchsorted(running, share * running[-1], method="scan_unrolled"), len(lengths) - 1)
    chance = jnp.maximum(chances[piece], 1e-30)
    elapsed = edges[piece + 1] - lengths[piece] * jnp.clip((running[piece] - share * running[-1]) / chance, 0, 1)
    time = inside(interval.t + elapsed, knots[piece], knots[piece + 1])
    return _SourceTime(time, elapsed, lengths[piece] / chance)


@jax.custom_jvp
def _u_at(u: Function, points: Float[Array, "n columns"]) -> Float[Array, " n"]:
    return u.apply(points)


@_u_at.defjvp
def _u_change(primals: tuple[Function, Array], tangents: tuple[Function, Array]) -> tuple[Array, Array]:
    values, gradients = _with_gradients(*lax.stop_gradient(primals))
    _, moves = tangents
    return values, (gradients * moves).sum(1)


@jax.custom_batching.custom_vmap
def _with_gradients(u: Function, points: Array) -> tuple[Array, Array]:
    values, pull_back = jax.vjp(u.apply, points)
    return values, pull_back(jnp.ones_like(values))[0]


@_with_gradients.def_vmap
def _as_one_batch(size: int, _: object, u: Function, points: Array) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    """A block has few points for the network. Kept apart by block, its backward pass is ten times slower on a CPU."""
    values, gradients = _with_gradients(u, points.reshape(-1, points.shape[-1]))
    are_batched = True, True
    return (values.reshape(size, -1), gradients.reshape(points.shape)), are_batched


def path_values(
    scheme: Scheme, noise: Noise, setting: Setting, way: Itinerary[Array], u: Function | None, has_gradient: bool
) -> Callable[[Array], Array]:
    """A function from x, a column, to each path's value. `u` is the function that a semilinear source sees.

    The value is the cash of the events, plus D(T) g(X_T), plus D(s) f(s, X_s, u(s, X_s)) / p(s) for each interval.
    D is the discount factor times the survival, and s one random time in the interval, with density p. The visit at s
    and the one at the end share their noise but lie on different paths: each has the right law, which is all that a
    mean needs.
    """
    model = scheme.model
    contract = model.contract
    parameters = setting.parameters

    def discounted(program: Program, state: State, position: Array, **arguments: Array) -> Array:
        value = over_paths(program, parameters, x=position, **state.memory, **arguments)
        return state.while_alive(jnp.exp(state.log_discount) * value)

    def weighted(value: Array, state: State, anchor: Callable[[], Array | int]) -> Array:
        if not model.terms:
            return value + state.log_weight
        # Weights have mean one, so any constant may be left unweighted. The value of a path that stands still keeps
        # the noise of the weights small, since they differ from one only when little time is left for a jump.
        constant = anchor()
        weight = jnp.exp(state.log_weight)
        return weight * value + (1 - weight) * jnp.where(jnp.isfinite(constant), constant, 0)

    def source(program: Program, x: Array, state: State, time: Array, weight: Array) -> Array:
        position = position_of(model, state)
        if "u" not in program.uses:
            value = discounted(program, state, position, t=time)
            return weight * weighted(value, state, lambda: program(**parameters, t=way.t, x=x[:, 0]))
        few = noise.paths // THINNING
        state, position, time, weight = jax.tree.map(lambda array: array[..., :few], (state, position, time, weight))
        columns = [jnp.full_like(time, (parameters | state.memory)[name]) for name in model.scalars]
        assert u is not None
        u_values = _u_at(u, jnp.vstack([time, position, *columns]).T)
        value = discounted(program, state, position, t=time, u=u_values)
        return jnp.tile(weight * weighted(value, state, lambda: 0), THINNING)

    def closing(state: State) -> Array:
        value = discounted(contract.terminal, state, position_of(model, state))
        return value if state.account is None else value + state.account.cash

    def values(x: Array) -> Array:
        def cross(noise: Noise, setting: Setting, interval: Interval, state: State) -> tuple[State, Array | float]:
            visit = None
            if contract.source is not None:
                visit = _source_time(model.source_knots, interval, uniform(noise.take(1).lead))
            spans = [interval.span] if visit is None else [interval.span, visit.elapsed]
            advance = scheme.realise(noise, setting)

            def states(x: Array) -> list[State]:
                return scheme.alternatives(advance, state._replace(x=x), interval.t, spans)

            reached = scheme.differentiable(states, state.x) if has_gradient else states(state.x)
            if contract.source is None or visit is None:
                return reached[0], 0.0
            accrued = source(contract.source, x, reached[1], visit.t, visit.weight)
            return reached[0], jnp.where(visit.weight > 0, accrued, 0)

        end, accrued = follow(scheme, noise, setting, way, x, cross)
        total = weighted(closing(end), end, lambda: closing(standing_still(model, parameters, way, x[:, :1])))
        return jnp.broadcast_to(total + accrued, noise.paths)

    return values


def _summary(values: Array) -> Array:
    """The mean, and the largest and the mean distance from a typical value, so that a constant hides no tail."""
    first, second, third = lax.stop_gradient(values[:3])
    median = jnp.clip(third, jnp.minimum(first, second), jnp.maximum(first, second))
    distances = jnp.abs(values - median)
    return jnp.stack([values.mean(), distances.max(), distances.mean()])


def summaries(
    scheme: Scheme,
    noise: Callable[[], Noise],
    setting: Setting,
    way: Itinerary[Array],
    x: Float[Array, "group d"],
    u: Function | None,
    wrt: tuple[str, ...],
) -> Float[Array, "group columns"]:
    """For each point of a group: the `_summary` of its paths' values, and then the pathwise derivatives in `wrt`."""

    def summarise(varied: dict[str, Array]) -> tuple[Array, Array]:
        changed = setting._replace(parameters=setting.parameters | varied)
        values = path_values(scheme, noise(), changed, way, u, "x" in wrt)

        def point(x: Array) -> tuple[Array, Array]:
            paths = lax.optimization_barrier(values(x))
            return paths.mean(), _summary(paths)

        def with_gradient(x: Array) -> tuple[Array, Array]:
            # Each path gets its own copy of x, so that the sum over paths is a fast loop of its own.
            copies = jnp.broadcast_to(x, (len(x), noise().paths))
            (mean, summary), gradients = jax.value_and_grad(point, has_aux=True)(copies)
            return mean, jnp.concatenate([summary, lax.optimization_barrier(gradients).sum(1)])

        each = with_gradient if "x" in wrt else point
        if len(x) == 1:
            # Under `vmap`, a loop whose length depends on x would mask all that it carries in every round.
            mean, summary = each(x[0, :, None])
            return mean[None], summary[None]
        return jax.vmap(each)(x[..., None])

    varied = {name: setting.parameters[name] for name in wrt if name != "x"}
    if not varied:
        return summarise({})[1]
    # One direction at a time: a batch of them would put broadcasts into XLA's reductions, which makes those slow.
    _, derivative, summary = jax.linearize(summarise, varied, has_aux=True)
    directions = [{other: jnp.asarray(other == name, float) for other in varied} for name in varied]
    return jnp.column_stack([summary, *map(derivative, directions)])
