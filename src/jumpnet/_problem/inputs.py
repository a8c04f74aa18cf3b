"""What Python users pass as points: numbers, lists, NumPy, JAX or pandas, into rows (t, x, memory, parameters)."""

from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import EitherArray, Points, is_traced, namespace
from .._core.errors import InputError, suggestion
from .columns import match_columns
from .region import Domain
from .schedule import SAME_TIME

# The memory or the parameters: by name, or in order on the last axis.
Scalars = Mapping[str, ArrayLike] | ArrayLike


def as_points(
    domain: Domain, t: object, x: object, parameters: object, memory: object = None
) -> tuple[Any, tuple[int, ...]]:
    """The rows, and the batch shape to which the inputs broadcast.

    The rows are a NumPy array, unless an input is being traced by JAX. Memory that is left out is at its start.
    """
    if x is None:
        frame = t
        if not (hasattr(frame, "columns") and _text_labels(frame)):
            raise InputError("give t and x, or one data frame with a column for t and for each input")
        t = _by_name(frame, ["t"])["t"]
        x = frame
        if domain.parameters and parameters is None:
            parameters = frame
        if domain.memory and memory is None:
            memory = frame
    if (domain.dimension > 1 or hasattr(x, "columns")) and (labels := _text_labels(x)):
        x = _selected(x, labels, domain.names)
    xp = namespace(t, x, parameters, memory)
    try:
        times = _times(xp, domain, t)
        states = xp.asarray(x, float)
        scalars = _scalars(xp, "memory", memory, list(domain.memory), optional=domain.memory)
        scalars |= _scalars(xp, "parameters", parameters, list(domain.parameters))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{_listed(domain, 't', 'x')} must be numbers: {error}") from None
    states = _with_coordinate_axis(states, domain.dimension)
    try:
        shape = np.broadcast_shapes(times.shape, states.shape[:-1], *(value.shape for value in scalars.values()))
    except ValueError:
        inputs = _listed(domain, f"t {times.shape}", f"x {states.shape}")
        raise InputError(f"{inputs} do not give the same number of points") from None
    times = xp.broadcast_to(times, shape)
    columns = [scalars[name] if name in scalars else _starts(domain, name, times) for name in domain.scalars]
    points = _joined(xp, domain, times, states, columns)
    return points.reshape(-1, points.shape[-1]), shape


def _listed(domain: Domain, t: str, x: str) -> str:
    inputs = [t, x]
    if domain.memory:
        inputs.append("the memory")
    if domain.parameters:
        inputs.append("the parameters")
    return f"{', '.join(inputs[:-1])} and {inputs[-1]}"


def _text_labels(value: Any) -> list[Any]:
    """Those of a data frame's columns, or of a pandas row. Labels that are not text are positions, and do not count."""
    if hasattr(value, "columns"):
        labels = list(value.columns)
    elif hasattr(value, "iloc"):
        labels = list(value.index)
    else:
        return []
    return labels if any(isinstance(label, str) for label in labels) else []


def _selected(value: Any, labels: list[Any], names: Sequence[str]) -> object:
    return value[[labels[place] for place in match_columns(names, labels).values()]]


def _by_name(value: Any, names: Sequence[str], optional: Collection[str] = ()) -> dict[str, object]:
    """The entries of a labelled frame or row."""
    labels = _text_labels(value)
    return {name: value[labels[place]] for name, place in match_columns(names, labels, optional).items()}


def _times(xp: ModuleType, domain: Domain, t: Any) -> EitherArray:
    """u jumps at a date, so a time in single precision that rounds to one must not fall beside it."""
    times = xp.asarray(t, float)
    if namespace(t).asarray(t).dtype != np.float32:
        return times
    dates = np.append(domain.dates, domain.horizon)
    rounded = dates.astype(np.float32)
    nearest = xp.searchsorted(rounded, times).clip(0, len(dates) - 1)
    # Adding what the rounding took is exact, and keeps the derivative in t.
    return times + xp.where(xp.asarray(rounded)[nearest] == times, xp.asarray(dates - rounded)[nearest], 0)


def _scalars(
    xp: ModuleType, kind: str, given: object, names: list[str], optional: Collection[str] = ()
) -> dict[str, EitherArray]:
    """An array for each name that is given: in a mapping, in a frame, or on the last axis of one array."""
    if given is None:
        if set(names) - set(optional):
            raise InputError(f"give the {kind} {', '.join(names)}")
        return {}
    if not isinstance(given, Mapping):
        if not names:
            raise InputError(f"this problem has no {kind}")
        given = _by_name(given, names, optional) if _text_labels(given) else _by_place(xp, kind, given, names)
    one = kind.removesuffix("s")
    unknown = [name for name in given if name not in names]
    if unknown:
        raise InputError(f"unknown {one} '{unknown[0]}'{suggestion(str(unknown[0]), names)}")
    missing = [name for name in names if name not in given and name not in optional]
    if missing:
        raise InputError(f"give a value for the {one} {missing[0]}")
    return {name: xp.asarray(value, float) for name, value in given.items()}


def _by_place(xp: ModuleType, kind: str, given: object, names: list[str]) -> dict[str, EitherArray]:
    array = xp.atleast_1d(xp.asarray(given, float))
    if array.shape[-1] != len(names):
        raise InputError(f"the {kind} must have {len(names)} entries on the last axis, not {array.shape[-1]}")
    return dict(zip(names, xp.moveaxis(array, -1, 0), strict=True))


def _starts(domain: Domain, name: str, times: EitherArray) -> EitherArray:
    """Memory that was left out. Traced times cannot be refused, so it is NaN at those that are too late."""
    memory = domain.memory[name]
    # A time beyond the horizon is refused later, for its own fault.
    is_late = times.clip(None, domain.horizon) > memory.unchanged_until + SAME_TIME * domain.horizon
    if not is_traced(times) and is_late.any():
        row = int(is_late.argmax())
        raise InputError(
            f"row {row + 1}: give the memory {name}, since t = {times.ravel()[row]:.10g} "
            f"and an event can change it from t = {memory.unchanged_until:.10g} on"
        )
    return namespace(times).where(is_late, np.nan, memory.start)


def _with_coordinate_axis(x: EitherArray, dimension: int) -> EitherArray:
    """One number stands for every coordinate; with one coordinate, a flat list is a list of points."""
    is_list_of_points = dimension == 1 and x.ndim == 1 and len(x) != 1
    if x.ndim == 0 or is_list_of_points:
        return x[..., None]
    if x.shape[-1] != dimension:
        raise InputError(f"x must have {dimension} entries on its last axis, not the shape {x.shape}")
    return x


def _joined(
    xp: ModuleType, domain: Domain, t: EitherArray, x: EitherArray, scalars: Sequence[EitherArray]
) -> EitherArray:
    """The inputs broadcast to the shape of t, side by side on a last axis."""
    if xp is not np:
        parts = [
            t[..., None],
            xp.broadcast_to(x, (*t.shape, domain.dimension)),
            *(value[..., None] for value in scalars),
        ]
        return xp.concatenate([xp.broadcast_to(part, (*t.shape, part.shape[-1])) for part in parts], -1)
    points = np.empty((*t.shape, len(domain.columns)))
    points[..., 0] = t
    points[..., domain.x_columns] = x
    for column, value in enumerate(scalars, domain.scalar_columns.start):
        points[..., column] = value
    return points


def parse_point(text: str, domain: Domain) -> Points:
    """One row, from "t,x1,...,xd". A single x stands for every coordinate, and the memory is at its start."""
    if domain.parameters:
        raise InputError(f"--at gives t and x alone; fix {', '.join(domain.parameters)} with --set, or use --points")
    try:
        t, *x = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--at takes numbers with commas between them, not {text!r:.60}") from None
    advice = "; to give the memory, use --points" if domain.memory else ""
    if len(x) not in (1, domain.dimension):
        raise InputError(f"--at takes t and then one number or {domain.dimension}, not {len(x)}{advice}")
    try:
        return as_points(domain, t, np.broadcast_to(x, domain.dimension), None)[0]
    except InputError as error:
        raise InputError(f"--at: {error}{advice}") from None
