"""Building networks from networks, with the bounds on size that the paper's lemmas should have had."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._core.errors import InputError
from ._circuit import Circuit, Signal
from ._formulas import gated, largest
from ._network import Layer, MatrixLike, Network
from ._operands import Constant

# A gate on y is neither open nor closed for a time |y| / STEEPNESS. A steeper gate costs no more weights.
STEEPNESS = 1e9


def affine(matrix: MatrixLike, bias: ArrayLike = 0.0) -> Network:
    """x -> matrix @ x + bias, of depth 1."""
    weights = sparse.csr_array(matrix)
    return Network([(weights, np.broadcast_to(bias, weights.shape[:1]))])


def identity(width: int, depth: int = 1) -> Network:
    """The identity, as relu(x) - relu(-x). Its size is `width` at depth 1, and else 2 * width * depth."""
    return _deepened(affine(sparse.eye_array(width)), depth)


def _identity_layer(width: int) -> Layer:
    return Layer(sparse.eye_array(width), np.zeros(width))


def _split(layer: Layer) -> Layer:
    """Gives (y, -y) in place of y, so that a ReLU loses nothing."""
    return Layer(sparse.vstack([layer.matrix, -layer.matrix]), np.r_[layer.bias, -layer.bias])


def _joined(layer: Layer) -> Layer:
    """Takes (relu(x), relu(-x)) in place of x."""
    return Layer(sparse.hstack([layer.matrix, -layer.matrix]), layer.bias)


def _deepened(network: Network, depth: int) -> Network:
    """The same function, with layers added at the end that carry the outputs."""
    if depth <= network.depth:
        return network
    *hidden, last = network.layers
    carrying = [_identity_layer(2 * network.outputs)] * (depth - network.depth - 1)
    return Network([*hidden, _split(last), *carrying, _joined(_identity_layer(network.outputs))])


def compose(*networks: Network) -> Network:
    """compose(f, g, h)(x) = f(g(h(x))) (Lemma 1). Depths add.

    Only the two layers that meet are doubled. So two networks cost at most twice the sum of their sizes, and a
    chain of any length at most four times.
    """
    layers = list(networks[-1].layers)
    for outer in reversed(networks[:-1]):
        last = layers.pop()
        if outer.inputs != len(last.bias):
            raise InputError(f"cannot feed {len(last.bias)} outputs to a network of {outer.inputs} inputs")
        layers += [_split(last), _joined(outer.layers[0]), *outer.layers[1:]]
    return Network(layers)


def stack(networks: Sequence[Network], *, shared_input: bool = True) -> Network:
    """The outputs of all the networks, one after another, of one shared input or of an input for each.

    A network that is k layers short costs its last layer again, and 2 k weights for each output.
    """
    if shared_input and len({network.inputs for network in networks}) > 1:
        raise InputError("networks that share their input must have the same number of inputs")
    depth = max(network.depth for network in networks)
    deepened = [_deepened(network, depth) for network in networks]
    layers = []
    for number in range(depth):
        matrices = [network.layers[number].matrix for network in deepened]
        biases = [network.layers[number].bias for network in deepened]
        join = sparse.vstack if shared_input and number == 0 else sparse.block_diag
        layers.append(Layer(join(matrices), np.concatenate(biases)))
    return Network(layers)


def add(networks: Sequence[Network], weights: Sequence[float] | None = None) -> Network:
    """A weighted sum (Lemma 2). At equal depths its size is at most the sum of the sizes; otherwise see `stack`."""
    if len({network.outputs for network in networks}) > 1:
        raise InputError("networks in a sum must have the same number of outputs")
    *hidden, last = stack(networks).layers
    factors = np.ones(len(networks)) if weights is None else weights
    total = sparse.kron([factors], sparse.eye_array(networks[0].outputs))
    return Network([*hidden, Layer(total @ last.matrix, total @ last.bias)])


def _built(width: int, formula: Callable[[Signal], Signal]) -> Network:
    circuit = Circuit(width)
    return circuit.network(formula(circuit.inputs))


def maximum(width: int) -> Network:
    """The largest input, with size linear and depth logarithmic in `width`."""
    return _built(width, largest)


def minimum(width: int) -> Network:
    """The smallest input."""
    return _built(width, lambda x: -largest(-x))


def clip(width: int, low: Constant, high: Constant) -> Network:
    """Each input held within [low, high], at depth 2."""
    return _built(width, lambda x: (x - low).relu() - (x - high).relu() + low)


def gate(width: int, time: float, steepness: float = STEEPNESS) -> Network:
    """(t, y) -> y for t <= time, and 0 for t >= time + |y| / steepness. It needs no bound on y."""
    return _built(width + 1, lambda x: gated(x[1:], steepness * (x[0] - time).relu()))
