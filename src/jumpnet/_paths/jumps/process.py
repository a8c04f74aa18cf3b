"""The interface between a scheme and the jumps that something notices. Times are shares of the interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._core import limits
from ..events.watch import Stretch, Watch
from ..flows.flow import Flow
from ..noise import Noise
from ..state import Coefficients, Setting, State
from ..traced_model import Term

# How many of a path's jumps draw from the Sobol net.
JUMP_DRAWS = 6
# A path with more jumps than this is an error, and never a capped count. Its log weight becomes infinite.
MOST_JUMPS = 2 * limits.VISITED_JUMPS


class Cell(NamedTuple):
    """One step of the grid. `draws` is its Brownian increment, at variance one."""

    begin: Array
    length: Array
    draws: Array


class Walk(NamedTuple):
    """What a process needs of the scheme. `time` turns a share of the interval into t."""

    flow: Flow
    at: Coefficients
    span: Array
    # The share of each cell at which its coefficients are read.
    offset: Array
    time: Callable[[Array], Array]
    watch: Watch
    # How many times more densely than on average the jumps are forced, in this piece of the timeline.
    crowding: Array | float

    def time_in(self, cell: Cell) -> Array:
        return self.time(cell.begin + self.offset * cell.length)

    def move(self, state: State, cell: Cell) -> State:
        """Through a cell with no jump in it."""
        at = self.at.seeing(state)
        h = cell.length * self.span
        moved = self.flow.step(at, state, self.time_in(cell), h, cell.draws).held_if_ended(state)
        return self.watch.over(at, Stretch(state, moved, self.time(cell.begin), self.time(cell.begin + cell.length), h))


class JumpProcess:
    """The interface, and the process with no jumps. An instance holds the noise of one realisation.

    A scheme cuts its interval into segments, and those into cells. A process that knows its next jump in advance
    ends a segment there; one that does not finds its jumps while it crosses a cell.
    """

    ends_segments = False
    is_exact = True

    def __init__(self, terms: list[Term], noise: Noise, setting: Setting, drivers: int) -> None:
        pass

    @staticmethod
    def clocks_in_cells(term: Term) -> int:
        """How many of the term's clocks cut the same step when they fire; 0 if its jumps end segments."""
        return 0

    def start(self) -> Any:
        """What the process carries along a path: a pytree of its own choosing, which `cross` gets back."""
        return ()

    def wait(self, walk: Walk, state: State, segment: Array, now: Array) -> Array:
        """How long it is to the next jump, if that is known."""
        return jnp.full(1, jnp.inf)

    def cross(self, walk: Walk, state: State, carried: Any, cell: Cell) -> tuple[State, object]:
        """The state after a cell, with any jumps that are found in it, and what is carried to the next."""
        return walk.move(state, cell), carried

    def arrive(self, walk: Walk, state: State, segment: Array, end: Array, length: Array, is_due: Array) -> State:
        """The state after a segment, with the jump that ended it where one `is_due`."""
        return state
