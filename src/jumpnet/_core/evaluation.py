"""Values and derivatives of a network at many points, in chunks of one shape, so that no batch size compiles again."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np

from .arrays import Array, Document, Float, jax, jnp, lax
from .kernels import kernel, on_cpu, power_of_two
from .lanes import Resident, cores, lane_count, run_here

# NumPy takes twice as long as a kernel, so a compilation pays from about this much modelled work.
_COMPILATION = 1.5e9


class Function(Protocol):
    """A pytree that stands for u inside a kernel."""

    def apply(self, points: Float[Array, "n columns"]) -> Float[Array, " n"]: ...


class Network(Function, Protocol):
    """What a method delivers. It evaluates, describes, stores and exports itself."""

    # Whether it has useful second derivatives, and one in t.
    is_smooth: ClassVar[bool]

    def pack(self) -> Document:
        """All that `unpack` needs."""

    @classmethod
    def unpack(cls, tree: Document) -> Self: ...

    def record(self, graph: Any, *inputs: Any) -> None:
        """Apply it to the nodes t, x and any parameters of an ONNX graph. The last node that is made is the result."""

    @property
    def size(self) -> int:
        """The number of nonzero weights."""

    @property
    def width(self) -> int:
        """About how many numbers one point holds at once."""

    @property
    def cost(self) -> float:
        """A model of the work for one value, in about a nanosecond of one core."""

    def describe(self) -> str: ...

    @property
    def is_light(self) -> bool:
        """Whether `apply` takes NumPy arrays, and a few points cost less that way than a call into JAX."""


@kernel("order")
def _chunks(network: Network, points: Array, count: Array, order: int) -> Array:
    def slopes(points: Array) -> Array:
        return jax.grad(lambda points: network.apply(points).sum())(points)

    def curvatures(points: Array) -> Array:
        def column(direction: Array) -> Array:
            return jax.jvp(slopes, (points,), (jnp.broadcast_to(direction, points.shape),))[1]

        return lax.map(column, jnp.eye(points.shape[1])).transpose(1, 0, 2)

    function = (network.apply, slopes, curvatures)[order]
    results = jnp.zeros((*points.shape[:2], *points.shape[2:] * order))
    return lax.fori_loop(0, count, lambda i, results: results.at[i].set(function(points[i])), results)


def evaluate(network: Network, points: np.ndarray, order: int = 0, *, once: bool = False) -> np.ndarray:
    """Values, or derivatives of order 1 or 2 in every column. `once`: no later call will repay a compilation."""
    if not len(points):
        return np.zeros((0, *points.shape[1:] * order))
    is_small = len(points) * network.width <= 2**19 or (once and len(points) * network.cost <= _COMPILATION)
    if order == 0 and network.is_light and is_small:
        return _plain(network, points)
    return _compiled(network, points, order)


def _plain(network: Network, points: np.ndarray) -> np.ndarray:
    def job(start: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(network.apply(cast(Array, points[start : start + height])))

    # Shorter chunks would have the threads queue for the interpreter.
    if len(points) <= (height := max(2**20 // network.width, 1)):
        return job(0)
    with ThreadPoolExecutor(cores()) as pool:
        return np.concatenate(list(pool.map(job, range(0, len(points), height))))


def _compiled(network: Network, points: np.ndarray, order: int) -> np.ndarray:
    height = int(np.clip((2**17 if on_cpu() else 2**26) // network.width, 8, 512 if on_cpu() else 2**15))
    height = min(power_of_two(height), max(2**22 // points.shape[1] ** order, 1))
    chunks = int(np.clip(2**17 // (height * points.shape[1] ** max(order, 1)), 1, 32))
    rows = height * min(chunks, -(-len(points) // (height * lane_count())))
    resident, results = Resident(network), np.empty((len(points), *points.shape[1:] * order))

    def job(start: int) -> None:
        part = points[start : start + rows]
        missing = chunks * height - len(part)
        padded = np.pad(part, ((0, missing), (0, 0)), "edge") if missing else part
        values = _chunks(resident.here(), padded.reshape(chunks, height, -1), np.int32(-(-len(part) // height)), order)
        results[start : start + rows] = np.asarray(values).reshape(-1, *results.shape[1:])[: len(part)]

    run_here([functools.partial(job, start) for start in range(0, len(points), rows)], np.float64)
    return results
