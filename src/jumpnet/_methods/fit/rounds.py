"""The size of a round of training, from a model of its cost, and the store of its labels."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.collectives import capacity
from ..._core.kernels import power_of_two
from .descent import STEPS
from .optimisation import BATCH
from .training_data import Rows

# The most numbers that the labels of a round may fill. Longer rounds get more paths for each label instead.
_STORE = 2**25
# Labels get this share of what all cores can do during the steps, since their noise is what limits the error.
_LABELS_SHARE = 0.75
_MOST_EPOCHS = 40
# Labels of contracts with conditions are so noisy that more passes would only learn their noise.
_MOST_EPOCHS_WITH_CONDITIONS = 14
_FEWEST_CALLS = 8


class Round(NamedTuple):
    """`steps` is its nominal size. It takes `calls` of the compiled step, on `rows` labels of `paths` paths each.

    A round that `is_timed` goes on until its time is up.
    """

    steps: float
    calls: int
    rows: int
    paths: int
    is_timed: bool


class Costs(NamedTuple):
    """The modelled work of an optimiser step and of a label's path, and how labels must be cut."""

    step: float
    path: float
    block: int
    group: int
    epochs: int
    # The conditions of events make a path jump in many directions of its noise, where Sobol points gain little.
    has_conditions: bool


class Pacing(Protocol):
    """When a round's labels are made, and how long they last. A *chunk* is some steps, and the labels made beside."""

    fewest_chunks: int
    # The progress by which all labels are made.
    done: float

    def most_rows(self, columns: int) -> float: ...

    def room(self, rows: int, columns: int) -> int:
        """How many of the labels are held at once."""

    def ahead(self, rows: int, room: int) -> float:
        """The share of the labels that is made before the first step."""


class KeptLabels:
    """Every label serves to the end of its round."""

    fewest_chunks = 4
    done = 0.85

    def most_rows(self, columns: int) -> float:
        return _STORE / columns

    def room(self, rows: int, columns: int) -> int:
        return rows

    def ahead(self, rows: int, room: int) -> float:
        return 0.3


class PassingLabels:
    """Labels that go stale pass through a short ring. Each chunk is one turn of the iteration, so there are many."""

    fewest_chunks = 40
    done = 1.0

    def most_rows(self, columns: int) -> float:
        return np.inf

    def room(self, rows: int, columns: int) -> int:
        return min(max(rows // 12, 2 * BATCH), _STORE // columns)

    def ahead(self, rows: int, room: int) -> float:
        return room / rows / 2


def plan_round(steps: float, costs: Costs, most_rows: float, is_timed: bool) -> Round:
    all_paths = _LABELS_SHARE * capacity() * steps * costs.step / costs.path
    wanted_rows = min(steps * BATCH / costs.epochs, most_rows)
    # Sobol paths gain more than in proportion to their number, so even where labels are dear, some of a larger
    # budget goes to each label.
    least_paths = costs.block * power_of_two((all_paths / costs.block / 10_000) ** 0.5)
    if costs.has_conditions:
        least_paths = costs.block
    paths = max(2 * power_of_two(all_paths / wanted_rows), least_paths)
    rows = max(int(all_paths / paths), 4 * BATCH) // costs.group * costs.group
    most_epochs = _MOST_EPOCHS_WITH_CONDITIONS if costs.has_conditions else _MOST_EPOCHS
    calls = max(round(min(steps, most_epochs * rows / BATCH) / STEPS), _FEWEST_CALLS)
    return Round(steps, calls, rows, paths, is_timed)


@dataclass
class LabelBuffer:
    """A ring: once it is full, new rows take the place of the oldest. `made` counts all that were added."""

    rows: Rows
    made: int = 0

    @property
    def filled(self) -> Rows:
        return self.rows[: self.made]

    def add(self, rows: Rows) -> None:
        self.rows[(self.made + np.arange(len(rows))) % len(self.rows)] = rows
        self.made += len(rows)
