"""Runs the paths: packs points into calls of one compiled kernel, spreads them, and sums in double precision."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._devices import Resident, kernel, lane_count, on_cpu, power_of_two, run_everywhere, run_here
from .._errors import InputError
from .._problem import Problem
from .._tracing import Program
from . import bridge, exact, stepped
from .averaged import NODES
from .building import build
from .diagnosis import diagnose
from .jumps import BLOCKS
from .model import Model
from .noise import FIRST_DRAWS, SOBOL_DIMENSIONS, Noise, Sobol, sobol
from .stepped import Start
from .value import summaries, visits

# Paths that run together wait for the one with the most jumps. Where each jump costs a segment of steps, paths are
# sorted into this many strata by their number of jumps.
_STRATA = 8


class Sums(NamedTuple):
    """Over the paths of each replicate. `slopes` has a last axis: x, if asked for, then parameters."""

    mean: np.ndarray
    largest: np.ndarray
    magnitude: np.ndarray
    slopes: np.ndarray


class NotFiniteError(InputError):
    """A path's value is NaN or infinite."""


def _dimensions(model: Model) -> tuple[int, int]:
    """How many Sobol dimensions to keep for lead rows, and how many in all."""
    if model.is_direct:
        path_draws, jump_draws = 1, [1 + exact.mark_draws(term) for term in model.terms]
    else:
        path_draws = 1 + bridge.BRIDGE_DRAWS + stepped.JUMP_DRAWS * bool(model.cutter)
        jump_draws = [2 * stepped.JUMP_DRAWS] * len(model.terms)
    leads = (
        FIRST_DRAWS + path_draws + sum(n for n, term in zip(jump_draws, model.terms, strict=True) if term.clocks == 1)
    )
    bulk = model.drivers * path_draws + model.dimension * sum(jump_draws)
    first = model.drivers + 2 * model.dimension * len(model.terms)
    offset = model.is_direct and not model.is_exact
    return leads, min(leads + offset + min(bulk, max(first, 1024)), SOBOL_DIMENSIONS)


def _start(model: Model, row: Array, level: Array, mirror: Any = 1) -> Start:
    return Start(row[0], row[1], dict(zip(model.parameters, row[2:], strict=True)), level, mirror)


@kernel("slopes", "lanes", "rounds")
def _run(
    model: Model,
    table: Sobol,
    solution: Any,
    rows: Any,
    counts: Array,
    slopes: tuple[str, ...],
    lanes: int,
    rounds: int,
) -> Array:
    """`blocks` blocks of each row from `first` on, `lanes` at once. The results are by stratum, and then by row."""
    (count, first, blocks, level, mirror), strata = counts, table.strata

    def block(index: Array) -> Array:
        stratum, index = jnp.divmod(jnp.minimum(index, count * blocks - 1), count * blocks // strata)
        row, number = jnp.divmod(index, blocks // strata)
        start, x, seed = (array[row] for array in rows)
        noise = functools.partial(Noise, table, _dimensions(model)[0], seed, first + number * strata + stratum)
        return summaries(model, noise, _start(model, start, level, mirror), x, solution, slopes)

    def fill(index: Array, results: Array) -> Array:
        indices = index * lanes + jnp.arange(lanes, dtype=jnp.int32)
        return lax.dynamic_update_index_in_dim(results, jax.vmap(block, axis_name=BLOCKS)(indices), index, 0)

    columns = 3 + sum(model.dimension if name == "x" else 1 for name in slopes)
    return lax.fori_loop(0, -(-count * blocks // lanes), fill, jnp.zeros((rounds, lanes, rows[1].shape[1], columns)))


@kernel()
def _positions(model: Model, table: Sobol, rows: Any, level: Array) -> Array:
    def row(start: Array, x: Array, seed: Array) -> Array:
        noise = Noise(table, _dimensions(model)[0], seed, jnp.uint32(0))
        end, _ = visits(model, noise, _start(model, start, level), force=False)[1](x.T)
        return jnp.vstack([end.position, jnp.exp(end.log_discount + end.log_weight)])

    return jax.vmap(row, axis_name=BLOCKS)(*rows)


@kernel("in_u")
def _evaluate(program: Program, arguments: dict[str, Array], in_u: bool) -> Array:
    def at(values: dict[str, Array]) -> Array:
        return jax.grad(lambda u: program(**values | {"u": u}))(values["u"]) if in_u else program(**values).min()

    return jax.vmap(at)(arguments)


class Simulator:
    """A problem's paths in one precision. Points are rows (t, x, parameters); paths come in blocks of `block`."""

    def __init__(self, problem: Problem, dtype: Any = np.float32) -> None:
        self.problem, self.dtype, self.model = problem, dtype, build(problem, dtype)
        self.block = 256 if self.model.is_direct and problem.dimension <= 2 else 128 if self.model.cutter else 64
        self._table = sobol(_dimensions(self.model)[1], self.block, _STRATA if self.model.cutter else 1)
        self._resident = Resident((self.model, self._table))
        programs = (self.model.diffusion, self.model.terminal, self.model.drift, *self.model.jump_programs)
        sizes = [int(np.prod(step.shape)) for p in programs if p.uses & {"t", "x", "z"} for step in p.code.steps]
        sizes += [term.window // 8 if self.model.is_direct or term.may_cut else 4 for term in self.model.terms]
        # The most numbers that one path holds at once.
        self.width = max(problem.dimension, self.model.drivers, *sizes)
        # About how many jumps a block visits one by one. An intensity that varies is read in the middle of the region.
        self._segments, self._visits, middle = (
            1.0,
            0.0,
            np.nan_to_num(problem.domain.box.clip(-1e300, 1e300).mean(0))[None],
        )
        for term in self.model.terms:
            if not self.model.is_direct or not term.is_summed:
                count = max(np.nan_to_num(self.evaluate(term.intensity, middle)[0], posinf=0) * problem.horizon, 0)
                self._visits += 0.7 * (count + 2 * count**0.5 + 1)
                self._segments += (0.7 + 0.8 * count) * (term is self.model.cutter)

    def cost(self, level: int = 0, group: int = 1) -> float:
        """A model of the work for one path of each point of a group, in about a nanosecond of one core.

        Plans are made from it, and never from a clock, so that a seed fixes the result.
        """
        model, d = self.model, self.problem.dimension
        if model.is_direct:
            is_dense = any(len(shape) == 2 for shape in (model.diffusion.shape, *model.correlation.code.shapes))
            dense = is_dense * model.drivers**2 / 30
            noise = (d + 6) * (1.5 + 1.2 * len(model.terms) + self._visits) + dense
            noise += (not model.is_exact) * 2**level * self.width * NODES / 2 / self.block
            return (noise / group + 0.6 * self.width + 2) * (1.7 if model.source else 1)
        split, floored = len(model.terms) - (model.cutter is not None), model.has_square_roots
        cells = (2**level + 2 * bool(split)) * self._segments
        return (self.width + 2) * ((3 + 3 * split + 14 * floored) * cells + 3 * self._visits) * (1 + bool(model.source))

    def _rows(self, points: np.ndarray, seeds: np.ndarray, capacity: int, until: Any) -> tuple[np.ndarray, ...]:
        d, count = self.problem.dimension, len(points)
        start = np.zeros((capacity, points.shape[2] + 1 - d), self.dtype)
        x, words = np.zeros((capacity, points.shape[1], d), self.dtype), np.zeros((capacity, 2), np.uint32)
        start[:count, 0], start[:count, 1] = points[:, 0, 0], until - points[:, 0, 0]
        start[:count, 2:], x[:count], words[:count] = points[:, 0, 1 + d :], points[:, :, 1 : 1 + d], seeds
        return start, x, words

    def run(
        self,
        points: np.ndarray,
        seeds: np.ndarray,
        paths: int,
        *,
        first: int = 0,
        level: int = 0,
        mirror: int = 1,
        slopes: tuple[str, ...] = (),
        solution: Any = None,
    ) -> Sums:
        """Paths `first` to `first + paths` of the replicates `seeds`, (n, replicates, 2), at `points`, (n, group, .).

        The results have shape (n, replicates, group). The points of a group share their t, parameters and noise.
        """
        (count, replicates, _), group, strata = seeds.shape, points.shape[1], self._table.strata
        size, blocks = self.block // strata, paths // self.block * strata
        # A CPU works fastest within its cache; an accelerator needs much more at once to be busy.
        lanes = power_of_two((2**16 if on_cpu() else 2**24) / (self.width * size * group))
        lanes = min(lanes // (1 if self.model.is_direct else 4) or 1, 2**15)
        rounds = max(128 if on_cpu() else 4, strata // lanes)
        units, capacity = lanes * rounds, lanes * rounds // 4
        # Jobs are cut small enough that every lane of every process gets several.
        share = max(lanes, min(units, count * replicates * blocks // (2 * lane_count() * jax.process_count())))
        span = min(blocks, max(power_of_two(share), strata))
        height, flat = min(capacity, max(share // span, 1)), seeds.reshape(-1, 2)
        columns = 3 + sum(self.problem.dimension if name == "x" else 1 for name in slopes)

        # Blocks that run together wait for the one with the most jumps, so neighbours should have the same time left.
        order = np.argsort(np.repeat(points[:, 0, 0], replicates), kind="stable")

        def job(row: int, block: int) -> np.ndarray:
            indices, width = order[row : row + height], min(span, blocks - block)
            rows = self._rows(points[indices // replicates], flat[indices], capacity, self.problem.horizon)
            counts = np.array([len(indices), first // size + block, width, level, mirror], np.int32)
            results = np.asarray(_run(*self._resident.here(), solution, rows, counts, slopes, lanes, rounds))
            results = results.reshape(-1, group, columns)[: len(indices) * width]
            results = results.reshape(strata, len(indices), -1, group, columns)
            sums = results.sum((0, 2), np.float64) / blocks
            sums[..., 1] = results[..., 1].max((0, 2))
            return sums

        tasks = [(row, block) for row in range(0, len(flat), height) for block in range(0, blocks, span)]
        total = np.zeros((len(flat), group, columns))
        for batch in (tasks[start : start + 1024] for start in range(0, len(tasks), 1024)):
            shapes = [total[row : row + height].shape for row, _ in batch]
            results = run_everywhere([functools.partial(job, *task) for task in batch], shapes, self.dtype)
            for (row, _), sums in zip(batch, results, strict=True):
                part = total[row : row + height]
                part[..., 1], sums[..., 1] = np.maximum(part[..., 1], sums[..., 1]), 0
                part += sums
        return self._checked(total[np.argsort(order)].reshape(count, replicates, group, columns), points, seeds, level)

    def _checked(self, total: np.ndarray, points: np.ndarray, seeds: np.ndarray, level: int) -> Sums:
        if not np.isfinite(total[..., 0]).all():
            row, replicate, member = np.argwhere(~np.isfinite(total[..., 0]))[0]
            raise NotFiniteError(diagnose(self, points[row, member], seeds[row, replicate], level))
        return Sums(total[..., 0], total[..., 1], total[..., 2], total[..., 3:])

    def positions(
        self, points: np.ndarray, seeds: np.ndarray, paths: int, level: int, until: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `block` unweighted paths from each point: their states at `until`, (n, d, paths), and discounts."""
        d, table = self.problem.dimension, self._table.first(paths)
        height = min(power_of_two((2**16 if on_cpu() else 2**20) / (self.width * paths)), 2**14)
        ends = np.full(len(points), self.problem.horizon) if until is None else until

        def job(row: int) -> np.ndarray:
            indices = np.minimum(np.arange(row, row + height), len(points) - 1)
            rows = self._rows(points[indices, None], seeds[indices], height, ends[indices])
            results = _positions(self._resident.here()[0], table, rows, np.int32(level))
            return np.asarray(results)[: len(points) - row].astype(float)

        starts = range(0, len(points), height)
        shapes = [(len(points[row : row + height]), d + 1, paths) for row in starts]
        rows = np.concatenate(run_everywhere([functools.partial(job, row) for row in starts], shapes, self.dtype))
        return rows[:, :d], rows[:, d]

    def evaluate(self, program: Program, points: np.ndarray, u: Any = None, *, in_u: bool = False) -> np.ndarray:
        """A coefficient at points, or its least entry; or its derivative in u."""
        d, padded = self.problem.dimension, -len(points) % 256
        columns = np.pad(np.column_stack([points, points[:, 0] if u is None else u]), ((0, padded), (0, 0)), "edge")

        def job(rows: np.ndarray) -> np.ndarray:
            arguments = dict(zip((*self.model.parameters, "u"), rows[:, 1 + d :].T, strict=True))
            return np.asarray(_evaluate(program, arguments | {"t": rows[:, 0], "x": rows[:, 1 : 1 + d]}, in_u))

        jobs = [functools.partial(job, rows) for rows in columns.astype(self.dtype).reshape(-1, 256, columns.shape[1])]
        return np.concatenate(run_here(jobs, self.dtype))[: len(points)].astype(float)

    def payoff(self, points: np.ndarray) -> np.ndarray:
        """g at points, which sees the floors as every coefficient does."""
        floored, x = points.copy(), np.s_[:, 1 : 1 + self.problem.dimension]
        floored[x] = np.maximum(points[x], self.problem.floors)
        return self.evaluate(self.model.terminal, floored)
