"""Tables of points."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from ..._core.arrays import Points
from ..._core.errors import InputError, about
from ..._problem.columns import match_columns
from ..._problem.inputs import as_points
from ..._problem.region import Domain
from .doubts import sums_up
from .grid import Grid, read_grid, read_parquet
from .numbers import numbers_or_nan, to_numbers
from .words import TOTAL


@dataclass(frozen=True)
class Table:
    """`cells` are the file's own, under `headers`, with the inputs at `places`.

    `points` are the inputs as numbers, with the start of any memory that the file leaves out.
    `typed` has the same rows with a workbook's own values, so that its dates and numbers come back as such.
    """

    headers: list[str]
    cells: pl.DataFrame
    places: list[int]
    points: np.ndarray
    typed: list[list[Any]] | None = None

    @classmethod
    def of(cls, domain: Domain, points: np.ndarray) -> "Table":
        """A table of t and x, which is all that the command line gives of a point."""
        headers = ["t", *domain.names]
        return cls(headers, pl.DataFrame(points[:, : len(headers)], orient="row"), list(range(len(headers))), points)


def read_points(path: str | Path, domain: Domain, sheet: str | None = None) -> Table:
    """The header is the first row that names the most of the domain's columns."""
    frame = read_parquet(path)
    if frame is not None:
        names, places = _found(path, domain, frame.columns)
        numbers, plain = to_numbers(frame[:, places], None, lambda i, j: f"{path}, row {i + 1}, column {names[j]}")
        is_single = frame.dtypes[places[0]] == pl.Float32
        points = _completed(path, domain, names, numbers, np.float32 if is_single else np.float64)
        return Table(frame.columns, frame.with_columns(plain), places, points)
    wanted = {name.lower() for name in domain.columns}

    def matches(grid: Grid) -> list[int]:
        return [len(wanted.intersection(map(str.lower, row))) for row in grid.head()]

    grid = read_grid(path, sheet, lambda grid: max(matches(grid)), "--sheet")
    top = int(np.argmax(matches(grid)))
    headers = grid.head()[top]
    while not headers[-1]:
        headers.pop()
    names, places = _found(path, domain, headers)
    _check_title(path, grid, top, places)
    lines = grid.lines[top + 1 :]

    def place(row: int) -> str:
        return f"{path}, row {row + 1} (line {lines[row]})"

    for column in grid.cells[top + 1 :, len(headers) :]:
        if len(rows := (column.str.strip_chars() != "").arg_true()):
            hint = "; with decimal commas, separate the cells by semicolons" if grid.separator == "," else ""
            raise InputError(f"{place(rows[0])}: it has more cells than the header{hint}")
    cells = grid.cells[top + 1 :, : len(headers)]
    numbers, plain = to_numbers(cells[:, places], grid.separator, lambda i, j: f"{place(i)}, column {names[j]}")
    is_labelled = len(numbers) > 2 and any(re.search(TOTAL, cell or "") for cell in cells.row(-1))
    if is_labelled and sums_up(numbers[:-1], numbers[-1], plain.row(-1)):
        raise InputError(f"{place(len(numbers) - 1)}: it is the total of the rows above it, and no point; remove it")
    typed = grid.typed and [grid.typed[line - 1] for line in lines]
    return Table(
        headers, cells.with_columns(plain), places, _completed(path, domain, names, numbers, np.float64), typed
    )


def _found(path: str | Path, domain: Domain, headers: list[str]) -> tuple[list[str], list[int]]:
    """The inputs that the table has, and their places."""
    with about(str(path)):
        places = match_columns(domain.columns, headers, optional=domain.memory)
    return list(places), list(places.values())


def _completed(
    path: str | Path, domain: Domain, names: list[str], numbers: np.ndarray, time_dtype: DTypeLike
) -> Points:
    """Whole points, from the columns `names`, whose times the file holds as `time_dtype`."""
    if len(names) == len(domain.columns) and time_dtype is np.float64:
        # A large table is spared a copy.
        return numbers
    columns = dict(zip(names, numbers.T, strict=True))
    memory = {name: columns[name] for name in domain.memory if name in columns}
    parameters = {name: columns[name] for name in domain.parameters}
    with about(str(path)):
        return as_points(domain, columns["t"].astype(time_dtype), numbers[:, domain.x_columns], parameters, memory)[0]


def _check_title(path: str | Path, grid: Grid, top: int, places: list[int]) -> None:
    """What stands above the header is skipped, so none of it may be a point."""
    is_point = np.isfinite(numbers_or_nan(grid.cells[:top, places])).mean(1) > 0.5
    if is_point.any():
        raise InputError(
            f"{path}, line {grid.lines[is_point.argmax()]}: this point stands above the header, which is on "
            f"line {grid.lines[top]}; move the header to the top"
        )
