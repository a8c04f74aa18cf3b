"""A table file as a grid of text cells, and text as numbers. CSV in any dialect, .xlsx and Parquet."""

import codecs
import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from .._errors import InputError
from .disk import read_bytes, text_lines

# How far down a header may stand, and how much of a file shows its dialect.
HEAD = 40
_SEPARATORS = ",;\t|"


class Grid(NamedTuple):
    """The rows that are not empty, with their line numbers in the file. An empty cell is null.

    `typed` holds a workbook's own values, such as dates, for every line.
    """

    cells: pl.DataFrame
    lines: np.ndarray
    separator: str
    typed: list[list[Any]] | None


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def read_parquet(path: str | Path) -> pl.DataFrame | None:
    """None if the file is not Parquet."""
    if not Path(path).is_file() or read_bytes(path, 4) != b"PAR1":
        return None
    try:
        return pl.read_parquet(read_bytes(path))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None


def read_grid(path: str | Path) -> Grid:
    typed = _sheet(path) if Path(path).suffix.lower() in (".xlsx", ".xlsm") else None
    cells, separator = _csv(path) if typed is None else (_as_text(typed), ",")
    # Most rows show that they are not empty in their first cell, and the rest need no look.
    doubtful = np.flatnonzero(cells[:, 0].fill_null("").str.strip_chars() == "")
    is_empty = pl.all_horizontal(pl.all().fill_null("").str.strip_chars() == "")
    kept = np.ones(len(cells), bool)
    kept[doubtful] = ~cells[doubtful].select(is_empty).to_series().to_numpy()
    if not kept.any():
        raise InputError(f"{path} is empty")
    return Grid(cells if kept.all() else cells.filter(kept), np.flatnonzero(kept) + 1, separator, typed)


def _sheet(path: str | Path) -> list[list[Any]]:
    import openpyxl

    def cells(data_only: bool) -> dict[str, list[Any]]:
        sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only).worksheets
        for sheet in sheets:
            # Some writers record the sheet's size wrongly, and rows beyond it would be dropped.
            sheet.reset_dimensions()
        return {sheet.title: list(sheet.rows) for sheet in sheets}

    def value(written: Any, computed: Any) -> Any:
        # A formula that no spreadsheet has run has no value. Its text keeps the row from passing as empty.
        return written.value if computed.value is None and computed.data_type == "n" else computed.value

    content = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            written = cells(False)
            has_formulas = any(cell.data_type == "f" for rows in written.values() for row in rows for cell in row)
            computed = cells(True) if has_formulas else written
    except Exception as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    titles = [title for title, rows in written.items() if any(c.value not in (None, "") for row in rows for c in row)]
    if len(titles) != 1:
        raise InputError(f"{path} must have one sheet with data, not {len(titles)}: {', '.join(titles)}".rstrip(": "))
    return [list(map(value, *rows)) for rows in zip(written[titles[0]], computed[titles[0]], strict=True)]


def _as_text(rows: list[list[Any]]) -> pl.DataFrame:
    columns = ([None if cell is None else str(cell) for cell in column] for column in itertools.zip_longest(*rows))
    return pl.DataFrame([pl.Series(str(number), column, pl.String) for number, column in enumerate(columns)])


def _separator(head: list[str]) -> str:
    # Wide tables show their dialect in the start of each line.
    sample = "".join(line if len(line) < 300 else line[:299] + "\n" for line in head)
    # Loading the detector takes as long as reading a million cells, and a plain grid leaves it nothing to decide.
    present = [mark for mark in _SEPARATORS if mark in sample]
    if len(present) == 1 and all(line.count(present[0]) > 1 for line in head):
        return present[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=list(_SEPARATORS)) if head else None
    return (dialect and dialect.delimiter) or ("," if "," in sample and dialect is None else ";")


def _csv(path: str | Path) -> tuple[pl.DataFrame, str]:
    # Polars takes the bytes as they are. Each copy of a long table would cost as much as parsing it.
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if b"\0" in content:
        raise InputError(f"cannot read {path}: it holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    head = list(itertools.islice(text_lines(path, content), HEAD))
    separator = _separator([line for line in head if line.strip()])

    def parse(lines: Iterable[str]) -> pl.DataFrame:
        """With as many columns as the longest of these lines has. Polars takes that number from the first."""
        widths = list(map(len, csv.reader(lines, delimiter=separator))) or [0]
        # It also takes the first two bytes of "x^2" for the mark of a compressed file.
        is_fit = widths[0] == max(widths) > 0 and not content.startswith((b"x^", b"x\1"))
        ruler = "" if is_fit else separator.join("0" * max(*widths, 1)) + "\n"
        cells = pl.read_csv(ruler.encode() + content, separator=separator, has_header=False, infer_schema=False)
        return cells[bool(ruler) :]

    try:
        try:
            cells = parse(head)
        except pl.exceptions.PolarsError:
            # A row further down may be longer. It is read whole, to be refused by its number.
            cells = parse(text_lines(path, content))
    except (pl.exceptions.PolarsError, csv.Error) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(f"cannot read {path} as CSV; is a quote left open? ({cause})") from None
    if b'"' in content:
        _refuse_swallowed_rows(path, cells, separator)
    return cells, separator


def _refuse_swallowed_rows(path: str | Path, cells: pl.DataFrame, separator: str) -> None:
    """Two stray quotes, such as ditto marks, turn the rows between them into one cell."""
    for column in cells:
        for row in column.str.contains("\n", literal=True).arg_true():
            fields = re.split(f"[\n{separator}]", column[row])
            numbers = sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", field)) for field in fields)
            if len(fields) > cells.width and (numbers > 1 or (numbers and not fields[0])):
                raise InputError(f'{path}, line {row + 1}: a quote here swallows later rows; write a quote as ""')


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
        return text.cast(pl.Float64, strict=False).to_numpy()

    for number, series in enumerate(cells if len(cells) else ()):
        if not series.dtype.is_numeric() and not is_text(series):
            raise InputError(f"{place(0, number)}: holds {series.dtype.base_type()} values, not numbers")
    cells = cells.with_columns(series.cast(pl.String) for series in cells if is_text(series))
    plain, numbers = cells, parse(cells)
    if not (is_clean := np.isfinite(numbers).all()):
        cells = cells.cast(pl.String)
        numbers = parse(plain := cells.select(tidy(pl.all())))
    for row, column in () if is_clean else np.argwhere(~np.isfinite(numbers))[:1].tolist():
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
