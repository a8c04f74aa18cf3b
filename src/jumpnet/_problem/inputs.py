"""What Python users pass as points: numbers, lists, NumPy, JAX or pandas, into rows (t, x, parameters)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.arrays import namespace
from .._core.errors import InputError, suggestion
from .region import Domain


def match_columns(wanted: tuple[str, ...], headers: list[str]) -> list[int]:
    """Where each wanted name stands among the headers, whatever their case and padding."""
    places: dict[str, list[int]] = {}
    for place, header in enumerate(headers):
        places.setdefault(header.strip().lower(), []).append(place)
    if missing := [name for name in wanted if name.lower() not in places]:
        found = ", ".join(map(repr, headers[:8])) + ", ..." * (len(headers) > 8)
        raise InputError(f"there is no column {', '.join(missing[:5])}{', ...' * (len(missing) > 5)}; found {found}")
    for name in (name for name in wanted if len(places[name.lower()]) > 1):
        raise InputError(f"the column {name} appears twice")
    return [places[name.lower()][0] for name in wanted]


def _labelled(value: Any, names: tuple[str, ...]) -> Any:
    """A pandas frame or row, in the order of `names`. Labels that are not text are positions."""
    labels = getattr(value, "columns", value.index if hasattr(value, "iloc") else ())
    if not any(isinstance(label, str) for label in labels):
        return value
    places = match_columns(names, [str(label) for label in labels])
    return value[[labels[place] for place in places]]


def as_points(domain: Domain, t: Any, x: Any, parameters: Any) -> tuple[Any, tuple[int, ...]]:
    """The rows, and the batch shape to which t, x and the parameters broadcast."""
    d, names = domain.dimension, tuple(domain.parameters)
    if x is None:
        if not hasattr(t, "columns"):
            raise InputError("give t and x, or one data frame with a column for t and for each input")
        t, x, parameters = np.asarray(_labelled(t, ("t",)))[:, 0], t, t if names and parameters is None else parameters
    if isinstance(parameters, Mapping):
        for name in parameters.keys() - set(names):
            raise InputError(f"unknown parameter '{name}'{suggestion(str(name), names)}")
        if missing := [name for name in names if name not in parameters]:
            raise InputError(f"give a value for the parameter {missing[0]}")
    elif (parameters is None) == bool(names):
        raise InputError(f"give the parameters {', '.join(names)}" if names else "this problem has no parameters")
    elif names:
        parameters = _labelled(parameters, names)
    x = _labelled(x, domain.names) if d > 1 or hasattr(x, "columns") else x
    xp = namespace(t, x, parameters)
    try:
        t, x = xp.asarray(t, float), xp.asarray(x, float)
        if isinstance(parameters, Mapping):
            extra = [xp.asarray(parameters[name], float) for name in names]
        else:
            extra = list(xp.moveaxis(xp.atleast_1d(xp.asarray(parameters, float)), -1, 0)) if names else []
    except (TypeError, ValueError) as error:
        raise InputError(f"t, x and the parameters must be numbers: {error}") from None
    if len(extra) != len(names):
        raise InputError(f"the parameters must have {len(names)} entries on their last axis, not {len(extra)}")
    # One number stands for every coordinate; with one coordinate, a flat list is a list of points.
    if x.ndim == 0 or (d == 1 and x.ndim == 1 and len(x) != 1):
        x = x[..., None]
    elif x.shape[-1] != d:
        raise InputError(f"x must have {d} entries on its last axis, not the shape {x.shape}")
    try:
        shape = np.broadcast_shapes(t.shape, x.shape[:-1], *(value.shape for value in extra))
    except ValueError:
        raise InputError(f"t {t.shape}, x {x.shape} and the parameters do not give the same number of points") from None
    if xp is np:
        points = np.empty((*shape, 1 + d + len(names)))
        points[..., 0], points[..., 1 : 1 + d] = t, x
        for place, value in enumerate(extra, 1 + d):
            points[..., place] = value
    else:
        parts = [t[..., None], xp.broadcast_to(x, (*shape, d)), *(value[..., None] for value in extra)]
        points = xp.concatenate([xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], -1)
    return points.reshape(-1, points.shape[-1]), shape


def parse_point(text: str, domain: Domain) -> np.ndarray:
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
