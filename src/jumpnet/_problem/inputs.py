"""What Python users pass as points: numbers, lists, NumPy, JAX or pandas, into rows (t, x, parameters)."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .._core.arrays import EitherArray, Points, namespace
from .._core.errors import InputError, suggestion
from .region import Domain


def match_columns(wanted: tuple[str, ...], headers: list[str]) -> list[int]:
    """Where each wanted name stands among the headers, whatever their case and padding."""
    places: dict[str, list[int]] = {}
    for place, header in enumerate(headers):
        places.setdefault(header.strip().lower(), []).append(place)
    missing = [name for name in wanted if name.lower() not in places]
    if missing:
        found = _first_few([repr(header) for header in headers], 8)
        raise InputError(f"there is no column {_first_few(missing, 5)}; found {found}")
    repeated = [name for name in wanted if len(places[name.lower()]) > 1]
    if repeated:
        raise InputError(f"the column {repeated[0]} appears twice")
    return [places[name.lower()][0] for name in wanted]


def _first_few(words: list[str], most: int) -> str:
    listed = ", ".join(words[:most])
    return f"{listed}, ..." if len(words) > most else listed


def _labelled(value: Any, names: tuple[str, ...]) -> object:
    """A pandas frame or row, in the order of `names`. Labels that are not text are positions."""
    if hasattr(value, "columns"):
        labels = value.columns
    elif hasattr(value, "iloc"):
        labels = value.index
    else:
        return value
    if not any(isinstance(label, str) for label in labels):
        return value
    places = match_columns(names, [str(label) for label in labels])
    return value[[labels[place] for place in places]]


def as_points(domain: Domain, t: object, x: object, parameters: object) -> tuple[Any, tuple[int, ...]]:
    """The rows, and the batch shape to which t, x and the parameters broadcast.

    The rows are a NumPy array, unless an input is being traced by JAX.
    """
    names = tuple(domain.parameters)
    if x is None:
        frame = t
        if not hasattr(frame, "columns"):
            raise InputError("give t and x, or one data frame with a column for t and for each input")
        t = np.asarray(_labelled(frame, ("t",)))[:, 0]
        x = frame
        if names and parameters is None:
            parameters = frame
    _check_parameters_given(parameters, names)
    if names and not isinstance(parameters, Mapping):
        parameters = _labelled(parameters, names)
    if domain.dimension > 1 or hasattr(x, "columns"):
        x = _labelled(x, domain.names)
    xp = namespace(t, x, parameters)
    try:
        times = xp.asarray(t, float)
        states = xp.asarray(x, float)
        columns = _parameter_columns(xp, parameters, names)
    except (TypeError, ValueError) as error:
        raise InputError(f"t, x and the parameters must be numbers: {error}") from None
    if len(columns) != len(names):
        raise InputError(f"the parameters must have {len(names)} entries on their last axis, not {len(columns)}")
    points = _joined(xp, domain, times, _with_coordinate_axis(states, domain.dimension), columns)
    return points.reshape(-1, points.shape[-1]), points.shape[:-1]


def _check_parameters_given(parameters: object, names: tuple[str, ...]) -> None:
    if isinstance(parameters, Mapping):
        unknown = parameters.keys() - set(names)
        if unknown:
            name = next(iter(unknown))
            raise InputError(f"unknown parameter '{name}'{suggestion(str(name), names)}")
        missing = [name for name in names if name not in parameters]
        if missing:
            raise InputError(f"give a value for the parameter {missing[0]}")
    elif names and parameters is None:
        raise InputError(f"give the parameters {', '.join(names)}")
    elif not names and parameters is not None:
        raise InputError("this problem has no parameters")


def _parameter_columns(xp: ModuleType, parameters: object, names: tuple[str, ...]) -> list[EitherArray]:
    """An array for each parameter, from a mapping or from the last axis of one array."""
    if not names:
        return []
    if isinstance(parameters, Mapping):
        return [xp.asarray(parameters[name], float) for name in names]
    array = xp.atleast_1d(xp.asarray(parameters, float))
    return list(xp.moveaxis(array, -1, 0))


def _with_coordinate_axis(x: EitherArray, dimension: int) -> EitherArray:
    """One number stands for every coordinate; with one coordinate, a flat list is a list of points."""
    is_list_of_points = dimension == 1 and x.ndim == 1 and len(x) != 1
    if x.ndim == 0 or is_list_of_points:
        return x[..., None]
    if x.shape[-1] != dimension:
        raise InputError(f"x must have {dimension} entries on its last axis, not the shape {x.shape}")
    return x


def _joined(
    xp: ModuleType, domain: Domain, t: EitherArray, x: EitherArray, parameters: Sequence[EitherArray]
) -> EitherArray:
    """The inputs broadcast against each other, side by side on a last axis."""
    try:
        shape = np.broadcast_shapes(t.shape, x.shape[:-1], *(value.shape for value in parameters))
    except ValueError:
        raise InputError(f"t {t.shape}, x {x.shape} and the parameters do not give the same number of points") from None
    if xp is not np:
        parts = [
            t[..., None],
            xp.broadcast_to(x, (*shape, domain.dimension)),
            *(value[..., None] for value in parameters),
        ]
        return xp.concatenate([xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], -1)
    points = np.empty((*shape, 1 + domain.dimension + len(parameters)))
    points[..., 0] = t
    points[..., domain.x_columns] = x
    for column, value in enumerate(parameters, domain.parameter_columns.start):
        points[..., column] = value
    return points


def parse_point(text: str, domain: Domain) -> Points:
    """One row, from "t,x1,...,xd". A single x stands for every coordinate."""
    if domain.parameters:
        raise InputError(f"--at gives t and x alone; fix {', '.join(domain.parameters)} with --set, or use --points")
    try:
        t, *x = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--at takes numbers with commas between them, not {text!r:.60}") from None
    if len(x) not in (1, domain.dimension):
        raise InputError(f"--at takes t and then one number or {domain.dimension}, not {len(x)}")
    return np.r_[t, np.broadcast_to(x, domain.dimension)][None]
