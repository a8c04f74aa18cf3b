"""Where the numbers stand in a table that a problem names: below a title and a header, and beside labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ..._core.errors import InputError
from . import doubts
from .coordinates import folded
from .delimited import HEAD
from .grid import Grid, read_grid, read_parquet
from .numbers import numbers_or_nan
from .request import Request, Use
from .words import are_times, is_label

# What pandas calls a frame's index in Parquet.
_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class Layout:
    """`cells` are the rows below the header, and `values` their numbers, or NaN. A missing header is all "".

    `data` and `texts` are the places of the columns of numbers, and of those that hold labels, dates or notes.
    """

    header: list[str]
    cells: pl.DataFrame
    values: np.ndarray
    lines: np.ndarray
    separator: str | None
    data: list[int]
    texts: list[int]


def read_layout(path: Path, request: Request, use: Use, names: Sequence[str]) -> Layout:
    """`names` are the coordinates', which are labels whatever they look like."""
    frame = read_parquet(path)
    if frame is None:
        grid = read_grid(
            path, request.sheet, lambda g: int(np.isfinite(numbers_or_nan(g.cells)).any()), 'sheet = "..."'
        )
    else:
        grid = _with_header_row(path, frame)
        request = request.model_copy(update={"header": 1})
    cells = grid.cells.select(pl.all().fill_null("").str.strip_chars())
    values = numbers_or_nan(cells)
    top = _first_row(path, grid._replace(cells=cells), values, request, use)
    header = list(cells.row(top - 1)) if top and request.header is not False else [""] * cells.width
    cells = cells[top : len(cells) - bool(request.total)]
    if cells.is_empty():
        raise InputError(f"{path} holds no numbers")
    values = values[top : top + len(cells)]
    is_filled = cells.select((pl.all() != "").any()).to_numpy()[0]
    filled = np.flatnonzero(is_filled | [bool(label) for label in header])
    used = range(filled[0], filled[-1] + 1)
    texts = [j for j in used if np.isnan(values[:, j]).all() and _is_text(cells[:, j], j == used[0], names)]
    corner, *others = (header[j] for j in used)
    if others and used[0] not in texts and all(others) and _is_corner(corner, others):
        texts.insert(0, used[0])
    elif others and used[0] in texts and corner and not others[-1] and all(others[:-1]):
        # R leaves out the cell above the row labels.
        header.insert(used[0], "")
    data = [j for j in used if j not in texts]
    return Layout(header, cells, values, grid.lines[top:], grid.separator, data, texts)


def _with_header_row(path: Path, frame: pl.DataFrame) -> Grid:
    frame = frame.select(sorted(frame, key=lambda column: column.name != _INDEX))
    try:
        text = frame.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path} has a column that holds neither numbers nor text") from None
    header = pl.DataFrame([["" if name == _INDEX else name for name in text.columns]], text.schema, orient="row")
    return Grid(pl.concat([header, text]), np.arange(len(text) + 1) + 1)


def _first_row(path: Path, grid: Grid, values: np.ndarray, request: Request, use: Use) -> int:
    """The first row of data. The row above it, if any, is the header."""
    head = grid.head()
    if not isinstance(request.header, bool | None):
        if request.header not in grid.lines:
            raise InputError(f"{path} has nothing on line {request.header}, where its header is said to be")
        return int(np.searchsorted(grid.lines, request.header)) + 1
    named = set(folded([column for column in request.columns or () if isinstance(column, str)]))
    if named and (rows := [row for row, cells in enumerate(head) if named <= set(folded(cells))]):
        return rows[0] + 1
    is_words = grid.cells[:HEAD].select(is_label(pl.all()) | (pl.all() == "")).to_numpy() & np.isnan(values[:HEAD])
    if is_words.all():
        raise InputError(f"{path} holds no plain numbers{'' if len(head) < HEAD else f' in its first {HEAD} rows'}")
    top = int(np.argmin(is_words.all(1)))
    # A header has a word above each number. Rows below it that have none are data with a gap, and no title.
    full = [row for row in range(top) if all(head[row][j] for j in np.flatnonzero(~is_words[top]))]
    top = full[-1] + 1 if full else top
    # One cell above several columns is a title.
    has_words_above = top > 0 and (sum(map(bool, head[top - 1])) > 1 or sum(map(bool, head[top])) <= 2)
    if request.header is None and has_words_above:
        doubts.check_header_of_words(path, head[top - 1], values[top])
    elif request.header is None:
        return top + doubts.is_header_of_numbers(path, head[top:], values[top:], is_words[top], use)
    return top + (request.header is True and not has_words_above)


def _is_corner(corner: str, others: list[str]) -> bool:
    """Whether the first cell of a header shows that labels stand below it: it is empty, or its only word."""
    is_number = np.isfinite(numbers_or_nan(pl.DataFrame([[corner, *others]]))[:, 0])
    return not corner or (not is_number[0] and bool(is_number[1:].all()))


def _is_text(column: pl.Series, is_first: bool, names: Sequence[str]) -> bool:
    """For a column with no plain number. Past the first, text with a digit in it is more likely a broken number."""
    if not column.to_frame().select(is_label(pl.first()).any()).item():
        return False
    with_digits = column.filter(column.str.contains(r"\d")).to_list()
    return is_first or are_times(list(set(folded(with_digits)) - set(folded(names))))
