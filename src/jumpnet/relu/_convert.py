"""From a traced function to a ReLU network: exact where it is piecewise linear, else to a given accuracy on a box.

These are the networks that the paper assumes in (3) to (8).
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._core.arrays import Float
from .._core.errors import InputError
from .._core.programs import Program
from .._core.tracing import trace
from ._circuit import Circuit
from ._formulas import Range
from ._interpreter import Interpreter
from ._network import Network
from ._tracked import Tracked

# The relative accuracy of each step starts at the first number, and each attempt multiplies it by the second.
_FIRST_ACCURACY = 0.1
_REFINEMENT = 0.4
_ATTEMPTS = 24
# Stands for infinity in interval arithmetic, where 0 * inf would be NaN.
_UNBOUNDED = 1e100
# `from_function` measures its error at this many points, of which some are corners and some lie on the diagonal.
_TEST_POINTS = 4096
_CORNERS = 512
_DIAGONAL_POINTS = 512


def convert(program: Program, samples: dict[str, np.ndarray], accuracy: float, box: Range | None = None) -> Network:
    """A network of the program's arguments, flattened and joined in the order of `samples`.

    `samples` have points on their last axis. Approximations hold on `box`, or else on the samples' own ranges,
    widened. They are refined until the error at the samples is within `accuracy`: the largest error if a box is
    given, or else the root mean square.
    """
    columns = np.vstack([values.reshape(-1, values.shape[-1]) for values in samples.values()])
    unbounded = np.full(len(columns), _UNBOUNDED)
    bounds = Range(-unbounded, unbounded) if box is None else box
    for attempt in range(_ATTEMPTS):
        circuit = Circuit(len(columns))
        arguments = _arguments(Tracked(circuit.inputs, columns, bounds.low, bounds.high), samples)
        interpreter = Interpreter(_FIRST_ACCURACY * _REFINEMENT**attempt, trusts_samples=box is None)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            result = interpreter.built(program.run(interpreter.apply, arguments))
        if not isinstance(result, Tracked):
            return circuit.network(circuit.constant(result))
        network = circuit.network(result.signal)
        errors = network.columns(columns) - result.samples.reshape(network.outputs, -1)
        error = float(np.sqrt((errors**2).sum(0).mean()) if box is None else np.abs(errors).max())
        if not np.isfinite(error):
            raise InputError("the function is NaN or infinite on its box")
        if interpreter.is_exact or error <= accuracy:
            return network
    raise InputError(f"no network of a usable size is within {accuracy:.2g}; the last one erred by {error:.2g}")


def _arguments(inputs: Tracked, samples: dict[str, np.ndarray]) -> dict[str, Tracked]:
    """The network's inputs, cut into arguments of the samples' shapes."""
    arguments = {}
    start = 0
    for name, values in samples.items():
        end = start + values[..., 0].size
        arguments[name] = inputs.take(np.arange(start, end).reshape(values.shape[:-1]))
        start = end
    return arguments


def from_function(
    function: Callable[[Array], ArrayLike], low: ArrayLike, high: ArrayLike, accuracy: float = 1e-3
) -> Network:
    """A network for a JAX function of one vector, on the box from `low` to `high`.

    Sums, constant factors, max, min, abs and clip become exact, everywhere. Smooth functions, powers, products
    and quotients are approximated, until the largest error at 4096 points of the box, corners among them, is
    within half of `accuracy`. Anything else is refused by name.
    """
    box = Range(*np.broadcast_arrays(np.atleast_1d(np.asarray(low, float)), np.asarray(high, float)))
    is_box = box.low.ndim == 1 and (np.isfinite(box.high - box.low) & (box.low <= box.high)).all()
    if not (is_box and accuracy > 0):
        raise InputError("low and high must be finite vectors, with low <= high, and the accuracy must be positive")
    program = trace(lambda x: jax.numpy.asarray(function(x), float), {"x": box.low.shape}, np.float64)
    return convert(program, {"x": _test_points(box)}, accuracy / 2, box)


def _test_points(box: Range) -> Float[np.ndarray, "inputs points"]:
    """Random corners, points of the diagonal that crowd at its low end, and uniform points."""
    fractions = np.random.default_rng(0).random((len(box.low), _TEST_POINTS))
    fractions[:, :_CORNERS] = fractions[:, :_CORNERS].round()
    fractions[:, _CORNERS : _CORNERS + _DIAGONAL_POINTS] = np.linspace(0, 1, _DIAGONAL_POINTS) ** 3
    return box.low[:, None] + (box.high - box.low)[:, None] * fractions
