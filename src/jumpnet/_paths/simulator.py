"""Runs the paths: packs points into calls of one compiled kernel, spreads them, and sums in double precision."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.budget import Budget
from .._core.collectives import run_everywhere, total_lanes
from .._core.errors import InputError
from .._core.evaluation import Function
from .._core.kernels import kernel, on_cpu, power_of_two
from .._core.lanes import Resident, run_here, submit
from .._core.programs import Program
from .._problem.equation import Problem
from .building import build
from .diagnosis import diagnose
from .jumps.counts import BLOCKS
from .jumps.tilting import Tilt, tilted
from .noise import FIRST_DRAWS, SOBOL_DIMENSIONS, Noise, Sobol, sobol
from .schemes.choice import choose_scheme
from .schemes.scheme import Scheme
from .state import UNFORCED, Forcing, Interval, Probe, Setting, State
from .valuation import position_of, summaries
from .visits import Visits

# Modelled work: the most for one job, and for each lane between two looks at the clock.
_JOB = 1e8
_BATCH = 5e8
_COST_OF_DOUBLE = 2.5
# Double precision is mostly for the pilot. A kernel stays a draft until it has been asked for this much work.
_DRAFT_WORK = 1e7


class Sums(NamedTuple):
    """Over the paths of each replicate. `gradient` has a last axis: x, if asked for, then parameters.

    `largest` and `magnitude` are the largest and the mean distance of a path's value from a typical one.
    """

    mean: np.ndarray
    largest: np.ndarray
    magnitude: np.ndarray
    gradient: np.ndarray


class NotFiniteError(InputError):
    """A path's value is NaN or infinite."""


def _dimensions(scheme: Scheme) -> tuple[int, int]:
    """How many Sobol dimensions to keep for lead rows, and how many in all."""
    model = scheme.model
    brownian, jumps = scheme.draws()
    leads = FIRST_DRAWS + brownian + sum(n for n, term in zip(jumps, model.terms, strict=True) if term.clocks == 1)
    bulk = model.drivers * brownian + model.dimension * sum(jumps)
    first = model.drivers + 2 * model.dimension * len(model.terms) + 1
    return leads, min(leads + min(bulk, max(first, 1024)), SOBOL_DIMENSIONS)


def _unpacked(scheme: Scheme, row: Array, level: Array) -> tuple[Setting, Interval]:
    parameters = dict(zip(scheme.model.parameters, row[2:], strict=True))
    return Setting(parameters, level), Interval(row[0], row[1:2])


@kernel("wrt", "lanes", "rounds")
def _run(
    scheme: Scheme,
    table: Sobol,
    solution: Any,
    rows: Any,
    counts: Array,
    wrt: tuple[str, ...],
    lanes: int,
    rounds: int,
) -> Array:
    """`blocks` blocks of each of `count` rows, from block `first` on, `lanes` at once."""
    count, first, blocks, level, antithetic = counts

    def block(index: Array) -> Array:
        row, number = jnp.divmod(jnp.minimum(index, count * blocks - 1), blocks)
        start, x, seed = (array[row] for array in rows)
        noise = functools.partial(Noise, table, _dimensions(scheme)[0], seed, first + number)
        setting, interval = _unpacked(scheme, start, level)
        return summaries(scheme, noise, setting._replace(antithetic=antithetic), interval, x, solution, wrt)

    def fill(index: Array, results: Array) -> Array:
        indices = index * lanes + jnp.arange(lanes, dtype=jnp.int32)
        return lax.dynamic_update_index_in_dim(results, jax.vmap(block, axis_name=BLOCKS)(indices), index, 0)

    columns = 3 + sum(scheme.model.dimension if name == "x" else 1 for name in wrt)
    return lax.fori_loop(0, -(-count * blocks // lanes), fill, jnp.zeros((rounds, lanes, rows[1].shape[1], columns)))


@kernel()
def _visit(scheme: Scheme, table: Sobol, rows: Any, level: Array, forcing: Forcing, probes: Probe) -> Array:
    def row(start: Array, x: Array, seed: Array, probe: Probe) -> Array:
        noise = Noise(table, _dimensions(scheme)[0], seed, jnp.uint32(0))
        setting, interval = _unpacked(scheme, start, level)
        advance = scheme.realise(noise, setting._replace(forcing=forcing, probe=probe))
        state = advance(State.at(x.T), interval).for_each(noise.paths)
        return jnp.vstack([position_of(scheme.model, state), state.y, state.log_discount, state.log_weight])

    starts, x, seeds = rows
    return jax.vmap(row, axis_name=BLOCKS)(starts, x, seeds, probes)


@kernel("in_u")
def _evaluate(program: Program, arguments: dict[str, Array], in_u: bool) -> Array:
    def at(values: dict[str, Array]) -> Array:
        if in_u:
            return jax.grad(lambda u: program(**values | {"u": u}))(values["u"])
        entries = program(**values)
        return jnp.where(entries.min() < 0, entries.min(), entries.mean())

    return jax.vmap(at)(arguments)


class Simulator:
    """A problem's paths in one precision. Points are rows (t, x, parameters); paths come in blocks of `block`.

    Every call answers to the `budget`. `tilts` change how the paths are drawn, and never their mean.
    """

    def __init__(
        self, problem: Problem, dtype: Any = np.float32, budget: Budget | None = None, tilts: Sequence[Tilt] = ()
    ) -> None:
        self.problem = problem
        self.dtype = dtype
        self._u: Function | None = None
        self.budget = budget or Budget(math.inf)
        self.model = model = tilted(problem, build(problem, dtype), list(tilts))
        self.scheme = choose_scheme(problem, model)
        self.block = self.scheme.block
        self._asked = dict.fromkeys((_run, _visit, _evaluate), 0.0)
        self._table = sobol(_dimensions(self.scheme)[1], self.block)
        programs = [
            p for p in (model.diffusion, model.terminal, model.drift, *model.jump_programs) if p.uses & {*"txz"}
        ]
        sizes = [math.prod(step.shape) for program in programs for step in program.code.steps]
        # The most numbers that one path holds at once.
        self.width = max(problem.dimension, model.drivers, self.scheme.width, *sizes)
        middle = np.nan_to_num(problem.domain.box.clip(-1e300, 1e300).mean(0))[None]
        self.expect(self.intensities(middle)[:, 0] * problem.horizon, problem.horizon)

    def given(self, u: Function | None) -> "Simulator":
        """The same paths, with this function as the u that the source sees."""
        other = copy.copy(self)
        other._u = u
        return other

    def intensities(self, points: np.ndarray) -> np.ndarray:
        """Each term's total intensity, (terms, points), or 0 where it has none that is valid."""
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
        self.scheme = self.scheme.for_jumps(self.jumps, span)
        self._resident = Resident((self.scheme, self._table))

    @property
    def segments(self) -> float:
        """About how many steps a path has on level 0."""
        return self.scheme.segments(self.jumps)

    def cost(self, level: int = 0, group: int = 1) -> float:
        """A model of the work for one path of each point of a group, in about a nanosecond of one core.

        Plans are made from it, and never from a clock, so that a seed fixes the result.
        """
        return self.scheme.cost(level, group, self.width, self.jumps) * (1.7 if self.model.source else 1)

    def _rows(self, points: np.ndarray, seeds: np.ndarray, capacity: int, until: Any) -> tuple[np.ndarray, ...]:
        d = self.problem.dimension
        count = len(points)
        start = np.zeros((capacity, points.shape[2] + 1 - d), self.dtype)
        start[:count, 0] = points[:, 0, 0]
        start[:count, 1] = until - points[:, 0, 0]
        start[:count, 2:] = points[:, 0, 1 + d :]
        x = np.zeros((capacity, points.shape[1], d), self.dtype)
        x[:count] = points[:, :, 1 : 1 + d]
        words = np.zeros((capacity, 2), np.uint32)
        words[:count] = seeds
        return start, x, words

    def _at_once(self, paths: int, group: int = 1) -> int:
        """How many blocks of this many paths run together. An accelerator needs far more than a core to be busy."""
        width = self.width * group
        return min(power_of_two((self.scheme.paths_at_once(width) if on_cpu() else 2**24 / width) / paths), 2**15)

    def _spread(self, jobs: list[Callable[[], np.ndarray]], shapes: list[Any], work: float) -> list[np.ndarray]:
        """Run jobs of this much work each, in batches between which the budget has its say."""
        size = total_lanes() * int(np.clip(_BATCH / work, 1, 512))
        results = []
        for start in range(0, len(jobs), size):
            batch = slice(start, start + size)
            self.budget.charge(work * len(jobs[batch]) * (_COST_OF_DOUBLE if self.dtype == np.float64 else 1))
            results += run_everywhere(jobs[batch], shapes[batch], self.dtype)
        return results

    def _is_draft(self, function: Callable[..., Any], work: float) -> bool:
        self._asked[function] += work
        return self.dtype == np.float64 and self._asked[function] < _DRAFT_WORK

    def _shape(self, group: int) -> tuple[int, int, int]:
        """The kernel's lanes and rounds, and the most rows that one call takes."""
        lanes = self._at_once(self.block, group)
        rounds = 128 if on_cpu() else 4
        return lanes, rounds, lanes * rounds // 4

    def compile_ahead(self, solution: Any = None) -> None:
        """Start compiling `run` for single points on a free lane, while the caller does something else."""
        lanes, rounds, capacity = self._shape(1)
        rows = self._rows(np.zeros((0, 1, self.problem.domain.box.shape[1])), np.zeros((0, 2)), capacity, 0)
        counts = np.array([0, 0, 1, 0, 1], np.int32)
        submit(lambda: _run(*self._resident.here(), solution or self._u, rows, counts, (), lanes, rounds), self.dtype)

    def run(
        self,
        points: np.ndarray,
        seeds: np.ndarray,
        paths: int,
        *,
        first: int = 0,
        level: int = 0,
        antithetic: int = 1,
        wrt: tuple[str, ...] = (),
        solution: Any = None,
    ) -> Sums:
        """Paths `first` to `first + paths` of the replicates `seeds`, (n, replicates, 2), at `points`, (n, group, .).

        The results have shape (n, replicates, group). The points of a group share their t, parameters and noise.
        """
        count, replicates, _ = seeds.shape
        group = points.shape[1]
        blocks = paths // self.block
        lanes, rounds, capacity = self._shape(group)
        block_work = self.block * group * self.cost(level, group)
        # Jobs are cut small enough that every lane of every process gets several.
        fair_share = count * replicates * blocks // (2 * total_lanes())
        job_blocks = max(lanes, min(lanes * rounds, fair_share, int(_JOB / block_work) // lanes * lanes))
        width = min(blocks, power_of_two(job_blocks))
        height = min(capacity, max(job_blocks // width, 1))
        columns = 3 + sum(self.problem.dimension if name == "x" else 1 for name in wrt)
        draft = self._is_draft(_run, max(count * replicates * blocks, lanes) * block_work)
        flat = seeds.reshape(-1, 2)
        # Blocks that run together wait for the one with the most jumps, so neighbours should have the same time left.
        order = np.argsort(np.repeat(points[:, 0, 0], replicates), kind="stable")

        def job(row: int, block: int) -> np.ndarray:
            indices = order[row : row + height]
            own = min(width, blocks - block)
            rows = self._rows(points[indices // replicates], flat[indices], capacity, self.problem.horizon)
            counts = np.array([len(indices), first // self.block + block, own, level, antithetic], np.int32)
            arguments = *self._resident.here(), solution or self._u, rows, counts, wrt, lanes, rounds
            results = np.asarray(_run(*arguments, draft=draft))
            results = results.reshape(-1, group, columns)[: len(indices) * own].reshape(-1, own, group, columns)
            sums = results.sum(1, np.float64) / blocks
            sums[..., 1] = results[..., 1].max(1)
            return sums

        tasks = [(row, block) for row in range(0, len(flat), height) for block in range(0, blocks, width)]
        total = np.zeros((len(flat), group, columns))
        # Results are added up as they come, so that memory does not grow with the number of paths.
        for batch in (tasks[start : start + 1024] for start in range(0, len(tasks), 1024)):
            shapes = [total[row : row + height].shape for row, _ in batch]
            jobs: list[Any] = [functools.partial(job, *task) for task in batch]
            for (row, _), sums in zip(
                batch, self._spread(jobs, shapes, max(height * width, lanes) * block_work), strict=True
            ):
                part = total[row : row + height]
                part[..., 1] = np.maximum(part[..., 1], sums[..., 1])
                sums[..., 1] = 0
                part += sums
        by_point = total[np.argsort(order)].reshape(count, replicates, group, columns)
        for row, replicate, member in np.argwhere(~np.isfinite(by_point[..., 0]))[:1]:
            raise NotFiniteError(diagnose(self, points[row, member], seeds[row, replicate], level))
        return Sums(by_point[..., 0], by_point[..., 1], by_point[..., 2], by_point[..., 3:])

    def visit(
        self,
        points: np.ndarray,
        seeds: np.ndarray,
        paths: int,
        level: int,
        until: np.ndarray | None = None,
        forcing: Forcing = UNFORCED,
        probe: Probe | None = None,
    ) -> Visits:
        """Up to `block` paths from each point, at the times `until`, by default the horizon. Some may not be finite."""
        d = self.problem.dimension
        table = self._table.first(paths)
        height = min(self._at_once(paths), 2**11 // paths if on_cpu() else 2**14)
        ends = np.full(len(points), self.problem.horizon) if until is None else until
        draft = self._is_draft(_visit, max(len(points), height) * paths * self.cost(level))
        numbers = Forcing(*np.array(forcing, self.dtype))

        def job(row: int) -> np.ndarray:
            indices = np.minimum(np.arange(row, row + height), len(points) - 1)
            rows = self._rows(points[indices, None], seeds[indices], height, ends[indices])
            own = [part[indices] for part in probe] if probe else [np.zeros((height, self.scheme.drivers)), 0 * indices]
            probes = Probe(*(np.asarray(part, self.dtype) for part in own))
            results = _visit(self._resident.here()[0], table, rows, np.int32(level), numbers, probes, draft=draft)
            return np.asarray(results)[: len(points) - row].astype(float)

        starts = range(0, len(points), height)
        shapes = [(len(points[row : row + height]), 2 * d + 2, paths) for row in starts]
        jobs: list[Any] = [functools.partial(job, row) for row in starts]
        rows = np.concatenate(self._spread(jobs, shapes, height * paths * self.cost(level)))
        return Visits(rows[:, :d], rows[:, d : 2 * d], rows[:, -2], rows[:, -1])

    def checked(self, visits: Visits, points: np.ndarray, seeds: np.ndarray, level: int) -> Visits:
        """The visits that came from these arguments, or a refusal that says why some are not finite."""
        for row, _ in np.argwhere(~visits.is_finite)[:1]:
            raise NotFiniteError(diagnose(self, points[row], seeds[row], level))
        return visits

    def evaluate(self, program: Program, points: np.ndarray, u: Any = None, *, in_u: bool = False) -> np.ndarray:
        """A coefficient at points, or its derivative in u. A vector gives its mean, unless its least is negative."""
        d = self.problem.dimension
        padded = -len(points) % 256
        draft = self._is_draft(_evaluate, (len(points) + padded) * self.width)
        columns = np.pad(np.column_stack([points, points[:, 0] if u is None else u]), ((0, padded), (0, 0)), "edge")

        def job(rows: np.ndarray) -> np.ndarray:
            arguments = dict(zip((*self.model.parameters, "u"), rows[:, 1 + d :].T, strict=True))
            return np.asarray(
                _evaluate(program, arguments | {"t": rows[:, 0], "x": rows[:, 1 : 1 + d]}, in_u, draft=draft)
            )

        jobs = [functools.partial(job, rows) for rows in columns.astype(self.dtype).reshape(-1, 256, columns.shape[1])]
        return np.concatenate(run_here(jobs, self.dtype))[: len(points)].astype(float)

    def payoff(self, points: np.ndarray) -> np.ndarray:
        """g at points, which sees the floors as every coefficient does."""
        x = np.s_[:, 1 : 1 + self.problem.dimension]
        floored = points.copy()
        floored[x] = np.maximum(points[x], self.problem.floors)
        return self.evaluate(self.model.terminal, floored)
