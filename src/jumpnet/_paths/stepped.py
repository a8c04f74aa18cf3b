"""Time steps, for coefficients that depend on t or x.

Level l has 2^l equal cells. Each cell is one Heun step of the drift and the diffusion. At each node the jumps of
the two half cells beside it fire one by one, each from the state that the last one left (Strang splitting): a
clock fires when the integral of its intensity passes an Exp(1) draw. The Brownian path is a dyadic bridge, and
the k-th jump has the k-th draw and mark, so all levels with one seed follow the same path.

Coefficients are read at a random time in each cell. With a fixed time, a coefficient that jumps in t could give
the same wrong answer on several levels, and its bias would go unmeasured.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from .. import _limits
from .._variates import correlate, normals, root, uniform
from .jumps import forced, largest, log_ratio
from .model import Model, Term, over_paths
from .noise import Noise

MAX_LEVEL = 14
# How many nodes of the bridge, and how many of a path's jumps, draw from the Sobol net.
BRIDGE_DRAWS, JUMP_DRAWS = 16, 4


class Visit(NamedTuple):
    """Where the paths are at some time, with the discount and the log weight gathered on the way."""

    position: Array
    log_discount: Array
    log_weight: Array


class _Clock(NamedTuple):
    threshold: Array
    fired: Array


def walker(
    model: Model, noise: Noise, parameters: dict[str, Array], t: Array, remaining: Array, level: Array, force: bool
) -> Callable[[Array, Array], tuple[Visit, Visit]]:
    """A function from x, and a share of the remaining time for each path, to the visits at T and at that time."""
    cells, paths = 1 << level, noise.paths
    h, (bridge, stack) = remaining / cells, brownian_bridge(model, noise, remaining, level)
    terms = [_jump_phase(term, noise, parameters, remaining, force) for term in model.terms]
    spares = [(term, term.mark_stream(noise, parameters, 0)) for term in model.terms if term.needs_spare]
    offset = uniform(noise.take(1)[0])

    def walk(x: Array, share: Array) -> tuple[Visit, Visit]:
        def position(y: Array) -> Array:
            return model.position(x, model.growth(y))

        def drift(cell: Array, time: Array, y: Array) -> Array:
            total = over_paths(model.drift, parameters, t=time, x=position(y))
            for term, marks in spares:
                size = over_paths(term.size, parameters, t=time, x=position(y), z=marks(cell))
                total -= over_paths(term.intensity, parameters, t=time, x=position(y)) * model.relative_move(size)
            return total

        def flow(cell: Array, time: Array, y: Array, increments: Array) -> Array:
            slope = drift(cell, time, y)
            if model.floors is not None and len(model.diffusion.shape) == 1 and "x" in model.diffusion.uses:
                return _floored_step(model, parameters, time, x, y, h, slope, increments, lambda y: drift(cell, time, y))
            sigma = over_paths(model.diffusion, parameters, t=time, x=position(y))
            ahead = y + slope * h + model.shock(sigma, correlate(model.correlation(**parameters), increments))
            return ahead + (drift(cell, time, ahead) - slope) * h / 2 if "x" in model.drift.uses else ahead

        def node(index: Array, carry: Any) -> Any:
            y, log_discount, log_weight, stack, clocks, seen = carry
            start, end = jnp.maximum(index - 0.5, 0), jnp.minimum(index + 0.5, cells)
            for number, (fire, _) in enumerate(terms):
                time = t + h * (start + (end - start) * offset)
                y, log_weight, clocks[number] = fire(position, time, h * (end - start), y, log_weight, clocks[number])

            def advance() -> Any:
                (increments, rest), time = bridge(index, stack), t + h * (index + offset)
                moved = lax.optimization_barrier(flow(index, time, y, increments))
                rates = [over_paths(model.discount, parameters, t=time, x=position(state)) for state in (y, moved)]
                step, inside = -h * (rates[0] + rates[1]) / 2, share * cells - index
                here = (jnp.where(inside < 0.5, y, moved), log_discount + inside * step, log_weight)
                visit = tuple(jnp.where(inside >= 0, new, old) for new, old in zip(here, seen, strict=True))
                return moved, log_discount + step, log_weight, rest, clocks, visit

            return lax.cond(index < cells, advance, lambda: (y, log_discount, log_weight, stack, clocks, seen))

        origin = (jnp.zeros((model.dimension, paths)), jnp.zeros(paths), jnp.zeros(paths))
        *end, _, _, seen = lax.fori_loop(0, cells + 1, node, (*origin, stack, [clock for _, clock in terms], origin))
        # A state that is not finite must show, also behind a payoff that only compares it.
        end[2] += 0 * end[0].sum(0)
        return Visit(position(end[0]), *end[1:]), Visit(position(seen[0]), *seen[1:])

    return walk


def brownian_bridge(model: Model, noise: Noise, remaining: Any, level: Any) -> tuple[Callable[..., Any], Array]:
    """A function for each cell's uncorrelated increments, in order, and its first state.

    The state is a stack of the right halves still to come, one for each depth.
    """
    stream = noise.stream(model.drivers, BRIDGE_DRAWS)

    def increments(cell: Array, stack: Array) -> tuple[Array, Array]:
        def split(depth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            whole, stack = carry
            node = jnp.where(depth < 0, 0, (1 << depth) + (cell >> (level - depth)))
            spread = jnp.sqrt(remaining / jnp.where(depth < 0, 1, 4 << depth))
            left = whole / 2 + spread * normals(*stream(node))
            return left, lax.dynamic_update_index_in_dim(stack, whole - left, depth + 1, 0)

        depth = jnp.where(cell == 0, -1, level - lax.population_count((cell & -cell) - 1))
        return lax.fori_loop(depth, level, split, (lax.dynamic_index_in_dim(stack, jnp.maximum(depth, 0), 0, False), stack))

    return increments, jnp.zeros((MAX_LEVEL + 1, model.drivers, noise.paths))


def _jump_phase(term: Term, noise: Noise, parameters: dict[str, Array], remaining: Array, force: bool) -> Any:
    """A function that fires a term's jumps over a span of time, and the state of its clocks at the start."""
    stream = noise.stream(term.clocks, JUMP_DRAWS, lead=term.clocks == 1)
    marks, shape = term.mark_stream(noise, parameters, JUMP_DRAWS), (term.clocks, noise.paths)

    def threshold(number: Any) -> Array:
        return -jnp.log(uniform(stream(number)[1]))

    def fire(position: Any, time: Array, span: Array, y: Array, log_weight: Array, clock: _Clock) -> Any:
        def rates(y: Array) -> tuple[Array, Array]:
            true = over_paths(term.intensity, parameters, t=time, x=position(y))
            true = jnp.where(true >= 0, true, jnp.nan) * remaining
            return true, forced(true, term.clocks) if force else true

        def due(y: Array, clock: _Clock, left: Array) -> Array:
            return (clock.threshold < rates(y)[1] * left) & (clock.fired < 2 * _limits.VISITED_JUMPS)

        def jump(carry: Any) -> Any:
            y, log_weight, clock, left, fires = carry
            true, simulated = rates(y)
            wait = jnp.where(fires, clock.threshold / simulated, 0)
            log_weight += ((simulated - true) * wait + fires * log_ratio(true, simulated)).sum(0)
            mark = lax.optimization_barrier(marks(clock.fired))
            y += jnp.where(fires, over_paths(term.size, parameters, t=time, x=position(y), z=mark), 0)
            clock = _Clock(jnp.where(fires, threshold(clock.fired + 1), clock.threshold), clock.fired + fires)
            return y, log_weight, clock, left - wait, due(y, clock, left - wait)

        # Time is counted in units of the remaining time, in which `forced` works.
        left = jnp.full(shape, span / jnp.where(remaining > 0, remaining, 1))
        start = (y, log_weight, clock, left, due(y, clock, left))
        y, log_weight, clock, left, _ = lax.while_loop(lambda carry: largest(carry[4].astype(jnp.int32)) > 0, jump, start)
        true, simulated = rates(y)
        rest = clock.threshold - simulated * left
        # A clock that is still due has hit the limit on jumps: its path is an error, not a capped count.
        log_weight += jnp.where(clock.fired < 2 * _limits.VISITED_JUMPS, (simulated - true) * left, jnp.nan).sum(0)
        return y, log_weight, _Clock(jnp.maximum(rest, 0), clock.fired)

    return fire, _Clock(threshold(0), jnp.zeros(shape, jnp.int32))


def _floored_step(
    model: Model,
    parameters: dict[str, Array],
    time: Array,
    x: Array,
    y: Array,
    h: Array,
    slope: Array,
    increments: Array,
    drift: Callable[[Array], Array],
) -> Array:
    """A step that keeps square-root coordinates above their floor, with the right mean and variance.

    It is Andersen's quadratic-exponential scheme, for each coordinate whose noise vanishes at its floor while its
    drift points up. The other drivers follow the innovation that the scheme realised, which keeps the correlation.
    """

    def diffusion(y: Array) -> Array:
        return over_paths(model.diffusion, parameters, t=time, x=model.position(x, model.growth(y)))

    factor, has_floor = model.correlation(**parameters), (jnp.isfinite(model.floors) & ~model.geometric)[:, None]
    bottom = jnp.where(has_floor, model.floors[:, None] - x, y)
    mean = y + (slope + drift(y + slope * h)) * h / 2
    sigma, increments, height = diffusion((y + mean) / 2), correlate(factor, increments), mean - bottom
    # Just below the floor, so that rounding cannot leave a trace of noise.
    below = bottom - has_floor * (1e-6 * jnp.abs(bottom))
    applies = has_floor & (diffusion(below) == 0) & (drift(below) >= 0) & (y >= below) & (height > 0)
    applies &= sigma**2 * h > 1e-6 * height**2
    draws, psi = jnp.sign(sigma) * increments * lax.rsqrt(h), sigma**2 * h / height**2
    square = 2 / psi - 1 + root(2 / psi * (2 / psi - 1))
    quadratic = (root(square) + draws) ** 2 / (1 + square)
    exponential = (psi + 1) / 2 * jnp.maximum(-jnp.log((psi + 1) / 4 * erfc(draws * 0.5**0.5)), 0)
    landed = bottom + height * jnp.where(psi <= 1.5, quadratic, exponential)
    change = jnp.where(applies, (landed - mean) / sigma - increments, 0)
    ahead = jnp.where(applies, landed, y + slope * h + sigma * (increments + correlate(factor, correlate(factor, change))))
    return jnp.where(applies, landed, ahead + (drift(ahead) - slope) * h / 2)
