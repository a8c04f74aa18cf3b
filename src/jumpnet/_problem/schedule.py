"""The dates of all events, merged into one list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import limits
from .._core.arrays import Float, Int
from .._core.errors import InputError, about
from .contract import Event
from .given_numbers import as_finite

# Times within this share of the horizon of each other are one time.
SAME_TIME = 1e-9


@dataclass(frozen=True, eq=False)
class Schedule:
    """`dates` increase, and the last is the horizon. `places` has the places of each dated event, by its index."""

    dates: Float[np.ndarray, " dates"]
    places: dict[int, Int[np.ndarray, " times"]]

    @classmethod
    def of(cls, events: Sequence[Event], horizon: float) -> "Schedule":
        times = {}
        for index, event in enumerate(events):
            if event.is_dated:
                with about(f"events[{index}].times"):
                    times[index] = checked_times(event.times, horizon)
        near = SAME_TIME * horizon
        merged = np.unique(np.concatenate([[horizon], *times.values()]))
        # Of several that are one time, the last stands for all.
        dates = merged[np.diff(merged, append=np.inf) > near]
        if len(dates) > limits.DATES:
            raise InputError(f"events: there may be {limits.DATES:,} dates in all, not {len(dates):,}")
        return cls(dates, {index: np.searchsorted(dates, own) for index, own in times.items()})

    def times(self, index: int) -> Float[np.ndarray, " times"]:
        return self.dates[self.places[index]]

    @property
    def rarest_first(self) -> list[int]:
        """The indices of the dated events."""
        return sorted(self.places, key=lambda index: len(self.places[index]))


def checked_times(given: object, horizon: float) -> Float[np.ndarray, " times"]:
    times = np.atleast_1d(as_finite(given))
    near = SAME_TIME * horizon
    if not times.size:
        raise InputError("must have at least one time")
    if times.ndim != 1:
        raise InputError(f"must be a list of times, not of shape {times.shape}")
    if len(times) > limits.DATES:
        raise InputError(f"there may be {limits.DATES:,} dates, not {len(times):,}")
    outside = times[(times < -near) | (times > horizon + near)]
    if len(outside):
        raise InputError(f"must lie within [0, {horizon:.12g}], in the horizon's units, but one is {outside[0]:.12g}")
    repeats = np.flatnonzero(np.diff(times) <= near)
    if len(repeats):
        earlier, later = times[repeats[0] :][:2]
        raise InputError(f"must increase, but {later:.12g} follows {earlier:.12g}")
    return times.clip(0, horizon)
