"""CSV in any dialect, as text cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from ..._core.errors import InputError
from ..disk import read_text

# How far down a header may stand, and how much of a file shows its dialect.
HEAD = 40
_SEPARATORS = ",;\t|"


def read_delimited(path: str | Path) -> tuple[pl.DataFrame, str]:
    """The cells, with a row for each line, and the separator."""
    content = read_text(path).encode()
    try:
        separator = _separator([line for line in itertools.islice(_lines(content), HEAD) if line.strip()])
        cells = _parse(_with_standard_quotes(content, separator), separator)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(f"cannot read {path} as CSV; is a quote left open? ({cause})") from None
    if b'"' in content:
        _refuse_swallowed_rows(path, cells, separator)
    return cells, separator


def _lines(content: bytes) -> Iterator[str]:
    return (line.decode() for line in io.BytesIO(content))


def _separator(head: list[str]) -> str:
    # Wide tables show their dialect in the start of each line.
    sample = "".join(line if len(line) < 300 else line[:299] + "\n" for line in head)
    # A plain grid leaves nothing to decide. The detector can be misled by quoted text, and is slow to load.
    plain = [mark for mark in _SEPARATORS if mark in sample and _gives_a_grid(mark, head)]
    if len(plain) == 1:
        return plain[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=list(_SEPARATORS)) if head else None
    return (dialect and dialect.delimiter) or ("," if "," in sample and dialect is None else ";")


def _gives_a_grid(separator: str, lines: list[str]) -> bool:
    """Two columns show too little, since they may be the halves of numbers with decimal commas."""
    widths = {len(row) for row in csv.reader(lines, delimiter=separator)}
    return len(widths) == 1 and widths.pop() > 2


def _with_standard_quotes(content: bytes, separator: str) -> bytes:
    """Polars needs every quote to open or close a cell. Spreadsheets also take one inside a cell, as in 5" pipe."""
    in_cell = f"[^{separator}\n]"
    standard = f'(?:[^"]*+(?<!{in_cell})(?:"[^"]*+")++(?!{in_cell}))*+[^"]*+'
    if b'"' not in content or re.fullmatch(standard.encode(), content):
        return content
    text = io.StringIO()
    rows = csv.reader(_lines(content), delimiter=separator, skipinitialspace=True)
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _parse(content: bytes, separator: str) -> pl.DataFrame:
    def as_wide_as(lines: Iterable[str]) -> pl.DataFrame:
        """Polars takes the number of columns from the first line, so one that is too short gets a ruler above it."""
        widths = list(map(len, csv.reader(lines, delimiter=separator))) or [0]
        # It also takes the first two bytes of "x^2" for the mark of a compressed file.
        is_fit = widths[0] == max(widths) > 0 and not content.startswith((b"x^", b"x\1"))
        ruler = "" if is_fit else separator.join("0" * max(*widths, 1)) + "\n"
        cells = pl.read_csv(ruler.encode() + content, separator=separator, has_header=False, infer_schema=False)
        return cells[bool(ruler) :]

    try:
        return as_wide_as(itertools.islice(_lines(content), HEAD))
    except pl.exceptions.PolarsError:
        # A row further down may be longer. It is read whole, to be refused by its number.
        return as_wide_as(_lines(content))


def _refuse_swallowed_rows(path: str | Path, cells: pl.DataFrame, separator: str) -> None:
    """A quote that is left open, or two ditto marks, turn the rows that follow into one cell."""
    for column in cells:
        for row in column.str.contains("\n", literal=True).arg_true():
            fields = re.split(f"[\n{separator}]", column[row])
            numbers = sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*%?", field)) for field in fields)
            if len(fields) > cells.width and (numbers > 1 or (numbers and not fields[0])):
                raise InputError(f'{path}, line {row + 1}: a quote here swallows later rows; write a quote as ""')
