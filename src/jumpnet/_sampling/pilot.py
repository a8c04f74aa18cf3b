"""What a few paths show before the real work: the precision and the coarsest level to use, and what cannot be done."""

from dataclasses import dataclass

import numpy as np

from .._core.arrays import Float, Points, Seeds
from .._core.evaluation import Function
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.simulator import NotFiniteError, Simulator
from .multilevel import LEVELS_FOR_BIAS
from .probes import probe_tails
from .resolution import coarsest_level
from .tails import Missed
from .tolerance import Tolerance

_POINTS = 32
_REPLICATES = 8
# The most modelled work for one run of the pilot, which is cut to no fewer points than this.
_WORK = 5e8
_FEWEST_POINTS = 2
# Beyond this many steps, a finer base level seldom pays for itself.
_MOST_BASE_STEPS = 16
# The least rounding error, as a share of u. Single precision has 1.2e-7, and the normal quantile's fit 8e-10.
_SINGLE_ROUNDING = 2e-7
_DOUBLE_ROUNDING = 1e-9
# Single precision may use up this share of the tolerance.
_MOST_ROUNDING = 0.1
# Below this, values come close to what single precision cannot hold.
_LEAST_FOR_SINGLE = 1e-25


def rms(values: np.ndarray) -> float:
    """The root mean square, scaled so that it does not overflow."""
    scale = np.abs(values).max(initial=0)
    return float(scale * np.sqrt(np.mean((values / scale) ** 2))) if 0 < scale < np.inf else float(scale)


@dataclass(frozen=True)
class Pilot:
    """`simulator` has the precision that is enough and the tilts that are needed, and `rounding` bounds its error.

    `double` has double precision and no tilts. `norm` is a rough root mean square of u.
    """

    simulator: Simulator
    double: Simulator
    level: int
    norm: float
    rounding: float
    missed: Missed

    @property
    def has_levels(self) -> bool:
        return not self.simulator.scheme.is_exact


def run_pilot(
    double: Simulator,
    points: Points,
    tolerance: Tolerance,
    rng: np.random.Generator,
    u: Function | None = None,
    remote: Points | None = None,
) -> Pilot:
    """Single precision is used only if the same paths in double precision show that it is enough.

    A source that depends on u sees the function `u`. Time steps are made stable from the `remote` points too.
    """
    problem = double.problem
    double = double.given(u)
    double.expect_starts(points[:, 0])
    lattice = double.model.lattice
    single = None
    if lattice is None or lattice.is_exact_from(points[:, problem.domain.x_columns]):
        single = Simulator(problem, np.float32, double.budget).given(u)
        single.expect_starts(points[:, 0])
        single.compile_ahead()
    sample = _extremes_first(points)[: max(_FEWEST_POINTS, 2**15 // problem.dimension)]
    level = coarsest_level(double, sample if remote is None else _extremes_first(np.vstack([remote, sample])), rng)
    tails = probe_tails(double, sample, level, rng)
    runs = _Runs(np.resize(sample, (_POINTS, sample.shape[1])), seeds(rng, _POINTS, _REPLICATES))
    fine = 0
    if not double.scheme.is_exact:
        level = _cheapest_level(double, runs.within(double, level + 1), level)
        fine = min(level + LEVELS_FOR_BIAS, MAX_LEVEL)
    runs = runs.within(double, fine)
    exact = runs.means(double, fine)
    norm = rms(exact.mean(1))
    tilts = tails.tilts(double, tolerance.allows(float(np.median(np.abs(exact)))))
    missed = tails.missed(tilts)
    if tilts:
        tilted = Simulator(problem, np.float64, double.budget, tilts).given(u)
        tilted.expect_starts(points[:, 0])
        tilted.expect([*double.jumps, *(0 for _ in tilts)], double.span)
        norm = rms(runs.means(tilted, fine).mean(1))
        return Pilot(tilted, double, level, norm, _DOUBLE_ROUNDING * norm, missed)
    if single and not 0 < norm < _LEAST_FOR_SINGLE:
        single.expect(double.jumps, double.span)
        rounding = _rounding(runs, single, fine, exact) + _SINGLE_ROUNDING * norm
        if rounding <= _MOST_ROUNDING * tolerance.allows(norm):
            return Pilot(single, double, level, norm, rounding, missed)
    return Pilot(double, double, level, norm, _DOUBLE_ROUNDING * norm, missed)


def _extremes_first(points: Points) -> Points:
    """Up to `_POINTS` different points. Trouble starts at the extremes, however few of the points lie there."""
    highest = points.max(0)
    lowest = points.min(0)
    sizes = np.maximum(highest, -lowest)
    # The parameters come last, and there may be far too many coordinates to take each one's ends.
    varying = np.flatnonzero(highest > lowest)
    columns = [*varying[np.argsort(-sizes[varying])[:3]], *varying[::-1][:4], 0]
    ends = [end for column in columns for end in (points[:, column].argmax(), points[:, column].argmin())]
    # A point at the horizon has no path to learn from.
    live = np.flatnonzero(points[:, 0] < highest[0]) if highest[0] > lowest[0] else np.arange(len(points))
    largest = live[np.maximum(points[:, 1:].max(1), -points[:, 1:].min(1))[live].argmax()]
    spread_out = np.linspace(0, len(points) - 1, _POINTS - 8).astype(int)
    chosen = points[[largest, points[:, 0].argmin(), *ends, *spread_out]]
    first_places = np.unique(chosen, axis=0, return_index=True)[1]
    return chosen[np.sort(first_places)][:_POINTS]


@dataclass(frozen=True)
class _Runs:
    """The same paths, for any simulator and level."""

    points: Points
    words: Seeds

    def within(self, simulator: Simulator, level: int) -> "_Runs":
        """As many of the points as the pilot can afford on this level."""
        paths = min(_WORK / simulator.cost(level), 2**21 * _REPLICATES / simulator.problem.dimension)
        count = max(int(paths / _REPLICATES / simulator.block), _FEWEST_POINTS)
        return _Runs(self.points[:count], self.words[:count])

    def means(self, simulator: Simulator, level: int) -> Float[np.ndarray, "points replicates"]:
        return simulator.run(self.points[:, None], self.words, simulator.block, level=level).mean[..., 0]


def _rounding(runs: _Runs, single: Simulator, level: int, exact: Float[np.ndarray, "points replicates"]) -> float:
    """A multiple of what single precision changes on these few points, to allow for the others."""
    try:
        errors = runs.means(single, level) - exact
    except NotFiniteError:
        return np.inf
    # Now and then rounding moves a jump past a node, which changes a path wholly but not their law. The median at
    # each point leaves that noise out, and the mean over all points still finds it if it leans to one side.
    usual = np.median(errors, 1)
    return max(3 * rms(usual), 1.5 * float(np.abs(usual).max()), 3 * abs(float(errors.mean())))


def _cheapest_level(simulator: Simulator, runs: _Runs, first: int) -> int:
    """The base level. A level saves work only if the next one follows it closely; no bound rests on this choice."""
    level = first
    coarse = None
    while simulator.segments * 2**level < _MOST_BASE_STEPS:
        coarse = runs.means(simulator, level) if coarse is None else coarse
        fine = runs.means(simulator, level + 1)
        noise = rms(fine.std(1))
        change = fine - coarse
        is_near = rms(change.mean(1)) <= 0.1 * rms(fine.mean(1)) + noise
        is_quiet = rms(change.std(1)) <= 0.5 * noise + 1e-4 * rms(fine)
        if is_near and is_quiet:
            break
        coarse = fine
        level += 1
    return level
