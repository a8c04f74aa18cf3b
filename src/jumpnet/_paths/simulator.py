"""The way in to a problem's paths: their mean values at points, where they go, and the coefficients there."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._core.arrays import Float, Int, Points, Seeds
from .._core.budget import Budget
from .._core.errors import InputError
from .._core.evaluation import Function
from .._core.kernels import Effort, on_cpu, power_of_two
from .._core.lanes import run_here, submit
from .._core.programs import Program
from .._problem.equation import Problem
from .building import build, dates_of
from .diagnosis import diagnose
from .jumps.tilting import Tilt, tilted
from .path_jobs import Job, add_up, partition, spread
from .path_kernels import (
    Blocks,
    CallShape,
    PathKernels,
    Starts,
    evaluate_once,
    sobol_table,
    unpacked_visits,
    visit_fields,
)
from .schemes.scheme import Scheme
from .schemes.scheme_choice import choose_scheme
from .state import UNFORCED, Forcing, Probe
from .valuation import GRADIENT, LARGEST, MAGNITUDE, MEAN, summary_columns
from .visits import Visits

# Double precision is mostly for the pilot. A kernel is compiled in haste until it has been asked for so much work.
_DRAFT_WORK = 1e7
_LIGHT_WORK = 1e9
# How many times dearer a source makes a path.
_COST_OF_SOURCE = 1.7
# An accelerator needs far more numbers at once than a core does to be busy.
_NUMBERS_ON_ACCELERATOR = 2**24
_MOST_BLOCKS_AT_ONCE = 2**15
# Paths in each row of a visit. All of the pilot's visits have this many, so that they share one kernel.
VISIT_PATHS = 16
# For one call of `visit`.
_VISIT_PATHS_ON_CPU = 2**11
_VISIT_ROWS_ON_ACCELERATOR = 2**14
# Coefficients are evaluated at this many points in each call, so that no other number of points compiles again.
_CHUNK = 256


class Sums(NamedTuple):
    """Over the paths of each replicate. The last axis of `gradient` has x, if asked for, then parameters.

    `largest` and `magnitude` are the largest and the mean distance of a path's value from a typical one.
    """

    mean: Float[np.ndarray, "n replicates group"]
    largest: Float[np.ndarray, "n replicates group"]
    magnitude: Float[np.ndarray, "n replicates group"]
    gradient: Float[np.ndarray, "n replicates group inputs"]


class NotFiniteError(InputError):
    """A path's value is NaN or infinite."""


class Simulator:
    """A problem's paths in one precision. Points are rows (t, x, parameters); paths come in blocks of `block`.

    Every call answers to the `budget`. `tilts` change how the paths are drawn, and never their mean.
    """

    def __init__(
        self,
        problem: Problem,
        dtype: type[np.floating] = np.float32,
        budget: Budget | None = None,
        tilts: Sequence[Tilt] = (),
    ) -> None:
        self.problem = problem
        self.dtype = dtype
        self._u: Function | None = None
        self.budget = Budget(math.inf) if budget is None else budget
        self.scheme = choose_scheme(problem, tilted(problem, build(problem, dtype), list(tilts)))
        self.model = self.scheme.model
        self.block = self.scheme.block
        self.width = _width(self.scheme)
        self._work_asked = {"run": 0.0, "visit": 0.0, "evaluate": 0.0}
        self._dates = dates_of(problem)
        self._usual_intervals = float(len(self._dates))
        self._table = sobol_table(self.scheme)
        middle = np.nan_to_num(problem.domain.box.clip(-1e300, 1e300).mean(0))[None]
        self.expect(self.intensities(middle)[:, 0] * problem.horizon, problem.horizon)

    def given(self, u: Function | None) -> "Simulator":
        """The same paths, with this function as the u that the source sees."""
        other = copy.copy(self)
        other._u = u
        return other

    def intensities(self, points: Points) -> Float[np.ndarray, "terms n"]:
        """Each term's total intensity, or 0 where it has none that is valid."""
        rates = np.zeros((len(self.model.terms), len(points)))
        for place, term in enumerate(self.model.terms):
            is_number = not term.intensity.code.steps and not term.intensity.uses
            rate = np.mean(term.intensity()) if is_number else self.evaluate(term.intensity, points)
            rates[place] = term.clocks * np.maximum(np.nan_to_num(rate, posinf=0), 0)
        return rates

    def expect(self, jumps: Sequence[float] | np.ndarray, span: float) -> None:
        """Plan for paths on which each term has this many jumps in this span. It changes what each level means."""
        self.jumps = [float(count) for count in jumps]
        self.span = span
        # The intervals between dates that such a path crosses.
        self.intervals = self._intervals_from(np.array([self.problem.horizon - span]))
        self.scheme = self.scheme.for_jumps(self.jumps, span)
        self._kernels = PathKernels(self.scheme, self._table, self.problem.domain, self._dates, self.dtype)

    def _intervals_from(self, times: np.ndarray) -> float:
        return float(np.mean(len(self._dates) - np.searchsorted(self._dates[:-1], times, "right")))

    def expect_starts(self, times: Float[np.ndarray, " n"]) -> None:
        """Plan for paths from these times, which have only some of the dates ahead. It changes the `cost` alone."""
        self._usual_intervals = self._intervals_from(times)

    @property
    def segments(self) -> float:
        """About how many steps a path has on level 0."""
        return self.intervals * self.scheme.segments(self._jumps_in_interval)

    @property
    def _jumps_in_interval(self) -> list[float]:
        return [count / self.intervals for count in self.jumps]

    def cost(self, level: int = 0, group: int = 1) -> float:
        """A model of the work for one path of each point of a group, in about a nanosecond of one core.

        Plans are made from it, and never from a clock, so that a seed fixes the result.
        """
        contract = self.model.contract
        crossing = self.scheme.cost(level, group, self.width, self._jumps_in_interval)
        events = sum(1.0 for event in contract.dated if not event.is_sparse)
        runs = self._usual_intervals * contract.runs_in_interval
        return max(runs, 1) * (crossing * (_COST_OF_SOURCE if contract.source else 1) + events)

    def compile_ahead(self) -> None:
        """Start compiling `run` for single points on a free lane, while the caller does something else."""
        shape = self._call_shape(group=1)
        no_starts = Starts(np.zeros((0, 1, len(self.problem.domain.columns))), np.zeros((0, 2)), until=0)
        no_blocks = Blocks(rows=0, first=0, each=1, level=0, antithetic=1)
        submit(lambda: self._kernels.run(no_starts, no_blocks, self._u, (), shape), self.dtype)

    def run(
        self,
        points: Float[np.ndarray, "n group columns"],
        seeds: Int[np.ndarray, "n replicates 2"],
        paths: int,
        *,
        first: int = 0,
        level: int = 0,
        antithetic: int = 1,
        wrt: tuple[str, ...] = (),
    ) -> Sums:
        """Paths `first` to `first + paths` of each replicate. The points of a group share t, parameters and noise."""
        count, replicates, _ = seeds.shape
        group = points.shape[1]
        shape = self._call_shape(group)
        block_work = self.block * group * self.cost(level, group)
        parts = partition(count * replicates, paths // self.block, block_work, shape)
        effort = self._effort("run", max(parts.rows * parts.blocks, shape.at_once) * block_work)
        row_seeds = seeds.reshape(-1, 2)
        # Blocks that run together wait for the one with the most jumps, so neighbours should have the same time left.
        order = np.argsort(np.repeat(points[:, 0, 0], replicates), kind="stable")

        def summarise(job: Job) -> np.ndarray:
            rows = order[job.rows]
            starts = Starts(points[rows // replicates], row_seeds[rows], self.problem.horizon)
            blocks = Blocks(len(rows), first // self.block + job.first, job.blocks, level, antithetic)
            return self._kernels.run(starts, blocks, self._u, wrt, shape, effort)

        summary_shape = group, summary_columns(self.model, wrt)
        in_order = add_up(parts, summarise, summary_shape, self.budget, self.dtype)
        total = in_order[np.argsort(order)].reshape(count, replicates, *summary_shape)
        sums = Sums(total[..., MEAN], total[..., LARGEST], total[..., MAGNITUDE], total[..., GRADIENT])
        if not np.isfinite(sums.mean).all():
            row, replicate, member = np.argwhere(~np.isfinite(sums.mean))[0]
            raise NotFiniteError(diagnose(self, points[row, member], seeds[row, replicate], level))
        return sums

    def visit(
        self,
        points: Points,
        seeds: Seeds,
        paths: int,
        level: int,
        until: Float[np.ndarray, " n"] | None = None,
        forcing: Forcing = UNFORCED,
        probe: Probe | None = None,
    ) -> Visits:
        """Up to `block` paths from each point, at the times `until`, by default the horizon. Some may not be finite."""
        count = len(points)
        most_rows = _VISIT_PATHS_ON_CPU // paths if on_cpu() else _VISIT_ROWS_ON_ACCELERATOR
        height = min(self._blocks_at_once(paths), most_rows)
        ends = np.full(count, self.problem.horizon) if until is None else until
        effort = self._effort("visit", max(count, height) * paths * self.cost(level))

        def job(first: int) -> np.ndarray:
            # The last job is filled up with copies of the last point.
            rows = np.minimum(np.arange(first, first + height), count - 1)
            starts = Starts(points[rows, None], seeds[rows], ends[rows])
            probes = Probe.idle(height, self.scheme.drivers) if probe is None else probe.select(rows)
            return self._kernels.visit(starts, paths, level, forcing, probes, effort)[: count - first].astype(float)

        firsts = range(0, count, height)
        jobs = [functools.partial(job, first) for first in firsts]
        shapes = [(min(height, count - first), visit_fields(self.model), paths) for first in firsts]
        results = spread(jobs, shapes, height * paths * self.cost(level), self.budget, self.dtype)
        return unpacked_visits(np.concatenate(results), self.problem.dimension)

    def checked(self, visits: Visits, points: Points, seeds: Seeds, level: int) -> Visits:
        """The visits that came from these arguments, or a refusal that says why some are not finite."""
        if not visits.is_finite.all():
            row, _ = np.argwhere(~visits.is_finite)[0]
            raise NotFiniteError(diagnose(self, points[row], seeds[row], level))
        return visits

    def evaluate(
        self, program: Program, points: Points, u: Float[np.ndarray, " n"] | None = None, *, in_u: bool = False
    ) -> Float[np.ndarray, " n"]:
        """A coefficient at points, or its derivative in u. A vector gives its mean, unless its least is negative."""
        padding = -len(points) % _CHUNK
        effort = self._effort("evaluate", (len(points) + padding) * self.width)
        # The kernel always takes a u. Where none is given, t stands in for it.
        with_u = np.column_stack([points, points[:, 0] if u is None else u])
        chunks = np.pad(with_u, ((0, padding), (0, 0)), "edge").astype(self.dtype).reshape(-1, _CHUNK, with_u.shape[1])

        def job(rows: np.ndarray) -> np.ndarray:
            return evaluate_once(program, self.problem.domain, rows[:, :-1], rows[:, -1], in_u, effort)

        jobs = [functools.partial(job, rows) for rows in chunks]
        return np.concatenate(run_here(jobs, self.dtype))[: len(points)].astype(float)

    def payoff(self, points: Points) -> Float[np.ndarray, " n"]:
        """u at the horizon, whatever the points' own t: the events there, and then g."""
        ends = np.column_stack([np.full(len(points), self.problem.horizon), points[:, 1:]])
        return self.closing(self.at_once(ends), ends)[:, 0]

    def at_once(self, points: Points) -> Visits:
        """One path from each point, after the events at its own time."""
        if self.model.contract.actions:
            visits = self.visit(points, np.zeros((len(points), 2), np.uint32), VISIT_PATHS, 0, points[:, 0])
            return Visits(*(part[..., :1] for part in visits))
        domain = self.problem.domain
        # The payoff sees the floors, as every coefficient does.
        x = np.maximum(points[:, domain.x_columns], self.problem.floors)[..., None]
        zeros = np.zeros((len(points), 1))
        return Visits(x, np.zeros_like(x), points[:, domain.memory_columns, None], zeros, zeros, zeros, zeros + 1)

    def closing(self, visits: Visits, starts: Points) -> Float[np.ndarray, "n paths"]:
        """The value of paths that have reached the horizon, but for their weights and any source."""
        points = visits.as_points(starts, np.full(len(starts), self.problem.horizon))
        terminal = self.evaluate(self.model.contract.terminal, points.reshape(-1, starts.shape[1]))
        return visits.cash + visits.discounted(terminal.reshape(visits.cash.shape))

    def _blocks_at_once(self, paths: int, group: int = 1) -> int:
        """How many blocks of this many paths run together."""
        width = self.width * group
        paths_at_once = self.scheme.paths_at_once(width) if on_cpu() else _NUMBERS_ON_ACCELERATOR / width
        return min(power_of_two(paths_at_once / paths), _MOST_BLOCKS_AT_ONCE)

    def _call_shape(self, group: int) -> CallShape:
        return CallShape(self._blocks_at_once(self.block, group), rounds=128 if on_cpu() else 4)

    def _effort(self, kernel: Literal["run", "visit", "evaluate"], work: float) -> Effort:
        """Count this work for the kernel, and say how much compiling it deserves so far."""
        self._work_asked[kernel] += work
        if self.dtype != np.float64 or self._work_asked[kernel] >= _LIGHT_WORK:
            return Effort.FULL
        return Effort.DRAFT if self._work_asked[kernel] < _DRAFT_WORK else Effort.LIGHT


def _width(scheme: Scheme) -> int:
    """The most numbers that one path holds at once."""
    model = scheme.model
    programs = (model.diffusion, model.contract.terminal, model.drift, *model.jump_programs)
    varying = [program for program in programs if program.uses & {"t", "x", "z"}]
    sizes = [math.prod(step.shape) for program in varying for step in program.code.steps]
    return max(model.dimension, model.drivers, scheme.width, *sizes)
