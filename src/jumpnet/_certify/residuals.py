"""One term of the bound: the weighted root mean square of a candidate less its labels, on fresh points."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.arrays import Float, Points
from .._core.evaluation import Function, Network, evaluate
from .._paths.simulator import Simulator
from .._sampling.importance import Values
from .._sampling.labels import Hierarchy
from .._sampling.region_sampler import Draw
from .confidence import LABEL_REPLICATES, SquaredError
from .step_bias import Resolution

# Errors gather near the horizon, in a layer that can be very thin. Half of the points lie in the last sixteenth.
_POWER = 4
# A point's noise counts by its weight, so light points get fewer paths, down to this share.
_LEAST_FRACTION = 1 / 16


class Candidate(NamedTuple):
    """What is certified: as a function of NumPy points, as a pytree for kernels, and the modelled cost of a value."""

    values: Values
    function: Function
    cost: float = 0

    @classmethod
    def of(cls, network: Network) -> "Candidate":
        return cls(functools.partial(evaluate, network, once=True), network, network.cost)


class Sample(NamedTuple):
    """Labelled points. `fractions` are their paths, as shares of those of the heaviest point."""

    points: Points
    weights: Float[np.ndarray, " n"]
    labels: Float[np.ndarray, "n replicates"]
    fractions: Float[np.ndarray, " n"]
    total_paths: int
    # Of the payoffs' distances from a typical one: the largest, and how many of that size would add up to all.
    largest: float
    support: float

    def error_of(self, candidate: Candidate) -> SquaredError:
        return SquaredError(candidate.values(self.points), self.labels, self.weights)


@dataclass(frozen=True)
class Residual:
    """Where a term's points come from, and how they are labelled. `paths` is for one replicate of the heaviest point.

    `known_bias` is an earlier attempt's bound on the step bias of these same labels, which that attempt paid for.
    """

    draw: Draw
    hierarchy: Hierarchy
    paths: int
    resolution: Resolution
    known_bias: float | None = None

    def sample(self, simulator: Simulator, count: int, rng: np.random.Generator) -> Sample:
        points, weights = self.draw(rng, count, _POWER)
        with np.errstate(all="ignore"):
            relative = np.nan_to_num(weights / weights.max(), nan=1)
        fractions = 2 ** np.ceil(np.log2(relative.clip(_LEAST_FRACTION, 1)))
        counts = np.maximum(fractions * self.paths, simulator.block).astype(int)
        labels = np.empty((count, LABEL_REPLICATES))
        total = 0.0
        largest = 1e-300
        for paths in np.unique(counts).tolist():
            rows = counts == paths
            sums = self.hierarchy.draw(simulator, rng, points[rows, None], LABEL_REPLICATES, paths)
            labels[rows] = sums.mean[..., 0]
            scales = np.sqrt(relative[rows])[:, None, None]
            total += (scales * sums.magnitude).sum() * paths
            largest = max(largest, (scales * sums.largest).max())
        return Sample(
            points, weights, labels, fractions, LABEL_REPLICATES * int(counts.sum()), largest, total / largest
        )
