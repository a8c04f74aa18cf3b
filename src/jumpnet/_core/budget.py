"""Wall time, and the modelled work that plans are made from.

A unit of *work* is about a nanosecond of one core. Plans count work, never seconds, so that a seed fixes the result.
"""

import time

from .collectives import agreed, capacity
from .errors import OutOfTime

# Once a budget is spent, the work in hand may go on for this many modelled seconds, and this fraction of the budget.
_GRACE_SECONDS = 3
_GRACE_FRACTION = 0.05


def work_in(seconds: float) -> float:
    """What the whole run can do in this time, by the model."""
    return seconds * 1e9 * capacity()


class Clock:
    """A wall-time budget, read alike by every process."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._started = time.perf_counter()

    def own_elapsed(self) -> float:
        """By this process alone, so no decision may rest on it."""
        return time.perf_counter() - self._started

    def elapsed(self) -> float:
        return agreed(self.own_elapsed())

    def left(self) -> float:
        return self.budget - self.elapsed()


class Budget(Clock):
    """The clock of a whole call. Planners aim to end within it; this stops the work if they fail to.

    The grace is counted in modelled work, so that slow compiling alone never costs a result.
    """

    def __init__(self, budget: float) -> None:
        # Processes start at different moments, and must plan with the same time.
        smallest_budget = -agreed(-budget)
        super().__init__(smallest_budget)
        self._overdraft = 0.0

    def charge(self, work: float) -> None:
        """Call it before each piece of work, in every process."""
        work_per_second = work_in(1)
        work_past_the_end = work - max(self.left(), 0) * work_per_second
        self._overdraft += max(work_past_the_end, 0)
        grace_seconds = _GRACE_SECONDS + _GRACE_FRACTION * self.budget
        if self._overdraft > grace_seconds * work_per_second:
            raise OutOfTime("the budget ran out")
