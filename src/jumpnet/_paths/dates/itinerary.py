"""Where a path starts and ends among the dates. It is worked out in double precision, outside the kernels."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jax import Array

from ..._problem.schedule import SAME_TIME

_Array = TypeVar("_Array", np.ndarray, Array)


class Itinerary(NamedTuple, Generic[_Array]):
    """From t, for a span of time. Interval k ends on date k; the path crosses those from `first` to `last`.

    It spends `first_span` in the first, and `last_span` in the last if that is another. `arrives` is 1 if it ends on
    the last one's date, whose events then happen.
    """

    t: _Array
    span: _Array
    first: _Array
    last: _Array
    first_span: _Array
    last_span: _Array
    arrives: _Array


def itineraries(dates: np.ndarray, t: np.ndarray, until: np.ndarray | float) -> Itinerary[np.ndarray]:
    """A date at t is still to come, since u includes the events at t."""
    near = SAME_TIME * dates[-1]
    until = np.broadcast_to(until, t.shape)
    first = np.searchsorted(dates[:-1], t - near)
    last = np.maximum(np.searchsorted(dates[:-1], until - near), first)
    wait = dates[first] - t
    first_span = np.where(wait <= near, 0, np.minimum(wait, until - t))
    last_span = np.minimum(until, dates[last]) - dates[np.maximum(last - 1, 0)]
    return Itinerary(t, until - t, first, last, first_span, last_span, until >= dates[last] - near)
