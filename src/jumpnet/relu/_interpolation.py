"""Knots and heights for a piecewise linear interpolant of a smooth function of one variable.

The function acts on each entry of an array, and each entry has its own range and its own knots, on a last axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.arrays import Float
from .._core.errors import InputError
from ._formulas import Range

Entrywise = Callable[[np.ndarray], np.ndarray]

_GRID_POINTS = 1025
# Chebyshev points of [0, 1], which crowd at the ends.
_UNIT_GRID = (1 - np.cos(np.linspace(0, np.pi, _GRID_POINTS))) / 2
_MOST_KNOTS = 20_000
# Errors count against the values that occur, and not against those of a far tail: so against this many of their
# standard deviations, plus this fraction of the function's whole range.
_DEVIATIONS = 4
_RANGE_FRACTION = 1e-3


class Table(NamedTuple):
    """A function on a fine grid."""

    grid: Float[np.ndarray, "*shape grid"]
    heights: Float[np.ndarray, "*shape grid"]


def tabulate(function: Entrywise, bounds: Range) -> Table:
    grid = bounds.low[..., None] + (bounds.high - bounds.low)[..., None] * _UNIT_GRID
    return Table(grid, function(grid))


def finite_range(function: Entrywise, wide: Range, narrow: Range) -> Range:
    """Each end of `wide`, if the function is finite on that half of it, and else that end of `narrow`."""
    is_finite = np.isfinite(tabulate(function, wide).heights)
    middle = _GRID_POINTS // 2
    return Range(
        np.where(is_finite[..., :middle].all(-1), wide.low, narrow.low),
        np.where(is_finite[..., middle:].all(-1), wide.high, narrow.high),
    )


def place_knots(
    name: str, table: Table, typical: Float[np.ndarray, "*shape points"], accuracy: float
) -> Float[np.ndarray, "*shape knots"]:
    """Knots with the same error, h^2 |f''| / 8, in each cell: `accuracy` times the spread of the `typical` values.

    So their density is sqrt(|f''| / (8 error)). An entry that needs fewer knots than others repeats its last one.
    """
    slopes = np.diff(table.heights) / np.diff(_UNIT_GRID)
    # |f''| h^2, for the grid's own spacing h.
    curvature = np.abs(np.diff(slopes)) * (_UNIT_GRID[2:] - _UNIT_GRID[:-2]) / 2
    extent = np.ptp(table.heights, axis=-1)
    spread = np.minimum(extent, _DEVIATIONS * np.nan_to_num(typical.std(-1)) + _RANGE_FRACTION * extent)
    density = np.sqrt(curvature / (8 * accuracy * np.maximum(spread, 1e-300)[..., None]))
    # The cells that are needed up to each point of the grid. It must rise strictly, to be inverted.
    cells = np.cumsum(np.pad(density, _at_both_ends(density)) + 1e-9, axis=-1).reshape(-1, _GRID_POINTS)
    counts = np.ceil(cells[:, -1]).astype(int)
    if counts.max() > _MOST_KNOTS:
        raise InputError(f"{name} would need more than {_MOST_KNOTS:,} knots for this accuracy")
    fractions = np.minimum(np.arange(counts.max() + 1) / counts[:, None], 1)
    grids = table.grid.reshape(-1, _GRID_POINTS)
    knots = [np.interp(fractions[i] * cells[i, -1], cells[i], grids[i]) for i in range(len(cells))]
    return np.reshape(knots, (*table.grid.shape[:-1], -1))


def unbiased_heights(function: Entrywise, knots: np.ndarray, table: Table) -> Float[np.ndarray, "*shape knots"]:
    """Heights at the knots that make the mean error about zero, and stay within the function's own range.

    Chords of a curve all err on one side, on average by two thirds of their error at the midpoint. Each knot is
    lowered by the mean of that over its two cells.
    """
    heights = function(knots)
    midpoints = (knots[..., 1:] + knots[..., :-1]) / 2
    errors = (heights[..., 1:] + heights[..., :-1]) / 2 - function(midpoints)
    errors = np.pad(errors, _at_both_ends(errors), "edge")
    lowered = heights - (errors[..., 1:] + errors[..., :-1]) / 3
    return np.clip(lowered, table.heights.min(-1)[..., None], table.heights.max(-1)[..., None])


def _at_both_ends(array: np.ndarray) -> list[tuple[int, int]]:
    """The widths for `np.pad` that add an entry at each end of the last axis."""
    return [(0, 0)] * (array.ndim - 1) + [(1, 1)]
