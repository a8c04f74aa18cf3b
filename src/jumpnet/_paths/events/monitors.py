"""Barriers that are looked at on many dates, so that a scheme can find the first hit without stopping on each."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import STATIC, Bool, Float, pytree
from ..._core.programs import Program
from ..._core.variates import least
from ..lockstep import for_each_block, largest
from ..model_structure import Structure
from ..state import Coefficients, State
from ..traced_contract import Action, Dated
from .actions import enact
from .geometry import Geometry
from .margins import SEVERAL

# So many looks make one pass over the paths. More would take longer to compile, and run no faster.
LOOKS_AT_ONCE = 8


class Arc(NamedTuple):
    """Where paths are within a step, as Milstein's formula gives it after each time s:

        start + drift s + sigma W(s) + curvature (W(s)^2 - s) / 2,    where W(s) = velocity s + sign bridge(s).

    `curvature` is sigma sigma', or None if the noise is constant. A block of paths shares the bridge.
    """

    start: Float[Array, " n paths"]
    drift: Float[Array, " n #paths"]
    sigma: Float[Array, " n #paths"]
    curvature: Float[Array, " n #paths"] | None
    velocity: Float[Array, " n paths"]
    sign: Float[Array, " n paths"]

    def after(self, s: Array, bridge: Array) -> Float[Array, " n paths"]:
        """The terms are grouped so that what does not depend on s is computed once for all looks."""
        if self.curvature is None:
            return self.start + (self.drift + self.sigma * self.velocity) * s + self.sigma * self.sign * bridge
        brownian = self.velocity * s + self.sign * bridge
        half = self.curvature / 2
        return self.start + (self.drift - half) * s + (self.sigma + half * brownian) * brownian

    def of_margins(self, margins: Array, slopes: Array, coordinates: tuple[int, ...]) -> "Arc":
        """For margins that start at these values, and each follow one of the coordinates with these slopes."""
        are_in_order = coordinates == tuple(range(len(self.start)))
        own = self if are_in_order else jax.tree.map(lambda part: part[np.array(coordinates)], self)
        drift, sigma, curvature = jax.tree.map(slopes.__mul__, (own.drift, own.sigma, own.curvature))
        return lax.optimization_barrier(own._replace(start=margins, drift=drift, sigma=sigma, curvature=curvature))


class Looks(NamedTuple):
    """The dates of a run, with the time and the bridge since a step began. It has those from `begin` up to `end`.

    `t` is any time in the step, since no part of a monitor reads it.
    """

    t: Array
    begin: Array
    end: Array
    dates: Array
    is_passed: Bool[Array, " looks"]
    elapsed: Float[Array, " looks"]
    bridge: Float[Array, "d looks"]


@pytree
@dataclass(frozen=True, eq=False)
class Monitor:
    """An event on dates, all of whose hits but the first change nothing.

    Each of its margins is affine in the displacement of one coordinate. `coordinates` lists those, column by column.
    """

    event: Dated
    margins: Program
    slopes: Program
    coordinates: tuple[tuple[int, ...], ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, structure: Structure, event: Dated) -> Self | None:
        action = event.action
        if action.when is None or "t" in action.when.uses or event.per_time or action.effects_use("t", "x"):
            return None
        if action.x is not None or (action.pay is not None and not action.stops):
            return None
        geometry = Geometry(structure, action)
        if not geometry.are_flat or SEVERAL in geometry.coordinates:
            return None
        # A gate has no slope, so any coordinate will do for it.
        coordinates = tuple(map(tuple, np.maximum(geometry.coordinates, 0).T.tolist()))
        return cls(event, geometry.program, geometry.traced(geometry.slopes), coordinates)

    def first_hit(self, at: Coefficients, arc: Arc, looks: Looks) -> Float[Array, " paths"]:
        """The time from the step's start. It is infinite if there is no hit."""
        margins = at.read(self.margins, looks.t, arc.start)
        slopes = at.read(self.slopes, looks.t, arc.start)
        is_looked_at = looks.is_passed & jnp.asarray(self.event.is_due)[looks.dates]
        columns = list(enumerate(self.coordinates))
        arcs = [arc.of_margins(margins[:, column], slopes[:, column], rows) for column, rows in columns]

        def look(first: Array, now: tuple[Array, list[Array]]) -> tuple[Array, None]:
            s, bridges = now
            is_below = [own.after(s, value[:, None]) < 0 for own, value in zip(arcs, bridges, strict=True)]
            return jnp.where(functools.reduce(jnp.logical_and, is_below), s, first), None

        def look_back(number: Array, first: Array) -> Array:
            places = looks.end - 1 - number * LOOKS_AT_ONCE - jnp.arange(LOOKS_AT_ONCE)
            # With a bridge of NaN, no margin is below zero.
            bridge = jnp.where((places >= looks.begin) & is_looked_at[places], looks.bridge[:, places], np.nan)
            each = looks.elapsed[places], [bridge[rows, :].T for _, rows in columns]
            return lax.scan(look, first, lax.optimization_barrier(each), unroll=True)[0]

        passes = largest(-((looks.begin - looks.end) // LOOKS_AT_ONCE))
        never = for_each_block(jnp.full(arcs[0].velocity.shape, np.inf))
        return least(lax.fori_loop(jnp.int32(0), passes, look_back, never))


def _are_apart(actions: list[Action], dynamics: list[Program]) -> bool:
    """Whether nothing within a run reads or sets the memory that one of them sets, except for its own condition."""
    for action in actions:
        others = [other for other in actions if other is not action]
        readers = [*dynamics, *action.effects, *(program for other in others for program in other.programs)]
        touched = set().union(*(program.uses for program in readers), *(other.memory for other in others))
        if touched.intersection(action.memory):
            return False
    return True


def independent_monitors(structure: Structure, events: Sequence[Dated]) -> list[Monitor]:
    """Those of the events that can be monitors together. Of two that clash, the earlier in the list is taken."""
    found: list[Monitor] = []
    for event in events:
        actions = [event.action, *(monitor.event.action for monitor in found)]
        if _are_apart(actions, structure.model.dynamics) and (monitor := Monitor.of(structure, event)):
            found.append(monitor)
    return sorted(found, key=lambda monitor: monitor.event.action.index)


def after_hits(
    monitors: Sequence[Monitor], at: Coefficients, state: State, arc: Arc, looks: Looks, rate: Array
) -> State:
    """The state at a step's start, with the account that the monitors leave at its end."""
    hits = [monitor.first_hit(at, arc, looks) for monitor in monitors]
    stops = [hit for hit, monitor in zip(hits, monitors, strict=True) if monitor.event.action.stops]
    end = functools.reduce(jnp.minimum, stops, jnp.array(np.inf))
    for monitor, hit in zip(monitors, hits, strict=True):
        happens = (hit <= end) & (hit < np.inf)
        then = state._replace(log_discount=state.log_discount - rate * jnp.where(happens, hit, 0))
        then = enact(monitor.event.action, at.parameters, then, state.x, looks.t, happens)
        state = state._replace(account=then.account)
    return state
