"""Finding the header of a table that a problem names. A row that could be either a header or data is refused."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ..._core.arrays import Bool, Float, Int
from ..._core.errors import InputError
from .coordinates import folded, listed
from .delimited import HEAD
from .doubts import LEAST_CODE, are_years, counts_from
from .grid import Grid
from .request import Request, Use
from .words import are_times, is_label

Values = Float[np.ndarray, "rows columns"]


def first_data_row(path: Path, grid: Grid, values: Values, request: Request, use: Use, names: Sequence[str]) -> int:
    """The row above it, if any, is the header. `values` are the cells' numbers, or NaN."""
    stated = _stated_start(path, grid, request)
    if stated is not None:
        return stated
    head = grid.head()
    is_word = is_label(pl.all()) | pl.all().str.to_lowercase().is_in(["", *folded(names)])
    are_words = grid.cells[:HEAD].select(is_word).to_numpy() & np.isnan(values[:HEAD])
    if are_words.all():
        where = "" if len(head) < HEAD else f" in its first {HEAD} rows"
        raise InputError(f"{path} holds no plain numbers{where}")
    # The first row with a number in it, whole or broken.
    top = int(np.argmin(are_words.all(1)))
    if request.header is False:
        return top
    row = _row_of_words(grid, top, np.flatnonzero(~are_words[top]))
    if row is not None:
        _check_words(path, grid, row, values[top], request)
        return row + 1
    # A date above another is data, though its row lacks a number.
    if top and any(are_times(pair) for pair in zip(head[top - 1], head[top], strict=True)):
        raise _header_or_data(path, grid, top - 1)
    # Below a title, header = true could mean either row.
    if request.header and not top:
        return 1
    is_header = _is_header_of_numbers(head[top:], values[top:], are_words[top], use)
    if is_header is None:
        raise _header_or_data(path, grid, top)
    return top + 1 if is_header else top


def _stated_start(path: Path, grid: Grid, request: Request) -> int | None:
    """The row below a header that the problem file gives by its line, or by the names of its columns."""
    if not isinstance(request.header, bool | None):
        if request.header not in grid.lines:
            raise InputError(f"{path} has nothing on line {request.header}, where its header is said to be")
        return int(np.searchsorted(grid.lines, request.header)) + 1
    named = set(folded([column for column in request.columns or () if isinstance(column, str)]))
    if not named:
        return None
    return next((row + 1 for row, cells in enumerate(grid.head()) if named <= set(folded(cells))), None)


def _row_of_words(grid: Grid, top: int, numbers: Int[np.ndarray, " columns"]) -> int | None:
    """The last row with a word above each number, unless an empty line sets it apart as a title."""
    head = grid.head()
    rows = [row for row in range(top) if all(head[row][j] for j in numbers)]
    if not rows:
        return None
    is_adjacent = grid.lines[top] - grid.lines[rows[-1]] == top - rows[-1]
    return rows[-1] if is_adjacent else None


def _check_words(path: Path, grid: Grid, row: int, first: Float[np.ndarray, " columns"], request: Request) -> None:
    """Refuse a row of words that may be data whose number is broken, as in "a, pending" or "1200 euros"."""
    head = grid.head()
    filled = [j for j, cell in enumerate(head[row]) if cell]
    has_twin = row > 0 and grid.lines[row - 1] + 1 == grid.lines[row] and all(head[row - 1][j] for j in filled)
    above_numbers = [head[row][j] for j in np.flatnonzero(np.isfinite(first))]
    has_amount = len(above_numbers) == 1 and re.search(r"^\d|\d[.,]\d+$", above_numbers[0])
    if (has_twin and len(filled) > 1) or (has_amount and (row or not request.header)):
        raise _header_or_data(path, grid, row)


def _is_header_of_numbers(
    rows: list[list[str]], values: Values, are_words: Bool[np.ndarray, " columns"], use: Use
) -> bool | None:
    """None if it cannot be told. It is a header only where its corner cell and the labels below that show it."""
    if len(rows) < 2:
        return False
    left, *others = np.flatnonzero([any(column) for column in zip(*rows, strict=True)])
    corner = rows[0][left]
    down = [row[left] for row in rows[1:]]
    is_axis = np.isfinite(values[1:, left]).all() or are_times(down)
    has_corner = not corner or (is_axis and are_words[left] and not are_times([corner]))
    across = values[0, others]
    if others and has_corner and all(down) and np.isfinite(across).all():
        both_rise = len(others) > 1 and (np.diff(across) > 0).all() and not (np.diff(values[1:, left]) <= 0).any()
        is_surface = both_rise and use is Use.OTHER and not np.array_equal(across, values[1:, left])
        has_tickers = all(map(str.isdigit, down)) and {rows[0][j] for j in others} >= set(down)
        # Pandas numbers the columns of a frame that has no names for them.
        return True if is_surface or has_tickers or counts_from(0, across) else None
    numbers = np.flatnonzero(np.isfinite(values[0]))
    texts = {rows[0][j] for j in numbers}
    are_whole = 0 < len(texts) == len(numbers) and all(map(str.isdigit, texts))
    return None if are_whole and _are_names(values[0, numbers], values[1:, numbers], use) else False


def _are_names(first: Float[np.ndarray, " columns"], rest: Values, use: Use) -> bool:
    """Whether whole numbers above these columns look like years, numbering or codes."""
    is_numbering = counts_from(0, first) and (len(first) > 1 or use is Use.OUTCOMES) and (rest != 0).all()
    stands_out = (np.abs(rest) < first / 2).all() or (rest % 1 > 0).mean() > 0.5
    return are_years(first) or bool(is_numbering or (first.min() >= LEAST_CODE and stands_out))


def _header_or_data(path: Path, grid: Grid, row: int) -> InputError:
    if row:
        keys = f"header = {grid.lines[row]} if it is the header, or else header = false or the header's own line"
    else:
        keys = "header = true or header = false"
    return InputError(
        f"line {grid.lines[row]} of {path}, {listed(grid.head()[row])}, may be a header or data; add {keys}, "
        "and columns = [...] to read only some columns"
    )
