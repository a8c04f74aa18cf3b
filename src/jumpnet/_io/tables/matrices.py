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
from .words import are_times, in_years


def read_numbers(folder: Path, request: Request, use: Use, coordinates: Coordinates) -> np.ndarray:
    """A matrix. Rows and columns that are labelled with the coordinates' names are put in their order."""
    path = folder / request.file
    table = read_layout(path, request, use, coordinates.names)
    if use is Use.CORRELATION:
        table = _mirrored(table)
    down, across = _axes(path, table, request, use, coordinates)
    if not 0 < (size := len(down.places) * len(across.places)) <= limits.ARRAY_SIZE:
        raise InputError(f"{path} must hold from 1 to {limits.ARRAY_SIZE:,} numbers, not {size:,}")
    if request.axis:
        return _knots(path, table, down if request.axis == "rows" else across)
    cells = table.cells[down.places, across.places]
    if request.columns and use is not Use.OUTCOMES:
        cells = pl.DataFrame([in_years(column) for column in cells])

    def place(i: int, j: int) -> str:
        row, column = down.places[i], across.places[j]
        is_all_text = not request.columns and np.isnan(table.values[:, column]).all()
        advice = " (columns = [...] can leave it out)" if is_all_text and len(across.places) > 1 else ""
        return f"{path}, row {row + 1} (line {table.lines[row]}), column {column + 1}{advice}"

    numbers, _ = to_numbers(cells, table.separator, place)
    if table.separator == "," and table.cells.width == cells.width == 2 and not across.is_settled:
        doubts.check_decimal_commas(path, cells, table.header)
    if not across.is_settled and not _is_symmetric(numbers):
        doubts.check_columns(path, numbers, across.names or [j + 1 for j in across.places])
    if not down.is_settled and request.total is not False:
        doubts.check_total_labels(path, table.cells[:, table.texts])
        # If one of d rows were a total, a coordinate would have no row.
        has_spare_rows = use is Use.OUTCOMES or (use is Use.OTHER and len(numbers) != len(coordinates.names))
        if has_spare_rows and not request.total:
            doubts.check_last_rows(path, numbers, cells.cast(pl.String))
    return numbers


def _axes(path: Path, table: Layout, request: Request, use: Use, coordinates: Coordinates) -> tuple[Axis, Axis]:
    """The rows and the columns to read, in order."""
    across = Axis("columns", table.header, table.data)
    known = [*coordinates.names, *table.header, *(request.rows or ())]
    down = Axis("rows", _row_labels(table, known), range(len(table.cells)))
    is_square = len(down.places) == len(across.places) > 1 and use is not Use.OUTCOMES
    if is_square and (use is Use.CORRELATION or _is_symmetric(table.values[:, table.data])):
        down = down if down.names else down.labelled(across.names)
        across = across if across.names else across.labelled(down.names)
    are_alike = is_square and bool(down.names) and sorted(folded(down.names)) == sorted(folded(across.names))
    across = across.chosen(path, request.columns or (request.rows if are_alike else None)).matched(coordinates)
    if are_alike:
        down = down.chosen(path, across.names)
    else:
        down = down.chosen(path, request.rows)
        down = down if use is Use.OUTCOMES else down.matched(coordinates)
    for axis, other in ((across, down), (down, across)):
        is_moved = list(axis.places) != sorted(axis.places) if is_square else False
        if is_moved and not other.names and not request.columns and not request.rows:
            raise InputError(
                f"the {axis.kind} of {path} are not in the coordinates' order, and its {other.kind} have no labels "
                f"to show theirs; label them, or add {axis.kind} = [...] to leave them as they are"
            )
    # Beside rows that are coordinates, columns with other names are factors or quantities.
    if not across.is_settled and (are_alike or not down.is_settled or coordinates.overlap(across.names)):
        coordinates.check_by_position(path, across)
    if not down.is_settled and use is not Use.OUTCOMES and not are_times(down.names):
        coordinates.check_by_position(path, down)
    return down, across


def _row_labels(table: Layout, known: Sequence[str]) -> list[str]:
    """Of the columns of text in which no two rows agree, the one with the most names that are known."""
    columns = [table.cells[:, j] for j in table.texts]
    columns = [column for column in columns if column.is_unique().all() and (column != "").all()]
    known = folded(known)
    best = max(columns, key=lambda column: column.str.to_lowercase().is_in(known).sum(), default=None)
    return [] if best is None else best.to_list()


def _is_symmetric(numbers: np.ndarray) -> bool:
    return numbers.shape == numbers.T.shape and np.allclose(numbers, numbers.T, rtol=1e-9, atol=0)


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
