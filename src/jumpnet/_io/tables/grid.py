"""A table file, whatever its format, as grids of text cells."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..._core.errors import InputError, suggestion
from ..disk import read_bytes
from .delimited import HEAD, read_delimited
from .workbook import WORKBOOKS, read_sheets


class Grid(NamedTuple):
    """The rows that are not empty, with their line numbers in the file. An empty cell is null.

    Only CSV has a `separator`. Only a workbook has `typed`: its own values, such as dates, for every line.
    """

    cells: pl.DataFrame
    lines: np.ndarray
    separator: str | None = None
    typed: list[list[Any]] | None = None

    def head(self) -> list[list[str]]:
        """The rows among which a header may stand, without padding."""
        return [[(cell or "").strip() for cell in row] for row in self.cells.head(HEAD).iter_rows()]


def read_parquet(path: str | Path) -> pl.DataFrame | None:
    """None if the file is not Parquet."""
    if not Path(path).is_file() or read_bytes(path, 4) != b"PAR1":
        return None
    try:
        return pl.read_parquet(read_bytes(path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None


def read_grid(path: str | Path, sheet: str | None, fit: Callable[[Grid], int], how_to_choose: str) -> Grid:
    """Of a workbook, the sheet that is named, or else the one whose `fit` is best."""
    if Path(path).suffix.lower() not in WORKBOOKS:
        if sheet is not None:
            raise InputError(f"{path} is not an .xlsx workbook, so it has no sheet '{sheet}'")
        grids = {"": _without_empty_rows(*read_delimited(path))}
    else:
        sheets = read_sheets(path, sheet)
        if sheet is not None and sheet not in sheets:
            raise InputError(f"{path} has no sheet '{sheet}'{suggestion(sheet, sheets)}")
        grids = {title: _without_empty_rows(_as_text(rows), None, rows) for title, rows in sheets.items() if any(rows)}
    grids = {title: grid for title, grid in grids.items() if len(grid.lines)}
    if not grids:
        raise InputError(f"{path} is empty")
    fits = {title: fit(grid) if len(grids) > 1 else 0 for title, grid in grids.items()}
    best = [title for title in grids if fits[title] == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise InputError(f"several sheets of {path} could be meant ({', '.join(best)}); choose with {how_to_choose}")
    return grids[best[0]]


def _as_text(rows: list[list[Any]]) -> pl.DataFrame:
    columns = ([None if cell is None else str(cell) for cell in column] for column in itertools.zip_longest(*rows))
    return pl.DataFrame([pl.Series(str(number), column, pl.String) for number, column in enumerate(columns)])


def _without_empty_rows(cells: pl.DataFrame, separator: str | None, typed: list[list[Any]] | None = None) -> Grid:
    # Most rows show that they are not empty in their first cell, and the rest need no look.
    doubtful = np.flatnonzero(cells[:, 0].fill_null("").str.strip_chars() == "")
    is_empty = pl.all_horizontal(pl.all().fill_null("").str.strip_chars() == "")
    kept = np.ones(len(cells), bool)
    kept[doubtful] = ~cells[doubtful].select(is_empty).to_series().to_numpy()
    return Grid(cells if kept.all() else cells.filter(kept), np.flatnonzero(kept) + 1, separator, typed)
