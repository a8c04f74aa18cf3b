"""Accuracy on demand: how many paths and steps, and how fine the data networks, for a tolerance."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._certify.planner import Certifier, Reading
from ..._core import limits
from ..._core.budget import Clock
from ..._core.errors import Halt, InputError
from ..._core.kernels import power_of_two
from ..._paths.bridge import MAX_LEVEL
from ..._paths.frozen import BLOCK
from ..._paths.noise import seeds
from ..._sampling.pilot import rms
from ..._sampling.resolution import explicit_level
from .assembly import Assembler
from .constructed import Constructed

# The share of the tolerance that each data network may use up.
_DATA_SHARE = 0.1
_FIRST_PATHS = 256
# A reading and a certificate evaluate the network at about this many points.
_POINTS = 6500


class Builder:
    """The paper's theorem says only that a good draw exists. So each draw is measured, and redrawn or enlarged."""

    is_busy = False

    def __init__(self, certifier: Certifier, rng: np.random.Generator) -> None:
        self.certifier, self.rng, pilot = certifier, rng, certifier.pilot
        self.network: Constructed | None = None
        points = certifier.region.draw(rng, 64)[0][:, None]
        means = pilot.simulator.run(points, seeds(rng, 64, 8), _FIRST_PATHS, level=pilot.level).mean
        # The error of `_FIRST_PATHS` of the simulator's own paths, which frozen ones can at best match.
        self._noise, self._target = rms(means.std(1, ddof=1)), certifier.tolerance.allows(rms(means.mean(1)))
        if not self._target:
            raise InputError("u is zero on every path that was tried, so the tolerance must be an absolute one")
        steps = 0.5 * pilot.norm / self._target
        # The network's steps are Euler's, which must resolve a drift that the simulator integrates exactly.
        coarsest = max(pilot.level, explicit_level(pilot.double, points[:, 0], rng))
        self._plan = {
            "paths": max(power_of_two(self._paths_for(0.75)), _FIRST_PATHS),
            "level": int(np.clip(np.round(np.log2(max(steps, 1))), coarsest + 1, MAX_LEVEL)),
            "accuracy": _DATA_SHARE * self._target,
            "work": 0.0,
        }
        self._assembler: Assembler | None = None

    def _paths_for(self, rate: float) -> float:
        return _FIRST_PATHS * min(self._noise / self._target, 1e15) ** (1 / rate)

    @property
    def work(self) -> float:
        return self._plan["work"]

    def growth(self, shortfall: float) -> float:
        return float(np.clip(1.5 * shortfall**1.8, 1, 16))

    def seconds(self, growth: float) -> float:
        return growth * self.network.cost * _POINTS / self.certifier.speed if self.network else 0

    def _path_size(self) -> float:
        """Weights for each path, from a few paths with few steps; size is linear in both."""
        assert self._assembler is not None
        level = min(int(self._plan["level"]), 3)
        small = self._assembler.assemble(seeds(self.rng), BLOCK, level)
        return small.size / BLOCK * (2 ** (self._plan["level"] - level) if self._assembler.has_steps else 1)

    def advance(self, growth: float | None, reading: Reading | None, clock: Clock) -> Iterator[None]:
        plan = self._plan
        if reading is not None:
            growth = growth or float(np.clip(clock.left() / self.seconds(1.5), 1, 16))
            # An error well above that of independent paths is bias, which more paths would not cure.
            if reading.error > 3 * self._noise * (_FIRST_PATHS / plan["paths"]) ** 0.5 and growth >= 2:
                plan["level"], plan["accuracy"] = min(plan["level"] + 1, MAX_LEVEL), plan["accuracy"] / 3
                self._assembler, growth = None, growth / 2
            plan["paths"] *= max(power_of_two(growth), 1 + (reading.error > 1.1 * self._target))
        plan["accuracy"] = min(plan["accuracy"], _DATA_SHARE * self._target)
        # Each path takes ten weights at the very least, which may settle the matter before anything is built.
        if (size := 10 * plan["paths"]) <= limits.WEIGHTS:
            pilot, region = self.certifier.pilot, self.certifier.region
            self._assembler = self._assembler or Assembler(pilot, region, plan["accuracy"], self.rng)
            size = plan["paths"] * self._path_size()
        if size > limits.WEIGHTS or self._assembler is None:
            cause = (
                f"the constructed network would need about {size:.1g} weights or more, and the limit is "
                f"{limits.WEIGHTS:.0g} (3 GB to build); loosen the tolerance, or use the method fit"
            )
            raise Halt(cause) if self.network else InputError(cause)
        if self.network is None:
            # The budget must leave time to measure the network, so a short one starts from fewer paths.
            cost = self._assembler.assemble(seeds(self.rng), BLOCK, int(plan["level"])).cost / BLOCK
            affordable = clock.left() * self.certifier.speed / (cost * _POINTS)
            plan["paths"] = min(plan["paths"], max(power_of_two(max(affordable, 1)), BLOCK))
        self.network = self._assembler.assemble(seeds(self.rng), int(plan["paths"]), int(plan["level"]))
        plan["work"] += self.network.cost * _POINTS
        yield None

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self._plan, {}

    def restore(self, network: Any, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.network, self._plan = network, facts
