"""Time steps, for coefficients that depend on t or x.

One jump term whose size depends on x, if it has a constant, modest intensity, cuts each path into segments at its
exact jump times; otherwise a path is one segment. Level l has 2^l equal cells in each segment, and each cell is
one Heun step of the drift and the diffusion. At each node the other terms' jumps in the two half cells beside it
fire one by one, each from the state that the last one left (Strang splitting): a clock fires when the integral of
its intensity passes an Exp(1) draw. The Brownian path is a dyadic bridge, and the k-th jump has the k-th draw and
mark, so all levels with one seed follow the same path.

Coefficients are read at a random time in each cell. With a fixed time, a coefficient that jumps in t could give
the same wrong answer on several levels, and its bias would go unmeasured.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .. import _limits
from .._variates import correlate, uniform
from .bridge import MAX_LEVEL, brownian_bridge
from .jumps import forced, largest, log_ratio
from .model import Model, Term, over_paths
from .noise import Noise
from .square_root import floored_step

# How many of a path's jumps draw from the Sobol net.
JUMP_DRAWS = 4


class Visit(NamedTuple):
    """Where the paths are at some time, with the discount and the log weight gathered on the way."""

    position: Array
    log_discount: Array
    log_weight: Array


class _Clock(NamedTuple):
    threshold: Array
    fired: Array


class _State(NamedTuple):
    y: Array
    log_discount: Array
    log_weight: Array
    clocks: list[_Clock]


def walker(
    model: Model, noise: Noise, parameters: dict[str, Array], t: Array, level: Array, mirror: Array, force: bool
) -> Callable[[Array, Array], Visit]:
    """A function from x, and the time that elapses on each path, to the visit then."""
    cells, paths, cutter = 1 << level, noise.paths, model.cutter
    cuts = cutter and _cuts(cutter, noise, parameters, force)
    bridge, stack = brownian_bridge(model, noise, level, mirror, 1 if cutter is None else 2 * JUMP_DRAWS)
    terms = [_jump_phase(term, noise, parameters, force) for term in model.terms if term is not cutter]
    spares = [(term, term.mark_stream(noise, parameters, 0)) for term in model.terms if term.needs_spare]
    offset = uniform(noise.take(1)[0])

    def walk(x: Array, elapsed: Array) -> Visit:
        def position(y: Array) -> Array:
            return model.position(x, model.growth(y))

        def flow(number: Array, time: Array, h: Array, y: Array, increments: Array) -> Array:
            def drift(y: Array) -> Array:
                total = over_paths(model.drift, parameters, t=time, x=position(y))
                for term, marks in spares:
                    size = over_paths(term.size, parameters, t=time, x=position(y), z=marks(number))
                    total -= over_paths(term.intensity, parameters, t=time, x=position(y)) * model.relative_move(size)
                return total

            if model.has_square_roots:
                return floored_step(model, parameters, time, x, y, h, increments, drift)
            slope, sigma = drift(y), over_paths(model.diffusion, parameters, t=time, x=position(y))
            increments = correlate(model.correlation(**parameters), increments)
            ahead = y + slope * h + model.shock(sigma, increments)
            if model.has_local_noise:
                # Milstein's term, from a difference. Its mean is zero, and it makes levels follow each other closely.
                moved = over_paths(model.diffusion, parameters, t=time, x=position(y + sigma * jnp.sqrt(h)))
                ahead += (moved - sigma) * (increments**2 - h) * lax.rsqrt(jnp.maximum(4 * h, 1e-30))
            return ahead + (drift(ahead) - slope) * h / 2 if "x" in model.drift.uses else ahead

        def segment(number: Any, begin: Any, end: Any, state: _State) -> _State:
            """From one share of the elapsed time to another."""
            start, share = t + begin * elapsed, (end - begin) / cells
            h = share * elapsed

            def fire(index: Array, state: _State) -> _State:
                low, high = jnp.maximum(index - 0.5, 0), jnp.minimum(index + 0.5, cells)
                (y, _, log_weight, clocks), time = state, start + h * (low + (high - low) * offset)
                for i, (phase, _) in enumerate(terms):
                    y, log_weight, clocks[i] = phase(
                        position, time, share * (high - low), elapsed, y, log_weight, clocks[i]
                    )
                return state._replace(y=y, log_weight=log_weight)

            def advance(index: Array, state: _State, stack: Array) -> tuple[_State, Array]:
                (increments, stack), time = bridge(number, index, stack), start + h * (index + offset)
                y = flow(number << MAX_LEVEL | index, time, h, state.y, increments * jnp.sqrt(h * cells))
                y = lax.optimization_barrier(y)
                rates = sum(over_paths(model.discount, parameters, t=time, x=position(side)) for side in (state.y, y))
                return state._replace(y=y, log_discount=state.log_discount - h * rates / 2), stack

            def node(index: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
                if not terms:
                    return advance(index, *carry)
                return lax.cond(index < cells, advance, lambda _, *rest: rest, index, fire(index, carry[0]), carry[1])

            return lax.fori_loop(0, cells + bool(terms), node, (state, stack))[0]

        state = _State(jnp.zeros((model.dimension, paths)), jnp.zeros(paths), jnp.zeros(paths), [c for _, c in terms])
        state = cuts(segment, position, t, elapsed, state) if cuts else segment(0, 0.0, 1.0, state)
        # A state that is not finite must show, also behind a payoff that only compares it.
        return Visit(position(state.y), state.log_discount, state.log_weight + 0 * state.y.sum(0))

    return walk


def _cuts(term: Term, noise: Noise, parameters: dict[str, Array], force: bool) -> Callable[..., _State]:
    """A function that takes paths through the segments between a term's jumps.

    Jumps are numbered from the end. The latest ones, which matter most where a process forgets its past, then
    have the same Sobol dimensions on every path.
    """
    stream, marks = noise.stream(1, JUMP_DRAWS), term.mark_stream(noise, parameters, JUMP_DRAWS)

    def through(segment: Any, position: Any, t: Array, elapsed: Array, state: _State) -> _State:
        true = term.intensity(**parameters)[0] * elapsed
        simulated = forced(true, 1) if force else true

        def gap(number: Any) -> Array:
            return jnp.minimum((1e-30 - jnp.log(uniform(stream(number)[0]))) / simulated, 2)

        def earlier(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return carry[0] + 1, carry[1] + gap(carry[0] + 1)

        most, back = lax.while_loop(lambda carry: largest(1 - carry[1]) > 0, earlier, (jnp.int32(0), gap(0)))

        def step(done: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
            (state, back), number = carry, most - done
            after, mark = jnp.maximum(back - gap(number), 0) * (number > 0), lax.optimization_barrier(marks(number))
            size = over_paths(
                term.size, parameters, t=t + jnp.maximum(1 - back, 0) * elapsed, x=position(state.y), z=mark
            )
            log_weight = state.log_weight + (back < 1) * log_ratio(true, simulated)
            state = state._replace(y=state.y + jnp.where(back < 1, size, 0), log_weight=log_weight)
            return segment(number, jnp.maximum(1 - back, 0), jnp.maximum(1 - after, 0), state), after

        state = state._replace(log_weight=state.log_weight + jnp.where(true >= 0, simulated - true, jnp.nan))
        return lax.fori_loop(jnp.int32(0), most + 1, step, (state, back))[0]

    return through


def _jump_phase(term: Term, noise: Noise, parameters: dict[str, Array], force: bool) -> Any:
    """A function that fires a term's jumps over a share of the elapsed time, and its clocks' first state."""
    stream = noise.stream(term.clocks, JUMP_DRAWS, lead=term.clocks == 1)
    marks, shape = term.mark_stream(noise, parameters, JUMP_DRAWS), (term.clocks, noise.paths)

    def threshold(number: Any) -> Array:
        return -jnp.log(uniform(stream(number)[1]))

    def fire(
        position: Any, time: Array, share: Array, elapsed: Array, y: Array, log_weight: Array, clock: _Clock
    ) -> Any:
        def rates(y: Array) -> tuple[Array, Array]:
            true = over_paths(term.intensity, parameters, t=time, x=position(y))
            true = jnp.where(true >= 0, true, jnp.nan) * elapsed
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

        left = jnp.zeros(shape) + share
        start = (y, log_weight, clock, left, due(y, clock, left))
        y, log_weight, clock, left, _ = lax.while_loop(
            lambda carry: largest(carry[4].astype(jnp.int32)) > 0, jump, start
        )
        true, simulated = rates(y)
        rest = clock.threshold - simulated * left
        # A clock that is still due has hit the limit on jumps: its path is an error, not a capped count.
        log_weight += jnp.where(clock.fired < 2 * _limits.VISITED_JUMPS, (simulated - true) * left, jnp.nan).sum(0)
        return y, log_weight, _Clock(jnp.maximum(rest, 0), clock.fired)

    return fire, _Clock(threshold(0), jnp.zeros(shape, jnp.int32))
