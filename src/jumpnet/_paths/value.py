"""The Feynman-Kac value of a block of paths, for a group of points that share t, the parameters and the noise."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._variates import uniform
from . import exact, stepped
from .averaged import averaged
from .model import Model, over_paths
from .noise import Noise
from .stepped import Start, Visit

# A source that calls a network costs far more than a path, so only this share of the paths evaluates it.
_THINNING = 8


def _linearised(walks: Callable[[Array], Visit], x: Array) -> Visit:
    """The same visits, in a form that reverse mode can differentiate, which it cannot do through the steps' loops.

    For a model with separate paths the Jacobian is diagonal, so one forward derivative gives all of it.
    """
    fixed = lax.stop_gradient(x)
    visits, slopes = jax.jvp(walks, (fixed,), (jnp.ones_like(x),))
    return visits._replace(position=visits.position + slopes.position * (x - fixed))


def visits(
    model: Model, noise: Noise, start: Start, force: bool, has_gradient: bool = False
) -> tuple[Array, Callable[[Array], tuple[Visit, Visit]]]:
    """A uniform random time for each path, and a function from x to the visits at T and at that time.

    The two visits share their noise but lie on different paths: each has the right law, which is all that a mean needs.
    """
    # The number of a cutter's jumps comes first, so that the strata sort paths by it.
    counting = noise.take(1)[0] if model.cutter else None
    share = uniform(noise.take(1)[0]) if model.source else jnp.ones(noise.paths)
    time = start.t + share * start.remaining
    if not model.is_direct:
        walk = stepped.walker(model, noise, counting, start, force)
        spans = start.remaining * jnp.stack([jnp.ones_like(share), share][: 1 + (force and model.source is not None)])

        def walks(x: Array) -> Visit:
            return lax.map(lambda elapsed: walk(x, elapsed), spans)

        def both(x: Array) -> tuple[Visit, Visit]:
            visits = _linearised(walks, x) if has_gradient else walks(x)
            return Visit(*(part[0] for part in visits)), Visit(*(part[-1] for part in visits))

        return time, both
    model = model if model.is_exact else averaged(model, noise, start)
    sample, rate = exact.displacement(model, noise, start.parameters, force), model.discount(**start.parameters)

    def reach(elapsed: Array) -> Callable[[Array], Visit]:
        y, log_weight = sample(elapsed)
        if not all(p.is_continuous("x") for p in (model.terminal, model.source) if p):
            # A state that is NaN must show, also behind a payoff that only compares it.
            log_weight = jnp.where((y < jnp.inf).all(0), log_weight, jnp.nan)
        growth = lax.optimization_barrier(model.growth(y))
        return lambda x: Visit(lax.optimization_barrier(model.position(x, growth)), -rate * elapsed, log_weight)

    end, middle = reach(start.remaining[None]), reach(share * start.remaining)
    return time, lambda x: (end(x), middle(x))


@jax.custom_jvp
def _solution_at(solution: Any, points: Array) -> Array:
    return solution.apply(points)


@_solution_at.defjvp
def _solution_change(primals: tuple[Any, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    values, slopes = _with_slopes(*lax.stop_gradient(primals))
    return values, (slopes * tangents[1]).sum(1)


@jax.custom_batching.custom_vmap
def _with_slopes(solution: Any, points: Array) -> tuple[Array, Array]:
    values, pull_back = jax.vjp(solution.apply, points)
    return values, pull_back(jnp.ones_like(values))[0]


@_with_slopes.def_vmap
def _as_one_batch(size: int, _: Any, solution: Any, points: Array) -> Any:
    """A block has few points for the network. Kept apart by block, its backward pass is ten times slower on a CPU."""
    values, slopes = _with_slopes(solution, points.reshape(-1, points.shape[-1]))
    return (values.reshape(size, -1), slopes.reshape(points.shape)), (True, True)


def payoffs(model: Model, noise: Noise, start: Start, solution: Any, has_gradient: bool) -> Callable[[Array], Array]:
    """A function from x, a column, to each path's value. `solution.apply(points)` is the u of a semilinear source."""
    (time, visit), parameters = visits(model, noise, start, True, has_gradient), start.parameters

    def weighted(program: Any, x: Array, at: Visit, **arguments: Array) -> Array:
        value = jnp.exp(at.log_discount) * over_paths(program, parameters, x=at.position, **arguments)
        if not model.terms:
            return value + at.log_weight
        # Weights have mean one, so any constant may be left unweighted. The value at the start keeps the noise
        # of the weights small, since they differ from one only when little time is left for a jump.
        at_start = {name: value.mean() for name, value in arguments.items()} | {"t": start.t}
        anchor = 0 if "u" in program.uses else program(**parameters, **at_start, x=x[:, 0])
        return value + jnp.expm1(at.log_weight) * (value - jnp.where(jnp.isfinite(anchor), anchor, 0))

    def values(x: Array) -> Array:
        end, middle = visit(x)
        total = weighted(model.terminal, x, end)
        if model.source is None:
            return total
        if "u" not in model.source.uses:
            return total + start.remaining * weighted(model.source, x, middle, t=time)
        times, middle = jax.tree.map(lambda a: a[..., : noise.paths // _THINNING], (time, middle))
        columns = [times, *(jnp.full_like(times, parameters[name]) for name in model.parameters)]
        u = _solution_at(solution, jnp.vstack([columns[0], middle.position, *columns[1:]]).T)
        return total + start.remaining * jnp.tile(weighted(model.source, x, middle, t=times, u=u), _THINNING)

    return values


def summaries(
    model: Model, noise: Callable[[], Noise], start: Start, x: Array, solution: Any, slopes: tuple[str, ...]
) -> Array:
    """For each point of a group: the mean, largest and mean magnitude of the values, then the pathwise `slopes`."""

    def summarise(varied: dict[str, Array]) -> tuple[Array, Array]:
        values = payoffs(model, noise(), start._replace(parameters=start.parameters | varied), solution, "x" in slopes)

        def point(x: Array) -> tuple[Array, Array]:
            paths = lax.optimization_barrier(values(x))
            return paths.mean(), jnp.stack([paths.mean(), jnp.abs(paths).max(), jnp.abs(paths).mean()])

        def with_gradient(x: Array) -> tuple[Array, Array]:
            # Each path gets its own copy of x, so that the sum over paths is a fast loop of its own.
            copies = jnp.broadcast_to(x, (len(x), noise().paths))
            (mean, summary), gradients = jax.value_and_grad(point, has_aux=True)(copies)
            return mean, jnp.concatenate([summary, lax.optimization_barrier(gradients).sum(1)])

        return jax.vmap(with_gradient if "x" in slopes else point)(x[..., None])

    varied = {name: start.parameters[name] for name in slopes if name != "x"}
    if not varied:
        return summarise({})[1]
    # One direction at a time: a batch of them would put broadcasts into XLA's reductions, which makes those slow.
    _, derivative, summary = jax.linearize(summarise, varied, has_aux=True)
    directions = [{other: jnp.asarray(other == name, float) for other in varied} for name in varied]
    return jnp.column_stack([summary, *map(derivative, directions)])
