"""Gradients at points, with intervals: pathwise where that holds, and else by difference quotients."""

import functools

import numpy as np

from .._core.budget import Clock
from .intervals import REPLICATES, Draws, Quantity, Series
from .pilot import Pilot, pathwise_inputs, slope_columns
from .point_values import PointValues, path_ends, reach_of

# Offsets of a difference quotient, in steps, and its weights at fourth and at second order: centred, and one-sided.
_OFFSETS = np.array([[-2, -1, 0, 1, 2], [0, 1, 2, 3, 4]])
_FOURTH = np.array([[1, -8, 0, 8, -1], [-25, 48, -36, 16, -3]]) / 12
_SECOND = np.array([[0, -1, 0, 1, 0], [-3, 4, -1, 0, 0]]) / 2
_ROUGHNESS = np.array([[1, -4, 6, -4, 1]] * 2) / 12
# How often a step that proves too long is quartered, before the gradient is given up as unknown.
_SHORTENINGS = 6


class _Quotients:
    """Difference quotients on shared noise, valid for any payoff or intensity.

    There are three quantities: the quotient of fourth order, and two that bound its bias, namely its distance from
    the quotient of second order and the fourth difference. Each row is one column of one point.
    """

    slopes: tuple[str, ...] = ()

    def __init__(
        self, pilot: Pilot, values: PointValues, rows: np.ndarray, columns: np.ndarray, steps: np.ndarray
    ) -> None:
        problem, points = pilot.simulator.problem, values.points[rows]
        low, high = problem.domain.box[:, columns]
        is_state = columns <= problem.dimension
        low = np.where(is_state, problem.floors[np.minimum(columns, problem.dimension) - 1], low)
        here = points[np.arange(len(rows)), columns]
        up, down = (here - 2 * steps < low) & (here >= low), ~is_state & (here + 2 * steps > high)
        stencil, steps = (up | down).astype(int), np.where(down & ~up, -steps, steps)
        bumped = np.repeat(points[:, None], 5, 1)
        bumped[np.arange(len(rows)), :, columns] += _OFFSETS[stencil] * steps[:, None]
        self._inner = PointValues(
            pilot, bumped.reshape(5 * len(rows), -1), values.seed, np.repeat(values.classes[rows], 5)
        )
        self._weights = np.stack([_FOURTH, _FOURTH - _SECOND, _ROUGHNESS], -1)[stencil] / steps[:, None, None]
        self.sensitivity = np.abs(self._weights).max(1)

    def cost(self, level: int) -> float:
        return 5 * self._inner.cost(level)

    def draw(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws:
        sums = self._inner.sums((5 * rows[:, None] + np.arange(5)).ravel(), term, first, paths, level, antithetic)
        mean, largest, magnitude = (array.reshape(-1, 5, REPLICATES) for array in sums[:3])
        return Draws(mean.swapaxes(1, 2) @ self._weights[rows], largest.max(1), magnitude.mean((1, 2)))


def _lengths(pilot: Pilot, points: np.ndarray) -> np.ndarray:
    """For each column of x and the parameters, a distance over which u may change by its own size."""
    problem, x = pilot.simulator.problem, np.abs(points[:, 1 : 1 + pilot.simulator.problem.dimension])
    spread = np.subtract(*np.quantile(ends := path_ends(pilot, points), [0.84, 0.16], axis=2)) / 2
    spread = np.where(spread > 1e-5 * x, spread, ends.std(2))
    spread = np.where(spread > 1e-5 * x, spread, 0.25 * np.where(x > 0, x, 1))
    spread = np.where(problem.geometric & (x > 0), np.minimum(spread, x / 2), spread)
    low, high = problem.domain.box[:, 1 + problem.dimension :]
    ranges = np.where(high > low, (high - low) / 4, 0.1 * np.where(low == 0, 1, np.abs(low)))
    return np.hstack([spread, np.tile(ranges, (len(points), 1))])


def _batch(
    values: PointValues, pilot: Pilot, pathwise: tuple[str, ...], allowed: float, work: float, clock: Clock
) -> np.ndarray:
    points, problem, d = values.points, pilot.simulator.problem, pilot.simulator.problem.dimension
    lengths, reach = _lengths(pilot, points), functools.cache(lambda: reach_of(pilot, points))
    targets = allowed / lengths / np.where(np.arange(lengths.shape[1]) < d, d**0.5, 1)
    results = np.full((2, *lengths.shape), np.nan)

    def refined(quantity: Quantity, target: np.ndarray) -> Series:
        (series := Series(pilot, quantity, lambda _: reach())).refine(lambda _: target, clock, work)
        return series

    if pathwise:
        quantity, columns = PointValues(pilot, points, values.seed), slope_columns(problem, pathwise) - 1
        quantity.slopes, quantity.sensitivity = pathwise, 1 / lengths[:, columns]
        series = refined(quantity, targets[:, columns])
        results[:, :, columns] = series.value, series.error
    row, column = np.nonzero(np.isnan(results[0]))
    bump = np.clip(3 * (allowed / (pilot.norm or 1)) ** 0.5, 0.03, 0.25)
    for shortening in range(_SHORTENINGS + 1):
        if len(row):
            target, steps = targets[row, column], bump * 0.25**shortening * lengths[row, column]
            series = refined(_Quotients(pilot, values, row, column + 1, steps), target[:, None])
            value, biases = series.value[:, 0], np.abs(series.value[:, 1:])
            # Where u changes within the step, the quotients disagree, and their distance bounds nothing.
            is_rough = (biases - series.error[:, 1:]).max(1) > np.maximum(0.04 * np.abs(value), target / 10)
            results[:, row, column] = value, np.where(is_rough, np.inf, series.error.sum(1) + biases.sum(1))
            row, column = row[is_rough], column[is_rough]
    return results


def gradients(pilot: Pilot, points: np.ndarray, seed: int, allowed: float, work: float, clock: Clock) -> np.ndarray:
    """Gradients and their errors, (2, n, columns), aimed at the value's accuracy over one of `_lengths`."""
    sample, height = points[:: -(-len(points) // 32)], max(1, 2**15 // points.shape[1])
    pathwise = pathwise_inputs(pilot, sample[:, None], _lengths(pilot, sample)[:, None], np.random.default_rng(seed))
    parts = []
    for start in range(0, len(points), height):
        batch = PointValues(pilot, points[start : start + height], seed)
        timer = Clock(clock.left() * len(batch.points) / (len(points) - start))
        parts.append(_batch(batch, pilot, pathwise, allowed, work * len(batch.points) / len(points), timer))
    return np.concatenate(parts, 1)
