"""Where the numbers stand in a table that a problem names: below a title and a header, and beside labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ..._core.errors import InputError
from .coordinates import folded
from .grid import Grid, read_grid, read_parquet
from .header import first_data_row
from .numbers import numbers_or_nan
from .request import Request, Use
from .words import are_times, is_label

# What pandas calls a frame's index in Parquet.
_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class Layout:
    """`cells` are the rows below the header, and `values` their numbers, or NaN. A missing header is all "".

    `data` and `texts` are the places of the columns of numbers, and of those that hold labels, dates or notes.
    `total` is the last row, if it was left out as one.
    """

    header: list[str]
    cells: pl.DataFrame
    values: np.ndarray
    lines: np.ndarray
    separator: str | None
    data: list[int]
    texts: list[int]
    total: pl.DataFrame | None


def read_layout(path: Path, request: Request, use: Use, names: Sequence[str]) -> Layout:
    """`names` are the coordinates', which are labels whatever they look like."""
    frame = read_parquet(path)
    if frame is None:
        grid = read_grid(path, request.sheet, _has_numbers, 'sheet = "..."')
    else:
        grid = _with_header_row(path, frame)
        request = request.model_copy(update={"header": 1})
    cells = grid.cells.select(pl.all().fill_null("").str.strip_chars())
    values = numbers_or_nan(cells)
    top = first_data_row(path, grid._replace(cells=cells), values, request, use, names)
    end = len(cells) - 1 if request.total else len(cells)
    if top >= end:
        raise InputError(f"{path} holds no numbers")
    header = list(cells.row(top - 1)) if top and request.header is not False else [""] * cells.width
    body = cells[top:end]
    is_filled = body.select((pl.all() != "").any()).to_numpy()[0]
    if is_filled.sum() > 2 and sum(map(bool, header)) == 1:
        # One cell above several columns is a title.
        header = [""] * cells.width
    filled = np.flatnonzero(is_filled | [bool(label) for label in header])
    used = range(filled[0], filled[-1] + 1)
    left = used[0]
    has_number = np.isfinite(values[top:end]).any(0)
    texts = [j for j in used if not has_number[j] and _is_text(body[:, j], j == left, names)]
    labels = header[left : used.stop]
    if left not in texts and _holds_row_labels(body[:, left], labels, request):
        texts.insert(0, left)
    elif left in texts and len(labels) > 1 and all(labels[:-1]) and not labels[-1]:
        # R leaves out the cell above the row labels.
        header.insert(left, "")
    data = [j for j in used if j not in texts]
    total = cells[end:] if request.total else None
    return Layout(header, body, values[top:end], grid.lines[top:], grid.separator, data, texts, total)


def _holds_row_labels(first_column: pl.Series, header: list[str], request: Request) -> bool:
    """For a first column of numbers. The problem file or the header must show that they are labels."""
    corner, *others = header
    if not others:
        return False
    is_asked_for = request.rows is not None and set(folded(request.rows)) <= set(folded(first_column.to_list()))
    return is_asked_for or (all(others) and _is_corner(corner, others))


def _has_numbers(grid: Grid) -> bool:
    """Formulas that were never run count, or a sheet of notes could be read in their place."""
    has_formulas = grid.cells.select(pl.all().str.starts_with("=").any()).to_numpy().any()
    return bool(has_formulas or np.isfinite(numbers_or_nan(grid.cells)).any())


def _with_header_row(path: Path, frame: pl.DataFrame) -> Grid:
    frame = frame.select(sorted(frame, key=lambda column: column.name != _INDEX))
    try:
        text = frame.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path} has a column that holds neither numbers nor text") from None
    header = pl.DataFrame([["" if name == _INDEX else name for name in text.columns]], text.schema, orient="row")
    return Grid(pl.concat([header, text]), np.arange(len(text) + 1) + 1)


def _is_corner(corner: str, others: list[str]) -> bool:
    """Whether the first cell of a header shows that labels stand below it: it is empty, or the only word on an axis."""
    is_number = np.isfinite(numbers_or_nan(pl.DataFrame([[corner, *others]]))[:, 0])
    return not corner or (
        not is_number[0] and not are_times([corner]) and (bool(is_number[1:].all()) or are_times(others))
    )


def _is_text(column: pl.Series, is_first: bool, names: Sequence[str]) -> bool:
    """For a column with no plain number. Past the first, text with a digit in it is more likely a broken number."""
    if not column.to_frame().select(is_label(pl.first()).any()).item():
        return False
    with_digits = column.filter(column.str.contains(r"\d")).to_list()
    return is_first or are_times(list(set(folded(with_digits)) - set(folded(names))))
