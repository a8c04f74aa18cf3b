"""From a traced function to a ReLU network: exact where it is piecewise linear, else to a given accuracy on a box.

The function's steps are replayed on signals. A chain of smooth steps on one signal, such as log(1 + a^2), stays
pending and becomes a single interpolation. Steps that do not depend on the variables are kept as numbers.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import sparse, special

from .._core.errors import InputError
from .._core.programs import REARRANGING, SMOOTH, Program, Step, trace
from . import _formulas as formulas
from ._circuit import Circuit, Signal, concatenate, summing
from ._network import Network

_GRID = 1025
# Ranges that come from samples are widened by this share of their length.
_MARGIN = 0.15
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in SMOOTH if hasattr(np, name)},
    **{"rsqrt": lambda a: a**-0.5, "erf": special.erf, "erfc": special.erfc, "logistic": special.expit},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "abs": np.abs},
}


@dataclass(frozen=True, eq=False)
class _Value:
    """A signal, its exact values at the sample points (on a last axis), and bounds that hold on the whole box."""

    signal: Signal
    samples: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.signal.shape

    def mapped(self, matrix: Any, shape: tuple[int, ...], offset: Any = 0.0) -> "_Value":
        matrix = sparse.csr_array(matrix)
        up, down, low, high = matrix.maximum(0), matrix.minimum(0), self.low.ravel(), self.high.ravel()
        samples = (matrix @ self.samples.reshape(len(low), -1)).reshape(*shape, -1) + np.asarray(offset)[..., None]
        bounds = ((up @ a + down @ b).reshape(shape) + offset for a, b in ((low, high), (high, low)))
        return _Value(self.signal.mapped(matrix, shape) + offset, samples, *bounds)

    def moved(self, order: np.ndarray) -> "_Value":
        entries = np.ones(order.size), (np.arange(order.size), order.ravel())
        return self.mapped(sparse.csr_array(entries, (order.size, self.low.size)), order.shape)

    def order(self) -> np.ndarray:
        return np.arange(self.low.size).reshape(self.shape)

    def scaled(self, factor: Any, offset: Any = 0.0) -> "_Value":
        value = self.moved(
            np.broadcast_to(self.order(), np.broadcast_shapes(self.shape, np.shape(factor), np.shape(offset)))
        )
        return value.mapped(sparse.diags_array(np.broadcast_to(factor, value.shape).ravel() * 1.0), value.shape, offset)


@dataclass(frozen=True, eq=False)
class _Pending:
    """An entry-by-entry function of `base`, which takes arrays with one more axis at the end."""

    base: _Value
    function: Callable[[np.ndarray], np.ndarray]
    name: str


class _Converter:
    def __init__(self, accuracy: float, trusts_samples: bool) -> None:
        self.accuracy, self.trusts_samples, self.is_exact = accuracy, trusts_samples, True
        self._settled: dict[_Pending, _Value] = {}

    def range(self, value: _Value) -> tuple[np.ndarray, np.ndarray]:
        if not self.trusts_samples:
            return value.low, value.high
        low, high = value.samples.min(-1), value.samples.max(-1)
        return np.maximum(value.low, low - _MARGIN * (high - low)), np.minimum(
            value.high, high + _MARGIN * (high - low)
        )

    def settle(self, value: Any) -> Any:
        if isinstance(value, _Pending) and value not in self._settled:
            self._settled[value] = self._interpolate(value)
        return self._settled[value] if isinstance(value, _Pending) else value

    def _interpolate(self, pending: _Pending) -> _Value:
        """Knots are spread so that each cell has the same error, h^2 |f''| / 8."""
        base, (low, high) = pending.base, self.range(pending.base)
        steps = (1 - np.cos(np.linspace(0, np.pi, _GRID))) / 2
        heights = pending.function(grid := low[..., None] + (high - low)[..., None] * steps)
        if self.trusts_samples:
            # The margin may reach past the function's domain, as below 0 for a root; then the samples' range serves.
            is_valid = np.isfinite(heights)
            low = np.where(is_valid[..., : _GRID // 2].all(-1), low, base.samples.min(-1))
            high = np.where(is_valid[..., _GRID // 2 :].all(-1), high, base.samples.max(-1))
            heights = pending.function(grid := low[..., None] + (high - low)[..., None] * steps)
        if not np.isfinite(heights).all():
            raise InputError(
                f"{pending.name} is not finite on the range [{low.min():.3g}, {high.max():.3g}] of its argument"
            )
        samples = pending.function(base.samples)
        bends = np.abs(np.diff(np.diff(heights) / np.diff(steps))) * (steps[2:] - steps[:-2]) / 2
        # Errors count against the values that occur, and not against those of a far tail.
        scale = np.minimum(
            np.ptp(heights, axis=-1), 4 * np.nan_to_num(samples.std(-1)) + 1e-3 * np.ptp(heights, axis=-1)
        )
        cells = np.sqrt(bends / (8 * self.accuracy * np.maximum(scale, 1e-300)[..., None]))
        cells = np.cumsum(np.pad(cells, [(0, 0)] * len(base.shape) + [(1, 1)]) + 1e-9, axis=-1).reshape(-1, _GRID)
        counts = np.ceil(cells[:, -1]).astype(int)
        if counts.max() > 20_000:
            raise InputError(f"{pending.name} would need more than 20,000 knots for this accuracy")
        marks = np.minimum(np.arange(counts.max() + 1) / counts[:, None], 1)
        knots = [np.interp(m * c[-1], c, g) for m, c, g in zip(marks, cells, grid.reshape(-1, _GRID), strict=True)]
        places = np.reshape(knots, (*base.shape, -1))
        values = pending.function(places)
        # Chords of a curve all err on one side; lowering them by two thirds of that takes the bias out.
        sag = (values[..., 1:] + values[..., :-1]) / 2 - pending.function((places[..., 1:] + places[..., :-1]) / 2)
        sag = np.pad(sag, [(0, 0)] * len(base.shape) + [(1, 1)], "edge")
        values = np.clip(
            values - (sag[..., 1:] + sag[..., :-1]) / 3, heights.min(-1)[..., None], heights.max(-1)[..., None]
        )
        self.is_exact = False
        signal = formulas.piecewise_linear(base.signal, np.moveaxis(places, -1, 0), np.moveaxis(values, -1, 0))
        return _Value(signal, samples, heights.min(-1), heights.max(-1))

    def apply(self, step: Step, *inputs: Any) -> list[Any]:
        live = [value for value in inputs if isinstance(value, _Value | _Pending)]
        if not live:
            return [np.asarray(result) for result in step.bind(*inputs)]
        name, settings = step.name, dict(step.settings)
        if not step.is_float or name in ("sign", "floor", "ceil", "round", "rem"):
            cause = "is not continuous, and every ReLU network is (use max, min or clip in place of a comparison)"
            raise InputError(f"the operation '{name}' {cause}")
        if name == "convert_element_type":
            return [inputs[0]]
        if name == "integer_pow":
            name, inputs = "pow", (inputs[0], np.float64(settings["y"]))
        if pending := self._pending(name, inputs, live, step.shape):
            return [pending]
        inputs = tuple(map(self.settle, inputs))
        if name in REARRANGING:
            return self._rearranged(step, inputs)
        if name == "select_n" and isinstance(inputs[0], np.ndarray):
            return [self._sum(*(self._times(case, inputs[0] == number) for number, case in enumerate(inputs[1:])))]
        return [self._combined(name, settings, *inputs)]

    def _pending(self, name: str, inputs: tuple[Any, ...], live: list[Any], shape: tuple[int, ...]) -> _Pending | None:
        """The step as a function of one signal, if it is one that cannot be built exactly."""
        bases = {value.base if isinstance(value, _Pending) else value for value in live}
        is_curved = name in SMOOTH or (name == "mul" and len(live) == 2) or (name == "div" and inputs[1] is live[-1])
        is_pending = any(isinstance(value, _Pending) for value in live)
        if (
            name not in _FUNCTIONS
            or len(bases) > 1
            or not (is_curved or is_pending)
            or next(iter(bases)).shape != shape
        ):
            return None

        def function(a: np.ndarray) -> np.ndarray:
            parts = [
                v.function(a) if isinstance(v, _Pending) else a if isinstance(v, _Value) else v[..., None]
                for v in inputs
            ]
            return _FUNCTIONS[name](*parts)

        return _Pending(
            bases.pop(), function, name if is_curved else next(v.name for v in live if isinstance(v, _Pending))
        )

    def _pooled(self, values: list[Any]) -> _Value:
        """All entries of the values and constants, in one vector."""
        count = next(value.samples.shape[-1] for value in values if isinstance(value, _Value))
        parts = [
            (v.signal.reshape(-1), v.samples.reshape(-1, count), v.low.ravel(), v.high.ravel())
            if isinstance(v, _Value)
            else (v.ravel(), np.repeat(v.reshape(-1, 1), count, 1), v.ravel(), v.ravel())
            for v in values
        ]
        signals, *rest = zip(*parts, strict=True)
        return _Value(concatenate(signals), *map(np.concatenate, rest))

    def _rearranged(self, step: Step, inputs: tuple[Any, ...]) -> list[_Value]:
        """The primitive itself, run on the entries' numbers, shows where each one goes."""
        moving = [not isinstance(value, np.ndarray) or value.dtype.kind == "f" for value in inputs]
        pool, start, numbered = self._pooled([v for v, moves in zip(inputs, moving, strict=True) if moves]), 0, []
        for value, moves in zip(inputs, moving, strict=True):
            size = int(np.prod(value.shape)) * moves
            numbered.append(np.arange(start, start + size, dtype=float).reshape(value.shape) if moves else value)
            start += size
        return [pool.moved(np.asarray(order).astype(int)) for order in step.bind(*numbered)]

    def _sum(self, *values: Any) -> Any:
        live = [value for value in values if isinstance(value, _Value)]
        fields = zip(*((v.signal, v.samples, v.low, v.high) for v in live), strict=True)
        total = _Value(*(functools.reduce(operator.add, parts) for parts in fields))
        return total.scaled(1, sum(value for value in values if not isinstance(value, _Value)))

    def _times(self, a: Any, b: Any) -> Any:
        if not isinstance(a, _Value) or not isinstance(b, _Value):
            return a.scaled(b) if isinstance(a, _Value) else b.scaled(a) if isinstance(b, _Value) else a * b
        self.is_exact, ranges = False, (self.range(a), self.range(b))
        corners = np.array(np.broadcast_arrays(*(p * q for p in ranges[0] for q in ranges[1])))
        signal = formulas.product(a.signal, b.signal, ranges, 2 * self.accuracy)
        return _Value(signal, a.samples * b.samples, corners.min(0), corners.max(0))

    def _larger(self, a: Any, b: Any) -> _Value:
        parts = [
            (v.signal, v.samples, v.low, v.high) if isinstance(v, _Value) else (v, v[..., None], v, v) for v in (a, b)
        ]
        signals, *rest = zip(*parts, strict=True)
        return _Value(formulas.larger(*signals), *(np.maximum(*pair) for pair in rest))

    def _function(self, name: str, value: _Value, function: Callable[..., Any]) -> _Value:
        return self.settle(_Pending(value, function, name))

    def _combined(self, name: str, settings: dict[str, Any], a: Any, b: Any = None, c: Any = None) -> _Value:
        minus = functools.partial(self._times, b=np.float64(-1))
        match name:
            case "add" | "add_any" | "sub":
                return self._sum(a, minus(b) if name == "sub" else b)
            case "neg":
                return minus(a)
            case "mul":
                return self._times(a, b)
            case "div":
                return self._times(a, self._function(name, b, np.reciprocal) if isinstance(b, _Value) else 1 / b)
            case "pow" if isinstance(b, np.ndarray | np.floating):
                return self._function(
                    name, a.scaled(np.ones_like(b)), lambda values: values ** np.asarray(b)[..., None]
                )
            case "pow":
                logarithm = self._function(name, a, np.log) if isinstance(a, _Value) else np.log(a)
                return self._function(name, self._times(logarithm, b), np.exp)
            case "max":
                return self._larger(a, b)
            case "min":
                return minus(self._larger(minus(a), minus(b)))
            case "abs":
                size = self._larger(a, minus(a))
                return _Value(size.signal, size.samples, np.maximum(size.low, 0), size.high)
            case "clamp":
                return self._combined("min", {}, self._larger(a, b), c)
            case "reduce_sum":
                return a.mapped(*summing(a.shape, settings["axes"]))
            case "cumsum" if len(a.shape) == 1:
                return a.mapped(np.tri(*a.shape).T if settings["reverse"] else np.tri(*a.shape), a.shape)
            case "reduce_max" | "reduce_min" | "reduce_prod":
                axes, pair = settings["axes"], {"reduce_max": "max", "reduce_min": "min", "reduce_prod": "mul"}[name]
                order = np.moveaxis(a.order(), axes, range(len(axes)))
                values = a.moved(order.reshape(-1, *order.shape[len(axes) :]))
                while (count := values.shape[0]) > 1:
                    left, right, rest = np.split(values.order(), [count // 2, count // 2 * 2])
                    winners = self._combined(pair, {}, values.moved(left), values.moved(right))
                    pool = self._pooled([winners, values.moved(rest)] if len(rest) else [winners])
                    values = pool.moved(pool.order().reshape(-1, *values.shape[1:]))
                return values.moved(values.order()[0])
            case "dot_general" if not any(settings["dimension_numbers"][1]):
                return self._contracted(a, b, settings["dimension_numbers"][0])
        raise InputError(f"the operation '{name}' cannot be turned into a ReLU network")

    def _contracted(self, a: Any, b: Any, axes: Any) -> _Value:
        def arranged(value: Any, inner: Any) -> tuple[np.ndarray, tuple[int, ...]]:
            array = np.moveaxis(value.order() if isinstance(value, _Value) else value, inner, range(len(inner)))
            return array.reshape(int(np.prod(array.shape[: len(inner)])), -1), array.shape[len(inner) :]

        (left, rows), (right, columns) = arranged(a, axes[0]), arranged(b, axes[1])
        if not isinstance(a, _Value):
            return b.moved(right).mapped(sparse.kron(left.T, sparse.eye_array(right.shape[1])), rows + columns)
        if not isinstance(b, _Value):
            return a.moved(left.T).mapped(sparse.kron(sparse.eye_array(left.shape[1]), right.T), rows + columns)
        products = self._times(a.moved(left[:, :, None]), b.moved(right[:, None]))
        return products.mapped(summing(products.shape, [0])[0], rows + columns)


def convert(
    program: Program, samples: dict[str, np.ndarray], accuracy: float, box: tuple[Any, Any] | None = None
) -> tuple[Network, float]:
    """A network of the program's arguments, flattened and joined in the order of `samples`, and its error there.

    `samples` have points on their last axis. Approximations hold on `box`, or else on the samples' own ranges,
    widened. They are refined until the error at the samples is within `accuracy`: the largest error if a box is
    given, or else the root mean square.
    """
    columns = np.vstack([values.reshape(-1, values.shape[-1]) for values in samples.values()])
    bounds = np.broadcast_arrays(*(box or (-1e100, 1e100)), columns[:, 0])[:2]
    for attempt in range(24):
        circuit, converter = Circuit(len(columns)), _Converter(0.1 * 0.4**attempt, box is None)
        whole, start, arguments = _Value(circuit.inputs, columns, *bounds), 0, {}
        for name, values in samples.items():
            order = np.arange(start, start := start + values[..., 0].size).reshape(values.shape[:-1])
            arguments[name] = whole.moved(order)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            result = converter.settle(program.run(converter.apply, arguments))
        if not isinstance(result, _Value):
            return circuit.network(circuit.constant(result)), 0.0
        network = circuit.network(result.signal)
        errors = network.columns(columns) - result.samples.reshape(network.outputs, -1)
        error = float(np.abs(errors).max() if box else np.sqrt((errors**2).sum(0).mean()))
        if not np.isfinite(error):
            raise InputError("the function is NaN or infinite on its box")
        if converter.is_exact or error <= accuracy:
            return network, 0.0 if converter.is_exact else error
    raise InputError(f"no network of a usable size is within {accuracy:.2g}; the last one erred by {error:.2g}")


def from_function(function: Callable[[Any], Any], low: Any, high: Any, accuracy: float = 1e-3) -> Network:
    """A network for a JAX function of one vector, on the box from `low` to `high`.

    Sums, constant factors, max, min, abs and clip become exact, everywhere. Smooth functions, powers, products
    and quotients are approximated, until the largest error at 4096 points of the box, corners among them, is
    within half of `accuracy`. Anything else is refused by name.
    """
    low, high = np.broadcast_arrays(np.atleast_1d(np.asarray(low, float)), np.asarray(high, float))
    if low.ndim != 1 or not (np.isfinite(high - low) & (low <= high)).all() or not accuracy > 0:
        raise InputError("low and high must be finite vectors, with low <= high, and the accuracy must be positive")
    shares = np.random.default_rng(0).random((len(low), 4096))
    shares[:, :512], shares[:, 512:1024] = shares[:, :512].round(), np.linspace(0, 1, 512) ** 3
    program = trace(lambda x: jax.numpy.asarray(function(x), float), {"x": low.shape}, np.float64)
    return convert(program, {"x": low[:, None] + (high - low)[:, None] * shares}, accuracy / 2, (low, high))[0]
