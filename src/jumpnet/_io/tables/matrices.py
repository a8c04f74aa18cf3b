"""Files of numbers that a problem names: correlations, vectors, curves, scenarios and claims."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ..._core import limits
from ..._core.errors import InputError
from . import doubts
from .coordinates import Axis, Coordinates, folded
from .layout import Layout, read_layout
from .numbers import numbers_or_nan, to_numbers
from .request import Request, Use
from .words import in_years


def read_numbers(folder: Path, request: Request, use: Use, coordinates: Coordinates) -> np.ndarray:
    """A matrix. Rows and columns that are labelled with the coordinates' names are put in their order."""
    path = folder / request.file
    table = read_layout(path, request, use, coordinates.names)
    if use is Use.CORRELATION:
        table = _mirrored(table)
    down, across = _axes(path, table, request, use, coordinates)
    size = len(down.places) * len(across.places)
    if not 0 < size <= limits.ARRAY_SIZE:
        raise InputError(f"{path} must hold from 1 to {limits.ARRAY_SIZE:,} numbers, not {size:,}")
    if request.axis:
        return _knots(path, table, down if request.axis == "rows" else across)
    cells = table.cells[down.places, across.places]
    if request.columns and use is not Use.OUTCOMES:
        cells = pl.DataFrame([in_years(column) for column in cells])

    def place(i: int, j: int) -> str:
        row = down.places[i]
        column = across.places[j]
        is_all_text = not request.columns and np.isnan(table.values[:, column]).all()
        advice = " (columns = [...] can leave it out)" if is_all_text and len(across.places) > 1 else ""
        return f"{path}, row {row + 1} (line {table.lines[row]}), column {column + 1}{advice}"

    numbers, _ = to_numbers(cells, table.separator, place)
    if not across.is_settled:
        _check_columns(path, table, across, cells, numbers, use)
    may_hold_totals = not down.is_settled and request.total is not False
    if may_hold_totals and not _has_true_total(table, across, numbers):
        is_last_left_out = bool(request.total)
        unread = sorted(set(range(table.cells.width)) - set(across.places))
        doubts.check_total_labels(path, table.cells[:, unread], is_last_left_out)
        # If one of d rows were a total, a coordinate would have no row.
        has_a_row_each = use is Use.CORRELATION or (use is Use.OTHER and len(numbers) == len(coordinates.names))
        if not has_a_row_each and use is not Use.SCHEDULE:
            doubts.check_last_rows(path, numbers, cells.cast(pl.String), is_last_left_out)
    return numbers


def _check_columns(path: Path, table: Layout, across: Axis, cells: pl.DataFrame, numbers: np.ndarray, use: Use) -> None:
    if table.separator == "," and table.cells.width == cells.width == 2:
        doubts.check_decimal_commas(path, cells, table.header)
    # A symmetric matrix has no column of another kind.
    if not _is_symmetric(numbers):
        names: Sequence[str | int] = across.names if across.names else [j + 1 for j in across.places]
        doubts.check_columns(path, numbers, names, use)


def _has_true_total(table: Layout, across: Axis, numbers: np.ndarray) -> bool:
    """Whether the row that was left out sums up all the others, which shows that none of them is a total."""
    if table.total is None:
        return False
    texts = table.total[:, across.places]
    return doubts.sums_up(numbers, numbers_or_nan(texts)[0], texts.row(0))


def _axes(path: Path, table: Layout, request: Request, use: Use, coordinates: Coordinates) -> tuple[Axis, Axis]:
    """The rows and the columns to read, in order."""
    across = Axis("columns", table.header, table.data)
    known = [*coordinates.names, *table.header, *(request.rows or ())]
    down = Axis("rows", _row_labels(table, known), range(len(table.cells)))
    is_square = len(down.places) == len(across.places) > 1 and use.rows_may_be_coordinates
    if is_square and (use is Use.CORRELATION or _is_symmetric(table.values[:, table.data])):
        # Labels on one axis serve both.
        down = down if any(down.labels) else down.labelled(across.names)
        across = across if any(across.labels) else across.labelled(down.names)
    are_alike = is_square and bool(down.names) and sorted(folded(down.names)) == sorted(folded(across.names))
    # Where both axes have the same labels, a choice on one is a choice on both.
    columns = request.rows if are_alike and not request.columns else request.columns
    across = across.chosen(path, columns).matched(coordinates)
    down = down.chosen(path, across.names if are_alike else request.rows)
    if use.rows_may_be_coordinates:
        down = down.matched(coordinates)
    elif use is Use.SCHEDULE and coordinates.overlap(down.names):
        raise InputError(f"{path} has a row for each coordinate, but needs one for each time; transpose it")
    for axis, other in ((across, down), (down, across)):
        if is_square and coordinates.overlap(axis.names) and axis.is_moved and not other.names:
            raise InputError(
                f"the {axis.kind} of {path} are not in the coordinates' order, and its {other.kind} have no labels "
                "to show theirs; label them too"
            )
    if not across.is_settled:
        if use is Use.SCHEDULE:
            doubts.check_time_column(path, across.names)
        coordinates.check_by_position(path, across, are_alike or not down.is_settled)
    if not down.is_settled and use.rows_may_be_coordinates:
        coordinates.check_by_position(path, down, not across.is_settled or len(across.places) == 1)
    return down, across


def _row_labels(table: Layout, known: Sequence[str]) -> list[str]:
    """The column of text with the most names that are known, or else the first in which no two rows agree."""
    known = [name for name in folded(known) if name]
    columns = [table.cells[:, j] for j in table.texts]
    counts = [int(column.str.to_lowercase().is_in(known).sum()) for column in columns]
    if any(counts):
        return columns[int(np.argmax(counts))].to_list()
    return next((column.to_list() for column in columns if column.is_unique().all()), [])


def _is_symmetric(numbers: np.ndarray) -> bool:
    return numbers.shape == numbers.T.shape and np.allclose(numbers, numbers.T, rtol=1e-4, atol=0)


def _mirrored(table: Layout) -> Layout:
    """A matrix with only one triangle filled, as Excel writes correlations, made whole."""
    if len(table.data) != len(table.cells) or np.isfinite(table.values[:, table.data]).all():
        return table
    cells = table.cells.to_numpy()
    block = cells[:, table.data]
    upper = ~np.tri(len(block), dtype=bool)
    for half in (upper, upper.T):
        if (block[half] == "").all():
            cells[:, table.data] = np.where(half, block.T, block)
    text = pl.DataFrame(cells.tolist(), table.cells.schema, orient="row")
    return replace(table, cells=text, values=numbers_or_nan(text))


def _knots(path: Path, table: Layout, axis: Axis) -> np.ndarray:
    """The labels of an axis as numbers, such as a surface's strikes or times."""
    if not axis.names:
        raise InputError(f"the {axis.kind} of {path} have no labels to serve as an axis")
    labels = in_years(pl.Series(axis.names)).to_frame()
    return to_numbers(labels, table.separator, lambda i, _: f"{path}, label {i + 1} of the {axis.kind}")[0]
