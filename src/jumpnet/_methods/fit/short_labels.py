"""Labels from paths that end on the network itself at the next main date (fitted value iteration).

Where a whole path has hundreds of dates, such a label is several times cheaper and far quieter. It inherits the
network's error one period later, which the period's noise smooths. The certificate still follows whole paths.
"""

import math
from typing import ClassVar

import numpy as np

from ..._certify.targets import LabelSource, Linear, TrainingPoints
from ..._certify.task import Task
from ..._core.evaluation import Function
from ..._paths.noise import seeds
from ..._paths.simulator import VISIT_PATHS, Simulator
from ..._problem.periods import main_dates
from ..._sampling.labels import Hierarchy
from ..._sampling.region_sampler import WeightedPoints

_FEWEST_STOPS = 3
# Below this modelled work for a whole path, the network would cost more than the rest of the path does.
_CHEAP_PATH = 3000
# The network is needed wherever paths from the region go, so this share of the points are moved along such paths.
_ON_PATHS = 0.5


def label_source(task: Task) -> LabelSource:
    simulator = task.pilot.simulator
    stops = main_dates(simulator.problem)
    is_worthwhile = len(stops) >= _FEWEST_STOPS and simulator.cost(task.pilot.level) > _CHEAP_PATH
    return ShortLabels(task, stops) if is_worthwhile and isinstance(task.target, Linear) else task.target


class ShortLabels:
    labels_go_stale: ClassVar[bool] = True
    keeps_points: ClassVar[bool] = False
    network_calls: ClassVar[float] = 1

    def __init__(self, task: Task, stops: np.ndarray) -> None:
        self._pilot = task.pilot
        self._stops = stops

    def simulator(self, network: Function | None) -> Simulator:
        whole = self._pilot.simulator
        return whole if network is None else whole.ending_on(network, self._stops)

    def levels(self, hierarchy: Hierarchy) -> Hierarchy:
        """One fine level. Corrections on a few of the points would each wait for all the dates of the others."""
        return Hierarchy(max(hierarchy.top - 1, 0))

    def training_points(self, rng: np.random.Generator, drawn: WeightedPoints, power: float) -> TrainingPoints:
        """Points are replaced by those that paths from earlier times have reached, if they are still alive there."""
        simulator = self._pilot.double
        rows = math.ceil(_ON_PATHS * len(drawn.points) / VISIT_PATHS)
        starts = drawn.points[:rows].copy()
        times = drawn.points[:rows, 0]
        starts[:, 0] = rng.uniform(simulator.problem.domain.times[0], times)
        visits = simulator.visit(starts, seeds(rng, rows), VISIT_PATHS, self._pilot.level, times)
        is_alive = visits.is_finite & (visits.survival > rng.random(visits.survival.shape))
        reached = visits.as_points(starts, times)[is_alive][: len(drawn.points)]
        weights = np.broadcast_to(drawn.weights[:rows, None], is_alive.shape)[is_alive]
        result = TrainingPoints(drawn.points.copy(), drawn.weights.copy(), np.ones(len(drawn.points)))
        places = rng.permutation(len(drawn.points))[: len(reached)]
        result.points[places] = reached
        result.weights[places] = weights[: len(reached)]
        return result
