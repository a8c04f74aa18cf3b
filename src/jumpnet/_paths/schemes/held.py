"""Steps that span several dates, for a local volatility under daily fixings.

A step for each date would be dear, and the levels that measure its bias eight times dearer still. Here the
coefficients are read once in a cell of several dates, and *held*. The path is still drawn on every date, from
Milstein's step as a function of time, so no fixing is skipped:

    y(s) = y + drift s + sigma W(s) + sigma sigma' (W(s)^2 - s) / 2.

The dates are cut into *runs*, and level l has about 2^l cells in what a path crosses of each run. So every level
refines every part of the path, and beyond one cell for each date, the intervals themselves are cut.
"""

import functools
import itertools
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Int, pytree
from ..._core.variates import correlate, root, uniform
from ..bridge import BrownianBridge
from ..flows.exponential import ExponentialFlow
from ..lockstep import anywhere, largest
from ..model_structure import Structure
from ..noise import Noise
from ..state import Coefficients, Interval, Setting, State
from ..timeline import inside
from ..traced_model import Model
from .scheme import Advance, SobolDraws
from .stepped import Stepped

_LONGEST_RUN = 16
# With shorter runs than this on average, or fewer dates in all, too little is saved.
_SHORTEST_MEAN_RUN = 4
_FEWEST_DATES = 64
# An interval this many times as long as the usual one is a run by itself.
_LONG_INTERVAL = 6


class _Held(NamedTuple):
    """`sigma` follows the noise, by `curvature`, which is sigma sigma', for each unit of it."""

    drift: Array
    sigma: Array
    curvature: Array
    rate: Array


@pytree
@dataclass(frozen=True, eq=False)
class HeldSteps(Stepped):
    """For each interval, `run_begins` has the first interval of its run, and `run_ends` the first of the next."""

    run_begins: Int[np.ndarray, " dates"]
    run_ends: Int[np.ndarray, " dates"]

    is_exact = False
    shares_noise = True
    has_antithetic = False

    @classmethod
    def for_model(cls, structure: Structure) -> Self | None:  # type: ignore[override]
        model = structure.model
        contract = model.contract
        if len(contract.dates) < _FEWEST_DATES or model.terms or contract.barriers or contract.source:
            return None
        general = Stepped.for_model(structure)
        if type(general.flow) is not ExponentialFlow or not general.flow.has_local_noise or general.has_random_cuts:
            return None
        edges = _run_edges(model)
        if edges is None or len(contract.dates) < _SHORTEST_MEAN_RUN * (len(edges) - 1):
            return None
        shared = {field.name: getattr(general, field.name) for field in fields(general)}
        lengths = np.diff(edges)
        return cls(**shared, run_begins=np.repeat(edges[:-1], lengths), run_ends=np.repeat(edges[1:], lengths))

    @property
    def extrapolation(self) -> float:
        # Where a condition flips between levels, extrapolation would add far more noise than it takes away bias.
        return 1 if all(program.is_continuous("x") for program in self.model.contract.programs) else 0

    @property
    def longest_step(self) -> float:
        times = np.append(0, self.model.contract.dates)
        return float((times[self.run_ends] - times[self.run_begins]).max())

    @property
    def _runs_in_interval(self) -> float:
        return float(np.mean(1 / (self.run_ends - self.run_begins)))

    def segments(self, jumps: list[float]) -> float:
        return self._runs_in_interval

    def for_jumps(self, jumps: list[float], span: float) -> Self:
        return self

    def paths_at_once(self, width: int) -> float:
        return 2**15 / width

    def draws(self) -> SobolDraws:
        return SobolDraws(1, [])

    def cost(self, level: int, group: int, width: int, jumps: list[float]) -> float:
        cells = 2**level * self._runs_in_interval
        steps = 1 if cells <= 1 else 2 * cells
        return (width + 2) * (steps * (1.2 / group + 0.8) + 5 * cells)

    def begun(self, state: State) -> State:
        return state._replace(carried=_Held(state.y, state.y, state.y, state.log_discount))

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        return _Realisation(self, noise, setting).advance


def _run_edges(model: Model) -> Int[np.ndarray, " runs+1"] | None:
    """The first interval of each run, and then their number. None if a knot is not one of the dates."""
    contract = model.contract
    dates = contract.dates
    places = np.abs(dates[:, None] - model.knots[1:]).argmin(0)
    if not np.allclose(dates[places], model.knots[1:], rtol=0, atol=1e-6 * dates[-1]):
        return None
    is_long = contract.gaps > _LONG_INTERVAL * np.median(contract.gaps)
    ends_run = is_long | np.roll(is_long, -1)
    ends_run[places] = True
    read = set().union(*(program.uses for program in model.dynamics))
    for event in contract.dated:
        if event.action.x is not None or read.intersection(event.action.memory):
            ends_run |= event.is_due
    stops = np.append(0, 1 + np.flatnonzero(ends_run))
    parts = [np.linspace(begin, end, -((begin - end) // _LONGEST_RUN) + 1) for begin, end in itertools.pairwise(stops)]
    return np.unique(np.concatenate(parts).round()).astype(np.int32)


class _Realisation:
    """The noise of one interval."""

    def __init__(self, scheme: HeldSteps, noise: Noise, setting: Setting) -> None:
        assert setting.leg is not None
        self.scheme = scheme
        self.setting = setting
        self.leg = setting.leg
        self.noise = noise
        # As in `Stepped`, coefficients are read at a random time in the cell. A block of paths shares it.
        self.offset = uniform(noise.take(1, lead=False).lead[0])

    def advance(self, state: State, interval: Interval) -> State:
        scheme = self.scheme
        number, first, increment = self.leg
        begin = jnp.maximum(jnp.asarray(scheme.run_begins)[number], first)
        count = jnp.maximum(jnp.asarray(scheme.run_ends)[number] - begin, 1)
        # On this level, each interval of the run is one cell.
        depth = jnp.round(jnp.log2(count)).astype(jnp.int32)
        cells = jnp.where(self.setting.level < depth, 1 << self.setting.level, count)
        cell = (number - begin) * cells // count
        is_due = (number >= first) & (cell != (number - begin - 1) * cells // count)
        last = begin - (-(cell + 1) * count // cells) - 1
        finer = jnp.where(number >= first, jnp.maximum(self.setting.level - depth, 0), 0)
        end = jnp.asarray(scheme.model.contract.dates)[last]
        whole = Interval(interval.t, jnp.maximum(end - interval.t, 0) / (1 << finer))
        state = state._replace(carried=self._renewed(state, whole, is_due))
        return lax.cond(
            anywhere(finer > 0),
            lambda: self._in_parts(state, interval, finer),
            lambda: self._step(state, interval.span, increment),
        )

    def _renewed(self, state: State, cell: Interval, is_due: Array) -> _Held:
        def read() -> _Held:
            at = Coefficients(self.scheme.model, self.setting.parameters, state.x).seeing(state)
            time = inside(cell.t + self.offset * cell.span, cell.t, cell.t + cell.span)
            sigma = at.diffusion(time, state.y)
            # A difference over one step's noise stays finite where a derivative does not.
            length = root(cell.span)
            curvature = (at.diffusion(time, state.y + sigma * length) - sigma) / jnp.maximum(length, 1e-15)
            fresh = _Held(at.drift(time, state.y), sigma, curvature, at.discount(time, state.y))
            return jax.tree.map(functools.partial(jnp.where, is_due), fresh, state.carried)

        return lax.cond(anywhere(is_due), read, lambda: state.carried)

    def _step(self, state: State, h: Array, draws: Array) -> State:
        held = state.carried
        shock = root(h) * correlate(self.scheme.model.correlation(**self.setting.parameters), draws)
        return state._replace(
            y=state.y + held.drift * h + held.sigma * shock + held.curvature * (shock**2 - h) / 2,
            log_discount=state.log_discount - held.rate * h,
            carried=held._replace(sigma=held.sigma + held.curvature * shock),
        )

    def _in_parts(self, state: State, interval: Interval, level: Array) -> State:
        """In 2^level cells, of which the first has its coefficients already."""
        bridge = BrownianBridge(self.noise, self.scheme.drivers, level, 1, segments=1, draws=0)
        cells = 1 << level
        h = interval.span / cells

        def cross(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, stack = carry
            # Paths that run together may have fewer cells than others, and then wait.
            increments, stack = bridge.increments(0, jnp.minimum(index, cells - 1), stack)
            cell = Interval(interval.t + index * h[0], h[0])
            state = state._replace(carried=self._renewed(state, cell, (index > 0) & (index < cells)))
            return self._step(state, jnp.where(index < cells, h, 0), increments * jnp.sqrt(1.0 * cells)), stack

        stack = bridge.empty_stack.at[0].set(self.leg.increment)
        return lax.fori_loop(jnp.int32(0), largest(cells), cross, (state, stack))[0]
