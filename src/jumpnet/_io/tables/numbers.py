"""Text as numbers, with decimal points or commas, and percentages."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ..._core.errors import InputError

# It names a cell, from its row and its column, in a refusal.
Place = Callable[[int, int], str]

_LEAD = r"^\s*[-+\u2212]?[1-9]\d{0,2}"
# Forms such as 1,200.5, 1.200.000 and 1'200, and the marks to drop from each.
_GROUPED = {
    _LEAD + r"(,\d{3})+(\.\d+|,\d{3})\s*$": r"[,\s]",
    _LEAD + r"(\.\d{3})+(,\d+|\.\d{3})\s*$": r"[.\s]",
    _LEAD + r"([\xa0\u202f'\u2019]\d{3})+([.,]\d+)?\s*$": r"['\u2019\s]",
}


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def _ungrouped(cells: pl.Expr) -> pl.Expr:
    """Without the marks between thousands, where they cannot be decimal marks."""
    ungrouped = cells.str.strip_chars()
    for pattern, marks in _GROUPED.items():
        ungrouped = pl.when(cells.str.contains(pattern)).then(cells.str.replace_all(marks, "")).otherwise(ungrouped)
    return ungrouped.name.keep()


def _tidy(cells: pl.Expr) -> pl.Expr:
    """The text of a number, with a decimal point and no percent sign."""
    text = cells.str.replace_many([",", "\u2212"], [".", "-"])
    # An exponent is exact, where 12.3 / 100 is not 0.123.
    share = (text.str.strip_suffix("%").str.strip_chars_end() + "e-2").cast(pl.Float64, strict=False)
    return pl.when(text.str.ends_with("%")).then(share.cast(pl.String)).otherwise(text).name.keep()


def _parse(text: pl.DataFrame) -> np.ndarray:
    return text.cast(pl.Float64, strict=False).to_numpy()


def numbers_or_nan(text: pl.DataFrame) -> np.ndarray:
    numbers = np.array(_parse(text))
    # Most cells are plain, and tidying costs several times as much as parsing.
    untidy = np.flatnonzero(np.isnan(numbers).any(0))
    rows = np.flatnonzero(np.isnan(numbers).any(1))
    if len(rows):
        numbers[np.ix_(rows, untidy)] = _parse(text[rows, untidy].select(_ungrouped(pl.all())).select(_tidy(pl.all())))
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_numbers(cells: pl.DataFrame, separator: str | None, place: Place) -> tuple[np.ndarray, pl.DataFrame]:
    """The cells as finite numbers, and as plain text."""
    for number, series in enumerate(cells if len(cells) else ()):
        if not series.dtype.is_numeric() and not is_text(series):
            raise InputError(f"{place(0, number)}: holds {series.dtype.base_type()} values, not numbers")
    plain = cells = cells.with_columns(series.cast(pl.String) for series in cells if is_text(series))
    numbers = _parse(plain)
    is_clean = np.isfinite(numbers).all()
    if not is_clean:
        cells = cells.cast(pl.String)
        plain = cells.select(_ungrouped(pl.all())).select(_tidy(pl.all()))
        numbers = _parse(plain)
        if len(faults := np.argwhere(~np.isfinite(numbers))):
            row, column = faults[0].tolist()
            raise InputError(f"{place(row, column)}: {_why_no_number(cells[row, column])}")
    if len(cells) and (separator == ";" or not is_clean):
        _check_marks(cells, separator, place)
    return numbers, plain


def _why_no_number(cell: str | None) -> str:
    if cell is None or not cell.strip():
        return "is empty"
    if cell.startswith("="):
        return f"{cell!r:.40} is a formula that was never run; in a spreadsheet, recalculate everything and save"
    return f"{cell!r:.40} is not a plain, finite number"


def _check_marks(cells: pl.DataFrame, separator: str | None, place: Place) -> None:
    """Refuse commas and points that could separate thousands."""

    ungrouped = cells.select(_ungrouped(pl.all()))

    def holding(pattern: str) -> pl.DataFrame:
        return ungrouped.select(pl.all().str.contains(pattern))

    def count(found: pl.DataFrame) -> int:
        return sum(found.sum().row(0))

    def first(found: pl.DataFrame) -> str:
        row, column = np.argwhere(found.fill_null(False).to_numpy())[0].tolist()
        return f"{place(row, column)}: {cells[row, column]!r:.40}"

    commas = holding(",")
    points = holding(r"\.")
    if count(commas) and count(points):
        raise InputError(
            f"commas and points are mixed, and either may be the decimal mark "
            f"({first(commas)}; {first(points)}); write all numbers alike"
        )
    # Semicolons go with decimal commas, and other separators with decimal points.
    foreign = points if separator == ";" else commas
    if count(foreign) and count(foreign) == count(holding(_LEAD + r"[.,]\d{3}\s*$")):
        raise InputError(
            f"{first(foreign)} may have a decimal mark or a thousands mark; add a digit, or remove the mark"
        )
