"""Numbers that may be no data: headers, years, row numbers and totals. Each is refused with the key that settles it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ..._core.errors import InputError
from .coordinates import listed
from .request import Use
from .words import TOTAL, are_times

_YEARS = (1950, 2100)
# Tickers and policy numbers have at least four digits.
_LEAST_CODE = 1000
# A mean may be shown rounded, but not by more than this share of itself.
_MOST_ROUNDING = 0.005


def is_header_of_numbers(path: Path, rows: list[list[str]], values: np.ndarray, is_words: np.ndarray, use: Use) -> bool:
    """For a first row with no words above it. It is a header only where its corner and the labels below show that."""
    if len(rows) < 2 or (
        use is Use.CORRELATION and len(values) == np.isfinite(values).any(0).sum() and all(rows[0][:1])
    ):
        return False
    left, *others = np.flatnonzero([any(column) for column in zip(*rows, strict=True)])
    corner = rows[0][left]
    down = [row[left] for row in rows[1:]]
    is_axis = np.isfinite(values[1:, left]).all() or are_times(down)
    has_corner = not corner or (is_axis and is_words[left] and not are_times([corner]))
    if others and has_corner and all(down) and np.isfinite(across := values[0, others]).all():
        is_surface = len(others) > 1 and (np.diff(across) > 0).all() and not (np.diff(values[1:, left]) <= 0).any()
        has_tickers = all(map(str.isdigit, down)) and {rows[0][j] for j in others} >= set(down)
        # Pandas numbers the columns of a frame that has no names for them.
        if (
            (is_surface and use is Use.OTHER and not np.array_equal(across, values[1:, left]))
            or has_tickers
            or _counts(across, 0)
        ):
            return True
        raise _header_or_data(path, rows[0])
    numbers = np.flatnonzero(np.isfinite(values[0]))
    texts = {rows[0][j] for j in numbers}
    are_whole = 0 < len(texts) == len(numbers) and all(map(str.isdigit, texts))
    if are_whole and _are_names(values[0, numbers], values[1:, numbers], use):
        raise _header_or_data(path, rows[0])
    return False


def _are_names(first: np.ndarray, rest: np.ndarray, use: Use) -> bool:
    """Whether whole numbers above these columns look like years, numbering or codes."""
    has_fractions = rest % 1 > 0
    is_numbering = _counts(first, 0) and (len(first) > 1 or use is Use.OUTCOMES) and (rest != 0).all()
    stands_out = (np.abs(rest) < first / 2).all() or has_fractions.mean() > 0.5
    return _are_years(first) or is_numbering or bool(first.min() >= _LEAST_CODE and stands_out)


def check_header_of_words(path: Path, header: list[str], first: np.ndarray) -> None:
    """A date above other dates, or 1200 euros above a single column of numbers, is more likely data than a name."""
    above = [header[j] for j in np.flatnonzero(np.isfinite(first))]
    has_date = any(are_times([header[j]]) for j in np.flatnonzero(np.isnan(first)))
    if has_date or (len(above) == 1 and re.search(r"^\d|\d[.,]\d+$", above[0])):
        raise _header_or_data(path, header)


def _header_or_data(path: Path, row: list[str]) -> InputError:
    return InputError(
        f"the row {listed(row)} of {path} may be a header or data; add header = true or header = false, "
        "and columns = [...] to read only some columns"
    )


def _counts(numbers: np.ndarray, start: float) -> bool:
    return bool((numbers == start + np.arange(len(numbers))).all())


def _are_years(numbers: np.ndarray) -> bool:
    return bool(((numbers % 1 == 0) & (numbers >= _YEARS[0]) & (numbers <= _YEARS[1])).all())


def check_columns(path: Path, numbers: np.ndarray, names: Sequence[str | int]) -> None:
    """Refuse a column of years or totals, and a first column that numbers the rows."""
    first = numbers[:, 0]
    are_codes = (first % 1 == 0).all() and first[0] >= _LEAST_CODE and (np.diff(first) > 0).all()
    for place, name in enumerate(names if len(names) > 1 else ()):
        is_numbering = place == 0 and (_counts(first, 0) or _counts(first, 1) or are_codes)
        if re.match(TOTAL, str(name)) or (len(numbers) > 1 and (is_numbering or _are_years(numbers[:, place]))):
            raise InputError(
                f"the column {name} of {path} may hold years, row numbers or totals; say which columns to read, "
                f"as in columns = {listed([*names[:place], *names[place + 1 :]])}, and add header = true if the "
                "first row is one"
            )


def check_decimal_commas(path: Path, cells: pl.DataFrame, header: list[str]) -> None:
    """For two columns with a comma between them, which may be the halves of numbers such as 12,05."""
    wholes, fractions = cells
    if fractions.str.contains(r"\D").any() or header[1]:
        return
    if header[0] or fractions.str.contains(r"^0\d").any() or (len(cells) > 1 and (wholes == "0").all()):
        raise InputError(
            f"{path} may be one column with decimal commas, or two columns; use decimal points, or add columns = [1, 2]"
        )


def check_total_labels(path: Path, labels: pl.DataFrame) -> None:
    for column in labels:
        if len(found := column.filter(column.str.contains(TOTAL))):
            raise _total_or_data(path, f"the row {found[0]!r:.40}")


def check_last_rows(path: Path, numbers: np.ndarray, cells: pl.DataFrame) -> None:
    """Refuse one or two last rows that are the sum or the mean of the rows above them."""
    for count in (1, 2):
        rows = range(len(numbers) - count, len(numbers))
        if rows.start > 1 and all(sums_up(numbers[: rows.start], numbers[row], cells.row(row)) for row in rows):
            raise _total_or_data(path, "the last row, the sum or the mean of the rows above it,")


def sums_up(above: np.ndarray, row: np.ndarray, texts: Sequence[str]) -> bool:
    decimals = np.array([len(re.sub(r"^[^.,]*[.,]?|\D.*", "", text)) + 2 * text.endswith("%") for text in texts])
    rounding = np.minimum(0.5 * 10.0**-decimals, _MOST_ROUNDING * np.abs(row))
    noise = 1e-9 * np.abs(above).sum(0)
    # A spreadsheet adds the numbers before it rounds them, and their rounding errors add as a random walk.
    is_sum = np.abs(row - above.sum(0)) <= 2 * len(above) ** 0.5 * rounding + noise
    is_mean = np.abs(row - above.mean(0)) <= 2 * rounding + noise / len(above)
    return bool((is_sum | is_mean).all() and np.ptp(above, axis=0).any())


def _total_or_data(path: Path, row: str) -> InputError:
    return InputError(
        f"{row} in {path} may be a total; remove it, add total = true to leave out the last row, "
        "or add total = false if it is data"
    )
