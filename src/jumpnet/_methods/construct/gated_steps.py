"""The constants of gated Euler steps: each path's cells and jumps, sorted by the times of their gates."""

import numpy as np

from ..._core.arrays import Float, Int
from ..._paths.frozen import Frozen
from ..._paths.traced_model import Model
from .coefficients import DataNetwork
from .path_constants import Events, Move

# Times are fractions of the span, so a slot with this time, which holds no jump, is sorted after all events.
_NEVER = 2


def size_name(term: int) -> str:
    """The name of the data network for a term's jump sizes."""
    return f"size{term}"


def compensator_name(term: int) -> str:
    """The same for its compensator's estimate. Stored files hold these names."""
    return f"spare{term}"


def sorted_events(
    model: Model, data: dict[str, DataNetwork], frozen: Frozen[np.ndarray], start: float, span: float
) -> tuple[Events, Int[np.ndarray, " paths"]]:
    """The events, and how many of them come before the source's time. Shorter paths end in empty events."""
    cells, _, paths = frozen.shocks.shape
    # Candidates are numbered: first the cells, and then for each term its slots, each with all its clocks.
    jump_times = [np.where(jumps.is_real(), jumps.times, _NEVER).reshape(-1, paths) for jumps in frozen.jumps]
    candidates = np.vstack([frozen.gate_times, *jump_times])
    count = (candidates < _NEVER).sum(0).max()
    order = np.argsort(candidates, 0)[:count]
    fractions = np.take_along_axis(candidates, order, 0)
    times = start + span * np.minimum(fractions, 1)

    is_cell = (order < cells)[:, None]
    cell = np.minimum(order, cells - 1)
    step_length = np.where(is_cell, span / cells, 0)
    moves = {"drift": Move(fixed=data["drift"].fixed(times), weight=step_length)}
    reach = is_cell
    first = cells
    for index, (term, jumps) in enumerate(zip(model.terms, frozen.jumps, strict=True)):
        number = order - first
        first += len(jump_times[index])
        is_of_term = (number >= 0) & (number < len(jump_times[index])) & (fractions < _NEVER)
        slot, clock = np.divmod(np.where(is_of_term, number, 0), term.clocks)
        is_jump = is_of_term[:, None] & (clock[:, None] == np.arange(term.clocks)[:, None])
        reach = reach | is_jump
        name = size_name(index)
        moves[name] = Move(fixed=data[name].fixed(times, _picked(jumps.marks, slot)), weight=is_jump)
        if jumps.compensator_marks is not None:
            name = compensator_name(index)
            marks = _picked(jumps.compensator_marks, cell)
            moves[name] = Move(fixed=data[name].fixed(times, marks), weight=step_length)

    before_source = (fractions <= frozen.source_time).sum(0)
    is_source = np.arange(1, count + 1)[:, None] == before_source
    events = Events(
        time=times[:, None],
        shock=_picked(frozen.shocks, cell) * is_cell,
        reach=reach,
        moves=moves,
        is_source=is_source[:, None],
    )
    return events, before_source


def _picked(
    array: Float[np.ndarray, "rows *shape paths"], rows: Int[np.ndarray, "events paths"]
) -> Float[np.ndarray, "events *shape paths"]:
    """For each path, its own choice of rows."""
    return np.moveaxis(array[rows, ..., np.arange(rows.shape[1])], 1, -1)
