"""Files of numbers that a problem names: correlations, vectors, scenarios and claims."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from .. import _limits
from .._errors import InputError
from .cells import HEAD, is_text, read_grid, read_parquet, tidy, to_numbers

# Text that is a broken number, and no label: dropping it as one would lose a row in silence.
_BROKEN = (
    r"(?i)^\s*(#.*[!?]|#?n/?a|null|none|nan|-?inf(inity)?|tb[acd]|missing|[-?]+|=.+"
    r"|\(?[-+$€£]?\s*[\d.,']+(\s?[\d.,']+)*\s*(\S|[a-z]{3})?)\s*$"
)
_DATE = r"^\d{1,4}[-/.]\d\d?[-/.]\d{2,4}([ t][\d:.]+)?$"
_INDEX = "__index_level_0__"

# The numbers, each column of text, and the headers of the numbers.
_Parts = tuple[np.ndarray, list[list[str]], list[str]]


def read_numbers(path: str | Path, names: Sequence[str] = ()) -> np.ndarray:
    """A matrix, without its title and labels. Rows or columns that are labelled with `names` are put in their order."""
    frame = read_parquet(path)
    numbers, texts, columns = _labelled(path, names) if frame is None else _typed(path, frame, names)
    if not 0 < numbers.size <= _limits.ARRAY_SIZE:
        raise InputError(f"{path} must hold from 1 to {_limits.ARRAY_SIZE:,} numbers, not {numbers.size:,}")
    *texts, columns, wanted = ([label.strip().lower() for label in labels] for labels in (*texts, columns, names))
    # Of several columns of text, the rows are named by the one that has the most names of coordinates or columns.
    rows = max(texts, key=lambda labels: len({*wanted, *columns}.intersection(labels)), default=[])
    for label in set(columns).union(*texts) & {"total", "totals", "sum", "grand total"} - set(wanted):
        raise InputError(f"in {path}, the row or column '{label}' would be read as data; remove it")
    if len(set(columns)) == len(columns) and sorted(rows) == sorted(columns):
        numbers, rows = (numbers[[rows.index(label) for label in columns]], columns) if rows else (numbers, rows)
    elif not rows and len(numbers) == len(columns) and (np.diag(numbers) == 1).all() and (numbers == numbers.T).all():
        # A correlation matrix with a header alone has its rows in the same order.
        rows = columns
    for axis, labels in enumerate((rows, columns)):
        if wanted and sorted(labels) == sorted(wanted):
            numbers = numbers.take([labels.index(name) for name in wanted], axis)
        elif len(labels) == len(wanted) and set(labels) & set(wanted) and "x1" not in wanted:
            raise InputError(
                f"the labels in {path} name some coordinates, but not {sorted(set(wanted) - set(labels))[0]}"
            )
    return numbers


def _may_be_data(column: pl.Series, names: Sequence[str]) -> bool:
    """Past the first column, text with a digit in it is more likely a broken number than a label."""
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    is_label = text.str.contains(_DATE) | text.is_in([name.lower() for name in names])
    return bool((text.str.contains(r"\d|^(true|false)$") & ~is_label).any()) or text.is_null().all()


def _typed(path: str | Path, frame: pl.DataFrame, names: Sequence[str]) -> _Parts:
    """From Parquet."""

    def is_labels(column: pl.Series) -> bool:
        if not is_text(column):
            return column.dtype in (pl.Date, pl.Datetime)
        if column.name in (_INDEX, frame.columns[0]):
            return column.cast(pl.String).cast(pl.Float64, strict=False).is_null().all()
        return not _may_be_data(column, names)

    labels = [column for column in frame if is_labels(column)]
    cells = frame.drop({_INDEX, *(column.name for column in labels)}, strict=False)
    numbers, _ = to_numbers(cells, ",", lambda row, column: f"{path}, row {row + 1}, column {cells.columns[column]}")
    return numbers, [list(map(str, column)) for column in labels], cells.columns


def _labelled(path: str | Path, names: Sequence[str]) -> _Parts:
    cells, lines, separator, _ = read_grid(path)
    filled = cells.select(pl.all().fill_null("").str.strip_chars() != "").to_numpy()
    used = np.flatnonzero(filled.any(0))
    cells, filled = cells[:, used[0] : used[-1] + 1], filled[:, used[0] : used[-1] + 1]
    is_number = cells.select(tidy(pl.all()).cast(pl.Float64, strict=False).is_not_null()).to_numpy()
    is_label = filled & ~is_number & ~cells.select(pl.all().str.contains(_BROKEN).fill_null(False)).to_numpy()
    if not is_number.any():
        raise InputError(f"{path} holds no plain numbers; its first cell is {cells[0, 0]!r:.40}")
    top = int(np.argmax((filled & ~is_label)[:HEAD].any(1)))
    used, named = np.flatnonzero(filled[top:].any(0)), np.flatnonzero(filled[top - 1] & (top > 0))
    for column in sorted(set(named) - set(used)) if len(named) > 1 else ():
        raise InputError(f"in {path}, the column {cells[top - 1, int(column)]!r:.40} is empty")
    cells = cells[:, used[0] : used[-1] + 1]
    filled, is_number, is_label = np.array([filled, is_number, is_label])[..., used[0] : used[-1] + 1]
    first, width = [cell or "" for cell in cells.row(top)], cells.width
    counts = [[str(n) for n in range(start, start + width)] for start in (0, 1)]
    # Labels that are numbers, as pandas writes them, show by the empty corner.
    is_numbered = width > 1 and not filled[top, 0] and first[1:] in [count[:-1] for count in counts]
    top += is_numbered
    if top == 0 and width > 1 and first == counts[0] and cells[1:, 0].str.contains("[.,]").any():
        raise InputError(
            f"the first line of {path}, {separator.join(first[:3])}..., may be a header or data; name the columns"
        )
    header = [cell or "" for cell in cells.row(top - 1)] if top else []
    if width == 1 and header and re.search(r"^\s*\d|\d[.,]\d+\s*$", header[0]):
        raise InputError(f"{header[0]!r:.40} in {path} may be a header or a broken number; name the column in words")
    if separator == "," and width == 2 and _may_be_one_column(cells[top:], header):
        raise InputError(f"{path} may be one column with decimal commas, or two columns; use decimal points")
    is_words = ~is_number[top:].any(0) & is_label[top:].any(0)
    for index in (np.flatnonzero(is_words[1:]) + 1).tolist():
        is_words[index] = not _may_be_data(cells[top:].to_series(index), names)
    # An index, as pandas writes it, shows by the empty cell above it.
    is_words[0] |= width > 1 and bool(header) and not header[0].strip() and all(header[1:])
    data, words = np.flatnonzero(~is_words).tolist(), np.flatnonzero(is_words).tolist()

    def place(row: int, column: int) -> str:
        return f"{path}, row {row + 1} (line {lines[top + row]}), column {used[0] + data[column] + 1}"

    numbers, _ = to_numbers(cells[top:, data], separator, place)
    # A header may leave out the cell above the row labels.
    header = ["", *header[:-1]] if words == [0] and header and not header[-1] else header
    columns = [header[column] for column in data if header]
    return numbers, [cells[top:, column].fill_null("").to_list() for column in words], columns if all(columns) else []


def _may_be_one_column(cells: pl.DataFrame, header: list[str]) -> bool:
    """Whether two columns look like the halves of numbers such as 12,05."""
    wholes, fractions = cells
    if fractions.str.contains(r"\D").any():
        return False
    if header:
        return not header[1]
    return fractions.str.contains(r"^0\d").any() or (len(cells) > 1 and (wholes == "0").all())
