"""ReLU networks as in the paper: affine maps with sparse weights, and a ReLU between each two."""

from ._calculus import add, affine, clip, compose, gate, identity, maximum, minimum, stack
from ._convert import from_function
from ._network import Network

__all__ = [
    "Network", "add", "affine", "clip", "compose", "from_function", "gate", "identity", "maximum", "minimum", "stack",
]  # fmt: skip
