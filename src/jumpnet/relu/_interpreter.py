"""The steps of a traced function, replayed on signals.

A chain of smooth steps on one signal, such as log(1 + a^2), stays pending and becomes a single interpolation.
Steps that do not depend on the variables are kept as numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from .._core.errors import InputError
from .._core.primitives import REARRANGING, SMOOTH, Step
from . import _formulas as formulas
from ._circuit import summing
from ._formulas import Range
from ._interpolation import Entrywise, finite_range, place_knots, tabulate, unbiased_heights
from ._tracked import Quantity, Tracked, absolute, flattened, larger, smaller, total, tracked_first

# Ranges that come from samples are widened on each side by this fraction of their length.
_MARGIN = 0.15
_DISCONTINUOUS = ("sign", "floor", "ceil", "round", "rem")
# The primitives that a pending chain may hold.
_ENTRYWISE: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in SMOOTH if hasattr(np, name)},
    **{"rsqrt": lambda a: a**-0.5, "erf": special.erf, "erfc": special.erfc, "logistic": special.expit},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "abs": np.abs},
}


@dataclass(frozen=True, eq=False)
class _Pending:
    """An entry-by-entry function of `base`, which takes arrays with one more axis at the end."""

    base: Tracked
    function: Entrywise
    # The curved operation to name in a message.
    name: str


class Interpreter:
    """Gives `Program.run` its `apply`. `accuracy` is that of each approximation, relative to the spread of its values.

    Approximations hold between the bounds from the box or, with `trusts_samples`, a little beyond the samples.
    """

    def __init__(self, accuracy: float, *, trusts_samples: bool) -> None:
        self.is_exact = True
        self._accuracy = accuracy
        self._trusts_samples = trusts_samples
        self._built: dict[_Pending, Tracked] = {}

    def apply(self, step: Step, *inputs: Quantity | _Pending) -> Sequence[Quantity | _Pending]:
        constants = [value for value in inputs if not isinstance(value, Tracked | _Pending)]
        if len(constants) == len(inputs):
            return [np.asarray(result) for result in step.bind(*constants)]
        name = step.name
        settings: dict[str, Any] = dict(step.settings)
        if not step.is_float or name in _DISCONTINUOUS:
            cause = "is not continuous, and every ReLU network is (use max, min or clip in place of a comparison)"
            raise InputError(f"the operation '{name}' {cause}")
        if name == "convert_element_type":
            return [inputs[0]]
        if name == "integer_pow":
            name = "pow"
            inputs = (inputs[0], np.array(settings["y"], float))
        if pending := _deferred(name, inputs, step.shape):
            return [pending]
        values = [self.built(value) for value in inputs]
        if name in REARRANGING:
            return _rearranged(step, values)
        match values:
            case [np.ndarray() as which, *cases] if name == "select_n":
                return [_selected(which, cases)]
            case [low, value, high] if name == "clamp":
                is_constant = isinstance(low, np.ndarray) and isinstance(value, np.ndarray)
                return [
                    smaller(np.maximum(np.asarray(low), np.asarray(value)) if is_constant else larger(low, value), high)
                ]
            case [points, np.ndarray() as knots, table] if name == "interp":
                return [self._curve(points, knots, table)]
            case [a, b, np.ndarray() as rows, np.ndarray() as columns, table] if name == "surface":
                return [self._surface(a, b, rows, columns, table)]
            case [Tracked() as value]:
                return [self._unary(name, settings, value)]
            case [a, b]:
                return [self._binary(name, settings, a, b)]
        raise _unsupported(name)

    def built(self, value: Quantity | _Pending) -> Quantity:
        """A pending function gets its neurons here, once however often it is read."""
        if not isinstance(value, _Pending):
            return value
        if value not in self._built:
            self._built[value] = self._interpolated(value.name, value.function, value.base)
        return self._built[value]

    def _unary(self, name: str, settings: dict[str, Any], a: Tracked) -> Tracked:
        match name:
            case "neg":
                return -a
            case "abs":
                return absolute(a)
            case "reduce_sum":
                return a.mapped(*summing(a.shape, settings["axes"]))
            case "cumsum" if len(a.shape) == 1:
                lower = np.tri(a.shape[0])
                return a.mapped(lower.T if settings["reverse"] else lower, a.shape)
            case "reduce_max":
                return _reduced(larger, a, settings["axes"])
            case "reduce_min":
                return _reduced(smaller, a, settings["axes"])
            case "reduce_prod":
                return _reduced(self._product, a, settings["axes"])
        raise _unsupported(name)

    def _binary(self, name: str, settings: dict[str, Any], a: Quantity, b: Quantity) -> Tracked:
        match name:
            case "add" | "add_any":
                return total([a, b])
            case "sub":
                return total([a, -b])
            case "mul":
                return self._product(a, b)
            case "div":
                reciprocal = self._interpolated(name, np.reciprocal, b) if isinstance(b, Tracked) else 1 / b
                return self._product(a, reciprocal)
            case "pow":
                return self._power(a, b)
            case "max":
                return larger(a, b)
            case "min":
                return smaller(a, b)
            case "dot_general":
                contracted_axes, batch_axes = settings["dimension_numbers"]
                if not any(batch_axes):
                    return self._contracted(a, b, *contracted_axes)
        raise _unsupported(name)

    def _curve(self, points: Quantity, knots: np.ndarray, table: Quantity) -> Quantity:
        """The first value, plus each rise times a ramp from 0 to 1. It is exact unless both of those vary."""
        slopes = 1 / np.diff(knots, axis=0)
        ramps: Quantity
        if isinstance(points, Tracked):
            ramps = smaller(larger(points.scaled(slopes, -slopes * knots[:-1]), np.zeros(())), np.ones(()))
        else:
            ramps = np.clip(slopes * (points - knots[:-1]), 0, 1)
        first: Quantity
        rises: Quantity
        if isinstance(table, Tracked):
            places = table.indices()
            first = table.take(places[0])
            rises = total([table.take(places[1:]), -table.take(places[:-1])])
            low, high = table.low, table.high
        else:
            first = table[0]
            rises = np.diff(table, axis=0)
            low = high = table
        if isinstance(ramps, np.ndarray) and isinstance(rises, np.ndarray):
            return first + (ramps * rises).sum(0)
        terms = self._product(ramps, rises)
        curve = total([terms.mapped(*summing(terms.shape, [0])), first])
        # Interval arithmetic does not know that the ramps rise in turn.
        return replace(curve, low=np.maximum(curve.low, low.min(0)), high=np.minimum(curve.high, high.max(0)))

    def _surface(self, a: Quantity, b: Quantity, rows: np.ndarray, columns: np.ndarray, table: Quantity) -> Quantity:
        """A curve in b, whose values are curves in a. The table's rows are joined end to end."""
        shape = (len(rows), len(columns), *table.shape[1:])
        grid = table.take(table.indices().reshape(shape)) if isinstance(table, Tracked) else table.reshape(shape)
        return self._curve(b, columns, self._curve(a, rows[:, None], grid))

    def _range(self, value: Tracked) -> Range:
        """Where an approximation that reads `value` must hold."""
        if not self._trusts_samples:
            return Range(value.low, value.high)
        low, high = _sampled_range(value)
        margin = _MARGIN * (high - low)
        return Range(np.maximum(value.low, low - margin), np.minimum(value.high, high + margin))

    def _interpolated(self, name: str, function: Entrywise, argument: Tracked) -> Tracked:
        bounds = self._range(argument)
        if self._trusts_samples:
            # The margin may reach past the function's domain, as below 0 for a root; then the samples' range serves.
            bounds = finite_range(function, bounds, _sampled_range(argument))
        table = tabulate(function, bounds)
        if not np.isfinite(table.heights).all():
            low, high = bounds.low.min(), bounds.high.max()
            raise InputError(f"{name} is not finite on the range [{low:.3g}, {high:.3g}] of its argument")
        samples = function(argument.samples)
        knots = place_knots(name, table, samples, self._accuracy)
        heights = unbiased_heights(function, knots, table)
        self.is_exact = False
        signal = formulas.piecewise_linear(argument.signal, np.moveaxis(knots, -1, 0), np.moveaxis(heights, -1, 0))
        return Tracked(signal, samples, table.heights.min(-1), table.heights.max(-1))

    def _product(self, a: Quantity, b: Quantity) -> Tracked:
        a, b = tracked_first(a, b)
        if not isinstance(b, Tracked):
            return a.scaled(b)
        self.is_exact = False
        range_a, range_b = self._range(a), self._range(b)
        corners = np.array(np.broadcast_arrays(*(p * q for p in range_a for q in range_b)))
        signal = formulas.product(a.signal, b.signal, range_a, range_b, 2 * self._accuracy)
        return Tracked(signal, a.samples * b.samples, corners.min(0), corners.max(0))

    def _power(self, base: Quantity, exponent: Quantity) -> Tracked:
        if isinstance(exponent, Tracked):
            logarithm = self._interpolated("pow", np.log, base) if isinstance(base, Tracked) else np.log(base)
            return self._interpolated("pow", np.exp, self._product(logarithm, exponent))
        broadcast = self._product(base, np.ones_like(exponent))
        return self._interpolated("pow", lambda values: values ** exponent[..., None], broadcast)

    def _contracted(self, a: Quantity, b: Quantity, axes_a: Sequence[int], axes_b: Sequence[int]) -> Tracked:
        """As `np.tensordot`."""
        left, rows = _as_matrix(a, axes_a)
        right, columns = _as_matrix(b, axes_b)
        shape = rows + columns
        if isinstance(a, Tracked) and isinstance(b, Tracked):
            products = self._product(a.take(left[:, :, None]), b.take(right[:, None]))
            matrix, _ = summing(products.shape, [0])
            return products.mapped(matrix, shape)
        if isinstance(a, Tracked):
            return a.take(left.T).mapped(sparse.kron(sparse.eye_array(left.shape[1]), right.T), shape)
        assert isinstance(b, Tracked)
        return b.take(right).mapped(sparse.kron(left.T, sparse.eye_array(right.shape[1])), shape)


def _unsupported(name: str) -> InputError:
    return InputError(f"the operation '{name}' cannot be turned into a ReLU network")


def _sampled_range(value: Tracked) -> Range:
    return Range(value.samples.min(-1), value.samples.max(-1))


def _deferred(name: str, inputs: Sequence[Quantity | _Pending], shape: tuple[int, ...]) -> _Pending | None:
    """The step as a function of one signal, if it is one, and cannot be built exactly."""
    varying = [value for value in inputs if isinstance(value, Tracked | _Pending)]
    base, *other_bases = {value.base if isinstance(value, _Pending) else value for value in varying}
    if name not in _ENTRYWISE or other_bases or base.shape != shape:
        return None

    def function(argument: np.ndarray) -> np.ndarray:
        return _ENTRYWISE[name](*(_evaluated(value, argument) for value in inputs))

    is_product = name == "mul" and len(varying) == 2
    is_quotient = name == "div" and isinstance(inputs[1], Tracked | _Pending)
    if name in SMOOTH or is_product or is_quotient:
        return _Pending(base, function, name)
    chains = [value for value in varying if isinstance(value, _Pending)]
    return _Pending(base, function, chains[0].name) if chains else None


def _evaluated(value: Quantity | _Pending, argument: np.ndarray) -> np.ndarray:
    """An input of a pending step, where their common base has the values `argument`."""
    if isinstance(value, _Pending):
        return value.function(argument)
    return argument if isinstance(value, Tracked) else value[..., None]


def _rearranged(step: Step, inputs: Sequence[Quantity]) -> list[Tracked]:
    """The primitive itself, run on the entries' numbers, shows where each one goes."""
    data = []
    numbered = []
    start = 0
    for value in inputs:
        is_index = isinstance(value, np.ndarray) and value.dtype.kind != "f"
        if is_index:
            numbered.append(np.asarray(value))
            continue
        end = start + math.prod(value.shape)
        data.append(value)
        numbered.append(np.arange(start, end, dtype=float).reshape(value.shape))
        start = end
    entries = flattened(data)
    return [entries.take(np.asarray(numbers).astype(int)) for numbers in step.bind(*numbered)]


def _selected(which: np.ndarray, cases: Sequence[Quantity]) -> Tracked:
    """A choice that does not depend on the variables is a sum of masked cases."""
    masked: list[Quantity] = []
    for number, case in enumerate(cases):
        mask = which == number
        masked.append(case.scaled(mask) if isinstance(case, Tracked) else case * mask)
    return total(masked)


def _reduced(combine: Callable[[Tracked, Tracked], Tracked], value: Tracked, axes: Sequence[int]) -> Tracked:
    """A reduction over `axes`, by a tournament of logarithmic depth."""
    indices = np.moveaxis(value.indices(), axes, range(len(axes)))
    shape = indices.shape[len(axes) :]
    remaining = value.take(indices.reshape(-1, *shape))
    while remaining.shape[0] > 1:
        pairs = remaining.shape[0] // 2
        left, right, unpaired = np.split(remaining.indices(), [pairs, 2 * pairs])
        winners = combine(remaining.take(left), remaining.take(right))
        entries = flattened([winners, remaining.take(unpaired)] if len(unpaired) else [winners])
        remaining = entries.take(entries.indices().reshape(-1, *shape))
    return remaining.take(remaining.indices()[0])


def _as_matrix(value: Quantity, axes: Sequence[int]) -> tuple[np.ndarray, tuple[int, ...]]:
    """A constant, or a signal's indices, with `axes` as the rows; and the shape that the columns stand for."""
    array = value.indices() if isinstance(value, Tracked) else value
    array = np.moveaxis(array, axes, range(len(axes)))
    return array.reshape(math.prod(array.shape[: len(axes)]), -1), array.shape[len(axes) :]
