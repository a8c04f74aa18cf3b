"""A table file as a grid of text cells, and text as numbers. CSV in any dialect, .xlsx and Parquet."""

import csv
import io
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from .._errors import InputError
from .disk import read_bytes, read_text

# How far down a header may stand, and how much of a file shows its dialect.
HEAD = 40


class Grid(NamedTuple):
    """The rows that are not empty, with their line numbers in the file. An empty cell is null."""

    cells: pl.DataFrame
    lines: np.ndarray
    separator: str


def read_parquet(path: str | Path) -> pl.DataFrame | None:
    """None if the file is not Parquet."""
    if read_bytes(path, 4) != b"PAR1" if Path(path).is_file() else True:
        return None
    try:
        return pl.read_parquet(read_bytes(path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None


def read_grid(path: str | Path) -> Grid:
    cells, separator = (_sheet(path), ",") if Path(path).suffix.lower() in (".xlsx", ".xlsm") else _csv(path)
    # Most rows show that they are not empty in their first cell, and the rest need no look.
    doubtful = np.flatnonzero(cells[:, 0].fill_null("").str.strip_chars() == "")
    is_empty = pl.all_horizontal(pl.all().fill_null("").str.strip_chars() == "")
    kept = np.ones(len(cells), bool)
    kept[doubtful] = ~cells[doubtful].select(is_empty).to_series().to_numpy()
    if not kept.any():
        raise InputError(f"{path} is empty")
    return Grid(cells if kept.all() else cells.filter(kept), np.flatnonzero(kept) + 1, separator)


def _sheet(path: str | Path) -> pl.DataFrame:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
            tables = {sheet.title: rows for sheet in sheets if any(map(any, rows := _rows(sheet)))}
    except Exception as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    if len(tables) != 1:
        raise InputError(f"{path} must have one sheet with data, not {len(tables)}: {', '.join(tables)}".rstrip(": "))
    columns = itertools.zip_longest(*tables.popitem()[1])
    return pl.DataFrame([pl.Series(str(number), column, pl.String) for number, column in enumerate(columns)])


def _rows(sheet: object) -> list[list[str | None]]:
    # Some writers record the sheet's size wrongly, and rows beyond it would be dropped.
    sheet.reset_dimensions()  # type: ignore[attr-defined]
    return [[None if cell is None else str(cell) for cell in row] for row in sheet.values]  # type: ignore[attr-defined]


def _csv(path: str | Path) -> tuple[pl.DataFrame, str]:
    import clevercsv

    if "\0" in (text := read_text(path)):
        raise InputError(f"cannot read {path}: it holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    head = [line for line in itertools.islice(io.StringIO(text[:2_000_000]), HEAD) if line.strip()]
    # Wide tables show their dialect in the start of each line.
    sample = "".join(line if len(line) < 300 else line[:299] + "\n" for line in head)
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|")) if head else None
    separator = (dialect and dialect.delimiter) or ("," if "," in sample and dialect is None else ";")
    try:
        width = max(map(len, csv.reader(head, delimiter=separator)), default=1)
        # Two spare columns, so that a row with too many cells is seen and not cut.
        names = separator.join(map(str, range(width + 2)))
        options = {"separator": separator, "infer_schema": False, "truncate_ragged_lines": True}
        return pl.read_csv(f"{names}\n{text}".encode(), **options), separator  # type: ignore[arg-type]
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise InputError(
            f"cannot read {path} as CSV; is a quote left open? ({str(error).splitlines()[0][:200]})"
        ) from None


def tidy(cells: pl.Expr) -> pl.Expr:
    """The text of a number, with a decimal point and no padding."""
    return cells.str.strip_chars().str.replace_many([",", "\u2212"], [".", "-"])


def to_numbers(
    cells: pl.DataFrame, separator: str, place: Callable[[int, int], str]
) -> tuple[np.ndarray, pl.DataFrame]:
    """The cells as finite numbers, and as plain text. `place(row, column)` names a cell in a refusal."""

    def first(found: pl.DataFrame) -> str:
        row, column = map(int, np.argwhere(found.fill_null(False).to_numpy())[0])
        return f"{place(row, column)}: {cells[row, column]!r:.40}"

    def count(found: pl.DataFrame) -> int:
        return sum(found.sum().row(0))

    def parse(text: pl.DataFrame) -> np.ndarray:
        return text.select(pl.all().cast(pl.Float64, strict=False)).to_numpy(order="c")

    plain, numbers = cells, parse(cells)
    is_clean = np.isfinite(numbers).all()
    if not is_clean and all(dtype == pl.String for dtype in cells.dtypes):
        numbers = parse(plain := cells.select(tidy(pl.all())))
    for row, column in np.argwhere(~np.isfinite(numbers))[:1].tolist():
        cell = cells[row, column]
        cause = "is empty" if cell is None or not str(cell).strip() else f"{cell!r:.40} is not a plain, finite number"
        raise InputError(f"{place(row, column)}: {cause}")
    if len(cells) and (separator == ";" or not is_clean):
        commas, points = (cells.select(pl.all().str.contains(mark, literal=True)) for mark in ",.")
        grouped = cells.select(pl.all().str.contains(r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"))
        if count(commas) and count(points):
            raise InputError(f"decimal commas and points are mixed ({first(commas)}; {first(points)}); use one kind")
        # Semicolons go with decimal commas, and other separators with decimal points.
        foreign = points if separator == ";" else commas
        if count(foreign) and count(foreign) == count(grouped):
            raise InputError(
                f"{first(foreign)} may have a decimal mark or a thousands mark; add a digit, or remove the mark"
            )
    return numbers, plain
