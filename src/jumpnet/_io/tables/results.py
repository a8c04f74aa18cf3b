"""Writing results beside the points that they belong to."""

import functools
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from ..._core.errors import InputError
from ..disk import check_suffix, replacing
from .numbers import is_text
from .point_table import Table
from .workbook import SHEET_COLUMNS, SHEET_ROWS, write_sheet

# What a spreadsheet would run as a formula, and what only looks so because it is a signed number.
_FORMULA = r"^\s*[=+\-@]"
_SIGNED = r"^\s*[+\-][\d.,\s]*([eE][+\-]?\d+)?%?\s*$"
_CELLS_AT_ONCE = 2**20


class Results:
    """Columns to come, at `path` or else on standard output. Those that could not be written are refused at once."""

    def __init__(self, table: Table, names: list[str], path: str | Path | None) -> None:
        self._table = table
        self._path = path
        self._headers = [*table.headers, *names]
        taken = {header.strip().lower() for header in table.headers}
        if clashes := [name for name in names if name.lower() in taken]:
            raise InputError(f"the points have a column {clashes[0]}, which is also the name of a result; rename it")
        writers: dict[str, Callable[[pl.DataFrame, IO[bytes]], None]] = {
            **dict.fromkeys((".csv", ".txt"), functools.partial(self._delimited, ",")),
            ".tsv": functools.partial(self._delimited, "\t"),
            ".xlsx": self._workbook,
            ".parquet": self._parquet,
        }
        check_suffix(path or "", "a table", *writers)
        suffix = Path(path or "").suffix.lower() or ".csv"
        if suffix == ".xlsx" and (len(table.cells) >= SHEET_ROWS or len(self._headers) > SHEET_COLUMNS):
            raise InputError(f"{path}: the table is too large for a spreadsheet; write CSV or Parquet")
        self._writer = writers[suffix]

    def write(self, values: np.ndarray) -> None:
        cells = self._table.cells
        extra = [pl.Series(f"result {i}", column, nan_to_null=True) for i, column in enumerate(values.T)]
        frame = cells.select(pl.nth(i).alias(str(i)) for i in range(cells.width)).hstack(extra)
        if self._path is None:
            sys.stdout.flush()
            self._writer(frame, sys.stdout.buffer)
        else:
            with replacing(self._path) as file:
                self._writer(frame, file)

    def _with_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.nth(self._table.places).cast(pl.Float64))

    def _parquet(self, frame: pl.DataFrame, file: IO[bytes]) -> None:
        headers = self._headers
        unique = [name if name and headers.count(name) == 1 else f"{name}_{i + 1}" for i, name in enumerate(headers)]
        _send(self._with_numbers(frame).rename(dict(zip(frame.columns, unique, strict=True))).write_parquet, file)

    def _workbook(self, frame: pl.DataFrame, file: IO[bytes]) -> None:
        others = set(range(len(self._table.headers))) - set(self._table.places)

        def rows() -> Iterator[list[Any]]:
            yield self._headers
            for number, row in enumerate(map(list, self._with_numbers(frame).iter_rows())):
                if self._table.typed:
                    typed = self._table.typed[number]
                    for place in others:
                        row[place] = typed[place] if place < len(typed) else None
                yield row

        _send(functools.partial(write_sheet, rows()), file)

    def _delimited(self, separator: str, frame: pl.DataFrame, file: IO[bytes]) -> None:
        def guarded(cells: pl.Expr) -> pl.Expr:
            text = cells.cast(pl.String)
            is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED)
            return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)

        texts = [i for i, column in enumerate(frame) if is_text(column) and i not in self._table.places]
        head = pl.DataFrame([[header or None for header in self._headers]], orient="row").select(guarded(pl.all()))
        body = frame.with_columns(guarded(pl.nth(i)) for i in texts)
        try:
            for part in (head, *body.iter_slices(max(_CELLS_AT_ONCE // body.width, 1))):
                _send(functools.partial(part.write_csv, include_header=False, separator=separator), file)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"a column cannot be written as CSV ({error}); write Parquet") from None


def _send(write: Callable[[io.BytesIO], object], file: IO[bytes]) -> None:
    """Through memory, since the libraries turn a full disk or a closed pipe into errors of their own."""
    buffer = io.BytesIO()
    write(buffer)
    file.write(buffer.getbuffer())
