"""The jobs of one process. A *lane* runs one job at a time, on one core or on half of an accelerator."""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .arrays import jax
from .kernels import on_cpu, precision

_Result = TypeVar("_Result")
_Tree = TypeVar("_Tree")


@functools.cache
def cores() -> int:
    """Those that this process may use, which a container's quota can make far fewer than the machine's."""
    import joblib

    return joblib.cpu_count()


class _Lanes(NamedTuple):
    """A thread for each lane, and the devices of the lanes that are free."""

    pool: ThreadPoolExecutor
    free_devices: "queue.SimpleQueue[jax.Device]"
    total: int


@functools.cache
def _lanes() -> _Lanes:
    devices = jax.local_devices()
    # Two lanes for an accelerator keep it busy while the host prepares the next call.
    total = max(cores(), len(devices)) if on_cpu() else 2 * len(devices)
    lanes = _Lanes(ThreadPoolExecutor(total, "jumpnet"), queue.SimpleQueue(), total)
    for lane in range(total):
        lanes.free_devices.put(devices[lane % len(devices)])
    return lanes


def lane_count() -> int:
    """How many jobs this process runs at once."""
    return _lanes().total


def submit(
    job: Callable[[], _Result], dtype: DTypeLike = np.float32, device: "jax.Device | None" = None
) -> Future[_Result]:
    """Start a job in this process, on the next free lane's device unless it names one."""
    lanes = _lanes()

    def run() -> _Result:
        lane_device = lanes.free_devices.get()
        chosen = lane_device if device is None else device
        try:
            with jax.default_device(chosen), precision(dtype), np.errstate(all="ignore"):
                return job()
        finally:
            lanes.free_devices.put(lane_device)

    return lanes.pool.submit(run)


def run_here(jobs: Sequence[Callable[[], _Result]], dtype: DTypeLike = np.float32) -> list[_Result]:
    """The jobs' results, in order. After a failure or an interruption, those that have not started are dropped."""
    futures = [submit(job, dtype) for job in jobs]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


class Resident(Generic[_Tree]):
    """A pytree that is copied to each device once, for jobs that use it again and again."""

    def __init__(self, tree: _Tree) -> None:
        self._tree = tree
        self._copies: dict[jax.Device | None, _Tree] = {}

    def here(self) -> _Tree:
        """The copy on the device of the job that asks."""
        device = jax.default_device.value
        if device not in self._copies:
            self._copies[device] = jax.device_put(self._tree, device)
        return self._copies[device]
