"""Joining a run of several processes, on `jax.distributed`."""

import jax

from ._errors import InputError

# A lost process is noticed within this many seconds, even if nothing is being sent to it.
_HEARTBEAT = 30


def join_cluster(coordinator: str | None = None, processes: int | None = None, rank: int | None = None) -> None:
    """Call it first, in every process. Then each must make the same calls, and each gets the same results.

    With no arguments, the layout is read from SLURM or Open MPI. Otherwise `coordinator` is "host:port" of the
    process of rank 0, which listens on that address alone.
    """
    given = [value is not None for value in (coordinator, processes, rank)]
    if any(given) and not all(given):
        raise InputError("give the coordinator, the number of processes and the rank together, or none of them")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"the coordinator must be host:port, not {coordinator!r}")
    if processes is not None and rank is not None and not 0 <= rank < processes:
        raise InputError(f"the rank must be from 0 to {processes - 1}, not {rank}")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            rank,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT,
            shutdown_timeout_seconds=4 * _HEARTBEAT,
        )
    except ValueError as error:
        raise InputError(
            f"no SLURM or Open MPI job was found; give the coordinator, processes and rank ({error})"
        ) from None
