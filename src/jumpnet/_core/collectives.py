"""What the processes of a run do together. Each must make the same calls, in the same order."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from . import signals
from .arrays import Float, jax
from .errors import InputError, WorkerError
from .kernels import on_cpu
from .lanes import lane_count, run_here

# An H100 does the work of 40 to 130 cores, by problem.
_CORES_PER_ACCELERATOR = 100


@functools.cache
def total_lanes() -> int:
    """How many jobs all processes run at once. Shared work is cut by this number, which is the same in each."""
    own = lane_count()
    if jax.process_count() == 1:
        return own
    return int(_gather(np.array([own], float)).sum())


def capacity() -> float:
    """How fast the whole run simulates paths, in CPU cores. It follows the hardware, never a clock."""
    return total_lanes() if on_cpu() else _CORES_PER_ACCELERATOR * jax.device_count()


def run_everywhere(
    jobs: Sequence[Callable[[], np.ndarray]], shapes: Sequence[tuple[int, ...]], dtype: DTypeLike
) -> list[np.ndarray]:
    """Deal the jobs out to all processes, each of which must make this call, and give each all the results."""
    processes = jax.process_count()
    rank = jax.process_index()
    results = run_here(jobs[rank::processes], dtype)
    if processes == 1:
        return results
    # Each process sends its results end to end, in a message as long as the longest.
    sizes = [[math.prod(shape) for shape in shapes[process::processes]] for process in range(processes)]
    message = np.zeros(max(map(sum, sizes)))
    message[: sum(sizes[rank])] = np.concatenate([[], *(result.ravel() for result in results)])
    received = [np.split(row, np.cumsum(size)) for row, size in zip(_gather(message), sizes, strict=True)]
    return [received[job % processes][job // processes].reshape(shape) for job, shape in enumerate(shapes)]


def _gather(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "processes n"]:
    """Each process's doubles, a row each. Requests to stop travel with them, so that all processes stop here."""
    from jax.experimental import multihost_utils

    message = np.append(signals.requests(), values)
    # Each length compiles once, so lengths are rounded up to three significant bits.
    multiple = 1 << max(len(message).bit_length() - 3, 0)
    padded = np.pad(message, (0, -len(message) % multiple))
    # Doubles travel as pairs of words, whatever the flags.
    words = padded.view(np.uint32)
    try:
        rows = np.array(multihost_utils.process_allgather(words)).view(np.float64)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0][:200]
        raise WorkerError(f"another process of this run was lost ({cause})") from error
    signals.answer(int(rows[:, 0].max()))
    return rows[:, 1 : len(message)]


def agreed(value: float) -> float:
    """The largest of every process's value, so that all of them take the same decision."""
    if jax.process_count() > 1:
        return float(_gather(np.array([value], float)).max())
    signals.answer(signals.requests())
    return value


def differing(hashes: dict[str, int]) -> list[str]:
    """The names of the hashes, of up to 52 bits, that are not the same in every process."""
    rows = _gather(np.array(list(hashes.values()), float))
    return [name for name, column in zip(hashes, rows.T, strict=True) if np.ptp(column)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """For work that each process does alone: if one refuses its input, all do, and none is left waiting."""
    # A process that refuses sends its rank plus one, and the others send zero.
    try:
        yield
    except InputError:
        agreed(jax.process_index() + 1)
        raise
    refusal = int(agreed(0))
    if refusal > 0:
        raise InputError(f"the process of rank {refusal - 1} refused its input, and says why")


@contextlib.contextmanager
def running() -> Iterator[None]:
    """The setting of a whole call.

    Ctrl-C and SIGTERM raise `KeyboardInterrupt`: at once in a single process, and else in all at one point.
    NumPy does not warn, since whatever is not finite is checked for, and reported by its key.
    """
    handling = signals.interruptible() if jax.process_count() == 1 else signals.deferred()
    with handling, np.errstate(all="ignore"):
        yield


def from_first(values: np.ndarray) -> np.ndarray:
    """The first process's doubles, on every process."""
    return values if jax.process_count() == 1 else _gather(np.asarray(values, float))[0]
