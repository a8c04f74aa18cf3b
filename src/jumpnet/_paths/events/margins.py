"""How far a state is from meeting a condition, read from the condition's program.

A *margin* is a smooth function that is below zero where one comparison holds. A condition holds where all the margins
in some row of a matrix are below zero. So `min(x) <= 70` has a row for each coordinate, and each has a bridge of its
own. A part that no moving coordinate reaches, or that is no comparison, is a *gate*, whose margin is infinite.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import EitherArray, Float, Int
from ..._core.dependence import Dependence, Form, dependence_after, of_arguments, of_constant
from ..._core.primitives import Step
from ..._core.programs import Program

# In place of the one coordinate that a margin reads.
GATE = -1
SEVERAL = -2

_TINY = 1e-30
_LEAST = -1
_GREATEST = 1

# From numbers that are not negative, these give another.
_KEEP_TRUTH = {
    *("convert_element_type", "reshape", "squeeze", "select_n", "mul", "add", "min", "max", "and", "or"),
    *("reduce_max", "reduce_sum", "reduce_or", "reduce_min", "reduce_prod", "reduce_and"),
}


class Margins(NamedTuple):
    """They are *flat* if each is affine in the displacement, so that a Brownian bridge for it is exact."""

    values: Float[Array, "*shape rows columns"]
    coordinates: Int[np.ndarray, "*shape rows columns"]
    are_flat: bool

    def reshaped(self, *shape: int) -> "Margins":
        return Margins(self.values.reshape(shape), self.coordinates.reshape(shape), self.are_flat)


class _Numbers(NamedTuple):
    array: EitherArray
    dependence: Dependence

    def flat(self) -> "_Numbers":
        return _Numbers(jnp.ravel(self.array), self.dependence.map(np.ravel))


class _Value(NamedTuple):
    """`margins` say where it is not zero. A *truth* is never negative, and a *comparison* is 0 or 1.

    With a `side`, it is the least or the greatest of its `parts`.
    """

    numbers: _Numbers
    margins: Margins | None = None
    is_truth: bool = False
    is_comparison: bool = False
    side: int = 0
    parts: _Numbers | None = None


def margins(condition: Program, forms: np.ndarray, arguments: dict[str, Array]) -> Margins:
    """At one point. `forms` are those of the coordinates, as for `dependence`."""
    known = of_arguments(condition, forms)
    values = {name: _Value(_Numbers(arguments[name], known[name])) for name in condition.uses}
    return _margins(_lifted(condition.run(_apply, values)))


def nearest(values: Array) -> Array:
    """One margin for the whole condition, from a matrix of them on the first two axes."""
    return values.max(1).min(0)


def _lifted(value: _Value | np.ndarray) -> _Value:
    if isinstance(value, _Value):
        return value
    return _Value(_Numbers(value, of_constant(value)), is_truth=bool((value >= 0).all()))


def _is_one(value: _Value) -> bool:
    return isinstance(value.numbers.array, np.ndarray) and bool((value.numbers.array == 1).all())


def _margins(value: _Value) -> Margins:
    if value.margins is not None:
        return value.margins
    array, dependence = value.numbers
    values = jnp.where(array != 0, -np.inf, np.inf)[..., None, None]
    return Margins(values, np.full(values.shape, GATE), are_flat=not dependence.varies.any())


def _apply(step: Step, *given: _Value | np.ndarray) -> list[_Value]:
    inputs = [_lifted(value) for value in given]
    arrays = step.bind(*(value.numbers.array for value in inputs))
    dependences = dependence_after(step, *(value.numbers.dependence for value in inputs))
    results = [_Value(_Numbers(*pair)) for pair in zip(arrays, dependences, strict=True)]
    if len(results) > 1:
        return results
    return [_with_parts(step, inputs, _with_margins(step, inputs, results[0]))]


def _with_margins(step: Step, inputs: list[_Value], result: _Value) -> _Value:
    first = inputs[0]
    last = inputs[-1]
    are_truths = all(value.is_truth for value in inputs)
    is_comparison = step.name in ("lt", "le", "gt", "ge", "eq", "ne", "not")
    if step.name in ("convert_element_type", "mul", "min", "max", "and", "or"):
        is_comparison = all(value.is_comparison or _is_one(value) for value in inputs)
    is_comparison |= step.name == "sub" and _is_one(first) and last.is_comparison
    is_truth = is_comparison or (are_truths and step.name in _KEEP_TRUTH)
    result = result._replace(is_truth=is_truth, is_comparison=is_comparison)
    if not result.numbers.dependence.varies.any():
        return result
    found = None
    match step.name:
        case "lt" | "le":
            found = _below(first, last, or_equal=step.name == "le")
        case "gt" | "ge":
            found = _below(last, first, or_equal=step.name == "ge")
        case "eq" if not first.is_truth or not last.is_truth:
            found = _both(_below(first, last, or_equal=True), _below(last, first, or_equal=True))
        case "ne" if (last.numbers.dependence.form == Form.ZERO).all():
            found = first.margins
        case "not" if first.margins and 1 in first.margins.values.shape[-2:]:
            found = _negated(first.margins)
        case "sub" if _is_one(first) and last.is_comparison and last.margins and 1 in last.margins.values.shape[-2:]:
            found = _negated(last.margins)
        case "convert_element_type" if are_truths or step.is_float:
            found = first.margins
        case "mul" if _is_one(last):
            found = first.margins
        case "mul" | "and":
            found = _both(*map(_margins, inputs))
        case "min" if are_truths:
            found = _both(*map(_margins, inputs))
        case "max" | "add" | "or" if are_truths:
            found = _either(*map(_margins, inputs))
        case "reduce_max" | "reduce_sum" | "reduce_or" if are_truths and first.margins and not step.shape:
            found = first.margins.reshaped(-1, first.margins.values.shape[-1])
        case "reduce_min" | "reduce_prod" | "reduce_and" if are_truths and first.margins and not step.shape:
            found = first.margins.reshaped(1, -1) if first.margins.values.shape[-2] == 1 else None
        case "select_n" if len(inputs) == 3 and not first.numbers.dependence.varies.any():
            gate = _margins(first)
            found = _either(_both(_negated(gate), _margins(inputs[1])), _both(gate, _margins(last)))
        case "reshape" | "squeeze" if first.margins:
            found = first.margins.reshaped(*step.shape, *first.margins.values.shape[-2:])
    return result._replace(margins=found)


def _with_parts(step: Step, inputs: list[_Value], result: _Value) -> _Value:
    if step.shape or step.name not in ("min", "max", "reduce_min", "reduce_max", "abs"):
        return result
    side = _LEAST if step.name.endswith("min") else _GREATEST
    parts = [value.parts if value.parts and value.side == side else value.numbers.flat() for value in inputs]
    if step.name == "abs":
        array, dependence = inputs[0].numbers.flat()
        parts = [_Numbers(array, dependence), _Numbers(-array, dependence)]
    dependence = Dependence(*map(np.concatenate, zip(*(part.dependence for part in parts), strict=True)))
    return result._replace(side=side, parts=_Numbers(jnp.concatenate([part.array for part in parts]), dependence))


def _below(left: _Value, right: _Value, or_equal: bool) -> Margins:
    """Of left < right. The least of several is below if any is, and the greatest if all are."""
    are_numbers = not jnp.ndim(left.numbers.array) and not jnp.ndim(right.numbers.array)
    if are_numbers and left.parts and left.numbers.dependence.varies:
        shape = (-1, 1) if left.side == _LEAST else (1, -1)
        return _difference(left.parts, right.numbers, or_equal).reshaped(*shape)
    if are_numbers and right.parts and right.numbers.dependence.varies:
        shape = (-1, 1) if right.side == _GREATEST else (1, -1)
        return _difference(left.numbers, right.parts, or_equal).reshaped(*shape)
    return _difference(left.numbers, right.numbers, or_equal)


def _difference(left: _Numbers, right: _Numbers, or_equal: bool) -> Margins:
    """Left less right; or that of their logarithms, where those are affine, as for a price and a level."""
    forms = np.array(np.broadcast_arrays(left.dependence.form, right.dependence.form))
    in_logs = (forms == Form.EXPONENTIAL).any(0) & np.isin(forms, (Form.FIXED, Form.EXPONENTIAL)).all(0)
    values = jnp.asarray(left.array - right.array, float)
    if in_logs.any():
        low, high = (jnp.where(in_logs, array, 1) for array in (left.array, right.array))
        logs = jnp.where(low + high < 0, -1, 1) * (jnp.log(jnp.abs(low)) - jnp.log(jnp.abs(high)))
        # Sides of opposite signs never meet. The term is added, so that the slopes do not depend on the signs.
        apart = jnp.where(low * high < 0, jnp.where(low < 0, -np.inf, np.inf), 0)
        values = jnp.where(in_logs, logs + apart, values)
    # A state can rest on the barrier, so the comparison itself decides there. The slopes are kept.
    tie = -_TINY if or_equal else _TINY
    values = jnp.where(left.array == right.array, jnp.nan_to_num(values - lax.stop_gradient(values)) + tie, values)
    highest, negated_lowest = map(np.maximum, left.dependence[1:], right.dependence[1:])
    coordinates = np.where(forms.max(0) <= Form.FIXED, GATE, np.where(highest == -negated_lowest, highest, SEVERAL))
    are_flat = bool((in_logs | (forms.max(0) <= Form.AFFINE)).all())
    return Margins(values[..., None, None], coordinates[..., None, None], are_flat)


def _negated(single: Margins) -> Margins:
    """Of one row or one column, by De Morgan's laws."""
    return Margins(-single.values.swapaxes(-1, -2), single.coordinates.swapaxes(-1, -2), single.are_flat)


def _both(first: Margins, second: Margins) -> Margins:
    """Each row of the first, joined to each row of the second."""
    shape = np.broadcast_shapes(first.values.shape[:-2], second.values.shape[:-2])
    rows = first.values.shape[-2], second.values.shape[-2]

    def joined(xp: ModuleType, one: Array, other: Array) -> Array:
        sides = one[..., :, None, :], other[..., None, :, :]
        whole = xp.concatenate([xp.broadcast_to(side, (*shape, *rows, side.shape[-1])) for side in sides], -1)
        return whole.reshape(*shape, rows[0] * rows[1], -1)

    return _combined(joined, first, second)


def _either(first: Margins, second: Margins) -> Margins:
    """The rows of both. A shorter row is filled up with copies of its last margin."""
    shape = np.broadcast_shapes(first.values.shape[:-2], second.values.shape[:-2])
    columns = max(first.values.shape[-1], second.values.shape[-1])

    def stacked(xp: ModuleType, *sides: Array) -> Array:
        filled = [side[..., np.minimum(np.arange(columns), side.shape[-1] - 1)] for side in sides]
        return xp.concatenate([xp.broadcast_to(side, (*shape, *side.shape[-2:])) for side in filled], -2)

    return _combined(stacked, first, second)


def _combined(join: Callable[..., Any], first: Margins, second: Margins) -> Margins:
    values = join(jnp, first.values, second.values)
    return Margins(values, join(np, first.coordinates, second.coordinates), first.are_flat and second.are_flat)
