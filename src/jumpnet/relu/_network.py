"""Definition 1: a network is a list of affine maps, with a ReLU between each two."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from .._core.arrays import is_traced, namespace
from .._core.errors import InputError


@jax.tree_util.register_static
class Network:
    """`layers` holds pairs (matrix, bias); each matrix becomes a SciPy CSR array.

    A network takes NumPy or JAX arrays with the inputs on the last axis, so it can serve as a coefficient of a
    `Problem`, and `method="construct"` then uses it exactly.
    """

    def __init__(self, layers: Iterable[tuple[Any, Any]]) -> None:
        self.layers = tuple((sparse.csr_array(a, dtype=float, copy=True), np.array(b, float)) for a, b in layers)
        if not self.layers:
            raise InputError("a network needs at least one layer")
        width = self.layers[0][0].shape[-1]
        for number, (matrix, bias) in enumerate(self.layers, 1):
            if matrix.ndim != 2 or matrix.shape[1] != width or bias.shape != matrix.shape[:1]:
                raise InputError(f"layer {number}, {matrix.shape} with bias {bias.shape}, does not take {width} values")
            matrix.check_format(full_check=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            width = len(bias)

    @property
    def inputs(self) -> int:
        return self.layers[0][0].shape[1]

    @property
    def outputs(self) -> int:
        return len(self.layers[-1][1])

    @property
    def depth(self) -> int:
        """The number of affine maps."""
        return len(self.layers)

    @property
    def width(self) -> int:
        return max(max(matrix.shape) for matrix, _ in self.layers)

    @property
    def size(self) -> int:
        """The number of nonzero entries in all matrices and biases."""
        return sum(matrix.nnz + int(np.count_nonzero(bias)) for matrix, bias in self.layers)

    def __call__(self, x: Any) -> Any:
        x = namespace(x).asarray(x, float)
        if x.shape[-1:] != (self.inputs,):
            raise InputError(f"the network takes {self.inputs} values on the last axis, not the shape {x.shape}")
        if is_traced(x) and x.ndim == 1:
            # Dense products of one vector are what `from_function` reads back exactly.
            for number, (matrix, bias) in enumerate(self.layers):
                x = matrix.toarray() @ (jnp.maximum(x, 0) if number else x) + bias
            return x
        return self.columns(x.reshape(-1, self.inputs).T).T.reshape(*x.shape[:-1], self.outputs)

    def columns(self, values: Any, fixed: Any = None) -> Any:
        """The same map, for inputs on the rows of a matrix. `fixed` holds the last inputs, where they are constants."""
        (matrix, bias), given = self.layers[0], self.inputs - (0 if fixed is None else len(fixed))
        offset = bias[:, None] + (0 if given == self.inputs else _product(matrix[:, given:], fixed))
        values = _product(matrix if given == self.inputs else matrix[:, :given], values) + offset
        for matrix, bias in self.layers[1:]:
            values = _product(matrix, relu(values)) + bias[:, None]
        return values

    @cached_property
    def _digest(self) -> bytes:
        parts = [(m.shape, m.indptr, m.indices, m.data, bias) for m, bias in self.layers]
        return hashlib.sha256(b"".join(np.asarray(a, float).tobytes() for part in parts for a in part)).digest()

    def __eq__(self, other: object) -> bool:
        """Equal weights make equal networks, which then share their compiled kernels."""
        return isinstance(other, Network) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Network(inputs={self.inputs}, outputs={self.outputs}, depth={self.depth}, size={self.size})"


def relu(value: Any) -> Any:
    """For arrays, and for the symbolic values from which plain networks and ONNX graphs are built."""
    return value.relu() if hasattr(value, "relu") else namespace(value).maximum(value, 0)


def _product(matrix: sparse.csr_array, values: Any) -> Any:
    if hasattr(values, "times"):
        return values.times(matrix)
    if not is_traced(values):
        return matrix @ values
    if is_dense(matrix):
        return matrix.toarray() @ values
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return jax.ops.segment_sum(
        matrix.data[:, None] * values[matrix.indices], rows, matrix.shape[0], indices_are_sorted=True
    )


def is_dense(matrix: sparse.csr_array) -> bool:
    """Whether a dense product is the faster one: it does about 40 multiplications in the time of one gather."""
    return matrix.shape[0] * matrix.shape[1] <= 40 * matrix.nnz + 4096
