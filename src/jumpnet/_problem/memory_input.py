"""Memory as an input of a solution."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core import limits
from .._core.errors import InputError, about
from .contract import Event, Memory
from .given_numbers import as_finite, check_shape
from .schedule import Schedule


class MemoryInput(NamedTuple):
    """The region takes it uniform on `values` or, if there are none, on [`low`, `high`].

    Up to the time `unchanged_until`, no event can have changed it from `start`.
    """

    start: float
    low: float
    high: float
    values: tuple[float, ...]
    unchanged_until: float

    def quantile(self, shares: np.ndarray) -> np.ndarray:
        if not self.values:
            return self.low + (self.high - self.low) * shares
        places = np.minimum(shares * len(self.values), len(self.values) - 1)
        return np.array(self.values)[places.astype(int)]


def memory_inputs(memory: Mapping[str, Memory], events: Sequence[Event], schedule: Schedule) -> dict[str, MemoryInput]:
    if len(memory) > limits.MEMORY:
        raise InputError(f"memory: there may be {limits.MEMORY} names, not {len(memory)}")
    inputs = {}
    for name, given in memory.items():
        changes = [
            schedule.dates[schedule.places[index][0]] if event.is_dated else 0
            for index, event in enumerate(events)
            if name in event.set
        ]
        with about(f"memory.{name}"):
            inputs[name] = _checked(given, float(min(changes, default=schedule.dates[-1])))
    return inputs


def _checked(memory: Memory, unchanged_until: float) -> MemoryInput:
    if not isinstance(memory, Memory):
        raise InputError("must be a Memory, such as Memory(0, values=[0, 1])")
    start = _number("start", memory.start)
    ends = [end for end in (memory.low, memory.high) if end is not None]
    if len(ends) != (2 if memory.values is None else 0):
        raise InputError("give either values, or low and high")
    if memory.values is None:
        low, high = _number("low", memory.low), _number("high", memory.high)
        if low > high:
            raise InputError(f"low: must not exceed high, but {low:g} > {high:g}")
        return MemoryInput(start, low, high, (), unchanged_until)
    with about("values"):
        values = np.atleast_1d(as_finite(memory.values))
        if values.ndim != 1 or not 0 < len(values) == len(np.unique(values)):
            raise InputError("must be a list of different numbers")
    ordered = tuple(np.sort(values).tolist())
    return MemoryInput(start, ordered[0], ordered[-1], ordered, unchanged_until)


def _number(key: str, given: object) -> float:
    with about(key):
        number = as_finite(given)
        check_shape(number.shape, [()], "a number")
    return float(number)
