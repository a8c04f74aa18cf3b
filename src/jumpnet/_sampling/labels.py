"""Labels: noisy values of u at many points, for training and for the certificate."""

import functools
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Points, Seeds
from .._core.kernels import power_of_two
from .._paths.noise import seeds
from .._paths.simulator import Simulator, Sums
from .multilevel import OnLevel, correction, correction_cost

# Times this, rounding down to a power of two rounds to the nearest.
_ROUND_UP = 1.4


@dataclass(frozen=True)
class Hierarchy:
    """A multilevel estimator: level `base`, plus the correction of each finer level on `fractions` of the paths.

    The last correction is extrapolated. Exact sampling is the hierarchy with no corrections.
    """

    base: int = 0
    fractions: tuple[float, ...] = ()

    @property
    def top(self) -> int:
        return self.base + len(self.fractions)

    def cost(self, simulator: Simulator, group: int = 1) -> float:
        """The modelled work for one path of one label."""
        finer = sum(fraction * simulator.cost(level) for level, fraction in enumerate(self.fractions, self.base + 1))
        return simulator.cost(self.base, group) + correction_cost(simulator.scheme) * finer

    def draw(
        self,
        simulator: Simulator,
        rng: np.random.Generator,
        groups: Points,
        replicates: int,
        paths: int,
        wrt: tuple[str, ...] = (),
    ) -> Sums:
        """Independent replicates at groups of points, with the pathwise derivatives in the inputs `wrt`.

        They are unbiased for the extrapolated top level.
        """
        sums = simulator.run(groups, seeds(rng, len(groups), replicates), paths, level=self.base, wrt=wrt)
        for level, fraction in enumerate(self.fractions, self.base + 1):
            # A correction that deserves less than one block runs on a random part of the replicates, weighted up.
            count = max(power_of_two(fraction * paths * _ROUND_UP), simulator.block)
            chance = min(fraction * paths / simulator.block, 1)
            rows, columns = np.nonzero(rng.random((len(groups), replicates)) < chance)
            run = on_shared_noise(simulator, groups[rows], seeds(rng, len(rows), 1), count, wrt)
            weight = 1 + simulator.scheme.extrapolation if level == self.top else 1
            change = weight / chance * correction(simulator.scheme, run, level)[:, 0]
            sums.mean[rows, columns] += change[..., 0]
            sums.gradient[rows, columns] += change[..., 1:]
        return sums


def on_shared_noise(
    simulator: Simulator, groups: Points, words: Seeds, paths: int, wrt: tuple[str, ...] = ()
) -> OnLevel:
    """Its results have the shape (groups, replicates, group, .). The last axis has the mean, then any derivatives."""

    @functools.cache
    def run(level: int, antithetic: int) -> np.ndarray:
        sums = simulator.run(groups, words, paths, level=level, antithetic=antithetic, wrt=wrt)
        return np.concatenate([sums.mean[..., None], sums.gradient], -1)

    return run
