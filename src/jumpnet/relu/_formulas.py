"""Functions of signals, written with sums, constant factors and ReLUs alone. The first two take arrays too."""

from typing import Any

import numpy as np

from ._circuit import Signal, concatenate
from ._network import relu


def held(value: Any) -> Any:
    return value.held() if isinstance(value, Signal) else value


def gated(value: Any, closing: Any) -> Any:
    """`value` while `closing` is 0, and 0 once `closing` has passed |value|."""
    return relu(value - closing) - relu(-value - closing)


def larger(a: Any, b: Any) -> Any:
    a, b = (a, b) if isinstance(a, Signal) else (b, a)
    return (a - b).relu() + b


def largest(values: Signal) -> Signal:
    """The maximum over the first axis, by a knockout of logarithmic depth."""
    while (count := values.shape[0]) > 1:
        values = concatenate(
            [larger(values[: count // 2], values[count // 2 : count // 2 * 2]), values[count // 2 * 2 :]]
        )
    return values[0]


def piecewise_linear(value: Signal, knots: np.ndarray, heights: np.ndarray) -> Signal:
    """Interpolate, and stay constant beyond the ends. Knots lie on the first axis, and may repeat."""
    gaps = np.diff(knots, axis=0)
    slopes = np.divide(np.diff(heights, axis=0), gaps, out=np.zeros_like(gaps), where=gaps > 0)
    bends = np.diff(slopes, axis=0, prepend=0, append=0)
    return (((value.held() - knots) * (bends != 0)).relu() * bends).sum(0) + heights[0]


def square(value: Signal, halvings: int) -> Signal:
    """The square on [-1, 1], within 4^-halvings / 4, by Yarotsky's sawtooth: size grows with the digits only."""
    value = value.held()
    tooth = result = value.relu() + (-value).relu()
    for level in range(1, halvings + 1):
        rising = tooth.relu()
        tooth = 2 * rising - 4 * (tooth - 0.5).relu()
        result = (rising if level == 1 else result.relu()) - tooth * 0.25**level
    return result


def product(a: Signal, b: Signal, ranges: tuple[Any, Any], accuracy: float) -> Signal:
    """a b, within `accuracy` times the product of their half-ranges, while each stays in its (low, high)."""
    (centre_a, half_a), (centre_b, half_b) = (
        ((low + high) / 2, np.maximum((high - low) / 2, 1e-150)) for low, high in ranges
    )
    a, b = a.held(), b.held()
    u, v = (a - centre_a) * (0.5 / half_a), (b - centre_b) * (0.5 / half_b)
    halvings = max(int(np.ceil(np.log(0.25 / accuracy) / np.log(4))), 1)
    return (
        (square(u + v, halvings) - square(u - v, halvings)) * (half_a * half_b)
        + a * centre_b
        + (b - centre_b) * centre_a
    )
