"""Networks written as formulas. A `Signal` is an array of affine functions of a circuit's inputs and neurons.

Neurons may read any earlier neuron. `Circuit.network` then sorts them into the layers of Definition 1, and adds
the neurons that carry values across the layers in between.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ._network import Network


def _widened(matrix: sparse.csr_array, columns: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], columns))


class Signal:
    """Behaves like a NumPy array under sums, products with constants, indexing and reshaping."""

    __array_ufunc__ = None

    def __init__(self, circuit: "Circuit", matrix: sparse.csr_array, bias: np.ndarray) -> None:
        self.circuit, self._matrix, self.bias = circuit, matrix, np.asarray(bias)

    @property
    def matrix(self) -> sparse.csr_array:
        return _widened(self._matrix, self.circuit.count)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bias.shape

    @property
    def terms(self) -> np.ndarray:
        """How many neurons each entry reads."""
        return np.diff(self._matrix.indptr).reshape(self.shape)

    def moved(self, move: Callable[[np.ndarray], Any]) -> "Signal":
        """The entries rearranged as `move` rearranges an array."""
        order = np.asarray(move(np.arange(self.bias.size).reshape(self.shape)))
        return Signal(self.circuit, self._matrix[order.ravel()], self.bias.ravel()[order])

    def __getitem__(self, index: Any) -> "Signal":
        return self.moved(lambda order: order[index])

    def reshape(self, *shape: int) -> "Signal":
        return Signal(self.circuit, self._matrix, self.bias.reshape(shape))

    def broadcast(self, shape: tuple[int, ...]) -> "Signal":
        return self if shape == self.shape else self.moved(lambda order: np.broadcast_to(order, shape))

    def mapped(self, matrix: Any, shape: tuple[int, ...]) -> "Signal":
        """A sparse matrix applied to the flattened entries."""
        matrix = sparse.csr_array(matrix)
        return Signal(self.circuit, matrix @ self._matrix, (matrix @ self.bias.ravel()).reshape(shape))

    def __add__(self, other: Any) -> "Signal":
        shape = np.broadcast_shapes(self.shape, np.shape(other.bias if isinstance(other, Signal) else other))
        left = self.broadcast(shape)
        if not isinstance(other, Signal):
            return Signal(self.circuit, left._matrix, left.bias + other)
        right = other.broadcast(shape)
        return Signal(self.circuit, left.matrix + right.matrix, left.bias + right.bias)

    def __mul__(self, factor: Any) -> "Signal":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        return self.broadcast(shape).mapped(sparse.diags_array(np.broadcast_to(factor, shape).ravel() * 1.0), shape)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Signal":
        return self * -1

    def __sub__(self, other: Any) -> "Signal":
        return self + -other

    def __rsub__(self, other: Any) -> "Signal":
        return -self + other

    def sum(self, axis: int, keepdims: bool = False) -> "Signal":
        total = self.mapped(*summing(self.shape, (axis % len(self.shape),)))
        return total.reshape(*np.expand_dims(total.bias, axis).shape) if keepdims else total

    def relu(self) -> "Signal":
        """New neurons, except for entries that are constant."""
        live = np.flatnonzero(self.terms)
        first = self.circuit.add(self.matrix[live], self.bias.ravel()[live])
        entries = (np.ones(len(live)), (live, first + np.arange(len(live))))
        matrix = sparse.csr_array(entries, (self.bias.size, self.circuit.count))
        return Signal(self.circuit, matrix, np.where(self.terms, 0, np.maximum(self.bias, 0)))

    def held(self, least: int = 3) -> "Signal":
        """The same values, with each sum of `least` or more neurons gathered into two, for those who read it often."""
        long = self.terms >= least
        return self * ~long + (self * long).relu() - (-self * long).relu() if long.any() else self

    def times(self, matrix: sparse.csr_array) -> "Signal":
        """matrix @ self, for a signal that is a matrix."""
        copies = self.shape[1]
        return self.mapped(sparse.kron(matrix, sparse.eye_array(copies), "csr"), (matrix.shape[0], copies))


def summing(shape: tuple[int, ...], axes: Sequence[int]) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """The matrix that sums a flattened array over some axes, and the shape of the sums."""
    kept = tuple(length for axis, length in enumerate(shape) if axis not in axes)
    rows = np.broadcast_to(
        np.expand_dims(np.arange(np.prod(kept, dtype=int)).reshape(kept), tuple(axes)), shape
    ).ravel()
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows))))), kept


def concatenate(parts: Sequence[Any]) -> Signal:
    """Join signals and constants along the first axis."""
    circuit = next(part.circuit for part in parts if isinstance(part, Signal))
    signals = [part if isinstance(part, Signal) else circuit.constant(part) for part in parts]
    matrix = sparse.vstack([signal.matrix for signal in signals], "csr")
    return Signal(circuit, matrix, np.concatenate([signal.bias for signal in signals]))


class Circuit:
    def __init__(self, inputs: int) -> None:
        self.count, self._blocks = inputs, list[tuple[int, sparse.csr_array, np.ndarray]]()
        self.inputs = Signal(self, sparse.eye_array(inputs, format="csr"), np.zeros(inputs))

    def constant(self, values: Any) -> Signal:
        return Signal(self, sparse.csr_array((np.size(values), self.count)), np.asarray(values, float))

    def add(self, matrix: sparse.csr_array, bias: np.ndarray) -> int:
        """Neurons relu(matrix @ earlier + bias). Returns the number of the first."""
        self._blocks.append((first := self.count, matrix, bias))
        self.count += len(bias)
        return first

    def _schedule(self, output: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Each neuron's layer, and the last layer that reads it, or 0 if nothing does. The output is the last layer.

        Neurons run as late as they can. Then what waits is the input, which all share, and not their own values.
        """
        height, lowest = np.zeros(self.count, int), np.full(self.count, np.iinfo(int).max)
        height[output.indices], lowest[output.indices] = 1, 0
        for first, matrix, bias in reversed(self._blocks):
            readers = np.repeat(height[first : first + len(bias)], np.diff(matrix.indptr))
            sources, readers = matrix.indices[readers > 0], readers[readers > 0]
            np.maximum.at(height, sources, readers + 1)
            np.minimum.at(lowest, sources, readers)
        inputs = self.inputs.shape[0]
        depth = max(height[inputs:].max(initial=0) + 1, 1)
        layer = np.where(np.arange(self.count) < inputs, 0, depth - height)
        return layer, np.where(height > 0, depth - lowest, 0)

    def size(self, output: Signal) -> int:
        """The size of `network(output)`, without building it."""
        matrix, inputs = output.matrix, self.inputs.shape[0]
        (layer, last), total = self._schedule(matrix), 0
        blocks = [(layer[n : n + len(b)], last[n : n + len(b)] > 0, m, b) for n, m, b in self._blocks]
        ends = np.full(output.bias.size, max(last.max(), 1))
        for layers, live, weights, bias in (*blocks, (ends, ends > 0, matrix, output.bias.ravel())):
            counts = np.diff(weights.indptr)
            # A carried input is two neurons, so reading it takes two weights.
            doubled = (weights.indices < inputs) & np.repeat(live & (layers > 1), counts)
            total += counts[live].sum() + doubled.sum() + np.count_nonzero(bias[live])
        carried = np.maximum(last - layer - 1, 0)
        return int(total + carried.sum() + carried[:inputs].sum())

    def network(self, output: Signal) -> Network:
        matrix, inputs = output.matrix, self.inputs.shape[0]
        layer, last = self._schedule(matrix)
        weights = sparse.vstack(
            [sparse.csr_array((inputs, self.count)), *(_widened(b[1], self.count) for b in self._blocks)], "csr"
        )
        biases = np.concatenate([np.zeros(inputs), *(bias for _, _, bias in self._blocks)])
        order = np.argsort(np.where(last > 0, layer, -1), kind="stable")
        starts = np.searchsorted(np.where(last > 0, layer, -1)[order], np.arange(last.max() + 2))
        # The neurons of the layer before, by number; an input that is carried appears twice, with either sign.
        held, signs, layers = np.arange(inputs), np.ones(inputs), []
        positive, negative = np.arange(self.count), np.full(self.count, -1)

        def reading(rows: sparse.csr_array) -> sparse.csr_array:
            entries, extra = rows.tocoo(), negative[rows.indices] >= 0
            places = np.r_[entries.row, entries.row[extra]], np.r_[positive[entries.col], negative[entries.col[extra]]]
            return sparse.csr_array((np.r_[entries.data, -entries.data[extra]], places), (rows.shape[0], len(held)))

        for number in range(1, last.max()):
            new, kept = order[starts[number] : starts[number + 1]], np.flatnonzero(last[held] > number)
            factors = np.ones(len(kept))
            if number == 1:
                kept, factors = np.r_[kept, kept], np.r_[factors, -factors]
            carry = sparse.csr_array((factors, (np.arange(len(kept)), kept)), (len(kept), len(held)))
            layers.append((sparse.vstack([reading(weights[new]), carry]), np.r_[biases[new], 0 * factors]))
            held, signs = np.r_[new, held[kept]], np.r_[np.ones(len(new)), signs[kept] * factors]
            positive[held[signs > 0]], negative[held[signs < 0]] = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
        return Network([*layers, (reading(matrix), output.bias.ravel())])
