"""Signals that carry their exact values and their bounds, and the operations on them that need no approximation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._core.arrays import Float, Int
from . import _formulas as formulas
from ._circuit import Signal, concatenate, scaling
from ._network import MatrixLike
from ._operands import Constant


@dataclass(frozen=True, eq=False)
class Tracked:
    """A signal, its exact values at the sample points, and bounds on the whole box, by interval arithmetic."""

    signal: Signal
    samples: Float[np.ndarray, "*shape points"]
    low: Float[np.ndarray, "*shape"]
    high: Float[np.ndarray, "*shape"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.signal.shape

    def indices(self) -> Int[np.ndarray, "*shape"]:
        """Each entry's place among the flattened entries."""
        return np.arange(self.low.size).reshape(self.shape)

    def mapped(self, matrix: MatrixLike, shape: tuple[int, ...], offset: Constant = 0.0) -> "Tracked":
        """A matrix applied to the flattened entries, plus `offset`."""
        weights = sparse.csr_array(matrix)
        positive, negative = weights.maximum(0), weights.minimum(0)
        low, high = self.low.ravel(), self.high.ravel()
        samples = (weights @ self.samples.reshape(len(low), -1)).reshape(*shape, -1)
        return Tracked(
            signal=self.signal.mapped(weights, shape) + offset,
            samples=samples + np.asarray(offset)[..., None],
            low=(positive @ low + negative @ high).reshape(shape) + offset,
            high=(positive @ high + negative @ low).reshape(shape) + offset,
        )

    def take(self, indices: np.ndarray) -> "Tracked":
        """As `np.take` on the flattened entries."""
        entries = np.ones(indices.size), (np.arange(indices.size), indices.ravel())
        return self.mapped(sparse.csr_array(entries, (indices.size, self.low.size)), indices.shape)

    def scaled(self, factor: Constant, offset: Constant = 0.0) -> "Tracked":
        shape = np.broadcast_shapes(self.shape, np.shape(factor), np.shape(offset))
        broadcast = self.take(np.broadcast_to(self.indices(), shape))
        return broadcast.mapped(scaling(factor, shape), shape, offset)

    def __neg__(self) -> "Tracked":
        return self.scaled(-1.0)


# What depends on the variables, or an array that does not. The functions below need at least one of the first kind.
Quantity = Tracked | np.ndarray


class _Numbers(NamedTuple):
    samples: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _numbers(value: Quantity) -> _Numbers:
    if isinstance(value, Tracked):
        return _Numbers(value.samples, value.low, value.high)
    return _Numbers(value[..., None], value, value)


def _signal(value: Quantity) -> Signal | np.ndarray:
    return value.signal if isinstance(value, Tracked) else value


def tracked_first(a: Quantity, b: Quantity) -> tuple[Tracked, Quantity]:
    """The arguments of a symmetric operation, swapped if the first is a constant."""
    if isinstance(a, Tracked):
        return a, b
    assert isinstance(b, Tracked)
    return b, a


def flattened(values: Sequence[Quantity]) -> Tracked:
    """All entries of all the values, in one vector."""
    points = next(value.samples.shape[-1] for value in values if isinstance(value, Tracked))
    parts = [_numbers(value) for value in values]
    samples = [np.broadcast_to(part.samples, (*part.low.shape, points)) for part in parts]
    return Tracked(
        signal=concatenate([_signal(value).reshape(-1) for value in values]),
        samples=np.concatenate([part.reshape(-1, points) for part in samples]),
        low=np.concatenate([part.low.ravel() for part in parts]),
        high=np.concatenate([part.high.ravel() for part in parts]),
    )


def total(values: Sequence[Quantity]) -> Tracked:
    result, *others = (value for value in values if isinstance(value, Tracked))
    for other in others:
        result = Tracked(
            signal=result.signal + other.signal,
            samples=result.samples + other.samples,
            low=result.low + other.low,
            high=result.high + other.high,
        )
    return result.scaled(1, sum(value for value in values if not isinstance(value, Tracked)))


def larger(a: Quantity, b: Quantity) -> Tracked:
    first, second = tracked_first(a, b)
    return Tracked(formulas.larger(first.signal, _signal(second)), *map(np.maximum, _numbers(a), _numbers(b)))


def smaller(a: Quantity, b: Quantity) -> Tracked:
    return -larger(-a, -b)


def absolute(value: Tracked) -> Tracked:
    result = larger(value, -value)
    return Tracked(result.signal, result.samples, np.maximum(result.low, 0), result.high)
