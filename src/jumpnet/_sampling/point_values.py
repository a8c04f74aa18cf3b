"""u at points, or its pathwise derivatives, as a `Quantity`."""

import functools

import numpy as np

from .._core.arrays import Int, Points
from .._paths.simulator import Sums
from .intervals import REPLICATES, ByPoint, Draws, Rows
from .pilot import Pilot

# Points that share t and the parameters share their noise, this many at a time, up to this dimension.
_GROUP = 16
_MOST_DIMENSIONS_IN_GROUPS = 1000

Keys = Int[np.ndarray, " points"]


class PointValues:
    """A point's noise is named by a key, which comes from its t and parameters and not from its place in the list."""

    def __init__(self, pilot: Pilot, points: Points, seed: int, keys: Keys | None = None) -> None:
        self.simulator = pilot.simulator
        self.points = points
        self.seed = seed
        self.sensitivity: ByPoint = np.ones((len(points), 1))
        self.wrt: tuple[str, ...] = ()
        domain = self.simulator.problem.domain
        shared = np.delete(points, domain.x_columns, axis=1)
        self.keys = _hashed(shared) if keys is None else keys
        # Only the noise of points that truly share t and the parameters can be simulated once. A double holds 52 bits.
        self._kinds = np.unique(np.column_stack([shared, self.keys >> 12]), axis=0, return_inverse=True)[1].ravel()
        is_crowded = len(points) >= _GROUP / 2 * (self._kinds.max() + 1)
        can_share = self.simulator.scheme.shares_noise and domain.dimension <= _MOST_DIMENSIONS_IN_GROUPS
        self._group = _GROUP if is_crowded and can_share else 1

    def cost(self, level: int) -> float:
        return self.simulator.cost(level, self._group)

    def sums(self, rows: Rows, term: int, first: int, paths: int, level: int, antithetic: int) -> Sums:
        """With the axes (rows, replicates). A group that is not full is padded with its leader."""
        order = np.argsort(self._kinds[rows], kind="stable")
        kinds = self._kinds[rows][order]
        place = (np.arange(len(rows)) - np.searchsorted(kinds, kinds)) % self._group
        group = np.cumsum(place == 0) - 1
        leaders = rows[order][place == 0]
        members = np.repeat(leaders[:, None], self._group, 1)
        members[group, place] = rows[order]
        salts = np.random.default_rng([self.seed, term]).integers(0, 2**64, REPLICATES, np.uint64)
        words = _scramble(_scramble(self.keys[leaders])[:, None] ^ salts).view(np.uint32).reshape(-1, REPLICATES, 2)
        sums = self.simulator.run(
            self.points[members], words, paths, first=first, level=level, antithetic=antithetic, wrt=self.wrt
        )
        back = np.argsort(order)
        return Sums(*(array[group[back], :, place[back]] for array in sums))

    def draw(self, rows: Rows, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws:
        sums = self.sums(rows, term, first, paths, level, antithetic)
        return Draws(sums.gradient if self.wrt else sums.mean[..., None], sums.largest, sums.magnitude.mean(1))


def _hashed(rows: np.ndarray) -> Keys:
    # Adding zero turns -0.0 into 0.0.
    words = (rows + 0.0).view(np.uint64)
    return functools.reduce(lambda key, word: _scramble(key) ^ word, words.T, np.zeros(len(rows), np.uint64))


def _scramble(words: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
