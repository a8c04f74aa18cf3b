"""The simulator's compiled kernels. Their arguments are packed into few arrays here, and nowhere else."""

import functools
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from .._core.arrays import Float, Int, Points, Seeds
from .._core.evaluation import Function
from .._core.kernels import Effort, kernel
from .._core.lanes import Resident
from .._core.programs import Program
from .._problem.region import Domain
from .dates.fold import follow
from .dates.itinerary import Itinerary, itineraries
from .lockstep import BLOCKS
from .noise import FIRST_DRAWS, SOBOL_DIMENSIONS, Noise, Sobol, draws_in_interval, sobol
from .schemes.scheme import Scheme
from .state import Forcing, Interval, Probe, Setting, State, position_of
from .traced_model import Model
from .valuation import summaries, summary_columns
from .visits import Visits

# The bulk rows get at most this many Sobol dimensions, unless their first draws alone need more.
_BULK_DIMENSIONS = 1024

_Array = TypeVar("_Array", np.ndarray, Array)
_Whole = TypeVar("_Whole", int, Array)


class Starts(NamedTuple):
    """A row for each replicate: a group of points that share t, the parameters and the noise, and when they end."""

    points: Float[np.ndarray, "rows group columns"]
    seeds: Seeds
    until: float | Float[np.ndarray, " rows"]


class Blocks(NamedTuple, Generic[_Whole]):
    """Which paths to run: for each of the first `rows` rows, `each` blocks from the one numbered `first` on."""

    rows: _Whole
    first: _Whole
    each: _Whole
    level: _Whole
    antithetic: _Whole


class CallShape(NamedTuple):
    """One call runs `at_once` blocks together, up to `rounds` times. Another shape compiles again."""

    at_once: int
    rounds: int

    @property
    def most_blocks(self) -> int:
        return self.at_once * self.rounds

    @property
    def most_rows(self) -> int:
        return self.most_blocks // 4


class _Rows(NamedTuple, Generic[_Array]):
    """`Starts` as a kernel takes them. The columns of `shared` are an `Itinerary`, and then the scalars."""

    shared: _Array
    x: _Array
    seeds: _Array


class _Dimensions(NamedTuple):
    """How many Sobol dimensions are kept for lead rows, and how many there are in all."""

    leads: int
    total: int


def _dimensions(scheme: Scheme) -> _Dimensions:
    model = scheme.model
    brownian, jumps = scheme.draws()
    intervals = len(model.contract.dates)
    if intervals > 1:
        # A scheme has up to two streams for the Brownian motion's detail, and three for each term.
        each = draws_in_interval(intervals)
        brownian = len(model.contract.groups) + intervals * min(brownian - 1, 2 * each)
        jumps = [intervals * min(draws, 3 * each) for draws in jumps]
    on_shared_clocks = sum(draws for draws, term in zip(jumps, model.terms, strict=True) if term.clocks == 1)
    leads = FIRST_DRAWS + brownian + on_shared_clocks
    bulk = model.drivers * brownian + model.dimension * sum(jumps)
    first_draws = model.drivers + 2 * model.dimension * len(model.terms) + 1
    return _Dimensions(leads, min(leads + min(bulk, max(first_draws, _BULK_DIMENSIONS)), SOBOL_DIMENSIONS))


def sobol_table(scheme: Scheme) -> Sobol:
    return sobol(_dimensions(scheme).total, scheme.block)


class PathKernels:
    """The kernels for one scheme in one precision. Each method makes one call, and must run as a job on a lane."""

    def __init__(self, scheme: Scheme, table: Sobol, domain: Domain, dates: np.ndarray, dtype: DTypeLike) -> None:
        self._resident = Resident((scheme, table))
        self._table = table
        self._domain = domain
        self._dates = dates
        self._dtype = dtype

    def run(
        self,
        starts: Starts,
        blocks: Blocks[int],
        u: Function | None,
        wrt: tuple[str, ...],
        shape: CallShape,
        effort: Effort = Effort.FULL,
    ) -> Float[np.ndarray, "rows blocks group columns"]:
        """The `summaries` of each block."""
        scheme, table = self._resident.here()
        rows = self._packed(starts, shape.most_rows)
        counts = np.array(blocks, np.int32)
        results = np.asarray(_run(scheme, table, u, rows, counts, wrt, shape, effort=effort))
        summary_shape = results.shape[2:]
        filled = results.reshape(-1, *summary_shape)[: blocks.rows * blocks.each]
        return filled.reshape(blocks.rows, blocks.each, *summary_shape)

    def visit(
        self, starts: Starts, paths: int, level: int, forcing: Forcing, probe: Probe, effort: Effort
    ) -> Float[np.ndarray, "rows fields paths"]:
        """Where paths from single points end, in the form that `unpacked_visits` reads. Each row has its own probe."""
        scheme, _ = self._resident.here()
        rows = self._packed(starts, len(starts.points))
        forcing = Forcing(*np.array(forcing, self._dtype))
        probe = Probe(*(np.asarray(part, self._dtype) for part in probe))
        return np.asarray(
            _visit(scheme, self._table.first(paths), rows, np.int32(level), forcing, probe, effort=effort)
        )

    def _packed(self, starts: Starts, height: int) -> _Rows[np.ndarray]:
        """With rows of zeros up to this height."""
        domain = self._domain
        first_members = starts.points[:, 0]
        ways = itineraries(self._dates, first_members[:, 0], starts.until)
        shared = np.column_stack([*ways, first_members[:, domain.scalar_columns]])
        return _Rows(
            _padded(shared, height, self._dtype),
            _padded(starts.points[..., domain.x_columns], height, self._dtype),
            _padded(starts.seeds, height, np.uint32),
        )


def _padded(rows: np.ndarray, height: int, dtype: DTypeLike) -> np.ndarray:
    padded = np.zeros((height, *rows.shape[1:]), dtype)
    padded[: len(rows)] = rows
    return padded


def _unpacked(scheme: Scheme, shared: Array, level: Array) -> tuple[Setting, Itinerary[Array]]:
    count = len(Itinerary._fields)
    parameters = dict(zip(scheme.model.scalars, shared[count:], strict=True))
    return Setting(parameters, level), Itinerary(*shared[:count])


@kernel("wrt", "shape")
def _run(
    scheme: Scheme,
    table: Sobol,
    u: Function | None,
    rows: _Rows[Array],
    counts: Int[Array, "5"],
    wrt: tuple[str, ...],
    shape: CallShape,
) -> Float[Array, "rounds at_once group columns"]:
    blocks: Blocks[Array] = Blocks(*counts)

    def block(index: Array) -> Array:
        # The last round is filled up with copies of the last block.
        row, number = jnp.divmod(jnp.minimum(index, blocks.rows * blocks.each - 1), blocks.each)
        own = _Rows(*(array[row] for array in rows))
        noise = functools.partial(Noise, table, _dimensions(scheme).leads, own.seeds, blocks.first + number)
        setting, way = _unpacked(scheme, own.shared, blocks.level)
        return summaries(scheme, noise, setting._replace(antithetic=blocks.antithetic), way, own.x, u, wrt)

    def fill(index: Array, results: Array) -> Array:
        indices = index * shape.at_once + jnp.arange(shape.at_once, dtype=jnp.int32)
        return lax.dynamic_update_index_in_dim(results, jax.vmap(block, axis_name=BLOCKS)(indices), index, 0)

    rounds = -(-blocks.rows * blocks.each // shape.at_once)
    group = rows.x.shape[1]
    empty = jnp.zeros((shape.rounds, shape.at_once, group, summary_columns(scheme.model, wrt)))
    return lax.fori_loop(0, rounds, fill, empty)


@kernel()
def _visit(
    scheme: Scheme, table: Sobol, rows: _Rows[Array], level: Array, forcing: Forcing, probes: Probe
) -> Float[Array, "rows fields paths"]:
    def cross(noise: Noise, setting: Setting, interval: Interval, state: State) -> tuple[State, float]:
        return scheme.realise(noise, setting)(state, interval), 0.0

    def row(own: _Rows[Array], probe: Probe) -> Array:
        noise = Noise(table, _dimensions(scheme).leads, own.seeds, jnp.uint32(0))
        setting, way = _unpacked(scheme, own.shared, level)
        state, _ = follow(scheme, noise, setting._replace(forcing=forcing, probe=probe), way, own.x.T, cross)
        memory = [state.memory.get(name, setting.parameters[name]) for name in scheme.model.memory]
        cash, survival = (0.0, 1.0) if state.account is None else state.account[1:]
        numbers = [*memory, state.log_discount, state.log_weight, cash, survival]
        parts = [position_of(scheme.model, state), state.y, *(jnp.reshape(part, (1, -1)) for part in numbers)]
        return jnp.vstack([jnp.broadcast_to(part, (len(part), noise.paths)) for part in parts])

    return jax.vmap(row, axis_name=BLOCKS)(rows, probes)


def visit_fields(model: Model) -> int:
    """How many numbers `PathKernels.visit` gives for each path."""
    return 2 * model.dimension + len(model.memory) + 4


def unpacked_visits(packed: Float[np.ndarray, "rows fields paths"], dimension: int) -> Visits:
    position, displacement, memory, numbers = np.split(packed, [dimension, 2 * dimension, -4], axis=1)
    return Visits(position, displacement, memory, *numbers.swapaxes(0, 1))


def evaluate_once(
    program: Program, domain: Domain, points: Points, u: Float[np.ndarray, " n"], in_u: bool, effort: Effort
) -> Float[np.ndarray, " n"]:
    """A coefficient, or its derivative in u, in one call. It needs no scheme."""
    arguments = dict(zip(domain.scalars, points[:, domain.scalar_columns].T, strict=True))
    arguments |= {"t": points[:, 0], "x": points[:, domain.x_columns], "u": u}
    return np.asarray(_evaluate(program, arguments, in_u, effort=effort))


@kernel("in_u")
def _evaluate(program: Program, arguments: dict[str, Array], in_u: bool) -> Float[Array, " n"]:
    def at(values: dict[str, Array]) -> Array:
        if in_u:
            return jax.grad(lambda u: program(**values | {"u": u}))(values["u"])
        entries = program(**values)
        return jnp.where(entries.min() < 0, entries.min(), entries.mean())

    return jax.vmap(at)(arguments)
