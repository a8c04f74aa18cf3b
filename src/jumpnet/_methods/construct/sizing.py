"""Accuracy on demand: how many paths and steps, and how fine the data networks, for a tolerance."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from ..._certify.planner import Planner, Validation
from ..._core import limits
from ..._core.arrays import Document
from ..._core.budget import Clock
from ..._core.errors import Halt, InputError
from ..._core.evaluation import Network
from ..._core.kernels import power_of_two
from ..._paths.bridge import MAX_LEVEL
from ..._paths.frozen import BLOCK
from ..._paths.noise import seeds
from ..._paths.traced_model import Model
from ..._problem.equation import Problem
from ..._sampling.pilot import rms
from ..._sampling.resolution import explicit_level
from .assembly import Assembler
from .coefficients import check_supported
from .constructed import Constructed

# The share of the tolerance that each data network may use up.
_DATA_SHARE = 0.1
_FIRST_PATHS = 256
# The error of Sobol paths falls about as this power of their number.
_SOBOL_RATE = 0.75
_MOST_GROWTH = 16
_LEAST_WEIGHTS_IN_A_PATH = 10
# A validation and a certificate evaluate the network at about this many points.
_POINTS = 6500


@dataclass
class _Size:
    """`accuracy` is that of the data networks."""

    paths: int
    level: int
    accuracy: float


class Builder:
    """The paper says only that a good draw exists. So each draw is measured, and redrawn or enlarged."""

    activity: ClassVar[str] = "building"
    is_busy = False

    def __init__(self, planner: Planner, rng: np.random.Generator) -> None:
        task = planner.task
        pilot = task.pilot
        self._planner = planner
        self._rng = rng
        self._assembler: Assembler | None = None
        self.network: Constructed | None = None
        self.work = 0.0
        points = task.region.draw(rng, 64).points
        means = pilot.simulator.run(points[:, None], seeds(rng, 64, 8), _FIRST_PATHS, level=pilot.level).mean
        # The error of `_FIRST_PATHS` of the simulator's own paths, which frozen ones can at best match.
        self._noise = rms(means.std(1, ddof=1))
        self._allowed = task.tolerance.allows(rms(means.mean(1)))
        if not self._allowed:
            raise InputError("u is zero on every path that was tried, so the tolerance must be an absolute one")
        paths = _FIRST_PATHS * min(self._noise / self._allowed, 1e15) ** (1 / _SOBOL_RATE)
        steps = 0.5 * pilot.norm / self._allowed
        # The network's steps are Euler's, which must resolve a drift that the simulator integrates exactly.
        coarsest = max(pilot.level, explicit_level(pilot.double, points, rng))
        level = int(np.clip(np.round(np.log2(max(steps, 1))), coarsest + 1, MAX_LEVEL))
        self._size = _Size(max(power_of_two(paths), _FIRST_PATHS), level, _DATA_SHARE * self._allowed)

    @staticmethod
    def check(problem: Problem, model: Model) -> None:
        check_supported(problem, model)

    def growth(self, shortfall: float) -> float:
        return float(np.clip(1.5 * shortfall**1.8, 1, _MOST_GROWTH))

    def seconds(self, growth: float) -> float:
        return growth * self.network.cost * _POINTS / self._planner.speed if self.network else 0

    def advance(self, growth: float | None, validation: Validation | None, clock: Clock) -> Iterator[None]:
        size = self._size
        if validation is not None:
            self._enlarge(growth or float(np.clip(clock.left() / self.seconds(1.5), 1, _MOST_GROWTH)), validation.error)
        size.accuracy = min(size.accuracy, _DATA_SHARE * self._allowed)
        # The least that it could weigh may settle the matter before anything is built.
        self._check_weights(_LEAST_WEIGHTS_IN_A_PATH * size.paths)
        task = self._planner.task
        if self._assembler is None:
            self._assembler = Assembler(task.pilot, task.region, size.accuracy, self._rng)
        assembler = self._assembler
        self._check_weights(size.paths * self._weights_in_a_path(assembler))
        if self.network is None:
            # The budget must leave time to measure the network, so a short one starts from fewer paths.
            cost = assembler.assemble(seeds(self._rng), BLOCK, size.level).cost / BLOCK
            affordable = clock.left() * self._planner.speed / (cost * _POINTS)
            size.paths = min(size.paths, max(power_of_two(max(affordable, 1)), BLOCK))
        self.network = assembler.assemble(seeds(self._rng), size.paths, size.level)
        self.work += self.network.cost * _POINTS
        yield None

    def _enlarge(self, growth: float, error: float) -> None:
        size = self._size
        # An error well above that of independent paths is bias, which more paths would not cure.
        if error > 3 * self._noise * (_FIRST_PATHS / size.paths) ** 0.5 and growth >= 2:
            size.level = min(size.level + 1, MAX_LEVEL)
            size.accuracy /= 3
            self._assembler = None
            growth /= 2
        # A near miss may have been an unlucky draw.
        least = 2 if error > 1.1 * self._allowed else 1
        size.paths *= max(power_of_two(growth), least)

    def _weights_in_a_path(self, assembler: Assembler) -> float:
        """From a few paths with few steps, since the size is linear in both."""
        level = min(self._size.level, 3)
        small = assembler.assemble(seeds(self._rng), BLOCK, level)
        return small.size / BLOCK * (2 ** (self._size.level - level) if assembler.has_steps else 1)

    def _check_weights(self, weights: float) -> None:
        if weights > limits.WEIGHTS:
            cause = (
                f"the constructed network would need about {weights:.1g} weights or more, and the limit is "
                f"{limits.WEIGHTS:.0g} (3 GB to build); loosen the tolerance, or use the method fit"
            )
            raise Halt(cause) if self.network else InputError(cause)

    def pack(self) -> Document:
        return {"size": asdict(self._size), "work": self.work}

    def restore(self, network: Network, packed: Document) -> None:
        assert isinstance(network, Constructed)
        self.network = network
        self._size = _Size(**packed["size"])
        self.work = packed["work"]
