"""Where work runs: compiled kernels, spread over cores, devices and processes by one code path."""

import contextlib
import functools
import math
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from . import _signals
from ._arrays import jax
from ._errors import InputError, OutOfTime, WorkerError

# XLA's CPU backend splits each small loop among threads, which costs more than it gains, and it drops barriers
# before it fuses. One kernel for each core, with the barriers kept, is several times faster.
_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}
_DRAFT_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
# Timing candidate kernels would make a GPU's rounding, and so a seeded result, vary from run to run.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# An H100 does the work of 40 to 130 cores, by problem.
_CORES_PER_ACCELERATOR = 100
# Once a budget is spent, the work in hand may go on for this many modelled seconds, and this share of the budget.
_GRACE_SECONDS = 3
_GRACE_SHARE = 0.05


def power_of_two(value: float) -> int:
    """The largest one within `value`, or 1. Sizes come in these, so that few shapes are compiled."""
    return 1 << max(int(value).bit_length() - 1, 0)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def kernel(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with the options above. The backend is chosen at the first call, not at import.

    A call with `draft=True` uses code that is several times faster to compile on a CPU, and far slower to run.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def compiled(draft: bool) -> Callable[..., Any]:
            on_cpus = _CPU_OPTIONS | _draft_options() if draft else _CPU_OPTIONS
            options: Any = {"cpu": on_cpus, "gpu": _GPU_OPTIONS}.get(jax.default_backend())
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, draft: bool = False, **kwargs: Any) -> Any:
            return compiled(draft and on_cpu())(*args, **kwargs)

        return call

    return decorate


@functools.cache
def _draft_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0, compiler_options=_DRAFT_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        # XLA retires such options from time to time, and they only save time.
        return {}
    return _DRAFT_OPTIONS


@contextlib.contextmanager
def precision(dtype: Any) -> Iterator[None]:
    """Compute in `dtype` on this thread, whatever the user's flags. A GPU's default products round near 1e-3."""
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        yield


@functools.cache
def cores() -> int:
    """Those that this process may use, which a container's quota can make far fewer than the machine's."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def _lanes() -> tuple[ThreadPoolExecutor, queue.SimpleQueue[Any], int]:
    devices = jax.local_devices()
    # Two lanes for an accelerator keep it busy while the host prepares the next call.
    count = max(cores(), len(devices)) if on_cpu() else 2 * len(devices)
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for lane in range(count):
        free.put(devices[lane % len(devices)])
    return ThreadPoolExecutor(count, "jumpnet"), free, count


def lane_count() -> int:
    """How many jobs this process runs at once."""
    return _lanes()[2]


@functools.cache
def total_lanes() -> int:
    """How many jobs all processes run at once. Shared work is cut by this number, which is the same in each."""
    own = lane_count()
    return own if jax.process_count() == 1 else int(_gather(np.array([own], float))[:, 0].sum())


def capacity() -> float:
    """How fast the whole run simulates paths, in CPU cores. It follows the hardware, never a clock."""
    return total_lanes() if on_cpu() else _CORES_PER_ACCELERATOR * jax.device_count()


def submit(job: Callable[[], Any], dtype: Any = np.float32, device: Any = None) -> Future[Any]:
    """Start a job in this process, on the next free lane's device unless it names one."""
    pool, free, _ = _lanes()

    def run() -> Any:
        lane = free.get()
        try:
            with jax.default_device(device or lane), precision(dtype), np.errstate(all="ignore"):
                return job()
        finally:
            free.put(lane)

    return pool.submit(run)


def run_here(jobs: Sequence[Callable[[], Any]], dtype: Any = np.float32) -> list[Any]:
    futures = [submit(job, dtype) for job in jobs]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def run_everywhere(jobs: Sequence[Callable[[], np.ndarray]], shapes: Sequence[Any], dtype: Any) -> list[np.ndarray]:
    """Deal the jobs out to all processes, each of which must make this call, and give each all the results."""
    count, rank = jax.process_count(), jax.process_index()
    results = run_here(jobs[rank::count], dtype)
    if count == 1:
        return results
    sizes = [[math.prod(shape) for shape in shapes[process::count]] for process in range(count)]
    mine = np.zeros(max(map(sum, sizes)))
    mine[: sum(sizes[rank])] = np.concatenate([[], *(result.ravel() for result in results)])
    parts = [np.split(row, np.cumsum(size)) for row, size in zip(_gather(mine), sizes, strict=True)]
    return [parts[job % count][job // count].reshape(shape) for job, shape in enumerate(shapes)]


def _gather(values: np.ndarray) -> np.ndarray:
    """Each process's doubles, a row each. Requests to stop travel with them, so that all processes stop here."""
    from jax.experimental import multihost_utils

    values = np.append(_signals.requests(), values)
    # Each length compiles once, so lengths are rounded up. Doubles travel as pairs of words, whatever the flags.
    step = 1 << max(len(values).bit_length() - 3, 0)
    padded = np.pad(values, (0, -len(values) % step)).view(np.uint32)
    try:
        rows = np.array(multihost_utils.process_allgather(padded)).view(np.float64)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise WorkerError(f"another process of this run was lost ({str(error).splitlines()[0][:200]})") from error
    _signals.answer(int(rows[:, 0].max()))
    return rows[:, 1 : len(values)]


def agreed(value: float) -> float:
    """The largest of every process's value, so that all of them take the same decision."""
    if jax.process_count() > 1:
        return float(_gather(np.array([value], float)).max())
    _signals.answer(_signals.requests())
    return value


def differing(hashes: dict[str, int]) -> list[str]:
    """The names of the hashes, of up to 52 bits, that are not the same in every process."""
    rows = _gather(np.array(list(hashes.values()), float))
    return [name for name, column in zip(hashes, rows.T, strict=True) if np.ptp(column)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """For work that each process does alone: if one refuses its input, all do, and none is left waiting."""
    try:
        yield
    except InputError:
        agreed(jax.process_index() + 1)
        raise
    if rank := int(agreed(0)):
        raise InputError(f"the process of rank {rank - 1} refused its input, and says why")


@contextlib.contextmanager
def running() -> Iterator[None]:
    """The setting of a whole call.

    Ctrl-C and SIGTERM raise `KeyboardInterrupt`: at once in a single process, and else in all at one point.
    NumPy does not warn, since whatever is not finite is checked for, and reported by its key.
    """
    signals = _signals.interruptible() if jax.process_count() == 1 else _signals.deferred()
    with signals, np.errstate(all="ignore"):
        yield


def from_first(values: np.ndarray) -> np.ndarray:
    """The first process's doubles, on every process."""
    return values if jax.process_count() == 1 else _gather(np.asarray(values, float))[0]


class Resident:
    """A pytree that is copied to each device once, for jobs that use it again and again."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._copies: dict[Any, Any] = {}

    def here(self) -> Any:
        if (device := jax.default_device.value) not in self._copies:
            self._copies[device] = jax.device_put(self._tree, device)
        return self._copies[device]


class Clock:
    """A wall-time budget, read alike by every process."""

    def __init__(self, budget: float, started: float | None = None) -> None:
        self.budget = budget
        self._started = time.perf_counter() if started is None else started

    def own_elapsed(self) -> float:
        """By this process alone, so no decision may rest on it."""
        return time.perf_counter() - self._started

    def elapsed(self) -> float:
        return agreed(self.own_elapsed())

    def left(self) -> float:
        return self.budget - self.elapsed()


class Budget(Clock):
    """The clock of a whole call. Planners aim to end within it; this stops the work if they fail to.

    The grace is counted in modelled work, so that slow compiling alone never costs a result.
    """

    def __init__(self, budget: float) -> None:
        # Processes start at different moments, and must plan with the same time.
        super().__init__(-agreed(-budget))
        self._overdraft = 0.0

    def charge(self, work: float) -> None:
        """Call it before each piece of work, in every process."""
        speed = 1e9 * capacity()
        late = work - max(self.left(), 0) * speed
        self._overdraft += max(late, 0)
        if self._overdraft > (_GRACE_SECONDS + _GRACE_SHARE * self.budget) * speed:
            raise OutOfTime("the budget ran out")
