"""Joining a run of several processes, on `jax.distributed`."""

import os

import jax

from . import signals
from .errors import InputError

# A lost process is noticed within this many seconds, even if nothing is being sent to it.
_HEARTBEAT_SECONDS = 30


def join_cluster(coordinator: str | None = None, processes: int | None = None, rank: int | None = None) -> None:
    """Call it first, in every process. Then each must make the same calls, and each gets the same results.

    `coordinator` is "host:port" of the process of rank 0, which listens on that address alone. What is not given is
    read from SLURM or Open MPI; Open MPI 5 does not tell where the first process runs.
    """
    is_complete = coordinator is not None and processes is not None and rank is not None
    is_left_to_launcher = processes is None and rank is None
    if not is_complete and not is_left_to_launcher:
        raise InputError("give the coordinator, the number of processes and the rank together, or only the first")
    devices = None
    if rank is None and "OMPI_COMM_WORLD_RANK" in os.environ:
        # JAX knows Open MPI only by a variable that version 5 dropped.
        processes = int(os.environ["OMPI_COMM_WORLD_SIZE"])
        rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            devices = int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"the coordinator must be host:port, not {coordinator!r}")
    if processes is not None and rank is not None and not 0 <= rank < processes:
        raise InputError(f"the rank must be from 0 to {processes - 1}, not {rank}")
    # JAX's preemption service would take SIGTERM for itself, and do nothing about it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        with signals.fatal():
            jax.distributed.initialize(
                coordinator,
                processes,
                rank,
                devices,
                coordinator_bind_address=coordinator,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                shutdown_timeout_seconds=4 * _HEARTBEAT_SECONDS,
            )
    except ValueError:
        if rank is not None:
            raise InputError(
                "Open MPI 5 does not name its first process; give it as the coordinator, host:port"
            ) from None
        raise InputError(
            "no SLURM or Open MPI job was found; give the coordinator, the number of processes and the rank"
        ) from None
