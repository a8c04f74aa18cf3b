"""Jumps that something notices: each happens at its own time, in order, on one clock for all terms.

The clock fires when the integral of the total intensity passes an Exp(1) draw. A race of exponentials then says
which term, and on own clocks which coordinate, has jumped (Gillespie's method). Times are shares of the interval.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ... import _limits
from ..._variates import root, uniform
from ..bridge import normal_stream, split_normal
from ..model import Term
from ..noise import Noise
from ..state import Coefficients, Setting, State
from .counts import anywhere, busiest, largest, log_ratio

# How many of a path's jumps draw from the Sobol net.
JUMP_DRAWS = 6
# A path with more jumps than this is an error, and never a capped count. Its log weight becomes infinite.
MOST_JUMPS = 2 * _limits.VISITED_JUMPS


class Cell(NamedTuple):
    """One step of the grid. `draws` is its Brownian increment, at variance one."""

    begin: Array
    length: Array
    draws: Array


class Walk(NamedTuple):
    """What a clock needs of the scheme.

    `time` turns a share of the interval into t. `move` takes a state through a cell with no jump in it, and reads
    the coefficients at the share `offset` of that cell. `has_midpoints` says that half of a cell's increment leads
    to the mean state at its middle, as it does where the noise is constant.
    """

    at: Coefficients
    span: Array
    offset: Array
    time: Callable[[Array], Array]
    move: Callable[[State, Cell], State]
    has_midpoints: bool


class _Rates(NamedTuple):
    """Expected jumps in the whole interval at the present intensities, (clocks, paths)."""

    true: Array
    simulated: Array
    # Zero, or NaN where an intensity is negative or not finite.
    fault: Array

    @property
    def excess(self) -> Array:
        """The rate at which the log weight grows while no jump comes."""
        return (self.simulated - self.true).sum(0)


class JumpProcess:
    """The interface, and the process with no jumps. An instance holds the noise of one realisation.

    A scheme cuts its interval into segments, and those into cells. A process that knows its next jump in advance
    ends a segment there; one that does not finds its jumps while it crosses a cell.
    """

    ends_segments = False
    is_exact = True

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        pass

    @staticmethod
    def steps(segments: float, cells: int, jumps: float) -> float:
        """About how many steps' worth of work a path takes, with this many cells in each segment."""
        return segments * cells

    def start(self) -> Any:
        """What the process carries along a path."""
        return ()

    def wait(self, walk: Walk, state: State, segment: Array, now: Array) -> Array:
        """How long it is to the next jump, if that is known."""
        return jnp.full(1, jnp.inf)

    def cross(self, walk: Walk, state: State, carried: Any, cell: Cell) -> tuple[State, Any]:
        return walk.move(state, cell), carried

    def arrive(self, walk: Walk, state: State, segment: Array, end: Array, length: Array, is_due: Array) -> State:
        """The state after a segment, with the jump that ended it where one `is_due`."""
        return state


class _MergedClock(JumpProcess):
    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        self._terms = terms
        self._forcing = setting.forcing
        self._edges = np.cumsum([0, *(term.clocks for term in terms)])
        self._thresholds = noise.stream(1, JUMP_DRAWS)
        self._races = noise.stream(int(self._edges[-1]), JUMP_DRAWS, lead=False) if self._edges[-1] > 1 else None
        self._marks = [term.mark_stream(noise, setting.parameters, JUMP_DRAWS) for term in terms]

    def _threshold(self, number: Any) -> Array:
        return -jnp.log(uniform(self._thresholds(number)[0]))

    def _rates(self, walk: Walk, time: Array, y: Array) -> _Rates:
        rates = [walk.at.read(term.intensity, time, y) * walk.span for term in self._terms]
        paths = max(rate.shape[1] for rate in rates)
        rates = [jnp.broadcast_to(rate, (term.clocks, paths)) for term, rate in zip(self._terms, rates, strict=True)]
        is_valid = [(rate >= 0) & (rate < jnp.inf) for rate in rates]
        true = [jnp.where(valid, rate, 0) for valid, rate in zip(is_valid, rates, strict=True)]
        simulated = [self._forcing.simulated(rate, len(rate)) for rate in true]
        fault = jnp.where(jnp.concatenate(is_valid).all(0), 0, jnp.nan)
        return _Rates(*lax.optimization_barrier((jnp.concatenate(true), jnp.concatenate(simulated), fault)))

    def _jump(self, walk: Walk, state: State, time: Array, number: Array, is_due: Array, rates: _Rates) -> State:
        fires = is_due & (rates.simulated > 0)
        if self._races:
            finishes = lax.optimization_barrier(-jnp.log1p(-uniform(self._races(number)[1])) / rates.simulated)
            fires &= finishes == finishes.min(0)
        y = state.y
        log_weight = state.log_weight + jnp.where(fires, log_ratio(rates.true, rates.simulated), 0).sum(0)
        for term, marks, first in zip(self._terms, self._marks, self._edges, strict=False):
            mark = lax.optimization_barrier(marks(number))
            own = fires[first : first + term.clocks]
            y += jnp.where(own, walk.at.read(term.size, time, state.y, z=mark.value), 0)
            if mark.log_weight is not None:
                log_weight += jnp.where(own, mark.log_weight, 0).sum(0)
        return state._replace(y=y, log_weight=log_weight)


class MarkovClock(_MergedClock):
    """For intensities that change only at jumps. The times are exact, and the same on every level.

    An exponential wait has no memory, so each segment draws a new one.
    """

    ends_segments = True

    @staticmethod
    def steps(segments: float, cells: int, jumps: float) -> float:
        return (segments + busiest(jumps)) * (cells + 1)

    def wait(self, walk: Walk, state: State, segment: Array, now: Array) -> Array:
        total = self._rates(walk, walk.time(now), state.y).simulated.sum(0)
        return jnp.where(total > 0, self._threshold(segment) / total, jnp.inf)

    def arrive(self, walk: Walk, state: State, segment: Array, end: Array, length: Array, is_due: Array) -> State:
        rates = self._rates(walk, walk.time(end), state.y)
        state = state._replace(log_weight=state.log_weight + rates.excess * length + rates.fault)
        return self._jump(walk, state, walk.time(end), segment, is_due, rates)


class _Hazard(NamedTuple):
    """How much more intensity must be integrated before the next jump, and how many have come."""

    threshold: Array
    jumps: Array


class _Parabola(NamedTuple):
    """The one with these heights at 0, 1/2 and 1."""

    first: Array
    middle: Array
    last: Array

    @property
    def _slope(self) -> Array:
        return 4 * self.middle - 3 * self.first - self.last

    @property
    def _curve(self) -> Array:
        return 2 * (self.first + self.last) - 4 * self.middle

    def integral(self, end: Array | float) -> Array:
        return end * (self.first + end * (self._slope / 2 + end * self._curve / 3))

    def reaches(self, area: Array) -> Array:
        """Where in [0, 1] the integral is this large: a line with the same whole area gives a start for Newton."""
        low = 2 * self.integral(1) * (self.first + 1e-15) / (self.first + self.last + 2e-15)
        rise = 2 * (self.integral(1) - low)
        place = jnp.minimum(2 * area / (low + root(low**2 + 2 * rise * area) + 1e-30), 1)
        for _ in range(2):
            height = self.first + place * (self._slope + place * self._curve)
            # Where an intensity switches, the parabola dips below zero, and any place in the cell will do.
            better = place - (self.integral(place) - area) / height
            place = jnp.where((height > 0) & (better >= 0) & (better <= 1), better, place)
        return place


class HazardClock(_MergedClock):
    """For intensities that move between jumps. Their total is a parabola over what is left of each cell.

    The k-th jump has the k-th threshold and mark, so that levels follow each other.
    """

    is_exact = False

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        super().__init__(terms, noise, setting, drivers)
        self._normals = normal_stream(noise, drivers, 0)
        self._paths = noise.paths

    @staticmethod
    def steps(segments: float, cells: int, jumps: float) -> float:
        return 3 * segments * cells * (1 + busiest(jumps / segments / cells)) + 12 * jumps

    def start(self) -> _Hazard:
        return _Hazard(self._threshold(0), jnp.zeros(self._paths, jnp.int32))

    def cross(self, walk: Walk, state: State, carried: _Hazard, cell: Cell) -> tuple[State, _Hazard]:
        def next_event(carry: tuple[State, _Hazard, Cell]) -> tuple[State, _Hazard, Cell]:
            state, hazard, rest = carry
            time = walk.time(rest.begin + walk.offset * rest.length)
            at_end = lax.optimization_barrier(walk.move(state, rest))
            first = self._rates(walk, time, state.y)
            last = self._rates(walk, time, at_end.y)
            middle = _Rates(*((start + end) / 2 for start, end in zip(first, last, strict=True)))
            if walk.has_midpoints:
                # Half of the increment, over half of the time.
                halfway = walk.move(state, Cell(rest.begin, rest.length / 2, rest.draws * 0.5**0.5))
                middle = self._rates(walk, time, halfway.y)
            nodes = first, middle, last
            intensity = _Parabola(*(rates.simulated.sum(0) * rest.length for rates in nodes))
            whole = intensity.integral(1)
            # One path past the limit spoils the whole call, so the others need not run up to it too.
            is_due = (hazard.threshold < whole) & (largest(hazard.jumps) < MOST_JUMPS)
            share = lax.optimization_barrier(jnp.where(is_due, intensity.reaches(hazard.threshold), 1))
            length = share * rest.length
            # Only the start has surely been reached, so only its intensity can be at fault.
            excess = _Parabola(*(rates.excess * rest.length for rates in nodes)).integral(share) + first.fault

            def jump() -> tuple[State, _Hazard, Array]:
                draws, later = split_normal(rest.draws, share, self._normals(hazard.jumps))
                moved = lax.optimization_barrier(walk.move(state, Cell(rest.begin, length, draws)))
                then = walk.time(rest.begin + length)
                jumped = self._jump(walk, moved, then, hazard.jumps, is_due, self._rates(walk, then, moved.y))
                return jumped, _Hazard(self._threshold(hazard.jumps + 1), hazard.jumps + is_due), later

            state, renewed, later = lax.cond(anywhere(is_due), jump, lambda: (at_end, hazard, rest.draws))
            threshold = jnp.where(is_due, renewed.threshold, jnp.maximum(hazard.threshold - whole, 0))
            log_weight = jnp.where(renewed.jumps < MOST_JUMPS, state.log_weight + excess, jnp.inf)
            rest = Cell(rest.begin + length, rest.length - length, later)
            return state._replace(log_weight=log_weight), _Hazard(threshold, renewed.jumps), rest

        zeros = jnp.zeros(self._paths)
        start = state, carried, Cell(cell.begin + zeros, cell.length + zeros, cell.draws)
        state, carried, _ = lax.while_loop(lambda carry: anywhere(carry[2].length > 0), next_event, start)
        return state, carried
