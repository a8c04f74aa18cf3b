"""Paths that are followed through time, for coefficients that depend on the state.

A path is cut into segments at the knots of the timeline, and at its jumps where their times are known in advance.
Level l has 2^l equal cells in each segment, so that every level refines every part of the path. A `Flow` takes the
state through a cell, and a `JumpProcess` places the jumps. If both are exact, a segment is one cell, with no bias.

Coefficients are read at a random time in each cell. With a fixed time, a breakpoint that is not a knot could give
the same wrong answer on several levels, and its bias would go unmeasured.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import STATIC, Float, pytree
from ..._core.variates import uniform
from ..bridge import BRIDGE_DRAWS, MAX_LEVEL, BrownianBridge, normal_stream, split_normal
from ..events.barriers import Barrier
from ..events.watch import Watch
from ..flows.exponential import ExponentialFlow
from ..flows.flow import Flow, JumpTimes
from ..flows.flow_choice import choose_flow
from ..jumps.counts import busiest
from ..jumps.jump_choice import choose_coordinate_clocks, choose_merged_clock, choose_sum
from ..jumps.process import JUMP_DRAWS, MOST_JUMPS, Cell, JumpProcess, Walk
from ..jumps.summed import MOST_DECAYING_DRAWS, SummedJumps, mark_draws
from ..lockstep import anywhere
from ..model_structure import Structure
from ..noise import Noise
from ..state import Coefficients, Interval, Setting, State
from ..timeline import inside
from ..traced_model import Term
from .scheme import Advance, Scheme, SobolDraws

# No segment is longer than the time in which this many jumps are expected. Otherwise the few long waits would
# decide how many cells every segment needs.
_JUMPS_IN_LONGEST = 3
# Below these dimensions, one merged clock costs less than a clock for each coordinate.
_FEWEST_APART = 8
_FEWEST_APART_IF_EXACT = 32


@pytree
@dataclass(frozen=True, eq=False)
class Stepped(Scheme):
    """`sums` has, for each term, the class that adds it up at the end, or None if the `process` places its jumps.

    `longest` is the length of time that no segment exceeds.
    """

    flow: Flow
    barriers: tuple[Barrier, ...]
    longest: Float[np.ndarray, ""]
    process: type[JumpProcess] = field(metadata=STATIC)
    sums: tuple[type[SummedJumps] | None, ...] = field(metadata=STATIC)
    # Each coordinate's path depends on its own start alone, with a derivative that stays moderate.
    has_separate_paths: bool = field(metadata=STATIC)
    # Every other segment ends at a random time. Paths with little noise would else all step over the same window in x.
    has_random_cuts: bool = field(metadata=STATIC)

    @classmethod
    def for_model(cls, structure: Structure) -> Self:
        """It applies to every model."""
        model = structure.model
        sums = tuple(choose_sum(structure, term) for term in model.terms)
        placed = [term for term, kind in zip(model.terms, sums, strict=True) if kind is None]
        process = choose_merged_clock(structure, placed)
        flow = choose_flow(structure, JumpTimes(are_exact=process.is_exact, end_segments=process.ends_segments))
        fewest = _FEWEST_APART_IF_EXACT if flow.is_exact and process.is_exact else _FEWEST_APART
        # Coordinates that keep their own times need a step that moves each by itself.
        if model.dimension >= fewest and type(flow) is ExponentialFlow:
            apart = choose_coordinate_clocks(structure, placed)
            process = process if apart is None else apart
        barriers = tuple(Barrier.of(structure, action) for action in model.contract.barriers)
        return cls(
            model,
            flow,
            barriers,
            longest=model.knots[-1],
            process=process,
            sums=sums,
            has_separate_paths=structure.has_separate_paths,
            has_random_cuts=structure.may_have_windows or any(barrier.may_be_skipped for barrier in barriers),
        )

    @property
    def is_exact(self) -> bool:
        return self.flow.is_exact and self.process.is_exact and all(barrier.is_exact for barrier in self.barriers)

    @property
    def extrapolation(self) -> float:
        if self.flow.weak_order is None:
            return 0
        order = 1 if self.model.terms_with_sampled_compensator or self.barriers else self.flow.weak_order
        return 1 / (2**order - 1)

    @property
    def drivers(self) -> int:
        return self.flow.drivers

    @property
    def width(self) -> int:
        windows = [term.window // 8 if kind else 4 for term, kind in zip(self.model.terms, self.sums, strict=True)]
        return max([self.flow.width, *windows, *(math.prod(barrier.margins.shape) for barrier in self.barriers)])

    @property
    def longest_step(self) -> float:
        """On level 0."""
        return min(float(self.longest), float(self.model.contract.gaps.max()))

    @property
    def has_segments(self) -> bool:
        return self.process.ends_segments or self.has_random_cuts or len(self.model.knots) > 2

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        return _Realisation(self, noise, setting).advance

    def alternatives(self, advance: Advance, state: State, t: Array, spans: list[Array]) -> list[State]:
        if len(spans) == 1:
            return super().alternatives(advance, state, t, spans)
        # A loop, so that the steps are compiled once.
        states = lax.map(lambda span: advance(state, Interval(t, span)), jnp.stack(jnp.broadcast_arrays(*spans)))
        ends = [jax.tree.map(operator.itemgetter(index), states) for index in range(len(spans))]
        return [_with_start(end, state) for end in ends]

    def differentiable(self, states: Callable[[Array], list[State]], x: Array) -> list[State]:
        # Reverse mode cannot pass through the loops. The Jacobian is diagonal, so one forward derivative gives it all.
        fixed = lax.stop_gradient(x)
        ends, tangents = jax.jvp(states, (fixed,), (jnp.ones_like(x),))
        pairs = zip(ends, tangents, strict=True)
        return [end._replace(x=x, y=end.y + tangent.y * (x - fixed)) for end, tangent in pairs]

    def moves_smoothly_with(self, name: str) -> bool:
        return name == "x" and self.has_separate_paths

    def paths_at_once(self, width: int) -> float:
        # All wait for the path with the most jumps, and a call is never shorter than one such set of paths.
        return min(2**14 / width, 1024)

    def draws(self) -> SobolDraws:
        def for_term(term: Term, is_summed: bool) -> int:
            # A count and then marks and times, or else thresholds, races and marks.
            return 1 + 2 * min(mark_draws(term), MOST_DECAYING_DRAWS) if is_summed else 3 * JUMP_DRAWS

        within_segments = 0 if self.is_exact else BRIDGE_DRAWS
        between_segments = JUMP_DRAWS if self.has_segments else 0
        jumps = [for_term(term, kind is not None) for term, kind in zip(self.model.terms, self.sums, strict=True)]
        return SobolDraws(1 + within_segments + between_segments, jumps)

    @property
    def segments_for_each_stop(self) -> int:
        return 2 if self.has_random_cuts else 1

    def _ending(self, jumps: list[float]) -> float:
        """How many of these jumps end a segment."""
        terms = zip(self.model.terms, self.sums, jumps, strict=True)
        return sum(count for term, kind, count in terms if kind is None and not self.process.clocks_in_cells(term))

    def _cutting(self, jumps: list[float]) -> float:
        """How many of these jumps cut the steps of one coordinate."""
        terms = zip(self.model.terms, self.sums, jumps, strict=True)
        return sum(count / term.clocks * self.process.clocks_in_cells(term) for term, kind, count in terms if not kind)

    def segments(self, jumps: list[float]) -> float:
        return self.model.pieces_in_interval + self._ending(jumps)

    def for_jumps(self, jumps: list[float], span: float) -> Self:
        parts = max(self.model.pieces, self._ending(jumps) / _JUMPS_IN_LONGEST)
        longest = span / parts if parts > 1 and not self.is_exact else self.model.knots[-1]
        return replace(self, longest=np.asarray(longest, self.model.knots.dtype))

    def cost(self, level: int, group: int, width: int, jumps: list[float]) -> float:
        segments = (1.3 * self.model.pieces_in_interval - 0.3) * self.segments_for_each_stop + busiest(
            self._ending(jumps)
        )
        steps = segments * 2**level
        if not self.process.is_exact:
            steps = 3 * steps * (1 + busiest(self._cutting(jumps) / steps)) + 12 * self._cutting(jumps)
        steps += 1 + (segments if self.process.ends_segments else 0)
        terms = zip(self.model.terms, self.sums, jumps, strict=True)
        visits = sum(1 + busiest(count / term.clocks) for term, kind, count in terms if kind)
        watching = sum(6 + 3 * math.prod(barrier.margins.shape) for barrier in self.barriers if barrier.variances)
        return steps * (self.flow.cost(width) + watching) + 2.5 * (self.model.dimension + 2) * visits


def _with_start(end: State, start: State) -> State:
    """Unless an event can have changed it, x is the one from before a loop, which XLA knows more about."""
    return end._replace(x=start.x) if start.account is None else end


class _Progress(NamedTuple):
    """How far paths have come. `now` is a share of the interval, and `piece` the piece of the timeline."""

    state: State
    segment: Array
    now: Array
    piece: Array
    # The Brownian increment over the rest of the interval, at variance one.
    rest: Array
    # What the jump process carries, and the Brownian bridge's stack if there is a bridge.
    clock: object
    stack: Any


class _Realisation:
    """The noise of one interval. The increment of the whole of it comes first, and so has the best dimensions."""

    def __init__(self, scheme: Stepped, noise: Noise, setting: Setting) -> None:
        model = scheme.model
        drivers = scheme.flow.drivers
        kinds = list(zip(model.terms, scheme.sums, strict=True))
        self.scheme = scheme
        self.setting = setting
        self.paths = noise.paths
        self.whole = normal_stream(noise, drivers, 1)(0) if setting.leg is None else setting.leg.increment
        if setting.probe is not None:
            self.whole = setting.probe.applied(self.whole)
        self.sums = [kind(term, noise, setting) for term, kind in kinds if kind]
        self.process = scheme.process([term for term, kind in kinds if kind is None], noise, setting, drivers)
        self.watch = Watch(scheme.barriers, noise)
        # These split the increment over the rest of the interval at the end of each segment.
        self.splits = normal_stream(noise, drivers if scheme.has_segments else 0, JUMP_DRAWS)
        self.bridge = None
        if not scheme.is_exact:
            segments = JUMP_DRAWS if scheme.has_segments else 1
            self.bridge = BrownianBridge(noise, drivers, setting.level, setting.antithetic, segments)
        sampled = model.terms_with_sampled_compensator
        self.compensator_marks = [term.mark_stream(noise, setting.parameters, 0) for term in sampled]
        self.offset = uniform(noise.take(1).lead)
        self.cut = uniform(noise.take(1).lead) if scheme.has_random_cuts else None

    def advance(self, start: State, interval: Interval) -> State:
        knots = self.scheme.model.knots
        at = Coefficients(self.scheme.model, self.setting.parameters, start.x).seeing(start)
        differs_by_path = self.process.ends_segments or self.scheme.has_random_cuts
        now = jnp.zeros(self.paths if differs_by_path else len(interval.span))
        piece = jnp.full(len(now), jnp.clip((knots <= interval.t).sum() - 1, 0, len(knots) - 2), jnp.int32)
        stack = None if self.bridge is None else self.bridge.empty_stack
        progress = _Progress(
            self.watch.begun(start.for_each(self.paths)),
            jnp.int32(0),
            now,
            piece,
            self.whole,
            self.process.start(),
            stack,
        )
        if self.scheme.has_segments:
            state = self._segments(at, interval, progress)
        else:
            walk = self._walk(at, interval, piece)
            state = self._cells(walk, interval, progress, Cell(now, now + 1, self.whole)).state
        for jumps in self.sums:
            state = jumps.add(state, interval.span, self.scheme.flow.diagonal(at, interval.t, state.y))
        # A state that is not finite must show, also behind a payoff that only compares it.
        return _with_start(state._replace(log_weight=state.log_weight + 0 * state.y.sum(0), carried=None), start)

    def _walk(self, at: Coefficients, interval: Interval, piece: Array) -> Walk:
        knots = self.scheme.model.knots

        def time(share: Array) -> Array:
            t = interval.t + share * interval.span
            return inside(t, knots[piece], knots[piece + 1]) if len(knots) > 2 else t

        return Walk(self.scheme.flow, at, interval.span, self.offset, time, self.watch, self._crowding(interval, piece))

    def _crowding(self, interval: Interval, piece: Array) -> Array | float:
        """However short a piece is, it gets half of an equal share of the forced jumps."""
        knots = self.scheme.model.knots
        if len(knots) == 2:
            return 1.0
        end = interval.t + interval.span
        length = jnp.minimum(knots[piece + 1], end) - jnp.maximum(knots[piece], interval.t)
        pieces = 1 + ((knots[:, None] > interval.t) & (knots[:, None] < jnp.minimum(end, knots[-1]))).sum(0)
        return jnp.where(length > 0, jnp.maximum(interval.span / (2 * pieces * length), 1), 1)

    def _cells(self, walk: Walk, interval: Interval, progress: _Progress, segment: Cell) -> _Progress:
        bridge = self.bridge
        if bridge is None:
            return progress._replace(state=walk.move(progress.state, segment))
        cells = 1 << self.setting.level
        length = segment.length / cells

        def cross(index: Array, progress: _Progress) -> _Progress:
            increments, stack = bridge.increments(progress.segment, index, progress.stack)
            cell = Cell(segment.begin + index * length, length, increments * jnp.sqrt(1.0 * cells))
            number = (progress.segment << MAX_LEVEL | index).astype(jnp.uint32)
            at = walk.at._replace(
                compensator_marks=tuple(marks(number, progress.state.memory).value for marks in self.compensator_marks)
            )
            here = self._walk(at, interval, progress.piece)
            state, clock = self.process.cross(here, progress.state, progress.clock, cell)
            return progress._replace(state=state, clock=clock, stack=stack)

        start = progress._replace(stack=progress.stack.at[0].set(segment.draws))
        return lax.fori_loop(jnp.int32(0), cells, cross, start)

    def _next_stop(self, interval: Interval, progress: _Progress) -> tuple[Array, Array]:
        """Where a segment ends if no jump comes first, and where its piece does."""
        knots = self.scheme.model.knots
        span = jnp.maximum(interval.span, 1e-30)
        piece_end = jnp.ones(1)
        if len(knots) > 2:
            knot = knots[progress.piece + 1]
            piece_end = jnp.where(knot < knots[-1], jnp.clip((knot - interval.t) / span, progress.now, 1), 1)
        left = piece_end - progress.now
        parts = jnp.ceil(0.999 * left * span / self.scheme.longest)
        stop = jnp.where(parts > 1, progress.now + left / parts, piece_end)
        if self.cut is not None:
            stop = jnp.where(
                progress.segment % 2, stop, jnp.minimum(progress.now + self.cut * left / jnp.maximum(parts, 1), stop)
            )
        return stop, piece_end

    def _segments(self, at: Coefficients, interval: Interval, progress: _Progress) -> State:
        pieces = len(self.scheme.model.knots) - 1
        most = (MOST_JUMPS + MOST_JUMPS // _JUMPS_IN_LONGEST + 2 * pieces) * self.scheme.segments_for_each_stop

        def segment(progress: _Progress) -> _Progress:
            now = progress.now
            walk = self._walk(at, interval, progress.piece)
            stop, piece_end = self._next_stop(interval, progress)
            wait = self.process.wait(walk, progress.state, progress.segment, now)
            is_due = wait < stop - now
            end = lax.optimization_barrier(jnp.where(is_due, jnp.minimum(now + wait, stop), stop))
            share = jnp.minimum((end - now) / jnp.maximum(1 - now, 1e-30), 1)
            draws, rest = split_normal(progress.rest, share, self.splits(progress.segment))
            progress = self._cells(walk, interval, progress, Cell(now, end - now, draws))
            state = self.process.arrive(walk, progress.state, progress.segment, end, end - now, is_due)
            piece = jnp.minimum(progress.piece + ((end >= piece_end) & (end < 1)), pieces - 1)
            return progress._replace(state=state, segment=progress.segment + 1, now=end, piece=piece, rest=rest)

        def goes_on(progress: _Progress) -> Array:
            return anywhere(progress.now < 1) & (progress.segment < most)

        progress = lax.while_loop(goes_on, segment, progress)
        return progress.state._replace(log_weight=jnp.where(progress.now < 1, jnp.inf, progress.state.log_weight))
