"""Functions of signals, written with sums, constant factors and ReLUs alone. The first two take any operand."""

from typing import NamedTuple, cast

import numpy as np

from ._circuit import Signal, concatenate
from ._operands import Value, relu

# Keeps a factor whose range is one point from a division by zero.
_SMALLEST_RADIUS = 1e-150


class Range(NamedTuple):
    """Bounds for each entry of an array."""

    low: np.ndarray
    high: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> np.ndarray:
        return np.maximum((self.high - self.low) / 2, _SMALLEST_RADIUS)


def condensed(value: Value) -> Value:
    """The same values, cheap to read often. Only a circuit pays for each time that a sum is read."""
    return cast(Value, value.condensed()) if isinstance(value, Signal) else value


def gated(value: Value, closing: Value) -> Value:
    """`value` while `closing` is 0, and 0 once `closing` has passed |value|."""
    return relu(value - closing) - relu(-value - closing)


def larger(a: Signal, b: Signal | np.ndarray) -> Signal:
    return (a - b).relu() + b


def largest(values: Signal) -> Signal:
    """The maximum over the first axis, by a tournament of logarithmic depth."""
    while values.shape[0] > 1:
        pairs = values.shape[0] // 2
        winners = larger(values[:pairs], values[pairs : 2 * pairs])
        values = concatenate([winners, values[2 * pairs :]])
    return values[0]


def piecewise_linear(value: Signal, knots: np.ndarray, heights: np.ndarray) -> Signal:
    """Interpolate, and stay constant beyond the ends. Knots lie on the first axis, and may repeat.

    f(x) = heights[0] + sum_k (the change of slope at knot k) relu(x - knots[k]).
    """
    gaps = np.diff(knots, axis=0)
    slopes = np.divide(np.diff(heights, axis=0), gaps, out=np.zeros_like(gaps), where=gaps > 0)
    slope_changes = np.diff(slopes, axis=0, prepend=0, append=0)
    # The mask saves the neuron of a knot at which the slope stays the same.
    ramps = ((value.condensed() - knots) * (slope_changes != 0)).relu()
    return (ramps * slope_changes).sum(0) + heights[0]


def square(value: Signal, halvings: int) -> Signal:
    """The square on [-1, 1], within 4^-halvings / 4, so that size grows with the digits only (Yarotsky, 2017).

    x^2 = |x| - sum_k g^k(|x|) / 4^k, where g^k is the tent g(x) = 2 relu(x) - 4 relu(x - 1/2), applied k times.
    """
    value = value.condensed()
    sawtooth = result = value.relu() + (-value).relu()
    for level in range(1, halvings + 1):
        rising = sawtooth.relu()
        sawtooth = 2 * rising - 4 * (sawtooth - 0.5).relu()
        # The partial sum is never negative, so one neuron holds it. At first that neuron is `rising`.
        partial_sum = rising if level == 1 else result.relu()
        result = partial_sum - sawtooth * 0.25**level
    return result


def product(a: Signal, b: Signal, range_a: Range, range_b: Range, accuracy: float) -> Signal:
    """a b, within `accuracy` times the product of the ranges' radii, while each stays in its range.

    With both centred and scaled to u, v in [-1/2, 1/2], it uses 4 u v = (u + v)^2 - (u - v)^2.
    """
    a = a.condensed()
    b = b.condensed()
    u = (a - range_a.centre) * (0.5 / range_a.radius)
    v = (b - range_b.centre) * (0.5 / range_b.radius)
    halvings = max(int(np.ceil(np.log(0.25 / accuracy) / np.log(4))), 1)
    centred = (square(u + v, halvings) - square(u - v, halvings)) * (range_a.radius * range_b.radius)
    return centred + a * range_b.centre + (b - range_b.centre) * range_a.centre
