"""Random bits for a block of paths: shifted Sobol points for the first dimensions, a counter hash for the rest.

A *seed* is two 32-bit words and names one replicate: a copy of the Sobol net, XORed with one hashed word for each
dimension. A path taken at random from a replicate is uniform, so replicates are unbiased and independent. Noise
is a function of (seed, path, dimension) alone, so no result depends on how work is split among devices.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Int, Seeds, pytree

# As many as SciPy has direction numbers for (Joe and Kuo, 2008).
SOBOL_DIMENSIONS = 21_201
# The best dimensions, which go to the first draws of as many lead rows.
FIRST_DRAWS = 6
# Between dates, the intervals of a path share this many Sobol draws of each stream.
_DRAWS_IN_INTERVALS = 32
# 2^32 over the golden ratio. It is odd, so its multiples run through all words.
_GOLDEN = np.uint32(0x9E3779B9)


class Bits(NamedTuple):
    """The random words of one draw. A stream that has no lead row gives its first bulk row in that place."""

    lead: Int[Array, " paths"]
    bulk: Int[Array, "size paths"]


@pytree
@dataclass(frozen=True, eq=False)
class Sobol:
    """The first block of points, and what each bit of a block's number XORs onto it."""

    block: Int[np.ndarray, "dimensions paths"]
    columns: Int[np.ndarray, "bits dimensions"]

    def first(self, paths: int) -> "Sobol":
        """One block of this many points, each of which a shift makes uniform."""
        return Sobol(self.block[:, :paths], self.columns[:0])


@functools.lru_cache(8)
def sobol(dimensions: int, paths: int) -> Sobol:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, bits=32, rng=np.random.default_rng(0))

    def draw(count: int) -> np.ndarray:
        return (engine.random(count) * 2.0**32).astype(np.uint32)

    net = draw(paths)
    columns: list[np.ndarray] = []
    # The net is linear over bits, so the points at powers of two span it. Skipping to them takes time in
    # proportion, which caps the net; beyond the cap, `Noise` takes a fresh shift.
    cap = min(2**28 // dimensions, 2**23)
    start = paths
    while start <= cap:
        engine.fast_forward(start - engine.num_generated)
        columns.append(draw(1)[0] ^ net[0])
        start *= 2
    return Sobol(np.ascontiguousarray((net ^ net[0]).T), np.array(columns, np.uint32).reshape(-1, dimensions))


def seeds(rng: np.random.Generator, *shape: int) -> Seeds:
    return rng.integers(0, 2**32, (*shape, 2), np.uint32)


def _mix(word: Array) -> Array:
    """A bijection of 32-bit words with full avalanche (the constants are from Wellons's hash prospector)."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _words(seed: Array, start: int, count: int) -> Array:
    return _mix(_mix(seed[0] + (start + jnp.arange(count, dtype=jnp.uint32)) * _GOLDEN) ^ seed[1])


def draws_in_interval(intervals: int) -> int:
    """The most Sobol draws that a stream gets in each of so many intervals."""
    return _DRAWS_IN_INTERVALS // intervals


@dataclass
class _Pool:
    """Sobol dimensions, of which those from `free` up to `end` have not been handed out."""

    free: int
    end: int


class _Reserved(NamedTuple):
    """The Sobol dimensions of a stream's first `draws`. Draw 0 begins at `first`, and draw k at `start` + k size."""

    first: int
    start: int
    draws: int


class Noise:
    """Hands out dimensions, in the order asked for, while a kernel is traced.

    Each request gets one *lead* row and `size` *bulk* rows. The first `leads` Sobol dimensions, which are the
    best, are kept for lead rows: jump counts, common factors and scalar marks.
    """

    def __init__(self, table: Sobol, leads: int, seed: Array, block: Array) -> None:
        dimensions, self.paths = table.block.shape
        bits = len(table.columns)
        block = block.astype(jnp.uint32)
        shift = _words(seed.at[0].add(_mix(block >> bits)), 0, dimensions)
        for bit in range(bits):
            shift ^= table.columns[bit] * ((block >> bit) & 1)
        counter = block * self.paths + jnp.arange(self.paths, dtype=jnp.uint32)
        self._shift, self._counter = lax.optimization_barrier((shift, _mix(_mix(counter ^ seed[0]) + seed[1])))
        self._table = table.block
        self._seed = seed
        self._best = _Pool(0, min(FIRST_DRAWS, leads))
        self._leads = _Pool(self._best.end, leads)
        self._bulk = _Pool(leads, dimensions)
        # The number of the next hashed word. The shifts have taken those before it.
        self._hashed = dimensions
        self._interval: Array | int = 0
        self._intervals = 1

    def for_interval(self, number: Array, intervals: int) -> "Noise":
        """Independent noise for each interval between dates. Nothing more may be taken from this one."""
        other = copy.copy(self)
        other._best, other._leads, other._bulk = map(copy.copy, (self._best, self._leads, self._bulk))
        other._counter = lax.optimization_barrier(_mix(self._counter ^ _mix((number.astype(jnp.uint32) + 1) * _GOLDEN)))
        other._interval = number
        other._intervals = intervals
        return other

    def _reserve(self, size: int, draws: int, is_lead: bool) -> _Reserved:
        """Sobol dimensions for as many of the draws as there is room for."""
        pool = self._leads if is_lead else self._bulk
        first = start = pool.free
        if is_lead and draws > 0 and self._best.free < self._best.end:
            first = self._best.free
            self._best.free += 1
            # The first draw needs no room in the pool.
            start -= 1
        draws = min(draws, (pool.end - start) // size)
        pool.free = start + draws * size
        return _Reserved(first, start, draws)

    def _rows(self, size: int, wanted_draws: int, is_lead: bool) -> Callable[[Array | int], Array]:
        if self._intervals > 1:
            wanted_draws = min(wanted_draws, draws_in_interval(self._intervals))
        first, start, reserved = self._reserve(size, wanted_draws * self._intervals, is_lead)
        draws = reserved // self._intervals
        words = lax.optimization_barrier(_words(self._seed, self._hashed, size))[:, None]
        self._hashed += size

        def net(draw: Array | int) -> Array:
            place = draw * self._intervals + self._interval
            row = jnp.where(place == 0, first, start + place * size)
            table, shift = (lax.dynamic_slice_in_dim(a, row, size) for a in (self._table, self._shift))
            return table ^ shift[:, None]

        def rows(draw: Array | int) -> Array:
            if isinstance(draw, int) and draw < draws:
                return net(draw)
            bits = _mix(_mix(self._counter + jnp.asarray(draw, jnp.uint32) * _GOLDEN) ^ words)
            if draws and not jnp.ndim(draw):
                return jnp.where(draw < draws, net(jnp.minimum(draw, draws - 1)), bits)
            for index in range(draws):
                bits = jnp.where(draw == index, net(index), bits)
            return bits

        return rows

    def stream(self, size: int, draws: int, *, lead: bool = True) -> Callable[[Array | int], Bits]:
        """A function from a draw's number, which may differ by path, to its bits. The first `draws` are Sobol."""
        if lead:
            leading = self._rows(1, draws, is_lead=True)
            bulk = leading if size == 1 else self._rows(size, draws, is_lead=False)
        else:
            leading = bulk = self._rows(size, draws, is_lead=False)
        return lambda draw: Bits(leading(draw)[0], bulk(draw))

    def take(self, size: int, *, lead: bool = True) -> Bits:
        return self.stream(size, 1, lead=lead)(0)
