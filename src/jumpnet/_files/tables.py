"""Tables of points, and the results that are written beside them."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .._errors import InputError, about
from .._points import match_columns
from .cells import HEAD, is_text, read_grid, read_parquet, to_numbers
from .disk import replacing

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
# What a spreadsheet would run as a formula, and what only looks so because it is a signed number.
_FORMULA, _SIGNED = r"^\s*[=+\-@]", r"^\s*[+\-][\d.,\s]*([eE][+\-]?\d+)?%?\s*$"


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

    def check_free(self, names: list[str], path: str | Path | None) -> None:
        """Refuse, before the work starts, results that could not be written."""
        taken = {header.strip().lower() for header in self.headers}
        for name in (name for name in names if name.lower() in taken):
            raise InputError(f"the points have a column {name}, which is also the name of a result; rename it")
        too_large = len(self.cells) > _SHEET_ROWS or len(self.headers) + len(names) > _SHEET_COLUMNS
        if path and Path(path).suffix.lower() == ".xlsx" and too_large:
            raise InputError(f"{path}: the table is too large for a spreadsheet; write CSV or Parquet")

    def write(self, names: list[str], results: np.ndarray, path: str | Path | None) -> None:
        """As Parquet or .xlsx if the path says so, and else as CSV, by default to standard output."""
        headers, suffix = [*self.headers, *names], Path(path or "").suffix.lower()
        extra = [pl.Series(f"result {i}", column, nan_to_null=True) for i, column in enumerate(results.T)]
        frame = self.cells.select(pl.nth(i).alias(str(i)) for i in range(self.cells.width)).hstack(extra)
        if suffix in (".parquet", ".xlsx"):
            frame = frame.with_columns(pl.nth(self.places).cast(pl.Float64))
        if path is None:
            sys.stdout.flush()
            return self._csv(headers, frame, sys.stdout.buffer)
        with replacing(path) as temporary, open(temporary, "wb") as file:
            if suffix == ".parquet":
                unique = [
                    name if name and headers.count(name) == 1 else f"{name}_{i + 1}" for i, name in enumerate(headers)
                ]
                frame.rename(dict(zip(frame.columns, unique, strict=True))).write_parquet(file)
            elif suffix == ".xlsx":
                _sheet([headers, *self._typed_rows(frame)], file)
            else:
                self._csv(headers, frame, file)

    def _typed_rows(self, frame: pl.DataFrame) -> list[Any]:
        rows, others = list(map(list, frame.iter_rows())), set(range(len(self.headers))) - set(self.places)
        for row, typed in zip(rows, self.typed or (), strict=False):
            for place in others:
                row[place] = typed[place] if place < len(typed) else None
        return rows

    def _csv(self, headers: list[str], frame: pl.DataFrame, file: Any) -> None:
        def guarded(cells: pl.Expr) -> pl.Expr:
            is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED)
            return pl.when(is_formula).then(cells.str.replace("^", "'")).otherwise(cells)

        texts = [i for i, column in enumerate(frame) if is_text(column) and i not in self.places]
        head = pl.DataFrame([[header or None for header in headers]], orient="row").select(
            guarded(pl.all().cast(pl.String))
        )
        try:
            for part in (head, frame.with_columns(guarded(pl.nth(i).cast(pl.String)) for i in texts)):
                part.write_csv(file, include_header=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"a column cannot be written as CSV ({error}); write Parquet") from None


def _sheet(rows: list[Any], file: Any) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: Any) -> Any:
        # A spreadsheet keeps 15 digits of a number, and has no infinity.
        is_too_large = abs(value) >= 1e15 if isinstance(value, int) else value in (np.inf, -np.inf)
        if not isinstance(value, str) and not is_too_large:
            return value
        # Typed as text, so that a leading = is no formula and 007 keeps its zeros.
        (text := WriteOnlyCell(sheet, str(value))).data_type = "s"
        return text

    try:
        for row in rows:
            sheet.append([cell(value) for value in row])
    except (IllegalCharacterError, ValueError, TypeError) as error:
        raise InputError(f"a cell cannot be written to a spreadsheet ({error}); write CSV or Parquet") from None
    book.save(file)


def read_points(path: str | Path, columns: tuple[str, ...]) -> Table:
    """The header is the first row that names the most columns. Whatever stands above it is a title."""
    if (cells := read_parquet(path)) is not None:
        headers, lines, separator, typed = cells.columns, None, ",", None
    else:
        cells, lines, separator, typed = read_grid(path)
        wanted = {name.lower() for name in columns}
        rows = [[(cell or "").strip() for cell in row] for row in cells.head(HEAD).iter_rows()]
        top = int(np.argmax([len(wanted.intersection(map(str.lower, row))) for row in rows]))
        width = max(place + 1 for place, header in enumerate(rows[top]) if header)
        headers, cells, lines = rows[top][:width], cells[top + 1 :], lines[top + 1 :]
        for column in cells[:, width:]:
            for row in (column.str.strip_chars() != "").arg_true()[:1]:
                hint = "; with decimal commas, separate the cells by semicolons" * (separator == ",")
                raise InputError(f"{path}, row {row + 1} (line {lines[row]}): it has more cells than the header{hint}")
        cells, typed = cells[:, :width], typed and [typed[line - 1] for line in lines]
    with about(str(path)):
        places = match_columns(columns, headers)

    def place(row: int, column: int) -> str:
        return f"{path}, row {row + 1}{'' if lines is None else f' (line {lines[row]})'}, column {columns[column]}"

    points, plain = to_numbers(cells[:, places], separator, place)
    return Table(headers, cells.with_columns(plain), places, points, typed)
