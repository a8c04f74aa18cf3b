"""Curves, surfaces and tables, read at points that may be traced.

They are built from four lookups, each of which is one step of a traced program. What is known of a coefficient
(that it is continuous, which coordinate it reads, where its knots are) so does not depend on how knots are searched.

A lookup takes points, and then tables. A table has one more axis than the points, in front, and the rest broadcast.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import EitherArray, is_traced, jnp, lax, namespace
from .._core.errors import InputError, counted
from .._core.primitives import lookup_primitive
from .given_numbers import as_array

if TYPE_CHECKING:
    from jax.extend.core import Primitive

# Up to this many knots, comparing with each is faster than a search, whose gathers do not vectorise on a CPU.
_MOST_COMPARED = 20


def interp(t: ArrayLike, knots: ArrayLike, values: ArrayLike) -> EitherArray:
    """The curve that is linear between the knots, and flat outside them.

    `values` has a number for each knot, and an array t is then read entry by entry. Or it has a row for each knot,
    and one number t gives a vector. The knots must be constant and strictly increasing.
    """
    return _linear(*_curve("interp", t, knots, values))


def steps(t: ArrayLike, knots: ArrayLike, values: ArrayLike) -> EitherArray:
    """`values[i]` from `knots[i]` up to the next knot, and `values[0]` before the first. Shapes are as in `interp`."""
    points, edges, table = _curve("steps", t, knots, values)
    if len(edges) == 1:
        return _flat(points, table)
    xp = namespace(points)
    piece = _lookup("steps", points, _with_rank(edges[1:], points.ndim))
    return _lookup("index", xp.where(xp.isnan(points), -1, piece), table)


def surface(a: ArrayLike, b: ArrayLike, a_knots: ArrayLike, b_knots: ArrayLike, table: ArrayLike) -> EitherArray:
    """The surface that is bilinear between the knots, and flat outside them. Arrays a and b are read entry by entry.

    `table` has a row for each of `a_knots`, and a column for each of `b_knots`.
    """
    rows = _knots("the first knots of surface", a_knots)
    columns = _knots("the second knots of surface", b_knots)
    heights = _numbers("the table of surface", table)
    shape = (len(rows), len(columns))
    # A file with one row or one column is read as a vector.
    if heights.shape != shape and not (1 in shape and heights.ndim < 2 and heights.size == max(shape)):
        wanted = f"{counted(len(rows), 'row')} and {counted(len(columns), 'column')}"
        raise InputError(f"the table of surface must have {wanted}, one for each knot, not the shape {heights.shape}")
    first = as_array(a)
    second = as_array(b)
    if first.ndim and second.ndim and first.shape != second.shape:
        raise InputError(f"surface cannot pair points of the shapes {first.shape} and {second.shape}")
    rank = max(first.ndim, second.ndim)
    first = _padded(first, rank)
    second = _padded(second, rank)
    entries = _with_rank(heights.reshape(-1), rank)
    if len(rows) == 1:
        return _linear(second, columns, entries) * np.ones(first.shape)
    if len(columns) == 1:
        return _linear(first, rows, entries) * np.ones(second.shape)
    return _lookup("surface", first, second, _with_rank(rows, rank), _with_rank(columns, rank), entries)


def entry(table: EitherArray, index: EitherArray) -> EitherArray:
    """`table[index]` for one number, or NaN unless that is a whole number from 0 to the last place."""
    xp = namespace(index)
    is_valid = (index == xp.floor(index)) & (index >= 0) & (index < len(table))
    place = xp.where(is_valid, index, -1).astype(np.int32)
    return _lookup("index", _padded(place, table.ndim - 1), table)


def _numbers(role: str, given: ArrayLike) -> EitherArray:
    try:
        numbers = as_array(given)
    except (ValueError, TypeError):
        raise InputError(f"{role} must be numbers, in rows of one length") from None
    if not is_traced(numbers) and not np.isfinite(numbers).all():
        raise InputError(f"{role} must be finite, not {numbers[~np.isfinite(numbers)][0]}")
    return numbers


def _knots(role: str, given: ArrayLike) -> np.ndarray:
    if is_traced(given):
        raise InputError(f"{role} must be constant, with no variable or parameter (in Python, a list or a NumPy array)")
    knots = np.atleast_1d(_numbers(role, given))
    if knots.ndim > 1 or not knots.size:
        raise InputError(f"{role} must be a vector of one or more numbers, not of the shape {knots.shape}")
    falls = np.flatnonzero(np.diff(knots) <= 0)
    if falls.size:
        earlier, later = knots[falls[0] : falls[0] + 2]
        raise InputError(f"{role} must be strictly increasing, but {later:.12g} follows {earlier:.12g}")
    return knots


def _curve(name: str, t: ArrayLike, knots: ArrayLike, values: ArrayLike) -> tuple[EitherArray, np.ndarray, EitherArray]:
    """The checked points, knots and table of a curve."""
    points = as_array(t)
    edges = _knots(f"the knots of {name}", knots)
    table = _numbers(f"the values of {name}", values)
    # A file with one row is read as a vector, or as a number.
    if len(edges) == 1 and table.ndim < 2 and table.size and table.shape != (1,):
        table = table[None]
    if table.ndim > 2 or table.shape[:1] != edges.shape:
        wanted = f"a number or a row for each knot, but has {counted(len(edges), 'knot')}"
        raise InputError(f"{name} needs {wanted} and values of the shape {table.shape}")
    if table.ndim == 2 and points.ndim:
        raise InputError(f"where the values of {name} are rows, its first argument must be one number")
    rank = max(points.ndim, table.ndim - 1)
    return _padded(points, rank), edges, _with_rank(table, rank)


def _padded(points: EitherArray, rank: int) -> EitherArray:
    """With axes of length 1 in front."""
    return points.reshape((1,) * (rank - points.ndim) + points.shape)


def _with_rank(table: EitherArray, rank: int) -> EitherArray:
    """With axes of length 1 behind, for points of this rank."""
    return table.reshape(table.shape + (1,) * (rank + 1 - table.ndim))


def _flat(points: EitherArray, table: EitherArray) -> EitherArray:
    """A curve with one knot, which does not depend on where it is read."""
    return table[0] * np.ones(points.shape)


def _linear(points: EitherArray, knots: np.ndarray, table: EitherArray) -> EitherArray:
    if len(knots) == 1:
        return _flat(points, table)
    return _lookup("interp", points, _with_rank(knots, points.ndim), table)


def count_knots(points: EitherArray, knots: EitherArray) -> EitherArray:
    """How many knots are at or below each point."""
    xp = namespace(points, knots)
    count = xp.zeros(np.broadcast_shapes(points.shape, knots.shape[1:]), np.int32)
    if len(knots) <= _MOST_COMPARED:
        return sum(((points >= knot).astype(np.int32) for knot in knots), count)
    for power in reversed(range(len(knots).bit_length())):
        trial = xp.minimum(count + 2**power, len(knots))
        count = _kept(xp.where(points >= _row(trial - 1, knots), trial, count))
    return count


def _row(places: EitherArray, table: EitherArray) -> EitherArray:
    """The table's entries at places that are in range."""
    if not is_traced(places, table):
        return np.take_along_axis(np.asarray(table), np.asarray(places)[None], 0)[0]
    if len(table) > _MOST_COMPARED or places.size == 1:
        return jnp.take_along_axis(table, places[None], 0, mode="promise_in_bounds", wrap_negative_indices=False)[0]
    entries = table[0]
    for place in range(1, len(table)):
        entries = jnp.where(places >= place, table[place], entries)
    return entries


def _row_or_nan(places: EitherArray, table: EitherArray) -> EitherArray:
    """A place of -1 stands for none."""
    xp = namespace(places, table)
    return xp.where(places < 0, np.nan, _row(xp.maximum(places, 0), _kept(table)))


def _located(points: EitherArray, knots: EitherArray) -> tuple[EitherArray, EitherArray]:
    """The piece that is nearest to each point, and how far along it the point lies, from 0 to 1."""
    xp = namespace(points, knots)
    points = _kept(points)
    piece = count_knots(points, knots[1:-1])
    left = _row(piece, knots[:-1])
    right = _row(piece, knots[1:])
    is_beyond = points >= right
    is_flat = is_beyond | (points < left)
    # Knots that differ in double precision may coincide in single.
    return piece, xp.where(is_flat, is_beyond, points - left) / xp.where(is_flat, 1, right - left)


def _mixed(low: EitherArray, high: EitherArray, share: EitherArray) -> EitherArray:
    """Exact at both ends, and where the two are equal."""
    return namespace(low, high, share).where(share == 1, high, low + share * (high - low))


def _on_curve(points: EitherArray, knots: EitherArray, table: EitherArray) -> EitherArray:
    """Only the two nearest values enter. In a sum of ramps, which is no faster, large ones would cancel."""
    piece, share = _located(points, knots)
    table = _kept(table)
    return _kept(_mixed(_row(piece, table[:-1]), _row(piece, table[1:]), share))


def _on_surface(
    a: EitherArray, b: EitherArray, a_knots: EitherArray, b_knots: EitherArray, table: EitherArray
) -> EitherArray:
    """The table's rows are joined end to end."""
    if a.size == 1 and table.size == len(table):
        # All points share one curve, which is several times faster to read than four entries of the table.
        rows = table.reshape(len(a_knots), len(b_knots))
        return _on_curve(b, b_knots, _with_rank(_on_curve(a.reshape(1), a_knots.reshape(-1, 1), rows), b.ndim))
    row, down = map(_kept, _located(a, a_knots))
    column, across = map(_kept, _located(b, b_knots))
    table = _kept(table)

    def along(start: EitherArray) -> EitherArray:
        return _mixed(_row(start, table), _row(start + 1, table), across)

    corner = row * len(b_knots) + column
    return _kept(_mixed(along(corner), along(corner + len(b_knots)), down))


def _kept(array: EitherArray) -> EitherArray:
    """Computed once. XLA would otherwise repeat the work for each knot, or for each path, that reads it."""
    return lax.optimization_barrier(array) if is_traced(array) else array


# The names are those that a program's steps, and so messages, show.
_LOOKUPS: dict[str, Callable[..., EitherArray]] = {
    "interp": _on_curve,
    "surface": _on_surface,
    "steps": count_knots,
    "index": _row_or_nan,
}


@functools.cache
def _primitive(name: str) -> "Primitive":
    return lookup_primitive(name, _LOOKUPS[name])


def _lookup(name: str, *inputs: EitherArray) -> EitherArray:
    if not is_traced(*inputs):
        return _LOOKUPS[name](*inputs)[()]
    return _primitive(name).bind(*map(jnp.asarray, inputs))
