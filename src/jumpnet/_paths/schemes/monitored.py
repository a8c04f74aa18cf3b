"""Steps that span many dates, for a diffusion under barriers that are looked at daily.

Stopping on every date would cost a whole step for each. Here the dates that have only `Monitor`s are joined into
runs. Level l has 2^l steps in what a path crosses of each run, and the monitors look at the path on every date within
a step, so none is skipped. With constant coefficients, one step for each run is exact.
"""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import STATIC, Int, pytree
from ..._core.programs import Program
from ..._core.variates import root, uniform
from ..._problem.schedule import SAME_TIME
from ..building import dates_of, knots_of
from ..contract_building import bridge_groups
from ..events.monitors import LOOKS_AT_ONCE, Arc, Looks, Monitor, after_hits, independent_monitors
from ..flows.exponential import ExponentialFlow
from ..lockstep import for_each_block
from ..model_structure import Structure
from ..noise import Noise
from ..run_bridge import Node, RunBridge
from ..state import Coefficients, Interval, Setting, State
from ..timeline import inside
from .scheme import Advance, SobolDraws
from .stepped import Stepped

# A contract is cut into about this many runs, so that the Sobol net and not the shared bridge shapes its paths.
_RUNS = 24
_LONGEST_RUN = 32
# With shorter runs than this on average, too little is saved.
_SHORTEST_MEAN_RUN = 2.5
# An interval this many times as long as the usual one is a run by itself.
_LONG_INTERVAL = 6


@pytree
@dataclass(frozen=True, eq=False)
class Monitored(Stepped):
    """It takes its own steps. It is a `Stepped` so that the pilot finds the coarsest level that is stable.

    `drift_of_x` lacks Ito's term, for which the model's drift would read the diffusion a second time.
    """

    drift_of_x: Program
    monitors: tuple[Monitor, ...]
    has_constant_coefficients: bool = field(metadata=STATIC)

    shares_noise = True
    has_antithetic = False

    @classmethod
    def for_model(cls, structure: Structure) -> Self | None:  # type: ignore[override]
        problem = structure.problem
        model = structure.model
        contract = model.contract
        if len(contract.dates) <= _RUNS or model.terms or contract.barriers or contract.source:
            return None
        general = Stepped.for_model(structure)
        if type(general.flow) is not ExponentialFlow or model.has_matrix_diffusion or general.has_random_cuts:
            return None
        if not general.drivers or (structure.dynamics_use("x") and not general.flow.has_local_noise):
            return None
        densest_first = sorted(contract.dated, key=lambda event: -event.is_due.sum())
        monitors = independent_monitors(structure, [event for event in densest_first if event.is_due.sum() > _RUNS])
        runs = _runs(structure, monitors)
        if runs is None or len(contract.dates) < _SHORTEST_MEAN_RUN * (len(runs) - 1):
            return None
        groups = runs[bridge_groups(problem, dates_of(problem)[runs[1:] - 1])]
        contract = replace(contract, runs=runs, groups=groups, longest_run=int(np.diff(runs).max()))
        # These steps take no part of the drift exactly, which the pilot must know to keep them stable.
        flow = replace(general.flow, diagonal=replace(general.flow.diagonal, is_own=None))
        general = replace(general, model=replace(model, contract=contract), flow=flow)
        drift = problem.function(problem.drift, *"tx")
        return cls(
            **vars(general),
            drift_of_x=problem.program(lambda **values: drift(**values) + np.zeros(model.dimension), model.knots.dtype),
            monitors=tuple(monitors),
            has_constant_coefficients=not structure.dynamics_use("x") and not structure.dynamics_use("t"),
        )

    @property
    def is_exact(self) -> bool:
        return self.has_constant_coefficients

    @property
    def extrapolation(self) -> float:
        # Where a condition flips between levels, extrapolation would add far more noise than it takes away bias.
        return 0

    @property
    def paths_alike(self) -> int:
        # They share the bridge within each run.
        return self.block

    @property
    def has_local_noise(self) -> bool:
        return isinstance(self.flow, ExponentialFlow) and self.flow.has_local_noise

    @property
    def longest_step(self) -> float:
        contract = self.model.contract
        return float(np.diff(np.append(0, contract.dates)[contract.runs]).max())

    def segments(self, jumps: list[float]) -> float:
        return self.model.contract.runs_in_interval

    def for_jumps(self, jumps: list[float], span: float) -> Self:
        return self

    def paths_at_once(self, width: int) -> float:
        return 2**13 / width

    def draws(self) -> SobolDraws:
        return SobolDraws(1, [])

    def cost(self, level: int, group: int, width: int, jumps: list[float]) -> float:
        margins = sum(math.prod(monitor.margins.shape) for monitor in self.monitors)
        looks = max(self.model.contract.longest_run / 2**level, LOOKS_AT_ONCE)
        step = (width + 2) * (5 if self.has_local_noise else 1) + margins * (2 + 0.15 * looks)
        return 5 * (width + 2) / group + 2**level * step

    def realise(self, noise: Noise, setting: Setting) -> Advance:
        return _Realisation(self, noise, setting).advance


def _runs(structure: Structure, monitors: list[Monitor]) -> Int[np.ndarray, " runs+1"] | None:
    """As in `Contract`, and the same in either precision. None if a knot is not one of the dates."""
    problem = structure.problem
    dates = dates_of(problem)
    near = SAME_TIME * problem.horizon
    times = knots_of(problem)[1:]
    knots = np.searchsorted(dates[:-1], times - near)
    if (np.abs(dates[knots] - times) > near).any():
        return None
    gaps = np.diff(dates, prepend=0)
    is_long = gaps > _LONG_INTERVAL * np.median(gaps)
    ends_run = is_long | np.roll(is_long, -1)
    ends_run[knots] = True
    for event in structure.model.contract.dated:
        if all(event is not monitor.event for monitor in monitors):
            ends_run |= event.is_due
    longest = min(math.ceil(len(dates) / _RUNS), _LONGEST_RUN)
    stops = np.append(0, 1 + np.flatnonzero(ends_run))
    parts = [np.linspace(low, high, math.ceil((high - low) / longest) + 1) for low, high in itertools.pairwise(stops)]
    return np.unique(np.concatenate(parts).round()).astype(np.int32)


class _Realisation:
    """The noise of one run."""

    def __init__(self, scheme: Monitored, noise: Noise, setting: Setting) -> None:
        assert setting.leg is not None
        self.scheme = scheme
        self.setting = setting
        self.leg = setting.leg
        self.bridge = RunBridge(noise, setting.leg, scheme.model.correlation(**setting.parameters))
        # As in `Stepped`, coefficients are read at a random time in each step. A block of paths shares it.
        self.offset = uniform(noise.take(1, lead=False).lead[0])

    def advance(self, start: State, interval: Interval) -> State:
        first = Node(jnp.int32(0), jnp.zeros(()), jnp.zeros(self.scheme.drivers))
        if self.scheme.is_exact:
            return self._step(start, interval.t, first, Node(self.leg.intervals, interval.span[0], first.bridge))
        level = self.setting.level

        def step(number: Array, carry: tuple[State, Node]) -> tuple[State, Node]:
            state, begin = carry
            end = self.bridge.node(number + 1, level)
            return self._step(state, interval.t, begin, end).held_if_ended(state), end

        state, _ = lax.fori_loop(jnp.int32(0), 1 << level, step, (start, for_each_block(first)))
        return state._replace(x=start.x)

    def _step(self, state: State, t: Array, begin: Node, end: Node) -> State:
        """Between two nodes of a run that began at t."""
        scheme = self.scheme
        bridge = self.bridge
        at = Coefficients(scheme.model, self.setting.parameters, state.x).seeing(state)
        h = jnp.maximum(end.elapsed - begin.elapsed, 0)
        time = inside(t + begin.elapsed + self.offset * h, t + begin.elapsed, t + end.elapsed)
        sigma = at.diffusion(time, state.y)
        curvature = None
        if scheme.has_local_noise:
            # A difference over one step's noise stays finite where a derivative does not.
            curvature = (at.diffusion(time, state.y + sigma * root(h)) - sigma) / jnp.maximum(root(h), 1e-15)
        sign = jnp.broadcast_to(bridge.sign, bridge.velocity.shape)
        drift = at.read(scheme.drift_of_x, time, state.y) - scheme.model.geometric[:, None] * sigma**2 / 2
        arc = Arc(state.y, drift, sigma, curvature, bridge.velocity, sign)
        rate = at.discount(time, state.y)
        looks = Looks(
            time,
            begin.intervals,
            end.intervals,
            self.leg.dates,
            self.leg.passes,
            elapsed=bridge.elapsed - begin.elapsed,
            bridge=bridge.values - begin.bridge[:, None],
        )
        state = after_hits(scheme.monitors, at, state, arc, looks, rate)
        y = arc.after(h, (end.bridge - begin.bridge)[:, None])
        return state._replace(y=y, log_discount=state.log_discount - rate * h)
