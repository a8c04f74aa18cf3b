"""Values and derivatives of a network at many points, in chunks of one shape, so that no batch size compiles again."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np

from .arrays import Array, Document, Float, Points, jax, jnp, lax
from .kernels import kernel, on_cpu, power_of_two
from .lanes import Resident, cores, lane_count, run_here

# NumPy takes twice as long as a kernel, so a compilation pays from about this much modelled work.
_COMPILATION = 1.5e9
# The sizes below only tune speed, and count numbers held at once. Up to this many, NumPy is used for a light network.
_MOST_FOR_NUMPY = 2**19
# Shorter chunks would have NumPy's threads queue for the interpreter.
_NUMPY_CHUNK = 2**20
_CPU_CHUNK = 2**17
_ACCELERATOR_CHUNK = 2**26
# The derivatives of one chunk, and the inputs or results of one call of the kernel.
_MOST_PER_CHUNK = 2**22
_MOST_PER_CALL = 2**17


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
def _chunks(network: Network, points: Float[Array, "chunks height columns"], count: Array, order: int) -> Array:
    """The derivatives of this order in the first `count` chunks. Each order adds an axis of columns to the result."""

    def gradients(points: Array) -> Array:
        return jax.grad(lambda points: network.apply(points).sum())(points)

    def hessians(points: Array) -> Array:
        def column(direction: Array) -> Array:
            _, tangent = jax.jvp(gradients, (points,), (jnp.broadcast_to(direction, points.shape),))
            return tangent

        return lax.map(column, jnp.eye(points.shape[1])).transpose(1, 0, 2)

    function = (network.apply, gradients, hessians)[order]
    chunks, height, columns = points.shape
    results = jnp.zeros((chunks, height, *(columns,) * order))
    return lax.fori_loop(0, count, lambda i, results: results.at[i].set(function(points[i])), results)


def evaluate(network: Network, points: Points, order: int = 0, *, once: bool = False) -> np.ndarray:
    """Values, or derivatives of order 1 or 2 in every column. `once`: no later call will repay a compilation."""
    if not len(points):
        return np.zeros((0, *points.shape[1:] * order))
    is_small = len(points) * network.width <= _MOST_FOR_NUMPY
    is_not_worth_compiling = is_small or (once and len(points) * network.cost <= _COMPILATION)
    if order == 0 and network.is_light and is_not_worth_compiling:
        return _with_numpy(network, points)
    return _with_kernel(network, points, order)


def _with_numpy(network: Network, points: Points) -> Float[np.ndarray, " n"]:
    height = max(_NUMPY_CHUNK // network.width, 1)

    def job(start: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(network.apply(cast(Array, points[start : start + height])))

    if len(points) <= height:
        return job(0)
    with ThreadPoolExecutor(cores()) as pool:
        return np.concatenate(list(pool.map(job, range(0, len(points), height))))


def _with_kernel(network: Network, points: Points, order: int) -> np.ndarray:
    count, columns = points.shape
    height = _chunk_height(network, columns**order)
    chunks = int(np.clip(_MOST_PER_CALL // (height * columns ** max(order, 1)), 1, 32))
    # A few points are spread over all lanes, and each call's remaining chunks are padding.
    chunks_per_lane = _divide_up(count, height * lane_count())
    rows_per_job = height * min(chunks, chunks_per_lane)
    resident = Resident(network)
    results = np.empty((count, *(columns,) * order))

    def job(start: int) -> None:
        part = points[start : start + rows_per_job]
        missing = chunks * height - len(part)
        padded = np.pad(part, ((0, missing), (0, 0)), "edge") if missing else part
        used_chunks = np.int32(_divide_up(len(part), height))
        values = _chunks(resident.here(), padded.reshape(chunks, height, -1), used_chunks, order)
        results[start : start + rows_per_job] = np.asarray(values).reshape(-1, *results.shape[1:])[: len(part)]

    run_here([functools.partial(job, start) for start in range(0, count, rows_per_job)], np.float64)
    return results


def _chunk_height(network: Network, results_per_point: int) -> int:
    """The number of points in a chunk."""
    if on_cpu():
        height = np.clip(_CPU_CHUNK // network.width, 8, 512)
    else:
        height = np.clip(_ACCELERATOR_CHUNK // network.width, 8, 2**15)
    return min(power_of_two(height), max(_MOST_PER_CHUNK // results_per_point, 1))


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
