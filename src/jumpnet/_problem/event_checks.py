"""Refusing an event whose keys or values are wrong. The caller puts the event's key in front of each message."""

from collections.abc import Collection

import numpy as np

from .._core.errors import InputError, about, suggestion
from .._core.kernels import precision
from .._core.programs import Program
from .contract import ALWAYS, Event
from .given_numbers import as_finite, check_shape
from .identifiers import check_names


def check_keys(event: Event, coordinates: Collection[str], memory: Collection[str], taken: set[str]) -> None:
    """`taken` are the names that a value for each time may not have."""
    if (event.times is None) == (event.intensity is None):
        raise InputError("give either times or intensity" + (", not both" if event.intensity is not None else ""))
    if event.is_barrier and event.times != ALWAYS:
        raise InputError(f'times: must be numbers or "{ALWAYS}", not {event.times!r:.60}')
    if not isinstance(event.stop, bool | np.bool_):
        raise InputError("stop: must be true or false; a condition belongs in when")
    if event.pay is None and not event.set and not event.stop:
        raise InputError("does nothing; give pay, set or stop")
    _check_set(event, coordinates, memory)
    if event.is_barrier:
        _check_barrier(event, memory)
    if event.per_time:
        _check_per_time(event, taken)


def check_part(key: str, program: Program, dimension: int) -> None:
    """For `when`, `pay` and each entry of `set`."""
    if key == "set.x":
        check_shape(program.shape, [(), (dimension,)], f"one number or {dimension} of them")
    else:
        advice = "reduce with sum, min or max" if program.uses else "values for each time belong in per_time"
        check_shape(program.shape, [(), (1,)], f"one number ({advice})")
    if not program.uses:
        with precision(np.float64):
            value = as_finite(program())
        if key == "when" and value.item() not in (0, 1):
            raise InputError(f"must be a condition, such as min(x) <= 80, not {value.item():g}; dates belong in times")
    if key == "when" and "x" in program.uses and program.is_continuous("x"):
        raise InputError("must be a condition, such as min(x) <= 80, but compares nothing that depends on x")


def _check_set(event: Event, coordinates: Collection[str], memory: Collection[str]) -> None:
    known = [*memory, "x", *coordinates]
    for name in event.set:
        if name not in known:
            raise InputError(f"set.{name}: is not memory, x or a coordinate{suggestion(str(name), known)}")
        if name in coordinates and "x" in event.set:
            raise InputError(f"set.{name}: is set twice, since x is set too")


def _check_barrier(event: Event, memory: Collection[str]) -> None:
    if event.when is None:
        raise InputError(f'when: is required where times is "{ALWAYS}"')
    if event.stop:
        return
    if event.pay is not None:
        raise InputError("pay: a barrier that pays must stop; for a running payment, use equation.source")
    for name in event.set:
        if name not in memory:
            raise InputError(f"set.{name}: a barrier may set only memory")


def _check_per_time(event: Event, taken: set[str]) -> None:
    if not event.is_dated:
        raise InputError("per_time: needs a list of times")
    check_names("per_time", list(event.per_time), taken, columns=False)
    count = np.size(as_finite(event.times))
    for name, given in event.per_time.items():
        with about(f"per_time.{name}"):
            values = per_time_rows(given, count)
            if len(values) != count or values.ndim > 2:
                found = len(values) if values.ndim <= 2 else f"the shape {values.shape}"
                raise InputError(f"must have a number or a row for each of the {count:,} times, not {found}")


def per_time_rows(given: object, count: int) -> np.ndarray:
    """With the times on the first axis. For one time, a flat list of several numbers is its row."""
    values = np.atleast_1d(as_finite(given))
    return values[None] if count == 1 and values.ndim == 1 and len(values) > 1 else values
