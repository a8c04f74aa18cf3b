"""A contract in the form that kernels take. A European payoff is the one with no events, whose only date is T."""

from dataclasses import dataclass, field

import numpy as np

from .._core.arrays import STATIC, Bool, Float, Int, pytree
from .._core.programs import Program


@pytree
@dataclass(frozen=True, eq=False)
class Action:
    """What an event does. `memory` and `x` give new values, of which `x` counts for the coordinates that it `moves`."""

    when: Program | None
    pay: Program | None
    memory: dict[str, Program]
    x: Program | None
    moves: Bool[np.ndarray, " d"]
    stops: bool = field(metadata=STATIC)
    # Its place among the problem's events.
    index: int = field(metadata=STATIC)

    @property
    def effects(self) -> list[Program]:
        return [program for program in (self.pay, self.x, *self.memory.values()) if program is not None]

    @property
    def programs(self) -> list[Program]:
        return self.effects if self.when is None else [self.when, *self.effects]

    def effects_use(self, *names: str) -> bool:
        return any(program.uses.intersection(names) for program in self.effects)


@pytree
@dataclass(frozen=True, eq=False)
class Dated:
    """An action on the dates where it `is_due`. Each array has an entry for every date of the contract."""

    action: Action
    is_due: Bool[np.ndarray, " dates"]
    per_time: dict[str, np.ndarray]
    # It is due on so few of the dates that skipping the others is faster than masking them.
    is_sparse: bool = field(metadata=STATIC)


@pytree
@dataclass(frozen=True, eq=False)
class Contract:
    """`dates` end with the horizon, and `gaps` are the lengths of the intervals that end on them.

    A date may have no event. The `random` actions happen at the jumps of terms of the model.

    A scheme crosses a *run* of intervals in one go. That is one interval, unless the scheme itself sees to the events
    on the dates within a run. `runs` has the first interval of each, and then their number. `groups` has the same for
    the groups of `DateBridge`, which are made of whole runs.
    """

    terminal: Program
    source: Program | None
    dated: tuple[Dated, ...]
    barriers: tuple[Action, ...]
    random: tuple[Action, ...]
    dates: Float[np.ndarray, " dates"]
    gaps: Float[np.ndarray, " dates"]
    runs: Int[np.ndarray, " runs+1"]
    groups: Int[np.ndarray, " groups+1"]
    longest_run: int = field(metadata=STATIC)

    @property
    def runs_in_interval(self) -> float:
        return (len(self.runs) - 1) / len(self.dates)

    @property
    def actions(self) -> list[Action]:
        return [*(event.action for event in self.dated), *self.barriers, *self.random]

    @property
    def programs(self) -> list[Program]:
        """All that the value reads of a path."""
        flows = [self.terminal] if self.source is None else [self.terminal, self.source]
        return flows + [program for action in self.actions for program in action.programs]

    @property
    def acts_between_dates(self) -> bool:
        """If so, paths must be followed from jump to jump."""
        return bool(self.barriers or self.random)

    @property
    def moves_x(self) -> bool:
        return any(action.x is not None for action in self.actions)
