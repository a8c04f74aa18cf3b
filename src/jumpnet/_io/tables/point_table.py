"""Tables of points."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..._core.errors import InputError, about
from ..._problem.inputs import match_columns
from .doubts import sums_up
from .grid import Grid, read_grid, read_parquet
from .numbers import numbers_or_nan, to_numbers
from .words import TOTAL


@dataclass(frozen=True)
class Table:
    """`cells` are the file's own, under `headers`; `points` are its input columns, at `places`, as numbers.

    `typed` has the same rows with a workbook's own values, so that its dates and numbers come back as such.
    """

    headers: list[str]
    cells: pl.DataFrame
    places: list[int]
    points: np.ndarray
    typed: list[list[Any]] | None = None

    @classmethod
    def of(cls, headers: tuple[str, ...], points: np.ndarray) -> "Table":
        return cls(list(headers), pl.DataFrame(points, orient="row"), list(range(len(headers))), points)


def read_points(path: str | Path, columns: tuple[str, ...], sheet: str | None = None) -> Table:
    """The header is the first row that names the most of the `columns`."""
    frame = read_parquet(path)
    if frame is not None:
        places = _places(path, columns, frame.columns)
        points, plain = to_numbers(frame[:, places], None, lambda i, j: f"{path}, row {i + 1}, column {columns[j]}")
        return Table(frame.columns, frame.with_columns(plain), places, points)
    wanted = {name.lower() for name in columns}

    def matches(grid: Grid) -> list[int]:
        return [len(wanted.intersection(map(str.lower, row))) for row in grid.head()]

    grid = read_grid(path, sheet, lambda grid: max(matches(grid)), "--sheet")
    top = int(np.argmax(matches(grid)))
    headers = grid.head()[top]
    while not headers[-1]:
        headers.pop()
    places = _places(path, columns, headers)
    _check_title(path, grid, top, places)
    lines = grid.lines[top + 1 :]

    def place(row: int) -> str:
        return f"{path}, row {row + 1} (line {lines[row]})"

    for column in grid.cells[top + 1 :, len(headers) :]:
        if len(rows := (column.str.strip_chars() != "").arg_true()):
            hint = "; with decimal commas, separate the cells by semicolons" if grid.separator == "," else ""
            raise InputError(f"{place(rows[0])}: it has more cells than the header{hint}")
    cells = grid.cells[top + 1 :, : len(headers)]
    points, plain = to_numbers(cells[:, places], grid.separator, lambda i, j: f"{place(i)}, column {columns[j]}")
    is_labelled = len(points) > 2 and any(re.search(TOTAL, cell or "") for cell in cells.row(-1))
    if is_labelled and sums_up(points[:-1], points[-1], plain.row(-1)):
        raise InputError(f"{place(len(points) - 1)}: it is the total of the rows above it, and no point; remove it")
    typed = grid.typed and [grid.typed[line - 1] for line in lines]
    return Table(headers, cells.with_columns(plain), places, points, typed)


def _places(path: str | Path, columns: tuple[str, ...], headers: list[str]) -> list[int]:
    with about(str(path)):
        return match_columns(columns, headers)


def _check_title(path: str | Path, grid: Grid, top: int, places: list[int]) -> None:
    """What stands above the header is skipped, so none of it may be a point."""
    is_point = np.isfinite(numbers_or_nan(grid.cells[:top, places])).mean(1) > 0.5
    if is_point.any():
        raise InputError(
            f"{path}, line {grid.lines[is_point.argmax()]}: this point stands above the header, which is on "
            f"line {grid.lines[top]}; move the header to the top"
        )
