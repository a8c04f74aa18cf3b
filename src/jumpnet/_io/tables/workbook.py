"""Reading and writing .xlsx."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from ..._core.errors import InputError
from ..disk import read_bytes

WORKBOOKS = (".xlsx", ".xlsm")
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384


def read_sheets(path: str | Path, only: str | None) -> dict[str, list[list[Any]]]:
    """Each sheet's values, or no rows for any but the `only` one that is wanted.

    A formula that no spreadsheet has run stands as its text, so that it passes for neither a number nor an empty cell.
    """
    import openpyxl

    def cells(data_only: bool) -> dict[str, list[Any]]:
        sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only).worksheets
        for sheet in sheets:
            # Some writers record the sheet's size wrongly, and rows beyond it would be dropped.
            sheet.reset_dimensions()
        return {sheet.title: list(sheet.rows) if only in (None, sheet.title) else [] for sheet in sheets}

    def value(written: Any, computed: Any) -> Any:
        return written.value if computed.value is None and computed.data_type == "n" else computed.value

    content = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            written = cells(False)
            has_formulas = any(cell.data_type == "f" for rows in written.values() for row in rows for cell in row)
            computed = cells(True) if has_formulas and not _awaits_calculation(content) else written
    except Exception as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    return {
        title: [list(map(value, *rows)) for rows in zip(written[title], computed[title], strict=True)]
        for title in written
    }


def _awaits_calculation(content: bytes) -> bool:
    """A library that cannot run formulas stores 0 for each, and sets this flag. Openpyxl takes it as set if absent."""
    settings = zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    return re.search(rb"fullCalcOnLoad=.(1|true)", settings) is not None


def write_sheet(rows: Iterable[Iterable[Any]], file: IO[bytes]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: Any) -> Any:
        # A spreadsheet keeps 15 digits of a number, and has no infinity.
        is_too_large = abs(value) >= 1e15 if isinstance(value, int) else value in (math.inf, -math.inf)
        if not isinstance(value, str) and not is_too_large:
            return value
        # Typed as text, so that a leading = is no formula and 007 keeps its zeros.
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"
        return text

    try:
        for row in rows:
            sheet.append([cell(value) for value in row])
    except (IllegalCharacterError, ValueError, TypeError) as error:
        raise InputError(f"a cell cannot be written to a spreadsheet ({error}); write CSV or Parquet") from None
    book.save(file)
