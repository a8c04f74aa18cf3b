"""One clock for all terms, so that each jump happens at its own time, in order.

The clock fires when the integral of the total intensity passes an Exp(1) draw. A race of exponentials then says
which term, and on own clocks which coordinate, has jumped (the first-reaction method; Gillespie, 1976).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.variates import uniform
from ..events.actions import occur
from ..noise import Noise
from ..state import Forcing, Setting, State
from ..traced_model import Term
from .counts import log_ratio
from .process import JUMP_DRAWS, JumpProcess, Walk


class Intensities(NamedTuple):
    """Expected jumps in the whole interval at the present intensities. The first axis holds the rivals in a race."""

    true: Array
    simulated: Array
    # Zero, or NaN for a path on which an intensity is negative or not finite.
    fault: Array

    @property
    def excess(self) -> Array:
        """The rate at which the log weight grows while no jump comes."""
        return (self.simulated - self.true).sum(0)


def by_path(values: Array) -> Array:
    """The sum over all axes but the last."""
    return values.reshape(-1, values.shape[-1]).sum(0)


class MergedClock(JumpProcess):
    """The thresholds, the race and the marks. A subclass says how the time of a jump is found."""

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        self._terms = terms
        self._forcing = setting.forcing
        self._take_noise(noise)
        self._marks = [term.mark_stream(noise, setting.parameters, 0 if term.action else JUMP_DRAWS) for term in terms]

    def _take_noise(self, noise: Noise) -> None:
        rivals = sum(term.clocks for term in self._terms)
        self._thresholds = noise.stream(1, JUMP_DRAWS)
        self._races = noise.stream(rivals, JUMP_DRAWS, lead=False) if rivals > 1 else None

    def _threshold(self, number: Array | int) -> Array:
        return -jnp.log(uniform(self._thresholds(number).lead))

    def _race_bits(self, number: Array) -> Array | None:
        return self._races(number).bulk if self._races else None

    def _as_rivals(self, by_term: list[Array]) -> Array:
        return jnp.concatenate(by_term)

    def _by_term(self, rivals: Array) -> list[Array]:
        return jnp.split(rivals, np.cumsum([term.clocks for term in self._terms])[:-1])

    def _rates(self, walk: Walk, time: Array, state: State) -> Intensities:
        rates = [walk.at.seeing(state).read(term.intensity, time, state.y) * walk.span for term in self._terms]
        if state.account is not None:
            # The others need not wait for the jumps of a path whose contract has ended.
            rates = [jnp.where(state.account.survival > 0, rate, 0) for rate in rates]
        paths = max(rate.shape[1] for rate in rates)
        rates = [jnp.broadcast_to(rate, (term.clocks, paths)) for term, rate in zip(self._terms, rates, strict=True)]
        is_valid = [(rate >= 0) & (rate < jnp.inf) for rate in rates]
        true = [jnp.where(valid, rate, 0) for valid, rate in zip(is_valid, rates, strict=True)]
        forcing = Forcing(self._forcing.least * walk.crowding)
        simulated = [forcing.simulated(rate, len(rate)) for rate in true]
        fault = jnp.where(jnp.concatenate(is_valid).all(0), 0, jnp.nan)
        return Intensities(*lax.optimization_barrier((self._as_rivals(true), self._as_rivals(simulated), fault)))

    def _jump(self, walk: Walk, state: State, time: Array, number: Array, is_due: Array, rates: Intensities) -> State:
        fires = is_due & (rates.simulated > 0)
        bits = self._race_bits(number)
        if bits is not None:
            finishes = lax.optimization_barrier(-jnp.log1p(-uniform(bits)) / rates.simulated)
            fires &= finishes == finishes.min(0)
        at = walk.at.seeing(state)
        y = state.y
        log_weight = state.log_weight + by_path(jnp.where(fires, log_ratio(rates.true, rates.simulated), 0))
        for term, marks, own in zip(self._terms, self._marks, self._by_term(fires), strict=True):
            if term.action is not None:
                continue
            mark = lax.optimization_barrier(marks(number, state.memory))
            y += jnp.where(own, at.read(term.size, time, state.y, z=mark.value), 0)
            if mark.log_weight is not None:
                log_weight += by_path(jnp.where(own, mark.log_weight, 0))
        state = state._replace(y=y, log_weight=log_weight)
        for term, own in zip(self._terms, self._by_term(fires), strict=True):
            if term.action is not None:
                state = occur(term.action, at.model, at.parameters, time, own[0], state)
        return state


class MarkovClock(MergedClock):
    """For intensities that change only at jumps. The times are exact, and the same on every level.

    An exponential wait has no memory, so each segment draws a new one.
    """

    ends_segments = True

    def wait(self, walk: Walk, state: State, segment: Array, now: Array) -> Array:
        total = self._rates(walk, walk.time(now), state).simulated.sum(0)
        return jnp.where(total > 0, self._threshold(segment) / total, jnp.inf)

    def arrive(self, walk: Walk, state: State, segment: Array, end: Array, length: Array, is_due: Array) -> State:
        rates = self._rates(walk, walk.time(end), state)
        state = state._replace(log_weight=state.log_weight + rates.excess * length + rates.fault)
        return self._jump(walk, state, walk.time(end), segment, is_due, rates)
