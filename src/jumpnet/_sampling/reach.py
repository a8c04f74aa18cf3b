"""How far paths go, and how large a payoff they could have missed when none of them has paid."""

import numpy as np

from .._core.arrays import Float, Points
from .._paths.bridge import MAX_LEVEL
from .._paths.noise import seeds
from .pilot import Pilot
from .resolution import VISIT_PATHS

_PATHS = 64
_MOST_NUMBERS = 1024
# Each path's move is multiplied by these in turn. Twice as far is the least that is tried, both ways.
_STRETCHES = np.outer(1.3 ** np.arange(22), [1, -1]).ravel()
_LEAST_STRETCH = 2


def path_ends(pilot: Pilot, points: Points) -> Float[np.ndarray, "n d paths"]:
    # In rows of the pilot's width, whose kernel is compiled already.
    rows = _PATHS // VISIT_PATHS
    words = np.tile(seeds(np.random.default_rng(0), rows), (len(points), 1))
    visits = pilot.double.visit(np.repeat(points, rows, 0), words, VISIT_PATHS, min(pilot.level + 2, MAX_LEVEL))
    return np.concatenate([visits.position[row::rows] for row in range(rows)], 2)


def reach_of(pilot: Pilot, points: Points) -> float:
    """How far a payoff can be from its usual value. Paths are stretched until some of them pay something else."""
    simulator = pilot.double
    model = simulator.model
    problem = simulator.problem
    stride = -(-len(points) * model.dimension // _MOST_NUMBERS)
    points = points[::stride]
    ends = path_ends(pilot, points).swapaxes(1, 2)
    x = points[:, None, problem.domain.x_columns]
    moved = np.repeat(points[:, None], _PATHS, 1)
    # A source counts for all the time.
    spans = np.array([1, problem.horizon])[: len(model.payoffs), None, None]

    def payoffs(stretch: float) -> Float[np.ndarray, "payoffs n paths"]:
        states = np.where(model.geometric, x * np.abs(ends / x) ** stretch, x + stretch * (ends - x))
        moved[..., problem.domain.x_columns] = np.maximum(states, problem.floors)
        values = [simulator.evaluate(program, moved.reshape(-1, moved.shape[2])) for program in model.payoffs]
        return spans * np.reshape(values, (len(values), *moved.shape[:2]))

    is_certain = (ends == ends[:, :1]).all() and not model.terms
    if is_certain or not any("x" in program.uses for program in (*model.payoffs, model.discount)):
        return float(np.finfo(float).tiny)
    largest = 0.0
    with np.errstate(all="ignore"):
        usual = np.median(payoffs(1), axis=2, keepdims=True)
        for stretch in _STRETCHES:
            largest = max(largest, float(np.nan_to_num(np.abs(payoffs(stretch) - usual), posinf=1e38).max()))
            if largest and stretch <= -_LEAST_STRETCH:
                return largest
    # The payoff never changed, so its own size, or else that of x, is the only scale at hand.
    return float(np.nan_to_num(np.abs(usual)).max()) or max(float(np.abs(x).max()), 1)
