"""Networks written as formulas. A `Signal` is an array of affine functions of a circuit's inputs and neurons.

Neurons may read any earlier neuron. `Circuit.network` then sorts them into the layers of Definition 1, and adds
the neurons that carry values across the layers in between.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._core.arrays import Bool, Int
from ._network import Layer, MatrixLike, Network
from ._operands import Constant

# `Signal.condensed` puts two neurons in the place of a sum, which only shortens sums of this many terms or more.
_LONG_SUM = 3


def _widened(matrix: sparse.csr_array, columns: int) -> sparse.csr_array:
    """With columns of zeros for the neurons that were made after the matrix."""
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], columns))


class Signal:
    """matrix @ neurons + bias, where `matrix` has a row for each entry of `bias`.

    Behaves like a NumPy array under sums, products with constants, indexing and reshaping.
    """

    # Makes NumPy leave `array + signal` to the signal.
    __array_ufunc__ = None

    def __init__(self, circuit: "Circuit", matrix: sparse.csr_array, bias: np.ndarray) -> None:
        self.circuit = circuit
        self._matrix = matrix
        self.bias = np.asarray(bias)

    @property
    def matrix(self) -> sparse.csr_array:
        return _widened(self._matrix, self.circuit.count)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bias.shape

    @property
    def fan_in(self) -> np.ndarray:
        """How many neurons each entry reads."""
        return np.diff(self._matrix.indptr).reshape(self.shape)

    def _rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Signal":
        """The entries rearranged as `move` rearranges an array."""
        order = np.asarray(move(np.arange(self.bias.size).reshape(self.shape)))
        return Signal(self.circuit, self._matrix[order.ravel()], self.bias.ravel()[order])

    def __getitem__(self, index: int | slice) -> "Signal":
        return self._rearranged(lambda order: order[index])

    def reshape(self, *shape: int) -> "Signal":
        return Signal(self.circuit, self._matrix, self.bias.reshape(shape))

    def broadcast(self, shape: tuple[int, ...]) -> "Signal":
        return self if shape == self.shape else self._rearranged(lambda order: np.broadcast_to(order, shape))

    def mapped(self, matrix: MatrixLike, shape: tuple[int, ...]) -> "Signal":
        """A matrix applied to the flattened entries."""
        weights = sparse.csr_array(matrix)
        return Signal(self.circuit, weights @ self._matrix, (weights @ self.bias.ravel()).reshape(shape))

    def __add__(self, other: "Signal | Constant") -> "Signal":
        if not isinstance(other, Signal):
            left = self.broadcast(np.broadcast_shapes(self.shape, np.shape(other)))
            return Signal(self.circuit, left._matrix, left.bias + other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        left = self.broadcast(shape)
        right = other.broadcast(shape)
        return Signal(self.circuit, left.matrix + right.matrix, left.bias + right.bias)

    def __mul__(self, factor: Constant) -> "Signal":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        return self.broadcast(shape).mapped(scaling(factor, shape), shape)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Signal":
        return self * -1

    def __sub__(self, other: "Signal | Constant") -> "Signal":
        return self + -other

    def __rsub__(self, other: Constant) -> "Signal":
        return -self + other

    def sum(self, axis: int, keepdims: bool = False) -> "Signal":
        total = self.mapped(*summing(self.shape, (axis % len(self.shape),)))
        return total.reshape(*np.expand_dims(total.bias, axis).shape) if keepdims else total

    def relu(self) -> "Signal":
        """New neurons, except for entries that are constant."""
        varying = np.flatnonzero(self.fan_in)
        neurons = self.circuit.add(self.matrix[varying], self.bias.ravel()[varying])
        matrix = sparse.csr_array((np.ones(len(varying)), (varying, neurons)), (self.bias.size, self.circuit.count))
        return Signal(self.circuit, matrix, np.where(self.fan_in > 0, 0, np.maximum(self.bias, 0)))

    def condensed(self) -> "Signal":
        """The same values, with each long sum s as relu(s) - relu(-s), so that reading it again takes two weights."""
        is_long = self.fan_in >= _LONG_SUM
        if not is_long.any():
            return self
        return self * ~is_long + (self * is_long).relu() - (-self * is_long).relu()

    def times(self, matrix: sparse.csr_array) -> "Signal":
        """matrix @ self, for a signal that is a matrix."""
        copies = self.shape[1]
        return self.mapped(sparse.kron(matrix, sparse.eye_array(copies), "csr"), (matrix.shape[0], copies))


def scaling(factor: Constant, shape: tuple[int, ...]) -> sparse.dia_array:
    """The matrix that multiplies a flattened array of this shape by `factor`."""
    return sparse.diags_array(np.broadcast_to(factor, shape).ravel().astype(float))


def summing(shape: tuple[int, ...], axes: Sequence[int]) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """The matrix that sums a flattened array over some axes, and the shape of the sums."""
    kept = tuple(length for axis, length in enumerate(shape) if axis not in axes)
    sums = np.arange(np.prod(kept, dtype=int)).reshape(kept)
    rows = np.broadcast_to(np.expand_dims(sums, tuple(axes)), shape).ravel()
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows))))), kept


def concatenate(parts: Sequence[Signal | np.ndarray]) -> Signal:
    """Join signals and constants along the first axis."""
    circuit = next(part.circuit for part in parts if isinstance(part, Signal))
    signals = [part if isinstance(part, Signal) else circuit.constant(part) for part in parts]
    matrix = sparse.vstack([signal.matrix for signal in signals], "csr")
    return Signal(circuit, matrix, np.concatenate([signal.bias for signal in signals]))


class _Block(NamedTuple):
    """Neurons that were made together: relu(matrix @ earlier + bias)."""

    numbers: slice
    matrix: sparse.csr_array
    bias: np.ndarray


class _Schedule(NamedTuple):
    """Inputs are in layer 0, and the output is the last layer."""

    layer: Int[np.ndarray, " neurons"]
    # The last layer that reads each neuron, or 0 if the output does not depend on it.
    last_read: Int[np.ndarray, " neurons"]


class Circuit:
    """Neurons, numbered in the order in which they were made. The inputs count as the first of them."""

    def __init__(self, inputs: int) -> None:
        self.count = inputs
        self.inputs = Signal(self, sparse.eye_array(inputs, format="csr"), np.zeros(inputs))
        self._input_count = inputs
        self._blocks: list[_Block] = []

    def constant(self, values: ArrayLike) -> Signal:
        return Signal(self, sparse.csr_array((np.size(values), self.count)), np.asarray(values, float))

    def add(self, matrix: sparse.csr_array, bias: np.ndarray) -> Int[np.ndarray, " new"]:
        """Make the neurons relu(matrix @ earlier + bias), and return their numbers."""
        first = self.count
        self.count += len(bias)
        self._blocks.append(_Block(slice(first, self.count), matrix, bias))
        return np.arange(first, self.count)

    def _schedule(self, output: sparse.csr_array) -> _Schedule:
        """Neurons run as late as they can. Then what waits is the input, which all share, and not their own values."""
        # A height is a number of layers before the output. A neuron that is not needed keeps the height 0.
        height = np.zeros(self.count, int)
        height[output.indices] = 1
        lowest_reader = np.full(self.count, np.iinfo(int).max)
        lowest_reader[output.indices] = 0
        for block in reversed(self._blocks):
            reader_heights = np.repeat(height[block.numbers], np.diff(block.matrix.indptr))
            is_needed = reader_heights > 0
            sources = block.matrix.indices[is_needed]
            reader_heights = reader_heights[is_needed]
            np.maximum.at(height, sources, reader_heights + 1)
            np.minimum.at(lowest_reader, sources, reader_heights)
        depth = height[self._input_count :].max(initial=0) + 1
        is_input = np.arange(self.count) < self._input_count
        return _Schedule(np.where(is_input, 0, depth - height), np.where(height > 0, depth - lowest_reader, 0))

    def size(self, output: Signal) -> int:
        """The size of `network(output)`, without building it."""
        matrix = output.matrix
        layer, last_read = self._schedule(matrix)
        outputs = output.bias.size
        total = self._weights(matrix, output.bias.ravel(), np.full(outputs, last_read.max()), np.ones(outputs, bool))
        for block in self._blocks:
            total += self._weights(block.matrix, block.bias, layer[block.numbers], last_read[block.numbers] > 0)
        # To cross a layer takes one weight for a neuron, and two for an input, which has a sign.
        crossings = np.maximum(last_read - layer - 1, 0)
        return int(total + crossings.sum() + crossings[: self._input_count].sum())

    def _weights(
        self,
        matrix: sparse.csr_array,
        bias: np.ndarray,
        layer: Int[np.ndarray, " rows"],
        is_needed: Bool[np.ndarray, " rows"],
    ) -> int:
        """How many nonzero weights the needed rows take, in the given layers."""
        fan_in = np.diff(matrix.indptr)
        # A carried input is two neurons, so reading it takes two weights.
        is_doubled = (matrix.indices < self._input_count) & np.repeat(is_needed & (layer > 1), fan_in)
        return fan_in[is_needed].sum() + np.count_nonzero(is_doubled) + np.count_nonzero(bias[is_needed])

    def network(self, output: Signal) -> Network:
        """The layers that compute `output`. Each has its own neurons, and then those that it carries."""
        matrix = output.matrix
        layer, last_read = self._schedule(matrix)
        weights, biases = self._all_neurons()
        layer = np.where(last_read > 0, layer, -1)
        by_layer = np.argsort(layer, kind="stable")
        starts = np.searchsorted(layer[by_layer], np.arange(last_read.max() + 2))

        previous = _PreviousLayer(self._input_count, self.count)
        layers = []
        for number in range(1, last_read.max()):
            new = by_layer[starts[number] : starts[number + 1]]
            carried = np.flatnonzero(last_read[previous.neurons] > number)
            factors = np.ones(len(carried))
            if number == 1:
                # Inputs may be negative, so they go on as relu(x) and relu(-x).
                carried = np.r_[carried, carried]
                factors = np.r_[factors, -factors]
            rows = sparse.vstack([previous.read(weights[new]), previous.copy(carried, factors)])
            layers.append(Layer(rows, np.r_[biases[new], 0 * factors]))
            previous.advance(new, carried, factors)
        return Network([*layers, Layer(previous.read(matrix), output.bias.ravel())])

    def _all_neurons(self) -> Layer:
        """A row and a column for each neuron. The inputs' rows are empty."""
        inputs = sparse.csr_array((self._input_count, self.count))
        matrix = sparse.vstack([inputs, *(_widened(block.matrix, self.count) for block in self._blocks)], "csr")
        return Layer(matrix, np.concatenate([np.zeros(self._input_count), *(block.bias for block in self._blocks)]))


class _PreviousLayer:
    """Which neuron of a circuit is at each position of the layer built last. A carried input is at two positions."""

    def __init__(self, inputs: int, count: int) -> None:
        self.neurons = np.arange(inputs)
        self._signs = np.ones(inputs)
        # For each neuron, the positions of its positive part and of its negative part, or -1 if it has none.
        self._positive = np.arange(count)
        self._negative = np.full(count, -1)

    def read(self, weights: sparse.csr_array) -> sparse.csr_array:
        """From weights on the circuit's neurons to weights on this layer."""
        entries = weights.tocoo()
        is_signed = self._negative[weights.indices] >= 0
        rows = np.r_[entries.row, entries.row[is_signed]]
        columns = np.r_[self._positive[entries.col], self._negative[entries.col[is_signed]]]
        data = np.r_[entries.data, -entries.data[is_signed]]
        return sparse.csr_array((data, (rows, columns)), (weights.shape[0], len(self.neurons)))

    def copy(self, positions: np.ndarray, factors: np.ndarray) -> sparse.csr_array:
        """The weights that pass on the values at `positions`, times `factors`."""
        count = len(positions)
        return sparse.csr_array((factors, (np.arange(count), positions)), (count, len(self.neurons)))

    def advance(self, new: np.ndarray, positions: np.ndarray, factors: np.ndarray) -> None:
        """Become the next layer: the neurons `new`, and then the copies."""
        self.neurons = np.r_[new, self.neurons[positions]]
        self._signs = np.r_[np.ones(len(new)), self._signs[positions] * factors]
        self._positive[self.neurons[self._signs > 0]] = np.flatnonzero(self._signs > 0)
        self._negative[self.neurons[self._signs < 0]] = np.flatnonzero(self._signs < 0)
