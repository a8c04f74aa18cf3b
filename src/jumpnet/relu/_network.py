"""Definition 1: a network is a list of affine maps, with a ReLU between each two."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse

from .._core.arrays import Float, is_traced, namespace
from .._core.errors import InputError
from ._operands import Value, relu

MatrixLike: TypeAlias = ArrayLike | sparse.sparray

# A dense product does about this many multiplications in the time of one gather.
_PRODUCTS_PER_GATHER = 40
_ALWAYS_DENSE_ENTRIES = 4096


class Layer(NamedTuple):
    """x -> matrix @ x + bias."""

    matrix: sparse.csr_array
    bias: Float[np.ndarray, " outputs"]


@jax.tree_util.register_static
class Network:
    """`layers` holds pairs (matrix, bias); each matrix becomes a SciPy CSR array.

    A network takes NumPy or JAX arrays with the inputs on the last axis, so it can serve as a coefficient of a
    `Problem`, and `method="construct"` then uses it exactly.
    """

    def __init__(self, layers: Iterable[tuple[MatrixLike, ArrayLike]]) -> None:
        self.layers = tuple(
            Layer(sparse.csr_array(matrix, dtype=float, copy=True), np.array(bias, float)) for matrix, bias in layers
        )
        if not self.layers:
            raise InputError("a network needs at least one layer")
        width = self.layers[0].matrix.shape[-1]
        for number, (matrix, bias) in enumerate(self.layers, 1):
            if matrix.ndim != 2 or matrix.shape[1] != width or bias.shape != matrix.shape[:1]:
                raise InputError(f"layer {number}, {matrix.shape} with bias {bias.shape}, does not take {width} values")
            matrix.check_format(full_check=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            width = len(bias)

    @property
    def inputs(self) -> int:
        return self.layers[0].matrix.shape[1]

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].bias)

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

    def __call__(self, x: Float[ArrayLike, "*n inputs"]) -> Float[np.ndarray | Array, "*n outputs"]:
        values = namespace(x).asarray(x, float)
        if values.shape[-1:] != (self.inputs,):
            raise InputError(f"the network takes {self.inputs} values on the last axis, not the shape {values.shape}")
        if is_traced(values) and values.ndim == 1:
            return self._at_traced_vector(values)
        outputs = self.columns(values.reshape(-1, self.inputs).T)
        return outputs.T.reshape(*values.shape[:-1], self.outputs)

    def _at_traced_vector(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        """Dense products of one vector are what `from_function` reads back exactly."""
        matrix, bias = self.layers[0]
        x = matrix.toarray() @ x + bias
        for matrix, bias in self.layers[1:]:
            x = matrix.toarray() @ jnp.maximum(x, 0) + bias
        return x

    def columns(self, values: Value, fixed: np.ndarray | None = None) -> Value:
        """The same map, for inputs on the rows of a matrix. `fixed` holds the last inputs, where they are constants."""
        matrix, bias = self.layers[0]
        from_fixed: np.ndarray | int = 0
        if fixed is not None and len(fixed):
            free = self.inputs - len(fixed)
            from_fixed = _product(matrix[:, free:], fixed)
            matrix = matrix[:, :free]
        offset = bias[:, None] + from_fixed
        values = _product(matrix, values) + offset
        for matrix, bias in self.layers[1:]:
            values = _product(matrix, relu(values)) + bias[:, None]
        return values

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for matrix, bias in self.layers:
            for part in (matrix.shape, matrix.indptr, matrix.indices, matrix.data, bias):
                digest.update(np.asarray(part, float).tobytes())
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        """Equal weights make equal networks, which then share their compiled kernels."""
        return isinstance(other, Network) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Network(inputs={self.inputs}, outputs={self.outputs}, depth={self.depth}, size={self.size})"


def _product(matrix: sparse.csr_array, values: Value) -> Value:
    """matrix @ values, in the way that suits the kind of operand."""
    if hasattr(values, "times"):
        return values.times(matrix)
    if not is_traced(values):
        return matrix @ values
    if is_dense(matrix):
        return matrix.toarray() @ values
    return cast(Value, _gathered_product(matrix, cast(Array, values)))


def _gathered_product(matrix: sparse.csr_array, values: Float[Array, "inputs n"]) -> Float[Array, "outputs n"]:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    terms = matrix.data[:, None] * values[matrix.indices]
    return jax.ops.segment_sum(terms, rows, matrix.shape[0], indices_are_sorted=True)


def is_dense(matrix: sparse.csr_array) -> bool:
    """Whether a dense product is the faster one."""
    return matrix.shape[0] * matrix.shape[1] <= _PRODUCTS_PER_GATHER * matrix.nnz + _ALWAYS_DENSE_ENTRIES
