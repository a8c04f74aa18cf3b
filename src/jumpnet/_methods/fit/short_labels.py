"""Labels from paths that end on the network itself at the next main date (fitted value iteration).

Where a whole path has hundreds of dates, such a label is several times cheaper and far quieter. It inherits the
network's error one period later, which the period's noise smooths. The certificate still follows whole paths.
"""

from typing import ClassVar

import numpy as np

from ..._certify.targets import LabelSource, Linear, TrainingPoints
from ..._certify.task import Task
from ..._core.evaluation import Function
from ..._paths.noise import seeds
from ..._paths.simulator import Simulator
from ..._problem.periods import main_dates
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

    def training_points(self, rng: np.random.Generator, drawn: WeightedPoints, power: float) -> TrainingPoints:
        """A moved point keeps its time, and is where a path from an earlier one has come, if that is still alive."""
        simulator = self._pilot.simulator
        points = drawn.points.copy()
        rows = rng.permutation(len(points))[: round(_ON_PATHS * len(points))]
        rows = rows[np.argsort(points[rows, 0])]
        starts = points[rows]
        times = starts[:, 0].copy()
        starts[:, 0] = rng.uniform(simulator.problem.domain.times[0], times)
        visits = simulator.visit(starts, seeds(rng, len(rows)), 1, self._pilot.level, times)
        is_alive = visits.is_finite[:, 0] & (visits.survival[:, 0] > rng.random(len(rows)))
        points[rows[is_alive]] = visits.as_points(starts, times)[is_alive, 0]
        return TrainingPoints(points, drawn.weights, np.ones(len(points)))
