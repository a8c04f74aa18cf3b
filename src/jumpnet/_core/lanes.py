"""The jobs of one process. A *lane* runs one job at a time, on one core or on half of an accelerator."""

import functools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .arrays import jax
from .kernels import on_cpu, precision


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


class Resident:
    """A pytree that is copied to each device once, for jobs that use it again and again."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._copies: dict[Any, Any] = {}

    def here(self) -> Any:
        if (device := jax.default_device.value) not in self._copies:
            self._copies[device] = jax.device_put(self._tree, device)
        return self._copies[device]
