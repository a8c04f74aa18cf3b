"""Numbers that may be no data: years, row numbers and totals. Each is refused with the key that settles it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ..._core.arrays import Float
from ..._core.errors import InputError
from .coordinates import listed
from .request import Use
from .words import TOTAL

Numbers = Float[np.ndarray, "rows columns"]

# Tickers and policy numbers have at least four digits.
LEAST_CODE = 1000
_FIRST_YEAR = 1950
_LAST_YEAR = 2100
_CODE = r"(?i)^(id|code|ticker|policy|no\.?)$"
_TIME = r"(?i)^(t|times?|years?|dates?|tenor|maturity)$"
_SUMMARY = r"(?i)^(average|mean)\W*$"
# A total or a mean may be shown rounded, but not by more than this share of itself.
_MOST_ROUNDING = 0.02
# A few rows, such as a count and a maximum, may follow a total.
_SUMMARY_ROWS = 4


def counts_from(start: int, numbers: Float[np.ndarray, " n"]) -> bool:
    return bool((numbers == start + np.arange(len(numbers))).all())


def are_years(numbers: Float[np.ndarray, " n"]) -> bool:
    return bool(((numbers % 1 == 0) & (numbers >= _FIRST_YEAR) & (numbers <= _LAST_YEAR)).all())


def check_columns(path: Path, numbers: Numbers, names: Sequence[str | int], use: Use) -> None:
    """Among several columns, refuse one of years or totals, and a first one that numbers the rows."""
    if len(names) < 2:
        return
    first = numbers[:, 0]
    steps = np.diff(np.sort(first) if use is Use.OUTCOMES else first)
    are_codes = (first % 1 == 0).all() and first.min() >= LEAST_CODE and (steps > 0).all()
    is_numbering = counts_from(0, first) or counts_from(1, first) or are_codes
    for place, name in enumerate(names):
        looks_wrong = len(numbers) > 1 and (are_years(numbers[:, place]) or (place == 0 and is_numbering))
        if looks_wrong or re.search(TOTAL, str(name)) or re.match(_CODE, str(name)):
            raise InputError(
                f"the column {name} of {path} may hold years, row numbers or totals; leave it out with "
                f"columns = {listed([*names[:place], *names[place + 1 :]])}, or list it too if it is data, "
                "and add header = true if the first row is one"
            )


def check_time_column(path: Path, names: Sequence[str]) -> None:
    """A schedule's times and its values may share a table, and then each must say which columns are its own."""
    for name in names if len(names) > 1 else ():
        if re.match(_TIME, name):
            raise InputError(
                f"{path} has the column {name} beside others; choose among {listed(names)} with columns = [...]"
            )


def check_decimal_commas(path: Path, cells: pl.DataFrame, header: list[str]) -> None:
    """For two columns with a comma between them, which may be the halves of numbers such as 12,05."""
    wholes, fractions = cells
    if fractions.str.contains(r"[^\d%]").any() or header[1]:
        return
    if header[0] or fractions.str.contains(r"^0\d").any() or (len(cells) > 1 and (wholes == "0").all()):
        raise InputError(
            f"{path} may be one column with decimal commas, or two columns; use decimal points, or add columns = [1, 2]"
        )


def check_total_labels(path: Path, unread: pl.DataFrame, is_last_left_out: bool) -> None:
    for column in unread:
        # The first rows may well be called mean and std.
        found = column.filter(column.str.contains(TOTAL)).append(column[2:].filter(column[2:].str.contains(_SUMMARY)))
        if len(found):
            raise _total_or_data(path, f"the row {found[0]!r:.40}", is_last_left_out)


def check_last_rows(path: Path, numbers: Numbers, cells: pl.DataFrame, is_last_left_out: bool) -> None:
    """Refuse last rows that are the sum or the mean of the rows above them."""
    count = len(numbers)
    for first in range(max(count - _SUMMARY_ROWS, 2), count):
        above = numbers[:first]
        all_sum_up = all(sums_up(above, numbers[row], cells.row(row)) for row in range(first, count))
        # With other rows below it, only a sum of several rows is more than chance.
        is_sum = first > 2 and np.ptp(above, axis=0).any() and np.allclose(above.sum(0), numbers[first], 1e-9, 0)
        if all_sum_up or is_sum:
            raise _total_or_data(path, f"row {first + 1}, the sum or the mean of the rows above it,", is_last_left_out)


def sums_up(above: Numbers, row: Float[np.ndarray, " columns"], texts: Sequence[str]) -> bool:
    """Whether each entry is the sum or the mean of its column, to the decimals of its text, and the rows differ."""
    decimals = np.array([_decimals(text) for text in texts])
    # A spreadsheet adds the numbers before it rounds them, and their rounding errors add as a random walk.
    half_unit = 0.5 * 10.0**-decimals
    for_sum = 2 * len(above) ** 0.5 * half_unit
    for_mean = np.where(decimals > 0, 2, 1) * half_unit
    noise = 1e-9 * np.abs(above).sum(0)
    most = _MOST_ROUNDING * np.abs(row)
    is_sum = np.abs(row - above.sum(0)) <= np.minimum(for_sum, most) + noise
    is_mean = np.abs(row - above.mean(0)) <= np.minimum(for_mean, most) + noise / len(above)
    return bool((is_sum | is_mean).all() and np.ptp(above, axis=0).any())


def _decimals(text: str) -> int:
    fraction = re.search(r"[.,](\d+)\s*%?$", text)
    return (len(fraction[1]) if fraction else 0) + (2 if text.endswith("%") else 0)


def _total_or_data(path: Path, row: str, is_last_left_out: bool) -> InputError:
    if is_last_left_out:
        return InputError(
            f"{row} in {path} may be a total too, and total = true leaves out only the last row; remove it"
        )
    return InputError(
        f"{row} in {path} may be a total; remove it, add total = true to leave out the last row, "
        "or add total = false if it is data"
    )
