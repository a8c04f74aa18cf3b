"""Values and gradients at given points, by Monte Carlo, with 95% intervals."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._devices import Clock, capacity
from .._errors import InputError
from .._paths.noise import seeds
from .._paths.simulator import Simulator
from .._paths.stepped import MAX_LEVEL
from .._problem import Problem
from .pilot import Pilot, pathwise_inputs, rms, run_pilot, slope_columns
from .series import REPLICATES, Draws, Series
from .tolerance import Tolerance

# Points that share t and the parameters share their noise, this many at a time.
_GROUP = 16
# Offsets of a difference quotient, in steps, and its weights at fourth and at second order: centred, and one-sided.
_OFFSETS = np.array([[-2, -1, 0, 1, 2], [0, 1, 2, 3, 4]])
_FOURTH = np.array([[1, -8, 0, 8, -1], [-25, 48, -36, 16, -3]]) / 12
_SECOND = np.array([[0, -1, 0, 1, 0], [-3, 4, -1, 0, 0]]) / 2


@dataclass(frozen=True, repr=False)
class Estimate:
    """`error` is the half-width of a 95% interval, step bias included.

    `gradient` and `gradient_error`, if asked for, have a last axis: the coordinates, then the parameters.
    """

    value: Any
    error: Any
    met: bool
    gradient: Any = None
    gradient_error: Any = None
    reason: str | None = None

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return (
                f"Estimate({np.size(self.value)} points, error <= {np.max(self.error, initial=0):.2g}, met={self.met})"
            )
        return f"Estimate({self.value:.8g} +- {self.error:.2g}, met={self.met})"


class _Values:
    """u at points. A point's noise is named by its t and parameters, and not by its place in the list."""

    def __init__(self, pilot: Pilot, points: np.ndarray, seed: int, classes: np.ndarray | None = None) -> None:
        self.simulator, self.points, d = pilot.simulator, points, pilot.simulator.problem.dimension
        if classes is None:
            # Adding zero turns -0.0 into 0.0.
            words = (np.delete(points, np.s_[1 : 1 + d], axis=1) + 0.0).view(np.uint64)
            classes = functools.reduce(lambda a, b: _scramble(a) ^ b, words.T, np.zeros(len(points), np.uint64))
        self.classes, self.seed, self.sensitivity = classes, seed, np.ones((len(points), 1))
        # Only the noise of points that truly share t and the parameters can be simulated once.
        shared = np.delete(points, np.s_[1 : 1 + d], axis=1)
        self._kinds = np.unique(np.column_stack([shared, classes >> 12]), axis=0, return_inverse=True)[1].ravel()
        crowded = len(points) >= _GROUP / 2 * (self._kinds.max() + 1)
        self._group = _GROUP if crowded and not pilot.is_stepped and d <= 1000 else 1
        self.slopes: tuple[str, ...] = ()

    def cost(self, level: int) -> float:
        return self.simulator.cost(level, self._group)

    def sums(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, mirror: int) -> list[np.ndarray]:
        """The simulator's sums, with axes (rows, replicates)."""
        order = np.argsort(self._kinds[rows], kind="stable")
        kinds = self._kinds[rows][order]
        place = (np.arange(len(rows)) - np.searchsorted(kinds, kinds)) % self._group
        group, leaders = np.cumsum(place == 0) - 1, rows[order][place == 0]
        members = np.repeat(leaders[:, None], self._group, 1)
        members[group, place] = rows[order]
        salts = np.random.default_rng([self.seed, term]).integers(0, 2**64, REPLICATES, np.uint64)
        words = _scramble(_scramble(self.classes[leaders])[:, None] ^ salts).view(np.uint32).reshape(-1, REPLICATES, 2)
        sums = self.simulator.run(
            self.points[members], words, paths, first=first, level=level, mirror=mirror, slopes=self.slopes
        )
        back = np.argsort(order)
        return [array[group[back], :, place[back]] for array in sums]

    def draw(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, mirror: int) -> Draws:
        mean, largest, magnitude, slopes = self.sums(rows, term, first, paths, level, mirror)
        return Draws(slopes if self.slopes else mean[..., None], largest.max(1), magnitude.mean(1))


def _scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


class _Quotients:
    """Difference quotients on shared noise, valid for any payoff or intensity.

    There are two quantities: the quotient of fourth order, and its distance from that of second order, which
    bounds its bias. Each row is one column of one point.
    """

    def __init__(self, pilot: Pilot, values: _Values, rows: np.ndarray, columns: np.ndarray, steps: np.ndarray) -> None:
        problem, points = pilot.simulator.problem, values.points[rows]
        low, high = problem.domain.box[:, columns]
        is_state = columns <= problem.dimension
        low = np.where(is_state, problem.floors[np.minimum(columns, problem.dimension) - 1], low)
        here = points[np.arange(len(rows)), columns]
        up, down = (here - 2 * steps < low) & (here >= low), ~is_state & (here + 2 * steps > high)
        stencil, steps = (up | down).astype(int), np.where(down & ~up, -steps, steps)
        bumped = np.repeat(points[:, None], 5, 1)
        bumped[np.arange(len(rows)), :, columns] += _OFFSETS[stencil] * steps[:, None]
        self._inner = _Values(pilot, bumped.reshape(5 * len(rows), -1), values.seed, np.repeat(values.classes[rows], 5))
        self._weights = np.stack([_FOURTH[stencil], (_FOURTH - _SECOND)[stencil]], -1) / steps[:, None, None]
        self.sensitivity = np.abs(self._weights).max(1)

    def cost(self, level: int) -> float:
        return 5 * self._inner.cost(level)

    def draw(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, mirror: int) -> Draws:
        sums = self._inner.sums((5 * rows[:, None] + np.arange(5)).ravel(), term, first, paths, level, mirror)
        mean, largest, magnitude = (array.reshape(-1, 5, REPLICATES) for array in sums[:3])
        return Draws(mean.swapaxes(1, 2) @ self._weights[rows], largest.max((1, 2)), magnitude.mean((1, 2)))


def _ends(pilot: Pilot, points: np.ndarray) -> np.ndarray:
    """Where 64 paths from each point end, (n, d, 64)."""
    words = np.tile(seeds(np.random.default_rng(0), 1), (len(points), 1))
    return pilot.simulator.positions(points, words, 64, min(pilot.level + 2, MAX_LEVEL))[0]


def _reach(pilot: Pilot, points: np.ndarray) -> float:
    """How large a payoff can be where paths seldom go: on paths stretched, both ways, until some of them pay."""
    simulator, model, d = pilot.simulator, pilot.simulator.model, pilot.simulator.problem.dimension
    points = points[:: -(-len(points) * d // 1024)]
    ends, moved = _ends(pilot, points).swapaxes(1, 2), np.repeat(points[:, None], 64, 1)
    x, tiny = points[:, None, 1 : 1 + d], np.finfo(float).tiny
    if (ends == ends[:, :1]).all() and not model.terms:
        return tiny
    largest = 0.0
    for stretch in np.outer(1.3 ** np.arange(22), [1, -1]).ravel():
        with np.errstate(all="ignore"):
            states = np.where(model.geometric, x * np.abs(ends / x) ** stretch, x + stretch * (ends - x))
            moved[..., 1 : 1 + d] = np.maximum(states, simulator.problem.floors)
            for program, span in ((model.terminal, 1), (model.source, simulator.problem.horizon)):
                sizes = (
                    np.abs(simulator.evaluate(program, moved.reshape(-1, moved.shape[2]))) if program else np.zeros(1)
                )
                largest = max(largest, span * float(np.nan_to_num(sizes, posinf=1e38).max()))
        if largest and stretch <= -2:
            return largest
    return max(float(np.abs(x).max()), 1)


def _lengths(pilot: Pilot, points: np.ndarray) -> np.ndarray:
    """For each column of x and the parameters, a distance over which u may change by its own size."""
    problem, x = pilot.simulator.problem, np.abs(points[:, 1 : 1 + pilot.simulator.problem.dimension])
    spread = np.subtract(*np.quantile(ends := _ends(pilot, points), [0.84, 0.16], axis=2)) / 2
    spread = np.where(spread > 1e-5 * x, spread, ends.std(2))
    spread = np.where(spread > 1e-5 * x, spread, 0.25 * np.where(x > 0, x, 1))
    spread = np.where(problem.geometric & (x > 0), np.minimum(spread, x / 2), spread)
    low, high = problem.domain.box[:, 1 + problem.dimension :]
    ranges = np.where(high > low, (high - low) / 4, 0.1 * np.where(low == 0, 1, np.abs(low)))
    return np.hstack([spread, np.tile(ranges, (len(points), 1))])


def _gradients(values: _Values, pilot: Pilot, allowed: float, work: float, clock: Clock) -> np.ndarray:
    """Gradients and their errors, (2, n, columns), aimed at the value's accuracy over one of `_lengths`."""
    points, problem = values.points, pilot.simulator.problem
    sample = points[:: -(-len(points) // 32)]
    pathwise = pathwise_inputs(
        pilot, sample[:, None], _lengths(pilot, sample)[:, None], np.random.default_rng(values.seed)
    )
    results, height = np.zeros((2, len(points), points.shape[1] - 1)), max(1, 2**15 // points.shape[1])
    bump = float(np.clip(3 * (allowed / (pilot.norm or 1)) ** 0.5, 0.03, 0.25))
    for start in range(0, len(points), height):
        rows = np.arange(start, min(start + height, len(points)))
        lengths, share = _lengths(pilot, points[rows]), len(rows) / len(points)
        targets = (
            allowed / lengths / np.where(np.arange(lengths.shape[1]) < problem.dimension, problem.dimension**0.5, 1)
        )
        timer, done = Clock(clock.left() * len(rows) / (len(points) - start)), np.zeros(lengths.shape, bool)
        reach = functools.cache(lambda rows=rows: _reach(pilot, points[rows]))
        if pathwise:
            quantity, columns = _Values(pilot, points[rows], values.seed), slope_columns(problem, pathwise) - 1
            quantity.slopes, quantity.sensitivity = pathwise, 1 / lengths[:, columns]
            series = Series(pilot, quantity, lambda _, reach=reach: reach())  # type: ignore[misc]
            series.refine(lambda _, t=targets[:, columns]: t, timer, share * work)  # type: ignore[misc]
            results[:, rows[:, None], columns] = series.value, series.error
            done[:, columns] = np.isfinite(series.value)
        if not done.all():
            row, column = np.nonzero(~done)
            quotients = _Quotients(pilot, values, rows[row], column + 1, bump * lengths[row, column])
            series = Series(pilot, quotients, lambda _, reach=reach: reach())  # type: ignore[misc]
            series.refine(lambda _, t=targets[row, column, None]: t, timer, share * work)  # type: ignore[misc]
            error = series.error.sum(1) + np.abs(series.value[:, 1])
            results[:, rows[row], column] = series.value[:, 0], error
    return results


def estimate_points(
    problem: Problem, points: np.ndarray, tolerance: Tolerance, clock: Clock, seed: int, gradient: bool
) -> Estimate:
    if problem.is_semilinear:
        raise InputError(
            "equation.source: it uses u, which plain Monte Carlo cannot price; use solve, which fits a network"
        )
    low, high = problem.domain.box.copy()
    low[: 1 + problem.dimension], high[: 1 + problem.dimension] = -np.inf, np.inf
    low[0], high[0] = 0, problem.horizon
    for row, column in np.argwhere(~((points >= low) & (points <= high) & np.isfinite(points)))[:1]:
        name, ends = problem.domain.columns[column], f"[{low[column]:g}, {high[column]:g}]"
        cause = f"is not within {ends}" if np.isfinite(points[row, column]) else "is not finite"
        raise InputError(f"row {row + 1}: {name} = {points[row, column]:.10g} {cause}")
    value, error, reason = np.zeros(len(points)), np.zeros(len(points)), None
    if not len(points):
        return Estimate(value, error, True, *np.zeros((2, 0, points.shape[1] - 1)) if gradient else ())
    pilot, live = run_pilot(problem, points, tolerance, np.random.default_rng(seed)), points[:, 0] < problem.horizon
    if not live.all():
        expired, double = points[~live], Simulator(problem, np.float64)
        expired[:, 1 : 1 + problem.dimension] = np.maximum(expired[:, 1 : 1 + problem.dimension], problem.floors)
        value[~live] = double.evaluate(double.model.terminal, expired)
        if not np.isfinite(value).all():
            raise InputError(
                f"equation.terminal: the payoff is NaN or infinite at row {np.isfinite(value).argmin() + 1}"
            )
    work = 0.0
    if live.any():

        def target(values: np.ndarray) -> np.ndarray:
            value[live] = values[:, 0]
            return np.array(max(tolerance.allows(rms(value)), 1e-300 * (not values.any())))

        series = Series(pilot, _Values(pilot, points[live], seed), lambda rows: _reach(pilot, points[live][rows]))
        reason = series.refine(target, Clock(clock.left() / (2 if gradient else 1)))
        error[live], work = np.where(series.error[:, 0] < 1e-300, 0, series.error[:, 0]), series.work
        if reason and not value.any() and not tolerance.absolute:
            reason = "every path is worth zero, so no relative tolerance can be met; give an absolute one"
    slopes: Any = None, None
    if gradient:
        allowed, most = tolerance.allows(rms(value)), max(20 * work, 2e9 * capacity())
        slopes = _gradients(_Values(pilot, points, seed), pilot, allowed, most, clock)
    return Estimate(value, error, reason is None, slopes[0], slopes[1], reason)
