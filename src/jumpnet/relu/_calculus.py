"""Building networks from networks, with the bounds on size that the paper's lemmas should have had."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._core.errors import InputError
from ._circuit import Circuit, Signal
from ._formulas import gated, largest
from ._network import Network

# How steeply a gate closes. It costs no weights.
STEEPNESS = 1e9


def affine(matrix: Any, bias: Any = 0.0) -> Network:
    """x -> matrix @ x + bias, of depth 1."""
    matrix = sparse.csr_array(matrix)
    return Network([(matrix, np.broadcast_to(bias, matrix.shape[:1]))])


def identity(width: int, depth: int = 1) -> Network:
    """The identity, as relu(x) - relu(-x). Its size is `width` at depth 1, and else 2 * width * depth."""
    return _deepened(affine(sparse.eye_array(width)), depth)


def _split(layer: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
    return sparse.vstack([layer[0], -layer[0]]), np.r_[layer[1], -layer[1]]


def _joined(layer: tuple[Any, np.ndarray]) -> tuple[Any, np.ndarray]:
    return sparse.hstack([layer[0], -layer[0]]), layer[1]


def _deepened(network: Network, depth: int) -> Network:
    if depth <= network.depth:
        return network
    width = network.outputs
    carry = [(sparse.eye_array(2 * width), np.zeros(2 * width))] * (depth - network.depth - 1)
    return Network(
        [*network.layers[:-1], _split(network.layers[-1]), *carry, _joined((sparse.eye_array(width), np.zeros(width)))]
    )


def compose(*networks: Network) -> Network:
    """compose(f, g, h)(x) = f(g(h(x))) (Lemma 1). Depths add.

    Only the two layers that meet are doubled. So two networks cost at most twice the sum of their sizes, and a
    chain of any length at most four times.
    """
    layers = list(networks[-1].layers)
    for outer in networks[-2::-1]:
        if outer.inputs != len(layers[-1][1]):
            raise InputError(f"cannot feed {len(layers[-1][1])} outputs to a network of {outer.inputs} inputs")
        layers[-1:] = _split(layers[-1]), _joined(outer.layers[0]), *outer.layers[1:]
    return Network(layers)


def stack(networks: Sequence[Network], *, shared_input: bool = True) -> Network:
    """The outputs of all the networks, one after another, of one shared input or of an input for each.

    A network that is k layers short costs its last layer again, and 2 k weights for each output.
    """
    if shared_input and len({network.inputs for network in networks}) > 1:
        raise InputError("networks that share their input must have the same number of inputs")
    depth = max(network.depth for network in networks)
    layers = []
    for number, parts in enumerate(zip(*(_deepened(network, depth).layers for network in networks), strict=True)):
        join = sparse.vstack if shared_input and not number else sparse.block_diag
        layers.append((join([matrix for matrix, _ in parts]), np.concatenate([bias for _, bias in parts])))
    return Network(layers)


def add(networks: Sequence[Network], weights: Sequence[float] | None = None) -> Network:
    """A weighted sum (Lemma 2). At equal depths its size is at most the sum of the sizes; otherwise see `stack`."""
    if len({network.outputs for network in networks}) > 1:
        raise InputError("networks in a sum must have the same number of outputs")
    *layers, (matrix, bias) = stack(networks).layers
    total = sparse.kron([np.ones(len(networks)) if weights is None else weights], sparse.eye_array(networks[0].outputs))
    return Network([*layers, (total @ matrix, total @ bias)])


def _built(width: int, formula: Callable[[Signal], Signal]) -> Network:
    circuit = Circuit(width)
    return circuit.network(formula(circuit.inputs))


def maximum(width: int) -> Network:
    """The largest input, with size linear and depth logarithmic in `width`."""
    return _built(width, largest)


def minimum(width: int) -> Network:
    """The smallest input."""
    return _built(width, lambda x: -largest(-x))


def clip(width: int, low: Any, high: Any) -> Network:
    """Each input held within [low, high], at depth 2."""
    return _built(width, lambda x: (x - low).relu() - (x - high).relu() + low)


def gate(width: int, time: float, steepness: float = STEEPNESS) -> Network:
    """(t, y) -> y for t <= time, and 0 for t >= time + |y| / steepness. It needs no bound on y."""
    return _built(width + 1, lambda x: gated(x[1:], steepness * (x[0] - time).relu()))
