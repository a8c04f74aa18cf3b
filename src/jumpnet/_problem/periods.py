"""The dates that cut time into periods, within each of which u is smooth in t."""

from collections.abc import Callable

import numpy as np

from .._core.arrays import Float
from .contract import Event
from .equation import Problem

# Dates that come more often than this change u so little each that it is as good as smooth across them.
_MOST_PERIODS = 64


def main_dates(problem: Problem, counts: Callable[[Event], bool] = lambda _: True) -> Float[np.ndarray, " dates"]:
    """Within the region's times: the dates of the rarest events, as long as they are few in all."""
    first, last = problem.domain.times
    schedule = problem.schedule
    is_within = (schedule.dates >= first) & (schedule.dates < last)
    within = {index: places[is_within[places]] for index, places in schedule.places.items()}
    taken = counted = np.zeros(0, int)
    for index in sorted(within, key=lambda index: len(within[index])):
        if len(more := np.union1d(taken, within[index])) < _MOST_PERIODS:
            taken = more
            if counts(problem.events[index]):
                counted = np.union1d(counted, within[index])
    return schedule.dates[counted]
