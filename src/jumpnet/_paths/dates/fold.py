"""A contract is a fold over its dates: cross a run of intervals, apply the events at its end, and go on."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..events.actions import occur
from ..lockstep import for_each_block, largest
from ..noise import Noise
from ..schemes.scheme import Scheme
from ..state import Account, Forcing, Interval, Leg, Setting, State
from ..traced_contract import Action, Contract, Dated
from ..traced_model import Model
from .date_bridge import DateBridge
from .itinerary import Itinerary

# From an interval's noise and setting, the interval, and the state at its start, to that at its end, and to whatever
# value has accrued on the way.
Cross = Callable[[Noise, Setting, Interval, State], tuple[State, Array | float]]


class _Carry(NamedTuple):
    state: State
    accrued: Array
    # What the `DateBridge` carries.
    rest: Array | None


def follow(
    scheme: Scheme, noise: Noise, setting: Setting, way: Itinerary[Array], x: Array, cross: Cross
) -> tuple[State, Array | float]:
    """The state at the end of the way from x, a column, and the value that has accrued."""
    model = scheme.model
    contract = model.contract
    whole = Interval(way.t, way.span[None])
    if not contract.actions:
        return cross(noise, setting, whole, State.at(x))
    start = _opened(model, setting.parameters, way, x).for_each(noise.paths, in_x=contract.moves_x)
    if len(contract.dates) == 1:
        state, accrued = cross(noise, setting, whole, start)
        return _settled(model, setting.parameters, way, state, jnp.int32(0)), accrued
    bridge = DateBridge(noise, scheme.drivers, contract, way, setting.probe)

    reads_x = any("x" in program.uses for program in model.dynamics)

    def step(run: Array, carry: _Carry) -> _Carry:
        begin, end = lax.dynamic_slice_in_dim(contract.runs, run, 2)
        increment, rest = bridge.increment(begin, end, carry.rest)
        leg = _leg(contract, way, begin, end, increment)
        interval = Interval(_start_time(contract, way, begin), leg.spans.sum(keepdims=True))
        # The jumps that are forced are for the whole path, or their weights would multiply with the dates.
        # Half are spread by length and half by number, so that a short interval has some.
        share = (interval.span[0] / jnp.maximum(way.span, 1e-30) + 1 / (way.last - way.first + 1)) / 2
        own = setting._replace(forcing=Forcing(setting.forcing.least * share), probe=None, leg=leg)
        state, gained = cross(noise.for_interval(begin, len(contract.dates)), own, interval, carry.state)
        state = state.held_if_ended(carry.state, in_y=reads_x)
        return _Carry(_settled(model, setting.parameters, way, state, end - 1), carry.accrued + gained, rest)

    first = for_each_block(_Carry(start, jnp.zeros(noise.paths), bridge.start))
    end = lax.fori_loop(*_crossed(contract.runs, way), step, first)
    return end.state.showing_nan(), end.accrued


def standing_still(model: Model, parameters: dict[str, Array], way: Itinerary[Array], x: Array) -> State:
    """The end of one path that only the events on dates move."""
    if not model.contract.actions:
        return State.at(x)

    def step(number: Array, state: State) -> State:
        return _settled(model, parameters, way, state, number)

    intervals = np.arange(len(model.contract.dates) + 1)
    return lax.fori_loop(*_crossed(intervals, way), step, _opened(model, parameters, way, x))


def _crossed(runs: np.ndarray, way: Itinerary[Array]) -> tuple[Array, Array]:
    """The range of the runs that any of the paths which run together cross."""
    first, last = (jnp.searchsorted(runs, interval, "right", method="scan") - 1 for interval in (way.first, way.last))
    return -largest(-first), largest(last) + 1


def _start_time(contract: Contract, way: Itinerary[Array], interval: Array) -> Array:
    is_later = (interval > way.first) & (interval <= way.last)
    return jnp.where(is_later, jnp.asarray(contract.dates)[interval - 1], way.t)


def _is_reached(way: Itinerary[Array], date: Array) -> Array:
    return (date >= way.first) & (date < way.last + way.arrives)


def _leg(contract: Contract, way: Itinerary[Array], begin: Array, end: Array, increment: Array) -> Leg:
    """Of the run from the interval `begin` up to `end`. An interval that the path does not cross has no length."""
    dates = jnp.maximum(begin, way.first).astype(jnp.int32) + jnp.arange(contract.longest_run, dtype=jnp.int32)
    is_crossed = (dates < end) & (dates <= way.last)
    spans = jnp.where(dates == way.last, way.last_span, jnp.asarray(contract.gaps)[dates])
    spans = jnp.where(dates == way.first, way.first_span, spans)
    passes = (dates < end - 1) & _is_reached(way, dates)
    return Leg(is_crossed.sum(dtype=jnp.int32), jnp.where(is_crossed, spans, 0), dates, passes, increment)


def _opened(model: Model, parameters: dict[str, Array], way: Itinerary[Array], x: Array) -> State:
    """The state at the start, which may be beyond a barrier already. On a date, barriers wait for their turn."""
    memory = {name: parameters[name][None] for name in model.memory}
    state = State.at(x)._replace(account=Account(memory, cash=jnp.zeros(1), survival=jnp.ones(1)))
    is_on_date = (way.first_span == 0) & ((way.first < way.last) | (way.arrives > 0))
    for barrier in model.contract.barriers:
        state = occur(barrier, model, parameters, way.t, ~is_on_date, state)
    return state


def _settled(model: Model, parameters: dict[str, Array], way: Itinerary[Array], state: State, number: Array) -> State:
    """After the events of one date, in the problem's order. Barriers then see what those have changed."""
    contract = model.contract
    time = jnp.asarray(contract.dates)[number]
    is_reached = _is_reached(way, number)
    events: list[Dated | Action] = [*contract.dated, *contract.barriers]
    events.sort(key=lambda event: event.action.index if isinstance(event, Dated) else event.index)
    if any(event.action.memory or event.action.x for event in contract.dated):
        events += contract.barriers
    for event in events:
        if isinstance(event, Action):
            state = occur(event, model, parameters, time, is_reached, state)
            continue
        values = {name: jnp.asarray(rows)[number] for name, rows in event.per_time.items()}
        is_due = jnp.asarray(event.is_due)[number]
        happen = functools.partial(occur, event.action, model, parameters | values, time, is_reached & is_due)
        state = lax.cond(is_due, happen, lambda same: same, state) if event.is_sparse else happen(state)
    return state
