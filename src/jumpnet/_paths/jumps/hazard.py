"""Clocks whose jumps are found while a cell is crossed, since the intensity is not known in advance."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.variates import correlate, normal, root, uniform
from ..bridge import normal_stream, split_normal
from ..lockstep import anywhere, largest
from ..noise import Noise
from ..state import Setting, State
from ..traced_model import Term
from .clocks import Intensities, MarkovClock, MergedClock, by_path
from .process import JUMP_DRAWS, MOST_JUMPS, Cell, JumpProcess, Walk


class _Hazard(NamedTuple):
    """How much more intensity must be integrated before the next jump, and how many have come."""

    threshold: Array
    jumps: Array


class _Crossing(NamedTuple):
    """Paths on their way through a cell, with the `rest` of it."""

    state: State
    hazard: _Hazard
    rest: Cell


class _Outcome(NamedTuple):
    """Paths at their next jump, or else at the end of the cell."""

    state: State
    hazard: _Hazard
    # The share of what was left of the cell that has passed, and the Brownian increment over the remainder.
    share: Array
    later: Array


class _Parabola(NamedTuple):
    """The one with these heights at 0, 1/2 and 1. Its integral over [0, 1] is Simpson's rule."""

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


class HazardClock(MergedClock):
    """For intensities that move between jumps. Their total is a parabola over what is left of each cell.

    The k-th jump has the k-th threshold and mark, so that levels follow each other.
    """

    is_exact = False

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        self._drivers = drivers
        super().__init__(terms, noise, setting, drivers)

    @staticmethod
    def clocks_in_cells(term: Term) -> int:
        return term.clocks

    def _take_noise(self, noise: Noise) -> None:
        super()._take_noise(noise)
        self._normals = normal_stream(noise, self._drivers, 0)

    def _move(self, walk: Walk, state: State, cell: Cell) -> State:
        return walk.move(state, cell)

    def start(self) -> _Hazard:
        threshold = self._threshold(0)
        return _Hazard(threshold, jnp.zeros(threshold.shape, jnp.int32))

    def _nodes(
        self, walk: Walk, state: State, at_end: State, cell: Cell
    ) -> tuple[Intensities, Intensities, Intensities]:
        """The rates at the start, the middle and the end of a cell, if no jump comes."""
        time = walk.time_in(cell)
        first = self._rates(walk, time, state)
        last = self._rates(walk, time, at_end)
        if walk.flow.weak_order != 2:
            return first, Intensities(*((start + end) / 2 for start, end in zip(first, last, strict=True))), last
        # Under constant noise, half of the increment over half of the time leads to the mean state there.
        halfway = self._move(walk, state, Cell(cell.begin, cell.length / 2, cell.draws * 0.5**0.5))
        return first, self._rates(walk, time, halfway), last

    def cross(self, walk: Walk, state: State, carried: _Hazard, cell: Cell) -> tuple[State, _Hazard]:
        def next_event(crossing: _Crossing) -> _Crossing:
            state, hazard, rest = crossing
            at_end = lax.optimization_barrier(self._move(walk, state, rest))
            nodes = self._nodes(walk, state, at_end, rest)
            intensity = _Parabola(*(rates.simulated.sum(0) * rest.length for rates in nodes))
            whole = intensity.integral(1)
            # One path past the limit spoils the whole call, so the others need not run up to it too.
            is_due = (hazard.threshold < whole) & (largest(hazard.jumps) < MOST_JUMPS)

            def jump() -> _Outcome:
                share = lax.optimization_barrier(jnp.where(is_due, intensity.reaches(hazard.threshold), 1))
                draws = later = rest.draws
                if self._drivers:
                    draws, later = split_normal(rest.draws, share, self._normals(hazard.jumps))
                moved = lax.optimization_barrier(self._move(walk, state, Cell(rest.begin, share * rest.length, draws)))
                then = walk.time(rest.begin + share * rest.length)
                jumped = self._jump(walk, moved, then, hazard.jumps, is_due, self._rates(walk, then, moved))
                renewed = _Hazard(self._threshold(hazard.jumps + 1), hazard.jumps + is_due)
                return _Outcome(jumped, renewed, share, later)

            def pass_through() -> _Outcome:
                return _Outcome(at_end, hazard, jnp.ones_like(rest.length), rest.draws)

            state, renewed, share, later = lax.cond(anywhere(is_due), jump, pass_through)
            threshold = jnp.where(is_due, renewed.threshold, jnp.maximum(hazard.threshold - whole, 0))
            excess = _Parabola(*(rates.excess * rest.length for rates in nodes)).integral(share)
            # Only the start has surely been reached, so only its intensity can be at fault.
            gained = by_path(jnp.where(renewed.jumps < MOST_JUMPS, excess, jnp.inf)) + nodes[0].fault
            length = share * rest.length
            rest = Cell(rest.begin + length, rest.length - length, later)
            state = state._replace(log_weight=state.log_weight + gained)
            return _Crossing(state, _Hazard(threshold, renewed.jumps), rest)

        zeros = jnp.zeros_like(carried.threshold)
        start = _Crossing(state, carried, Cell(cell.begin + zeros, cell.length + zeros, cell.draws))
        end = lax.while_loop(lambda crossing: anywhere(crossing.rest.length > 0), next_event, start)
        return end.state, end.hazard


class CoordinateClocks(HazardClock):
    """A `HazardClock` for each coordinate, for own clocks whose jumps only their own coordinate notices.

    On one merged clock, every coordinate would take a step for every jump of any other, which costs d^2. Here each
    keeps its own time within a cell. The cell's increments are correlated, and how each is split is not.
    """

    @staticmethod
    def clocks_in_cells(term: Term) -> int:
        return 1

    def _take_noise(self, noise: Noise) -> None:
        d = self._terms[0].clocks
        self._thresholds = noise.stream(d, JUMP_DRAWS // 3, lead=False)
        self._term_races = [noise.stream(d, 0, lead=False) for _ in self._terms]
        bits = noise.stream(d, 0, lead=False)
        self._normals = lambda number: normal(bits(number).bulk)

    def _threshold(self, number: Array | int) -> Array:
        return -jnp.log(uniform(self._thresholds(number).bulk))

    def _race_bits(self, number: Array) -> Array | None:
        return jnp.stack([bits(number).bulk for bits in self._term_races]) if len(self._terms) > 1 else None

    def _as_rivals(self, by_term: list[Array]) -> Array:
        return jnp.stack(by_term)

    def _by_term(self, rivals: Array) -> list[Array]:
        return list(rivals)

    def _move(self, walk: Walk, state: State, cell: Cell) -> State:
        return state._replace(y=walk.move(state, cell).y)

    def cross(self, walk: Walk, state: State, carried: _Hazard, cell: Cell) -> tuple[State, _Hazard]:
        at = walk.at
        time = walk.time_in(cell)
        if self._drivers:
            cell = cell._replace(draws=correlate(at.model.correlation(**at.parameters), cell.draws))
        apart = walk._replace(at=at.without_correlation(), time=lambda _: time)
        state, carried = super().cross(apart, state, carried, cell)
        log_discount = state.log_discount - cell.length * walk.span * at.discount(time, state.y)
        return state._replace(log_discount=log_discount), carried


class CommonAndCoordinateClocks(JumpProcess):
    """`CoordinateClocks`, between the jumps of shared clocks whose intensities are constant."""

    ends_segments = True
    is_exact = False

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        self._common = MarkovClock([term for term in terms if term.clocks == 1], noise, setting, drivers)
        self._own = CoordinateClocks([term for term in terms if term.clocks > 1], noise, setting, drivers)

    @staticmethod
    def clocks_in_cells(term: Term) -> int:
        return 1 if term.clocks > 1 else 0

    def start(self) -> _Hazard:
        return self._own.start()

    def wait(self, walk: Walk, state: State, segment: Array, now: Array) -> Array:
        return self._common.wait(walk, state, segment, now)

    def cross(self, walk: Walk, state: State, carried: _Hazard, cell: Cell) -> tuple[State, _Hazard]:
        return self._own.cross(walk, state, carried, cell)

    def arrive(self, walk: Walk, state: State, segment: Array, end: Array, length: Array, is_due: Array) -> State:
        return self._common.arrive(walk, state, segment, end, length, is_due)
