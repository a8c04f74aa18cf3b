"""Gradients at points, with intervals: pathwise where that holds, and else by difference quotients."""

import functools
from typing import NamedTuple

import numpy as np

from .._core.arrays import Float, Int, Points
from .._core.budget import Clock
from .intervals import REPLICATES, Draws, Quantity, Rows, Tally
from .pathwise import input_columns, pathwise_inputs
from .pilot import Pilot
from .point_values import PointValues
from .reach import path_ends, reach_of
from .refinement import Refinement

# Offsets of a difference quotient, in steps, and its weights at fourth and at second order (Fornberg, 1988). The first
# row is centred, and the second one-sided.
_OFFSETS = np.array([[-2, -1, 0, 1, 2], [0, 1, 2, 3, 4]])
_FOURTH = np.array([[1, -8, 0, 8, -1], [-25, 48, -36, 16, -3]]) / 12
_SECOND = np.array([[0, -1, 0, 1, 0], [-3, 4, -1, 0, 0]]) / 2
_ROUGHNESS = np.array([[1, -4, 6, -4, 1]] * 2) / 12
_NODES = _OFFSETS.shape[1]
# The first step, as a share of an input's length.
_SHORTEST_STEP = 0.03
_LONGEST_STEP = 0.25
# Where u changes within the step, the quotients disagree by more than this share, and their distance bounds nothing.
_MOST_DISAGREEMENT = 0.04
# How often a step that proves too long is quartered, before the gradient is given up as unknown.
_SHORTENINGS = 6
_PILOT_POINTS = 32
_NUMBERS_AT_ONCE = 2**15

ByInput = Float[np.ndarray, "n inputs"]


class Gradients(NamedTuple):
    """The inputs are the coordinates, the memory, then the parameters. Discrete memory has no derivative."""

    value: ByInput
    error: ByInput

    @classmethod
    def unknown(cls, points: Points) -> "Gradients":
        shape = points[:, 1:].shape
        return cls(np.full(shape, np.nan), np.full(shape, np.inf))


class _Quotients:
    """Difference quotients on shared noise, valid for any payoff or intensity.

    There are three quantities: the quotient of fourth order, and two that bound its bias, namely its distance from
    the quotient of second order and the fourth difference. Each row is one column of one point.
    """

    wrt: tuple[str, ...] = ()

    def __init__(
        self, pilot: Pilot, values: PointValues, rows: Rows, columns: Int[np.ndarray, " rows"], steps: np.ndarray
    ) -> None:
        problem = pilot.simulator.problem
        points = values.points[rows]
        each = np.arange(len(rows))
        here = points[each, columns]
        # A quotient must not cross a floor, or leave a parameter's range.
        is_state = columns <= problem.dimension
        low, high = problem.domain.box[:, columns]
        low = np.where(is_state, problem.floors[np.minimum(columns, problem.dimension) - 1], low)
        is_parameter = columns >= problem.domain.parameter_columns.start
        low[~is_state & ~is_parameter] = -np.inf
        goes_up = (here - 2 * steps < low) & (here >= low)
        goes_down = is_parameter & (here + 2 * steps > high)
        stencil = np.where(goes_up | goes_down, 1, 0)
        steps = np.where(goes_down & ~goes_up, -steps, steps)
        nodes = np.repeat(points[:, None], _NODES, 1)
        nodes[each, :, columns] += _OFFSETS[stencil] * steps[:, None]
        keys = np.repeat(values.keys[rows], _NODES)
        self._values = PointValues(pilot, nodes.reshape(len(keys), -1), values.seed, keys)
        self._weights = np.stack([_FOURTH, _FOURTH - _SECOND, _ROUGHNESS], -1)[stencil] / steps[:, None, None]
        self.sensitivity = np.abs(self._weights).max(1)

    def cost(self, level: int) -> float:
        return _NODES * self._values.cost(level)

    def draw(self, rows: Rows, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws:
        nodes = (_NODES * rows[:, None] + np.arange(_NODES)).ravel()
        sums = self._values.sums(nodes, term, first, paths, level, antithetic)
        shape = len(rows), _NODES, REPLICATES
        means = sums.mean.reshape(shape).swapaxes(1, 2) @ self._weights[rows]
        return Draws(means, sums.largest.reshape(shape).max(1), sums.magnitude.reshape(shape).mean((1, 2)))


def _lengths(pilot: Pilot, points: Points) -> ByInput:
    """For each input, a distance over which u may change by its own size."""
    problem = pilot.simulator.problem
    x = np.abs(points[:, problem.domain.x_columns])
    ends = path_ends(pilot, points)
    # Half of the range that holds 68% of the paths. If most stand still, their deviation; if all do, a share of x.
    spread = np.subtract(*np.quantile(ends, [0.84, 0.16], axis=2)) / 2
    spread = np.where(spread > 1e-5 * x, spread, ends.std(2))
    spread = np.where(spread > 1e-5 * x, spread, 0.25 * np.where(x > 0, x, 1))
    spread = np.where(problem.geometric & (x > 0), np.minimum(spread, x / 2), spread)
    low, high = problem.domain.box[:, problem.domain.scalar_columns]
    ranges = np.where(high > low, (high - low) / 4, 0.1 * np.where(low == 0, 1, np.abs(low)))
    return np.hstack([spread, np.tile(ranges, (len(points), 1))])


def _batch(
    pilot: Pilot, values: PointValues, pathwise: tuple[str, ...], allowed: float, work: float, clock: Clock
) -> Gradients:
    points = values.points
    problem = pilot.simulator.problem
    lengths = _lengths(pilot, points)
    reach = functools.cache(lambda: reach_of(pilot, points))
    # The coordinates share what is allowed, as the parts of a vector do.
    is_state = np.arange(lengths.shape[1]) < problem.dimension
    targets = allowed / lengths / np.where(is_state, problem.dimension**0.5, 1)
    result = Gradients.unknown(points)
    result.error[:, problem.domain.is_discrete[1:]] = np.nan

    def refined(quantity: Quantity, target: np.ndarray) -> Refinement:
        refinement = Refinement(Tally(pilot, quantity, lambda _: reach()))
        refinement.run(lambda _: target, clock, work)
        return refinement

    if pathwise:
        inputs = input_columns(problem, pathwise) - 1
        derivatives = PointValues(pilot, points, values.seed)
        derivatives.wrt = pathwise
        derivatives.sensitivity = 1 / lengths[:, inputs]
        found = refined(derivatives, targets[:, inputs])
        result.value[:, inputs] = found.value
        result.error[:, inputs] = found.error
    rows, inputs = np.nonzero(np.isnan(result.value) & ~problem.domain.is_discrete[1:])
    first_step = np.clip(3 * (allowed / (pilot.norm or 1)) ** 0.5, _SHORTEST_STEP, _LONGEST_STEP)
    for shortening in range(_SHORTENINGS + 1):
        if not len(rows):
            break
        target = targets[rows, inputs]
        steps = first_step * 0.25**shortening * lengths[rows, inputs]
        found = refined(_Quotients(pilot, values, rows, inputs + 1, steps), target[:, None])
        quotients = found.value[:, 0]
        biases = np.abs(found.value[:, 1:])
        is_rough = (biases - found.error[:, 1:]).max(1) > np.maximum(
            _MOST_DISAGREEMENT * np.abs(quotients), target / 10
        )
        result.value[rows, inputs] = quotients
        result.error[rows, inputs] = np.where(is_rough, np.inf, found.error.sum(1) + biases.sum(1))
        rows = rows[is_rough]
        inputs = inputs[is_rough]
    return result


def gradients(pilot: Pilot, points: Points, seed: int, allowed: float, work: float, clock: Clock) -> Gradients:
    """Each is aimed at an error that moves u by `allowed` over one of the `_lengths`."""
    stride = -(-len(points) // _PILOT_POINTS)
    sample = points[::stride]
    pathwise = pathwise_inputs(pilot, sample[:, None], _lengths(pilot, sample)[:, None], np.random.default_rng(seed))
    height = max(1, _NUMBERS_AT_ONCE // points.shape[1])
    parts = []
    for start in range(0, len(points), height):
        batch = points[start : start + height]
        values = PointValues(pilot, batch, seed)
        timer = Clock(clock.left() * len(batch) / (len(points) - start))
        parts.append(_batch(pilot, values, pathwise, allowed, work * len(batch) / len(points), timer))
    return Gradients(*np.concatenate(parts, 1))
