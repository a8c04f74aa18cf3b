"""Time steps, for coefficients that depend on x, or on t in a way that `averaged` cannot take.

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
from .._variates import correlate, normals, uniform
from .bridge import MAX_LEVEL, brownian_bridge
from .jumps import forced, largest, log_ratio, poisson
from .model import Model, Term, over_paths
from .noise import Noise
from .square_root import floored_step

# How many of a path's jumps draw from the Sobol net.
JUMP_DRAWS = 4


class Start(NamedTuple):
    """The remaining time is given, and not derived, to stay exact near the horizon in single precision."""

    t: Array
    remaining: Array
    parameters: dict[str, Array]
    level: Array
    mirror: Array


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
    stack: Array


def walker(model: Model, noise: Noise, counting: Any, start: Start, force: bool) -> Callable[[Array, Array], Visit]:
    """A function from x, and the time that elapses on each path, to the visit then.

    `counting` has the bits that give the number of the jumps which cut a path.
    """
    (t, _, parameters, level, mirror), cutter = start, model.cutter
    cells, paths = 1 << level, noise.paths
    whole = normals(*noise.take(model.drivers))
    cuts = cutter and _cuts(model, cutter, noise, counting, parameters, force)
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

        def segment(number: Any, begin: Any, end: Any, whole: Array, state: _State) -> _State:
            """From one share of the elapsed time to another. `whole` is the Brownian increment, at variance one."""
            start, share = t + begin * elapsed, (end - begin) / cells
            h = share * elapsed

            def fire(index: Array, state: _State) -> _State:
                low, high = jnp.maximum(index - 0.5, 0), jnp.minimum(index + 0.5, cells)
                (y, _, log_weight, clocks, _), time = state, start + h * (low + (high - low) * offset)
                for i, (phase, _) in enumerate(terms):
                    y, log_weight, clocks[i] = phase(
                        position, time, share * (high - low), elapsed, y, log_weight, clocks[i]
                    )
                return state._replace(y=y, log_weight=log_weight)

            def advance(index: Array, state: _State) -> _State:
                (increments, stack), time = bridge(number, index, state.stack), start + h * (index + offset)
                y = flow(number << MAX_LEVEL | index, time, h, state.y, increments * jnp.sqrt(h * cells))
                y = lax.optimization_barrier(y)
                rates = sum(over_paths(model.discount, parameters, t=time, x=position(side)) for side in (state.y, y))
                return state._replace(y=y, log_discount=state.log_discount - h * rates / 2, stack=stack)

            def node(index: Array, state: _State) -> _State:
                return lax.cond(index < cells, advance, lambda _, state: state, index, fire(index, state))

            state = state._replace(stack=state.stack.at[0].set(whole))
            return lax.fori_loop(0, cells + bool(terms), node if terms else advance, state)

        zeros = jnp.zeros(paths)
        state = _State(jnp.zeros((model.dimension, paths)), zeros, zeros, [clock for _, clock in terms], stack)
        state = cuts(segment, position, t, elapsed, whole, state) if cuts else segment(0, 0.0, 1.0, whole, state)
        # A state that is not finite must show, also behind a payoff that only compares it.
        return Visit(position(state.y), state.log_discount, state.log_weight + 0 * state.y.sum(0))

    return walk


def _cuts(
    model: Model, term: Term, noise: Noise, bits: Any, parameters: dict[str, Array], force: bool
) -> Callable[..., _State]:
    """A function that takes paths through the segments between a term's jumps.

    What matters most comes from single Sobol dimensions: the number of jumps, and the Brownian increment of the whole
    path, which a bridge shares out among the segments. Jumps are numbered from the end. The latest ones, which matter
    most where a process forgets its past, then have the same dimensions on every path.
    """
    times, marks = noise.stream(1, JUMP_DRAWS), term.mark_stream(noise, parameters, JUMP_DRAWS)
    shocks = noise.stream(model.drivers, JUMP_DRAWS)

    def through(segment: Any, position: Any, t: Array, elapsed: Array, whole: Array, state: _State) -> _State:
        true = term.intensity(**parameters)[0] * elapsed
        simulated = forced(true, 1) if force else true
        counts = poisson(simulated, bits, term.window)
        most = largest(jnp.nan_to_num(counts)).astype(jnp.int32)

        def gap(number: Any) -> Array:
            """Each jump is the last of those not yet placed, so the logarithm of its time is a sum of these."""
            return jnp.log(uniform(times(number)[0])) * (number < counts) / jnp.maximum(counts - number, 1)

        def step(done: Array, carry: tuple[_State, Array, Array, Array]) -> tuple[_State, Array, Array, Array]:
            (state, begin, log_end, rest), number = carry, most - done
            end = jnp.where(number > 0, jnp.clip(jnp.exp(log_end), begin, 1) * (number <= counts), 1)
            left, length = jnp.maximum(1 - begin, 1e-30), jnp.sqrt(end - begin)

            def bridged() -> Array:
                return rest * (length / left) + jnp.sqrt((1 - end) / left) * normals(*shocks(number - 1))

            def jump(y: Array) -> Array:
                mark = lax.optimization_barrier(marks(number - 1))
                size = over_paths(term.size, parameters, t=t + end * elapsed, x=position(y), z=mark)
                return y + jnp.where(number <= counts, size, 0)

            own = lax.cond(number > 0, bridged, lambda: rest * (length / left))
            state = segment(number, begin, end, own, state)
            state = state._replace(y=lax.cond(number > 0, jump, lambda y: y, state.y))
            return state, end, log_end - gap(jnp.maximum(number - 1, 0)), rest - own * length

        first = lax.fori_loop(jnp.int32(0), most, lambda number, total: total + gap(number), jnp.zeros_like(counts))
        state = state._replace(log_weight=state.log_weight + counts * log_ratio(true, simulated) + (simulated - true))
        return lax.fori_loop(jnp.int32(0), most + 1, step, (state, jnp.zeros_like(counts), first, whole))[0]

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
