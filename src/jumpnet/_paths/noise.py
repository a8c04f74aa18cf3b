"""Random bits for a block of paths: shifted Sobol points for the first dimensions, a counter hash for the rest.

A *seed* is two 32-bit words and names one replicate: a copy of the Sobol net, XORed with one hashed word for each
dimension. A path taken at random from a replicate is uniform, so replicates are unbiased and independent. Noise
is a function of (seed, path, dimension) alone, so no result depends on how work is split among devices.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import pytree

SOBOL_DIMENSIONS = 21_201
# The best dimensions, which go to the first draws of as many lead rows.
FIRST_DRAWS = 6
_GOLDEN = np.uint32(0x9E3779B9)

Bits = tuple[Array, Array]


@pytree
@dataclass(frozen=True, eq=False)
class Sobol:
    """The first block of points, (dimensions, paths), and what each bit of a block's number XORs onto it."""

    block: np.ndarray
    columns: np.ndarray

    def first(self, paths: int) -> "Sobol":
        """One block of this many points, each of which a shift makes uniform."""
        return Sobol(self.block[:, :paths], self.columns[:0])


@functools.lru_cache(8)
def sobol(dimensions: int, paths: int) -> Sobol:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, bits=32, rng=np.random.default_rng(0))

    def draw(count: int) -> np.ndarray:
        return (engine.random(count) * 2.0**32).astype(np.uint32)

    net, columns = draw(paths), list[np.ndarray]()
    # The net is linear over bits, so the points at powers of two span it. Skipping to them takes time in
    # proportion, which caps the net; beyond the cap, `Noise` takes a fresh shift.
    while (start := paths << len(columns)) <= min(2**28 // dimensions, 2**23):
        engine.fast_forward(start - engine.num_generated)
        columns.append(draw(1)[0] ^ net[0])
    return Sobol(np.ascontiguousarray((net ^ net[0]).T), np.array(columns, np.uint32).reshape(-1, dimensions))


def seeds(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.integers(0, 2**32, (*shape, 2), np.uint32)


def _mix(word: Array) -> Array:
    """A bijection of 32-bit words with full avalanche (the constants are from Wellons's hash prospector)."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _words(seed: Array, start: int, count: int) -> Array:
    return _mix(_mix(seed[0] + (start + jnp.arange(count, dtype=jnp.uint32)) * _GOLDEN) ^ seed[1])


class Noise:
    """Hands out dimensions, in the order asked for, while a kernel is traced.

    Each request gets one *lead* row and `size` *bulk* rows. The first `leads` Sobol dimensions, which are the
    best, are kept for lead rows: jump counts, common factors and scalar marks.
    """

    def __init__(self, table: Sobol, leads: int, seed: Array, block: Array) -> None:
        (dimensions, self.paths), bits = table.block.shape, len(table.columns)
        block = block.astype(jnp.uint32)
        shift = _words(seed.at[0].add(_mix(block >> bits)), 0, dimensions)
        for bit in range(bits):
            shift ^= table.columns[bit] * ((block >> bit) & 1)
        counter = block * self.paths + jnp.arange(self.paths, dtype=jnp.uint32)
        self._shift, self._counter = lax.optimization_barrier((shift, _mix(_mix(counter ^ seed[0]) + seed[1])))
        self._table, self._seed = table.block, seed
        self._next, self._end = [min(FIRST_DRAWS, leads), leads], [leads, dimensions]
        self._ahead, self._hashed = 0, dimensions

    def _rows(self, pool: int, size: int, draws: int) -> Callable[[Array | int], Array]:
        is_ahead = pool == 0 and draws > 0 and self._ahead < min(FIRST_DRAWS, self._end[0])
        first, start = self._ahead if is_ahead else self._next[pool], self._next[pool] - is_ahead
        draws = min(draws, (self._end[pool] - start) // size)
        self._next[pool], self._ahead = start + draws * size, self._ahead + is_ahead
        words = lax.optimization_barrier(_words(self._seed, self._hashed, size))[:, None]
        self._hashed += size

        def net(draw: Array | int) -> Array:
            row = jnp.where(draw == 0, first, start + draw * size)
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
        first = self._rows(0, 1, draws) if lead else None
        rest = first if first and size == 1 else self._rows(1, size, draws)
        return lambda draw: ((first or rest)(draw)[0], rest(draw))

    def take(self, size: int, *, lead: bool = True) -> Bits:
        return self.stream(size, 1, lead=lead)(0)
