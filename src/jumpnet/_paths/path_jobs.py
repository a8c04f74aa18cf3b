"""Cutting a run into jobs, spreading them over all lanes, and adding their results up in double precision."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._core.arrays import Float
from .._core.budget import Budget
from .._core.collectives import run_everywhere, total_lanes
from .._core.kernels import power_of_two
from .path_kernels import CallShape
from .valuation import LARGEST

# Modelled work: the most for one job, and for each lane between two checks of the budget.
_JOB_WORK = 1e8
_BATCH_WORK = 5e8
_MOST_JOBS_FOR_LANE = 512
_COST_OF_DOUBLE = 2.5
# Results are added up after this many jobs, so that memory does not grow with the number of paths.
_MOST_RESULTS_HELD = 1024


class Job(NamedTuple):
    """For each of some rows, `blocks` blocks of paths from the one numbered `first` on."""

    rows: slice
    first: int
    blocks: int


class Partition(NamedTuple):
    """Jobs that cover `blocks` blocks for each of `rows` rows. `work` is the modelled work of a full job."""

    jobs: list[Job]
    rows: int
    blocks: int
    work: float


def partition(rows: int, blocks: int, block_work: float, shape: CallShape) -> Partition:
    """Into jobs that each fit one call, and are small enough that every lane of every process gets several."""
    for_balance = rows * blocks // (2 * total_lanes())
    affordable = int(_JOB_WORK / block_work) // shape.at_once * shape.at_once
    job_blocks = max(shape.at_once, min(shape.most_blocks, for_balance, affordable))
    width = min(blocks, power_of_two(job_blocks))
    height = min(shape.most_rows, max(job_blocks // width, 1))
    jobs = [
        Job(slice(row, row + height), first, min(width, blocks - first))
        for row in range(0, rows, height)
        for first in range(0, blocks, width)
    ]
    return Partition(jobs, rows, blocks, max(height * width, shape.at_once) * block_work)


def spread(
    jobs: Sequence[Callable[[], np.ndarray]],
    shapes: Sequence[tuple[int, ...]],
    work: float,
    budget: Budget,
    dtype: DTypeLike,
) -> list[np.ndarray]:
    """Run jobs of this much work each, whose results have these shapes. Each batch is first charged to the budget."""
    size = total_lanes() * int(np.clip(_BATCH_WORK / work, 1, _MOST_JOBS_FOR_LANE))
    cost_of_precision = _COST_OF_DOUBLE if dtype == np.float64 else 1
    results = []
    for start in range(0, len(jobs), size):
        batch = slice(start, start + size)
        budget.charge(work * len(jobs[batch]) * cost_of_precision)
        results += run_everywhere(jobs[batch], shapes[batch], dtype)
    return results


def add_up(
    parts: Partition,
    summarise: Callable[[Job], Float[np.ndarray, "rows blocks group columns"]],
    summary_shape: tuple[int, int],
    budget: Budget,
    dtype: DTypeLike,
) -> Float[np.ndarray, "rows group columns"]:
    """The mean of each row's summaries over its blocks, except that the column `LARGEST` has their maximum."""

    def contribution(job: Job) -> np.ndarray:
        summaries = summarise(job)
        sums = summaries.sum(1, np.float64) / parts.blocks
        sums[..., LARGEST] = summaries[..., LARGEST].max(1)
        return sums

    total = np.zeros((parts.rows, *summary_shape))
    for start in range(0, len(parts.jobs), _MOST_RESULTS_HELD):
        jobs = parts.jobs[start : start + _MOST_RESULTS_HELD]
        calls = [functools.partial(contribution, job) for job in jobs]
        shapes = [total[job.rows].shape for job in jobs]
        for job, sums in zip(jobs, spread(calls, shapes, parts.work, budget, dtype), strict=True):
            own = total[job.rows]
            own[..., LARGEST] = np.maximum(own[..., LARGEST], sums[..., LARGEST])
            sums[..., LARGEST] = 0
            own += sums
    return total
