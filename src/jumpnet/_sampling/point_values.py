"""u at points, as a quantity that a `Series` can refine."""

import functools

import numpy as np

from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .intervals import REPLICATES, Draws
from .pilot import Pilot
from .resolution import VISIT_PATHS

# Points that share t and the parameters share their noise, this many at a time.
_GROUP = 16


class PointValues:
    """u at points. A point's noise is named by its t and parameters, and not by its place in the list."""

    def __init__(self, pilot: Pilot, points: np.ndarray, seed: int, classes: np.ndarray | None = None) -> None:
        self.simulator, self.points, d = pilot.simulator, points, pilot.simulator.problem.dimension
        if classes is None:
            # Adding zero turns -0.0 into 0.0.
            words = (np.delete(points, np.s_[1 : 1 + d], axis=1) + 0.0).view(np.uint64)
            classes = functools.reduce(lambda a, b: _scramble(a) ^ b, words.T, np.zeros(len(points), np.uint64))
        self.classes, self.seed, self.sensitivity = classes, seed, np.ones((len(points), 1))
        # Only the noise of points that truly share t and the parameters can be simulated once.
        shared = np.delete(points, np.s_[1 : 1 + d], axis=1)
        self._kinds = np.unique(np.column_stack([shared, classes >> 12]), axis=0, return_inverse=True)[1].ravel()
        crowded = len(points) >= _GROUP / 2 * (self._kinds.max() + 1)
        self._group = _GROUP if crowded and self.simulator.scheme.shares_noise and d <= 1000 else 1
        self.slopes: tuple[str, ...] = ()

    def cost(self, level: int) -> float:
        return self.simulator.cost(level, self._group)

    def sums(
        self, rows: np.ndarray, term: int, first: int, paths: int, level: int, antithetic: int
    ) -> list[np.ndarray]:
        """The simulator's sums, with axes (rows, replicates)."""
        order = np.argsort(self._kinds[rows], kind="stable")
        kinds = self._kinds[rows][order]
        place = (np.arange(len(rows)) - np.searchsorted(kinds, kinds)) % self._group
        group, leaders = np.cumsum(place == 0) - 1, rows[order][place == 0]
        members = np.repeat(leaders[:, None], self._group, 1)
        members[group, place] = rows[order]
        salts = np.random.default_rng([self.seed, term]).integers(0, 2**64, REPLICATES, np.uint64)
        words = _scramble(_scramble(self.classes[leaders])[:, None] ^ salts).view(np.uint32).reshape(-1, REPLICATES, 2)
        sums = self.simulator.run(
            self.points[members], words, paths, first=first, level=level, antithetic=antithetic, wrt=self.slopes
        )
        back = np.argsort(order)
        return [array[group[back], :, place[back]] for array in sums]

    def draw(self, rows: np.ndarray, term: int, first: int, paths: int, level: int, antithetic: int) -> Draws:
        mean, largest, magnitude, slopes = self.sums(rows, term, first, paths, level, antithetic)
        return Draws(slopes if self.slopes else mean[..., None], largest, magnitude.mean(1))


def _scramble(words: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def path_ends(pilot: Pilot, points: np.ndarray) -> np.ndarray:
    """Where 64 paths from each point end, (n, d, 64)."""
    # In rows of the pilot's width, whose kernel is compiled already.
    rows = 64 // VISIT_PATHS
    words = np.tile(seeds(np.random.default_rng(0), rows), (len(points), 1))
    visits = pilot.double.visit(np.repeat(points, rows, 0), words, VISIT_PATHS, min(pilot.level + 2, MAX_LEVEL))
    return np.concatenate([visits.position[row::rows] for row in range(rows)], 2)


def reach_of(pilot: Pilot, points: np.ndarray) -> float:
    """How far a payoff can be from its usual value where paths seldom go.

    Paths are stretched, both ways, until some of them pay something else.
    """
    simulator = pilot.double
    model = simulator.model
    d = model.dimension
    points = points[:: -(-len(points) * d // 1024)]
    ends = path_ends(pilot, points).swapaxes(1, 2)
    x = points[:, None, 1 : 1 + d]
    moved = np.repeat(points[:, None], 64, 1)
    spans = np.array([1, simulator.problem.horizon])[: len(model.payoffs), None, None]

    def payoffs(stretch: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            states = np.where(model.geometric, x * np.abs(ends / x) ** stretch, x + stretch * (ends - x))
            moved[..., 1 : 1 + d] = np.maximum(states, simulator.problem.floors)
        values = [simulator.evaluate(program, moved.reshape(-1, moved.shape[2])) for program in model.payoffs]
        return spans * np.reshape(values, (len(values), *moved.shape[:2]))

    is_certain = (ends == ends[:, :1]).all() and not model.terms
    if is_certain or not any("x" in program.uses for program in (*model.payoffs, model.discount)):
        return float(np.finfo(float).tiny)
    usual = np.median(payoffs(1), axis=2, keepdims=True)
    largest = 0.0
    for stretch in np.outer(1.3 ** np.arange(22), [1, -1]).ravel():
        with np.errstate(invalid="ignore"):
            largest = max(largest, float(np.nan_to_num(np.abs(payoffs(stretch) - usual), posinf=1e38).max()))
        if largest and stretch <= -2:
            return largest
    return float(np.nan_to_num(np.abs(usual)).max()) or max(float(np.abs(x).max()), 1)
