"""A contract is a fold over its dates: cross an interval, apply the events at its end, and go on."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..events.actions import occur
from ..lockstep import largest
from ..noise import Noise
from ..schemes.scheme import Scheme
from ..state import Account, Forcing, Interval, Leg, Setting, State
from ..traced_contract import Action, Dated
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

    def step(number: Array, carry: _Carry) -> _Carry:
        interval = _interval(model, way, number)
        increment, rest = bridge.increment(number, carry.rest)
        # The jumps that are forced are for the whole path, or their weights would multiply with the dates.
        # Half are spread by length and half by number, so that a short interval has some.
        share = (interval.span[0] / jnp.maximum(way.span, 1e-30) + 1 / (way.last - way.first + 1)) / 2
        forcing = Forcing(setting.forcing.least * share)
        own = setting._replace(forcing=forcing, probe=None, leg=Leg(number, way.first.astype(jnp.int32), increment))
        state, gained = cross(noise.for_interval(number, len(contract.dates)), own, interval, carry.state)
        state = state.held_if_ended(carry.state, in_y=reads_x)
        return _Carry(_settled(model, setting.parameters, way, state, number), carry.accrued + gained, rest)

    end = lax.fori_loop(*_numbers(way), step, _Carry(scheme.begun(start), jnp.zeros(noise.paths), bridge.start))
    return end.state.showing_nan()._replace(carried=None), end.accrued


def standing_still(model: Model, parameters: dict[str, Array], way: Itinerary[Array], x: Array) -> State:
    """The end of one path that only the events on dates move."""
    if not model.contract.actions:
        return State.at(x)

    def step(number: Array, state: State) -> State:
        return _settled(model, parameters, way, state, number)

    return lax.fori_loop(*_numbers(way), step, _opened(model, parameters, way, x))


def _numbers(way: Itinerary[Array]) -> tuple[Array, Array]:
    """The range of intervals that any of the paths which run together cross."""
    return -largest(-way.first.astype(jnp.int32)), largest(way.last.astype(jnp.int32)) + 1


def _interval(model: Model, way: Itinerary[Array], number: Array) -> Interval:
    """One that the path does not cross has no length."""
    contract = model.contract
    span = jnp.where(number == way.last, way.last_span, jnp.asarray(contract.gaps)[number])
    span = jnp.where(number == way.first, way.first_span, span)
    is_crossed = (number >= way.first) & (number <= way.last)
    is_later = is_crossed & (number > way.first)
    begin = jnp.where(is_later, jnp.asarray(contract.dates)[number - 1], way.t)
    return Interval(begin, jnp.where(is_crossed, span, 0)[None])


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
    is_reached = (number >= way.first) & (number < way.last + way.arrives)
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
