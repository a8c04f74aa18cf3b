"""The kind of equation that labels solve. It supplies the paths, the training points and the terms of the bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from .._core.arrays import Float, Points
from .._core.evaluation import Function
from .._paths.simulator import Simulator
from .._sampling.importance import Values
from .._sampling.pilot import Pilot
from .._sampling.region_sampler import Draw, RegionSampler, WeightedPoints


class TrainingPoints(NamedTuple):
    """`path_weights` undo the forcing of rare jumps, on the paths that led to the points."""

    points: Points
    weights: Float[np.ndarray, " n"]
    path_weights: Float[np.ndarray, " n"]


class Target(Protocol):
    # Whether a label depends on the network of its time, so that it cannot serve a later one.
    labels_go_stale: ClassVar[bool]
    # Whether training keeps to the points that it is given, so that they can share their noise.
    keeps_points: ClassVar[bool]
    # How often a path evaluates the network, on average.
    network_calls: ClassVar[float]

    def __init__(self, pilot: Pilot, region: RegionSampler) -> None: ...

    @staticmethod
    def first_u(double: Simulator, rng: np.random.Generator, candidate: Function | None) -> Function | None:
        """The u that the pilot's paths see, if they need one. `solve` has no candidate at first."""

    def simulator(self, network: Function | None) -> Simulator:
        """The paths that make labels for this network, or for the first u."""

    def training_points(self, rng: np.random.Generator, drawn: WeightedPoints, power: float) -> TrainingPoints:
        """Where a network must learn, from points of the region that were drawn with this power."""

    @property
    def further_terms(self) -> Sequence[Draw]:
        """The points of the bound's other terms, beside the one over the region."""

    @property
    def assumptions(self) -> Sequence[str]: ...

    def near(self, rng: np.random.Generator, values: Values, error: float) -> Self:
        """With the constants of its bound measured near these values, which have about this error."""

    def on_divergence(self, detail: str) -> None:
        """Values grew beyond reason. It raises `Halt` if an iteration of its own may be to blame."""


@dataclass(frozen=True)
class Linear:
    """Labels are unbiased for u itself (Feynman-Kac), so the residual over the region is the error."""

    pilot: Pilot
    region: RegionSampler

    labels_go_stale: ClassVar[bool] = False
    keeps_points: ClassVar[bool] = True
    network_calls: ClassVar[float] = 0
    further_terms: ClassVar[Sequence[Draw]] = ()
    assumptions: ClassVar[Sequence[str]] = ()

    @staticmethod
    def first_u(double: Simulator, rng: np.random.Generator, candidate: Function | None) -> None:
        return None

    def simulator(self, network: Function | None) -> Simulator:
        return self.pilot.simulator

    def training_points(self, rng: np.random.Generator, drawn: WeightedPoints, power: float) -> TrainingPoints:
        return TrainingPoints(*drawn, np.ones(len(drawn.weights)))

    def near(self, rng: np.random.Generator, values: Values, error: float) -> Self:
        return self

    def on_divergence(self, detail: str) -> None:
        pass
