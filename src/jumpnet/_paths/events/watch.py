"""Watching barriers during a step, by the Brownian bridge between its ends (Gobet, 2000).

A margin that goes from a > 0 to b > 0 in a time h, with variance v for a unit of time, has touched zero on the way
with probability exp(-2 a b / (v h)). A barrier that stops takes that share of the path's survival, which adds no
noise. One that sets memory is hit when the sum of -log(1 - p) over the steps passes an Exp(1) draw, so that levels
follow each other. A jump across a barrier shows at the start of the next step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.variates import normal, uniform
from ..noise import Noise
from ..state import Coefficients, State
from .actions import enact, occur
from .barriers import Barrier
from .margins import nearest

# How far past a barrier a hit may be put, as shares of the margins at the ends of its step.
_OVERSHOOTS = (0, 1e-6, 1e-4, 1e-2, 1)


class _Countdown(NamedTuple):
    """How much more hazard must pass before a barrier's next hit, and how many hits have come."""

    threshold: Array
    hits: Array


class Stretch(NamedTuple):
    """The two ends of a step with no jump in it, and its length."""

    before: State
    after: State
    begin: Array
    end: Array
    h: Array


class Watch:
    """It holds the noise of one realisation."""

    def __init__(self, barriers: Sequence[Barrier], noise: Noise) -> None:
        self.barriers = barriers
        self._streams = {each.action.index: noise.stream(1, 1) for each in barriers if not each.action.stops}
        # Each step's payment is weighted by its own chance, so one draw of the hit's time serves them all.
        self._hit_time_bits = noise.take(2, lead=False).bulk if any(each.draws_hit_time for each in barriers) else None

    def _threshold(self, index: int, hits: Array | int) -> Array:
        return -jnp.log(uniform(self._streams[index](hits).lead))

    def begun(self, state: State) -> State:
        thresholds = {index: self._threshold(index, 0) for index in self._streams}
        countdowns = {index: _Countdown(each, jnp.zeros(each.shape, jnp.int32)) for index, each in thresholds.items()}
        return state._replace(carried=countdowns)

    def over(self, at: Coefficients, stretch: Stretch) -> State:
        """The state after the step, with what the barriers did on the way."""
        for barrier in self.barriers:
            stretch = stretch._replace(after=self._watched(barrier, at.seeing(stretch.after), stretch))
        return stretch.after

    def _watched(self, barrier: Barrier, at: Coefficients, stretch: Stretch) -> State:
        action = barrier.action
        state = stretch.after
        first = at.read(barrier.margins, stretch.begin, stretch.before.y)
        last = at.read(barrier.margins, stretch.end, state.y)
        first, last = lax.optimization_barrier((first, last))
        chance = jnp.where(stretch.h > 0, _chance(barrier, at, stretch, first, last), 0)
        if not action.stops:
            chance, state = self._drawn(action.index, state, chance)
        first, last = nearest(first), nearest(last)
        # A path that comes back is reflected, so that it crosses on a straight line.
        share = first / (first + jnp.abs(last))
        if barrier.draws_hit_time:
            share = self._first_passage(barrier, at, stretch, first, jnp.abs(last))
        time, hit = _hit(barrier, at, stretch._replace(after=state), first, last, share)
        hit = enact(action, at.parameters, hit, at.model.position(hit.x, hit.y), time, chance)
        state = state._replace(account=hit.account)
        if action.stops or not action.effects_use("t", "x"):
            return state
        # Memory that follows the state, as a running maximum does, goes on changing after the hit.
        return occur(action, at.model, at.parameters, stretch.end, stretch.h > 0, state)

    def _first_passage(self, barrier: Barrier, at: Coefficients, stretch: Stretch, a: Array, b: Array) -> Array:
        """The share s of the step at which a Brownian bridge from a to -b first reaches zero.

        s / (1 - s) is inverse Gaussian, with the mean a / b and the shape a^2 / (v h). It is drawn as one of the two
        roots that a squared normal gives (Michael, Schucany and Haas, 1976).
        """
        assert barrier.variances is not None and self._hit_time_bits is not None
        variance = jnp.nan_to_num(at.read(barrier.variances, stretch.begin, stretch.before.y)).max((0, 1))
        q = normal(self._hit_time_bits[0]) ** 2 * variance * stretch.h / (2 * a)
        c = b + q + jnp.sqrt(q * (q + 2 * b))
        return jnp.where(uniform(self._hit_time_bits[1]) * (c + b) <= c, a / (a + c), a / (a + b * (b / c)))

    def _drawn(self, index: int, state: State, chance: Array) -> tuple[Array, State]:
        """Whether the barrier is hit, and the state with its countdown moved on."""
        threshold, hits = state.carried[index]
        threshold += jnp.log1p(-chance)
        is_hit = threshold < 0
        countdown = _Countdown(jnp.where(is_hit, self._threshold(index, hits + 1), threshold), hits + is_hit)
        return is_hit, state._replace(carried=state.carried | {index: countdown})


def _chance(barrier: Barrier, at: Coefficients, stretch: Stretch, first: Array, last: Array) -> Array:
    """Rows are taken to be independent, and a row to be as likely as its least likely margin."""
    chances = ((first < 0) | (last < 0)) * 1.0
    if barrier.variances is not None:
        early = at.read(barrier.variances, stretch.begin, stretch.before.y)
        late = at.read(barrier.variances, stretch.end, stretch.after.y)
        exponent = 4 * first * last / ((early + late) * stretch.h)
        # With no noise, or behind a gate, it is NaN.
        chances = jnp.maximum(chances, jnp.where(exponent >= 0, jnp.exp(-exponent), 0))
    by_row = chances.min(1)
    return by_row[0] if len(by_row) == 1 else 1 - (1 - lax.optimization_barrier(by_row)).prod(0)


def _hit(
    barrier: Barrier, at: Coefficients, stretch: Stretch, first: Array, last: Array, share: Array
) -> tuple[Array, State]:
    """The time and the state at a hit after this share of the step, or at once if the `first` margin is not above 0."""
    before, after, begin, end, _ = stretch
    share = jnp.where(first <= 0, 0, jnp.where(share > 0, share, 1))
    time = begin + share * (end - begin)
    y = before.y + share * (after.y - before.y)
    if barrier.action.effects_use("x"):
        along_path = (after.y - before.y) / (first - last)
        approach = along_path if barrier.approach is None else at.read(barrier.approach, time, y)
        y = jnp.where(first < 0, y, _landed(barrier, at, time, y, approach, first + jnp.abs(last)))
    log_discount = before.log_discount + share * (after.log_discount - before.log_discount)
    return time, after._replace(y=y, log_discount=log_discount)


def _landed(barrier: Barrier, at: Coefficients, time: Array, y: Array, approach: Array, scale: Array) -> Array:
    """From y onto the barrier, and as little past it as makes the condition hold in spite of rounding.

    A comparison in `pay` or `set` can then tell which barrier was hit.
    """
    assert barrier.action.when is not None
    margin = nearest(at.read(barrier.margins, time, y))

    def past(overshoot: float) -> Array:
        shift = (margin + overshoot * scale) * approach
        return y + jnp.where(jnp.abs(shift) < jnp.inf, shift, 0)

    landed = past(0)
    for trial in lax.optimization_barrier([past(overshoot) for overshoot in reversed(_OVERSHOOTS)]):
        landed = jnp.where(at.read(barrier.action.when, time, trial) != 0, trial, landed)
    return landed
