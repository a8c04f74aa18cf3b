"""What a ReLU network may do to its values, so that one formula can run on numbers and on symbols."""

from typing import Literal, Protocol, Self, TypeVar

import numpy as np

from .._core.arrays import namespace

# What does not depend on the network's inputs.
Constant = np.ndarray | float


class Operand(Protocol):
    """A NumPy or JAX array, a circuit's `Signal`, or a node of an ONNX graph.

    Two operands can be added, but not multiplied. The symbolic kinds also have the methods `relu()` and
    `times(matrix)`, which the function `relu` and `Network.columns` call in place of the arrays' operations.
    """

    def __add__(self, other: Self | Constant, /) -> Self: ...
    def __radd__(self, other: Constant, /) -> Self: ...
    def __sub__(self, other: Self | Constant, /) -> Self: ...
    def __rsub__(self, other: Constant, /) -> Self: ...
    def __mul__(self, factor: Constant, /) -> Self: ...
    def __rmul__(self, factor: Constant, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def sum(self, axis: int, *, keepdims: Literal[True]) -> Self: ...


# One kind of operand throughout a formula.
Value = TypeVar("Value", bound=Operand)


def relu(value: Value) -> Value:
    if hasattr(value, "relu"):
        return value.relu()
    return namespace(value).maximum(value, 0)
