"""What a few paths show before the real work: the precision and the coarsest level to use, and what cannot be done."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .._paths.simulator import NotFiniteError, Simulator
from .._paths.valuation import is_pathwise
from .._problem.equation import Problem
from .resolution import coarsest_level
from .tails import Missed, probe_tails
from .tolerance import Tolerance

_POINTS = 32
_REPLICATES = 8
# The most modelled work for one run of the pilot, which is cut to no fewer points than this.
_WORK = 5e8
_FEWEST_POINTS = 2
# Beyond this many steps, a finer base level seldom pays for itself.
_MOST_BASE_STEPS = 16


def rms(values: np.ndarray) -> float:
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

    @property
    def extrapolation(self) -> float:
        return self.simulator.scheme.extrapolation


def run_pilot(
    double: Simulator,
    points: np.ndarray,
    tolerance: Tolerance,
    rng: np.random.Generator,
    solution: Any = None,
    remote: np.ndarray | None = None,
) -> Pilot:
    """Single precision is used only if the same paths in double precision show that it is enough.

    Time steps are made stable from the `remote` points too.
    """
    problem = double.problem
    lattice = double.model.lattice
    single = None
    if lattice is None or lattice.is_exact_from(points[:, 1 : 1 + problem.dimension]):
        single = Simulator(problem, np.float32, double.budget)
        single.compile_ahead(solution)
    sample = _extremes_first(points)[: max(_FEWEST_POINTS, 2**15 // problem.dimension)]
    level = coarsest_level(double, sample if remote is None else _extremes_first(np.vstack([remote, sample])), rng)
    tails = probe_tails(double, sample, level, rng)
    runs = _Runs(np.resize(sample, (_POINTS, sample.shape[1])), seeds(rng, _POINTS, _REPLICATES), solution)
    fine = 0
    if not double.scheme.is_exact:
        level = _cheapest_level(double, runs.within(double, level + 1), level)
        fine = min(level + 3, MAX_LEVEL)
    runs = runs.within(double, fine)
    exact = runs.means(double, fine)
    norm = rms(exact.mean(1))
    if tilts := tails.tilts(double, tolerance.allows(float(np.median(np.abs(exact))))):
        tilted = Simulator(problem, np.float64, double.budget, tilts)
        tilted.expect([*double.jumps, *(0 for _ in tilts)], double.span)
        norm = rms(runs.means(tilted, fine).mean(1))
        return Pilot(tilted, double, level, norm, 1e-9 * norm, tails.missed(tilts))
    if single and not 0 < norm < 1e-25:
        single.expect(double.jumps, double.span)
        rounding = _rounding(runs, single, fine, exact) + 2e-7 * norm
        if rounding <= tolerance.allows(norm) / 10:
            return Pilot(single, double, level, norm, rounding, tails.missed([]))
    return Pilot(double, double, level, norm, 1e-9 * norm, tails.missed([]))


def _extremes_first(points: np.ndarray) -> np.ndarray:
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
    rows = [largest, points[:, 0].argmin(), *ends, *np.linspace(0, len(points) - 1, _POINTS - 8).astype(int)]
    chosen = points[rows]
    return chosen[np.sort(np.unique(chosen, axis=0, return_index=True)[1])][:_POINTS]


@dataclass(frozen=True)
class _Runs:
    """The same paths, for any simulator and level."""

    points: np.ndarray
    words: np.ndarray
    solution: Any

    def within(self, simulator: Simulator, level: int) -> "_Runs":
        """As many of the points as the pilot can afford on this level."""
        paths = min(_WORK / simulator.cost(level), 2**21 * _REPLICATES / simulator.problem.dimension)
        count = max(int(paths / _REPLICATES / simulator.block), _FEWEST_POINTS)
        return _Runs(self.points[:count], self.words[:count], self.solution)

    def means(self, simulator: Simulator, level: int) -> np.ndarray:
        sums = simulator.run(self.points[:, None], self.words, simulator.block, level=level, solution=self.solution)
        return sums.mean[..., 0]


def _rounding(runs: _Runs, single: Simulator, level: int, exact: np.ndarray) -> float:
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
        if is_near and rms(change.std(1)) <= 0.5 * noise + 1e-4 * rms(fine):
            break
        coarse = fine
        level += 1
    return level


def pathwise_inputs(
    pilot: Pilot, groups: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, solution: Any = None
) -> tuple[str, ...]:
    """The inputs ("x" and parameter names) in which the derivative of each path can be trusted.

    The functions' structure decides. A difference quotient then checks it, since a ramp can be continuous and yet
    too steep for any path to land on. `lengths` gives each column of x and the parameters a scale.
    """
    simulator, model, d = pilot.simulator, pilot.simulator.model, pilot.simulator.problem.dimension
    names = tuple(name for name in ("x", *model.parameters) if is_pathwise(simulator.scheme, name))
    if not names:
        return names
    paths = 16 * simulator.block
    count = max(int(2e8 / (_REPLICATES * paths * groups.shape[1] * simulator.cost(pilot.level, groups.shape[1]))), 4)
    groups, lengths = groups[:count], np.broadcast_to(lengths, groups[..., 1:].shape)[:count]
    words, columns, valid = seeds(rng, len(groups), _REPLICATES), slope_columns(simulator.problem, names), []
    base = simulator.run(groups, words, paths, level=pilot.level, wrt=names, solution=solution)
    for name in names:
        step, own = np.zeros_like(groups), slope_columns(simulator.problem, (name,))
        inward = np.sign(simulator.problem.domain.box[:, own[-1]].mean() - groups[..., own]) if name != "x" else None
        signs = rng.choice([-1.0, 1.0], d) if inward is None else inward
        step[..., own] = 0.02 * signs * lengths[..., own - 1]
        try:
            moved = simulator.run(groups + step, words, paths, level=pilot.level, wrt=names, solution=solution)
        except NotFiniteError:
            continue
        change = moved.mean - base.mean
        predicted = ((moved.gradient + base.gradient) / 2 * step[:, None][..., columns]).sum(-1)
        mismatch = predicted - change
        certain = np.maximum(np.abs(mismatch.mean(1)) - 3 * mismatch.std(1, ddof=1) / _REPLICATES**0.5, 0)
        if max(rms(certain) / 0.005, rms(mismatch) / 0.3) <= rms(change) + 200 * pilot.rounding:
            valid.append(name)
    return tuple(valid)


def slope_columns(problem: Problem, names: tuple[str, ...]) -> np.ndarray:
    """The columns of a point that the named inputs occupy."""
    d, order = problem.dimension, list(problem.parameters)
    return np.array([c for n in names for c in (range(1, d + 1) if n == "x" else [1 + d + order.index(n)])], int)
